"""Builds records from data that has no field names: lists of cells (`header_row`) and keyed objects (`key_column`)."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rest_core.errors import FormatError
from rest_core.helpers.collections import MAPPING_TYPES, materialize
from rest_core.helpers.json import Record
from rest_core.helpers.text import to_text
lazy from rest_core.formats.tabular import build_column_names, ragged_row_to_record

# The fields of a column descriptor that can contain the column's name, in order of preference.
_COLUMN_NAME_FIELDS = ("name", "Name", "id", "key", "title", "label")
_MAX_TRACKED_HEADERS = 2  # Two different headers already rule out a fallback.


class HeaderRowTracker:
    """Tracks a stream's header, because some APIs send it on every page and others only on the first."""

    def __init__(self) -> None:
        self._headers: set[tuple[str, ...]] = set()

    def record_header(self, column_names: Iterable[str]) -> None:
        """Store a header for comparison with later pages."""
        if len(self._headers) < _MAX_TRACKED_HEADERS:
            self._headers.add(tuple(column_names))

    def get_fallback_header(self, first_row: Iterable[str]) -> list[str] | None:
        """Return the stored header for a later page, or None if there is none or `first_row` is itself a header.

        A row is a header if it contains at least half of the names of a stored header.

        Raises:
            FormatError: If the page needs a header, and earlier pages had different ones.
        """
        cells = set(first_row)
        is_header = any(2 * len(cells.intersection(header)) >= len(header) for header in self._headers)
        if is_header or not self._headers:
            return None
        if len(self._headers) > 1:
            raise FormatError("the page does not start with a known header; see `csv.header` and `header_row`")
        (header,) = self._headers
        return list(header)


def parse_header_row(header: Any) -> list[str]:
    """Return unique column names from `header`, which is a list of names or of column descriptor objects.

    Raises:
        FormatError: If `header` is neither.
    """
    if not isinstance(header, list) or not header:
        raise FormatError("`header_row` does not select a list of column names")
    if not all(isinstance(cell, dict) for cell in header):
        return build_column_names(header)
    for name_field in _COLUMN_NAME_FIELDS:
        if name_field in header[0]:
            return build_column_names(descriptor.get(name_field) for descriptor in header)
    available_fields = ", ".join(header[0])
    raise FormatError(
        f"`header_row` selects objects; select the field with the column name, one of: {available_fields}"
    )


def iter_records_from_rows(rows: Iterable[Any], column_names: Sequence[str]) -> Iterator[Record]:
    """Yield a record for each list of cells. Rows without values are skipped, as in CSV.

    Raises:
        FormatError: If a row is not a list, or has a value beyond the last column.
    """
    for row_number, cells in enumerate(rows, 1):
        if not isinstance(cells, list):
            raise FormatError(f"row {row_number} is not a list, which `header_row` requires; see `records`")
        # `any` is a fast first test. The second test keeps rows of zeros and false.
        if not any(cells) and all(cell in (None, "") for cell in cells):
            continue
        if len(cells) == len(column_names):
            yield dict(zip(column_names, cells, strict=False))
            continue
        try:
            record = ragged_row_to_record(column_names, cells)
        except ValueError as error:
            raise FormatError(f"row {row_number} {error}; see `header_row`") from error
        yield record


def iter_keyed_records(keyed_objects: Iterable[Any], key_column: str, *, is_large: bool) -> Iterator[Record]:
    """Yield a record for each entry of `keyed_objects`, with the entry's key in `key_column`.

    Args:
        keyed_objects: Objects that map ids to records or to scalar values.
        key_column: The name of the column for the id.
        is_large: Whether the objects may contain lazy collections.

    Raises:
        FormatError: If an item is not an object, or a record has a different value in `key_column`.
    """
    for keyed_object in keyed_objects:
        if not isinstance(keyed_object, MAPPING_TYPES):
            raise FormatError("`key_column` requires an object that is keyed by id; see `records`")
        may_have_lazy_values = is_large and isinstance(keyed_object, dict)  # A `LazyMapping` yields complete values.
        for key, value in keyed_object.items():
            if may_have_lazy_values:
                value = materialize(value)
            fields = value if isinstance(value, dict) else {"value": value}
            record = {key_column: key, **fields}
            if to_text(record[key_column]) != key:
                raise FormatError(
                    f"a record's field `{key_column}` differs from its key; set `key_column` to another name"
                )
            yield record
