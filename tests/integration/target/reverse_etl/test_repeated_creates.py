"""A changed record whose route is the POST that has already created it."""

import pytest

from rest_core.errors import RestError
from tests.support.crm import BATCH_SETTINGS, CONTACT_BODY, build_contacts

CREATE_ROUTE = {"name": "items", "path": "/contacts", "body": CONTACT_BODY, "store": {"id": "$.id"}}
RENAMED_CONTACT = {"id": 0, "name": "renamed"}


@pytest.mark.parametrize(
    "settings", [{}, BATCH_SETTINGS, {"idempotency_header": "Idempotency-Key"}], ids=["single", "batch", "header"]
)
def test_changed_record_fails_until_an_update_route_exists(sync, settings):
    update_route = sync.config["streams"][1]
    sync.config["streams"] = [CREATE_ROUTE | settings]
    sync.load_records(build_contacts(1))

    with pytest.raises(RestError, match=r"would create a duplicate.*stored\.id"):
        sync.load_records([RENAMED_CONTACT])
    assert sync.crm.names == ["name00"]

    sync.config["streams"].insert(0, update_route)
    sync.load_records([RENAMED_CONTACT])
    assert sync.crm.names == ["renamed"]


def test_record_that_was_created_without_store_is_not_created_again(sync):
    sync.load_records(build_contacts(1), streams=[CREATE_ROUTE | {"store": {}}])

    with pytest.raises(RestError, match=r"delivered without `store\.id`"):
        sync.load_records([RENAMED_CONTACT])

    assert sync.crm.names == ["name00"]


def test_record_that_another_route_delivered_is_created(sync):
    lead_route = CREATE_ROUTE | {"when": "{{ record.name == 'name00' }}", "path": "/leads", "store": {"lead": "$.id"}}
    sync.config["streams"] = [lead_route, CREATE_ROUTE]

    sync.load_records([*build_contacts(1), RENAMED_CONTACT])

    assert list(sync.crm.objects) == ["/leads/500", "/contacts/501"]


def test_changed_group_is_not_created_again(sync):
    sync.server.handler = lambda request: {"id": 7}
    sync.config |= {"streams": [CREATE_ROUTE | {"batch": {"group_by": ["order"]}}], "on_error": "redirect"}
    sync.load_records(build_contacts(2, order=1))

    sync.load_records(build_contacts(3, order=1))

    assert sync.methods == []
    assert [record["id"] for record in sync.cli.read_records()] == [0, 1, 2]


@pytest.mark.parametrize("settings", [{"idempotent": True}, {"changed_only": False}, {"store": {}}], ids=str)
def test_upsert_is_posted_again(sync, settings):
    sync.config["streams"] = [CREATE_ROUTE | settings]
    sync.load_records(build_contacts(1))

    sync.load_records([RENAMED_CONTACT])

    assert sync.methods == ["POST"]
