"""The lines that summarize a run, which the terminal display and the log share."""

from rest_core.console.logging import pluralize
from rest_core.monitoring.bottleneck import Bottleneck, find_bottleneck
from rest_core.monitoring.statistics import RECORD_COUNTER, RunStatistics, StreamCounts

_BOTTLENECK_LABELS = {
    Bottleneck.PIPE: "the other side of the pipe",
    Bottleneck.RATE_LIMIT: "a rate limit",
    Bottleneck.BACKOFF: "retry backoff",
    Bottleneck.CPU: "the CPU",
    Bottleneck.API: "the API",
}


def count_records(counts: StreamCounts) -> int:
    """Return the number of records in all streams."""
    return sum(counters[RECORD_COUNTER] for counters in counts.values())


def format_totals(counts: StreamCounts, statistics: RunStatistics) -> str:
    """Format the total numbers of records and requests, and the elapsed time."""
    records = pluralize(count_records(counts), "record")
    requests = pluralize(statistics.request_count, "request")
    return f"{records}, {requests}, {format_duration(statistics.duration_seconds)}"


def format_bottleneck(statistics: RunStatistics) -> str:
    """Format what has limited the speed of the run, and for how long."""
    seconds_by_activity = statistics.measure_activities()
    duration_seconds = statistics.duration_seconds
    bottleneck = find_bottleneck(seconds_by_activity, duration_seconds)
    seconds = min(seconds_by_activity[bottleneck], duration_seconds)  # The CPU time of several threads adds up.
    details = f"{format_duration(seconds)} of {format_duration(duration_seconds)}"
    median_seconds = statistics.request_metrics.total.latencies.compute_percentile(50)
    if bottleneck is Bottleneck.API and median_seconds is not None:
        details += f", median latency {median_seconds * 1000:,.0f} ms"
    return f"Bottleneck: {_BOTTLENECK_LABELS[bottleneck]} ({details})"


def format_duration(seconds: float) -> str:
    """Format a duration, as in `1.5 s` and `2 m 05 s`."""
    minutes, remaining_seconds = divmod(round(seconds), 60)
    if minutes:
        return f"{minutes} m {remaining_seconds:02} s"
    return f"{seconds:.1f} s"
