"""The values that pass through the target: input streams, pending records, and the results of writing them."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import lru_cache, partial
from itertools import repeat
from typing import Any, NamedTuple

import msgspec

from rest_core.errors import UnknownFieldError
from rest_core.helpers.json import Record, dumps, loads
from rest_core.helpers.text import to_text
from rest_core.http.errors import RequestError
from rest_core.response import Response
from rest_core.templates.context import FIELD_ERROR_CONTEXT_KEY, SCHEMAS_CONTEXT_KEY, TemplateContext

DELETED_AT_FIELD = "_sdc_deleted_at"
ERROR_FIELD = "_sdc_error"

type JsonSchema = dict[str, Any]

_parse_schema = lru_cache(maxsize=128)(loads)


class RequestIdentity(NamedTuple):
    """The generated values of a write request. Repeating them lets the API detect a duplicate.

    Attributes:
        route_hash: Identifies the route's method and path.
        record_count: The number of records in the request.
        idempotency_key: The value of `idempotency_header`, or None if the route has none.
        uuids: The results of `uuid()`, in order.
    """

    route_hash: str
    record_count: int
    idempotency_key: str | None
    uuids: list[str]


class PendingRecord(msgspec.Struct, gc=False, eq=False):
    """A record that is queued or being written.

    Attributes:
        data: The record's fields.
        key: The stream name followed by the primary key values, or None if the record has no key value.
        template_context: Template variables that belong to this record, such as `before`.
        url: The record's URL, in a batch that has a separate request for each record.
        request_identity: The identity of the latest request in which this was the first record.
        is_accepted: Whether the API has accepted a write of the record, before the request that is now being sent.
        delivery: With `sync_store`, the `Delivery` that tracks the record.
    """

    data: Record
    key: tuple[str | None, ...] | None
    template_context: TemplateContext | None = None
    url: str | None = None
    request_identity: RequestIdentity | None = None
    is_accepted: bool = False
    delivery: Any = None


class InputStream:
    """A stream as one SCHEMA message defines it.

    Few records need the schema, so it is stored as JSON text, which takes a tenth of the memory.
    """

    def __init__(self, name: str, schema: JsonSchema, primary_keys: Sequence[str]) -> None:
        self.name = name
        self.primary_keys = primary_keys
        self.has_replayed_records = False  # Whether any record so far has come from an errors file.
        self.is_incremental = False  # Whether a SCHEMA had `bookmark_properties`.
        self._has_errors_schema = ERROR_FIELD in schema.get("properties", {})
        self._get_schema: Callable[[], JsonSchema] = partial(_parse_schema, dumps(schema))
        self.template_context: TemplateContext = {
            "stream": name,
            SCHEMAS_CONTEXT_KEY: {"record": self._get_schema},
            FIELD_ERROR_CONTEXT_KEY: UnknownFieldError,
        }

    @property
    def schema(self) -> JsonSchema:
        """The stream's JSON Schema."""
        return self._get_schema()

    @property
    def is_replay(self) -> bool:
        """Whether the SCHEMA or any record so far has come from an errors file."""
        return self._has_errors_schema or self.has_replayed_records

    def build_record_context(self, record: PendingRecord) -> TemplateContext:
        """Return the template variables of this stream and `record`."""
        return {**self.template_context, **(record.template_context or {}), "record": record.data}

    def build_pending_records(self, records: list[Record]) -> list[PendingRecord]:
        """Wrap each record with its key.

        A record whose key values are all null gets no key: it is unrelated to other records that have no ID yet.
        """
        # Keys are built one column at a time with `map`, which avoids a Python call for each record.
        key_columns = []
        for field_name in self.primary_keys:
            values = list(map(dict.get, records, repeat(field_name)))
            key_columns.append(_format_key_values(values))
        null_key = (self.name, *repeat(None, len(key_columns)))
        keys = zip(repeat(self.name, len(records)), *key_columns, strict=True)
        optional_keys = [None if key == null_key else key for key in keys]
        return list(map(PendingRecord, records, optional_keys))


class WriteStatus(StrEnum):
    """How a write succeeded."""

    SENT = "sent"
    ACCEPTED = "accepted"
    ALREADY_DELETED = "already_deleted"
    UNCHANGED = "unchanged"
    SKIPPED = "skipped"


# The statuses of records for which the API applied no write.
UNWRITTEN_STATUSES = frozenset({WriteStatus.UNCHANGED, WriteStatus.SKIPPED})


class WriteSuccess(NamedTuple):
    """The result for records that were delivered or needed no write.

    Attributes:
        records: The records that the result applies to.
        status: How the write succeeded.
        response: The API's response, if the records were delivered.
        item_results: One result for each record, if `batch.results` selected them from the response.
        supersedes_earlier_writes: Whether earlier records with the same keys are obsolete, as after a PUT or DELETE.
        method: The HTTP method of the write, or None if the records needed no write.
    """

    records: Sequence[PendingRecord]
    status: WriteStatus
    response: Response | None = None
    item_results: Sequence[Any] | None = None
    supersedes_earlier_writes: bool = False
    method: str | None = None


class WriteFailure(NamedTuple):
    """The result for records that were rejected or whose outcome is unknown.

    Attributes:
        records: The records that the result applies to.
        error: The cause of the failure.
        item_result: The part of a batch response that describes these records, if any.
    """

    records: Sequence[PendingRecord]
    error: RequestError
    item_result: Any = None


type WriteResult = WriteSuccess | WriteFailure


def _format_key_values(values: list[Any]) -> list[str | None]:
    """Convert key values to strings, because `1` and `"1"` identify the same resource in a URL."""
    if {str, int}.issuperset(map(type, values)):
        return list(map(str, values))
    return [None if value is None else to_text(value) for value in values]
