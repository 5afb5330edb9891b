"""Finds the evidence in one response that the records received so far are not the whole result.

It applies to every page and pagination type, so it accepts only fields that have
one meaning. A `cursor` or `marker`, for example, may only echo the request.
"""

from collections.abc import Collection
from http import HTTPStatus
from typing import Any

from rest_core.formats.detection import DocumentFormat
from rest_core.helpers.collections import LIST_TYPES
from rest_core.helpers.patterns import compile_lazily
from rest_core.helpers.text import to_text
from rest_core.helpers.urls import parse_query, resolve_url
from rest_core.response import Response
from tap_rest.extract.page import Page
from tap_rest.pagination.detection import (
    find_pagination_fields,
    indicates_last_page,
    indicates_more_pages,
    is_flag_set,
    is_next_url,
    parse_non_negative_integer,
)
from tap_rest.pagination.fields import NEXT_TOKEN_PATTERN, PaginationField, iter_header_fields

_FORWARD_TOKEN_PATTERN = compile_lazily(
    "next.*|.*continuation.*|continue|sforcelocator|lastevaluatedkey|resumptiontoken"
)
_CONTENT_RANGE_PATTERN = compile_lazily(r"\d+-(?P<last_index>\d{1,18})/(?P<total>\d{1,18})")
_PARTIAL_RESULT_FLAGS = ("incomplete_results", "incompleteResults", "incompleteSearch", "partialResults")


def find_envelope_fields(page: Page, primary_keys: Collection[str] = ()) -> list[PaginationField]:
    """Return the pagination fields of `page`. A body that is itself the record has none, although its headers may."""
    if _get_envelope(page) is None:
        return list(iter_header_fields(page.response.headers))
    return find_pagination_fields(page, primary_keys)


def find_next_page_evidence(page: Page, fields: list[PaginationField], known_tokens: Collection[Any]) -> str | None:
    """Return the name of a field or header that shows that another page follows `page`, or None.

    Args:
        page: The page at which pagination would end.
        fields: The result of `find_envelope_fields` for `page`.
        known_tokens: Values that do not point to another page, such as the token that requested `page`.
    """
    if any(map(indicates_last_page, fields)):
        return None

    response = page.response
    link = response.get_link("next")
    if link and _is_new_token(link, response, known_tokens):
        return "link:next"
    for field in fields:
        if indicates_more_pages(field):
            return field.selector
        if (is_next_url(field) or _is_forward_token(field)) and _is_new_token(field.value, response, known_tokens):
            return field.selector
    return None


def has_unread_range(page: Page) -> bool:
    """Return whether `page` has status 206, and a `Content-Range` does not show that it is the last part."""
    response = page.response
    if response.status_code != HTTPStatus.PARTIAL_CONTENT or not page.record_count:
        return False
    match = _CONTENT_RANGE_PATTERN.search(response.headers.get("Content-Range", ""))
    return not match or int(match["last_index"]) + 1 < int(match["total"])


def has_envelope(page: Page) -> bool:
    """Return whether the body of `page` can contain anything other than the records, such as a token."""
    response = page.response
    if response.document.format is DocumentFormat.CSV:
        return False
    return not (page.records_path == () and isinstance(response.data_or_text, LIST_TYPES))


def find_partial_result_evidence(page: Page) -> str | None:
    """Return a description of the field with which a search API reports that it omitted records, or None."""
    body = _get_envelope(page)
    if body is None:
        return None

    shards = body.get("_shards")
    if isinstance(shards, dict) and (failed_count := parse_non_negative_integer(shards.get("failed"))):
        return f"`_shards.failed` is {failed_count}"
    # Outside a search result, `timed_out` may only mean that a long poll had no events.
    if body.get("timed_out") is True and "hits" in body:
        return "`timed_out` is true"

    for container in (body, body.get("responseHeader")):
        if isinstance(container, dict):
            for name in _PARTIAL_RESULT_FLAGS:
                if container.get(name) is True:
                    return f"`{name}` is true"
    return None


def _get_envelope(page: Page) -> dict[str, Any] | None:
    """Return the object around the records of `page`, or None if there is none or the body is itself the record."""
    is_single_record = not page.is_collection or (page.records_path == () and page.record_count == 1)
    if is_single_record or page.response.document.format not in (DocumentFormat.JSON, DocumentFormat.XML):
        return None
    body = page.response.data_or_text
    return body if isinstance(body, dict) else None


def _is_forward_token(field: PaginationField) -> bool:
    _, name, value = field
    if not (_FORWARD_TOKEN_PATTERN.fullmatch(name) and NEXT_TOKEN_PATTERN.fullmatch(name)):
        return False
    return is_flag_set(value) and value not in (-1, "-1")


def _is_new_token(token: Any, response: Response, known_tokens: Collection[Any]) -> bool:
    """Return whether `token` would request something other than `response`."""
    text = to_text(token)
    if text in map(to_text, known_tokens):
        return False
    if isinstance(token, str) and resolve_url(response.url, token) == response.url:
        return False
    # A page number may equal another parameter, such as the page size, by coincidence.
    return text.isdigit() or all(text != value for _, value in parse_query(response.url))
