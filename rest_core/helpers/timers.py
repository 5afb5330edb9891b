"""Timers that measure where the wall-clock time of a run goes. Any thread may read them while they run."""

import threading
from time import monotonic


class ActivityTimer:
    """A context manager that measures the time during which at least one thread is inside it.

    Args:
        parent: A timer that also measures every activity of this one.
    """

    __slots__ = ("_active_count", "_finished_seconds", "_lock", "_start_time", "_timers")

    def __init__(self, parent: ActivityTimer | None = None) -> None:
        self._lock: threading.Lock = parent._lock if parent else threading.Lock()
        self._timers: tuple[ActivityTimer, ...] = (self, *parent._timers) if parent else (self,)
        self._active_count = 0
        self._start_time = 0.0
        self._finished_seconds = 0.0

    def __enter__(self) -> None:
        with self._lock:
            for timer in self._timers:
                if not timer._active_count:
                    timer._start_time = monotonic()
                timer._active_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            for timer in self._timers:
                timer._active_count -= 1
                if not timer._active_count:
                    timer._finished_seconds += monotonic() - timer._start_time

    @property
    def seconds(self) -> float:
        """The time so far, including the current activity."""
        with self._lock:
            current_seconds = monotonic() - self._start_time if self._active_count else 0
            return self._finished_seconds + current_seconds


class PipeTimer:
    """A context manager that measures the waits for the process on the other side of the pipe.

    Attributes:
        stream_name: The stream of the latest records, to which the next wait is assigned. Waits before the first
            records are assigned to their stream too.
    """

    def __init__(self) -> None:
        self.stream_name: str | None = None
        self._timer = ActivityTimer()
        self._assigned_seconds = 0.0
        self._seconds_by_stream: dict[str, float] = {}

    def __enter__(self) -> None:
        self._timer.__enter__()

    def __exit__(self, *_: object) -> None:
        self._timer.__exit__()
        if self.stream_name is not None:
            self._seconds_by_stream[self.stream_name] = self.get_stream_seconds(self.stream_name)
            self._assigned_seconds = self.seconds

    @property
    def seconds(self) -> float:
        """The time so far, including the current wait."""
        return self._timer.seconds

    def get_stream_seconds(self, stream_name: str) -> float:
        """Return the part of `seconds` that is assigned to one stream."""
        stream_seconds = self._seconds_by_stream.get(stream_name, 0.0)
        if stream_name == self.stream_name:
            stream_seconds += self.seconds - self._assigned_seconds
        return stream_seconds
