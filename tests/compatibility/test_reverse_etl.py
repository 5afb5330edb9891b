"""The entries, intents, groups and snapshots that the target has stored.

The store has delivered `input.jsonl`, except that customer 3 was rejected, and customer 4 and order 2 have unknown
outcomes. It also has customer 9 from version 1, which version 2 and the last run lacked.
"""

import sqlite3
from contextlib import closing

import pytest

from tests.compatibility.samples import SAMPLES_DIRECTORY, run_target
from tests.support.messages import build_messages, serialize_messages

REVERSE_ETL_DIRECTORY = SAMPLES_DIRECTORY.parent / "reverse-etl-1"
CONFIG_PATH = REVERSE_ETL_DIRECTORY / "config.yml"
ORDER_IDEMPOTENCY_KEY = "2ee2bdea-84a6-4f56-ac80-b91b2a04197e"
ORDER_NONCE = "a8005938-7f94-47f0-af5f-0747d4a06af5"


@pytest.fixture
def server(cli):
    """Restore the store, and start the API."""
    with closing(sqlite3.connect(cli.directory / "sync.db")) as database:
        database.executescript((REVERSE_ETL_DIRECTORY / "store.sql").read_text(encoding="utf-8"))
    return cli.start_server(lambda request: {"id": 600})


def list_requests(server):
    return sorted((request.method, request.path.removeprefix("http://api.test")) for request in server.requests)


def test_same_input_sends_only_the_rejected_and_the_repeatable_record(cli, server):
    run_target(cli, CONFIG_PATH, server, REVERSE_ETL_DIRECTORY / "input.jsonl").assert_success()

    assert list_requests(server) == [("POST", "/contacts"), ("POST", "/deals")]
    customer_request, order_request = sorted(server.requests, key=lambda request: request.path)
    assert customer_request.json["id"] == 3
    assert order_request.headers["Idempotency-Key"] == ORDER_IDEMPOTENCY_KEY
    assert (order_request.json["contact"], order_request.json["nonce"]) == (502, ORDER_NONCE)


def test_resumed_version_keeps_its_stored_keys(cli, server):
    activation = {"type": "ACTIVATE_VERSION", "stream": "customers", "version": 2}
    input_path = cli.directory / "input.jsonl"
    input_path.write_text(serialize_messages([*build_messages([{"id": 1, "name": "new"}], "customers"), activation]))

    run_target(cli, CONFIG_PATH, server, input_path).assert_success()

    assert list_requests(server) == [("DELETE", "/contacts/500"), ("PATCH", "/contacts/501")]


def test_delete_missing_uses_the_stored_run(cli, server):
    run_target(cli, CONFIG_PATH, server, REVERSE_ETL_DIRECTORY / "input.jsonl", "--delete-missing").assert_success()

    assert list_requests(server) == [("DELETE", "/contacts/500")]
