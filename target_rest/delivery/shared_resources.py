"""Prevents the delete of a resource that another key still has.

An upsert or a lookup gives two keys one ID, for example when a row has a new primary key and the same email. The
address of a resource is the stored values that identify it in a request.
"""

import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from enum import Enum, auto

from rest_core.sync_store.database import Row
from rest_core.sync_store.keys import hash_content
from rest_core.sync_store.target_tables import Entry
from rest_core.templates.context import PlaceholderValue
from target_rest.delivery.entries import Delivery
from target_rest.delivery.stored_values import decode_values
from target_rest.delivery.streams import TrackedStream
from target_rest.delivery.traits import RouteTraitsCache, is_delete
from target_rest.routes import Route

_HASH_SIZE = 8
_BUCKET_COUNT = 4096
_NO_ADDRESS = bytes(_HASH_SIZE)


class _WriteKind(Enum):
    DELETE = auto()
    UPSERT = auto()


class AddressIndex:
    """Counts the entries that have each address, in 16 bytes for each entry. It is thread-safe.

    Args:
        stored_names: The names of the stored values that form an address.
    """

    def __init__(self, stored_names: Sequence[str]) -> None:
        self._stored_names = stored_names
        self._hashes = bytearray()  # By entry number.
        self._buckets = defaultdict[int, bytearray](bytearray)
        self._lock = threading.RLock()

    def load_stream(self, stream: TrackedStream) -> None:
        """Add the entries of `stream`, and follow their later changes."""
        with self._lock:  # A concurrent change is applied after the entry that it replaces.
            for row in stream.watch_entries(self.update_entry):
                self.update_entry(row)

    def update_entry(self, row: Row) -> None:
        """Replace the address of the entry in `row`."""
        entry = Entry._make(row)
        new_hash = self._hash_address(entry)
        start = entry.number * _HASH_SIZE
        end = start + _HASH_SIZE
        with self._lock:
            self._hashes += bytes(max(end - len(self._hashes), 0))
            old_hash = bytes(self._hashes[start:end])
            self._hashes[start:end] = new_hash
            if old_hash != _NO_ADDRESS:
                bucket = self._get_bucket(old_hash)
                bucket[:] = bucket.replace(old_hash, b"", 1)
            if new_hash != _NO_ADDRESS:
                self._get_bucket(new_hash).extend(new_hash)

    def is_shared(self, entry: Entry) -> bool:
        """Return whether another entry has the address of `entry`, which must be in the index."""
        address_hash = self._hash_address(entry)
        with self._lock:
            return self._get_bucket(address_hash).count(address_hash) > 1

    def _get_bucket(self, address_hash: bytes) -> bytearray:
        return self._buckets[int.from_bytes(address_hash) % _BUCKET_COUNT]

    def _hash_address(self, entry: Entry) -> bytes:
        if entry.is_deleted:
            return _NO_ADDRESS
        stored_values = decode_values(entry.stored_values)
        address = [stored_values[name] for name in self._stored_names]
        if any(value is None or isinstance(value, PlaceholderValue) for value in address):
            return _NO_ADDRESS
        return hash_content(address)[:_HASH_SIZE]


class SharedResourceGuard:
    """Finds the deletes of one stream that must not be sent. It reads the entries only when the first delete arrives.

    Args:
        stream: The stream's entries.
        routes: The stream's routes.
        traits: The traits of each route.
    """

    def __init__(self, stream: TrackedStream, routes: Collection[Route], traits: RouteTraitsCache) -> None:
        self._stream = stream
        self._traits = traits
        self._has_upserts = any(traits[route].may_store_existing_resource for route in routes)
        self._indexes: dict[tuple[str, ...], AddressIndex] = {}
        self._scheduled_kind: _WriteKind | None = None

    def try_admit(self, route: Route, delivery: Delivery) -> bool:
        """Return False if the record must wait for the scheduled writes.

        Deletes and upserts are never concurrent, because an upsert could return the ID that a delete then removes.
        """
        if not self._has_upserts:
            return True
        kind = self._classify_write(route, delivery)
        if kind is None or kind is self._scheduled_kind:
            return True
        if self._scheduled_kind and self._stream.busy_keys:
            return False
        self._scheduled_kind = kind
        return True

    def is_shared(self, route: Route, delivery: Delivery) -> bool:
        """Return whether `route` would delete a resource that belongs to another key too."""
        if self._classify_write(route, delivery) is not _WriteKind.DELETE:
            return False
        stored_names = self._traits[route].address_names
        if stored_names not in self._indexes:
            self._indexes[stored_names] = AddressIndex(stored_names)
            self._indexes[stored_names].load_stream(self._stream)
        return self._indexes[stored_names].is_shared(delivery.entry)

    def _classify_write(self, route: Route, delivery: Delivery) -> _WriteKind | None:
        traits = self._traits[route]
        if is_delete(route, delivery):
            return _WriteKind.DELETE if traits.address_names and delivery.stored_values else None
        return _WriteKind.UPSERT if traits.may_store_existing_resource else None
