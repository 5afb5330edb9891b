"""Compares the progress of a query with the totals that the API reports.

A configured total, `pagination.total` or `total_pages`, can end a query. An
evident one, which is found by its name, can only show that a query is incomplete.
"""

from typing import Any, NamedTuple

from rest_core.selectors import compile_selector
from tap_rest.config.pagination import OffsetPaginationConfig, PageNumberPaginationConfig
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.page import Page
from tap_rest.pagination.data_loss import is_significant_shortfall
from tap_rest.pagination.detection import find_next_url, parse_non_negative_integer
from tap_rest.pagination.evidence import find_envelope_fields, find_next_page_evidence
from tap_rest.pagination.evident_totals import (
    AmountSums,
    EvidentTotal,
    find_late_record_total,
    find_lower_bound,
    find_page_total,
    find_record_total,
    uses_evident_totals,
)
from tap_rest.pagination.fields import PaginationField
from tap_rest.pagination.offsets import LinkCoverage
from tap_rest.pagination.paginators import PagePosition

_REMEDY = (
    "Check the `pagination` settings. If the API has a result cap, set `pagination.restart_after` or "
    "`incremental.window`."
)
_EVIDENT_TOTAL_REMEDY = f"{_REMEDY} If the field does not count the results, set `total: null` under `pagination`."


class Shortfall(NamedTuple):
    """The difference between a finished query and its total.

    Attributes:
        is_significant: Whether it fails the stream. Otherwise it only prevents the bookmark from advancing.
    """

    message: str
    is_significant: bool


class ReportedTotal:
    """The values of one total over the pages of a query.

    Attributes:
        smallest: The value to compare with the records received, since records added later need not be among them.
        has_changed: Whether the latest page changed the value.
        has_decreased: Whether any page decreased the value.
    """

    def __init__(self) -> None:
        self.latest: int | None = None
        self.smallest: int | None = None
        self.has_changed = False
        self.has_decreased = False

    def observe_value(self, value: Any, page: Page, *, countdown_step: int = 0) -> None:
        """Add the `value` that `page` reports.

        Args:
            value: The value as it is in the response.
            page: The latest page.
            countdown_step: The decrease that is expected if the value counts only the remaining records.
        """
        self.has_changed = False
        total = parse_non_negative_integer(value)
        # 0 on a page with records means that the API did not count them. A page after the last often reports 0 too.
        if total is None or (total == 0 and (page.record_count or self.latest)):
            return

        previous_total = self.latest
        self.latest = total
        if previous_total:
            self.has_changed = total != previous_total
            if previous_total - total == countdown_step:
                return
            self.has_decreased |= total < previous_total
        self.smallest = min(total, self.smallest or total)


