"""Converts the tombstone of an OData entity to tombstones for the records of its list items.

A delta response names a deleted entity, but not its items. Their keys are the entity's keys and their indexes, so a
tombstone for each index that the stream has ever emitted covers all of them.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import batched, groupby, product

from rest_core.errors import RestError
from rest_core.helpers.json import Record
from tap_rest.config.records import DELETED_AT_COLUMN, INDEX_COLUMN, PARENT_COLUMN_PREFIX
lazy from tap_rest.transform.item_merger import MAX_CHUNK_RECORDS

_INDEX_KEY_PATTERN = re.compile(f"({PARENT_COLUMN_PREFIX})*{INDEX_COLUMN}(_.+)?")


def is_tombstone(record: Record) -> bool:
    """Return whether `record` reports a deletion."""
    return bool(record.get(DELETED_AT_COLUMN))


class TombstoneExpander:
    """Tracks the longest list at each level of one stream, and completes the keys of its tombstones.

    Attributes:
        list_lengths: The maximum length for each index in the primary key. It is None if earlier runs emitted
            records without tracking it.
    """

    def __init__(self, primary_keys: Sequence[str]) -> None:
        self._primary_keys = primary_keys
        self._index_keys = list(filter(_INDEX_KEY_PATTERN.fullmatch, primary_keys))
        self.list_lengths: list[int] | None = [0] * len(self._index_keys)

    def restore_lengths(self, stored_lengths: list[int] | None) -> None:
        """Continue from the state of an earlier run, which has no lengths or those of other keys if it is outdated."""
        is_usable = stored_lengths is not None and len(stored_lengths) == len(self._index_keys)
        self.list_lengths = stored_lengths if is_usable else None

    def start_full_read(self) -> None:
        """Start tracking unknown lengths, because every current item is about to be emitted."""
        if self.list_lengths is None:
            self.list_lengths = [0] * len(self._index_keys)

    def expand_records(self, records: list[Record]) -> Iterator[list[Record]]:
        """Yield `records` in order and in chunks, with each entity's tombstone replaced by those of its items.

        Raises:
            RestError: If the keys of the items cannot be derived.
        """
        for is_deleted, group in groupby(records, is_tombstone):
            if is_deleted:
                tombstones = (item for entity in group for item in self._iter_item_tombstones(entity))
                yield from map(list, batched(tombstones, MAX_CHUNK_RECORDS, strict=False))
            else:
                live_records = list(group)
                self._update_lengths(live_records)
                yield live_records

    def _update_lengths(self, records: list[Record]) -> None:
        if self.list_lengths is None:
            return
        max_indexes = [max([record[key] for record in records]) for key in self._index_keys]
        self.list_lengths = [
            max(length, index + 1) for length, index in zip(self.list_lengths, max_indexes, strict=True)
        ]

    def _iter_item_tombstones(self, tombstone: Record) -> Iterator[Record]:
        missing_keys = [key for key in self._primary_keys if tombstone.get(key) is None]
        if item_keys := [key for key in missing_keys if key not in self._index_keys]:
            raise RestError(
                f"the delta response reports a deleted entity without its list items, so their primary key "
                f"`{item_keys[0]}` is unknown. Remove it from `primary_keys`, or use a child stream with "
                "`detect_deletes`"
            )
        if self.list_lengths is None:
            raise RestError(
                "the delta response reports a deleted entity, but the state has no `list_lengths` to derive the keys "
                "of its list items from. Empty this stream's table, and run once without state (`--full-refresh`)"
            )

        lengths_by_key = dict(zip(self._index_keys, self.list_lengths, strict=True))
        for indexes in product(*(range(lengths_by_key[key]) for key in missing_keys)):
            yield tombstone | dict(zip(missing_keys, indexes, strict=True))
