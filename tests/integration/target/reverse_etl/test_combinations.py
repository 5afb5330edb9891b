"""The sync store together with loops, groups, steps, fallback requests and stream maps."""

import pytest

from rest_core.errors import ConfigError
from tests.support.crm import IDEMPOTENCY_HEADER, build_contacts, build_routes, build_tombstone
from tests.support.messages import build_messages
from tests.support.server import MockResponse

GROUP_BY_ROUTE = {"name": "items", "path": "/orders", "batch": {"group_by": ["order_id"]}}
REPLACEMENT_ROUTE = {"name": "items", "path": "/orders/{{ record.order_id }}", "method": "PUT", "batch": {}}
LOOKUP_STEP = {"path": "/search", "params": {"id": "{{ record.id }}"}, "values": {"id": "$[0].id"}}


def list_sent_ids(sync):
    return [[item["id"] for item in request.json] for request in sync.server.requests]


@pytest.mark.parametrize(
    "lines",
    [
        {"{% for line in record.lines %}": "{{ lookup('items', line).id }}"},
        "{{ record.lines | reshape(lookup('items', item).id) }}",
    ],
    ids=["loop", "reshape"],
)
def test_lookup_in_a_loop_waits_for_each_parent(sync, lines):
    sync.config["streams"].append({"name": "orders", "path": "/deals", "body": {"lines": lines}})
    messages = build_messages([{"id": 1, "lines": [2, 0]}], "orders") + build_messages(build_contacts(3))

    sync.load_messages(messages, concurrency=1)

    assert sync.crm.objects["/deals/503"] == {"lines": [502, 500]}
    sync.load_messages(messages)
    assert sync.methods == []


def test_lookup_in_a_loop_over_items_is_a_config_error(sync):
    batch = {"body": {"{% for item in items %}": "{{ lookup('items', item.id).id }}"}}
    sync.config["streams"].append({"name": "orders", "path": "/deals", "batch": batch})

    with pytest.raises(ConfigError, match="both `lookup` and `items`"):
        sync.load_records([])


@pytest.mark.parametrize(
    ("route", "expected_ids"), [(GROUP_BY_ROUTE, [0]), (REPLACEMENT_ROUTE, [0, 1, 2])], ids=["group_by", "replacement"]
)
def test_skipped_member_does_not_repeat_its_group(sync, route, expected_ids):
    sync.server.handler = lambda request: {}
    sync.config["streams"] = [route | {"skip": "{{ record.is_draft }}"}]
    records = build_contacts(3, order_id=1, is_draft=False)
    records_with_draft = [records[0] | {"is_draft": True}, *records[1:]]

    for input_records, expected_requests in (
        (records_with_draft, [[1, 2]]),
        (records, [expected_ids]),
        (records_with_draft, [[1, 2]]),
        (records, [expected_ids]),
    ):
        sync.load_records(input_records)
        assert list_sent_ids(sync) == expected_requests
        sync.load_records(input_records)
        assert sync.methods == []


def test_records_created_in_a_group_are_unchanged_for_the_update_route(sync):
    sync.config["streams"] = build_routes(batch={"group_by": ["order_id"], "results": "$[*]"})
    sync.load_records(build_contacts(3, order_id=1))

    sync.load_records(build_contacts(3, order_id=1))

    assert sync.methods == []


def test_config_change_reaches_the_updates_that_steps_select(sync):
    sync.server.handler = lambda request: [{"id": 9}] if request.query.get("id") == "0" else []
    route = {
        "name": "items",
        "before": [LOOKUP_STEP],
        "method": "{{ 'PATCH' if before.id else 'POST' }}",
        "path": "/contacts/{{ before.id or 'new' }}",
    }
    sync.load_records(build_contacts(2), streams=[route | {"body": {"id": "{{ record.id }}"}}])

    sync.load_records(build_contacts(2), streams=[route])

    assert sync.methods == ["GET", "GET", "PATCH"]
    sync.load_records(build_contacts(2), streams=[route])
    assert sync.methods == []


