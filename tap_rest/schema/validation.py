"""Validate a page of records against the known column types with msgspec.

This is the fast path: a page that passes needs no inference or conversion in Python.
"""

import operator
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import reduce
from types import NoneType
from typing import Any, Literal, get_args

import msgspec

from rest_core.helpers.structs import define_struct
from tap_rest.schema.types import CLASS_BY_STRING_FORMAT, CONTAINER_TYPES, TypeNode

type TypeValidator = Callable[[list[Any]], bool]
"""Returns true if the values need neither conversion nor a schema change."""

type _ScalarAnnotations = Mapping[str, Any]
"""Maps a JSON type to the annotation that msgspec validates it with."""

_DECODED_SCALARS: _ScalarAnnotations = {"boolean": bool, "integer": int, "number": int | Decimal}
# The precision of a number in a raw record does not matter, because the decoded value is discarded.
RAW_SCALARS: _ScalarAnnotations = {"boolean": bool, "integer": int, "number": float}

# msgspec matches a key to a struct field in linear time, but to a literal in constant time.
_MIN_LITERAL_KEY_COUNT = 32


def compile_record_validator(columns: Mapping[str, TypeNode], *, allow_unknown_fields: bool = False) -> TypeValidator:
    """Compile a validator for a list of decoded records.

    Args:
        columns: The type of each column.
        allow_unknown_fields: Whether to accept fields, at any depth, that have no node or no type.
    """
    return _compile_validator(lambda: _build_object_annotation(columns, _DECODED_SCALARS, allow_unknown_fields))


def compile_column_validator(node: TypeNode) -> TypeValidator:
    """Compile a validator for the values of one column."""
    if (
        node.is_any
        or node.format in CLASS_BY_STRING_FORMAT
        or node.json_types & CONTAINER_TYPES
        or len(node.json_types) > 1
    ):
        return _compile_validator(lambda: build_annotation(node, _DECODED_SCALARS))
    accepted_classes = {NoneType, *get_args(build_annotation(node, _DECODED_SCALARS))}
    return lambda values: accepted_classes.issuperset(map(type, values))


def _compile_validator(build_item_annotation: Callable[[], Any]) -> TypeValidator:
    """Compile a validator for a list. If msgspec does not support the item type, the validator rejects every list."""
    try:
        list_annotation: Any = list[build_item_annotation()]  # type: ignore[misc]
        msgspec.convert([], list_annotation)
    except ValueError, TypeError:  # For example, a field name contains a quote or a newline.
        return lambda _: False

    def validate_values(values: list[Any]) -> bool:
        try:
            msgspec.convert(values, list_annotation, builtin_types=(Decimal,))
        except msgspec.ValidationError, UnicodeError:
            return False
        return True

    return validate_values


def build_annotation(node: TypeNode, scalars: _ScalarAnnotations, allow_unknown_fields: bool = False) -> Any:
    """Return the nullable union of the Python types that `node` accepts."""
    json_types = node.json_types
    if node.is_any or (allow_unknown_fields and not json_types):
        return Any
    if "number" in json_types:
        json_types = json_types - {"integer"}
    if {"number", "string"} <= json_types:
        scalars = {**scalars, "number": float}  # msgspec rejects a union of `Decimal` and `str`.

    members = [scalars[json_type] for json_type in json_types if json_type in scalars]
    if "string" in json_types:
        members.append(CLASS_BY_STRING_FORMAT.get(node.format, str))
    if "object" in json_types:
        if node.fields is None:
            members.append(dict)
        else:
            members.append(_build_object_annotation(node.fields, scalars, allow_unknown_fields))
    if "array" in json_types:
        item_annotation = build_annotation(node.items or TypeNode(), scalars, allow_unknown_fields)
        members.append(list[item_annotation])  # type: ignore[valid-type]
    return reduce(operator.or_, members, NoneType)


def _build_object_annotation(
    fields: Mapping[str, TypeNode], scalars: _ScalarAnnotations, allow_unknown_fields: bool
) -> Any:
    annotations = {name: build_annotation(node, scalars, allow_unknown_fields) for name, node in fields.items()}
    if len(annotations) >= _MIN_LITERAL_KEY_COUNT and not allow_unknown_fields:
        distinct_annotations = set(annotations.values())
        if len(distinct_annotations) == 1:
            return dict[Literal[tuple(annotations)], distinct_annotations.pop()]  # type: ignore[misc]
    return define_struct(annotations, allow_unknown_fields=allow_unknown_fields)
