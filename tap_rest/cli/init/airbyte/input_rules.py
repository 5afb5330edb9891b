"""Applies the spec's `transformations`, with which a connector rewrites its inputs before each sync."""

from tap_rest.cli.init.airbyte.components import Component
from tap_rest.cli.init.airbyte.expressions import TRUE, UNDEFINED, build_conditional
from tap_rest.cli.init.airbyte.macros import convert_method
from tap_rest.cli.init.airbyte.rendering import to_parsed_value
from tap_rest.cli.init.airbyte.scope import Scope


def apply_input_rule(rule: Component, scope: Scope) -> None:
    """Make later templates read the inputs as `rule` leaves them."""
    rule.require_type("ConfigAddFields", "ConfigRemapField", "ConfigRemoveFields")
    inputs = scope.inputs
    if rule.type == "ConfigRemapField":
        path = tuple(scope.evaluate_path(rule, "field_path"))
        if not path or "*" in path:
            rule.reject("`field_path` must be a list of field names")
        value = inputs.get_expression(path)
        mapping = to_parsed_value(scope.translate_value(rule, rule.get_value("map")))
        inputs.override_input(path, convert_method("get", mapping, [value, value], {}))
        return

    condition = scope.translate_condition(rule, "condition") or TRUE
    changes = [(pointer, UNDEFINED) for pointer in rule.get_list("field_pointers")]
    for definition in rule.list_children("fields", "AddedFieldDefinition"):
        value = scope.translate_field(definition, "value", "")
        is_text = definition.get_value("value_type") == "string"
        changes.append((definition.get_list("path"), value if is_text else to_parsed_value(value)))
    for keys, value in changes:
        if not keys or not isinstance(keys, list):
            rule.reject("a path must be a list of field names")
        path = tuple(map(str, keys))
        inputs.override_input(path, build_conditional(condition, value, inputs.get_expression(path)))
