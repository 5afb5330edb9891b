"""Parses JSON Lines into an Arrow table, with no Python call for each record.

pyarrow's parser cannot keep a value as JSON text, rounds floats silently, and lets decimals overflow. So msgspec
extracts the original text of the fields in question.
"""

import re
from collections.abc import Callable, Iterator
from itertools import chain, compress
from operator import attrgetter, ne
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.json
lazy from pyarrow import compute

from rest_core.helpers.json import loads
from tap_rest.output.arrow.types import JSON_TYPE, TIMESTAMP_TYPE, ArrowType
from tap_rest.output.arrow.values import is_exact_float

# A float64 holds every number of up to 15 digits whose exponent has at most two.
_NUMBER_MASK_TABLE = bytes.maketrans(b"123456789.+-E}] \t", b"000000000000e,,,,")
_LONG_MANTISSA_MASK = b"0" * 16
_LONG_EXPONENT_MASK_PATTERN = re.compile(rb"e0000*,")

# The microseconds since the epoch of the years 1 to 9999. Python's readers reject any other timestamp.
_TIMESTAMP_RANGE = range(-62_135_596_800 * 10**6, 253_402_300_800 * 10**6)

_RAW_NULL = msgspec.Raw(b"null")
_decode_numbers = msgspec.json.Decoder(list[float | None]).decode


class JsonLinesParser:
    """Parses records that conform to one schema. Fields that are not in the schema are ignored."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._record_type = pa.struct(list(schema))
        self._decimal_names = [field.name for field in schema if pa.types.is_decimal(field.type)]
        self.has_decimals = bool(self._decimal_names)
        self._timestamp_names = [field.name for field in schema if field.type == TIMESTAMP_TYPE]
        self._parse_options = pyarrow.json.ParseOptions(
            explicit_schema=pa.schema(list(_build_parsed_type(self._record_type))), unexpected_field_behavior="ignore"
        )
        self._json_projection = _Projection.build(self._record_type, JSON_TYPE.equals)
        self._float_projection = _Projection.build(self._record_type, pa.types.is_float64)
        self._decimal_projection = _Projection.build(self._record_type, pa.types.is_decimal)

    def parse_lines(self, text: bytes, *, check_floats: bool = True) -> pa.Table:
        """Parse `text`, which has one record on each line. `check_floats` is needless if it has no long number.

        Raises:
            ValueError: If pyarrow or msgspec rejects the text, a number would be rounded, or a year is out of range.
        """
        read_options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
        table = pyarrow.json.read_json(pa.BufferReader(text), read_options, self._parse_options)
        if self._decimal_projection:
            raw_columns = self._decimal_projection.extract_leaf_values(text)
            for name, raw_numbers in zip(self._decimal_names, raw_columns, strict=True):
                _validate_decimals(table[name], raw_numbers)
        if check_floats and self._float_projection and has_long_number(text):
            for raw_numbers in self._float_projection.extract_leaf_values(text):
                _validate_floats(raw_numbers)
        for name in self._timestamp_names:
            _validate_years(table[name])
        if table.schema == self._schema:
            return table

        columns = dict(zip(table.column_names, (column.chunk(0) for column in table.columns), strict=True))
        if self._json_projection:
            columns |= self._json_projection.build_fields(columns, self._json_projection.decode_lines(text))
        return pa.Table.from_arrays([columns[name] for name in self._schema.names], schema=self._schema)


def has_long_number(text: bytes) -> bool:
    """Return whether JSON `text` may have a number that a float64 or an int64 cannot hold. Strings can match too."""
    mask = text.translate(_NUMBER_MASK_TABLE)
    return _LONG_MANTISSA_MASK in mask or bool(_LONG_EXPONENT_MASK_PATTERN.search(mask))


class _Projection:
    """The part of a type that leads to the leaves of one type, and the msgspec annotation that decodes those as text.

    Attributes:
        annotation: The type that msgspec decodes a value to.
        default: The decoded value of a missing field.
    """

    def __init__(self, arrow_type: ArrowType, children: dict[str, _Projection]) -> None:
        """Create a projection from those of the fields of a struct, or from that of the items of a list."""
        self._arrow_type = arrow_type
        self._children = children
        self.annotation: Any = msgspec.Raw
        self.default: Any = _RAW_NULL
        if pa.types.is_list(arrow_type):
            [self._items] = children.values()
            self.annotation = list[self._items.annotation] | None  # type: ignore[name-defined]
            self.default = None
        elif pa.types.is_struct(arrow_type):
            names = {f"f{index}": name for index, name in enumerate(children)}
            fields = [(key, children[name].annotation, children[name].default) for key, name in names.items()]
            self._struct_class = msgspec.defstruct("Fields", fields, rename=names, gc=False)
            self.annotation = self._struct_class | None
            self.default = None

    @classmethod
    def build(cls, arrow_type: ArrowType, is_leaf: Callable[[ArrowType], bool]) -> _Projection | None:
        """Return the projection of `arrow_type` on the types that `is_leaf` selects, or None if it has none."""
        if is_leaf(arrow_type):
            return cls(arrow_type, {})
        children = {}
        for field in map(arrow_type.field, range(arrow_type.num_fields)):
            if child := cls.build(field.type, is_leaf):
                children[field.name] = child
        return cls(arrow_type, children) if children else None

    def decode_lines(self, text: bytes) -> list[Any]:
        """Decode the projected fields of each line of `text`."""
        return msgspec.json.Decoder(self.annotation).decode_lines(text)

    def extract_leaf_values(self, text: bytes) -> Iterator[list[msgspec.Raw]]:
        """Yield the JSON texts of each leaf, from all lines of `text`."""
        return self._iter_leaf_values(self.decode_lines(text))

    def _iter_leaf_values(self, values: list[Any]) -> Iterator[list[msgspec.Raw]]:
        if not self._children:
            yield values
        for _, child, child_values in self._iter_children(values):
            yield from child._iter_leaf_values(child_values)

    def build_fields(self, parsed_fields: dict[str, Any], values: list[Any]) -> dict[str, Any]:
        """Return the array of each projected field of a struct.

        Args:
            parsed_fields: The arrays from pyarrow's parser, which lack the JSON leaves.
            values: The same structs, as msgspec decoded them.
        """
        return {
            name: child._build_array(parsed_fields.get(name), child_values)
            for name, child, child_values in self._iter_children(values)
        }

    def _build_array(self, parsed_array: Any, values: list[Any]) -> Any:
        if not self._children:
            return _build_json_array(values)
        null_mask = parsed_array.is_null()
        if pa.types.is_list(self._arrow_type):
            [(_, child, items)] = self._iter_children(values)
            item_array = child._build_array(parsed_array.values, items)
            return pa.ListArray.from_arrays(parsed_array.offsets, item_array, mask=null_mask)

        fields = dict(zip(parsed_array.type.names, parsed_array.flatten(), strict=True))
        fields |= self.build_fields(fields, values)
        children = [fields[name] for name in self._arrow_type.names]
        return pa.StructArray.from_arrays(children, fields=list(self._arrow_type), mask=null_mask)

    def _iter_children(self, values: list[Any]) -> Iterator[tuple[str, _Projection, list[Any]]]:
        """Yield the name, projection and values of each child. The values are aligned with Arrow's child array."""
        if pa.types.is_list(self._arrow_type):
            yield "", self._items, list(chain.from_iterable(filter(None, values)))
        elif self._children:
            empty_struct = self._struct_class()
            structs = [value or empty_struct for value in values]
            for index, (name, child) in enumerate(self._children.items()):
                yield name, child, list(map(attrgetter(f"f{index}"), structs))


