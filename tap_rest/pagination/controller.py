"""The pagination state of one query: which page to request next, and when to stop.

A query is the sequence of requests that starts at a first page and follows its
tokens to the last page.
"""

import itertools
from collections.abc import Iterable, Iterator
from copy import replace
from functools import cached_property
from typing import Any

from rest_core.errors import RestError
from rest_core.helpers.json import compute_fingerprint
from rest_core.helpers.text import to_text
from rest_core.http.request import Request
from rest_core.response import RuleAction
from rest_core.selectors import compile_selector
from rest_core.templates.template import compile_template
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.page import Page
from tap_rest.pagination.data_loss import DataLossRisk
from tap_rest.pagination.detection import is_flag_set
from tap_rest.pagination.empty_body import has_empty_body, is_server_token, validate_first_page, validate_promised_page
from tap_rest.pagination.end_reason import EndReason
from tap_rest.pagination.evidence import find_partial_result_evidence
from tap_rest.pagination.last_page import find_next_page_field, validate_last_numbered_page, validate_last_page
from tap_rest.pagination.loop_detection import CycleDetector
from tap_rest.pagination.offsets import is_positional_token
from tap_rest.pagination.page_history import PageHistory
from tap_rest.pagination.paginators import NumericPaginator, PagePosition, Paginator
from tap_rest.pagination.totals import Shortfall, TotalsTracker

MAX_CONSECUTIVE_EMPTY_PAGES = 1000
MAX_EMPTY_PAGES_AFTER_TOTAL = 10
# Some APIs link to a next page from every page, so without a total, links are followed over only this many empty pages.
MAX_LINKED_EMPTY_PAGES = 10


