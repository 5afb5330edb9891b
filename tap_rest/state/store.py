"""Stores the Singer state during a run, and emits STATE messages."""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any, Unpack, cast

from msgspec import Raw

from rest_core.errors import RestError
from rest_core.helpers.json import Record, compute_fingerprint, decode_record, dumps, loads
from rest_core.helpers.masking import contains_secret
from rest_core.helpers.text import to_text
from rest_core.helpers.urls import is_absolute_url, remove_params
from tap_rest.state.size_limit import StateSizeLimiter
from tap_rest.state.stored_types import STATE_VERSION, StreamState

MAX_STATE_BYTES_PER_SECOND = 200_000


class StateStore:
    """The value of the next STATE message.

    Each stream's state is stored as JSON, which needs a quarter of the memory of parsed objects.

    Attributes:
        min_emit_interval_seconds: The minimum time between two periodic STATE messages.
        write_message: Writes a STATE message.
    """

    def __init__(self, initial_state: Record, write_message: Callable[[Record], None]) -> None:
        """Load the state from which the run starts.

        Args:
            initial_state: The validated input state. Keys that the tap does not use are preserved.
            write_message: Writes a Singer message.

        Raises:
            RestError: The state of a stream has an unsupported `state_version`.
        """
        self._serialized_streams: dict[str, Raw] = {}
        for stream_name, stream_state in initial_state.get("bookmarks", {}).items():
            if stream_state.get("state_version", STATE_VERSION) != STATE_VERSION:
                raise RestError(
                    f"Unsupported state version: the state of `{stream_name}` was written by a later version of "
                    "singer-rest. Upgrade singer-rest."
                )
            self.set_stream_state(stream_name, stream_state)

        self.min_emit_interval_seconds = 1
        self._state = initial_state | {"bookmarks": self._serialized_streams}
        self.write_message = write_message
        self._size_limiter = StateSizeLimiter()
        self._has_changed = False
        self._last_emit_time = time.monotonic()

    @property
    def is_emit_due(self) -> bool:
        """Whether a periodic STATE message is due. The interval grows with the size of the state."""
        state_bytes = sum(map(len, self._serialized_streams.values()))
        interval_seconds = max(self.min_emit_interval_seconds, state_bytes / MAX_STATE_BYTES_PER_SECOND)
        return time.monotonic() >= self._last_emit_time + interval_seconds

    def get_stream_state(self, stream_name: str) -> StreamState:
        """Return a copy of a stream's state, which the caller may modify."""
        if stream_name not in self._serialized_streams:
            return {}
        return cast(StreamState, decode_record(self._serialized_streams[stream_name]))

    def set_stream_state(self, stream_name: str, stream_state: StreamState) -> None:
        """Replace a stream's state with a copy of `stream_state`."""
        serialized_state = Raw(dumps(stream_state))
        if serialized_state != self._serialized_streams.get(stream_name):
            self._serialized_streams[stream_name] = serialized_state
            self._has_changed = True

    def copy_serialized_streams(self) -> dict[str, Raw]:
        """Return the current JSON of each stream's state."""
        return self._serialized_streams.copy()

    def to_dict(self) -> Record:
        """Return a deep copy of the entire state."""
        state: Record = loads(dumps(self._state))
        return state

    def to_builtins(self) -> Record:
        """Return a copy for `json.dumps`. Only a number that a float cannot hold exactly stays a Decimal."""
        state: Record = json.loads(dumps(self._state), parse_float=_parse_fractional_number)
        return state

    def emit_state(self, *, force: bool = False) -> None:
        """Write a STATE message if the state has changed since the last one, or if `force` is true."""
        if force or self._has_changed:
            bookmarks = self._size_limiter.limit_streams(self._serialized_streams)
            self.write_message({"type": "STATE", "value": self._state | {"bookmarks": bookmarks}})
        self._has_changed = False
        self._last_emit_time = time.monotonic()


class StateTransaction:
    """A mutable copy of the state of some streams. A change reaches STATE messages only after `commit`."""

    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._stream_states: dict[str, StreamState] = {}

    def get_stream_node(self, stream_name: str) -> StateNode:
        """Return the node for the top level of a stream's state."""
        if stream_name not in self._stream_states:
            self._stream_states[stream_name] = self._store.get_stream_state(stream_name)
        stream_state = cast(Record, self._stream_states[stream_name])

        def ensure_object() -> Record:
            stream_state["state_version"] = STATE_VERSION
            return stream_state

        return StateNode(lambda: stream_state, ensure_object)

    def commit(self) -> None:
        """Copy the changes so far to the store. The transaction remains usable."""
        for stream_name, stream_state in self._stream_states.items():
            if stream_state:
                self._store.set_stream_state(stream_name, stream_state)


