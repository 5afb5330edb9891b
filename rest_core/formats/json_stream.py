"""An incremental parser for large JSON bodies.

The result is a skeleton: the document in memory, except that each long array or object is a lazy collection, which
reads its members from the spooled body one segment at a time. A member is an array item or a key-value pair.
"""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from rest_core.formats.body import READ_CHUNK_BYTES, SpooledBody
from rest_core.formats.json_boundaries import find_last_member_boundary
from rest_core.formats.limits import build_depth_error, check_value_size
from rest_core.formats.options import LimitsConfig
from rest_core.formats.raw_json import (
    InMemoryRawList,
    JsonFragment,
    SpooledRawList,
    build_json_syntax_error,
    split_json_array,
    try_split_json_array,
)
from rest_core.helpers.collections import LazyMapping

_ARRAY_BRACKETS = b"[]"
_OBJECT_BRACKETS = b"{}"

# The maximum size of a segment before and after its container becomes lazy. A larger member is a segment by itself.
INITIAL_SEGMENT_BYTES = 64 * 1024
LAZY_SEGMENT_BYTES = 512 * 1024
# A container becomes lazy when it reaches both minimums. An envelope has few segments even if it has many keys.
MIN_LAZY_MEMBER_COUNTS = {_ARRAY_BRACKETS: 10, _OBJECT_BRACKETS: 100}
MIN_LAZY_SEGMENT_COUNT = 6

_MAX_RETAINED_BODY_BYTES = 12 * 1024 * 1024
_MAX_RETAINED_ITEM_COUNT = 50_000
_WINDOW_GROWTH_FACTOR = 4
_MAX_FAILED_GUESSES = 2
_FIRST_KEY_PATTERN = re.compile(rb'\s*\{\s*"[^"]*"')
_NON_WHITESPACE_PATTERN = re.compile(rb"[^ \t\r\n]")
# Matches a member up to the opening bracket of its value, including the key if it has one.
_NESTED_CONTAINER_PREFIX_PATTERN = re.compile(rb'\s*(?:"(?:[^"\\]|\\.)*"\s*:\s*)?(?=[\[{])', re.DOTALL)


class JsonSegment(NamedTuple):
    """A byte range of consecutive members of one array or object."""

    start: int
    end: int
    brackets: bytes
    nesting_level: int  # The number of containers that enclose the array or object.

    def wrap_in_brackets(self, members: bytes) -> bytes:
        """Return `members` as a complete JSON array or object."""
        opening_bracket, closing_bracket = self.brackets
        return b"%c%b%c" % (opening_bracket, members, closing_bracket)


