"""Reduces an input catalog to the selections and overrides of each stream.

The SDK's catalog objects take about 40 kB per stream, so none of them is retained.
"""

import logging
from collections.abc import Mapping
from pathlib import PurePath

from msgspec import Struct
from singer_sdk.singerlib import Catalog, MetadataMapping

from rest_core.errors import RestError
from rest_core.helpers.files import load_data_file
from rest_core.helpers.json import Record, dumps, loads
from tap_rest.config.stream import StreamConfig
from tap_rest.input_validation import parse_catalog_entry
from tap_rest.schema.serialization import JsonSchema, node_from_json_schema

logger = logging.getLogger("tap-rest")

type Breadcrumb = tuple[str, ...]
type CatalogOverridesByStream = Mapping[str, CatalogOverrides]

# The tap adds these key columns itself, so they are not fields of the API's records.
_GENERATED_KEY_PREFIXES = ("_parent_", "_each_", "_index")


class CatalogOverrides(Struct, frozen=True):
    """What a catalog specifies for one stream.

    Attributes:
        is_selected: Whether the stream is selected.
        deselected_breadcrumbs: The properties to exclude whenever the stream is synced.
        deselected_item_paths: The fields of list items that are deselected themselves, and not only with their list.
        field_names: All top-level fields in the catalog. It is needed, and set, only if a property is deselected.
        primary_keys: The primary keys, without those that the tap generates.
        has_edited_primary_keys: Whether `primary_keys` differ from those that discovery wrote.
        replication_key: The replication key.
        has_edited_replication_key: Whether `replication_key` differs from the one that discovery wrote.
        is_full_table: Whether the catalog requests FULL_TABLE replication, and not only for lack of a replication key.
        schema_json: The stream's schema, serialized to save memory.
    """

    is_selected: bool
    deselected_breadcrumbs: tuple[Breadcrumb, ...] = ()
    deselected_item_paths: tuple[tuple[str, ...], ...] = ()
    field_names: tuple[str, ...] = ()
    primary_keys: tuple[str, ...] = ()
    has_edited_primary_keys: bool = False
    replication_key: str | None = None
    has_edited_replication_key: bool = False
    is_full_table: bool = False
    schema_json: bytes = b"{}"

    @property
    def schema(self) -> JsonSchema:
        """The stream's schema in the catalog."""
        schema: JsonSchema = loads(self.schema_json)
        return schema


SELECTED_STREAM_OVERRIDES = CatalogOverrides(is_selected=True)
UNSELECTED_STREAM_OVERRIDES = CatalogOverrides(is_selected=False)


def parse_catalog(catalog: Catalog | Record | PurePath | str) -> CatalogOverridesByStream:
    """Parse a catalog in any form that the SDK accepts: an object, a dict or a file path.

    Raises:
        RestError: If the catalog is unreadable or invalid. The message has the path of the first invalid value.
    """
    if isinstance(catalog, (PurePath, str)):
        return parse_catalog(load_data_file(str(catalog)))
    if isinstance(catalog, Catalog):
        return parse_catalog(catalog.to_dict())
    if not isinstance(catalog, Mapping):
        raise RestError(f"The catalog is invalid: expected an object, but its type is {type(catalog).__name__}")

    raw_entries: object = catalog.get("streams", [])
    if not isinstance(raw_entries, list):
        raise RestError("`streams` in the catalog is invalid: expected a list")

    overrides_by_stream = {}
    for index, raw_entry in enumerate(raw_entries):
        entry = parse_catalog_entry(raw_entry, index)
        overrides_by_stream[entry["tap_stream_id"]] = _build_overrides(entry)
    return overrides_by_stream


def apply_catalog_keys(stream: StreamConfig, overrides_by_stream: CatalogOverridesByStream) -> StreamConfig:
    """Return `stream` with the catalog's primary keys and replication key.

    A key that was edited in the catalog overrides the config. A key that discovery wrote applies only if the config
    sets none, because the catalog may be older than the config.
    """
    overrides = overrides_by_stream.get(stream.name, UNSELECTED_STREAM_OVERRIDES)
    primary_keys = _choose_primary_keys(stream, overrides)
    replication_key = _choose_replication_key(stream, overrides)
    if primary_keys == stream.primary_keys and replication_key == stream.replication_key:
        return stream

    # `model_copy` would copy cached properties such as `key_columns`, and mark the keys as set by the user.
    fields = dict(stream) | {"primary_keys": primary_keys, "replication_key": replication_key}
    return StreamConfig.model_construct(stream.model_fields_set, **fields)


def get_field_path(breadcrumb: Breadcrumb) -> tuple[str, ...]:
    """Return the field names in a breadcrumb: `(a, b)` for `(properties, a, items, properties, b)`."""
    field_names = []
    segments = iter(breadcrumb)
    for segment in segments:
        if segment == "properties":
            field_names.append(next(segments, ""))
    if not field_names:
        return breadcrumb[-1:]
    return tuple(field_names)


def _choose_primary_keys(stream: StreamConfig, overrides: CatalogOverrides) -> list[str]:
    if stream.uses_parent_response and not overrides.has_edited_primary_keys:
        return stream.primary_keys  # Discovery also wrote the keys that the stream inherits from its parent.
    catalog_keys = list(overrides.primary_keys)
    if not stream.primary_keys:
        return catalog_keys
    if set(catalog_keys) == set(_remove_generated_keys(stream.key_columns)):
        return stream.primary_keys
    if overrides.has_edited_primary_keys:
        logger.info("%s: Using the primary keys %s from the catalog.", stream.name, catalog_keys)
        return catalog_keys
    if catalog_keys:
        logger.warning("%s: Outdated catalog: its primary keys %s are ignored.", stream.name, catalog_keys)
    return stream.primary_keys


