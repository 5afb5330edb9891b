"""Runs `detect_deletes`: opens the sync store, chooses the full reads, and compares the keys after each tree."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from rest_core.errors import ConfigError, RestError
from rest_core.sync_store.delete_limit import describe_exceeded_limit, exceeds_delete_limit
from rest_core.sync_store.keys import decode_key
from rest_core.sync_store.store import SyncStore
from rest_core.sync_store.tap_entries import TapKeyStore
from rest_core.templates.template import uses_variable
from tap_rest.config.dependencies import iter_stream_and_ancestors
from tap_rest.config.stream import StreamConfig
from tap_rest.deletes.comparison import (
    SECOND_READ_REASON,
    MissingKeys,
    apply_second_read,
    find_missing_keys,
    iter_pending_tombstones,
    store_tombstones,
)
from tap_rest.deletes.key_reader import KeyReader, Origin
from tap_rest.deletes.key_sets import compute_key_set
from tap_rest.deletes.progress import DeleteProgress, is_full_read_due, load_progress
from tap_rest.deletes.tracker import KeyTracker
from tap_rest.partitions.context import ContextColumns
from tap_rest.state.store import StateStore, StateTransaction
from tap_rest.sync.planning import StreamTreePlan
from tap_rest.sync.read_status import ReadGap
from tap_rest.sync.runtime import StreamRuntime
from tap_rest.sync.second_read import read_keys_again

logger = logging.getLogger("tap-rest")

_FAILED_CHILD_REASON = "a child stream failed, so not every key was read"
# After these, a bookmark has passed a parent whose children another read could compare.
_TRANSIENT_REASONS = frozenset({ReadGap.PAGES_SHIFTED.value, SECOND_READ_REASON})


@dataclass(eq=False)
class TrackedStream:
    """A stream that has `detect_deletes`, or an ancestor of one, whose keys show which parents were deleted.

    Attributes:
        progress: The progress in the input state, or None if the stream emits no tombstones in this run.
        path: The tracked root and each descendant down to this stream.
    """

    store: TapKeyStore
    reader: KeyReader
    key_set: str
    progress: DeleteProgress | None
    path: list[TrackedStream]
    runtime: StreamRuntime = field(init=False)
    tracker: KeyTracker = field(init=False)

    @property
    def has_parent_bookmarks(self) -> bool:
        """Whether a bookmark can limit the stream to the changed records of an ancestor."""
        return any(member.runtime.parent_state_node for member in self.path)

    @property
    def has_bookmarks(self) -> bool:
        """Whether any bookmark can withhold records from the stream's output."""
        return self.runtime.state_node is not None or self.has_parent_bookmarks

    @property
    def is_full_read(self) -> bool:
        """Whether this run requests every record of the stream."""
        return self.runtime.reads_in_full or not self.has_bookmarks


