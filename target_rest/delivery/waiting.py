"""The records that cannot be routed yet: in memory until earlier writes complete, or on disk until the input ends."""

import pickle
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from rest_core.errors import RestError
from rest_core.helpers.json import Record
from rest_core.http.errors import RequestError
from target_rest.records import InputStream
from target_rest.routes import Route

_MAX_BACKLOG_BYTES = 8 * 2**20
_MAX_BACKLOG_SECONDS = 1.0
_RECORD_OVERHEAD_BYTES = 500
_KEYS_PER_QUERY = 500

_CREATE_TABLES = """
create table segments (position integer primary key, source_id integer, record_bytes real, records blob);
create table keys (stream blob, key blob, primary key (stream, key)) without rowid;
"""


class Segment(NamedTuple):
    """Records of one stream, in input order.

    Attributes:
        stream: The records' stream.
        records: The records.
        record_bytes: The estimated memory use of one record.
        error: If set, the records fail with this error instead of being sent.
        group_route: If set, the records are a group that this route sends in one request.
        has_missing_keys: Whether `delete_missing` has built the records.
    """

    stream: InputStream
    records: list[Record]
    record_bytes: float
    error: RequestError | None = None
    group_route: Route | None = None
    has_missing_keys: bool = False

    def select_records(self, indexes: Sequence[int]) -> Segment:
        """Return a copy that has only the records at `indexes`."""
        return self._replace(records=[self.records[index] for index in indexes])


class Backlog:
    """The records that wait in memory for the scheduled writes, such as an earlier record of the same key.

    Attributes:
        segments: The records, in input order.
        keys_by_stream: Their keys.
    """

    def __init__(self) -> None:
        self.segments: list[Segment] = []
        self.keys_by_stream: dict[str, set[bytes]] = defaultdict(set)
        self._estimated_bytes = 0.0
        self._deadline = float("inf")

    @property
    def is_due(self) -> bool:
        """Whether the records use too much memory or have waited too long."""
        return self._estimated_bytes > _MAX_BACKLOG_BYTES or time.monotonic() > self._deadline

    def add_segment(self, segment: Segment, keys: Sequence[bytes]) -> None:
        """Append the records of `segment`, which have `keys`."""
        self.segments.append(segment)
        self.keys_by_stream[segment.stream.name].update(keys)
        self.reserve_memory(segment)

    def reserve_memory(self, segment: Segment) -> None:
        """Count `segment` towards the limits of the backlog."""
        self._estimated_bytes += (segment.record_bytes + _RECORD_OVERHEAD_BYTES) * len(segment.records)
        self._deadline = min(self._deadline, time.monotonic() + _MAX_BACKLOG_SECONDS)


class WaitingRecords:
    """The records that wait on disk for a parent, and the later records of their keys.

    Attributes:
        record_count: The number of records.
        stream_names: Their streams.
    """

    def __init__(self) -> None:
        self.record_count = 0
        self.stream_names: set[str] = set()
        self._source_ids: dict[tuple[InputStream, RequestError | None, Route | None, bool], int] = {}
        # With an empty name, SQLite uses a private file that has no directory entry.
        self._connection = sqlite3.connect("", check_same_thread=False)
        self._connection.executescript(_CREATE_TABLES)

    def add_segment(self, segment: Segment, keys: Sequence[bytes]) -> None:
        """Append the records of `segment`, which have `keys`."""
        source = (segment.stream, segment.error, segment.group_route, segment.has_missing_keys)
        source_id = self._source_ids.setdefault(source, len(self._source_ids))
        row = (source_id, segment.record_bytes, pickle.dumps(segment.records))
        stream_id = ascii(segment.stream.name)
        with _convert_errors():
            self._connection.execute("insert into segments values (null, ?, ?, ?)", row)
            self._connection.executemany("insert or ignore into keys values (?, ?)", [(stream_id, key) for key in keys])
        self.record_count += len(segment.records)
        self.stream_names.add(segment.stream.name)

    def find_keys(self, stream_name: str, keys: Sequence[bytes]) -> set[bytes]:
        """Return those of `keys` that a waiting record has."""
        found_keys: set[bytes] = set()
        if stream_name not in self.stream_names:
            return found_keys
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            chunk = keys[start : start + _KEYS_PER_QUERY]
            query = f"select key from keys where stream = ? and key in ({','.join('?' * len(chunk))})"
            with _convert_errors():
                found_keys.update(key for (key,) in self._connection.execute(query, (ascii(stream_name), *chunk)))
        return found_keys

    def release_segments(self) -> Iterator[Segment]:
        """Yield all records in input order, and then delete the database."""
        sources = list(self._source_ids)
        query = "select source_id, record_bytes, records from segments order by position"
        try:
            with _convert_errors():
                for source_id, record_bytes, records in self._connection.execute(query):
                    stream, error, group_route, has_missing_keys = sources[source_id]
                    yield Segment(stream, pickle.loads(records), record_bytes, error, group_route, has_missing_keys)
        finally:
            self.close()

    def close(self) -> None:
        """Delete the database."""
        self._connection.close()


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise RestError(
            f"Cannot write the temporary file for records that wait for `lookup`: {error}. "
            "Free some disk space, or set TMPDIR"
        ) from error
