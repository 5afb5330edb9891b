"""The decision after a write request: which records are complete, and which are retried, split or sent to a fallback.

This module performs no I/O. `RestSink` carries out the actions that it returns.
"""

from collections.abc import Callable, Iterator, Sequence
from http import HTTPStatus
from typing import Any

from msgspec import Struct, field

from rest_core.errors import RestError
from rest_core.helpers.text import to_text
from rest_core.http.auth import Credentials
from rest_core.http.errors import RequestError, build_rule_evaluation_error, clear_traceback, mark_if_fatal
from rest_core.http.fatal_errors import find_item_fatal_indicator
from rest_core.http.retry_policy import (
    filter_fatal_indicator,
    is_aborting_rule,
    is_already_deleted,
    render_rule_message,
    render_rule_wait,
)
from rest_core.response import Response, RuleAction
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import compile_template
from target_rest.accepted_writes import (
    STATUS_REQUEST_METHODS,
    is_failed_job,
    is_job_status,
    is_write_accepted,
    mark_not_applied,
)
from target_rest.config import BatchConfig
from target_rest.records import PendingRecord, WriteFailure, WriteResult, WriteStatus, WriteSuccess
from target_rest.response_parser import DELIVERED, REJECTED, UNKNOWN, ItemResult, parse_item_results
from target_rest.response_validation import find_envelope_fatal_indicator, validate_write_response
from target_rest.routes import SUPERSEDING_METHODS, RequestResult, Route, RuleWithFallback, find_matching_rule
from target_rest.write_request import WriteRequest
lazy from rest_core.http.error_body import truncate_redacted

# The `rule_action` of the synthetic response in a dry run.
DRY_RUN_ACTION = "unsent"
# Bound once, because it is compared with every response.
_ACCEPTED_STATUS = HTTPStatus.ACCEPTED

_UNCONFIRMED_RESULT = ItemResult(
    UNKNOWN,
    reason="the status does not confirm that this record was applied, and other records of its batch were rejected. "
    "Set `batch.atomic` if the API rejects the whole batch, "
    "or add an `on_reply` rule with `do: ok` if it applies the valid records",
)


class NextActions(Struct):
    """What to do with the records of a request.

    Attributes:
        results: The final results of the records that need no further request.
        split_batches: Smaller batches to send immediately.
        resubmitted_batches: Smaller batches to send to the original route, after a job that failed as a whole.
        split_cause: The error of the job that caused `resubmitted_batches`, if any.
        retries: The records to resend after a delay, as the failures to report if no attempts remain.
        fallbacks: The records to send to each fallback route.
        expired_credentials: Credentials to refresh before the retries, and the response that rejected them.
        wait_seconds: The longest `wait` of the item rules that matched.
        fatal_error: An error that stops the run, after `results` are recorded.
    """

    results: list[WriteResult] = field(default_factory=list)
    split_batches: list[Sequence[PendingRecord]] = field(default_factory=list)
    resubmitted_batches: list[Sequence[PendingRecord]] = field(default_factory=list)
    split_cause: RequestError | None = None
    retries: list[WriteFailure] = field(default_factory=list)
    fallbacks: dict[Route, list[PendingRecord]] = field(default_factory=dict)
    expired_credentials: tuple[Credentials, Response] | None = None
    wait_seconds: float = 0
    fatal_error: RequestError | None = None


def handle_response(write: WriteRequest, response: Response) -> NextActions:
    """Return the actions for a response that the HTTP client accepted.

    Raises:
        RequestError: If the body shows that the whole request failed, or cannot be interpreted.
    """
    records = write.records
    if response.rule_action and (actions := find_rule_actions(write, response)):
        return actions

    is_deleted = not response.rule_action and is_already_deleted(response)
    if is_deleted and len(records) > 1:
        # The status may mean that one resource is missing and that the API did not delete the others.
        return _bisect_batch(write)

    batch_config = write.route.batch_config
    try:
        if batch_config and batch_config.has_result_selector and not is_deleted:
            return handle_batch_response(write, response, batch_config)
        validate_write_response(write, response)
    except RequestError:
        raise
    except RestError as error:
        # The cause is suppressed because it may quote secrets from the response.
        raise build_rule_evaluation_error(response, error) from None
    return NextActions([build_success(write, response, records)])


