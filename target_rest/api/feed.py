"""Passes records from the caller's thread to the pipeline's thread, as Singer messages."""

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from rest_core.helpers.json import Record, dumps
from target_rest.api.schema import FieldTree
from target_rest.api.values import convert_to_dict, encode_record, encode_special_values, unpack_arrow_tables
from target_rest.reader import READ_SIZE_BYTES, InputError
from target_rest.records import JsonSchema

# The records of a slow iterable wait this long for others. It also bounds the delay of a signal in the caller.
_POLL_INTERVAL_SECONDS = 0.05


class RecordFeed:
    """A bounded buffer between `write_records`, which the caller runs, and `read_bytes`, which the pipeline calls.

    The caller's own thread iterates, because a database cursor may not be usable from another one.

    Args:
        stream_name: The `stream` of the messages.
        primary_keys: The `key_properties` of the SCHEMA message.
        schema: The stream's JSON Schema, or None to infer its fields.
        flattening_depth: The number of nested levels whose fields an inferred schema needs.
    """

    def __init__(
        self, stream_name: str, primary_keys: Sequence[str], schema: JsonSchema | None, flattening_depth: int
    ) -> None:
        self._stream_name = stream_name
        self._primary_keys = list(primary_keys)
        self._declared_schema = schema
        self._field_tree = FieldTree(0 if schema else flattening_depth)
        self._record_prefix = b'{"type":"RECORD","stream":%b,"record":' % dumps(stream_name)
        self._schema_line = b""
        self._sent_schema_line = b""
        self._encoded_records: deque[bytes] = deque()
        self._condition = threading.Condition()
        self._is_full = False
        self._is_closed = False
        self._is_complete = False

    def write_records(self, records: Iterable[Any]) -> None:
        """Buffer each record, and block while the buffer is full. Return early if the feed is closed.

        Raises:
            InputError: If a record cannot be converted to JSON.
        """
        field_tree = self._field_tree
        known_names = field_tree.names
        buffered_bytes = 0
        for index, record in enumerate(unpack_arrow_tables(records)):
            try:
                if type(record) is not dict:
                    record = convert_to_dict(record)
                try:
                    encoded_record = encode_record(record)
                except ValueError, msgspec.EncodeError:
                    encoded_record = encode_special_values(record)
                if not index or field_tree.max_depth or not known_names.issuperset(record):
                    self._update_schema(record)
            except (TypeError, ValueError, RecursionError, msgspec.EncodeError) as error:
                raise InputError(f"Stream '{self._stream_name}': invalid record at index {index}: {error}") from None

            self._encoded_records.append(encoded_record)
            buffered_bytes += len(encoded_record) + len(self._record_prefix)
            if buffered_bytes >= READ_SIZE_BYTES:
                buffered_bytes = 0
                self._wait_until_read()
            if self._is_closed:
                return
        self._is_complete = True

    def close(self) -> None:
        """End the input, and stop `write_records`. Any thread may call this."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def read_bytes(self, size: int) -> bytes:
        """Return the messages of the buffered records, or no bytes after the last record.

        Raises:
            InputError: After the buffered records, if the feed was closed before the end of the iterable.
        """
        with self._condition:
            while True:
                self._condition.wait_for(lambda: self._is_full or self._is_closed, _POLL_INTERVAL_SECONDS)
                self._is_full = False
                self._condition.notify_all()
                if self._encoded_records:
                    return self._take_messages()
                if self._is_closed:
                    break
        if not self._is_complete:
            raise InputError(f"Stream '{self._stream_name}': `records` raised an exception")
        return b""

    def _update_schema(self, record: Record) -> None:
        if self._field_tree.add_fields(record) or not self._schema_line:
            schema = self._declared_schema or self._field_tree.build_schema(is_flattened=self._field_tree.max_depth > 0)
            message = {"type": "SCHEMA", "stream": self._stream_name, "key_properties": self._primary_keys}
            self._schema_line = dumps(message | {"schema": schema}) + b"\n"

    def _wait_until_read(self) -> None:
        with self._condition:
            self._is_full = True
            self._condition.notify_all()
            while self._is_full and not self._is_closed:
                self._condition.wait(_POLL_INTERVAL_SECONDS)

    def _take_messages(self) -> bytes:
        encoded_records = [self._encoded_records.popleft() for _ in range(len(self._encoded_records))]
        schema_line = self._schema_line  # It is read after the records, so it has all their fields.
        new_schema_line = b"" if schema_line == self._sent_schema_line else schema_line
        self._sent_schema_line = schema_line
        separator = b"}\n" + self._record_prefix
        return b"".join([new_schema_line, self._record_prefix, separator.join(encoded_records), b"}\n"])
