"""Compares replication key values, and applies `incremental.settle` to them."""

import operator
import re
from contextlib import suppress
from datetime import datetime, time, timedelta
from decimal import Decimal
from itertools import repeat
from typing import Any, Literal

from rest_core.errors import RestError
from rest_core.helpers.datetimes import EPOCH
from rest_core.helpers.text import to_text
from tap_rest.config.stream import StreamConfig
from tap_rest.state.key_formatter import DATE_ONLY_PATTERN, SECONDS_PER_DAY, ReplicationKeyFormatter, parse_key_number
from tap_rest.state.server_clock import ServerClock
lazy from tap_rest.state.text_key import TextSortKey

# The comparable form of a replication key value: the `timedelta` since the epoch, a number, or a `TextSortKey`.
type SortKey = Any
# Literals rather than an enum, because the type is tested for every record.
type ReplicationKeyType = Literal["time", "number", "text"]

MICROSECONDS_PER_SECOND = 10**6

_DATE_LIKE_PATTERN = re.compile(r"\d{1,4}[-/.]\w{1,9}[-/.]\d{1,4}\b|[A-Za-z]{3,9}[,.]? |\d\d? [A-Za-z]{3}|/Date\(")
_NULL_VALUES = (None, "", "0000-00-00", "0000-00-00 00:00:00")  # MySQL uses the zero dates for null.
_MAX_DATE_STRING_LENGTH = 12
# In the westernmost time zone, UTC-12, a local time occurs this much later than in UTC.
_MAX_TIMEZONE_LAG_SECONDS = 12 * 3600


