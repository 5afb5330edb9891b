"""The display of requests, responses and records for `--preview`."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from http.client import responses as reason_phrases
from typing import Any

from requests import PreparedRequest
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rest_core.console.logging import get_lenient_stdout, sanitize_text
from rest_core.helpers.masking import format_masked_headers
from rest_core.helpers.text import to_text
from rest_core.response import Response

_HIDDEN_HEADERS = frozenset(
    {"user-agent", "accept-encoding", "accept", "content-length", "date", "server", "connection"}
)
# Far more than is displayed, so that a secret that the limit splits, and masking therefore misses, is never displayed.
_MAX_READ_BYTES = 64 * 1024
_MAX_BODY_LINES = 12
_BODY_HEAD_LINES = 6
_BODY_TAIL_LINES = 3
_MAX_CELL_WIDTH = 26
_COLUMN_GAP_WIDTH = 2

type _Column = list[str]  # The column's name, its type, and then its value in each record.


class ConsolePrinter:
    """Prints a report to stdout, section by section. All text is sanitized, and none is interpreted as markup."""

    def __init__(self) -> None:
        self._console = Console(file=get_lenient_stdout(), highlight=False, markup=False, emoji=False)
        self._has_heading = False

    def print_heading(self, title: str) -> None:
        """Start a section."""
        if self._has_heading:
            self._console.line()
        self._has_heading = True
        self._console.rule(Text(sanitize_text(title), "bold"), align="left", style="dim")

    def print_line(self, text: str, style: str = "") -> None:
        """Print one line. Wrapping is left to the terminal, so that a long URL can be copied."""
        self._console.print(Text(sanitize_text(text), style), soft_wrap=True)

    def print_request(self, request: PreparedRequest, title: str = "Request") -> None:
        """Print a section with the method, URL, headers and body of `request`."""
        self.print_heading(title)
        self.print_line(f"{request.method} {request.url}", "cyan")
        self._print_headers(request.headers)
        if isinstance(request.body, bytes):
            self._print_body(request.body[:_MAX_READ_BYTES], len(request.body))
        elif request.body:
            self.print_line("(streamed from a file)", "dim")

    def print_response(self, response: Response, *, include_body: bool = True) -> None:
        """Print a section with the status and headers of `response`, and by default its body."""
        self.print_heading("Response")
        reason_phrase = reason_phrases.get(response.status_code, "")
        style = "green" if response.status_code < HTTPStatus.BAD_REQUEST else "red"
        self.print_line(f"{response.status_code} {reason_phrase}, {response.body.size:,} bytes", style)
        self._print_headers(response.headers)
        if include_body:
            self._print_body(response.body.read(_MAX_READ_BYTES), response.body.size)

    def print_table(self, column_types: Mapping[str, str], records: Sequence[Mapping[str, Any]]) -> None:
        """Print `records` as a table. Columns that exceed the terminal's width continue in another table.

        Args:
            column_types: The type label of each column, by column name.
            records: The rows of the table.
        """
        columns = []
        for name, type_label in column_types.items():
            cells = [_format_cell(record.get(name)) for record in records]
            columns.append([_format_cell(name), type_label, *cells])
        for index, group in enumerate(_group_columns(columns, self._console.width)):
            if index > 0:
                self._console.line()
            self._console.print(_build_table(group))

    def _print_headers(self, headers: Mapping[str, Any]) -> None:
        visible_headers = {name: value for name, value in headers.items() if name.lower() not in _HIDDEN_HEADERS}
        for line in format_masked_headers(visible_headers):
            self._console.print(Text(sanitize_text(line), "dim"), no_wrap=True, overflow="ellipsis")

    def _print_body(self, content: bytes, total_bytes: int) -> None:
        """Print a body unformatted. Of a long body, print the start and the end, which often has pagination fields.

        Args:
            content: The first `_MAX_READ_BYTES` of the body.
            total_bytes: The size of the complete body.
        """
        if b"\0" in content:
            self.print_line("(binary content)", "dim")
            return
        text = sanitize_text(content.decode(errors="replace")).strip()
        is_truncated = total_bytes > len(content)
        if is_truncated:
            text = text[: len(text) // 2]  # The end may have part of a secret, which masking does not recognize.
        lines = _split_lines(text, self._console.width)
        if len(lines) > _MAX_BODY_LINES:
            tail_lines = [] if is_truncated else lines[-_BODY_TAIL_LINES:]
            lines = [*lines[:_BODY_HEAD_LINES], "…", *tail_lines]
        for line in lines:
            self._console.print(Text(line), soft_wrap=True)


def _split_lines(text: str, width: int) -> list[str]:
    """Split `text` into non-empty lines of at most `width` characters."""
    lines = text.expandtabs(4).split("\n")
    return [line[offset : offset + width] for line in lines for offset in range(0, len(line), width)]


def _format_cell(value: Any) -> str:
    if value is None:
        return "null"
    text = sanitize_text(to_text(value)[:_MAX_READ_BYTES])
    return " ".join(text.split())


def _group_columns(columns: list[_Column], max_width: int) -> list[list[_Column]]:
    """Split `columns` into consecutive groups that each fit in `max_width`."""
    groups: list[list[_Column]] = []
    remaining_width = 0
    for column in columns:
        content_width = max(map(cell_len, column))
        column_width = min(content_width, _MAX_CELL_WIDTH) + _COLUMN_GAP_WIDTH
        if column_width > remaining_width:
            groups.append([])
            remaining_width = max_width + _COLUMN_GAP_WIDTH  # No gap follows the last column.
        groups[-1].append(column)
        remaining_width -= column_width
    return groups


def _build_table(columns: list[_Column]) -> Table:
    table = Table(box=None, pad_edge=False, show_header=False)
    for _ in columns:
        table.add_column(no_wrap=True, max_width=_MAX_CELL_WIDTH)
    name_row, type_row, *value_rows = zip(*columns, strict=True)
    table.add_row(*map(Text, name_row), style="bold")
    table.add_row(*map(Text, type_row), style="dim")
    for value_row in value_rows:
        table.add_row(*map(Text, value_row))
    return table
