"""Parse and format durations, time zones and timestamps."""

import math
import re
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from email.utils import parsedate_to_datetime
from zoneinfo import ZoneInfo

lazy import pendulum

from rest_core.helpers.patterns import compile_lazily

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EPOCH_PATTERN = compile_lazily(r"\d{9,13}(\.\d+)?", re.ASCII)
# The number is milliseconds since the epoch in UTC, regardless of the offset that follows it.
DOT_NET_DATE_PATTERN = compile_lazily(r"/Date\((-?\d{1,14})([+-]\d{4})?\)/", re.ASCII)

_MILLISECONDS_PER_SECOND = 1000
_MICROSECONDS_PER_SECOND = 1_000_000
_MIN_EPOCH_MILLISECONDS = 10**11  # As seconds, this would be after the year 5000.

_SECONDS_BY_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_UNIT_ABBREVIATIONS = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hour": "h", "day": "d", "week": "w"}
_MAX_DURATION_SECONDS = 100 * 365 * 86400
_DURATION_COMPONENT_PATTERN = compile_lazily(r"(?P<amount>\d{1,12}(?:\.\d+)?) ?(?P<unit>[a-z]*) ?", re.ASCII)

_YEAR_FIRST_DATE_PATTERN = compile_lazily(r"^(\d{4})[-/](\d\d?)[-/](\d\d?)", re.ASCII)
_SINGLE_DIGIT_HOUR_PATTERN = compile_lazily(r" (?=\d:)", re.ASCII)
_UTC_SUFFIX_PATTERN = compile_lazily(r" ?(UTC|GMT|z)$")
_SPACE_BEFORE_OFFSET_PATTERN = compile_lazily(r" (?=[+-]\d)")
_12_HOUR_TIME_PATTERN = compile_lazily(
    r"\b(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d)?)\s(?P<meridiem>[ap])\.?m\b\.?", re.IGNORECASE
)
_OFFSET_PATTERN = compile_lazily(
    r"(?P<time_end>:\d\d) ?(?:GMT|UTC)?(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?\b", re.ASCII
)

_frozen_time: datetime | None = None


def parse_duration(duration: object) -> float:
    """Convert a number of seconds, or a string such as `90s`, `1h30m` or `-7d`, to seconds.

    Raises:
        ValueError: If `duration` is invalid or exceeds 100 years.
    """
    text = str(duration).strip().lower()
    remainder = text.lstrip("+-")
    total_seconds = 0.0
    while component := _DURATION_COMPONENT_PATTERN.match(remainder):
        total_seconds += float(component["amount"]) * _get_unit_seconds(component["unit"])
        remainder = remainder[component.end() :]
        if not remainder and total_seconds <= _MAX_DURATION_SECONDS:
            return -total_seconds if text.startswith("-") else total_seconds
    raise ValueError("must be a duration: a number of seconds, or a string such as 90s, 15m or 7d")


def parse_timezone(name: str | None) -> tzinfo:
    """Return the time zone for an IANA name or a UTC offset. None means UTC.

    Raises:
        ValueError: If `name` is neither.
    """
    if name is None or name.upper() in ("UTC", "Z"):
        return UTC
    try:
        if name.startswith(("+", "-")):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise ValueError("must be a time zone such as Europe/Berlin or +05:30") from error


def parse_timestamp(text: str) -> datetime:
    """Parse a timestamp in an unambiguous format: ISO 8601, year first, RFC 2822 or .NET's `/Date(…)/`.

    Returns:
        The datetime, which is naive if `text` has no time zone.

    Raises:
        ValueError: If `text` has none of these formats.
    """
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        pass
    try:
        if dot_net_date := DOT_NET_DATE_PATTERN.fullmatch(text):
            return epoch_to_datetime(int(dot_net_date[1]), _MILLISECONDS_PER_SECOND)
        if _YEAR_FIRST_DATE_PATTERN.match(text):  # Otherwise pendulum would also accept `now` and `12:30`.
            return _parse_year_first_timestamp(text)
        return _parse_rfc_2822_timestamp(text)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{text!r} is not a timestamp such as 2024-01-31T09:00:00Z") from error


def convert_to_24_hour(hour: int, meridiem: str) -> int:
    """Return the 24-hour value of `hour`. `meridiem` is `a` for AM or `p` for PM, in either case."""
    if meridiem.lower() == "p":
        return hour % 12 + 12
    return hour % 12


