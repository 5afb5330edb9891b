"""Conversion of rows of cells, as in CSV files and spreadsheet APIs, to records."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

from rest_core.helpers.json import Record
from rest_core.helpers.text import to_text


class TextRows:
    """Rows that have a string for every column. Iteration converts them to records."""

    def __init__(self, column_names: list[str], rows: list[list[str]]) -> None:
        self.column_names = column_names
        self.rows = rows

    def __iter__(self) -> Iterator[Record]:
        return map(dict, map(zip, repeat(self.column_names), self.rows, strict=False))

    def __len__(self) -> int:
        return len(self.rows)

    def get_last_record(self) -> Record:
        """Return the record of the last row."""
        return dict(zip(self.column_names, self.rows[-1], strict=True))


def build_column_names(header: Iterable[Any]) -> list[str]:
    """Return a unique name for each cell of `header`, such as `column_3` for a blank and `name_2` for a duplicate."""
    header_names = [to_text(cell).strip() or f"column_{number}" for number, cell in enumerate(header, 1)]
    reserved_names = set(header_names)
    unique_names: dict[str, None] = {}  # An ordered set.
    for header_name in header_names:
        name = header_name
        suffix = 1
        while name in unique_names or (suffix > 1 and name in reserved_names):
            suffix += 1
            name = f"{header_name}_{suffix}"
        unique_names[name] = None
    return list(unique_names)


def ragged_row_to_record(column_names: Sequence[str], cells: Sequence[Any]) -> Record:
    """Convert a row with too few or too many cells. Missing cells become null, and blank extra cells are dropped.

    Raises:
        ValueError: If an extra cell has a value. The message is a predicate that follows the row's description.
    """
    column_count = len(column_names)
    for column_number, cell in enumerate(cells[column_count:], column_count + 1):
        if to_text(cell).strip():
            raise ValueError(f"has a value in column {column_number}, but the header ends at column {column_count}")
    return dict.fromkeys(column_names) | dict(zip(column_names, cells, strict=False))
