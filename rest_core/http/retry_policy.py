"""Classifies a response or a transport error as the action that the client takes next. Does no I/O."""

import re
from enum import StrEnum, auto
from http import HTTPStatus
from http.client import IncompleteRead

from msgspec import Struct

from rest_core.config.request import ActionRuleConfig, ConnectionRuleConfig
from rest_core.errors import FormatError, LimitError, TemplateError
from rest_core.formats.detection import DocumentFormat
from rest_core.helpers.patterns import compile_lazily
from rest_core.http.errors import (
    FailureOutcome,
    RequestError,
    build_request_error,
    build_rule_evaluation_error,
    mark_if_fatal,
)
from rest_core.http.retry import MAX_REDIRECTS, is_transient, is_unprocessed, parse_delay
from rest_core.http.transport import TransportError
from rest_core.response import Response, RuleAction
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import compile_template
lazy from rest_core.http.error_body import truncate_redacted
lazy from rest_core.http.fatal_errors import FatalIndicator, find_fatal_indicator

NOT_FOUND_STATUSES = (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)
_GATEWAY_ERROR_STATUSES = (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)
_REDIRECT_STATUSES = (
    HTTPStatus.MOVED_PERMANENTLY,
    HTTPStatus.FOUND,
    HTTPStatus.SEE_OTHER,
    HTTPStatus.TEMPORARY_REDIRECT,
    HTTPStatus.PERMANENT_REDIRECT,
)
_BYTE_RANGE_PATTERN = compile_lazily(r"bytes (\d{1,20})-(\d{1,20})/(\d{1,20})", re.IGNORECASE)
_MIN_CIRCUIT_BREAKER_THRESHOLD = 32

_NOT_RETRIED_HINT = (
    "The request was not retried, because the server may have applied it. "
    "If it is safe to resend, set `idempotent` or `idempotency_header`"
)
_UNTRUSTED_HOST_HINT = (
    "The request was sent without credentials, because its host differs from that of `base_url`. "
    "To send them, add the host to `trusted_hosts`"
)
_PARTIAL_CONTENT_HINT = (
    "The response has only partial content. To accept it, add the `on_reply` rule `{status: 206, do: ok}`"
)
_AMBIGUOUS_REDIRECT_HINT = (
    "The request may have been applied. Correct `path`, or add the `on_reply` rule `{status: 302, do: ok}`"
)
_AUTH_HINT_BY_STATUS: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "Check `auth`",
    HTTPStatus.PROXY_AUTHENTICATION_REQUIRED: "Check the username and password in `proxy`",
}


class RetryAction(StrEnum):
    """What the client does after an attempt."""

    ACCEPT = auto()
    RETRY = auto()
    REFRESH_CREDENTIALS = auto()
    FOLLOW_REDIRECT = auto()
    FAIL = auto()


class RetryDecision(Struct, frozen=True):
    """The classification of one attempt.

    Attributes:
        error: The error to raise if `action` is `FAIL`, or has reached its limit. None only for `ACCEPT`.
        indicates_outage: Whether a request that cannot be retried failed in a way that suggests a server outage.
        wait_seconds: The `wait` of the `on_reply` rule that matched.
    """

    action: RetryAction
    error: RequestError | None = None
    indicates_outage: bool = False
    wait_seconds: float = 0


ACCEPT_DECISION = RetryDecision(RetryAction.ACCEPT)


class CircuitBreaker:
    """Stops the run during a server outage, in which non-idempotent requests would otherwise fail one by one."""

    def __init__(self, max_in_flight: int) -> None:
        # The threshold exceeds `max_in_flight`, because one brief interruption fails every request in flight.
        self._threshold = max(2 * max_in_flight, _MIN_CIRCUIT_BREAKER_THRESHOLD)
        self._consecutive_failure_count = 0

    def record_decision(self, decision: RetryDecision) -> None:
        """Count `decision`, and make its error fatal if enough consecutive decisions indicate an outage."""
        if not decision.indicates_outage:
            self._consecutive_failure_count = 0
            return
        self._consecutive_failure_count += 1
        if decision.error and self._consecutive_failure_count >= self._threshold:
            decision.error.is_fatal = True
            decision.error.add_hint(
                f"Aborting after {self._threshold} consecutive gateway or connection errors; "
                "the server appears to be unavailable"
            )


