"""`detect_deletes` if a parent has no primary keys, a child fails, or a response has no list of records."""

import pytest

from tests.support.handlers import serve_body
from tests.support.server import MockResponse

STORE = {"sync_store": "sync.db"}
DETECTING = {"primary_keys": ["id"], "detect_deletes": True}
INCREMENTAL = {"replication_key": "at", "params": {"since": "{{ since }}"}}
ORDERS_STREAM = {"path": "/orders"}
NOTES_STREAM = {"path": "/orders/{{ parent.id }}/notes", "parent": "orders", **DETECTING}
END_AT_404 = {"on_reply": [{"status": 404, "do": "end"}]}


def build_record(record_id, day=None):
    return {"id": record_id, "at": f"2024-01-{day or record_id:02}T00:00:00Z"}


def get_deleted_values(result, stream, column="id"):
    return sorted(record[column] for record in result.get_records(stream) if record.get("_sdc_deleted_at"))


def serve_orders(orders, get_notes=lambda order_id: [build_record(1), build_record(2)]):
    """Serve `orders` in linked pages of two, and the notes of each. Both endpoints accept `since`."""

    def handle_request(request):
        since = request.query.get("since", "")
        if request.path != "/orders":
            notes = get_notes(int(request.path.split("/")[2]))
            return [note for note in notes if note["at"] >= since] if isinstance(notes, list) else notes
        matches = [order for order in orders if order["at"] >= since]
        start = int(request.query.get("start", 0))
        link = {"Link": f'</orders?start={start + 2}&since={since}>; rel="next"'}
        return MockResponse(matches[start : start + 2], headers=link if matches[start + 2 :] else {})

    return handle_request


@pytest.mark.parametrize("remaining_count", [2, 0])
def test_deleted_parent_without_primary_keys_deletes_its_descendants(cli, remaining_count):
    orders = [build_record(order_id) for order_id in (1, 2, 3)]
    api = cli.start_server(serve_orders(orders))
    grandchild_stream = {"path": "/notes/{{ parent.id }}/replies", "parent": "notes", **DETECTING}
    streams = [ORDERS_STREAM, NOTES_STREAM, grandchild_stream | {"detect_deletes": {"max": "100%"}}]
    first = cli.run_tap(api, streams, **STORE).assert_success()
    deleted_ids = [order["id"] for order in orders[remaining_count:]]
    del orders[remaining_count:]

    second = cli.run_tap(api, streams, state=first.state, **STORE).assert_success()

    assert get_deleted_values(second, "notes", "_parent_id") == sorted(deleted_ids * 2)
    assert get_deleted_values(second, "replies", "_parent__parent_id") == sorted(deleted_ids * 4)


@pytest.mark.parametrize(
    ("orders_settings", "notes_settings"),
    [
        pytest.param({}, INCREMENTAL, id="own-bookmarks"),
        pytest.param(INCREMENTAL, {"changed_only": True}, id="changed"),
    ],
)
def test_bookmarks_under_a_parent_without_primary_keys_defer_deletes(cli, orders_settings, notes_settings):
    orders = [build_record(order_id) for order_id in (1, 2, 3)]
    api = cli.start_server(serve_orders(orders))
    streams = [ORDERS_STREAM | orders_settings, NOTES_STREAM | notes_settings]
    first = cli.run_tap(api, streams, **STORE).assert_success()
    orders[0] = build_record(4)

    second = cli.run_tap(api, streams, state=first.state, **STORE).assert_success()
    streams[1]["detect_deletes"] = {"every": 0}
    third = cli.run_tap(api, streams, state=second.state, **STORE).assert_success()

    assert get_deleted_values(second, "notes") == []
    assert get_deleted_values(third, "notes", "_parent_id") == [1, 1]


def test_for_each_on_a_parent_without_primary_keys_is_a_config_error(cli):
    streams = [ORDERS_STREAM, NOTES_STREAM | {"for_each": {"tag": {"values": "{{ parent.tags }}"}}}]
    result = cli.run_tap(cli.start_server(serve_body([])), streams, **STORE)
    result.assert_failure("requires `primary_keys` on `orders`", exit_code=2)


