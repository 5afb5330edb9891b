"""Converts between decoded JSON values and Arrow arrays, one value at a time.

This defines which values each type can hold. It is slow, so it handles only the pages that pyarrow's JSON parser
rejects, and the columns whose type has changed.
"""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa

from rest_core.helpers.datetimes import format_timestamp
from rest_core.helpers.json import dumps, loads
from rest_core.helpers.text import to_text
from tap_rest.output.arrow.types import JSON_TYPE, TIMESTAMP_TYPE, ArrowType, count_fraction_digits

INT64_RANGE = range(-(2**63), 2**63)

_SUBMICROSECOND_PATTERN = re.compile(r"[.,]\d{6}0*[1-9]")
_MAX_EXACT_FLOAT_INTEGER = 2**53


class UnrepresentableValueError(Exception):
    """An Arrow type cannot hold a value exactly.

    Attributes:
        value: The value.
        arrow_type: The type that cannot hold it.
        path: The name of the column, and then those of the nested fields that lead to the value.
    """

    def __init__(self, value: Any, arrow_type: ArrowType) -> None:
        super().__init__()
        self.value = value
        self.arrow_type = arrow_type
        self.path: list[str] = []


def build_array(values: list[Any], arrow_type: ArrowType) -> Any:
    """Convert decoded JSON values to an array.

    Raises:
        UnrepresentableValueError: If `arrow_type` cannot hold one of the values exactly.
    """
    if pa.types.is_struct(arrow_type):
        return _build_struct_array(values, arrow_type)
    if pa.types.is_list(arrow_type):
        return _build_list_array(values, arrow_type)
    if arrow_type == JSON_TYPE:
        texts = [None if value is None else dumps(value) for value in values]
        return JSON_TYPE.wrap_array(pa.array(texts, pa.string()))

    convert_value = _CONVERTERS_BY_TYPE_ID[arrow_type.id]
    converted_values = []
    for value in values:
        try:
            converted_values.append(None if value is None else convert_value(value, arrow_type))
        except ValueError, ArithmeticError:
            raise UnrepresentableValueError(value, arrow_type) from None
    return pa.array(converted_values, arrow_type)


def read_json_values(array: Any) -> list[Any]:
    """Reverse `build_array`. The null fields of a struct are omitted."""
    return [_to_json_value(value, array.type) for value in array.to_pylist()]


def is_exact_float(number: int | Decimal) -> bool:
    """Return whether the shortest text of the nearest float64 is `number`. An integer must also equal that float."""
    nearest_float = float(Decimal(number))
    if isinstance(number, int) and nearest_float != number:
        return False
    return Decimal(repr(nearest_float)) == number


def _build_struct_array(values: list[Any], struct_type: ArrowType) -> Any:
    field_names = {field.name for field in struct_type}
    objects = []
    for value in values:
        if value is not None and not _is_object_with_fields(value, field_names):
            raise UnrepresentableValueError(value, struct_type)
        objects.append(value or {})

    children = []
    for field in struct_type:
        try:
            children.append(build_array([fields.get(field.name) for fields in objects], field.type))
        except UnrepresentableValueError as error:
            error.path.insert(0, field.name)
            raise
    return pa.StructArray.from_arrays(children, fields=list(struct_type), mask=_build_null_mask(values))


def _is_object_with_fields(value: Any, field_names: set[str]) -> bool:
    """Return whether `value` is an object whose non-null fields are all in `field_names`."""
    return isinstance(value, dict) and all(value[name] is None for name in value.keys() - field_names)


def _build_list_array(values: list[Any], list_type: ArrowType) -> Any:
    items: list[Any] = []
    offsets = [0]
    for value in values:
        if value is not None and not isinstance(value, list):
            raise UnrepresentableValueError(value, list_type)
        items += value or ()
        offsets.append(len(items))
    item_array = build_array(items, list_type.value_type)
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), item_array, mask=_build_null_mask(values))


def _build_null_mask(values: list[Any]) -> Any:
    return pa.array([value is None for value in values], pa.bool_())


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _reject_value(value: Any, _: ArrowType) -> None:
    raise ValueError


def _convert_to_string(value: Any, _: ArrowType) -> bytes:
    return to_text(value).encode()  # An unpaired surrogate raises a subclass of ValueError.


def _convert_to_boolean(value: Any, _: ArrowType) -> Any:
    _require(type(value) is bool)
    return value


def _convert_to_integer(value: Any, _: ArrowType) -> int:
    _require(type(value) in (int, Decimal) and INT64_RANGE.start <= value < INT64_RANGE.stop)
    _require(value == int(value))
    return int(value)


def _convert_to_float(value: Any, _: ArrowType) -> float:
    _require(type(value) in (int, Decimal) and is_exact_float(value))
    return float(value)


def _convert_to_decimal(value: Any, decimal_type: ArrowType) -> Decimal:
    _require(type(value) in (int, Decimal))
    number = Decimal(value)
    _require(count_fraction_digits(number) <= decimal_type.scale)
    _require(not number or number.adjusted() < decimal_type.precision - decimal_type.scale)
    return Decimal(format(number, f".{decimal_type.scale}f"))


def _convert_to_timestamp(value: Any, _: ArrowType) -> datetime:
    _require(type(value) is str and not _SUBMICROSECOND_PATTERN.search(value))
    timestamp = datetime.fromisoformat(value.upper())
    return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def _convert_to_date(value: Any, _: ArrowType) -> date:
    _require(type(value) is str)
    return date.fromisoformat(value)


def _to_json_value(value: Any, arrow_type: ArrowType) -> Any:
    if value is None:
        return None
    if isinstance(value, dict):
        fields = (field for field in arrow_type if value[field.name] is not None)
        return {field.name: _to_json_value(value[field.name], field.type) for field in fields}
    if isinstance(value, list):
        return [_to_json_value(item, arrow_type.value_type) for item in value]
    if isinstance(value, float):
        return _to_json_number(value)
    if isinstance(value, datetime):
        return str(format_timestamp(value))
    if isinstance(value, date):
        return value.isoformat()
    return loads(value) if arrow_type == JSON_TYPE else value


def _to_json_number(number: float) -> int | Decimal:
    if number.is_integer() and abs(number) <= _MAX_EXACT_FLOAT_INTEGER:
        return int(number)
    return Decimal(repr(number))


_CONVERTERS_BY_TYPE_ID: dict[int, Callable[[Any, ArrowType], Any]] = {
    pa.null().id: _reject_value,
    pa.string().id: _convert_to_string,
    pa.bool_().id: _convert_to_boolean,
    pa.int64().id: _convert_to_integer,
    pa.float64().id: _convert_to_float,
    pa.decimal128(1, 0).id: _convert_to_decimal,
    pa.decimal256(1, 0).id: _convert_to_decimal,
    pa.date32().id: _convert_to_date,
    TIMESTAMP_TYPE.id: _convert_to_timestamp,
}
