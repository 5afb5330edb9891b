"""`detect_deletes` through the command line. `test_deletes_model` combines faults at random."""

import threading
from itertools import count

import pytest

from tests.support.handlers import filter_by_time_range, serve_body, serve_by_param, serve_by_path, serve_offset_pages
from tests.support.odata_metadata import build_shop_metadata
from tests.support.odata_service import MockODataService
from tests.support.server import MockResponse

STORE = {"sync_store": "sync.db"}
DETECTING = {"primary_keys": ["id"], "detect_deletes": True}
INCREMENTAL = {"primary_keys": ["id"], "replication_key": "at", "params": {"since": "{{ since }}"}}
OFFSET_PAGES = {"pagination": {"type": "offset", "param": "offset"}}


def build_records(record_count):
    return [{"id": index, "at": f"2024-01-01T00:00:{index:02}Z"} for index in range(record_count)]


def get_deleted_keys(result, stream="items"):
    """Return the tombstones of `stream`, without `_sdc_deleted_at`."""
    tombstones = [record for record in result.get_records(stream) if record.get("_sdc_deleted_at")]
    return [{name: value for name, value in record.items() if name != "_sdc_deleted_at"} for record in tombstones]


def run_twice(cli, handler, streams, change_source, **config):
    """Return the result of a run that follows a first run and `change_source`."""
    api = cli.start_server(handler)
    first = cli.run_tap(api, streams, **STORE, **config).assert_success()
    change_source()
    return cli.run_tap(api, streams, state=first.state, **STORE, **config)


def test_raw_and_decoded_records_have_one_hash(cli):
    records = build_records(9)
    stream = INCREMENTAL | OFFSET_PAGES | {"detect_deletes": {"every": 0}}
    result = run_twice(cli, serve_offset_pages(records, 3), stream, lambda: records.pop(0)).assert_success()
    assert result.get_ids() == [0]


def test_record_that_a_page_shift_skips_gets_no_tombstone(cli):
    records = build_records(8)
    request_numbers = count(1)

    def get_records(request):
        if request.query.get("offset") == "3" and next(request_numbers) > 1:
            del records[0]  # In both reads of the second run.
        return records

    result = run_twice(cli, serve_offset_pages(get_records, 3), DETECTING | OFFSET_PAGES, list, concurrency=1)
    assert get_deleted_keys(result.assert_success()) == []
    assert "deletes nothing" in result.stderr


def test_record_that_is_modified_past_until_gets_no_tombstone(cli):
    records = build_records(3)
    modified_ids = []

    def handle_request(request):
        if modified_ids:
            modified_ids.clear()
            return filter_by_time_range(records[1:], request)
        return filter_by_time_range(records, request)

    stream = INCREMENTAL | {"params": {"since": "{{ since }}", "until": "{{ until }}"}, "detect_deletes": {"every": 0}}
    result = run_twice(cli, handle_request, stream, lambda: modified_ids.append(0)).assert_success()
    assert get_deleted_keys(result) == []


def test_key_that_changes_its_json_type_gets_no_tombstone(cli):
    records = [{"id": "1"}, {"id": "2"}]

    def retype_first_and_delete_second():
        records[:] = [{"id": 1}]

    result = run_twice(cli, serve_body(records), DETECTING, retype_first_and_delete_second).assert_success()
    assert get_deleted_keys(result) == [{"id": "2"}]


def test_stored_tombstone_is_dropped_when_its_key_returns_with_another_json_type(cli):
    records = [{"id": 1}, {"id": 2}]
    api = cli.start_server(serve_body(records))
    cli.run_tap(api, DETECTING, **STORE).assert_success()
    records.clear()
    cli.run_tap(api, DETECTING, **STORE).assert_success()
    records.append({"id": "1"})
    assert get_deleted_keys(cli.run_tap(api, DETECTING, **STORE).assert_success()) == [{"id": "2"}]


def test_record_that_is_modified_past_a_fixed_end_gets_no_tombstone(cli):
    records = build_records(3)

    def modify_first_and_delete_second():
        records[0]["at"] = "2025-06-01T00:00:00Z"
        del records[1]

    stream = INCREMENTAL | {
        "params": {"since": "{{ since }}", "until": "{{ until }}"},
        "start_date": "2024-01-01T00:00:00Z",
        "incremental": {"window": "1y", "end": "2024-02-01T00:00:00Z"},
        "detect_deletes": {"every": 0},
    }
    result = run_twice(
        cli, lambda request: filter_by_time_range(records, request), stream, modify_first_and_delete_second
    )
    assert get_deleted_keys(result.assert_success()) == [{"id": 1}]
    assert result.get_ids() == [1]


