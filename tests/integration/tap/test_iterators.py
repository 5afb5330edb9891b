"""`RestTap.iter_records`, `iter_batches` and `state`."""

import asyncio
import itertools
import json
import os
import random
import threading
import traceback
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from tap_rest import ConfigError, RestError, RestTap
from tests.support.handlers import serve_body, serve_by_path, serve_offset_pages
from tests.support.messages import build_records
from tests.support.server import MockResponse

ITEMS = {"name": "items", "path": "/items", "primary_keys": "id", "pagination": "offset"}
INCREMENTAL_ITEMS = ITEMS | {"replication_key": "id"}
SEED_COUNT = int(os.environ.get("ITERATOR_SEED_COUNT", "4"))


def create_tap(server, *streams, state=None, **config):
    return RestTap(config={"base_url": server.url, "streams": list(streams), **config}, state=state)


def list_ids(records):
    return [record["id"] for record in records]


def list_client_threads():
    return {thread for thread in threading.enumerate() if "process_request" not in thread.name}


def test_state_continues_several_streams(cli, capfd):
    records = build_records(0, 5)
    server = cli.start_server(serve_offset_pages(records, page_size=2))
    streams = [INCREMENTAL_ITEMS, INCREMENTAL_ITEMS | {"name": "others"}]
    with create_tap(server, *streams) as tap:
        pairs = list(zip(tap.iter_records("items"), tap.iter_records("others"), strict=True))
    records += build_records(5, 7)

    with create_tap(server, *streams, state=json.loads(json.dumps(tap.state))) as tap:
        assert list_ids(tap.iter_records("items")) == [5, 6]
        assert list_ids(tap.iter_records("others")) == [5, 6]
        assert list_ids(tap.iter_records("items")) == []
    assert len(pairs) == 5
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("stream_name", ["items", "notes"])
def test_interrupted_consumers_lose_no_record(cli, seed, stream_name):
    generator = random.Random(seed)
    serve_items = serve_offset_pages(build_records(0, 12), page_size=3)
    server = cli.start_server(
        lambda request: serve_items(request) if request.path == "/items" else [{"id": int(request.query["of"])}]
    )
    notes = {"path": "/notes", "parent": "items", "params": {"of": "{{ parent.id }}"}, "changed_only": True}
    streams = [INCREMENTAL_ITEMS | {"incremental": {"sorted": True}}, notes]
    state = None
    finished_ids = set()

    for failing_index in (generator.randrange(12), generator.randrange(12), None):
        with create_tap(server, *streams, state=state) as tap:
            for index, record in enumerate(tap.iter_records(stream_name)):
                if index == failing_index:
                    break
                finished_ids.add(record["id"])
        state = tap.state

    assert finished_ids == set(range(12))


def test_unconsumed_tombstone_is_repeated(cli):
    records = build_records(0, 20)
    server = cli.start_server(serve_offset_pages(records, page_size=50))
    stream = ITEMS | {"detect_deletes": True}
    with create_tap(server, stream, sync_store=str(cli.directory / "store.db")) as tap:
        list(tap.iter_records("items"))
        del records[3]
        next(record for record in tap.iter_records("items") if record.get("_sdc_deleted_at"))

        assert list_ids(record for record in tap.iter_records("items") if record.get("_sdc_deleted_at")) == [3]
        assert not any(record.get("_sdc_deleted_at") for record in tap.iter_records("items"))


@pytest.mark.parametrize("is_throttled", [pytest.param(True, id="sleeping"), pytest.param(False, id="in-flight")])
def test_close_ends_every_thread(cli, is_throttled):
    release_response = threading.Event()
    has_second_request = threading.Event()

    def block_second_page(request):
        if request.query.get("offset", "0") == "0":
            return build_records(0, 2)
        has_second_request.set()
        if not is_throttled:
            release_response.wait()
        return MockResponse({}, 429, headers={"Retry-After": "100"})

    server = cli.start_server(block_second_page)
    earlier_threads = list_client_threads()
    with create_tap(server, ITEMS) as tap:
        records = tap.iter_records("items")
        next(records)
        has_second_request.wait()
    remaining_threads = list_client_threads() - earlier_threads
    release_response.set()

    assert remaining_threads == set()
    with pytest.raises(RestError, match="closed"):
        list(records)
    with pytest.raises(RestError, match="closed"):
        tap.iter_records("items")


