"""The `_sdc_error` metadata of failed records, and the rules for replaying records from an errors file."""

from collections.abc import Iterator
from itertools import groupby, repeat
from operator import contains
from typing import Any, NamedTuple, Self

import msgspec
from msgspec import Struct

from rest_core.helpers.json import Record, compute_fingerprint, loads
from rest_core.http.errors import FailureOutcome, RequestError
from target_rest.records import DELETED_AT_FIELD, ERROR_FIELD, RequestIdentity

OUTDATED_FIELD = "outdated"

_UNKNOWN_OUTCOME_PREFIX = (
    "Replay blocked: the API may already have this record. Use --resend-unknown to send it. Original error: "
)
_OUTDATED_PREFIX = (
    "Replay blocked: the API has a later version of this record. Use --resend-unknown to send it. Original error: "
)
_ALREADY_REPLAYED_PREFIX = (
    "Replay blocked: this record was already replayed or superseded, because its file in `errors_dir` no longer has "
    "it. To send it anyway, remove `id` from its `_sdc_error`. Original error: "
)
# Every prefix that an existing errors file can contain. If a prefix above is reworded, keep its old text here.
_STORED_MESSAGE_PREFIXES = (
    "the API may have this row already, so it is sent again only with --resend-unknown. The first time: ",
    "the API has a later version of this row, so it is sent again only with --resend-unknown. The first time: ",
    _UNKNOWN_OUTCOME_PREFIX,
    _OUTDATED_PREFIX,
    _ALREADY_REPLAYED_PREFIX,
)


class ErrorMetadata(Struct, frozen=True, kw_only=True):
    """The `_sdc_error` field of a record in the errors file (format 1).

    Attributes:
        outcome: `rejected` if the API did not apply the write, or `unknown` if it may have.
        message: The error message.
        status_code: The response's status code, or None if there was no response.
        body: The response body, or the part of a batch response that describes the record.
        is_outdated: Whether a later record with the same key, or a later write to its resource, has been delivered.
        failure_id: The name of the file that first had the record, and its number there. Empty if not stored.
        destination: Identifies the API that the record was sent to. Empty if not stored.
        url_hash: Identifies the record's URL, if its stream has no primary keys.
        resource_hash: Identifies the resource, if the record is part of a replacement batch.
        request: The generated values to repeat in a replay, if the outcome is unknown.
    """

    outcome: FailureOutcome
    message: str = ""
    status_code: int | None = None
    body: Any = None
    is_outdated: bool = False
    failure_id: str = ""
    destination: str = ""
    url_hash: str = ""
    resource_hash: str = ""
    request: RequestIdentity | None = None

    @classmethod
    def parse(cls, value: object) -> Self:
        """Parse the value of `_sdc_error`.

        Args:
            value: An object, or its JSON text if the errors file was loaded into a warehouse and exported again.

        Returns:
            The metadata. A malformed value gets the outcome `unknown`, because nothing proves that the API rejected
            the record.
        """
        fields = value
        if isinstance(value, str):
            try:
                fields = loads(value)
            except ValueError:
                fields = None
        if not isinstance(fields, dict):
            return cls(outcome="unknown", message=f"`{ERROR_FIELD}` is not a JSON object")
        return cls(
            outcome="unknown" if fields.get("outcome") == "unknown" else "rejected",
            message=str(fields.get("message", "")),
            status_code=fields.get("status"),
            body=fields.get("body"),
            is_outdated=bool(fields.get(OUTDATED_FIELD)),
            failure_id=str(fields.get("id") or ""),
            destination=str(fields.get("destination") or ""),
            url_hash=str(fields.get("url_hash") or ""),
            resource_hash=str(fields.get("resource_hash") or ""),
            request=_parse_request_identity(fields.get("request")),
        )

    @property
    def requires_resend_flag(self) -> bool:
        """Whether replaying the record could duplicate it or overwrite a newer version."""
        return self.outcome == "unknown" or self.is_outdated

    def to_dict(self) -> dict[str, Any]:
        """Return the value to store in `_sdc_error`."""
        fields = {"status": self.status_code, "message": self.message, "body": self.body, "outcome": self.outcome}
        optional_fields = {
            OUTDATED_FIELD: self.is_outdated,
            "id": self.failure_id,
            "destination": self.destination,
            "url_hash": self.url_hash,
            "resource_hash": self.resource_hash,
            "request": _format_request_identity(self.request),
        }
        return fields | {name: value for name, value in optional_fields.items() if value}


