"""Runs blocking requests on worker threads, and limits the number of concurrent tasks."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine, Hashable
from contextlib import suppress
from functools import partial
from typing import Any

from rest_core.helpers.threads import DaemonThreadPool
from rest_core.http.client import HttpClient
from rest_core.http.request import Request
from rest_core.response import Response

_WORKER_WAKEUP_SECONDS = 0.0001


class RequestScheduler:
    """Connects the event loop to the worker threads. It must be created and used on the event loop's thread.

    Attributes:
        is_sampling: Whether the run only samples records. Partitions are then
            synced sequentially and no page is prefetched, to minimize requests.
        pending_request_count: The number of requests that were submitted and are neither awaited nor cancelled.
    """

    def __init__(self, client: HttpClient, *, is_sampling: bool) -> None:
        self.client = client
        self.is_sampling = is_sampling
        self.pending_request_count = 0
        self._event_loop = asyncio.get_running_loop()
        self._thread_pool = DaemonThreadPool(2 * client.concurrency.max_limit)
        self.worker_threads = self._thread_pool.threads
        self._finished_jobs: deque[tuple[asyncio.Future[Any], Any, BaseException | None]] = deque()
        self._is_wakeup_scheduled = False
        self._semaphores: dict[tuple[Hashable, bool], asyncio.Semaphore] = {}

    @property
    def prefetch_capacity(self) -> int:
        """The number of additional pages to prefetch, up to 1.5 times the concurrency limit. It can be negative."""
        if self.is_sampling:
            return 0
        concurrency_limit = self.client.concurrency.limit
        return concurrency_limit + concurrency_limit // 2 - self.pending_request_count

    def submit_job[T](self, job: Callable[[], T]) -> asyncio.Future[T]:
        """Run a blocking function on a worker thread. It starts immediately, not when the future is awaited."""
        future: asyncio.Future[T] = self._event_loop.create_future()
        self._thread_pool.submit(job, partial(self._enqueue_result, future))
        return future

    def yield_to_workers(self) -> None:
        """Release the GIL until a worker can have sent the request that was just submitted.

        Otherwise the worker waits for Python's 5 ms switch interval while this thread processes records.
        """
        time.sleep(_WORKER_WAKEUP_SECONDS)

    def get_semaphore(self, level: Hashable, *, retains_pages: bool) -> asyncio.Semaphore:
        """Return the semaphore that limits the concurrent tasks at one nesting level.

        A task waits only for semaphores at deeper levels, so full levels cannot deadlock.

        Args:
            level: Identifies the depth of the stream, and whether the tasks are
                for parent records, `for_each` values or windows.
            retains_pages: See `get_slot_count`.
        """
        key = (level, retains_pages)
        if key not in self._semaphores:
            self._semaphores[key] = asyncio.Semaphore(self.get_slot_count(retains_pages))
        return self._semaphores[key]

    def get_slot_count(self, retains_pages: bool) -> int:
        """Return the maximum number of concurrent tasks at one level.

        Args:
            retains_pages: Whether each task keeps a page in memory while it
                waits for its child tasks. Such tasks get a lower limit.
        """
        max_concurrency = self.client.concurrency.max_limit
        if retains_pages:
            return max_concurrency // 2 + 1
        return 2 * max_concurrency

    def shutdown(self) -> None:
        """Let the worker threads exit after their current jobs."""
        self._thread_pool.shutdown()

    def _enqueue_result(self, future: asyncio.Future[Any], result: Any, error: BaseException | None) -> None:
        """Pass a job's result from a worker thread to the event loop.

        Waking the event loop is expensive, so one wakeup resolves all jobs that finish before it.
        """
        self._finished_jobs.append((future, result, error))
        if not self._is_wakeup_scheduled:
            self._is_wakeup_scheduled = True
            with suppress(RuntimeError):  # The event loop is closed.
                self._event_loop.call_soon_threadsafe(self._resolve_futures)

    def _resolve_futures(self) -> None:
        self._is_wakeup_scheduled = False
        while self._finished_jobs:
            future, result, error = self._finished_jobs.popleft()
            if future.cancelled():
                continue
            if error:
                future.set_exception(error)
                future.exception()  # Mark it as retrieved, because a discarded prefetch is never awaited.
            else:
                future.set_result(result)


class PendingRequest:
    """A request that is submitted to a worker thread on construction."""

    def __init__(self, scheduler: RequestScheduler, request: Request) -> None:
        self.request = request
        self._scheduler = scheduler
        self._future = scheduler.submit_job(partial(scheduler.client.send, request))
        scheduler.pending_request_count += 1

    async def wait_for_response(self) -> Response:
        """Return the response, or raise the error of the request."""
        try:
            return await self._future
        finally:
            self.cancel()

    def cancel(self) -> None:
        """Stop any further attempts, and remove the request from `pending_request_count`. This is idempotent."""
        if not self.request.is_cancelled:
            self.request.is_cancelled = True
            self._scheduler.pending_request_count -= 1


class BoundedTaskGroup:
    """Runs sync tasks concurrently, limited by a semaphore. Each task returns whether it was complete.

    Unlike `asyncio.TaskGroup`, it can be awaited repeatedly, and a failure does not cancel the other tasks.

    Attributes:
        is_complete: Whether every finished task was complete. The owner clears it if it omits a task.
    """

    def __init__(self, scheduler: RequestScheduler, semaphore: asyncio.Semaphore) -> None:
        self.is_complete = True
        self._is_sequential = scheduler.is_sampling
        self._semaphore = semaphore
        self._tasks: set[asyncio.Task[bool]] = set()
        self._first_error: BaseException | None = None

    async def start_task(self, create_coroutine: Callable[[], Coroutine[Any, Any, bool]]) -> None:
        """Wait for the semaphore, then start a task. While sampling, run the coroutine to completion instead.

        If an earlier task raised an exception, raise it and start nothing.
        """
        if self._is_sequential:
            self.is_complete &= await create_coroutine()
            return

        await self._semaphore.acquire()
        if self._first_error:
            self._semaphore.release()
            raise self._first_error
        task = asyncio.create_task(create_coroutine())
        self._tasks.add(task)
        task.add_done_callback(self._handle_task_done)

    async def wait_for_tasks(self) -> bool:
        """Wait for all tasks and return `is_complete`, or raise the first exception that a task raised."""
        while self._tasks:
            await asyncio.wait(self._tasks)
        if self._first_error:
            raise self._first_error
        return self.is_complete

    async def wait_for_any_task(self) -> bool:
        """Wait until one task ends, and return True. If no task is running, return False."""
        if not self._tasks:
            return False
        await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
        return True

    def _handle_task_done(self, task: asyncio.Task[bool]) -> None:
        self._semaphore.release()
        self._tasks.discard(task)
        if task.cancelled():
            self.is_complete = False
        elif error := task.exception():
            self.is_complete = False
            if self._first_error is None:
                self._first_error = error
        else:
            self.is_complete &= task.result()
