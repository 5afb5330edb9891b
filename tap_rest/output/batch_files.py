"""Writes records to batch files, for the `batch_config` setting."""

import gzip
from collections.abc import Callable
from typing import Protocol
from uuid import uuid4

from upath import UPath

from rest_core.errors import ConfigError, RestError
from rest_core.helpers.json import Record, dumps, dumps_each
from tap_rest.config.batch_files import BatchEncodingConfig, BatchFileConfig
from tap_rest.schema.serialization import JsonSchema
lazy from rest_core.helpers.import_utils import require_extra
lazy from tap_rest.output.arrow.batch import ArrowBatch

MAX_BUFFERED_BYTES = 16 * 2**20  # For all streams together.


class Batch(Protocol):
    """The records of one stream's next batch file."""

    @property
    def row_count(self) -> int:
        """The number of records."""

    @property
    def size_bytes(self) -> int:
        """Their estimated memory use."""

    def set_schema(self, json_schema: JsonSchema) -> None:
        """Set the schema of the later records."""

    def add_records(self, records: list[Record]) -> None:
        """Append decoded or raw JSON records."""

    def encode_file(self) -> bytes:
        """Return the content of the file."""

    def clear(self) -> None:
        """Remove the records."""


class JsonLinesBatch:
    """A `Batch` in the `jsonl` format."""

    def __init__(self, encoding: BatchEncodingConfig) -> None:
        self.size_bytes = 0
        self._is_compressed = encoding.compression == "gzip"
        self._lines: list[bytes] = []

    @property
    def row_count(self) -> int:
        return len(self._lines)

    def set_schema(self, json_schema: JsonSchema) -> None:
        """Do nothing, because the format has no schema."""

    def add_records(self, records: list[Record]) -> None:
        lines = dumps_each(records)
        self._lines += lines
        self.size_bytes += sum(map(len, lines))

    def encode_file(self) -> bytes:
        content = b"\n".join([*self._lines, b""])
        return gzip.compress(content, compresslevel=1) if self._is_compressed else content

    def clear(self) -> None:
        self._lines = []
        self.size_bytes = 0


class BatchFileWriter:
    """Buffers each stream's records until they fill a file, then writes the file and its BATCH message.

    Args:
        config: The `batch_config` setting.
        write_batch_message: Writes a serialized BATCH message.
        flattening_separator: The separator in flattened column names, or None if flattening is disabled.

    Raises:
        ConfigError: If the storage root cannot be created, or the format needs pyarrow and it is not installed.
    """

    def __init__(
        self,
        config: BatchFileConfig,
        write_batch_message: Callable[[bytes], object],
        flattening_separator: str | None = None,
    ) -> None:
        self._config = config
        self._write_batch_message = write_batch_message
        self._flattening_separator = flattening_separator
        self._batches_by_stream: dict[str, Batch] = {}
        self._buffered_bytes = 0

        file_format = config.encoding.format
        if file_format != "jsonl":
            require_extra("parquet", "pyarrow", f"`batch_config.encoding.format: {file_format}`")
        # The SDK's reader of Arrow files supports no compression.
        self._compression = "none" if file_format == "arrow" else config.encoding.compression
        self._file_suffix = ".jsonl.gz" if (file_format, self._compression) == ("jsonl", "gzip") else f".{file_format}"
        try:
            self._root = UPath(config.storage.root, **config.storage.params).resolve()
            self._root.mkdir(parents=True, exist_ok=True)
        except Exception as error:  # Each file system has its own exception types, which may contain credentials.
            raise ConfigError(f"batch_config.storage.root: cannot create or access the directory: {error}") from None

    def set_schema(self, stream_name: str, json_schema: JsonSchema) -> None:
        """Set the schema of a stream's later records. It must precede the first ones."""
        if stream_name not in self._batches_by_stream:
            self._batches_by_stream[stream_name] = self._create_batch(stream_name)
        self._batches_by_stream[stream_name].set_schema(json_schema)

    def add_records(self, stream_name: str, records: list[Record]) -> None:
        """Buffer `records`, and write every full batch."""
        batch = self._batches_by_stream[stream_name]
        start_index = 0
        while start_index < len(records):
            end_index = start_index + self._config.batch_size - batch.row_count
            previous_size_bytes = batch.size_bytes
            batch.add_records(records[start_index:end_index])
            self._buffered_bytes += batch.size_bytes - previous_size_bytes
            start_index = end_index
            if batch.row_count >= self._config.batch_size:
                self._write_batch(stream_name, batch)
        if self._buffered_bytes > MAX_BUFFERED_BYTES:
            self.flush()

    def flush(self) -> None:
        """Write all buffered records, including partial batches."""
        for stream_name, batch in self._batches_by_stream.items():
            if batch.row_count:
                self._write_batch(stream_name, batch)
        self._buffered_bytes = 0

    def _create_batch(self, stream_name: str) -> Batch:
        if self._config.encoding.format == "jsonl":
            return JsonLinesBatch(self._config.encoding)
        return ArrowBatch(stream_name, self._config.encoding, self._flattening_separator)

    def _write_batch(self, stream_name: str, batch: Batch) -> None:
        """Write a file and its message. After a failure the records stay buffered, so no STATE can follow them."""
        size_bytes = batch.size_bytes
        path = self._root / f"{self._config.storage.prefix}{uuid4()}{self._file_suffix}"
        content = batch.encode_file()
        try:
            path.write_bytes(content)
        except Exception as error:  # As in `__init__`.
            raise RestError(f"cannot write a batch file in `batch_config.storage.root`: {error}") from None

        message = {
            "type": "BATCH",
            "stream": stream_name,
            "encoding": {"format": self._config.encoding.format, "compression": self._compression},
            "manifest": [str(path.as_uri())],
        }
        self._write_batch_message(dumps(message) + b"\n")
        self._buffered_bytes -= size_bytes
        batch.clear()
