"""A temporary database for the records that cannot be scheduled until the input ends."""

import pickle
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple
lazy import sqlite3

from rest_core.helpers.json import Record

_MAX_UNGROUPED_CHUNK_SIZE = 100

_CREATE_TABLE = """
create table records (
    position integer primary key, source_id integer, record_key text, group_key text, record_bytes real, data blob
)
"""
_CREATE_KEY_INDEX = (
    "create index if not exists records_by_key on records (record_key, position) where group_key is not null"
)
_DELETE_SUPERSEDED = """
delete from records
where group_key is not null
    and source_id in (select value from json_each(?))
    and exists (
        select 1 from records as later
        where later.record_key = records.record_key and later.group_key is not null
            and later.position > records.position
    )
returning source_id
"""
_PREPARE_RELEASE = f"""
{_CREATE_KEY_INDEX};
create table groups (group_key text primary key, last_position integer) without rowid;
insert into groups select group_key, max(position) from records where group_key is not null group by group_key;
create table sources (source_id integer primary key, rank integer);
"""
# A group is released at the position of its last record. Any other record keeps its position, but follows the group
# that has the last earlier version of it, unless a group has a later version.
_SELECT_IN_RELEASE_ORDER = """
select source_id, record.group_key, record_bytes, data
from records as record join sources using (source_id) left join groups using (group_key)
order by
    rank,
    coalesce(
        groups.last_position,
        (
            select case when member.position < record.position then max(last_position, record.position) end
            from records as member join groups using (group_key)
            where member.record_key = record.record_key and member.group_key is not null
            order by member.position desc limit 1
        ),
        record.position
    ),
    record.group_key is null,
    record.position
"""


class SpooledRecord(NamedTuple):
    """A record in the spool.

    Attributes:
        source_id: The caller's identifier for the record's stream and route.
        record_key: The record's stream and primary key, or None if it has no key.
        group_key: Equal for the records that are released together; None for a record that is released by itself.
        record_bytes: The estimated memory use of the record.
        data: The record's fields.
    """

    source_id: int
    record_key: str | None
    group_key: str | None
    record_bytes: float
    data: Record


class ReleasedRecords(NamedTuple):
    """One group, or consecutive other records. `source_id` is that of the last record; `record_bytes` is the mean."""

    source_id: int
    group_key: str | None
    record_bytes: float
    records: list[Record]


class RecordSpool:
    """Stores records on disk, and releases them in input order, with the records of each group together."""

    def __init__(self) -> None:
        # With an empty name, SQLite uses a private file that has no directory entry.
        self._connection = sqlite3.connect("")
        self._connection.execute(_CREATE_TABLE)

    def add_records(self, records: Sequence[SpooledRecord]) -> None:
        """Append `records`."""
        # Pickle keeps the types that stream maps and Parquet files produce, which JSON would change.
        rows = [(*record[:-1], pickle.dumps(record.data)) for record in records]
        self._connection.executemany("insert into records values (null, ?, ?, ?, ?, ?)", rows)

    def delete_superseded_records(self, source_ids: list[int]) -> Counter[int]:
        """Delete each grouped record of `source_ids` that has a later version in any group, and count by source."""
        self._connection.execute(_CREATE_KEY_INDEX)
        deleted_rows = self._connection.execute(_DELETE_SUPERSEDED, [str(source_ids)])
        return Counter(map(itemgetter(0), deleted_rows))

    def release_records(self, ranks_by_source_id: Mapping[int, int]) -> Iterator[ReleasedRecords]:
        """Yield all records, those of a lower rank first, and then delete the database."""
        try:
            self._connection.executescript(_PREPARE_RELEASE)
            self._connection.executemany("insert into sources values (?, ?)", ranks_by_source_id.items())
            numbered_rows = enumerate(self._connection.execute(_SELECT_IN_RELEASE_ORDER))
            for _, chunk in groupby(numbered_rows, _get_chunk_key):
                source_ids, group_keys, sizes, pickles = zip(*map(itemgetter(1), chunk), strict=True)
                records = list(map(pickle.loads, pickles))
                yield ReleasedRecords(source_ids[-1], group_keys[-1], sum(sizes) / len(sizes), records)
        finally:
            self.close()

    def close(self) -> None:
        """Delete the database."""
        self._connection.close()


def _get_chunk_key(numbered_row: tuple[int, tuple[Any, ...]]) -> Hashable:
    row_number, (source_id, group_key, *_) = numbered_row
    return group_key or (source_id, row_number // _MAX_UNGROUPED_CHUNK_SIZE)
