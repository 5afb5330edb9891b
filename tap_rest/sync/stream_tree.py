"""Syncs one stream tree: a root stream and all its descendants."""

import logging

from rest_core.errors import RestError
from tap_rest.config.dependencies import StreamConfigs, get_sql_dependencies
from tap_rest.output.writer import ReadOutcome
from tap_rest.partitions.context import Partition
from tap_rest.state.bookmark import has_partition_bookmarks
from tap_rest.state.store import StateTransaction
from tap_rest.sync.partition import sync_stream
from tap_rest.sync.read_status import BOOKMARK_GAPS, EXPECTED_GAPS, ReadGap, find_snapshot_gap
from tap_rest.sync.runtime import StreamRuntime
from tap_rest.sync.state_binding import prune_deleted_parents
lazy from tap_rest.sync.delete_detection import TreeDeleteDetector

logger = logging.getLogger("tap-rest")


class StreamTreeSync:
    """The sync of one stream tree. It and its emitters exist only while the tree is in progress.

    Attributes:
        streams: The streams of the tree, each after its parent.
        emitters: The emitters of the streams that write records.
    """

    def __init__(self, root: StreamRuntime, transaction: StateTransaction | None) -> None:
        """Prepare to sync `root` and its descendants. With no `transaction`, no state is stored."""
        self._root = root
        self._transaction = transaction
        self.streams = list(root.iter_tree())
        self.emitters = [stream.emitter for stream in self.streams if stream.emitter]

    async def run(self, stream_configs: StreamConfigs, delete_detector: TreeDeleteDetector | None = None) -> None:
        """Sync the tree. A stream's failure is stored in its `error` attribute and is not raised.

        Args:
            stream_configs: The settings of all streams, including those outside this tree.
            delete_detector: Runs `detect_deletes`, if a stream of the tree has it.
        """
        self._fail_streams_with_incomplete_sources(stream_configs)
        if delete_detector and self._transaction:
            delete_detector.start_tree(self._root, self._transaction)

        stored_gaps = self._find_stored_bookmark_gaps()
        is_complete = False
        if self._root.has_active_consumers:
            is_complete = await sync_stream(self._root, Partition(template_context={}, context={}))

        for stream in self.streams:
            for child in stream.children:
                if not child.error:
                    child.error = stream.error
            _finalize_stream(stream)

        if delete_detector:
            await delete_detector.finish_tree()
        for stream in self.streams:
            read_gaps = stream.read_gaps | stored_gaps[stream.name]
            _report_snapshot(stream, read_gaps, can_skip_bookmarks=self._can_skip_bookmarks(stream))
        prune_deleted_parents(self._root)
        if is_complete or not self._root.has_error_in_tree:
            self._clear_resume_checkpoints()

    def commit_state(self) -> None:
        """Add the tree's bookmarks and inferred column types to the next STATE message.

        Nothing is committed while records are buffered for schema inference,
        because a bookmark could cover records that are not written yet.
        """
        if not self._transaction or any(emitter.buffer for emitter in self.emitters):
            return
        for emitter in self.emitters:
            if not emitter.record_count:
                continue
            state_node = self._transaction.get_stream_node(emitter.name)
            column_types = emitter.schema_tracker.to_state()
            if column_types or state_node.read_fields().get("columns"):
                state_node.write_fields(columns=column_types)
        for stream in self.streams:
            if key_fields := stream.for_each_resolver.key_fields.copy():
                self._transaction.get_stream_node(stream.name).write_fields(for_each_keys=key_fields)
            if expander := stream.tombstone_expander:
                self._transaction.get_stream_node(stream.name).write_fields(list_lengths=expander.list_lengths)
        self._transaction.commit()

    def _fail_streams_with_incomplete_sources(self, stream_configs: StreamConfigs) -> None:
        """Fail each stream whose `for_each` SQL queries a stream that has failed."""
        incomplete_tables = self._root.sync_context.staging_database.incomplete_tables
        for stream in self.streams:
            source_names = get_sql_dependencies(stream.config, stream_configs)
            for source_name in incomplete_tables.intersection(source_names):
                stream.handle_error(
                    RestError(f"The SQL in `for_each` requires all records of `{source_name}`, which failed.")
                )

    def _find_stored_bookmark_gaps(self) -> dict[str, set[ReadGap]]:
        """Return the gaps that the partitions in the input state cause, by stream name.

        A run may request none of these partitions, such as with other `for_each` values. If it then replaced the
        earlier records, their bookmarks would prevent any later run from reading them again.
        """
        gaps: dict[str, set[ReadGap]] = {stream.name: set() for stream in self.streams}
        for stream in self.streams:
            if stream.state_node and has_partition_bookmarks(stream.state_node.read_fields()):
                gaps[stream.name].add(ReadGap.BOOKMARK)
            if stream.parent_state_node and has_partition_bookmarks(stream.parent_state_node.read_fields()):
                for member in stream.iter_tree():
                    gaps[member.name].add(ReadGap.CHANGED_PARENTS)
        return gaps

    def _can_skip_bookmarks(self, stream: StreamRuntime) -> bool:
        """Return whether `stream` can have no partition, so that it reports no gap for the bookmarks that exist."""
        has_bookmarks = any(other.state_node or other.parent_state_node for other in self.streams)
        return has_bookmarks and (stream is not self._root or bool(stream.config.for_each))

    def _clear_resume_checkpoints(self) -> None:
        for stream in self.streams:
            if stream.resume_checkpoint:
                stream.resume_checkpoint.clear()


def _report_snapshot(stream: StreamRuntime, read_gaps: set[ReadGap], *, can_skip_bookmarks: bool) -> None:
    """Tell an output that acts on snapshots whether the read was one, and log the reason if it was not."""
    if not stream.emitter or not stream.emitter.needs_snapshot:
        return
    gap = find_snapshot_gap(
        read_gaps,
        has_failed=stream.error is not None,
        is_sharded=stream.sync_context.shard_filter.shard_id is not None,
        record_count=stream.emitter.record_count,
    )
    assert stream.emitter.writer
    if gap is ReadGap.NO_RECORDS and stream.emitter.writer.accepts_empty_snapshots and not can_skip_bookmarks:
        gap = None
    if gap and gap is not ReadGap.FAILURE:
        level = logging.INFO if gap in EXPECTED_GAPS else logging.WARNING
        logger.log(level, "%s: Not a snapshot, so it replaces no earlier records: %s.", stream.name, gap.value)
    is_full_read = gap not in (ReadGap.FAILURE, ReadGap.NO_RECORDS) and BOOKMARK_GAPS.isdisjoint(read_gaps)
    outcome = ReadOutcome(is_snapshot=gap is None, is_full_read=is_full_read, has_repeats=stream.has_repeats)
    stream.emitter.finish_stream(outcome)


def _finalize_stream(stream: StreamRuntime) -> None:
    """Write the records that are still buffered, and report the stream's failures."""
    if stream.emitter:
        try:
            stream.emitter.finish_scan()
        except RestError as error:
            stream.handle_error(error)
    if stream.error and stream.is_staged:
        stream.sync_context.staging_database.incomplete_tables.add(stream.name)
    if stream.skipped_count:
        logger.warning(
            "%s: Skipped failed partitions: %d (`on_error: %s`).",
            stream.name,
            stream.skipped_count,
            stream.config.on_error,
        )