class StateNode:
    """A reference to one JSON object in the state, which is created on the first write."""

    def __init__(self, find_object: Callable[[], Record | None], ensure_object: Callable[[], Record]) -> None:
        """Create a reference from its two accessors.

        Args:
            find_object: Returns the object, or None if it does not exist.
            ensure_object: Returns the object, after creating it and its ancestors if necessary.
        """
        self._find_object = find_object
        self._ensure_object = ensure_object
        self._partition_index: dict[str, Record] | None = None

    def read_fields(self) -> StreamState:
        """Return the stored fields, which the caller must not modify."""
        return cast(StreamState, self._find_object() or {})

    def write_fields(self, **fields: Unpack[StreamState]) -> None:
        """Set the given fields. A value of None clears a field, as in `clear_fields`."""
        self._update_object(fields)

    def clear_fields(self, field_names: Iterable[str]) -> None:
        """Set the fields that exist to null.

        They are not deleted, because a merge with the previous state would restore them.
        """
        self._update_object(dict.fromkeys(field_names))

    def declare_fields(self, field_names: Iterable[str]) -> None:
        """Set the fields that do not exist to null, so that a merge with the previous state cannot add them."""
        stored_fields = self._ensure_object()
        for name in field_names:
            stored_fields.setdefault(name, None)

    def remove_partitions(self, is_obsolete: Callable[[Record], bool]) -> None:
        """Remove each item of `partitions` for whose context `is_obsolete` returns true."""
        partitions = self.read_fields().get("partitions")
        if partitions:
            self.write_fields(partitions=[item for item in partitions if not is_obsolete(item.get("context") or {})])

    def get_child_node(self, key: str) -> StateNode:
        """Return the node for the object under `key`."""

        def find_child() -> Record | None:
            return cast(Record | None, self.read_fields().get(key))

        def ensure_child() -> Record:
            container = self._ensure_object()
            child: Record = container.get(key) or {}
            container[key] = child
            return child

        return StateNode(find_child, ensure_child)

    def get_partition_node(self, context: Record) -> StateNode:
        """Return the node for the item of `partitions` that has `context`, or this node if `context` is empty."""
        if not context:
            return self
        context_hash = compute_fingerprint(context)

        def find_partition() -> Record | None:
            return self._get_partition_index().get(context_hash)

        def ensure_partition() -> Record:
            partition_index = self._get_partition_index()
            if context_hash not in partition_index:
                partition_index[context_hash] = {"context": context}
                container = self._ensure_object()
                container["partitions"] = container.get("partitions") or []
                container["partitions"].append(partition_index[context_hash])
            return partition_index[context_hash]

        return StateNode(find_partition, ensure_partition)

    def _update_object(self, fields: Mapping[str, Any]) -> None:
        stored_fields = self.read_fields()
        changes = {key: value for key, value in fields.items() if value is not None or key in stored_fields}
        if not changes:
            return
        self._ensure_object().update(changes)
        if "partitions" in changes:
            self._partition_index = None

    def _get_partition_index(self) -> dict[str, Record]:
        """Return the items of `partitions` by the hash of their context."""
        if self._partition_index is None:
            partitions = cast(list[Record], self.read_fields().get("partitions") or [])
            for partition in partitions:
                if partition.get("context"):  # Stored state may have a value that is now known to be a secret.
                    partition["context"] = hash_context_secrets(partition["context"])
            self._partition_index = {
                compute_fingerprint(partition.get("context")): partition for partition in partitions
            }
        return self._partition_index


def has_secret_value(value: Any) -> bool:
    """Return whether `value` contains a registered secret, and therefore must not be stored in state."""
    return contains_secret(to_text(value))


def strip_secret_params(token: Any) -> Any:
    """Remove the query parameters that contain secrets from a token that is an absolute URL or path.

    The HTTP client adds the credentials again when it requests the URL.
    """
    if not isinstance(token, str) or not (is_absolute_url(token) or token.startswith("/")):
        return token
    query_string = token.partition("?")[2]
    secret_param_names = [pair.partition("=")[0] for pair in query_string.split("&") if has_secret_value(pair)]
    return remove_params(token, secret_param_names)


def hash_context_secrets(context: Record) -> Record:
    """Replace each secret `for_each` value in a partition context, such as an account's API key, with its hash."""
    return {
        name: compute_fingerprint(value) if name.startswith("_each_") and has_secret_value(value) else value
        for name, value in context.items()
    }


def _parse_fractional_number(text: str) -> float | Decimal:
    is_exact = Decimal(repr(float(text))) == Decimal(text)
    return float(text) if is_exact else Decimal(text)
