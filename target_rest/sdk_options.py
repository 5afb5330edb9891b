"""The Singer SDK's `add_record_metadata` and `validate_records` settings.

Both are disabled by default, because they run Python code for each record.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from itertools import groupby
from typing import Any

from singer_sdk.exceptions import InvalidJSONSchema, InvalidRecord
from singer_sdk.sinks.core import JSONSchemaValidator

from rest_core.helpers.datetimes import get_current_time
from rest_core.helpers.json import Record, loads
from rest_core.http.errors import RequestError
from target_rest.reader import InputError
from target_rest.records import DELETED_AT_FIELD, InputStream
lazy from rest_core.http.error_body import truncate_redacted


def parse_with_metadata(line: bytes) -> Any:
    """Parse a line of input, and add the `_sdc_` metadata fields to its record, if it has one."""
    message = loads(line)
    if isinstance(message, dict):
        record = message.get("record")
        if isinstance(record, dict):
            add_record_metadata([record], message)
    return message


def add_record_metadata(records: list[Record], message: dict[str, Any]) -> None:
    """Add the `_sdc_` metadata fields to `records`, in place.

    Existing values are kept, so a replayed record keeps the metadata of its first run.

    Args:
        records: The records to modify.
        message: The fields of the RECORD or BATCH message that the records came from.
    """
    for name, value in _build_metadata(message).items():
        for record in records:
            record.setdefault(name, value)


def validate_records(stream: InputStream, records: list[Record]) -> Iterator[tuple[RequestError | None, list[Record]]]:
    """Validate `records` against the schema of `stream`.

    Yields:
        In input order, each group of consecutive valid records with None, and each invalid record with its error.

    Raises:
        InputError: If the schema is not a valid JSON Schema.
    """
    validator = _get_validator(stream)
    for error, group in groupby(records, lambda record: _find_validation_error(record, validator)):
        yield error, list(group)


def _build_metadata(message: dict[str, Any]) -> Record:
    now = datetime.now(UTC)
    return {
        "_sdc_extracted_at": message.get("time_extracted"),
        "_sdc_received_at": now.isoformat(),
        "_sdc_batched_at": now.isoformat(),
        DELETED_AT_FIELD: None,
        "_sdc_sequence": round(now.timestamp() * 1000),
        "_sdc_table_version": message.get("version"),
        "_sdc_sync_started_at": round(get_current_time().timestamp() * 1000),
    }


@lru_cache(maxsize=256)
def _get_validator(stream: InputStream) -> JSONSchemaValidator:
    try:
        return JSONSchemaValidator(stream.schema)
    except InvalidJSONSchema as error:
        reason = truncate_redacted(str(error))
        raise InputError(f"Stream '{stream.name}': invalid SCHEMA for `validate_records`: {reason}") from None


def _find_validation_error(record: Record, validator: JSONSchemaValidator) -> RequestError | None:
    try:
        validator.validate(record)
    except InvalidRecord as error:
        reason = truncate_redacted(error.error_message)
        return RequestError(f"The record does not match its SCHEMA (see `validate_records`): {reason}")
    except Exception as error:
        # The validator raises other types too: for an unresolvable `$ref`, or a `multipleOf` too small to divide by.
        reason = truncate_redacted(repr(error))
        return RequestError(f"`validate_records` cannot check the record against its SCHEMA: {reason}")
    return None
