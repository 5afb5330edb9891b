"""Which stored keys a stream had in the input, and whether that input is a complete snapshot."""

import zlib
from collections import deque
from collections.abc import Sequence
from itertools import repeat

from rest_core.helpers.json import dumps, loads
from target_rest.delivery.buffer import BufferedTable

_RUN_ROW = b"run"
_VERSION_ROW = b"version"
_EARLIER_VERSIONS_ROW = b"earlier_versions"
_MAX_EARLIER_VERSION_COUNT = 1000
_PRESENT = b"\1"

_INCREMENTAL_REASON = (
    "its SCHEMA has `bookmark_properties`, so the input has only the records that changed. "
    "Read the stream in full (FULL_TABLE), or send deleted records with `_sdc_deleted_at`"
)
_NULL_KEY_REASON = "a record has a null key, so it may be any of the stored records. Correct that record"


class Snapshot:
    """The presence of one stream's keys: one byte for each entry number, which is 1 if the input had that key.

    Marking a key writes no row, which keeps an unchanged record cheap.

    Args:
        table: The stream's rows of `SNAPSHOTS`.
        entry_count: One more than the highest entry number.

    Attributes:
        has_records: Whether the input had a record of the stream.
        has_null_key: Whether any of those had a null key.
        is_incremental: Whether a SCHEMA had `bookmark_properties`.
        is_replay: Whether any of the stream's input is from an errors file.
        is_activated: Whether an ACTIVATE_VERSION has shown that the records so far are a complete snapshot.
    """

    def __init__(self, table: BufferedTable, entry_count: int) -> None:
        self.has_records = False
        self.has_null_key = False
        self.is_incremental = False
        self.is_replay = False
        self.is_activated = False
        self._table = table
        self._presence = bytearray(entry_count)
        self._initial_count = entry_count
        self._version: str | None = None
        self._has_versioned_records = False
        self._earlier_presence = b""  # Of the earlier runs that had `_version`.
        self._is_modified = False

    @property
    def unsafe_reason(self) -> str | None:
        """Why the missing keys must not be deleted even if the tap has succeeded, or None."""
        if self.is_incremental:
            return _INCREMENTAL_REASON
        return _NULL_KEY_REASON if self.has_null_key else None

    def allocate_number(self) -> int:
        """Return the entry number for a new key of the input."""
        self._presence += _PRESENT
        self._is_modified = True
        return len(self._presence) - 1

    def mark_present(self, numbers: Sequence[int]) -> None:
        """Note that the input has the keys with these entry numbers."""
        # In a dry run, another process may have added entries.
        self._presence += bytes(max(max(numbers, default=-1) + 1 - len(self._presence), 0))
        deque(map(self._presence.__setitem__, numbers, repeat(1)), maxlen=0)  # This runs the loop in C.
        self._is_modified = True

    def observe_records(self, version: str | None, announced_version: str | None) -> None:
        """Note that records have arrived, so that an earlier ACTIVATE_VERSION proves nothing.

        Args:
            version: The `version` of the RECORD messages.
            announced_version: That of an ACTIVATE_VERSION before the first record. It applies if they have none.
        """
        self.has_records = True
        self.is_activated = False
        if version is not None:
            self._has_versioned_records = True
            self._set_version(version)
        elif announced_version is not None and self._version is None:
            self._set_version(announced_version)

    def activate_version(self, version: str) -> None:
        """Handle the first ACTIVATE_VERSION of `version` in the input."""
        if not self.has_records or self.is_activated:
            return
        if version == self._version or not self._has_versioned_records:
            self._set_version(version)
            self.is_activated = True

    def build_version_presence(self) -> bytes:
        """Return the keys of this run together with those that earlier runs had under the same version."""
        merged_presence = int.from_bytes(self._presence, "little") | int.from_bytes(self._earlier_presence, "little")
        return merged_presence.to_bytes(max(len(self._presence), len(self._earlier_presence)), "little")

    def stage_version(self) -> None:
        """Store the keys of the current version, for a run that resumes it."""
        if self._version is not None and self._is_modified:
            self._is_modified = False
            self._stage_row(_VERSION_ROW, self._version, self.build_version_presence())

    def stage_run(self, run_id: str) -> None:
        """Store the keys of this run, for `--delete-missing`."""
        self._stage_row(_RUN_ROW, [run_id, self.unsafe_reason], bytes(self._presence))

    def load_run(self, run_id: str) -> tuple[bytes, str | None] | None:
        """Return the presence and the `unsafe_reason` of a run, or None if the stream was absent from it."""
        row = self._table.fetch_rows([_RUN_ROW]).get(_RUN_ROW)
        if row is None:
            return None
        stored_run_id, unsafe_reason = loads(row[1])
        return (self._decode_presence(row[2]), unsafe_reason) if stored_run_id == run_id else None

    def _set_version(self, version: str) -> None:
        if version == self._version:
            return
        self.stage_version()
        self._version = version
        self._is_modified = True
        self._earlier_presence = b""
        rows = self._table.fetch_rows([_VERSION_ROW, _EARLIER_VERSIONS_ROW])
        if _VERSION_ROW not in rows:
            return
        _, label, presence = rows[_VERSION_ROW]
        if loads(label) == version:
            self._earlier_presence = self._decode_presence(presence)
            return

        # Only the latest version has its keys stored, so an earlier one that is resumed may have had any key.
        earlier_versions = loads(rows[_EARLIER_VERSIONS_ROW][1]) if _EARLIER_VERSIONS_ROW in rows else []
        if version in earlier_versions:
            self._earlier_presence = _PRESENT * self._initial_count
        self._stage_row(_EARLIER_VERSIONS_ROW, [*earlier_versions, loads(label)][-_MAX_EARLIER_VERSION_COUNT:], b"")

    def _decode_presence(self, data: bytes) -> bytes:
        """A key that was added since the presence was stored, as by a replay, counts as present."""
        return zlib.decompress(data).ljust(self._initial_count, _PRESENT)

    def _stage_row(self, name: bytes, label: object, presence: bytes) -> None:
        self._table.stage_row((name, dumps(label), zlib.compress(presence, zlib.Z_BEST_SPEED)))
