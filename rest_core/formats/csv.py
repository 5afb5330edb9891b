"""Reads a CSV body as records whose values are all strings."""

import io
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from itertools import batched, chain, islice

from rest_core.errors import FormatError
from rest_core.formats.body import SpooledBody
from rest_core.formats.charset import find_decoding_error
from rest_core.formats.csv_blocks import BLOCK_CHARACTERS, CsvBlockReader
from rest_core.formats.csv_header import has_header
from rest_core.formats.csv_reader import CsvError, create_reader, set_field_size_limit
from rest_core.formats.csv_sniffer import detect_layout
from rest_core.formats.limits import iter_bounded_lines
from rest_core.formats.options import CsvOptions, LimitsConfig
from rest_core.formats.tabular import TextRows, build_column_names, ragged_row_to_record
from rest_core.helpers.json import Record
from rest_core.helpers.loggers import get_masking_logger

logger = get_masking_logger(__name__)

_SAMPLE_CHARACTERS = 256 * 1024
_MAX_CHUNK_ROWS = 2000


class CsvTable:
    """An iterable of the records in a CSV body. Each iteration reads the body again.

    Attributes:
        first_row: The stripped cells of the first row after the preamble, which may be the header.
        blank_row_count: The number of blank rows, excluding trailing ones. It is set by a complete iteration.
    """

    def __init__(self, content: SpooledBody, options: CsvOptions, limits: LimitsConfig) -> None:
        """Detect the layout from the start of `content`.

        Raises:
            FormatError: If the delimiter or the header row is ambiguous.
        """
        self._content = content
        self._max_line_length = int(limits.line_length)
        self._header_option = options.header
        self._has_warned_about_short_row = False
        self.blank_row_count = 0
        set_field_size_limit(max(self._max_line_length, _SAMPLE_CHARACTERS))

        skipped_line_count = options.skip_rows or 0
        sample = self._read_sample(skipped_line_count)
        self._layout = detect_layout(sample, options, is_complete=len(sample) < _SAMPLE_CHARACTERS)
        self._first_line_index = skipped_line_count + self._layout.preamble_line_count
        self.first_row: list[str] = []
        if self._layout.table_rows:
            self.first_row = [cell.strip() for cell in self._layout.table_rows[0].cells]

    @cached_property
    def column_names(self) -> list[str]:
        """The names from `csv.header`, else from the header row, else `column_1`, `column_2` and so on."""
        if isinstance(self._header_option, list):
            return build_column_names(self._header_option)
        if self._has_header:
            return build_column_names(self.first_row)
        return build_column_names([""] * len(self.first_row))

    def __iter__(self) -> Iterator[Record]:
        """Yield a record for each row that has a value."""
        return chain.from_iterable(self.iter_chunks())

    def iter_chunks(self, block_length: int = BLOCK_CHARACTERS) -> Iterator[TextRows | list[Record]]:
        """Yield the records of each block of about `block_length` characters that has any.

        Raises:
            FormatError: If a row is invalid, or has a value beyond the last column.
            LimitError: If a line exceeds `limits.line_length`.
        """
        reader = CsvBlockReader(self._open_text(), self._layout.dialect, self._max_line_length)
        try:
            reader.skip_lines(self._first_line_index)
            if self._has_header:
                all_columns = build_column_names(reader.read_row())
                # A trailing delimiter on each line creates a last column that has neither a name nor values.
                named_columns = all_columns[: self._get_last_named_column_number()]
            else:
                all_columns = self.column_names
                named_columns = all_columns

            blank_rows = _BlankRowCounter()
            while block := reader.read_block(block_length):
                if named_columns == all_columns and (rows := reader.split_block(block, len(all_columns))):
                    for start in range(0, len(rows), _MAX_CHUNK_ROWS):
                        yield TextRows(all_columns, rows[start : start + _MAX_CHUNK_ROWS])
                else:
                    records = self._iter_records(reader, block, all_columns, named_columns, blank_rows)
                    yield from map(list, batched(records, _MAX_CHUNK_ROWS, strict=False))
            self.blank_row_count = blank_rows.count_without_trailing(reader.line_number)
        except UnicodeError as error:
            raise find_decoding_error(self._content) or error from None
        except CsvError as error:
            raise _build_syntax_error(error, reader.line_number) from error

    def is_last_row_truncated(self) -> bool:
        """Return whether the body has no final line break, and only its last row is missing cells."""
        last_byte = self._content.read(1, self._content.size - 1)
        if last_byte in (b"\r", b"\n"):
            return False
        lines = islice(self._open_text(errors="replace"), self._first_line_index, None)
        last_rows = deque(create_reader(lines, **self._layout.dialect), maxlen=2)
        if len(last_rows) < 2:
            return False
        previous_row, last_row = last_rows
        return len(previous_row) == len(self.first_row) and len(last_row) < len(previous_row)

    @cached_property
    def _has_header(self) -> bool:
        if not self.first_row:
            return False
        if self._header_option is None:
            return has_header(self._layout.table_rows)
        return self._header_option is True

    def _get_last_named_column_number(self) -> int:
        return max(number for number, name in enumerate(self.first_row, 1) if name)

    def _open_text(self, errors: str = "strict") -> io.TextIOWrapper:
        return io.TextIOWrapper(self._content.open(), "utf-8", errors, newline="")

    def _read_sample(self, skipped_line_count: int) -> str:
        stream = self._open_text(errors="replace")
        for _ in islice(iter_bounded_lines(stream.readline, self._max_line_length), skipped_line_count):
            pass
        return stream.read(_SAMPLE_CHARACTERS)

    def _iter_records(
        self,
        reader: CsvBlockReader,
        block: str,
        all_columns: list[str],
        named_columns: list[str],
        blank_rows: _BlankRowCounter,
    ) -> Iterator[Record]:
        """Yield the records of a `block` that may have irregular rows, and add its blank rows to `blank_rows`."""
        column_count = len(all_columns)
        named_count = len(named_columns)
        for cells in reader.parse_block(block):
            has_unnamed_values = named_count < column_count and any(cells[named_count:])
            if len(cells) == column_count and cells[0].strip() and not has_unnamed_values:
                yield dict(zip(named_columns, cells))  # noqa: B905 (a keyword argument slows down each call)
            elif "".join(cells).strip():
                columns = all_columns if has_unnamed_values else named_columns
                yield self._convert_irregular_row(columns, cells, reader.line_number)
            else:
                blank_rows.add_row(reader.line_number, is_full_width=len(cells) == column_count)

    def _convert_irregular_row(self, column_names: list[str], cells: list[str], line_number: int) -> Record:
        if len(cells) < len(column_names) and not self._has_warned_about_short_row:
            self._has_warned_about_short_row = True
            logger.warning(
                "Short CSV row: line %d ends before column `%s`. Missing values are null; `where` can drop such rows",
                line_number,
                column_names[len(cells)],
            )
        try:
            return ragged_row_to_record(column_names, cells)
        except ValueError as error:
            raise FormatError(
                f"line {line_number} of the CSV {error}; see `csv.delimiter`, `csv.skip_rows` and `csv.header`"
            ) from error


class _BlankRowCounter:
    """Counts the rows that have a cell for every column and no values."""

    def __init__(self) -> None:
        self._count = 0
        self._count_before_last_group = 0
        self._last_line_number = 0

    def add_row(self, line_number: int, *, is_full_width: bool) -> None:
        """Register a row without values. A narrower row is not counted, but it continues a group of blank rows."""
        if line_number != self._last_line_number + 1:
            self._count_before_last_group = self._count
        if is_full_width:
            self._count += 1
        self._last_line_number = line_number

    def count_without_trailing(self, total_line_count: int) -> int:
        """Return the count without the blank rows at the end of the file, which may be only padding."""
        if total_line_count == self._last_line_number:
            return self._count_before_last_group
        return self._count


def _build_syntax_error(error: Exception, line_number: int) -> FormatError:
    exceeds_field_limit = "limit" in str(error)  # The `csv` module has only one exception class.
    settings = "`limits.line_length`" if exceeds_field_limit else "`csv.quote`, `csv.escape` and `csv.delimiter`"
    return FormatError(f"line {line_number} is not valid CSV: {error}; see {settings}")
