"""The bookmark of one consumer in one partition: where a sync starts, which records are new, and how it advances."""

from collections.abc import Callable
from typing import Any

from rest_core.helpers.json import Record
from tap_rest.config.stream import StreamConfig
from tap_rest.pagination.data_loss import DataLossRisk
from tap_rest.state.boundary import MAX_CHECKPOINT_HASH_COUNT, MAX_HASH_COUNT, StoredHashes
from tap_rest.state.key_comparator import ReplicationKeyComparator
from tap_rest.state.store import StateNode
from tap_rest.state.stored_types import BookmarkState, StreamState
from tap_rest.state.watermark import KeyedRecords, Watermark

# The value of `complete_through` when no record is missing. None means that any record may be missing.
SYNC_COMPLETE = sentinel("SYNC_COMPLETE")

# Converts a stored replication key value, or None, to the value from which a sync loses no record.
type BookmarkMigration = Callable[[Any], Any]

_POSITION_FIELDS = ("replication_key_value", "token", "token_object", "seen", "seen_packed")


def has_partition_bookmarks(stream_state: StreamState) -> bool:
    """Return whether an earlier run has left a position in any item of `partitions`."""
    partitions = stream_state.get("partitions") or ()
    return any(partition.get(name) is not None for partition in partitions for name in _POSITION_FIELDS)


