"""The `explode` setting, which unnests a list inside each record into one record per item."""

from collections.abc import Iterable, Iterator
from types import NoneType
from typing import Any

from rest_core.errors import RestError, format_suggestion
from rest_core.helpers.field_names import get_root_field
from rest_core.helpers.json import Record
from rest_core.helpers.loggers import get_masking_logger
from rest_core.selectors import compile_selector
from rest_core.selectors.base import flatten_matches
from rest_core.selectors.jsonpath import JsonPathSelector, SimplePathSelector
from rest_core.selectors.paths import PathStep, find_path_matches
from tap_rest.config.records import INDEX_COLUMN
from tap_rest.config.stream import StreamConfig
lazy from tap_rest.transform.item_merger import ItemMerger

logger = get_masking_logger(__name__)


class RecordExploder:
    """Merges each item of a list with the other fields of its outer record.

    Attributes:
        selector: The compiled `explode` setting.
        merger: Names the columns of the items' fields.
        outer_index_column: The column for an outer record's own `_index`, which the item's index would overwrite.
    """

    def __init__(self, stream: StreamConfig, known_columns: Iterable[str] = ()) -> None:
        """Compile the `explode` setting of `stream`. `known_columns` are the columns from earlier runs."""
        selector = compile_selector(stream.explode or "")
        assert isinstance(selector, SimplePathSelector)
        self.selector = selector
        keys = [step for step in selector.steps if isinstance(step, str)]
        self.merger = ItemMerger(keys[-1], INDEX_COLUMN, known_columns)
        self.outer_index_column = f"{INDEX_COLUMN}_source"
        self._stream = stream
        self._has_validated_path = False

    def explode_records(
        self, records: list[Record], steps: tuple[PathStep, ...] | None = None
    ) -> Iterator[list[Record]]:
        """Return one record for each list item, with the item's position in `_index`, in at least one chunk.

        Args:
            records: The outer records. They are not modified.
            steps: The path of the list, if an earlier `explode` has renamed its field.

        Raises:
            RestError: If the path matches nothing on the first page and a similar key exists, or if several items
                would have the same primary key.
        """
        selector = SimplePathSelector(self.selector.source, steps or self.selector.steps)
        item_lists = find_item_lists(records, selector)
        if records and not self._has_validated_path and selector.steps == self.selector.steps:
            self._has_validated_path = True
            if not any(find_path_matches(record, selector.steps) for record in records):
                self._report_missing_path(records)

        outer_records = _copy_each_without_path(records, selector.steps)
        for record in outer_records:
            if INDEX_COLUMN in record:
                record[self.outer_index_column] = record.pop(INDEX_COLUMN)
        chunks = self.merger.merge_items(outer_records, item_lists)
        if self._stream.keys_are_global:
            self._raise_if_keys_repeat(item_lists)
        return chunks

    def _raise_if_keys_repeat(self, item_lists: list[list[Any]]) -> None:
        """Raise if every primary key is a field of the outer record, so that a loader would keep only one item."""
        stream = self._stream
        key_fields = {get_root_field(key) for key in stream.primary_keys}
        computed_columns = {name for name, column in stream.columns.items() if column.from_}
        outer_fields = self.merger.outer_names - computed_columns - {INDEX_COLUMN}
        if key_fields and key_fields <= outer_fields and any(len(items) > 1 for items in item_lists):
            raise RestError(
                f"`keys_are_global` is set, but `primary_keys` ({', '.join(stream.primary_keys)}) are fields of the "
                f"outer record, so all items of `explode: {stream.explode}` have the same key. Add `{INDEX_COLUMN}` to "
                f"`primary_keys`, or a field of the item, such as `{self.merger.prefix}id`"
            )

    def _report_missing_path(self, records: list[Record]) -> None:
        """Raise for a probable typo, which would drop every record. Otherwise warn: many APIs omit empty lists."""
        setting = f"explode: {self.selector.source}"
        raise_if_path_misspelled(records, self.selector.steps, setting)
        logger.warning("Stream '%s': no record on the first page has a value at `%s`", self._stream.name, setting)


def find_item_lists(
    records: list[Record], selector: SimplePathSelector | JsonPathSelector, *, selects_items: bool = False
) -> list[list[Any]]:
    """Return the items that `selector` finds in each record. A single value counts as a list of one.

    Args:
        records: The outer records.
        selector: The path of the list.
        selects_items: Whether each match of a simple path is one item, even if it is a list or null.
    """
    is_simple = isinstance(selector, SimplePathSelector)
    key, *other_steps = selector.steps
    if is_simple and (not other_steps or (selects_items and len(other_steps) == 1)):
        # The usual case needs no function call for each record.
        values = [record.get(key) for record in records]  # type: ignore[arg-type]
        if set(map(type, values)) <= {list, NoneType}:
            return [value or [] for value in values]

    match_lists = [selector.find_matches_in_data(record, {}) for record in records]
    if is_simple and selects_items:
        return match_lists
    return list(map(flatten_matches, match_lists))


def raise_if_path_misspelled(records: list[Record], steps: tuple[PathStep, ...], setting: str) -> None:
    """Raise `RestError`, which quotes `setting`, if no record has a key in `steps` but one has a similar key."""
    if suggestion := _suggest_correction(records, steps):
        raise RestError(f"no record on the first page has a value at `{setting}`{suggestion}")


def _suggest_correction(records: list[Record], steps: tuple[PathStep, ...]) -> str:
    """Return a suggestion for the first key in `steps` that no record has, or an empty string."""
    for depth, key in enumerate(steps):
        if not isinstance(key, str):
            continue
        matches = [match for record in records for match in find_path_matches(record, steps[:depth])]
        objects = [match for match in matches if isinstance(match, dict)]
        if not any(key in fields for fields in objects):
            container_keys = {
                name for fields in objects for name, value in fields.items() if isinstance(value, (list, dict))
            }
            return format_suggestion(key, container_keys)
    return ""


def _copy_each_without_path(records: list[Record], steps: tuple[PathStep, ...]) -> list[Record]:
    if len(steps) > 1:
        return [_copy_without_path(record, steps) for record in records]
    key = str(steps[0])
    copies = list(map(dict.copy, records))
    for record in copies:
        record.pop(key, None)
    return copies


def _copy_without_path(record: Record, steps: tuple[PathStep, ...]) -> Record:
    """Return a copy of `record` without the value at `steps`, and without any object that this leaves empty."""
    key, *remaining_steps = steps
    has_nested_key = len(steps) > 1 and isinstance(steps[1], str)
    if has_nested_key and key not in record:  # The key itself may contain a dot.
        return _copy_without_path(record, (f"{key}.{steps[1]}", *steps[2:]))

    result = record.copy()
    removed_value = result.pop(str(key), None)
    if has_nested_key and isinstance(removed_value, dict):
        sibling_fields = _copy_without_path(removed_value, tuple(remaining_steps))
        if sibling_fields:
            result[str(key)] = sibling_fields
    return result
