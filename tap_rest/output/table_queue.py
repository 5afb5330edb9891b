"""A writer that passes Arrow tables to an iterator in another thread. It imports pyarrow, so import it lazily."""

from typing import override

import pyarrow as pa

from rest_core.helpers.json import Record
from tap_rest.output.arrow.converter import ArrowConverter
from tap_rest.output.arrow.table_buffer import TableBuffer
from tap_rest.output.page_queue import PageQueue
from tap_rest.schema.serialization import JsonSchema

_MAX_BUFFERED_BYTES = 8 * 2**20


class TableQueue(PageQueue[pa.Table, pa.RecordBatch]):
    """Combines the pages that arrive between two flushes into one table.

    Args:
        stream_name: The output stream. The records of any other are discarded.
        flattening_separator: The separator in flattened column names, or None if flattening is disabled.
    """

    def __init__(self, stream_name: str, flattening_separator: str | None) -> None:
        super().__init__(stream_name)
        converter = ArrowConverter(stream_name, flattening_separator)
        self._table_buffer = TableBuffer(converter, self._executor, self._limit_memory)

    @override
    def write_schema(self, message: Record, record_schema: JsonSchema, source_name: str) -> None:
        super().write_schema(message, record_schema, source_name)
        if message["stream"] == self.stream_name:
            self._table_buffer.set_schema(record_schema)

    @override
    def write_records(self, stream_name: str, records: list[Record]) -> None:
        if stream_name == self.stream_name:
            self._table_buffer.add_records(records)

    @override
    def flush(self) -> None:
        """Enqueue the buffered records."""
        if self._table_buffer.row_count:
            self._put(self._table_buffer.build_table())
            self._table_buffer.clear()

    @override
    def unpack_page(self, page: pa.Table) -> list[pa.RecordBatch]:
        return page.combine_chunks().to_batches()

    def _limit_memory(self) -> None:
        if self._table_buffer.size_bytes > _MAX_BUFFERED_BYTES:
            self.flush()
