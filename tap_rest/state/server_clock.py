"""Estimates the clock of the server, which assigns the timestamps in records, from its `Date` headers."""

from contextlib import suppress
from datetime import datetime

from rest_core.helpers.datetimes import to_aware_datetime
from rest_core.helpers.patterns import compile_lazily

_DATE_TOLERANCE_SECONDS = 2  # `Date` is rounded down to whole seconds, and the response takes time to arrive.
# Repeated headers are joined with commas, and each date also contains a comma.
_DATE_SEPARATOR_PATTERN = compile_lazily(r"(?<=GMT),\s*")


class ServerClock:
    """The offset of the server's clock from the local clock, for one stream.

    The earliest `Date` counts, because a response from a cache or a lagging
    replica has no record from after its `Date`.

    Attributes:
        offset_seconds: The server's time minus the local time. It is 0 until a response has a valid `Date`.
    """

    def __init__(self) -> None:
        self.offset_seconds = 0.0
        self._first_received_at: datetime | None = None
        self._earliest_date: datetime | None = None
        self._last_header: str | None = None

    def observe_date_header(self, header: str | None, received_at: datetime) -> None:
        """Update `offset_seconds` from the `Date` header of a response. A missing or invalid header is ignored."""
        if not header or header == self._last_header:
            return
        self._last_header = header

        dates = [self._earliest_date] if self._earliest_date else []
        for date_string in _DATE_SEPARATOR_PATTERN.split(header):
            with suppress(ValueError, ArithmeticError):
                dates.append(to_aware_datetime(date_string))
        if not dates:
            return

        self._earliest_date = min(dates)
        self._first_received_at = self._first_received_at or received_at
        offset = self._earliest_date - self._first_received_at
        self.offset_seconds = offset.total_seconds() + _DATE_TOLERANCE_SECONDS