def _choose_replication_key(stream: StreamConfig, overrides: CatalogOverrides) -> str | None:
    catalog_key = overrides.replication_key
    if not stream.replication_key:
        return catalog_key
    if catalog_key in (None, stream.replication_key, stream.replication_column):
        return stream.replication_key

    if not overrides.has_edited_replication_key:
        logger.warning("%s: Outdated catalog: its replication key `%s` is ignored.", stream.name, catalog_key)
        return stream.replication_key
    if stream.uses_time_range or stream.incremental.sorted:
        logger.warning(
            "%s: The catalog's replication key `%s` is ignored, because the request filters or sorts by `%s`. "
            "Change `replication_key` in the config, together with the request.",
            stream.name,
            catalog_key,
            stream.replication_key,
        )
        return stream.replication_key
    logger.info("%s: Using the replication key `%s` from the catalog.", stream.name, catalog_key)
    return catalog_key


def _build_overrides(entry: Record) -> CatalogOverrides:
    metadata = MetadataMapping.from_iterable(entry.get("metadata", ()))
    is_selected = metadata.resolve_selection()[()]

    # Resolve the properties as if the stream were selected, because `--test` also syncs unselected streams.
    metadata.root.selected = True
    deselected_breadcrumbs = tuple(
        breadcrumb for breadcrumb, selected in metadata.resolve_selection().items() if breadcrumb and not selected
    )

    schema = entry.get("schema", {})
    # The SDK's `MetadataMapping` drops the keys that it does not know.
    root_items = [item["metadata"] for item in entry.get("metadata", ()) if not item["breadcrumb"]]
    root_metadata: Record = root_items[-1] if root_items else {}

    edited_primary_keys = _find_edited_primary_keys(entry, root_metadata, metadata)
    primary_keys = edited_primary_keys
    if primary_keys is None:
        primary_keys = entry.get("key_properties") or root_metadata.get("table-key-properties") or []

    discovered_keys = root_metadata.get("valid-replication-keys") or ()
    replication_keys = [key for key in (entry.get("replication_key"), root_metadata.get("replication-key")) if key]
    edited_replication_keys = [key for key in replication_keys if key not in discovered_keys]
    replication_key = next(iter(edited_replication_keys or replication_keys), None)
    return CatalogOverrides(
        is_selected=is_selected,
        deselected_breadcrumbs=deselected_breadcrumbs,
        deselected_item_paths=_find_deselected_item_paths(deselected_breadcrumbs, metadata),
        field_names=_get_field_names(schema, metadata) if deselected_breadcrumbs else (),
        primary_keys=_remove_generated_keys(primary_keys),
        has_edited_primary_keys=edited_primary_keys is not None,
        replication_key=replication_key,
        has_edited_replication_key=bool(edited_replication_keys),
        is_full_table=_is_full_table(entry, root_metadata, has_replication_key=bool(replication_key)),
        schema_json=dumps(schema),
    )


def _find_deselected_item_paths(
    deselected_breadcrumbs: tuple[Breadcrumb, ...], metadata: MetadataMapping
) -> tuple[tuple[str, ...], ...]:
    item_breadcrumbs = [breadcrumb for breadcrumb in deselected_breadcrumbs if "items" in breadcrumb[::2]]
    return tuple(
        get_field_path(breadcrumb) for breadcrumb in item_breadcrumbs if metadata[breadcrumb].selected is False
    )


def _find_edited_primary_keys(entry: Record, root_metadata: Record, metadata: MetadataMapping) -> list[str] | None:
    """Return the primary keys that a user has put in the entry or in its metadata, or None if there are none."""
    # Discovery writes neither of these. Meltano's `metadata` extra does.
    for keys in (root_metadata.get("key-properties"), entry.get("table_key_properties")):
        if keys is not None:
            return list(keys)

    # Discovery gives `inclusion: automatic` to exactly the primary keys and the replication key.
    automatic_fields = {
        breadcrumb[-1] for breadcrumb, item in metadata.items() if breadcrumb and item.inclusion == "automatic"
    }
    discovered_keys = automatic_fields.difference(root_metadata.get("valid-replication-keys") or ())
    for keys in (entry.get("key_properties"), root_metadata.get("table-key-properties")):
        if keys is not None and not discovered_keys <= set(keys) <= automatic_fields:
            return list(keys)
    return None


def _is_full_table(entry: Record, root_metadata: Record, *, has_replication_key: bool) -> bool:
    """Return whether FULL_TABLE was requested. Discovery writes it only in the entry of a stream without a key."""
    replication_method = root_metadata.get("replication-method")
    if not replication_method and has_replication_key:
        replication_method = entry.get("replication_method")
    return str(replication_method).upper() == "FULL_TABLE"


def _remove_generated_keys(keys: list[str]) -> tuple[str, ...]:
    return tuple(key for key in keys if not key.startswith(_GENERATED_KEY_PREFIXES))


def _get_field_names(schema: JsonSchema, metadata: MetadataMapping) -> tuple[str, ...]:
    """Return the top-level fields of a catalog entry. A handwritten catalog may list a field only in its metadata."""
    schema_fields = node_from_json_schema(schema, schema).fields or {}
    metadata_fields = [breadcrumb[1] for breadcrumb in metadata if len(breadcrumb) > 1]
    return tuple(dict.fromkeys([*schema_fields, *metadata_fields]))
