"""The functions, filters, methods and tests that a manifest's templates may use, and their equivalents.

Anything that is not listed here is rejected, so no other text of a manifest can become part of an expression.
"""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tap_rest.cli.init.airbyte.components import ConversionError
from tap_rest.cli.init.airbyte.expressions import (
    EMPTY_TEXT,
    FALSE,
    NULL,
    TRUE,
    Expression,
    Precedence,
    ValueType,
    apply_default,
    apply_filter,
    build_conditional,
    build_constant,
    build_list,
    build_operation,
    build_or,
    build_variable,
    get_field,
    negate,
)
from tap_rest.cli.init.airbyte.rendering import build_parsed_attributes, concatenate, to_parsed_value, to_text

type _Macro = Callable[..., Expression]

NOW = build_variable("now", ValueType.DATETIME)

_TEXT = ValueType.TEXT
_NUMBER = ValueType.NUMBER
_EMPTY_LIST = build_constant([])
_ZERO = build_constant(0)
_DAY_DELTA_FORMAT = build_constant("%Y-%m-%dT%H:%M:%S.%f%z")
_MD5 = build_constant("md5")
_SHA256 = build_constant("sha256")

# Jinja's own filters and Python's own methods, which mean the same in our templates, by the type of their result.
_TEXT_FILTERS = ("lower", "upper", "trim", "replace", "capitalize", "title", "format", "truncate")
_LIST_FILTERS = ("list", "map", "select", "reject", "selectattr", "rejectattr", "unique", "sort", "reverse", "batch")
_ITEM_FILTERS = ("first", "last", "min", "max")
_NUMBER_FILTERS = ("abs", "round", "sum")
_METHOD_TYPES = {
    **dict.fromkeys(("strip", "lstrip", "rstrip", "lower", "upper", "replace", "format", "title", "zfill"), _TEXT),
    **dict.fromkeys(("capitalize", "removeprefix", "removesuffix"), _TEXT),
    **dict.fromkeys(("split", "rsplit", "splitlines", "keys", "values"), ValueType.LIST),
    **dict.fromkeys(("startswith", "endswith", "isdigit"), ValueType.BOOLEAN),
    **dict.fromkeys(("find", "count", "weekday", "isoweekday"), _NUMBER),
}
_TESTS = frozenset(
    {"string", "number", "integer", "mapping", "sequence", "iterable", "boolean", "true", "false", "odd", "even"}
    | {"sameas", "in", "eq", "equalto", "ne", "gt", "ge", "lt", "le", "divisibleby", "none"}
)
# The filters that `map` may name.
_MAPPED_FILTERS = frozenset({*_TEXT_FILTERS, "int", "string"})


def get_constant_text(expression: Expression, description: str) -> str:
    """Return the value of an argument that must be a constant string."""
    if not expression.is_constant or not isinstance(expression.value, str):
        raise ConversionError(f"{description} must be a constant string")
    return expression.value


def format_time(time: Expression, time_format: str, timezone: str | None = None) -> Expression:
    """Format `time` by an Airbyte format, which is a strftime format or one of Airbyte's epoch formats."""
    if time_format in ("%ms", "%s_as_float", "%epoch_microseconds"):
        milliseconds = apply_filter(time, "epoch_ms", value_type=_NUMBER)
        if time_format == "%s_as_float":
            return apply_filter(_to_float_seconds(time), "string", value_type=_TEXT)
        if time_format == "%ms":
            return apply_filter(milliseconds, "string", value_type=_TEXT)
        time_format = "%s%f"
    before, has_milliseconds, after = time_format.partition("%_ms")
    if has_milliseconds:
        microsecond_text = format_time(time, f"{before}%f", timezone)
        head = Expression(f"{microsecond_text.format_operand(Precedence.ATOM)}[:-3]", type=_TEXT)
        tail = format_time(time, after, timezone) if "%" in after else build_constant(after)
        return replace(concatenate([head, tail]), is_verbatim=True)
    text = apply_filter(time, "date", time_format, *filter(None, [timezone]), value_type=_TEXT)
    return replace(text, is_verbatim=is_verbatim_format(time_format))


def is_verbatim_format(time_format: str) -> bool:
    """Return whether a time in this format can never be parsed as a number."""
    return re.search("[-/:]", time_format) is not None


def parse_time(text: Expression, time_format: str) -> Expression:
    """Parse `text` by an Airbyte format."""
    if time_format == "%epoch_microseconds":
        text = build_operation(apply_filter(text, "int", value_type=_NUMBER), "//", build_constant(1000))
    elif time_format in ("%s", "%ms", "%s_as_float"):
        text = apply_filter(text, "float", value_type=_NUMBER)
    else:
        return apply_filter(text, "to_datetime", time_format.replace("%_ms", "%f"), value_type=ValueType.DATETIME)
    return apply_filter(text, "to_datetime", value_type=ValueType.DATETIME)


