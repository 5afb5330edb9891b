"""Deletes of keys that an upsert gave the same ID."""

import random
import time

import pytest

from tests.support.crm import MockCrm, build_contacts, build_routes, build_tombstone


class UpsertingCrm(MockCrm):
    """A POST of a known `name` returns the ID of the existing object. Concurrent requests apply in a random order."""

    def __call__(self, request):
        time.sleep(random.random() / 200)
        return super().__call__(request)

    def create_object(self, collection_path, fields):
        for path, existing_fields in self.objects.items():
            if existing_fields["name"] == fields["name"]:
                return {"id": int(path.rpartition("/")[2])}
        return super().create_object(collection_path, fields)


@pytest.fixture
def sync(sync):
    sync.crm = sync.server.handler = UpsertingCrm()
    sync.config["streams"] = build_routes(idempotent=True)
    return sync


def test_missing_key_keeps_the_resource_until_its_last_key_leaves(sync):
    sync.load_records([*build_contacts(4), {"id": 10, "name": "upserted"}])
    sync.load_records([*build_contacts(3), {"id": 11, "name": "upserted"}])

    sync.delete_missing()
    assert sync.crm.names == ["name00", "name01", "name02", "upserted"]

    sync.load_records(build_contacts(3))
    sync.delete_missing()
    assert sync.methods == ["DELETE"]
    assert sync.crm.names == ["name00", "name01", "name02"]


@pytest.mark.parametrize("create_settings", [{"idempotent": True}, {}])
def test_tombstone_keeps_the_resource_of_a_key_from_an_earlier_run(sync, create_settings):
    sync.config["streams"] = build_routes(**create_settings)
    sync.load_records([{"id": 1, "name": "Ada"}, {"id": 2, "name": "Ada"}])

    sync.load_records([build_tombstone(1)])
    assert sync.methods == []

    sync.load_records([build_tombstone(2)])
    assert sync.crm.names == []


def test_resource_is_deleted_once_if_all_its_keys_are_deleted(sync):
    sync.load_records([{"id": record_id, "name": "Ada"} for record_id in range(3)])

    sync.load_records(list(map(build_tombstone, range(3))))

    assert sync.methods == ["DELETE"]
    assert sync.crm.names == []


@pytest.mark.parametrize("seed", range(4))
def test_api_has_the_live_rows_after_random_key_changes(sync, seed):
    rng = random.Random(seed)
    names_by_key = {}
    next_key = 0
    for _ in range(3):
        records = []
        for _ in range(40):
            if names_by_key and rng.random() < 0.5:
                deleted_key = rng.choice(list(names_by_key))
                del names_by_key[deleted_key]
                records.append(build_tombstone(deleted_key))
            else:
                next_key += 1
                names_by_key[next_key] = f"name{rng.randrange(6)}"
                records.append({"id": next_key, "name": names_by_key[next_key]})

        sync.load_records(records)

        assert sync.crm.names == sorted(set(names_by_key.values()))
