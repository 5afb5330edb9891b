"""Streams with `recursive`."""

import json
import random

from tests.support.handlers import serve_offset_pages
from tests.support.server import MockResponse
from tests.support.streams import format_test_date

STREAM = {
    "name": "items",
    "path": "/nodes/0",
    "primary_keys": ["id"],
    "pagination": {"type": "offset", "param": "offset"},
    "recursive": {"when": "{{ record.is_directory }}", "path": "/nodes/{{ parent.id }}"},
}
TREE = {0: [1, 2], 1: [3, 4, 5], 3: [6, 1]}


def start_api(cli, tree, failing_ids=(), days=None):
    def handle_request(request):
        node_id = int(request.path.split("/")[2])
        if node_id in failing_ids:
            return MockResponse({}, 403)
        if request.path.endswith("/tags"):
            return [{"id": "tag"}]
        records = [
            {"id": child_id, "is_directory": child_id in tree, "at": format_test_date((days or {}).get(child_id, 1))}
            for child_id in tree[node_id]
        ]
        return serve_offset_pages(records, 2)(request)

    return cli.start_server(handle_request)


def get_parent_ids(result, column="_parent_id"):
    return {record["id"]: record[column] for record in result.get_records()}


def test_field_of_when_is_null_until_a_record_has_it(cli):
    top_level = [{"id": 1}, {"id": 2}, {"id": 3, "is_directory": True}]

    def handle_request(request):
        return serve_offset_pages(top_level if request.path == "/nodes/0" else [{"id": 4}], 2)(request)

    misspelled_stream = STREAM | {
        "name": "misspelled",
        "recursive": STREAM["recursive"] | {"when": "{{ record.is_directroy }}"},
    }
    result = cli.run_tap(cli.start_server(handle_request), [STREAM, misspelled_stream])

    result.assert_failure("misspelled: no record has the field `is_directroy`", "did you mean `is_directory`")
    assert get_parent_ids(result) == {1: None, 2: None, 3: None, 4: 3}


def test_records_have_key_of_their_parent(cli):
    result = cli.run_tap(start_api(cli, TREE), STREAM).assert_success()

    assert get_parent_ids(result) == {1: None, 2: None, 3: 1, 4: 1, 5: 1, 6: 3}
    assert result.get_schema_message()["key_properties"] == ["id"]


def test_parent_column_has_type_of_key_in_catalog(cli):
    result = cli.run_tap(start_api(cli, TREE), STREAM, "--discover").assert_success()

    [stream] = json.loads(result.stdout)["streams"]
    assert "integer" in stream["schema"]["properties"]["_parent_id"]["type"]


def test_random_graph_emits_each_record_once(cli):
    rng = random.Random(3)
    graph = {node_id: list({node_id + 1, *rng.sample(range(1, 150), 4)}) for node_id in range(60)}

    result = cli.run_tap(start_api(cli, graph), STREAM).assert_success()

    assert sorted(result.get_ids()) == sorted(set().union(*graph.values()))


def test_depth_exceeds_recursion_limit_with_one_connection(cli):
    chain = {node_id: [node_id + 1] for node_id in range(1100)}

    result = cli.run_tap(start_api(cli, chain), STREAM | {"pagination": "none"}, concurrency=1).assert_success()

    assert result.get_ids() == list(range(1, 1101))


def test_where_does_not_stop_traversal(cli):
    result = cli.run_tap(start_api(cli, TREE), STREAM | {"where": "{{ not record.is_directory }}"}).assert_success()

    assert sorted(result.get_ids()) == [2, 4, 5, 6]


def test_child_stream_receives_every_level_of_each_partition(cli):
    stream = STREAM | {"path": "/nodes/{{ each.root }}", "for_each": {"root": [0, 3]}}
    child = {"parent": "items", "path": "/nodes/{{ parent.id }}/tags", "primary_keys": ["id"]}

    result = cli.run_tap(start_api(cli, TREE), [stream, child], concurrency=1).assert_success()

    parents = sorted((record["_each_root"], record["_parent_id"]) for record in result.get_records("tags"))
    assert parents == [(0, 1), (0, 2), (0, 3), (0, 4), (0, 5), (0, 6), (3, 1), (3, 3), (3, 4), (3, 5), (3, 6)]


def test_recursive_child_keeps_column_of_parent_stream(cli):
    parent = {"name": "roots", "path": "/nodes/0", "primary_keys": ["id"], "where": "{{ record.id == 1 }}"}
    child = STREAM | {"parent": "roots", "path": "/nodes/{{ parent.id }}"}

    result = cli.run_tap(start_api(cli, TREE | {3: [6]}), [parent | {"pagination": "none"}, child]).assert_success()

    assert get_parent_ids(result) == {3: 1, 4: 1, 5: 1, 6: 1}
    assert get_parent_ids(result, "_recursive_parent_id") == {3: None, 4: None, 5: None, 6: 3}


def test_changed_record_below_unchanged_records_is_emitted(cli):
    days = {2: 5}
    api = start_api(cli, TREE, days=days)
    stream = STREAM | {"replication_key": "at"}
    first_run = cli.run_tap(api, stream).assert_success()
    days[6] = 9

    second_run = cli.run_tap(api, stream, state=first_run.state).assert_success()

    assert second_run.get_ids() == [6]


def test_skipped_subtree_keeps_bookmark(cli):
    stream = STREAM | {"replication_key": "at", "on_error": "redirect"}

    result = cli.run_tap(start_api(cli, TREE, failing_ids={3}), stream).assert_success()

    assert sorted(result.get_ids()) == [1, 2, 3, 4, 5]
    assert result.get_records("items_errors")[0]["context"] == {"_parent_id": 3}
    assert result.get_bookmark() is None


def test_failed_subtree_fails_stream(cli):
    cli.run_tap(start_api(cli, TREE, failing_ids={3}), STREAM).assert_failure("/nodes/3", "403")


def has_activate_version(result):
    return any(message["type"] == "ACTIVATE_VERSION" for message in result.messages)


def test_stable_tree_is_a_snapshot(cli):
    result = cli.run_tap(start_api(cli, TREE), STREAM, emit_activate_version_messages=True).assert_success()

    assert has_activate_version(result)
    assert sorted(result.get_ids()) == [1, 2, 3, 4, 5, 6]


def test_tree_with_moved_record_is_not_a_snapshot(cli):
    tree = {0: [1], 1: [2]}
    api = start_api(cli, tree)
    serve_tree = api.handler

    def move_record_to_top_level(request):
        if request.path == "/nodes/1":
            tree.update({0: [1, 2], 1: []})
        return serve_tree(request)

    api.handler = move_record_to_top_level

    result = cli.run_tap(api, STREAM | {"pagination": "none"}, emit_activate_version_messages=True).assert_success()

    assert result.get_ids() == [1]
    assert not has_activate_version(result)


def test_tree_with_skipped_subtree_is_not_a_snapshot(cli):
    api = start_api(cli, TREE, failing_ids={3})

    result = cli.run_tap(api, STREAM | {"on_error": "ignore"}, emit_activate_version_messages=True).assert_success()

    assert not has_activate_version(result)
