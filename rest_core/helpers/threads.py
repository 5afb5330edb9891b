"""Background threads that never delay process exit."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

type Job = Callable[[], Any]
type CompletionCallback = Callable[[Any, BaseException | None], object]

_JOIN_TIMEOUT_SECONDS = 2


class DaemonThreadPool:
    """Runs blocking jobs on daemon threads, which are started on demand.

    `ThreadPoolExecutor` joins its threads at exit, so it would wait for requests whose responses are not needed.

    Attributes:
        threads: The workers that have been started.
    """

    def __init__(self, max_workers: int) -> None:
        self.threads: list[threading.Thread] = []
        self._max_workers = max_workers
        self._worker_count = 0
        self._queue: SimpleQueue[tuple[Job, CompletionCallback] | None] = SimpleQueue()
        # One item for each idle worker. Unlike an integer counter, a list is thread-safe without a lock.
        self._idle_workers: list[None] = []

    def submit(self, job: Job, on_complete: CompletionCallback) -> None:
        """Queue a job. Only one thread may call this method.

        Args:
            job: The function to run.
            on_complete: Called on the worker thread with `(result, None)` or `(None, exception)`.
        """
        if self._worker_count < self._max_workers:
            if self._idle_workers:
                self._idle_workers.pop()
            else:
                self._worker_count += 1
                thread = threading.Thread(target=self._run_worker, daemon=True)
                thread.start()
                self.threads.append(thread)
        self._queue.put((job, on_complete))

    def shutdown(self) -> None:
        """Make each worker exit after the jobs submitted so far, without waiting for them."""
        for _ in range(self._worker_count):
            self._queue.put(None)

    def _run_worker(self) -> None:
        while task := self._queue.get():
            _run_job(*task)
            del task  # An idle worker must not keep the job's data alive.
            if self._worker_count < self._max_workers:
                self._idle_workers.append(None)


def join_threads(threads: Iterable[threading.Thread], timeout_seconds: float = _JOIN_TIMEOUT_SECONDS) -> None:
    """Wait until all `threads` have ended, or for `timeout_seconds` in total."""
    deadline = time.monotonic() + timeout_seconds
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))


@contextmanager
def call_periodically(callback: Callable[[], None], interval_seconds: float) -> Iterator[None]:
    """Call `callback` on a background thread after each interval, until the block ends."""
    stop_event = threading.Event()

    def call_until_stopped() -> None:
        while not stop_event.wait(interval_seconds):
            callback()

    thread = threading.Thread(target=call_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def _run_job(job: Job, on_complete: CompletionCallback) -> None:
    try:
        result = job()
    except BaseException as error:
        on_complete(None, error)
    else:
        on_complete(result, None)