class TotalsTracker:
    """The totals that the API reported for one query.

    Attributes:
        max_page_size: The largest number of records on any page so far.
    """

    def __init__(self, stream: StreamConfig) -> None:
        self.max_page_size = 0
        self._stream = stream
        self._config = stream.pagination
        self._records = ReportedTotal()
        self._pages = ReportedTotal()
        self._evident_records = ReportedTotal()
        self._evident_pages = ReportedTotal()
        self._amount_sums: AmountSums | None = None
        self._record_total_field: EvidentTotal | None = None
        self._page_total_field: EvidentTotal | None = None
        self._lower_bound_field: EvidentTotal | None = None
        self._coverage = LinkCoverage()
        self._first_page_selectors: set[str] = set()
        self._has_conditional_link = False  # Whether the first page points to a next page, and no empty page does.
        self._has_observed_page = False
        self._non_empty_page_count = 0
        self._trailing_empty_page_count = 0
        self._countdown_step = 0

    @property
    def has_total(self) -> bool:
        """Whether the API has reported a configured record count or page count."""
        return self._records.latest is not None or self._pages.latest is not None

    @property
    def has_record_total(self) -> bool:
        """Whether there is a configured or evident record count."""
        return self._records.latest is not None or self._record_total_field is not None

    @property
    def has_changed(self) -> bool:
        """Whether the latest page changed a configured or evident total."""
        return self._records.has_changed or self._pages.has_changed or self._evident_records.has_changed

    @property
    def has_configured_total_decreased(self) -> bool:
        """Whether any page decreased a configured total."""
        return self._records.has_decreased or self._pages.has_decreased

    @property
    def has_decreased(self) -> bool:
        """Whether any page decreased a configured or evident total."""
        has_evident_total_decreased = self._evident_records.has_decreased or self._evident_pages.has_decreased
        return self.has_configured_total_decreased or has_evident_total_decreased

    def observe_page(self, page: Page, next_position: PagePosition) -> None:
        """Update the totals and `max_page_size` from `page`, whose records `next_position` already counts."""
        self.max_page_size = max(self.max_page_size, page.record_count)
        self._non_empty_page_count += page.record_count > 0
        self._trailing_empty_page_count = 0 if page.record_count else self._trailing_empty_page_count + 1
        if not self._has_observed_page or self._record_total_field or self._page_total_field:
            self._observe_evident_totals(page, next_position)
        elif 0 < page.record_count < self.max_page_size:
            self.observe_last_page(page, next_position)
        self._has_observed_page = True

        config = self._config
        if config.total and not self._lower_bound_field:
            self._records.observe_value(_select_value(config.total, page), page, countdown_step=self._countdown_step)
        if config.total_pages:
            self._pages.observe_value(_select_value(config.total_pages, page), page)
        if config.type not in ("page", "offset"):  # A cursor may act as a filter, which the total then reflects.
            self._countdown_step = page.record_count

    def observe_last_page(self, page: Page, next_position: PagePosition) -> None:
        """Look for an unmet evident total that the first page did not have, on a `page` that may be the last."""
        if next_position.page_count == 1 or self._record_total_field or self._lower_bound_field:
            return
        if not uses_evident_totals(self._stream):
            return
        fields = find_envelope_fields(page, self._stream.primary_keys)
        new_fields = [field for field in fields if field.selector not in self._first_page_selectors]
        total = find_late_record_total(page, new_fields)
        if total and total.value > next_position.record_count:
            self._record_total_field = total
            self._evident_records.observe_value(total.value, page)

    def is_total_reached(self, position: PagePosition) -> bool:
        """Return whether the pages before `position` account for either configured total."""
        if not self.has_total:
            return False
        absolute_position = self._to_absolute_position(position)
        if self._records.latest is not None and absolute_position.record_count >= self._records.latest:
            return True
        return self._pages.latest is not None and absolute_position.page_count >= self._pages.latest

    def has_remaining_pages(self, position: PagePosition) -> bool:
        """Return whether `pagination.total_pages` shows that a page exists at `position`."""
        return self._pages.latest is not None and not self.is_total_reached(position)

    def has_unreached_evident_pages(self, position: PagePosition) -> bool:
        """Return whether an evident page count shows that a page exists at `position`."""
        return self._count_covered_pages(position) < (self._evident_pages.smallest or 0)

    def is_within_evident_total(self) -> bool:
        """Return whether the latest next-page link has an offset and does not yet reach the evident total."""
        return 0 < self._coverage.record_count < (self._evident_records.smallest or 0)

    def would_repeat_records(self, page: Page, next_position: PagePosition) -> bool:
        """Return whether the evident total shows that a numbered page after `page` could only repeat records.

        Either the links cover the total although the API hid some records, or a short page reached a growing total.
        """
        total = self._evident_records
        if next_position.record_count < (total.smallest or 0) <= self._coverage.record_count:
            return True
        is_short_page = page.record_count < self.max_page_size
        return is_short_page and total.has_changed and next_position.record_count >= (total.latest or 0)

    def is_any_total_met(self, position: PagePosition) -> bool:
        """Return whether the pages before `position` account for a record total or, without one, a page total."""
        if self.has_record_total:
            return self.is_record_total_met(position)
        page_total = self._pages.smallest or self._evident_pages.smallest
        return page_total is not None and self._non_empty_page_count >= page_total

    def is_record_total_met(self, position: PagePosition) -> bool:
        """Return whether there is a record total, and the records before `position` account for it."""
        total = self._records.smallest or self._evident_records.smallest
        return total is not None and self._to_absolute_position(position).record_count >= total

    def is_record_total_exact(self, position: PagePosition) -> bool:
        """Return whether there is a record total that equals the number of records before `position`."""
        total = self._records.smallest or self._evident_records.smallest
        return total is not None and total == self._to_absolute_position(position).record_count

    def find_shortfall(self, end_position: PagePosition, repeat_count: int, *, use_evident: bool) -> Shortfall | None:
        """Compare a finished query with its totals.

        Args:
            end_position: The position after the last page.
            repeat_count: The number of records that were received more than once.
            use_evident: Whether to compare with the totals that are not configured.
        """
        has_evident_field = self._lower_bound_field or self._record_total_field or self._page_total_field
        if not has_evident_field and not self.has_total:
            return None

        received_count = self._to_absolute_position(end_position).record_count
        distinct_count = received_count - repeat_count
        if self._records.smallest is not None:
            return _compare_records(distinct_count, self._records.smallest, "`pagination.total`", _REMEDY)

        lower_bound = self._lower_bound_field
        if lower_bound and (use_evident or self._config.total) and received_count <= lower_bound.value:
            message = (
                f"Missing records: pagination ended after {received_count} records, but `{lower_bound.selector}` "
                f"reports more than {lower_bound.value}. {_REMEDY}"
            )
            return Shortfall(message, is_significant=True)

        field = self._record_total_field
        total = self._evident_records.smallest
        if use_evident and field and total and self._is_record_count(field):
            if self._coverage.record_count >= total:
                total = min(total, received_count)
            return _compare_records(distinct_count, total, f"`{field.selector}`", _EVIDENT_TOTAL_REMEDY)

        # Empty pages at the end are what a result cap produces, but the first may be a rounding error in the total.
        missing_page_count = max(self._trailing_empty_page_count - 1, 0)
        last_position = end_position._replace(page_count=end_position.page_count - missing_page_count)
        page_count = self._count_covered_pages(last_position)
        if self._pages.smallest is not None:
            return _compare_pages(page_count, self._pages.smallest, "`pagination.total_pages`", _REMEDY)
        if use_evident and (field := self._page_total_field):
            page_total = self._evident_pages.smallest or field.value
            return _compare_pages(page_count, page_total, f"`{field.selector}`", _EVIDENT_TOTAL_REMEDY)
        return None

    def _is_record_count(self, field: EvidentTotal) -> bool:
        """Return whether the evident total of a finished query is neither an amount nor the page size."""
        if self._amount_sums and self._amount_sums.matches_total:
            return False
        return self._non_empty_page_count > 1 or self._has_conditional_link or not field.may_be_page_size

    def _observe_evident_totals(self, page: Page, next_position: PagePosition) -> None:
        fields = find_envelope_fields(page, self._stream.primary_keys)
        if not self._has_observed_page and fields:
            self._find_total_fields(page, fields)
        if not self._record_total_field and not self._page_total_field:
            return

        if self._has_conditional_link and not page.record_count:
            self._has_conditional_link = find_next_page_evidence(page, fields, ()) is None

        values_by_selector = {field.selector: field.value for field in fields}
        if field := self._record_total_field:
            value = values_by_selector.get(field.selector)
            self._evident_records.observe_value(value, page, countdown_step=self._countdown_step)
        if self._amount_sums:
            self._amount_sums.add_page(page)
        if field := self._page_total_field:
            countdown_step = min(self._countdown_step, 1)
            self._evident_pages.observe_value(
                values_by_selector.get(field.selector), page, countdown_step=countdown_step
            )
        if next_url := page.response.get_link("next") or find_next_url(fields):
            self._coverage.observe_link(next_url, page_count=next_position.page_count, max_page_size=self.max_page_size)

    def _find_total_fields(self, first_page: Page, fields: list[PaginationField]) -> None:
        self._first_page_selectors = {field.selector for field in fields}
        self._lower_bound_field = find_lower_bound(fields)
        if self._lower_bound_field or not uses_evident_totals(self._stream):
            return
        is_page_full = first_page.record_count == self._config.size
        self._has_conditional_link = find_next_page_evidence(first_page, fields, ()) is not None
        field = self._record_total_field = find_record_total(first_page, fields, is_page_full=is_page_full)
        if field and field.may_be_amount:
            self._amount_sums = AmountSums(first_page, field.value)
        if not self._config.total_pages:
            self._page_total_field = find_page_total(fields)

    def _count_covered_pages(self, position: PagePosition) -> int:
        return max(self._to_absolute_position(position).page_count, self._coverage.page_count)

    def _to_absolute_position(self, position: PagePosition) -> PagePosition:
        """Add the pages and records that `pagination.start` skips, because the totals include them."""
        config = self._config
        if not isinstance(config, (PageNumberPaginationConfig, OffsetPaginationConfig)):
            return position
        if isinstance(config.start, str) or config.start <= 1:
            return position
        if isinstance(config, OffsetPaginationConfig):
            return position._replace(record_count=position.record_count + config.start)

        skipped_page_count = config.start - 1
        return position._replace(
            page_count=position.page_count + skipped_page_count,
            record_count=position.record_count + skipped_page_count * self.max_page_size,
        )


def _select_value(selector_source: str, page: Page) -> Any:
    return compile_selector(selector_source).select_first(page.response, page.template_context)


def _compare_records(distinct_count: int, total: int, source: str, remedy: str) -> Shortfall | None:
    if distinct_count >= total:
        return None
    message = f"Missing records: pagination ended after {distinct_count} distinct records, but {source} is {total}."
    return Shortfall(f"{message} {remedy}", is_significant_shortfall(total - distinct_count, total))


def _compare_pages(page_count: int, total: int, source: str, remedy: str) -> Shortfall | None:
    if page_count >= total:
        return None
    message = f"Missing pages: pagination ended after {page_count} pages, but {source} is {total}."
    return Shortfall(f"{message} {remedy}", is_significant=True)
