"""Reads a stream and its ancestors again, without output or state, to confirm that keys are missing."""

from collections.abc import Collection, Sequence
from copy import replace
from itertools import pairwise

from rest_core.helpers.datetimes import get_current_time
from tap_rest.deletes.groups import ParentKey
from tap_rest.deletes.tracker import ReadLog
from tap_rest.partitions.context import Partition
from tap_rest.sync.partition import sync_stream
from tap_rest.sync.read_status import ReadGap
from tap_rest.sync.runtime import StreamRuntime


async def read_keys_again(path: Sequence[StreamRuntime], parent_keys: Collection[ParentKey] | None) -> ReadLog:
    """Return the log of a new read of the last stream of `path`. A failure becomes that stream's `error`.

    Args:
        path: The root of the tree, and each descendant down to the stream.
        parent_keys: The parent records to request the stream for, or None for all.
    """
    stream = path[-1]
    first_log = stream.read_log
    assert first_log
    log = ReadLog(first_log.reader, first_log.store, len(first_log.seen_flags))

    # The new start time extends `until` to the records that were modified during the first read.
    sync_context = replace(stream.sync_context, started_at=get_current_time())
    copies = [member.copy_without_outputs() for member in path]
    for member in copies:
        member.sync_context = sync_context
        _extend_range_to_now(member)
    for parent, child in pairwise(copies):
        parent.children = [child]
    copies[-1].read_log = log
    copies[-1].reads_only_keys = True
    if parent_keys is not None:
        requesting_stream = next(member for member in reversed(copies) if not member.config.uses_parent_response)
        requesting_stream.partition_filter = lambda partition: log.reader.get_parent_key(partition) in parent_keys

    await sync_stream(copies[0], Partition(template_context={}, context={}))
    stream.error = next((member.error for member in copies if member.error), None)
    gaps = copies[-1].read_gaps - {ReadGap.FIXED_END}
    if parent_keys is None and gaps:  # A key may have moved to a parent that was not reached.
        log.incomplete_parents.setdefault(None, "an ancestor was incomplete")
    return log


def _extend_range_to_now(stream: StreamRuntime) -> None:
    """Remove an `incremental.end` in the past, because a modified record may have moved beyond it."""
    incremental = stream.config.incremental
    end = stream.comparator.formatter.to_timestamp(incremental.end)
    if end and end < stream.sync_context.started_at:
        unbounded_incremental = incremental.model_copy(update={"end": None})
        stream.config = stream.config.model_copy(update={"incremental": unbounded_incremental})
