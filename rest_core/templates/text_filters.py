"""The filters that parse text: `fromjson`, `fromxml`, `bool`, `regex_search` and `regex_replace`.

The parameters have the names that Ansible's filters use, and are part of the config syntax.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

lazy import xmltodict

from rest_core.helpers.booleans import FALSE_WORDS, TRUE_WORDS
from rest_core.helpers.json import loads
from rest_core.helpers.patterns import compile_lazily
from rest_core.helpers.text import to_text
from rest_core.templates.context import require_defined

# Jinja decodes `\1` and `\b` in a string literal as control characters. These tables restore the regex escapes.
_BACKREFERENCE_ESCAPES = {code_point: f"\\{code_point}" for code_point in range(1, 8)}
_PATTERN_ESCAPES = _BACKREFERENCE_ESCAPES | {ord("\b"): r"\b"}
_BACKREFERENCE_PATTERN = compile_lazily(r"\\\d+|\\g<\w+>")


def parse_json(value: Any) -> Any:
    """Parse JSON text. Blank text is null, and a value that is not text is already parsed."""
    if not isinstance(value, (str, bytes)):
        return value
    if not value.strip():
        return None
    return loads(value if isinstance(value, bytes) else str(value))


def parse_xml(value: Any) -> Any:
    """Parse XML text as xmltodict does: names keep their prefixes, and attributes get `@`. Blank text is null."""
    text = to_text(value).strip()
    return xmltodict.parse(text, disable_entities=True) if text else None


def parse_boolean(value: Any) -> bool:
    """Convert a number, or a word that `type: boolean` accepts, to a boolean. Blank text is false."""
    if isinstance(value, (int, float, Decimal)):
        return bool(value)
    word = to_text(value).strip().lower()
    if word and word not in TRUE_WORDS and word not in FALSE_WORDS:
        raise ValueError(f"{to_text(value)!r} is not a boolean")
    return word in TRUE_WORDS


def search_regex(
    value: Any, regex: str, *backreferences: str, ignorecase: bool = False, multiline: bool = False
) -> str | list[str] | None:
    r"""Return the first group of the first match, or the whole match if `regex` has no group. None if there is none.

    With `backreferences`, such as `\1` or `\g<name>`, return the list of those groups.
    """
    pattern = _compile_pattern(regex, ignorecase=ignorecase, multiline=multiline)
    match = pattern.search(to_text(value))
    if match is None:
        return None
    if backreferences:
        return [_expand_backreference(match, backreference) for backreference in backreferences]
    return match[1 if pattern.groups else 0]


def replace_regex(
    value: Any, pattern: str, replacement: Any = "", ignorecase: bool = False, multiline: bool = False, count: int = 0
) -> str:
    """Replace the first `count` matches of `pattern`, or all if it is 0. `replacement` can have backreferences."""
    compiled_pattern = _compile_pattern(pattern, ignorecase=ignorecase, multiline=multiline)
    replacement_text = to_text(require_defined(replacement)).translate(_BACKREFERENCE_ESCAPES)
    return compiled_pattern.sub(replacement_text, to_text(value), count=count)


def _compile_pattern(source: str, *, ignorecase: bool, multiline: bool) -> re.Pattern[str]:
    flags = re.NOFLAG
    if ignorecase:
        flags |= re.IGNORECASE
    if multiline:
        flags |= re.MULTILINE
    if not isinstance(require_defined(source), str):
        raise TypeError("the regular expression must be a string")
    return re.compile(source.translate(_PATTERN_ESCAPES), flags)


def _expand_backreference(match: re.Match[str], argument: str) -> str:
    backreference = to_text(argument).translate(_BACKREFERENCE_ESCAPES)
    if not _BACKREFERENCE_PATTERN.fullmatch(backreference):
        raise ValueError(rf"{backreference!r} is not a backreference, such as '\1' or '\g<name>'")
    return match.expand(backreference)


TEXT_FILTERS: dict[str, Callable[..., Any]] = {
    "bool": parse_boolean,
    "fromjson": parse_json,
    "fromxml": parse_xml,
    "regex_replace": replace_regex,
    "regex_search": search_regex,
}
