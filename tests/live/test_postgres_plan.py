"""`--plan` with a sync store in PostgreSQL."""

import uuid

import psycopg

from tests.support.crm import CrmSync, build_contacts
from tests.support.messages import build_messages


def test_plan_copies_the_entries_and_leaves_them_unchanged(cli, postgres_url):
    schema = f"plan_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"create schema {schema}")
    sync = CrmSync(cli)
    sync.config["sync_store"] = f"{postgres_url}?options=-csearch_path%3D{schema}"
    sync.load_records(build_contacts(5))
    records = [*build_contacts(3), {"id": 3, "name": "new"}]

    result = cli.wait_for_exit(sync.start_process("--plan"), build_messages(records)).assert_success()

    assert "1 to send, 0 to delete, 0 to skip, 0 to reject, 3 unchanged" in result.stderr
    assert "0 to send, 1 to delete" in result.stderr
    sync.load_records(records)
    assert sync.methods == ["PATCH"]
