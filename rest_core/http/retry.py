"""Computes whether and when to retry, from backoff settings, `Retry-After` and rate limit headers. Does no I/O."""

import random
import time
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import NamedTuple

from msgspec import Struct
lazy import backoff

from rest_core.config.request import RetryConfig
from rest_core.errors import RestError
from rest_core.helpers.datetimes import parse_duration, to_aware_datetime
from rest_core.helpers.patterns import compile_lazily
from rest_core.helpers.urls import resolve_url, split_url
from rest_core.http.builder import Redirect
from rest_core.http.errors import RequestError
from rest_core.response import Response
lazy from rest_core.http.rate_limit_field import find_exhausted_policies

MAX_REDIRECTS = 10
_MAX_STALE_REFRESH_COUNT = 4
_MIN_JITTER_FACTOR = 0.75
_JITTER_SOURCE = random.SystemRandom()  # A host program may have seeded the shared generator.
_DATE_HEADER_TOLERANCE_SECONDS = 2

_UNPROCESSED_STATUSES = frozenset(
    {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY, HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE}
)
_PERMANENT_SERVER_ERROR_STATUSES = frozenset(
    {
        HTTPStatus.NOT_IMPLEMENTED,
        HTTPStatus.HTTP_VERSION_NOT_SUPPORTED,
        HTTPStatus.VARIANT_ALSO_NEGOTIATES,
        HTTPStatus.INSUFFICIENT_STORAGE,
        HTTPStatus.LOOP_DETECTED,
        HTTPStatus.NOT_EXTENDED,
        HTTPStatus.NETWORK_AUTHENTICATION_REQUIRED,
    }
)
# Matches names such as `x-ratelimit-reset` and `x-ratelimit-remaining-tokens`.
_RATE_LIMIT_HEADER_PATTERN = compile_lazily(
    r"(?:.*-)?rate-?limit-(?P<prefix>.*?)(?P<field>remaining|reset)(?P<suffix>.*?)(?:-after)?"
)
# Matches the start of an epoch time, an ISO 8601 date or an HTTP date.
_TIMESTAMP_PATTERN = compile_lazily(r"\d{10}|\d{4}-|[A-Za-z]")


class RetryState(Struct):
    """The retry, redirect and credential refresh counters of one request.

    Attributes:
        last_success_count: The client's count of successful requests when this request started or last failed.
        redirect: The last redirect, whose URL all further attempts use.
        may_have_been_applied: Whether the server may have applied an earlier attempt.
    """

    config: RetryConfig
    last_success_count: int = 0
    redirect: Redirect | None = None
    may_have_been_applied: bool = False
    _rate_limited_count: int = 0  # 429 responses since any request last succeeded.
    _failure_count: int = 0  # All other failures.
    _redirect_count: int = 0
    _refresh_count: int = 0
    _total_delay_seconds: float = 0
    _backoff_delays: Iterator[float] | None = None

    def try_follow_redirect(self, response: Response, *, switch_to_get: bool = False) -> bool:
        """Set `redirect` from `response` and return True, or return False after `MAX_REDIRECTS`.

        Args:
            response: A redirect response with a `Location` header.
            switch_to_get: Whether to continue with a GET even if the status is not 303.

        Raises:
            RequestError: If `Location` is not a valid URL.
        """
        if self._redirect_count >= MAX_REDIRECTS:
            return False
        self._redirect_count += 1
        self._refresh_count = 0

        is_see_other = response.status_code == HTTPStatus.SEE_OTHER
        switch_to_get = (switch_to_get or is_see_other) and response.method != "HEAD"
        if switch_to_get and response.method != "GET":
            self.may_have_been_applied = True
        has_switched_to_get = self.redirect is not None and self.redirect.switch_to_get
        self.redirect = Redirect(_get_redirect_url(response), switch_to_get=switch_to_get or has_switched_to_get)
        return True

    def try_record_refresh(self, *, is_stale: bool) -> bool:
        """Count a credential refresh, and return whether it is allowed.

        One refresh is always allowed. More are allowed if the rejected credentials were stale, which means that they
        expired or were replaced while the request was in flight.
        """
        self._refresh_count += 1
        max_refresh_count = _MAX_STALE_REFRESH_COUNT if is_stale else 1
        return self._refresh_count <= max_refresh_count

    def compute_delay(self, error: RequestError, retry_after: float | None, success_count: int) -> float:
        """Record a failed attempt and return the seconds to wait before the next one.

        A 429 does not count against `retries.attempts` while other requests succeed, because this request only lost
        the race for a shared rate limit.

        Args:
            error: The failure of the latest attempt.
            retry_after: Seconds requested by the server, if any.
            success_count: Successful requests made by the whole client so far.

        Raises:
            RequestError: `error` itself, if the attempts are exhausted or `retry_after` exceeds `retries.max_wait`.
        """
        if error.outcome == "unknown":
            self.may_have_been_applied = True
        if retry_after and retry_after > self.config.max_wait:
            error.is_fatal = True
            raise error.add_hint(
                f"The server requested a delay of {retry_after:.0f} s, "
                f"which exceeds `retries.max_wait` ({self.config.max_wait:g} s)"
            )

        is_rate_limited = error.status_code == HTTPStatus.TOO_MANY_REQUESTS
        others_succeeded = success_count > self.last_success_count
        is_contended = is_rate_limited and others_succeeded and self.config.attempts > 1
        self.last_success_count = success_count

        if is_contended and self._total_delay_seconds < self.config.max_wait:
            self._rate_limited_count = 0
        elif is_rate_limited:
            self._rate_limited_count += 1
        else:
            self._failure_count += 1

        attempt_count = self._failure_count + self._rate_limited_count
        if attempt_count >= self.config.attempts:
            if attempt_count > 1:
                error.add_hint(f"Failed after {attempt_count} attempts (`retries.attempts`)")
            raise error

        if is_contended or self._backoff_delays is None:
            self._backoff_delays = iter_backoff_delays(self.config)
        delay_seconds = retry_after or next(self._backoff_delays)
        self._total_delay_seconds += delay_seconds
        self._refresh_count = 0  # The token may be revoked during the delay.
        return delay_seconds


