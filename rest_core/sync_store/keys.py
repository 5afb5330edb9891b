"""Canonical encoding of primary keys, and content hashes. Both are stored, so their output must not change."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from hashlib import blake2b
from itertools import chain
from typing import Any

import msgspec

from rest_core.helpers.collections import materialize
from rest_core.helpers.json import decode_record, dumps, dumps_each, loads

HASH_BYTES = 16

_CANONICAL_TYPES = frozenset({int, str, bool, type(None)})
_MAX_PLAIN_EXPONENT = 100

_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode_sorted = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


def encode_key(values: Sequence[Any]) -> bytes:
    """Encode the values of one primary key as a canonical JSON array.

    Equal numbers, such as `1.0` and `1`, have the same encoding. Values of different JSON types never do.
    """
    return dumps([_normalize_value(value) for value in values])


def encode_keys(keys: Iterable[Sequence[Any]]) -> list[bytes]:
    """Apply `encode_key` to each of `keys`, without a Python call for a key of integers and strings."""
    key_list = list(keys)
    if _CANONICAL_TYPES.issuperset(map(type, chain.from_iterable(key_list))):
        return dumps_each(key_list)
    return list(map(encode_key, key_list))


def decode_key(encoded_key: bytes) -> list[Any]:
    """Return the values that `encode_key` encoded. A fractional number is a Decimal."""
    values: list[Any] = loads(encoded_key)
    return values


def hash_content(value: Any) -> bytes:
    """Return a 128-bit hash of a JSON value or a `RawRecord`. It ignores whitespace and the order of object keys."""
    return blake2b(_encode_content(value), digest_size=HASH_BYTES).digest()


def hash_contents(values: Sequence[Any]) -> list[bytes]:
    """Apply `hash_content` to each of `values`."""
    return hash_each(encode_contents(values))


def encode_contents(values: Sequence[Any]) -> list[bytes]:
    """Encode each of `values` as compact JSON with sorted object keys, without a Python call for a decoded record."""
    try:
        if {dict, tuple}.issuperset(map(type, values)):
            return list(map(_encode_sorted, values))
    except UnicodeEncodeError, TypeError:
        pass
    return list(map(_encode_content, values))


def encode_raw_contents(raw_items: Sequence[msgspec.Raw]) -> list[bytes]:
    """Apply `encode_contents` to JSON texts. Each value is freed before the next is decoded, which is faster."""
    try:
        return list(map(_encode_sorted, map(_decode, raw_items)))
    except msgspec.DecodeError, UnicodeError, ArithmeticError:
        return list(map(_encode_content, raw_items))


def hash_each(contents: Iterable[bytes]) -> list[bytes]:
    """Return the 128-bit hash of each byte string."""
    return [blake2b(content, digest_size=HASH_BYTES).digest() for content in contents]


def _encode_content(value: Any) -> bytes:
    decoded_value = decode_record(value)
    try:
        return _encode_sorted(decoded_value)
    except UnicodeEncodeError, TypeError:  # An unpaired surrogate, a lazy collection or a key that is not a string.
        return dumps(_sort_members(materialize(decoded_value)))


def _normalize_value(value: Any) -> Any:
    if isinstance(value, float):
        return _normalize_number(Decimal(repr(value)))
    if isinstance(value, Decimal):
        return _normalize_number(value)
    if isinstance(value, Mapping):
        return {name: _normalize_value(value[name]) for name in sorted(value, key=str)}
    if isinstance(value, (list, tuple)):
        return [_normalize_value(item) for item in value]
    return value


def _normalize_number(number: Decimal) -> int | Decimal | None:
    """Remove trailing zeros. `Decimal.normalize` would also round to the precision of the context."""
    sign, digits, exponent = number.as_tuple()
    if not isinstance(exponent, int):  # NaN and infinity are null, as in `loads`.
        return None
    if not number:
        return 0
    significant_count = len(bytes(digits).rstrip(b"\0"))
    exponent += len(digits) - significant_count
    if 0 <= exponent <= _MAX_PLAIN_EXPONENT:
        return int(number)
    return Decimal((sign, digits[:significant_count], exponent))


def _sort_members(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _sort_members(value[name]) for name in sorted(value, key=str)}
    if isinstance(value, (list, tuple)):
        return [_sort_members(item) for item in value]
    return value
