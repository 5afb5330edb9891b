"""Parses replication key values as timestamps, and formats the template variables `since` and `until`."""

from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from rest_core.errors import RestError
from rest_core.helpers.datetimes import EPOCH, epoch_to_datetime, format_timestamp, parse_timestamp, parse_timezone
from rest_core.helpers.patterns import compile_lazily
from rest_core.helpers.text import NUMBER_PATTERN, to_text
from tap_rest.config.stream import StreamConfig
lazy from rest_core.http.error_body import truncate_redacted

SECONDS_PER_DAY = 86400
DATE_ONLY_PATTERN = compile_lazily(r"\d{4}[-/]\d\d?[-/]\d\d?")

_DAY_DIRECTIVE_PATTERN = compile_lazily("epoch|%-?[dejFDxcs]")  # Matches a format that identifies the day.
_FRACTIONAL_SECONDS_PATTERN = compile_lazily(r"\.(\d+)")
_EPOCH_UNITS_BY_FORMAT: dict[str | None, int] = {"epoch": 1, "epoch_ms": 1000}
# Ten-digit epoch times, from the year 2001 to 2286.
_MIN_EPOCH_SECONDS = 10**9
_MAX_EPOCH_SECONDS = 10**10
_MAX_INT_STRING_LENGTH = 100  # `int` limits the length of its input, but `Decimal` does not.
_MAX_QUOTED_VALUE_LENGTH = 60


def parse_key_number(value: Any) -> int | Decimal | None:
    """Return `value` as a number if it is a number or a numeric string, and otherwise None."""
    if type(value) in (int, Decimal):
        return value  # type: ignore[no-any-return]
    string = to_text(value)
    if not NUMBER_PATTERN.fullmatch(string):
        return None
    if "." in string or len(string) > _MAX_INT_STRING_LENGTH:
        return Decimal(string)
    return int(string)


