"""`summary_file`: the JSON report of a run."""

import json
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import StrEnum
from typing import Any

from rest_core.errors import ConfigError, RestError
from rest_core.helpers.files import commit_temporary_file, expand_user_path
from rest_core.helpers.loggers import get_masking_logger
from rest_core.helpers.masking import mask_text
from rest_core.http.metrics import ClientMetrics, RequestMetrics
from rest_core.monitoring.bottleneck import find_bottleneck
from rest_core.monitoring.statistics import RunStatistics

logger = get_masking_logger(__name__)

_PERCENTILES = {"p50": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}
_FRACTION_DIGITS = 6


class RunStatus(StrEnum):
    """The `status` in the report. A run that was killed stays `RUNNING`."""

    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


class SummaryFile:
    """A context manager that writes the report when a run starts, and again when it ends.

    The first report proves that the path is writable, and keeps a killed run from leaving an earlier run's status.

    Raises:
        ConfigError: On entry, if the file cannot be written.
        RestError: On exit, if the file cannot be written and the run has not failed otherwise.
    """

    def __init__(self, path: str, plugin_name: str, statistics: RunStatistics) -> None:
        self._path = expand_user_path(path, "summary_file").absolute()
        self._plugin_name = plugin_name
        self._statistics = statistics

    def __enter__(self) -> None:
        self._write_report(RunStatus.RUNNING, None, ConfigError)

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self._write_report(RunStatus.SUCCEEDED, None, RestError)
        else:
            self.write_failure(error)

    def write_failure(self, error: BaseException) -> None:
        """Report that `error` has ended the run. A write error is only logged, so that it does not hide `error`."""
        status = RunStatus.FAILED if isinstance(error, Exception) else RunStatus.INTERRUPTED
        try:
            self._write_report(status, error, RestError)
        except RestError as write_error:
            logger.error("%s", write_error)

    def _write_report(self, status: RunStatus, error: BaseException | None, error_class: type[RestError]) -> None:
        report = {"plugin": self._plugin_name, "status": status, "error": _format_error(error)}
        report |= describe_run(self._statistics)
        try:
            self._replace_content(json.dumps(report, indent=2).encode() + b"\n")
        except (OSError, ValueError) as write_error:
            reason = getattr(write_error, "strerror", None) or write_error
            raise error_class(f"summary_file: cannot write to {self._path}: {reason}") from write_error

    def _replace_content(self, content: bytes) -> None:
        if self._path.exists() and not self._path.is_file():
            raise ValueError("it is not a regular file")
        destination = self._path.resolve()  # A symbolic link is preserved.
        destination.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = destination.with_name(f".summary-{uuid.uuid4().hex}.tmp")
        try:
            with temporary_path.open("xb") as file:
                file.write(content)
                commit_temporary_file(file, temporary_path, destination)
        finally:
            with suppress(OSError):
                temporary_path.unlink()


@contextmanager
def report_setup_failure(raw_path: object, plugin_name: str) -> Iterator[None]:
    """Write the report if the block, which validates the config and the input files, fails.

    Args:
        raw_path: The unvalidated `summary_file` setting. A template is ignored, because it needs a valid config.
        plugin_name: The name of the command.
    """
    statistics = RunStatistics(Counter(), ClientMetrics())
    try:
        yield
    except BaseException as error:
        if isinstance(raw_path, str) and "{" not in raw_path:
            SummaryFile(raw_path, plugin_name, statistics).write_failure(error)
        raise


def describe_run(statistics: RunStatistics) -> dict[str, Any]:
    """Return the report's measurements: those of the whole run, of each stream, and of the other endpoints."""
    stream_counts = statistics.get_stream_counts()
    other_names = sorted(dict(statistics.request_counts).keys() - stream_counts.keys())
    seconds_by_activity = statistics.measure_activities()
    duration_seconds = statistics.duration_seconds
    return {
        "started_at": statistics.started_at.isoformat(),
        "duration_seconds": round(duration_seconds, _FRACTION_DIGITS),
        "bottleneck": find_bottleneck(seconds_by_activity, duration_seconds),
        **_describe_requests(statistics.request_count, statistics.request_metrics.total),
        **{f"{name}_seconds": round(seconds, _FRACTION_DIGITS) for name, seconds in seconds_by_activity.items()},
        "streams": {name: _describe_stream(name, counters, statistics) for name, counters in stream_counts.items()},
        "other_endpoints": {name: _describe_endpoint(name, statistics) for name in other_names},
    }


def _describe_stream(name: str, counters: Mapping[str, int], statistics: RunStatistics) -> dict[str, Any]:
    return {
        **counters,
        **_describe_endpoint(name, statistics),
        "pipe_seconds": round(statistics.pipe_timer.get_stream_seconds(name), _FRACTION_DIGITS),
        "error": _format_error(statistics.stream_errors.get(name)),
    }


def _describe_endpoint(name: str, statistics: RunStatistics) -> dict[str, Any]:
    metrics = statistics.request_metrics.get(name) or RequestMetrics()
    return _describe_requests(statistics.request_counts[name], metrics)


def _describe_requests(request_count: int, metrics: RequestMetrics) -> dict[str, Any]:
    latencies = {}
    for name, percent in _PERCENTILES.items():
        seconds = metrics.latencies.compute_percentile(percent)
        latencies[name] = None if seconds is None else round(seconds, _FRACTION_DIGITS)
    return {
        "requests": request_count,
        "retries": metrics.retry_count,
        "latency_seconds": latencies,
        "api_seconds": round(metrics.api_timer.seconds, _FRACTION_DIGITS),
        "rate_limit_seconds": round(metrics.rate_limit_timer.seconds, _FRACTION_DIGITS),
        "backoff_seconds": round(metrics.backoff_timer.seconds, _FRACTION_DIGITS),
    }


def _format_error(error: BaseException | None) -> str | None:
    if error is None:
        return None
    return mask_text(str(error) or type(error).__name__)
