"""The latencies, retries and waits of a client's requests, in memory that does not grow with their number."""

import math
from time import monotonic

from rest_core.helpers.timers import ActivityTimer

# Each bucket is 2% wider than the previous one, so the range from 10 µs to one hour has fewer than 1,000 buckets.
_BUCKET_GROWTH_FACTOR = 1.02
_MIN_LATENCY_SECONDS = 1e-5


class LatencyHistogram:
    """Counts latencies in buckets of exponentially growing width."""

    __slots__ = ("_counts_by_bucket", "count", "max_seconds", "total_seconds")

    def __init__(self) -> None:
        self.count = 0
        self.total_seconds = 0.0
        self.max_seconds = 0.0
        self._counts_by_bucket: dict[int, int] = {}

    def add_latency(self, seconds: float) -> None:
        """Count one latency."""
        bucket = math.ceil(math.log(seconds + _MIN_LATENCY_SECONDS, _BUCKET_GROWTH_FACTOR))
        self._counts_by_bucket.setdefault(bucket, 0)
        self._counts_by_bucket[bucket] += 1
        self.count += 1
        self.total_seconds += seconds
        if seconds > self.max_seconds:
            self.max_seconds = seconds

    def compute_percentile(self, percent: float) -> float | None:
        """Return the latency that `percent` percent do not exceed, at most 2% too high, or None if there is none."""
        counts_by_bucket = self._counts_by_bucket.copy()  # Worker threads add keys.
        remaining_count = sum(counts_by_bucket.values()) * percent / 100
        for bucket in sorted(counts_by_bucket):
            remaining_count -= counts_by_bucket[bucket]
            if remaining_count <= 0:
                return min(_BUCKET_GROWTH_FACTOR**bucket, self.max_seconds)
        return None


class RequestMetrics:
    """The measurements of one endpoint's requests, or of all requests.

    Args:
        total: The metrics of all requests, which include every measurement of these.

    Attributes:
        latencies: The time from sending each attempt to the end of its response.
        api_timer: Runs while an attempt is in flight.
        rate_limit_timer: Runs while a request waits for `rate_limit`, or for a delay that the API has requested.
        backoff_timer: Runs while a request waits for any other retry.
    """

    __slots__ = (
        "_last_response_time",
        "_start_time",
        "_total",
        "api_timer",
        "backoff_timer",
        "latencies",
        "rate_limit_timer",
        "retry_count",
    )

    def __init__(self, total: RequestMetrics | None = None) -> None:
        self.retry_count = 0
        self.latencies = LatencyHistogram()
        self.api_timer: ActivityTimer = ActivityTimer(total.api_timer if total else None)
        self.rate_limit_timer: ActivityTimer = ActivityTimer(total.rate_limit_timer if total else None)
        self.backoff_timer: ActivityTimer = ActivityTimer(total.backoff_timer if total else None)
        self._total = total
        self._start_time = monotonic()
        self._last_response_time = self._start_time

    @property
    def active_seconds(self) -> float:
        """The time from the first request to the latest response."""
        return self._last_response_time - self._start_time

    def record_response(self, latency_seconds: float) -> None:
        """Count an attempt that has just received its response."""
        self._last_response_time = monotonic()
        self.latencies.add_latency(latency_seconds)
        if self._total:
            self._total.latencies.add_latency(latency_seconds)

    def record_retry(self) -> None:
        """Count a failed attempt that will be repeated."""
        self.retry_count += 1
        if self._total:
            self._total.retry_count += 1


class ClientMetrics(dict[str, RequestMetrics]):
    """The metrics of each endpoint by name. Indexing creates them, at the endpoint's first request.

    Attributes:
        total: The metrics of all endpoints together.
    """

    def __init__(self) -> None:
        super().__init__()
        self.total = RequestMetrics()

    def __missing__(self, endpoint_name: str) -> RequestMetrics:
        return self.setdefault(endpoint_name, RequestMetrics(self.total))
