"""Writers that pass records and states to an iterator in another thread."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from queue import Empty, Queue, ShutDown
from typing import Any, override

from rest_core.helpers.json import Record, dumps, loads
from tap_rest.output.writer import MessageWriter

_MAX_QUEUED_ITEMS = 2
_POLL_INTERVAL_SECONDS = 0.1  # A signal that is delivered to another thread does not end a blocking wait.


class StreamStates(dict[str, Any]):
    """The `bookmarks` of a STATE message, which cover every page before them in the queue."""


class PageQueue[PageT, ItemT](MessageWriter, ABC):
    """A short queue of the pages of one output stream. A write blocks while the queue is full.

    Args:
        stream_name: The output stream. The records of any other are discarded.
    """

    def __init__(self, stream_name: str) -> None:
        super().__init__()
        self.stream_name = stream_name
        self._queue: Queue[PageT | StreamStates] = Queue(_MAX_QUEUED_ITEMS)

    @abstractmethod
    def unpack_page(self, page: PageT) -> list[ItemT]:
        """Return what the iterator yields for `page`. This runs on the consumer's thread."""

    @override
    def write_message(self, message: Any) -> None:
        """Enqueue the value of a STATE message after all earlier records, and discard any other message."""
        if message["type"] == "STATE":
            self.flush()
            self._put(StreamStates(message["value"]["bookmarks"]))

    def close(self) -> None:
        """End the iteration after the queued pages, and release the writer's thread."""
        self._queue.shutdown()
        self._executor.shutdown(cancel_futures=True)

    def discard_pages(self) -> None:
        """End the iteration now, and fail any blocked or later write. Any thread may call this."""
        self._queue.shutdown(immediate=True)

    def __iter__(self) -> Iterator[PageT | StreamStates]:
        while True:
            try:
                item = self._queue.get(timeout=_POLL_INTERVAL_SECONDS)
            except Empty:
                continue
            except ShutDown:
                return
            yield item

    def _put(self, item: PageT | StreamStates) -> None:
        """Raise `queue.ShutDown` if the consumer has stopped."""
        self.pipe_timer.stream_name = self._source_names_by_alias.get(self.stream_name)
        with self.pipe_timer:
            self._queue.put(item)


class RecordQueue(PageQueue[bytes, Record]):
    """Passes each page as JSON, so that the consumer shares no object with the sync and may modify its records."""

    @override
    def write_records(self, stream_name: str, records: list[Record]) -> None:
        if stream_name == self.stream_name and records:
            self._put(dumps(records))

    @override
    def unpack_page(self, page: bytes) -> list[Record]:
        records: list[Record] = loads(page)
        return records
