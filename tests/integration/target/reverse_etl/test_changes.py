"""Which records the target sends when it has a sync store."""

import pytest

from rest_core.errors import RestError
from tests.support.crm import BATCH_SETTINGS, CONTACT_BODY, build_contacts, build_routes, build_tombstone
from tests.support.messages import build_messages, build_state_messages, write_stdin
from tests.support.odata_metadata import build_shop_metadata
from tests.support.odata_service import MockODataService, ODataBatchHandler
from tests.support.server import MockResponse

POST_ROUTE = {"name": "items", "path": "/contacts"}


def get_bodies(sync):
    return [request.json for request in sync.server.requests]


def test_unused_and_metadata_fields_are_not_content(sync):
    sync.load_records(build_contacts(3, loaded_at="monday", _sdc_sequence=1))
    sync.load_records(build_contacts(3, loaded_at="tuesday", _sdc_sequence=2))

    assert sync.methods == []


def test_default_body_compares_every_field_in_any_order(sync):
    sync.config["streams"] = [POST_ROUTE]
    sync.load_records([{"id": 1, "a": {"x": 1, "y": 2}, "_sdc_sequence": 1}, {"id": 2, "a": None}])
    sync.load_records([{"a": {"y": 2, "x": 1}, "id": 1, "_sdc_sequence": 2}, {"id": 2, "a": 0}])

    assert get_bodies(sync) == [{"id": 2, "a": 0}]


def test_key_type_change_is_the_same_key(sync):
    sync.load_records([{"id": 1, "name": "a"}])
    sync.load_records([{"id": "1", "name": "b"}])

    assert sync.methods == ["PATCH"]


@pytest.mark.parametrize("create_settings", [{}, BATCH_SETTINGS], ids=["single", "batch"])
def test_later_record_sees_the_values_of_a_write_in_flight(sync, create_settings):
    sync.config["streams"] = build_routes(**create_settings)
    records = []
    for index in range(4):
        versions = [{"id": index, "name": name} for name in ("a", "a", "b", "a")]
        records += [*versions, build_tombstone(index), {"id": index, "name": f"final{index}"}]

    states = sync.load_messages(build_messages(records) + build_state_messages(position=1))

    assert sync.crm.names == ["final0", "final1", "final2", "final3"]
    assert sync.methods.count("PATCH") == 8
    assert sync.methods.count("POST") == (2 if create_settings else 8)
    assert states == [{"position": 1}]


def test_state_waits_for_held_records_while_input_is_open(sync):
    process = sync.start_process()
    write_stdin(process, build_messages([{"id": 1, "name": "a"}, {"id": 1, "name": "b"}]) + build_state_messages(n=1))

    assert process.stdout.readline() == '{"n":1}\n'
    process.kill()
    process.wait()

    assert sync.crm.names == ["b"]
    sync.load_records([{"id": 1, "name": "b"}])
    assert sync.methods == []


def test_deferred_records_are_routed_with_current_values(sync):
    routes = [route | {"after": ["parents"]} for route in build_routes()]
    sync.config["streams"] = [*routes, {"name": "parents", "path": "/parents"}]

    sync.load_records([{"id": 1, "name": "a"}, {"id": 1, "name": "b"}])

    assert sync.methods == ["PATCH", "POST"]


def test_changed_only_false_sends_every_record(sync):
    sync.config["streams"][1]["changed_only"] = False
    sync.load_records(build_contacts(2))
    sync.load_records(build_contacts(2))

    assert sync.methods == ["PATCH", "PATCH"]


def test_config_change_sends_updates(sync):
    sync.load_records(build_contacts(2, city="Oslo"))
    sync.config["streams"] = build_routes(body=CONTACT_BODY | {"city": "{{ record.city }}"})
    sync.load_records(build_contacts(2, city="Oslo"))

    assert sync.methods == ["PATCH", "PATCH"]


def test_config_change_alone_repeats_no_post(sync):
    sync.config["streams"] = [POST_ROUTE | {"body": CONTACT_BODY}]
    sync.load_records(build_contacts(2, loaded_at="monday"))
    sync.config["streams"] = [POST_ROUTE]
    records = build_contacts(2, loaded_at="tuesday")
    records[1]["name"] = "renamed"

    sync.load_records(records)
    assert get_bodies(sync) == [records[1]]
    sync.load_records(records)
    assert sync.methods == []


@pytest.mark.parametrize(
    ("settings", "variables", "expected_methods"),
    [
        pytest.param({"timeout": 9, "headers": {"X-Api-Key": "rotated-key"}}, {"source": "a"}, [], id="operational"),
        pytest.param({}, {"source": "b"}, ["PATCH"], id="variable"),
    ],
)
def test_only_request_settings_are_content(sync, settings, variables, expected_methods):
    sync.config["streams"] = build_routes(body={"source": "{{ vars.source }}"})
    sync.load_records(build_contacts(1), variables={"source": "a"})
    sync.config["streams"][1] |= settings
    sync.load_records(build_contacts(1), variables=variables)

    assert sync.methods == expected_methods


