"""Reads the target's errors files, and builds the edited copy that a replay sends. The files are never written."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rest_builder.documents.edits import format_field_text, parse_field_text
from rest_core.errors import RestError
from rest_core.helpers.json import Record, dumps, loads
from target_rest.records import ERROR_FIELD
from target_rest.replay import ErrorMetadata

MAX_LOADED_RECORDS = 5000

_REQUEST_PATTERN = re.compile(r"^[A-Z]+ \S+ returned ")  # The URL differs for each record.
_MAX_CAUSE_LENGTH = 200


@dataclass
class FailedRecord:
    """A record of an errors file.

    Attributes:
        schema_message: The SCHEMA message that precedes the record.
        edited_fields: The values that the user has changed.
    """

    schema_message: dict[str, Any] | None
    message: dict[str, Any]
    edited_fields: Record = field(default_factory=dict)

    @property
    def fields(self) -> Record:
        """The edited record, without its error."""
        fields = {**self.message["record"], **self.edited_fields}
        fields.pop(ERROR_FIELD, None)
        return fields

    @property
    def cause(self) -> str:
        """The error message without the part that differs between records."""
        metadata = ErrorMetadata.parse(self.message["record"].get(ERROR_FIELD))
        message = _REQUEST_PATTERN.sub("", metadata.message)[:_MAX_CAUSE_LENGTH]
        return f"{self.message['stream']}, {metadata.outcome}: {message}"


def list_errors_files(directory: Path) -> list[Path]:
    """Return the errors files in `directory`, the newest first."""
    return sorted(directory.glob("*.jsonl"), reverse=True)


def read_failed_records(path: Path) -> list[FailedRecord]:
    """Return the first `MAX_LOADED_RECORDS` records of an errors file.

    Raises:
        RestError: If the file cannot be read, or is not a Singer stream.
    """
    try:
        with path.open("rb") as file:
            return _parse_messages(file, path.name)
    except OSError as error:
        raise RestError(f"{path.name} cannot be read: {error.strerror}") from error


def group_by_cause(records: Iterable[FailedRecord]) -> dict[str, list[FailedRecord]]:
    """Group `records`, with the most frequent cause first."""
    records_by_cause = defaultdict(list)
    for record in records:
        records_by_cause[record.cause].append(record)
    return dict(sorted(records_by_cause.items(), key=lambda item: -len(item[1])))


def format_editable_text(value: Any) -> str:
    """Return `value` for a single-line input. A string is quoted if the input would hide its whitespace."""
    if isinstance(value, str) and (value != value.strip() or not value.isprintable()):
        return dumps(value).decode()
    return format_field_text(value)


def parse_edited_text(text: str, old_value: Any) -> Any:
    """Return the value that replaces `old_value`. Correcting the string `555-01` to `55501` gives no number."""
    value = parse_field_text(text)
    was_unquoted_string = format_editable_text(old_value) == old_value
    if was_unquoted_string and value is not None and not isinstance(value, str):
        return text
    return value


def build_replay_input(records: Iterable[FailedRecord]) -> bytes:
    """Return the Singer messages of `records` with their edits. The target links each one to its original."""
    messages = []
    schema_message = None
    for record in records:
        if record.schema_message and record.schema_message is not schema_message:
            schema_message = record.schema_message
            messages.append(schema_message)
        messages.append(record.message | {"record": record.message["record"] | record.edited_fields})
    return b"".join(dumps(message) + b"\n" for message in messages)


def _parse_messages(lines: Iterable[bytes], file_name: str) -> list[FailedRecord]:
    records: list[FailedRecord] = []
    schema_messages = {}
    for line_number, line in enumerate(lines, start=1):
        if len(records) == MAX_LOADED_RECORDS:
            break
        try:
            message = loads(line.strip() or b"{}")
        except ValueError as error:
            raise RestError(f"{file_name}, line {line_number}: is not valid JSON") from error
        match message:
            case {"type": "SCHEMA", "stream": str(stream_name)}:
                schema_messages[stream_name] = message
            case {"type": "RECORD", "stream": str(stream_name), "record": dict()}:
                records.append(FailedRecord(schema_messages.get(stream_name), message))
    return records
