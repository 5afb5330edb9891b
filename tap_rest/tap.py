"""The SDK tap class, which connects the config, catalog and state to the sync engine."""

from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from copy import replace
from functools import cached_property
from typing import Any, ClassVar, cast, override

from singer_sdk import Tap
from singer_sdk.helpers.capabilities import CapabilitiesEnum, PluginCapabilities, TapCapabilities
from singer_sdk.helpers.types import TapState
from singer_sdk.mapper import PluginMapper
lazy import pyarrow as pa

from rest_core.config.loader import validate_config
from rest_core.console.logging import pluralize
from rest_core.embedding import ConfigSource, read_config_source, translate_errors
from rest_core.errors import RestError
from rest_core.helpers.datetimes import get_current_time
from rest_core.helpers.json import Record, dumps, loads
from rest_core.plugin import RestPlugin
from tap_rest.catalog import (
    apply_catalog_keys,
    parse_catalog,
)
from tap_rest.config import StatefulTapConfig, TapConfig
from tap_rest.config.dependencies import iter_stream_and_ancestors
from tap_rest.config.stream import StreamConfig
from tap_rest.input_validation import validate_state
from tap_rest.output.emitter import StreamEmitter
from tap_rest.output.writer import MessageWriter
from tap_rest.state.store import StateStore
from tap_rest.stream_factory import StreamDefinitionFactory
from tap_rest.streams import RestStream, StreamDefinition, validate_tombstone_keys
from tap_rest.sync.components import ResolvedStream
from tap_rest.sync.engine import SyncEngine
from tap_rest.sync.error_policy import build_error_stream_config, is_client_error
from tap_rest.sync.planning import EmitterFactory
lazy from rest_core.helpers.import_utils import require_extra
lazy from tap_rest.config.stream_filter import filter_stream_names
lazy from tap_rest.iteration import OutputStream, StreamRead, resolve_output_stream
lazy from tap_rest.odata.streams import resolve_odata_streams
lazy from tap_rest.output.aliases import find_shared_aliases
lazy from tap_rest.output.page_queue import PageQueue, RecordQueue, StreamStates
lazy from tap_rest.output.table_queue import TableQueue

# Every STATE message flushes the pending batch files, so frequent STATE messages would produce small files.
_BATCH_STATE_INTERVAL_SECONDS = 30
_MAX_STREAM_NAMES_IN_ERROR = 20


