"""JSON parsing that can leave the items of an array as raw text.

Splitting an array into raw items takes about a sixth of the time needed to decode the items.
"""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, chain
from json import JSONDecodeError
from operator import eq
from typing import Any, NamedTuple, cast, override

import msgspec

from rest_core.errors import FormatError
from rest_core.formats.body import READ_CHUNK_BYTES, SpooledBody
from rest_core.formats.charset import find_decoding_error
from rest_core.formats.json_boundaries import exceeds_depth
from rest_core.formats.limits import build_depth_error
from rest_core.helpers.collections import LIST_TYPES, LazyList
from rest_core.helpers.json import dumps, loads

# What msgspec raises for text that it rejects. `loads` accepts more, such as NaN, and has better error messages.
DECODE_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)

# A segment of bare numbers can hold thirty times this many items, and each one becomes a record.
_MAX_CHUNK_ITEMS = 8000

_decode_raw_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


class JsonFragment(NamedTuple):
    """The location of JSON text within a body, which is needed for depth checks and error positions."""

    content: SpooledBody
    max_depth: int
    nesting_level: int = 0  # The number of arrays and objects that enclose the text.
    start_offset: int = 0

    def exceeds_max_depth(self, text: bytes) -> bool:
        """Return whether `text`, at this nesting level, exceeds `max_depth`."""
        return exceeds_depth(text, self.max_depth - self.nesting_level)

    def parse(self, text: bytes) -> Any:
        """Decode `text`, which starts at `start_offset` in `content`.

        Raises:
            FormatError: If `text` is not valid JSON.
            LimitError: If it exceeds `max_depth`.
        """
        if self.exceeds_max_depth(text):
            raise build_depth_error(self.max_depth)
        return self.decode(text)

    def decode(self, text: bytes) -> Any:
        """Decode `text` as `parse` does, without measuring its depth."""
        try:
            return loads(text)
        except RecursionError as error:
            raise build_depth_error(self.max_depth) from error
        except JSONDecodeError as error:
            valid_prefix = error.doc[: error.pos].encode(errors="replace")
            error_offset = self.start_offset + len(valid_prefix)
            raise build_json_syntax_error(self.content, error_offset, error.msg) from None  # It holds the body.
        except (ValueError, ArithmeticError) as error:  # A number is out of range. The error has no position.
            raise build_json_syntax_error(
                self.content, self.start_offset, f"invalid number at or after this position: {error}"
            ) from None


class RawList(LazyList):
    """A JSON array of known length, in which any item can be decoded without decoding the others.

    It supports `==` and `+`, because templates use it as a list.
    """

    @abstractmethod
    def iter_chunks(self) -> Iterator[Sequence[Any]]:
        """Yield consecutive slices of the array. `decode_chunk` converts each one to a list."""

    @abstractmethod
    def get_item(self, index: int) -> Any:
        """Decode the item at the non-negative `index`."""

    @override
    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(decode_chunk, self.iter_chunks()))

    @override
    def __bool__(self) -> bool:
        return len(self) > 0

    @override
    def __getitem__(self, index: Any) -> Any:
        selection = range(len(self))[index]  # Resolves negative indexes and slices, and checks the bounds.
        if isinstance(selection, range):
            return list(map(self.get_item, selection))
        return self.get_item(selection)

    @override
    def __eq__(self, other: object) -> bool:
        return isinstance(other, LIST_TYPES) and len(self) == len(other) and all(map(eq, self, other))

    def __add__(self, other: Sequence[Any]) -> list[Any]:
        if not isinstance(other, LIST_TYPES):
            return NotImplemented
        return [*self, *other]

    def __radd__(self, other: Sequence[Any]) -> list[Any]:
        if not isinstance(other, LIST_TYPES):
            return NotImplemented
        return [*other, *self]


