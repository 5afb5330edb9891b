"""Syncs the partitions and time windows of a stream concurrently, and advances bookmarks in window order.

Each function returns whether the sync was complete, including that of all descendant streams.
"""

from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import Any

from msgspec import Struct

from rest_core.errors import BookmarkResetError, RestError
from rest_core.helpers.json import dumps
from rest_core.templates.context import TemplateContext
from tap_rest.partitions.context import Partition
from tap_rest.state.bookmark import Bookmark
from tap_rest.state.store import hash_context_secrets
from tap_rest.state.windows import TimeWindow, iter_time_windows
from tap_rest.sync.consumer_factory import create_consumers
from tap_rest.sync.consumers import RecordConsumer
from tap_rest.sync.read_status import ReadGap, can_miss_modified_records
from tap_rest.sync.runtime import StreamRuntime
from tap_rest.sync.scheduler import BoundedTaskGroup
from tap_rest.sync.window import WindowSync
lazy from tap_rest.partitions.parent_batch import validate_mapped_fields
lazy from tap_rest.sync.range_confirmation import confirm_end_of_range
lazy from tap_rest.sync.recursion import RecursiveSync
lazy from tap_rest.sync.splitting import SplittableWindowSync, WindowSplit


async def sync_stream(stream: StreamRuntime, base_partition: Partition) -> bool:
    """Sync a stream, with one partition for each combination of its `for_each` values.

    Args:
        stream: The stream to sync. It receives any `RestError` through `handle_error`.
        base_partition: The partition of one parent record, or an empty partition for a root stream.
    """
    if stream.partition_filter and not stream.partition_filter(base_partition):
        return True
    if not stream.config.for_each:
        return await sync_partition(stream, base_partition)

    scheduler = stream.sync_context.scheduler
    template_context: TemplateContext = {**stream.template_context, **base_partition.template_context}
    try:
        combinations = await scheduler.submit_job(partial(stream.for_each_resolver.iter_combinations, template_context))
    except RestError as error:
        stream.handle_error(error)
        return False

    semaphore = scheduler.get_semaphore((stream.depth, "each"), retains_pages=bool(stream.children))
    task_group = BoundedTaskGroup(scheduler, semaphore)
    shard_filter = stream.sync_context.shard_filter
    for values, keys in combinations:
        if not stream.has_active_consumers:
            task_group.is_complete = False
            break
        partition = base_partition.with_for_each_values(values, keys)
        if partition.is_in_shard or shard_filter.is_in_shard(stream.name, partition.context):
            partition = partition._replace(is_in_shard=True)
            await task_group.start_task(partial(sync_partition, stream, partition))
    return await task_group.wait_for_tasks()


async def sync_partition(stream: StreamRuntime, partition: Partition) -> bool:
    """Sync one partition. If an `on_reply` rule resets its bookmarks, sync it once more from the beginning."""
    if session_context := stream.before_steps.create_session_context(partition.template_context):
        partition = partition._replace(template_context=partition.template_context | session_context)
    try:
        if stream.config.parent_batch_size:
            validate_mapped_fields(stream.config, partition.template_context["parents"])
        bookmarks = _load_bookmarks(stream, partition)
        try:
            return await _sync_by_change_token(stream, partition, bookmarks)
        except BookmarkResetError:
            stream.warn_once("Bookmark cleared by an `on_reply` rule with `do: reset`. Syncing from the beginning.")
            stream.register_repeats()
            for bookmark in bookmarks.values():
                bookmark.reset()
            return await _sync_by_change_token(stream, partition, bookmarks)
    except RestError as error:
        stream.is_partial = True
        stream.handle_error(error, partition)
        return False


class PendingWindow(Struct):
    """A window whose bookmarks cannot advance until it and all earlier windows have ended.

    Attributes:
        completed_bookmarks: The bookmarks of the consumers that processed the
            entire window, or None while the window is in progress.
    """

    window_sync: WindowSync
    completed_bookmarks: list[Bookmark] | None = None


