"""Apply the SDK's stream maps and flattening to a page of records at a time."""

import copy
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from typing import Any

from singer_sdk.helpers._flattening import FlatteningOptions, flatten_key, flatten_schema
from singer_sdk.mapper import PluginMapper, RemoveRecordTransform, SameRecordTransform, StreamMap

from rest_core.errors import ConfigError, RestError
from rest_core.helpers.json import Record, dumps
from rest_core.helpers.text import contains_substring
from rest_core.selectors.removal import (
    RemovalPath,
    RemovalTree,
    build_removal_tree,
    parse_removal_paths,
    prune_schema,
    prune_value,
)

type _MapDefinition = dict[str, Any]
"""One item of the `stream_maps` setting."""


class StreamMapper:
    """Applies `stream_maps` and flattening to one stream, for one version of its schema.

    Attributes:
        stream_maps: The SDK's map for each output stream. Its `transformed_schema` is already flattened.
    """

    def __init__(
        self,
        mapper: PluginMapper,
        stream_name: str,
        schema: dict[str, Any],
        primary_keys: Sequence[str],
        copied_columns: Collection[str] = (),
    ) -> None:
        """Compile the stream's maps.

        Args:
            mapper: The plugin's mapper, which is not modified.
            stream_name: The name of the input stream.
            schema: The JSON Schema of the input stream.
            primary_keys: The primary keys of the input stream.
            copied_columns: See `RecordFlattener`.

        Raises:
            RestError: If a map or flattening cannot be applied to `schema`.
        """
        self._definitions = _get_map_definitions(stream_name, mapper)
        self._expression_columns = _find_expression_columns(self._definitions, schema)
        self._flatteners: dict[StreamMap, RecordFlattener] = {}
        self._nested_removals: dict[StreamMap, RemovalTree] = {}
        options = mapper.flattening_options
        is_flattened = options.enabled and options.max_level > 0
        try:
            self.stream_maps = _create_stream_maps(mapper, stream_name, schema, primary_keys)
            for stream_map, definition in _pair_with_definitions(self.stream_maps, self._definitions):
                _validate_nested_keys(stream_name, definition, schema, copied_columns)
                nested_paths = find_nested_paths(definition, options.separator if is_flattened else None)
                if removals := build_removal_tree(nested_paths):
                    stream_map.transformed_schema = prune_schema(stream_map.transformed_schema, removals)
                    self._nested_removals[stream_map] = removals
            if is_flattened:
                for stream_map in self.stream_maps:
                    flattener = RecordFlattener(stream_map.transformed_schema, options, copied_columns)
                    stream_map.transformed_schema = flattener.schema
                    self._flatteners[stream_map] = flattener
        except ConfigError:
            raise
        except Exception as error:  # The SDK raises many types, and may quote a secret in an expression.
            raise RestError(f"cannot apply `stream_maps` or flattening to the schema: {error}") from None

    @property
    def is_identity(self) -> bool:
        """Whether records pass through unchanged."""
        return not self._flatteners and self.only_flattens

    @property
    def only_flattens(self) -> bool:
        """Whether records are unchanged except for flattening, if that is enabled."""
        return all(isinstance(stream_map, SameRecordTransform) for stream_map in self.stream_maps)

    def get_computed_columns(self, stream_map: StreamMap) -> set[str]:
        """Return the columns that `stream_map` computes, whose types must be inferred from their values."""
        if isinstance(stream_map, SameRecordTransform):
            return set()
        return self._expression_columns.intersection(stream_map.transformed_schema["properties"])

    def references_field(self, field: str) -> bool:
        """Return whether the name `field` occurs anywhere in the stream's map definitions."""
        return contains_substring(self._definitions, field)

    def map_records(self, records: list[Record]) -> Iterator[tuple[str, list[Record]]]:
        """Yield the name and the records of each output stream.

        Raises:
            RestError: If an expression fails.
        """
        for stream_map in self.stream_maps:
            mapped_records = records
            if not isinstance(stream_map, SameRecordTransform):
                mapped_records = _transform_records(stream_map, records)
            if removals := self._nested_removals.get(stream_map):
                mapped_records = [prune_value(record, removals) for record in mapped_records]
            if flattener := self._flatteners.get(stream_map):
                mapped_records = list(map(flattener.flatten_record, mapped_records))
            yield stream_map.stream_alias, mapped_records


class RecordFlattener:
    """Flattens records as the SDK does, but much faster, because each column name is computed only once.

    Attributes:
        schema: The flattened schema.
    """

    def __init__(
        self, schema: Mapping[str, Any], options: FlatteningOptions, copied_columns: Collection[str] = ()
    ) -> None:
        """Flatten the schema.

        Args:
            schema: The nested schema.
            options: The SDK's flattening options.
            copied_columns: Top-level copies of nested fields, such as `meta__id` for the primary key `meta.id`.
                They do not count as name collisions. A copy comes later in the record, so its value is used.

        Raises:
            ValueError: If two fields would get the same column name.
        """
        deduplicated_schema = _remove_copied_fields(schema, copied_columns, options.separator)
        self.schema = flatten_schema(
            deduplicated_schema, options.max_level, options.separator, max_key_length=options.max_key_length
        )
        self._columns = frozenset(self.schema["properties"])
        self._root_names = _ColumnNameCache((), options)

    def flatten_record(self, record: Record) -> Record:
        """Return a flat copy of `record`. Lists, and objects that are not flattened, become JSON strings."""
        flat_record: Record = {}
        self._add_fields(flat_record, record, self._root_names)
        return flat_record

    def _add_fields(self, flat_record: Record, fields: Record, column_names: _ColumnNameCache) -> None:
        for key, value in fields.items():
            column = column_names[key]
            value_type = type(value)
            if value_type is not dict and value_type is not list:
                flat_record[column] = value
            elif value_type is dict and column_names.can_descend and column not in self._columns:
                self._add_fields(flat_record, value, column_names.get_child(key))
            else:
                flat_record[column] = dumps(value).decode()


