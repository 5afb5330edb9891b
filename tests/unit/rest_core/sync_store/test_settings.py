"""The `sync_store` setting, and the `max` limit on deletes."""

import pytest
from pydantic import TypeAdapter, ValidationError

from rest_core.helpers.masking import mask_registered_secrets
from rest_core.sync_store.delete_limit import DeleteLimit, exceeds_delete_limit
from rest_core.sync_store.location import SyncStoreLocation

validate_limit = TypeAdapter(DeleteLimit).validate_python
validate_location = TypeAdapter(SyncStoreLocation).validate_python


@pytest.mark.parametrize(
    ("limit", "delete_count", "stored_count", "expected"),
    [
        ("20%", 10, 10, False),
        ("20%", 11, 54, True),
        ("20%", 11, 55, False),
        ("0.7 %", 70, 10_000, False),
        ("100%", 50, 50, False),
        (0, 11, 1000, True),
        (50, 50, 50, False),
        ("50", 51, 1000, True),
    ],
)
def test_exceeds_delete_limit(limit, delete_count, stored_count, expected):
    assert exceeds_delete_limit(validate_limit(limit), delete_count=delete_count, stored_count=stored_count) is expected


@pytest.mark.parametrize("limit", [0.2, -1, True, "101%", "%", "many", None])
def test_invalid_limit_is_rejected(limit):
    with pytest.raises(ValidationError, match="must be a percentage"):
        validate_limit(limit)


@pytest.mark.parametrize(
    "location", ["", " ", ":memory:", "sqlite://", "sqlite:///:memory:", "sqlite://sync.db", "s3://bucket/sync.db"]
)
def test_location_that_is_not_a_persistent_database_is_rejected(location):
    with pytest.raises(ValidationError, match="must be the path"):
        validate_location(location)


@pytest.mark.parametrize(
    ("location", "password"),
    [
        ("postgresql://user:first%2Fsecret@db/crm", "first/secret"),
        ("postgresql+psycopg://db/crm?user=me&password=second-secret", "second-secret"),
    ],
)
def test_password_is_masked(location, password):
    validate_location(location)

    assert password not in mask_registered_secrets(f"failed with {password}")


def test_unescaped_at_sign_in_the_password_is_rejected():
    with pytest.raises(ValidationError, match="%40"):
        validate_location("postgresql://user:third@secret@db/crm")
