"""Builds the functions that cast a value to its column's declared type and check the column's constraints."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any
lazy from fractions import Fraction

from msgspec import Struct

from rest_core.helpers.booleans import FALSE_WORDS, TRUE_WORDS
from rest_core.helpers.json import loads
from rest_core.helpers.text import to_text
from tap_rest.schema.types import TypeNode
lazy from tap_rest.transform.date_parser import DateParser
lazy from tap_rest.transform.number_parser import NumberParser

# Takes a value that is not null. It raises `ValueError` with a message that completes the sentence "The value ...".
type CastFunction = Callable[[Any], Any]
# Takes the value of a JSON Schema keyword and the cast value, and raises `ValueError` in the same way.
type _ConstraintCheck = Callable[[Any, Any], None]

_BOOLEANS_BY_WORD = {"": None} | dict.fromkeys(TRUE_WORDS, True) | dict.fromkeys(FALSE_WORDS, False)
_MAX_SCALE_CHECK_EXPONENT = 2000  # Bounds the size of the fractions in the `multipleOf` check.


class CastFactory(Struct, frozen=True):
    """Builds cast functions with a stream's settings.

    Attributes:
        preserve_naive: Whether an ISO 8601 timestamp without a UTC offset is returned unchanged.
        preserve_invalid: Whether a value that cannot be cast is returned unchanged, so that the schema can widen.
    """

    locale: str | None = None
    timezone: str | None = None
    preserve_naive: bool = False
    preserve_invalid: bool = False

    def build_cast(self, node: TypeNode, date_format: str | None = None) -> CastFunction | None:
        """Return the cast to the type of `node`, or None if `node` does not have exactly one type."""
        if len(node.json_types) != 1:
            return None
        (json_type,) = node.json_types
        if json_type == "object":
            return self._build_object_cast(node)
        if json_type == "array":
            item_cast = self.build_cast(node.items) if node.items else None
            return partial(_cast_array, item_cast)
        return self._build_scalar_cast(node, json_type, date_format)

    def _build_object_cast(self, node: TypeNode) -> CastFunction:
        field_nodes = node.fields or {}
        field_casts = {name: cast for name, field_node in field_nodes.items() if (cast := self.build_cast(field_node))}
        object_cast = partial(_cast_object, field_casts)
        if self.preserve_invalid:
            return partial(_try_cast, object_cast)
        return object_cast

    def _build_scalar_cast(self, node: TypeNode, json_type: str, date_format: str | None) -> CastFunction:
        convert = self._select_converter(json_type, node.format, date_format)
        preserve_invalid = self.preserve_invalid
        constraint_checks = [
            partial(check, node.extra_keywords[keyword])
            for keyword, check in _CONSTRAINT_CHECKS.get(json_type, {}).items()
            if keyword in node.extra_keywords
        ]

        def cast_scalar(value: Any) -> Any:
            # An XML element with attributes, such as `<price currency="EUR">5</price>`, is cast by its text.
            scalar = value.get("#text", value) if type(value) is dict else value
            try:
                result = convert(scalar)
            except ValueError:
                if preserve_invalid:
                    return value
                raise
            if result is not None:
                for check_constraint in constraint_checks:
                    check_constraint(result)
            return result

        return cast_scalar

    def _select_converter(self, json_type: str, schema_format: str | None, date_format: str | None) -> CastFunction:
        if json_type == "boolean":
            return _cast_boolean
        if json_type == "integer":
            return NumberParser(self.locale).parse_integer
        if json_type != "string":
            return NumberParser(self.locale).parse_number
        if schema_format not in ("date", "date-time"):
            return to_text
        date_parser = DateParser(date_format, self.locale, self.timezone, preserve_naive=self.preserve_naive)
        return date_parser.parse_date if schema_format == "date" else date_parser.parse_datetime


def has_constraints(node: TypeNode) -> bool:
    """Return whether `node` has a length, range or scale constraint that its cast checks."""
    return any(
        keyword in node.extra_keywords
        for json_type in node.json_types
        for keyword in _CONSTRAINT_CHECKS.get(json_type, {})
    )


def _cast_boolean(value: Any) -> bool | None:
    if type(value) is bool:
        return value
    try:
        return _BOOLEANS_BY_WORD[to_text(value).strip().lower()]
    except KeyError:
        raise ValueError("is not a boolean (true or false)") from None  # The cause quotes the value without redaction.


def _cast_object(field_casts: dict[str, CastFunction], value: Any) -> Any:
    value = _parse_embedded_json(value, "{")
    if value is None:
        return None
    if not isinstance(value, dict):
        if value == []:  # PHP serializes an empty object as `[]`.
            return {}
        raise ValueError("is not an object")
    if not field_casts or not value:
        return value
    return {name: _try_cast(field_casts.get(name), item) for name, item in value.items()}


def _cast_array(item_cast: CastFunction | None, value: Any) -> Any:
    value = _parse_embedded_json(value, "[")
    if value is None:
        return None
    items = value if isinstance(value, list) else [value]  # XML does not distinguish a value from a list of one.
    if not item_cast:
        return items
    return [_try_cast(item_cast, item) for item in items]


def _parse_embedded_json(value: Any, opening_bracket: str) -> Any:
    """Parse `value` if it is a string of JSON, as a CSV cell can be. An empty string becomes None."""
    if type(value) is str and value.lstrip().startswith(opening_bracket):
        with suppress(ValueError, RecursionError):
            return loads(value)
    return None if value == "" else value


def _try_cast(cast: CastFunction | None, value: Any) -> Any:
    """Return the cast `value`, or `value` itself if the cast fails. The schema then widens to include it."""
    if not cast or value is None:
        return value
    try:
        return cast(value)
    except ValueError:
        return value


def _check_max_length(max_length: int, text: str) -> None:
    if len(text) > max_length:
        raise ValueError(f"is longer than the column's `length` (`maxLength`) of {max_length}")


def _check_multiple_of(step: Any, number: int | Decimal) -> None:
    is_out_of_range = abs(Decimal(number).adjusted()) > _MAX_SCALE_CHECK_EXPONENT
    if is_out_of_range or (step and Fraction(number) % Fraction(str(step)) != 0):
        raise ValueError(f"is not a multiple of {step}, as the column's `scale` (`multipleOf`) requires")


def _check_exclusive_minimum(bound: Any, number: int | Decimal) -> None:
    if number <= bound:
        raise ValueError(f"is not greater than {bound}, as the column's `precision` (`exclusiveMinimum`) requires")


def _check_exclusive_maximum(bound: Any, number: int | Decimal) -> None:
    if number >= bound:
        raise ValueError(f"is not less than {bound}, as the column's `precision` (`exclusiveMaximum`) requires")


_RANGE_CHECKS: dict[str, _ConstraintCheck] = {
    "exclusiveMinimum": _check_exclusive_minimum,
    "exclusiveMaximum": _check_exclusive_maximum,
}
# The check for each JSON Schema keyword, by JSON type.
_CONSTRAINT_CHECKS: dict[str, dict[str, _ConstraintCheck]] = {
    "string": {"maxLength": _check_max_length},
    "integer": _RANGE_CHECKS,
    "number": {"multipleOf": _check_multiple_of, **_RANGE_CHECKS},
}