class ReplicationKeyFormatter:
    """Parses and formats the replication key values of one stream, by its `incremental.format` and `timezone`."""

    def __init__(self, stream: StreamConfig) -> None:
        self.timezone = parse_timezone(stream.timezone)
        self._replication_key = stream.replication_key
        self._config = stream.incremental
        self._format = stream.incremental.format
        # With a format, the values are known to be times, so microseconds are recognized too.
        self._epoch_units = (1, 1000, 10**6) if self._format else (1, 1000)

    def is_number(self, value: Any) -> bool:
        """Return whether `value` is numeric. Digits that match `incremental.format`, such as "20240131", are not."""
        if parse_key_number(value) is None:
            return False
        return not (isinstance(value, str) and self._parse_with_format(value))

    def get_epoch_units_per_second(self, number: int | Decimal) -> int | None:
        """Infer the unit of an epoch time from its magnitude, or else from `incremental.format`.

        Returns:
            1 for seconds, 1000 for milliseconds, and so on, or None if `number` is not an epoch time.
        """
        for units_per_second in self._epoch_units:
            if _MIN_EPOCH_SECONDS * units_per_second <= number < _MAX_EPOCH_SECONDS * units_per_second:
                return units_per_second
        return _EPOCH_UNITS_BY_FORMAT.get(self._format)

    def parse_datetime(self, string: str) -> datetime:
        """Parse a timestamp, which may be naive.

        `incremental.format` takes precedence unless `string` starts with the
        year, because only the format can distinguish 01/02 from 02/01.

        Raises:
            ValueError: `string` is not a timestamp.
        """
        starts_with_year = string[4:5] == "-"
        if starts_with_year:
            with suppress(ValueError):
                return parse_timestamp(string)
        return self._parse_with_format(string) or parse_timestamp(string)

    def ensure_timezone(self, timestamp: datetime) -> datetime:
        """Interpret a naive timestamp in the stream's time zone."""
        if timestamp.tzinfo:
            return timestamp
        return timestamp.replace(tzinfo=self.timezone)

    def to_timestamp(self, value: Any) -> datetime | None:
        """Convert a value such as a bookmark or `start_date` to an aware timestamp, or None if it is not a time."""
        if value is None:
            return None
        with suppress(ValueError, OverflowError):
            if isinstance(value, str) and not self.is_number(value):
                return self.ensure_timezone(self.parse_datetime(value))
            number = parse_key_number(value)
            if number is None:
                return None
            units_per_second = self.get_epoch_units_per_second(number)
            if units_per_second:
                return epoch_to_datetime(number, units_per_second)
        return None

    def format_for_request(self, value: Any) -> Any:
        """Format `value` for use as `since` or `until`. Without `incremental.format`, it is unchanged.

        Raises:
            RestError: `incremental.format` is set but `value` is not a time.
        """
        if value is None or self._format is None:
            return value
        timestamp = self.to_timestamp(value)
        if timestamp is None:
            raise self.build_value_error(value, "`incremental.format` requires a timestamp")
        return format_timestamp(self._to_local_time(timestamp), self._format)

    def truncate_to_resolution(self, value: Any) -> Any:
        """Remove the precision that `incremental.format` cannot represent, such as the time of day."""
        if self._format is None:
            return value
        timestamp = self.to_timestamp(value)
        if timestamp is None:
            return value

        local_time = self._to_local_time(timestamp)
        if not _DAY_DIRECTIVE_PATTERN.search(self._format):
            local_time = local_time.replace(day=1)
        resolution = timedelta(seconds=self._config.resolution_seconds)
        remainder = (local_time.replace(tzinfo=UTC) - EPOCH) % resolution
        return format_timestamp(local_time - remainder)

    def format_like(self, example: Any, timestamp: datetime, *, round_up: bool = False) -> Any:
        """Format `timestamp` in the same style as `example`, so that the API accepts it too.

        With `incremental.format` the result is ISO 8601, which `format_for_request` converts later.

        Args:
            example: A replication key value or a `start_date`.
            timestamp: The time to format.
            round_up: If the result is a date, round up to the next midnight instead of down.
        """
        if self._format:
            return format_timestamp(timestamp.astimezone(UTC))

        example_number = parse_key_number(example)
        if example_number is not None:
            units_per_second = self.get_epoch_units_per_second(example_number) or 1
            epoch_time = (timestamp - EPOCH) * units_per_second // timedelta(seconds=1)
            return str(epoch_time) if isinstance(example, str) else epoch_time

        if DATE_ONLY_PATTERN.fullmatch(example):
            return self._format_like_date(timestamp, round_up=round_up)
        return self._format_like_datetime(example, timestamp)

    def subtract_seconds(self, value: Any, seconds: float) -> Any:
        """Subtract `seconds` from `value`, preserving its format. From a sequence number, subtract that count.

        Raises:
            RestError: `value` is neither a time nor a number.
        """
        if not seconds:
            return value

        timestamp = self.to_timestamp(value)
        if timestamp:
            try:
                return self.format_like(value, timestamp.astimezone(UTC) - timedelta(seconds=seconds))
            except OverflowError:
                return value

        number = parse_key_number(value)
        if number is None:
            raise self.build_value_error(value, "`incremental.lookback` requires a timestamp or a number")
        return number - int(seconds)

    def build_value_error(self, value: Any, problem: str) -> RestError:
        """Build the error for an unusable replication key value, where `problem` describes the defect."""
        quoted_value = repr(truncate_redacted(to_text(value), _MAX_QUOTED_VALUE_LENGTH))
        key = self._replication_key
        return RestError(
            f"Invalid value {quoted_value} in replication key `{key}`: {problem}. Specify its format with "
            f"`incremental.format`, or with `columns: {{{key}: {{type: datetime, format: …}}}}`."
        )

    def _parse_with_format(self, string: str) -> datetime | None:
        """Parse `string` with `incremental.format`, if that is a strftime format and it matches."""
        if not self._format or "%" not in self._format:
            return None
        try:
            return datetime.strptime(string, self._format)
        except ValueError:
            return None

    def _to_local_time(self, timestamp: datetime) -> datetime:
        try:
            return timestamp.astimezone(self.timezone)
        except OverflowError:  # Many APIs use the year 1 to mean "never".
            return timestamp

    def _format_like_date(self, timestamp: datetime, *, round_up: bool) -> Any:
        local_time = timestamp.astimezone(self.timezone)
        if self._config.window_seconds % SECONDS_PER_DAY:
            # A date cannot represent the bounds of a window that is not a whole number of days.
            return format_timestamp(local_time.replace(microsecond=0))
        if round_up and local_time.time() != time.min:
            local_time += timedelta(days=1)
        return local_time.date().isoformat()

    def _format_like_datetime(self, example: str, timestamp: datetime) -> str:
        """Copy the UTC offset, precision and separator of an ISO 8601 `example`."""
        example_timezone = parse_timestamp(example).tzinfo
        local_time = timestamp.astimezone(example_timezone or self.timezone).replace(tzinfo=example_timezone)
        separator = " " if example[10:11] == " " else "T"
        formatted = local_time.isoformat(separator, _get_timespec(example))
        if example.endswith("+00:00"):
            return formatted
        return formatted.replace("+00:00", "Z")


def _get_timespec(example: str) -> str:
    """Return the `timespec` argument of `datetime.isoformat` for the precision of `example`."""
    match = _FRACTIONAL_SECONDS_PATTERN.search(example)
    if not match:
        return "seconds"
    digit_count = len(match[1])
    return "microseconds" if digit_count > 3 else "milliseconds"
