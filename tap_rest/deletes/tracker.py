"""Stores the keys that a run reads, and records what it has read."""

import time
from collections.abc import Sequence
from itertools import compress
from operator import itemgetter
from typing import Any

from rest_core.helpers.json import Record
from rest_core.sync_store.tap_entries import TapEntry, TapKeyStore
from tap_rest.config.records import DELETED_AT_COLUMN
from tap_rest.deletes.checksums import FieldSelector, compute_checksums
from tap_rest.deletes.groups import GroupSet, ParentKey
from tap_rest.deletes.key_reader import KeyReader, Origin, compute_parent_group_ids, has_credential
from tap_rest.partitions.context import Partition

_get_id = itemgetter(TapEntry._fields.index("id"))
_CHECKSUM_INDEX = TapEntry._fields.index("checksum")


class ReadLog:
    """What one read of one stream has received. This base class does not change the store.

    Attributes:
        seen_flags: 1 at the `id` of each entry that was read.
        read_groups: The groups that were requested without a bookmark.
        incomplete_parents: The reason why each parent's records may be incomplete.
        unconfirmed_parents: The parents whose records could have moved out of reach during the read.
        shiftable_parents: Those of `unconfirmed_parents` that have numbered pages.
        request_count: The number of responses.
    """

    def __init__(self, reader: KeyReader, store: TapKeyStore, entry_count: int) -> None:
        self.reader = reader
        self.store = store
        self.seen_flags = bytearray(entry_count)
        self.read_groups = GroupSet()
        self.incomplete_parents: dict[ParentKey, str] = {}
        self.unconfirmed_parents: set[ParentKey] = set()
        self.shiftable_parents: set[ParentKey] = set()
        self.request_count = 0

    def has_seen(self, entry: TapEntry) -> bool:
        """Return whether this read has received the key of `entry`."""
        return bool(self.seen_flags[entry.id])

    def register_unfiltered_query(self, partition: Partition) -> None:
        """Record that every record of `partition` is about to be passed to this log, unless a gap follows."""
        if self.reader.origin is not Origin.PARENT_RECORD:
            self.read_groups.add_ids([self.reader.get_group_id(partition)])

    def register_ancestor_query(self, partition: Partition) -> None:
        """Record that an ancestor is read for `partition`. If it has no records, this stream has none either."""
        if self.reader.origin is Origin.ALL_PARENTS:
            self.register_unfiltered_query(partition)

    def register_parent_records(self, parent_records: Sequence[Record]) -> None:
        """Record that every item of `parent_records` is about to be passed to this log."""
        if self.reader.origin is Origin.PARENT_RECORD:
            assert self.reader.owner
            self.read_groups.add_ids(compute_parent_group_ids(self.reader.owner.read_keys(parent_records)))

    def register_gap(self, partition: Partition, reason: str) -> None:
        """Record that the responses for `partition` may lack records. A list inside a record is still complete."""
        if self.reader.origin is not Origin.PARENT_RECORD:
            self.incomplete_parents.setdefault(self.reader.get_parent_key(partition), reason)

    def register_query(self, partition: Partition, page_count: int, *, is_unconfirmed: bool, can_shift: bool) -> None:
        """Record a finished query, and whether a key that it lacks needs a second read."""
        self.request_count += page_count
        if is_unconfirmed and self.reader.origin is not Origin.PARENT_RECORD:
            parent_key = self.reader.get_parent_key(partition)
            self.unconfirmed_parents.add(parent_key)
            if can_shift:
                self.shiftable_parents.add(parent_key)

    def observe_records(self, records: list[Record], partition: Partition) -> None:
        """Record that `records` exist."""
        if not self.reader.primary_keys:
            return
        for entry_id in map(_get_id, self.store.get_rows(self.reader.read_keys(records)).values()):
            self.seen_flags[entry_id] = 1