def test_child_of_a_list_item_is_deleted_when_another_item_takes_its_index(cli):
    orders = [{"id": 1, "lines": [{"sku": "a"}, {"sku": "b"}]}]
    streams = [
        {"path": "/orders", "primary_keys": ["id"]},
        {"name": "lines", "parent": "orders", "explode": "lines"},
        {"name": "items", "parent": "lines", "path": "/stock/{{ parent.sku }}", **DETECTING},
    ]

    def handle_request(request):
        return orders if request.path == "/orders" else [{"id": 7}]

    result = run_twice(cli, handle_request, streams, lambda: orders[0]["lines"].pop(0)).assert_success()
    deleted_keys = {(key["_parent__index"], key["_parent_sku"]) for key in get_deleted_keys(result)}
    assert deleted_keys == {(0, "a"), (1, "b")}


def test_removed_for_each_value_deletes_nothing(cli):
    records = build_records(2)
    api = cli.start_server(serve_body(records))
    stream = DETECTING | {"params": {"region": "{{ each.region }}"}}
    first = cli.run_tap(api, stream | {"for_each": {"region": ["eu", "us"]}}, **STORE).assert_success()
    del records[0]
    second = cli.run_tap(api, stream | {"for_each": {"region": ["eu"]}}, state=first.state, **STORE).assert_success()
    assert get_deleted_keys(second) == [{"id": 0, "_each_region": "eu"}]


def test_changed_query_starts_a_new_set_of_keys(cli):
    api = cli.start_server(serve_by_param("status", {None: build_records(3), "open": build_records(1)}))
    first = cli.run_tap(api, DETECTING, **STORE).assert_success()
    second = cli.run_tap(api, DETECTING | {"params": {"status": "open"}}, state=first.state, **STORE).assert_success()
    assert get_deleted_keys(second) == []
    assert "starts a new set of keys" in second.stderr


def test_header_with_now_keeps_the_set_of_keys(cli):
    records = build_records(2)
    headers = {"X-Timestamp": "{{ now }}"}
    result = run_twice(cli, serve_body(records), DETECTING, records.pop, headers=headers).assert_success()
    assert get_deleted_keys(result) == [{"id": 1}]


def test_changed_shard_starts_a_new_set_of_keys(cli):
    api = cli.start_server(serve_body(build_records(2)))
    stream = DETECTING | {"for_each": {"region": ["eu", "us"]}, "params": {"region": "{{ each.region }}"}}
    first = cli.run_tap(api, stream, **STORE).assert_success()
    second = cli.run_tap(api, stream, state=first.state, shard={"index": 0, "count": 2}, **STORE).assert_success()
    assert get_deleted_keys(second) == []


def test_hidden_parent_that_is_deleted_removes_all_descendants(cli):
    orders = [{"id": 1, "lines": [{"taxes": [{"rate": 7}]}]}, {"id": 2, "lines": []}]
    streams = [
        {"path": "/orders", "primary_keys": ["id"], "hidden": True},
        {"name": "lines", "parent": "orders", "explode": "lines"},
        {"name": "taxes", "parent": "lines", "explode": "taxes", "detect_deletes": True},
        {"parent": "orders", "path": "/orders/{{ parent.id }}/notes", **DETECTING},
    ]
    handler = serve_by_path({"/orders": orders}, default=[{"id": 5}])
    result = run_twice(cli, handler, streams, lambda: orders.pop(0)).assert_success()
    assert get_deleted_keys(result, "taxes") == [{"id": 1, "_index_lines": 0, "_index": 0}]
    assert get_deleted_keys(result, "notes") == [{"id": 5, "_parent_id": 1}]


def test_skipped_parent_does_not_affect_the_comparison_of_others(cli):
    responses = {"/orders": build_records(2), "/orders/0/notes": [{"id": 5}], "/orders/1/notes": [{"id": 6}]}
    streams = [
        {"path": "/orders", "primary_keys": ["id"]},
        {"parent": "orders", "path": "/orders/{{ parent.id }}/notes", "on_error": "ignore", **DETECTING},
    ]
    changes = {"/orders/0/notes": MockResponse({}, 403), "/orders/1/notes": []}
    result = run_twice(cli, serve_by_path(responses), streams, lambda: responses.update(changes)).assert_success()
    assert get_deleted_keys(result, "notes") == [{"id": 6, "_parent_id": 1}]


