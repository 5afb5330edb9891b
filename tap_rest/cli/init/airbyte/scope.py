"""The variables of a manifest's templates at one point of a stream, and the translation of a component's fields."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from rest_core.helpers.iso_durations import IsoDuration, parse_iso_duration
from rest_core.helpers.literals import parse_literal
from tap_rest.cli.init.airbyte.components import Component, ConversionError
from tap_rest.cli.init.airbyte.expressions import (
    UNDEFINED,
    Expression,
    build_constant,
    build_namespace,
    get_field,
)
from tap_rest.cli.init.airbyte.inputs import ConnectorInputs
from tap_rest.cli.init.airbyte.rendering import to_text
from tap_rest.cli.init.airbyte.templates import Variables, translate_condition, translate_template

_SLICE_VARIABLES = ("stream_slice", "stream_partition", "stream_interval")
_SECONDS_BY_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1}


@dataclass(frozen=True)
class Scope:
    """Translates templates with the inputs, a component's `$parameters`, and `variables`."""

    inputs: ConnectorInputs
    variables: Variables = field(default_factory=dict)

    def with_variables(self, **variables: Expression) -> Scope:
        """Return a scope that also has `variables`."""
        return Scope(self.inputs, {**self.variables, **variables})

    def with_slice(self, partition: Expression, cursor_fields: Variables) -> Scope:
        """Return a scope with the partition and the time range, which have three names in Airbyte."""
        stream_slice = build_namespace(
            lambda key: cursor_fields.get(key) or get_field(partition, key),
            partition=partition,
            _partition=partition,
            cursor_slice=build_namespace(lambda key: cursor_fields.get(key, UNDEFINED)),
            **(partition.attributes or {}),
        )
        return self.with_variables(**dict.fromkeys(_SLICE_VARIABLES, stream_slice))

    def translate_value(self, component: Component, value: Any) -> Expression:
        """Translate `value`, which belongs to `component`. A value that is not a string is a constant."""
        if not isinstance(value, str):
            return build_constant(value)
        with _add_location(component):
            return translate_template(value, self._list_variables(component))

    def translate_field(self, component: Component, name: str, default: str | None = None) -> Expression:
        """Translate a scalar field. It is required if there is no `default`."""
        return self.translate_value(component, component.get_text(name, default))

    def translate_condition(self, component: Component, name: str) -> Expression | None:
        """Translate a condition, or return None if the field is empty."""
        template = component.get_text(name, "")
        with _add_location(component):
            return translate_condition(template, self._list_variables(component)) if template else None

    def evaluate_value(self, component: Component, value: Any) -> Any:
        """Return the parsed value of a template that determines the config's structure, and so is needed now."""
        expression = Scope(self.inputs).translate_value(component, value)
        with _add_location(component):
            return parse_literal(self.inputs.evaluate_expression(expression))

    def evaluate_name(self, component: Component, value: Any) -> str:
        """Return the text of a template that names a field or a parameter."""
        expression = Scope(self.inputs).translate_value(component, value)
        with _add_location(component):
            return str(self.inputs.evaluate_expression(to_text(expression)))

    def evaluate_path(self, component: Component, name: str) -> list[str]:
        """Return a field that is a list of keys."""
        return [self.evaluate_name(component, key) for key in component.get_list(name)]

    def evaluate_number(self, component: Component, name: str) -> int | Decimal | None:
        """Return a numeric field, or None if it is empty."""
        value = self.evaluate_value(component, component.get_text(name, ""))
        if value is None or value == "":
            return None
        if type(value) not in (int, Decimal) or value < 0:
            component.reject(f"`{name}` must be a number that is not negative")
        number: int | Decimal = value
        return number

    def evaluate_duration(self, component: Component, name: str) -> IsoDuration | None:
        """Return a field that is an ISO 8601 duration, or None if it is empty."""
        text = self.evaluate_name(component, component.get_text(name, ""))
        if not text:
            return None
        return parse_iso_duration(text) or component.reject(f"`{name}` must be an ISO 8601 duration such as P1D")

    def _list_variables(self, component: Component) -> Variables:
        def get_parameter(name: Any) -> Expression:
            return build_constant(component.parameters[name]) if name in component.parameters else UNDEFINED

        return {"config": self.inputs.config, "parameters": build_namespace(get_parameter), **self.variables}


def get_nested_field(container: Expression, path: list[str]) -> Expression:
    """Build the access to the field at `path`, in which a number is an index."""
    for key in path:
        container = get_field(container, int(key) if key.isdecimal() else key)
    return container


def format_duration(seconds: int | Decimal) -> str:
    """Format a duration in the largest unit that divides it, such as `30d`."""
    for unit, length in _SECONDS_BY_UNIT.items():
        if seconds and seconds % length == 0:
            return f"{int(seconds // length)}{unit}"
    return f"{Decimal(seconds).normalize():f}s"


@contextmanager
def _add_location(component: Component) -> Iterator[None]:
    try:
        yield
    except ConversionError as error:
        component.reject(str(error))
