"""Locates the comments of a YAML text, which the parser discards."""

import re

import yaml

_COMMENT_PATTERN = re.compile(r"(?<!\S)#.*")
_COMMENT_LINE_PATTERN = re.compile(r"(?P<indentation> *)#.*\n")
_BLOCK_SCALAR_STYLES = ("|", ">")


def find_comments(text: str, start: int, end: int) -> list[str]:
    """Return the comments between the offsets `start` and `end` of the valid YAML `text`."""
    if "#" not in text[start:end]:
        return []
    comments = []
    offset = start
    for token in yaml.scan(text):
        if not isinstance(token, yaml.ScalarToken):
            continue
        assert token.start_mark
        assert token.end_mark
        content_start = token.start_mark.index
        if not start <= content_start < end:
            continue
        if token.style in _BLOCK_SCALAR_STYLES:  # The header line can have a comment.
            content_start = text.index("\n", content_start)
        comments += _COMMENT_PATTERN.findall(text, offset, content_start)
        offset = token.end_mark.index
    return comments + _COMMENT_PATTERN.findall(text, offset, end)


def skip_nested_comments(text: str, offset: int, column: int) -> int:
    """Return the offset after the comment lines at `offset` that are indented beyond `column`.

    Such a comment belongs to the preceding entry, and is often a disabled setting of it.
    """
    while (match := _COMMENT_LINE_PATTERN.match(text, offset)) and len(match["indentation"]) > column:
        offset = match.end()
    return offset
