"""Decides from the config whether a child's `records` selects a list inside each parent record, and finds its path."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

from rest_core.helpers.field_names import normalize_field_name
from rest_core.helpers.patterns import compile_lazily
from rest_core.selectors import compile_selector
from rest_core.selectors.base import XPathSelector
from rest_core.selectors.jsonpath import JsonPathSelector, SimplePathSelector
from rest_core.selectors.paths import XML_WILDCARD, PathStep, build_xml_steps, find_wildcard_index
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.detection import KeyPath, is_conventional_key

type Steps = tuple[PathStep, ...]
type ListSelector = SimplePathSelector | JsonPathSelector

_ELEMENT_PATH_PATTERN = compile_lazily(r"/?(/[\w-]+)+")


class NestedPath(NamedTuple):
    """The location of a child's list.

    Attributes:
        selector: Selects the items in one parent record.
        assumed_records_path: The path of the outermost records, if no `records` setting confirms it.
    """

    selector: ListSelector
    assumed_records_path: KeyPath | None

    def is_contradicted_by(self, detected_path: KeyPath | None) -> bool:
        """Return whether the outermost records were detected at another path than the assumed one."""
        assumed_path = self.assumed_records_path
        if assumed_path is None or detected_path is None:
            return False
        if not assumed_path:
            return bool(detected_path)
        return detected_path[-len(assumed_path) :] != assumed_path  # An XPath may omit the leading elements.


def reads_response_directly(stream: StreamConfig) -> bool:
    """Return whether a setting builds the stream's records, so that they are not objects of the parsed response."""
    return bool(stream.xslt or stream.key_column or stream.header_row)


def has_xpath_columns(stream: StreamConfig) -> bool:
    """Return whether a column needs the XML element of its record."""
    selectors = [compile_selector(column.from_) for column in stream.columns.values() if column.from_]
    return any(isinstance(selector, XPathSelector) for selector in selectors)


def find_nested_path(stream: StreamConfig, owners: Sequence[StreamConfig]) -> NestedPath | None:
    """Return the path of `records` relative to a parent record, or None if it selects something else.

    Args:
        stream: The child's settings.
        owners: The nearest ancestor that locates its records in the response, then each stream down to the parent.
    """
    selector = compile_path(stream.records or "")
    outermost = owners[0]
    if selector is None or reads_response_directly(outermost):
        return None

    assumed_path = None
    if outermost.records:
        outer_selector = compile_path(outermost.records)
        if not isinstance(outer_selector, SimplePathSelector):
            return None
        outer_steps = outer_selector.steps
    else:
        assumed_path = _guess_records_path(selector.steps, outermost, stream.name)
        if assumed_path is None:
            return None
        outer_steps = assumed_path

    steps = _remove_prefix(selector.steps, outer_steps)
    if outermost.odata:
        # The records are normalized: they have no `results` wrapper of OData 2 around a collection.
        steps = tuple(step for step in steps if step != "results")
        assumed_path = None
    for owner in owners:
        if owner.explode and (explode_selector := compile_path(owner.explode)):
            steps = _remove_prefix(steps, explode_selector.steps)
    if not steps or not isinstance(steps[0], str):
        return None
    return NestedPath(replace_steps(selector, steps), assumed_path)


def compile_path(source: str) -> ListSelector | None:
    """Compile a JSONPath, or an XPath of only element names. Return None for any other selector."""
    selector = compile_selector(source)
    if isinstance(selector, (SimplePathSelector, JsonPathSelector)):
        return selector
    if isinstance(selector, XPathSelector) and _ELEMENT_PATH_PATTERN.fullmatch(selector.expression):
        return SimplePathSelector(source, build_xml_steps(selector.expression.lstrip("/").split("/")))
    return None


def replace_steps(selector: ListSelector, steps: Steps) -> ListSelector:
    """Return a copy of `selector` whose leading simple steps are `steps`."""
    selector = copy.copy(selector)
    selector.steps = steps
    return selector


def get_keys(steps: Steps) -> KeyPath:
    """Return the field names in `steps`."""
    return tuple(step for step in steps if isinstance(step, str))


def _guess_records_path(steps: Steps, parent: StreamConfig, child_name: str) -> KeyPath | None:
    """Return the leading keys of `steps`, if the parent's records are probably detected there.

    Keys must be known before any request, so the detected path itself is not available.
    """
    if XML_WILDCARD in steps:  # An XPath does not show which element repeats.
        keys = get_keys(steps)
        indexes = [index for index, key in enumerate(keys[:-1]) if _is_named_after(key, parent.name)]
        return keys[: indexes[-1] + 1] if indexes else None

    outer_steps = steps[: find_wildcard_index(steps)]
    keys = get_keys(outer_steps)
    if keys != outer_steps or outer_steps == steps:
        return None
    inner_steps = _remove_leading_wildcards(steps[len(outer_steps) :])
    has_inner_list = find_wildcard_index(inner_steps) < len(inner_steps)
    if has_inner_list or any(_is_named_after(key, child_name) for key in get_keys(inner_steps)):
        return keys
    specific_keys = [key for key in keys if not is_conventional_key(key)]
    if not specific_keys or _is_named_after(specific_keys[-1], parent.name):
        return keys
    return None


def _is_named_after(key: str, stream_name: str) -> bool:
    """Return whether `key` is `stream_name` in the singular or the plural."""
    return normalize_field_name(key).removesuffix("s") == normalize_field_name(stream_name).removesuffix("s")


def _remove_prefix(steps: Steps, prefix: Steps) -> Steps:
    """Return the steps after `prefix`, or no steps if the paths differ. Wildcards up to there are ignored."""
    remaining_steps = _remove_leading_wildcards(steps)
    for step in prefix:
        if isinstance(step, slice):
            continue
        if remaining_steps[:1] != (step,):
            return ()
        remaining_steps = _remove_leading_wildcards(remaining_steps[1:])
    return remaining_steps


def _remove_leading_wildcards(steps: Steps) -> Steps:
    while steps and isinstance(steps[0], slice):
        steps = steps[1:]
    return steps
