"""The streams that the tap exposes: their definitions, and an adapter to the SDK's `Stream`."""

from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from typing import Any, override

from msgspec import Struct, field
from singer_sdk import Stream, Tap
from singer_sdk.mapper import PluginMapper, StreamMap
from singer_sdk.singerlib import CatalogEntry, MetadataMapping, Schema

from rest_core.config.connection import DEFAULT_FLATTENING_SEPARATOR
from rest_core.errors import ConfigError
from rest_core.helpers.json import Record, dumps, loads
from tap_rest.catalog import CatalogOverrides
from tap_rest.config import TapConfig
from tap_rest.config.dependencies import StreamConfigs, iter_stream_and_ancestors
from tap_rest.config.records import DELETED_AT_COLUMN
from tap_rest.config.stream import StreamConfig
from tap_rest.nesting.exclusions import ExcludedFields
from tap_rest.nesting.link import ParentLink
from tap_rest.output.emitter import StreamEmitter
from tap_rest.output.metadata_columns import DELETED_AT_METADATA
from tap_rest.output.selection import PropertySelection
from tap_rest.output.writer import MessageWriter
from tap_rest.partitions.context import ContextColumns
from tap_rest.schema.inference import FlatteningOptions, SchemaTracker
from tap_rest.schema.serialization import JsonSchema, node_from_state, parse_column_nodes
from tap_rest.schema.types import TypeNode
from tap_rest.state.store import StateStore
from tap_rest.transform.dropper import drop_column_types
lazy from tap_rest.output.aliases import find_shared_aliases
lazy from tap_rest.output.tombstones import find_key_mapping_errors


