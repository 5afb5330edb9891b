"""Parse and evaluate simple paths, which consist of keys, indexes and `[*]`.

This is much faster than jsonpath-ng, and also traverses lazy lists and mappings.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from rest_core.helpers.collections import LIST_TYPES, MAPPING_TYPES, LazyList, materialize
from rest_core.helpers.patterns import compile_lazily

type PathStep = str | int | slice
"""A key, an index, `WILDCARD` or `XML_WILDCARD`."""

WILDCARD = slice(None)  # `[*]`
XML_WILDCARD = slice(0, None)  # Like `[*]`, but an object is always one item: an XML element that does not repeat.

_BRACKET_STEP = (
    r"""\.?\[(?:(?P<index>-?\d{1,9})|(?P<wildcard>\*)"""
    r"""|'(?P<single_quoted>[^'\\]*)'|"(?P<double_quoted>[^"\\]*)")\]"""
)
_STEP_PATTERN = compile_lazily(_BRACKET_STEP + r"""|\.(?P<key>[^.\[\]*'"`()|]+)""")
_STEP_WITH_ANY_KEY_PATTERN = compile_lazily(_BRACKET_STEP + r"|\.(?P<key>[^.\[\]]+)")


def parse_simple_prefix(path: str, *, allow_any_key: bool = False) -> tuple[tuple[PathStep, ...], str]:
    """Parse the simple steps at the start of a path.

    Args:
        path: A JSONPath without the leading `$`.
        allow_any_key: Whether an unquoted key may contain JSONPath syntax, such as parentheses.

    Returns:
        The steps and the unparsed remainder of `path`.
    """
    pattern = _STEP_WITH_ANY_KEY_PATTERN if allow_any_key else _STEP_PATTERN
    steps: list[PathStep] = []
    remainder = path
    while match := pattern.match(remainder):
        if match["wildcard"]:
            steps.append(WILDCARD)
        elif match["index"]:
            steps.append(int(match["index"]))
        else:
            steps.append(match[match.lastgroup or "key"])
        remainder = remainder[match.end() :]
    return tuple(steps), remainder


def build_xml_steps(path: Iterable[str]) -> tuple[PathStep, ...]:
    """Convert element names to steps, with a wildcard between them because any ancestor may repeat."""
    steps: list[PathStep] = []
    for name in path:
        if steps:
            steps.append(XML_WILDCARD)
        steps.append(name)
    return tuple(steps)


def find_wildcard_index(steps: tuple[PathStep, ...]) -> int:
    """Return the index of the first wildcard, or `len(steps)` if there is none."""
    for index, step in enumerate(steps):
        if isinstance(step, slice):
            return index
    return len(steps)


def find_path_matches(value: Any, steps: tuple[PathStep, ...]) -> list[Any]:
    """Return every value at the path `steps`. A match may contain lazy lists and mappings."""
    for index, step in enumerate(steps):
        if isinstance(step, slice):
            items = _expand_wildcard(value, step)
            remaining_steps = steps[index + 1 :]
            if not remaining_steps:
                return list(iter(items))  # Without `iter`, the length of a lazy list would cost an extra pass.
            return [match for item in items for match in find_path_matches(item, remaining_steps)]

        container_types = LIST_TYPES if isinstance(step, int) else MAPPING_TYPES
        if not isinstance(value, container_types):
            if isinstance(value, LIST_TYPES) and str(step).isdecimal():  # `a.0` means `a[0]`.
                return find_path_matches(value, (int(step), *steps[index + 1 :]))
            return []

        try:
            value = value[step]  # type: ignore[index]
        except IndexError:
            return []
        except KeyError:
            remaining_steps = steps[index + 1 :]
            if not remaining_steps or not isinstance(remaining_steps[0], str):
                return []
            dotted_key = f"{step}.{remaining_steps[0]}"  # The dot may be part of the key, as in `@odata.nextLink`.
            return find_path_matches(value, (dotted_key, *remaining_steps[1:]))
    return [value]


def iter_path_matches(value: Any, steps: tuple[PathStep, ...], *, is_materialized: bool = False) -> Iterator[Any]:
    """Yield the materialized matches one at a time.

    Args:
        value: The value to search.
        steps: A path that ends with a wildcard.
        is_materialized: Whether `value` is known to contain no lazy list or mapping.
    """
    wildcard_index = find_wildcard_index(steps)
    remaining_steps = steps[wildcard_index + 1 :]
    for container in find_path_matches(value, steps[:wildcard_index]):
        items = _expand_wildcard(container, steps[wildcard_index])
        are_items_materialized = is_materialized or isinstance(container, LazyList)
        if remaining_steps:
            for item in items:
                yield from iter_path_matches(item, remaining_steps, is_materialized=are_items_materialized)
        elif are_items_materialized:
            yield from items
        else:
            yield from map(materialize, items)


def _expand_wildcard(value: Any, wildcard: PathStep) -> Iterable[Any]:
    """Return the items that a wildcard selects.

    An object that contains only objects is treated as a collection keyed by ID. Any other single value is treated
    as a list of one, because many APIs omit the list in that case.
    """
    if isinstance(value, LIST_TYPES):
        return value
    if value is None:
        return []
    if (
        wildcard == WILDCARD
        and isinstance(value, MAPPING_TYPES)
        and all(isinstance(item, MAPPING_TYPES) for item in value.values())
    ):
        return value.values()
    return [value]
