"""The fields that a stream keeps out of its output, and that its child tables must therefore not copy."""

from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatch
from typing import Any

from msgspec import Struct

from rest_core.errors import ConfigError
from rest_core.stream_maps import find_nested_paths
from tap_rest.catalog import CatalogOverrides, get_field_path
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.detection import KeyPath

type StreamMaps = Mapping[str, Any]

_MAP_OPTIONS = frozenset({"__alias__", "__source__", "__filter__", "__else__", "__key_properties__"})
_NULL_VALUES = (None, "__NULL__")


class ExcludedFields(Struct, frozen=True):
    """The fields that one stream does not emit unchanged.

    Attributes:
        paths: The fields that are removed or masked. A path has no step for a list.
        allowlists: Sets of top-level fields. A field that is missing from any of them is removed too.
    """

    paths: frozenset[KeyPath]
    allowlists: tuple[frozenset[str], ...]

    def modifies_field(self, field_name: str) -> bool:
        """Return whether a top-level field is excluded, or fields nested in it."""
        return any(path[0] == field_name for path in self.paths) or bool(self.find_unlisted_paths([field_name]))

    def find_unlisted_paths(self, field_names: Collection[str]) -> set[KeyPath]:
        """Return the paths of those `field_names` that an allowlist lacks."""
        return {(name,) for allowlist in self.allowlists for name in field_names if name not in allowlist}


def find_excluded_fields(
    ancestor: StreamConfig,
    ancestor_keys: Collection[str],
    overrides: CatalogOverrides,
    stream_maps: StreamMaps,
    child_name: str,
    flattening_separator: str | None = None,
) -> ExcludedFields:
    """Return the fields of `ancestor` that the child table `child_name` must not copy.

    Args:
        ancestor: The settings of the child's parent, or of a further ancestor.
        ancestor_keys: The ancestor's primary keys.
        overrides: The ancestor's selection in the catalog.
        stream_maps: The `stream_maps` setting. A field that the child's own map defines is left to that map.
        child_name: The name of the child table.
        flattening_separator: The separator in flattened column names, or None without flattening.
    """
    paths: set[KeyPath] = set(ancestor.dropped_paths)
    allowlists = []

    required_fields = {*ancestor_keys, *filter(None, [ancestor.replication_column])}
    if deselected_paths := _get_deselected_paths(overrides, required_fields):
        paths |= deselected_paths
        allowlists.append(frozenset({*overrides.field_names, *required_fields}))

    child_definitions = _get_definitions(child_name, stream_maps)
    child_fields = {name for definition in child_definitions for name in definition}
    for definition in _get_definitions(ancestor.name, stream_maps):
        fields = definition.keys() - _MAP_OPTIONS
        changed_fields = {name for name in fields if definition[name] != name} - child_fields
        paths |= {(name,) for name in changed_fields}
        paths |= find_nested_paths(changed_fields, flattening_separator)
        if definition.get("__else__", True) in _NULL_VALUES:
            allowlists.append(frozenset({*fields, *child_fields, *ancestor_keys}))
    return ExcludedFields(frozenset(paths), tuple(allowlists))


def raise_if_key_masked(
    parent: StreamConfig, child_name: str, key_columns: Mapping[str, str], stream_maps: StreamMaps
) -> None:
    """Raise `ConfigError` if the parent's stream map changes a key that the child would emit unchanged.

    Args:
        parent: The parent's settings.
        child_name: The name of the child table.
        key_columns: The child's column for each primary key of the parent.
        stream_maps: The `stream_maps` setting.
    """
    child_definitions = _get_definitions(child_name, stream_maps)
    for definition in _get_definitions(parent.name, stream_maps):
        for key, column in key_columns.items():
            is_changed = definition.get(key, key) != key
            if is_changed and not any(column in child_definition for child_definition in child_definitions):
                raise ConfigError(
                    f"stream_maps.{parent.name}.{key}: changes a primary key that the child stream `{child_name}` "
                    f"inherits as `{column}`. Apply the same change in `stream_maps.{child_name}.{column}`"
                )


def _get_deselected_paths(overrides: CatalogOverrides, required_fields: set[str]) -> set[KeyPath]:
    """Return the deselected fields. A deselected list says nothing about the fields of its items."""
    paths = set(map(get_field_path, overrides.deselected_breadcrumbs))
    paths -= {(name,) for name in required_fields}
    outermost_paths = {path for path in paths if paths.isdisjoint(_iter_outer_paths(path))}
    return outermost_paths.union(overrides.deselected_item_paths)


def _iter_outer_paths(path: KeyPath) -> Iterable[KeyPath]:
    return (path[:length] for length in range(1, len(path)))


def _get_definitions(stream_name: str, stream_maps: StreamMaps) -> list[dict[str, Any]]:
    """Return the maps of a stream. Those that duplicate it with `__source__` count only if it is removed itself."""
    own_definitions = []
    copy_definitions = []
    is_removed = False
    for key, definition in stream_maps.items():
        if not isinstance(definition, dict):
            is_removed |= definition in _NULL_VALUES and fnmatch(stream_name, key)
        elif definition.get("__source__", key) == key and (key == stream_name or fnmatch(stream_name, key)):
            own_definitions.append(definition)
        elif definition.get("__source__") == stream_name:
            copy_definitions.append(definition)
    return copy_definitions if is_removed else own_definitions
