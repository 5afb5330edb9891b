"""The target's tables. The order of each table's columns is that of its row type."""

from enum import IntEnum
from typing import NamedTuple

from rest_core.sync_store.entries import EntryTable


class EntryStatus(IntEnum):
    """The outcome of the latest write of a key."""

    CONFIRMED = 0
    REJECTED = 1
    PENDING = 2


class Entry(NamedTuple):
    """What the target knows about one key of one stream.

    Attributes:
        key: The encoded key, with each value as a string.
        number: The key's index in the stream's presence maps.
        key_values: The encoded key, with each value in its original type.
        fingerprint: The hashes of the delivered content, or None if that content is not known.
        stored_values: The values that `store` selected, as a JSON object.
        is_deleted: 1 if the delivered record was a deleted one, and otherwise 0.
        status: An `EntryStatus`.
        intent: The encoded write that the API may have applied. It is set if `status` is `PENDING`.
    """

    key: bytes
    number: int
    key_values: bytes
    fingerprint: bytes | None = None
    stored_values: bytes | None = None
    is_deleted: int = 0
    status: int = int(EntryStatus.CONFIRMED)
    intent: bytes | None = None


ENTRIES = EntryTable(
    "sync_store_target_entries",
    keys={"key": bytes},
    values={
        "number": int,
        "key_values": bytes,
        "fingerprint": bytes,
        "stored_values": bytes,
        "is_deleted": int,
        "status": int,
        "intent": bytes,
    },
)
# The members of each group of records that share one request.
GROUPS = EntryTable("sync_store_target_groups", keys={"key": bytes}, values={"members": bytes, "revision": bytes})
# The keys that a stream had in its last run, and in the runs of its latest version.
SNAPSHOTS = EntryTable("sync_store_target_snapshots", keys={"name": bytes}, values={"label": bytes, "presence": bytes})
# The tables whose rows belong to the scope of a stream.
STREAM_TABLES = (ENTRIES, GROUPS, SNAPSHOTS)
# The last run of the routes of each name. These rows belong to no scope.
RUNS = EntryTable("sync_store_target_runs", keys={"route_name": bytes}, values={"run_id": bytes, "has_succeeded": int})
