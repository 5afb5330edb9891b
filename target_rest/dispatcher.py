"""The target's event loop, which submits ready tasks to worker threads, records their results and emits STATE."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import nullcontext, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Protocol

from rest_core.errors import RequestCancelledError, RestError
from rest_core.helpers.threads import DaemonThreadPool
from rest_core.helpers.timers import PipeTimer
from target_rest.accepted_writes import may_have_been_applied
from target_rest.backpressure import MemoryBudget
from target_rest.checkpoints import StateCheckpoints, write_state
from target_rest.reader import ReadFunction
from target_rest.records import InputStream, WriteResult
from target_rest.reporting import RunReporter
from target_rest.scheduler import WriteScheduler
from target_rest.sinks import RestSink
from target_rest.write_task import URL_PENDING, WriteTask

# Partial batches are sent after the input has been idle for this long.
IDLE_FLUSH_SECONDS = 1.0
# While input keeps arriving, a partial batch can delay a STATE for this long.
MAX_STATE_DELAY_SECONDS = 3.0
# An aborted run waits this long for the responses to requests in flight.
SHUTDOWN_TIMEOUT_SECONDS = 2.0
# The errors and responses files are synced this often, even if the input has no STATE.
FILE_SYNC_INTERVAL_SECONDS = 1.0
POLL_INTERVAL_SECONDS = 0.1

_PENDING_LOOKUPS_PER_WORKER = 4


class WriteTracker(Protocol):
    """Keeps the outcomes of writes in the sync store."""

    def complete_task(self, task: WriteTask) -> None:
        """Handle a task whose results have been recorded."""

    def commit_if_due(self) -> None:
        """Commit the outcomes at intervals."""

    def commit(self) -> None:
        """Commit all outcomes so far."""


class Dispatcher:
    """Runs write tasks on a thread pool.

    All methods except `interrupt` must be called from one thread. Other threads communicate with it through a queue of
    callbacks, so the scheduler and the reporter need no locks. Every method that waits raises the error that stops the
    run, if one occurs.
    """

    def __init__(
        self, reporter: RunReporter, create_sink: Callable[[InputStream], RestSink], worker_count: int
    ) -> None:
        self.scheduler = WriteScheduler(max_pending_lookups=_PENDING_LOOKUPS_PER_WORKER * worker_count)
        self.checkpoints = StateCheckpoints(self._sync_and_write_state)
        self.pipe_timer = PipeTimer()
        self._memory_budget = MemoryBudget(self.scheduler, self.checkpoints)
        self._reporter = reporter
        self._create_sink = create_sink
        self._create_tracking_sink = create_sink
        self._worker_count = worker_count
        self._worker_pool = DaemonThreadPool(worker_count)
        self._reader_pool = DaemonThreadPool(1)
        self._callbacks: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._in_flight: dict[WriteTask, RestSink] = {}
        self._stop_sequence: float = math.inf  # No task with this sequence number or a higher one is started.
        self._stop_error: BaseException | None = None
        self._next_sync_time = 0.0
        self._state_blocking_task: WriteTask | None = None
        self._state_blocked_since = 0.0
        self._tracker: WriteTracker | None = None

    @property
    def threads(self) -> list[threading.Thread]:
        """The worker and reader threads that have been started."""
        return self._worker_pool.threads + self._reader_pool.threads

    def track_writes(
        self, tracker: WriteTracker, create_sink: Callable[[InputStream], RestSink], extra_worker_count: int
    ) -> None:
        """Commit `tracker` before each STATE. Call this method before any task is added.

        Args:
            tracker: Keeps the outcomes of writes.
            create_sink: Creates the sinks for the records that `tracker` tracks.
            extra_worker_count: The workers to add, for the requests that wait for a commit.
        """
        self._worker_count += extra_worker_count
        self._worker_pool = DaemonThreadPool(self._worker_count)
        self._tracker = tracker
        self._create_tracking_sink = create_sink

    def read_input(self, read: ReadFunction, on_idle: Callable[[], None], size: int) -> bytes:
        """Call `read(size)` on the reader thread, and keep running tasks while it blocks.

        `on_idle` is called repeatedly after it has blocked for `IDLE_FLUSH_SECONDS`.
        """
        outcomes: list[tuple[bytes, BaseException | None]] = []

        def post_outcome(data: bytes, error: BaseException | None) -> None:
            self._callbacks.put(partial(outcomes.append, (data, error)))

        self._reader_pool.submit(partial(read, size), post_outcome)
        flush_time = time.monotonic() + IDLE_FLUSH_SECONDS
        while not outcomes:
            if time.monotonic() >= flush_time:
                on_idle()
                self.scheduler.close_all_batches()
            # While every worker is busy, faster input would not make the run faster.
            with self.pipe_timer if len(self._in_flight) < self._worker_count else nullcontext():
                self._poll()
        data, error = outcomes[0]
        if error:
            raise error
        return data

    def wait_for_capacity(self) -> None:
        """Run tasks until the memory budget allows more input to be read."""
        self._poll(timeout_seconds=0)
        while self._memory_budget.is_exceeded:
            self._start_ready_tasks()
            if not self._in_flight:
                if self._memory_budget.can_exceed_for_batch():
                    return
                self._memory_budget.close_largest_batches(min_count=self._worker_count)
            self._poll()

    def wait_for_tasks(self) -> None:
        """Run all tasks so far, including partial batches."""
        self.scheduler.close_all_batches()
        self._start_ready_tasks()
        while self.scheduler.oldest_task:
            self._poll()

    def drain_tasks(self) -> None:
        """Run all remaining tasks, and emit the final STATE."""
        self.wait_for_tasks()
        self._reporter.delete_tracker.raise_if_unconfirmed()
        self._emit_ready_state(is_final=True)

    def interrupt(self, error: BaseException) -> None:
        """Ask the event loop to stop and raise `error`. This method is safe to call from a signal handler."""
        self._callbacks.put(partial(self._stop, error, stop_sequence=0))

    def abort(self, error: BaseException) -> None:
        """Stop because of `error`, wait briefly for the requests in flight, and emit the last safe STATE."""
        if self._stop_error is None:  # Otherwise, keep the stop sequence that was chosen for the first error.
            self._stop(error, stop_sequence=0)
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
        with suppress(RestError, OSError):  # A later error must not hide `error`.
            self._start_ready_tasks()
            while self._in_flight and time.monotonic() < deadline:
                self._run_callbacks(POLL_INTERVAL_SECONDS)
            self._abandon_running_tasks()
            self._emit_ready_state(is_final=True)

    def close(self) -> None:
        """Let the worker and reader threads exit after their current jobs."""
        self._worker_pool.shutdown()
        self._reader_pool.shutdown()

    def _poll(self, timeout_seconds: float = POLL_INTERVAL_SECONDS) -> None:
        """Run one iteration of the event loop."""
        self._start_ready_tasks()
        if self._stop_error is not None:
            timeout_seconds = 0
        self._run_callbacks(timeout_seconds)
        if self._stop_error:
            raise self._stop_error
        self._emit_ready_state()
        self._flush_if_state_is_blocked()
        if self._tracker:
            self._tracker.commit_if_due()
        if time.monotonic() > self._next_sync_time:
            self._reporter.sync_files()
            self._next_sync_time = time.monotonic() + FILE_SYNC_INTERVAL_SECONDS

    def _run_callbacks(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` for a callback, run all queued callbacks, and start the tasks they released."""
        with suppress(Empty):
            callback = self._callbacks.get(block=timeout_seconds > 0, timeout=timeout_seconds)
            while True:
                callback()
                callback = self._callbacks.get_nowait()
        self._start_ready_tasks()

    def _start_ready_tasks(self) -> None:
        while len(self._in_flight) < self._worker_count:
            task = self.scheduler.pop_ready_task(self._stop_sequence)
            if task is None:
                return
            if task.routing_failure:
                self._finish_task(task, [task.routing_failure], error=None)
                continue
            records = task.records
            create_sink = self._create_tracking_sink if records[0].delivery else self._create_sink
            sink = create_sink(task.stream)
            if task.stream.has_replayed_records:
                # This is checked last, because the result of an earlier task can make a record outdated.
                records, blocked_failures = self._reporter.partition_replayable(records)
                sink.results += blocked_failures
                if not records:
                    self._finish_task(task, sink.results, error=None)
                    continue
            self._in_flight[task] = sink
            job = sink.resolve_url if task.url is URL_PENDING else sink.process_batch
            self._worker_pool.submit(partial(job, task.route, records), partial(self._post_job_result, task))

    def _post_job_result(self, task: WriteTask, url: Hashable, error: BaseException | None) -> None:
        """Pass a job's result to the event loop. This method runs on the worker thread."""
        self._callbacks.put(partial(self._handle_job_result, task, url, error))

    def _handle_job_result(self, task: WriteTask, url: Hashable, error: BaseException | None) -> None:
        sink = self._in_flight.pop(task)
        if task.url is URL_PENDING and not sink.results and not error:
            self.scheduler.set_resolved_url(task, url)
            return
        self._finish_task(task, sink.results, error)
        if error and (sink.has_unconfirmed_write or may_have_been_applied(error)):
            self._reporter.record_interruption(task, sink.results)

    def _abandon_running_tasks(self) -> None:
        """Record what is known about the tasks that still wait for a response when the run ends."""
        for task, sink in self._in_flight.items():
            sink.cancel()
            results = sink.results.copy()  # The worker thread may still append to it.
            for result in results:
                self._reporter.record_result(task, result)
            self._reporter.record_interruption(task, results)

    def _finish_task(self, task: WriteTask, results: list[WriteResult], error: BaseException | None) -> None:
        """Record the results of `task`, and either complete it or stop the run.

        A task that stops the run stays incomplete, which blocks every later STATE and later records with its keys.
        """
        # Every result is recorded, even if an earlier one stops the run.
        result_errors = [self._reporter.record_result(task, result) for result in results]
        if isinstance(error, RestError) and not isinstance(error, RequestCancelledError):
            error.args = (f"Stream '{task.stream.name}': {error}",)
        first_error = next(filter(None, result_errors), error)
        if first_error:
            self._stop(first_error, self.checkpoints.get_stop_sequence(task.sequence))
        else:
            self.scheduler.complete_task(task)
            if self._tracker:
                self._tracker.complete_task(task)

    def _stop(self, error: BaseException, stop_sequence: float) -> None:
        """Cancel the tasks from `stop_sequence` on. Earlier tasks continue, since they can still advance the state."""
        if self._stop_error is None:
            self._stop_error = error
        self._stop_sequence = min(self._stop_sequence, stop_sequence)
        self.scheduler.close_all_batches()
        for task, sink in self._in_flight.items():
            if task.sequence >= self._stop_sequence:
                sink.cancel()

    def _emit_ready_state(self, *, is_final: bool = False) -> None:
        oldest_task = self.scheduler.oldest_task
        completed_count = oldest_task.sequence if oldest_task else self.scheduler.next_sequence
        is_blocked = self._reporter.delete_tracker.has_unconfirmed_path
        self.checkpoints.emit_ready_state(completed_count, is_final=is_final, is_blocked=is_blocked)

    def _flush_if_state_is_blocked(self) -> None:
        """Close all partial batches if one of them has delayed a STATE for `MAX_STATE_DELAY_SECONDS`."""
        blocking_task = self.scheduler.oldest_task if self.checkpoints.has_pending_state() else None
        if blocking_task is not self._state_blocking_task:
            self._state_blocking_task = blocking_task
            self._state_blocked_since = time.monotonic()
            return
        if not blocking_task or not blocking_task.is_open:
            return
        if time.monotonic() > self._state_blocked_since + MAX_STATE_DELAY_SECONDS:
            self.scheduler.close_all_batches()

    def _sync_and_write_state(self, state: bytes) -> None:
        self._reporter.sync_files()  # Failed records must be on disk before a STATE that covers them is emitted.
        if self._tracker:
            self._tracker.commit()
        write_state(state)
