"""The keys, groups, checksums and state that `detect_deletes` has stored. The sample is from a run over `ORDERS`."""

import sqlite3
from contextlib import closing

from tests.compatibility.samples import SAMPLES_DIRECTORY, run_tap

DELETES_DIRECTORY = SAMPLES_DIRECTORY.parent / "deletes-1"
ORDERS = [
    {"id": 1, "at": "2024-01-01T00:00:00Z", "lines": [{"id": 10}]},
    {"id": 2, "at": "2024-01-02T00:00:00Z", "lines": [{"id": 20}, {"id": 21}]},
    {"id": 3, "at": "2024-01-03T00:00:00Z", "lines": [{"id": 30}]},
]


def serve_orders(orders):
    return lambda request: orders if request.path.endswith("/orders") else [{"id": 7}]


def test_stored_keys_yield_only_the_differences(cli):
    with closing(sqlite3.connect(cli.directory / "sync.db")) as database:
        database.executescript((DELETES_DIRECTORY / "store.sql").read_text())
    server = cli.start_server(serve_orders([ORDERS[0], ORDERS[1] | {"lines": [{"id": 20}]}]))

    result = run_tap(cli, DELETES_DIRECTORY / "config.yml", server, "--state", str(DELETES_DIRECTORY / "state.json"))

    changes = [
        (message["stream"], message["record"]["id"], message["record"]["_sdc_deleted_at"] is not None)
        for message in result.assert_success().messages
        if message["type"] == "RECORD"
    ]
    expected_tombstones = [("notes", 7, True), ("lines", 2, True), ("lines", 3, True), ("orders", 3, True)]
    assert changes == [("orders", 2, False), *expected_tombstones]
