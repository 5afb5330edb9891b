"""Builds the functions that read one column's values from a chunk of records.

A getter handles a whole chunk, so that a simple column costs no Python call for each record.
"""

from collections.abc import Callable, Collection
from datetime import date
from decimal import Decimal
from functools import partial
from types import NoneType
from typing import Any

from rest_core.helpers.json import Record
from rest_core.helpers.masking import hash_credentials
from rest_core.helpers.text import to_text
from rest_core.selectors import compile_selector
from rest_core.selectors.base import HeaderSelector, LinkSelector, Selector, TemplateSelector, XPathSelector
from rest_core.selectors.jsonpath import SimplePathSelector
from rest_core.selectors.paths import find_path_matches, find_wildcard_index
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import RenderFunction, Template
from tap_rest.extract.page import RESPONSE_CONTEXT_KEY

# Returns one value for each record.
type ValueGetter = Callable[[list[Record], TemplateContext], list[Any]]

_SCALAR_CLASSES = frozenset({str, bool, int, Decimal})
_SOURCE_VARIABLES = frozenset({"record", "now"})  # A template that uses only these cannot add a secret.


def build_field_getter(name: str) -> ValueGetter:
    """Return a getter for the field `name`. In records without that field, a dotted name is used as a path."""
    try:
        selector = compile_selector(name) if "." in name else None
    except ValueError:
        selector = None
    if isinstance(selector, SimplePathSelector):
        return build_selector_getter(selector)
    return partial(_get_field_values, name)


def build_selector_getter(selector: Selector) -> ValueGetter:
    """Return a getter for `selector`, the compiled `from` setting of a column."""
    if isinstance(selector, XPathSelector):
        # The extractor evaluated the XPath while it had the XML element, and stored the result in this field.
        return partial(_get_field_values, selector.source)
    if isinstance(selector, (HeaderSelector, LinkSelector)):
        return partial(_hash_secrets, partial(_get_response_values, selector))
    if isinstance(selector, TemplateSelector):
        get_values = partial(_render_template_values, selector.template)
        if selector.template.root_variables <= _SOURCE_VARIABLES:
            return get_values
        return partial(_hash_secrets, get_values)
    if isinstance(selector, SimplePathSelector) and selector.is_multi_valued:
        return partial(_get_wildcard_values, selector)
    if isinstance(selector, SimplePathSelector) and all(isinstance(step, str) for step in selector.steps):
        return partial(_get_nested_values, selector)
    return partial(_get_selected_values, selector)


def build_rendering_getter(render_value: RenderFunction) -> ValueGetter:
    """Return a getter for a constant, or for a list or an object that contains templates."""
    return partial(_hash_secrets, partial(_render_values, render_value))


def build_null_mapping_getter(get_values: ValueGetter, null_values: Collection[str]) -> ValueGetter:
    """Wrap `get_values` so that each scalar whose text is in `null_values`, such as `false` or `-1`, is None."""

    def get_values_with_nulls(records: list[Record], template_context: TemplateContext) -> list[Any]:
        values = get_values(records, template_context)
        return [
            None if type(value) in _SCALAR_CLASSES and to_text(value).strip() in null_values else value
            for value in values
        ]

    return get_values_with_nulls


def _hash_secrets(get_values: ValueGetter, records: list[Record], template_context: TemplateContext) -> list[Any]:
    """Return the results of `get_values`, with each configured secret in them replaced by its hash."""
    hashed_values: list[Any] = hash_credentials(get_values(records, template_context))
    return hashed_values


def _get_field_values(name: str, records: list[Record], template_context: TemplateContext) -> list[Any]:
    return [record.get(name) for record in records]


def _get_response_values(selector: Selector, records: list[Record], template_context: TemplateContext) -> list[Any]:
    value = selector.select_value(template_context[RESPONSE_CONTEXT_KEY], template_context)
    return [value] * len(records)


def _render_template_values(template: Template, records: list[Record], template_context: TemplateContext) -> list[Any]:
    values = template.render_for_each_record(records, template_context)
    if _SCALAR_CLASSES.issuperset(set(map(type, values)) - {NoneType}):
        return values
    return list(map(_copy_as_json_value, values))


def _render_values(render_value: RenderFunction, records: list[Record], template_context: TemplateContext) -> list[Any]:
    values = []
    for record in records:
        template_context["record"] = record  # Mutating the context avoids a copy for each record.
        values.append(_copy_as_json_value(render_value(template_context)))
    return values


def _get_wildcard_values(
    selector: SimplePathSelector, records: list[Record], template_context: TemplateContext
) -> list[Any]:
    return [_find_wildcard_matches(selector, record) for record in records]


def _get_nested_values(
    selector: SimplePathSelector, records: list[Record], template_context: TemplateContext
) -> list[Any]:
    """Return the result of `_get_selected_values`, which is needed only for the records that lack the path."""
    source = selector.source
    steps = selector.steps
    values = []
    for record in records:
        value: Any = record
        try:
            for key in (source,) if source in record else steps:
                value = value[key]
        except KeyError, TypeError:
            value = selector.select_value_in_data(record, template_context)
        values.append(value)
    return values


def _get_selected_values(selector: Selector, records: list[Record], template_context: TemplateContext) -> list[Any]:
    source = selector.source  # A field with exactly this name takes precedence over the path.
    select_value = selector.select_value_in_data
    return [record[source] if source in record else select_value(record, template_context) for record in records]


def _find_wildcard_matches(selector: SimplePathSelector, record: Record) -> list[Any] | None:
    """Return all matches, or None if the list that the wildcard iterates over is missing or null."""
    if matches := find_path_matches(record, selector.steps):
        return matches
    list_steps = selector.steps[: find_wildcard_index(selector.steps)]
    is_list_missing = find_path_matches(record, list_steps) in ([], [None])
    return None if is_list_missing else []


def _copy_as_json_value(value: Any) -> Any:
    """Return a JSON-compatible deep copy of a template's result, which may be the record that is being modified."""
    if isinstance(value, dict):
        return {key: _copy_as_json_value(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(_copy_as_json_value, value))
    if isinstance(value, (date, bytes)) or (isinstance(value, str) and type(value) is not str):
        return "".join(to_text(value))  # `join` converts a subclass such as `Markup` to an exact `str`.
    return value
