"""Collects the counts and times of one plugin instance."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime

from rest_core.helpers.timers import PipeTimer
from rest_core.http.metrics import ClientMetrics
from rest_core.monitoring.bottleneck import Bottleneck

# The counters of each stream, by stream name and then by counter name. Every stream has `RECORD_COUNTER`.
type StreamCounts = Mapping[str, Mapping[str, int]]
type StreamCountsGetter = Callable[[], StreamCounts]

RECORD_COUNTER = "records"


class RunStatistics:
    """The measurements since a plugin was created. Any thread may read them.

    Attributes:
        request_counts: The client's number of attempts, by endpoint name.
        request_metrics: The client's other measurements.
        pipe_timer: Measures the tap's waits for its output to be read, or the target's waits for input.
        stream_errors: The error of each stream that has failed.
    """

    def __init__(self, request_counts: Counter[str], request_metrics: ClientMetrics) -> None:
        self.request_counts = request_counts
        self.request_metrics = request_metrics
        self.pipe_timer = PipeTimer()
        self.stream_errors: dict[str, BaseException] = {}
        self.started_at = datetime.now(UTC)
        self._start_time = time.monotonic()
        self._start_cpu_seconds = time.process_time()
        self._lock = threading.Lock()
        self._active_getters: list[StreamCountsGetter] = []
        self._finished_counts: dict[str, Counter[str]] = defaultdict(Counter)

    @property
    def duration_seconds(self) -> float:
        """The wall-clock time so far."""
        return time.monotonic() - self._start_time

    @property
    def request_count(self) -> int:
        """The number of attempts so far, for all endpoints."""
        return sum(dict(self.request_counts).values())  # Copied, because worker threads add keys.

    @contextmanager
    def track_counts(self, get_counts: StreamCountsGetter) -> Iterator[None]:
        """Include the counters of one sync or load: their current values in the block, and their final values later."""
        with self._lock:
            self._active_getters.append(get_counts)
        try:
            yield
        finally:
            with self._lock:
                self._active_getters.remove(get_counts)
                _add_counts(self._finished_counts, get_counts())

    def get_stream_counts(self) -> StreamCounts:
        """Return the sums of all tracked counters."""
        total_counts: dict[str, Counter[str]] = defaultdict(Counter)
        with self._lock:
            _add_counts(total_counts, self._finished_counts)
            for get_counts in self._active_getters:
                _add_counts(total_counts, get_counts())
        return total_counts

    def measure_activities(self) -> dict[Bottleneck, float]:
        """Return the seconds that each activity has taken. The activities overlap."""
        total = self.request_metrics.total
        return {
            Bottleneck.API: total.api_timer.seconds,
            Bottleneck.RATE_LIMIT: total.rate_limit_timer.seconds,
            Bottleneck.BACKOFF: total.backoff_timer.seconds,
            Bottleneck.PIPE: self.pipe_timer.seconds,
            Bottleneck.CPU: time.process_time() - self._start_cpu_seconds,
        }


def _add_counts(total_counts: dict[str, Counter[str]], counts: StreamCounts) -> None:
    for stream_name, counters in counts.items():
        total_counts[stream_name].update(counters)
