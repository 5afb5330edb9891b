"""`--export` and the Parquet and Arrow batch formats, through the commands."""

import json
import re
import resource
import threading
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest
from pyarrow import parquet

from tests.support.arrow import drop_null_fields, read_exported_table, read_rows
from tests.support.handlers import serve_body, serve_by_path, serve_cursor_pages, serve_time_range
from tests.support.server import MockResponse

EXPORT = ("--export", "out")
INCREMENTAL = {"primary_keys": ["id"], "replication_key": "at", "params": {"since": "{{ since }}"}}
PAGINATED = {"records": "$.data", "pagination": {"type": "cursor", "from": "$.next", "param": "cursor"}}


def build_records(*days):
    return [{"id": day, "at": f"2024-01-{day:02}T00:00:00Z"} for day in days]


def read_ids(cli, stream_name="items"):
    return sorted(read_exported_table(cli.directory / "out" / stream_name)["id"].to_pylist())


def read_bookmark(cli):
    state_path = cli.directory / "out" / "state.json"
    state = json.loads(state_path.read_text()) if state_path.exists() else {"bookmarks": {}}
    return state["bookmarks"].get("items", {}).get("replication_key_value")


class BlockingApi:
    """Serves pages of two records, and blocks each request for the third page until `release` is set."""

    def __init__(self, records):
        self.records = records
        self.is_blocked = threading.Event()
        self.release = threading.Event()

    def __call__(self, request):
        if request.query.get("cursor") == "4":
            self.is_blocked.set()
            self.release.wait(60)
        records = [record for record in self.records if record["at"] >= request.query.get("since", "")]
        return serve_cursor_pages(records, page_size=2)(request)


def test_rerun_adds_only_new_records(cli):
    records = build_records(1, 2)
    server = cli.start_server(serve_time_range(records))
    start_time = datetime.now(UTC)
    cli.run_tap(server, INCREMENTAL, *EXPORT).assert_success()
    records += build_records(3)

    result = cli.run_tap(server, INCREMENTAL, *EXPORT).assert_success()

    assert result.stdout == ""
    assert read_ids(cli) == [1, 2, 3]
    extraction_times = parquet.read_table(cli.directory / "out/items")["_sdc_extracted_at"].to_pylist()
    assert min(extraction_times) > start_time


def test_only_a_complete_read_replaces_a_full_table(cli):
    pages = {None: {"data": build_records(1, 2), "next": None}}
    server = cli.start_server(lambda request: pages[request.query.get("cursor")])
    cli.run_tap(server, PAGINATED, *EXPORT).assert_success()

    pages |= {None: {"data": build_records(2), "next": "b"}, "b": MockResponse({}, status=403)}
    cli.run_tap(server, PAGINATED, *EXPORT).assert_failure("403")
    assert read_ids(cli) == [1, 2]

    pages["b"] = {"data": build_records(3), "next": None}
    cli.run_tap(server, PAGINATED, *EXPORT).assert_success()
    assert read_ids(cli) == [2, 3]


def test_empty_snapshot_leaves_a_table_without_rows(cli):
    records = build_records(1)
    server = cli.start_server(lambda request: records)
    stream_maps = {"items": {"__alias__": "goods"}}
    cli.run_tap(server, {}, *EXPORT, stream_maps=stream_maps).assert_success()
    records.clear()
    (cli.directory / "out/state.json").unlink()  # Without its column types, the stream has no schema.

    cli.run_tap(server, {}, *EXPORT, stream_maps=stream_maps).assert_success()

    assert read_ids(cli, "goods") == []


def test_incremental_child_without_parents_keeps_its_files(cli):
    responses = {"/items": [{"id": 1}], "/items/1/notes": build_records(7)}
    server = cli.start_server(serve_by_path(responses))
    child_stream = INCREMENTAL | {"name": "notes", "parent": "items", "path": "/items/{{ parent.id }}/notes"}
    streams = [{"path": "/items", "primary_keys": ["id"]}, child_stream]
    cli.run_tap(server, streams, *EXPORT).assert_success()
    responses["/items"].clear()

    cli.run_tap(server, streams, *EXPORT).assert_success()

    assert read_ids(cli, "notes") == [7]


def test_run_with_other_for_each_values_keeps_the_rows_that_a_bookmark_covers(cli):
    first_record, second_record = (record | {"lines": [{"sku": "x"}]} for record in build_records(1, 2))
    responses = {"/a": [first_record], "/b": [second_record]}
    server = cli.start_server(serve_by_path(responses))

    for shop in "aba":
        parent_stream = INCREMENTAL | {"name": "items", "path": "/{{ each.shop }}", "for_each": {"shop": [shop]}}
        streams = [parent_stream, {"name": "lines", "parent": "items", "explode": "lines"}]
        cli.run_tap(server, streams, *EXPORT).assert_success()

    assert read_ids(cli) == [1, 2]
    assert read_ids(cli, "lines") == [1, 2]


