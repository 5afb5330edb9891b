"""Builds a record from each item of a nested list and the fields of its outer record, without overwriting either."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from rest_core.helpers.json import SOURCE_KEY, Record

MAX_CHUNK_RECORDS = 2000


class ItemMerger:
    """Merges list items with outer fields. An item's field that collides gets a prefix, as in `lines__id`.

    Attributes:
        prefix: The list's name, followed by two underscores.
        outer_names: Every outer field so far, so that an item's field has the same column in all records.
        renamed_fields: The item fields that have received the prefix.
    """

    def __init__(self, list_name: str, index_column: str | None, known_columns: Iterable[str] = ()) -> None:
        """Create a merger.

        Args:
            list_name: The name of the list's field.
            index_column: The column for each item's index, or None to add no such column.
            known_columns: The columns from earlier runs. A prefixed one shows that its name has collided.
        """
        self.prefix = f"{list_name}__"
        self.renamed_fields = {name.removeprefix(self.prefix) for name in known_columns if name.startswith(self.prefix)}
        self.outer_names = frozenset(self.renamed_fields)
        self._index_column = index_column
        if index_column:
            self.reserve_names({index_column})

    def reserve_names(self, names: Iterable[str]) -> None:
        """Add `names` to `outer_names`. The set is replaced, so a reference to it remains a snapshot."""
        self.outer_names = self.outer_names.union(names)

    def get_item_column(self, field_name: str, item_fields: Collection[str] = ()) -> str:
        """Return the column of an item's field. A prefixed name also avoids the other `item_fields`."""
        if field_name not in self.outer_names:
            return field_name
        column = self.prefix + field_name
        while column in self.outer_names or column in item_fields:
            column = self.prefix + column
        return column

    def merge_items(self, outer_records: list[Record], item_lists: list[list[Any]]) -> Iterator[list[Record]]:
        """Return one record for each item, in at least one chunk.

        Chunks bound memory use, because each record repeats its outer fields.

        Args:
            outer_records: The fields to copy to each item of the list that has the same index in `item_lists`.
            item_lists: The items. They are not modified. One that is not an object becomes the field `value`.
        """
        self.reserve_names(set[str]().union(*outer_records) - {SOURCE_KEY})
        if not set(map(type, chain.from_iterable(item_lists))) <= {dict}:
            item_lists = [
                [item if isinstance(item, dict) else {"value": item} for item in items] for items in item_lists
            ]
        return _split_into_chunks(self._iter_records(outer_records, item_lists))

    def _iter_records(self, outer_records: list[Record], item_lists: list[list[Record]]) -> Iterator[Record]:
        item_fields = set[str]().union(*chain.from_iterable(item_lists))
        colliding_fields = item_fields & self.outer_names
        self.renamed_fields |= colliding_fields
        renames = [(name, self.get_item_column(name, item_fields)) for name in sorted(colliding_fields)]
        if renames:
            item_lists = _rename_fields(item_lists, renames)

        pairs = zip(outer_records, item_lists, strict=True)
        index_column = self._index_column
        if index_column is None:
            return (outer | item for outer, items in pairs for item in items)
        return ({**outer, **item, index_column: index} for outer, items in pairs for index, item in enumerate(items))


def _rename_fields(item_lists: list[list[Record]], renames: list[tuple[str, str]]) -> list[list[Record]]:
    """Return copies of the items, with each field in `renames` moved to its new name."""
    item_lists = [list(map(dict.copy, items)) for items in item_lists]
    for name, column in renames:
        for item in chain.from_iterable(item_lists):
            if name in item:
                item[column] = item.pop(name)
    return item_lists


def _split_into_chunks(records: Iterator[Record]) -> Iterator[list[Record]]:
    yield list(islice(records, MAX_CHUNK_RECORDS))
    while chunk := list(islice(records, MAX_CHUNK_RECORDS)):
        yield chunk
