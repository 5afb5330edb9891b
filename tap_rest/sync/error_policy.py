"""Decides which errors `on_error` may skip, and converts them to records of the `<name>_errors` stream."""

from http import HTTPStatus
from typing import Any

from rest_core.errors import EmptyTemplateValueError, RestError
from rest_core.helpers.json import Record, compute_fingerprint
from rest_core.helpers.masking import mask_text
from rest_core.http.errors import RequestError
from tap_rest.config.stream import StreamConfig
from tap_rest.state.store import hash_context_secrets
lazy from rest_core.http.error_body import truncate_redacted

MAX_BODY_READ_BYTES = 16 * 1024
MAX_BODY_LENGTH = 4000

# The schema of the records from `build_error_record`.
ERROR_STREAM_SCHEMA: dict[str, Any] = {
    "properties": {
        "id": {"type": "string"},
        "url": {"type": "string"},
        "message": {"type": "string"},
        "body": {"type": "string"},
        "status": {"type": "integer"},
        "context": {"type": "object"},
    }
}


def is_skippable_error(error: RestError, *, is_partitioned: bool) -> bool:
    """Return whether `error` affects only one partition.

    That is true of a non-fatal request error, and of a `path` that lacks a
    value from its parent record or `for_each` row, such as a null ID.

    Args:
        error: The error that ended the partition.
        is_partitioned: Whether the stream has a `parent` or a `for_each`.
    """
    if isinstance(error, EmptyTemplateValueError):
        return is_partitioned and error.location == "path"
    return isinstance(error, RequestError) and not error.is_fatal


def build_error_record(stream_name: str, context: Record, error: RestError) -> Record:
    """Build the redacted record that `on_error: redirect` emits for the partition with `context`."""
    status_code = None
    url = None
    body = None
    if isinstance(error, RequestError) and error.response:
        status_code = error.response.status_code
        url = mask_text(error.response.url)
        body_prefix = error.response.body.read(MAX_BODY_READ_BYTES).decode(errors="replace")
        body = truncate_redacted(body_prefix, MAX_BODY_LENGTH)

    return {
        "id": compute_fingerprint([stream_name, context, url]),  # A primary key in users' tables: do not change it.
        "status": status_code,
        "url": url,
        "message": mask_text(str(error)),
        "body": body,
        "context": hash_context_secrets(context),
    }


def build_error_stream_config(stream_name: str) -> StreamConfig:
    """Build the config of the dead-letter stream for a stream with `on_error: redirect`."""
    return StreamConfig.model_construct(
        name=f"{stream_name}_errors", schema=ERROR_STREAM_SCHEMA, scan=0, primary_keys=["id"]
    )


def is_client_error(error: RestError) -> bool:
    """Return whether `error` is a 4xx response that affects only one stream."""
    if not isinstance(error, RequestError) or error.is_fatal or error.status_code is None:
        return False
    return HTTPStatus.BAD_REQUEST <= error.status_code < HTTPStatus.INTERNAL_SERVER_ERROR