class InMemoryRawList(RawList):
    """A `RawList` whose raw items are in memory."""

    def __init__(self, raw_items: list[msgspec.Raw], fragment: JsonFragment) -> None:
        self.raw_items = raw_items
        self._fragment = fragment

    @override
    def __len__(self) -> int:
        return len(self.raw_items)

    @override
    def iter_chunks(self) -> Iterator[Sequence[Any]]:
        yield self

    @override
    def get_item(self, index: int) -> Any:
        return self.decode_items([self.raw_items[index]])[0]

    def get_slice(self, start: int, end: int) -> InMemoryRawList:
        """Return the items from `start` up to `end` without decoding them."""
        return InMemoryRawList(self.raw_items[start:end], self._fragment)

    def exceeds_max_depth(self) -> bool:
        """Return whether any item exceeds `limits.depth`."""
        return self._exceeds_max_depth(self.raw_items)

    def contains_any_string(self, strings: Iterable[str]) -> bool:
        """Return whether any of `strings` occurs in the items as a complete key or string value."""
        text = b"".join(self.raw_items)
        return any(dumps(string) in text for string in strings)

    def decode_items(self, raw_items: list[msgspec.Raw]) -> list[Any]:
        """Decode `raw_items`, which are some or all of this list's items."""
        if self._exceeds_max_depth(raw_items):
            raise build_depth_error(self._fragment.max_depth)
        items: list[Any] = self._fragment.decode(b"[%b]" % b",".join(raw_items))
        return items

    def _exceeds_max_depth(self, raw_items: list[msgspec.Raw]) -> bool:
        """Measure the depth only of the items that have enough opening brackets, which are much faster to count."""
        max_item_depth = max(self._fragment.max_depth - self._fragment.nesting_level - 1, 0)
        long_items = [bytes(item) for item in raw_items if len(item) > 2 * max_item_depth]
        # `replace` searches with `memchr`, and is many times faster than `count` on long text.
        deep_items = [
            item for item in long_items if len(item) - len(item.replace(b"{", b"").replace(b"[", b"")) > max_item_depth
        ]
        return bool(deep_items) and self._fragment.exceeds_max_depth(b"[%b]" % b"".join(deep_items))


class SpooledRawList(RawList):
    """A `RawList` that stays in the spooled body, and keeps one segment at a time in memory."""

    def __init__[SegmentT: Hashable](
        self, item_counts: Mapping[SegmentT, int], read_segment: Callable[[SegmentT], Sequence[Any]]
    ) -> None:
        """Index the segments.

        Args:
            item_counts: The number of items in each segment, in order.
            read_segment: Returns the items of a segment.
        """
        self._segments: list[Hashable] = list(item_counts)
        self._start_indexes = [0, *accumulate(item_counts.values())]  # The last entry is the total length.
        self._read_segment = lru_cache(maxsize=1)(read_segment)

    @override
    def __len__(self) -> int:
        return self._start_indexes[-1]

    @override
    def iter_chunks(self) -> Iterator[Sequence[Any]]:
        for segment in self._segments:
            items = self._read_segment(segment)
            for start in range(0, len(items), _MAX_CHUNK_ITEMS):
                end = start + _MAX_CHUNK_ITEMS
                if isinstance(items, InMemoryRawList):
                    yield items.get_slice(start, end)
                else:
                    yield items[start:end]

    @override
    def get_item(self, index: int) -> Any:
        segment_index = bisect_right(self._start_indexes, index) - 1
        items = self._read_segment(self._segments[segment_index])
        return items[index - self._start_indexes[segment_index]]


def decode_chunk(chunk: Sequence[Any]) -> list[Any]:
    """Return the decoded items of `chunk`, which is an `InMemoryRawList` or already a list."""
    if isinstance(chunk, InMemoryRawList):
        return chunk.decode_items(chunk.raw_items)
    return cast("list[Any]", chunk)


def split_json_array(text: bytes, fragment: JsonFragment) -> Sequence[Any]:
    """Return the items of the JSON array `text`: raw if msgspec accepts the text, and otherwise decoded."""
    items: Sequence[Any] | None = try_split_json_array(text, fragment)
    return fragment.parse(text) if items is None else items


def try_split_json_array(text: bytes, fragment: JsonFragment) -> InMemoryRawList | None:
    """Return the raw items of the JSON array `text`, or None if msgspec rejects it."""
    try:
        return InMemoryRawList(_decode_raw_array(to_single_line(text)), fragment)
    except DECODE_ERRORS:
        return None


def to_single_line(text: bytes) -> bytes:
    """Remove line breaks from JSON `text`, so that its items can be copied into Singer messages.

    A trailing line break is outside every item, so it does not cause reformatting.
    """
    has_inner_line_feed = 0 <= text.find(b"\n") < len(text) - 1
    if has_inner_line_feed or 0 <= text.find(b"\r") < len(text) - 2:
        return msgspec.json.format(text, indent=-1)
    return text


def build_json_syntax_error(content: SpooledBody, offset: int, reason: str) -> FormatError:
    """Return an error with the line and column of `offset`, or the decoding error if `content` is not UTF-8."""
    if decoding_error := find_decoding_error(content):
        return decoding_error
    line_number = 1
    line_start = 0
    for chunk_start in range(0, offset, READ_CHUNK_BYTES):
        chunk = content.read(min(READ_CHUNK_BYTES, offset - chunk_start), chunk_start)
        if b"\n" in chunk:
            line_number += chunk.count(b"\n")
            line_start = chunk_start + chunk.rindex(b"\n") + 1
    position = f"line {line_number}, column {offset - line_start + 1}"
    return FormatError(f"the response is not valid JSON: {position}: {reason}; see `format` and `replace`")
