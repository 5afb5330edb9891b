"""Decides which stored keys are deleted. A key is deleted only if every read that could have returned it lacks it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from rest_core.sync_store.tap_entries import TapEntry, TapKeyStore
from tap_rest.deletes.groups import ParentKey
from tap_rest.deletes.key_reader import get_retyped_keys
from tap_rest.deletes.tracker import KeyTracker, ReadLog

SECOND_READ_REASON = "the second read, which must confirm each missing key, failed or had shifted pages"


@dataclass
class MissingKeys:
    """The entries that are to become tombstones.

    Attributes:
        flags: 1 at the `id` of each entry.
        unconfirmed_parents: The parents whose missing keys need a second read.
    """

    flags: bytearray
    unconfirmed_parents: set[ParentKey] = field(default_factory=set)

    @property
    def count(self) -> int:
        """The number of entries."""
        return self.flags.count(1)


def find_missing_keys(tracker: KeyTracker, owner_store: TapKeyStore | None) -> MissingKeys:
    """Find the unread keys of groups that were read completely, and of deleted parent records.

    Args:
        tracker: The first read, which has ended without an error.
        owner_store: The entries of the stream that the parent keys refer to, after its own comparison.
    """
    missing_keys = MissingKeys(bytearray(len(tracker.seen_flags)))
    if not tracker.has_unseen_entries:
        return missing_keys
    if owner_store and not owner_store.has_tombstones():
        owner_store = None

    for entries in tracker.store.scan_live_entries(tracker.seen_flags, flag=0):
        read_groups = tracker.read_groups.find_members({entry.group_id for entry in entries})
        deleted_parents = _find_deleted_parents(entries, owner_store)
        absent_entries = [
            entry
            for entry in entries
            if entry.parent_key not in tracker.incomplete_parents
            and (entry.group_id in read_groups or entry.parent_key in deleted_parents)
        ]
        for entry in _remove_retyped_entries(absent_entries, tracker.store, tracker.has_seen):
            missing_keys.flags[entry.id] = 1
            if entry.parent_key in tracker.unconfirmed_parents:
                missing_keys.unconfirmed_parents.add(entry.parent_key)
    return missing_keys


def apply_second_read(missing_keys: MissingKeys, tracker: KeyTracker, second_read: ReadLog) -> None:
    """Keep only the missing keys that `second_read` confirms, and add its gaps to `tracker`.

    Numbered pages skip a record only if an earlier record disappears. Both reads are therefore reliable if the
    second has every key of the first.
    """
    has_global_keys = tracker.reader.has_global_keys
    unreliable_parents = set(second_read.incomplete_parents)
    shiftable_parents = tracker.shiftable_parents | second_read.shiftable_parents
    if shiftable_parents:
        for entries in tracker.store.scan_live_entries(tracker.seen_flags, flag=1):
            lost_entries = [entry for entry in entries if not second_read.seen_flags[entry.id]]
            read_groups = second_read.read_groups.find_members({entry.group_id for entry in lost_entries})
            lost_parents = {entry.parent_key for entry in lost_entries if entry.group_id in read_groups}
            unreliable_parents |= lost_parents & shiftable_parents

    for entries in tracker.store.scan_live_entries(missing_keys.flags, flag=1):
        read_groups = second_read.read_groups.find_members({entry.group_id for entry in entries})
        for entry in entries:
            is_unconfirmed = entry.parent_key in missing_keys.unconfirmed_parents and entry.group_id not in read_groups
            if is_unconfirmed or entry.parent_key in unreliable_parents or (has_global_keys and unreliable_parents):
                missing_keys.flags[entry.id] = 0
                tracker.incomplete_parents.setdefault(entry.parent_key, SECOND_READ_REASON)
            elif second_read.seen_flags[entry.id]:
                missing_keys.flags[entry.id] = 0


def store_tombstones(missing_keys: MissingKeys, store: TapKeyStore, deleted_at: int) -> None:
    """Turn the entries of `missing_keys` into tombstones of the current run."""
    if not missing_keys.count:
        return
    for entries in store.scan_live_entries(missing_keys.flags, flag=1):
        run = store.metadata.run
        store.entries.upsert_rows([entry._replace(checksum=None, run=run, deleted_at=deleted_at) for entry in entries])


def iter_pending_tombstones(tracker: KeyTracker, after_run: int) -> Iterator[list[TapEntry]]:
    """Yield pages of the tombstones after `after_run`, except those that the API itself has sent in this run."""
    for entries in tracker.store.scan_tombstones(after_run):
        unseen_entries = [entry for entry in entries if not tracker.has_seen(entry)]
        yield _remove_retyped_entries(unseen_entries, tracker.store, lambda entry: not entry.deleted_at)


def _find_deleted_parents(entries: list[TapEntry], owner_store: TapKeyStore | None) -> set[bytes]:
    if owner_store is None:
        return set()
    parent_keys = {entry.parent_key for entry in entries if entry.parent_key}
    parent_entries = map(TapEntry._make, owner_store.get_rows(list(parent_keys)).values())
    return {entry.key for entry in parent_entries if entry.deleted_at}


def _remove_retyped_entries(
    entries: list[TapEntry], store: TapKeyStore, is_live: Callable[[TapEntry], bool]
) -> list[TapEntry]:
    """Forget the entries whose keys are live with other JSON types. A tombstone would delete that row."""
    retyped_keys = {entry.key: get_retyped_keys(entry.key) for entry in entries}
    rows = store.get_rows([key for keys in retyped_keys.values() for key in keys])
    live_keys = {entry.key for entry in map(TapEntry._make, rows.values()) if is_live(entry)}
    replaced_keys = {key for key, keys in retyped_keys.items() if not live_keys.isdisjoint(keys)}
    store.entries.delete_rows(list(zip(replaced_keys)))
    return [entry for entry in entries if entry.key not in replaced_keys]
