"""Splits the time range of a sync into windows, and deduplicates the records on their boundaries."""

import itertools
from collections import Counter
from collections.abc import Iterator
from datetime import MAXYEAR, datetime, timedelta, tzinfo
from typing import Any

from msgspec import Struct

from rest_core.errors import RestError
from rest_core.helpers.json import Record, compute_fingerprint
from tap_rest.config.partitions import MONTHS_PER_YEAR, IncrementalConfig
from tap_rest.state.key_comparator import ReplicationKeyComparator, SortKey
from tap_rest.state.key_formatter import SECONDS_PER_DAY, ReplicationKeyFormatter
from tap_rest.state.watermark import KeyedRecords

DEFAULT_FORMAT_EXAMPLE = "1970-01-01T00:00:00Z"


class WindowBoundary:
    """One window's side of the boundary that it shares with an adjacent window.

    An API may treat either end of a range as inclusive, so both windows can
    receive the same record. The window that receives it first emits it.

    Attributes:
        local_hashes: The hashes of the boundary records that this window has received.
        adjacent_hashes: The same for the adjacent window.
    """

    def __init__(self, local_hashes: Counter[str], adjacent_hashes: Counter[str]) -> None:
        self.local_hashes = local_hashes
        self.adjacent_hashes = adjacent_hashes

    def create_opposite_side(self) -> WindowBoundary:
        """Create the adjacent window's side, which shares both counters with this one."""
        return WindowBoundary(local_hashes=self.adjacent_hashes, adjacent_hashes=self.local_hashes)

    def detect_duplicate(self, record: Record) -> bool:
        """Count `record` for this window, and return whether the adjacent window has already emitted it."""
        record_hash = compute_fingerprint(record)
        self.local_hashes[record_hash] += 1
        return self.local_hashes[record_hash] <= self.adjacent_hashes[record_hash]


class TimeWindow(Struct):
    """The time range of one query.

    Attributes:
        since: The start, before `ReplicationKeyFormatter.format_for_request` is applied.
        until: The end, in the same form.
        upper_bound: The largest value that may become the bookmark, if there is a limit.
        index: The number of the window, or None without `incremental.window`.
            With sharding it is counted from `start_date`, so that all shards agree on it.
        lower_boundary: The boundary with the previous window, if this process syncs that window.
        upper_boundary: The boundary with the next window, if there is one.
        overlap_range: With sharding, the `since` and `until` of the start of the next
            window. The records in that range are left to the next window's shard.
        is_half: Whether it results from splitting a window, whose `index` it shares.
    """

    since: Any
    until: Any
    upper_bound: Any = None
    index: int | None = None
    lower_boundary: WindowBoundary | None = None
    upper_boundary: WindowBoundary | None = None
    overlap_range: tuple[Any, Any] | None = None
    is_half: bool = False

    def deduplicate_keyed_records(
        self, chunk: KeyedRecords, comparator: ReplicationKeyComparator, resolution_seconds: float
    ) -> KeyedRecords:
        """Remove the records that an adjacent window has emitted. Only records near a boundary are hashed."""
        lower_boundary = self.lower_boundary
        upper_boundary = self.upper_boundary
        if lower_boundary is None and upper_boundary is None:
            return chunk

        until_key = comparator.get_bound_sort_key(self.until)
        interior_start_key = None  # The previous window cannot receive a record at or above this key.
        if since_timestamp := comparator.formatter.to_timestamp(self.since):
            interior_start_key = comparator.get_bound_sort_key(since_timestamp + timedelta(seconds=resolution_seconds))

        def is_new(record: Record, sort_key: SortKey) -> bool:
            is_duplicate = False  # Both boundaries must count the record, so there is no early return.
            if lower_boundary and (interior_start_key is None or sort_key < interior_start_key):
                is_duplicate |= lower_boundary.detect_duplicate(record)
            if upper_boundary and (until_key is None or sort_key >= until_key):
                is_duplicate |= upper_boundary.detect_duplicate(record)
            return not is_duplicate

        new_indexes = [
            index
            for index, (record, sort_key) in enumerate(zip(chunk.records, chunk.sort_keys, strict=True))
            if sort_key is None or is_new(record, sort_key)
        ]
        return chunk.select_indexes(new_indexes)

    def deduplicate_records(self, records: list[Record]) -> list[Record]:
        """Remove the records that an adjacent window has emitted, in a stream without a replication key.

        Any record could be on a boundary, so all are hashed.
        """
        boundaries = [boundary for boundary in (self.lower_boundary, self.upper_boundary) if boundary]
        if not boundaries:
            return records

        new_records = []
        for record in records:
            is_duplicate = False
            for boundary in boundaries:
                is_duplicate |= boundary.detect_duplicate(record)
            if not is_duplicate:
                new_records.append(record)
        return new_records

    def register_overlap_records(self, records: list[Record]) -> None:
        """Mark the records of `overlap_range` as emitted by the next window."""
        assert self.upper_boundary
        self.upper_boundary.adjacent_hashes.update(map(compute_fingerprint, records))


