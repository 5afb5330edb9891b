"""Decides whether a read is complete, and whether it is a snapshot. It sends no requests.

A read is complete if it received every record that exists. It is a snapshot if
this run also emitted all of them. Deletes rely on both, so any doubt is a `ReadGap`.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from enum import Enum
from http import HTTPStatus

from rest_core.formats.detection import DocumentFormat
from rest_core.helpers.collections import LIST_TYPES
from rest_core.helpers.json import Record
from rest_core.templates.template import uses_variable
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.page import Page
from tap_rest.pagination.controller import PaginationController
from tap_rest.pagination.data_loss import DataLossRisk
from tap_rest.pagination.empty_body import is_server_token
from tap_rest.pagination.end_reason import EndReason
from tap_rest.pagination.evidence import find_partial_result_evidence
from tap_rest.pagination.key_counter import KeyHashSet, compute_key_hashes, compute_record_hashes
from tap_rest.pagination.last_page import find_next_page_field

_AFTER_LAST_PAGE_STATUS_CODES = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.RANGE_NOT_SATISFIABLE)
_NO_CHILDREN_STATUS_CODES = (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)


class ReadGap(Enum):
    """A reason why a read is not a snapshot, most serious first. Each value is the explanation in the log."""

    FAILURE = "the read failed or was interrupted"
    SKIPPED_PARTITION = "`on_error` skipped a partition"
    ERROR_RESPONSE = "an `on_reply` rule accepted an error response or a partial result"
    MAX_PAGES = "`pagination.max_pages` was reached before the last page"
    STOPPED_EARLY = "`pagination` ended the read although the API indicated more records"
    BELOW_TOTAL = "fewer records were received than the API indicated"
    PAGES_SHIFTED = "records shifted between pages during the read"
    RESUMED = "the read resumed from the checkpoint of an earlier run"
    UNCONFIRMED_PAGES = "neither a total nor a second read confirmed the pages"
    UNCONFIRMED_TREE = "a second read of the `recursive` tree did not find the same records"
    MODIFIED_AFTER_UNTIL = "records were modified after `until`, during the read"
    FIXED_END = "`incremental.end` limits the read"
    SHARDED = "the stream is divided among shards"
    BOOKMARK = "the read started from a bookmark, token or delta link"
    CHANGED_PARENTS = "only the changed parent records were read"
    NO_RECORDS = "the stream has no records"


BOOKMARK_GAPS = frozenset({ReadGap.BOOKMARK, ReadGap.CHANGED_PARENTS})
# These follow from the config and the state, so they are expected and need no warning.
EXPECTED_GAPS = BOOKMARK_GAPS | {ReadGap.FIXED_END, ReadGap.SHARDED}

_GAPS_BY_RISK = {
    DataLossRisk.BELOW_TOTAL: ReadGap.BELOW_TOTAL,
    DataLossRisk.TOTAL_DECREASED: ReadGap.PAGES_SHIFTED,
    DataLossRisk.RECORD_MODIFIED: ReadGap.PAGES_SHIFTED,
    DataLossRisk.PAGES_SHIFTED: ReadGap.PAGES_SHIFTED,
    DataLossRisk.MAX_PAGES_REACHED: ReadGap.MAX_PAGES,
}


def get_main_gap(gaps: Collection[ReadGap]) -> ReadGap | None:
    """Return the most serious of `gaps`, or None if there is none."""
    return next((gap for gap in ReadGap if gap in gaps), None)


def can_miss_modified_records(stream: StreamConfig) -> bool:
    """Return whether a record leaves the requested time range if it is modified during the read."""
    return bool(stream.replication_key) and stream.request_uses("until")


def find_snapshot_gap(
    query_gaps: Collection[ReadGap], *, has_failed: bool, is_sharded: bool, record_count: int
) -> ReadGap | None:
    """Return why the finished read of a stream is not a snapshot, or None if it is one.

    Args:
        query_gaps: The gaps of all queries that the stream's records depend on, including those of its ancestors.
        has_failed: Whether the stream or an ancestor has failed.
        is_sharded: Whether the run is one of several shards.
        record_count: The number of records that the stream emitted.
    """
    gaps = set(query_gaps)
    if has_failed:
        gaps.add(ReadGap.FAILURE)
    if is_sharded:
        gaps.add(ReadGap.SHARDED)
    if not record_count:
        gaps.add(ReadGap.NO_RECORDS)
    return get_main_gap(gaps)


class QueryAudit:
    """Collects the evidence about one window of one partition, over all its passes and query restarts.

    Attributes:
        gaps: The reasons why the window may lack records. It is complete if there is none after `finish_window`.
        page_count: The number of responses, including one that only ended the query.
        has_numbered_pages: Whether there were several pages, between which records can shift without a trace.
        has_ambiguous_end: Whether a rule, or a body without a list, stood for "no records". A transient
            fault of the API can give the same response.
        is_confirmed_by_total: Whether a total that never changed equals the number of distinct records.
        has_parent: Whether the query is for a parent record, so that a 404 can mean that it has no children.
    """

    def __init__(self, stream: StreamConfig, *, collects_keys: bool) -> None:
        """Start the audit. `collects_keys` is required by `has_same_keys`, and costs time for each record."""
        self.gaps: set[ReadGap] = set()
        self.page_count = 0
        self.has_numbered_pages = False
        self.has_ambiguous_end = False
        self.is_confirmed_by_total = False
        self.has_parent = stream.parent is not None
        self._stream = stream
        self._key_hashes = KeyHashSet() if collects_keys else None
        self._has_total_changed = False
        self._has_later_page = False

    @property
    def needs_confirmation(self) -> bool:
        """Whether only a second read can show that the window is complete."""
        may_lack_records = self.has_numbered_pages or self.has_ambiguous_end
        return may_lack_records and not self.is_confirmed_by_total and not self.gaps

    @property
    def can_hide_live_record(self) -> bool:
        """Whether a concurrent write or a transient fault could have hidden a record, even if a total is met.

        The pages of a stream with a replication key may be sorted by it, so that a modified record passes a cursor.
        """
        is_sorted_by_modification = bool(self._stream.replication_key) and self.page_count > 1
        can_leave_range = can_miss_modified_records(self._stream) or bool(self._stream.incremental.end)
        return self.has_numbered_pages or self.has_ambiguous_end or is_sorted_by_modification or can_leave_range

    def observe_page(self, page: Page, controller: PaginationController) -> None:
        """Check a page that was just fetched."""
        self._observe_response(page.response.status_code, controller)
        if not page.record_count and _lacks_record_list(page):
            self.has_ambiguous_end = True
        if page.response.rule_action and find_partial_result_evidence(page):
            self.gaps.add(ReadGap.ERROR_RESPONSE)

    def observe_stop(self, page: Page, controller: PaginationController) -> None:
        """Check whether a setting has ended the query too early, after `controller` has advanced past `page`."""
        self._has_total_changed |= controller.totals.has_changed
        is_stopped_by_setting = controller.end_reason in (EndReason.STOP_WHEN, EndReason.SINGLE_PAGE)
        if is_stopped_by_setting and self._indicates_more_records(page, controller):
            self.gaps.add(ReadGap.STOPPED_EARLY)

    def observe_end_response(self, status_code: int, controller: PaginationController) -> None:
        """Check a response that ended the query without being a page."""
        self.has_ambiguous_end |= status_code != HTTPStatus.NO_CONTENT
        self._observe_response(status_code, controller)

    def observe_records(self, records: list[Record], *, is_recovered: bool = False) -> None:
        """Add one chunk. `is_recovered` is true for the records that only a later pass received."""
        if is_recovered and records:
            self.gaps.add(ReadGap.PAGES_SHIFTED)
        if self._key_hashes is not None:
            self._key_hashes.add_hashes(_compute_identity_hashes(records, self._stream.key_columns))

    def finish_window(
        self, controller: PaginationController, risks: Collection[DataLossRisk], *, has_repeated_keys: bool
    ) -> None:
        """Evaluate the window.

        Args:
            controller: The finished controller of its last query.
            risks: The reasons not to advance a bookmark past the window.
            has_repeated_keys: Whether the last pass received a key more than once.
        """
        self.gaps.update(_GAPS_BY_RISK[risk] for risk in risks)
        self.has_numbered_pages = controller.is_positional and self._has_later_page
        is_single_pass = self.page_count <= controller.position.page_count + 1
        is_stable = is_single_pass and not self._has_total_changed and not has_repeated_keys
        self.is_confirmed_by_total = is_stable and controller.totals.is_record_total_exact(controller.position)

    def observe_pass(self, controller: PaginationController) -> None:
        """Check a finished pass, which another may follow."""
        if controller.is_positional and controller.totals.has_decreased:
            self.gaps.add(ReadGap.PAGES_SHIFTED)

    def has_same_keys(self, other: QueryAudit) -> bool:
        """Return whether both reads received the same records, so that nothing can have shifted in either."""
        assert self._key_hashes is not None
        assert other._key_hashes is not None
        hash_sets = [self._key_hashes, other._key_hashes]
        union_count = KeyHashSet.count_distinct(hash_sets)
        return all(KeyHashSet.count_distinct([hash_set]) == union_count for hash_set in hash_sets)

    def _observe_response(self, status_code: int, controller: PaginationController) -> None:
        """Count a response. Accept an error status only if it means that there are no records; a 403 hides them."""
        self.page_count += 1
        is_later_page = controller.position.page_count > 0
        self._has_later_page |= is_later_page
        if status_code == HTTPStatus.NOT_MODIFIED:
            self.gaps.add(ReadGap.BOOKMARK)
        if status_code < HTTPStatus.MULTIPLE_CHOICES or status_code == HTTPStatus.NOT_MODIFIED:
            return
        self.has_ambiguous_end = True
        if is_later_page:
            # The server does not link to a page after the last one, so it has rejected an expired cursor.
            is_promised_page = is_server_token(controller.position.token, self._stream.pagination)
            is_end = status_code in _AFTER_LAST_PAGE_STATUS_CODES and not is_promised_page
        else:
            is_end = self.has_parent and status_code in _NO_CHILDREN_STATUS_CODES
        if not is_end:
            self.gaps.add(ReadGap.ERROR_RESPONSE)

    def _indicates_more_records(self, page: Page, controller: PaginationController) -> bool:
        """Return whether `stop_when` or `type: none` has omitted records that belong to the stream."""
        if uses_variable(self._stream.pagination.stop_when, "since"):
            return False  # The remaining records precede the requested range.
        totals = controller.totals
        if not page.record_count:
            return False
        if totals.has_record_total:
            return not totals.is_record_total_met(controller.position)
        is_full_page = page.record_count >= totals.max_page_size
        return is_full_page and find_next_page_field(self._stream, page, controller.position.token) is not None


def _lacks_record_list(page: Page) -> bool:
    """Return whether a page without records has null, or nothing, in place of an empty JSON list."""
    response = page.response
    if response.document.format is DocumentFormat.EMPTY:
        return response.status_code == HTTPStatus.OK
    if response.document.format is not DocumentFormat.JSON:
        return False
    value = response.data
    for key in page.records_path or ():
        if isinstance(value, dict):
            value = value.get(key)
    return not isinstance(value, LIST_TYPES)


def _compute_identity_hashes(records: list[Record], key_columns: Sequence[str]) -> set[int]:
    """Return the hashes of the primary keys, or of the whole records if there are none."""
    if key_columns:
        with suppress(KeyError):  # A raw record has only the fields of the catalog's key.
            return set(compute_key_hashes(records, key_columns))
    return compute_record_hashes(records)