class Bookmark:
    """Reads and writes one `BookmarkState`.

    Attributes:
        start_value: The replication key value from which the consumer needs
            records: the stored value minus `incremental.lookback`, or else `start_date`.
        token: The stored change token, if `incremental.token` is set.
        has_position: Whether an earlier run has left a value or a token.
        withholds_records: Whether the consumer receives only the records after that position.
        watermark: The combined watermark of the windows that this run has completed.
    """

    def __init__(
        self,
        state_node: StateNode,
        stream: StreamConfig,
        comparator: ReplicationKeyComparator,
        start_date: Any,
        migrate_value: BookmarkMigration | None = None,
    ) -> None:
        self._state_node = state_node
        self._stream = stream
        self._comparator = comparator
        self._start_date = start_date
        self._migrate_value = migrate_value
        self._load_state()

    def rewind(self) -> None:
        """Make this run receive every record. The stored bookmark stays, and still never moves backward."""
        self.start_value = self._start_date
        self.token = None
        self.withholds_records = False
        self._boundary_hashes = StoredHashes({})

    def reset(self) -> None:
        """Clear the stored bookmark, so that the sync starts from `start_date`."""
        self._state_node.clear_fields(self._initial_state)
        self._load_state()

    def rollback(self) -> None:
        """Restore the stored bookmark to its value at the start of this run."""
        self._state_node.write_fields(**self._initial_state)

    def filter_new_records(self, chunk: KeyedRecords, requested_since: Any) -> list[Record]:
        """Return the records of `chunk` that an earlier run has not emitted.

        Args:
            chunk: Records with the sort keys of their replication key values.
            requested_since: The `since` that was sent to the API, or None if the request has none.
        """
        get_sort_key = self._comparator.get_bound_sort_key
        start_key = get_sort_key(self.start_value)
        boundary_key = None
        if self._boundary_hashes:
            boundary_key = get_sort_key(self._initial_state["seen_to"])
        if start_key is None and boundary_key is None:
            return chunk.records

        since_key = get_sort_key(requested_since)
        new_records = []
        # The conditions are inline because this loop runs for every record.
        for record, sort_key in zip(chunk.records, chunk.sort_keys, strict=True):
            if sort_key is None:
                new_records.append(record)
            elif start_key is not None and sort_key < start_key:
                # A record older than `since` shows that the API filters on another field, so it may be new.
                if since_key is not None and sort_key < since_key:
                    new_records.append(record)
            elif boundary_key is None or sort_key > boundary_key or not self._boundary_hashes.consume_hash(record):
                new_records.append(record)
        return new_records

    def can_advance(self, risks: set[DataLossRisk]) -> bool:
        """Return whether the bookmark may advance despite `risks`, and store a `BELOW_TOTAL` that prevents it.

        Some APIs always report too high a total, so `BELOW_TOTAL` alone blocks only every second run.
        """
        if risks == {DataLossRisk.BELOW_TOTAL} and self._was_below_total:
            return True
        if DataLossRisk.BELOW_TOTAL in risks:
            self._state_node.write_fields(short_of_total=True)
        return not risks

    def save(self, watermark: Watermark, *, token: Any = None, complete_through: Any = SYNC_COMPLETE) -> None:
        """Advance the stored bookmark to the maximum value of `watermark`. It never moves backward.

        Args:
            watermark: The watermark of the records emitted so far.
            token: A new change token, or None to keep the stored one.
            complete_through: For an unfinished sorted sync, the value up to
                which no record can be missing, or None if there is no such value.
        """
        new_value = self._compute_new_value(watermark)
        reread_from = self._compute_reread_from(new_value, complete_through)
        fields: BookmarkState = {
            "replication_key": None if new_value is None else self._stream.replication_column,
            "replication_key_value": new_value,
            "reread_from": reread_from,
            "short_of_total": None,
        }
        fields |= _build_token_fields(self.token if token is None else token)

        next_start_value = reread_from[0] if reread_from else new_value
        next_start_key = self._comparator.get_bound_sort_key(next_start_value)
        max_hash_count = MAX_HASH_COUNT if complete_through is SYNC_COMPLETE else MAX_CHECKPOINT_HASH_COUNT
        hash_fields = watermark.boundary_hashes.to_state(next_start_key, max_hash_count)
        if hash_fields:
            fields |= hash_fields
        elif new_value != self._stored_value:  # Otherwise the run had no records, and the stored hashes still apply.
            fields |= {"seen": None, "seen_packed": None, "seen_to": None}
        self._state_node.write_fields(**fields)

    def save_at_max_pages(self, watermark: Watermark, complete_through: Any) -> None:
        """Save the bookmark of a sorted sync that `pagination.max_pages` stopped.

        `complete_through` is ignored unless it is after the start of this sync.
        Otherwise every run would request the same pages.
        """
        is_stalled = self._resume_value is not None and not self._comparator.is_before(
            self._resume_value, complete_through
        )
        if is_stalled:
            self.save(watermark)
        else:
            self.save(watermark, complete_through=complete_through)

    def _load_state(self) -> None:
        state = self._state_node.read_fields()
        self._initial_state: BookmarkState = {
            "replication_key_value": state.get("replication_key_value"),
            "reread_from": state.get("reread_from"),
            "token": state.get("token"),
            "token_object": state.get("token_object"),
            "seen": state.get("seen"),
            "seen_packed": state.get("seen_packed"),
            "seen_to": state.get("seen_to"),
        }

        self._stored_value = state.get("replication_key_value") if self._stream.replication_key else None
        [stored_sort_key] = self._comparator.get_sort_keys([self._stored_value])
        if stored_sort_key is None:
            self._stored_value = None

        # The value from which records may be missing, before any lookback.
        reread_from = state.get("reread_from")
        self._resume_value = reread_from[0] if reread_from else self._stored_value
        if self._migrate_value:
            self._stored_value = self._migrate_value(self._stored_value)
            self._resume_value = self._migrate_value(self._resume_value)

        self._boundary_hashes = StoredHashes(state)
        self._was_below_total = bool(state.get("short_of_total"))
        self.token = _read_token(state) if self._stream.incremental.token else None
        self.has_position = self._stored_value is not None or self.token is not None or bool(self._boundary_hashes)
        self.withholds_records = self.has_position
        self.watermark = Watermark(self._comparator)
        self.start_value = self._compute_start_value()

    def _compute_start_value(self) -> Any:
        """Subtract `incremental.lookback` from the stored value.

        `start_date` limits the lookback but not the bookmark itself. Otherwise
        a rolling `start_date` would leave a gap between two runs.
        """
        if self._resume_value is None:
            return self._start_date

        comparator = self._comparator
        start_value = comparator.formatter.subtract_seconds(self._resume_value, self._stream.incremental.lookback)
        if not comparator.is_before(start_value, self._start_date):
            return start_value
        if comparator.is_before(self._resume_value, self._start_date):
            return self._resume_value
        return self._start_date

    def _compute_new_value(self, watermark: Watermark) -> Any:
        """Return the larger of the stored value and the maximum value of `watermark`."""
        max_value = watermark.max_value
        if max_value is None:
            return self._stored_value

        if self._stored_value is not None:
            if max_value.sort_key > self._comparator.get_sort_key(self._stored_value):
                return max_value.value
            return self._stored_value

        # If the tap itself drops the records before `start_date`, a bookmark among them would emit them next time.
        if not self._stream.request_uses_since and self._comparator.is_before(max_value.value, self._start_date):
            return None
        return max_value.value

    def _compute_reread_from(self, new_value: Any, complete_through: Any) -> list[Any] | None:
        """Return the `reread_from` field, which is None if no record before `new_value` can be missing."""
        if complete_through is SYNC_COMPLETE or new_value is None:
            return None
        complete_values = [value for value in (complete_through, self._resume_value) if value is not None]
        latest_complete_value = max(complete_values, key=self._comparator.get_sort_key, default=None)
        if latest_complete_value is None or self._comparator.is_before(latest_complete_value, new_value):
            return [latest_complete_value]
        return None


def _build_token_fields(token: Any) -> BookmarkState:
    if isinstance(token, dict):
        return {"token": None, "token_object": [token]}
    return {"token": token, "token_object": None}


def _read_token(state: BookmarkState) -> Any:
    token_object = state.get("token_object")
    return token_object[0] if token_object else state.get("token")
