"""The memory budget, which bounds the target's memory use when the API is slower than the input."""

import heapq
from operator import attrgetter

from rest_core.helpers.loggers import get_masking_logger
from target_rest.checkpoints import StateCheckpoints
from target_rest.scheduler import WriteScheduler
from target_rest.write_task import WriteTask

logger = get_masking_logger(__name__)

# Reading pauses while the buffered records and states exceed this size.
MAX_BUFFERED_BYTES = 24 * 2**20
# Reading continues up to this size to fill a batch to its `batch.size`.
MAX_BATCH_BYTES = 128 * 2**20

# With more pending tasks than this, the budget is exhausted by their number rather than by one large batch.
_MAX_TASKS_WITH_LARGE_BATCH = 8
# Closing only one in this many open batches lets the others keep filling, which nearly doubles the batch size.
_OPEN_BATCHES_PER_CLOSED_BATCH = 8

_get_estimated_bytes = attrgetter("estimated_bytes")


class MemoryBudget:
    """Decides when reading must pause, and which partial batches to send to free memory."""

    def __init__(self, scheduler: WriteScheduler, checkpoints: StateCheckpoints) -> None:
        self._scheduler = scheduler
        self._checkpoints = checkpoints
        self._has_warned = False

    @property
    def is_exceeded(self) -> bool:
        """Whether the buffered records and states exceed `MAX_BUFFERED_BYTES`."""
        return self._scheduler.estimated_bytes + self._checkpoints.estimated_bytes > MAX_BUFFERED_BYTES

    def can_exceed_for_batch(self) -> bool:
        """Return whether one large open batch uses the budget, and will fit in `MAX_BATCH_BYTES` when it is full."""
        batch = self._find_large_batch()
        if batch is None:
            return False
        batch_config = batch.route.effective_batch_config
        if not batch_config or not batch_config.size:
            return False
        full_batch_bytes = batch.estimated_bytes / len(batch.records) * batch_config.size
        if max(full_batch_bytes, self._scheduler.estimated_bytes) <= MAX_BATCH_BYTES:
            return True
        if not self._has_warned and not batch_config.max_bytes:
            self._has_warned = True
            logger.warning(
                "Stream '%s': `batch.size` records would use too much memory, so batches are limited to about %d",
                batch.stream.name,
                len(batch.records),
            )
        return False

    def close_largest_batches(self, min_count: int) -> None:
        """Close the largest eighth of the open batches, but at least `min_count`, so that they can be sent."""
        open_batches = self._get_open_batches()
        close_count = max(len(open_batches) // _OPEN_BATCHES_PER_CLOSED_BATCH, min_count)
        for batch in heapq.nlargest(close_count, open_batches, key=_get_estimated_bytes):
            self._scheduler.close_batch(batch)

    def _find_large_batch(self) -> WriteTask | None:
        if len(self._scheduler.pending_tasks) > _MAX_TASKS_WITH_LARGE_BATCH:
            return None
        batch = max(self._get_open_batches(), key=_get_estimated_bytes, default=None)
        if batch and batch.estimated_bytes >= MAX_BUFFERED_BYTES / _MAX_TASKS_WITH_LARGE_BATCH:
            return batch
        return None

    def _get_open_batches(self) -> list[WriteTask]:
        return [task for task in self._scheduler.pending_tasks if task.is_open]
