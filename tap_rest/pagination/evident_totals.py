"""Finds the totals that a response reports under conventional names, for a stream that configures none."""

import re
from decimal import Decimal
from typing import Any, NamedTuple, TypeGuard

from rest_core.helpers.field_names import normalize_field_name
from rest_core.helpers.patterns import compile_lazily
from rest_core.selectors import compile_selector
from rest_core.selectors.jsonpath import SimplePathSelector
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.page import Page
from tap_rest.pagination.detection import parse_non_negative_integer
from tap_rest.pagination.fields import TOTAL_PATTERN, PaginationField
from tap_rest.pagination.unfiltered_records import has_unfiltered_count

# `pageCount` and `maxPages` are missing, because they may be the records on one page and a limit of the API.
_PAGE_TOTAL_PATTERN = compile_lazily("(wp|pagination)?totalpages|totalpagecount|(num|nb|numberof)?pages|lastpage")
_PAGE_SIZE_SYNONYM_PATTERN = compile_lazily("(result|record|row)?count")
_AMOUNT_NAME_PATTERN = compile_lazily(
    r".*(amount|price|cost|total|value|balance|revenue|cents|quantity|qty|hours|minutes|seconds|duration|points).*"
)
_PLAIN_XPATH_PATTERN = compile_lazily(r"(xpath:)?/[\w/:.-]+")
_OPEN_ENDED_TOTAL_PATTERN = compile_lazily(r"\s*(?:>=?\s*(\d{1,18})|(\d{1,18})\+)\s*", re.ASCII)
_EXACT_FLAG_PATTERN = compile_lazily("(is)?(total|numfound|count)(is)?exact")
_LOWER_BOUND_FLAG_PATTERN = compile_lazily("(is)?(total|count)(is)?(lowerbound|capped)")


class EvidentTotal(NamedTuple):
    """A field that reports the size of the whole result.

    Attributes:
        may_be_page_size: Whether the name is one, such as `count`, with which some APIs echo the page size.
        may_be_amount: Whether the name is one that a sum of money or quantities could have too.
    """

    selector: str
    value: int
    may_be_page_size: bool = False
    may_be_amount: bool = False


class AmountSums:
    """Sums the amounts in the records of a query, to recognize a `total` that is such a sum and not a count.

    A field is dropped once its sum exceeds the total. If that is a count, this is soon, and later pages are not parsed.
    """

    def __init__(self, first_page: Page, total: int) -> None:
        self._total = total
        self._record_count = 0
        names = filter(_is_amount_name, _get_summand_names(first_page))
        self._sums_by_name: dict[str, int | Decimal] = dict.fromkeys(names, 0)

    @property
    def matches_total(self) -> bool:
        """Whether the sum of a field equals the total."""
        return self._total in self._sums_by_name.values()

    def add_page(self, page: Page) -> None:
        """Add the amounts of `page`. A field whose sum is at most the number of records is dropped too."""
        sums_by_name = {name: subtotal + _sum_field(page, name) for name, subtotal in self._sums_by_name.items()}
        self._record_count += page.record_count
        self._sums_by_name = {
            name: subtotal for name, subtotal in sums_by_name.items() if self._record_count < subtotal <= self._total
        }


def uses_evident_totals(stream: StreamConfig) -> bool:
    """Return whether the records of `stream` can be compared with a total that is not configured.

    `total: null` turns the comparison off. So does `type: none`, the remedy for a field that only looks like a total.
    """
    pagination = stream.pagination
    if "total" in pagination.model_fields_set or pagination.type == "none" or stream.xslt:
        return False
    if not stream.records or has_unfiltered_count(stream.records) or _PLAIN_XPATH_PATTERN.fullmatch(stream.records):
        return True
    # Any other selector may return only some of the records that the total counts.
    selector = compile_selector(stream.records)
    return isinstance(selector, SimplePathSelector) and not any(type(step) is int for step in selector.steps)


