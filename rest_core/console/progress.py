"""The live progress display and the final summary, which are shown if stderr is a terminal."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
lazy import fcntl

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rest_core.console.logging import ERASE_BELOW, replace_control_characters
from rest_core.console.run_summary import count_records, format_bottleneck, format_duration, format_totals
from rest_core.helpers.threads import call_periodically
from rest_core.monitoring.statistics import RECORD_COUNTER, RunStatistics, StreamCounts, StreamCountsGetter

_REFRESH_INTERVAL_SECONDS = 0.25
_MIN_ACTIVE_SECONDS = 0.001
_RESERVED_LINE_COUNT = 6  # Terminal lines for the header, the totals and log messages.


@contextmanager
def show_progress(statistics: RunStatistics, get_counts: StreamCountsGetter, *, live: bool) -> Iterator[None]:
    """Show the progress of the block on stderr, and a summary when the block ends.

    Args:
        statistics: The request counts and the times.
        get_counts: Returns the current counters. It is called from a background thread.
        live: Whether to draw the progress while the block runs. If false, only the summary is shown.
    """
    progress = ProgressTable(statistics, get_counts)
    console = Console(stderr=True, highlight=False)

    def refresh_display() -> None:
        # Building the table samples the counters, which the summary's rates need even if `live` is false.
        table = progress.build_table(max_streams=max(console.height - _RESERVED_LINE_COUNT, 1))
        if live and table.row_count and _try_lock_terminal():
            _draw_below_cursor(_render_display(console, table, format_totals(get_counts(), statistics)))

    has_succeeded = False
    try:
        with call_periodically(refresh_display, _REFRESH_INTERVAL_SECONDS):
            yield
        has_succeeded = True
    finally:
        table = progress.build_table()
        summary = ""
        # After a failure with no records, a table of zeros would only distract from the error.
        if table.row_count and (has_succeeded or count_records(get_counts())):
            totals = f"{format_totals(get_counts(), statistics)}\n{format_bottleneck(statistics)}"
            summary = _render_display(console, table, totals)
        _write_to_stderr(ERASE_BELOW + summary)


class ProgressTable:
    """Samples the counters of the streams and formats them as a table."""

    def __init__(self, statistics: RunStatistics, get_counts: StreamCountsGetter) -> None:
        self._statistics = statistics
        self._get_counts = get_counts
        self._last_sample_time = time.monotonic()
        self._activities: dict[str, _StreamActivity] = {}

    def build_table(self, max_streams: int | None = None) -> Table:
        """Sample the counters and build a table of all streams, or of the `max_streams` most recently active."""
        counts = self._sample_counts()
        counter_names = _get_visible_counter_names(counts)
        table = Table(box=None, pad_edge=False, header_style="dim")
        table.add_column("stream", overflow="ellipsis", no_wrap=True, max_width=28)
        for heading in (*counter_names, "requests", "records/s", "waited"):
            table.add_column(heading, justify="right", min_width=8, no_wrap=True)
        for stream_name in self._select_streams(counts, max_streams):
            cells = self._format_cells(stream_name, counts[stream_name], counter_names)
            table.add_row(Text(replace_control_characters(stream_name)), *cells)
        return table

    def _sample_counts(self) -> StreamCounts:
        """Return the current counters, and update the activity of each stream whose counters have changed."""
        counts = self._get_counts()
        now = time.monotonic()
        for stream_name, counters in counts.items():
            counter_total = sum(counters.values()) + self._statistics.request_counts[stream_name]
            if not counter_total:
                continue
            activity = self._activities.setdefault(stream_name, _StreamActivity(self._last_sample_time, now))
            if counter_total != activity.counter_total:
                activity.last_change_time = now
                activity.counter_total = counter_total
        self._last_sample_time = now
        return counts

    def _select_streams(self, counts: StreamCounts, max_streams: int | None) -> list[str]:
        if max_streams is None:
            return list(counts)
        by_recency = sorted(self._activities, key=lambda name: self._activities[name].last_change_time, reverse=True)
        recent_names = set(by_recency[:max_streams])
        return [name for name in counts if name in recent_names]

    def _format_cells(self, stream_name: str, counters: Mapping[str, int], counter_names: list[str]) -> list[str]:
        records_per_second = 0.0
        if activity := self._activities.get(stream_name):
            records_per_second = counters[RECORD_COUNTER] / activity.active_seconds
        wait_seconds = 0.0
        if metrics := self._statistics.request_metrics.get(stream_name):
            wait_seconds = metrics.rate_limit_timer.seconds + metrics.backoff_timer.seconds
        return [
            *(f"{counters.get(name, 0):,}" for name in counter_names),
            f"{self._statistics.request_counts[stream_name]:,}",
            f"{records_per_second:,.0f}",
            format_duration(wait_seconds) if wait_seconds else "-",
        ]


@dataclass
class _StreamActivity:
    """The period in which a stream's counters changed. A rate over this period is constant once the stream ends."""

    start_time: float
    last_change_time: float
    counter_total: int = 0

    @property
    def active_seconds(self) -> float:
        return max(self.last_change_time - self.start_time, _MIN_ACTIVE_SECONDS)


def _get_visible_counter_names(counts: StreamCounts) -> list[str]:
    """Return `RECORD_COUNTER` and the counters that are nonzero for any stream."""
    names = [
        name for counters in counts.values() for name, count in counters.items() if count or name == RECORD_COUNTER
    ]
    return list(dict.fromkeys(names))


def _render_display(console: Console, table: Table, totals: str) -> str:
    """Render an empty line, the table and the totals."""
    with console.capture() as capture:
        console.print(table)
        console.print(totals, style="bold", no_wrap=True)
    return "\n" + capture.get()


def _draw_below_cursor(display: str) -> None:
    """Draw `display` and move the cursor back to its empty first line, where any process can write a log message.

    rich's `Live` erases upwards, so it would erase the messages of the other process in a pipeline.
    """
    line_count = len(display.splitlines())
    move_cursor_up = f"\x1b[{line_count}A"
    _write_to_stderr(ERASE_BELOW + display + move_cursor_up)


def _write_to_stderr(text: str) -> None:
    with suppress(OSError):  # A closed terminal must not fail the run.
        sys.stderr.write(text)
        sys.stderr.flush()


def _try_lock_terminal() -> bool:
    """Return whether this process may draw. In `tap-rest | target-rest`, the first caller has the lock until exit."""
    if sys.platform == "win32":
        return True
    try:
        fcntl.lockf(sys.stderr, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError, PermissionError:
        return False
    except OSError:
        pass  # This terminal does not support locks.
    return True