def apply_rule(
    rule: ActionRuleConfig,
    response: Response,
    template_context: TemplateContext,
    max_wait_seconds: float,
    *,
    is_idempotent: bool,
) -> RetryDecision:
    """Classify `response` by the `on_reply` rule that it matches, and set `response.rule_action` if it is accepted.

    `do: split` sets it too, and fails the request, so that the tap can halve the time window.
    A rule with a fallback request counts as `fail`. A caller that can send that request does not call this function.

    Raises:
        RequestError: If a template of the rule cannot be rendered, or its `wait` exceeds `max_wait_seconds`.
    """
    wait_seconds = render_rule_wait(rule, response, template_context, max_wait_seconds)
    action = RuleAction(rule.do) if isinstance(rule.do, str) else RuleAction.FAIL
    if action in (RuleAction.OK, RuleAction.END, RuleAction.RESET):
        response.rule_action = action
        return RetryDecision(RetryAction.ACCEPT, wait_seconds=wait_seconds)

    rule_message = render_rule_message(rule, response, template_context)
    error = RequestError(f"{response}: {rule_message}", response) if rule_message else build_request_error(response)
    if action is RuleAction.SPLIT:
        response.rule_action = action
        return RetryDecision(RetryAction.FAIL, error)

    was_unprocessed = is_unprocessed(response)
    is_auth_error = response.status_code == HTTPStatus.UNAUTHORIZED or action is RuleAction.RENEW
    error.is_fatal = is_auth_error or was_unprocessed or is_aborting_rule(rule)
    is_server_error = response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR
    if is_server_error and not was_unprocessed and rule.when is None:
        error.outcome = "unknown"  # A 5xx status alone does not show whether the request was applied.
    if response.status_code == HTTPStatus.ACCEPTED and (action is RuleAction.RETRY or rule.when is None):
        error.outcome = "unknown"  # The server may still apply the request.
    mark_if_fatal(error, filter_fatal_indicator(rule, find_fatal_indicator(response)))
    if isinstance(rule, ConnectionRuleConfig) and rule.outcome:
        error.outcome = rule.outcome
        if action is RuleAction.RETRY and not is_idempotent:
            return RetryDecision(RetryAction.FAIL, error.add_hint(_NOT_RETRIED_HINT))

    if action is RuleAction.RETRY:
        return RetryDecision(RetryAction.RETRY, error, wait_seconds=wait_seconds)
    if action is RuleAction.RENEW:
        return RetryDecision(RetryAction.REFRESH_CREDENTIALS, error)
    return RetryDecision(RetryAction.FAIL, error)


def is_aborting_rule(rule: ActionRuleConfig) -> bool:
    """Return whether the error of `rule`, after any retries, stops the run regardless of `on_error`."""
    return "abort" in (rule.do, rule.when_exhausted)


def filter_fatal_indicator(rule: ActionRuleConfig, indicator: FatalIndicator | None) -> FatalIndicator | None:
    """Return `indicator`, or None if `rule` declares that this particular error affects only one request."""
    if indicator and rule.do == "fail" and indicator.is_quoted_in(rule.when or ""):
        return None
    return indicator


def render_rule_wait(
    rule: ActionRuleConfig, response: Response, template_context: TemplateContext, max_wait_seconds: float
) -> float:
    """Return the `wait` of `rule` in seconds, or 0 if it has none or it renders as null.

    Raises:
        RequestError: If the value is invalid or exceeds `max_wait_seconds`. The error is fatal, because further
            requests would not honor the pause.
    """
    if rule.wait is None:
        return 0
    try:
        wait_text = compile_template(rule.wait).render_text(response.build_template_context(template_context)).strip()
    except TemplateError as error:
        raise _build_wait_error(rule, response, f"cannot be evaluated: {error}") from None
    if not wait_text:
        return 0

    wait_seconds = parse_delay(wait_text, response.headers)
    if wait_seconds is None:
        problem = f"is {truncate_redacted(wait_text)!r}, which is neither a duration nor a timestamp"
        raise _build_wait_error(rule, response, problem)
    if wait_seconds > max_wait_seconds:
        problem = f"is {wait_seconds:.0f} s, which exceeds `retries.max_wait` ({max_wait_seconds:g} s)"
        raise _build_wait_error(rule, response, problem)
    return wait_seconds