def test_snapshot_has_one_row_for_each_key_after_overlapping_pages_or_a_reset(cli):
    reset_responses = [MockResponse({}, status=410), {"data": build_records(3)}]

    def get_page(request):
        if request.path.endswith("/notes"):
            return build_records(7)
        if request.path == "/items":
            return {"1": build_records(1, 2), "2": build_records(2, 3)}.get(request.query.get("page", "1"), [])
        if "cursor" not in request.query:
            return {"data": build_records(1, 2), "next": "b"}
        return reset_responses.pop(0)

    streams = [
        {"path": "/items", "primary_keys": ["id"], "pagination": {"type": "page", "param": "page", "start": 1}},
        {"name": "notes", "parent": "items", "path": "/items/{{ parent.id }}/notes", "primary_keys": ["id"]},
        PAGINATED | {"path": "/users", "primary_keys": ["id"], "on_reply": [{"status": 410, "do": "reset"}]},
    ]

    cli.run_tap(cli.start_server(get_page), streams, *EXPORT).assert_success()

    assert read_ids(cli) == [1, 2, 3]
    assert read_ids(cli, "users") == [1, 2, 3]
    assert sorted(read_exported_table(cli.directory / "out/notes")["_parent_id"].to_pylist()) == [1, 2, 3]


def test_documented_query_returns_the_last_version_within_one_page(cli):
    changes = [{"id": 1, "version": version} for version in range(50)]
    cli.run_tap(cli.start_server(serve_body(changes)), {"name": "orders"}, *EXPORT).assert_success()
    documentation = (Path(__file__).parents[3] / "docs/export.md").read_text()
    [query] = re.findall(r"```sql\n(.*?)```", documentation, re.DOTALL)

    rows = duckdb.sql(query.replace("out/", f"{cli.directory}/out/")).select("id, version").fetchall()

    assert rows == [(1, 49)]


def test_merged_stream_is_replaced_only_if_every_source_is_complete(cli):
    responses = {"/items": build_records(1), "/users": build_records(2)}
    server = cli.start_server(serve_by_path(responses))
    streams = [{"path": "/items"}, {"path": "/users"}]
    stream_maps = {"users": {"__alias__": "items"}}
    cli.run_tap(server, streams, *EXPORT, stream_maps=stream_maps).assert_success()
    responses["/users"].clear()
    responses["/items"][:] = build_records(3)
    cli.run_tap(server, streams, *EXPORT, "--stream", "items", stream_maps=stream_maps).assert_success()
    assert read_ids(cli) == [1, 2, 3]

    cli.run_tap(server, streams, *EXPORT, stream_maps=stream_maps).assert_success()

    assert read_ids(cli) == [3]


def test_resumed_read_does_not_repeat_the_rows_of_an_earlier_snapshot(cli):
    pages = {None: {"data": build_records(1, 2), "next": "b"}, "b": {"data": build_records(3)}}
    server = cli.start_server(lambda request: pages[request.query.get("cursor")])
    stream = PAGINATED | {"primary_keys": ["id"], "resume": True}
    cli.run_tap(server, stream, *EXPORT).assert_success()
    pages["b"] = MockResponse({}, status=403)
    cli.run_tap(server, stream, *EXPORT).assert_failure("403")
    pages["b"] = {"data": build_records(3, 4)}

    result = cli.run_tap(server, stream, *EXPORT).assert_success()

    assert "resumed" in result.stderr
    assert read_ids(cli) == [1, 2, 3, 4]


@pytest.mark.parametrize("is_sorted", [pytest.param(False, id="unsorted"), pytest.param(True, id="sorted")])
def test_killed_run_neither_loses_nor_repeats_records(cli, is_sorted):
    api = BlockingApi(build_records(*range(1, 8)))
    server = cli.start_server(api)
    stream = INCREMENTAL | PAGINATED | {"incremental": {"sorted": is_sorted}}
    process = cli.start_plugin("tap-rest", server, stream, *EXPORT)
    cli.wait_until(api.is_blocked.is_set)
    cli.wait_until(lambda: read_bookmark(cli) if is_sorted else (cli.directory / "out/state.json").exists())

    cli.run_tap(server, stream, *EXPORT).assert_failure("in use by another run")
    process.kill()
    process.wait()
    api.release.set()
    cli.run_tap(server, stream, *EXPORT).assert_success()

    assert read_ids(cli) == list(range(1, 8))


def test_tombstone_is_added_once(cli):
    records = build_records(1, 2)
    server = cli.start_server(serve_time_range(records))
    stream = INCREMENTAL | {"detect_deletes": {"every": 0}}
    cli.run_tap(server, stream, *EXPORT, sync_store="store.db").assert_success()
    del records[0]

    for _ in range(2):
        cli.run_tap(server, stream, *EXPORT, sync_store="store.db").assert_success()

    rows = read_rows(read_exported_table(cli.directory / "out/items"))
    assert [(row["id"], "_sdc_deleted_at" in row) for row in rows] == [(1, False), (2, False), (1, True)]


