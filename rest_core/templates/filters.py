"""Template filters: the custom ones, and Jinja's built-in ones adapted to nulls and Decimals.

Users can pass a filter's arguments by keyword, so the parameter names are part of the config syntax.
"""

import base64
import functools
import hashlib
import hmac
import uuid
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any

from jinja2 import Environment, Undefined, pass_context, pass_environment
from jinja2.filters import FILTERS as JINJA_FILTERS
from jinja2.filters import make_attrgetter
from markupsafe import Markup

from rest_core.helpers.datetimes import format_timestamp, parse_duration, parse_timezone, to_aware_datetime
from rest_core.helpers.json import dumps, escape_non_ascii, format_spaced_json
from rest_core.helpers.text import decode_base64, to_bytes, to_text
from rest_core.templates.context import TIMEZONE_CONTEXT_KEY, require_defined
from rest_core.templates.text_filters import TEXT_FILTERS
lazy from rest_core.helpers.edm import to_wall_clock_timestamp
lazy from rest_core.helpers.edm_literals import format_escaped_literal
lazy from rest_core.helpers.iso_durations import parse_iso_duration
lazy from rest_core.helpers.literals import parse_literal

type _Filter = Callable[..., Any]

_BINARY_ENCODERS: dict[str, Callable[[bytes], str | bytes]] = {
    "hex": bytes.hex,
    "base64": lambda data: base64.b64encode(data).decode(),
    "base64url": lambda data: base64.urlsafe_b64encode(data).decode().rstrip("="),
    "bytes": bytes,
}
_GENERATOR_FILTER_NAMES = (
    "batch",
    "items",
    "map",
    "reject",
    "rejectattr",
    "reverse",
    "select",
    "selectattr",
    "slice",
    "unique",
)


def generate_uuid() -> str:
    """Implement the template function `uuid()`."""
    return str(uuid.uuid4())


class _XmlEscaped(Markup):
    """A string that is escaped for XML. Unlike a value marked `| safe`, it is still percent-encoded in a URL."""


def _format_date(value: Any, format: str = "%Y-%m-%d", timezone: str | None = None) -> str | int:
    timestamp = to_aware_datetime(value)
    if timezone:
        timestamp = timestamp.astimezone(parse_timezone(timezone))
    return format_timestamp(timestamp, format)


def _shift_timestamp(value: Any, duration: Any) -> datetime:
    timestamp = to_aware_datetime(value)
    if "P" in str(duration) and (iso_duration := parse_iso_duration(str(duration))):
        return iso_duration.add_to(timestamp)
    return timestamp + timedelta(seconds=parse_duration(duration))


def _parse_datetime(value: Any, format: str | None = None, timezone: str | None = None) -> datetime:
    """Parse a timestamp, by a strptime format if there is one. `timezone` converts the result."""
    timestamp = to_aware_datetime(datetime.strptime(to_text(value), format) if format else value)
    return timestamp.astimezone(parse_timezone(timezone)) if timezone else timestamp


def _format_json(value: Any, style: str = "compact") -> str:
    if style == "compact":
        return dumps(require_defined(value)).decode()
    if style == "spaced":
        return format_spaced_json(require_defined(value))
    if style != "jinja":
        raise ValueError(f"the `style` of `tojson` must be compact, spaced or jinja, not {style!r}")
    text = escape_non_ascii(format_spaced_json(require_defined(value), sorts_keys=True))
    return text.translate({ord(character): f"\\u{ord(character):04x}" for character in "<>&'"})


def _omit_fields(value: Any, *globs: str) -> Any:
    return {key: item for key, item in value.items() if not any(fnmatchcase(key, glob) for glob in globs)}


def _omit_nulls(value: Any) -> Any:
    return {key: item for key, item in value.items() if item is not None}


def _decode_base64_value(value: Any) -> str | bytes:
    """Return a string if the decoded value is UTF-8, or else bytes, for an `hmac` key or a binary body."""
    without_whitespace = b"".join(to_bytes(value).split())
    data = decode_base64(without_whitespace)
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _encode_binary(data: bytes, encoding: str) -> str | bytes:
    encoder = _BINARY_ENCODERS.get(encoding.lower())
    if encoder is None:
        raise ValueError(f"the encoding must be one of {', '.join(_BINARY_ENCODERS)}")
    return encoder(data)


def _compute_hash(value: Any, name: str = "sha256", encoding: str = "hex") -> str | bytes:
    digest = hashlib.new(name.lower(), to_bytes(value)).digest()
    return _encode_binary(digest, encoding)


def _compute_hmac(value: Any, key: Any, name: str = "sha256", encoding: str = "hex") -> str | bytes:
    digest = hmac.digest(to_bytes(require_defined(key)), to_bytes(value), name.lower())
    return _encode_binary(digest, encoding)