def find_rule_actions(write: WriteRequest, response: Response) -> NextActions | None:
    """Return the actions of a dry run, or of a rule that skips the records or has a fallback request. Else None."""
    records = write.records
    if not response.rule_action:
        return None
    if response.rule_action == DRY_RUN_ACTION:
        return NextActions([WriteSuccess(records, WriteStatus.SENT, method=response.method)])
    if response.rule_action == RuleAction.END:
        return NextActions([WriteSuccess(records, WriteStatus.SKIPPED)])
    matched_rule = find_matching_rule(write.route.response_rules, response, write.template_context)
    if not matched_rule or not matched_rule.fallback_route:
        return None
    is_accepted = is_write_accepted(write, response)
    fallback_records = [_with_response_context(record, response, is_accepted=is_accepted) for record in records]
    return NextActions(fallbacks={matched_rule.fallback_route: fallback_records})


def handle_batch_response(write: WriteRequest, response: Response, batch_config: BatchConfig) -> NextActions:
    """Return the actions for the results that `batch.results` and `batch.failures` select from `response`."""
    item_results = parse_item_results(write, response, batch_config)
    return _handle_item_results(write, response, batch_config, item_results)


def handle_failed_job(write: WriteRequest, error: RequestError) -> NextActions:
    """Reject the records of a job that applied none of them, or resubmit the halves of an atomic batch."""
    error.outcome = "rejected"
    batch_config = write.route.batch_config
    if batch_config and batch_config.atomic and len(write.records) > 1:
        actions = _resubmit_halves(write)
        actions.split_cause = error
        return actions
    mark_not_applied(write.records)
    return NextActions([WriteFailure(write.records, error)])


def handle_error(write: WriteRequest, error: RequestError) -> NextActions:
    """Return the actions for a failed request.

    Raises:
        RequestError: `error` itself if it is fatal, because `on_error` does not apply to fatal errors.
    """
    if error.is_fatal:
        raise error
    batch_config = write.route.batch_config
    response = error.response
    if batch_config and batch_config.atomic and is_failed_job(write, error):
        return handle_failed_job(write, error)
    if write.records[0].is_accepted and response and response.method in STATUS_REQUEST_METHODS:
        return NextActions([WriteFailure(write.records, error)])  # The error is not about any of the records.
    if batch_config and response and error.outcome == "rejected" and len(write.records) > 1:
        if batch_config.atomic or response.status_code == HTTPStatus.CONTENT_TOO_LARGE:
            return _bisect_batch(write)
        if response.status_code >= HTTPStatus.BAD_REQUEST and batch_config.has_result_selector:
            actions = _handle_partial_rejection(write, response, batch_config)
            if actions:
                return actions
    return NextActions([WriteFailure(write.records, error)])


def handle_batch_results(
    writes: Sequence[WriteRequest],
    results: Sequence[RequestResult],
    handle: Callable[[WriteRequest, Response], NextActions] = handle_response,
) -> NextActions:
    """Return the actions for a protocol batch, such as OData's `$batch`, in which each record has its own response.

    `handle` is called for each response. A record with a fatal error gets no result, and the first such error
    becomes `fatal_error`.
    """
    actions = NextActions()
    for write, result in zip(writes, results, strict=True):
        try:
            if isinstance(result, RequestError):
                raise result
            record_actions = handle(write, result)
        except RequestError as error:
            if not error.is_fatal:
                actions.results.append(WriteFailure(write.records, clear_traceback(error)))
            elif not actions.fatal_error:
                actions.fatal_error = clear_traceback(error)
            continue
        actions.results += record_actions.results
        for fallback_route, records in record_actions.fallbacks.items():
            actions.fallbacks.setdefault(fallback_route, []).extend(records)
    return actions