class PartitionSync:
    """Syncs the windows of one partition, for consumers that have the same change token."""

    def __init__(
        self,
        stream: StreamRuntime,
        partition: Partition,
        bookmarks: dict[str, Bookmark],
        consumers: list[RecordConsumer],
    ) -> None:
        self._stream = stream
        self._partition = partition
        self._bookmarks = bookmarks
        self._consumers = consumers
        self._pending_windows: deque[PendingWindow] = deque()
        # A bookmark is removed at its first incomplete window, so that it cannot advance past a gap.
        self._advancing_bookmarks = list(bookmarks.values())
        self._last_until: Any = None

    async def run(self) -> bool:
        """Sync every window that belongs to this shard, and record the reasons why they are not a snapshot."""
        stream = self._stream
        config = stream.config
        for consumer in self._consumers:
            if consumer.bookmark and consumer.bookmark.has_position:
                consumer.register_bookmark_gap()
            if not consumer.bookmark or not consumer.bookmark.withholds_records:
                consumer.register_unfiltered_query()
        if stream.resume_checkpoint and stream.resume_checkpoint.is_resumed:
            stream.add_query_gaps([ReadGap.RESUMED], self._partition)
        if config.incremental.end:
            stream.add_read_gaps([ReadGap.FIXED_END])

        is_complete = await self._sync_all_windows()
        needs_confirmation = self._last_until and can_miss_modified_records(config) and stream.is_snapshot_candidate
        if needs_confirmation and not await confirm_end_of_range(stream, self._partition, self._last_until):
            stream.add_read_gaps([ReadGap.MODIFIED_AFTER_UNTIL])
        return is_complete

    async def _sync_all_windows(self) -> bool:
        stream = self._stream
        incremental = stream.config.incremental
        if not stream.config.uses_time_range:
            window = TimeWindow(since=None, until=None, upper_bound=incremental.end)
            return await self._sync_window(self._enqueue_window(window, self._consumers))

        shard_filter = stream.sync_context.shard_filter
        is_sharded = self._partition.is_in_shard is None and shard_filter.shard_id is not None
        windows = iter_time_windows(
            stream.comparator.formatter,
            incremental,
            self._get_earliest_start_value(),
            stream.start_date,
            stream.sync_context.started_at,
            is_sharded=is_sharded,
        )
        if not incremental.window:
            return await self._sync_window(self._enqueue_window(next(windows), self._consumers))
        if is_sharded:
            stream.add_query_gaps([ReadGap.SHARDED], self._partition)
            windows = (window for window in windows if shard_filter.is_in_shard(stream.name, window.index))
        return await self._sync_windows_concurrently(windows)

    def _get_earliest_start_value(self) -> Any:
        """Return the earliest value that any consumer needs.

        If a consumer needs `start_date` and it is not comparable with the bookmarks, the result is `start_date`.
        """
        start_date = self._stream.start_date
        start_values = [
            consumer.bookmark.start_value if consumer.bookmark else start_date for consumer in self._consumers
        ]
        earliest_value = start_date if start_date in start_values else start_values[0]
        for start_value in start_values:
            if self._stream.comparator.is_before(start_value, earliest_value):
                earliest_value = start_value
        return earliest_value

    async def _sync_windows_concurrently(self, windows: Iterable[TimeWindow]) -> bool:
        stream = self._stream
        scheduler = stream.sync_context.scheduler
        semaphore = scheduler.get_semaphore((stream.depth, "window"), retains_pages=bool(stream.children))
        task_group = BoundedTaskGroup(scheduler, semaphore)
        window_partition = self._partition._replace(is_in_shard=True)
        try:
            for window in windows:
                if not stream.has_active_consumers:
                    return False
                # Each window has its own consumers, so that it can complete independently.
                consumers = create_consumers(stream, window_partition, self._bookmarks, sync_stream)
                pending_window = self._enqueue_window(window, consumers)
                await task_group.start_task(partial(self._sync_window, pending_window))
        finally:
            is_complete = await task_group.wait_for_tasks()
        return is_complete

    def _enqueue_window(self, window: TimeWindow, consumers: list[RecordConsumer]) -> PendingWindow:
        pending_window = self._create_pending_window(window, consumers)
        self._pending_windows.append(pending_window)
        self._last_until = window.until
        return pending_window

    def _create_pending_window(self, window: TimeWindow, consumers: list[RecordConsumer]) -> PendingWindow:
        sync_class = WindowSync
        if self._stream.config.recursive:
            sync_class = RecursiveSync
        elif self._stream.config.splits_windows:
            sync_class = SplittableWindowSync
        change_token = _get_change_token(consumers[0])
        return PendingWindow(sync_class(self._stream, self._partition, window, consumers, change_token))

    async def _sync_halves(self, pending_window: PendingWindow, halves: Iterable[TimeWindow]) -> bool:
        """Replace a window with its halves, and sync them in order. They use its consumers and its concurrency slot."""
        consumers = pending_window.window_sync.consumers
        pending_halves = [self._create_pending_window(half, consumers) for half in halves]
        index = self._pending_windows.index(pending_window)
        del self._pending_windows[index]
        for offset, pending_half in enumerate(pending_halves):
            self._pending_windows.insert(index + offset, pending_half)

        is_complete = True
        for pending_half in pending_halves:
            is_complete &= await self._sync_window(pending_half)
        return is_complete

    async def _sync_window(self, pending_window: PendingWindow) -> bool:
        window_sync = pending_window.window_sync
        completed_consumers = []
        halves = None
        try:
            await window_sync.run()
        except WindowSplit as split:
            halves = split.halves
        except BookmarkResetError:
            raise
        except RestError as error:
            self._stream.handle_error(error, self._partition)
        finally:
            for consumer in window_sync.consumers:
                has_succeeded = await consumer.wait_for_completion()
                if has_succeeded and window_sync.is_finished:
                    completed_consumers.append(consumer)

        if halves:
            return await self._sync_halves(pending_window, halves)
        if not window_sync.is_finished or window_sync.tracker.data_loss_risks:
            self._stream.is_partial = True
        pending_window.completed_bookmarks = [
            consumer.bookmark for consumer in completed_consumers if consumer.bookmark
        ]
        self._advance_bookmarks()
        return len(completed_consumers) == len(window_sync.consumers)

    def _advance_bookmarks(self) -> None:
        """Finalize the windows that have ended, in order, up to the first one that is still in progress."""
        while self._pending_windows:
            completed_bookmarks = self._pending_windows[0].completed_bookmarks
            if completed_bookmarks is None:
                return
            tracker = self._pending_windows.popleft().window_sync.tracker

            eligible_bookmarks = [bookmark for bookmark in self._advancing_bookmarks if bookmark in completed_bookmarks]
            self._advancing_bookmarks = []
            for bookmark in eligible_bookmarks:
                if tracker.finalize_bookmark(bookmark):
                    self._advancing_bookmarks.append(bookmark)
                elif tracker.warning_message:
                    self._stream.warn_once(tracker.warning_message)


