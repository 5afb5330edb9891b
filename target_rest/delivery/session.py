"""One run's use of the sync store: its streams, its commits, and the record of how the run ended."""

import time
import uuid
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from rest_core.errors import RestError
from rest_core.helpers.json import compute_fingerprint, dumps
from rest_core.http.client import HttpClient
from rest_core.sync_store.entries import Entries
from rest_core.sync_store.errors import ScopeLockedError, SyncStoreError
from rest_core.sync_store.store import SyncStore, open_sync_store
from rest_core.sync_store.target_tables import RUNS
from target_rest.config import RouteConfig, TargetConfig
from target_rest.delivery.attempts import EarlyIntentLimiter
from target_rest.delivery.buffer import BufferedTable, WriteBuffer
from target_rest.delivery.sinks import SinkContext
from target_rest.delivery.streams import StoredStream, TrackedStream
from target_rest.delivery.traits import RouteTraitsCache
from target_rest.globs import GlobIndex
from target_rest.records import InputStream
from target_rest.store_validation import find_store_setting
from target_rest.write_task import WriteTask

STORE_COMMAND = "target"
_NO_SCOPE_ID = 0
# The outcome of a write is committed with the next intent, or else after this long.
_COMMIT_INTERVAL_SECONDS = 0.1
_VERSION_INTERVAL_SECONDS = 1.0


