"""Collects the pages of one stream until they are written to a file."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import pyarrow as pa

from tap_rest.output.arrow.converter import ArrowConverter
from tap_rest.output.arrow.evolution import concat_tables
from tap_rest.schema.serialization import JsonSchema

# Each conversion has a fixed cost, so smaller pages, such as those of a child stream, are converted together.
_MIN_CONVERSION_BYTES = 512 * 1024
_MAX_BACKGROUND_CONVERSIONS = 3
_CHUNK_OVERHEAD_BYTES_PER_COLUMN = 1024


class _Conversion(NamedTuple):
    future: Future[pa.Table]
    reserved_bytes: int


class TableBuffer:
    """Converts pages as they arrive, and returns them as one table.

    A page that could be rejected is converted immediately, so that its stream fails before a bookmark covers it. Any
    other page may be converted later.

    Args:
        converter: The stream's converter.
        executor: An executor with one thread, for the later conversions. Without one, the caller's thread runs them.
        on_growth: Called after `size_bytes` has grown. It may call `build_table` and `clear`.
        extend_table: Adds columns to each converted table.

    Attributes:
        row_count: The number of buffered records.
        size_bytes: Their estimated memory use.
    """

    def __init__(
        self,
        converter: ArrowConverter,
        executor: Executor | None = None,
        on_growth: Callable[[], None] = lambda: None,
        extend_table: Callable[[pa.Table], pa.Table] = lambda table: table,
    ) -> None:
        self.row_count = 0
        self.size_bytes = 0
        self._converter = converter
        self._executor = executor
        self._on_growth = on_growth
        self._extend_table = extend_table
        # A record moves from the pending pages through a conversion to the tables.
        self._pending_pages: list[bytes] = []
        self._pending_bytes = 0
        self._conversions: deque[_Conversion] = deque()
        self._tables: list[pa.Table] = []

    def set_schema(self, json_schema: JsonSchema) -> None:
        """Set the JSON Schema of the later records."""
        self._finish_conversions()
        self._converter.set_schema(json_schema)

    def add_records(self, records: list[Any]) -> None:
        """Append a page of decoded or raw JSON records.

        Raises:
            RestError: If a column's type cannot hold a value exactly.
        """
        for text, row_count in self._converter.serialize_records(records):
            if self._converter.may_reject(text):
                self._finish_conversions()
                self._add_table(self._converter.convert_lines(text))
            else:
                self._add_pending_page(text, row_count)
            self.row_count += row_count
            self._on_growth()

    def build_table(self) -> pa.Table:
        """Return the buffered records, of which there must be at least one."""
        self._finish_conversions()
        return concat_tables(self._tables)

    def clear(self) -> None:
        """Remove the records that `build_table` has just returned."""
        self._tables = []
        self.row_count = 0
        self.size_bytes = 0

    def _add_pending_page(self, text: bytes, row_count: int) -> None:
        estimated_bytes = max(len(text), row_count * self._converter.min_row_bytes)
        self._pending_pages.append(text)
        self._pending_bytes += estimated_bytes
        self.size_bytes += estimated_bytes
        if self._pending_bytes >= _MIN_CONVERSION_BYTES:
            self._start_conversion()
            self._collect_conversions(_MAX_BACKGROUND_CONVERSIONS)

    def _start_conversion(self) -> None:
        text = b"\n".join(self._pending_pages)
        if self._executor:
            future = self._executor.submit(self._converter.convert_lines, text, is_screened=True)
            self._conversions.append(_Conversion(future, self._pending_bytes))
        else:
            self._add_table(self._converter.convert_lines(text, is_screened=True))
            self.size_bytes -= self._pending_bytes
        self._pending_pages = []
        self._pending_bytes = 0

    def _collect_conversions(self, max_remaining_count: int) -> None:
        while len(self._conversions) > max_remaining_count:
            # A failed conversion stays in the queue, so that `build_table` fails too.
            self._add_table(self._conversions[0].future.result())
            self.size_bytes -= self._conversions.popleft().reserved_bytes

    def _finish_conversions(self) -> None:
        if self._pending_pages:
            self._start_conversion()
        self._collect_conversions(0)

    def _add_table(self, table: pa.Table) -> None:
        table = self._extend_table(table)
        self._tables.append(table)
        self.size_bytes += table.get_total_buffer_size() + _CHUNK_OVERHEAD_BYTES_PER_COLUMN * table.num_columns
