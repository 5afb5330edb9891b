"""The entries of one stream, and the comparison of its records with them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress
from operator import itemgetter, ne
from typing import Any

import sqlalchemy

from rest_core.errors import RestError
from rest_core.helpers.json import Record
from rest_core.sync_store.database import Row
from rest_core.sync_store.errors import SyncStoreError
from rest_core.sync_store.keys import encode_key, hash_content
from rest_core.sync_store.store import Scope
from rest_core.sync_store.target_tables import ENTRIES, GROUPS, SNAPSHOTS, Entry
from target_rest.delivery.buffer import BufferedTable, WriteBuffer
from target_rest.delivery.content import ContentHasher, FieldNames
from target_rest.delivery.entries import CONFIRMED, PENDING, Delivery
from target_rest.delivery.intents import Intent
from target_rest.delivery.keys import NULL_KEY
from target_rest.delivery.snapshots import Snapshot
from target_rest.delivery.stored_values import decode_values
from target_rest.records import InputStream

_SUMMARY_COLUMNS = ("number", "fingerprint", "status")

_get_number = itemgetter(1)


class StoredStream:
    """Read access to the entries of a stream, for `lookup`.

    Raises:
        SyncStoreError: If the entries belong to another API than `api_id`.
    """

    def __init__(self, name: str, scope: Scope, buffer: WriteBuffer, api_id: str) -> None:
        self.name = name
        self._scope = scope
        self._metadata = scope.load_metadata()
        self._table = BufferedTable(buffer, scope.open_entries(ENTRIES))
        stored_api_id = self._metadata.setdefault("api_id", api_id)
        if stored_api_id != api_id and self._has_delivered_keys():
            raise SyncStoreError(
                scope.store.database.location,
                f"the entries of stream '{name}' belong to another API: `base_url` or `api_id` has changed. "
                "Give each API its own `sync_store`. "
                f'If this is the same API at a new address, set `api_id: "{stored_api_id}"`.',
            )
        self._metadata["api_id"] = api_id

    def fetch_values(self, keys: Sequence[bytes]) -> dict[bytes, Mapping[str, Any]]:
        """Return the stored values of each of `keys` that has an entry, unless its resource may have been deleted."""
        values_by_key: dict[bytes, Mapping[str, Any]] = {}
        for entry in map(Entry._make, self._table.fetch_rows(keys).values()):
            if not (entry.intent and Intent.decode(entry.intent).may_have_deleted):
                values_by_key[entry.key] = decode_values(entry.stored_values)
        return values_by_key

    def _has_delivered_keys(self) -> bool:
        columns = ENTRIES.columns
        return self._table.entries.count_rows(columns.fingerprint.is_not(None) | (columns.status == PENDING)) > 0


class TrackedStream(StoredStream):
    """A stream whose entries this run has locked.

    Attributes:
        snapshot: The keys that the input had.
        busy_keys: The keys that have a scheduled write.
    """

    def __init__(self, name: str, scope: Scope, buffer: WriteBuffer, api_id: str) -> None:
        super().__init__(name, scope, buffer, api_id)
        self.snapshot = Snapshot(BufferedTable(buffer, scope.open_entries(SNAPSHOTS)), self._count_entry_numbers())
        self.busy_keys: set[bytes] = set()
        self._groups = BufferedTable(buffer, scope.open_entries(GROUPS))

    @property
    def key_names(self) -> list[str]:
        """The key fields, in the order of the stored keys."""
        return list(self._metadata.get("primary_keys", []))

    @property
    def field_names_by_config(self) -> Mapping[str, FieldNames]:
        """The fields that each config in the stored fingerprints used."""
        field_names: Mapping[str, FieldNames] = self._metadata.get("configs", {})
        return field_names

    def register_schema(self, stream: InputStream, hasher: ContentHasher) -> None:
        """Store the key names and field names of `stream`, before any of its records is written.

        Raises:
            RestError: If the stored entries have other key fields.
        """
        metadata = self._metadata | {
            "fields": list(stream.schema.get("properties", {})),
            "configs": {**self.field_names_by_config, hasher.config_id.hex(): hasher.field_names},
        }
        if set(stream.primary_keys) != set(self.key_names):
            if self.key_names and (self.busy_keys or self._table.staged_rows or self._has_delivered_keys()):
                raise RestError(
                    f"Stream '{self.name}': the primary keys {list(stream.primary_keys)} differ from those in "
                    f"`sync_store`, {self.key_names}, so every record would be sent as a new one. "
                    f"Set `primary_keys: {self.key_names}` on its route, or use a new `sync_store`"
                )
            metadata["primary_keys"] = list(stream.primary_keys)
        self._metadata = metadata
        if not self._scope.store.database.is_read_only and metadata != self._scope.load_metadata():
            self._scope.save_metadata(metadata)

    def build_input_stream(self) -> InputStream:
        """Return the stream as its last SCHEMA defined it, without the types of its fields."""
        properties: dict[str, Any] = {name: {} for name in self._metadata.get("fields", [])}
        return InputStream(self.name, {"properties": properties}, self.key_names)

    def find_changed_indexes(self, keys: list[bytes], fingerprints: list[bytes]) -> list[int]:
        """Mark `keys` as present, and return the indexes of those that may not have these `fingerprints`."""
        staged_keys = self._table.find_staged_rows(keys)
        rows = self._table.entries.get_rows(list(zip(keys, strict=True)), _SUMMARY_COLUMNS)
        self.snapshot.mark_present(list(map(_get_number, rows)))
        stored_fingerprints = {key: fingerprint for key, _, fingerprint, status in rows if status == CONFIRMED}
        for key in staged_keys:
            stored_fingerprints.pop(key, None)
        return list(compress(range(len(keys)), map(ne, map(stored_fingerprints.get, keys), fingerprints)))

    def create_deliveries(
        self, stream: InputStream, records: list[Record], keys: list[bytes], fingerprints: list[bytes]
    ) -> list[Delivery]:
        """Mark `keys` as present, and return each of `records` with the entry of its key."""
        entries = {key: Entry(*row) for key, row in self._table.fetch_rows(keys).items()}
        self.snapshot.mark_present([entry.number for entry in entries.values()])
        key_names = self.key_names
        deliveries = []
        for record, key, fingerprint in zip(stream.build_pending_records(records), keys, fingerprints, strict=True):
            if key not in entries:
                number = -1 if key == NULL_KEY else self.snapshot.allocate_number()
                entries[key] = Entry(key, number, encode_key([record.data.get(name) for name in key_names]))
            deliveries.append(Delivery(self._table, record, entries[key], fingerprint))
        return deliveries

    def confirm_pending_delete(self, delivery: Delivery) -> None:
        """Store the DELETE of `delivery` as delivered, unless a later write has changed its entry."""
        entry = Entry(*self._table.fetch_rows([delivery.entry.key])[delivery.entry.key])
        if entry.status == PENDING and entry.stored_values == delivery.entry.stored_values:
            delivery.confirm_write(is_delete=True)

    def update_group(self, group_id: str, keys: Sequence[bytes] | None) -> bytes:
        """Store the members of a group, unless `keys` is None. Return a revision that changes whenever they do."""
        group_key = hash_content(group_id)
        _, stored_members, revision = self._groups.fetch_rows([group_key]).get(group_key, (group_key, None, b""))
        if keys is not None and (members := hash_content(sorted(key.decode() for key in keys))) != stored_members:
            revision = hash_content([revision.hex(), members.hex()])
            self._groups.stage_row((group_key, members, revision))
        return bytes(revision)

    def scan_live_entries(self) -> Iterator[list[Entry]]:
        """Yield pages of the committed entries whose records the API has, or may have."""
        columns = ENTRIES.columns
        is_delivered = columns.fingerprint.is_not(None) & (columns.is_deleted == 0)
        for rows in self._table.entries.scan_pages(is_delivered | (columns.status == PENDING)):
            yield list(map(Entry._make, rows))

    def watch_entries(self, listener: Callable[[Row], None]) -> Iterator[Row]:
        """Yield the committed entries that have stored values, then the staged ones. Pass later ones to `listener`."""
        self._table.listeners.append(listener)
        staged_rows = self._table.staged_rows.copy()
        for rows in self._table.entries.scan_pages(ENTRIES.columns.stored_values.is_not(None)):
            yield from rows
        yield from staged_rows.values()

    def _count_entry_numbers(self) -> int:
        if not self._scope.store.ensure_table(ENTRIES):
            return 0
        query = sqlalchemy.select(sqlalchemy.func.max(ENTRIES.columns.number))
        [(max_number,)] = self._scope.store.database.fetch_rows(query.where(ENTRIES.columns.scope_id == self._scope.id))
        return 0 if max_number is None else int(max_number) + 1
