"""Finds the list that the API paginates when the `records` selector returns a different one.

A selector may filter the paginated list (`$.data[?(@.active)]`) or select a
list nested in each of its items (`$.data[*].lines[*]`). Offsets, totals and
the check for an empty page must still count the items that the API sent.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from rest_core.helpers.field_names import has_record_key
from rest_core.helpers.patterns import compile_lazily
from rest_core.selectors import compile_selector
from rest_core.selectors.base import Selector
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.page import Page

# In each pattern, the group `list` is the selector of the paginated list.
_JSON_FILTER_PATTERN = compile_lazily(r"(?P<list>(?!regex:|xpath:)[^?{/]+?)\.?\[\?[^\[\]]*\](\[\*\])?", re.IGNORECASE)
_XML_FILTER_PATTERN = compile_lazily(r"(?P<list>(?:xpath:)?/[^\[\]|{]+)\[(?!\d+\])[^\[\]]+\]", re.IGNORECASE)
_NESTED_RECORDS_PATTERN = compile_lazily(r"(?P<list>(?!regex:|xpath:)[^?{/*]+)\[\*\].+", re.IGNORECASE)


class _PaginatedList(NamedTuple):
    selector: Selector
    has_nested_records: bool  # False if `records` filters the list.


def get_unfiltered_records(stream: StreamConfig, page: Page) -> Sequence[Any]:
    """Return the items that the API paginates, and update `page.record_count` and `page.last_record` to match."""
    if stream.xslt or page.is_large:
        return page.records
    paginated_list = _parse_records_selector(stream.records or "")
    if paginated_list is None:
        return page.records

    items = paginated_list.selector.select_items(page.response, page.template_context)
    if not items:
        return page.records
    if paginated_list.has_nested_records and _is_envelope(items):
        return page.records

    page.record_count = len(items)
    if not (paginated_list.has_nested_records and page.records):
        page.last_record = items[-1]
    return items


def has_unfiltered_count(records_selector: str) -> bool:
    """Return whether `get_unfiltered_records` can find the list that `records_selector` filters or descends into."""
    return _parse_records_selector(records_selector) is not None


@cache
def _parse_records_selector(records_selector: str) -> _PaginatedList | None:
    """Return the list that the selector filters or descends into, or None if it does neither."""
    if match := _NESTED_RECORDS_PATTERN.fullmatch(records_selector):
        return _PaginatedList(compile_selector(match["list"]), has_nested_records=True)
    for pattern in (_JSON_FILTER_PATTERN, _XML_FILTER_PATTERN):
        if match := pattern.fullmatch(records_selector):
            return _PaginatedList(compile_selector(match["list"]), has_nested_records=False)
    return None


def _is_envelope(items: list[Any]) -> bool:
    """Return whether `items` is a single object with no `id`, as in `{"results": [{"items": [...]}]}`."""
    return len(items) == 1 and isinstance(items[0], dict) and not has_record_key(items[0])