# The class docstring is also the description in `--help` and `--about`.
class RestTap(RestPlugin, Tap):
    """A Singer tap that extracts data from any REST or OData API."""

    name = "tap-rest"
    config_model = TapConfig
    message_writer_class = MessageWriter
    capabilities: ClassVar[list[CapabilitiesEnum]] = [
        TapCapabilities.CATALOG,
        TapCapabilities.STATE,
        TapCapabilities.DISCOVER,
        PluginCapabilities.ABOUT,
        PluginCapabilities.STREAM_MAPS,
        PluginCapabilities.FLATTENING,
        PluginCapabilities.BATCH,
        PluginCapabilities.ACTIVATE_VERSION,
        PluginCapabilities.STRUCTURED_LOGGING,
    ]

    def __init__(
        self,
        *,
        config: ConfigSource,
        state: Any = None,
        catalog: Any = None,
        stream_patterns: Sequence[str] = (),
        **options: Any,
    ) -> None:
        """Validate the inputs and create the HTTP client, without sending a request.

        `state` and `catalog` are not passed to the SDK, which would keep both in memory for the whole run.

        Args:
            config: The tap's settings, or the path of a JSON or YAML file.
            state: The state of a previous run.
            catalog: A catalog as an SDK object, a dict or a file path. Without one, every stream is selected.
            stream_patterns: Names or glob patterns that further restrict the selected streams.
            options: Other keyword arguments of the SDK's `Tap`.

        Raises:
            ConfigError: If `config` is invalid.
            RestError: If `state` or `catalog` is invalid.
        """
        config_model = StatefulTapConfig if state else TapConfig
        with translate_errors():
            raw_config = read_config_source(config)
            self.validated_config = validate_config(raw_config, config_model)
        self._stream_patterns = stream_patterns
        self._raw_variables = raw_config.get("variables") or {}
        self.writer = MessageWriter()

        if state is None:
            state = {}
        validate_state(state)
        self.state_store = StateStore(state, self.writer.write_message)
        self._state_snapshot: TapState | None = None if state else {}
        self._active_reads: set[StreamRead[Any]] = set()
        self._catalog_overrides = None if catalog is None else parse_catalog(catalog)

        options["setup_mapper"] = True
        super().__init__(self.validated_config, message_writer=self.writer, **options)

    def iter_records(self, stream: str) -> Generator[Record]:
        """Return a lazy iterator over the records of `stream`, after stream maps. It advances `state`.

        Raises:
            RestError: If there is no such stream, or during iteration if the stream fails.
        """
        output_stream = self._resolve_output_stream(stream, self.mapper)
        return self._iter_stream(output_stream, RecordQueue(output_stream.name), self.mapper)

    def iter_batches(self, stream: str) -> Generator[pa.RecordBatch]:
        """Like `iter_records`, but yield Arrow record batches, with the column types of `--export`."""
        require_extra("parquet", "pyarrow", "iter_batches")
        output_stream = self._resolve_output_stream(stream, self.mapper)
        return self._iter_stream(output_stream, TableQueue(output_stream.name, self.flattening_separator), self.mapper)

    @property
    @override
    def state(self) -> TapState:
        """The state for the next run. It covers no record that an iterator's consumer has not finished."""
        if self._state_snapshot is None:
            self._state_snapshot = cast(TapState, self.state_store.to_builtins())
        return self._state_snapshot

    @override
    def load_state(self, state: dict[str, Any]) -> None:
        """Replace the state of each stream in the `bookmarks` of `state`."""
        validate_state(state)
        for stream_name, stream_state in state.get("bookmarks", {}).items():
            self.state_store.set_stream_state(stream_name, stream_state)
            self._state_snapshot = None

    @override
    def close(self) -> None:
        """Stop the unfinished iterators, and release their threads, connections and locks."""
        for read in self._active_reads.copy():
            read.stop()
            self._join_on_close(read.threads)
        super().close()

    @cached_property
    def resolved_streams(self) -> dict[str, ResolvedStream]:
        """The streams by name. With `protocol: odata`, the first access fetches the service's metadata."""
        overrides = self._catalog_overrides or {}
        if self.validated_config.protocol:
            return resolve_odata_streams(self.validated_config, self.client, overrides)
        configs = [apply_catalog_keys(config, overrides) for config in self.validated_config.streams]
        return {config.name: ResolvedStream.from_config(config) for config in configs}

    @cached_property
    def stream_configs(self) -> dict[str, StreamConfig]:
        """The config of each stream by name, including hidden streams."""
        return {name: stream.config for name, stream in self.resolved_streams.items()}

    @cached_property
    def stream_definitions(self) -> dict[str, StreamDefinition]:
        """The streams of the catalog, sorted by name: those that are not hidden, and the dead-letter streams."""
        configs = [config for config in self.stream_configs.values() if not config.hidden]
        for config in self.stream_configs.values():
            if config.on_error == "redirect":
                configs.append(build_error_stream_config(config.name))
        configs.sort(key=lambda config: config.name)
        return {config.name: self.create_stream_definition(config) for config in configs}

    @property
    def selected_stream_names(self) -> list[str]:
        """The names of the streams that the catalog and `stream_patterns` select, without the dead-letter streams."""
        visible_names = [name for name in self.stream_definitions if name in self.stream_configs]
        selected_names = [name for name in visible_names if self.stream_definitions[name].catalog_overrides.is_selected]
        if not self._stream_patterns:
            return selected_names
        return filter_stream_names(self._stream_patterns, selected_names, visible_names)

    @property
    def flattening_separator(self) -> str | None:
        """The separator in the names of flattened columns, or None if flattening is disabled."""
        options = self.mapper.flattening_options
        return options.separator if options and options.enabled else None

    def create_stream_definition(self, config: StreamConfig) -> StreamDefinition:
        """Combine a stream's config with its catalog entry and with the key columns that its ancestors add."""
        factory = StreamDefinitionFactory(
            self.validated_config,
            self.mapper,
            self.state_store,
            self.stream_configs,
            self._catalog_overrides,
            self.flattening_separator,
        )
        return factory.create_definition(config)

    @override
    def discover_streams(self) -> Sequence[RestStream]:
        """Create the SDK's stream objects, each with its own subclass, because the SDK finds parents by class."""
        with translate_errors():
            stream_names = list(self.stream_definitions)
        classes: dict[str, type[RestStream]] = {name: type("RestStream", (RestStream,), {}) for name in stream_names}
        for name, definition in self.stream_definitions.items():
            _, *ancestors = iter_stream_and_ancestors(definition.config, self.stream_configs)
            visible_ancestor_classes = (classes[ancestor.name] for ancestor in ancestors if not ancestor.hidden)
            classes[name].parent_stream_type = next(visible_ancestor_classes, None)

        return [
            classes[name](self, definition, sync=self._sync_for_sdk, iter_records=self._iter_unmapped_records)
            for name, definition in self.stream_definitions.items()
        ]

    @override
    def run_discovery(self) -> str:
        """Infer the schemas, then write the catalog to stdout and return it."""
        with translate_errors():
            self.infer_schemas()
        return super().run_discovery()

    def infer_schemas(self) -> None:
        """Sample each stream that has no `schema` setting, and store its inferred schema.

        A stream that the API denies with a 4xx status does not prevent discovery of the others.

        Raises:
            RestError: If every sampled stream failed, or if a stream failed for another reason before its first
                record. Such a failure may be transient, and the sync would then emit fields that are not in the
                catalog, and that therefore cannot be deselected.
        """
        definitions = self.stream_definitions
        sampled_names = {name for name, definition in definitions.items() if not definition.config.schema_}

        def create_emitter(name: str) -> StreamEmitter:
            return definitions[name].create_emitter(writer=None)

        def store_schema(emitter: StreamEmitter) -> None:
            definitions[emitter.name].store_inferred_schema(emitter)

        engine = SyncEngine(
            self.client,
            self.validated_config,
            self.resolved_streams,
            EmitterFactory(sampled_names, create_emitter),
            on_stream_finished=store_schema,
        )
        failures = engine.run()
        if not failures:
            return

        record_counts = engine.get_record_counts()
        is_recoverable = all(is_client_error(error) or record_counts.get(name) for name, error in failures.items())
        if not is_recoverable or sampled_names.issubset(failures):
            raise _build_sync_error(failures)

    def sync_streams(self, stream_names: Collection[str], max_records: int | None = None) -> None:
        """Write the Singer messages of some streams to stdout.

        Args:
            stream_names: The streams to sync.
            max_records: The maximum number of records per stream. With a limit, the state is neither used nor emitted.

        Raises:
            RestError: After all streams have finished, if any of them failed.
        """

        def create_emitter(name: str) -> StreamEmitter:
            return self.stream_definitions[name].create_emitter(self.writer, max_records)

        error_stream_names = self.stream_definitions.keys() - self.stream_configs.keys()
        emitted_names = dict.fromkeys([*stream_names, *error_stream_names])  # An ordered set.

        state_store = None if max_records else self.state_store
        if state_store and self.validated_config.batch_config:
            self.writer.enable_batch_files(self.validated_config.batch_config, self.flattening_separator)
            state_store.min_emit_interval_seconds = _BATCH_STATE_INTERVAL_SECONDS

        if state_store and self.validated_config.emit_activate_version_messages:
            self.writer.enable_versions(int(get_current_time().timestamp() * 1000))

        emitter_factory = EmitterFactory(emitted_names, create_emitter)
        engine = self._create_engine(stream_names, emitter_factory, state_store, self.writer)

        self.writer.pipe_timer = self.statistics.pipe_timer
        with (
            self.statistics.track_counts(engine.get_stream_counts),
            # Records that are written to the terminal would corrupt a live display.
            self.show_progress(engine.get_stream_counts, live=not self.writer.is_terminal),
        ):
            failures = engine.run()
            self.statistics.stream_errors.update(failures)
            self.writer.finish_run(failures)
            if failures:
                raise _build_sync_error(failures)

    def _sync_for_sdk(self, stream_names: Collection[str], max_records: int | None) -> None:
        """Sync streams for the SDK's `Stream.sync`, and update the SDK's copy of the state."""
        try:
            with translate_errors():
                self.sync_streams(stream_names, max_records)
        finally:
            self.state.update(cast(TapState, self.state_store.to_builtins()))
        if max_records:  # A dry run advances no bookmark, but the SDK's standard tests expect a STATE message.
            self.state_store.emit_state(force=True)

    def _iter_unmapped_records(self, stream_name: str) -> Iterator[Record]:
        """Iterate for the SDK's `Stream.get_records`, which applies no stream maps and advances no bookmark."""
        mapper = PluginMapper({}, self.logger)
        stream = self._resolve_output_stream(stream_name, mapper)._replace(owns_state=False)
        return self._iter_stream(stream, RecordQueue(stream.name), mapper)

    def _resolve_output_stream(self, name: str, mapper: PluginMapper) -> OutputStream:
        self._raise_if_closed()
        with translate_errors():
            visible_names = [name for name in self.stream_definitions if name in self.stream_configs]
        if name in self.stream_definitions and name not in visible_names:
            raise RestError(f"`{name}` is a dead-letter stream: it has records only during a sync of its source")
        return resolve_output_stream(name, visible_names, mapper)

    def _iter_stream[T](self, stream: OutputStream, queue: PageQueue[Any, T], mapper: PluginMapper) -> Generator[T]:
        """Sync `stream` against a copy of the state, and store each change once the consumer has passed it."""
        self._raise_if_closed()

        def create_emitter(name: str) -> StreamEmitter:
            return replace(self.stream_definitions[name], mapper=mapper).create_emitter(queue)

        def store_states(stream_states: StreamStates) -> None:
            if stream.owns_state:
                self.load_state({"bookmarks": loads(dumps(stream_states))})

        state_copy = StateStore(self.state_store.to_dict(), queue.write_message)
        state_copy.min_emit_interval_seconds = 0
        emitter_factory = EmitterFactory(stream.source_names, create_emitter)
        engine = self._create_engine(stream.source_names, emitter_factory, state_copy, queue)
        read = StreamRead(engine, queue, self.statistics, store_states)
        self._active_reads.add(read)
        try:
            yield from read.iter_items()
        finally:
            self._active_reads.discard(read)
            self._join_on_close(read.threads)

    def _create_engine(
        self,
        stream_names: Collection[str],
        emitter_factory: EmitterFactory,
        state_store: StateStore | None,
        writer: MessageWriter,
    ) -> SyncEngine:
        definitions = self.stream_definitions
        validate_tombstone_keys(stream_names, definitions, self.mapper)
        if writer.needs_snapshots:
            writer.shared_aliases = find_shared_aliases(definitions, self.mapper)
        return SyncEngine(
            self.client,
            self.validated_config,
            self.resolved_streams,
            emitter_factory,
            state_store,
            self._raw_variables,
            full_table_streams={name for name in stream_names if definitions[name].catalog_overrides.is_full_table},
            flush_output=writer.flush,
        )


def _build_sync_error(failures: Mapping[str, RestError]) -> RestError:
    stream_names = ", ".join(list(failures)[:_MAX_STREAM_NAMES_IN_ERROR])
    return RestError(f"Sync failed for {pluralize(len(failures), 'stream')}: {stream_names}")