def test_fallback_create_stores_the_new_id(sync):
    sync.config["streams"][1]["on_reply"] = [{"status": 404, "do": {"method": "POST", "path": "/contacts"}}]
    sync.load_records(build_contacts(1))
    sync.crm.objects.clear()

    for name in ("recreated", "renamed"):
        sync.load_records([{"id": 0, "name": name}])

    assert sync.crm.names == ["renamed"]


def test_record_of_a_delete_route_counts_as_deleted(sync):
    sync.config["streams"][0]["when"] = "{{ record._sdc_deleted_at or record.is_archived }}"
    sync.load_records(build_contacts(12, is_archived=False))

    sync.load_records(build_contacts(13, is_archived=True))

    assert sync.methods == ["DELETE"] * 12
    sync.load_records([{"id": 99, "name": "new", "is_archived": False}])
    sync.delete_missing()
    assert sync.crm.names == ["new"]


@pytest.mark.parametrize(
    ("path", "expected_methods"),
    [
        ("/contacts{% if stored.id %}/{{ stored.id }}{% endif %}", []),
        ("/contacts/{{ stored.id or before.id }}", ["DELETE", "GET"]),
    ],
)
def test_delete_without_stored_values_is_sent_only_if_a_step_replaces_them(sync, path, expected_methods):
    sync.server.handler = lambda request: [{"id": 9}]
    sync.config["streams"][0] |= {"before": [LOOKUP_STEP], "path": path}

    sync.load_records([build_tombstone(1)])

    assert sync.methods == expected_methods


@pytest.mark.parametrize("second_name", ["us", "items"])
@pytest.mark.parametrize("activated_index", [0, 1])
def test_activate_version_of_one_merged_stream_deletes_nothing(sync, second_name, activated_index):
    names = ["eu", second_name]
    sync.config["stream_maps"] = {name: {"__alias__": "items"} for name in names if name != "items"}
    records = build_contacts(3)
    sync.load_messages(build_messages(records, "eu"))
    activation = {"type": "ACTIVATE_VERSION", "stream": names[activated_index], "version": 1}

    sync.load_messages([*build_messages(records[:1], names[0]), *build_messages(records[1:2], names[1]), activation])

    assert sync.methods == []


def test_equal_group_values_are_separate_groups_in_two_routes(sync):
    sync.server.handler = lambda request: {}
    sync.config["streams"] = [GROUP_BY_ROUTE | {"when": "{{ record.id > 1 }}", "path": "/refunds"}, GROUP_BY_ROUTE]
    sync.load_records(build_contacts(4, order_id=1))

    sync.load_records(build_contacts(4, order_id=1))

    assert sync.methods == []


def test_grouped_deletes_have_the_keys_with_stored_values(sync):
    sync.config["streams"][0] |= {
        "method": "POST",
        "path": "/archive",
        "body": {"id": "{{ stored.id }}"},
        "primary_keys": ["shop", "id"],
        "batch": {"group_by": ["shop"]},
    }
    records = build_contacts(4, shop="eu")
    sync.load_records(records, concurrency=1)
    sync.server.handler = lambda request: {}

    sync.load_records([records[0], *(build_tombstone(record_id) | {"shop": "eu"} for record_id in (1, 99))])
    assert list_sent_ids(sync) == [[501]]
    sync.delete_missing()
    assert list_sent_ids(sync) == [[502, 503]]


def test_failed_job_of_a_repeated_request_allows_a_new_idempotency_key(sync):
    poll = {"until": "{{ body.state == 'done' }}", "fail_when": "{{ body.state == 'failed' }}"}
    sync.config["streams"] = build_routes(idempotency_header=IDEMPOTENCY_HEADER, then=[{"path": "/job", "poll": poll}])
    keys = []

    for job_response in (MockResponse({}, 500), {"state": "failed"}, {"state": "done"}):
        sync.server.handler = lambda request, job=job_response: job if request.method == "GET" else {"id": 1}
        sync.load_records(build_contacts(1), on_error="ignore")
        keys.append(sync.server.requests[0].headers[IDEMPOTENCY_HEADER])

    assert keys[0] == keys[1] != keys[2]