def _load_bookmarks(stream: StreamRuntime, partition: Partition) -> dict[str, Bookmark]:
    """Load the bookmarks that `stream` and its children have in `partition`, by stream name."""
    state_nodes = {}
    if stream.state_node:
        state_nodes[stream.name] = stream.state_node
    for child in stream.children:
        if child.parent_state_node:
            state_nodes[child.name] = child.parent_state_node
    if not state_nodes:
        return {}

    context = hash_context_secrets(partition.context)
    migrate_value = stream.resolved_stream.components.create_bookmark_migration(stream.config)
    bookmarks = {
        name: Bookmark(
            state_node.get_partition_node(context), stream.config, stream.comparator, stream.start_date, migrate_value
        )
        for name, state_node in state_nodes.items()
    }
    # A parent without `detect_deletes` is read in full only for its children, so its own output keeps its bookmark.
    full_read_names = [child.name for child in stream.children if child.reads_in_full]
    if stream.reads_in_full and stream.emits_tombstones:
        full_read_names.append(stream.name)
    for name in bookmarks.keys() & full_read_names:
        bookmarks[name].rewind()
    return bookmarks


async def _sync_by_change_token(stream: StreamRuntime, partition: Partition, bookmarks: dict[str, Bookmark]) -> bool:
    """Sync a partition once for each distinct change token of its consumers.

    One query from the earliest `since` can serve consumers with different
    bookmarks. Change tokens are opaque, so each needs its own query.
    """
    consumer_partition = partition
    if stream.config.incremental.window:
        # The windows are sharded instead of the partition, so every shard has all consumers.
        consumer_partition = partition._replace(is_in_shard=True)

    consumers_by_token: dict[bytes, list[RecordConsumer]] = {}
    for consumer in create_consumers(stream, consumer_partition, bookmarks, sync_stream):
        serialized_token = dumps(_get_change_token(consumer))
        consumers_by_token.setdefault(serialized_token, []).append(consumer)

    is_complete = True
    for consumers in consumers_by_token.values():
        is_complete &= await PartitionSync(stream, partition, bookmarks, consumers).run()
    return is_complete


def _get_change_token(consumer: RecordConsumer) -> Any:
    return consumer.bookmark.token if consumer.bookmark else None