def test_record_that_reverts_after_a_rejection_outdates_the_failure(sync):
    sync.config["on_error"] = "redirect"
    for name in ("a", "invalid", "a"):
        sync.load_records([{"id": 1, "name": name}])

    assert sync.methods == []
    assert [record["_sdc_error"].get("outdated") for record in sync.cli.read_records()] == [True]


def test_primary_keys_name_the_key_of_a_stream_without_one(sync):
    messages = build_messages(build_contacts(2), keys=())
    with pytest.raises(RestError, match=r"no primary keys.*`primary_keys`"):
        sync.load_messages(messages)

    sync.config["streams"][2]["primary_keys"] = ["id"]
    sync.load_messages(messages)
    sync.load_messages(messages)

    assert sync.methods == []
    assert len(sync.crm.objects) == 2


def test_stream_without_keys_is_untracked_if_every_record_is_sent(sync):
    sync.load_messages(build_messages(build_contacts(2), keys=()), streams=[POST_ROUTE | {"changed_only": False}])

    assert sync.methods == ["POST", "POST"]


def test_deleted_record_without_stored_values_is_skipped(sync):
    sync.load_records([build_tombstone(1)])

    assert sync.methods == []


def test_store_selects_from_a_header(sync):
    sync.server.handler = lambda request: MockResponse(status=201, headers={"X-Id": "77"})
    sync.config["streams"] = build_routes(store={"id": "header:X-Id"})

    sync.load_records([{"id": 1, "name": "a"}, {"id": 1, "name": "b"}])

    assert [request.path for request in sync.server.requests] == ["/contacts", "/contacts/77"]


def test_stored_values_are_available_to_steps(sync):
    sync.load_records(build_contacts(1))
    sync.server.handler = lambda request: {"etag": "v1"}
    step = {"path": "/contacts/{{ stored.id }}", "values": {"etag": "$.etag"}}
    sync.config["streams"][1] |= {"before": [step], "params": {"etag": "{{ before.etag }}"}}

    sync.load_records([{"id": 0, "name": "b"}])

    assert [request.target for request in sync.server.requests] == ["/contacts/500", "/contacts/500?etag=v1"]


@pytest.mark.parametrize(
    "route",
    [
        pytest.param({"method": "PUT", "path": "/orders/{{ record.order }}/lines", "batch": {}}, id="replacement"),
        pytest.param({"path": "/lines", "batch": {"group_by": ["order"]}}, id="group_by"),
    ],
)
def test_group_is_sent_whole_if_its_content_or_members_change(sync, route):
    sync.server.handler = lambda request: {}
    sync.config["streams"] = [{"name": "items", **route}]
    first, second, third = ({"id": index, "order": index // 2, "count": 1} for index in range(3))
    changed = second | {"count": 2}
    snapshots_and_bodies = [
        ([first, second, third], []),
        ([first, changed, third], [[first, changed]]),
        ([first, third], [[first]]),
        ([changed, third], [[changed]]),
        ([first, third], [[first]]),
    ]
    sync.load_records([first, second, third])

    for records, expected_bodies in snapshots_and_bodies:
        sync.load_records(records)
        assert get_bodies(sync) == expected_bodies


@pytest.mark.parametrize("is_replayed", [False, True], ids=["rerun", "replay"])
def test_partly_created_group_is_not_duplicated(sync, is_replayed):
    route = POST_ROUTE | {"batch": {"group_by": ["order"], "results": "$[*]"}}
    sync.config |= {"streams": [route], "on_error": "redirect"}
    sync.server.handler = lambda request: [{"id": 1}, {"error": "try again"}]
    records = build_contacts(2, order=1)
    sync.load_records(records)
    sync.server.handler = sync.crm

    if is_replayed:
        sync.replay_errors()
    sync.load_records(records)

    assert sync.crm.names == ["name01"]


def test_store_selects_from_the_write_and_not_from_its_steps(sync):
    sync.server.handler = lambda request: {"id": "job", "done": True} if request.method == "GET" else sync.crm(request)
    sync.config["streams"] = build_routes(then=[{"path": "/job", "poll": {"until": "{{ body.done }}"}}])

    sync.load_records([{"id": 1, "name": "a"}, {"id": 1, "name": "b"}])

    assert sync.crm.names == ["b"]


def test_odata_batch_has_only_changed_records(cli):
    batch_handler = ODataBatchHandler(lambda request: MockResponse({"id": request.json["id"] + 100}, 201))
    service = MockODataService(cli, build_shop_metadata(4), batch_handler, sync_store="sync.db")
    update_route = {"when": "{{ stored.id }}", "odata": {"action": "update", "key": "{{ stored.id }}"}}
    routes = [{"name": "items", "batch": {}, **route} for route in (update_route, {"store": {"id": "$.id"}})]
    records = [{"id": index, "code": "a"} for index in range(3)]

    service.run_target(routes, build_messages(records)).assert_success()
    records[1]["code"] = "b"
    service.run_target(routes, build_messages(records)).assert_success()

    assert batch_handler.batches == [["POST items"] * 3, ["PATCH items(101)"]]
