"""Measures the depth of JSON text and finds member boundaries from its brackets alone, without parsing it."""

import re

from rest_core.formats.limits import build_depth_error
from rest_core.helpers.patterns import compile_lazily

_BRACES_TO_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'[]{}"'))
_TOKEN_PATTERN = compile_lazily(rb'"[^"]*"|[][{},]')
_DEPTH_CHANGES = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
# Longer text nearly always has more opening brackets than the depth limit, so counting them would prove nothing.
_MAX_BRACKET_COUNT_BYTES = 32 * 1024


def exceeds_depth(text: bytes, max_depth: int) -> bool:
    """Return whether the JSON `text` is nested more than `max_depth` levels deep."""
    if len(text) <= max_depth:
        return False
    if len(text) <= _MAX_BRACKET_COUNT_BYTES and text.count(b"{") + text.count(b"[") <= max_depth:
        return False
    brackets = _extract_brackets(_mask_escape_sequences(text))
    if b"[" * (max_depth + 1) in brackets:
        return True
    return b"[]" in _remove_innermost_pairs(brackets, max_depth)


def find_last_member_boundary(text: bytes, max_depth: int) -> int | None:
    """Return the offset at which the last complete member in `text` ends.

    Args:
        text: Part of an array or object, which starts with a member and may end anywhere.
        max_depth: The value of `limits.depth`.

    Returns:
        The offset of the container's closing bracket, else of the last comma between its members, else None.

    Raises:
        LimitError: If a member is nested more than `max_depth` levels deep.
    """
    text = _mask_escape_sequences(text)
    ends_inside_string = text.count(b'"') % 2 == 1
    if ends_inside_string:
        text = text[: text.rindex(b'"')]
    unmatched_brackets = _remove_innermost_pairs(_extract_brackets(text), max_depth)
    if b"[]" in unmatched_brackets:
        raise build_depth_error(max_depth)
    if unmatched_brackets.startswith(b"]"):
        return _find_closing_bracket(text)
    return _find_last_comma(text, depth_at_end=len(unmatched_brackets))


def _mask_escape_sequences(text: bytes) -> bytes:
    """Return text of the same length in which every quote starts or ends a string."""
    if b"\\" not in text or b'\\"' not in text:  # The search for one byte is much faster, and usually decides.
        return text
    return text.replace(b"\\\\", b"__").replace(b'\\"', b"__")


def _extract_brackets(masked_text: bytes) -> bytes:
    """Return the brackets and braces outside strings, all as square brackets."""
    brackets_and_quotes = masked_text.translate(_BRACES_TO_BRACKETS, _NON_STRUCTURAL_BYTES)
    # Most strings are now empty, and `replace` removes them faster than the regular expression does.
    return re.sub(rb'"[^"]*"?', b"", brackets_and_quotes.replace(b'""', b""))


def _remove_innermost_pairs(brackets: bytes, level_count: int) -> bytes:
    """Remove `level_count` levels of matched brackets. Any remaining pair was nested more deeply than that."""
    for _ in range(level_count):
        if b"[]" not in brackets:
            break
        brackets = brackets.replace(b"[]", b"")
    return brackets


def _find_closing_bracket(text: bytes) -> int | None:
    depth = 0
    for token in _TOKEN_PATTERN.finditer(text):
        depth += _DEPTH_CHANGES.get(text[token.start()], 0)
        if depth < 0:
            return token.start()
    return None


def _find_last_comma(text: bytes, depth_at_end: int) -> int | None:
    """Return the offset of the last top-level comma. Scanning backwards tokenizes only the last member."""
    reversed_text = text[::-1]
    depth = depth_at_end
    for token in _TOKEN_PATTERN.finditer(reversed_text):
        if depth == 0 and token[0] == b",":
            return len(text) - token.end()
        depth -= _DEPTH_CHANGES.get(reversed_text[token.start()], 0)
    return None
