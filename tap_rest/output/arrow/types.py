"""Maps a stream's JSON Schema to Arrow types."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pyarrow as pa

from tap_rest.schema.serialization import JsonSchema, node_from_json_schema
from tap_rest.schema.types import MAX_SCHEMA_DEPTH, TypeNode

type ArrowType = Any  # The stubs of pyarrow cannot narrow a `DataType` to its subclasses.

JSON_TYPE: ArrowType = pa.json_()
TIMESTAMP_TYPE: ArrowType = pa.timestamp("us", "UTC")

MAX_INT64_PRECISION = 18
MAX_DECIMAL128_PRECISION = 38
MAX_DECIMAL256_PRECISION = 76

_TYPES_BY_JSON_TYPE = {"string": pa.string(), "boolean": pa.bool_(), "integer": pa.int64(), "number": pa.float64()}
_TYPES_BY_STRING_FORMAT: dict[str | None, ArrowType] = {"date-time": TIMESTAMP_TYPE, "date": pa.date32()}


def build_arrow_schema(json_schema: JsonSchema) -> pa.Schema:
    """Return the Arrow schema for the schema of a stream."""
    columns = node_from_json_schema(json_schema, json_schema).fields or {}
    return pa.schema([(name, _build_column_type(node)) for name, node in columns.items()])


def iter_leaf_types(arrow_type: ArrowType) -> Iterator[ArrowType]:
    """Yield each type in `arrow_type` that is neither a struct nor a list."""
    if pa.types.is_struct(arrow_type):
        for field in arrow_type:
            yield from iter_leaf_types(field.type)
    elif pa.types.is_list(arrow_type):
        yield from iter_leaf_types(arrow_type.value_type)
    else:
        yield arrow_type


def replace_column_type(schema: pa.Schema, name: str, arrow_type: ArrowType) -> pa.Schema:
    """Return `schema` with `arrow_type` as the type of the column `name`."""
    return schema.set(schema.get_field_index(name), pa.field(name, arrow_type))


def _build_column_type(node: TypeNode) -> ArrowType:
    """Return the type of a top-level column. Formats and bounds are not enforced on nested values."""
    if node.json_types == {"string"}:
        return _TYPES_BY_STRING_FORMAT.get(node.format, pa.string())

    integer_digit_count = _get_integer_digit_count(node)
    if node.json_types == {"integer"} and integer_digit_count and integer_digit_count > MAX_INT64_PRECISION:
        return _build_decimal_type(integer_digit_count, scale=0)
    if node.json_types == {"number"} and node.extra_keywords.get("multipleOf"):
        scale = count_fraction_digits(Decimal(str(node.extra_keywords["multipleOf"])))
        if integer_digit_count is None:
            return _build_decimal_type(max(MAX_DECIMAL128_PRECISION, scale + 1), scale)
        return _build_decimal_type(integer_digit_count + scale, scale)
    return _build_value_type(node, depth=1)


def count_fraction_digits(number: Decimal) -> int:
    """Return the number of digits after the decimal point, without trailing zeros."""
    if not number:
        return 0
    _, digits, exponent = number.as_tuple()
    trailing_zero_count = len(digits) - len(bytes(digits).rstrip(b"\0"))
    return max(-int(exponent) - trailing_zero_count, 0)


def _build_value_type(node: TypeNode, depth: int) -> ArrowType:
    if len(node.json_types) != 1:
        return JSON_TYPE
    [json_type] = node.json_types
    if json_type == "object":
        if not node.fields:
            return JSON_TYPE
        return pa.struct([(name, _build_value_type(child, depth + 1)) for name, child in node.fields.items()])
    if json_type == "array":
        if node.items is None or not node.items.json_types:
            # Below the depth limit, items are untyped only while every list has been empty or null.
            return pa.list_(pa.null()) if depth < MAX_SCHEMA_DEPTH else JSON_TYPE
        item_type = _build_value_type(node.items, depth + 1)
        return JSON_TYPE if item_type == JSON_TYPE else pa.list_(item_type)
    return _TYPES_BY_JSON_TYPE[json_type]


def _get_integer_digit_count(node: TypeNode) -> int | None:
    """Return the maximum number of digits before the decimal point, or None if the column is unbounded."""
    bounds = [node.extra_keywords.get(keyword) for keyword in ("exclusiveMinimum", "exclusiveMaximum")]
    if None in bounds:
        return None
    magnitude = max(Decimal(str(bound)).copy_abs() for bound in bounds)
    exponent = magnitude.adjusted()
    is_power_of_ten = magnitude == Decimal(1).scaleb(exponent)
    return max(exponent if is_power_of_ten else exponent + 1, 0)


def _build_decimal_type(precision: int, scale: int) -> ArrowType:
    if precision <= MAX_DECIMAL128_PRECISION:
        return pa.decimal128(max(precision, 1), scale)
    if precision <= MAX_DECIMAL256_PRECISION:
        return pa.decimal256(precision, scale)
    return pa.string()