class KeyTracker(ReadLog):
    """The log of a run's first read, which also writes new and changed entries.

    An entry is committed before its record is emitted, so a target never has a row whose key the store lacks.

    Attributes:
        initial_count: The number of keys, without tombstones, that were stored when the run began.
        secret_key_count: The number of records that were not stored, because their keys contain a credential.
    """

    def __init__(
        self, reader: KeyReader, store: TapKeyStore, *, delivered_run: int, has_removals: bool, stores_checksums: bool
    ) -> None:
        """Start tracking, after `store.start_run`.

        Args:
            reader: Reads the identities of the records.
            store: The stream's entries.
            delivered_run: The latest run whose records the target is known to have.
            has_removals: Whether a record with `_sdc_deleted_at` is the API's own tombstone.
            stores_checksums: Whether a full read may have to tell which records have changed.
        """
        self.initial_count, self._initial_id_count = store.get_statistics()
        super().__init__(reader, store, self._initial_id_count)
        self.secret_key_count = 0
        self._run = store.metadata.run
        self._delivered_run = delivered_run
        self._has_removals = has_removals
        self._stores_checksums = stores_checksums
        self._seen_tombstone_count = 0

    @property
    def has_unseen_entries(self) -> bool:
        """Whether any key that was stored at the start of the run has not been read."""
        seen_count = self.seen_flags.count(1, 0, self._initial_id_count)
        return seen_count - self._seen_tombstone_count < self.initial_count

    def observe_records(self, records: list[Record], partition: Partition) -> None:
        """Store the keys of records that are not emitted, or that a child stream receives."""
        if self.reader.primary_keys:
            self._track_records(records, partition, select_fields=None)

    def track_output(self, records: list[Record], partition: Partition, select_fields: FieldSelector) -> list[Record]:
        """Store the keys of records that are about to be emitted, and return those that the target may lack.

        Args:
            records: Raw or decoded records.
            partition: The partition that they come from.
            select_fields: Returns the part of each decoded record that is emitted.
        """
        return list(compress(records, self._track_records(records, partition, select_fields)))

    def _track_records(
        self, records: list[Record], partition: Partition, select_fields: FieldSelector | None
    ) -> list[bool]:
        """Update the entries of `records`, and return for each whether the target may lack this version of it.

        `select_fields` is None if the records are not emitted.
        """
        is_output = select_fields is not None
        keys = self.reader.read_keys(records)
        group_ids, parent_keys = self._read_origins(records, partition)
        deletion_times = self._read_deletion_times(records)
        # Without earlier entries, a key that the output repeats only gets a new ID.
        needs_lookup = self._initial_id_count > 0 or not is_output
        rows_by_key = self.store.get_rows(keys) if needs_lookup else {}
        stored_rows = list(map(rows_by_key.get, keys))
        checksums: Sequence[int | None] = [None] * len(records)
        if select_fields and self._stores_checksums:
            stored_checksums = [row[_CHECKSUM_INDEX] if row else None for row in stored_rows]
            checksums = compute_checksums(records, stored_checksums, select_fields)

        seen_flags = self.seen_flags
        run = self._run
        changed_rows = []
        undelivered_flags = []
        # The loop uses plain tuples and no calls of its own, because it runs for every record.
        for key, stored_row, group_id, parent_key, checksum, deleted_at in zip(
            keys, stored_rows, group_ids, parent_keys, checksums, deletion_times, strict=True
        ):
            if stored_row is None:
                changed_rows.append((key, len(seen_flags), group_id, parent_key, checksum, run, deleted_at))
                seen_flags.append(1)
                undelivered_flags.append(True)
                continue

            _, entry_id, stored_group_id, stored_parent_key, stored_checksum, stored_run, stored_deleted_at = stored_row
            if stored_deleted_at and not seen_flags[entry_id]:
                self._seen_tombstone_count += 1
            was_seen = seen_flags[entry_id]
            seen_flags[entry_id] = 1
            if stored_deleted_at or deleted_at:
                is_changed = is_output or bool(stored_deleted_at) != bool(deleted_at)
            elif stored_group_id != group_id or stored_parent_key != parent_key:
                is_changed = is_output or not was_seen
            else:
                is_changed = is_output and stored_checksum != checksum
            if is_changed:
                changed_rows.append((key, entry_id, group_id, parent_key, checksum, run, deleted_at))
            undelivered_flags.append(is_changed or stored_run > self._delivered_run)

        self._write_rows(changed_rows)
        return undelivered_flags

    def _read_origins(
        self, records: list[Record], partition: Partition
    ) -> tuple[Sequence[int | None], Sequence[ParentKey]]:
        """Return the group and the parent key of each record."""
        reader = self.reader
        if reader.origin is Origin.PARENT_RECORD:
            parent_keys = reader.read_parent_keys(records)
            return compute_parent_group_ids(parent_keys), parent_keys
        return [reader.get_group_id(partition)] * len(records), [reader.get_parent_key(partition)] * len(records)

    def _read_deletion_times(self, records: list[Record]) -> list[int | None]:
        if not self._has_removals:
            return [None] * len(records)
        current_time = int(time.time())
        return [current_time if record.get(DELETED_AT_COLUMN) else None for record in records]

    def _write_rows(self, rows: list[Any]) -> None:
        """Write `rows`, except those whose key or parent key contains a credential."""
        if not rows:
            return
        parent_keys = set(map(itemgetter(3), rows)) - {None}
        if has_credential(b"".join([*map(itemgetter(0), rows), *parent_keys])):
            safe_rows = [row for row in rows if not has_credential(row[0] + (row[3] or b""))]
            self.secret_key_count += len(rows) - len(safe_rows)
            rows = safe_rows
        self.store.entries.upsert_rows(rows)
