"""The outcome of a record whose write was accepted, and for which an `on_reply` rule then sends another request.

That request is typically a GET of a job's status. If it fails, the write may still be applied, so a replay could create
a duplicate. Only the job's own result can show that the record was rejected.
"""

from collections.abc import Iterable
from http import HTTPStatus

from rest_core.errors import RequestCancelledError, RestError
from rest_core.http.errors import RequestError
from rest_core.response import Response
from target_rest.records import PendingRecord, WriteFailure, WriteResult
from target_rest.response_validation import BodyErrorFinder
from target_rest.routes import find_matching_rule
from target_rest.write_request import WriteRequest

STATUS_REQUEST_METHODS = ("GET", "HEAD")
_ACCEPTED_HINT = "The API had already accepted the write, so it may have been applied"


def is_write_accepted(write: WriteRequest, response: Response) -> bool:
    """Return whether `response` is a 202, or has another success status and a body that reports no error."""
    if response.status_code == HTTPStatus.ACCEPTED:
        return True
    if not _has_success_status(response):
        return False
    if len(write.records) > 1:
        return True  # An error may concern only some of the records.
    try:
        return next(BodyErrorFinder(write).iter_body_errors(response), None) is None
    except RestError:
        return True  # A body that cannot be read does not show a rejection.


def is_job_status(write: WriteRequest, response: Response) -> bool:
    """Return whether `response` is a successful read that follows the accepted write of the records of `write`."""
    is_read = response.method in STATUS_REQUEST_METHODS
    return is_read and write.records[0].is_accepted and _has_success_status(response)


def is_failed_job(write: WriteRequest, error: RequestError) -> bool:
    """Return whether `error` comes from a rule with `do: fail` that matched the status of the job."""
    if not error.response or not is_job_status(write, error.response):
        return False
    try:
        matched_rule = find_matching_rule(write.route.response_rules, error.response, write.template_context)
    except RequestError:
        return False
    return matched_rule is not None and matched_rule.rule.do == "fail"


def mark_not_applied(records: Iterable[PendingRecord]) -> None:
    """Record that the job's result shows that the accepted write of `records` was not applied."""
    for record in records:
        record.is_accepted = False


def mark_failures_unknown(results: Iterable[WriteResult]) -> None:
    """Change the outcome of each rejection to `unknown` if the API had accepted the write of any of its records."""
    for result in results:
        if not isinstance(result, WriteFailure) or result.error.outcome == "unknown":
            continue
        if any(record.is_accepted for record in result.records):
            mark_unknown(result.error)


def mark_unknown(error: RequestError) -> None:
    """Give `error`, which occurred after the API had accepted a write, the outcome `unknown`."""
    error.outcome = "unknown"
    error.add_hint(_ACCEPTED_HINT)


def may_have_been_applied(error: BaseException) -> bool:
    """Return whether the API may have applied the write that `error` interrupted."""
    if isinstance(error, RequestCancelledError):
        return error.may_have_been_sent
    return isinstance(error, RequestError) and error.outcome == "unknown"


def _has_success_status(response: Response) -> bool:
    return HTTPStatus.OK <= response.status_code < HTTPStatus.MULTIPLE_CHOICES