def _bisect_batch(write: WriteRequest) -> NextActions:
    middle = (len(write.records) + 1) // 2
    return NextActions(split_batches=[write.records[:middle], write.records[middle:]])


def _resubmit_halves(write: WriteRequest) -> NextActions:
    mark_not_applied(write.records)
    return NextActions(resubmitted_batches=_bisect_batch(write).split_batches)


def _handle_partial_rejection(write: WriteRequest, response: Response, batch_config: BatchConfig) -> NextActions | None:
    """Handle an error response that identifies the rejected records, or return None if it identifies none.

    The outcome of the other records is unknown: some APIs apply the valid part of a batch despite a 4xx status.
    """
    try:
        item_results = parse_item_results(write, response, batch_config)
        if not any(result.outcome is REJECTED for result in item_results):
            return None
        item_results = [result if result.outcome is REJECTED else _UNCONFIRMED_RESULT for result in item_results]
        return _handle_item_results(write, response, batch_config, item_results)
    except RestError:
        return None  # An error response may not have the structure that the selectors expect.


def _handle_item_results(
    write: WriteRequest, response: Response, batch_config: BatchConfig, item_results: list[ItemResult]
) -> NextActions:
    actions = NextActions()
    item_rules = write.route.item_rules
    delivered_records: list[PendingRecord] = []
    delivered_data: list[Any] = []
    unknown_records_by_reason: dict[str, list[PendingRecord]] = {}
    for record, item_result in zip(write.records, item_results, strict=True):
        matched_rule = None
        if item_rules and item_result.data is not None:
            matched_rule = find_matching_rule(item_rules, response, _build_item_context(write, record, item_result))
        if matched_rule and matched_rule.rule.wait is not None:
            item_context = _build_item_context(write, record, item_result)
            max_wait_seconds = write.route.endpoint.retry_config.max_wait
            wait_seconds = render_rule_wait(matched_rule.rule, response, item_context, max_wait_seconds)
            actions.wait_seconds = max(actions.wait_seconds, wait_seconds)
        if matched_rule and matched_rule.rule.do != "ok":
            _apply_item_rule(matched_rule, actions, write, response, record, item_result)
        elif matched_rule or item_result.outcome is DELIVERED:
            delivered_records.append(record)
            delivered_data.append(item_result.data)
        elif item_result.outcome is UNKNOWN:
            unknown_records_by_reason.setdefault(item_result.reason, []).append(record)
        else:
            failure = _build_rejection(response, record, item_result.reason, item_result.data)
            mark_if_fatal(failure.error, find_item_fatal_indicator(item_result.data))
            _add_failure(actions, failure)

    rejected_count = sum(isinstance(result, WriteFailure) for result in actions.results)
    if not actions.fatal_error and _is_rolled_back(response, batch_config, rejected_count, len(item_results)):
        return _resubmit_halves(write) if is_job_status(write, response) else _bisect_batch(write)
    if rejected_count and is_job_status(write, response):
        mark_not_applied(_iter_failed_records(actions))

    for reason, records in unknown_records_by_reason.items():
        error = RequestError(f"{response}, but {reason}", response, outcome="unknown")
        mark_if_fatal(error, find_envelope_fatal_indicator(response))
        _add_failure(actions, WriteFailure(records, error))
    if delivered_records:
        selected_results = delivered_data if batch_config.results else None
        actions.results.append(build_success(write, response, delivered_records, selected_results))
    return actions


def _add_failure(actions: NextActions, failure: WriteFailure) -> None:
    """Add `failure` to the results or, if `on_error` does not apply to it, make its error stop the run."""
    if not failure.error.is_fatal:
        actions.results.append(failure)
    elif not actions.fatal_error:
        actions.fatal_error = failure.error