class StreamDefinition(Struct):
    """Builds a stream's schema, catalog entry and emitter from the config, the catalog and the state.

    Every definition lives for the whole run, so it builds these on demand and does not retain them.

    Attributes:
        primary_keys: The stream's key columns, including those that its parents and `for_each` add.
        parent_link: The link to the parent stream, if the stream is a child table.
        ancestor_exclusions: For a child table, the fields that each linked ancestor excludes, with the parent last.
    """

    tap_config: TapConfig
    mapper: PluginMapper
    state_store: StateStore
    config: StreamConfig
    primary_keys: list[str]
    catalog_overrides: CatalogOverrides
    parent_link: ParentLink | None = None
    ancestor_exclusions: Sequence[ExcludedFields] = ()
    recursive_columns: dict[str, str] = field(default_factory=dict)
    bookmark_property: str | None = None
    _inferred_schema_json: bytes | None = None

    def create_emitter(self, writer: MessageWriter | None, max_records: int | None = None) -> StreamEmitter:
        """Create an emitter for one sync of the stream.

        Args:
            writer: The destination of the messages, or None to only infer the schema.
            max_records: The maximum number of records to emit, or None for no limit.
        """
        replication_column = self.config.replication_column
        required_columns = list(self.primary_keys)
        if replication_column:
            required_columns.append(replication_column)

        if self.parent_link:
            required_columns.append(DELETED_AT_COLUMN)  # Without it, a tombstone would be loaded as a live record.

        selection = PropertySelection(
            self.config.name,
            deselected_breadcrumbs=self.catalog_overrides.deselected_breadcrumbs,
            catalog_fields=self.catalog_overrides.field_names,
            required_fields=required_columns,
        )
        return StreamEmitter(
            name=self.config.name,
            primary_keys=self.primary_keys,
            replication_key=replication_column,
            schema_tracker=self._create_schema_tracker(),
            selection=selection,
            mapper=self.mapper,
            writer=writer,
            remaining_scan_pages=self.config.scan,
            max_records=max_records,
            ancestor_exclusions=self.ancestor_exclusions,
            dropped_paths=self.config.dropped_paths,
            detects_deletes=self.config.detect_deletes is not None,
            bookmark_property=self.bookmark_property,
        )

    def store_inferred_schema(self, emitter: StreamEmitter) -> None:
        """Store the schema that `emitter` inferred during discovery."""
        self._inferred_schema_json = dumps(emitter.schema_tracker.to_json_schema())

    def get_schema(self) -> JsonSchema:
        """Return the inferred schema, or before discovery the schema from the config, the catalog and the state."""
        if not self._inferred_schema_json:
            return self._create_schema_tracker().to_json_schema()
        schema: JsonSchema = loads(self._inferred_schema_json)
        return schema

    def build_catalog_entry(self) -> CatalogEntry:
        """Build the stream's catalog entry, preserving the selections of the input catalog."""
        replication_column = self.config.replication_column
        schema = self.get_schema()
        if self.config.detect_deletes:
            schema["properties"].setdefault(DELETED_AT_COLUMN, DELETED_AT_METADATA.schema)
        metadata = MetadataMapping.get_standard_metadata(
            schema=schema,
            key_properties=self.primary_keys,
            valid_replication_keys=[replication_column] if replication_column else None,
            selected_by_default=True,
        )
        metadata.root.selected = self.catalog_overrides.is_selected
        for breadcrumb in self.catalog_overrides.deselected_breadcrumbs:
            metadata[breadcrumb].selected = False

        return CatalogEntry(
            tap_stream_id=self.config.name,
            stream=self.config.name,
            schema=_PassthroughSchema(schema),
            metadata=metadata,
            key_properties=self.primary_keys,
            replication_key=replication_column,
            replication_method="INCREMENTAL" if replication_column else "FULL_TABLE",
        )

    def _create_schema_tracker(self) -> SchemaTracker:
        max_depth = 0
        if self.tap_config.flattening_enabled and self.tap_config.flattening_max_depth:
            max_depth = max(self.tap_config.flattening_max_depth, 0)
        separator = self.tap_config.flattening_separator or DEFAULT_FLATTENING_SEPARATOR
        configured_columns = {*self.config.columns, *self.config.nested_key_columns}
        if self.parent_link:
            configured_columns.update(self.parent_link.key_columns.values())

        return SchemaTracker(
            drop_column_types(self._get_inferred_columns(), self.config.dropped_paths),
            drop_column_types(self._get_declared_columns(), self.config.dropped_paths),
            self.primary_keys,
            allow_widening=self.config.on_type_change == "widen",
            flattening=FlatteningOptions(max_depth, separator, configured_columns),
            referenced_keys=self.recursive_columns,
        )

    def _get_inferred_columns(self) -> dict[str, TypeNode]:
        """Return the column types that were inferred earlier. The state overrides the catalog."""
        if self._inferred_schema_json:  # Discovery started from the state and the catalog, so this includes both.
            return parse_column_nodes(loads(self._inferred_schema_json))

        columns = parse_column_nodes(self.catalog_overrides.schema)
        stored_columns = self.state_store.get_stream_state(self.config.name).get("columns") or {}
        columns |= {name: node_from_state(stored_type) for name, stored_type in stored_columns.items()}
        if self.config.detect_deletes and DELETED_AT_COLUMN not in stored_columns:
            columns.pop(DELETED_AT_COLUMN, None)  # The catalog has it although the API does not send it.
        # An excluded column returns to the schema only if the list items have a field of that name.
        excluded_paths = {path for exclusions in self.ancestor_exclusions for path in exclusions.paths}
        return {name: node for name, node in columns.items() if (name,) not in excluded_paths}

    def _get_declared_columns(self) -> dict[str, TypeNode]:
        """Return the column types in the config, which override inferred types. `columns` overrides `schema`."""
        column_schemas: dict[str, JsonSchema] = {}
        if self.parent_link and self.parent_link.follows_delta_link:
            column_schemas[DELETED_AT_COLUMN] = {"type": "string", "format": "date-time"}
        for name, column in self.config.columns.items():
            if column_schema := column.build_json_schema():
                column_schemas[name] = column_schema
        return parse_column_nodes(self.config.schema_ or {}) | parse_column_nodes({"properties": column_schemas})


def build_context_columns(config: StreamConfig, stream_configs: StreamConfigs) -> ContextColumns:
    """Return the columns that a stream's ancestors and `for_each` add to it."""
    root_config, *descendant_configs = reversed(list(iter_stream_and_ancestors(config, stream_configs)))
    context_columns = ContextColumns(root_config, None)
    for descendant_config in descendant_configs:
        context_columns = ContextColumns(descendant_config, context_columns)
    return context_columns


