"""Serialization of a config as YAML with comments.

Strings from a document or a response are untrusted. They are escaped so that they cannot inject templates or YAML.
"""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from rest_core.helpers.masking import mask_text
from rest_core.templates.template import is_template

# A generated config, whose values can be `RawTemplate` and `CommentedValue` objects.
type CommentedConfig = dict[str, Any]

_INDENT = "  "
_COMMENT_PREFIX = "# "
_LIST_MARKER = "-"
_MAX_LINE_WIDTH = 100
_MAX_COMMENT_WIDTH = 80
_MIN_COMMENT_WIDTH = 40
_MAX_INLINE_MAPPING_DEPTH = 2
_PLAIN_SCALAR_PATTERN = re.compile(r"[A-Za-z_/$][\w./$@%=&+~-]*|https?://[\w./:%~-]*[\w/]", re.ASCII)
_YAML_KEYWORDS = frozenset({"null", "true", "false", "yes", "no", "on", "off", "y", "n"})
_ENV_REFERENCE_PATTERN = re.compile(r"\benv\.([A-Za-z_]\w*)")


class RawTemplate(str):
    """A trusted string whose template syntax is preserved. Template syntax in any other string is escaped."""


@dataclass(frozen=True)
class CommentedValue:
    """A value with a comment above it. A commented-out value is a suggestion that the user can enable."""

    value: Any
    comment: str
    is_commented_out: bool = False


def mark_as_guess(value: Any, reason: str, *, is_commented_out: bool = False) -> CommentedValue:
    """Attach the comment `Guess: reason` to an unverified value."""
    return CommentedValue(value, f"Guess: {reason}", is_commented_out)


