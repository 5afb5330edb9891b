"""The iterators of the Python API, each of which syncs one stream on a background thread."""

import logging
import threading
from collections.abc import Callable, Collection, Generator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from singer_sdk.mapper import PluginMapper

from rest_core.embedding import translate_errors
from rest_core.errors import ConfigError, RequestCancelledError, RestError, format_suggestion
from rest_core.helpers.threads import join_threads
from rest_core.monitoring.statistics import RunStatistics
from tap_rest.output.aliases import get_map_definitions_by_alias
from tap_rest.output.page_queue import PageQueue, StreamStates
from tap_rest.sync.engine import SyncEngine

logger = logging.getLogger("tap-rest")

_MAX_STREAM_NAMES_IN_ERROR = 20


class OutputStream(NamedTuple):
    """A stream after stream maps.

    Attributes:
        source_names: The streams that fill it.
        owns_state: Whether it is the only output of those streams, so that reading it may advance their state.
    """

    name: str
    source_names: list[str]
    owns_state: bool


def resolve_output_stream(name: str, stream_names: Collection[str], mapper: PluginMapper) -> OutputStream:
    """Return the output stream `name`, or else the only output stream of the source stream `name`.

    Raises:
        ConfigError: If there is no such stream.
    """
    aliases_by_source = {source: list(get_map_definitions_by_alias(source, mapper)) for source in stream_names}
    all_aliases = [alias for aliases in aliases_by_source.values() for alias in aliases]
    source_names = [source for source, aliases in aliases_by_source.items() if name in aliases]
    if not source_names and len(aliases_by_source.get(name, ())) == 1:
        return OutputStream(aliases_by_source[name][0], [name], owns_state=True)
    if not source_names:
        hint = format_suggestion(name, all_aliases)
        hint = hint or f"; the streams are {', '.join(all_aliases[:_MAX_STREAM_NAMES_IN_ERROR])}"
        raise ConfigError(f"Unknown stream: no visible stream is named `{name}` after `stream_maps`{hint}")

    owns_state = all(aliases_by_source[source] == [name] for source in source_names)
    if not owns_state:
        logger.warning("%s: The state does not advance, because `stream_maps` gives its source other outputs.", name)
    return OutputStream(name, source_names, owns_state)


@dataclass(eq=False)
class StreamRead[ItemT]:
    """One sync, whose output a consumer takes from a queue.

    Attributes:
        engine: The sync, which writes to `queue` and has its own copy of the state.
        on_state: Called on the consumer's thread with the stream states that the consumed records have changed.
    """

    engine: SyncEngine
    queue: PageQueue[Any, ItemT]
    statistics: RunStatistics
    on_state: Callable[[StreamStates], None]

    def __post_init__(self) -> None:
        self._is_stopped = False
        self.queue.pipe_timer = self.statistics.pipe_timer
        self._failures: Future[dict[str, RestError]] = Future()
        self._thread = threading.Thread(target=self._run_engine, daemon=True)

    @property
    def threads(self) -> list[threading.Thread]:
        """The threads of the sync. After `stop`, a worker thread lives until its request ends."""
        return [self._thread, *self.engine.worker_threads]

    def iter_items(self) -> Generator[ItemT]:
        """Run the sync, and yield its output.

        A state is reported only when the consumer requests the item after the last one that the state covers.

        Raises:
            RestError: If a stream fails, after the items before the failure; or if `stop` was called.
        """
        assert self.engine.state_store
        known_states = self.engine.state_store.copy_serialized_streams()
        self._thread.start()
        try:
            for page in self.queue:
                if isinstance(page, StreamStates):
                    changes = {name: state for name, state in page.items() if state != known_states.get(name)}
                    self.on_state(StreamStates(changes))
                    known_states = page
                else:
                    yield from self.queue.unpack_page(page)
            self._raise_if_failed()
            join_threads(self.threads)
        finally:
            self.stop()

    def stop(self) -> None:
        """End the sync, and wait until it has released the sync store. Any thread may call this."""
        self._is_stopped = True
        self.engine.interrupt(RequestCancelledError())
        self.queue.discard_pages()
        # The garbage collector can finalize an iterator on the sync's own thread, or at interpreter shutdown.
        with suppress(RuntimeError):
            self._thread.join()

    def _run_engine(self) -> None:
        try:
            with self.statistics.track_counts(self.engine.get_stream_counts):
                self._failures.set_result(self.engine.run())
        except BaseException as error:
            self._failures.set_exception(error)
        finally:
            self.queue.close()

    def _raise_if_failed(self) -> None:
        if self._is_stopped:
            raise RestError(f"Stream '{self.queue.stream_name}': the tap was closed before the end of the stream")
        with translate_errors():
            failures = self._failures.result()
            self.statistics.stream_errors.update(failures)
            for stream_name, error in failures.items():
                raise RestError(f"Stream '{stream_name}': {error}") from error
