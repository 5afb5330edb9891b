"""Recognizes the offsets and page numbers inside next-page links and cursors."""

import base64
import re
from contextlib import suppress
from typing import Any, NamedTuple

from rest_core.helpers.field_names import normalize_field_name
from rest_core.helpers.patterns import compile_lazily
from rest_core.helpers.text import to_text
from rest_core.helpers.urls import is_absolute_url, parse_query
from tap_rest.pagination.detection import parse_non_negative_integer

_OFFSET_PARAM_PATTERN = compile_lazily(r".*(offset|skip)|start(at|index|position|row)?|from")
_PAGE_PARAM_PATTERN = compile_lazily(r"(current)?page(number|num|no|index)?")
_SIZE_PARAM_PATTERN = compile_lazily(r".*(limit|size)|perpage|top|take|maxresults|count|rows")
# A number that ends a word, such as `10` in `c10` or `0:10:0`. One between letters is part of a random token.
_NUMBER_PATTERN = compile_lazily(r"\b[A-Za-z_]*([0-9]{1,18})\b", re.ASCII)


class LinkPosition(NamedTuple):
    """The query parameters of a next-page link that locate its page. Each is None if the link lacks it."""

    offset: int | None
    page_number: int | None
    size: int | None


def parse_link_position(url: str) -> LinkPosition:
    """Return the offset, page number and page size that `url` has under conventional parameter names."""
    numbers_by_name = {}
    for name, value in parse_query(url):
        number = parse_non_negative_integer(value)
        if number is not None:
            numbers_by_name[normalize_field_name(name)] = number

    def find_number(pattern: re.Pattern[str]) -> int | None:
        return next((number for name, number in numbers_by_name.items() if pattern.fullmatch(name)), None)

    return LinkPosition(
        offset=find_number(_OFFSET_PARAM_PATTERN),
        page_number=find_number(_PAGE_PARAM_PATTERN),
        size=find_number(_SIZE_PARAM_PATTERN),
    )


def is_positional_token(token: Any, *, page_count: int, record_count: int) -> bool:
    """Return whether a link or cursor is an offset or a page number, so that records can shift between its pages.

    Args:
        token: The token of the next page. The number may be part of it, or be encoded in Base64.
        page_count: The number of pages received.
        record_count: The number of records received.
    """
    text = to_text(token)
    parts = [text]
    if is_absolute_url(text):
        link_position = parse_link_position(text)
        if link_position.offset is not None or link_position.page_number is not None:
            return True
        last_segment = text.partition("?")[0].rstrip("/").rpartition("/")[2]
        parts = [last_segment, *(value for _, value in parse_query(text))]

    # An API may count from 0 or 1, and name either the last record received or the next one.
    expected_numbers = {record_count - 1, record_count, record_count + 1, page_count, page_count + 1}
    searched_text = " ".join([*parts, *map(_decode_base64, parts)])
    return not expected_numbers.isdisjoint(map(int, _NUMBER_PATTERN.findall(searched_text)))


class LinkCoverage:
    """Tracks how far into the result the offsets of the next-page links reach.

    An API that removes records after it applies the limit, as for access
    control, returns fewer records than its total although every page was read.

    Attributes:
        record_count: The number of positions up to the end of the last linked page.
        page_count: The number of the last linked page, if the links have page numbers.
    """

    def __init__(self) -> None:
        self.record_count = 0
        self.page_count = 0
        self._previous_offset = 0

    def observe_link(self, url: str, *, page_count: int, max_page_size: int) -> None:
        """Extend the coverage to the page at `url`, which follows `page_count` pages of up to `max_page_size`."""
        offset, page_number, size = parse_link_position(url)
        if offset is not None:
            step = offset - self._previous_offset
            self._previous_offset = offset
            self.record_count = max(self.record_count, offset + min(step, size or step))
        elif page_number is not None:
            # The API may have reduced the size in the link to its own maximum.
            if size is None or size > 2 * max_page_size:
                size = max_page_size
            self.page_count = max(page_number, page_count + 1)
            self.record_count = self.page_count * size


def _decode_base64(text: str) -> str:
    """Return the ASCII text that `text` encodes, or an empty string."""
    with suppress(ValueError):
        return base64.urlsafe_b64decode(text + "==").decode("ascii")
    return ""
