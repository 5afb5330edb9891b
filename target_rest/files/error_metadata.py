"""Builds the `_sdc_error` field of a failed record, and the keys that identify the record in later runs."""

from copy import replace
from typing import Any
from urllib.parse import urlsplit

from rest_core.helpers.json import compute_fingerprint
from rest_core.helpers.masking import mask_text, mask_values
from rest_core.response import Response
from target_rest.records import ERROR_FIELD, InputStream, JsonSchema, PendingRecord, WriteFailure
from target_rest.replay import OUTDATED_FIELD, ErrorMetadata, ReplayBlockedError
lazy from rest_core.http.error_body import truncate_redacted

# The response body is stored with every record of a failed batch, so a large body is truncated.
_MAX_BODY_BYTES = 16 * 1024
_TRUNCATED_BODY_LENGTH = 2000

_OPTIONAL_STRING_SCHEMA = {"type": ["string", "null"]}
_ERROR_FIELD_SCHEMA = {
    "type": ["object", "null"],
    "properties": {
        "status": {"type": ["integer", "null"]},
        "message": {"type": "string"},
        "body": {},
        "outcome": {"type": "string", "enum": ["rejected", "unknown"]},
        OUTDATED_FIELD: {"type": ["boolean", "null"]},
        "id": _OPTIONAL_STRING_SCHEMA,
        "destination": _OPTIONAL_STRING_SCHEMA,
        "url_hash": _OPTIONAL_STRING_SCHEMA,
        "resource_hash": _OPTIONAL_STRING_SCHEMA,
        "request": {},
    },
}


def build_errors_schema(stream: InputStream) -> tuple[JsonSchema, list[str]]:
    """Return the schema and the key properties of `stream` in an errors file."""
    properties = {**stream.schema.get("properties", {}), ERROR_FIELD: _ERROR_FIELD_SCHEMA}
    return {**stream.schema, "properties": properties}, list(stream.primary_keys)


def build_error_metadata(failure: WriteFailure, destination: str, url_hash: str, resource_hash: str) -> ErrorMetadata:
    """Return the metadata that all records of `failure` share, with its secrets masked."""
    error = failure.error
    message = mask_text(str(error))
    if isinstance(error, ReplayBlockedError):
        return replace(error.metadata, message=message, body=mask_values(error.metadata.body))

    body = failure.item_result
    if body is None:
        body = _get_response_body(error.response)
    # A rejected request's identity is not stored: for the same idempotency key, an API returns the cached rejection.
    request = failure.records[0].request_identity
    if error.outcome != "unknown" or not request or request.record_count != len(failure.records):
        request = None
    return ErrorMetadata(
        outcome=error.outcome,
        message=message,
        status_code=error.status_code,
        body=mask_values(body),
        destination=destination,
        url_hash=url_hash,
        resource_hash=resource_hash,
        request=request,
    )


def compute_destination_hashes(base_url: str) -> str:
    """Identify the API as `hash of the host name:hash of the base URL`. The URL itself may contain a secret."""
    return f"{compute_fingerprint(urlsplit(base_url).hostname)}:{compute_fingerprint(base_url.rstrip('/'))}"


def has_same_host(first_destination: str, second_destination: str) -> bool:
    """Return whether two results of `compute_destination_hashes` have the same host name."""
    return first_destination.partition(":")[0] == second_destination.partition(":")[0]


def compute_url_hash(stream: InputStream, url: str | None) -> str:
    """Return the hash of a record's URL if only the URL can identify the record, otherwise an empty string."""
    if not url or stream.primary_keys:
        return ""
    return compute_fingerprint(url)


def compute_resource_hash(stream: InputStream, resource_id: str | None) -> str:
    """Return the hash that all writes of `stream` to one resource share, or an empty string if there is no ID."""
    if not resource_id:
        return ""
    return compute_fingerprint([stream.name, resource_id])


def build_record_key(stream: InputStream, record: PendingRecord, url_hash: str) -> str | None:
    """Return a string that is equal for all versions of one record, or None if the record cannot be identified."""
    if url_hash:
        return ascii((stream.name, url_hash))
    # A key with a null or empty value can belong to any record that has no ID yet.
    if not record.key or not all(record.key):
        return None
    return ascii((list(stream.primary_keys), record.key))


def get_url_without_query(url: str | None) -> str:
    """Return `url` without its query, escaped because SQLite cannot store lone surrogates."""
    if not url:
        return ""
    return ascii(url.partition("?")[0])


def _get_response_body(response: Response | None) -> Any:
    if not response:
        return None
    if response.body.size <= _MAX_BODY_BYTES:
        return response.data_or_text
    body_prefix = response.body.read(2 * _MAX_BODY_BYTES).decode(errors="replace")
    return truncate_redacted(body_prefix, _TRUNCATED_BODY_LENGTH)