def _iter_failed_records(actions: NextActions) -> Iterator[PendingRecord]:
    for result in actions.results:
        if isinstance(result, WriteFailure):
            yield from result.records


def _is_rolled_back(response: Response, batch_config: BatchConfig, rejected_count: int, record_count: int) -> bool:
    """Return whether an atomic batch had a rejected record, and the response does not report a partial success."""
    if not batch_config.atomic or not rejected_count or record_count <= 1:
        return False
    if rejected_count == record_count:
        return True
    return not batch_config.results and response.status_code != HTTPStatus.MULTI_STATUS


def _apply_item_rule(
    matched_rule: RuleWithFallback,
    actions: NextActions,
    write: WriteRequest,
    response: Response,
    record: PendingRecord,
    item_result: ItemResult,
) -> None:
    """Add to `actions` what a rule other than `do: ok` requires for one record."""
    rule, fallback_route = matched_rule
    if fallback_route:
        is_accepted = item_result.outcome is DELIVERED and response.status_code < HTTPStatus.BAD_REQUEST
        fallback_record = _with_response_context(record, response, item_result.data, is_accepted=is_accepted)
        actions.fallbacks.setdefault(fallback_route, []).append(fallback_record)
        return
    if rule.do == "end":
        actions.results.append(WriteSuccess([record], WriteStatus.SKIPPED))
        return

    rule_message = render_rule_message(rule, response, _build_item_context(write, record, item_result))
    reason = rule_message or item_result.reason or truncate_redacted(to_text(item_result.data))
    failure = _build_rejection(response, record, reason, item_result.data)
    failure.error.is_fatal = is_aborting_rule(rule)
    mark_if_fatal(failure.error, filter_fatal_indicator(rule, find_item_fatal_indicator(item_result.data)))
    if rule.do in ("fail", "abort"):
        _add_failure(actions, failure)
        return
    actions.retries.append(failure)
    if rule.do == "renew":
        actions.expired_credentials = (write.template_context["auth"], response)


def _build_item_context(write: WriteRequest, record: PendingRecord, item_result: ItemResult) -> TemplateContext:
    return {
        **write.template_context,
        **(record.template_context or {}),
        "record": record.data,
        "result": item_result.data,
    }


def _with_response_context(
    record: PendingRecord, response: Response, result_data: Any = None, *, is_accepted: bool
) -> PendingRecord:
    """Return a copy of `record` whose templates can refer to `response`, for a fallback request."""
    template_context = response.build_template_context({**(record.template_context or {}), "result": result_data})
    return PendingRecord(record.data, record.key, template_context, is_accepted=is_accepted, delivery=record.delivery)


def _build_rejection(response: Response, record: PendingRecord, reason: str, result_data: Any) -> WriteFailure:
    error = RequestError(f"{response}, and rejected this record: {reason}", response)
    return WriteFailure([record], error, result_data)


def build_success(
    write: WriteRequest, response: Response, records: Sequence[PendingRecord], item_results: Sequence[Any] | None = None
) -> WriteSuccess:
    """Return the result for `records` of `write` that `response` shows to be delivered."""
    route = write.route
    method = route.endpoint.render_method(write.template_context)
    supersedes_earlier_writes = method in SUPERSEDING_METHODS or route.original_method in SUPERSEDING_METHODS
    if response.status_code == _ACCEPTED_STATUS:
        status = WriteStatus.ACCEPTED
    elif is_already_deleted(response):
        status = WriteStatus.ALREADY_DELETED
    else:
        status = WriteStatus.SENT

    if response.method not in STATUS_REQUEST_METHODS:
        method = response.method  # A protocol may choose another method, as for an OData upsert.
    elif method in STATUS_REQUEST_METHODS and records[0].is_accepted:
        method = compile_template(route.original_method or "POST").render_text(write.template_context).strip().upper()
    return WriteSuccess(records, status, response, item_results, supersedes_earlier_writes, method)