class TreeDeleteDetector:
    """Detects the deletes of one stream tree."""

    def __init__(
        self, plan: StreamTreePlan, store: SyncStore, state_store: StateStore, raw_variables: Mapping[str, Any]
    ) -> None:
        """Lock the entries of the tree's streams, and check them against the state.

        Raises:
            ConfigError: A stream needs primary keys on its parent.
            RestError: The entries are locked or invalid, or the state belongs to another store.
        """
        self._sync_context = plan.sync_context
        self._streams: dict[str, TrackedStream] = {}
        shard_filter = plan.sync_context.shard_filter
        configs = {stream.config.name: stream.config for stream in plan.streams}
        output_names = plan.delete_stream_names
        tracked_names = {
            member.name for name in output_names for member in iter_stream_and_ancestors(configs[name], configs)
        }

        columns_by_name: dict[str | None, ContextColumns] = {}
        for stream in plan.streams:
            config = stream.config
            if config.name not in tracked_names:
                continue
            parent = self._streams.get(config.parent or "")
            columns = columns_by_name[config.name] = ContextColumns(config, columns_by_name.get(config.parent))
            reader = KeyReader(config, columns, parent.reader if parent else None)
            if parent and not parent.reader.primary_keys:
                _raise_if_for_each_uses_parent(config)
            parent_key_set = parent.key_set if parent else None
            key_set = compute_key_set(
                plan.sync_context.config, stream.original_config, reader.primary_keys, raw_variables, parent_key_set
            )
            key_store = TapKeyStore(store, config.name, shard_filter.shard_id)

            progress = None
            is_in_shard = reader.has_partitions or shard_filter.is_in_shard(config.name)
            if config.name in output_names and is_in_shard:
                stored_value = state_store.get_stream_state(config.name).get("deletes")
                progress = load_progress(stored_value, config.name, key_store, key_set)
            tracked = TrackedStream(key_store, reader, key_set, progress, path=list(parent.path) if parent else [])
            tracked.path.append(tracked)
            self._streams[config.name] = tracked

    def start_tree(self, root: StreamRuntime, transaction: StateTransaction) -> None:
        """Connect the streams to their entries, after `bind_state`. A stream that has already failed is omitted."""
        self._transaction = transaction
        for runtime in root.iter_tree():
            if runtime.name in self._streams:
                self._streams[runtime.name].runtime = runtime
        self._streams = {
            name: stream
            for name, stream in self._streams.items()
            if not any(member.runtime.error for member in stream.path)
        }
        self._choose_full_reads()
        for stream in self._streams.values():
            try:
                self._start_stream(stream)
            except RestError as error:
                stream.runtime.handle_error(error)

    async def finish_tree(self) -> None:
        """Compare the keys of each stream that has not failed, and then emit the tombstones.

        A comparison needs the deleted keys of the parent. The tombstones are emitted in the reverse order, because a
        destination with foreign keys rejects the delete of a parent that still has children.
        """
        for stream in self._streams.values():
            runtime = stream.runtime
            try:
                if not runtime.error:
                    await self._compare_keys(stream)
            except RestError as error:
                runtime.handle_error(error)
            for descendant in runtime.iter_tree():
                descendant.error = descendant.error or runtime.error
        for stream in reversed(self._streams.values()):
            try:
                if not stream.runtime.error:
                    self._finish_stream(stream)
            except RestError as error:
                stream.runtime.handle_error(error)
        self._streams = {}

    def _choose_full_reads(self) -> None:
        """Ignore the bookmarks of each stream that is due, of its ancestors, and of their child tables."""
        now = self._sync_context.started_at.timestamp()
        for stream in self._streams.values():
            settings = stream.runtime.config.detect_deletes
            if not stream.progress or not settings or not stream.has_bookmarks:
                continue
            is_child = stream.has_parent_bookmarks
            metadata = stream.store.metadata
            if is_full_read_due(stream.progress, metadata, every_seconds=settings.every, now=now, is_child=is_child):
                for member in stream.path:
                    member.runtime.reads_in_full = True
        for stream in self._streams.values():
            if stream.runtime.config.uses_parent_response and stream.path[-2].runtime.reads_in_full:
                stream.runtime.reads_in_full = True  # This costs no request.

    def _start_stream(self, stream: TrackedStream) -> None:
        runtime = stream.runtime
        progress = stream.progress
        if progress and stream.store.metadata.key_set not in ("", stream.key_set):
            runtime.warn_once(
                "The query has changed, so `detect_deletes` starts a new set of keys and deletes nothing."
            )
        stream.store.start_run(stream.key_set, is_full_read=progress is not None and stream.is_full_read)
        stream.tracker = KeyTracker(
            stream.reader,
            stream.store,
            delivered_run=progress.record_run if progress else 0,
            has_removals=runtime.config.uses_delta_link,
            stores_checksums=any(member.runtime.config.is_incremental for member in stream.path),
        )
        runtime.read_log = stream.tracker
        if progress:
            runtime.emits_tombstones = True
            self._save_progress(stream, replace(progress, is_unfinished=True))

    async def _compare_keys(self, stream: TrackedStream) -> None:
        runtime = stream.runtime
        tracker = stream.tracker
        if tracker.secret_key_count:
            logger.warning(
                "%s: Deletes are not detected for %d records whose keys contain a credential, which is never stored.",
                runtime.name,
                tracker.secret_key_count,
            )

        is_comparable = self._is_comparable(stream)
        if is_comparable:
            missing_keys = await self._find_confirmed_keys(stream)
            if runtime.error:
                return
            _raise_if_limit_exceeded(stream, missing_keys.count)
            store_tombstones(missing_keys, stream.store, int(self._sync_context.started_at.timestamp()))
        _warn_if_incomplete(stream)

    def _finish_stream(self, stream: TrackedStream) -> None:
        if progress := stream.progress:
            if None not in stream.tracker.incomplete_parents:
                _emit_tombstones(stream, progress.tombstone_run)
                progress = replace(progress, tombstone_run=stream.store.metadata.run)
            self._save_progress(stream, self._advance_progress(stream, progress))

    def _is_comparable(self, stream: TrackedStream) -> bool:
        """Return whether any key can be deleted. A key that can move between parents needs all of them complete."""
        tracker = stream.tracker
        if _depends_on_failed_child(stream.runtime):
            tracker.incomplete_parents.setdefault(None, _FAILED_CHILD_REASON)
        if stream.reader.has_global_keys:
            for member in stream.path:
                for reason in list(member.tracker.incomplete_parents.values())[:1]:
                    tracker.incomplete_parents.setdefault(None, reason)
        if stream.reader.origin is Origin.ALL_PARENTS and _may_be_filtered_by_bookmarks(stream):
            return False
        return None not in tracker.incomplete_parents

    async def _find_confirmed_keys(self, stream: TrackedStream) -> MissingKeys:
        tracker = stream.tracker
        owner = stream.reader.owner
        missing_keys = find_missing_keys(tracker, self._streams[owner.stream_name].store if owner else None)
        if not missing_keys.count:
            return missing_keys

        may_have_moved = _may_have_moved(stream)
        if may_have_moved or missing_keys.unconfirmed_parents:
            logger.info("%s: Reading again to confirm the missing keys: %d.", stream.runtime.name, missing_keys.count)
            parent_keys = None if may_have_moved else missing_keys.unconfirmed_parents
            second_read = await read_keys_again([member.runtime for member in stream.path], parent_keys)
            apply_second_read(missing_keys, tracker, second_read)
        return missing_keys

    def _advance_progress(self, stream: TrackedStream, progress: DeleteProgress) -> DeleteProgress:
        """Return the progress after a comparison. A full read stays due until one is complete."""
        reasons = stream.tracker.incomplete_parents.values()
        progress = replace(progress, is_unfinished=not _TRANSIENT_REASONS.isdisjoint(reasons))
        if any(None in member.tracker.incomplete_parents for member in stream.path):
            return progress
        progress = replace(progress, record_run=stream.store.metadata.run)
        if stream.is_full_read:
            progress = replace(progress, full_read_at=int(self._sync_context.started_at.timestamp()))
        return progress

    def _save_progress(self, stream: TrackedStream, progress: DeleteProgress) -> None:
        self._transaction.get_stream_node(stream.runtime.name).write_fields(deletes=progress.to_state())