class StoreSession:
    """The open store of one run. A dry run and an offline replay only read it.

    Args:
        config: The target's settings, which must have `sync_store`.
        client: The HTTP client.
        resend_unknown: Whether to send writes that may duplicate an earlier one.
        counts_as_run: Whether `--delete-missing` may use this run, unless its input is an errors file.
        store: An open store to use instead of `sync_store`, even in a dry run.

    Attributes:
        streams: The streams that this run has locked, by name.
        traits: The traits of each route.
        sink_context: What the sinks share.
        record_version: The `version` of the RECORD messages that are being handled.
        announced_version: The version of an ACTIVATE_VERSION that preceded the first record of their input stream.
    """

    def __init__(
        self,
        config: TargetConfig,
        client: HttpClient,
        *,
        resend_unknown: bool,
        counts_as_run: bool,
        store: SyncStore | None = None,
    ) -> None:
        assert config.sync_store
        is_read_only = store is None and (config.dry_run or client.is_offline)
        self.streams: dict[str, TrackedStream] = {}
        self.traits = RouteTraitsCache()
        self.record_version: str | None = None
        self.announced_version: str | None = None
        self._config = config
        self._api_id = config.api_id or _compute_api_id(config, client.base_url)
        self._route_index = GlobIndex(route_config.name for route_config in config.streams)
        self._tracked_flags: dict[InputStream, bool] = {}
        self._parent_streams: dict[str, StoredStream] = {}
        self._counts_as_run = counts_as_run and not is_read_only
        self._has_replayed_input = False
        self._run_id = uuid.uuid4().hex
        self._has_started_run = False
        self._next_version_time = 0.0

        self._store = store or open_sync_store(config.sync_store, read_only=is_read_only)
        self._buffer = WriteBuffer(self._store)
        self._runs = BufferedTable(self._buffer, open_runs(self._store))
        self.sink_context = SinkContext(
            self._buffer, EarlyIntentLimiter(client.concurrency), self.traits, resend_unknown
        )

    def list_route_configs(self, stream_name: str) -> list[RouteConfig]:
        """Return the routes that can send a record of the stream."""
        route_configs = []
        for index in self._route_index.find_matching_indexes(stream_name):
            route_config = self._config.streams[index]
            if route_config.skip is not True:
                route_configs.append(route_config)
            if not route_config.when:
                break
        return route_configs

    def is_tracked(self, stream: InputStream) -> bool:
        """Return whether the records of `stream` have entries.

        Raises:
            RestError: If they need entries, and the stream has no primary keys.
        """
        if stream not in self._tracked_flags:
            route_configs = self.list_route_configs(stream.name)
            needs_keys = any(item.changed_only or find_store_setting(item.dump_user_config()) for item in route_configs)
            if needs_keys and not stream.primary_keys:
                raise RestError(
                    f"Stream '{stream.name}' has no primary keys, which `sync_store` requires: its SCHEMA has no "
                    "`key_properties`. Set `primary_keys` on its route, such as `primary_keys: [id]`, or set "
                    "`changed_only: false` to send every record without tracking it"
                )
            self._tracked_flags[stream] = bool(route_configs and stream.primary_keys)
        return self._tracked_flags[stream]

    def open_stream(self, name: str) -> TrackedStream:
        """Lock the entries of a stream, unless this run already has.

        Raises:
            SyncStoreError: If another process has locked them, or they belong to another API.
        """
        if name not in self.streams:
            scope = self._store.open_scope(STORE_COMMAND, name)
            self.streams[name] = TrackedStream(name, scope, self._buffer, self._api_id)
        return self.streams[name]

    def list_stream_names(self) -> list[str]:
        """Return the names of all streams in the store."""
        return [name for name, _ in self._store.list_scopes(STORE_COMMAND)]

    def fetch_values(self, stream_name: str, keys: list[bytes]) -> Mapping[bytes, Mapping[str, Any]]:
        """Return the stored values of some keys of any stream."""
        if stream_name in self.streams:
            return self.streams[stream_name].fetch_values(keys)
        if stream_name not in self._parent_streams:
            scope = self._store.open_scope(STORE_COMMAND, stream_name, lock=False)
            self._parent_streams[stream_name] = StoredStream(stream_name, scope, self._buffer, self._api_id)
        return self._parent_streams[stream_name].fetch_values(keys)

    def observe_schema(self, stream: InputStream) -> None:
        """Lock the entries of a stream that will be tracked, and note what its SCHEMA shows."""
        self._has_replayed_input |= stream.is_replay
        if stream.primary_keys and self.list_route_configs(stream.name):
            snapshot = self.open_stream(stream.name).snapshot
            snapshot.is_incremental |= stream.is_incremental
            snapshot.is_replay |= stream.is_replay

    def observe_records(self, stream: InputStream) -> None:
        """Note that records of a tracked stream have arrived. The first that is not replayed starts the run."""
        snapshot = self.open_stream(stream.name).snapshot
        snapshot.is_incremental |= stream.is_incremental
        snapshot.is_replay |= stream.is_replay
        snapshot.observe_records(self.record_version, self.announced_version)
        self._has_replayed_input |= stream.is_replay
        if self._counts_as_run and not self._has_started_run and not stream.is_replay:
            self._has_started_run = True
            self._stage_run(has_succeeded=False)
            self._buffer.commit()

    def get_last_run(self, route_name: str) -> tuple[str, bool] | None:
        """Return the ID of the last run that had a route of this name and whether it succeeded, or None."""
        row = self._runs.fetch_rows([dumps(route_name)]).get(dumps(route_name))
        return (row[1].decode(), bool(row[2])) if row else None

    def complete_task(self, task: WriteTask) -> None:
        """Let later records of the keys of `task` be routed."""
        for record in task.records:
            if record.delivery:
                self.streams[task.stream.name].busy_keys.discard(record.delivery.entry.key)
                record.delivery = None  # This breaks a reference cycle.

    def confirm_deletes(self) -> None:
        """Store the DELETE requests that got a generic 404, after other responses have shown that their paths exist."""
        for stream_name, delivery in self.sink_context.unconfirmed_deletes:
            self.streams[stream_name].confirm_pending_delete(delivery)
        self.sink_context.unconfirmed_deletes.clear()

    def stage_versions_if_due(self) -> None:
        """Store the keys of each stream's version at intervals, in case the process is killed."""
        if time.monotonic() >= self._next_version_time:
            self._next_version_time = time.monotonic() + _VERSION_INTERVAL_SECONDS
            self._stage_versions()

    def commit_if_due(self) -> None:
        """Commit the outcomes of the writes so far, unless there was a commit recently."""
        self.stage_versions_if_due()
        if time.monotonic() >= self._buffer.last_commit_time + _COMMIT_INTERVAL_SECONDS:
            self._buffer.commit()

    def commit(self) -> None:
        """Make everything durable that a STATE can cover."""
        self._stage_versions()
        self._buffer.commit()

    def close(self, error: BaseException | None) -> None:
        """Commit, record whether the run has succeeded, and release the locks.

        Raises:
            SyncStoreError: If the commit fails, unless `error` has already stopped the run.
        """
        try:
            is_replay = self._has_replayed_input and not self._has_started_run
            if self._counts_as_run and not is_replay and not isinstance(error, ScopeLockedError):
                self._stage_run(has_succeeded=error is None)
            self.commit()
        except SyncStoreError:
            if error is None:
                raise
        finally:
            self._store.close()

    def _stage_versions(self) -> None:
        for stream in self.streams.values():
            stream.snapshot.stage_version()

    def _stage_run(self, *, has_succeeded: bool) -> None:
        for route_name in {route.name for route in self._config.streams if route.skip is not True}:
            self._runs.stage_row((dumps(route_name), self._run_id.encode(), int(has_succeeded)))
        for stream in self.streams.values():
            if has_succeeded and not stream.snapshot.is_replay:
                stream.snapshot.stage_run(self._run_id)


def open_runs(store: SyncStore) -> Entries:
    """Return the rows that describe the last run of each route name."""
    return Entries(store.database, RUNS, _NO_SCOPE_ID, table_exists=store.ensure_table(RUNS))


def _compute_api_id(config: TargetConfig, rendered_base_url: str) -> str:
    """Hash the API's address, without its credentials. If it comes from a login, the login's address counts too."""
    if not rendered_base_url:
        return compute_fingerprint([config.base_url, getattr(config.auth, "token_url", None)])
    url = urlsplit(rendered_base_url)
    return compute_fingerprint([url.netloc.rpartition("@")[2].lower(), url.path.rstrip("/")])
