"""Convert values to strings and bytes, and search nested values for strings."""

import base64
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from decimal import Decimal

from rest_core.errors import TemplateError
from rest_core.helpers.collections import LazyList
from rest_core.helpers.datetimes import format_timestamp
from rest_core.helpers.json import dumps
from rest_core.helpers.patterns import compile_lazily

NUMBER_PATTERN = compile_lazily(r"-?\d+(\.\d+)?", re.ASCII)
_UNPADDED_NUMBER_PATTERN = compile_lazily(r"-?(0|[1-9]\d*)(\.\d+)?", re.ASCII)
# Expanding a number such as 1e999999999 into digits would exhaust memory.
MAX_DECIMAL_EXPONENT = 100

_URL_SAFE_TO_STANDARD_BASE64 = bytes.maketrans(b"-_", b"+/")


def to_text(value: object) -> str:
    """Format a value for a URL, a header or a document.

    None becomes an empty string, booleans and collections become JSON, and datetimes become RFC 3339.

    Raises:
        TemplateError: If `value` is bytes or a file that is not UTF-8.
    """
    if isinstance(value, str):
        return value
    if type(value) is int:
        return str(value)
    if value is None:
        return ""
    if isinstance(value, Decimal) and abs(value.adjusted()) < MAX_DECIMAL_EXPONENT:
        return format(value, "f")
    if isinstance(value, (bool, Mapping, list, tuple, LazyList)):
        return dumps(value).decode()
    if isinstance(value, datetime):
        return str(format_timestamp(value))
    try:
        return value.decode() if isinstance(value, bytes) else str(value)
    except UnicodeDecodeError as error:
        # The cause contains the bytes, which may be a key.
        raise TemplateError(f"cannot decode a file or bytes as UTF-8 text: {error}") from None


def parse_unpadded_number(text: str) -> Decimal | None:
    """Return the number that `text` represents, or None. Leading zeros, as in `01000`, make it non-numeric."""
    if _UNPADDED_NUMBER_PATTERN.fullmatch(text):
        return Decimal(text)
    return None


def to_bytes(value: object) -> bytes:
    """Return the content of bytes or a file, or else `to_text(value)` in UTF-8."""
    if isinstance(value, bytes) or hasattr(value, "__bytes__"):
        return bytes(value)
    return to_text(value).encode()


def decode_base64(encoded: bytes) -> bytes:
    """Decode base64 in the standard or the URL-safe alphabet, with or without padding.

    Raises:
        ValueError: If `encoded` has an invalid length.
    """
    unpadded = encoded.rstrip(b"=").translate(_URL_SAFE_TO_STANDARD_BASE64)
    return base64.b64decode(unpadded + b"==")


def iter_strings(value: object) -> Iterator[str]:
    """Yield every string in nested mappings, lists and tuples.

    The keys of a mapping come before its values. Stored hashes depend on this order.
    """
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from iter_strings([*value, *value.values()])
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from iter_strings(item)


def contains_substring(value: object, substring: str) -> bool:
    """Return whether any key or string nested in `value` contains `substring`."""
    return any(substring in string for string in iter_strings(value))
