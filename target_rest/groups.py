"""The rules for a group: records that must be sent in one request, or not at all.

A group is either the records with equal `batch.group_by` values, or a replacement batch: a batched PUT whose URL comes
from the record. Each such PUT replaces the whole resource, so a request with only some of the records would remove the
others. Its records therefore also fail and are retried together, which keeps them together in the errors file.
"""

from collections.abc import Sequence
from enum import Enum

from rest_core.http.errors import RequestError
from target_rest.records import PendingRecord, WriteFailure, WriteResult
from target_rest.result_handler import NextActions


class GroupKind(Enum):
    """The reason why records form a group. The value is the hint in its error messages."""

    REPLACEMENT = (
        "The records of a batched PUT are never split, because each request replaces the resource. "
        "If this endpoint adds records instead, set `batch.allow_split: true`"
    )
    GROUP_BY = "Records with equal `batch.group_by` values are never split, so they fail together"


def keep_records_together(
    kind: GroupKind, records: Sequence[PendingRecord], actions: NextActions, request_error: RequestError | None
) -> NextActions:
    """Return `actions` if they do not split the group, or else actions that retry or fail all `records`.

    Args:
        kind: The kind of the group.
        records: The records of the request.
        actions: What would be done with the records of an ordinary batch.
        request_error: The error of the whole request, if it failed.
    """
    first_error = find_first_error(actions.results)
    if actions.split_batches or actions.resubmitted_batches:
        cause = actions.split_cause or request_error or first_error or RequestError("The API rejected the batch")
        return NextActions([build_group_failure(kind, records, cause)])
    if kind is GroupKind.GROUP_BY:
        return actions  # The API has applied some of the items, so sending all again could duplicate them.

    if actions.fatal_error:
        return NextActions(fatal_error=actions.fatal_error)
    if first_error:
        if len(actions.results) == 1 and len(actions.results[0].records) == len(records):
            return actions
        return NextActions([_build_partial_failure(records, first_error)])

    if actions.retries:
        retry = _build_partial_failure(records, actions.retries[0].error)
        retry.error.is_fatal = any(failure.error.is_fatal for failure in actions.retries)
        return NextActions(
            retries=[retry], expired_credentials=actions.expired_credentials, wait_seconds=actions.wait_seconds
        )

    for fallback_route, fallback_records in actions.fallbacks.items():
        if fallback_route.key_builder.can_replace_resource and len(fallback_records) < len(records):
            cause = RequestError("An `on_reply` rule would send only some of the records in another PUT")
            return NextActions([_build_partial_failure(records, cause)])
    return actions


def find_first_error(results: Sequence[WriteResult]) -> RequestError | None:
    """Return the error of the first failure in `results`, or None."""
    return next((result.error for result in results if isinstance(result, WriteFailure)), None)


def build_group_failure(kind: GroupKind, records: Sequence[PendingRecord], cause: RequestError) -> WriteFailure:
    """Fail all `records` of a group because of `cause`."""
    cause.add_hint(kind.value)
    return WriteFailure(records, cause)


def _build_partial_failure(records: Sequence[PendingRecord], cause: RequestError) -> WriteFailure:
    """The API may have applied the other records, so the outcome of the replacement batch is unknown."""
    error = RequestError(str(cause), cause.response, outcome="unknown")
    return build_group_failure(GroupKind.REPLACEMENT, records, error)
