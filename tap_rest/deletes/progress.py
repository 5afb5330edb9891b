"""What the state says that the target has received, and when a stream must be read without its bookmarks."""

from typing import Any

import msgspec

from rest_core.errors import RestError
from rest_core.sync_store.errors import SyncStoreError
from rest_core.sync_store.tap_entries import TapKeyStore, TapScopeMetadata


class DeleteProgress(msgspec.Struct, frozen=True):
    """The single item of `deletes` in a stream's state. Users have it stored, so no field may be renamed.

    Attributes:
        store: The identity of the sync store.
        key_set: The fingerprint of the query that the stored keys belong to.
        tombstone_run: The latest run whose tombstones precede this state.
        record_run: The latest run whose new and changed records precede this state.
        full_read_at: The start of the latest complete read without bookmarks, in epoch seconds.
        is_unfinished: Whether the run that wrote this state had not yet compared the keys.
    """

    store: str
    key_set: str
    tombstone_run: int = 0
    record_run: int = 0
    full_read_at: int | None = None
    is_unfinished: bool = False

    def to_state(self) -> list[dict[str, Any]]:
        """Return the value of `deletes`. It is a list, which a merge of two states replaces as a whole."""
        return [msgspec.structs.asdict(self)]


def load_progress(stored_value: Any, stream_name: str, store: TapKeyStore, key_set: str) -> DeleteProgress:
    """Return the progress in the input state, or none at all if it belongs to another set of keys.

    Raises:
        RestError: `stored_value` is invalid.
        SyncStoreError: The state is from another store, or from a later run than the store has.
    """
    initial_progress = DeleteProgress(store.identity, key_set)
    if not stored_value:
        return initial_progress
    try:
        [progress] = msgspec.convert(stored_value, tuple[DeleteProgress])
    except msgspec.ValidationError as error:
        raise RestError(f"Invalid state: `bookmarks.{stream_name}.deletes`: {error}") from None

    is_same_key_set = progress.key_set == key_set
    problem = None
    if progress.store != store.identity:
        problem = "belongs to another store, so this one is new or was replaced"
    elif is_same_key_set and progress.tombstone_run > store.metadata.run:
        problem = "is newer than the store, which may have been restored from a backup"
    if problem:
        raise SyncStoreError(
            store.location,
            f"the state of stream '{stream_name}' {problem}. Set `sync_store` to the store that the last run used. "
            "If that is lost, run once without state (`meltano run --full-refresh`) into an empty table, or with "
            "`emit_activate_version_messages: true`, because this store does not know which rows the table has.",
        )
    is_current = is_same_key_set and store.metadata.key_set == key_set
    return progress if is_current else initial_progress


def is_full_read_due(
    progress: DeleteProgress, metadata: TapScopeMetadata, *, every_seconds: float, now: float, is_child: bool
) -> bool:
    """Return whether a stream that has bookmarks must be read without them.

    Args:
        progress: The progress in the input state.
        metadata: The store's record of the earlier runs.
        every_seconds: The `detect_deletes.every` setting.
        now: The start of the run, in epoch seconds.
        is_child: Whether the stream is also compared for each changed parent record.
    """
    if progress.full_read_at is None or not 0 <= now - progress.full_read_at < every_seconds:
        return True
    if metadata.full_read_run > progress.record_run:
        return True  # The store has no records, so only another full read can repeat the repairs of that run.
    # A bookmark may have passed parent records whose children were not compared.
    return is_child and progress.is_unfinished
