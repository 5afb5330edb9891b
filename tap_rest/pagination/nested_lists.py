"""Detects a truncated list inside a response, such as a nested GraphQL connection, that a stream reads as records.

Pagination requests more outer records, but never the rest of a list inside one.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from rest_core.helpers.collections import LIST_TYPES
from rest_core.helpers.field_names import normalize_field_name
from rest_core.helpers.patterns import compile_lazily
from rest_core.selectors import compile_selector
from rest_core.selectors.base import flatten_matches
from rest_core.selectors.jsonpath import SimplePathSelector
from rest_core.selectors.paths import WILDCARD, PathStep, find_path_matches
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.page import Page
from tap_rest.nesting.link import ParentLink
from tap_rest.pagination.detection import is_flag_set, parse_non_negative_integer

_MORE_ITEMS_FLAG_PATTERN = compile_lazily("has(more|next)(page|items|results|records)?")
_NEXT_REFERENCE_PATTERN = compile_lazily("next(page)?(token|cursor)|next(records|page)?(url|link)")
_ITEM_TOTAL_NAMES = ("totalcount", "totalsize")
_PAGE_INFO_NAMES = ("pageinfo", "pagination", "paging")

type Connection = tuple[dict[str, Any], str]
"""An object that wraps a list, and the key of that list."""


def find_truncated_list(
    stream: StreamConfig, page: Page, *, is_page_continued: bool, is_later_page: bool, link: ParentLink | None = None
) -> str | None:
    """Return the name of a field that shows that a nested list that `stream` reads has more items, or None.

    If a page has only one list at a path, that may be the list that is being paginated. It then has more items as
    long as another page follows, and its total includes the earlier pages.

    Args:
        stream: The stream that requested `page`, or a child stream that reads the same response.
        page: The page as the requesting stream extracted it.
        is_page_continued: Whether another page follows, or a stop condition prevented that.
        is_later_page: Whether `page` is not the first of its query.
        link: The link to the parent stream, if `stream` is a child table.
    """
    if not stream.explode and not stream.uses_parent_response and not _is_inside_list(stream.records):
        return None
    for roots, steps in _iter_list_paths(stream, page, link):
        connections = _iter_connections_at(roots, steps)
        first_connections = list(islice(connections, 2))
        may_be_paginated = len(first_connections) == 1
        if may_be_paginated and is_page_continued:
            continue
        use_total = not (may_be_paginated and is_later_page)
        for container, list_key in chain(first_connections, connections):
            if field_name := _find_truncation_field(container, list_key, use_total=use_total):
                return field_name
    return None


def _iter_list_paths(
    stream: StreamConfig, page: Page, link: ParentLink | None
) -> Iterator[tuple[Iterable[Any], tuple[PathStep, ...]]]:
    """Yield each path through which `stream` may read a nested list, after the values at which it starts."""
    records_steps = _get_steps(stream.records)
    if len(records_steps) > 1 and (stream.uses_parent_response or _is_inside_list(stream.records)):
        yield [page.response.data], records_steps

    explode_steps = _get_steps(stream.explode)
    if len(explode_steps) > 1:
        yield _iter_outer_records(stream, page, link), explode_steps


@lru_cache(maxsize=256)
def _is_inside_list(records_selector: str | None) -> bool:
    """Return whether the selected list is nested in another. Pagination covers only the first list on the path."""
    steps = _get_steps(records_selector)
    return WILDCARD in steps[: max(_find_list_index(steps), 0)]


def _iter_outer_records(stream: StreamConfig, page: Page, link: ParentLink | None) -> Iterable[Any]:
    """Return the objects in the response at which the `explode` path of `stream` starts."""
    if stream.uses_parent_response and stream.records:
        return compile_selector(stream.records).select_items(page.response, page.template_context) or []
    if link is None:
        rows: Iterable[Any] = page.template_context["rows"]
        return rows

    records = _iter_outer_records(link.parent, page, link.parent_link)
    if not link.parent.explode:
        return records
    parent_steps = _get_steps(link.parent.explode)
    return (item for record in records for item in flatten_matches(find_path_matches(record, parent_steps)))


def _get_steps(selector_source: str | None) -> tuple[PathStep, ...]:
    selector = compile_selector(selector_source) if selector_source else None
    return selector.steps if isinstance(selector, SimplePathSelector) else ()


def _find_list_index(steps: tuple[PathStep, ...]) -> int:
    """Return the index of the key of the innermost list on the path `steps`."""
    list_index = len(steps) - 1
    if WILDCARD in steps:
        # In `edges[*].node`, the list is `edges`. In `orders[*].lines.data`, it is `data`.
        last_wildcard_index = list_index - steps[::-1].index(WILDCARD)
        if last_wildcard_index >= list_index - 1:
            list_index = last_wildcard_index - 1
    return list_index


def _iter_connections_at(roots: Iterable[Any], steps: tuple[PathStep, ...]) -> Iterator[Connection]:
    """Yield the objects that wrap the innermost list on the path `steps`. The item of an outer list is not one."""
    list_index = _find_list_index(steps)
    if list_index < 1 or not isinstance(steps[list_index - 1], str):
        return

    list_key = str(steps[list_index])
    for root in roots:
        for container in find_path_matches(root, steps[:list_index]):
            if isinstance(container, dict) and isinstance(container.get(list_key), LIST_TYPES):
                yield container, list_key


def _find_truncation_field(container: dict[str, Any], list_key: str, *, use_total: bool) -> str | None:
    for key, value in container.items():
        name = normalize_field_name(key)
        if name in _PAGE_INFO_NAMES and isinstance(value, dict):
            for nested_key, nested_value in value.items():
                if _indicates_more_items(normalize_field_name(nested_key), nested_value):
                    return f"{key}.{nested_key}"
        elif name in _ITEM_TOTAL_NAMES:
            if use_total and (parse_non_negative_integer(value) or 0) > len(container[list_key]):
                return key
        elif _indicates_more_items(name, value):
            return key
    return None


def _indicates_more_items(name: str, value: Any) -> bool:
    is_indicator = _MORE_ITEMS_FLAG_PATTERN.fullmatch(name) or _NEXT_REFERENCE_PATTERN.fullmatch(name)
    return is_indicator is not None and is_flag_set(value)
