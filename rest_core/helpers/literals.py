"""Parse text as a literal value. Nothing is executed."""

import ast
import warnings
from decimal import Decimal
from typing import Any

# A literal starts with one of these characters, so most other text needs no parser.
_FIRST_CHARACTERS = frozenset("0123456789+-.'\"[{(TFN")


def parse_literal(value: Any) -> Any:
    """Return the JSON value that a string spells in Python's notation, such as `12`, `True` or `['a']`.

    Any other string, and any value that is not a string, is returned unchanged.
    """
    if not isinstance(value, str) or value.lstrip()[:1] not in _FIRST_CHARACTERS:
        return value
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as an invalid escape sequence.
            return _to_json_value(ast.literal_eval(value))
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return value


def _to_json_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(_to_json_value, value))
    if isinstance(value, float) and (number := Decimal(repr(value))).is_finite():
        return number
    if value is None or isinstance(value, (str, int)):
        return value
    raise ValueError("not a JSON value")
