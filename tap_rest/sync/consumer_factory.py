"""Creates the consumers of one partition."""

from tap_rest.partitions.context import Partition
from tap_rest.state.bookmark import Bookmark
from tap_rest.sync.consumers import (
    ChildStreamConsumer,
    ChildTableConsumer,
    EmitterConsumer,
    ParentResponseConsumer,
    RecordConsumer,
    SqlStagingConsumer,
    SyncStreamFunction,
)
from tap_rest.sync.runtime import StreamRuntime
lazy from tap_rest.sync.key_consumers import KeyConsumer, ParentKeyConsumer, TrackedEmitterConsumer


def create_consumers(
    stream: StreamRuntime, partition: Partition, bookmarks: dict[str, Bookmark], sync_stream: SyncStreamFunction
) -> list[RecordConsumer]:
    """Create the consumers of one partition, with the stream's output before its child streams.

    Args:
        stream: The stream that produces the records.
        partition: The partition to sync.
        bookmarks: The bookmarks that `stream` and its children have in this partition, by stream name.
        sync_stream: Syncs a child stream for one parent record.
    """
    is_in_shard = partition.is_in_shard
    if is_in_shard is None:
        # Every shard requests an unpartitioned stream for its children, but only one emits its records.
        is_in_shard = stream.sync_context.shard_filter.is_in_shard(stream.name)

    consumers: list[RecordConsumer] = []
    if stream.is_staged:
        consumers.append(SqlStagingConsumer(stream, partition, None))
    if stream.emitter and is_in_shard:
        consumers.append(_create_emitter_consumer(stream, partition, bookmarks.get(stream.name)))
    if stream.read_log and stream.reads_only_keys:
        consumers.append(KeyConsumer(stream, partition, None, stream.read_log))
    for child in stream.children:
        bookmark = bookmarks.get(child.name)
        if child.config.uses_parent_response:
            child_consumers = _create_parent_response_consumers(child, partition, bookmark, stream, sync_stream)
        else:
            child_consumers = [ChildStreamConsumer(child, partition, bookmark, stream, sync_stream)]
        if stream.read_log and child.read_log:
            child_consumers = [ParentKeyConsumer(consumer, stream.read_log) for consumer in child_consumers]
        consumers += child_consumers
    return consumers


def _create_emitter_consumer(stream: StreamRuntime, partition: Partition, bookmark: Bookmark | None) -> RecordConsumer:
    if stream.read_log and stream.emits_tombstones:
        return TrackedEmitterConsumer(stream, partition, bookmark, stream.read_log)
    return EmitterConsumer(stream, partition, bookmark)


def _create_parent_response_consumers(
    stream: StreamRuntime,
    partition: Partition,
    bookmark: Bookmark | None,
    parent_stream: StreamRuntime,
    sync_stream: SyncStreamFunction,
) -> list[RecordConsumer]:
    """Create up to two consumers for a child stream that has no `path`.

    Its output needs only the responses with new parent records, and so uses
    `bookmark`. Its own children may need every response, and then use none.
    """
    consumers_by_bookmark: dict[Bookmark | None, list[RecordConsumer]] = {}
    for consumer in create_consumers(stream, partition, {}, sync_stream):
        needs_every_response = consumer.requires_all_parents and not stream.config.changed_only
        group_bookmark = None if needs_every_response else bookmark
        consumers_by_bookmark.setdefault(group_bookmark, []).append(consumer)
    consumer_class = ChildTableConsumer if stream.context_columns.parent_link else ParentResponseConsumer
    return [
        consumer_class(stream, partition, group_bookmark, parent_stream, consumers)
        for group_bookmark, consumers in consumers_by_bookmark.items()
    ]