def shift_time(time: Expression, operator: str, duration: Expression) -> Expression:
    """Add or subtract `duration`."""
    text = replace(duration, type=_TEXT)
    if operator == "-":
        text = concatenate([build_constant("-"), text])
    shifted = apply_filter(time, "shift", text, value_type=ValueType.DATETIME)
    return _to_date(shifted) if time.type is ValueType.DATE else shifted


def _to_date(time: Expression) -> Expression:
    return apply_filter(time, "date", value_type=ValueType.DATE)


def _to_float_seconds(time: Expression) -> Expression:
    """Adding 0.0 gives a whole number the `.0` of a Python float."""
    seconds = build_operation(apply_filter(time, "epoch_ms", value_type=_NUMBER), "/", build_constant(1000))
    return replace(build_operation(seconds, "+", build_constant(0.0)), is_nullable=time.is_nullable)


def _convert_timestamp(dt: Expression) -> Expression:
    return apply_filter(dt, "int", value_type=_NUMBER) if dt.type is _NUMBER else _to_float_seconds(dt)


def _convert_day_delta(num_days: Expression, format: Expression = _DAY_DELTA_FORMAT) -> Expression:
    duration = concatenate([num_days, build_constant("d")])
    shifted = apply_filter(NOW, "shift", duration, value_type=ValueType.DATETIME)
    return format_time(shifted, get_constant_text(format, "a datetime format"))


def _convert_format_datetime(dt: Expression, format: Expression, input_format: Expression = NULL) -> Expression:
    time_format = get_constant_text(format, "a datetime format")
    if dt.type in (ValueType.DATETIME, ValueType.DATE):
        return format_time(dt, time_format)
    if input_format.source == NULL.source:
        return format_time(dt, time_format, "UTC")
    return format_time(parse_time(dt, get_constant_text(input_format, "a datetime format")), time_format)


def _convert_extremum(name: str, *arguments: Expression) -> Expression:
    if len(arguments) == 1:
        return apply_filter(arguments[0], name, value_type=ValueType.UNKNOWN)
    types = {argument.type for argument in arguments}
    return apply_filter(build_list(arguments), name, value_type=types.pop() if len(types) == 1 else ValueType.UNKNOWN)


def _convert_sanitize_url(value: Expression) -> Expression:
    text = apply_filter(value, "urlencode", value_type=_TEXT)
    text = apply_filter(text, "replace", "/", "%2F", value_type=_TEXT)
    return apply_filter(text, "replace", "%20", "+", value_type=_TEXT)


def _convert_camel_case(value: Expression) -> Expression:
    text = apply_filter(value, "regex_replace", "(?<!^)(?=[A-Z])", "_", value_type=_TEXT)
    return apply_filter(text, "lower", value_type=_TEXT)


_FUNCTIONS: dict[str, _Macro] = {
    "now_utc": lambda: NOW,
    "today_utc": lambda: _to_date(NOW),
    "today_with_timezone": lambda timezone: apply_filter(NOW, "date", "%Y-%m-%d", timezone, value_type=ValueType.DATE),
    "timestamp": _convert_timestamp,
    "str_to_datetime": lambda s: apply_filter(s, "to_datetime", None, "UTC", value_type=ValueType.DATETIME),
    "day_delta": _convert_day_delta,
    "duration": lambda datestring: replace(datestring, type=ValueType.DURATION),
    "format_datetime": _convert_format_datetime,
    "max": partial(_convert_extremum, "max"),
    "min": partial(_convert_extremum, "min"),
    "sanitize_url": _convert_sanitize_url,
    "camel_case_to_snake_case": _convert_camel_case,
    "generate_uuid": lambda: Expression("uuid()", type=_TEXT, is_verbatim=True),
}


def _convert_default(value: Expression, default_value: Expression = EMPTY_TEXT, boolean: Expression = FALSE) -> Any:
    if not boolean.is_constant:
        raise ConversionError("the second argument of `default` must be a constant")
    return build_or(value, default_value) if boolean.value else value.replace_undefined(default_value)


def _convert_number(name: str, value: Expression, default: Expression = _ZERO) -> Expression:
    """Airbyte's `int` and `float` return `default` for anything that is not a number."""
    arguments = [] if value.type is _NUMBER else [default]
    number = apply_filter(apply_default(value, default), name, *arguments, value_type=_NUMBER)
    return build_operation(number, "+", build_constant(0.0)) if name == "float" else number


