"""The sync store in a SQLite file."""

import os
import resource
import shutil
import sqlite3
import stat
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from rest_core.sync_store.errors import ScopeLockedError, SyncStoreError
from rest_core.sync_store.sqlite import SqliteDatabase
from rest_core.sync_store.store import SyncStore, open_sync_store
from tests.support import sync_store
from tests.support.sync_store import ROW, open_entries, scan_rows

NOBODY_USER_ID = 65534
MANY_ROWS = [(b"", b"%d" % number, bytes(100), 2) for number in range(2000)]


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "sync #1?.db")


@pytest.fixture
def populated_path(location):
    with open_sync_store(location) as store:
        open_entries(store).upsert_rows(MANY_ROWS)
    return Path(location)


class TestSqliteStore(sync_store.SyncStoreContract):
    pass


@contextmanager
def drop_root_privileges():
    """Run the block as an unprivileged user, because root ignores file permissions."""
    if os.geteuid() != 0:
        yield
        return
    os.setresuid(NOBODY_USER_ID, NOBODY_USER_ID, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_read_only_open_creates_no_file(tmp_path, location):
    with open_sync_store(location, read_only=True) as store:
        open_entries(store)

    assert list(tmp_path.iterdir()) == []


def test_read_only_open_changes_no_file(tmp_path, populated_path):
    original_files = read_files(tmp_path)

    with open_sync_store(str(populated_path), read_only=True) as store:
        assert open_entries(store).count_rows() == len(MANY_ROWS)
        open_entries(store, "other")

    assert read_files(tmp_path) == original_files


def test_only_the_owner_can_read_the_files(tmp_path, location):
    with open_sync_store(location):
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}


def test_commits_are_flushed_to_disk(location):
    with open_sync_store(location) as store:
        assert store.database.fetch_rows("PRAGMA journal_mode") == [("wal",)]
        assert store.database.fetch_rows("PRAGMA synchronous") == [(2,)]


def test_relative_path_url_and_symlink_share_locks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link.db").symlink_to("sync.db")

    with open_sync_store("sync.db") as store:
        store.open_scope("tap", "items")
        for other_location in ("link.db", f"sqlite:///{tmp_path}/sync.db"):
            with open_sync_store(other_location) as other_store, pytest.raises(ScopeLockedError):
                other_store.open_scope("tap", "items")


def test_missing_directory_is_not_created(tmp_path):
    with pytest.raises(SyncStoreError, match="does not exist"):
        open_sync_store(str(tmp_path / "volume" / "sync.db"))

    assert list(tmp_path.iterdir()) == []


def test_directory_is_rejected(tmp_path):
    with pytest.raises(SyncStoreError, match="is a directory"):
        open_sync_store(str(tmp_path))


def test_other_database_is_rejected_unchanged(tmp_path, location):
    with closing(sqlite3.connect(location)) as connection:
        connection.execute("CREATE TABLE customers (id)")
    original_files = read_files(tmp_path)

    with pytest.raises(SyncStoreError, match=r"not a sync store.*`customers`"):
        open_sync_store(location)

    assert read_files(tmp_path) == original_files


@pytest.mark.parametrize(
    "corrupt_content",
    [
        pytest.param(lambda content: b"id,name\n" * 100, id="text"),
        pytest.param(lambda content: b"x", id="one-byte"),
        pytest.param(lambda content: content[: len(content) // 2], id="truncated"),
        pytest.param(lambda content: content[:-8192] + bytes(8192), id="zeroed-pages"),
    ],
)
def test_corrupt_file_fails_at_open(populated_path, corrupt_content):
    content = corrupt_content(populated_path.read_bytes())
    populated_path.write_bytes(content)

    with pytest.raises(SyncStoreError, match="corrupt"):
        open_sync_store(str(populated_path))

    assert populated_path.read_bytes() == content


def test_write_lock_of_another_program_fails_at_open(populated_path):
    with closing(sqlite3.connect(populated_path)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        with (
            closing(SqliteDatabase(populated_path, busy_timeout_seconds=0)) as database,
            pytest.raises(SyncStoreError, match="locked by another process"),
        ):
            SyncStore(database)


@pytest.mark.parametrize(("file_mode", "directory_mode"), [(0o444, 0o777), (0o666, 0o555)], ids=["file", "directory"])
def test_store_without_write_permission_opens_only_read_only(populated_path, file_mode, directory_mode):
    with tempfile.TemporaryDirectory() as directory:  # Other users cannot enter pytest's directory.
        path = Path(shutil.copy(populated_path, directory))
        path.chmod(file_mode)
        path.parent.chmod(directory_mode)

        with drop_root_privileges():
            with pytest.raises(SyncStoreError, match="read-only"):
                open_sync_store(str(path))
            with open_sync_store(str(path), read_only=True) as store:
                assert open_entries(store).count_rows() == len(MANY_ROWS)

        assert list(path.parent.iterdir()) == [path]


def test_failed_file_write_keeps_committed_rows(location):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with open_sync_store(location) as store:
        entries = open_entries(store)
        entries.upsert_rows([ROW])
        with pytest.raises(SyncStoreError, match="disk may be full"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, original_limits[1]))
            try:
                entries.upsert_rows(MANY_ROWS)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)

    with open_sync_store(location) as store:
        assert scan_rows(open_entries(store)) == [ROW]


def test_full_disk_keeps_committed_rows(location):
    with open_sync_store(location) as store:
        entries = open_entries(store)
        entries.upsert_rows([ROW])
        store.database.execute("PRAGMA max_page_count = 40")
        with pytest.raises(SyncStoreError, match="disk is full"):
            entries.upsert_rows(MANY_ROWS)

    with open_sync_store(location) as store:
        assert scan_rows(open_entries(store)) == [ROW]
