"""SIGINT and SIGTERM handling for both plugins.

Only a command's `main` installs signal handlers. A host program keeps its own.
"""

import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import NoReturn
lazy from concurrent.futures import Future, wait

_POLL_INTERVAL_SECONDS = 0.1


class SignalInterrupt(BaseException):
    """Raised when a signal stops the run. Like `KeyboardInterrupt`, it is not caught by `except Exception`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(
            f"Stopped by {signal.Signals(signal_number).name}. The next run resumes from the last STATE message"
        )
        self.exit_code = 128 + signal_number


type InterruptCallback = Callable[[BaseException], None]

# Receives each signal. It is None unless `install_signal_handlers` has been called.
_signal_callback: Callable[[SignalInterrupt], None] | None = None
# Called before the process exits because `exit_timeout` has expired, which skips every `finally` block.
forced_exit_hooks: list[InterruptCallback] = []


def install_signal_handlers() -> None:
    """Make SIGINT and SIGTERM raise `SignalInterrupt` in the main thread, except during `run_interruptible`."""
    global _signal_callback
    _signal_callback = _raise_error
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, _handle_signal)


def run_interruptible[T](job: Callable[[], T], interrupt: InterruptCallback, *, exit_timeout: float | None = None) -> T:
    """Run `job` so that a signal stops it at a safe point, where it can still emit a correct STATE.

    Args:
        job: The function to run.
        interrupt: Asks `job` to stop and raise the given exception. It must not block, and may be called from a
            signal handler or from another thread.
        exit_timeout: In a command, the seconds from the first signal until the process exits, whether or not `job`
            has stopped. Further signals are then ignored. With None, a second signal raises immediately.

    Raises:
        BaseException: Any exception from `job`. After a signal, a command gets `SignalInterrupt`, and a host program
            gets the exception that its own handler raised, such as `KeyboardInterrupt`.
    """
    if threading.current_thread() is not threading.main_thread():
        return job()  # Signal handlers run only in the main thread.
    if _signal_callback is None:
        return _run_in_background(job, interrupt)
    return _run_with_deferred_signals(job, interrupt, exit_timeout)


def start_background_job[T](job: Callable[[], T]) -> Future[T]:
    """Start `job` in a daemon thread and return its future."""
    future: Future[T] = Future()

    def run_job() -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_job, daemon=True).start()
    return future


def wait_until_done[T](future: Future[T]) -> None:
    """Poll `future`, because a signal that is delivered to another thread does not end a blocking wait."""
    while not future.done():
        wait([future], timeout=_POLL_INTERVAL_SECONDS)


def _handle_signal(signal_number: int, frame: FrameType | None) -> None:
    assert _signal_callback
    _signal_callback(SignalInterrupt(signal_number))


def _raise_error(error: BaseException) -> NoReturn:
    raise error


def _run_with_deferred_signals[T](job: Callable[[], T], interrupt: InterruptCallback, exit_timeout: float | None) -> T:
    """Run `job` in the main thread of a command, and pass the first signal to `interrupt`."""
    global _signal_callback
    first_signal: SignalInterrupt | None = None

    def defer_signal(reason: SignalInterrupt) -> None:
        nonlocal first_signal
        if first_signal is None:
            first_signal = reason
            interrupt(reason)
            if exit_timeout is not None:
                _schedule_exit(exit_timeout, reason)
        elif exit_timeout is None:
            raise reason

    previous_callback = _signal_callback
    _signal_callback = defer_signal
    try:
        result = job()
    finally:
        _signal_callback = previous_callback
    if first_signal is not None:
        raise first_signal
    return result


def _schedule_exit(delay_seconds: float, reason: SignalInterrupt) -> None:
    def exit_process() -> None:
        try:
            for hook in forced_exit_hooks:
                hook(reason)
        finally:
            os._exit(reason.exit_code)

    timer = threading.Timer(delay_seconds, exit_process)
    timer.daemon = True
    timer.start()


def _run_in_background[T](job: Callable[[], T], interrupt: InterruptCallback) -> T:
    """Run `job` in another thread, where an exception from the host's signal handler cannot interrupt a write."""
    future = start_background_job(job)
    try:
        wait_until_done(future)
    except BaseException as reason:
        interrupt(reason)
        wait_until_done(future)
        raise
    return future.result()
