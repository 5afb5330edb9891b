"""Reusable pydantic types and validators for settings."""

import codecs
import re
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Annotated, Any, get_args

from msgspec import Struct
from pydantic import AfterValidator, ByteSize, Field, GetCoreSchemaHandler
from pydantic_core import PydanticCustomError, core_schema

from rest_core.config_model import RenderedAtRuntime, Secret, SettingsModel
from rest_core.helpers.datetimes import parse_duration, parse_timezone
from rest_core.templates.template import is_template

RENDERED_AFTER_RESPONSE = RenderedAtRuntime(frozenset({"body", "headers", "status", "rows", "last", "result"}))


class Coerce(Struct, frozen=True):
    """Converts user input to a setting's type before validation.

    pydantic's `BeforeValidator` would also build a validator for `input_type`, which slows down startup.

    Attributes:
        converter: Converts the input, or raises ValueError.
        input_type: The accepted input types, for the settings reference and the JSON Schemas.
    """

    converter: Callable[[Any], Any]
    input_type: Any = Any

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        return core_schema.no_info_before_validator_function(self.converter, handler(source))


def validate_with(check: Callable[[Any], object]) -> AfterValidator:
    """Return a validator that calls `check`, which may raise ValueError, and keeps the original value."""

    def validate_value(value: Any) -> Any:
        check(value)
        return value

    return AfterValidator(validate_value)


def shorthand_for(key: str, input_type: Any = Any) -> Coerce:
    """Return a converter that expands a value that is not a mapping to `{key: value}`."""

    def expand_shorthand(value: Any) -> Any:
        if value is None or isinstance(value, (Mapping, SettingsModel)):
            return value
        return {key: value}

    return Coerce(expand_shorthand, input_type)


def coerce_to_list(input_type: Any) -> Coerce:
    """Return a converter that wraps a single value in a list, and converts None to an empty list."""
    return Coerce(_convert_to_list, input_type)


def build_tagged_union(*models: type[SettingsModel], default: str | None = None) -> Any:
    """Build a union type whose `type` key selects one of `models`. A string is shorthand for `{type: string}`.

    Args:
        models: The models, each with a `Literal` field named `type`.
        default: The `type` of a mapping that has none.
    """
    union: Any = reduce(or_, models)
    return Annotated[union, _TypeDiscriminator(models, default), shorthand_for("type", union | str)]


class _TypeDiscriminator:
    """Validates with only the model that `type` selects. A plain union would report the errors of every model."""

    def __init__(self, models: Sequence[type[SettingsModel]], default_type: str | None) -> None:
        self._default_type = default_type
        self._models_by_type: dict[str, type[SettingsModel]] = {}
        for model in models:
            for type_name in get_args(model.model_fields["type"].annotation):
                self._models_by_type[type_name] = model

    def __get_pydantic_core_schema__(self, *_: object) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(self._validate_model)

    def _validate_model(self, value: Any, info: core_schema.ValidationInfo) -> SettingsModel:
        if isinstance(value, SettingsModel):
            return value
        type_name = str(_normalize_case(value.get("type", self._default_type)))
        if type_name not in self._models_by_type:
            error_context = {"given": type_name, "types": list(self._models_by_type)}
            raise PydanticCustomError("unknown_type", "is not a valid type", error_context)
        return self._models_by_type[type_name].model_validate(value, context=info.context)


def _convert_to_list(value: Any) -> Any:
    if value is None:
        return []
    if isinstance(value, (list, tuple)):
        return value
    return [value]


def _normalize_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _parse_nonnegative_duration(value: Any) -> float:
    seconds = parse_duration(value)
    if seconds < 0:
        raise ValueError("must not be negative")
    return seconds


def _convert_to_condition(value: Any) -> Any:
    if isinstance(value, bool):
        return "{{ true }}" if value else "{{ false }}"
    if isinstance(value, str) and not is_template(value):
        raise ValueError("must be a template, inside `{{ … }}`")
    return value


def _validate_encoding(name: str) -> None:
    try:
        codecs.lookup(name)
    except LookupError as error:
        raise ValueError("must be an encoding such as utf-8 or cp1252") from error


def _validate_regex(pattern: str) -> None:
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"is not a valid regular expression: {error}") from error


CASE_INSENSITIVE = Coerce(_normalize_case)

# These are not `type` statements, because `get_field_markers` and the settings reference read them with `get_args`.
Duration = Annotated[float, Coerce(_parse_nonnegative_duration, input_type=float | str)]
PositiveCount = Annotated[int, Field(ge=1)]
PositiveByteSize = Annotated[ByteSize, Field(ge=1)]
SecretString = Annotated[str, Secret]
TemplateString = Annotated[str, RenderedAtRuntime()]
ResponseTemplateString = Annotated[str, RENDERED_AFTER_RESPONSE]
ConditionTemplate = Annotated[str, Coerce(_convert_to_condition, input_type=str | bool), RENDERED_AFTER_RESPONSE]
StringList = Annotated[list[str], coerce_to_list(list[str] | str)]
EncodingName = Annotated[str, validate_with(_validate_encoding)]
RegexString = Annotated[str, validate_with(_validate_regex)]
TimezoneName = Annotated[str, validate_with(parse_timezone)]