def test_full_directory_keeps_its_last_state(cli):
    api = BlockingApi(build_records(1))
    server = cli.start_server(api)
    cli.run_tap(server, INCREMENTAL | PAGINATED, *EXPORT).assert_success()
    api.records = build_records(*range(1, 8))
    process = cli.start_plugin("tap-rest", server, INCREMENTAL | PAGINATED, *EXPORT)
    cli.wait_until(api.is_blocked.is_set)

    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (700, 700))
    api.release.set()

    cli.wait_for_exit(process).assert_failure("Cannot write to the export directory out", "free space")
    assert read_ids(cli) == [1]
    assert read_bookmark(cli) == "2024-01-01T00:00:00Z"


def test_unwritable_directory_fails_before_any_request(cli):
    server = cli.start_server(serve_body([]))
    cli.write_file("out", "a file")

    cli.run_tap(server, {}, *EXPORT).assert_failure("Cannot write to the export directory out: Not a directory")

    assert not server.requests


def test_empty_path_is_not_the_working_directory(cli):
    result = cli.run_tap(cli.start_server(serve_body(build_records(1))), {}, "--export", "")

    assert result.exit_code == 2
    assert "'--export': the path is empty" in result.stderr
    assert not (cli.directory / "state.json").exists()


def test_missing_extra_gives_install_command(cli):
    cli.write_file("pyarrow.py", "raise ImportError('not installed')")
    cli.env["PYTHONPATH"] = str(cli.directory)

    result = cli.run_tap(cli.start_server(serve_body([])), {}, *EXPORT)

    result.assert_failure("pip install 'PATH[parquet]'", exit_code=2)


def test_inexact_number_fails_only_its_stream_until_the_entry_is_added(cli):
    digits = "0.1234567890123456789012345"
    responses = {"/items": f'[{{"id":1,"price":{digits}}}]', "/users": [{"id": 5}]}
    server = cli.start_server(serve_by_path(responses))
    streams = [{"path": "/items"}, {"path": "/users"}]
    result = cli.run_tap(server, streams, *EXPORT)
    result.assert_failure("`columns: {price: {type: number, precision: 38, scale: 25}}`")
    assert read_ids(cli, "users") == [5]

    streams[0]["columns"] = {"price": {"type": "number", "precision": 38, "scale": 25}}
    cli.run_tap(server, streams, *EXPORT).assert_success()

    assert read_exported_table(cli.directory / "out/items")["price"].to_pylist() == [Decimal(digits)]


def test_stream_maps_and_children_apply(cli):
    responses = {"/items": [{"id": 1, "secret": "x", "price": 1.5}], "/items/1/notes": [{"id": 7}]}
    streams = [
        {"path": "/items", "primary_keys": ["id"]},
        {"name": "notes", "parent": "items", "path": "/items/{{ parent.id }}/notes"},
    ]
    stream_maps = {"items": {"__alias__": "goods", "secret": None, "double": "price * 2"}}

    cli.run_tap(cli.start_server(serve_by_path(responses)), streams, *EXPORT, stream_maps=stream_maps).assert_success()

    goods = read_exported_table(cli.directory / "out/goods")
    assert goods.to_pylist() == [{"id": 1, "price": 1.5, "double": 3}]
    assert read_rows(read_exported_table(cli.directory / "out/notes")) == [{"id": 7, "_parent_id": 1}]


@pytest.mark.parametrize("file_format", ["parquet", "arrow"])
def test_batch_files_reach_target_unchanged(cli, file_format):
    records = [{"id": 1, "tags": []}, {"id": 2, "meta": {"a": 1}}, {"id": 3, "tags": ["x"], "meta": {"a": "b"}}]
    batch_config = {"storage": {"root": "files"}, "encoding": {"format": file_format}, "batch_size": 1}
    source = cli.start_server(serve_cursor_pages(records, page_size=2))
    destination = cli.start_server(serve_body({}))

    result = cli.run_tap(source, PAGINATED, batch_config=batch_config).assert_success()
    cli.run_target(destination, {}, result.stdout, concurrency=1).assert_success()

    assert len(list(cli.directory.glob(f"files/*.{file_format}"))) == 3
    assert drop_null_fields([json.loads(request.body) for request in destination.requests]) == records


@pytest.mark.parametrize(
    ("file_name", "content", "expected_remedy"),
    [
        (".staging/commit.json", '{"renames', "Delete out/.staging and out/state.json"),
        (".staging/commit.json", '{"renames": []}', "Delete out/.staging and out/state.json"),
        ("state.json", '{"bookmarks', "delete it to read everything again"),
    ],
)
def test_corrupt_file_in_export_directory_fails_with_a_remedy(cli, file_name, content, expected_remedy):
    server = cli.start_server(serve_body(build_records(1)))
    corrupt_path = cli.directory / "out" / file_name
    corrupt_path.parent.mkdir(parents=True)
    corrupt_path.write_text(content)

    result = cli.run_tap(server, {}, *EXPORT)

    assert result.exit_code in (1, 2)
    assert expected_remedy in result.stderr
    assert corrupt_path.read_text() == content
    assert not server.requests
