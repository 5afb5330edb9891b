"""Decides which records must wait before they are compared with the store, and keeps them in order meanwhile."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto

from target_rest.delivery.entries import Delivery
from target_rest.delivery.keys import NULL_KEY
from target_rest.delivery.lookups import ParentKey
from target_rest.delivery.resends import ResendBatches
from target_rest.delivery.streams import TrackedStream
from target_rest.delivery.waiting import Backlog, Segment, WaitingRecords
from target_rest.globs import filter_streams


class Delay(Enum):
    """What a record waits for."""

    SCHEDULED_WRITES = auto()
    END_OF_INPUT = auto()


class DelayedRecords:
    """All records that have been read and are not yet scheduled. No later STATE is safe while there is any.

    Args:
        streams: A live view of the streams that this run has locked, by name.

    Attributes:
        backlog: The records that wait for the scheduled writes.
        waiting: The records that wait for the end of the input.
        resends: The records that wait for the rest of their earlier batch.
        follow_ups: The scheduled records that may have to be routed again, each with its segment.
    """

    def __init__(self, streams: Mapping[str, TrackedStream]) -> None:
        self.backlog = Backlog()
        self.waiting = WaitingRecords()
        self.resends = ResendBatches()
        self.follow_ups: list[tuple[Delivery, Segment]] = []
        self._streams = streams
        self._parent_patterns_by_stream: dict[str, Sequence[str]] = {}

    @property
    def has_backlog(self) -> bool:
        """Whether any record waits for the scheduled writes."""
        return bool(self.backlog.segments or self.follow_ups)

    @property
    def has_records(self) -> bool:
        """Whether any record is held."""
        return bool(self.has_backlog or self.waiting.record_count or self.resends.keys_by_stream)

    def register_parents(self, stream_name: str, parent_patterns: Sequence[str]) -> None:
        """Note the streams that the routes of `stream_name` refer to."""
        if parent_patterns:
            self._parent_patterns_by_stream[stream_name] = parent_patterns

    def find_key_delays(self, stream_name: str, keys: Sequence[bytes], *, is_ordered: bool) -> dict[int, Delay]:
        """Return, by index in `keys`, the delay of each record that follows an incomplete one with the same key.

        With `is_ordered`, no record overtakes one in the backlog, whatever its key is.
        """
        busy_keys = self._streams[stream_name].busy_keys
        backlog_keys = self.backlog.keys_by_stream.get(stream_name, set())
        distinct_keys = set(keys)
        waiting_keys = self.waiting.find_keys(stream_name, keys)
        waiting_keys |= distinct_keys & self.resends.keys_by_stream.get(stream_name, set())
        if (
            len(distinct_keys) == len(keys)
            and not (backlog_keys or waiting_keys)
            and busy_keys.isdisjoint(distinct_keys)
        ):
            return {}

        delays = {}
        earlier_keys = set()
        follows_backlog = is_ordered and bool(backlog_keys)
        for index, key in enumerate(keys):
            if key == NULL_KEY:
                continue
            if follows_backlog or key in busy_keys or key in backlog_keys:
                delays[index] = Delay.SCHEDULED_WRITES
            elif key in waiting_keys:
                delays[index] = Delay.END_OF_INPUT
            elif key in earlier_keys:
                delays[index] = Delay.SCHEDULED_WRITES
            follows_backlog = is_ordered and delays.get(index) is Delay.SCHEDULED_WRITES
            earlier_keys.add(key)
        return delays

    def find_stream_delay(self, stream_name: str, after_patterns: Sequence[str]) -> Delay | None:
        """Return the delay of a record of `stream_name` whose route has the `after` setting `after_patterns`."""
        if not after_patterns:
            return None
        if _matches_other_stream(self.backlog.keys_by_stream, after_patterns, stream_name):
            return Delay.SCHEDULED_WRITES
        waiting_names = self.waiting.stream_names.union(self.resends.keys_by_stream)
        return Delay.END_OF_INPUT if _matches_other_stream(waiting_names, after_patterns, stream_name) else None

    def has_incomplete_parent(self, parents: Iterable[ParentKey]) -> bool:
        """Return whether the scheduled writes or the backlog may change the stored values of any of `parents`."""
        for stream_name, key in parents:
            if stream_name in self._streams and key in self._streams[stream_name].busy_keys:
                return True
            if key in self.backlog.keys_by_stream.get(stream_name, ()):
                return True
        return False

    def find_delete_delay(self, stream_name: str, *, has_stored_values: bool) -> Delay | None:
        """Return the delay of a deleted record, which must follow the earlier records of its child streams.

        Without stored values it does not wait on disk, because a child may be waiting for a later record of its key.
        """
        delay = None
        for child_name, parent_patterns in self._parent_patterns_by_stream.items():
            if not _matches_other_stream([stream_name], parent_patterns, child_name):
                continue
            if self._streams[child_name].busy_keys or self.backlog.keys_by_stream.get(child_name):
                return Delay.SCHEDULED_WRITES
            if has_stored_values and child_name in self.waiting.stream_names:
                delay = Delay.END_OF_INPUT
        return delay

    def delay_records(self, segment: Segment, keys: Sequence[bytes], delays: Mapping[int, Delay]) -> None:
        """Hold the records of `segment` whose indexes are in `delays`."""
        for delay, destination in ((Delay.SCHEDULED_WRITES, self.backlog), (Delay.END_OF_INPUT, self.waiting)):
            indexes = sorted(index for index in delays if delays[index] is delay)
            if indexes:
                destination.add_segment(segment.select_records(indexes), [keys[index] for index in indexes])

    def add_follow_up(self, delivery: Delivery, segment: Segment) -> None:
        """Note a scheduled record whose write may only resolve an earlier intent. `segment` has that record."""
        self.follow_ups.append((delivery, segment))
        self.backlog.reserve_memory(segment)

    def take_follow_ups(self) -> list[Segment]:
        """Return the records that must be routed again. Call it when no write is scheduled."""
        segments = [segment for delivery, segment in self.follow_ups if delivery.needs_follow_up]
        self.follow_ups = []
        return segments

    def take_backlog(self) -> list[Segment]:
        """Return the records of the backlog, and start a new one."""
        segments = self.backlog.segments
        self.backlog = Backlog()
        return segments

    def take_waiting(self) -> Iterator[Segment]:
        """Return the records that wait for the end of the input, and start a new list of them."""
        segments = self.waiting.release_segments()
        self.waiting = WaitingRecords()
        return segments


def _matches_other_stream(stream_names: Collection[str], patterns: Sequence[str], own_name: str) -> bool:
    return any(name != own_name for name in filter_streams(stream_names, patterns))
