"""Converts a stream's record filter and transformations to `columns`, `drop_columns`, `where` and `transforms`."""

import re
from dataclasses import replace
from typing import Any

from rest_core.scaffold.yaml_writer import CommentedConfig, RawTemplate
from tap_rest.cli.init.airbyte.components import Component
from tap_rest.cli.init.airbyte.expressions import (
    EMPTY_TEXT,
    TRUE,
    Expression,
    ValueType,
    apply_filter,
    build_and,
    build_conditional,
    build_constant,
    build_variable,
    get_field,
    negate,
)
from tap_rest.cli.init.airbyte.extractors import WILDCARD_KEY, format_json_path
from tap_rest.cli.init.airbyte.macros import convert_test
from tap_rest.cli.init.airbyte.rendering import format_condition, format_setting, to_parsed_value, to_text
from tap_rest.cli.init.airbyte.scope import Scope

RECORD = build_variable("record", ValueType.OBJECT)

_ANY_DEPTH_KEY = "**"
_COLUMN_NAME_PATTERN = re.compile(r"[\w-]+")
_PLAIN_PATH_PATTERN = re.compile(r"[\w.-]+")
# `columns` and `where` see the tap's own columns in the record, so only its fields can be read there.
_WHOLE_RECORD_PATTERN = re.compile(r"(?<!in )\brecord\b(?![.\[])")


def convert_record_settings(
    stream: Component, selector: Component, scope: Scope, time_filter: Expression = TRUE
) -> CommentedConfig:
    """Return the settings that filter and transform records.

    Args:
        stream: The `DeclarativeStream`.
        selector: Its `RecordSelector`.
        scope: The variables of the stream's partition.
        time_filter: A condition of the cursor, which the transformed records must also meet.
    """
    scope = scope.with_variables(record=RECORD)
    steps = [step for item in stream.list_children("transformations") for step in _convert_step(item, scope)]
    record_filter = selector.find_child("record_filter", "RecordFilter")
    condition = (record_filter and scope.translate_condition(record_filter, "condition")) or TRUE

    if condition.source != TRUE.source:
        if steps and not _transforms_before_filtering(stream, selector):
            steps.insert(0, {"where": format_condition(condition)})
        elif _WHOLE_RECORD_PATTERN.search(condition.source):
            steps.append({"where": format_condition(condition)})
        else:
            time_filter = condition if time_filter is TRUE else build_and(time_filter, condition)
    settings = _build_column_settings(steps)
    if settings is None or (settings["drop_columns"] and (time_filter is not TRUE or _drops_key(stream, settings))):
        settings = {"transforms": _merge_steps(steps)}
    if time_filter is not TRUE:
        settings["where"] = format_condition(time_filter)
    return {name: value for name, value in settings.items() if value}


def build_transformed_record(stream: Component, raw_record: Expression, scope: Scope) -> Expression:
    """Return `raw_record` as Airbyte has it after the stream's transformations, for reading its fields."""

    def get_member(key: Any) -> Expression:
        value = get_field(raw_record, key)
        for transformation in stream.list_children("transformations"):
            if transformation.type not in ("AddFields", "RemoveFields"):
                transformation.reject("pagination that reads the last record after this step is not supported")
            for definition in transformation.list_children("fields", "AddedFieldDefinition"):
                if definition.get_list("path")[:1] != [key]:
                    continue
                if len(definition.get_list("path")) > 1 or transformation.get_value("condition"):
                    definition.reject("pagination that reads this field of the last record is not supported")
                value = build_conditional(raw_record, _convert_value(definition, record_scope), build_constant(None))
        return value

    record_scope = scope.with_variables(record=raw_record)
    return replace(raw_record, get_member=get_member)


def _transforms_before_filtering(stream: Component, selector: Component) -> bool:
    if selector.get_value("transform_before_filtering") is not None:
        return selector.get_flag("transform_before_filtering")
    cursor = stream.find_child("incremental_sync")
    return cursor is not None and cursor.get_flag("is_client_side_incremental")


def _convert_step(transformation: Component, scope: Scope) -> list[CommentedConfig]:
    match transformation.type:
        case "AddFields":
            definitions = transformation.list_children("fields", "AddedFieldDefinition")
            return [_convert_added_field(transformation, definition, scope) for definition in definitions]
        case "RemoveFields":
            pointers = transformation.get_list("field_pointers")
            step: CommentedConfig = {"drop": [_format_pointer(transformation, pointer) for pointer in pointers]}
            if condition := Scope(scope.inputs).translate_condition(transformation, "condition"):
                step["when"] = format_condition(condition)
            return [step] if pointers else []
        case "DpathFlattenFields":
            return [_convert_hoist(transformation, scope)]
        case "KeysToLower":
            return [{"rename_keys": "lower", "on_conflict": "overwrite"}]
        case "KeysToSnakeCase":
            return [{"rename_keys": "snake_case", "nested": True, "on_conflict": "overwrite"}]
    transformation.require_type("KeysReplace")
    old_text = scope.evaluate_name(transformation, transformation.get_text("old"))
    new_text = scope.evaluate_name(transformation, transformation.get_text("new", ""))
    replacement = {"pattern": RawTemplate(re.escape(old_text)), "with": new_text.replace("\\", r"\\")}
    return [{"rename_keys": {"replace": [replacement]}, "nested": True, "on_conflict": "overwrite"}]


