"""Writes Singer messages to stdout, in few large writes."""

import logging
import sys
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any, NamedTuple, override

import msgspec
from singer_sdk.singerlib.encoding.base import GenericSingerWriter

from rest_core.helpers.json import Record, dumps, dumps_each
from rest_core.helpers.timers import PipeTimer
from tap_rest.config.batch_files import BatchFileConfig
from tap_rest.output.metadata_columns import TABLE_VERSION_COLUMN, MetadataColumn
from tap_rest.schema.serialization import JsonSchema
lazy from tap_rest.output.batch_files import BatchFileWriter

logger = logging.getLogger("tap-rest")

FLUSH_THRESHOLD_BYTES = 64 * 1024
BACKGROUND_WRITE_BYTES = 256 * 1024


class ReadOutcome(NamedTuple):
    """What the records that one run wrote for a stream cover.

    Attributes:
        is_snapshot: Whether they are every record that the source stream has.
        is_full_read: Whether the read succeeded without a bookmark, even if it may have missed records.
        has_repeats: Whether a record may have been written more than once, such as after pages overlapped.
    """

    is_snapshot: bool = False
    is_full_read: bool = False
    has_repeats: bool = False


class MessageWriter(GenericSingerWriter[bytes, Any]):
    """A buffered writer of Singer messages.

    Small pages are buffered until the next other message or `flush`, because each write releases the GIL and then
    waits behind every worker thread. A large page is written by a background thread while the next page is processed.
    Any later write waits for that thread, so the order is preserved.

    Attributes:
        schema_fingerprints: The hash of the last SCHEMA message, by stream name.
        needs_snapshots: Whether the writer acts on `finish_stream`. Only then does the sync send the additional
            requests that confirm a snapshot.
        accepts_empty_snapshots: Whether a complete read without records counts as a snapshot.
        shared_aliases: The number of source streams of each output stream that has several.
        pipe_timer: Measures how long the sync waits for its output to be read.
    """

    def __init__(self) -> None:
        self.schema_fingerprints: dict[str, str] = {}
        self.needs_snapshots = False
        self.accepts_empty_snapshots = False
        self.shared_aliases: dict[str, int] = {}
        self.pipe_timer = PipeTimer()
        self._version: int | None = None
        self._version_field = b""
        self._source_names_by_alias: dict[str, str] = {}
        self._buffer = bytearray()
        self._executor = ThreadPoolExecutor(max_workers=1)
        self._background_write: Future[None] | None = None
        self._write_error: OSError | None = None
        self._batch_writer: BatchFileWriter | None = None

    @property
    def is_terminal(self) -> bool:
        """Whether the records are written to a terminal."""
        return sys.stdout.isatty()

    def enable_batch_files(self, config: BatchFileConfig, flattening_separator: str | None = None) -> None:
        """Write later records to batch files, and emit BATCH messages in place of RECORD messages.

        Raises:
            ConfigError: If the storage root or the format cannot be used.
        """
        self._batch_writer = BatchFileWriter(config, self._enqueue, flattening_separator)

    def enable_versions(self, version: int) -> None:
        """Add `version` to later records, and emit ACTIVATE_VERSION after each snapshot."""
        self.needs_snapshots = True
        self._version = version
        self._version_field = b',"version":%d' % version

    def get_metadata_columns(self) -> dict[str, MetadataColumn]:
        """Return the columns that every record needs.

        A batch file has no message for each record. Without the version in a column, a target would delete the rows
        that it has just loaded.
        """
        if self._version is None or not self._batch_writer:
            return {}
        return {TABLE_VERSION_COLUMN: MetadataColumn({"type": ["integer", "null"]}, self._version)}

    def finish_stream(self, stream_name: str, outcome: ReadOutcome) -> None:
        """Handle the end of an output stream, if `needs_snapshots` is true. No call follows a signal.

        Args:
            stream_name: The name of the output stream, after stream maps.
            outcome: The outcome of the source stream's read.
        """
        if outcome.is_snapshot and stream_name in self.shared_aliases:
            logger.warning("%s: Not a snapshot, because `stream_maps` fills it from several streams.", stream_name)
        elif outcome.is_snapshot and self._version is not None:
            self.write_message({"type": "ACTIVATE_VERSION", "stream": stream_name, "version": self._version})

    def finish_run(self, failed_stream_names: Collection[str]) -> None:
        """Handle the end of a sync, after its last STATE message. No call follows a signal."""

    @override
    def serialize_message(self, message: Any) -> bytes:
        """Serialize a dict or an SDK message object as a line of JSON."""
        if not isinstance(message, dict):
            message = message.to_dict()
        return dumps(message) + b"\n"

    @override
    def write_message(self, message: Any) -> None:
        """Write a message after all earlier records, and flush."""
        self.write_bytes(self.serialize_message(message))

    def write_schema(self, message: Record, record_schema: JsonSchema, source_name: str) -> None:
        """Write a SCHEMA message.

        Args:
            message: The message.
            record_schema: The complete schema of the later records. The message omits some nested types.
            source_name: The name of the stream before stream maps.
        """
        self._source_names_by_alias[message["stream"]] = source_name
        self.write_message(message)
        if self._batch_writer:
            self._batch_writer.set_schema(message["stream"], record_schema)

    def write_records(self, stream_name: str, records: list[Record]) -> None:
        """Write a RECORD message for each decoded or raw JSON record. The output may be buffered."""
        self.pipe_timer.stream_name = self._source_names_by_alias.get(stream_name)
        if self._batch_writer:
            self._batch_writer.add_records(stream_name, records)
            return
        prefix = b'{"type":"RECORD","stream":%b,"record":' % dumps(stream_name)
        suffix = b'%b,"time_extracted":"%b"}\n' % (self._version_field, datetime.now(UTC).isoformat().encode())
        self._enqueue(_serialize_records(records, prefix, suffix))

    def write_bytes(self, data: bytes) -> None:
        """Write `data` after all earlier records, and flush."""
        if self._batch_writer:
            self._batch_writer.flush()
        self._enqueue(data)
        self.flush()

    def flush(self) -> None:
        """Wait for the background write, then write the buffer."""
        if self._background_write:
            with self.pipe_timer:
                self._background_write.result()
            self._background_write = None
        if self._buffer:
            data = self._buffer
            self._buffer = bytearray()
            with self.pipe_timer:
                self._write_to_stdout(data)

    def _enqueue(self, data: bytes | memoryview) -> None:
        if len(data) >= BACKGROUND_WRITE_BYTES:
            self.flush()
            self._background_write = self._executor.submit(self._write_to_stdout, data)
            return
        self._buffer += data
        if len(self._buffer) >= FLUSH_THRESHOLD_BYTES:
            self.flush()

    def _write_to_stdout(self, data: bytes | bytearray | memoryview) -> None:
        """Write all of `data`. After one failure every write fails, so that no STATE message follows lost records."""
        if self._write_error:
            raise self._write_error

        stdout = sys.stdout.buffer
        remaining = memoryview(data)
        try:
            while remaining:  # If stdout is unbuffered, as under Meltano, a write can be partial.
                written_count = stdout.write(remaining)
                remaining = remaining[written_count:]
            stdout.flush()
        except OSError as error:
            self._write_error = error
            raise


def _serialize_records(records: list[Any], prefix: bytes, suffix: bytes) -> memoryview:
    """Concatenate `prefix`, the record's JSON and `suffix`, for each record.

    A single `join` copies raw JSON records only once. It produces an extra `suffix` at the start and an extra `prefix`
    at the end, which the memoryview removes without another copy.
    """
    is_all_raw = set(map(type, records)) == {msgspec.Raw}
    serialized_records = records if is_all_raw else dumps_each(records)
    joined = (suffix + prefix).join([b"", *serialized_records, b""])
    return memoryview(joined)[len(suffix) : -len(prefix)]
