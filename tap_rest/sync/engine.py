"""Runs the event loop that syncs stream trees concurrently, and emits the STATE messages.

Only the event loop's thread writes output or modifies state, so neither needs a lock.
"""

import asyncio
import gc
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from rest_core.errors import RestError
from rest_core.helpers.datetimes import get_current_time
from rest_core.http.client import HttpClient
from rest_core.http.errors import clear_traceback
from rest_core.signals import run_interruptible
from tap_rest.config import TapConfig
from tap_rest.config.dependencies import get_tree_dependencies
from tap_rest.output.emitter import StreamEmitter
from tap_rest.partitions.context import ShardFilter
from tap_rest.partitions.sql_staging import SqlStagingDatabase
from tap_rest.state.store import StateStore, StateTransaction
from tap_rest.sync.components import ResolvedStream
from tap_rest.sync.planning import EmitterFactory, StreamTreePlan, plan_stream_trees, run_in_dependency_order
from tap_rest.sync.runtime import PageObserver, SyncContext
from tap_rest.sync.scheduler import RequestScheduler
from tap_rest.sync.state_binding import bind_state
from tap_rest.sync.stream_tree import StreamTreeSync
lazy from rest_core.sync_store.store import open_sync_store
lazy from tap_rest.sync.delete_detection import TreeDeleteDetector

POLL_INTERVAL_SECONDS = 0.1
EXIT_TIMEOUT_SECONDS = 5  # After a signal, in case a write to standard output is blocked.
MIN_TREES_PER_GARBAGE_COLLECTION = 32
MAX_GARBAGE_COLLECTION_COUNT = 32