class PaginationController:
    """Applies a paginator, the stop conditions and loop detection to the pages of one query.

    For each page, the caller sends `build_request(position)`, then calls
    `history.register_page` and `advance`, until `is_finished` is true.

    Attributes:
        position: The position of the next page to process.
        data_loss_risks: The evidence so far that the query skipped records.
        is_positional: Whether every token so far is an offset or a page number,
            even inside a link or a cursor, so that records can shift between pages.
        end_reason: Why the query ended, or None while it continues.
        is_stopped_early: Whether `stop_when`, `max_pages` or `type: none` ended the query, so that no total applies.
    """

    def __init__(
        self,
        stream: StreamConfig,
        paginator: Paginator,
        first_request: Request,
        start_position: PagePosition | None = None,
    ) -> None:
        """Start a query.

        Args:
            stream: The stream's settings.
            paginator: A paginator that no other query has used.
            first_request: The request without any pagination parameters.
            start_position: The position to resume from. It is ignored if
                `paginator` does not accept its token.
        """
        self.paginator = paginator
        self.totals = TotalsTracker(stream)
        self.history = PageHistory(stream, paginator)
        self.is_finished = False
        self.end_reason: EndReason | None = None
        self.is_positional = True
        self.is_stopped_early = False
        self.data_loss_risks: set[DataLossRisk] = set()
        if start_position and paginator.accepts_token(start_position.token):
            paginator.resume_from(start_position.token)
            self.position = start_position
        else:
            self.position = PagePosition(paginator.current_value)

        self._stream = stream
        self._config = stream.pagination
        self._first_request = first_request
        self._consecutive_full_pages = 0
        self._consecutive_empty_pages = 0
        self._has_mispredicted = False
        self._is_end_explicit = False  # Whether a setting identified the last page, which overrides other evidence.
        self._previous_page_has_more = False

    @cached_property
    def _token_cycle_detector(self) -> CycleDetector:
        return CycleDetector()

    @property
    def needs_start_detection(self) -> bool:
        """Whether `pagination.start` is `auto` and the first page number is still unknown."""
        return self.paginator.is_predictable and self.position.token == "auto"

    @property
    def has_next_page(self) -> bool:
        """Whether the API may have a page after the latest, even if a stop condition prevents its request."""
        return not self.is_finished or self.is_stopped_early

    @property
    def has_evidence_of_end(self) -> bool:
        """Whether a setting or a total ended the finished query, and not only the absence of a token."""
        return self._is_end_explicit or self.is_stopped_early or self.totals.is_record_total_met(self.position)

    @property
    def needs_key_count(self) -> bool:
        """Whether a key that the current page repeats could show that the query skipped a record."""
        is_single_page = self.is_finished and self.position.page_count <= 1
        return not is_single_page and (self.is_positional or self.totals.has_record_total or bool(self._config.total))

    def build_request(self, position: PagePosition) -> Request:
        """Build the request for the page at `position`."""
        request = self.paginator.build_request(self._first_request, position)
        if self._stream.incremental.token and position.page_count:
            # A stored ETag validates one response. A 304 for a later page would hide the pages after it.
            return replace(request, headers={**request.headers, "If-None-Match": None})
        return request

    def advance(self, page: Page) -> None:
        """Move `position` to the page after `page`, or finish the query.

        Raises:
            RestError: The next token is missing or invalid, the empty pages do
                not end, or the response shows that records were omitted.
        """
        _raise_if_partial_result(page)
        is_stopped = self._matches_stop_condition(page)
        if not is_stopped and not page.record_count and has_empty_body(page.response):
            self._validate_empty_body(page)
        self._count_page(page)
        if is_stopped:
            self.end_reason = EndReason.STOP_WHEN
            self.is_finished = True
            self.is_stopped_early = True
            return

        token = self._compute_next_token(page)
        if token is None:
            self._finish_without_token(page)
        elif self._is_stop_value(token):
            self.finish(EndReason.STOP_VALUE, is_explicit=True)
        elif self.position.page_count == self._config.max_pages:
            self.stop_at_max_pages()
        else:
            self._move_to(token)

    def stop_at_max_pages(self) -> None:
        """Finish the query before the API's last page, because of `pagination.max_pages`."""
        self.end_reason = EndReason.MAX_PAGES
        self.is_finished = True
        self.is_stopped_early = True
        self.data_loss_risks.add(DataLossRisk.MAX_PAGES_REACHED)

    def finish(self, reason: EndReason, *, is_explicit: bool = False) -> None:
        """Finish the query after the API's last page. `is_explicit` is true if a setting identified that page."""
        self.end_reason = self.end_reason or reason
        self.is_finished = True
        self._is_end_explicit |= is_explicit
        self.history.close()
        if self.totals.has_configured_total_decreased:
            self.data_loss_risks.add(DataLossRisk.TOTAL_DECREASED)

    def find_shortfall(self, repeat_count: int) -> Shortfall | None:
        """Compare the finished query, of whose records `repeat_count` were repeats, with its totals."""
        if self.is_stopped_early:
            return None
        use_evident = not self._is_end_explicit and not self.paginator.allows_larger_total
        return self.totals.find_shortfall(self.position, repeat_count, use_evident=use_evident)

    def predict_positions(self) -> Iterator[PagePosition]:
        """Yield the positions that will follow `position` if every page is full.

        With a total, the prediction extends to the last page. Without one, or
        after a misprediction, it grows by two pages for each full page.
        """
        paginator = self.paginator
        if not isinstance(paginator, NumericPaginator) or not self._consecutive_full_pages:
            return

        steps: Iterable[int]
        if self.totals.has_total and not self._has_mispredicted:
            steps = itertools.count()
        else:
            steps = range(2 * (self._consecutive_full_pages - 1))

        page_size = self.totals.max_page_size
        position = self.position
        for _ in steps:
            position = PagePosition(
                token=paginator.compute_next_token(position.token, page_size),
                page_count=position.page_count + 1,
                record_count=position.record_count + page_size,
            )
            if self.totals.is_total_reached(position) or position.page_count == self._config.max_pages:
                return
            yield position

    def reset_prefetch_depth(self) -> None:
        """Record a misprediction, so that `predict_positions` starts again from zero pages."""
        self._consecutive_full_pages = 0
        self._has_mispredicted = True

    def _count_page(self, page: Page) -> None:
        """Add `page` to the totals, the consecutive page counters and the counts in `position`."""
        full_page_size = max(self.totals.max_page_size, 1)
        if page.record_count >= full_page_size:
            self._consecutive_full_pages += 1
        else:
            self._consecutive_full_pages = 0

        if page.record_count:
            self._consecutive_empty_pages = 0
        else:
            self._consecutive_empty_pages += 1
        if self._consecutive_empty_pages == MAX_CONSECUTIVE_EMPTY_PAGES:
            raise RestError(
                f"Pagination does not terminate: {page.response} after {MAX_CONSECUTIVE_EMPTY_PAGES} consecutive "
                "empty pages that each indicated a next page. Set `pagination.stop_when` to identify the last page."
            )

        self.position = PagePosition(
            token=self.position.token,
            page_count=self.position.page_count + 1,
            record_count=self.position.record_count + page.record_count,
        )
        self.totals.observe_page(page, self.position)

    def _move_to(self, token: Any) -> None:
        position = self.position
        self.position = position._replace(token=token)
        if self.is_positional and not self.paginator.is_predictable:
            self.is_positional = is_positional_token(
                token, page_count=position.page_count, record_count=position.record_count
            )

    def _finish_without_token(self, page: Page) -> None:
        """Finish the query at `page`, unless that has evidence of more pages that the paginator cannot follow."""
        reason = EndReason.NO_NEXT_PAGE if page.record_count else EndReason.EMPTY_PAGE
        if self._is_end_explicit:
            self.finish(reason)
            return

        self.totals.observe_last_page(page, self.position)
        if self._config.type == "none":
            reason = EndReason.SINGLE_PAGE
            self.is_stopped_early = True  # The user asked for exactly one page, so the bookmark advances.
        elif self.position.page_count == self._config.max_pages:
            if self._points_to_next_page(page) or self.find_shortfall(0):
                self.stop_at_max_pages()
        elif self.paginator.is_predictable:
            if not self.totals.is_any_total_met(self.position):
                validate_last_numbered_page(self._stream, page)
        else:
            is_total_met = self.totals.is_record_total_met(self.position)
            validate_last_page(self._stream, page, self.position.token, is_total_met=is_total_met)
        self.finish(reason)

    def _should_continue_after_empty_page(self, page: Page) -> bool:
        """Return whether `page` is an empty numbered page whose response points to a later page."""
        if page.record_count or not self.paginator.is_predictable:
            return False
        if self._consecutive_empty_pages >= MAX_LINKED_EMPTY_PAGES and not self.totals.is_within_evident_total():
            return False
        if self.totals.is_any_total_met(self.position):
            return False
        return self.totals.has_unreached_evident_pages(self.position) or self._points_to_next_page(page)

    def _points_to_next_page(self, page: Page) -> bool:
        return find_next_page_field(self._stream, page, self.position.token) is not None

    def _matches_stop_condition(self, page: Page) -> bool:
        if not self._config.stop_when:
            return False
        condition = compile_template(self._config.stop_when)
        template_context = page.response.build_template_context(page.template_context, condition.root_variables)
        return condition.evaluate_condition(template_context)

    def _is_stop_value(self, token: Any) -> bool:
        stop_value = self._config.stop_value
        return stop_value is not None and to_text(token) == to_text(stop_value)

    def _compute_next_token(self, page: Page) -> Any:
        """Return the token of the page after `page`, or None if `page` is the last."""
        has_more = self._select_has_more(page)
        if self._previous_page_has_more and has_more is None and not page.record_count:
            self.data_loss_risks.add(DataLossRisk.BELOW_TOTAL)
        self._previous_page_has_more = bool(has_more)

        if has_more is False:
            self.end_reason = EndReason.HAS_MORE
            self._is_end_explicit = True
            return None
        if has_more is None and self._is_ended_by_total(page):
            self.end_reason = EndReason.TOTAL_REACHED
            return None

        previous_token = self.paginator.current_value
        expects_more = has_more or self.totals.has_remaining_pages(self.position)
        expects_more = expects_more or self._should_continue_after_empty_page(page)
        self.paginator.advance(page.response.with_page(page), expects_more=expects_more)
        token = None if self.paginator.finished else self.paginator.current_value
        if token is None:
            is_last_allowed_page = self._config.type == "none" or self.position.page_count == self._config.max_pages
            if has_more and not is_last_allowed_page:
                raise RestError(
                    f"Missing next page token: {page.response} and `pagination.has_more` indicates more pages, "
                    "but the next page cannot be determined. Check the `pagination` settings."
                )
            return None

        is_repeated = self._token_cycle_detector.detect_repeat(compute_fingerprint(token)) or token == previous_token
        if is_repeated and not page.record_count:
            self._is_end_explicit = True
            return None
        return token

    def _select_has_more(self, page: Page) -> bool | None:
        """Return the `pagination.has_more` flag of `page`, or None if it is not configured or not present."""
        if not self._config.has_more:
            return None
        flag = compile_selector(self._config.has_more).select_first(page.response, page.template_context)
        if flag is None:
            return None
        return is_flag_set(flag)

    def _is_ended_by_total(self, page: Page) -> bool:
        """Return whether reaching the total ends the query.

        A total may be stale, so cursors and links are followed beyond it until
        `MAX_EMPTY_PAGES_AFTER_TOTAL` consecutive pages are empty. So are
        numbered pages, while they have records and point to a next page.
        """
        if self.paginator.is_predictable and self.totals.would_repeat_records(page, self.position):
            return not self._points_to_next_page(page)
        if not self.totals.is_total_reached(self.position):
            return False
        if self.paginator.is_predictable:
            return not page.record_count or not self._points_to_next_page(page)
        self._is_end_explicit = self._consecutive_empty_pages >= MAX_EMPTY_PAGES_AFTER_TOTAL
        return self._is_end_explicit

    def _validate_empty_body(self, page: Page) -> None:
        """Fail if `page`, which the counts in `position` do not include yet, must have had a body."""
        position = self.position
        if not position.page_count:
            validate_first_page(page.response, self._stream)
            return
        if self.totals.is_record_total_met(position) or self.totals.is_total_reached(position):
            return
        has_promise = self._previous_page_has_more or self.totals.has_record_total or self.totals.has_total
        has_promise = has_promise or self.totals.has_unreached_evident_pages(position)
        if has_promise or is_server_token(position.token, self._config):
            validate_promised_page(page.response, self._stream)


def _raise_if_partial_result(page: Page) -> None:
    if page.response.rule_action == RuleAction.OK:
        return
    if evidence := find_partial_result_evidence(page):
        raise RestError(
            f"Partial result: {page.response}, but {evidence}, so records are missing. Add an `on_reply` rule "
            "with `do: retry` to request the page again, or with `do: ok` to accept it."
        )