def _depends_on_failed_child(runtime: StreamRuntime) -> bool:
    """Return whether the keys that a bookmark withholds were to be logged by the consumer of a child that failed."""
    has_own_bookmark = runtime.state_node or runtime.parent_state_node
    if runtime.emits_tombstones and (runtime.reads_in_full or not has_own_bookmark):
        return False
    return any(child.read_log and not child.has_active_consumers for child in runtime.children)


def _has_only_changed_parents(stream: TrackedStream) -> bool:
    return ReadGap.CHANGED_PARENTS in stream.runtime.read_gaps and not stream.runtime.reads_in_full


def _may_be_filtered_by_bookmarks(stream: TrackedStream) -> bool:
    """Return whether a bookmark can withhold records of any partition from every consumer that logs their keys."""
    runtime = stream.runtime
    if runtime.reads_in_full:
        return False
    if _has_only_changed_parents(stream):
        return True
    if runtime.config.uses_parent_response:
        return stream.has_parent_bookmarks
    state_nodes = [child.parent_state_node for child in runtime.children if child.read_log]
    if runtime.emits_tombstones:
        state_nodes.append(runtime.state_node)
    return None not in state_nodes


def _may_have_moved(stream: TrackedStream) -> bool:
    """Return whether a missing key could have moved to a partition that was read earlier, or not at all."""
    if not stream.reader.has_global_keys:
        return False
    if stream.reader.origin is Origin.PARENT_RECORD and _has_only_changed_parents(stream):
        return False  # The move has changed the other parent too.
    if any(member.tracker.unconfirmed_parents for member in stream.path):
        return True
    return sum(member.tracker.request_count for member in stream.path) > 1


def _raise_if_for_each_uses_parent(stream: StreamConfig) -> None:
    """Reject the `for_each` values of a parent without keys: a removed value could not be told from a delete."""
    if uses_variable([source.dump_user_config() for source in stream.for_each.values()], "parent"):
        raise ConfigError(
            f"{stream.name}: `detect_deletes` requires `primary_keys` on `{stream.parent}`, because `for_each` uses "
            "`parent`, and a deleted parent record could not be distinguished from a removed `for_each` value"
        )


def _raise_if_limit_exceeded(stream: TrackedStream, delete_count: int) -> None:
    settings = stream.runtime.config.detect_deletes
    counts = {"delete_count": delete_count, "stored_count": stream.tracker.initial_count}
    if settings and exceeds_delete_limit(settings.max, **counts):
        raise RestError(describe_exceeded_limit(settings.max, "detect_deletes.max", **counts))


def _warn_if_incomplete(stream: TrackedStream) -> None:
    reasons = {
        parent_key: reason
        for parent_key, reason in stream.tracker.incomplete_parents.items()
        if reason != ReadGap.BOOKMARK.value or stream.is_full_read
    }
    if not reasons or not stream.reader.primary_keys:
        return
    extent = "" if None in reasons else f" for {len(reasons)} of its parent records"
    reason = reasons.get(None) or next(iter(reasons.values()))
    logger.warning("%s: `detect_deletes` deletes nothing%s in this run: %s.", stream.runtime.name, extent, reason)


def _emit_tombstones(stream: TrackedStream, after_run: int) -> None:
    emitter = stream.runtime.emitter
    assert emitter
    for entries in iter_pending_tombstones(stream.tracker, after_run):
        keys_by_time: dict[int, list[Sequence[Any]]] = {}
        for entry in entries:
            assert entry.deleted_at
            keys_by_time.setdefault(entry.deleted_at, []).append(decode_key(entry.key))
        for deleted_at, keys in keys_by_time.items():
            emitter.write_tombstones(keys, deleted_at)