class ReplicationKeyComparator:
    """Converts the replication key values of one stream to sort keys.

    Attributes:
        formatter: Parses and formats the same values.
        key_type: The type of the values, inferred from the first one. It is None until then.
        server_clock: Delays `incremental.settle` if the clock of the server is behind the local clock.
    """

    def __init__(self, stream: StreamConfig, started_at: datetime) -> None:
        """Create a comparator that measures `incremental.settle` back from `started_at`, the start of the run."""
        self.formatter = ReplicationKeyFormatter(stream)
        self.key_type: ReplicationKeyType | None = None
        self.server_clock = ServerClock()
        self._replication_key = stream.replication_key
        self._config = stream.incremental
        self._has_timezone_setting = stream.timezone is not None
        self._run_start_seconds = started_at.timestamp()
        self._epoch_units_per_second: int | None = None  # Set if the values are numbers that could be epoch times.
        # Without `incremental.format`, apparent epoch times that are all in the future are sequence numbers.
        self._is_sequence_number = self._config.format is None

    def get_sort_keys(self, values: list[Any]) -> list[SortKey | None]:
        """Return the sort key of each value, or None for a null or empty value.

        Raises:
            RestError: A value is ambiguous, or does not have the type of the earlier values.
        """
        if self.key_type == "time":
            # Fast path with no Python code per record. It fails on null, other formats, and a missing UTC offset.
            with suppress(ValueError, TypeError):
                timestamps = map(datetime.fromisoformat, values)
                return list(map(operator.sub, timestamps, repeat(EPOCH)))

        sort_keys = [None if value in _NULL_VALUES else self.get_sort_key(value) for value in values]
        if self._epoch_units_per_second and self._is_sequence_number:
            tomorrow_key = (self._run_start_seconds + SECONDS_PER_DAY) * self._epoch_units_per_second
            self._is_sequence_number = all(sort_key is None or sort_key > tomorrow_key for sort_key in sort_keys)
        return sort_keys

    def get_sort_key(self, value: Any) -> SortKey:
        """Return the sort key of one non-null value. See `get_sort_keys`."""
        key_type = self.key_type
        if key_type is None:
            key_type = self.key_type = self._infer_key_type(value)
        try:
            if key_type == "time":
                return self._get_time_sort_key(value)
            if key_type == "number":
                return self._get_number_sort_key(value)
            return TextSortKey(to_text(value))
        except ValueError, TypeError, OverflowError:
            # The cause is dropped because it quotes the value without redaction.
            raise self.formatter.build_value_error(
                value, f"expected a {key_type} value, as in earlier records"
            ) from None

    def get_bound_sort_key(self, value: Any) -> SortKey:
        """Return the sort key of a bound, such as a bookmark or `start_date`, which may have any type.

        Returns:
            The sort key, or None if `value` is not comparable with the stream's values.
        """
        if value is None or self.key_type is None:
            return None
        timestamp = value if isinstance(value, datetime) else self.formatter.to_timestamp(value)
        if self.key_type == "time":
            return timestamp - EPOCH if timestamp else None
        if self.key_type == "text":
            return None if timestamp else TextSortKey(to_text(value))
        if timestamp and self._epoch_units_per_second:
            epoch_microseconds = (timestamp - EPOCH) // timedelta(microseconds=1)
            return Decimal(epoch_microseconds) * self._epoch_units_per_second / MICROSECONDS_PER_SECOND
        return parse_key_number(value)

    def get_request_sort_key(self, value: Any) -> SortKey:
        """Return the sort key of `value` as the API receives it, truncated by `incremental.format`."""
        return self.get_bound_sort_key(self.formatter.truncate_to_resolution(value))

    def is_before(self, value: Any, other_value: Any) -> bool:
        """Return whether `value` sorts before `other_value`. The result is False if they are not comparable."""
        sort_key = self.get_bound_sort_key(value)
        other_sort_key = self.get_bound_sort_key(other_value)
        if sort_key is None or other_sort_key is None:
            return False
        return bool(sort_key < other_sort_key)

    def is_past_settle_period(self, sort_key: SortKey, value: Any) -> bool:
        """Return whether `value` is at least `incremental.settle` old, so that no earlier record can still appear."""
        if self._config.settle is None or self.key_type == "text":
            return True

        # A clock that is ahead is ignored, because `Date` may come from a proxy and not from the database.
        clock_offset_seconds = min(self.server_clock.offset_seconds, 0)
        cutoff_seconds = self._run_start_seconds + clock_offset_seconds - self._config.settle
        if self.key_type == "number":
            if not self._epoch_units_per_second or self._is_sequence_number:
                return True
            return bool(sort_key <= cutoff_seconds * self._epoch_units_per_second)

        # A missing time of day or time zone can change the result only near the cutoff.
        epoch_seconds: float = sort_key.total_seconds()
        if cutoff_seconds - 2 * SECONDS_PER_DAY <= epoch_seconds <= cutoff_seconds:
            return self._get_latest_possible_time(value) <= cutoff_seconds
        return epoch_seconds <= cutoff_seconds

    def _infer_key_type(self, value: Any) -> ReplicationKeyType:
        if not isinstance(value, str) or self.formatter.is_number(value):
            return "number"
        if self.formatter.to_timestamp(value):
            return "time"
        if _DATE_LIKE_PATTERN.match(value):
            raise self.formatter.build_value_error(value, "ambiguous date format")
        return "text"

    def _get_time_sort_key(self, value: str) -> timedelta:
        timestamp = self.formatter.parse_datetime(value)
        has_timezone = timestamp.tzinfo is not None or self._has_timezone_setting
        if not has_timezone and self._config.format in ("epoch", "epoch_ms") and not DATE_ONLY_PATTERN.fullmatch(value):
            raise RestError(
                f"Missing time zone in replication key `{self._replication_key}`: an epoch `since` could skip "
                "records. Set `timezone`."
            )
        return self.formatter.ensure_timezone(timestamp) - EPOCH

    def _get_number_sort_key(self, value: Any) -> int | Decimal:
        number = parse_key_number(value)
        if number is None:
            raise ValueError(value)
        if not self._epoch_units_per_second:
            self._epoch_units_per_second = self.formatter.get_epoch_units_per_second(number)
        return number

    def _get_latest_possible_time(self, value: str) -> float:
        """Return the latest epoch time that `value` can mean: the end of a date, in any possible time zone."""
        timestamp = self.formatter.parse_datetime(value)
        is_date_only = timestamp.time() == time.min and ":" not in value and len(value) <= _MAX_DATE_STRING_LENGTH
        if is_date_only:
            timestamp += timedelta(days=1)

        epoch_seconds = self.formatter.ensure_timezone(timestamp).timestamp()
        if timestamp.tzinfo is None and not self._has_timezone_setting:
            epoch_seconds += _MAX_TIMEZONE_LAG_SECONDS
        return epoch_seconds
