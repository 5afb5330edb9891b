"""Detects from a response that more pages exist."""

import re
from collections.abc import Collection
from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple

from rest_core.helpers.field_names import has_record_key, normalize_field_name
from rest_core.helpers.patterns import compile_lazily
from rest_core.templates.operators import is_truthy
from tap_rest.extract.page import Page
from tap_rest.pagination.fields import (
    HAS_MORE_PATTERN,
    IS_LAST_PATTERN,
    NEXT_TOKEN_PATTERN,
    NEXT_URL_PATTERN,
    TOTAL_PAGES_PATTERN,
    TOTAL_PATTERN,
    PaginationField,
    has_list_value,
    iter_body_fields,
    iter_header_fields,
)


class FieldRole(StrEnum):
    """The conventional meaning of a pagination field."""

    URL = "url"
    TOKEN = "token"
    HAS_MORE = "has_more"
    TOTAL = "total"
    TOTAL_PAGES = "total_pages"


class PaginationHint(NamedTuple):
    """Evidence in a response that more pages exist.

    Attributes:
        selector: The field or header that contains the evidence.
        role: The meaning of that field.
        has_more_selector: A flag that is false on the last page, if the response has one.
    """

    selector: str
    role: FieldRole
    has_more_selector: str | None = None


_NAME_PATTERNS_BY_ROLE = {
    FieldRole.URL: NEXT_URL_PATTERN,
    FieldRole.TOKEN: NEXT_TOKEN_PATTERN,
    FieldRole.HAS_MORE: HAS_MORE_PATTERN,
    FieldRole.TOTAL: TOTAL_PATTERN,
    FieldRole.TOTAL_PAGES: TOTAL_PAGES_PATTERN,
}
_URL_VALUE_PATTERN = compile_lazily(r"https?://|\.{0,2}/|[\w./-]*\?|[\w/-]+\.(json|xml|csv)$")
_MAX_INTEGER_DIGITS = 18
_INTEGER_PATTERN = compile_lazily(rf"\s*\d{{1,{_MAX_INTEGER_DIGITS}}}\s*", re.ASCII)


def is_flag_set(value: Any) -> bool:
    """Return whether a flag such as `has_more` is true. The strings "no" and "null" are also false."""
    if not is_truthy(value):
        return False
    return not (isinstance(value, str) and value.strip().lower() in ("no", "null"))


def parse_non_negative_integer(value: Any) -> int | None:
    """Convert a number or a string of digits to an integer, or return None if it is not a plausible count."""
    if isinstance(value, str):
        return int(value) if _INTEGER_PATTERN.fullmatch(value) else None
    if type(value) in (int, Decimal) and 0 <= value < 10**_MAX_INTEGER_DIGITS:
        return int(value)
    return None


def get_field_role(name: str) -> FieldRole | None:
    """Return the conventional meaning of a normalized field name, if it has one."""
    for role, pattern in _NAME_PATTERNS_BY_ROLE.items():
        if pattern.fullmatch(name):
            return role
    return None


def find_pagination_fields(page: Page, primary_keys: Collection[str] = ()) -> list[PaginationField]:
    """Return the headers and body fields of `page` that could describe pagination.

    If the body is itself a record, its fields, such as `next`, are data. So is
    the `total` of a body that contains no list.
    """
    if page.pagination_fields is None or page.pagination_fields[0] != primary_keys:
        page.pagination_fields = (primary_keys, _search_pagination_fields(page, primary_keys))
    return page.pagination_fields[1]


def _search_pagination_fields(page: Page, primary_keys: Collection[str]) -> list[PaginationField]:
    header_fields = list(iter_header_fields(page.response.headers))
    body = page.response.data
    if not isinstance(body, dict):
        return header_fields
    if page.records_path != ():
        return [*header_fields, *iter_body_fields(body, page.records_path)]
    if has_record_key(body, primary_keys):
        return header_fields

    body_fields = list(iter_body_fields(body, ()))
    if not has_list_value(body):
        body_fields = [field for field in body_fields if get_field_role(field.name) is not FieldRole.TOTAL]
    return header_fields + body_fields


def find_next_url(fields: list[PaginationField]) -> str | None:
    """Return the URL of the next page, preferring an absolute URL to a relative one."""
    urls: list[str] = [field.value for field in fields if is_next_url(field)]
    if not urls:
        return None
    return min(urls, key=lambda url: not url.startswith("http"))


