"""`--stream`."""

import json

import pytest

STREAMS = [
    {"path": "/orders", "primary_keys": ["id"]},
    {"name": "lines", "parent": "orders", "path": "/orders/{{ parent.id }}/lines"},
    {"path": "/users", "replication_key": "id"},
    {"path": "/user_groups"},
    {"path": "/internal", "hidden": True},
]


@pytest.fixture
def api(cli):
    return cli.start_server(lambda request: [{"id": 1, "name": "a"}])


def get_emitted_names(result):
    return {message["stream"] for message in result.assert_success().messages if "stream" in message}


def test_patterns_select_streams_and_parents_are_only_read(cli, api):
    result = cli.run_tap(api, STREAMS, "--stream", "lines", "--stream", "user_*")

    assert get_emitted_names(result) == {"lines", "user_groups"}
    assert {request.path for request in api.requests} == {"/orders", "/orders/1/lines", "/user_groups"}


def test_state_of_other_streams_is_preserved(cli, api):
    state = cli.run_tap(api, STREAMS, "--stream", "users").assert_success().state

    result = cli.run_tap(api, STREAMS, "--stream", "orders", state=state)

    assert get_emitted_names(result) == {"orders"}
    assert result.state["bookmarks"]["users"] == state["bookmarks"]["users"]


def test_catalog_selection_still_applies(cli, api):
    deselected_name = {"breadcrumb": ["properties", "name"], "metadata": {"selected": False}}
    entries = [
        {"tap_stream_id": name, "schema": {"properties": {"id": {}, "name": {}}}, "metadata": metadata}
        for name, metadata in [
            ("orders", [{"breadcrumb": [], "metadata": {"selected": True}}]),
            ("users", [{"breadcrumb": [], "metadata": {"selected": True}}, deselected_name]),
            ("user_groups", [{"breadcrumb": [], "metadata": {"selected": False}}]),
        ]
    ]
    catalog = cli.write_file("catalog.json", json.dumps({"streams": entries}))

    result = cli.run_tap(api, STREAMS, "--catalog", catalog, "--stream", "user*")
    failed_result = cli.run_tap(api, STREAMS, "--catalog", catalog, "--stream", "user_groups")

    assert get_emitted_names(result) == {"users"}
    assert result.get_records("users") == [{"id": 1}]
    failed_result.assert_failure("the catalog selects no stream", exit_code=2)


def test_test_flag_is_restricted_too(cli, api):
    assert get_emitted_names(cli.run_tap(api, STREAMS, "--test", "--stream", "users")) == {"users"}


@pytest.mark.parametrize(
    ("args", "expected_message"),
    [
        pytest.param(["--stream", "users", "--stream", "ordres"], "did you mean `orders`", id="typo"),
        pytest.param(["--stream", "internal"], "no stream matches", id="hidden"),
        pytest.param(["--stream", "users", "--discover"], "cannot be combined", id="discover"),
    ],
)
def test_invalid_use_sends_no_request(cli, api, args, expected_message):
    cli.run_tap(api, STREAMS, *args).assert_failure(expected_message, exit_code=2)

    assert api.requests == []
