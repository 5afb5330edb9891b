"""Validate records that are still JSON text against the known column types, without decoding them."""

import operator
from collections.abc import Collection, Mapping
from decimal import Decimal
from functools import reduce
from itertools import chain, repeat
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, Raw

from rest_core.formats.raw_json import DECODE_ERRORS, InMemoryRawList, decode_chunk
from rest_core.helpers.json import SOURCE_KEY, RawRecord, Record, dumps
from rest_core.helpers.structs import assign_attribute_names, define_struct
from tap_rest.schema.partial_records import SourceRecord
from tap_rest.schema.types import CONTAINER_TYPES, TypeNode, matches_string_format
from tap_rest.schema.validation import RAW_SCALARS, build_annotation

# Key values are retained, so they must be decoded without loss.
_KEY_SCALARS = {"string": str, "integer": int, "number": int}
# `attrgetter` returns a tuple only for two or more attributes, so these are appended to any number of keys.
_PADDING_ATTRIBUTES = ("__class__", "__class__")


class ValidationResult(NamedTuple):
    """The result of validating the items of one chunk.

    Attributes:
        raw_items: The JSON text of each item, with any added columns.
        field_values: The decoded fields of each item, or None for an invalid item.
        invalid_indexes: The indexes of the invalid items.
        is_complete: False if validation stopped at the limit of invalid items.
    """

    raw_items: list[Raw]
    field_values: list[Any]
    invalid_indexes: list[int]
    is_complete: bool