def _convert_added_field(transformation: Component, definition: Component, scope: Scope) -> CommentedConfig:
    keys = definition.get_list("path")
    if not keys or not all(isinstance(key, str) and key != WILDCARD_KEY for key in keys):
        definition.reject("`path` must be a list of field names")
    value = _convert_value(definition, scope)
    step: CommentedConfig = {"set": {_format_field_path(definition, keys): format_setting(value)}}
    condition_scope = scope.with_variables(value=value, path=build_constant(keys))
    if condition := condition_scope.translate_condition(transformation, "condition"):
        step["when"] = format_condition(condition)
    return step


def _convert_value(definition: Component, scope: Scope) -> Expression:
    """Convert an added value. With `value_type`, Airbyte keeps the text unless it parses as that type."""
    expression = scope.translate_field(definition, "value", "")
    parsed = to_parsed_value(expression.replace_undefined(EMPTY_TEXT))
    value_type = definition.get_text("value_type", "")
    known_types = {"string": ValueType.TEXT, "integer": ValueType.NUMBER, "boolean": ValueType.BOOLEAN}
    if not value_type or (parsed.type is known_types.get(value_type) and not parsed.is_nullable):
        return parsed

    text = to_text(expression)
    if text.type is not ValueType.TEXT:
        text = apply_filter(text, "string", value_type=ValueType.TEXT)
    if value_type == "string" and not expression.parsed:  # Only a filter such as `tojson` puts text in quotes.
        return text
    if value_type not in ("number", *known_types):
        definition.reject(f"the `value_type` `{value_type}` is not supported")
    has_type = convert_test(value_type, parsed, [])
    if value_type == "number":  # Only a float qualifies.
        has_type = build_and(has_type, negate(convert_test("integer", parsed, [])))
    return build_conditional(has_type, parsed, text)


def _convert_hoist(transformation: Component, scope: Scope) -> CommentedConfig:
    keys = scope.evaluate_path(transformation, "field_path")
    if any(key == WILDCARD_KEY or key.isdecimal() for key in keys):
        transformation.reject("a wildcard or an index in `field_path` is not supported")
    step: CommentedConfig = {"hoist": _format_field_path(transformation, keys)}
    if key_rule := transformation.find_child("key_transformation", "KeyTransformation"):
        for name in ("prefix", "suffix"):
            if affix := scope.evaluate_name(key_rule, key_rule.get_text(name, "")):
                step[name] = affix
    if not transformation.get_flag("delete_origin_value"):
        step["keep"] = True
    return step | {"replace": True} if transformation.get_flag("replace_record") else step | {"on_conflict": "skip"}


def _format_pointer(transformation: Component, pointer: Any) -> str:
    if not isinstance(pointer, list):
        transformation.reject("each of `field_pointers` must be a list")
    keys = list(map(str, pointer))
    is_at_any_depth = keys[:1] == [_ANY_DEPTH_KEY]
    path = _format_field_path(transformation, keys[1:] if is_at_any_depth else keys)
    path = re.sub(r"\.(\d+)(?=$|[.\[])", r"[\1]", path)
    return f"$..{path}" if is_at_any_depth else path


def _format_field_path(component: Component, keys: list[str]) -> str:
    return format_json_path(component, keys).removeprefix("$").removeprefix(".")


def _build_column_settings(steps: list[CommentedConfig]) -> CommentedConfig | None:
    """Express `steps` as `columns` and `drop_columns`, or return None if they need the order of `transforms`."""
    columns = {}
    dropped_paths: list[str] = []
    for step in steps:
        if step.keys() == {"drop"} and all(map(_PLAIN_PATH_PATTERN.fullmatch, step["drop"])):
            dropped_paths += step["drop"]
            continue
        if step.keys() != {"set"} or dropped_paths:
            return None
        [(name, value)] = step["set"].items()
        is_template = isinstance(value, RawTemplate)
        if name in columns or not _COLUMN_NAME_PATTERN.fullmatch(name):
            return None
        if is_template and (_WHOLE_RECORD_PATTERN.search(value) or not value.startswith("{{")):
            return None
        columns[name] = value if is_template else format_condition(build_constant(value))
    return {"columns": columns, "drop_columns": dropped_paths}


def _drops_key(stream: Component, settings: CommentedConfig) -> bool:
    """Return whether `drop_columns` might name a primary key or the cursor field, which that setting rejects."""
    cursor = stream.find_child("incremental_sync")
    key_names = str([stream.get_value("primary_key"), cursor and (cursor.get_value("cursor_field"), cursor.parameters)])
    return any(repr(path) in key_names for path in settings["drop_columns"])


def _merge_steps(steps: list[CommentedConfig]) -> list[CommentedConfig]:
    """Merge consecutive unconditional steps with the same action."""
    merged_steps: list[CommentedConfig] = []
    for step in steps:
        previous = merged_steps[-1] if merged_steps else {}
        if step.keys() == previous.keys() == {"drop"}:
            previous["drop"] += step["drop"]
        elif step.keys() == previous.keys() == {"set"} and previous["set"].keys().isdisjoint(step["set"]):
            previous["set"] |= step["set"]
        else:
            merged_steps.append(step)
    return merged_steps