def render_rule_message(rule: ActionRuleConfig, response: Response, template_context: TemplateContext) -> str:
    """Return the `message` of `rule` as one masked line, or "" if it has none.

    Raises:
        RequestError: If the template cannot be rendered.
    """
    if not rule.message:
        return ""
    try:
        message = compile_template(rule.message).render_text(response.build_template_context(template_context))
    except TemplateError as error:
        raise build_rule_evaluation_error(response, error) from None
    return truncate_redacted(message)


def classify_response(
    response: Response, *, is_idempotent: bool, is_trusted: bool, follow_redirects: bool, is_redirected: bool = False
) -> RetryDecision:
    """Classify a response that matches no `on_reply` rule.

    Args:
        response: The response to classify.
        is_idempotent: Whether the request may be resent although the server may have applied it.
        is_trusted: Whether the request was sent with credentials.
        follow_redirects: The `follow_redirects` setting.
        is_redirected: Whether the request followed a redirect.
    """
    status_code = response.status_code
    if status_code == HTTPStatus.PARTIAL_CONTENT and _is_unrequested_byte_range(response):
        message = f"{response} with {response.headers['Content-Range']}. {_PARTIAL_CONTENT_HINT}"
        return RetryDecision(RetryAction.FAIL, RequestError(message, response))
    if HTTPStatus.OK <= status_code < HTTPStatus.MULTIPLE_CHOICES:
        return ACCEPT_DECISION
    if status_code == HTTPStatus.NOT_MODIFIED and _is_conditional_read(response):
        return ACCEPT_DECISION
    # After a redirect, a 404 may instead mean that the credentials were not sent, or come from a login page.
    if is_already_deleted(response) and (
        not is_redirected or (is_trusted and response.document.format is not DocumentFormat.HTML)
    ):
        return ACCEPT_DECISION
    if status_code in _REDIRECT_STATUSES and "Location" in response.headers:
        return _classify_redirect(response, is_idempotent=is_idempotent, follow_redirects=follow_redirects)
    if is_unprocessed(response):
        return RetryDecision(RetryAction.RETRY, build_request_error(response, is_fatal=True))
    if status_code >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return _classify_server_error(response, is_idempotent=is_idempotent)
    return _classify_client_error(response, is_trusted=is_trusted)


def classify_transport_error(request_line: str, error: TransportError, *, is_idempotent: bool) -> RetryDecision:
    """Classify an attempt that got no complete response. `request_line` is its method and URL, for the message."""
    message = f"{request_line} failed: {error}"
    outcome: FailureOutcome = "unknown" if error.may_have_been_sent else "rejected"
    if error.hint:  # Only a permanent failure has a hint.
        return RetryDecision(RetryAction.FAIL, RequestError(f"{message}. {error.hint}", outcome=outcome, is_fatal=True))
    if isinstance(error.cause, LimitError):
        return RetryDecision(RetryAction.FAIL, RequestError(message, outcome=outcome))

    is_server_reachable = isinstance(error.cause, (IncompleteRead, FormatError))  # The body was truncated.
    if error.may_have_been_sent and not is_idempotent:
        request_error = RequestError(f"{message}. {_NOT_RETRIED_HINT}", outcome=outcome)
        return RetryDecision(RetryAction.FAIL, request_error, indicates_outage=not is_server_reachable)
    return RetryDecision(RetryAction.RETRY, RequestError(message, outcome=outcome, is_fatal=not is_server_reachable))


def is_already_deleted(response: Response) -> bool:
    """Return whether `response` is a 404 or 410 to a DELETE, which counts as success."""
    return response.status_code in NOT_FOUND_STATUSES and response.method == "DELETE"