def _build_parsed_type(arrow_type: ArrowType) -> ArrowType:
    """Return the type for pyarrow's parser, which supports neither JSON text nor dates."""
    if pa.types.is_struct(arrow_type):
        fields = [field for field in arrow_type if field.type != JSON_TYPE]
        return pa.struct([(field.name, _build_parsed_type(field.type)) for field in fields])
    if pa.types.is_list(arrow_type):
        return pa.list_(_build_parsed_type(arrow_type.value_type))
    return pa.string() if arrow_type == pa.date32() else arrow_type


def _build_json_array(raw_values: list[msgspec.Raw]) -> Any:
    texts = pa.array(list(map(bytes, raw_values)), pa.string())
    is_null = compute.equal(texts, pa.scalar("null"))
    return JSON_TYPE.wrap_array(compute.if_else(is_null, pa.scalar(None, pa.string()), texts))


def _validate_decimals(column: Any, raw_numbers: list[msgspec.Raw]) -> None:
    """Raise ValueError unless the parsed `column` has exactly `raw_numbers`, within its precision."""
    column.validate(full=True)
    if column.to_pylist() != loads(b"[%b]" % b",".join(raw_numbers)):
        raise ValueError("a number has more digits than its decimal type")


def _validate_years(column: Any) -> None:
    """Raise ValueError unless a `datetime` can hold each timestamp of `column`."""
    bounds: Any = compute.min_max(column)
    for bound in bounds.values():
        if bound.is_valid and bound.value not in _TIMESTAMP_RANGE:
            raise ValueError("a timestamp is outside the years 1 to 9999")


def _validate_floats(raw_numbers: list[msgspec.Raw]) -> None:
    """Raise ValueError unless a float64 holds each number exactly."""
    text = b"[%b]" % b",".join(raw_numbers)
    if not has_long_number(text):
        return
    # Most APIs write a float as its shortest text, so only the numbers with another text need exact arithmetic.
    shortest_texts = msgspec.json.encode(_decode_numbers(text))[1:-1].split(b",")
    original_texts = text[1:-1].split(b",")
    other_texts = compress(original_texts, map(ne, original_texts, shortest_texts))
    if not all(map(is_exact_float, loads(b"[%b]" % b",".join(other_texts)))):
        raise ValueError("a number has more digits than a float64")
