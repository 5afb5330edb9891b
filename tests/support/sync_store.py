"""The behavior that a sync store has on every database. A subclass of `SyncStoreContract` provides `location`."""

import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier

import pytest

from rest_core.sync_store.entries import EntryTable
from rest_core.sync_store.errors import ScopeLockedError, SyncStoreError
from rest_core.sync_store.store import open_sync_store
from tests.support.cli import POLL_INTERVAL_SECONDS, PROCESS_TIMEOUT_SECONDS

TABLE = EntryTable(
    "sync_store_test", keys={"parent": bytes, "key": bytes}, values={"hash": bytes, "run": int}, indexes=["run"]
)
ROW = (b"", b"[1]", b"hash", 1)
OPERATION_COUNT = int(os.environ.get("SYNC_STORE_OPERATIONS", "150"))

# Commits one row, then waits in a transaction that has written another.
_WRITER_SCRIPT = """
import sys
from rest_core.sync_store.store import open_sync_store
from tests.support.sync_store import ROW, open_entries

store = open_sync_store(sys.argv[1])
entries = open_entries(store)
entries.upsert_rows([ROW])
with store.transaction():
    entries.upsert_rows([(b"", b"[2]", None, 2)])
    print("ready", flush=True)
    sys.stdin.read()
"""


def open_entries(store, stream="items"):
    return store.open_scope("tap", stream).open_entries(TABLE)


def wait_for_entries(store):
    """Open the entries once they are unlocked. A server ends a session shortly after its client has died."""
    deadline = time.monotonic() + PROCESS_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(ScopeLockedError):
            return open_entries(store)
        time.sleep(POLL_INTERVAL_SECONDS)
    return open_entries(store)


def scan_rows(entries, *conditions, **options):
    return sorted(row for page in entries.scan_pages(*conditions, **options) for row in page)


def execute_sql(location, statement):
    with open_sync_store(location) as store:
        store.database.execute(statement)


