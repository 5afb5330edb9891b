"""Handling of each Singer message type, including stream maps and validation for records."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby
from operator import methodcaller
from typing import Any, Protocol

from singer_sdk.mapper import PluginMapper

from rest_core.errors import RestError
from rest_core.helpers.json import Record, dumps
from rest_core.helpers.loggers import get_masking_logger
from rest_core.stream_maps import StreamMapper
from target_rest.config import TargetConfig
from target_rest.dispatcher import Dispatcher
from target_rest.enqueuer import RecordEnqueuer
from target_rest.files.singer_file import FORMAT_VERSION, FORMAT_VERSION_KEY
from target_rest.reader import InputError, InputMessage, RecordChunk, read_batch_files
from target_rest.records import DELETED_AT_FIELD, InputStream, JsonSchema
from target_rest.replay import group_by_replay_status
from target_rest.router import PrimaryKeyResolver
lazy from target_rest.sdk_options import add_record_metadata, validate_records

logger = get_masking_logger(__name__)

_MAX_DISPLAYED_TYPE_LENGTH = 40


class SnapshotObserver(Protocol):
    """Learns from the input whether it has a complete snapshot of each stream."""

    def observe_schema(self, stream: InputStream) -> None:
        """Handle the SCHEMA of a stream that no stream map changes."""

    def observe_chunk(self, chunk: RecordChunk) -> None:
        """Handle records before they are mapped and enqueued."""

    def activate_version(self, source_name: str, version: object, stream_names: Sequence[str]) -> None:
        """Handle an ACTIVATE_VERSION of the input stream `source_name`, which is mapped to `stream_names`."""


class MessageHandler:
    """Stores schemas, queues states, and passes records to the enqueuer.

    Attributes:
        message_counts: The number of messages handled so far, by type.
    """

    def __init__(
        self,
        config: TargetConfig,
        mapper: PluginMapper,
        enqueuer: RecordEnqueuer,
        dispatcher: Dispatcher,
        resend_unknown: bool,
        snapshot_observer: SnapshotObserver | None = None,
    ) -> None:
        self.message_counts = Counter[str]()
        self._config = config
        self._mapper = mapper if config.stream_maps or config.flattening_enabled else None
        self._enqueuer = enqueuer
        self._dispatcher = dispatcher
        self._resend_unknown = resend_unknown
        self._snapshot_observer = snapshot_observer
        self._key_resolver = PrimaryKeyResolver(config.streams)
        self._sources_by_name: dict[str, _SourceStream] = {}
        self._deferred_state: bytes | None = None

    def handle_message(self, message: RecordChunk | InputMessage) -> None:
        """Handle one message, or one chunk of RECORD messages.

        Raises:
            InputError: If the message is invalid, a stream map fails, or no route matches a record.
        """
        if isinstance(message, RecordChunk):
            self.message_counts["RECORD"] += len(message.records)
            self._handle_records(message)
            return
        self.message_counts[message.type] += 1
        match message.type:
            case "SCHEMA":
                self._handle_schema(message)
            case "STATE":
                self._handle_state(message)
            case "BATCH":
                self._handle_batch(message)
            case "ACTIVATE_VERSION":
                self._handle_activate_version(message)
            case _:
                self._handle_unknown_type(message)

    def handle_end_of_input(self) -> None:
        """Schedule the deferred records, followed by the last STATE that arrived after the first of them."""
        self._enqueuer.enqueue_deferred_records(self._dispatcher.wait_for_capacity)
        self._queue_deferred_state()

    def flush_backlog(self, *, only_if_due: bool = False) -> None:
        """Schedule the records that wait for earlier writes, followed by the last STATE that waits for them."""
        self._enqueuer.flush_backlog(only_if_due=only_if_due)
        if not self._enqueuer.has_deferred_records:
            self._queue_deferred_state()

    def _queue_deferred_state(self) -> None:
        if self._deferred_state is not None:
            self._dispatcher.checkpoints.add_state(self._deferred_state, self._dispatcher.scheduler.next_sequence)
            self._deferred_state = None

    def _handle_schema(self, message: InputMessage) -> None:
        stream_name = message.get_required_field("stream", str)
        schema = message.get_required_field("schema", dict)
        _validate_format_version(message)
        primary_keys = _parse_key_properties(message)
        if not isinstance(schema.get("properties"), dict):
            schema = {**schema, "properties": {}}

        self._enqueuer.register_stream(stream_name)
        source = self._sources_by_name.get(stream_name)
        # For a repeated SCHEMA, a new `InputStream` would close the stream's open batches.
        if source is None or (source.stream.schema, source.key_properties) != (schema, primary_keys):
            source = _SourceStream(stream_name, schema, primary_keys, self._mapper, self._key_resolver)
            self._sources_by_name[stream_name] = source
        source.stream.is_incremental |= bool(message.fields.get("bookmark_properties"))
        if self._snapshot_observer and (not self._mapper or source.stream.is_replay):
            self._snapshot_observer.observe_schema(source.stream)

    def _handle_state(self, message: InputMessage) -> None:
        state = message.get_required_field("value", object)
        if state is None or self._config.dry_run:
            return
        self._deferred_state = dumps(state)
        if not self._enqueuer.has_deferred_records:
            self._queue_deferred_state()

    def _handle_activate_version(self, message: InputMessage) -> None:
        if not self._snapshot_observer or self._config.process_activate_version_messages is False:
            return
        stream_name = message.get_required_field("stream", str)
        source = self._sources_by_name.get(stream_name)
        stream_names = source.list_output_names() if source else []
        self._snapshot_observer.activate_version(stream_name, message.fields.get("version"), stream_names)

    def _handle_batch(self, message: InputMessage) -> None:
        for chunk in read_batch_files(message, self._config.limits):
            if self._config.add_record_metadata:
                add_record_metadata(chunk.records, message.fields)
            self._handle_records(chunk)
            self.flush_backlog(only_if_due=True)
            self._dispatcher.wait_for_capacity()

    def _handle_unknown_type(self, message: InputMessage) -> None:
        """Ignore the message, as the Singer specification allows, unless that would lose a record."""
        message_type = message.type[:_MAX_DISPLAYED_TYPE_LENGTH]
        description = f"Unknown message type {message_type} on line {message.line_number} of the input"
        if "record" in message.fields:
            raise InputError(f"{description}. It cannot be ignored, because it contains a record")
        if self.message_counts[message.type] == 1:
            logger.warning("%s. Messages of this type are ignored", description)

    def _handle_records(self, chunk: RecordChunk) -> None:
        source = self._sources_by_name.get(chunk.stream_name)
        if source is None:
            raise InputError(
                f"Missing SCHEMA: line {chunk.line_numbers[0]} of the input has a record of `{chunk.stream_name}` "
                "before that stream's SCHEMA message"
            )
        if self._snapshot_observer:
            self._snapshot_observer.observe_chunk(chunk)
        record_bytes = chunk.estimated_bytes / len(chunk.records)
        start = 0
        for replay_status, records in group_by_replay_status(chunk.records, resend_unknown=self._resend_unknown):
            end = start + len(records)
            source.stream.has_replayed_records |= replay_status.is_replayed
            if replay_status.blocked_error:
                self._enqueuer.enqueue_records(source.stream, records, record_bytes, replay_status.blocked_error)
            elif replay_status.is_replayed:  # The errors file contains records that are already mapped.
                self._validate_and_enqueue(source.stream, records, record_bytes)
            else:
                self._map_and_enqueue(source, records, record_bytes, chunk.line_numbers[start:end])
            start = end

    def _map_and_enqueue(
        self, source: _SourceStream, records: list[Record], record_bytes: float, line_numbers: Sequence[int]
    ) -> None:
        """Apply the stream maps, and enqueue their output.

        A map error stops the run regardless of `on_error`, because a replay would send the record unmapped.
        """
        try:
            mapped_groups = source.map_records(records)
        except RestError as error:
            if len(records) == 1:
                # The cause is suppressed because it may contain the record.
                location = f"Stream '{source.stream.name}', line {line_numbers[0]} of the input"
                raise InputError(f"{location}: {error}") from None
            # Map the records individually, to deliver those before the error and to report its line.
            for record, line_number in zip(records, line_numbers, strict=True):
                self._map_and_enqueue(source, [record], record_bytes, [line_number])
            return
        for stream, mapped_records in mapped_groups:
            self._validate_and_enqueue(stream, mapped_records, record_bytes)

    def _validate_and_enqueue(self, stream: InputStream, records: list[Record], record_bytes: float) -> None:
        self._dispatcher.pipe_timer.stream_name = stream.name
        if not self._config.validate_records:
            self._enqueuer.enqueue_records(stream, records, record_bytes)
            return
        for error, group in validate_records(stream, records):
            self._enqueuer.enqueue_records(stream, group, record_bytes, error)


class _SourceStream:
    """A stream of the input, with the stream maps that apply to it."""

    def __init__(
        self,
        name: str,
        schema: JsonSchema,
        key_properties: list[str],
        plugin_mapper: PluginMapper | None,
        key_resolver: PrimaryKeyResolver,
    ) -> None:
        self.stream = InputStream(name, schema, key_resolver.resolve_keys(name, key_properties))
        self.key_properties = key_properties
        self._plugin_mapper = plugin_mapper
        self._key_resolver = key_resolver

    def list_output_names(self) -> list[str]:
        """Return the names of the streams that the records of this one are mapped to."""
        return list(self._output_streams) if self._plugin_mapper else [self.stream.name]

    def map_records(self, records: list[Record]) -> list[tuple[InputStream, list[Record]]]:
        """Apply the stream maps, and return each group of output records with its stream.

        `_sdc_deleted_at` is preserved unless a map refers to it. Otherwise, a map that drops unlisted fields would
        turn a deletion into a write.
        """
        if not self._plugin_mapper:
            return [(self.stream, records)]
        groups: Iterable[tuple[Any, Iterable[Record]]]
        if self._stream_mapper.references_field(DELETED_AT_FIELD):
            groups = [(None, records)]
        else:
            groups = groupby(records, methodcaller("get", DELETED_AT_FIELD))

        output_streams = self._output_streams
        mapped_groups = []
        for deleted_at, group in groups:
            for stream_name, mapped_records in self._stream_mapper.map_records(list(group)):
                if deleted_at:
                    mapped_records = [record | {DELETED_AT_FIELD: deleted_at} for record in mapped_records]
                if mapped_records:
                    output_streams[stream_name].is_incremental = self.stream.is_incremental
                    mapped_groups.append((output_streams[stream_name], mapped_records))
        return mapped_groups

    @cached_property
    def _stream_mapper(self) -> StreamMapper:
        """The compiled maps. They are compiled on first use, because they may not fit the schema of an errors file."""
        assert self._plugin_mapper
        return StreamMapper(self._plugin_mapper, self.stream.name, self.stream.schema, self.key_properties)

    @cached_property
    def _output_streams(self) -> dict[str, InputStream]:
        streams = {}
        for stream_map in self._stream_mapper.stream_maps:
            name = stream_map.stream_alias
            primary_keys = self._key_resolver.resolve_keys(name, stream_map.transformed_key_properties or [])
            streams[name] = InputStream(name, stream_map.transformed_schema, primary_keys)
        return streams


def _validate_format_version(message: InputMessage) -> None:
    """Reject a SCHEMA message from an errors file or a responses file in an unsupported format."""
    version = message.fields.get(FORMAT_VERSION_KEY, FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise InputError(
            f"Unsupported file format on line {message.line_number} of the input: target-rest wrote it in "
            f"format {version}, but this version reads format {FORMAT_VERSION}; upgrade singer-rest"
        )


def _parse_key_properties(message: InputMessage) -> list[str]:
    key_properties = message.fields.get("key_properties")
    if not key_properties:
        return []
    if not isinstance(key_properties, list):
        return [str(key_properties)]
    return [str(name) for name in key_properties]
