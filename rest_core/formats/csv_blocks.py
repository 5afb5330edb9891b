"""Reads CSV text in blocks of rows.

A block whose rows are all regular is parsed in one step, with `str.split` where that is faster than the `csv` module,
which examines each character. Any other block is parsed row by row, so that an error has its line number.
"""

import csv
import io
import re
from collections.abc import Iterator
from functools import cache
from itertools import chain, islice, repeat

from rest_core.formats.csv_reader import CsvDialect, CsvError, create_reader
from rest_core.formats.limits import iter_bounded_lines

BLOCK_CHARACTERS = 256 * 1024
MIN_LONG_CELL_CHARACTERS = 150

_SAMPLED_CELL_COUNT = 50
_PLACEHOLDER = "\0"  # Temporarily replaces a quoted cell.
# `str.splitlines` also splits at these characters, which are data in CSV.
_OTHER_LINE_BOUNDARIES = "\v\f\x1c\x1d\x1e\x85\u2028\u2029"
_LINE_BREAK_PATTERN = re.compile(r"\r\n?|\n")
_BARE_CARRIAGE_RETURN_PATTERN = re.compile(r"\r(?!\n)")


class CsvBlockReader:
    """Reads one CSV stream. The caller passes each block to `split_block`, and to `parse_block` if that fails.

    Attributes:
        line_number: The number of lines that have been consumed.
    """

    def __init__(self, stream: io.TextIOBase, dialect: CsvDialect, max_line_length: int) -> None:
        self.line_number = 0
        self._stream = stream
        self._dialect = dialect
        self._max_line_length = max_line_length

    def skip_lines(self, line_count: int) -> None:
        """Consume `line_count` lines without parsing them."""
        self.line_number += sum(1 for _ in islice(self._iter_lines(self._stream), line_count))

    def read_row(self) -> list[str]:
        """Return the cells of the next row, or no cells at the end of the stream."""
        return next(self.parse_block(""), [])

    def read_block(self, target_length: int) -> str:
        """Return whole lines that probably end with a whole row, or an empty string at the end of the stream."""
        read_line = self._stream.readline
        quote = self._dialect["quotechar"]
        fragments = [self._stream.read(target_length), read_line(self._max_line_length + 1)]
        quote_count = sum(fragment.count(quote) for fragment in fragments)
        added_length = len(fragments[-1])
        while quote_count % 2 and fragments[-1] and added_length < min(target_length, self._max_line_length):
            fragments.append(read_line(self._max_line_length + 1))
            quote_count += fragments[-1].count(quote)
            added_length += len(fragments[-1])
        return "".join(fragments)

    def split_block(self, block: str, column_count: int) -> list[list[str]] | None:
        """Return the rows of `block` if each has `column_count` cells and a value, and otherwise None."""
        if len(block) > self._max_line_length:
            return None
        has_quotes = self._dialect["quoting"] != csv.QUOTE_NONE and self._dialect["quotechar"] in block
        rows = self._split_rows(block, has_quotes=has_quotes)
        if rows is None or set(map(len, rows)) != {column_count}:
            return None
        if not all(cells[0].strip() or "".join(cells).strip() for cells in rows):
            return None
        self.line_number += _count_lines(block) if has_quotes else len(rows)
        return rows

    def parse_block(self, block: str) -> Iterator[list[str]]:
        """Yield each row that starts in `block`. The last one may continue in the stream.

        Raises:
            CsvError: If a row is invalid.
            LimitError: If a line is too long.
        """
        block_stream = io.StringIO(block, newline="")
        is_bounded = len(block) <= self._max_line_length
        block_lines = block_stream if is_bounded else self._iter_lines(block_stream)
        later_lines = self._iter_lines(self._stream, _count_lines(block))
        reader = create_reader(chain(block_lines, later_lines), strict=True, **self._dialect)
        previous_line_number = self.line_number
        while True:
            try:
                cells = next(reader, None)
            finally:
                self.line_number = previous_line_number + reader.line_num
            if cells is None:
                return
            yield cells
            if block_stream.tell() == len(block):
                return

    def _split_rows(self, block: str, *, has_quotes: bool) -> list[list[str]] | None:
        """Return the cells of each row, or None if `block` must be parsed row by row."""
        dialect = self._dialect
        if dialect["escapechar"] and dialect["escapechar"] in block:
            return None
        if not dialect["skipinitialspace"]:
            if not has_quotes:
                return _split_unquoted_rows(block, dialect["delimiter"])
            if _has_long_quoted_text(block, dialect["quotechar"]):
                return _split_quoted_rows(block, dialect["delimiter"], dialect["quotechar"])
        try:
            return list(create_reader(io.StringIO(block, newline=""), strict=True, **dialect))
        except CsvError:
            return None

    def _iter_lines(self, stream: io.TextIOBase, line_offset: int = 0) -> Iterator[str]:
        return iter_bounded_lines(stream.readline, self._max_line_length, self.line_number + line_offset + 1)