class ReplayedRecord(dict[str, Any]):
    """The fields of a record from an errors file, without `_sdc_error`.

    Attributes:
        metadata: The content of `_sdc_error`.
        replay_key: The result of `compute_replay_key`.
        resend_unknown: Whether to send the record even if it is outdated or its outcome is unknown.
    """

    __slots__ = ("metadata", "replay_key", "resend_unknown")

    def __init__(self, fields: Record, metadata: ErrorMetadata, *, resend_unknown: bool) -> None:
        super().__init__(fields)
        self.metadata = metadata
        self.replay_key = compute_replay_key(fields, metadata)
        self.resend_unknown = resend_unknown


class ReplayBlockedError(RequestError):
    """A replayed record was not sent, because it is outdated, has an unknown outcome or was already replayed.

    Attributes:
        metadata: The metadata of the original failure.
    """

    def __init__(self, metadata: ErrorMetadata, *, is_already_replayed: bool = False) -> None:
        if is_already_replayed:
            prefix = _ALREADY_REPLAYED_PREFIX
        elif metadata.is_outdated:
            prefix = _OUTDATED_PREFIX
        else:
            prefix = _UNKNOWN_OUTCOME_PREFIX
        super().__init__(prefix + _strip_replay_prefixes(metadata.message), outcome=metadata.outcome)
        self.metadata = metadata


class UnknownOutcomeError(RequestError):
    """A record was not sent, because `sync_store` shows an earlier write of its key whose outcome is unknown."""

    def __init__(self, message: str) -> None:
        super().__init__(message, outcome="unknown")


class ReplayStatus(NamedTuple):
    """Whether records come from an errors file and, if they must not be sent, the error to fail them with."""

    is_replayed: bool
    blocked_error: ReplayBlockedError | None = None


_NOT_REPLAYED = ReplayStatus(is_replayed=False)


def group_by_replay_status(
    records: list[Record], *, resend_unknown: bool
) -> Iterator[tuple[ReplayStatus, list[Record]]]:
    """Yield groups of consecutive records that have the same replay status.

    Args:
        records: The input records. Each one that has `_sdc_error` is yielded as a `ReplayedRecord`.
        resend_unknown: Whether to allow records that are outdated or whose outcome is unknown.
    """
    # Normal input has no `_sdc_error`, and `map` detects that without a Python call for each record.
    if not any(map(contains, records, repeat(ERROR_FIELD))):
        yield _NOT_REPLAYED, records
        return
    parsed_records = [_parse_replayed_record(record, resend_unknown) for record in records]
    for status, group in groupby(parsed_records, _get_replay_status):
        yield status, list(group)


def compute_content_hash(record: Record) -> str:
    """Hash `record` without the metadata fields that differ between two extractions of the same data."""
    fields = {name: value for name, value in record.items() if not name.startswith("_sdc_")}
    return compute_fingerprint([fields, bool(record.get(DELETED_AT_FIELD))])


def compute_replay_key(record: Record, metadata: ErrorMetadata) -> str:
    """Return a key that is equal for a replayed record and its line in `errors_dir`. An ID survives edits."""
    return metadata.failure_id or compute_fingerprint([compute_content_hash(record), metadata.message])


def get_original_request(record: Record) -> RequestIdentity | None:
    """Return the identity of the request to repeat, if `record` is replayed after an unknown outcome."""
    if isinstance(record, ReplayedRecord) and record.metadata.outcome == "unknown":
        return record.metadata.request
    return None


def _parse_replayed_record(record: Record, resend_unknown: bool) -> Record:
    if record.get(ERROR_FIELD) in (None, ""):
        return record
    metadata = ErrorMetadata.parse(record.pop(ERROR_FIELD))
    return ReplayedRecord(record, metadata, resend_unknown=resend_unknown)


def _get_replay_status(record: Record) -> ReplayStatus:
    if not isinstance(record, ReplayedRecord):
        return _NOT_REPLAYED
    if record.metadata.requires_resend_flag and not record.resend_unknown:
        return ReplayStatus(is_replayed=True, blocked_error=ReplayBlockedError(record.metadata))
    return ReplayStatus(is_replayed=True)


def _format_request_identity(request: RequestIdentity | None) -> dict[str, Any] | None:
    if request is None or not (request.idempotency_key or request.uuids):
        return None
    return {
        "route": request.route_hash,
        "records": request.record_count,
        "idempotency_key": request.idempotency_key,
        "uuids": request.uuids,
    }


def _parse_request_identity(value: Any) -> RequestIdentity | None:
    if not isinstance(value, dict):
        return None
    fields = [value.get("route"), value.get("records"), value.get("idempotency_key"), value.get("uuids")]
    try:
        return msgspec.convert(fields, RequestIdentity)
    except msgspec.ValidationError:
        return None


def _strip_replay_prefixes(message: str) -> str:
    """Return the message of the original failure, so that repeated replays do not accumulate prefixes."""
    for prefix in _STORED_MESSAGE_PREFIXES:
        message = message.removeprefix(prefix)
    return message
