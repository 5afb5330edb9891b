"""Disables the filters that an OpenAPI operation applies by default, such as `state: open`."""

import re
from dataclasses import dataclass, field
from typing import Any

from rest_core.openapi.document import coerce_list, coerce_string
from rest_core.openapi.operations import OpenApiOperation, OpenApiParameter
from rest_core.scaffold.identifiers import find_matching_name
from rest_core.scaffold.openapi import build_range_start
from rest_core.scaffold.placeholders import build_field_template, to_snake_case
from rest_core.scaffold.yaml_writer import CommentedConfig, mark_as_guess

_MATCH_ALL_VALUES = ("all", "any")
_EXCLUDED_STATES = (
    "archived|inactive|closed|hidden|disabled|completed|cancell?ed|suspended|deactivated|expired|"
    "deleted|trashed|drafts?"
)
# These patterns match snake_case names.
_INCLUDE_FLAG_PATTERN = re.compile(f"(include|show|with)_?(all|({_EXCLUDED_STATES})(_\\w+)?)|all")
_EXCLUDE_FLAG_PATTERN = re.compile(f"(exclude|hide|skip)_?({_EXCLUDED_STATES})(_\\w+)?|only_active|active_only")
_STATE_FILTER_PATTERN = re.compile(r"(\w+_)?(state|status)(s|es)?")
_STATE_FLAG_PATTERN = re.compile("(is_)?(archived|active|closed)")
# A quoted `all` or `any` in the description of a parameter that has no `enum`.
_DESCRIBED_MATCH_ALL_PATTERN = re.compile(r"""[`'"](all|any)[`'"]""", re.IGNORECASE)
_DEFAULT_RANGE_PATTERN = re.compile(r"default.*\b(hour|day|week|month|year)s?\b", re.IGNORECASE | re.DOTALL)


@dataclass
class FilterOverrides:
    """The settings with which a stream reads the records that the API omits by default.

    Attributes:
        params: Query parameters.
        for_each: The values of each filter that matches only one value in a request.
    """

    params: CommentedConfig = field(default_factory=dict)
    for_each: CommentedConfig = field(default_factory=dict)


def find_filter_overrides(operation: OpenApiOperation) -> FilterOverrides:
    """Return the overrides for the query parameters of `operation`."""
    overrides = FilterOverrides()
    for parameter in operation.parameters:
        if parameter.location != "query" or coerce_string(parameter.default_value).lower() in _MATCH_ALL_VALUES:
            continue
        if (value := _find_match_all_value(parameter)) is not None:
            overrides.params[parameter.name] = mark_as_guess(value, "the API's default may exclude records.")
        elif values := _get_state_values(parameter):
            name = to_snake_case(parameter.name)
            overrides.for_each[name] = mark_as_guess(values, "a request returns the records of only one value.")
            overrides.params[parameter.name] = build_field_template("each", name)
        elif _DEFAULT_RANGE_PATTERN.search(parameter.description) and (start := build_range_start(parameter)):
            overrides.params[parameter.name] = start
    return overrides


def _find_match_all_value(parameter: OpenApiParameter) -> Any:
    """Return the value with which a filter matches every record, or None if it has none or does so by default."""
    name = to_snake_case(parameter.name)
    if _INCLUDE_FLAG_PATTERN.fullmatch(name) and parameter.schema.json_type == "boolean":
        return None if parameter.default_value is True else True
    if _EXCLUDE_FLAG_PATTERN.fullmatch(name) and parameter.default_value is True:
        return False

    choices = list(map(coerce_string, _get_choices(parameter)))
    if not choices and _STATE_FILTER_PATTERN.fullmatch(name):
        choices = _DESCRIBED_MATCH_ALL_PATTERN.findall(parameter.description)
    # A choice between `all` and `any` combines other filters, and is not a filter itself.
    if {choice.lower() for choice in choices} >= set(_MATCH_ALL_VALUES) and not _STATE_FILTER_PATTERN.fullmatch(name):
        return None
    return find_matching_name(choices, _MATCH_ALL_VALUES)


def _get_state_values(parameter: OpenApiParameter) -> list[Any]:
    """Return the values of a state filter that has a default or is required, and so never matches every record."""
    is_always_applied = parameter.is_required or parameter.schema.get_keyword("default") not in (None, "", [])
    if not is_always_applied:
        return []
    name = to_snake_case(parameter.name)
    if parameter.schema.json_type == "boolean":
        return [False, True] if _STATE_FLAG_PATTERN.fullmatch(name) else []
    choices = _get_choices(parameter)
    return choices if len(choices) > 1 and _STATE_FILTER_PATTERN.fullmatch(name) else []


def _get_choices(parameter: OpenApiParameter) -> list[Any]:
    enum = parameter.schema.get_keyword("enum") or parameter.schema.item_schema.get_keyword("enum")
    return [value for value in coerce_list(enum) if isinstance(value, (str, int)) and value != ""]
