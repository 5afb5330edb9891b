"""Applies stream maps and flattening to a stream, and writes the messages of each resulting stream."""

from collections.abc import Callable, Collection

from singer_sdk.mapper import PluginMapper

from rest_core.helpers.json import Record, compute_fingerprint
from rest_core.stream_maps import StreamMapper
from tap_rest.output.metadata_columns import MetadataColumn, add_default_values
from tap_rest.output.writer import MessageWriter, ReadOutcome
from tap_rest.schema.inference import SchemaTracker
from tap_rest.schema.partial_records import Sources, merge_sources
from tap_rest.schema.serialization import JsonSchema, build_schema_properties, parse_column_nodes
from tap_rest.schema.types import FormatTraits
lazy from tap_rest.output.aliases import get_map_definitions_by_alias
lazy from tap_rest.output.tombstones import TombstoneMapper


class MappedStreamGroup:
    """The output streams of one source stream. Stream maps can rename, duplicate or remove a stream.

    Attributes:
        schema: The source stream's schema, or None until `set_schema` is called.
        metadata_columns: The columns to add to each output stream. They must be set before `set_schema` is called.
    """

    def __init__(
        self, stream_name: str, primary_keys: Collection[str], bookmark_property: str | None, mapper: PluginMapper
    ) -> None:
        self.schema: JsonSchema | None = None
        self.metadata_columns: dict[str, MetadataColumn] = {}
        self._stream_name = stream_name
        self._primary_keys = list(primary_keys)
        self._bookmark_property = bookmark_property
        self._plugin_mapper = mapper
        self._stream_mapper: StreamMapper | None = None
        self._writers_by_alias: dict[str, MappedStreamWriter] = {}

    @property
    def preserves_records(self) -> bool:
        """Whether the stream maps are known to leave every record unchanged."""
        return self._stream_mapper is not None and self._stream_mapper.is_identity

    @property
    def accepts_partial_records(self) -> bool:
        """Whether the stream maps are known to need no field other than those that flattening changes."""
        mapper = self._stream_mapper
        return mapper is not None and mapper.only_flattens and len(mapper.stream_maps) == 1

    def set_schema(self, schema: JsonSchema, schema_tracker: SchemaTracker, writer: MessageWriter) -> None:
        """Rebuild the stream maps for a new source schema, and pass the mapped schema to each output stream."""
        self._stream_mapper = StreamMapper(
            self._plugin_mapper,
            self._stream_name,
            schema,
            self._primary_keys,
            schema_tracker.flattening.configured_columns,
        )
        self.schema = schema

        for stream_map in self._stream_mapper.stream_maps:
            alias = stream_map.stream_alias
            if alias not in self._writers_by_alias:
                self._writers_by_alias[alias] = MappedStreamWriter(
                    writer, self._stream_name, alias, schema_tracker.build_output_schema, self.metadata_columns
                )
            self._writers_by_alias[alias].set_schema(
                stream_map.transformed_schema,
                primary_keys=list(stream_map.transformed_key_properties or ()),
                bookmark_property=self._bookmark_property,
                computed_columns=self._stream_mapper.get_computed_columns(stream_map),
            )

    def write_records(
        self, records: list[Record], sources: Sources | None = None, pruned_fields: Collection[str] = ()
    ) -> None:
        """Map `records` and write them to each output stream. `set_schema` must have been called.

        Args:
            records: Decoded records, or raw JSON if `preserves_records` is true.
            sources: The sources of partial records, if `accepts_partial_records` is true.
            pruned_fields: See `merge_sources`.
        """
        assert self._stream_mapper is not None
        for alias, mapped_records in self._stream_mapper.map_records(records):
            self._writers_by_alias[alias].write_records(merge_sources(mapped_records, sources, pruned_fields))

    def write_tombstones(self, keys: list[Record], marker: Record) -> None:
        """Map records that have only the primary keys, and write them with the fields of `marker`."""
        assert self.schema is not None
        mapper = TombstoneMapper(self._plugin_mapper, self._stream_name, self.schema, self._primary_keys)
        for alias, tombstones in mapper.map_tombstones(keys, marker):
            self._writers_by_alias[alias].write_records(tombstones, are_tombstones=True)

    def write_schemas(self) -> None:
        """Write any pending SCHEMA message, so that a stream without records also has one."""
        for stream_writer in self._writers_by_alias.values():
            stream_writer.write_schema()

    def finish_streams(self, writer: MessageWriter, outcome: ReadOutcome) -> None:
        """Report the end of each output stream to `writer`. A stream without records may never have had a schema."""
        for stream_writer in self._writers_by_alias.values():
            stream_writer.finish_stream(outcome)
        if self.schema is None and outcome.is_snapshot:
            for alias in get_map_definitions_by_alias(self._stream_name, self._plugin_mapper):
                writer.finish_stream(alias, outcome)