@pytest.mark.parametrize(
    "orders_settings", [{"detect_deletes": {"max": "100%"}}, {"hidden": True}], ids=["emitted", "hidden"]
)
def test_failed_child_deletes_no_parent_or_sibling_record(cli, orders_settings):
    orders = [build_record(order_id) for order_id in (1, 2)]
    statuses = {"failing": 200}
    handle_orders = serve_orders(orders)

    def handle_request(request):
        if request.path.endswith("/failing"):
            return MockResponse([{"id": 1}], statuses["failing"])
        return handle_orders(request)

    api = cli.start_server(handle_request)
    streams = [
        ORDERS_STREAM | INCREMENTAL | {"primary_keys": ["id"], "for_each": {"shop": list(range(12))}} | orders_settings,
        NOTES_STREAM | {"changed_only": True, "detect_deletes": {"max": "100%"}},
        NOTES_STREAM | {"path": "/orders/{{ parent.id }}/failing"},
    ]
    first = cli.run_tap(api, streams, concurrency=1, **STORE).assert_success()
    statuses["failing"] = 400

    second = cli.run_tap(api, streams, state=first.state, concurrency=1, **STORE).assert_failure("HTTP 400")

    assert get_deleted_values(second, "orders") == []
    assert get_deleted_values(second, "notes") == []


@pytest.mark.parametrize(
    "response",
    [MockResponse({}, 404), MockResponse({"data": None}), MockResponse({"is_empty": True})],
    ids=["404", "null", "rule"],
)
def test_response_without_a_list_deletes_only_if_a_second_read_confirms_it(cli, response):
    queued_responses = {1: [], 2: []}

    def get_notes(order_id):
        queue = queued_responses[order_id]
        return queue.pop() if queue else MockResponse({"data": [{"id": 1}]})

    api = cli.start_server(serve_orders([build_record(1), build_record(2)], get_notes))
    rules = [*END_AT_404["on_reply"], {"when": "{{ body.is_empty | default(false) }}", "do": "end"}]
    streams = [ORDERS_STREAM | {"primary_keys": ["id"]}, NOTES_STREAM | {"on_reply": rules}]
    first = cli.run_tap(api, streams, **STORE).assert_success()
    queued_responses.update({1: [response], 2: [response] * 2})
    second = cli.run_tap(api, streams, state=first.state, **STORE).assert_success()
    queued_responses[1] = [response]
    third = cli.run_tap(api, streams, emit_activate_version_messages=True, **STORE).assert_success()

    assert get_deleted_values(second, "notes", "_parent_id") == [2]
    assert [message["stream"] for message in third.messages if message["type"] == "ACTIVATE_VERSION"] == ["orders"]


def test_transient_null_from_a_parent_without_primary_keys_deletes_nothing(cli):
    queued_responses = []
    api = cli.start_server(lambda _: queued_responses.pop() if queued_responses else {"data": [{"id": 1}]})
    streams = [ORDERS_STREAM, NOTES_STREAM]
    first = cli.run_tap(api, streams, **STORE).assert_success()
    queued_responses.append({"data": None})

    second = cli.run_tap(api, streams, state=first.state, **STORE).assert_success()

    assert get_deleted_values(second, "notes") == []


def test_rejected_link_deletes_nothing(cli):
    rejected_starts = []
    handle_orders = serve_orders([build_record(order_id) for order_id in (1, 2, 3)])
    api = cli.start_server(
        lambda request: (
            MockResponse({}, 404) if request.query.get("start") in rejected_starts else handle_orders(request)
        )
    )
    stream = ORDERS_STREAM | DETECTING | END_AT_404
    first = cli.run_tap(api, stream, **STORE).assert_success()
    rejected_starts.append("2")

    second = cli.run_tap(api, stream, state=first.state, **STORE).assert_success()

    assert get_deleted_values(second, "orders") == []
    assert "deletes nothing" in second.stderr


def test_tombstones_of_descendants_precede_those_of_their_parent(cli):
    orders = [build_record(order_id) for order_id in (1, 2)]
    api = cli.start_server(serve_orders(orders, lambda order_id: [build_record(1) | {"tags": ["a"]}]))
    tags_stream = {"name": "tags", "parent": "notes", "explode": "tags", "detect_deletes": True}
    streams = [ORDERS_STREAM | DETECTING, NOTES_STREAM, tags_stream]
    first = cli.run_tap(api, streams, **STORE).assert_success()
    del orders[1]

    second = cli.run_tap(api, streams, state=first.state, **STORE).assert_success()

    tombstones = [message for message in second.messages if message.get("record", {}).get("_sdc_deleted_at")]
    assert [message["stream"] for message in tombstones] == ["tags", "notes", "orders"]