def iter_time_windows(
    formatter: ReplicationKeyFormatter,
    config: IncrementalConfig,
    since: Any,
    start_date: Any,
    now: datetime,
    *,
    is_sharded: bool,
) -> Iterator[TimeWindow]:
    """Yield the windows from `since` to `incremental.end`, or a single one without `incremental.window`.

    Args:
        formatter: The stream's formatter.
        config: The stream's `incremental` settings.
        since: The start of the range: a bookmark or `start_date`, or None.
        start_date: The stream's `start_date`.
        now: The end of the range if `incremental.end` is not set.
        is_sharded: Whether the windows are distributed among shards. They are
            then aligned to `start_date`, and each gets an `overlap_range`,
            because separate processes cannot share a `WindowBoundary`.

    Raises:
        RestError: `incremental.window` is set but `since` is not a time.
    """
    start = formatter.to_timestamp(formatter.truncate_to_resolution(since))
    end = formatter.to_timestamp(config.end) or now
    format_example = since if start else DEFAULT_FORMAT_EXAMPLE
    final_until = config.end or formatter.format_like(format_example, end, round_up=True)
    if not config.window:
        yield TimeWindow(since, final_until, upper_bound=config.end)
        return
    if not start:
        raise RestError("`incremental.window` requires a start time. Set `start_date`.")
    if start > end:
        return

    if config.window_months:
        window_ends = _iter_calendar_window_ends(config.window_months, formatter.timezone, start, end)
    else:
        origin = start
        if is_sharded:
            origin = formatter.to_timestamp(formatter.truncate_to_resolution(start_date)) or start
        if config.window_seconds % SECONDS_PER_DAY == 0:
            # Whole days use wall-clock time in the stream's time zone, where a day can have 23 or 25 hours.
            origin = origin.astimezone(formatter.timezone)
        window_ends = _iter_window_ends(origin, timedelta(seconds=config.window_seconds), start, end)

    overlap_length = timedelta(seconds=max(config.resolution_seconds, 1))
    lower_boundary = None
    for index, window_end in window_ends:
        if window_end >= end:
            yield TimeWindow(since, final_until, upper_bound=config.end, index=index, lower_boundary=lower_boundary)
            return

        until = formatter.format_like(format_example, window_end)
        overlap_range = None
        if is_sharded:
            overlap_end = window_end + min(overlap_length, end - window_end)
            overlap_range = (until, formatter.format_like(format_example, overlap_end, round_up=True))

        upper_boundary = WindowBoundary(Counter(), Counter())
        yield TimeWindow(
            since,
            formatter.format_like(format_example, window_end - timedelta(seconds=config.gap)) if config.gap else until,
            upper_bound=until,
            index=index,
            lower_boundary=lower_boundary,
            upper_boundary=upper_boundary,
            overlap_range=overlap_range,
        )
        since = until
        if not is_sharded:
            lower_boundary = upper_boundary.create_opposite_side()


def _iter_calendar_window_ends(
    month_count: int, timezone: tzinfo, start: datetime, end: datetime
) -> Iterator[tuple[int, datetime]]:
    """Like `_iter_window_ends`, for windows that end at local midnight on the first day of a month.

    Windows are counted from January of the year 0, so their indexes do not depend on `start`.
    """
    local_start = start.astimezone(timezone) if start.year > 1 else start  # The conversion could underflow.
    first_index = (local_start.year * MONTHS_PER_YEAR + local_start.month - 1) // month_count
    for index in itertools.count(first_index):
        year, month_index = divmod((index + 1) * month_count, MONTHS_PER_YEAR)
        if year > MAXYEAR:
            yield index, end
        else:
            yield index, datetime(year, month_index + 1, 1, tzinfo=timezone)


def _iter_window_ends(
    origin: datetime, window_length: timedelta, start: datetime, end: datetime
) -> Iterator[tuple[int, datetime]]:
    """Yield the index and end time of the window that contains `start`, and of every later window.

    The sequence is infinite, and the caller stops at `end`.
    """
    first_index = (start.astimezone(origin.tzinfo) - origin) // window_length
    for index in itertools.count(first_index):
        try:
            window_end = origin + (index + 1) * window_length
        except OverflowError:  # `datetime` ends with the year 9999.
            window_end = end
        yield index, window_end