def test_batched_child_is_compared_as_a_whole(cli):
    orders = build_records(3)

    def serve_payments(request):
        return [{"id": int(order_id) + 10} for order_id in request.query["ids"].split(",")]

    payments = {"path": "/payments", "parent": "orders", "parent_batch_size": 2, **DETECTING}
    payments["params"] = {"ids": "{{ parents | map(attribute='id') | join(',') }}"}
    handler = serve_by_path({"/orders": orders, "/payments": serve_payments})
    streams = [{"path": "/orders", "primary_keys": ["id"]}, payments]
    result = run_twice(cli, handler, streams, lambda: orders.pop(0)).assert_success()
    assert get_deleted_keys(result, "payments") == [{"id": 10}]


def test_recursive_stream_deletes_a_subtree_but_not_a_moved_node(cli):
    children = {"/root": [{"id": 1}, {"id": 2}], "/1": [{"id": 3}, {"id": 4}]}
    stream = DETECTING | {"path": "/root", "recursive": {"path": "/{{ parent.id }}"}}
    changes = {"/root": [{"id": 2}], "/2": [{"id": 4}]}
    result = run_twice(cli, serve_by_path(children, default=[]), stream, lambda: children.update(changes))
    assert get_deleted_keys(result.assert_success()) == [{"id": 1}, {"id": 3}]


def test_delta_removal_is_emitted_once_and_removes_the_items(cli):
    link = {"@odata.deltaLink": "items?$deltatoken=a"}
    entities = [{"id": 1, "tags": [{"tag": "a"}, {"tag": "b"}]}, {"id": 2, "tags": [{"tag": "c"}]}]
    pages = {None: {"value": entities} | link, "a": {"value": [{"@removed": {}, "id": 2}]} | link}
    service = MockODataService(cli, build_shop_metadata(), serve_by_param("$deltatoken", pages), **STORE)
    streams = [
        {"name": "items", "odata": {"delta": True}, "detect_deletes": True},
        {"name": "tags", "parent": "items", "explode": "tags", "detect_deletes": True},
    ]
    first = service.run_tap(streams).assert_success()
    second = service.run_tap(streams, state=first.state).assert_success()
    assert get_deleted_keys(second) == [{"id": 2}]
    assert get_deleted_keys(second, "tags") == [{"id": 2, "_index": 0}]


def test_stream_maps_apply_only_their_key_expressions_to_a_tombstone(cli):
    records = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
    stream_map = {"__alias__": "users", "__filter__": "name != 'c'", "__key_properties__": ["key"], "__else__": None}
    stream_map |= {"key": "'u' + str(record['id'])", "label": "name.upper()"}
    result = run_twice(cli, serve_body(records), DETECTING, records.pop, stream_maps={"items": stream_map})
    assert get_deleted_keys(result.assert_success(), "users") == [{"key": "u2"}]


def test_key_with_a_credential_is_not_stored(cli):
    token = "s3cr3t-t0ken-value"
    api = cli.start_server(serve_body([{"id": token}, {"id": "other"}]))
    result = cli.run_tap(api, DETECTING, auth={"type": "bearer", "token": token}, **STORE).assert_success()
    assert "keys contain a credential" in result.stderr
    assert token.encode() not in (cli.directory / "sync.db").read_bytes()


def test_key_that_a_killed_run_emitted_gets_a_tombstone(cli):
    is_killed = threading.Event()
    records = build_records(2)

    def get_records(request):
        if request.query.get("offset") == "2":
            is_killed.wait(timeout=30)
        return records

    api = cli.start_server(serve_offset_pages(get_records, 2))
    process = cli.start_plugin("tap-rest", api, DETECTING | OFFSET_PAGES, **STORE)
    next(line for line in process.stdout if '"RECORD"' in line)
    process.kill()
    process.wait()
    is_killed.set()
    del records[0]
    assert get_deleted_keys(cli.run_tap(api, DETECTING | OFFSET_PAGES, **STORE).assert_success()) == [{"id": 0}]


@pytest.mark.parametrize(
    ("stream", "config", "expected_message"),
    [
        pytest.param({"primary_keys": []}, {}, "requires `primary_keys`", id="no-keys"),
        pytest.param({}, {"stream_maps": {"items": {"id": "md5(name)"}}}, "a tombstone has no other", id="mapped-key"),
    ],
)
def test_stream_without_usable_keys_is_a_config_error(cli, stream, config, expected_message):
    api = cli.start_server(serve_body([]))
    cli.run_tap(api, DETECTING | stream, **STORE, **config).assert_failure(expected_message, exit_code=2)
