"""The sync store in a real PostgreSQL server."""

import subprocess
import sys
import uuid

import psycopg
import pytest

from rest_core.sync_store.errors import SyncStoreError
from rest_core.sync_store.store import open_sync_store
from tests.support import sync_store
from tests.support.sync_store import ROW, open_entries, scan_rows

NO_DRIVER_SCRIPT = """
import sys
sys.modules["psycopg"] = None
from rest_core.sync_store.store import open_sync_store
open_sync_store(sys.argv[1])
"""


@pytest.fixture
def admin(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def create_location(postgres_url, admin):
    """Provide a function that creates a schema and returns the URL of a store in it."""

    def create_schema():
        name = f"store_{uuid.uuid4().hex}"
        admin.execute(f"CREATE SCHEMA {name}")
        return f"{postgres_url}?options=-csearch_path%3D{name}"

    return create_schema


@pytest.fixture
def location(create_location):
    return create_location()


class TestPostgresStore(sync_store.SyncStoreContract):
    pass


def test_schemas_are_separate_stores(create_location):
    with open_sync_store(create_location()) as store, open_sync_store(create_location()) as other_store:
        open_entries(store).upsert_rows([ROW])

        assert other_store.identity != store.identity
        assert open_entries(other_store).count_rows() == 0


def test_lost_connection_is_never_reopened_without_its_locks(location, admin):
    with open_sync_store(location) as store:
        entries = open_entries(store)
        entries.upsert_rows([ROW])
        [(process_id,)] = store.database.fetch_rows("SELECT pg_backend_pid()")
        admin.execute("SELECT pg_terminate_backend(%s, 60000)", [process_id])

        for _ in range(3):
            with pytest.raises(SyncStoreError, match="connection to the database was lost"):
                entries.delete_rows([ROW[:2]])
        with open_sync_store(location) as other_store:
            assert scan_rows(open_entries(other_store)) == [ROW]


def test_missing_database_fails_without_the_password(postgres_url):
    url = postgres_url.replace(":postgres@", ":store-password@") + "_absent"

    with pytest.raises(SyncStoreError, match=r"cannot connect.*does not exist") as raised:
        open_sync_store(url)

    assert "store-password" not in str(raised.value)


def test_missing_schema_fails_at_open(postgres_url):
    with pytest.raises(SyncStoreError, match="no schema"):
        open_sync_store(f"{postgres_url}?options=-csearch_path%3Dabsent")


def test_missing_driver_names_the_extra(location):
    result = subprocess.run([sys.executable, "-c", NO_DRIVER_SCRIPT, location], capture_output=True, text=True)

    assert "Install `singer-rest[postgres]`" in result.stderr


def test_read_only_server_fails_at_open(location):
    open_sync_store(location).close()

    with pytest.raises(SyncStoreError, match=r"read-only.*primary server"):
        open_sync_store(f"{location}%20-cdefault_transaction_read_only%3Don")


def test_asynchronous_commit_is_overridden(location):
    with open_sync_store(f"{location}%20-csynchronous_commit%3Doff") as store:
        assert store.database.fetch_rows("SHOW synchronous_commit") == [("on",)]