def find_pagination_hint(page: Page, fields: list[PaginationField]) -> PaginationHint | None:
    """Return the strongest evidence that `page` is not the last page, if there is any.

    Args:
        page: The first page of a query.
        fields: The result of `find_pagination_fields` for `page`.
    """
    if page.response.get_link("next"):
        return PaginationHint("link:next", FieldRole.URL)
    if not fields or any(map(indicates_last_page, fields)):
        return None

    url_field = next(filter(is_next_url, fields), None)
    if url_field:
        return PaginationHint(url_field.selector, FieldRole.URL)

    flag_field = next(filter(indicates_more_pages, fields), None)
    has_more_selector = None
    if flag_field and HAS_MORE_PATTERN.fullmatch(flag_field.name):
        has_more_selector = flag_field.selector

    token_field = next(filter(_is_next_token, fields), None)
    if token_field:
        return PaginationHint(token_field.selector, FieldRole.TOKEN, has_more_selector)

    if total_hint := _find_total_pages_hint(fields) or _find_total_records_hint(page, fields):
        return total_hint
    if flag_field:
        return PaginationHint(flag_field.selector, FieldRole.HAS_MORE, has_more_selector)
    return None


def guess_cursor_param(selector: str) -> str:
    """Guess the request parameter for a cursor field. For example, `nextPageToken` is usually sent as `pageToken`."""
    field_name = re.split("[.:]", selector)[-1]
    param = re.sub(r"(?i)^(x-)?(next|end)[-_]?", "", field_name).strip("_")
    if not param:
        return "cursor"
    return param[0].lower() + param[1:]


def is_next_url(field: PaginationField) -> bool:
    """Return whether `field` contains the URL of the next page."""
    _, name, value = field
    if not isinstance(value, str) or not value.strip():
        return False
    if NEXT_URL_PATTERN.fullmatch(name):
        return True
    return name in ("next", "nextpage") and _URL_VALUE_PATTERN.match(value) is not None


def indicates_more_pages(field: PaginationField) -> bool:
    """Return whether `field` is a flag, such as `has_more: true`, that indicates another page."""
    _, name, value = field
    if HAS_MORE_PATTERN.fullmatch(name):
        return is_flag_set(value)
    is_false = value is False or value == "false"
    return is_false and IS_LAST_PATTERN.fullmatch(name) is not None


def indicates_last_page(field: PaginationField) -> bool:
    """Return whether `field` is a flag, such as `has_more: false`, that indicates the last page."""
    _, name, value = field
    if HAS_MORE_PATTERN.fullmatch(name):
        return name != "truncated" and value is not None and not is_flag_set(value)
    is_true = value is True or value == "true"
    return is_true and IS_LAST_PATTERN.fullmatch(name) is not None


def _is_next_token(field: PaginationField) -> bool:
    _, name, value = field
    if name == "offset":
        # Airtable's `offset` is an opaque token. A numeric `offset` is the position of the current page.
        return isinstance(value, str) and value != "" and not value.isdigit()
    if name in ("nextcursor", "nexttoken") and parse_non_negative_integer(value) == 0:
        # 0 is a valid cursor, although it cannot be the next page number or offset.
        return True
    if not NEXT_TOKEN_PATTERN.fullmatch(name):
        return False
    return is_flag_set(value) and value not in (-1, "-1")


def _find_total_pages_hint(fields: list[PaginationField]) -> PaginationHint | None:
    for selector, name, value in fields:
        if TOTAL_PAGES_PATTERN.fullmatch(name) and _is_count_above(value, 1):
            return PaginationHint(selector, FieldRole.TOTAL_PAGES)
    return None


def _find_total_records_hint(page: Page, fields: list[PaginationField]) -> PaginationHint | None:
    list_total_name = None  # For example, `totalorders` if the records are in `orders`.
    if page.records_path:
        list_total_name = f"total{normalize_field_name(page.records_path[-1])}"

    for selector, name, value in fields:
        is_list_total = name == list_total_name and type(value) is int
        if (TOTAL_PATTERN.fullmatch(name) or is_list_total) and _is_count_above(value, page.record_count):
            return PaginationHint(selector, FieldRole.TOTAL)
    return None


def _is_count_above(value: Any, threshold: int) -> bool:
    count = parse_non_negative_integer(value)
    return count is not None and count > threshold
