"""Compares each page of a query with the earlier pages, to find overlaps and loops."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from rest_core.errors import RestError
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.page import Page, ReadErrorContext
from tap_rest.pagination.loop_detection import LoopDetector, PageStatus, compute_page_digest
from tap_rest.pagination.paginators import Paginator
from tap_rest.pagination.unfiltered_records import get_unfiltered_records

OVERLAP_CHECK_RECORD_COUNT = 16


class PageHistory:
    """The pages of one query so far. `REPEATS_PREVIOUS` is returned only under `pagination.on_repeat: end`."""

    def __init__(self, stream: StreamConfig, paginator: Paginator) -> None:
        self._stream = stream
        self._paginator = paginator
        self._ends_at_repeat = stream.pagination.on_repeat == "end"
        self._identity_fields = list(stream.primary_keys)
        if stream.primary_keys and stream.replication_key:
            self._identity_fields.append(stream.replication_key)
        self._trailing_record_digests: set[str] = set()
        self._has_records = False
        self._deferred_first_page: tuple[Sequence[Any], Any] | None = None  # Its records and its token.

    @cached_property
    def _loop_detector(self) -> LoopDetector:
        return LoopDetector(
            self._identity_fields, is_numbered=self._paginator.is_predictable, expects_repeat=self._ends_at_repeat
        )

    def close(self) -> None:
        """Report that no page follows. A query with a single page then never copies its records for comparison."""
        self._deferred_first_page = None

    def overlaps_previous_page(self, page: Page) -> bool:
        """Return whether `page` starts with one of the last records of the previous page.

        An overlap means that the API's list changed between the two requests.
        """
        with ReadErrorContext(page.response):
            if not page.records:
                return False
            first_record_digest = compute_page_digest(page.records[:1], self._identity_fields)
        return first_record_digest in self._trailing_record_digests

    def register_page(self, page: Page, token: Any) -> PageStatus:
        """Add the `page` that `token` requested.

        Raises:
            RestError: An earlier page had the same records.
        """
        records = get_unfiltered_records(self._stream, page)
        page_status = PageStatus.PROGRESS
        with ReadErrorContext(page.response):  # Raw records are first parsed here.
            if self._paginator.is_predictable:
                self._trailing_record_digests = {
                    compute_page_digest([record], self._identity_fields)
                    for record in page.records[-OVERLAP_CHECK_RECORD_COUNT:]
                }
            if records and not self._has_records:
                self._has_records = True
                self._deferred_first_page = (records, token)
                page.before_read = self._add_deferred_first_page
            elif records:
                self._add_deferred_first_page()
                page_status = self._loop_detector.classify_page(records, token)
        self._raise_if_loop(page_status, page)
        return page_status

    def register_probe(self, probe_page: Page) -> PageStatus:
        """Resolve `NEEDS_PROBE` with a second response to the request for the latest page.

        Raises:
            RestError: The previous page had the same records, apart from volatile fields.
        """
        with ReadErrorContext(probe_page.response):
            page_status = self._loop_detector.classify_probe(get_unfiltered_records(self._stream, probe_page))
        self._raise_if_loop(page_status, probe_page)
        return page_status

    def _add_deferred_first_page(self) -> None:
        if self._deferred_first_page:
            self._loop_detector.classify_page(*self._deferred_first_page)
            self._deferred_first_page = None

    def _raise_if_loop(self, page_status: PageStatus, page: Page) -> None:
        is_loop = page_status is PageStatus.REPEATS_EARLIER
        if page_status is PageStatus.REPEATS_PREVIOUS:
            is_loop = not self._ends_at_repeat
        if not is_loop:
            return

        param = self._paginator.param
        suspect = f"`{param}`" if param else "the pagination parameters"
        remedy = "If the API starts again after its last page, set `pagination.total_pages`, `total` or `has_more`."
        if page_status is PageStatus.REPEATS_PREVIOUS:
            remedy = "If the API repeats its last page, set `pagination.total_pages`, `total` or `on_repeat: end`."
        raise RestError(
            f"Pagination loop detected: {page.response} with the same records as an earlier page. "
            f"Check whether the API ignores {suspect}. {remedy}"
        )
