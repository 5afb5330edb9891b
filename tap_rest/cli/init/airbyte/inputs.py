"""The connector's inputs, which a manifest reads as `config`. They become `variables` and `secrets`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rest_core.errors import TemplateError
from rest_core.helpers.datetimes import get_current_time
from rest_core.helpers.masking import contains_secret, is_credential_field_name, register_secret
from rest_core.helpers.text import to_text
from rest_core.scaffold.credentials import find_random_tokens, is_possible_credential_name
from rest_core.scaffold.placeholders import build_env_template
from rest_core.scaffold.source import ScaffoldSource
from rest_core.scaffold.yaml_writer import CommentedConfig, CommentedValue, to_raw_templates, to_user_config
from rest_core.templates.template import compile_template, find_variable_references, is_template
from tap_rest.cli.init.airbyte.components import ConversionError
from tap_rest.cli.init.airbyte.expressions import (
    NULL,
    Expression,
    ValueType,
    apply_default,
    apply_filter,
    build_conditional,
    build_constant,
    build_namespace,
    build_object,
    build_operation,
    build_or,
    format_key,
    get_value_type,
)
from tap_rest.cli.init.airbyte.rendering import format_condition, format_setting

type InputPath = tuple[str, ...]

_COPY_NOTE = "Copy it from the manifest."
_SETTINGS_BY_ROOT = {"vars": "variables", "secrets": "secrets"}
_TYPES_BY_SCHEMA_TYPE = {
    "string": ValueType.TEXT,
    "integer": ValueType.NUMBER,
    "number": ValueType.NUMBER,
    "boolean": ValueType.BOOLEAN,
    "array": ValueType.LIST,
    "object": ValueType.OBJECT,
}
# The filter that parses an environment variable as each type.
_PARSERS_BY_TYPE = {
    ValueType.NUMBER: "fromjson",
    ValueType.BOOLEAN: "bool",
    ValueType.LIST: "fromjson",
    ValueType.OBJECT: "fromjson",
}


@dataclass
class _Input:
    """One input that is not an object with declared properties."""

    type: ValueType
    is_secret: bool
    is_required: bool = False
    default: Any = None
    note: str = ""


class ConnectorInputs:
    """The inputs that the manifest's spec declares, and the values that `--config` gives them.

    Attributes:
        config: The template variable `config`.
        evaluated_names: The inputs whose value was needed during the conversion, so that changing it has no effect.
    """

    def __init__(self, schema: Any, source: ScaffoldSource) -> None:
        """Read the inputs from `schema`, the spec's `connection_specification`."""
        self._source = source
        settings = source.client.config
        self._given_values = {"vars": settings.variables, "secrets": settings.secrets}
        self._inputs: dict[InputPath, _Input] = {}
        self._overrides: dict[InputPath, Expression] = {}
        self._names_by_credential: dict[str, str] = {}
        self._add_properties(schema, (), is_required=True, is_active=True)
        self.config = build_namespace(partial(self._get_member, ()))
        self.evaluated_names: set[str] = set()

    def get_expression(self, path: InputPath) -> Expression:
        """Return the input at `path`, which is undefined in Airbyte if it is not set."""
        if path in self._overrides:
            return self._overrides[path]
        nested_paths = [other for other in self._inputs if other[: len(path)] == path and other != path]
        if nested_paths:
            return self._build_object(path, nested_paths)

        spec = self._get_input(path)
        reference = self._get_root(path) + "".join(map(format_key, path))
        expression = Expression(reference, type=spec.type, reference=reference)
        if spec.is_required or spec.default is not None:
            return expression
        expression = replace(expression, is_nullable=True, can_be_empty=spec.type is ValueType.TEXT)
        is_defined = build_operation(expression, "is not", NULL)
        return replace(expression, fill_undefined=partial(apply_default, expression), is_defined=is_defined)

    def override_input(self, path: InputPath, expression: Expression) -> None:
        """Make later templates read `expression` for the input at `path`."""
        self._overrides[path] = expression

    def set_default(self, path: InputPath, value: Any) -> None:
        """Give the input at `path` a default, unless it has one."""
        spec = self._get_input(path)
        if spec.default is None:
            spec.default = value

    def add_secret(self, name: str, credential: str) -> str:
        """Return the name of the secret that replaces `credential`, which is written in the manifest."""
        if credential not in self._names_by_credential:
            while (name,) in self._inputs:
                name += "_2"
            self._inputs[name,] = _Input(ValueType.TEXT, is_secret=True, is_required=True, note=_COPY_NOTE)
            self._names_by_credential[credential] = name
        return self._names_by_credential[credential]

    def evaluate_expression(self, expression: Expression) -> Any:
        """Return the value of an expression that uses only inputs, for a setting that cannot be a template.

        Raises:
            ConversionError: If a required input has no value yet, or the expression fails or returns a secret.
        """
        if expression.is_constant:
            return expression.value
        template = compile_template(format_condition(expression))
        template_context: Any = {"vars": {}, "secrets": {}, "now": get_current_time()}
        for path in self._find_used_paths(template.source):
            spec = self._inputs[path]
            value = self._get_given_value(path)
            if spec.is_secret and value != spec.default:
                register_secret(value)
            if value is None and spec.is_required and spec.default is None:
                raise ConversionError(f"the conversion needs the input `{'.'.join(path)}`; pass it with --config")
            _set_nested(template_context[self._get_root(path)], path, spec.default if value is None else value)
            self.evaluated_names.add(".".join(path))
        try:
            result = template.render_value(template_context)
        except TemplateError as error:
            raise ConversionError(str(error)) from error
        if isinstance(result, (str, list, dict)) and contains_secret(to_text(result)):
            raise ConversionError("a secret would be written to the config")
        return result

    def build_settings(self, config: CommentedConfig) -> CommentedConfig:
        """Build `variables` and `secrets` with the inputs that `config` uses."""
        settings: CommentedConfig = {}
        variable_names: set[str] = set()
        for path in self._find_used_paths(to_user_config(config)):
            value = self._get_user_setting(path)
            if value is None:
                value = self._build_placeholder(path, variable_names)
            _set_nested(settings, (_SETTINGS_BY_ROOT[self._get_root(path)], *path), value)
        return {name: settings[name] for name in _SETTINGS_BY_ROOT.values() if name in settings}

    def _add_properties(self, schema: Any, path: InputPath, *, is_required: bool, is_active: bool) -> None:
        """Add the inputs of an object. Only the active branch of a `oneOf` has required inputs and defaults."""
        required_names = _get_keyword(schema, "required", list)
        for name, child in _get_keyword(schema, "properties", dict).items():
            child_path = (*path, name)
            is_child_required = is_required and name in required_names
            if _get_keyword(child, "properties", dict) or any(_iter_branches(child)):
                self._add_properties(child, child_path, is_required=is_child_required, is_active=is_active)
            elif isinstance(child, dict) and child_path not in self._inputs:
                self._inputs[child_path] = _parse_input(name, child, is_required=is_child_required, is_active=is_active)

        branches = sorted(_iter_branches(schema), key=lambda branch: -self._score_branch(branch, path))
        for index, branch in enumerate(branches):
            is_selected = index == 0 and (is_required or self._score_branch(branch, path) > 0)
            self._add_properties(branch, path, is_required=is_selected, is_active=is_active and index == 0)

    def _score_branch(self, branch: Mapping[str, Any], path: InputPath) -> int:
        """Count the given inputs that belong to a branch of a `oneOf`, or return -1 if one contradicts it."""
        score = 0
        for name, child in branch["properties"].items():
            value = self._get_given_value((*path, name))
            if value is None:
                continue
            choices = _get_keyword(child, "enum", list)
            if isinstance(child, dict) and (child.get("const", value) != value or (choices and value not in choices)):
                return -1
            score += 1
        return score

    def _get_input(self, path: InputPath) -> _Input:
        if path not in self._inputs:
            value_type = get_value_type(self._get_given_value(path))
            self._inputs[path] = _Input(value_type, is_secret=is_credential_field_name(path[-1]))
        return self._inputs[path]

    def _get_member(self, path: InputPath, key: Any) -> Expression:
        return self.get_expression((*path, str(key)))

    def _build_object(self, path: InputPath, nested_paths: list[InputPath]) -> Expression:
        """Build a nested object of inputs, whose fields can be in both `variables` and `secrets`."""
        names = dict.fromkeys(nested_path[len(path)] for nested_path in nested_paths)
        fields = {name: self.get_expression((*path, name)) for name in names}
        value = apply_filter(build_object(fields), "omit_nulls", value_type=ValueType.OBJECT)
        namespace = replace(value, get_member=partial(self._get_member, path))
        if not all(field.is_nullable for field in fields.values()):
            return replace(namespace, without_fallback=build_constant(True))

        def fill_undefined(fallback: Expression) -> Expression:
            return namespace if fallback.is_constant and not fallback.value else build_or(value, fallback)

        is_defined = build_conditional(value, build_constant(True), build_constant(False))
        return replace(namespace, fill_undefined=fill_undefined, is_defined=is_defined)

    def _get_root(self, path: InputPath) -> str:
        for root, values in self._given_values.items():
            if _get_nested(values, path) is not None:
                return root
        return "secrets" if self._inputs[path].is_secret else "vars"

    def _get_given_value(self, path: InputPath) -> Any:
        values = [_get_nested(values, path) for values in self._given_values.values()]
        return next((value for value in values if value is not None), None)

    def _find_used_paths(self, value: Any) -> list[InputPath]:
        references = set(find_variable_references(value, *_SETTINGS_BY_ROOT))
        used_paths = {reference.path[:length] for reference in references for length in range(len(reference.path) + 1)}
        return [path for path in self._inputs if path in used_paths]

    def _get_user_setting(self, path: InputPath) -> Any:
        """Return the input as `--config` has it, or None if it is missing or is a secret that must not be printed."""
        setting_name = _SETTINGS_BY_ROOT[self._get_root(path)]
        value = _get_nested(self._source.user_config.get(setting_name), path)
        if is_template(value):
            return self._source.placeholders.replace_secrets(value, (setting_name, *path))
        if setting_name == "secrets" or self._inputs[path].is_secret or contains_secret(to_text(value)):
            return None
        return to_raw_templates(value)

    def _build_placeholder(self, path: InputPath, variable_names: set[str]) -> Any:
        spec = self._inputs[path]
        name = build_env_template(path[-1]).strip("{ }")
        if name in variable_names:
            name = build_env_template("_".join(path)).strip("{ }")
        while name in variable_names:
            name += "_2"
        variable_names.add(name)

        value = Expression(name)
        if spec.default is not None or not spec.is_required:
            value = apply_filter(value, "default", spec.default, value_type=spec.type)
        if spec.type in _PARSERS_BY_TYPE:
            value = apply_filter(value, _PARSERS_BY_TYPE[spec.type], value_type=spec.type)
        is_required = spec.is_required and spec.default is None
        comment = f"Required. {spec.note}" if is_required else spec.note
        return CommentedValue(format_setting(value), comment) if comment else format_setting(value)


