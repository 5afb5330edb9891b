"""Completes the settings of each OData stream from the service's metadata."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, override

from rest_core.config.connection import ConnectionConfig
from rest_core.config.loader import validate_config
from rest_core.config.validation_errors import ConfigErrorCollector
from rest_core.errors import ConfigError, RestError
from rest_core.helpers.datetimes import parse_timezone
from rest_core.helpers.field_names import get_root_field, split_key_path
from rest_core.http.client import HttpClient
from rest_core.odata.links import ServiceLinkResolver
from rest_core.odata.model import ResourceType, ServiceMetadata
from rest_core.odata.service import fetch_metadata
from tap_rest.catalog import CatalogOverridesByStream, apply_catalog_keys
from tap_rest.config import TapConfig
from tap_rest.config.dependencies import iter_stream_and_ancestors
from tap_rest.config.stream import ODataQueryConfig, StreamConfig
from tap_rest.config.validation import find_request_errors
from tap_rest.extract.page import RawPassthrough
from tap_rest.odata.bookmark_migration import has_datetime_key, localize_bookmark
from tap_rest.odata.delta_transformer import DeltaRecordTransformer
from tap_rest.odata.extractor import ODataRecordExtractor
from tap_rest.odata.pagination import ODataPaginator, ServerPaginationCapabilities
from tap_rest.odata.projection import build_projection
from tap_rest.odata.projection_pushdown import push_down_selection
from tap_rest.odata.request import build_request_settings, build_total_order
from tap_rest.odata.resource_path import ResourcePath, resolve_navigation_path, resolve_resource_path
from tap_rest.odata.schema import build_stream_schema
from tap_rest.pagination.factory import create_paginator_factory
from tap_rest.pagination.paginators import Paginator
from tap_rest.state.bookmark import BookmarkMigration
from tap_rest.sync.components import ResolvedStream, StreamComponents
from tap_rest.transform.transformer import RecordTransformer

# The top-level settings that affect the validation of a stream.
_STREAM_CONTEXT_SETTINGS = ("start_date", "variables", "secrets", "files_root", "defaults", "sync_store", "params")


def resolve_odata_streams(
    config: TapConfig, client: HttpClient, catalog: CatalogOverridesByStream
) -> dict[str, ResolvedStream]:
    """Fetch the service's metadata, and resolve every stream against it.

    Args:
        config: The tap's settings. If it has no `streams`, they are discovered from the metadata.
        client: Sends the requests to the service.
        catalog: The selection and key overrides from `--catalog`.

    Returns:
        The streams by name, in the order of the config.

    Raises:
        ConfigError: With every setting that does not match the metadata.
    """
    metadata = fetch_metadata(client)
    stream_configs = config.streams or _discover_streams(metadata, config, catalog)
    streams = {stream.name: apply_catalog_keys(stream, catalog) for stream in stream_configs}
    config_paths = {name: f"streams[{index}]" if config.streams else name for index, name in enumerate(streams)}
    depths = {name: len(list(iter_stream_and_ancestors(stream, streams))) for name, stream in streams.items()}

    resolver = _StreamResolver(config, client, metadata, catalog, streams)
    errors = ConfigErrorCollector()
    resolved_streams: dict[str, ResolvedStream] = {}
    # Parents are resolved first, because a child's path and schema depend on those of its parent.
    for name in sorted(streams, key=depths.__getitem__):
        stream = streams[name]
        parent = resolved_streams.get(stream.parent) if stream.parent else None
        with errors.collect_error():
            resolved_streams[name] = resolver.resolve_stream(stream, parent, config_paths[name])
            streams[name] = resolved_streams[name].config
    errors.raise_collected_errors()
    return {name: resolved_streams[name] for name in streams}


@dataclass
class ODataStreamComponents(StreamComponents):
    """The components of a stream that reads an OData resource."""

    resource_path: ResourcePath
    client: HttpClient
    link_resolver: ServiceLinkResolver
    pagination_capabilities: ServerPaginationCapabilities

    @override
    def create_extractor(self, stream: StreamConfig, passthrough: RawPassthrough | None) -> ODataRecordExtractor:
        # Entities are always parsed, to remove annotations and convert values, so `passthrough` is unused.
        return ODataRecordExtractor(
            stream, self.resource_path, self.client, self.link_resolver, self.pagination_capabilities.version
        )

    @override
    def create_transformer(self, stream: StreamConfig, get_schema: Callable[[], dict[str, Any]]) -> RecordTransformer:
        if stream.uses_delta_link:
            return DeltaRecordTransformer(stream, get_schema, self.resource_path.structured_type.key.values())
        return RecordTransformer(stream, get_schema)

    @override
    def create_paginator_factory(self, config: ConnectionConfig, stream: StreamConfig) -> Callable[[], Paginator]:
        if stream.pagination.type == "auto":
            return partial(ODataPaginator, stream, self.pagination_capabilities)
        return create_paginator_factory(config, stream)

    @override
    def create_bookmark_migration(self, stream: StreamConfig) -> BookmarkMigration | None:
        if stream.timezone and has_datetime_key(stream, self.resource_path.structured_type):
            return partial(localize_bookmark, timezone=parse_timezone(stream.timezone))
        return None


class _StreamResolver:
    """Resolves the streams of one service. The caller replaces each item of `streams` once it is resolved."""

    def __init__(
        self,
        config: TapConfig,
        client: HttpClient,
        metadata: ServiceMetadata,
        catalog: CatalogOverridesByStream,
        streams: dict[str, StreamConfig],
    ) -> None:
        self._config = config
        self._client = client
        self._metadata = metadata
        self._catalog = catalog
        self._streams = streams
        self._link_resolver = ServiceLinkResolver(client, metadata.root_url)

    def resolve_stream(self, stream: StreamConfig, parent: ResolvedStream | None, config_path: str) -> ResolvedStream:
        parent_components = None
        if parent and isinstance(parent.components, ODataStreamComponents):
            parent_components = parent.components

        explodes_parent_records = stream.uses_parent_response and stream.explode and not stream.records
        if parent_components and explodes_parent_records:
            return ResolvedStream(_replace_settings(stream), stream, parent_components)

        resource_path = self._find_resource_path(stream, parent_components, config_path)
        if resource_path is None:
            return ResolvedStream.from_config(stream)
        return self._resolve_odata_stream(stream, resource_path, config_path)

    def _resolve_odata_stream(
        self, user_stream: StreamConfig, resource_path: ResourcePath, config_path: str
    ) -> ResolvedStream:
        query = user_stream.odata or ODataQueryConfig()
        stream = _apply_key_settings(user_stream, query, resource_path)
        resolved_config = self._add_request_and_schema(stream, resource_path, config_path)

        # The query fingerprint in state is computed from this config. It covers `path` and `body`, but not `odata`.
        original_config = user_stream.model_copy(
            update={"path": user_stream.path or query.resource or user_stream.name, "body": query.dump_user_config()}
        )
        capabilities = ServerPaginationCapabilities(
            version=self._metadata.version,
            unsupported_operations=resource_path.resource.unsupported_operations,
            total_order=build_total_order(stream, resource_path),
            key_paths=resource_path.key_paths,
        )
        components = ODataStreamComponents(resource_path, self._client, self._link_resolver, capabilities)
        return ResolvedStream(resolved_config, original_config, components)

    def _add_request_and_schema(
        self, stream: StreamConfig, resource_path: ResourcePath, config_path: str
    ) -> StreamConfig:
        projection = build_projection(stream, resource_path, config_path)
        catalog_overrides = self._catalog.get(stream.name)
        request_projection = push_down_selection(projection, stream, resource_path, catalog_overrides, self._streams)
        schema = stream.schema_ or build_stream_schema(stream, resource_path, projection, self._streams)
        request_settings = build_request_settings(
            stream, resource_path, request_projection, self._metadata, self._config, config_path
        )
        resolved_config = _replace_settings(stream, schema_=schema, **request_settings)

        errors = list(find_request_errors(resolved_config, has_start_date=self._config.start_date is not None))
        if errors:
            raise ConfigError("\n".join(f"{config_path}.{error}" for error in errors))
        return resolved_config

    def _find_resource_path(
        self, stream: StreamConfig, parent: ODataStreamComponents | None, config_path: str
    ) -> ResourcePath | None:
        """Return the OData resource that `stream` reads, or None if it is a plain REST stream."""
        if stream.path is not None:
            return self._find_resource_at_path(stream, stream.path, config_path)

        query = stream.odata or ODataQueryConfig()
        resource_name = query.resource or stream.name
        references_parent = stream.request_uses("parent") or stream.request_uses("parents")
        if stream.uses_parent_response and not references_parent and (stream.records or not parent):
            return None

        # A child whose request does not refer to `parent` follows a navigation property of each parent entity.
        if parent and not references_parent and query.key is None:
            parent_property = parent.resource_path.structured_type.all_properties.get(resource_name)
            is_navigation = parent_property is not None and parent_property.is_navigation
            if is_navigation or stream.uses_parent_response or resource_name not in self._metadata.resources:
                return resolve_navigation_path(parent.resource_path, resource_name, self._metadata, config_path)
        return resolve_resource_path(query, resource_name, self._metadata, config_path)

    def _find_resource_at_path(self, stream: StreamConfig, path: str, config_path: str) -> ResourcePath | None:
        """Resolve a stream with a `path`. Without `odata`, it is plain REST unless `path` is an entity set's name."""
        resources = self._metadata.resources
        resource = resources.get(path.strip("/"))
        is_entity_set = resource is not None and resource.resource_type == ResourceType.ENTITY_SET
        if not stream.odata and (stream.records or not is_entity_set):
            return None

        query = stream.odata or ODataQueryConfig()
        path = path.rstrip("/")
        last_segment = path.rpartition("/")[2]
        default_name = last_segment if last_segment in resources else stream.name
        return resolve_resource_path(query, query.resource or default_name, self._metadata, config_path, path)


