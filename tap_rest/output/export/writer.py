"""A writer that puts records in Parquet files and state in `state.json`, in place of Singer messages."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, override

import pyarrow as pa

from rest_core.errors import RestError
from rest_core.helpers.json import Record
from tap_rest.config.batch_files import BatchFileConfig
from tap_rest.config.dependencies import StreamConfigs
from tap_rest.output.arrow.converter import ArrowConverter
from tap_rest.output.arrow.table_buffer import TableBuffer
from tap_rest.output.arrow.types import TIMESTAMP_TYPE
from tap_rest.output.export.directory import ExportDirectory
from tap_rest.output.export.progress import compute_read_position
from tap_rest.output.export.stream_files import FileChanges, StreamFiles, write_parquet_file
from tap_rest.output.writer import MessageWriter, ReadOutcome
from tap_rest.schema.serialization import JsonSchema

EXTRACTED_AT_COLUMN = "_sdc_extracted_at"
MAX_BUFFERED_BYTES = 24 * 2**20  # For all streams together. A background thread may be writing as much again.


class ExportWriter(MessageWriter):
    """Stages records as Parquet files, and publishes them together with the state that covers them.

    A STATE message publishes the files of each stream that has finished a full read, or whose read position has moved.
    `finish_run` publishes those of the other streams that succeeded. The remaining files are discarded, because the
    next run reads their records again.

    Args:
        directory: The locked export directory.
        initial_state: The state from which the run starts.
        stream_configs: The settings of all streams.
        flattening_separator: The separator in flattened column names, or None if flattening is disabled.
        max_buffered_bytes: The size of all buffers above which the largest is written to a file.
    """

    def __init__(
        self,
        directory: ExportDirectory,
        initial_state: Record,
        stream_configs: StreamConfigs,
        flattening_separator: str | None = None,
        max_buffered_bytes: int = MAX_BUFFERED_BYTES,
    ) -> None:
        super().__init__()
        self.needs_snapshots = True
        self.accepts_empty_snapshots = True
        self._directory = directory
        self._committed_state = initial_state
        self._stream_configs = stream_configs
        self._flattening_separator = flattening_separator
        self._max_buffered_bytes = max_buffered_bytes
        self._buffers: dict[str, TableBuffer] = {}
        self._files: dict[str, StreamFiles] = {}
        self._source_names: dict[str, set[str]] = defaultdict(set)
        self._source_snapshot_counts: Counter[str] = Counter()
        self._conversion_executor = ThreadPoolExecutor(max_workers=1)
        self._file_write: Future[None] | None = None
        self._fatal_error: RestError | None = None

    @property
    @override
    def is_terminal(self) -> bool:
        return False

    @override
    def enable_batch_files(self, config: BatchFileConfig, flattening_separator: str | None = None) -> None:
        """Ignore `batch_config`, which applies only to Singer messages."""

    @override
    def write_schema(self, message: Record, record_schema: JsonSchema, source_name: str) -> None:
        stream_name = message["stream"]
        self._source_names[stream_name].add(source_name)
        self._get_stream_files(stream_name).primary_keys = message["key_properties"]
        if stream_name not in self._buffers:
            converter = ArrowConverter(stream_name, self._flattening_separator)
            self._buffers[stream_name] = TableBuffer(
                converter, self._conversion_executor, self._limit_memory, _add_extraction_time
            )
        self._buffers[stream_name].set_schema(record_schema)

    @override
    def write_records(self, stream_name: str, records: list[Record]) -> None:
        self._buffers[stream_name].add_records(records)

    @override
    def finish_stream(self, stream_name: str, outcome: ReadOutcome) -> None:
        if stream_name in self.shared_aliases:  # It is a snapshot once each of its source streams is one.
            self._source_snapshot_counts[stream_name] += outcome.is_snapshot
            if self._source_snapshot_counts[stream_name] < self.shared_aliases[stream_name]:
                return
            outcome = outcome._replace(has_repeats=False)  # Records of different sources may have the same key.
        if stream_name in self._buffers:
            with self._guard_output():
                self._stage_buffer(stream_name)
            del self._buffers[stream_name]
        self._get_stream_files(stream_name).outcome = outcome

    @override
    def write_message(self, message: Any) -> None:
        """Commit the value of a STATE message."""
        state = message["value"]
        stream_names = [
            name
            for name, files in self._files.items()
            if files.replaces_rows or (self._has_unpublished_records(name) and self._has_progressed(name, state))
        ]
        self._commit_streams(stream_names, state)

    @override
    def flush(self) -> None:
        """Raise the error of a failed write, which ends the run."""
        with self._guard_output():
            if self._file_write and self._file_write.done():
                self._wait_for_file_write()

    @override
    def finish_run(self, failed_stream_names: Collection[str]) -> None:
        """Publish the remaining records of the streams that succeeded."""
        stream_names = [
            name
            for name, files in self._files.items()
            if files.replaces_rows
            or (self._has_unpublished_records(name) and self._source_names[name].difference(failed_stream_names))
        ]
        if stream_names:
            self._commit_streams(stream_names, self._committed_state)

    def close(self) -> None:
        """Wait for the background threads to end."""
        self._conversion_executor.shutdown(cancel_futures=True)
        self._executor.shutdown()

    def _get_stream_files(self, stream_name: str) -> StreamFiles:
        if stream_name not in self._files:
            self._files[stream_name] = StreamFiles(self._directory, stream_name)
        return self._files[stream_name]

    def _has_unpublished_records(self, stream_name: str) -> bool:
        buffer = self._buffers.get(stream_name)
        return bool(self._files[stream_name].staged_paths or (buffer and buffer.row_count))

    def _has_progressed(self, stream_name: str, state: Record) -> bool:
        for source_name in self._source_names[stream_name]:
            if source_name not in self._stream_configs:
                return True  # A dead-letter stream has no state, and its records may never recur.
            position = compute_read_position(state, source_name, self._stream_configs)
            if position != compute_read_position(self._committed_state, source_name, self._stream_configs):
                return True
        return False

    def _commit_streams(self, stream_names: list[str], state: Record) -> None:
        with self._guard_output():
            for stream_name in self._buffers.keys() & stream_names:
                self._stage_buffer(stream_name)
            self._wait_for_file_write()
            changes = FileChanges()
            for stream_name in stream_names:
                self._files[stream_name].prepare_commit(changes)
            self._directory.commit(state, changes.staged_paths, changes.obsolete_paths)
        self._committed_state = state | {"bookmarks": dict(state["bookmarks"])}

    def _limit_memory(self) -> None:
        if sum(buffer.size_bytes for buffer in self._buffers.values()) > self._max_buffered_bytes:
            with self._guard_output():
                self._stage_buffer(max(self._buffers, key=lambda name: self._buffers[name].size_bytes))

    def _stage_buffer(self, stream_name: str) -> None:
        """Start writing a stream's buffered records to a file, in the background."""
        buffer = self._buffers[stream_name]
        if not buffer.row_count:
            return
        self._wait_for_file_write()
        table = buffer.build_table()
        buffer.clear()
        path = self._directory.create_staging_path()
        self._files[stream_name].staged_paths.append(path)
        self._file_write = self._executor.submit(write_parquet_file, path, table.schema, iter([table]))

    def _wait_for_file_write(self) -> None:
        if self._file_write:
            self._file_write.result()
            self._file_write = None

    @contextmanager
    def _guard_output(self) -> Iterator[None]:
        """After one failure fail every later block, so that no state is committed after lost records."""
        if self._fatal_error:
            raise self._fatal_error
        self._fatal_error = RestError(f"The export to {self._directory.path} was interrupted by an earlier error")
        try:
            with self._directory.translate_errors():
                yield
        except RestError as error:
            self._fatal_error = error
            raise
        self._fatal_error = None


def _add_extraction_time(table: pa.Table) -> pa.Table:
    column = pa.repeat(pa.scalar(datetime.now(UTC), TIMESTAMP_TYPE), table.num_rows)
    if EXTRACTED_AT_COLUMN in table.column_names:
        return table.set_column(table.column_names.index(EXTRACTED_AT_COLUMN), EXTRACTED_AT_COLUMN, column)
    return table.append_column(EXTRACTED_AT_COLUMN, column)