def find_record_total(page: Page, fields: list[PaginationField], *, is_page_full: bool) -> EvidentTotal | None:
    """Return the smallest record total that exceeds the number of records on the first `page`, or None.

    If the page is known to be full, a larger `count` is not the page size.
    """
    list_total_name = None  # For example, `totalorders` if the records are in `orders`.
    if page.records_path:
        list_total_name = f"total{normalize_field_name(page.records_path[-1])}"

    totals = []
    for field in fields:
        if field.name != list_total_name and not TOTAL_PATTERN.fullmatch(field.name):
            continue
        value = parse_non_negative_integer(field.value)
        if value is not None and value > page.record_count and not _is_amount(field, page, fields):
            may_be_page_size = _PAGE_SIZE_SYNONYM_PATTERN.fullmatch(field.name) is not None
            totals.append(EvidentTotal(field.selector, value, may_be_page_size, _may_be_amount(field)))

    total = min(totals, key=lambda total: (total.may_be_page_size, total.value), default=None)
    if total and is_page_full:
        return total._replace(may_be_page_size=False)
    return total


def find_late_record_total(page: Page, fields: list[PaginationField]) -> EvidentTotal | None:
    """Return a record total among the `fields` of a later `page`, unless it could be a page size or a sum."""
    total = find_record_total(page, fields, is_page_full=False)
    if not total or total.may_be_page_size:
        return None
    if total.may_be_amount and any(map(_is_amount_name, _get_summand_names(page))):
        return None
    return total


def find_page_total(fields: list[PaginationField]) -> EvidentTotal | None:
    """Return the total number of pages, if the response reports it."""
    for selector, name, value in fields:
        if _PAGE_TOTAL_PATTERN.fullmatch(name) and (page_count := parse_non_negative_integer(value)):
            return EvidentTotal(selector, page_count)
    return None


def find_lower_bound(fields: list[PaginationField]) -> EvidentTotal | None:
    """Return a total at which the API stopped counting, so that the result has more records than that."""
    is_inexact = any(map(_marks_total_as_lower_bound, fields))
    for selector, name, value in fields:
        is_candidate = is_inexact or isinstance(value, str)
        if not is_candidate or not TOTAL_PATTERN.fullmatch(name):
            continue
        if isinstance(value, str) and (match := _OPEN_ENDED_TOTAL_PATTERN.fullmatch(value)):
            return EvidentTotal(selector, int(match[1] or match[2]))
        if is_inexact and (count := parse_non_negative_integer(value)):
            return EvidentTotal(selector, count)
    return None


def _marks_total_as_lower_bound(field: PaginationField) -> bool:
    _, name, value = field
    if value is False:
        return _EXACT_FLAG_PATTERN.fullmatch(name) is not None
    if value is True:
        return _LOWER_BOUND_FLAG_PATTERN.fullmatch(name) is not None
    return name in ("relation", "totalrelation") and value in ("gte", "GREATER_THAN_OR_EQUAL_TO")


def _may_be_amount(field: PaginationField) -> bool:
    return field.name == "total" and field.selector.startswith("$")


def _is_amount(field: PaginationField, page: Page, fields: list[PaginationField]) -> bool:
    """Return whether a body field named `total` is a sum of money or quantities, and not a number of records."""
    if not _may_be_amount(field):
        return False
    if isinstance(field.value, Decimal) or any(other.name.startswith("currency") for other in fields):
        return True
    return any(_sum_field(page, name) == field.value for name in _get_summand_names(page))


def _get_summand_names(page: Page) -> list[str]:
    """Return the numeric fields of the first record, except IDs."""
    if page.is_large or not page.records or not isinstance(page.records[0], dict):
        return []
    return [name for name, value in page.records[0].items() if _is_number(value) and not name.lower().endswith("id")]


def _sum_field(page: Page, name: str) -> int | Decimal:
    if page.is_large:  # Its records can be read only once.
        return 0
    values = (record.get(name) for record in page.records if isinstance(record, dict))
    return sum(value for value in values if _is_number(value))


def _is_amount_name(name: str) -> bool:
    return _AMOUNT_NAME_PATTERN.fullmatch(normalize_field_name(name)) is not None


def _is_number(value: Any) -> TypeGuard[int | Decimal]:
    return type(value) in (int, Decimal)