class MappedStreamWriter:
    """Writes the messages of one output stream.

    The SCHEMA message is deferred until the next records, so that the types of computed columns can be inferred from
    their values. The SDK's own types are unreliable: it declares `price * 2` a string, and gives `md5(str(id))` the
    type of `id`.

    Args:
        writer: The destination of the messages.
        source_name: The name of the stream before stream maps.
        alias: The name of the output stream.
        build_output_schema: Converts a schema to the form that is sent to targets.
        metadata_columns: The columns to add, in addition to those that `writer` needs.
    """

    def __init__(
        self,
        writer: MessageWriter,
        source_name: str,
        alias: str,
        build_output_schema: Callable[[JsonSchema], JsonSchema],
        metadata_columns: dict[str, MetadataColumn],
    ) -> None:
        self._writer = writer
        self._source_name = source_name
        self._alias = alias
        self._build_output_schema = build_output_schema
        self._metadata_columns = metadata_columns | writer.get_metadata_columns()
        self._metadata_values: Record = {}
        self._has_records = False
        self._schema: JsonSchema = {}
        self._primary_keys: list[str] = []
        self._bookmark_property: str | None = None
        self._is_schema_pending = False
        self._schema_fingerprint: str | None = None  # Of the last SCHEMA message that this object wrote.
        self._computed_columns: Collection[str] = ()
        self._computed_types: SchemaTracker | None = None

    def set_schema(
        self,
        schema: JsonSchema,
        *,
        primary_keys: list[str],
        bookmark_property: str | None,
        computed_columns: Collection[str],
    ) -> None:
        """Set the mapped schema, which is written before the next records."""
        self._schema = schema
        self._primary_keys = primary_keys
        self._bookmark_property = bookmark_property
        self._computed_columns = computed_columns
        self._is_schema_pending = True
        self._metadata_values = {
            name: column.value for name, column in self._metadata_columns.items() if name not in schema["properties"]
        }

        if computed_columns and self._computed_types is None:
            # The SDK falls back to string when it cannot determine a type, so only its other types are used.
            known_types = {
                name: node
                for name, node in parse_column_nodes(schema).items()
                if name in computed_columns and not node.is_string
            }
            self._computed_types = SchemaTracker(known_types, {}, primary_keys, allow_widening=True)
            self._computed_types.format_traits = FormatTraits(has_timestamps=False)

    def write_records(self, records: list[Record], *, are_tombstones: bool = False) -> None:
        """Write mapped records, preceded by a SCHEMA message if one is needed."""
        if records and self._computed_types is not None:
            records = self._conform_computed_columns(records, self._computed_types)
        if self._metadata_values:
            records = add_default_values(records, self._metadata_values)
        self._has_records |= bool(records) and not are_tombstones
        self.write_schema()
        self._writer.write_records(self._alias, records)

    def finish_stream(self, outcome: ReadOutcome) -> None:
        """Report the end of the stream. `outcome` describes the source stream, whose records a map may filter."""
        if not self._has_records and not self._writer.accepts_empty_snapshots:
            outcome = outcome._replace(is_snapshot=False)
        self._writer.finish_stream(self._alias, outcome)

    def write_schema(self) -> None:
        """Write the SCHEMA message if it has changed, or if another stream with the same alias has replaced it."""
        is_replaced = self._writer.schema_fingerprints.get(self._alias) != self._schema_fingerprint
        if not self._is_schema_pending and not is_replaced:
            return
        self._is_schema_pending = False

        properties = self._build_properties()
        message: Record = {"type": "SCHEMA", "stream": self._alias, "key_properties": self._primary_keys}
        if self._bookmark_property:
            message["bookmark_properties"] = [self._bookmark_property]
        record_schema = self._schema | {"properties": properties}
        message["schema"] = self._build_output_schema(record_schema)
        self._writer.write_schema(message, record_schema, self._source_name)

        self._schema_fingerprint = compute_fingerprint([message, record_schema])
        self._writer.schema_fingerprints[self._alias] = self._schema_fingerprint

    def _conform_computed_columns(self, records: list[Record], tracker: SchemaTracker) -> list[Record]:
        """Infer the types of the computed columns from `records`, and convert their values to those types."""
        computed_values = [
            {name: record[name] for name in self._computed_columns if name in record} for record in records
        ]
        nonconforming_values = tracker.find_nonconforming_values(computed_values)
        if not nonconforming_values:
            return records

        tracker.infer_types(nonconforming_values)
        if tracker.freeze_types():
            self._is_schema_pending = True
        conformed_values = tracker.conform_records(computed_values, nonconforming_values)
        return [record | values for record, values in zip(records, conformed_values, strict=True)]

    def _build_properties(self) -> JsonSchema:
        """Return the schema's properties. A computed column that has had no value is omitted, unless it is a key."""
        inferred_properties = {}
        if self._computed_types is not None:
            inferred_properties = build_schema_properties(self._computed_types.nodes)

        properties = {}
        for name, property_schema in self._schema["properties"].items():
            is_computed = name in self._computed_columns
            if is_computed and name in inferred_properties:
                properties[name] = inferred_properties[name]
            elif not is_computed or name in self._primary_keys:
                properties[name] = property_schema
        for name in self._metadata_values:
            properties[name] = self._metadata_columns[name].schema
        return properties