class RawRecordValidator:
    """Converts each valid item of a chunk to a `RawRecord`, or to a partial record if it has `decoded_fields`.

    Attributes:
        decoded_fields: The top-level fields that are decoded instead of validated.
    """

    def __init__(
        self,
        columns: Mapping[str, TypeNode],
        primary_keys: Collection[str],
        replication_key: str | None,
        decoded_fields: Collection[str] = (),
    ) -> None:
        """Compile the validator. An item with any other field is invalid.

        Args:
            columns: The type of each column.
            primary_keys: Required columns, whose values can be looked up in each record.
            replication_key: An optional column, whose value can also be looked up.
            decoded_fields: The fields that may have any value.

        Raises:
            ValueError: If a key has no string or integer type, or msgspec rejects a column name.
            TypeError: If msgspec cannot validate a column's type.
        """
        self.decoded_fields = decoded_fields
        typed_columns = {name: node for name, node in columns.items() if name not in decoded_fields}
        typed_keys = [name for name in (*primary_keys, replication_key) if name and name not in decoded_fields]
        retained_names = list(dict.fromkeys([*typed_keys, *decoded_fields]))

        annotations: dict[str, Any] = dict.fromkeys([*columns, *decoded_fields], Any)
        annotations |= {name: build_annotation(node, RAW_SCALARS) for name, node in typed_columns.items()}
        for name in typed_keys:
            key_annotation = _build_key_annotation(columns.get(name))
            annotations[name] = key_annotation if name in primary_keys else key_annotation | None
        struct_class = define_struct(
            annotations,
            default=UNSET if decoded_fields else None,
            required_names=[name for name in typed_keys if name in primary_keys],
        )
        attribute_names = assign_attribute_names(annotations)

        self._decode_struct = msgspec.json.Decoder(struct_class, float_hook=Decimal).decode
        self._get_field_values = operator.attrgetter(
            *map(attribute_names.__getitem__, retained_names), *_PADDING_ATTRIBUTES
        )
        self._field_indexes = {name: index for index, name in enumerate(retained_names)}
        self._key_formats = {
            self._field_indexes[name]: columns[name].format for name in typed_keys if columns[name].format
        }
        self._has_unbounded_depth = any(map(_has_unbounded_depth, typed_columns.values()))
        self._copy_types = tuple((name, _select_copy_type(typed_columns.get(name))) for name in annotations)

    def validate_items(
        self, chunk: InMemoryRawList, added_columns: Record | None, max_invalid_count: int
    ) -> ValidationResult:
        """Validate the items of `chunk`, and stop if more than `max_invalid_count` are invalid."""
        raw_items = chunk.raw_items
        if added_columns and not self.decoded_fields:
            raw_items = _append_fields(raw_items, added_columns)

        field_values: list[Any] = []
        invalid_indexes: list[int] = []
        # `map` and `extend` run no Python code for a valid item. After an error, the iterator resumes at the next item.
        remaining_values = map(self._get_field_values, map(self._decode_struct, raw_items))
        while len(field_values) < len(raw_items) and len(invalid_indexes) <= max_invalid_count:
            try:
                field_values.extend(remaining_values)
            except (*DECODE_ERRORS, ArithmeticError):  # `Decimal` rejects an exponent that is out of range.
                invalid_indexes.append(len(field_values))
                field_values.append(None)
        return ValidationResult(raw_items, field_values, invalid_indexes, len(invalid_indexes) <= max_invalid_count)

    def to_records(self, chunk: InMemoryRawList, result: ValidationResult, decoded_items: list[Record]) -> list[Any]:
        """Return the records of `chunk`, given its complete `result` and its `decoded_items`, the invalid ones."""
        raw_items, field_values, invalid_indexes, _ = result
        if invalid_indexes:
            placeholder = (UNSET,) * (len(self._field_indexes) + len(_PADDING_ATTRIBUTES))
            field_values = [values or placeholder for values in field_values]
        if not self._has_valid_key_formats(field_values):
            return decode_chunk(chunk)
        if self._may_exceed_depth(field_values) and chunk.exceeds_max_depth():
            return decode_chunk(chunk)

        records: list[Any]
        if self.decoded_fields:
            records = self._build_partial_records(raw_items, field_values)
        else:
            records = list(map(RawRecord, raw_items, field_values, repeat(self._field_indexes)))
        for index, record in zip(invalid_indexes, decoded_items, strict=True):
            records[index] = record
        return records

    def _build_partial_records(self, raw_items: list[Raw], field_values: list[Any]) -> list[Record]:
        sources = map(SourceRecord, raw_items, field_values, repeat(self._field_indexes), repeat(self._copy_types))
        records: list[Record] = [{SOURCE_KEY: source} for source in sources]
        for name, index in self._field_indexes.items():
            for record, values in zip(records, field_values, strict=True):
                if values[index] is not UNSET:
                    record[name] = values[index]
        return records

    def _may_exceed_depth(self, field_values: list[Any]) -> bool:
        if self._has_unbounded_depth:
            return True
        return bool(self.decoded_fields) and not {dict, list}.isdisjoint(map(type, chain.from_iterable(field_values)))

    def _has_valid_key_formats(self, field_values: list[Any]) -> bool:
        """Check the keys that have a date format, which `_decode_struct` accepts as any string."""
        for index, string_format in self._key_formats.items():
            strings = [values[index] for values in field_values if type(values[index]) is str]
            if not matches_string_format(strings, string_format):
                return False
        return True


def _append_fields(raw_items: list[Raw], fields: Record) -> list[Raw]:
    """Insert `fields` before each closing brace. Any item but a non-empty object becomes invalid JSON."""
    suffix = b"," + dumps(fields)[1:]
    return [Raw(bytes(raw_item)[:-1] + suffix) for raw_item in raw_items]


def _has_unbounded_depth(node: TypeNode) -> bool:
    """Return whether `node` accepts arbitrarily nested values anywhere."""
    return node.is_any or node.fields is None or any(map(_has_unbounded_depth, node.get_children()))


def _select_copy_type(node: TypeNode | None) -> Any:
    """Return the annotation with which msgspec copies the values of a column fastest. `Raw` allocates even for null."""
    if node is None or "string" in node.json_types or node.json_types & CONTAINER_TYPES:
        return Raw
    return Any


def _build_key_annotation(node: TypeNode | None) -> Any:
    """Return the non-nullable annotation of a key in a raw record, or raise ValueError if its type is unsupported."""
    if node is None or node.json_types.isdisjoint(_KEY_SCALARS):
        raise ValueError("a key column has no string or integer type yet")
    members = [_KEY_SCALARS[json_type] for json_type in node.json_types if json_type in _KEY_SCALARS]
    return reduce(operator.or_, members)
