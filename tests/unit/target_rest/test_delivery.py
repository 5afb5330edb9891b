"""The rules of `target_rest.delivery` that need no store."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from target_rest.config import RouteConfig
from target_rest.delivery.content import ContentHasher
from target_rest.delivery.intents import Intent, find_original_request
from target_rest.delivery.keys import build_key, build_keys
from target_rest.records import RequestIdentity

CREATE = Intent(fingerprint=b"a", is_unsafe=True, is_create=True)
UPDATE = Intent(fingerprint=b"a", is_unsafe=True)
KEY_VALUES = st.none() | st.booleans() | st.integers() | st.text(max_size=2) | st.decimals(0, 9, places=1)


@given(st.lists(st.fixed_dictionaries({"a": KEY_VALUES, "b": KEY_VALUES}), max_size=3))
def test_build_keys_equals_build_key(records):
    assert build_keys(records, ["a", "b"]) == [build_key([record["a"], record["b"]]) for record in records]


@pytest.mark.parametrize("value", [1, "1", Decimal("1.0")], ids=["integer", "string", "decimal"])
def test_stored_key_ignores_the_type(value):
    assert build_key([value]) == b'["1"]'


def test_stored_fingerprint_never_changes():
    hasher = ContentHasher([RouteConfig(path="/items")], [], {})

    [fingerprint] = hasher.compute_fingerprints([{"id": 1, "tags": ["a"], "_sdc_sequence": 5}])

    assert fingerprint.hex() == "c3547ba007ef0cc876c5e3017c5f043301b9abf76d2de378"


def test_stored_intent_remains_readable():
    stored = b'{"fingerprint":"YQ==","is_unsafe":true,"is_create":true,"request":["route",2,"key",["u"]],"index":1}'

    assert Intent.decode(stored) == Intent(
        fingerprint=b"a", is_unsafe=True, is_create=True, request=RequestIdentity("route", 2, "key", ["u"]), index=1
    )


@pytest.mark.parametrize(
    ("intent", "earlier", "expected"),
    [
        pytest.param(Intent(fingerprint=b"b", is_unsafe=True, is_create=True), CREATE, True, id="changed-create"),
        pytest.param(UPDATE, UPDATE, True, id="same-update"),
        pytest.param(Intent(fingerprint=b"b", is_unsafe=True), UPDATE, False, id="changed-update"),
        pytest.param(Intent(fingerprint=b"a"), CREATE, False, id="idempotent"),
    ],
)
def test_may_duplicate(intent, earlier, expected):
    assert intent.may_duplicate(earlier) is expected


def test_unconfirmed_create_outlasts_a_later_write():
    assert UPDATE.merge_earlier(CREATE) == CREATE


@pytest.mark.parametrize(
    ("keys", "route_hash", "is_found"),
    [
        pytest.param(["k", "k"], "route", True, id="same-batch"),
        pytest.param(["k"], "route", False, id="incomplete"),
        pytest.param(["k", "other"], "route", False, id="mixed"),
        pytest.param(["k", "k"], "changed", False, id="other-route"),
    ],
)
def test_idempotency_key_is_repeated_only_for_the_same_request(keys, route_hash, is_found):
    intents = [Intent(request=RequestIdentity("route", 2, key, [])) for key in keys]

    assert (find_original_request(intents, route_hash, request_format="") is not None) is is_found