def _parse_input(input_name: str, schema: Mapping[str, Any], *, is_required: bool, is_active: bool) -> _Input:
    declared_types = schema.get("type") if isinstance(schema.get("type"), list) else [schema.get("type")]
    types = [_TYPES_BY_SCHEMA_TYPE.get(str(name), ValueType.UNKNOWN) for name in declared_types or () if name != "null"]
    value_type = types[0] if len(types) == 1 else ValueType.UNKNOWN
    is_secret = _has_secret(schema)

    choices = _get_keyword(schema, "enum", list)
    default = schema.get("const", schema.get("default"))
    if default is None and is_required and len(choices) == 1:
        [default] = choices
    if (
        isinstance(default, str)
        and (is_secret or is_possible_credential_name(input_name))
        and find_random_tokens(default)
    ):
        return _Input(value_type, is_secret=True, is_required=is_active, note=_COPY_NOTE)
    if default == "" or not is_active or (is_secret and "const" not in schema):
        default = None

    note = ""
    if choices and not is_secret:
        note = f"One of {', '.join(map(to_text, choices))}."
    elif value_type in (ValueType.LIST, ValueType.OBJECT):
        note = "In an environment variable, write it as JSON."
    elif (examples := _get_keyword(schema, "examples", list)) and is_required and not is_secret:
        note = f"For example {to_text(examples[0])}"
    return _Input(value_type, is_secret, is_required, default, note)


def _has_secret(schema: Any) -> bool:
    if isinstance(schema, dict):
        return schema.get("airbyte_secret") is True or any(map(_has_secret, schema.values()))
    return isinstance(schema, list) and any(map(_has_secret, schema))


def _iter_branches(schema: Any) -> Iterator[Mapping[str, Any]]:
    return (branch for branch in _get_keyword(schema, "oneOf", list) if _get_keyword(branch, "properties", dict))


def _get_keyword[T](schema: Any, keyword: str, expected_type: type[T]) -> T:
    """Return a keyword of a JSON Schema, or an empty value if it is missing or has another type."""
    value = schema.get(keyword) if isinstance(schema, dict) else None
    return value if isinstance(value, expected_type) else expected_type()


def _get_nested(value: Any, path: InputPath) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _set_nested(container: dict[str, Any], path: InputPath, value: Any) -> None:
    for key in path[:-1]:
        if not isinstance(container.get(key), dict):
            container[key] = {}
        container = container[key]
    container[path[-1]] = value
