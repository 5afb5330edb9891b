"""The progress messages and the SDK's metrics, which are logged if stderr is not a terminal."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from singer_sdk.metrics import Metric, Point, Status, Tag, get_metrics_logger, log

from rest_core.console.logging import pluralize
from rest_core.console.run_summary import format_bottleneck, format_totals
from rest_core.helpers.threads import call_periodically
from rest_core.monitoring.statistics import RECORD_COUNTER, RunStatistics, StreamCountsGetter

LOG_INTERVAL_SECONDS = 30

_FRACTION_DIGITS = 6


@contextmanager
def log_progress(
    statistics: RunStatistics,
    get_counts: StreamCountsGetter,
    logger: logging.Logger,
    interval_seconds: float = LOG_INTERVAL_SECONDS,
) -> Iterator[None]:
    """Log the progress of the block at intervals, and a summary when the block ends.

    Args:
        statistics: The request counts and the times.
        get_counts: Returns the current counters. It is called from a background thread.
        logger: The plugin's logger.
        interval_seconds: The time between two progress messages.
    """
    progress_log = _ProgressLog(statistics, get_counts, logger)
    has_succeeded = False
    try:
        with call_periodically(progress_log.log_interval, interval_seconds):
            yield
        has_succeeded = True
    finally:
        progress_log.log_end(has_succeeded=has_succeeded)


class _StreamSample(NamedTuple):
    """The cumulative measurements of a stream at one time."""

    record_count: int = 0
    request_count: int = 0
    response_count: int = 0
    latency_seconds: float = 0


class _ProgressLog:
    """As in the SDK, each counter metric is the increase since the stream's previous one, so their sum is the total."""

    def __init__(self, statistics: RunStatistics, get_counts: StreamCountsGetter, logger: logging.Logger) -> None:
        self._statistics = statistics
        self._get_counts = get_counts
        self._logger = logger
        self._logged_samples: dict[str, _StreamSample] = {}

    def log_interval(self) -> None:
        """Log the totals, and the counters and metrics of each stream that has progressed since the last call."""
        counts = self._get_counts()
        totals = format_totals(counts, self._statistics)
        self._logger.info("Progress: %s. %s", totals, format_bottleneck(self._statistics))
        for stream_name, counters in counts.items():
            sample = self._sample_stream(stream_name, counters)
            if sample != self._logged_samples.get(stream_name, _StreamSample()):
                self._logger.info("%s: %s so far", stream_name, _format_counters(counters, sample.request_count))
                self._log_stream_metrics(stream_name, sample)

    def log_end(self, *, has_succeeded: bool) -> None:
        """Log the remaining metrics, the durations and the summary."""
        statistics = self._statistics
        counts = self._get_counts()
        run_status = Status.SUCCEEDED if has_succeeded else Status.FAILED
        for stream_name, counters in counts.items():
            self._log_stream_metrics(stream_name, self._sample_stream(stream_name, counters))
            if metrics := statistics.request_metrics.get(stream_name):
                status = run_status
                if statistics.stream_errors:  # The other streams have finished.
                    status = Status.FAILED if stream_name in statistics.stream_errors else Status.SUCCEEDED
                _log_timer(Metric.SYNC_DURATION, metrics.active_seconds, {Tag.STREAM: stream_name, Tag.STATUS: status})
        _log_timer(Metric.JOB_DURATION, statistics.duration_seconds, {Tag.STATUS: run_status})
        if has_succeeded or statistics.request_count:
            self._logger.info("Total: %s. %s", format_totals(counts, statistics), format_bottleneck(statistics))

    def _sample_stream(self, stream_name: str, counters: Mapping[str, int]) -> _StreamSample:
        sample = _StreamSample(counters[RECORD_COUNTER], self._statistics.request_counts[stream_name])
        metrics = self._statistics.request_metrics.get(stream_name)
        if metrics is None:
            return sample
        return sample._replace(response_count=metrics.latencies.count, latency_seconds=metrics.latencies.total_seconds)

    def _log_stream_metrics(self, stream_name: str, sample: _StreamSample) -> None:
        previous = self._logged_samples.get(stream_name, _StreamSample())
        self._logged_samples[stream_name] = sample
        request_tags: dict[str, Any] = {Tag.STREAM: stream_name, Tag.ENDPOINT: stream_name}
        _log_counter(Metric.RECORD_COUNT, sample.record_count - previous.record_count, {Tag.STREAM: stream_name})
        _log_counter(Metric.HTTP_REQUEST_COUNT, sample.request_count - previous.request_count, request_tags)
        if response_count := sample.response_count - previous.response_count:
            mean_seconds = (sample.latency_seconds - previous.latency_seconds) / response_count
            _log_timer(Metric.HTTP_REQUEST_DURATION, mean_seconds, request_tags | {"response_count": response_count})


def _format_counters(counters: Mapping[str, int], request_count: int) -> str:
    other_counts = [f"{count:,} {name}" for name, count in counters.items() if count and name != RECORD_COUNTER]
    records = pluralize(counters[RECORD_COUNTER], "record")
    return ", ".join([records, *other_counts, pluralize(request_count, "request")])


def _log_counter(metric: Metric, count: int, tags: dict[str, Any]) -> None:
    log(get_metrics_logger(), Point("counter", metric, count, tags | {Tag.PID: os.getpid()}))


def _log_timer(metric: Metric, seconds: float, tags: dict[str, Any]) -> None:
    log(get_metrics_logger(), Point("timer", metric, round(seconds, _FRACTION_DIGITS), tags | {Tag.PID: os.getpid()}))
