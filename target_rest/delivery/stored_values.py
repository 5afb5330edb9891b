"""The `store` setting: selection of values from a write's response, and the template variable `stored`."""

from collections.abc import Mapping, Sequence
from typing import Any

from rest_core.errors import RestError
from rest_core.helpers.json import Record, dumps, loads
from rest_core.helpers.masking import contains_credential
from rest_core.helpers.text import to_text
from rest_core.response import Response
from rest_core.selectors import HeaderSelector, LinkSelector, Selector, TemplateSelector, compile_selector
from rest_core.templates.context import PlaceholderValue, TemplateContext
from target_rest.payloads import METADATA_FIELD_PREFIX

# The `item_result` of a record that has no batch result of its own.
NO_ITEM_RESULT = sentinel("NO_ITEM_RESULT")


class StoredValues(dict[str, Any]):
    """The value of the template variable `stored`, in which a name that has no value yet is null."""

    def __missing__(self, name: str) -> None:
        return None


def decode_values(encoded_values: bytes | None) -> StoredValues:
    """Return the values of an entry."""
    values = StoredValues(loads(encoded_values) if encoded_values else {})
    for name, value in values.items():
        if value == build_placeholder(name):
            values[name] = build_placeholder(name)
    return values


def encode_values(values: Mapping[str, Any]) -> bytes | None:
    """Return the stored form of `values`."""
    return dumps(values) if values else None


def build_placeholder(name: str) -> PlaceholderValue:
    """Return the value that stands for `stored.<name>` after a write of a dry run."""
    return PlaceholderValue(f"stored.{name}")


def select_value(
    selector_source: str, responses: Sequence[Response], item_result: Any, template_context: TemplateContext
) -> Any:
    """Return the value that a selector of `store` finds for one record, or None if it finds nothing.

    Args:
        selector_source: The selector.
        responses: The responses that describe the write, in order of preference.
        item_result: The record's own batch result, or `NO_ITEM_RESULT`.
        template_context: The variables of the record.

    Raises:
        RestError: If the selector cannot be evaluated.
    """
    selector = compile_selector(selector_source)
    if item_result is not NO_ITEM_RESULT:
        if not _requires_response(selector):
            return _replace_empty(selector.select_value_in_data(item_result, template_context))
        template_context = {**template_context, "result": item_result}
    for response in responses:
        if response.body.size or _requires_response(selector):
            value = _replace_empty(selector.select_value(response, template_context))
            if value is not None:
                return value
    return None


def validate_value(value: Any, record: Record, item: Any) -> None:
    """Raise `RestError` if `value` is missing, or has a credential or all fields of `record` or its request `item`."""
    if value is None:
        raise RestError("selected nothing")
    if contains_credential(to_text(value)):
        raise RestError("selected a credential, which is never stored")
    for fields in (record, item):
        if isinstance(fields, Mapping):
            field_names = {name for name in fields if not name.startswith(METADATA_FIELD_PREFIX)}
            if field_names and _has_object_with_fields(value, field_names):
                raise RestError("selected the whole record, which is never stored")


def _requires_response(selector: Selector) -> bool:
    return isinstance(selector, (HeaderSelector, LinkSelector, TemplateSelector))


def _replace_empty(value: Any) -> Any:
    return None if value in ("", []) else value


def _has_object_with_fields(value: Any, field_names: set[str]) -> bool:
    if isinstance(value, Mapping):
        return field_names.issubset(value) or _has_object_with_fields(list(value.values()), field_names)
    return isinstance(value, list) and any(_has_object_with_fields(element, field_names) for element in value)