class SyncStoreContract:
    @pytest.fixture
    def store(self, location):
        with open_sync_store(location) as store:
            yield store

    def test_identity_metadata_and_rows_persist(self, location):
        with open_sync_store(location) as store:
            identity = store.identity
            scope = store.open_scope("tap", "it\0ems", "1/2")
            scope.save_metadata({"run": 3})
            scope.open_entries(TABLE).upsert_rows([ROW])

        with open_sync_store(location) as store:
            scope = store.open_scope("tap", "it\0ems", "1/2")
            assert store.identity == identity
            assert store.list_scopes("tap") == [("it\0ems", "1/2")]
            assert store.list_scopes("target") == []
            assert scope.load_metadata() == {"run": 3}
            assert scan_rows(scope.open_entries(TABLE)) == [ROW]

    def test_random_operations_match_a_dict(self, store):
        generator = random.Random(17)
        parents = [b"", b"\0", generator.randbytes(20_000)]
        keys = [(parent, key) for parent in parents for key in (b"", b"a\0b", b"a\0c", b"%{}'", parents[2])]
        scopes = [(open_entries(store, stream), {}) for stream in ("a", "b")]

        for _ in range(OPERATION_COUNT):
            entries, model = generator.choice(scopes)
            batch = generator.choices(keys, k=generator.randrange(6))
            parent = generator.choice(parents)
            run = generator.choice([None, 1, 2**63 - 1])
            match generator.randrange(6):
                case 0 | 1:
                    rows = [(*key, generator.choice([None, generator.randbytes(16)]), run) for key in batch]
                    entries.upsert_rows(rows)
                    model |= {row[:2]: row[2:] for row in rows}
                case 2:
                    entries.upsert_rows([(*key, run) for key in batch], ["run"])
                    model |= {key: (model.get(key, [None])[0], run) for key in batch}
                case 3:
                    entries.delete_rows(batch)
                    for key in batch:
                        model.pop(key, None)
                case 4:
                    entries.update_where({"run": run}, prefix=(parent,))
                    model |= {key: (values[0], run) for key, values in model.items() if key[0] == parent}
                case 5:
                    matching_keys = [key for key, values in model.items() if values[1] == 1]
                    assert entries.delete_where(TABLE.columns.run == 1) == len(matching_keys)
                    for key in matching_keys:
                        del model[key]

            expected = sorted(key + values for key, values in model.items())
            assert scan_rows(entries, page_size=4) == expected
            assert scan_rows(entries, prefix=(parent,), page_size=2) == [row for row in expected if row[0] == parent]
            assert set(entries.get_rows(batch)) == {row for row in expected if row[:2] in batch}
            assert entries.count_rows() == len(model)

    def test_batch_larger_than_one_statement(self, store):
        entries = open_entries(store)
        rows = sorted((b"", b"%d" % number, None, number) for number in range(5001))

        entries.upsert_rows(rows)

        assert sorted(entries.get_rows([row[:2] for row in rows])) == rows
        assert scan_rows(entries) == rows

    def test_exception_rolls_back_rows_and_metadata(self, store):
        scope = store.open_scope("tap", "items")
        entries = scope.open_entries(TABLE)

        with pytest.raises(ZeroDivisionError), store.transaction():
            entries.upsert_rows([ROW])
            scope.save_metadata({"run": 1})
            raise ZeroDivisionError

        assert entries.count_rows() == 0
        assert scope.load_metadata() == {}

    def test_caught_database_error_still_fails_the_transaction(self, store):
        entries = open_entries(store)

        with pytest.raises(SyncStoreError), store.transaction():
            entries.upsert_rows([ROW])
            with pytest.raises(SyncStoreError):
                entries.upsert_rows([(b"", None, None, None)])

        assert entries.count_rows() == 0

    def test_scope_lock_is_exclusive_until_released(self, store, location):
        scope = store.open_scope("tap", "items")

        with open_sync_store(location) as other_store:
            other_store.open_scope("target", "items")
            other_store.open_scope("tap", "items", "1/2")
            assert other_store.open_scope("tap", "items", lock=False).id == scope.id
            for competing_store in (store, other_store):
                with pytest.raises(ScopeLockedError, match=r"`sync_store`.*'items' is locked by another process"):
                    competing_store.open_scope("tap", "items")
            scope.unlock()
            assert other_store.open_scope("tap", "items").id == scope.id

    def test_sigkill_keeps_committed_rows_and_releases_the_lock(self, location):
        command = [sys.executable, "-c", _WRITER_SCRIPT, location]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout.readline() == "ready\n"
            with open_sync_store(location, read_only=True) as store:
                assert scan_rows(open_entries(store)) == [ROW]
            process.kill()

        with open_sync_store(location) as store:
            assert scan_rows(wait_for_entries(store)) == [ROW]

    def test_concurrent_creation_gives_one_identity(self, location):
        barrier = Barrier(6)

        def create_store(number):
            barrier.wait()
            with open_sync_store(location) as store:
                open_entries(store, str(number)).upsert_rows([ROW])
                return store.identity

        with ThreadPoolExecutor(barrier.parties) as executor:
            identities = set(executor.map(create_store, range(barrier.parties)))

        assert len(identities) == 1

    def test_threads_share_one_store(self, store):
        entries = open_entries(store)

        with ThreadPoolExecutor(4) as executor:
            list(executor.map(entries.upsert_rows, ([(b"", b"%d" % number, None, 1)] for number in range(40))))

        assert entries.count_rows() == 40

    def test_missing_store_is_empty_when_read_only(self, location):
        with open_sync_store(location, read_only=True) as store:
            entries = open_entries(store)

            assert store.identity == ""
            assert store.open_scope("tap", "items").load_metadata() == {}
            assert entries.get_rows([ROW[:2]]) == []
            assert scan_rows(entries) == []
            assert store.database.list_tables() == []

    def test_read_only_store_ignores_locks_and_rejects_writes(self, store, location):
        open_entries(store).upsert_rows([ROW])

        with open_sync_store(location, read_only=True) as read_only_store:
            entries = open_entries(read_only_store)
            assert entries.get_rows([ROW[:2]]) == [ROW]
            with pytest.raises(SyncStoreError, match="read-only"):
                entries.delete_rows([ROW[:2]])

    @pytest.mark.parametrize(
        ("statement", "expected_message"),
        [
            pytest.param("UPDATE sync_store_info SET format_version = 2", "version 2.*Upgrade", id="newer"),
            pytest.param("DELETE FROM sync_store_info", "corrupt", id="no-identity"),
            pytest.param("DROP TABLE sync_store_info", "not a sync store", id="no-info-table"),
            pytest.param("DROP TABLE sync_store_scopes", "corrupt", id="no-scopes-table"),
        ],
    )
    def test_invalid_store_fails_at_open(self, location, statement, expected_message):
        execute_sql(location, statement)

        for read_only in (False, True):
            with pytest.raises(SyncStoreError, match=f"`sync_store`.*{expected_message}"):
                open_sync_store(location, read_only=read_only)