def is_unprocessed(response: Response) -> bool:
    """Return whether the server did not process the request, so that even a non-idempotent one can be retried."""
    if response.status_code != HTTPStatus.FORBIDDEN:
        return response.status_code in _UNPROCESSED_STATUSES
    # Some APIs, such as GitHub, report rate limiting with a 403.
    if get_retry_after(response) is not None or find_exhausted_policies(response.headers.get("RateLimit", "")):
        return True
    return any(map(_is_zero, _parse_rate_limit_headers(response.headers).remaining.values()))


def is_transient(response: Response) -> bool:
    """Return whether `response` is a server error that may be temporary. The server may have applied the request.

    An unregistered status, such as a CDN's 522, is treated as 500 (RFC 9110, section 15).
    """
    is_server_error = response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR
    return is_server_error and response.status_code not in _PERMANENT_SERVER_ERROR_STATUSES


def iter_backoff_delays(config: RetryConfig) -> Iterator[float]:
    """Return an infinite iterator over the seconds before each retry: exponential backoff with jitter."""
    delays = backoff.expo(factor=config.delay, max_value=config.max_delay)
    next(delays)  # The generators of `backoff` first yield None.
    return (delay * _JITTER_SOURCE.uniform(_MIN_JITTER_FACTOR, 1) for delay in delays)


def get_retry_after(response: Response, *, is_error_response: bool = False) -> float | None:
    """Return the seconds in `Retry-After`, or until every exhausted rate limit resets, or None if there is neither.

    Args:
        response: The response whose headers are read.
        is_error_response: Whether to use `Retry-After` even on a 2xx, because a rule classified it as an error. Some
            servers send that header with every response.
    """
    headers = response.headers
    if is_error_response or response.status_code >= HTTPStatus.MULTIPLE_CHOICES:
        retry_after = parse_delay(headers.get("Retry-After", ""), headers)
        if retry_after is not None:
            return retry_after
    if "limit" not in " ".join(headers).lower():  # This runs for every response, and most have no such header.
        return None

    rate_limits = _parse_rate_limit_headers(headers)
    exhausted_policies = find_exhausted_policies(headers.get("RateLimit", ""))
    reset_delays = [policy.reset_seconds for policy in exhausted_policies if policy.reset_seconds is not None]
    for quota_name, reset in rate_limits.reset.items():
        if quota_name in rate_limits.remaining:
            is_exhausted = _is_zero(rate_limits.remaining[quota_name])
        else:
            is_exhausted = response.status_code in (HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS)
        reset_delay = parse_delay(reset, headers) if is_exhausted else None
        if reset_delay is not None:
            reset_delays.append(reset_delay)
    return max(reset_delays, default=None)


class _RateLimitHeaders(NamedTuple):
    """The values of the rate limit headers by quota name, such as "", "-requests" or "-tokens"."""

    remaining: dict[str, str]
    reset: dict[str, str]


def _parse_rate_limit_headers(headers: Mapping[str, str]) -> _RateLimitHeaders:
    rate_limits = _RateLimitHeaders(remaining={}, reset={})
    for name in headers:
        name_match = _RATE_LIMIT_HEADER_PATTERN.fullmatch(name.lower())
        if not name_match:
            continue
        quota_name = name_match["prefix"] + name_match["suffix"]
        if name_match["field"] == "remaining":
            rate_limits.remaining[quota_name] = headers[name]
        else:
            rate_limits.reset[quota_name] = headers[name]
    return rate_limits


def _is_zero(header_value: str) -> bool:
    return header_value.strip() in ("0", "0.0")


def parse_delay(header_value: str, headers: Mapping[str, str]) -> float | None:
    """Convert seconds, a duration, an epoch time or a date to seconds from now. Return None if it is invalid."""
    header_value = header_value.strip()
    try:
        if _TIMESTAMP_PATTERN.match(header_value):
            delay_seconds = to_aware_datetime(header_value).timestamp() - _get_server_time(headers)
        else:
            delay_seconds = parse_duration(header_value)
    except ValueError, ArithmeticError:
        return None
    return max(delay_seconds, 0)


def _get_server_time(headers: Mapping[str, str]) -> float:
    """Return the epoch time in the `Date` header if it shows clock skew, and otherwise the more precise local time."""
    local_time = time.time()
    try:
        server_time = to_aware_datetime(headers.get("Date", "")).timestamp()
    except ValueError, ArithmeticError:
        return local_time
    if 0 <= local_time - server_time < _DATE_HEADER_TOLERANCE_SECONDS:  # `Date` is rounded down to seconds.
        return local_time
    return server_time


def _get_redirect_url(response: Response) -> str:
    # Headers are decoded as Latin-1, but servers send non-ASCII URLs as UTF-8.
    location = response.headers["Location"].encode("latin-1").decode(errors="replace")
    try:
        url = resolve_url(response.url, location)
        split_url(url)  # Validates the URL.
    except RestError as error:
        raise RequestError(f"{response}, a redirect with an invalid `Location`: {error}", response) from None
    return url
