"""Applies stream maps to tombstones, which have only the primary keys of their stream."""

import ast
import copy
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from singer_sdk.mapper import PluginMapper

from rest_core.helpers.json import Record
from rest_core.stream_maps import StreamMapper
from tap_rest.output.aliases import get_map_definitions_by_alias
from tap_rest.schema.serialization import JsonSchema

_RECORD_NAMES = ("record", "_")
_CONSTANT_NAMES = ("config", "__stream_name__", "__original_stream_name__", "json")
_NULL_EXPRESSIONS = (None, "__NULL__")
_STREAM_OPTIONS = ("__source__", "__alias__", "__key_properties__")


class TombstoneMapper:
    """Computes the keys of each output stream from the keys of the source stream."""

    def __init__(self, mapper: PluginMapper, stream_name: str, schema: JsonSchema, primary_keys: Sequence[str]) -> None:
        key_mapper = copy.copy(mapper)
        key_mapper.stream_maps_dict = {
            name: _reduce_definition(definition, primary_keys) if isinstance(definition, dict) else definition
            for name, definition in mapper.stream_maps_dict.items()
        }
        key_schema = {"properties": {name: schema["properties"][name] for name in primary_keys}}
        self._stream_mapper = StreamMapper(key_mapper, stream_name, key_schema, primary_keys)

    def map_tombstones(self, keys: list[Record], marker: Record) -> Iterator[tuple[str, list[Record]]]:
        """Yield the name of each output stream, and its keys with the fields of `marker`."""
        mapped_keys = self._stream_mapper.map_records(keys)
        for stream_map, (alias, records) in zip(self._stream_mapper.stream_maps, mapped_keys, strict=True):
            key_columns = stream_map.transformed_key_properties or ()
            yield alias, [{name: record[name] for name in key_columns} | marker for record in records]


def find_key_mapping_errors(
    mapper: PluginMapper, stream_name: str, primary_keys: Sequence[str], shared_aliases: Collection[str]
) -> Iterator[str]:
    """Yield the reasons why a tombstone of the stream could not identify exactly one row of an output stream."""
    if not primary_keys:
        yield "requires `primary_keys`"
        return
    for alias, definition in get_map_definitions_by_alias(stream_name, mapper).items():
        if alias in shared_aliases:
            yield f"`stream_maps` fills `{alias}` from several streams, so another stream may still have a deleted key"
        source_fields: set[str] = set()
        for column in definition.get("__key_properties__", primary_keys) or ():
            source_fields |= _find_source_fields(definition.get(column, column), column)
        if source_fields != set(primary_keys):
            yield (
                f"the keys that `stream_maps` gives `{alias}` must be computed from all of the stream's primary keys "
                f"({', '.join(primary_keys)}) and nothing else, because a tombstone has no other field"
            )


def _reduce_definition(definition: dict[str, Any], primary_keys: Sequence[str]) -> dict[str, Any]:
    """Return a stream map with only the expressions that a tombstone needs and can evaluate."""
    key_columns = definition.get("__key_properties__", primary_keys) or ()
    reduced_definition = {name: definition[name] for name in (*_STREAM_OPTIONS, *key_columns) if name in definition}
    condition = definition.get("__filter__")
    if condition and _find_source_fields(condition, "__filter__") <= set(primary_keys):
        reduced_definition["__filter__"] = condition
    return reduced_definition


def _find_source_fields(expression: Any, column: str) -> set[str]:
    """Return the fields that `expression` reads. Any other input that can vary, such as `fake`, counts as a field."""
    if expression in _NULL_EXPRESSIONS:
        return set()
    if expression == column:
        return {column}
    try:
        tree = ast.parse(str(expression).strip(), mode="eval")
    except SyntaxError:
        return set()

    fields = set()
    resolved_nodes: set[ast.AST] = set()
    for node in ast.walk(tree):  # A node is visited before its children.
        match node:
            case ast.Subscript(ast.Name(name), ast.Constant(str(field))) if name in _RECORD_NAMES:
                resolved_nodes.add(node.value)
                fields.add(field)
            case ast.Call(ast.Attribute(ast.Name(name) as record, "get"), [ast.Constant(str(field)), *_]) if (
                name in _RECORD_NAMES
            ):
                resolved_nodes.add(record)
                fields.add(field)
            case ast.Call(ast.Name(name)) if not name.startswith("rand"):
                resolved_nodes.add(node.func)
            case ast.Name(name) if node not in resolved_nodes and name not in _CONSTANT_NAMES:
                fields.add(column if name == "self" else name)
    return fields