def _discover_streams(
    metadata: ServiceMetadata, config: TapConfig, catalog: CatalogOverridesByStream
) -> list[StreamConfig]:
    """Create a stream from `defaults` for each resource that needs no arguments and is not deselected."""
    resources = [resource for resource in metadata.resources.values() if not resource.requires_arguments]
    if not resources:
        raise RestError(
            "No streams discovered: the service has no entity set, singleton or function without parameters"
        )

    default_stream = _build_default_stream(metadata, config)
    replication_field = get_root_field(default_stream.replication_key or "")
    streams = []
    for resource in resources:
        if resource.name in catalog and not catalog[resource.name].is_selected:
            continue
        # `defaults.replication_key` applies only to the resources that have that field.
        entity_type = resource.result_type.structured_type
        has_replication_field = entity_type is not None and replication_field in entity_type.all_properties
        replication_key = default_stream.replication_key if has_replication_field else None
        streams.append(default_stream.model_copy(update={"name": resource.name, "replication_key": replication_key}))
    return streams


def _build_default_stream(metadata: ServiceMetadata, config: TapConfig) -> StreamConfig:
    """Validate a config with one empty stream, so that `defaults` is applied to that stream."""
    raw_config = {name: getattr(config, name) for name in _STREAM_CONTEXT_SETTINGS}
    raw_config |= {"base_url": metadata.root_url, "protocol": "odata", "streams": [{"name": "any"}]}
    return validate_config(raw_config, TapConfig).streams[0]


def _apply_key_settings(stream: StreamConfig, query: ODataQueryConfig, resource_path: ResourcePath) -> StreamConfig:
    """Return `stream` with `query` as its `odata` setting, and its keys as dotted property paths."""
    properties = resource_path.structured_type.all_properties

    def to_key_path(key: str) -> str:
        key = ".".join(split_key_path(key))
        if key in properties or key in stream.columns or stream.explode:
            return key
        return key.replace("__", ".")  # A catalog names a nested key by its column, such as `Address__Zip`.

    primary_keys = [to_key_path(key) for key in stream.primary_keys] or resource_path.key_paths
    replication_key = None
    if stream.replication_key and not query.delta:
        replication_key = to_key_path(stream.replication_key)
    return _replace_settings(stream, odata=query, primary_keys=primary_keys, replication_key=replication_key)


def _replace_settings(stream: StreamConfig, **changes: Any) -> StreamConfig:
    """Copy `stream` with `changes`. Unlike `model_copy`, this discards the values of cached properties."""
    settings = {name: getattr(stream, name) for name in StreamConfig.model_fields} | changes
    return StreamConfig.model_construct(stream.model_fields_set | changes.keys(), **settings)