def epoch_to_datetime(number: int | float | Decimal, units_per_second: int | None = None) -> datetime:
    """Convert a Unix timestamp to a UTC datetime.

    Args:
        number: The time since 1970-01-01.
        units_per_second: 1 for seconds or 1000 for milliseconds. By default, it is inferred from the magnitude.
    """
    if not units_per_second:
        is_milliseconds = abs(number) >= _MIN_EPOCH_MILLISECONDS  # type: ignore[operator]
        units_per_second = _MILLISECONDS_PER_SECOND if is_milliseconds else 1
    microseconds = int(number * (_MICROSECONDS_PER_SECOND // units_per_second))
    return EPOCH + timedelta(microseconds=microseconds)


def to_aware_datetime(value: object, default_timezone: tzinfo = UTC) -> datetime:
    """Convert a timestamp string, a date, a datetime or a Unix timestamp to an aware datetime.

    Args:
        value: The value to convert.
        default_timezone: The time zone of a value that has none.

    Raises:
        ValueError: If `value` is not a timestamp.
    """
    text = value.isoformat() if isinstance(value, date) else str(value)
    if type(value) in (int, float, Decimal) or EPOCH_PATTERN.fullmatch(text):
        return epoch_to_datetime(Decimal(text))
    timestamp = parse_timestamp(text)
    if timestamp.tzinfo:
        return timestamp
    return timestamp.replace(tzinfo=default_timezone)


def format_timestamp(timestamp: datetime, format: str | None = None) -> str | int:
    """Format a datetime.

    Args:
        timestamp: The datetime.
        format: `epoch` or `epoch_ms` for an integer, a strftime format, or None for RFC 3339.
    """
    if not format:
        return timestamp.isoformat().replace("+00:00", "Z")
    if format == "epoch":
        return (timestamp - EPOCH) // timedelta(seconds=1)
    if format == "epoch_ms":
        return (timestamp - EPOCH) // timedelta(milliseconds=1)
    if "%s" in format:  # strftime computes `%s` in the system's time zone.
        epoch_seconds = str(format_timestamp(timestamp, "epoch"))
        format = "%%".join(part.replace("%s", epoch_seconds) for part in format.split("%%"))
    return timestamp.strftime(format)


def get_current_time() -> datetime:
    """Return the current time in UTC, unless `freeze_current_time` has been called."""
    return _frozen_time or datetime.now(UTC)


def freeze_current_time(timestamp: datetime) -> None:
    """Make `get_current_time` return `timestamp`, so that a recorded run and its replays send the same requests."""
    global _frozen_time
    _frozen_time = timestamp


def _get_unit_seconds(unit: str) -> float:
    """Return the length of a duration unit. An unknown unit is infinite, so it exceeds the maximum duration."""
    abbreviation = _UNIT_ABBREVIATIONS.get(unit.removesuffix("s"), unit or "s")
    return _SECONDS_BY_UNIT.get(abbreviation, math.inf)


def _parse_year_first_timestamp(text: str) -> datetime:
    """Parse a near-ISO timestamp, such as `2024-01-31 09:00:00 UTC`."""
    # pendulum accepts a time zone only after an ISO 8601 date.
    normalized = _YEAR_FIRST_DATE_PATTERN.sub(_format_iso_date, text)
    normalized = _SINGLE_DIGIT_HOUR_PATTERN.sub(" 0", normalized)
    normalized = _UTC_SUFFIX_PATTERN.sub("Z", normalized)
    normalized = _SPACE_BEFORE_OFFSET_PATTERN.sub("", normalized)
    parsed = pendulum.parse(normalized, tz=None)
    if not isinstance(parsed, datetime):
        raise ValueError("expected a date and time")
    return datetime.fromisoformat(parsed.isoformat())  # Return a standard datetime, not pendulum's subclass.


def _parse_rfc_2822_timestamp(text: str) -> datetime:
    """Parse an email or HTTP date.

    `parsedate_to_datetime` ignores `PM`, and any offset that is not in the form `+0100`, so those are normalized.
    """
    timestamp = parsedate_to_datetime(text)
    has_hours_only_offset = text[-3] in "+-"
    if timestamp.tzinfo and not has_hours_only_offset:
        return timestamp

    normalized = _12_HOUR_TIME_PATTERN.sub(_format_24_hour_time, text)
    normalized = _OFFSET_PATTERN.sub(_format_four_digit_offset, normalized)
    normalized = normalized.replace(" -0000", " +0000")  # `-0000` would be parsed as naive.
    if normalized == text:
        return timestamp
    return parsedate_to_datetime(normalized)


def _format_iso_date(match: re.Match[str]) -> str:
    year, month, day = match.groups()
    return f"{year}-{month:0>2}-{day:0>2}"


def _format_24_hour_time(match: re.Match[str]) -> str:
    hour = convert_to_24_hour(int(match["hour"]), match["meridiem"])
    return f"{hour}{match['rest']}"


def _format_four_digit_offset(match: re.Match[str]) -> str:
    minutes = match["minutes"] or "00"
    return f"{match['time_end']} {match['sign']}{match['hours']:0>2}{minutes}"