def _build_wait_error(rule: ActionRuleConfig, response: Response, problem: str) -> RequestError:
    outcome: FailureOutcome = "unknown" if rule.do == "ok" else "rejected"
    message = f"{response}, and the `wait` of its `on_reply` rule {problem}"
    return RequestError(message, response, outcome=outcome, is_fatal=True)


def _classify_server_error(response: Response, *, is_idempotent: bool) -> RetryDecision:
    # A persistent gateway error means that the server behind the gateway is unreachable.
    is_gateway_error = response.status_code in _GATEWAY_ERROR_STATUSES
    if not is_idempotent:
        error = build_request_error(response, _NOT_RETRIED_HINT, outcome="unknown")
        mark_if_fatal(error, find_fatal_indicator(response))
        return RetryDecision(RetryAction.FAIL, error, indicates_outage=is_gateway_error)
    action = RetryAction.RETRY if is_transient(response) else RetryAction.FAIL
    error = build_request_error(response, outcome="unknown", is_fatal=is_gateway_error)
    return RetryDecision(action, mark_if_fatal(error, find_fatal_indicator(response)))


def _classify_client_error(response: Response, *, is_trusted: bool) -> RetryDecision:
    is_auth_error = response.status_code in _AUTH_HINT_BY_STATUS
    hint = _AUTH_HINT_BY_STATUS.get(response.status_code, "") if is_trusted else _UNTRUSTED_HOST_HINT
    error = build_request_error(response, hint, is_fatal=is_auth_error)
    if response.status_code == HTTPStatus.UNAUTHORIZED and is_trusted:
        return RetryDecision(RetryAction.REFRESH_CREDENTIALS, error)
    return RetryDecision(RetryAction.FAIL, mark_if_fatal(error, find_fatal_indicator(response)))


def _classify_redirect(response: Response, *, is_idempotent: bool, follow_redirects: bool) -> RetryDecision:
    location = response.headers["Location"]
    description = f"{response}, a redirect to {location}"
    # A resource that has only moved keeps its last path segment. A DELETE may instead redirect to the collection.
    would_delete_other_resource = response.method == "DELETE" and (
        _get_last_path_segment(location) != _get_last_path_segment(response.url)
    )
    is_safe_to_resend = is_idempotent and not would_delete_other_resource
    may_have_been_applied = response.status_code in (HTTPStatus.FOUND, HTTPStatus.SEE_OTHER) and not is_safe_to_resend
    outcome: FailureOutcome = "unknown" if may_have_been_applied else "rejected"

    if not follow_redirects:
        action = RetryAction.FAIL
        message = f"{description}, but `follow_redirects` is false"
    elif response.status_code == HTTPStatus.FOUND and not is_safe_to_resend:
        # Servers use 302 both for "resend the request to this URL" and for "applied; the result is at this URL".
        action = RetryAction.FAIL
        message = f"{description}. {_AMBIGUOUS_REDIRECT_HINT}"
    else:
        action = RetryAction.FOLLOW_REDIRECT
        message = f"{description}. Stopped after too many redirects ({MAX_REDIRECTS})"
    return RetryDecision(action, RequestError(message, response, outcome=outcome))


def _get_last_path_segment(url: str) -> str:
    path = url.partition("?")[0].rstrip("/")
    return path.rpartition("/")[2]


def _is_conditional_read(response: Response) -> bool:
    """Return whether the request asked for a body only if the resource has changed (RFC 9110, section 13.1)."""
    if response.method not in ("GET", "HEAD") or not response.request:
        return False
    return any(response.request.headers.get(name) for name in ("If-Modified-Since", "If-None-Match"))


def _is_unrequested_byte_range(response: Response) -> bool:
    """Return whether a GET without a `Range` header received only part of the bytes.

    A `Content-Range` in any other unit, such as `items`, is left to pagination.
    """
    range_match = _BYTE_RANGE_PATTERN.fullmatch(response.headers.get("Content-Range", ""))
    if not range_match or response.method != "GET":
        return False
    if response.request and "Range" in response.request.headers:
        return False
    first_byte, last_byte, total_bytes = map(int, range_match.groups())
    return last_byte - first_byte + 1 < total_bytes