def _has_long_quoted_text(block: str, quote: str) -> bool:
    """Return whether the first quoted cells of `block` are long enough for `_split_quoted_rows` to be faster."""
    matches = islice(_compile_quoted_text_pattern(quote).finditer(block), _SAMPLED_CELL_COUNT)
    cell_count = 0
    total_length = 0
    for match in matches:
        cell_count += 1
        total_length += match.end() - match.start()
        if total_length >= MIN_LONG_CELL_CHARACTERS * _SAMPLED_CELL_COUNT:
            break  # The rest of the sample cannot change the result.
    return total_length >= MIN_LONG_CELL_CHARACTERS * cell_count


def _split_unquoted_rows(text: str, delimiter: str) -> list[list[str]]:
    return list(map(str.split, _split_lines(text), repeat(delimiter)))


def _split_quoted_rows(block: str, delimiter: str, quote: str) -> list[list[str]] | None:
    """Split `block` with a placeholder for each quoted cell, so that long text is scanned only once."""
    segments = _compile_quoted_text_pattern(quote).split(block)  # They alternate between unquoted and quoted text.
    quoted_texts = segments[1::2]
    unquoted_text = _PLACEHOLDER.join(segments[::2])
    if quote in unquoted_text or unquoted_text.count(_PLACEHOLDER) != len(quoted_texts):
        return None

    values = map(str.replace, quoted_texts, repeat(2 * quote), repeat(quote))
    rows = [
        [next(values) if cell == _PLACEHOLDER else cell for cell in cells] if _PLACEHOLDER in cells else cells
        for cells in _split_unquoted_rows(unquoted_text, delimiter)
    ]
    has_partly_quoted_cell = next(values, None) is not None
    return None if has_partly_quoted_cell else rows


@cache
def _compile_quoted_text_pattern(quote: str) -> re.Pattern[str]:
    """Compile a pattern whose group is the text between two quotes, inside which each quote is doubled."""
    return re.compile("{0}([^{0}]*+(?:{0}{0}[^{0}]*+)*+){0}".format(re.escape(quote)))


def _split_lines(text: str) -> list[str]:
    """Split `text` at each LF, CR and CRLF. A final line break starts no line."""
    lines = text.splitlines()
    line_count = _count_lines(text)
    if len(lines) == line_count and text[-1:] not in _OTHER_LINE_BOUNDARIES:
        return lines
    return _LINE_BREAK_PATTERN.split(text)[:line_count]


def _count_lines(text: str) -> int:
    line_break_count = text.count("\n")
    if "\r" in text:
        line_break_count += len(_BARE_CARRIAGE_RETURN_PATTERN.findall(text))
    has_unterminated_line = bool(text) and not text.endswith(("\r", "\n"))
    return line_break_count + has_unterminated_line
