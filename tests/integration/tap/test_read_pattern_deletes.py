"""`detect_deletes` with trees, split windows and batches of parents."""

from tests.support.handlers import filter_by_time_range
from tests.support.messages import build_records
from tests.support.server import MockResponse
from tests.support.streams import format_test_date

TREE_STREAM = {
    "name": "items",
    "path": "/nodes/0",
    "primary_keys": ["id"],
    "recursive": {"when": "{{ record.is_directory }}", "path": "/nodes/{{ parent.id }}"},
    "detect_deletes": True,
}


def run_tap(cli, api, streams, previous_run=None):
    state = previous_run.state if previous_run else None
    return cli.run_tap(api, streams, state=state, sync_store="sync.db").assert_success()


def get_deleted_ids(result, stream="items"):
    return sorted(record["id"] for record in result.get_records(stream) if record.get("_sdc_deleted_at"))


def serve_tree(tree):
    def handle_request(request):
        if request.path.endswith("/tags"):
            return [{"id": "tag"}]
        child_ids = tree[int(request.path.split("/")[2])]
        if child_ids is None:
            return MockResponse({}, 403)
        return [{"id": child_id, "is_directory": child_id in tree} for child_id in child_ids]

    return handle_request


def test_removed_subtree_is_deleted(cli):
    tree = {0: [1, 2], 1: [3, 4], 3: [5]}
    api = cli.start_server(serve_tree(tree))
    first_run = run_tap(cli, api, TREE_STREAM)
    tree[1] = [4]

    assert get_deleted_ids(run_tap(cli, api, TREE_STREAM, first_run)) == [3, 5]


def test_skipped_subtree_is_not_deleted(cli):
    tree = {0: [1], 1: [2]}
    api = cli.start_server(serve_tree(tree))
    stream = TREE_STREAM | {"on_error": "ignore"}
    first_run = run_tap(cli, api, stream)
    tree[1] = None

    assert get_deleted_ids(run_tap(cli, api, stream, first_run)) == []


def test_record_moved_during_read_is_not_deleted(cli):
    tree = {0: [1], 1: [2]}
    api = cli.start_server(serve_tree(tree))
    child = {"parent": "items", "path": "/nodes/{{ parent.id }}/tags", "primary_keys": ["id"], "detect_deletes": True}
    first_run = run_tap(cli, api, [TREE_STREAM, child])

    def move_record_to_top_level(request):
        if request.path == "/nodes/1":
            tree.update({0: [1, 2], 1: []})
        return serve_tree(tree)(request)

    api.handler = move_record_to_top_level

    second_run = run_tap(cli, api, [TREE_STREAM, child], first_run)

    assert get_deleted_ids(second_run) == []
    assert get_deleted_ids(second_run, "tags") == []


def test_split_windows_delete_only_removed_record(cli):
    records = [{"id": day, "at": format_test_date(day)} for day in range(1, 13)]
    api = cli.start_server(lambda request: filter_by_time_range(records, request)[:5])
    stream = {
        "primary_keys": ["id"],
        "replication_key": "at",
        "start_date": format_test_date(1),
        "params": {"since": "{{ since }}", "until": "{{ until }}"},
        "incremental": {"window": "1y", "max_records": 5},
        "detect_deletes": {"every": 0},
    }
    first_run = run_tap(cli, api, stream)
    del records[6]

    assert get_deleted_ids(run_tap(cli, api, stream, first_run)) == [7]


def test_batches_delete_only_records_of_removed_parent(cli):
    orders = build_records(0, 7)

    def handle_request(request):
        return orders if request.path == "/orders" else [{"id": order["id"]} for order in request.json["orders"]]

    api = cli.start_server(handle_request)
    child = {"path": "/items", "parent": "orders", "parent_batch_size": 3, "primary_keys": ["id"]}
    child |= {"method": "POST", "body": {"orders": "{{ parents }}"}, "detect_deletes": True}
    streams = [{"path": "/orders", "primary_keys": ["id"]}, child]
    first_run = run_tap(cli, api, streams)
    del orders[1]

    assert get_deleted_ids(run_tap(cli, api, streams, first_run)) == [1]
