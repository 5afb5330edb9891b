"""Records which groups of keys a run has read. A group is one parent record with one set of `for_each` values."""

import sqlite3
import weakref
from collections.abc import Iterable
from typing import Any

from rest_core.helpers.json import dumps
from rest_core.sync_store.keys import hash_content

MAX_IN_MEMORY_GROUP_COUNT = 100_000

_GROUP_ID_BYTES = 8

# The encoded primary key of a parent record, or None if the records of the stream have no single parent.
type ParentKey = bytes | None


def compute_group_id(identity: Any) -> int:
    """Return the signed 64-bit hash of a JSON value. It is stored, so it must not change."""
    return to_group_id(hash_content(identity))


def to_group_id(digest: bytes) -> int:
    """Shorten a hash to a group ID."""
    return int.from_bytes(digest[:_GROUP_ID_BYTES], signed=True)


class GroupSet:
    """A set of group IDs that moves to a temporary database whenever it reaches `max_in_memory_count`."""

    def __init__(self, max_in_memory_count: int = MAX_IN_MEMORY_GROUP_COUNT) -> None:
        self._max_in_memory_count = max_in_memory_count
        self._recent_ids: set[int | None] = set()
        self._database: sqlite3.Connection | None = None

    def add_ids(self, group_ids: Iterable[int | None]) -> None:
        """Add `group_ids`. None is the only group of a stream without partitions, and is never among many."""
        self._recent_ids.update(group_ids)
        if len(self._recent_ids) < self._max_in_memory_count:
            return
        if self._database is None:
            self._database = sqlite3.connect("", check_same_thread=False)
            weakref.finalize(self, self._database.close)
            self._database.execute("CREATE TABLE groups (id INTEGER PRIMARY KEY)")
        statement = "INSERT OR IGNORE INTO groups SELECT value FROM json_each(?) ORDER BY value"
        self._database.execute(statement, [dumps(list(self._recent_ids)).decode()])
        self._recent_ids = set()

    def find_members(self, group_ids: set[int | None]) -> set[int | None]:
        """Return those of `group_ids` that are in the set."""
        members = group_ids & self._recent_ids
        if self._database is not None:
            query = "SELECT id FROM groups WHERE id IN (SELECT value FROM json_each(?))"
            rows = self._database.execute(query, [dumps(list(group_ids)).decode()])
            members.update(group_id for (group_id,) in rows)
        return members