class StreamingJsonParser:
    """Parses a JSON body in bounded memory."""

    def __init__(self, content: SpooledBody, limits: LimitsConfig) -> None:
        self._content = content
        self._limits = limits
        self._failed_guess_count = 0
        self._retained_segments: dict[JsonSegment, InMemoryRawList] = {}
        self._raw_item_count = 0

    def parse_skeleton(self) -> Any:
        """Return the skeleton. The whole body is scanned first, so that invalid JSON yields no records.

        Raises:
            FormatError: If the body is not valid JSON.
            LimitError: If it exceeds `limits.depth` or `limits.line_length`.
        """
        start = self._skip_whitespace(0)
        if self._content.read(1, start) not in (b"[", b"{"):
            check_value_size(self._content.size, self._limits.line_length)
            return JsonFragment(self._content, self._limits.depth).parse(self._content.read())

        value, end = self._parse_container(start, nesting_level=0)
        trailing_offset = self._skip_whitespace(end)
        if trailing_offset < self._content.size:
            raise build_json_syntax_error(self._content, trailing_offset, "Extra data")
        return value

    def _parse_container(self, start: int, nesting_level: int) -> tuple[Any, int]:
        """Return the array or object that opens at `start`, and the offset after its closing bracket."""
        if nesting_level >= self._limits.depth:
            raise build_depth_error(self._limits.depth)
        brackets = _ARRAY_BRACKETS if self._content.read(1, start) == b"[" else _OBJECT_BRACKETS
        member_counts: dict[JsonSegment, int] = {}
        parsed_segments: list[Any] = []
        total_members = 0
        is_lazy = False
        window_bytes = INITIAL_SEGMENT_BYTES
        offset = start  # Always at the opening bracket, a comma or the closing bracket.

        while not member_counts or self._content.read(1, offset) == b",":
            window = JsonSegment(offset + 1, offset + 1 + window_bytes, brackets, nesting_level)
            result = self._parse_next_segment(window, allow_nested_skeleton=not is_lazy)
            if result is None:
                window_bytes = self._grow_window(window_bytes, window.start)
                continue

            segment, members = result
            member_counts[segment] = len(members)
            self._retain_raw_items(segment, members)
            total_members += len(members)
            offset = segment.end
            if not members and (total_members or self._content.read(1, offset) == b","):
                raise build_json_syntax_error(self._content, offset, "Expecting value")

            is_lazy = total_members >= MIN_LAZY_MEMBER_COUNTS[brackets] and len(member_counts) >= MIN_LAZY_SEGMENT_COUNT
            if is_lazy:
                parsed_segments.clear()
                window_bytes = max(window_bytes, LAZY_SEGMENT_BYTES)
            else:
                parsed_segments.append(members)
                window_bytes = INITIAL_SEGMENT_BYTES

        if self._content.read(1, offset) != brackets[1:]:
            raise build_json_syntax_error(self._content, offset, "Expecting ',' delimiter")
        if is_lazy:
            return self._build_lazy_container(member_counts, brackets), offset + 1
        return _merge_segments(parsed_segments, brackets), offset + 1

    def _parse_next_segment(
        self, window: JsonSegment, *, allow_nested_skeleton: bool
    ) -> tuple[JsonSegment, Any] | None:
        """Return the segment of complete members that fit in `window`, and those members.

        If the first member does not fit, it is parsed recursively, provided that its value is a container and
        `allow_nested_skeleton` is set. Otherwise the result is None.
        """
        text = self._content.read(window.end - window.start, window.start)
        if result := self._parse_similar_items(window, text):
            return result

        segment_length = find_last_member_boundary(text, self._limits.depth)
        if segment_length is not None:
            segment = window._replace(end=window.start + segment_length)
            return segment, self._read_members(segment)

        if not allow_nested_skeleton:
            return None
        prefix = _NESTED_CONTAINER_PREFIX_PATTERN.match(text)
        if prefix is None:
            return None
        value, value_end = self._parse_container(window.start + prefix.end(), window.nesting_level + 1)
        # Parsing the member with a placeholder value validates and decodes its key.
        placeholder = self._build_fragment(window).parse(window.wrap_in_brackets(prefix[0] + b"0"))
        members = dict.fromkeys(placeholder, value) if isinstance(placeholder, dict) else [value]
        segment = window._replace(end=self._skip_whitespace(value_end))
        return segment, members

    def _parse_similar_items(self, window: JsonSegment, text: bytes) -> tuple[JsonSegment, Any] | None:
        """Guess the last item boundary in `text` from the first key of its first item, or return None.

        This is much faster than matching brackets. The guess is correct if the items before it are valid JSON.
        """
        item_prefix = _FIRST_KEY_PATTERN.match(text)
        if item_prefix is None or window.brackets != _ARRAY_BRACKETS or self._failed_guess_count >= _MAX_FAILED_GUESSES:
            return None
        segment_length = text.rfind(b"," + item_prefix[0])
        if segment_length < 0:
            return None
        segment = window._replace(end=window.start + segment_length)
        items = try_split_json_array(segment.wrap_in_brackets(text[:segment_length]), self._build_fragment(segment))
        if items is None or items.exceeds_max_depth():
            self._failed_guess_count += 1
            return None
        self._failed_guess_count = 0
        return segment, items

    def _grow_window(self, window_bytes: int, start: int) -> int:
        """Return a larger window size for the member at `start`, which must be loaded in full."""
        if start + window_bytes >= self._content.size:
            raise build_json_syntax_error(self._content, self._content.size, "Unexpected end of input")
        check_value_size(window_bytes - 1, self._limits.line_length)  # The window includes the member's delimiter.
        return min(_WINDOW_GROWTH_FACTOR * window_bytes, self._limits.line_length + 2)

    def _build_lazy_container(self, member_counts: dict[JsonSegment, int], brackets: bytes) -> Any:
        if brackets == _ARRAY_BRACKETS:
            return SpooledRawList(member_counts, self._read_members)
        return LazyMapping(partial(self._iter_object_items, member_counts))

    def _iter_object_items(self, segments: Iterable[JsonSegment]) -> Iterator[tuple[str, Any]]:
        for segment in segments:
            yield from self._read_members(segment).items()

    def _retain_raw_items(self, segment: JsonSegment, members: Any) -> None:
        """Keep the raw items of a moderately large body in memory, so that they are not split again."""
        if not isinstance(members, InMemoryRawList) or self._content.size > _MAX_RETAINED_BODY_BYTES:
            return
        self._raw_item_count += len(members)
        if self._raw_item_count <= _MAX_RETAINED_ITEM_COUNT:
            self._retained_segments[segment] = members

    def _read_members(self, segment: JsonSegment) -> Any:
        if segment in self._retained_segments:
            return self._retained_segments[segment]
        text = segment.wrap_in_brackets(self._content.read(segment.end - segment.start, segment.start))
        fragment = self._build_fragment(segment)
        if segment.brackets == _ARRAY_BRACKETS:
            return split_json_array(text, fragment)
        return fragment.parse(text)

    def _build_fragment(self, segment: JsonSegment) -> JsonFragment:
        opening_bracket_offset = segment.start - 1
        return JsonFragment(self._content, self._limits.depth, segment.nesting_level, opening_bracket_offset)

    def _skip_whitespace(self, offset: int) -> int:
        """Return the offset of the first non-whitespace byte from `offset`, or the size of the body."""
        while chunk := self._content.read(READ_CHUNK_BYTES, offset):
            if match := _NON_WHITESPACE_PATTERN.search(chunk):
                return offset + match.start()
            offset += len(chunk)
        return offset


def _merge_segments(parsed_segments: list[Any], brackets: bytes) -> Any:
    if brackets == _ARRAY_BRACKETS:
        return [item for members in parsed_segments for item in members]
    return {key: value for members in parsed_segments for key, value in members.items()}