@dataclass
class SyncEngine:
    """Syncs or samples a set of streams, once.

    Each stream tree is built when it starts and released when it ends, so that
    memory use does not grow with the number of streams.

    Attributes:
        client: The HTTP client that all streams share.
        config: The top-level settings.
        streams: All streams by name, including those that are not selected.
        emitter_factory: Determines which streams write records.
        state_store: The state. With None, the engine only samples: it ignores
            bookmarks and shards, and stops when each emitter reaches its record limit.
        raw_variables: The unrendered `variables` setting, for the query fingerprints.
        full_table_streams: The streams for which the catalog disables incremental replication.
        flush_output: Writes the messages that are buffered in the message writer.
        on_stream_finished: Called with each emitter after its stream tree ends.
        on_page: Called with each fetched page. It may raise `StopSampling`.
    """

    client: HttpClient
    config: TapConfig
    streams: Mapping[str, ResolvedStream]
    emitter_factory: EmitterFactory
    state_store: StateStore | None = None
    raw_variables: Mapping[str, Any] = field(default_factory=dict)
    full_table_streams: set[str] = field(default_factory=set)
    flush_output: Callable[[], None] = lambda: None
    on_stream_finished: Callable[[StreamEmitter], None] = lambda _: None
    on_page: PageObserver | None = None

    def __post_init__(self) -> None:
        self.worker_threads: list[threading.Thread] = []
        self._stream_configs = {name: stream.config for name, stream in self.streams.items()}
        self._record_counts = {name: 0 for name in self.emitter_factory.stream_names if name in self.streams}
        self._errors_by_stream: dict[str, RestError] = {}
        self._active_trees: list[StreamTreeSync] = []
        self._delete_detectors: dict[StreamTreePlan, TreeDeleteDetector] = {}
        self._resources = ExitStack()
        self._finished_tree_count = 0
        self._interrupt_reason: BaseException | None = None

    def run(self) -> dict[str, RestError]:
        """Sync the streams, and emit a final STATE message however the run ends.

        Returns:
            The error of each stream that failed, in config order, with each parent before its children.
        """
        plans = run_interruptible(self._run_event_loop, self.interrupt, exit_timeout=EXIT_TIMEOUT_SECONDS)
        stream_names = [stream.config.name for plan in plans for stream in plan.streams]
        return {name: self._errors_by_stream[name] for name in stream_names if name in self._errors_by_stream}

    def interrupt(self, reason: BaseException) -> None:
        """Make `run` emit a STATE and raise `reason`. A signal handler or any thread may call this."""
        self._interrupt_reason = reason

    def get_record_counts(self) -> dict[str, int]:
        """Return the number of records that each stream has emitted so far. Any thread may call this."""
        record_counts = self._record_counts.copy()
        for tree in self._active_trees.copy():
            for emitter in tree.emitters:
                record_counts[emitter.name] = emitter.record_count
        return record_counts

    def get_stream_counts(self) -> dict[str, dict[str, int]]:
        """Return `get_record_counts` as the counters of the progress display and the summary."""
        return {name: {"records": count} for name, count in self.get_record_counts().items()}

    def _run_event_loop(self) -> list[StreamTreePlan]:
        staging_database = SqlStagingDatabase()
        try:
            return asyncio.run(self._sync_all_trees(staging_database))
        finally:
            staging_database.close()
            self._resources.close()
            self.flush_output()
            self._emit_state(force=True)

    async def _sync_all_trees(self, staging_database: SqlStagingDatabase) -> list[StreamTreePlan]:
        is_sampling = self.state_store is None
        scheduler = RequestScheduler(self.client, is_sampling=is_sampling)
        self.worker_threads = scheduler.worker_threads
        shard_filter = ShardFilter(None if is_sampling else self.config.shard)
        sync_context = SyncContext(
            self.config, scheduler, staging_database, shard_filter, get_current_time(), self.on_page
        )

        plans = plan_stream_trees(sync_context, self.streams, self.emitter_factory)
        self._create_delete_detectors(plans)
        dependencies = get_tree_dependencies(self._stream_configs)
        sync_coroutine = run_in_dependency_order(plans, dependencies, scheduler.get_slot_count, self._sync_tree)
        try:
            await self._supervise_task(asyncio.create_task(sync_coroutine))
        finally:
            # The remaining tasks usually fail for the same reason, and asyncio would log each of them.
            asyncio.get_running_loop().set_exception_handler(lambda *_: None)
            scheduler.shutdown()
        return plans

    def _create_delete_detectors(self, plans: list[StreamTreePlan]) -> None:
        """Open the sync store if a stream needs it, so that a faulty store fails the run before any record."""
        delete_plans = [plan for plan in plans if plan.delete_stream_names]
        if not self.state_store or not delete_plans:
            return
        assert self.config.sync_store
        store = self._resources.enter_context(open_sync_store(self.config.sync_store))
        for plan in delete_plans:
            self._delete_detectors[plan] = TreeDeleteDetector(plan, store, self.state_store, self.raw_variables)

    async def _supervise_task(self, sync_task: asyncio.Task[None]) -> None:
        """Wait for `sync_task`, and periodically check for an interrupt, flush the output and emit state."""
        while not sync_task.done():
            await asyncio.wait([sync_task], timeout=POLL_INTERVAL_SECONDS)
            if self._interrupt_reason is not None:
                sync_task.cancel()
                sync_task.add_done_callback(_discard_exception)
                raise self._interrupt_reason
            self.flush_output()
            if self.state_store and self.state_store.is_emit_due:
                self._emit_state()
        sync_task.result()

    async def _sync_tree(self, plan: StreamTreePlan) -> None:
        root = plan.build_runtime()
        transaction = None
        if self.state_store:
            transaction = StateTransaction(self.state_store)
            bind_state(root, transaction, self.raw_variables, self.full_table_streams)

        tree = StreamTreeSync(root, transaction)
        self._active_trees.append(tree)
        await tree.run(self._stream_configs, self._delete_detectors.pop(plan, None))
        self._finish_tree(tree)

    def _finish_tree(self, tree: StreamTreeSync) -> None:
        """Store the state, errors and record counts of `tree`, and release it."""
        tree.commit_state()
        for stream in tree.streams:
            if stream.error:
                self._errors_by_stream[stream.name] = clear_traceback(stream.error)
        for emitter in tree.emitters:
            self._record_counts[emitter.name] = emitter.record_count
            self.on_stream_finished(emitter)
        self._active_trees.remove(tree)

        # Each emitter generates validator classes, and only the cyclic garbage collector can free a class.
        self._finished_tree_count += 1
        collection_interval = max(MIN_TREES_PER_GARBAGE_COLLECTION, len(self.streams) // MAX_GARBAGE_COLLECTION_COUNT)
        if self._finished_tree_count % collection_interval == 0:
            gc.collect()

    def _emit_state(self, *, force: bool = False) -> None:
        if not self.state_store:
            return
        for tree in self._active_trees:
            tree.commit_state()
        self.state_store.emit_state(force=force)


def _discard_exception(task: asyncio.Task[None]) -> None:
    """Retrieve the exception of `task`, so that asyncio does not log it as unhandled."""
    if not task.cancelled():
        task.exception()
