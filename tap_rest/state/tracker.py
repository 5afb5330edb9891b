"""Tracks the records of one time window, and decides how far its bookmarks can advance."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from rest_core.errors import RestError
from rest_core.helpers.datetimes import get_current_time
from rest_core.helpers.json import Record, get_field_values
from tap_rest.config.stream import StreamConfig
from tap_rest.pagination.data_loss import DataLossRisk
from tap_rest.state.bookmark import Bookmark
from tap_rest.state.key_comparator import ReplicationKeyComparator, SortKey
from tap_rest.state.watermark import KeyedRecords, Watermark
from tap_rest.state.windows import TimeWindow
lazy from tap_rest.state.page_drift import PageDriftDetector
lazy from tap_rest.state.sorted_progress import SortedProgress

MAX_CLOCK_SKEW_SECONDS = 60


class IncrementalTracker:
    """The incremental replication logic for one window of one partition. It sends no requests.

    Attributes:
        uses_numeric_pagination: Whether the stream paginates by page number or offset.
        can_restart: Whether the query may be restarted with a later `since`,
            to avoid page drift or to get past a result cap.
        data_loss_risks: The evidence so far that the sync skipped records.
        next_token: The change token to store for the next run, if there is one.
    """

    def __init__(self, stream: StreamConfig, comparator: ReplicationKeyComparator, window: TimeWindow) -> None:
        self._stream = stream
        self._comparator = comparator
        self._window = window
        self._replication_column = stream.replication_column
        self._has_result_cap = stream.pagination.restart_after is not None
        self._watermark = Watermark(comparator, window.upper_bound)
        self.data_loss_risks: set[DataLossRisk] = set()
        self.next_token: Any = None
        self.uses_numeric_pagination = stream.pagination.type in ("page", "offset")

        needs_restarts = self.uses_numeric_pagination or self._has_result_cap
        self.can_restart = needs_restarts and stream.incremental.sorted and stream.request_uses_since

        self._requested_since = None
        if stream.request_uses_since:
            self._requested_since = comparator.formatter.truncate_to_resolution(window.since)

        self._drift_detector = None
        # Within one query, `CompletenessVerifier` detects drift. With restarts, a record may return in a later one.
        if needs_restarts and stream.key_columns and self._replication_column:
            self._drift_detector = PageDriftDetector(stream.key_columns, self._replication_column)

        self._sorted_progress = None
        if stream.incremental.sorted:
            self._sorted_progress = SortedProgress(comparator, window.since, can_restart=self.can_restart)

    @property
    def warning_message(self) -> str | None:
        """The reason why `finalize_bookmark` returned False, or None if that is expected."""
        if self._sorted_progress and self.data_loss_risks == {DataLossRisk.MAX_PAGES_REACHED}:
            return None
        reasons = " and ".join(sorted(risk.value for risk in self.data_loss_risks))
        return f"Bookmark not advanced: {reasons}. The next run syncs this range again."

    def process_records(
        self, records: list[Record], dropped_records: list[Record], *, is_later_page: bool
    ) -> KeyedRecords:
        """Update the watermark, and remove the duplicates caused by a query restart or an adjacent window.

        Args:
            records: One chunk of transformed records.
            dropped_records: The records of the same chunk that `where` removed.
            is_later_page: Whether the chunk is from a page after the first page of its query.

        Raises:
            RestError: A replication key value is invalid or out of order.
        """
        if self.uses_numeric_pagination:
            self._detect_page_drift(records, is_later_page=is_later_page)

        if not self._replication_column:
            if self._stream.key_columns:
                records = self._window.deduplicate_records(records)
            return KeyedRecords(records, [], [])

        chunk = self._to_keyed_records(records)
        if self._sorted_progress:
            chunk = self._sorted_progress.process_records(chunk)
        resolution_seconds = self._stream.incremental.resolution_seconds
        chunk = self._window.deduplicate_keyed_records(chunk, self._comparator, resolution_seconds)
        if dropped_records:
            self._observe_dropped_records(dropped_records, is_entire_chunk=not records)
        self._watermark.update_max_value(chunk)
        self._watermark.update_boundary_hashes(chunk, self._get_next_start_key())
        return chunk

    def process_reread_records(self, records: list[Record]) -> KeyedRecords:
        """Prepare the records that a second pass recovered. They are out of order, and do not move the watermark."""
        if not self._replication_column:
            return KeyedRecords(self._window.deduplicate_records(records), [], [])
        resolution_seconds = self._stream.incremental.resolution_seconds
        chunk = self._to_keyed_records(records)
        return self._window.deduplicate_keyed_records(chunk, self._comparator, resolution_seconds)

    def detect_shift_across_restarts(self, records: list[Record]) -> None:
        """Check the records of a page that a link or a cursor with an offset in it requested."""
        if not self._drift_detector or self.uses_numeric_pagination:
            return
        if self._drift_detector.detect_modification(records):
            self.data_loss_risks.add(DataLossRisk.PAGES_SHIFTED)

    def filter_new_records(self, chunk: KeyedRecords, bookmark: Bookmark) -> list[Record]:
        """Return the records of `chunk` that the consumer with `bookmark` has not received in an earlier run."""
        return bookmark.filter_new_records(chunk, self._requested_since)

    def filter_by_start_date(self, chunk: KeyedRecords, start_date: Any) -> list[Record]:
        """Return the records for a consumer without a bookmark.

        Records before `start_date` are removed only if the request has no `since` to filter them.
        """
        if not self._replication_column or self._stream.request_uses_since:
            return chunk.records
        start_key = self._comparator.get_bound_sort_key(start_date)
        if start_key is None:
            return chunk.records
        return [
            record
            for record, sort_key in zip(chunk.records, chunk.sort_keys, strict=True)
            if sort_key is None or sort_key >= start_key
        ]

    def get_modified_during_sync_range(self, started_at: datetime) -> tuple[Any, Any] | None:
        """Return the `since` and `until` of a query for the records that were modified after `started_at`.

        A modified record leaves a range that has an `until`. It is not received
        again, so the page drift that it causes is visible only in a total.

        Returns:
            The range, or None if the extra query is unnecessary or not possible.
        """
        stream = self._stream
        if not self._drift_detector or not self._watermark.boundary_hashes or self.data_loss_risks:
            return None
        if not (stream.request_uses_since and stream.request_uses("until")):
            return None
        if not self.uses_numeric_pagination or stream.pagination.total or stream.before or stream.incremental.end:
            return None

        resolution_seconds = stream.incremental.resolution_seconds
        range_start = started_at - timedelta(seconds=max(resolution_seconds, MAX_CLOCK_SKEW_SECONDS))
        range_end = get_current_time() + timedelta(seconds=resolution_seconds)
        clock_offset = timedelta(seconds=self._comparator.server_clock.offset_seconds)
        range_start = min(range_start, range_start + clock_offset)
        range_end = max(range_end, range_end + clock_offset)
        formatter = self._comparator.formatter
        since = formatter.format_like(self._window.until, range_start)
        until = formatter.format_like(self._window.until, range_end, round_up=True)
        return since, until

    def observe_modified_records(self, records: list[Record]) -> None:
        """Check the result of the query for `get_modified_during_sync_range` for records that this sync received."""
        if self._drift_detector and self._drift_detector.detect_modification(records):
            self.data_loss_risks.add(DataLossRisk.RECORD_MODIFIED)

    def restart_query(self) -> Any:
        """Prepare for a new query and return its `since`, or return None if a restart would make no progress."""
        if not self._sorted_progress:
            return None
        return self._sorted_progress.restart_query()

    def get_since_after_max_value(self) -> Any:
        """Return a `since` that excludes every record so far, or None if the key type has no next value."""
        if not self._sorted_progress or self._comparator.key_type not in ("time", "number"):
            return None
        increment_seconds = max(self._stream.incremental.resolution_seconds, 1)
        return self._comparator.formatter.subtract_seconds(self._sorted_progress.max_value, -increment_seconds)

    def raise_if_capped(self, later_records: list[Record]) -> None:
        """Fail if the query for `get_since_after_max_value` shows that a result cap ended the sync.

        Records within `incremental.settle` are ignored, because they may have been created after the sync.
        """
        assert self._sorted_progress
        max_sort_key = self._comparator.get_bound_sort_key(self._sorted_progress.max_value)
        for sort_key, value in self._to_keyed_records(later_records).get_key_values():
            if sort_key > max_sort_key and self._comparator.is_past_settle_period(sort_key, value):
                raise self.build_result_cap_error()

    def build_result_cap_error(self) -> RestError:
        """Build the error for a result cap that a query restart cannot get past."""
        assert self._sorted_progress
        return RestError(
            f"Result cap reached: the records up to {self._sorted_progress.max_value} have too few distinct "
            "replication key values for `pagination.restart_after` to get past the API's cap. Narrow the query, "
            "for example with `for_each`, or increase `restart_after` if the cap is higher."
        )

    def save_checkpoint(self, bookmark: Bookmark) -> None:
        """Advance `bookmark` in a sorted sync, after the records of a page are written.

        With `incremental.window`, a bookmark advances only at the end of a window.
        """
        if DataLossRisk.PAGES_SHIFTED in self.data_loss_risks:
            self.rollback_checkpoints(bookmark)
        elif self._sorted_progress and self._window.index is None:
            bookmark.save(self._watermark, complete_through=self._sorted_progress.complete_through)

    def rollback_checkpoints(self, bookmark: Bookmark) -> None:
        """Undo every `save_checkpoint` of this run."""
        if self._sorted_progress and self._window.index is None:
            bookmark.rollback()

    def finalize_bookmark(self, bookmark: Bookmark) -> bool:
        """Advance `bookmark` at the end of the window, as far as is safe.

        Returns:
            Whether it reached the end of the window, so that later windows may advance it further.
        """
        risks = self.data_loss_risks
        bookmark.watermark.merge(self._watermark)
        if bookmark.can_advance(risks):
            bookmark.save(bookmark.watermark, token=self.next_token)
            return True

        if self._sorted_progress and risks == {DataLossRisk.MAX_PAGES_REACHED}:
            bookmark.save_at_max_pages(bookmark.watermark, self._sorted_progress.second_max_value)
        elif risks & {DataLossRisk.BELOW_TOTAL, DataLossRisk.TOTAL_DECREASED, DataLossRisk.PAGES_SHIFTED}:
            self.rollback_checkpoints(bookmark)  # The records could be missing from any page.
        return False

    def _to_keyed_records(self, records: list[Record]) -> KeyedRecords:
        values = get_field_values(records, self._replication_column or "")
        return KeyedRecords(records, values, self._comparator.get_sort_keys(values))

    def _detect_page_drift(self, records: list[Record], *, is_later_page: bool) -> None:
        sorted_progress = self._sorted_progress
        if sorted_progress and is_later_page and records:
            sorted_progress.may_have_drifted = True

        if not self._drift_detector or not self._drift_detector.detect_modification(records):
            return
        # A sorted sync that has received only the first page of each query cannot have skipped a record.
        if not sorted_progress or sorted_progress.may_have_drifted:
            self.data_loss_risks.add(DataLossRisk.RECORD_MODIFIED)

    def _observe_dropped_records(self, dropped_records: list[Record], *, is_entire_chunk: bool) -> None:
        """Let the records that `where` removed advance the bookmark, and move a sorted sync past a result cap.

        Their errors are ignored, because `where` may exist to remove records with invalid values.
        """
        is_needed_for_restart = is_entire_chunk and self._has_result_cap
        if not self._comparator.key_type and not is_needed_for_restart:
            return
        with suppress(RestError):
            dropped_chunk = self._to_keyed_records(dropped_records)
            self._watermark.update_max_value(dropped_chunk)
            if self._sorted_progress and is_needed_for_restart:
                self._sorted_progress.observe_dropped_records(dropped_chunk)

    def _get_next_start_key(self) -> SortKey | None:
        """Return the sort key from which the next run would start if this one ended now, or None for the beginning."""
        max_value = self._watermark.max_value
        if max_value is None:
            return None
        if not self._sorted_progress:
            return max_value.sort_key
        complete_through_key = self._comparator.get_bound_sort_key(self._sorted_progress.complete_through)
        if complete_through_key is None:
            return None
        return min(complete_through_key, max_value.sort_key)
