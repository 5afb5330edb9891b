"""`RestTarget.write_records`."""

import asyncio
import itertools
import random
import sqlite3
import threading
from collections import namedtuple
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID

import pendulum
import pyarrow as pa
import pytest

from target_rest import RestError, RestTarget, WriteCounts
from tests.support.handlers import serve_body, serve_status
from tests.support.messages import build_records
from tests.support.server import MockResponse


@dataclass
class User:
    id: int


def create_target(server, route=None, **config):
    return RestTarget(config={"base_url": server.url, "streams": [{"path": "/items", **(route or {})}], **config})


def list_sent_ids(server):
    return sorted(request.json["id"] for request in server.requests)


def test_each_call_returns_its_own_counts(cli, capfd):
    server = cli.start_server(lambda request: MockResponse({}, 422 if request.json["id"] == 9 else 200))

    with create_target(server, sync_store=str(cli.directory / "store.db"), on_error="ignore") as target:
        first_counts = target.write_records("items", build_records(0, 3), primary_keys=["id"])
        second_counts = target.write_records("items", [*build_records(0, 4), {"id": 9}], primary_keys="id")
        empty_counts = target.write_records("items", [], primary_keys=["id"])

    assert first_counts == WriteCounts(records=3, sent=3)
    assert second_counts == WriteCounts(records=5, sent=1, unchanged=3, rejected=1)
    assert empty_counts == WriteCounts()
    assert capfd.readouterr().out == ""


def test_python_values_become_json(cli):
    server = cli.start_server(serve_body({}))
    values = [
        datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC),
        pendulum.date(2024, 1, 3),
        date(2024, 1, 2),
        UUID(int=1),
        Decimal("0.1234567890123456789012345"),
        float("nan"),
        Decimal("NaN"),
        "\ud83d",
    ]

    with create_target(server) as target:
        target.write_records("items", [{"values": values}])

    assert server.requests[0].body == (
        b'{"values":["2024-01-02T03:04:05Z","2024-01-03","2024-01-02","00000000-0000-0000-0000-000000000001",'
        b'0.1234567890123456789012345,null,null,"\\ud83d"]}'
    )


def test_rows_are_read_on_the_calling_thread(cli):
    server = cli.start_server(serve_body({}))

    async def write_rows():
        with closing(sqlite3.connect(":memory:")) as connection, create_target(server) as target:
            connection.row_factory = sqlite3.Row
            rows = itertools.chain(connection.execute("select 0 as id"), [namedtuple("Row", "id")(1), User(2)])
            target.write_records("items", rows)

    asyncio.run(write_rows())

    assert list_sent_ids(server) == [0, 1, 2]


def test_record_is_sent_while_the_iterable_waits(cli):
    has_request = threading.Event()
    server = cli.start_server(lambda request: has_request.set() or {})

    def iter_reused_record():
        record = {"id": 0}
        yield record
        record["id"] = 1
        assert has_request.wait(60)
        yield record

    with create_target(server) as target:
        target.write_records("items", iter_reused_record())

    assert list_sent_ids(server) == [0, 1]


def test_exception_from_the_iterable_follows_the_earlier_records(cli):
    server = cli.start_server(serve_body({}))

    def iter_records():
        yield from build_records(0, 2)
        raise OSError("the source failed")

    with create_target(server) as target:
        with pytest.raises(OSError, match="the source failed"):
            target.write_records("items", iter_records())
        target.write_records("items", [{"id": 2}])

    assert list_sent_ids(server) == [0, 1, 2]


@pytest.mark.parametrize("record", [pytest.param("id", id="string"), pytest.param({"id": object()}, id="value")])
def test_invalid_record_raises_with_its_index(cli, record):
    with create_target(cli.start_server(serve_body({}))) as target, pytest.raises(RestError, match="at index 1"):
        target.write_records("items", [{"id": 0}, record])


def test_object_without_named_fields_is_reported_as_a_record(cli):
    server = cli.start_server(serve_body({}))

    with create_target(server) as target, pytest.raises(RestError, match="its type is SimpleNamespace"):
        target.write_records("items", [SimpleNamespace(id=1)])


@pytest.mark.parametrize(
    "convert_table",
    [
        pytest.param(lambda table: table, id="table"),
        pytest.param(lambda table: table.to_batches()[0], id="batch"),
        pytest.param(lambda table: table.to_reader(), id="reader"),
        pytest.param(lambda table: iter(table.to_batches(max_chunksize=1)), id="batches"),
    ],
)
def test_arrow_rows_are_records(cli, convert_table):
    server = cli.start_server(serve_body({}))
    table = pa.table({"id": [1, 2], "extra": pa.array(['{"a":[1]}', None], pa.json_())})

    with create_target(server, concurrency=1) as target:
        counts = target.write_records("items", convert_table(table), primary_keys=["id"])

    assert counts.sent == 2
    assert [request.json for request in server.requests] == [{"id": 1, "extra": {"a": [1]}}, {"id": 2, "extra": None}]


def test_retry_leaves_the_shared_random_generator_unchanged(cli):
    statuses = [429, 200]
    server = cli.start_server(lambda request: MockResponse({}, statuses.pop(0)))
    random_state = random.getstate()

    with create_target(server, retries={"delay": 0.01}) as target:
        target.write_records("items", [{"id": 1}])

    assert not statuses
    assert random.getstate() == random_state


def test_failure_stops_an_endless_iterable_and_its_threads(cli):
    server = cli.start_server(serve_status(400))
    earlier_threads = set(threading.enumerate())

    with pytest.raises(RestError, match="HTTP 400"), create_target(server) as target:
        target.write_records("items", ({"id": index} for index in itertools.count()))

    assert all("process_request" in thread.name for thread in set(threading.enumerate()) - earlier_threads)


def test_declared_schema_makes_an_absent_field_null(cli):
    server = cli.start_server(serve_body({}))
    schema = {"properties": {"id": {}, "email": {}}}

    with create_target(server, {"body": {"contact": "{{ record.email }}"}}) as target:
        target.write_records("items", [{"id": 1}], schema=schema)

    assert server.requests[0].json == {"contact": None}


def test_inferred_schema_supports_flattening_and_stream_maps(cli):
    server = cli.start_server(serve_body({}))
    settings = {"flattening_enabled": True, "flattening_max_depth": 1, "validate_records": True}
    records = [{"id": 1, "home": {"city": "Oslo"}}, {"id": 2, "home": {"zip": 5}, "late": True}]

    with create_target(server, stream_maps={"items": {"ref": "str(id)"}}, concurrency=1, **settings) as target:
        target.write_records("items", records)

    assert [request.json for request in server.requests] == [
        {"id": 1, "home__city": "Oslo", "ref": "1"},
        {"id": 2, "home__zip": 5, "late": True, "ref": "2"},
    ]


def test_stream_map_removes_a_nested_field(cli):
    server = cli.start_server(serve_body({}))

    with create_target(server, stream_maps={"items": {"profile.ssn": None}}) as target:
        target.write_records("items", [{"id": 1, "profile": {"ssn": "123", "city": "Oslo"}}])

    assert server.requests[0].json == {"id": 1, "profile": {"city": "Oslo"}}
