"""Finds the headers and body fields whose names conventionally describe pagination.

Every name pattern matches a normalized name: lowercase letters and digits only.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from rest_core.helpers.collections import LIST_TYPES
from rest_core.helpers.field_names import normalize_field_name
from rest_core.helpers.patterns import compile_lazily

type KeyPath = tuple[str, ...]


def _compile_alternatives(*patterns: str) -> re.Pattern[str]:
    return compile_lazily("|".join(patterns))


_ITEM_NOUN = "(page|result|item|record|row|element|entrie|hit)s?"

NEXT_URL_PATTERN = _compile_alternatives(
    "(odata)?next(page|records|results)?(link|url|uri|href|path)",
    "after(url|link)",
)
NEXT_TOKEN_PATTERN = _compile_alternatives(
    "next(page)?(token|cursor|marker|key|offset|start|id|after|number|continuationtoken|paginationtoken)?",
    "next(max|min|since)id|nextstartkey|nextbatch|nextcursormark|nextforwardtoken|cursornext",
    "(end|after|paging|page)?cursor",
    "(ms)?continuation(token)?|continue",
    "(paging|pagination|page)token",
    "scrollid|after|sforcelocator|lastevaluatedkey|resumptiontoken|marker",
)
HAS_MORE_PATTERN = _compile_alternatives(
    f"has(more|next)({_ITEM_NOUN}|data)?",
    f"more({_ITEM_NOUN}|available|itemsincollection)?",
    "(is)?truncated|exceededtransferlimit",
)
IS_LAST_PATTERN = _compile_alternatives("(is)?last(page)?", "endofstream", "done")
TOTAL_PAGES_PATTERN = _compile_alternatives(
    "(wp|pagination)?(totalpages|pagecount)",
    "totalpagecount",
    "(num|max|nb|numberof)?pages|lastpage",
)
TOTAL_PATTERN = _compile_alternatives(
    f"(wp|pagination)?total(numberof)?(?!page)({_ITEM_NOUN})?(count|size)?",
    "(odata|result|record|row)?count",
    "numfound|recordsfiltered",
)
PAGE_NUMBER_PATTERN = _compile_alternatives("page", "currentpage", "pagenumber")

# Objects in which every field may describe pagination.
PAGINATION_CONTAINER_PATTERN = _compile_alternatives(
    "meta(data)?|links?|cursors?|next(page)?|info|d|data|response|result",
    "(page|paging|pagination)(info|context|data|details|meta|metadata)?|pager|pages",
    "responsemetadata|additionaldata|resultinfo",
)
# Objects in which only `RECORD_TOTAL_PATTERN` is a record count, because a bare `total` may be an amount.
SUMMARY_CONTAINER_PATTERN = _compile_alternatives("summary|stats|statistics|counts?|totals")
RECORD_TOTAL_PATTERN = _compile_alternatives(f"total(count|(?!page){_ITEM_NOUN})")
# Fields that describe pagination in any object.
UNAMBIGUOUS_FIELD_PATTERN = _compile_alternatives(
    f"has(more|next)({_ITEM_NOUN})?",
    "next(page)?(token|cursor)",
    "endcursor",
    "totalpages",
)

_HEADER_NAME_PATTERNS = (
    NEXT_URL_PATTERN,
    NEXT_TOKEN_PATTERN,
    HAS_MORE_PATTERN,
    IS_LAST_PATTERN,
    TOTAL_PATTERN,
    TOTAL_PAGES_PATTERN,
    PAGE_NUMBER_PATTERN,
)
# The fields of an object such as `next: {href: ...}`, which is equivalent to `next_href`.
_NEXT_OBJECT_FIELD_NAMES = ("href", "url", "uri", "link", "offset", "token", "page")
# A `Content-Range` that counts records rather than bytes, such as `items 0-24/319`.
_RECORD_RANGE_PATTERN = compile_lazily(r"(?!bytes)[a-z ]*\d+-\d+/(?P<total>\d+)", re.IGNORECASE)
_CONTENT_RANGE_TOTAL_SELECTOR = '{{ headers["Content-Range"].split("/")[-1] }}'
_JSON_HAS_NEXT_PATTERN = compile_lazily(r'"has_?(next|more)\w*"\s*:\s*true', re.IGNORECASE)
# An object with an unconventional name is searched only if it has at most this many fields.
_MAX_SEARCHED_FIELD_COUNT = 30


class PaginationField(NamedTuple):
    """A header or body field that may describe pagination.

    Attributes:
        selector: The selector that reads the field from a response.
        name: The normalized name, or the conventional name with the same meaning.
    """

    selector: str
    name: str
    value: Any


def iter_header_fields(headers: Mapping[str, str]) -> Iterator[PaginationField]:
    """Yield the response headers that describe pagination."""
    for header_name in headers:
        name = _normalize_pagination_header(header_name)
        if name == "contentrange":
            if match := _RECORD_RANGE_PATTERN.fullmatch(headers[header_name]):
                yield PaginationField(_CONTENT_RANGE_TOTAL_SELECTOR, "total", match["total"])
        elif name == "pagination":  # ASP.NET sends a JSON object in `X-Pagination`.
            if _JSON_HAS_NEXT_PATTERN.search(headers[header_name]):
                yield PaginationField(f"header:{header_name}", "islast", False)
        elif name:
            yield PaginationField(f"header:{header_name}", name, headers[header_name])


def iter_body_fields(
    container: dict[str, Any],
    records_path: KeyPath | None,
    container_selector: str = "$",
    container_name: str = "",
) -> Iterator[PaginationField]:
    """Yield the fields of a response body that are outside the records, including nested ones.

    Args:
        container: The body, or an object inside it.
        records_path: The keys that lead from `container` to the records. It is
            empty if they are not inside `container`, and None if their path is unknown.
        container_selector: The JSONPath of `container`.
        container_name: The normalized name of the field whose value is `container`.
    """
    for key, value in container.items():
        name = normalize_field_name(key)
        selector = f"{container_selector}.{key}"
        if records_path and records_path[0] == key:
            if records_path[1:] and isinstance(value, dict):
                yield from iter_body_fields(value, records_path[1:], selector, name)
        elif name in ("link", "links") and (links := _find_link_objects(value)):
            yield from _iter_next_link_fields(links, selector)
        elif isinstance(value, dict):
            nested_records_path = None if records_path is None else ()
            yield from _iter_object_fields(PaginationField(selector, name, value), nested_records_path)
        elif container_name.startswith("next") and name in _NEXT_OBJECT_FIELD_NAMES:
            yield PaginationField(selector, f"next{name}", value)
        else:
            yield PaginationField(selector, name, value)


def has_list_value(container: dict[str, Any]) -> bool:
    """Return whether any direct field of `container` is a list."""
    return any(isinstance(value, LIST_TYPES) for value in container.values())


@lru_cache(maxsize=4096)
def _normalize_pagination_header(header_name: str) -> str | None:
    """Return the normalized name of a header, or None if the header cannot describe pagination."""
    name = normalize_field_name(header_name.lower().removeprefix("x-"))
    if name in ("contentrange", "pagination"):
        return name
    if any(pattern.fullmatch(name) for pattern in _HEADER_NAME_PATTERNS):
        return name
    return None


def _iter_object_fields(field: PaginationField, records_path: KeyPath | None) -> Iterator[PaginationField]:
    """Yield the candidate fields of `field`, whose value is an object."""
    selector, name, value = field
    if PAGINATION_CONTAINER_PATTERN.fullmatch(name):
        yield from iter_body_fields(value, records_path, selector, name)
        return
    if name == "total" and "value" in value:  # Elasticsearch sends `total: {value: 10}`.
        yield PaginationField(f"{selector}.value", name, value["value"])
        if "relation" in value:
            yield PaginationField(f"{selector}.relation", "totalrelation", value["relation"])
        return

    yield field
    if len(value) > _MAX_SEARCHED_FIELD_COUNT:
        return
    # An object that contains a list describes that list, which can be the records only if their path is unknown.
    if records_path is not None and has_list_value(value):
        return

    patterns = [UNAMBIGUOUS_FIELD_PATTERN]
    if SUMMARY_CONTAINER_PATTERN.fullmatch(name):
        patterns.append(RECORD_TOTAL_PATTERN)
    for nested_field in iter_body_fields(value, records_path, selector, name):
        if any(pattern.fullmatch(nested_field.name) for pattern in patterns):
            yield nested_field


def _find_link_objects(value: Any) -> list[dict[str, Any]]:
    """Return the objects of the form `{rel: next, href: ...}` in a list or a single value."""
    candidates = value if isinstance(value, list) else [value]
    return [link for link in candidates if isinstance(link, dict) and _get_link_relation(link)]


def _iter_next_link_fields(links: list[dict[str, Any]], selector: str) -> Iterator[PaginationField]:
    for link in links:
        if _get_link_relation(link) == "next":
            url = link.get("href") or link.get("url")
            yield PaginationField(selector, "nextlink", url)


def _get_link_relation(link: dict[str, Any]) -> Any:
    return link.get("rel") or link.get("relation")
