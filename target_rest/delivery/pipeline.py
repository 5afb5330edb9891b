"""The stages that a run with `sync_store` adds to the pipeline."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from rest_core.helpers.json import loads
from rest_core.helpers.text import to_text
from rest_core.http.client import HttpClient
from rest_core.sync_store.store import SyncStore
from target_rest.config import TargetConfig
from target_rest.delivery.deletion import Deletion, plan_activated_deletions, plan_last_run_deletions
from target_rest.delivery.enqueuer import TrackingEnqueuer
from target_rest.delivery.session import StoreSession
from target_rest.delivery.sinks import TrackingDryRunSink, TrackingSink
from target_rest.dispatcher import Dispatcher
from target_rest.reader import RecordChunk
from target_rest.records import InputStream
from target_rest.reporting import RunReporter
from target_rest.request_renderer import RequestRenderer
from target_rest.router import RouteFactory


class StoreStages:
    """Opens the store, and connects it to the dispatcher and the input. It is a `SnapshotObserver`.

    `store` replaces the configured store, and `create_sink` replaces the `TrackingSink` class.

    Attributes:
        enqueuer: The enqueuer for the records of the input.
    """

    def __init__(
        self,
        config: TargetConfig,
        client: HttpClient,
        renderer: RequestRenderer,
        dispatcher: Dispatcher,
        reporter: RunReporter,
        create_route: RouteFactory,
        *,
        resend_unknown: bool,
        counts_as_run: bool,
        store: SyncStore | None = None,
        create_sink: Callable[..., TrackingSink] | None = None,
    ) -> None:
        self._config = config
        self._dispatcher = dispatcher
        self._source_names: set[str] = set()  # The input streams that have had a record.
        self._seen_versions: set[tuple[str, str]] = set()
        self._announced_versions: dict[str, str] = {}  # By input stream.
        self._session = StoreSession(
            config, client, resend_unknown=resend_unknown, counts_as_run=counts_as_run, store=store
        )
        if create_sink is None:
            create_sink = TrackingDryRunSink if config.dry_run else TrackingSink
        sink_context = self._session.sink_context
        extra_worker_count = 0 if config.dry_run else sink_context.early_intents.max_count
        dispatcher.track_writes(self._session, partial(create_sink, sink_context, client, renderer), extra_worker_count)
        self.enqueuer = TrackingEnqueuer(
            config, renderer.base_context, dispatcher, reporter, create_route, self._session
        )

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        """Record how the run ended, and close the store."""
        self.enqueuer.close()
        self._session.close(error)

    def observe_schema(self, stream: InputStream) -> None:
        """Handle the SCHEMA of a stream that no stream map changes."""
        self._session.observe_schema(stream)

    def observe_chunk(self, chunk: RecordChunk) -> None:
        """Note the `version` of the records that are enqueued next."""
        self._source_names.add(chunk.stream_name)
        version = loads(chunk.last_line).get("version") if chunk.last_line else None
        self._session.record_version = None if version is None else to_text(version)
        self._session.announced_version = self._announced_versions.get(chunk.stream_name)

    def activate_version(self, source_name: str, version: object, stream_names: Sequence[str]) -> None:
        """Handle an ACTIVATE_VERSION of the input stream `source_name`, which is mapped to `stream_names`."""
        version_id = (source_name, to_text(version))
        if version is None or version_id in self._seen_versions:
            return
        self._seen_versions.add(version_id)
        if source_name not in self._source_names:
            self._announced_versions[source_name] = to_text(version)
            return
        for name in stream_names:
            if name in self._session.streams and not self._has_other_source(name, source_name):
                self._session.streams[name].snapshot.activate_version(to_text(version))

    def delete_after_input(self) -> None:
        """Delete the keys that the activated versions lack. Call it when all records of the input are complete."""
        self._session.confirm_deletes()
        self._session.commit()
        self._delete_keys(plan_activated_deletions(self._session))

    def delete_after_last_run(self) -> None:
        """Delete the keys that the last run lacked."""
        self.enqueuer.enqueue_deferred_records(self._dispatcher.wait_for_capacity)
        self._delete_keys(plan_last_run_deletions(self._config, self._session))

    def _has_other_source(self, stream_name: str, source_name: str) -> bool:
        """Return whether stream maps may fill a stream from another input stream too, which may be incomplete."""
        stream_maps = self._config.stream_maps or {}
        other_sources = self._source_names.intersection([stream_name]).difference(stream_maps)
        for key, stream_map in stream_maps.items():
            if isinstance(stream_map, Mapping) and stream_map.get("__alias__", key) == stream_name:
                other_sources.add(stream_map.get("__source__", key))
        return bool(other_sources - {source_name})

    def _delete_keys(self, deletions: Sequence[Deletion]) -> None:
        for deletion in deletions:
            for segment in deletion.iter_segments():
                self.enqueuer.enqueue_segment(segment)
                self.enqueuer.flush_backlog(only_if_due=True)
                self._dispatcher.wait_for_capacity()
            self.enqueuer.enqueue_deferred_records(self._dispatcher.wait_for_capacity)
            self._dispatcher.drain_tasks()
            self._session.confirm_deletes()
