"""Buffering of each STATE message until all records that preceded it have been processed."""

import json
import re
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from rest_core.helpers.patterns import compile_lazily

_CHECKPOINT_OVERHEAD_BYTES = 150

# The interval between two states grows with the size of the state, within these bounds.
_STATE_BYTES_PER_SECOND = 100_000
_MIN_EMIT_INTERVAL_SECONDS = 1
_MAX_EMIT_INTERVAL_SECONDS = 60

_NON_ASCII_PATTERN = compile_lazily(r"[^\0-\x7f]+")


class _Checkpoint(NamedTuple):
    """A serialized state, which is safe to emit when the first `task_count` write tasks have completed."""

    task_count: int
    state: bytes

    @property
    def estimated_bytes(self) -> int:
        return len(self.state) + _CHECKPOINT_OVERHEAD_BYTES


class StateCheckpoints:
    """A queue of states that wait for write tasks to complete.

    Attributes:
        estimated_bytes: The estimated memory use of the queued states.
    """

    def __init__(self, emit_state: Callable[[bytes], None], clock: Callable[[], float] = time.monotonic) -> None:
        """Create an empty queue.

        Args:
            emit_state: Called with a state after all tasks that preceded it have completed.
            clock: Returns the current time in seconds.
        """
        self.estimated_bytes = 0
        self._emit_state = emit_state
        self._clock = clock
        self._checkpoints: deque[_Checkpoint] = deque()
        self._ready_state: bytes | None = None
        self._next_emit_time = 0.0

    def add_state(self, state: bytes, task_count: int) -> None:
        """Queue `state` until the first `task_count` tasks complete. It replaces a state with the same `task_count`."""
        if self._checkpoints and self._checkpoints[-1].task_count == task_count:
            replaced_checkpoint = self._checkpoints.pop()
            self.estimated_bytes -= replaced_checkpoint.estimated_bytes
        checkpoint = _Checkpoint(task_count, state)
        self._checkpoints.append(checkpoint)
        self.estimated_bytes += checkpoint.estimated_bytes

    def has_pending_state(self) -> bool:
        """Return whether any state is waiting for tasks to complete."""
        return bool(self._checkpoints)

    def get_stop_sequence(self, failed_sequence: int) -> int:
        """Return the `task_count` of the latest state that does not depend on the task `failed_sequence`, or 0.

        After that task fails, only tasks with a lower sequence number than the result can still advance the state.
        """
        task_counts = (checkpoint.task_count for checkpoint in self._checkpoints)
        return max((task_count for task_count in task_counts if task_count <= failed_sequence), default=0)

    def emit_ready_state(self, completed_count: int, *, is_final: bool = False, is_blocked: bool = False) -> None:
        """Emit the latest state whose tasks have completed, unless another state was emitted too recently.

        Args:
            completed_count: All tasks with a lower sequence number have completed.
            is_final: Whether to ignore the minimum interval, because the run is ending.
            is_blocked: Whether to defer the state, because a completed task may still prove to have failed.
        """
        while self._checkpoints and self._checkpoints[0].task_count <= completed_count:
            checkpoint = self._checkpoints.popleft()
            self.estimated_bytes -= checkpoint.estimated_bytes
            self._ready_state = checkpoint.state
        state = self._ready_state
        if state is None or is_blocked:
            return
        if not is_final and self._clock() < self._next_emit_time:
            return
        self._ready_state = None
        self._emit_state(state)
        interval_seconds = max(len(state) / _STATE_BYTES_PER_SECOND, _MIN_EMIT_INTERVAL_SECONDS)
        self._next_emit_time = self._clock() + min(interval_seconds, _MAX_EMIT_INTERVAL_SECONDS)


def write_state(state: bytes) -> None:
    """Write a serialized state to standard output, escaped to ASCII so that the stream's encoding does not matter."""
    line = _NON_ASCII_PATTERN.sub(_escape_json_characters, state.decode())
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


def _escape_json_characters(match: re.Match[str]) -> str:
    return json.dumps(match[0]).strip('"')
