"""`emit_activate_version_messages`: which reads are snapshots."""

import gzip
import json
from itertools import count
from urllib.request import urlopen

import pytest

from tests.support.handlers import serve_body, serve_by_path, serve_offset_pages, serve_time_range
from tests.support.server import MockResponse

ENABLED = {"emit_activate_version_messages": True}
KEYED = {"primary_keys": ["id"]}
OFFSET_PAGES = KEYED | {"pagination": {"type": "offset", "param": "offset"}}
INCREMENTAL = KEYED | {"replication_key": "at", "params": {"since": "{{ since }}"}}


def build_records(record_count):
    return [{"id": index, "at": f"2024-01-01T00:00:{index:02}Z"} for index in range(record_count)]


def get_activated_streams(result):
    return [message["stream"] for message in result.messages if message["type"] == "ACTIVATE_VERSION"]


def test_every_record_has_the_version_that_is_activated_last(cli):
    api = cli.start_server(serve_offset_pages(build_records(7), 3))
    result = cli.run_tap(api, OFFSET_PAGES, **ENABLED).assert_success()

    *records, activation = [message for message in result.messages if "version" in message]
    assert activation["type"] == "ACTIVATE_VERSION"
    assert [record["version"] for record in records] == [activation["version"]] * 7


def test_shift_that_leaves_no_trace_is_found_by_the_second_read(cli):
    records = build_records(7)
    request_numbers = count(1)

    def get_records(request):
        if next(request_numbers) == 2:
            del records[0]
        return records

    api = cli.start_server(serve_offset_pages(get_records, 3))
    result = cli.run_tap(api, OFFSET_PAGES, concurrency=1, **ENABLED).assert_success()
    assert get_activated_streams(result) == []
    assert "neither a total nor a second read" in result.stderr


def test_total_makes_a_second_read_unnecessary(cli):
    serve_pages = serve_offset_pages(build_records(6), 3, records_key="data")
    api = cli.start_server(lambda request: serve_pages(request) | {"total": 6})
    stream = KEYED | {"pagination": {"type": "offset", "param": "offset", "total": "$.total"}}
    result = cli.run_tap(api, stream, **ENABLED).assert_success()
    assert get_activated_streams(result) == ["items"]
    assert len(api.requests) == 2


def test_bookmark_affects_only_the_streams_that_use_it(cli):
    orders = [record | {"lines": [{"sku": "a"}]} for record in build_records(2)]
    api = cli.start_server(serve_by_path({"/orders": serve_time_range(orders)}, default=[{"id": 1}]))
    streams = [
        {"path": "/orders", **INCREMENTAL},
        {"name": "lines", "parent": "orders", "explode": "lines"},
        {"name": "notes", "parent": "orders", "path": "/orders/{{ parent.id }}/notes"},
        {"name": "tags", "parent": "orders", "path": "/orders/{{ parent.id }}/tags", "changed_only": True},
    ]
    first = cli.run_tap(api, streams, **ENABLED).assert_success()
    orders[0]["at"] = "2024-02-01T00:00:00Z"
    second = cli.run_tap(api, streams, state=first.state, **ENABLED).assert_success()
    assert get_activated_streams(first) == ["orders", "lines", "notes", "tags"]
    assert get_activated_streams(second) == ["notes"]


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"on_error": "ignore"}, id="skipped"),
        pytest.param({"on_reply": [{"status": 403, "do": "end"}]}, id="ended-by-rule"),
    ],
)
def test_forbidden_partition_prevents_a_snapshot(cli, settings):
    api = cli.start_server(serve_by_path({"/a": build_records(2)}, default=MockResponse({}, 403)))
    stream = {"path": "/{{ each.name }}", "for_each": {"name": ["a", "b"]}, **settings}
    assert get_activated_streams(cli.run_tap(api, stream, **ENABLED).assert_success()) == []


def test_only_an_alias_with_records_from_one_stream_is_activated(cli):
    stream_maps = {
        "a": {"__alias__": "shared"},
        "b": {"__alias__": "shared"},
        "copy": {"__source__": "a"},
        "empty": {"__source__": "a", "__filter__": "id < 0"},
    }
    api = cli.start_server(serve_body(build_records(2)))
    result = cli.run_tap(api, [{"path": "/a"}, {"path": "/b"}], stream_maps=stream_maps, **ENABLED).assert_success()
    assert get_activated_streams(result) == ["copy"]


def test_records_in_batch_files_have_the_version_in_a_column(cli):
    api = cli.start_server(serve_offset_pages(build_records(5), 3))
    batch_config = {"encoding": {"format": "jsonl", "compression": "gzip"}, "storage": {"root": str(cli.directory)}}
    result = cli.run_tap(api, OFFSET_PAGES, batch_config=batch_config, **ENABLED).assert_success()

    batch, activation = [message for message in result.messages if message["type"] not in ("SCHEMA", "STATE")]
    with urlopen(batch["manifest"][0]) as file:
        lines = gzip.decompress(file.read()).splitlines()
    assert [json.loads(line)["_sdc_table_version"] for line in lines] == [activation["version"]] * 5
