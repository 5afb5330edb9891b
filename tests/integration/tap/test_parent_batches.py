"""Child streams with `parent_batch_size`."""

from tests.support.handlers import serve_by_path, serve_numbered_pages
from tests.support.server import MockResponse
from tests.support.streams import format_test_date

ORDERS = [{"id": day, "at": format_test_date(day)} for day in range(1, 12)]
PARENT = {"path": "/orders", "primary_keys": ["id"], "pagination": {"type": "page", "start": 1}}
CHILD = {
    "path": "/items",
    "parent": "orders",
    "parent_batch_size": 4,
    "primary_keys": ["id"],
    "params": {"ids": "{{ parents | map(attribute='id') | join(',') }}"},
}


def start_api(cli, failing_ids=()):
    def serve_items(request):
        order_ids = [int(order_id) for order_id in request.query["ids"].split(",")]
        if any(order_id in failing_ids for order_id in order_ids):
            return MockResponse({}, 400)
        return [{"id": order_id} for order_id in order_ids]

    handlers = {"/orders": serve_numbered_pages(ORDERS, 3), "/items": serve_items, "/notes": serve_items}
    return cli.start_server(serve_by_path(handlers))


def test_batches_span_pages_and_end_with_partial_batch(cli):
    api = start_api(cli)

    result = cli.run_tap(api, [PARENT, CHILD]).assert_success()

    batches = {request.query["ids"] for request in api.requests if request.path == "/items"}
    assert batches == {"1,2,3,4", "5,6,7,8", "9,10,11"}
    assert {"id": 11} in result.get_records()
    assert result.get_schema_message()["key_properties"] == ["id"]


def test_failed_last_batch_keeps_bookmark_of_changed_only_child(cli):
    failing_ids = {11}
    api = start_api(cli, failing_ids)
    streams = [PARENT | {"replication_key": "at"}, CHILD | {"changed_only": True}]
    failed_run = cli.run_tap(api, streams).assert_failure("400")
    failing_ids.clear()

    second_run = cli.run_tap(api, streams, state=failed_run.state).assert_success()
    third_run = cli.run_tap(api, streams, state=second_run.state).assert_success()

    assert {9, 10, 11} <= set(second_run.get_ids())
    assert third_run.get_ids() == []


def test_resumed_parent_does_not_skip_unread_batch(cli):
    failing_ids = {8}
    api = start_api(cli, failing_ids)
    streams = [PARENT | {"resume": True}, CHILD]
    failed_run = cli.run_tap(api, streams).assert_failure("400")
    failing_ids.clear()

    second_run = cli.run_tap(api, streams, state=failed_run.state).assert_success()

    assert {*failed_run.get_ids(), *second_run.get_ids()} == set(range(1, 12))


def test_error_record_lists_parents_of_failed_batch(cli):
    result = cli.run_tap(start_api(cli, {5}), [PARENT, CHILD | {"on_error": "redirect"}]).assert_success()

    [error_record] = result.get_records("items_errors")
    assert error_record["context"] == {"_parent_id": [5, 6, 7, 8]}


def test_misspelled_parent_field_sends_no_request(cli):
    api = start_api(cli)
    child = CHILD | {"params": {"ids": "{{ parents | map(attribute='ids') | join(',') }}"}}

    cli.run_tap(api, [PARENT, child]).assert_failure("did you mean `id`")

    assert {request.path for request in api.requests} == {"/orders"}


def test_nested_batches_finish_with_one_connection(cli):
    grandchild = CHILD | {"path": "/notes", "parent": "items", "parent_batch_size": 3}

    result = cli.run_tap(start_api(cli), [PARENT, CHILD, grandchild], concurrency=1).assert_success()

    assert sorted(result.get_ids("notes")) == list(range(1, 12))


def test_shards_divide_parents(cli):
    api = start_api(cli)

    results = [cli.run_tap(api, [PARENT, CHILD], shard={"index": index, "count": 2}) for index in range(2)]

    assert sorted(results[0].get_ids() + results[1].get_ids()) == list(range(1, 12))