def to_raw_templates(value: Any) -> Any:
    """Mark all strings in `value` as `RawTemplate`, for the user's own settings and for untemplated settings."""
    if isinstance(value, Mapping):
        return {to_raw_templates(key): to_raw_templates(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_raw_templates(item) for item in value]
    if isinstance(value, str):
        return RawTemplate(value)
    return value


def to_user_config(value: Any) -> Any:
    """Return the plain data that results from writing `value` as YAML and loading it again."""
    if isinstance(value, CommentedValue):
        return to_user_config(value.value)
    if isinstance(value, Mapping):
        return {to_user_config(key): to_user_config(item) for key, item in value.items() if not _is_commented_out(item)}
    if isinstance(value, list):
        return [to_user_config(item) for item in value if not _is_commented_out(item)]
    if isinstance(value, str):
        return _escape_template(value)
    return value


def join_templates(parts: Iterable[str]) -> RawTemplate:
    """Concatenate templates and literal strings, whose template syntax is escaped."""
    texts = map(_escape_template, parts)
    # A final brace would merge with the delimiter of the next template.
    return RawTemplate("".join(f"{text[:-1]}{{{{ '{{' }}}}" if text.endswith("{") else text for text in texts))


def find_env_variables(value: Any) -> set[str]:
    """Return the names of the environment variables that the templates in `value` use."""
    return {name for template in _iter_templates(value) for name in _ENV_REFERENCE_PATTERN.findall(template)}


def format_yaml(config: Mapping[str, Any], *header_comments: str) -> str:
    """Format `config` as YAML, after `header_comments` and a comment that lists the required environment variables."""
    comments = list(header_comments)
    variable_names = sorted(find_env_variables(config))
    if variable_names:
        comments.append(f"Set these environment variables: {', '.join(variable_names)}")
    lines = [line for comment in comments for line in _format_comment(comment, depth=0)]
    lines.extend(_format_block(config, depth=0))
    return "".join(f"{line}\n" for line in lines)


def format_inline_yaml(value: Any) -> str:
    """Format `value` in YAML's flow style. The result is a single line, so it is also safe inside a comment."""
    if isinstance(value, Mapping):
        pairs = [f"{format_inline_yaml(key)}: {format_inline_yaml(item)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(format_inline_yaml, value)) + "]"
    if isinstance(value, (Decimal, float)):
        return format(Decimal(str(value)), "f")
    if isinstance(value, str):
        return _format_string(_escape_template(value))
    return json.dumps(value, default=str)


def _is_commented_out(value: Any) -> bool:
    return isinstance(value, CommentedValue) and value.is_commented_out


def _escape_template(text: str) -> str:
    """Wrap untrusted template syntax in a Jinja string literal, which renders as the original text."""
    if is_template(text) and not isinstance(text, RawTemplate):
        return f"{{{{ {text!a} }}}}"
    return str(text)


def _iter_templates(value: Any) -> Iterator[str]:
    if isinstance(value, CommentedValue) and not value.is_commented_out:
        yield from _iter_templates(value.value)
    elif isinstance(value, Mapping):
        yield from _iter_templates(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _iter_templates(item)
    elif isinstance(value, RawTemplate) and is_template(value):
        yield value


def _format_block(collection: Mapping[str, Any] | list[Any], depth: int) -> list[str]:
    """Format a mapping or a list in block style. The caller indents the lines; `depth` only limits their width."""
    if isinstance(collection, Mapping):
        items = [(f"{format_inline_yaml(key)}:", value) for key, value in collection.items()]
    else:
        items = [(_LIST_MARKER, value) for value in collection]

    lines = []
    for prefix, value in items:
        item = value if isinstance(value, CommentedValue) else CommentedValue(value, "")
        item_lines = _format_item(prefix, item.value, depth)
        if item.is_commented_out:
            if prefix == _LIST_MARKER and _is_shallow(item.value, 1):  # One line is easier to uncomment.
                item_lines = [f"{prefix} {format_inline_yaml(item.value)}"]
            item_lines = [_COMMENT_PREFIX + line for line in item_lines]
        lines += _format_comment(item.comment, depth)
        lines += item_lines
    return lines


def _format_item(prefix: str, value: Any, depth: int) -> list[str]:
    """Format one item of a collection. `prefix` is `key:` in a mapping, and `-` in a list."""
    if _should_inline(prefix, value, depth):
        return [f"{prefix} {format_inline_yaml(value)}"]
    block_lines = _format_block(value, depth + 1)
    indented_lines = [_INDENT + line for line in block_lines]
    if prefix == _LIST_MARKER and not block_lines[0].startswith("#"):
        return [f"{_LIST_MARKER} {block_lines[0]}", *indented_lines[1:]]
    return [prefix, *indented_lines]


def _should_inline(prefix: str, value: Any, depth: int) -> bool:
    if not isinstance(value, (Mapping, list)) or not value:
        return True
    if prefix == _LIST_MARKER or not _is_shallow(value, _MAX_INLINE_MAPPING_DEPTH):
        return False
    return len(_INDENT * depth + prefix + format_inline_yaml(value)) < _MAX_LINE_WIDTH


def _is_shallow(value: Any, max_mapping_depth: int) -> bool:
    """Return whether `value` has no comments, no list of mappings, and at most `max_mapping_depth` mapping levels."""
    if isinstance(value, Mapping):
        return max_mapping_depth > 0 and all(_is_shallow(item, max_mapping_depth - 1) for item in value.values())
    if isinstance(value, list):
        return all(_is_shallow(item, 0) for item in value)
    return not isinstance(value, CommentedValue)


def _format_string(text: str) -> str:
    if _PLAIN_SCALAR_PATTERN.fullmatch(text) and text.lower() not in _YAML_KEYWORDS:
        return text
    escaped_text = text.replace("\\", "\\\\").replace('"', '\\"')
    characters = [character if character.isprintable() else f"\\U{ord(character):08x}" for character in escaped_text]
    return '"' + "".join(characters) + '"'


def _format_comment(comment: str, depth: int) -> list[str]:
    """Mask, sanitize and wrap `comment`. An empty comment has no lines."""
    printable_text = "".join(character if character.isprintable() else " " for character in mask_text(comment))
    normalized_text = " ".join(printable_text.split())
    width = max(_MAX_COMMENT_WIDTH - len(_INDENT * depth + _COMMENT_PREFIX), _MIN_COMMENT_WIDTH)
    lines = textwrap.wrap(normalized_text, width, break_long_words=False, break_on_hyphens=False)
    return [_COMMENT_PREFIX + line for line in lines]