def validate_tombstone_keys(
    stream_names: Collection[str], definitions: Mapping[str, StreamDefinition], mapper: PluginMapper
) -> None:
    """Raise `ConfigError` if a stream with `detect_deletes` has no keys that a tombstone can carry."""
    delete_names = [name for name in stream_names if definitions[name].config.detect_deletes]
    if not delete_names:
        return
    shared_aliases = find_shared_aliases(definitions, mapper)
    errors = [
        f"{name}: detect_deletes: {error}"
        for name in delete_names
        for error in find_key_mapping_errors(mapper, name, definitions[name].primary_keys, shared_aliases)
    ]
    if errors:
        raise ConfigError("\n".join(errors))


class RestStream(Stream):
    """A stream as the SDK sees it, for programs that use the SDK's Python API. The command line does not use it.

    Args:
        tap: The tap, for the SDK's base class.
        definition: The stream's definition.
        sync: Writes the Singer messages of the named streams, with an optional limit on the records of each.
        iter_records: Iterates over the records of the named stream.
    """

    def __init__(
        self,
        tap: Tap,
        definition: StreamDefinition,
        *,
        sync: Callable[[Collection[str], int | None], None],
        iter_records: Callable[[str], Iterator[Record]],
    ) -> None:
        super().__init__(tap, name=definition.config.name)
        self._definition = definition
        self._sync = sync
        self._iter_records = iter_records
        self.primary_keys = definition.primary_keys
        self.replication_key = definition.config.replication_column
        self.selected = definition.catalog_overrides.is_selected

    @property
    @override
    def schema(self) -> JsonSchema:
        """The stream's current JSON Schema."""
        return self._definition.get_schema()

    @property
    @override
    def stream_maps(self) -> list[StreamMap]:
        """The stream maps, for the SDK's standard tests. An emitter builds its own whenever its schema changes."""
        mapper = self._definition.mapper
        mapper.register_raw_stream_schema(self.name, self.schema, self.primary_keys)
        return mapper.stream_maps[self.name]

    @override
    def get_records(self, context: Any = None) -> Iterator[Record]:
        """Return a lazy iterator over the stream's records, before stream maps.

        It starts from the bookmarks in the tap's state and does not advance them. It writes no Singer message.

        Args:
            context: Must be empty. The records of every partition and every parent record are returned.

        Raises:
            ValueError: If `context` is not empty.
            RestError: During iteration, if the stream fails.
        """
        if context:
            raise ValueError(f"`context` must be empty, because get_records reads every partition of `{self.name}`")
        return self._iter_records(self.name)

    @property
    @override
    def _singer_catalog_entry(self) -> CatalogEntry:
        entry = self._definition.build_catalog_entry()
        entry.metadata.root.selected = self.selected
        return entry

    # The SDK's `sync` processes one record at a time. The overrides below delegate all of its work to `SyncEngine`.

    @override
    def _sync_records(self, context: Any = None, *, write_messages: bool = True) -> Generator[Record, Any, Any]:
        selected_names = [stream.name for stream in (self, *self.descendent_streams) if stream.selected]
        self._sync(selected_names, self.ABORT_AT_RECORD_COUNT)
        yield from ()

    @override
    def _write_schema_message(self) -> None:
        """Do nothing. The emitter writes the SCHEMA message after schema inference."""

    @override
    def get_replication_key_signpost(self, context: Any = None) -> None:
        """Return no signpost, because `incremental.settle` limits the bookmark."""

    @override
    def finalize_state_progress_markers(self, state: Any = None) -> None:
        """Do nothing. This tap's state has no progress markers."""


class _PassthroughSchema(Schema):
    """A schema that is serialized unchanged. The SDK's `Schema` parses it, which is slow and drops keywords."""

    def __init__(self, schema: JsonSchema) -> None:
        super().__init__()
        self._schema = schema

    @override
    def to_dict(self) -> JsonSchema:
        return self._schema
