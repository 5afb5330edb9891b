"""Expressions of our template language that stand for Airbyte values, and the operators that combine them.

Airbyte distinguishes an undefined value from none. In our templates both are null, so an expression that can be
undefined also knows how to rewrite itself with another value in that case.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import Enum, IntEnum, auto
from typing import Any

from tap_rest.cli.init.airbyte.components import ConversionError

_IDENTIFIER_PATTERN = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_MAX_SOURCE_LENGTH = 100_000


class ValueType(Enum):
    """The Python type of a value in Airbyte. A date is an ISO string in our templates, and so is a duration."""

    UNKNOWN = auto()
    TEXT = auto()
    NUMBER = auto()
    BOOLEAN = auto()
    LIST = auto()
    OBJECT = auto()
    DATETIME = auto()
    DATE = auto()
    DURATION = auto()


class Precedence(IntEnum):
    """How tightly the outermost operator of an expression binds in Jinja."""

    CONDITIONAL = auto()
    OR = auto()
    AND = auto()
    NOT = auto()
    COMPARISON = auto()
    SUM = auto()
    CONCATENATION = auto()
    PRODUCT = auto()
    FILTER = auto()
    ATOM = auto()


@dataclass(frozen=True)
class Expression:
    """The source of an expression, and what is known about its value.

    Attributes:
        source: The text between `{{` and `}}`. It is empty for an object that exists only in Airbyte.
        is_constant: Whether `value` is the expression's value.
        is_nullable: Whether the value can be null.
        can_be_empty: Whether the value is an empty string by design, as an optional input can be.
        is_verbatim: Whether the value is text that Airbyte never parses as a literal, such as a date.
        fill_undefined: Returns this expression with the argument in place of undefined. None if it is always defined.
        is_defined: A condition that is false if the value is undefined.
        reference: The variable and keys that `source` reads, if it does nothing else.
        get_member: Returns a field of an object that exists only in Airbyte, such as `config`.
        attributes: The members of such an object that `get` and `in` do not find.
        without_fallback: The same value without its empty fallback: `a.b` for `a.get('b', {})`. Both are equally
            true or false, and have the same fields.
        parts: The text fragments that the expression concatenates.
        parsed: The value after Airbyte has rendered it and parsed the text, if a filter determines that.
    """

    source: str
    precedence: Precedence = Precedence.ATOM
    type: ValueType = ValueType.UNKNOWN
    is_constant: bool = False
    value: Any = None
    is_nullable: bool = False
    can_be_empty: bool = False
    is_verbatim: bool = False
    fill_undefined: Callable[[Expression], Expression] | None = None
    is_defined: Expression | None = None
    reference: str = ""
    get_member: Callable[[Any], Expression] | None = None
    attributes: Mapping[str, Expression] | None = None
    without_fallback: Expression | None = None
    parts: tuple[Expression, ...] = ()
    parsed: Expression | None = None

    def __post_init__(self) -> None:
        if len(self.source) > _MAX_SOURCE_LENGTH:
            raise ConversionError(f"a template expands to more than {_MAX_SOURCE_LENGTH} characters")

    def format_operand(self, min_precedence: Precedence = Precedence.CONDITIONAL) -> str:
        """Return the source, in parentheses if it binds less tightly than `min_precedence`."""
        if not self.source:
            raise ConversionError("a template uses a whole object, such as `config` or `stream_slice`, as a value")
        return self.source if self.precedence >= min_precedence else f"({self.source})"

    def replace_undefined(self, fallback: Expression) -> Expression:
        """Return an expression whose value is `fallback` where this one is undefined."""
        return self.fill_undefined(fallback) if self.fill_undefined else self

    def remove_fallback(self) -> Expression:
        """Return the simplest expression that has the same truth value and fields."""
        return self.without_fallback or self


def get_value_type(value: Any) -> ValueType:
    """Return the type of a JSON value."""
    types = {str: ValueType.TEXT, bool: ValueType.BOOLEAN, list: ValueType.LIST, dict: ValueType.OBJECT}
    return ValueType.NUMBER if type(value) in (int, Decimal) else types.get(type(value), ValueType.UNKNOWN)


def build_constant(value: Any) -> Expression:
    """Build the literal of a JSON value."""
    if isinstance(value, float):
        value = Decimal(repr(value))
    source = _format_literal(value)
    return Expression(
        source,
        Precedence.FILTER if source.startswith("-") else Precedence.ATOM,
        get_value_type(value),
        is_constant=True,
        value=value,
        is_nullable=value is None,
        can_be_empty=value == "",
    )


def _format_literal(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_format_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_format_literal, value)) + "]"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return format(value, "f") if isinstance(value, Decimal) else repr(str(value) if type(value) is not int else value)


NULL = build_constant(None)
TRUE = build_constant(True)
FALSE = build_constant(False)
EMPTY_TEXT = build_constant("")
UNDEFINED = replace(NULL, fill_undefined=lambda fallback: fallback, is_defined=FALSE)


def build_list(items: Sequence[Expression]) -> Expression:
    """Build a list literal."""
    if all(item.is_constant for item in items):
        return build_constant([item.value for item in items])
    return Expression(f"[{', '.join(item.format_operand() for item in items)}]", type=ValueType.LIST)


def build_object(fields: Mapping[str, Expression]) -> Expression:
    """Build an object literal."""
    if all(item.is_constant for item in fields.values()):
        return build_constant({key: item.value for key, item in fields.items()})
    pairs = ", ".join(f"{key!r}: {item.format_operand()}" for key, item in fields.items())
    return Expression(f"{{{pairs}}}", type=ValueType.OBJECT)


def build_namespace(get_member: Callable[[Any], Expression], **attributes: Expression) -> Expression:
    """Build an object that exists only in Airbyte. Only its fields can be used."""
    return Expression("", type=ValueType.OBJECT, get_member=get_member, attributes=attributes, without_fallback=TRUE)


def build_variable(name: str, value_type: ValueType = ValueType.UNKNOWN) -> Expression:
    """Build a reference that is always defined, such as `record` or `each.region`."""
    return Expression(name, type=value_type, reference=name)


def format_key(key: Any) -> str:
    """Format the access to a field or an item: `.name`, `['first name']` or `[0]`."""
    if isinstance(key, str) and _IDENTIFIER_PATTERN.fullmatch(key):
        return f".{key}"
    return f"[{_format_literal(key)}]"


def get_field(container: Expression, key: Any) -> Expression:
    """Build the access to the constant field or index `key`, which is undefined if it is missing."""
    if container.get_member:
        return container.get_member(key)
    if container.is_constant:
        try:
            return build_constant(container.value[key])
        except LookupError, TypeError:
            return UNDEFINED
    if container.type is not ValueType.TEXT and container.without_fallback:
        return get_field(container.without_fallback, key)

    path = (container.reference or container.format_operand(Precedence.ATOM)) + format_key(key)
    field = Expression(path, is_nullable=True, reference=path if container.reference else "")
    if field.reference and isinstance(key, str) and not re.match(r"(body|headers|last)\b", path):
        field = replace(field, source=f"{path} | default(none)", precedence=Precedence.FILTER)
    if not isinstance(key, str):
        is_defined = build_operation(field, "is not", NULL)
        return replace(field, fill_undefined=lambda fallback: apply_default(field, fallback), is_defined=is_defined)

    mapping = apply_default(container, build_constant({}))

    def fill_undefined(fallback: Expression) -> Expression:
        if fallback.is_constant and fallback.value is None:
            return field
        source = f"{mapping.format_operand(Precedence.ATOM)}.get({key!r}, {fallback.format_operand()})"
        return _add_fallback(Expression(source, is_nullable=True), field, fallback)

    return replace(
        field, fill_undefined=fill_undefined, is_defined=build_operation(build_constant(key), "in", container)
    )


def apply_filter(operand: Expression, name: str, *arguments: Any, value_type: ValueType) -> Expression:
    """Apply a filter that returns null for null. An argument is an expression or a JSON value."""
    sources = [(item if isinstance(item, Expression) else build_constant(item)).format_operand() for item in arguments]
    call = f"{name}({', '.join(sources)})" if sources else name
    source = f"{operand.format_operand(Precedence.FILTER)} | {call}"
    return Expression(source, Precedence.FILTER, value_type, is_nullable=operand.is_nullable)


def apply_default(operand: Expression, fallback: Expression) -> Expression:
    """Replace null, whether Airbyte has none or undefined there."""
    if not operand.is_nullable:
        return operand
    if operand.is_constant:
        return fallback
    plain_operand = replace(operand, fill_undefined=None, is_defined=None)
    if fallback.is_constant and fallback.value is None:
        return plain_operand
    subject = Expression(operand.reference) if operand.reference else operand
    result = apply_filter(subject, "default", fallback, value_type=operand.type)
    return _add_fallback(replace(result, is_nullable=fallback.is_nullable), plain_operand, fallback)


def _add_fallback(result: Expression, operand: Expression, fallback: Expression) -> Expression:
    """Describe `result`, whose value is that of `operand` or `fallback`."""
    is_empty_fallback = fallback.is_constant and not fallback.value
    return replace(
        result,
        type=_merge_types(operand, fallback),
        can_be_empty=operand.can_be_empty or fallback.can_be_empty,
        without_fallback=operand.remove_fallback() if is_empty_fallback else None,
    )


def _merge_types(first: Expression, second: Expression) -> ValueType:
    if first.is_constant and first.value is None:
        return second.type
    if first.type is second.type or (second.is_constant and second.value is None):
        return first.type
    if {first.type, second.type} == {ValueType.DATE, ValueType.TEXT}:
        return ValueType.TEXT
    if not {first.type, second.type}.isdisjoint({ValueType.DATETIME, ValueType.DURATION}):
        raise ConversionError("a template chooses between a datetime or a duration and a value of another type")
    return ValueType.UNKNOWN


def build_operation(left: Expression, operator: str, right: Expression) -> Expression:
    """Build an arithmetic operation, a comparison or a test, without any change of semantics."""
    if operator in ("+", "-", "*", "/", "//", "%"):
        precedence = Precedence.SUM if operator in "+-" else Precedence.PRODUCT
        source = f"{left.format_operand(precedence)} {operator} {right.format_operand(Precedence(precedence + 1))}"
        value_type = right.type if left.type is ValueType.UNKNOWN else left.type
        return Expression(source, precedence, value_type)
    source = f"{left.format_operand(Precedence.FILTER)} {operator} {right.format_operand(Precedence.FILTER)}"
    return Expression(source, Precedence.COMPARISON, ValueType.BOOLEAN)


def negate(operand: Expression) -> Expression:
    """Build `not operand`."""
    operand = operand.remove_fallback()
    if operand.is_constant:
        return build_constant(not operand.value)
    return Expression(f"not {operand.format_operand(Precedence.FILTER)}", Precedence.NOT, ValueType.BOOLEAN)


def build_and(left: Expression, right: Expression) -> Expression:
    """Build `left and right`."""
    if left.remove_fallback().is_constant:
        return right if left.remove_fallback().value else left
    source = f"{left.format_operand(Precedence.AND)} and {right.format_operand(Precedence.AND)}"
    result = _describe_alternatives(source, Precedence.AND, left, right)
    if not left.fill_undefined and not right.fill_undefined:
        return result

    def fill_undefined(fallback: Expression) -> Expression:
        return build_conditional(left, right.replace_undefined(fallback), left.replace_undefined(fallback))

    return replace(result, fill_undefined=fill_undefined)


def build_or(left: Expression, right: Expression) -> Expression:
    """Build `left or right`."""
    test = left.remove_fallback()
    if test.is_constant:
        return left if test.value else right
    source = f"{test.format_operand(Precedence.OR)} or {right.format_operand(Precedence.OR)}"
    result = _describe_alternatives(source, Precedence.OR, replace(test, is_nullable=False, can_be_empty=False), right)
    if right.is_constant and not right.value:
        result = replace(result, without_fallback=test)
    if right.fill_undefined:
        return replace(result, fill_undefined=lambda fallback: build_or(left, right.replace_undefined(fallback)))
    return result


def build_conditional(test: Expression, if_true: Expression, if_false: Expression) -> Expression:
    """Build `if_true if test else if_false`."""
    test = test.remove_fallback()
    if test.is_constant:
        return if_true if test.value else if_false
    if test.source == if_true.source:
        return build_or(if_true, if_false)
    source = f"{if_true.format_operand(Precedence.OR)} if {test.format_operand(Precedence.OR)}"
    if if_false.source != NULL.source:
        source += f" else {if_false.format_operand()}"
    result = _describe_alternatives(source, Precedence.CONDITIONAL, if_true, if_false)
    if not if_true.fill_undefined and not if_false.fill_undefined:
        return result

    def fill_undefined(fallback: Expression) -> Expression:
        return build_conditional(test, if_true.replace_undefined(fallback), if_false.replace_undefined(fallback))

    return replace(result, fill_undefined=fill_undefined)


def _describe_alternatives(source: str, precedence: Precedence, first: Expression, second: Expression) -> Expression:
    return Expression(
        source,
        precedence,
        _merge_types(first, second),
        is_nullable=first.is_nullable or second.is_nullable,
        can_be_empty=first.can_be_empty or second.can_be_empty,
        is_verbatim=first.is_verbatim and second.is_verbatim,
    )
