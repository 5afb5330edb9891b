"""Finds the output streams that stream maps fill from more than one source stream."""

from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatch
from typing import Any

from singer_sdk.exceptions import MapExpressionError
from singer_sdk.mapper import PluginMapper, RemoveRecordTransform

from rest_core.errors import ConfigError


def get_map_definitions_by_alias(stream_name: str, mapper: PluginMapper) -> dict[str, dict[str, Any]]:
    """Return the definition of each output stream of `stream_name`, as the SDK resolves them, without a schema."""
    primary_map: dict[str, dict[str, Any]] = {}
    if mapper.default_mapper_type is not RemoveRecordTransform:
        primary_map = {stream_name: {}}

    additional_maps = {}
    for key, definition in mapper.stream_maps_dict.items():
        options: dict[str, Any] = definition if isinstance(definition, dict) else {}
        source = str(options.get("__source__", key))
        if source != stream_name and not fnmatch(stream_name, source):
            continue
        if "__source__" in options:
            additional_maps[stream_name if key == source else key] = options
        elif not isinstance(definition, dict):
            primary_map = {}
        elif "__alias__" in options:
            alias = _evaluate_alias(options["__alias__"], stream_name, mapper)
            primary_map = {stream_name if alias == source else alias: options}
        else:
            primary_map = {stream_name: options}
    return primary_map | additional_maps


def _evaluate_alias(expression: str, stream_name: str, mapper: PluginMapper) -> str:
    try:
        return mapper._eval_stream(expression, stream_name)
    except MapExpressionError as error:
        raise ConfigError(
            f"stream_maps: the `__alias__` of `{stream_name}` is neither a name nor an expression"
        ) from error


def find_shared_aliases(stream_names: Iterable[str], mapper: PluginMapper) -> dict[str, int]:
    """Return the output streams of several of `stream_names`, each with the number of its source streams."""
    alias_counts = Counter(alias for name in stream_names for alias in get_map_definitions_by_alias(name, mapper))
    return {alias: count for alias, count in alias_counts.items() if count > 1}