def _apply_default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    """Extend Jinja's `default` to also replace null."""
    if value is None or isinstance(value, Undefined) or (boolean and not value):
        return default_value
    return value


def _to_decimal(value: Any, default: Any = None) -> Any:
    """Convert to a Decimal. Unlike Jinja's `float`, which returns 0, raise if the value is invalid and not empty."""
    source = int(value) if isinstance(value, bool) else to_text(value)
    try:
        number = Decimal(source)
        if number.is_finite():
            return number
    except ArithmeticError:
        pass
    if default is None and value != "":
        raise ValueError(f"{to_text(value)!r} is not a number")
    return default


def _to_integer(value: Any, default: Any = None) -> int | None:
    number = _to_decimal(value, default)
    return None if number is None else int(number)


def _get_length(value: Any) -> int:
    return len(value) if value else 0


@pass_environment
def _join_items(environment: Environment, values: Any, d: Any = "", attribute: str | int | None = None) -> str:
    """Join with Jinja's signature, where `d` is the delimiter. A list of `Markup` is not escaped again."""
    get_attribute = make_attrgetter(environment, attribute)
    items = [require_defined(get_attribute(value)) for value in values]
    text = to_text(d).join(map(to_text, items))
    if items and all(isinstance(item, Markup) for item in items):
        return Markup(text)
    return text


@pass_context
def _format_odata_literal(
    context: Any,
    value: Any,
    type: str | None = None,
    version: int = 4,
    default_location: str = "query",
    **keywords: str,
) -> str:
    """Format a URL literal. An `Edm.DateTime` has no UTC offset, so it is converted to the stream's time zone.

    Templates pass the literal's location as the third argument, or by the keyword `place`.
    """
    location = keywords.pop("place", default_location)
    if keywords:
        raise TypeError(f"the `odata` filter has no argument `{next(iter(keywords))}`")

    timezone = context.template_context.get(TIMEZONE_CONTEXT_KEY)
    if timezone and type == "Edm.DateTime" and not isinstance(value, Markup):
        if isinstance(value, (list, tuple)):
            value = [to_wall_clock_timestamp(item, timezone) for item in value]
        else:
            value = to_wall_clock_timestamp(value, timezone)
    return format_escaped_literal(value, type, version, location)


def _propagate_null(filter_function: _Filter) -> _Filter:
    """Make a filter return null for null. Jinja's filters would operate on the string `None`."""
    # Jinja passes its environment or context before the value if the filter has this attribute.
    value_index = 1 if hasattr(filter_function, "jinja_pass_arg") else 0

    @functools.wraps(filter_function)
    def apply_filter(*args: Any, **kwargs: Any) -> Any:
        if require_defined(args[value_index]) is None:
            return None
        return filter_function(*args, **kwargs)

    return apply_filter


def _collect_to_list(filter_function: _Filter) -> _Filter:
    """Make a filter return a list. A generator is always truthy, has no text form, and raises its errors late."""

    @functools.wraps(filter_function)
    def apply_filter(*args: Any, **kwargs: Any) -> Any:
        result = filter_function(*args, **kwargs)
        return list(result) if isinstance(result, Iterator) else result

    return apply_filter


_NULL_PROPAGATING_FILTERS: dict[str, _Filter] = {
    **JINJA_FILTERS,
    **{name: _collect_to_list(JINJA_FILTERS[name]) for name in _GENERATOR_FILTER_NAMES},
    **TEXT_FILTERS,
    "b64decode": _decode_base64_value,
    "b64encode": lambda value: _encode_binary(to_bytes(value), "base64"),
    "date": _format_date,
    "e": _XmlEscaped.escape,
    "epoch": lambda value: _format_date(value, "epoch"),
    "epoch_ms": lambda value: _format_date(value, "epoch_ms"),
    "escape": _XmlEscaped.escape,
    "float": _to_decimal,
    "forceescape": lambda value: _XmlEscaped.escape(str(value)),
    "hash": _compute_hash,
    "hmac": _compute_hmac,
    "int": _to_integer,
    "join": _join_items,
    "literal": lambda value: parse_literal(value),  # The lambda defers the import.
    "odata": _format_odata_literal,
    "omit": _omit_fields,
    "omit_nulls": _omit_nulls,
    "shift": _shift_timestamp,
    "string": to_text,
    "to_datetime": _parse_datetime,
}
_NULL_ACCEPTING_FILTERS: dict[str, _Filter] = {
    "count": _get_length,
    "d": _apply_default,
    "default": _apply_default,
    "length": _get_length,
    "tojson": _format_json,
}
FILTERS: dict[str, _Filter] = {
    **{name: _propagate_null(function) for name, function in _NULL_PROPAGATING_FILTERS.items()},
    **_NULL_ACCEPTING_FILTERS,
}
