"""Reproduces how Airbyte turns a template's value into text and parses that text, and formats the result as a setting.

Airbyte renders every template to text with Python's `str`, and then parses the text as a Python literal if it can.
"""

from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from typing import Any

from rest_core.helpers.literals import parse_literal
from rest_core.scaffold.yaml_writer import RawTemplate
from rest_core.templates.template import is_template
from tap_rest.cli.init.airbyte.components import ConversionError
from tap_rest.cli.init.airbyte.expressions import (
    EMPTY_TEXT,
    NULL,
    Expression,
    Precedence,
    ValueType,
    apply_default,
    apply_filter,
    build_conditional,
    build_constant,
    build_operation,
    build_or,
)

_TYPES_THAT_SURVIVE_PARSING = (ValueType.NUMBER, ValueType.BOOLEAN, ValueType.LIST, ValueType.OBJECT)
_WRAPPED_WORD_PATTERN = "'<(Undefined)>'|Decimal[(]'(.*?)'[)]"
_PROBE_VALUES = ("1", "'a'", "a", "")


def to_text(expression: Expression) -> Expression:
    """Return the text that Airbyte renders for `expression`. Undefined is empty, and none is `None`."""
    if expression.is_constant:
        return build_constant(str(_to_python_value(expression.replace_undefined(EMPTY_TEXT).value)))
    if expression.type is ValueType.DURATION:
        raise ConversionError("a template renders a duration as text")

    if expression.type is ValueType.DATETIME:
        source = f"{expression.format_operand(Precedence.ATOM)}.isoformat(' ')"
        return Expression(source, type=ValueType.TEXT, is_verbatim=True)
    if expression.type is ValueType.DATE:
        return replace(expression, type=ValueType.TEXT, is_verbatim=True)
    text = expression.replace_undefined(EMPTY_TEXT)
    # Only `str` spells none, booleans and collections as Python does. An identifier or a token is never one of those.
    is_identifier = text.type is ValueType.UNKNOWN and text.precedence >= Precedence.FILTER
    if not text.is_nullable and (is_identifier or text.type in (ValueType.TEXT, ValueType.NUMBER)):
        return text
    formatted = apply_filter(build_constant("%s"), "format", text, value_type=ValueType.TEXT)
    return replace(formatted, can_be_empty=text.can_be_empty)


def concatenate(expressions: Iterable[Expression]) -> Expression:
    """Join the texts of `expressions`."""
    parts: list[Expression] = []
    for expression in expressions:
        for part in expression.parts or [to_text(expression)]:
            if parts and part.is_constant and parts[-1].is_constant:
                parts[-1] = build_constant(parts[-1].value + part.value)
            elif part.source != EMPTY_TEXT.source:
                parts.append(part)
    if len(parts) <= 1:
        return parts[0] if parts else EMPTY_TEXT
    source = " ~ ".join(part.format_operand(Precedence.FILTER) for part in parts)
    can_be_empty = all(part.can_be_empty for part in parts)
    return Expression(source, Precedence.CONCATENATION, ValueType.TEXT, can_be_empty=can_be_empty, parts=tuple(parts))


def to_parsed_value(expression: Expression) -> Expression:
    """Return the value that Airbyte gets by rendering `expression` and parsing the text. Undefined stays as it is."""
    if expression.parsed:
        return expression.parsed
    if expression.is_constant:
        return build_constant(parse_literal(expression.value)) if expression.type is ValueType.TEXT else expression
    if expression.type in (ValueType.DATETIME, ValueType.DATE, ValueType.DURATION):
        return to_text(expression)
    if expression.type in _TYPES_THAT_SURVIVE_PARSING or not _can_be_literal(expression):
        return expression
    parsed = apply_filter(expression, "literal", value_type=ValueType.UNKNOWN)
    return replace(parsed, can_be_empty=expression.can_be_empty)


def build_parsed_attributes(items: Expression, name: Expression) -> Expression:
    """Return the parsed value of `items | map(attribute=name) | list`.

    If an item lacks the field, Airbyte renders the word `Undefined` in its place, so the list stays text.
    """
    field = Expression(f"item[{name.source}] if {name.source} in item else '<Undefined>'")
    values = apply_filter(items, "reshape", field, value_type=ValueType.LIST)
    text = apply_filter(build_constant("%s"), "format", values, value_type=ValueType.TEXT)
    text = apply_filter(text, "regex_replace", _WRAPPED_WORD_PATTERN, r"\1\2", value_type=ValueType.TEXT)
    return apply_filter(text, "literal", value_type=ValueType.UNKNOWN)


def to_body_value(expression: Expression) -> Expression:
    """Return the value of a field in a JSON body, in which an empty text is null."""
    return to_parsed_value(_replace_empty_text(expression))


def to_parameter(expression: Expression) -> Expression:
    """Return the value of a query parameter, a header or a form field. It is null if Airbyte omits it."""
    if expression.is_constant:
        value = parse_literal(to_text(expression).value)
        if expression.value is None or expression.value == "":
            return NULL
        return build_constant(value) if isinstance(value, (str, list)) else to_text(expression)
    if expression.type in (ValueType.TEXT, ValueType.NUMBER, ValueType.LIST, ValueType.UNKNOWN):
        return _replace_empty_text(expression)
    if expression.type is ValueType.BOOLEAN:
        text = apply_filter(expression, "string", value_type=ValueType.TEXT)
        return apply_filter(text, "capitalize", value_type=ValueType.TEXT)
    return to_text(expression)


def to_required_text(expression: Expression) -> Expression:
    """Return the text of a setting that must be a string, such as a password. Null is empty."""
    if expression.type is ValueType.TEXT and expression.is_nullable:
        return apply_default(expression, EMPTY_TEXT)
    return to_text(expression)


def format_setting(expression: Expression) -> Any:
    """Return a constant's value, or else the template that evaluates `expression`."""
    if expression.is_constant:
        return expression.value
    return RawTemplate("".join(map(format_part, expression.parts or [expression])))


def format_part(part: Expression) -> str:
    """Format one fragment of a template. Text is escaped if Jinja would take any of it for syntax."""
    if part.is_constant and isinstance(part.value, str) and not is_template(part.value + "{"):
        return part.value
    return f"{{{{ {part.format_operand()} }}}}"


def format_condition(expression: Expression) -> RawTemplate:
    """Return the template of a condition."""
    return RawTemplate(f"{{{{ {expression.remove_fallback().format_operand()} }}}}")


def _replace_empty_text(expression: Expression) -> Expression:
    if not expression.can_be_empty:
        return expression
    if expression.is_constant:
        return NULL
    if expression.type is ValueType.TEXT:
        return build_or(expression, NULL)
    result = build_conditional(build_operation(expression, "!=", EMPTY_TEXT), expression, NULL)
    return replace(result, can_be_empty=False)


def _can_be_literal(expression: Expression) -> bool:
    """Return false if the constant fragments of `expression` show that its text is never a literal."""
    if expression.is_verbatim:
        return False
    if not expression.parts:
        return True
    for probe in _PROBE_VALUES:
        fragments = [part.value if part.is_constant else probe for part in expression.parts]
        candidates = ["".join(fragments)]
        if not expression.parts[0].is_constant:
            candidates.append("".join(fragments[1:]))
        if any(parse_literal(candidate) is not candidate for candidate in candidates):
            return True
    return False


def _to_python_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _to_python_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_to_python_value, value))
    return float(value) if isinstance(value, Decimal) else value
