"""Encode and decode JSON with exact numbers: a fractional number is a Decimal, and is written back as a number."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

import msgspec

from rest_core.helpers.collections import LazyList, LazyMapping, materialize

type Record = dict[str, Any]

# A partial record is a dict with only some fields, and with the `RawRecord` that has the others at this key. The key
# is random, so that no response contains it.
SOURCE_KEY = f"#source-{os.urandom(8).hex()}"

_FINGERPRINT_BYTES = 8


class RawRecord(msgspec.Struct, gc=False):
    """A record that is still the JSON text from the response, so that it can be emitted without decoding.

    Only the fields in `field_indexes`, such as the primary keys, can be looked up.

    Attributes:
        raw_json: The record's JSON text.
        field_values: The decoded values of the fields that can be looked up.
        field_indexes: Maps each of those fields to its index in `field_values`.
    """

    raw_json: msgspec.Raw
    field_values: Sequence[Any]
    field_indexes: dict[str, int]

    def __getitem__(self, key: str) -> Any:
        return self.field_values[self.field_indexes[key]]

    get = __getitem__


def loads(text: bytes | str) -> Any:
    """Decode JSON. `NaN` and `Infinity` become None.

    Raises:
        ValueError: If `text` is not JSON.
    """
    try:
        return _decode(text)
    except msgspec.DecodeError, UnicodeError:  # msgspec rejects a BOM, NaN and unpaired surrogates.
        return json.loads(text, parse_float=Decimal, parse_constant=lambda _: None, strict=False)
    except ArithmeticError as error:
        raise ValueError("a number's exponent is out of range") from error


def dumps(value: Any) -> bytes:
    """Encode `value` as compact UTF-8 JSON."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _encode(_escape_strings(value))


def format_spaced_json(value: Any, *, sorts_keys: bool = False) -> str:
    """Format `value` with a space after each separator, as `json.dumps` does, but with exact numbers."""
    content = _encode_sorted(value) if sorts_keys else dumps(value)
    return msgspec.json.format(content, indent=0).decode()


def escape_non_ascii(json_text: str) -> str:
    """Replace the non-ASCII characters of JSON text with escapes, as `json.dumps` does."""
    return re.sub(r"[^\0-\x7e]+", lambda match: json.dumps(match[0])[1:-1], json_text)


def dumps_each(values: list[Any]) -> list[bytes]:
    """Encode each of `values`, without the cost of a Python call for each."""
    try:
        return list(map(_encode, values))
    except UnicodeEncodeError:
        return list(map(dumps, values))


def decode_record(record: Any) -> Any:
    """Decode a `RawRecord`, a partial record or a `msgspec.Raw`. Any other value is returned unchanged."""
    if type(record) is dict:
        return _complete_partial_record(record) if SOURCE_KEY in record else record
    if type(record) is RawRecord:
        record = record.raw_json
    if type(record) is msgspec.Raw:
        return loads(bytes(record))
    return record


def get_field_values(records: list[Any], key: str) -> list[Any]:
    """Return the value of the field `key` of each record. The records may be raw, decoded or a mixture."""
    try:
        # Index directly if all records are raw, to avoid a Python call for each.
        index = records[0].field_indexes[key]
        return [record.field_values[index] for record in records]
    except AttributeError, IndexError:
        return [record.get(key) for record in records]


def compute_fingerprint(value: Any) -> str:
    """Return a short hash of `value` that does not depend on key order.

    Fingerprints are stored in state, so the algorithm must not change.
    """
    decoded_value = decode_record(value)
    try:
        encoded_value = _encode_sorted(decoded_value)
    except UnicodeEncodeError, TypeError:
        encoded_value = dumps(decoded_value)
    return hashlib.blake2b(encoded_value, digest_size=_FINGERPRINT_BYTES).hexdigest()


def split_json_pointer(pointer: str, *, percent_decode: bool = False) -> list[str]:
    """Return the unescaped reference tokens of a JSON pointer (RFC 6901).

    Args:
        pointer: A pointer such as `/paths/~1items`. Text before the first `/`, such as `#`, is ignored.
        percent_decode: Whether to percent-decode each token, as in a URI fragment.
    """
    tokens = pointer.split("/")[1:]
    if percent_decode:
        tokens = [unquote(token) for token in tokens]
    return [token.replace("~1", "/").replace("~0", "~") for token in tokens]


def _complete_partial_record(partial_record: Record) -> Record:
    source: RawRecord = partial_record[SOURCE_KEY]
    record: Record = loads(bytes(source.raw_json))
    for name in source.field_indexes.keys() - partial_record.keys():
        record.pop(name, None)
    record |= partial_record
    del record[SOURCE_KEY]
    return record


def _convert_to_builtin(value: object) -> object:
    """Convert a value that msgspec cannot encode to the equivalent built-in type."""
    if isinstance(value, (LazyList, LazyMapping)):
        return materialize(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str(value)
    raise TypeError(f"a value of type {type(value).__name__} is not JSON serializable")


def _escape_strings(value: Any) -> Any:
    """Pre-encode the strings in `value` as ASCII.

    An unpaired surrogate, as in a truncated emoji, has no UTF-8 encoding and can only be written as an escape.
    """
    if isinstance(value, str):
        return msgspec.Raw(json.dumps(value))
    if isinstance(value, Mapping):
        members = (json.dumps(str(key)).encode() + b":" + dumps(item) for key, item in value.items())
        return msgspec.Raw(b"{" + b",".join(members) + b"}")
    if isinstance(value, (list, tuple)):
        return [_escape_strings(item) for item in value]
    return value


_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=_convert_to_builtin).encode
_encode_sorted = msgspec.json.Encoder(decimal_format="number", enc_hook=_convert_to_builtin, order="sorted").encode
