"""`lookup`, which gives a record the stored values of its parent."""

import threading

import pytest

from rest_core.errors import RestError
from tests.support.crm import BATCH_SETTINGS, build_contacts, build_routes, build_tombstone
from tests.support.messages import build_messages, build_state_messages
from tests.support.server import MockResponse

DEAL_BODY = {"title": "{{ record.title }}", "contact": "{{ lookup('items', record.contact_id).id }}"}


@pytest.fixture(autouse=True)
def add_deal_routes(sync):
    sync.config["streams"] += build_routes("deals", "/deals", DEAL_BODY)


def build_deals(*contact_ids):
    deals = [{"id": index, "title": "t", "contact_id": contact_id} for index, contact_id in enumerate(contact_ids)]
    return build_messages(deals, "deals")


def get_deal_contacts(sync):
    """Return the sorted name of each deal's contact."""
    deals = [fields for path, fields in sync.crm.objects.items() if path.startswith("/deals")]
    return sorted(sync.crm.objects[f"/contacts/{deal['contact']}"]["name"] for deal in deals)


def test_parent_from_an_earlier_run_is_found_by_a_key_of_any_type(sync):
    sync.load_records(build_contacts(2))
    sync.load_messages(build_deals(1, "0"))

    assert get_deal_contacts(sync) == ["name00", "name01"]


def test_alternating_parents_and_children_are_batched(sync):
    sync.config["streams"] = build_routes(**BATCH_SETTINGS) + build_routes(
        "deals", "/deals", DEAL_BODY, **BATCH_SETTINGS
    )
    pairs = zip(build_messages(build_contacts(4)), build_deals(0, 1, 2, 3), strict=True)

    sync.load_messages([message for pair in pairs for message in pair])

    assert get_deal_contacts(sync) == ["name00", "name01", "name02", "name03"]
    assert sync.methods == ["POST", "POST"]


def test_versions_of_a_waiting_record_keep_their_order(sync):
    deals = build_messages(
        [{"id": 1, "title": title, "contact_id": key} for title, key in (("a", 0), ("b", None))], "deals"
    )

    states = sync.load_messages(deals + build_state_messages(n=1) + build_messages(build_contacts(1)))

    assert sync.crm.objects["/deals/501"] == {"title": "b", "contact": None}
    assert states == [{"n": 1}]


def test_missing_parent_fails_the_record(sync):
    with pytest.raises(RestError, match=r'`lookup` found no stored values for the key \["7"\] of stream .items.'):
        sync.load_messages(build_deals(7))


def test_child_is_resent_only_if_its_parent_has_a_new_id(sync):
    sync.load_messages(build_messages(build_contacts(2)) + build_deals(0, 1))
    contacts = [build_tombstone(0), {"id": 0, "name": "recreated"}, {"id": 1, "name": "renamed"}]

    sync.load_messages(build_messages(contacts) + build_deals(0, 1))

    assert get_deal_contacts(sync) == ["recreated", "renamed"]
    assert sum(request.path.startswith("/deals") for request in sync.server.requests) == 1


def test_chain_within_one_stream_is_resolved_in_any_order(sync):
    sync.config["streams"] = build_routes(body={"manager": "{{ lookup('items', record.manager_id).id }}"})

    sync.load_records([{"id": index, "manager_id": index + 1 if index < 3 else None} for index in range(4)])

    assert [fields["manager"] for fields in sync.crm.objects.values()] == [None, 500, 501, 502]


def test_replacement_batch_waits_for_all_its_parents(sync):
    path = "/contacts/{{ lookup('items', record.owner_id).id }}/links"
    body = {"contact": DEAL_BODY["contact"]}
    sync.config["streams"] = [
        *build_routes(),
        {"name": "links", "method": "PUT", "path": path, "body": body, "batch": {}},
    ]
    sync.server.handler = lambda request: {} if request.method == "PUT" else sync.crm(request)
    links = [{"id": index, "owner_id": 0, "contact_id": index} for index in range(2)]
    sync.load_records(build_contacts(1))

    sync.load_messages(build_messages(links, "links") + build_messages(build_contacts(2)))

    put_requests = [(request.path, request.json) for request in sync.server.requests if request.method == "PUT"]
    assert put_requests == [("/contacts/500/links", [{"contact": 500}, {"contact": 501}])]


def test_misspelled_value_name_fails_the_record(sync):
    sync.config["streams"] = build_routes() + build_routes("deals", "/deals", {"a": "{{ lookup('items', 0).idd }}"})

    with pytest.raises(RestError, match="no stored value named `idd`"):
        sync.load_messages(build_messages(build_contacts(1)) + build_deals(0))


def test_children_are_deleted_before_parents(sync):
    sync.load_messages(build_messages(build_contacts(2)) + build_deals(0, 1))
    sync.load_messages(build_messages(build_contacts(1)) + build_deals(0))

    sync.delete_missing()

    assert [request.path.split("/")[1] for request in sync.server.requests] == ["deals", "contacts"]


def test_dry_run_shows_placeholders_for_new_parents(sync, capsys):
    sync.load_messages(build_deals(0) + build_messages(build_contacts(1)), dry_run=True)

    assert '"contact":"stored.id"' in capsys.readouterr().err
    assert not sync.store_path.exists()


@pytest.mark.parametrize("reference", [{"body": DEAL_BODY}, {"body": {"title": "t"}, "after": ["items"]}])
@pytest.mark.parametrize("deleted_record", [build_tombstone(0), {"id": 0, "name": "closed"}])
def test_delete_of_a_parent_waits_for_earlier_deletes_of_its_children(sync, reference, deleted_record):
    sync.config["streams"] = build_routes() + build_routes("deals", "/deals", **reference)
    sync.config["streams"][0]["when"] = "{{ record._sdc_deleted_at or record.name == 'closed' }}"
    sync.load_messages(build_messages(build_contacts(1)) + build_deals(0))
    parent_requested = threading.Event()

    def enforce_foreign_key(request):
        if request.path.startswith("/deals"):
            parent_requested.wait(timeout=0.3)
            return sync.crm(request)
        has_children = len(sync.crm.objects) > 1
        parent_requested.set()
        return MockResponse({"message": "the contact has deals"}, 409) if has_children else sync.crm(request)

    sync.server.handler = enforce_foreign_key
    sync.load_messages(build_messages([build_tombstone(0)], "deals") + build_messages([deleted_record]))

    assert sync.crm.objects == {}


def test_delete_of_a_parent_waits_for_a_child_that_moves_to_a_later_parent(sync):
    old_contact, new_contact = build_contacts(2)
    sync.load_messages(build_messages([old_contact]) + build_deals(0))

    sync.load_messages(build_deals(1) + build_messages([new_contact, build_tombstone(0)]))

    assert [request.method for request in sync.server.requests] == ["POST", "PATCH", "DELETE"]
    assert get_deal_contacts(sync) == ["name01"]
