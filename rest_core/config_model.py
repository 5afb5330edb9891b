"""The base class of the config models, which rejects unknown keys and allows templates in any value."""

from collections.abc import Mapping
from functools import cache
from typing import Any, get_args, override

from msgspec import Struct, field
from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, ValidationInfo, field_validator, model_validator
from pydantic_core import core_schema

from rest_core.errors import TemplateError, format_suggestion
from rest_core.helpers.masking import MIN_SUBSTRING_MATCH_LENGTH, is_credential_variable_name, register_secret
from rest_core.templates.context import TemplateContext, VariableReference
from rest_core.templates.template import Template, compile_value, is_template, iter_templates

_LOAD_TIME_VARIABLES = ("env", "vars", "secrets")


class RenderedAtRuntime(Struct, frozen=True):
    """Marks a setting whose templates are rendered during the run. Other settings are rendered at load time.

    Attributes:
        extra_variables: The variables that this setting can use in addition to the runtime variables.
    """

    extra_variables: frozenset[str] = frozenset()


class NotTemplated:
    """Marks a setting that is never rendered as a template."""


class Secret:
    """Marks a setting whose value is masked in output, and which Meltano stores as a secret."""


class ValidationContext(Struct):
    """The pydantic validation context of a config.

    Attributes:
        template_context: The variables that have a value at load time.
        runtime_variables: The names of the variables that get a value during the run.
        suggestions: Collects the "did you mean" suffix for each unknown key.
        raw_config: The config before any template is rendered.
    """

    template_context: TemplateContext
    runtime_variables: frozenset[str]
    suggestions: dict[str, str] = field(default_factory=dict)
    raw_config: Mapping[str, Any] = field(default_factory=dict)

    def validate_template(self, template: Template, extra_variables: frozenset[str] = frozenset()) -> None:
        """Check the variables of `template`, and register the environment variables that it uses as secrets.

        Raises:
            TemplateError: If a variable is unknown, or a load-time value is undefined and has no default.
        """
        for reference in template.references:
            if reference.root in _LOAD_TIME_VARIABLES:
                self._validate_load_time_reference(reference, has_default=template.has_default)
            else:
                self._validate_variable_name(reference.root, extra_variables)

    def render_value(self, value: Any) -> Any:
        """Validate and render the templates nested in `value`, using the load-time variables."""
        templates = list(iter_templates(value))
        if not templates:
            return value
        for template in templates:
            self.validate_template(template)
        render = compile_value(value)
        return render(self.template_context)

    def _validate_load_time_reference(self, reference: VariableReference, *, has_default: bool) -> None:
        resolve = reference.resolve if has_default else reference.resolve_required
        value = resolve(self.template_context)
        if reference.root == "env" and isinstance(value, str) and len(value) >= MIN_SUBSTRING_MATCH_LENGTH:
            variable_name = str(reference.path[0])
            register_secret(value, is_inferred=not is_credential_variable_name(variable_name))

    def _validate_variable_name(self, name: str, extra_variables: frozenset[str]) -> None:
        available_names = {*self.template_context, *self.runtime_variables, *extra_variables}
        if name in available_names:
            return
        hint = format_suggestion(name, available_names)
        if not hint:
            hint = f"; the available variables are {', '.join(sorted(available_names))}"
        raise TemplateError(f"unknown variable `{name}`{hint}")


class SettingsModel(BaseModel):
    """An immutable group of settings. The docstring of each field is its description in the settings reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)

    def dump_user_config(self) -> dict[str, Any]:
        """Return the settings that were explicitly set, under the keys that users write.

        `model_dump` would first build a serializer, which takes longer than the requests of a small run.
        """
        return {
            field_info.alias or name: _dump_value(getattr(self, name))
            for name, field_info in type(self).model_fields.items()
            if name in self.model_fields_set
        }

    @classmethod
    @override
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler, /) -> core_schema.CoreSchema:
        """Defer building a nested model's validator until a config uses it. Building all adds 20 ms to startup."""
        is_nested = handler.field_name is not None
        if not is_nested:
            return handler(source)
        return core_schema.with_info_plain_validator_function(
            lambda value, info: cls.model_validate(value, context=info.context)
        )

    @model_validator(mode="before")
    @classmethod
    def _preprocess_keys(cls, data: Any, info: ValidationInfo) -> Any:
        """Record a suggestion for each unknown key, and reset null collections and groups to their defaults.

        The reset lets a config clear an inherited list or group of settings by setting it to null.
        """
        if not isinstance(info.context, ValidationContext) or not isinstance(data, Mapping):
            return data

        valid_keys = _get_config_keys(cls)
        for key in data:
            if key not in valid_keys:
                info.context.suggestions[key] = format_suggestion(key, valid_keys)

        resettable_keys = {name for name, field_info in cls.model_fields.items() if field_info.default_factory}
        return {key: value for key, value in data.items() if value is not None or key not in resettable_keys}

    @field_validator("*", mode="before")
    @classmethod
    def _render_templates(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(info.context, ValidationContext):
            return value
        try:
            return _render_setting(cls, info.field_name or "", value, info.context)
        except TemplateError as error:
            raise ValueError(str(error)) from error


@cache
def get_field_markers(model: type[SettingsModel], name: str) -> list[Any]:
    """Return the metadata and the component types at any depth of the annotation of the field `name`.

    A nested model is represented by `SettingsModel` itself.
    """
    field_info = model.model_fields[name]
    markers = list(field_info.metadata)
    pending = [field_info.annotation]
    while pending:
        annotation = pending.pop()
        arguments = get_args(annotation)
        pending.extend(arguments)
        is_model = not arguments and isinstance(annotation, type) and issubclass(annotation, SettingsModel)
        markers.append(SettingsModel if is_model else annotation)
    return markers


def _render_setting(model: type[SettingsModel], name: str, value: Any, context: ValidationContext) -> Any:
    """Render a setting at load time. The templates of a `RenderedAtRuntime` setting are only validated."""
    markers = get_field_markers(model, name)
    if NotTemplated in markers:
        return value
    if SettingsModel in markers and not isinstance(value, str):
        return _render_type_key(value, context)

    runtime_marker = next((marker for marker in markers if isinstance(marker, RenderedAtRuntime)), None)
    if runtime_marker is None:
        value = context.render_value(value)
        if Secret in markers:
            register_secret(value)
        return value

    # A template for an entire mapping, as in `headers: "{{ vars.headers }}"`, is needed now to validate its keys.
    if isinstance(value, str) and model.model_fields[name].default_factory is dict:
        value = context.render_value(value)
    for template in iter_templates(value):
        context.validate_template(template, runtime_marker.extra_variables)
    return value


def _render_type_key(value: Any, context: ValidationContext) -> Any:
    """Render only the `type` of a nested model. The model that it selects renders the other settings."""
    if isinstance(value, Mapping) and is_template(value.get("type")):
        return {**value, "type": context.render_value(value["type"])}
    return value


def _dump_value(value: Any) -> Any:
    if isinstance(value, SettingsModel):
        return value.dump_user_config()
    if isinstance(value, dict):
        return {key: _dump_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_dump_value(item) for item in value]
    return value


@cache
def _get_config_keys(model: type[SettingsModel]) -> frozenset[str]:
    return frozenset(field_info.alias or name for name, field_info in model.model_fields.items())