def _convert_string(value: Expression) -> Expression:
    """Airbyte quotes the JSON of a value that is not a string, so that it stays text when it is parsed."""
    if value.type is _TEXT:
        return value
    json_text = replace(apply_filter(value, "tojson", "spaced", value_type=_TEXT), is_nullable=False)
    if value.type in (_NUMBER, ValueType.BOOLEAN, ValueType.LIST, ValueType.OBJECT):
        return replace(json_text, parsed=json_text)
    parsed = build_conditional(convert_test("string", value, []), to_parsed_value(value), json_text)
    text = apply_filter(value, "string", value_type=_TEXT)
    return replace(apply_default(text, build_constant("null")), parsed=parsed)


def _convert_tojson(value: Expression) -> Expression:
    text = replace(apply_filter(value, "tojson", "jinja", value_type=_TEXT), is_nullable=False)
    return replace(text, parsed=value if value.type is _TEXT else to_parsed_value(text))


def _convert_hash(value: Expression, hash_type: Expression = _MD5, salt: Expression = NULL) -> Expression:
    if get_constant_text(hash_type, "the algorithm of `hash`") not in hashlib.algorithms_guaranteed:
        raise ConversionError(f"unknown hash algorithm {hash_type.source}")
    text = concatenate([value, apply_default(salt, EMPTY_TEXT)])
    return replace(apply_filter(text, "hash", hash_type, value_type=_TEXT), is_verbatim=True)


def _convert_regex_search(value: Expression, regex: Expression) -> Expression:
    try:
        if not re.compile(get_constant_text(regex, "the pattern of `regex_search`")).groups:
            return EMPTY_TEXT
    except (re.error, OverflowError) as error:
        raise ConversionError(f"invalid regular expression {regex.source}: {error}") from error
    match = apply_filter(value, "regex_search", regex, value_type=_TEXT)
    return apply_default(replace(match, is_nullable=True), EMPTY_TEXT)


def _convert_join(value: Expression, d: Expression = EMPTY_TEXT, attribute: Expression | None = None) -> Expression:
    text = apply_filter(apply_default(value, _EMPTY_LIST), "join", d, *filter(None, [attribute]), value_type=_TEXT)
    return replace(text, can_be_empty=True)


_FILTERS: dict[str, _Macro] = {
    "default": _convert_default,
    "d": _convert_default,
    "int": partial(_convert_number, "int"),
    "float": partial(_convert_number, "float"),
    "string": _convert_string,
    "tojson": _convert_tojson,
    "join": _convert_join,
    "length": lambda value: replace(apply_filter(value, "length", value_type=_NUMBER), is_nullable=False),
    "count": lambda value: _FILTERS["length"](value),
    "urlencode": lambda value: apply_filter(value, "urlencode", value_type=_TEXT),
    "safe": lambda value: value,
    "hash": _convert_hash,
    "hmac": lambda value, key, hash_type=_SHA256: apply_filter(
        to_text(value), "hmac", key, hash_type, value_type=_TEXT
    ),
    "base64encode": lambda value: apply_filter(value, "b64encode", value_type=_TEXT),
    "base64binascii_decode": lambda value: apply_filter(value, "b64encode", value_type=_TEXT),
    "base64decode": lambda value: apply_filter(value, "b64decode", value_type=_TEXT),
    "regex_search": _convert_regex_search,
    "regex_replace": lambda value, regex, replacement: apply_filter(
        value, "regex_replace", regex, replacement, value_type=_TEXT
    ),
}


def convert_function(name: str, arguments: Sequence[Expression], keywords: Mapping[str, Expression]) -> Expression:
    """Convert a call of one of Airbyte's macros."""
    if name not in _FUNCTIONS:
        raise ConversionError(f"the template function `{name}` is not supported")
    return _call_macro(name, _FUNCTIONS[name], arguments, keywords)


def convert_filter(
    name: str, value: Expression, arguments: Sequence[Expression], keywords: Mapping[str, Expression]
) -> Expression:
    """Convert a filter of Airbyte or Jinja."""
    if name in _FILTERS:
        return _call_macro(name, _FILTERS[name], [value, *arguments], keywords)

    all_arguments = _list_arguments(arguments, keywords)
    if name in _TEXT_FILTERS:
        text = to_text(value)
        return replace(apply_filter(text, name, *all_arguments, value_type=_TEXT), can_be_empty=text.can_be_empty)
    if name in _NUMBER_FILTERS:
        return apply_filter(value, name, *all_arguments, value_type=_NUMBER)
    if name in _ITEM_FILTERS:
        item = apply_filter(value, name, *all_arguments, value_type=ValueType.UNKNOWN)
        item = replace(apply_filter(item, "default", None, value_type=ValueType.UNKNOWN), is_nullable=True)
        return replace(item, fill_undefined=partial(apply_default, item))
    if name not in _LIST_FILTERS:
        raise ConversionError(f"the template filter `{name}` is not supported")

    callable_index = {"map": 0, "select": 0, "reject": 0, "selectattr": 1, "rejectattr": 1}.get(name, len(arguments))
    if callable_index < len(arguments):
        callable_name = get_constant_text(arguments[callable_index], f"the filter or test that `{name}` applies")
        if callable_name not in (_MAPPED_FILTERS if name == "map" else _TESTS):
            raise ConversionError(f"`{name}` with `{callable_name}` is not supported")
    items = value.replace_undefined(_EMPTY_LIST)
    result = apply_filter(items, name, *all_arguments, value_type=ValueType.LIST)
    if name == "map" and keywords.keys() == {"attribute"} and str(keywords["attribute"].value).isidentifier():
        return replace(result, parsed=build_parsed_attributes(items, keywords["attribute"]))
    return replace(result, parsed=value.parsed) if name == "list" and value.type is ValueType.LIST else result


