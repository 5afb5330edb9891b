"""The stored form of primary keys. `1` and `"1"` are one key, because they identify the same resource in a URL."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

from rest_core.helpers.json import Record, dumps_each
from rest_core.helpers.text import to_text
from rest_core.sync_store.keys import decode_key, encode_key

# The key of a record in which a key field is null, or all key fields are empty.
NULL_KEY = b""

_PLAIN_TYPES = frozenset({int, str})


def build_key(values: Sequence[Any]) -> bytes:
    """Return the stored key for the values of the key fields, or `NULL_KEY`."""
    if None in values:
        return NULL_KEY
    texts = [to_text(value) for value in decode_key(encode_key(values))]
    return encode_key(texts) if any(texts) else NULL_KEY


def build_keys(records: list[Record], field_names: Sequence[str]) -> list[bytes]:
    """Apply `build_key` to each of `records`, without a Python call for a key of integers and strings."""
    columns = [list(map(dict.get, records, repeat(name))) for name in field_names]
    if all(_PLAIN_TYPES.issuperset(map(type, column)) and "" not in column for column in columns):
        return dumps_each(list(zip(*(map(str, column) for column in columns), strict=True)))
    return list(map(build_key, zip(*columns, strict=True)))
