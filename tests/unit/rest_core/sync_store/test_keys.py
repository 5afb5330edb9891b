"""Key encoding and content hashes."""

from decimal import Decimal
from hashlib import blake2b

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rest_core.sync_store.keys import decode_key, encode_key, encode_keys, hash_content, hash_contents

SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(10**40), 10**40),
    st.decimals(allow_nan=False, allow_infinity=False),
    st.text(),
    st.sampled_from(["\0", "\ud83d", "é" * 5000, Decimal("1E+400"), Decimal("0.1234567890123456789012345678901234")]),
)
VALUES = st.recursive(SCALARS, lambda values: st.lists(values) | st.dictionaries(st.text(), values), max_leaves=3)


@given(keys=st.lists(st.lists(VALUES, min_size=1, max_size=2), max_size=3))
def test_keys_round_trip_alone_and_in_a_batch(keys):
    encoded_keys = encode_keys(map(tuple, keys))

    assert encoded_keys == [encode_key(key) for key in keys]
    assert [decode_key(key) for key in encoded_keys] == keys


def test_key_encoding_is_stable():
    key = [1, "1", True, None, Decimal("1.50"), "é\0", {"b": 1, "a": 2}]

    assert encode_key(key) == '[1,"1",true,null,1.5,"é\\u0000",{"a":2,"b":1}]'.encode()


@pytest.mark.parametrize(
    "numbers", [[100, 100.0, Decimal("1E+2"), Decimal("100.00")], [0, Decimal("-0.0")], [0.1, Decimal("0.10")]]
)
def test_equal_numbers_are_one_key(numbers):
    assert len({encode_key([number]) for number in numbers}) == 1


def test_hash_is_of_sorted_compact_json():
    expected = blake2b(b'{"a":[1.50],"b":null}', digest_size=16).digest()
    values = [{"b": None, "a": [Decimal("1.50")]}, msgspec.Raw(b'{ "b": null, "a": [1.50] }')]

    assert hash_contents(values) == [expected, expected]
    assert hash_contents(values[:1]) == [expected]


def test_hash_with_an_unpaired_surrogate_ignores_key_order():
    assert hash_contents([{"a": "\ud83d", "b": 1}]) == [hash_content({"b": 1, "a": "\ud83d"})]