def convert_method(
    name: str, owner: Expression, arguments: Sequence[Expression], keywords: Mapping[str, Expression]
) -> Expression:
    """Convert a method call on a dict, a string or a datetime."""
    if name == "get" and len(arguments) in (1, 2) and not keywords:
        fallback = arguments[1] if len(arguments) > 1 else NULL
        if arguments[0].is_constant:
            return get_field(owner, arguments[0].value).replace_undefined(fallback)
        return replace(_call_method(owner, name, arguments, ValueType.UNKNOWN), is_nullable=True)
    if name == "join" and len(arguments) == 1 and owner.type is _TEXT:
        return _convert_join(arguments[0], owner)

    all_arguments = _list_arguments(arguments, keywords)
    if owner.type in (ValueType.DATETIME, ValueType.DATE):
        return _convert_time_method(name, owner, all_arguments)
    if name not in _METHOD_TYPES:
        raise ConversionError(f"the method `{name}` is not supported")
    result = _call_method(owner, name, all_arguments, _METHOD_TYPES[name])
    return replace(result, can_be_empty=owner.can_be_empty and result.type is _TEXT)


def convert_test(name: str, value: Expression, arguments: Sequence[Expression]) -> Expression:
    """Convert `value is name`."""
    if name in ("defined", "undefined"):
        if value.fill_undefined and not value.is_defined:
            raise ConversionError(f"`is {name}` is supported only for a field")
        is_defined = value.is_defined or TRUE
        return is_defined if name == "defined" else negate(is_defined)
    if name not in _TESTS:
        raise ConversionError(f"the template test `{name}` is not supported")
    if name == "none":
        value = value.replace_undefined(EMPTY_TEXT)
        if value.is_constant or not value.is_nullable:
            return build_constant(value.is_constant and value.value is None)
    call = f"{name}({', '.join(argument.format_operand() for argument in arguments)})" if arguments else name
    return build_operation(value, "is", Expression(call))


def _convert_time_method(name: str, time: Expression, arguments: Sequence[Expression]) -> Expression:
    if name == "strftime" and len(arguments) == 1:
        return format_time(time, get_constant_text(arguments[0], "a datetime format"))
    if name == "isoformat" and time.type is ValueType.DATE:
        return to_text(time)
    if name == "isoformat":
        return replace(_call_method(time, name, arguments, _TEXT), is_verbatim=True)
    if name == "timestamp":
        return _to_float_seconds(time)
    if name == "date":
        return _to_date(time)

    timestamp = apply_filter(time, "to_datetime", value_type=ValueType.DATETIME)
    if name == "replace":
        result = _call_method(timestamp, name, arguments, ValueType.DATETIME)
        return _to_date(result) if time.type is ValueType.DATE else result
    if name in ("weekday", "isoweekday"):
        return _call_method(timestamp, name, arguments, _NUMBER)
    raise ConversionError(f"the datetime method `{name}` is not supported")


def _call_method(owner: Expression, name: str, arguments: Sequence[Expression], value_type: ValueType) -> Expression:
    sources = ", ".join(argument.format_operand() for argument in arguments)
    source = f"{owner.format_operand(Precedence.ATOM)}.{name}({sources})"
    return Expression(source, type=value_type, is_nullable=owner.is_nullable)


def _list_arguments(arguments: Sequence[Expression], keywords: Mapping[str, Expression]) -> list[Expression]:
    return [*arguments, *(Expression(f"{name}={value.format_operand()}") for name, value in keywords.items())]


def _call_macro(
    name: str, macro: _Macro, arguments: Sequence[Expression], keywords: Mapping[str, Expression]
) -> Expression:
    try:
        return macro(*arguments, **keywords)
    except TypeError as error:
        raise ConversionError(f"`{name}` has invalid arguments") from error
