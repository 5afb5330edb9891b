"""The keys that the tap has read, for `detect_deletes`. The table and the metadata are stored formats."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy

from rest_core.sync_store.database import Row
from rest_core.sync_store.entries import EntryTable
from rest_core.sync_store.errors import SyncStoreError
from rest_core.sync_store.store import SyncStore

# The database filters by a list of IDs much faster than Python, but limits the parameters of one statement.
MAX_ID_LIST_LENGTH = 30_000

TAP_KEYS = EntryTable(
    "sync_store_tap_keys",
    keys={"key": bytes},
    values={"id": int, "group_id": int, "parent_key": bytes, "checksum": int, "run": int, "deleted_at": int},
    indexes=["deleted_at"],
)


class TapEntry(NamedTuple):
    """A row of `TAP_KEYS`.

    Attributes:
        key: The encoded primary key.
        id: A small number that is unique in the scope. It indexes the in-memory record of the keys that a run has read.
        group_id: Identifies the parent record and the `for_each` values under which the key was last read.
        parent_key: The encoded primary key of that parent record, if any.
        checksum: The checksum of the record as it was last emitted, if the stream can have a bookmark.
        run: The run that last wrote the row.
        deleted_at: For a tombstone, the time of its detection in epoch seconds.
    """

    key: bytes
    id: int
    group_id: int | None
    parent_key: bytes | None
    checksum: int | None
    run: int
    deleted_at: int | None


class TapScopeMetadata(msgspec.Struct):
    """The metadata document of a scope.

    Attributes:
        key_set: The fingerprint of the query that the entries belong to.
        run: The number of the latest run.
        full_read_run: The latest run that began to read the stream without its bookmarks.
    """

    key_set: str = ""
    run: int = 0
    full_read_run: int = 0


class TapKeyStore:
    """The locked scope of one stream in one shard.

    Attributes:
        entries: The rows, as plain tuples in the order of `TapEntry`.
    """

    def __init__(self, store: SyncStore, stream_name: str, shard_id: str | None) -> None:
        self.identity = store.identity
        self.location = store.database.location
        self._store = store
        self._scope = store.open_scope("tap", stream_name, shard_id or "")
        self.entries = self._scope.open_entries(TAP_KEYS)
        try:
            self.metadata = msgspec.convert(self._scope.load_metadata(), TapScopeMetadata)
        except msgspec.ValidationError as error:
            problem = f"the metadata of stream '{stream_name}' is corrupt ({error}). Restore the store from a backup."
            raise SyncStoreError(self.location, problem) from None

    def start_run(self, key_set: str, *, is_full_read: bool) -> None:
        """Take the next run number, and remove all entries if they belong to another `key_set`."""
        metadata = self.metadata
        metadata.run += 1
        if is_full_read:
            metadata.full_read_run = metadata.run
        with self._store.transaction():
            if key_set != metadata.key_set:
                self.entries.delete_where()
                metadata.key_set = key_set
            self._scope.save_metadata(msgspec.structs.asdict(metadata))

    def get_statistics(self) -> tuple[int, int]:
        """Return the number of entries that are not tombstones, and the next unused `id`."""
        columns = TAP_KEYS.columns
        live_count = sqlalchemy.func.count() - sqlalchemy.func.count(columns.deleted_at)
        query = sqlalchemy.select(live_count, sqlalchemy.func.max(columns.id)).where(columns.scope_id == self._scope.id)
        [(entry_count, max_id)] = self._store.database.fetch_rows(query)
        return entry_count, 0 if max_id is None else max_id + 1

    def get_rows(self, keys: Sequence[bytes]) -> dict[bytes, Row]:
        """Return the rows that exist for `keys`, by key."""
        return {row[0]: row for row in self.entries.get_rows(list(zip(keys)))}

    def has_tombstones(self) -> bool:
        """Return whether any entry is a tombstone."""
        return self.entries.count_rows(TAP_KEYS.columns.deleted_at.is_not(None)) > 0

    def scan_live_entries(self, flags: bytearray, *, flag: int) -> Iterator[list[TapEntry]]:
        """Yield, in pages, the entries that are not tombstones and have the value `flag` at their `id` in `flags`."""
        is_live = TAP_KEYS.columns.deleted_at.is_(None)
        match_count = flags.count(flag)
        if match_count > MAX_ID_LIST_LENGTH:
            pages = self.entries.scan_pages(is_live)
        else:
            entry_ids = [match.start() for match in re.finditer(bytes([flag]), flags)]
            pages = self.entries.scan_pages(is_live, TAP_KEYS.columns.id.in_(entry_ids), page_size=match_count + 1)
        for rows in pages:
            if entries := [TapEntry._make(row) for row in rows if flags[row[1]] == flag]:
                yield entries

    def scan_tombstones(self, after_run: int) -> Iterator[list[TapEntry]]:
        """Yield the tombstones of the runs after `after_run`, in pages."""
        if not self.has_tombstones():
            return
        columns = TAP_KEYS.columns
        for rows in self.entries.scan_pages(columns.deleted_at.is_not(None), columns.run > after_run):
            yield list(map(TapEntry._make, rows))
