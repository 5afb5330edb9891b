"""Gives a common schema to tables that were converted before and after a schema change."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import pyarrow as pa

from tap_rest.output.arrow.types import JSON_TYPE, ArrowType, replace_column_type
from tap_rest.output.arrow.values import UnrepresentableValueError, build_array, read_json_values


def apply_common_schema[T](schemas: Iterable[pa.Schema], apply: Callable[[pa.Schema], T]) -> T:
    """Call `apply` with a schema that has every field of `schemas`, each with its latest type.

    Args:
        schemas: The schemas, from the oldest to the latest.
        apply: Calls `conform_table`. If a column's type cannot hold an older value, it is called again with that
            column as a string.
    """
    record_types = (pa.struct(list(schema)) for schema in schemas)
    common_schema = pa.schema(list(reduce(_merge_types, record_types)))
    while True:
        try:
            return apply(common_schema)
        except UnrepresentableValueError as error:
            column_name = error.path[0]
            is_string = common_schema.field(column_name).type == pa.string()
            common_schema = replace_column_type(common_schema, column_name, JSON_TYPE if is_string else pa.string())


def concat_tables(tables: list[pa.Table]) -> pa.Table:
    """Concatenate tables, from the oldest to the latest, under their common schema."""
    return apply_common_schema(
        (table.schema for table in tables),
        lambda schema: pa.concat_tables([conform_table(table, schema) for table in tables]),
    )


def conform_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Add the missing fields of `schema` to `table` as nulls, and convert the fields whose type differs.

    Raises:
        UnrepresentableValueError: If a type of `schema` cannot hold a value exactly.
    """
    if table.schema == schema:
        return table
    existing_columns = dict(zip(table.column_names, table.columns, strict=True))
    columns = []
    for field in schema:
        chunks: list[Any] = [pa.nulls(table.num_rows)]
        if field.name in existing_columns:
            chunks = existing_columns[field.name].chunks
        try:
            columns.append(pa.chunked_array([_conform_array(chunk, field.type) for chunk in chunks], field.type))
        except UnrepresentableValueError as error:
            error.path = [field.name]
            raise
    return pa.Table.from_arrays(columns, schema=schema)


def is_subschema(schema: pa.Schema, other_schema: pa.Schema) -> bool:
    """Return whether `other_schema` differs from `schema` only by additional fields, at any depth."""
    return _is_subtype(pa.struct(list(schema)), pa.struct(list(other_schema)))


def _is_subtype(arrow_type: ArrowType, other_type: ArrowType) -> bool:
    if pa.types.is_struct(arrow_type) and pa.types.is_struct(other_type):
        other_types = _get_field_types(other_type)
        return all(
            field.name in other_types and _is_subtype(field.type, other_types[field.name]) for field in arrow_type
        )
    if pa.types.is_list(arrow_type) and pa.types.is_list(other_type):
        return _is_subtype(arrow_type.value_type, other_type.value_type)
    return bool(arrow_type == other_type)


def _merge_types(old_type: ArrowType, new_type: ArrowType) -> ArrowType:
    if old_type == new_type or pa.types.is_null(new_type):
        return old_type
    if pa.types.is_struct(old_type) and pa.types.is_struct(new_type):
        field_types = _get_field_types(new_type)
        for field in old_type:
            field_types[field.name] = _merge_types(field.type, field_types.get(field.name, field.type))
        return pa.struct(list(field_types.items()))
    if pa.types.is_list(old_type) and pa.types.is_list(new_type):
        return pa.list_(_merge_types(old_type.value_type, new_type.value_type))
    if old_type == pa.string() and new_type != JSON_TYPE:
        return old_type
    return new_type


def _conform_array(array: Any, arrow_type: ArrowType) -> Any:
    if array.type == arrow_type:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), arrow_type)
    if pa.types.is_struct(array.type) and pa.types.is_struct(arrow_type):
        fields = dict(zip(array.type.names, array.flatten(), strict=True))
        missing_field = pa.nulls(len(array))
        children = [_conform_array(fields.get(field.name, missing_field), field.type) for field in arrow_type]
        return pa.StructArray.from_arrays(children, fields=list(arrow_type), mask=array.is_null())
    if pa.types.is_list(array.type) and pa.types.is_list(arrow_type):
        array = pa.concat_arrays([array])  # `from_arrays` rejects the offsets of a slice.
        item_array = _conform_array(array.values, arrow_type.value_type)
        return pa.ListArray.from_arrays(array.offsets, item_array, mask=array.is_null())
    return build_array(read_json_values(array), arrow_type)


def _get_field_types(struct_type: ArrowType) -> dict[str, ArrowType]:
    return {field.name: field.type for field in struct_type}
