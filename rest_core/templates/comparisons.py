"""The semantics of comparison and membership in templates.

CSV and XML values are always strings, so a string is compared as the number, boolean or timestamp that it represents.
As in SQL, null is neither less nor greater than any value, and contains nothing.
"""

import operator
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, tzinfo
from decimal import Decimal
from typing import Any

from rest_core.helpers.datetimes import EPOCH_PATTERN, epoch_to_datetime, parse_timestamp
from rest_core.helpers.patterns import compile_lazily
from rest_core.helpers.text import NUMBER_PATTERN, parse_unpadded_number
from rest_core.templates.context import require_known_field

type OrderingComparison = Callable[[Any, Any, tzinfo], bool]
"""Takes two operands, and the time zone of a timestamp that has none."""

_BOOLEAN_STRINGS = ("true", "false")
_YEAR_FIRST_DATE_PATTERN = compile_lazily(r"\d{4}[-/]\d\d?[-/]\d\d?(?P<time>[Tt ]\d)?", re.ASCII)
_YEAR_LAST_DATE_PATTERN = compile_lazily(r"\d\d?([-/.])\d\d?\1(19|20)\d\d(\s|,|$)", re.ASCII)


class MembershipIndex:
    """A list that is indexed so that `in` takes constant time. It gives the same results as `is_member` on the list."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._hashable_items: set[Any] = set()
        self._unhashable_items: list[Any] = []
        self._string_keys: set[Any] = set()
        self._non_string_keys: set[Any] = set()
        for item in items:
            self._add_item(item)

    def __contains__(self, value: Any) -> bool:
        try:
            if value in self._hashable_items:
                return True
        except TypeError:
            return value in self._unhashable_items

        other_keys = self._non_string_keys if isinstance(value, str) else self._string_keys
        return bool(other_keys) and _get_equality_key(value) in other_keys

    def _add_item(self, item: Any) -> None:
        try:
            self._hashable_items.add(item)
        except TypeError:
            self._unhashable_items.append(item)
            return

        key = _get_equality_key(item)
        if key is not None:
            keys = self._string_keys if isinstance(item, str) else self._non_string_keys
            keys.add(key)


def is_equal(left: Any, right: Any) -> bool:
    """Compare for equality. A string equals the number or boolean that it represents, unless it is zero-padded."""
    if isinstance(left, str) == isinstance(right, str):
        return bool(left == right)
    left_key = _get_equality_key(left)
    right_key = _get_equality_key(right)
    return left_key is not None and left_key == right_key


def is_member(value: Any, container: Any) -> bool:
    """Implement `in`. The items of a list are compared with `is_equal`."""
    if container is None:
        return False
    if value in container:
        return True
    return isinstance(container, (list, tuple)) and any(is_equal(value, item) for item in container)


def _get_equality_key(value: Any) -> str | int | Decimal | None:
    """Return what a string and a non-string have in common if they are equal, or None if no such pair has `value`."""
    if isinstance(value, str):
        lowercase = value.lower()
        return lowercase if lowercase in _BOOLEAN_STRINGS else parse_unpadded_number(value)
    if type(value) is bool:
        return str(value).lower()
    if isinstance(value, (int, Decimal)):
        return value
    if value is not None:
        require_known_field(value)
    return None


def _build_ordering_comparison(compare: Callable[[Any, Any], bool]) -> OrderingComparison:
    """Extend an operator such as `<` with type coercion, and make it false if either operand is null."""

    def compare_operands(left: Any, right: Any, default_timezone: tzinfo) -> bool:
        if left is None or right is None:
            return False
        if not isinstance(left, str) and not isinstance(right, str):
            return compare(left, right)
        if _is_number(left) and _is_number(right):
            return compare(Decimal(left), Decimal(right))
        return compare(*_coerce_timestamps(left, right, default_timezone))

    return compare_operands


def _is_number(value: Any) -> bool:
    if isinstance(value, str):
        return bool(NUMBER_PATTERN.fullmatch(value))
    return type(value) in (int, Decimal)


def _coerce_timestamps(left: Any, right: Any, default_timezone: tzinfo) -> tuple[Any, Any]:
    """Parse two timestamps, or return the operands unchanged. As strings, `08:00-05:00` would sort before `12:00Z`.

    Raises:
        ValueError: If an operand is a date such as `01/02/2024`, whose order as a string is not chronological.
    """
    if _is_year_first(left) or _is_year_first(right):
        with suppress(ValueError, OverflowError):
            left_timestamp = _to_datetime(left)
            right_timestamp = _to_datetime(right)
            if left_timestamp.tzinfo and right_timestamp.tzinfo:
                return left_timestamp, right_timestamp
            return (
                _ensure_timezone(left, left_timestamp, right_timestamp, default_timezone),
                _ensure_timezone(right, right_timestamp, left_timestamp, default_timezone),
            )

    for operand in (left, right):
        if isinstance(operand, str) and _YEAR_LAST_DATE_PATTERN.match(operand):
            raise ValueError(
                f"cannot order the date {operand!r}, which does not start with the year. Write a literal as "
                "2024-01-31, and give a field `type: date` or `type: datetime` in `columns`"
            )
    return left, right


def _is_year_first(value: Any) -> bool:
    if isinstance(value, str):
        return bool(_YEAR_FIRST_DATE_PATTERN.match(value))
    return isinstance(value, datetime)


def _to_datetime(value: Any) -> datetime:
    """Convert a timestamp or an epoch time to a datetime, which may be naive, or raise ValueError."""
    if isinstance(value, datetime):
        return value
    text = str(value)
    if EPOCH_PATTERN.fullmatch(text):
        return epoch_to_datetime(Decimal(text))
    return parse_timestamp(text)


def _ensure_timezone(operand: Any, timestamp: datetime, other: datetime, default_timezone: tzinfo) -> datetime:
    """Make `timestamp`, the parsed `operand`, aware. A date without a time is a day in the time zone of `other`."""
    if timestamp.tzinfo:
        return timestamp
    date_match = _YEAR_FIRST_DATE_PATTERN.match(str(operand))
    if date_match and not date_match["time"] and other.tzinfo:
        return timestamp.replace(tzinfo=other.tzinfo)
    return timestamp.replace(tzinfo=default_timezone)


# The sandbox replaces each comparison with the filter that is named after Jinja's operator.
EQUALITY_FILTERS: dict[str, Callable[[Any, Any], bool]] = {
    "_eq": is_equal,
    "_ne": lambda left, right: not is_equal(left, right),
    "_in": is_member,
    "_notin": lambda value, container: not is_member(value, container),
}
ORDERING_COMPARISONS: dict[str, OrderingComparison] = {
    "_lt": _build_ordering_comparison(operator.lt),
    "_lteq": _build_ordering_comparison(operator.le),
    "_gt": _build_ordering_comparison(operator.gt),
    "_gteq": _build_ordering_comparison(operator.ge),
}