def test_failure_is_masked_in_the_exception_and_the_log(cli, caplog):
    server = cli.start_server(serve_by_path({}, default=MockResponse({}, 500)))
    secrets = {"key": "s3cr3t-value"}
    stream = {"name": "items", "path": "/{{ secrets.key }}", "retries": {"attempts": 2, "delay": 0}}

    with (
        pytest.raises(RestError, match=r"items.*HTTP 500") as raised,
        create_tap(server, stream, secrets=secrets) as tap,
    ):
        list(tap.iter_records("items"))

    assert "Retrying" in caplog.text
    assert "s3cr3t" not in caplog.text + "".join(traceback.format_exception(raised.value))


def test_config_file_is_read_inside_an_event_loop(cli):
    server = cli.start_server(serve_body('[{"id": 1, "price": 0.10}]'))
    path = cli.directory / cli.write_file("tap.yml", f"base_url: {server.url}\nstreams: [{{path: /items}}]")

    async def read_records():
        with RestTap(config=path) as tap:
            return list(tap.iter_records("items"))

    assert asyncio.run(read_records()) == [{"id": 1, "price": Decimal("0.10")}]


@pytest.mark.parametrize("name", ["items", "renamed"])
def test_stream_maps_apply(cli, name):
    server = cli.start_server(serve_body([{"id": 1, "email": "a@example.com"}]))
    stream_maps = {"items": {"__alias__": "renamed", "email": None}}

    with create_tap(server, {"path": "/items"}, stream_maps=stream_maps) as tap:
        assert list(tap.iter_records(name)) == [{"id": 1}]


def test_duplicated_stream_keeps_its_state_for_the_other_output(cli):
    server = cli.start_server(serve_offset_pages(build_records(0, 2), page_size=5))

    with create_tap(server, INCREMENTAL_ITEMS, stream_maps={"copy": {"__source__": "items"}}) as tap:
        assert list_ids(tap.iter_records("items")) == [0, 1]
        assert list_ids(tap.iter_records("copy")) == [0, 1]


def test_unknown_stream_fails_before_iteration(cli):
    with create_tap(cli.start_server(serve_body([])), ITEMS) as tap, pytest.raises(ConfigError, match="mean `items`"):
        tap.iter_records("item")


@pytest.mark.parametrize(("content", "message"), [(None, "cannot be read"), ("{", "not valid JSON"), ("[]", "object")])
def test_invalid_catalog_file_raises_rest_error(tmp_path, content, message):
    path = tmp_path / "catalog.json"
    if content:
        path.write_text(content)

    with pytest.raises(RestError, match=message):
        RestTap(config={"base_url": "http://127.0.0.1", "streams": [ITEMS]}, catalog=path)


def test_batches_have_arrow_types(cli):
    records = [{"id": 2**62 + index, "home": {"city": "東京"}} for index in range(7)]
    server = cli.start_server(serve_offset_pages(records, page_size=3))
    summary_path = cli.directory / "summary.json"

    with create_tap(server, INCREMENTAL_ITEMS | {"scan": "all"}, summary_file=str(summary_path)) as tap:
        batches = list(tap.iter_batches("items"))
        assert list(tap.iter_batches("items")) == []

    table = pa.Table.from_batches(batches)
    assert table.to_pylist() == records
    assert duckdb.from_arrow(table).aggregate("max(id)").fetchall() == [(2**62 + 6,)]
    assert json.loads(summary_path.read_text())["streams"]["items"]["records"] == 7


def test_unfinished_batch_is_not_covered_by_state(cli):
    server = cli.start_server(serve_offset_pages(build_records(0, 4), page_size=5))

    with create_tap(server, INCREMENTAL_ITEMS) as tap:
        list(itertools.islice(tap.iter_batches("items"), 1))

        assert list_ids(tap.iter_records("items")) == [0, 1, 2, 3]
