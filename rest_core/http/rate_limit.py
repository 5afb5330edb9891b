"""Decides when a request may start, from rate limits, server-requested pauses and adaptive concurrency."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from weakref import WeakKeyDictionary

from rest_core.config.request import RateLimit

# The scope of a rate limit, and the limit. The scope is a stream name, or "" for the whole connection.
type Quota = tuple[str, RateLimit]

# Windows are extended by this factor, because network jitter can bring requests closer together at the server.
WINDOW_SAFETY_FACTOR = 1.02

_DEFAULT_INITIAL_CONCURRENCY = 4
_DEFAULT_MAX_CONCURRENCY = 16
# The server is congested if an endpoint's average latency exceeds its baseline times the factor, plus the margin.
_CONGESTION_LATENCY_FACTOR = 2.5
_CONGESTION_MARGIN_SECONDS = 0.05
_LATENCY_SMOOTHING_FACTOR = 1 / 8
_CONGESTION_DECREASE_FACTOR = 0.75
_MIN_CONGESTED_CONCURRENCY = 2
_OVERLOAD_DECREASE_FACTOR = 0.5


class SlidingWindowLimiter:
    """Counts requests in sliding windows. It is not thread-safe: `RequestLimiter` calls it under a lock."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._paused_until = 0.0
        self._start_times: dict[Quota, deque[float]] = defaultdict(deque)

    def pause(self, seconds: float) -> None:
        """Allow no request for the next `seconds`."""
        self._paused_until = max(self._paused_until, self._clock() + seconds)

    def try_acquire(self, quotas: Sequence[Quota]) -> float:
        """Count one request against all `quotas` and return 0, or count nothing and return the seconds to wait."""
        now = self._clock()
        available_at = self._paused_until
        for quota in quotas:
            _, rate = quota
            window_seconds = rate.period_seconds * WINDOW_SAFETY_FACTOR
            start_times = self._start_times[quota]
            while start_times and start_times[0] + window_seconds <= now:
                start_times.popleft()
            if len(start_times) >= rate.request_count:
                available_at = max(available_at, start_times[0] + window_seconds)
        if available_at > now:
            return available_at - now

        for quota in set(quotas):
            self._start_times[quota].append(now)
        return 0


class AdaptiveConcurrency:
    """Adjusts the number of concurrent requests by additive increase and multiplicative decrease (AIMD), as in TCP.

    Args:
        configured_limit: The `concurrency` setting, which is both the initial and the maximum limit.
    """

    def __init__(self, configured_limit: int | None) -> None:
        self.max_limit = configured_limit or _DEFAULT_MAX_CONCURRENCY
        self._window = float(configured_limit or _DEFAULT_INITIAL_CONCURRENCY)
        self._slow_start_threshold = float(self.max_limit)
        self._responses_since_decrease = self.max_limit
        # The baseline latency and the moving average latency of each endpoint.
        self._latencies = WeakKeyDictionary[Hashable, tuple[float, float]]()

    @property
    def limit(self) -> int:
        """The current maximum number of concurrent requests."""
        return int(self._window)

    def record_overload(self) -> None:
        """Decrease the limit after a 429 or 503 response."""
        self._responses_since_decrease += 1
        self._decrease_window(_OVERLOAD_DECREASE_FACTOR, min_window=1)

    def record_latency(self, endpoint: Hashable, latency_seconds: float) -> None:
        """Decrease the limit if the latency of `endpoint` shows congestion, and otherwise increase it."""
        self._responses_since_decrease += 1
        baseline, average = self._latencies.get(endpoint, (latency_seconds, latency_seconds))
        average += (latency_seconds - average) * _LATENCY_SMOOTHING_FACTOR

        if average > baseline * _CONGESTION_LATENCY_FACTOR + _CONGESTION_MARGIN_SECONDS:
            if self._window <= _MIN_CONGESTED_CONCURRENCY:
                baseline = average  # The endpoint is this slow even at minimal concurrency.
            self._decrease_window(_CONGESTION_DECREASE_FACTOR, min_window=_MIN_CONGESTED_CONCURRENCY)
        else:
            increment = 1 if self._window < self._slow_start_threshold else 1 / self._window
            self._window = min(self._window + increment, self.max_limit)
        self._latencies[endpoint] = (min(baseline, average), average)

    def _decrease_window(self, factor: float, min_window: int) -> None:
        """Decrease at most once per window of responses, because those in flight report the same congestion."""
        if self._responses_since_decrease < self._window:
            return
        lower_bound = min(min_window, self._window)
        self._window = max(self._window * factor, lower_bound)
        self._slow_start_threshold = self._window
        self._responses_since_decrease = 0


class RequestLimiter:
    """A thread-safe semaphore that enforces both the concurrency limit and the rate limits."""

    def __init__(self, concurrency: AdaptiveConcurrency, rate_limiter: SlidingWindowLimiter) -> None:
        self.concurrency = concurrency
        self._rate_limiter = rate_limiter
        self._lock = threading.Lock()  # Entering it directly avoids the Python methods of the condition.
        self._slot_available = threading.Condition(self._lock)
        self._in_flight_count = 0
        self._waiting_count = 0

    def acquire(self, quotas: Sequence[Quota]) -> float:
        """Block until a slot is free, and acquire it if `quotas` allow a request.

        Returns:
            0 if the slot was acquired, otherwise the seconds to wait before calling this method again.
        """
        with self._lock:
            while self._in_flight_count >= self.concurrency.limit:
                self._waiting_count += 1
                self._slot_available.wait()
                self._waiting_count -= 1
            try:
                wait_seconds = self._rate_limiter.try_acquire(quotas)
                if not wait_seconds:
                    self._in_flight_count += 1
            finally:
                self._notify_if_slot_available()
            return wait_seconds

    def release(self, endpoint: Hashable, latency_seconds: float | None, *, is_overloaded: bool = False) -> None:
        """Release a slot, and adjust the concurrency limit. `latency_seconds` is None if there was no response."""
        with self._lock:
            self._in_flight_count -= 1
            if is_overloaded:
                self.concurrency.record_overload()
            elif latency_seconds is not None:
                self.concurrency.record_latency(endpoint, latency_seconds)
            self._notify_if_slot_available()

    def pause(self, seconds: float) -> None:
        """Allow no request for the next `seconds`."""
        with self._lock:
            self._rate_limiter.pause(seconds)

    def _notify_if_slot_available(self) -> None:
        if self._waiting_count and self._in_flight_count < self.concurrency.limit:
            self._slot_available.notify()


class WaitTimeMetrics:
    """The wall-clock time that each endpoint has spent waiting. Overlapping waits of several threads count once."""

    def __init__(self) -> None:
        self.seconds_by_endpoint: dict[str, float] = {}
        self._wait_end_times: dict[str, float] = {}
        self._lock = threading.Lock()

    def record_wait(self, endpoint_name: str, seconds: float) -> float:
        """Record a wait that starts now, and return the seconds of it that do not overlap an earlier wait."""
        with self._lock:
            now = time.monotonic()
            previous_end_time = max(self._wait_end_times.get(endpoint_name, 0), now)
            end_time = max(previous_end_time, now + seconds)
            added_seconds = end_time - previous_end_time
            self._wait_end_times[endpoint_name] = end_time
            self.seconds_by_endpoint[endpoint_name] = self.seconds_by_endpoint.get(endpoint_name, 0) + added_seconds
            return added_seconds
