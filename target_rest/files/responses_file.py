"""The responses file: the API's response to each delivered record, so that assigned IDs can be loaded elsewhere."""

from pathlib import Path
from typing import Any

import msgspec

from rest_core.helpers.json import dumps, loads
from rest_core.helpers.masking import mask_credentials, mask_headers, mask_values
from target_rest.files.singer_file import SingerFileWriter
from target_rest.records import InputStream, JsonSchema, WriteSuccess
lazy from rest_core.templates.filters import generate_uuid

_RESPONSE_PROPERTIES = {
    "status": {"type": "integer"},
    "headers": {"type": "object", "additionalProperties": {"type": "string"}},
    "body": {},
}
# A larger body that several records share is stored once, so that the file grows linearly with `batch.size`.
_MAX_REPEATED_BODY_BYTES = 512
_RESPONSE_ID_COLUMN = "_sdc_response_id"
_RECORD_COLUMN = "_sdc_record"


class ResponsesFileWriter(SingerFileWriter):
    """Appends the primary key and the response of each delivered record to `responses_file`."""

    def __init__(self, path: str) -> None:
        super().__init__(Path(path), "responses_file", _build_schema)
        self.open()  # An unwritable path must fail before the API assigns any ID.

    def write_success(self, stream: InputStream, success: WriteSuccess) -> None:
        """Append one line for each record of `success`. Skipped records have no response, and get no line."""
        response = success.response
        if not response:
            return
        # The values that all records share are serialized only once.
        headers = msgspec.Raw(dumps(mask_headers(response.headers)))
        shared_columns = {"status": response.status_code, "headers": headers}
        record_count = len(success.records)
        bodies: list[msgspec.Raw | None]
        if success.item_results:
            bodies = list(map(_serialize_masked, success.item_results))
        else:
            body = _serialize_masked(response.data_or_text)
            bodies = [body] * record_count
            if record_count > 1 and len(body) > _MAX_REPEATED_BODY_BYTES:
                bodies = [body] + [None] * (record_count - 1)
                shared_columns[_RESPONSE_ID_COLUMN] = generate_uuid()

        key_columns = _build_key_columns(stream)
        for record, record_body in zip(success.records, bodies, strict=True):
            columns = {column: record.data.get(field_name) for field_name, column in key_columns.items()}
            if record.key is None:  # Only the whole record can identify the source row.
                columns[_RECORD_COLUMN] = record.data
            self.write_record(stream, {**columns, **shared_columns, "body": record_body})


def _serialize_masked(body: Any) -> msgspec.Raw:
    """Serialize `body` with the run's own credentials masked. Its values are visited only if it contains one."""
    serialized_body = dumps(body)
    text = serialized_body.decode()
    if mask_credentials(text) != text:
        serialized_body = dumps(mask_values(loads(serialized_body), mask_credentials))
    return msgspec.Raw(serialized_body)


def _build_key_columns(stream: InputStream) -> dict[str, str]:
    """Map each primary key field to its column, which is prefixed if it would collide with a response column."""
    return {name: f"record_{name}" if name in _RESPONSE_PROPERTIES else name for name in stream.primary_keys}


def _build_schema(stream: InputStream) -> tuple[JsonSchema, list[str]]:
    stream_properties = stream.schema.get("properties", {})
    key_columns = _build_key_columns(stream)
    key_properties = {column: stream_properties.get(field_name, {}) for field_name, column in key_columns.items()}
    optional_properties = {
        _RESPONSE_ID_COLUMN: {"type": ["string", "null"]},
        _RECORD_COLUMN: {"type": ["object", "null"]},
    }
    schema = {"type": "object", "properties": key_properties | _RESPONSE_PROPERTIES | optional_properties}
    return schema, list(key_columns.values())
