"""The HTTP client, which adds rate limiting, authentication, redirects and retries to the transport."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from msgspec import Struct, field
from requests import PreparedRequest

from rest_core.config.connection import ConnectionConfig
from rest_core.errors import RequestCancelledError
from rest_core.helpers.loggers import get_masking_logger
from rest_core.http.auth import (
    Authenticator,
    Credentials,
    apply_authentication,
    classify_auth_response,
    is_login_form_redirect,
)
from rest_core.http.builder import BuiltRequest, Redirect, RequestBuilder
from rest_core.http.client_setup import create_rate_limiter, render_static_base_url
from rest_core.http.cookies import CachingCookieJar, CookieStore
from rest_core.http.errors import RequestError, build_request_error, clear_traceback
from rest_core.http.metrics import ClientMetrics
from rest_core.http.rate_limit import AdaptiveConcurrency, RequestLimiter, WaitTimeMetrics
from rest_core.http.redaction import register_response_secrets
from rest_core.http.request import Endpoint, Request, build_fallback_request
from rest_core.http.retry import RetryState, get_retry_after
from rest_core.http.retry_policy import (
    ACCEPT_DECISION,
    CircuitBreaker,
    RetryAction,
    RetryDecision,
    apply_rule,
    classify_response,
    classify_transport_error,
    render_rule_wait,
)
from rest_core.http.transport import HttpTransport, TransportError, detect_truncation
from rest_core.response import Response
from rest_core.templates.context import TemplateContext
lazy from rest_core.http.debug_log import DebugLogWriter

logger = get_masking_logger(__name__)

_OVERLOAD_STATUSES = frozenset({HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE})

type AttemptHook = Callable[[PreparedRequest, Response | TransportError], None]
type ClientFactory = Callable[[ConnectionConfig], HttpClient]


class HttpExchange(NamedTuple):
    """A request with its final response, after any retries and redirects, and the error if it failed."""

    request: Request
    response: Response
    error: RequestError | None = None


class EventHooks(Struct):
    """Functions that `HttpClient.send` calls on the sending thread. A hook may raise `StopSampling`.

    Attributes:
        request: Called once for each request, before its first attempt.
        response: Called once for each request that had a response, successful or not, after its last attempt.
    """

    request: list[Callable[[Request], object]] = field(default_factory=list)
    response: list[Callable[[HttpExchange], object]] = field(default_factory=list)


class RequestAttempt(NamedTuple):
    """One attempt of a request: what was sent, with which credentials, and the response or transport error."""

    built_request: BuiltRequest
    credentials: Credentials
    result: Response | TransportError


class _ClassifiedAttempt(NamedTuple):
    """What the layers of `HttpClient.send` return to each other. `response` is None after a transport error."""

    decision: RetryDecision
    response: Response | None
    credentials: Credentials


class HttpClient:
    """A thread-safe HTTP client for one API.

    `send` is layered as in httpx: retries, then authentication, then redirects, then a single request. A subclass may
    override `send_attempt` and `sleep`, on which all layers are built.

    Args:
        config: The connection settings.
        create_authenticator: Called last, with the client, because an authenticator may send requests through it.

    Attributes:
        base_url: The rendered `base_url`; empty if it uses a value that is only known after authentication.
        attempt_hooks: Called on the sending thread after every attempt.
        request_counts: The number of attempts, by endpoint name.
        metrics: The latencies, retries and waits, by endpoint name.
        is_offline: Whether the responses come from a recording, so that no request reaches the API.
    """

    is_offline = False

    def __init__(
        self, config: ConnectionConfig, *, create_authenticator: Callable[[HttpClient], Authenticator]
    ) -> None:
        self.config = config
        self.request_builder = RequestBuilder(config)
        self.base_url = render_static_base_url(config)
        self.concurrency = AdaptiveConcurrency(config.concurrency)
        self.transport = HttpTransport(config, self.concurrency.max_limit)
        self.attempt_hooks: list[AttemptHook] = []
        if config.debug_log:
            self.attempt_hooks.append(DebugLogWriter(config.debug_log))
        self.event_hooks = EventHooks()
        self.request_counts: Counter[str] = Counter()
        self.metrics = ClientMetrics()
        self._pause_metrics = WaitTimeMetrics()
        self._limiter = RequestLimiter(self.concurrency, create_rate_limiter(config, self.base_url))
        self._cookies = CookieStore()
        self._success_count = 0
        self._circuit_breaker = CircuitBreaker(self.concurrency.max_limit)
        self._closed = threading.Event()
        self._anonymous_authenticator = Authenticator()
        self.authenticator = create_authenticator(self)

    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called."""
        return self._closed.is_set()

    def close(self) -> None:
        """Interrupt every `sleep`, and prevent new requests from starting."""
        self._closed.set()
        self.authenticator.close()

    def sleep(self, seconds: float) -> None:
        """Wait for `seconds`, or raise `RequestCancelledError` as soon as the client is closed."""
        if self._closed.wait(seconds):
            raise RequestCancelledError

    def sleep_before_retry(self, endpoint_name: str, seconds: float, *, is_rate_limited: bool) -> None:
        """Count a retry and `sleep`. `is_rate_limited` is whether the API has asked for the delay."""
        metrics = self.metrics[endpoint_name]
        metrics.record_retry()
        with metrics.rate_limit_timer if is_rate_limited else metrics.backoff_timer:
            self.sleep(seconds)

    def pause_requests(self, endpoint_name: str, seconds: float) -> None:
        """Let no request start for `seconds`, because a response to `endpoint_name` asked for that."""
        self._limiter.pause(seconds)
        # Every request in flight reports the same delay, so log only one that extends the pause substantially.
        added_seconds = self._pause_metrics.record_wait("all", seconds)
        if added_seconds > seconds / 2:
            logger.warning(
                "%s: rate limited by the server; pausing all requests for %g s", endpoint_name, round(seconds, 1)
            )

    def send(self, request: Request) -> Response:
        """Send `request`, and return a response that is successful by its status or by an `on_reply` rule.

        Raises:
            RequestError: If the request failed and is not retried again.
            RequestCancelledError: If the request was cancelled or the client was closed.
            TemplateError: If the request cannot be rendered.
        """
        for request_hook in self.event_hooks.request:
            request_hook(request)
        retry_state = RetryState(request.endpoint.retry_config, self._success_count)
        try:
            response = self._send_handling_retries(request, retry_state)
        except RequestCancelledError as error:
            error.may_have_been_sent = retry_state.may_have_been_applied
            raise
        except RequestError as error:
            if retry_state.may_have_been_applied:
                error.outcome = "unknown"
            if error.response:
                for response_hook in self.event_hooks.response:
                    response_hook(HttpExchange(request, error.response, error))
            raise clear_traceback(error) from None
        for response_hook in self.event_hooks.response:
            response_hook(HttpExchange(request, response))
        return response

    def send_attempt(self, request: Request, authenticator: Authenticator, redirect: Redirect | None) -> RequestAttempt:
        """Render, authenticate and send `request` once, as soon as the rate and concurrency limits allow."""
        endpoint = request.endpoint
        credentials = self._acquire_slot(request, authenticator)
        start_time = time.monotonic()
        latency_seconds = None
        is_overloaded = False
        try:
            built_request = self.request_builder.build_request(request, credentials, redirect, compress=True)
            is_server_url = bool(redirect or request.url_override)
            prepared_request = apply_authentication(built_request, endpoint, authenticator, is_server_url=is_server_url)
            if request.before_send:
                request.before_send()
                start_time = time.monotonic()
            self.request_counts[endpoint.name] += 1
            metrics = self.metrics[endpoint.name]
            with metrics.api_timer:
                result = self._send_with_cookies(prepared_request, endpoint, built_request)
            if isinstance(result, Response):
                latency_seconds = time.monotonic() - start_time
                metrics.record_response(latency_seconds)
                is_overloaded = result.status_code in _OVERLOAD_STATUSES
                self._pause_if_rate_limited(result, endpoint)
                if endpoint.wait_rules:
                    self._pause_if_rule_waits(request, result, built_request.template_context)
        finally:
            self._limiter.release(endpoint, latency_seconds, is_overloaded=is_overloaded)

        if endpoint.is_auth_request and isinstance(result, Response) and result.status_code < HTTPStatus.BAD_REQUEST:
            register_response_secrets(result, endpoint.value_selectors, built_request.template_context)
        for attempt_hook in self.attempt_hooks:
            attempt_hook(prepared_request, result)
        return RequestAttempt(built_request, credentials, result)

    def _send_handling_retries(self, request: Request, retry_state: RetryState) -> Response:
        while True:
            decision, response, _ = self._send_handling_auth(request, retry_state)
            if decision.error is None:
                assert response  # Only a response can be accepted.
                return response
            if decision.action is not RetryAction.RETRY:
                raise decision.error
            self._wait_before_retry(request, retry_state, decision, response)

    def _send_handling_auth(self, request: Request, retry_state: RetryState) -> _ClassifiedAttempt:
        authenticator = self._anonymous_authenticator if request.endpoint.is_auth_request else self.authenticator
        while True:
            attempt = self._send_handling_redirects(request, authenticator, retry_state)
            if attempt.decision.action is not RetryAction.REFRESH_CREDENTIALS or attempt.response is None:
                return attempt
            if not retry_state.try_record_refresh(is_stale=authenticator.is_stale(attempt.credentials)):
                return attempt
            if not authenticator.refresh_credentials(attempt.credentials, attempt.response):
                return attempt

    def _send_handling_redirects(
        self, request: Request, authenticator: Authenticator, retry_state: RetryState
    ) -> _ClassifiedAttempt:
        while True:
            attempt = self._send_single_request(request, authenticator, retry_state.redirect)
            if attempt.decision.action is not RetryAction.FOLLOW_REDIRECT or attempt.response is None:
                return attempt
            switch_to_get = is_login_form_redirect(attempt.response, request.endpoint)
            if not retry_state.try_follow_redirect(attempt.response, switch_to_get=switch_to_get):
                return attempt

    def _send_single_request(
        self, request: Request, authenticator: Authenticator, redirect: Redirect | None
    ) -> _ClassifiedAttempt:
        """Send one attempt and classify it. If a matching rule has a fallback request, send that too."""
        endpoint = request.endpoint
        with authenticator.request_lock:
            built_request, credentials, result = self.send_attempt(request, authenticator, redirect)
        prepared_request, template_context, is_trusted = built_request
        method = str(prepared_request.method)
        is_idempotent = endpoint.is_idempotent(method) or (redirect is not None and redirect.switch_to_get)

        if isinstance(result, TransportError):
            decision = classify_transport_error(f"{method} {prepared_request.url}", result, is_idempotent=is_idempotent)
            self._circuit_breaker.record_decision(decision)
            return _ClassifiedAttempt(decision, None, credentials)

        if request.get_response_context:
            template_context = template_context | request.get_response_context(result)
        matched_rule = endpoint.find_matching_rule(result, template_context)
        if matched_rule is None:
            decision = self._classify_by_status(
                result, endpoint, is_idempotent=is_idempotent, is_trusted=is_trusted, is_redirected=redirect is not None
            )
        elif matched_rule.fallback_endpoint:
            fallback_request = build_fallback_request(request, matched_rule.fallback_endpoint, result)
            return _ClassifiedAttempt(ACCEPT_DECISION, self.send(fallback_request), credentials)
        else:
            decision = apply_rule(
                matched_rule.config,
                result,
                template_context,
                endpoint.retry_config.max_wait,
                is_idempotent=is_idempotent,
            )

        self._circuit_breaker.record_decision(decision)
        if decision.error is None:
            self._success_count += 1
        return _ClassifiedAttempt(decision, result, credentials)

    def _classify_by_status(
        self, response: Response, endpoint: Endpoint, *, is_idempotent: bool, is_trusted: bool, is_redirected: bool
    ) -> RetryDecision:
        """Classify a response that matches no `on_reply` rule."""
        follow_redirects = self.config.follow_redirects
        may_be_auth_error = is_trusted and response.status_code >= HTTPStatus.BAD_REQUEST
        if endpoint.is_auth_request:
            decision = classify_auth_response(
                response, endpoint, is_idempotent=is_idempotent, follow_redirects=follow_redirects
            )
        elif may_be_auth_error and self.authenticator.is_throttled(response):
            decision = RetryDecision(RetryAction.RETRY, build_request_error(response, is_fatal=True))
        elif may_be_auth_error and (auth_hint := self.authenticator.get_error_hint(response)):
            decision = RetryDecision(RetryAction.FAIL, build_request_error(response, auth_hint, is_fatal=True))
        else:
            decision = classify_response(
                response,
                is_idempotent=is_idempotent,
                is_trusted=is_trusted,
                follow_redirects=follow_redirects,
                is_redirected=is_redirected,
            )

        is_unauthorized = response.status_code == HTTPStatus.UNAUTHORIZED
        if decision.error and is_unauthorized and self.transport.uses_proxy_auth(response.url):
            decision.error.add_hint("This 401 may come from the proxy. Check the username and password in `proxy`")
        return decision

    def _acquire_slot(self, request: Request, authenticator: Authenticator) -> Credentials:
        """Wait for a concurrency slot, and return credentials that are current when it is acquired."""
        endpoint = request.endpoint
        if endpoint.request_config.first_delay:
            self.sleep(endpoint.get_remaining_first_delay())
        while not (request.is_cancelled or self._closed.is_set()):
            # Get the credentials before the slot, because a token request needs a slot too.
            credentials = authenticator.get_credentials()
            wait_seconds = self._limiter.acquire(endpoint.quotas)
            if wait_seconds:
                with self.metrics[endpoint.name].rate_limit_timer:
                    self.sleep(wait_seconds)
            elif request.is_cancelled or self._closed.is_set() or authenticator.is_stale(credentials):
                self._limiter.release(endpoint, None)
            else:
                return credentials
        raise RequestCancelledError

    def _send_with_cookies(
        self, prepared_request: PreparedRequest, endpoint: Endpoint, built_request: BuiltRequest
    ) -> Response | TransportError:
        is_trusted = built_request.is_trusted
        private_jars: Sequence[CachingCookieJar] = ()
        if is_trusted:
            private_jars = self._cookies.get_private_jars(endpoint.cookie_scope, built_request.template_context)
        uses_cookies = is_trusted or endpoint.is_auth_request
        if uses_cookies:
            self._cookies.set_cookie_header(prepared_request, private_jars, is_trusted=is_trusted)
        try:
            response, raw_response = self.transport.send_request(
                prepared_request, endpoint.timeout, endpoint.decode_options
            )
        except TransportError as error:
            return clear_traceback(error)
        if uses_cookies:
            self._cookies.extract_cookies(prepared_request, raw_response, private_jars, is_trusted=is_trusted)
        return detect_truncation(response) or response

    def _pause_if_rate_limited(self, response: Response, endpoint: Endpoint) -> None:
        """Pause all requests if `response` specifies a delay of at most `retries.max_wait`."""
        retry_after = get_retry_after(response)
        if retry_after and retry_after <= endpoint.retry_config.max_wait:
            self.pause_requests(endpoint.name, retry_after)

    def _pause_if_rule_waits(self, request: Request, response: Response, template_context: TemplateContext) -> None:
        """Pause all requests for the `wait` of the matching rule, before a queued request can take the free slot."""
        endpoint = request.endpoint
        if not any(response.status_code in rule.status or not rule.status for rule in endpoint.wait_rules):
            return
        with suppress(RequestError):  # It is raised again when the response is classified.
            if request.get_response_context:
                template_context = template_context | request.get_response_context(response)
            if rule := endpoint.find_matching_rule(response, template_context):
                wait_seconds = render_rule_wait(rule.config, response, template_context, endpoint.retry_config.max_wait)
                if wait_seconds:
                    self.pause_requests(endpoint.name, wait_seconds)

    def _wait_before_retry(
        self, request: Request, retry_state: RetryState, decision: RetryDecision, response: Response | None
    ) -> None:
        """Sleep until the next attempt, or raise the error of `decision` if the attempts are exhausted."""
        error = decision.error
        assert error
        endpoint_name = request.endpoint.name
        retry_after = get_retry_after(response, is_error_response=True) if response else None
        retry_after = max(retry_after or 0, decision.wait_seconds)
        delay_seconds = retry_state.compute_delay(error, retry_after, self._success_count)
        if not retry_after and not request.is_cancelled and not self.is_closed:
            logger.warning("%s: %s. Retrying in %.3g s", endpoint_name, response or error, delay_seconds)
        is_rate_limited = bool(retry_after) or error.status_code == HTTPStatus.TOO_MANY_REQUESTS
        self.sleep_before_retry(endpoint_name, delay_seconds, is_rate_limited=is_rate_limited)
