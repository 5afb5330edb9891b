"""When a full read is due, and which state belongs to a store."""

import pytest
from msgspec.structs import replace

from rest_core.sync_store.errors import SyncStoreError
from rest_core.sync_store.store import open_sync_store
from rest_core.sync_store.tap_entries import TapKeyStore, TapScopeMetadata
from tap_rest.deletes.progress import DeleteProgress, is_full_read_due, load_progress

PROGRESS = DeleteProgress("store", "keys", tombstone_run=5, record_run=5, full_read_at=1000)


@pytest.fixture
def key_store(tmp_path):
    with open_sync_store(str(tmp_path / "sync.db")) as store:
        key_store = TapKeyStore(store, "items", None)
        key_store.start_run("keys", is_full_read=True)
        yield key_store


@pytest.mark.parametrize(
    ("changes", "full_read_run", "is_child", "expected"),
    [
        pytest.param({}, 5, True, False, id="recent"),
        pytest.param({"full_read_at": None}, 5, False, True, id="never-read"),
        pytest.param({"full_read_at": 950}, 5, False, True, id="interval-passed"),
        pytest.param({"full_read_at": 2000}, 5, False, True, id="clock-moved-backward"),
        pytest.param({}, 6, False, True, id="state-of-full-read-lost"),
        pytest.param({"is_unfinished": True}, 5, True, True, id="child-not-compared"),
        pytest.param({"is_unfinished": True}, 5, False, False, id="root-interrupted"),
    ],
)
def test_full_read_is_due(changes, full_read_run, is_child, expected):
    progress = replace(PROGRESS, **changes)
    metadata = TapScopeMetadata("keys", run=6, full_read_run=full_read_run)
    assert is_full_read_due(progress, metadata, every_seconds=100, now=1050, is_child=is_child) == expected


def test_stored_progress_is_loaded(key_store):
    fields = {"key_set": "keys", "tombstone_run": 1, "record_run": 1, "full_read_at": 7, "is_unfinished": False}
    stored_value = [{"store": key_store.identity, **fields}]
    assert load_progress(stored_value, "items", key_store, "keys").to_state() == stored_value


def test_progress_of_another_key_set_is_discarded(key_store):
    stored_value = replace(PROGRESS, store=key_store.identity).to_state()
    assert load_progress(stored_value, "items", key_store, "other") == DeleteProgress(key_store.identity, "other")


def test_state_that_is_newer_than_the_store_is_rejected(key_store):
    stored_value = replace(PROGRESS, store=key_store.identity).to_state()
    with pytest.raises(SyncStoreError, match="restored from a backup"):
        load_progress(stored_value, "items", key_store, "keys")