class _ColumnNameCache(dict[str, str]):
    """Maps each key of the object at one path to its flattened column name."""

    def __init__(self, path: tuple[str, ...], options: FlatteningOptions) -> None:
        self.can_descend = len(path) < options.max_level
        self._path = path
        self._options = options
        self._children: dict[str, _ColumnNameCache] = {}

    def __missing__(self, key: str) -> str:
        options = self._options
        column = flatten_key(key, list(self._path), options.separator, max_key_length=options.max_key_length)
        self[key] = column
        return column

    def get_child(self, key: str) -> _ColumnNameCache:
        """Return the cache for the nested object at `key`."""
        if key not in self._children:
            self._children[key] = _ColumnNameCache((*self._path, key), self._options)
        return self._children[key]


def find_nested_paths(keys: Iterable[str], flattening_separator: str | None) -> set[RemovalPath]:
    """Return the nested fields that the keys of a stream map name. The SDK sees only top-level columns in them."""
    paths: set[RemovalPath] = set()
    for key in keys:
        if str(key).startswith("__") and str(key).endswith("__"):  # An option, such as `__filter__`.
            continue
        with suppress(ValueError):
            paths |= parse_removal_paths(str(key), flattening_separator) - {(key,)}
    return paths


def _pair_with_definitions(
    stream_maps: list[StreamMap], definitions: list[_MapDefinition]
) -> Iterator[tuple[StreamMap, _MapDefinition]]:
    """Yield each configured map with its definition.

    The SDK lists the map of the last definition without `__source__`, if any, and then each map with `__source__`.
    """
    own_definitions = [definition for definition in definitions if "__source__" not in definition]
    copy_definitions = [definition for definition in definitions if "__source__" in definition]
    configured_maps = [stream_map for stream_map in stream_maps if not isinstance(stream_map, SameRecordTransform)]
    return zip(reversed(configured_maps), reversed(own_definitions + copy_definitions), strict=False)


def _validate_nested_keys(
    stream_name: str, definition: _MapDefinition, schema: dict[str, Any], copied_columns: Collection[str]
) -> None:
    """Raise `ConfigError` if a key of a map names a nested field that would remain in the output."""
    properties = schema.get("properties", {})
    for key in definition.keys() - properties.keys():
        try:
            paths = parse_removal_paths(str(key))
        except ValueError as error:
            if re.split(r"[.\[]", str(key))[0] in {*properties, "$", "*"}:
                raise ConfigError(f"stream_maps.{stream_name}: `{key}` {error}") from None
            continue
        for column in {"__".join(path) for path in paths if len(path) > 1} - definition.keys():
            if column in copied_columns:
                raise ConfigError(
                    f"stream_maps.{stream_name}: `{key}` is copied to the column `{column}`; map that too"
                )


def _remove_copied_fields(schema: Any, copied_columns: Collection[str], separator: str, prefix: str = "") -> Any:
    """Return `schema` without the nested fields whose flattened names are in `copied_columns`."""
    if not copied_columns or "properties" not in schema:
        return schema
    properties = {}
    for name, field_schema in schema["properties"].items():
        column = prefix + name
        if not prefix or column not in copied_columns:
            properties[name] = _remove_copied_fields(field_schema, copied_columns, separator, column + separator)
    return {**schema, "properties": properties}


def _create_stream_maps(
    mapper: PluginMapper, stream_name: str, schema: dict[str, Any], primary_keys: Sequence[str]
) -> list[StreamMap]:
    """Create the SDK's maps for a stream, without flattening, and omit those that drop the stream."""
    mapper_copy: Any = copy.copy(mapper)
    mapper_copy.stream_maps = {}
    mapper_copy.flattening_options = None

    # The SDK deep-copies the schema for each map, which is slow if new columns appear often. If no map is
    # configured, register an empty schema and assign the real one afterwards.
    has_configured_maps = bool(mapper.stream_maps_dict)
    registered_schema = schema if has_configured_maps else {}
    mapper_copy.register_raw_stream_schema(stream_name, registered_schema, list(primary_keys))

    stream_maps = []
    for stream_map in mapper_copy.stream_maps[stream_name]:
        if isinstance(stream_map, RemoveRecordTransform):
            continue
        if not has_configured_maps:
            stream_map.transformed_schema = schema
        stream_maps.append(stream_map)
    return stream_maps


def _get_map_definitions(stream_name: str, mapper: PluginMapper) -> list[_MapDefinition]:
    """Return the definitions whose `__source__`, or else whose key, is the stream's name or a matching glob."""
    definitions = []
    for key, definition in mapper.stream_maps_dict.items():
        if not isinstance(definition, dict):
            continue
        source = str(definition.get("__source__", key))
        if source == stream_name or fnmatch(stream_name, source):
            definitions.append(definition)
    return definitions


def _find_expression_columns(definitions: list[_MapDefinition], schema: dict[str, Any]) -> set[str]:
    """Return the columns that an expression defines, except copies of a field, which have that field's type."""
    properties = schema.get("properties", {})
    return {
        column
        for definition in definitions
        for column, expression in definition.items()
        if expression and str(expression) not in properties
    }


def _transform_records(stream_map: StreamMap, records: list[Record]) -> list[Record]:
    try:
        return [record for record in map(stream_map.transform, records) if record is not None]
    except Exception as error:  # An expression can raise anything, and the exception may contain a secret.
        raise RestError(f"`stream_maps` failed on a record: {error} {error.__cause__ or ''}") from None
