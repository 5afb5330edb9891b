"""ISO 8601 durations, such as `P1M` and `-PT90S`, which can include calendar months."""

import calendar
import re
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

_NUMBER = r"\d{1,12}(?:\.\d{1,12})?"
_DURATION_PATTERN = re.compile(
    rf"(?P<sign>-)?P(?=.)(?:(?P<years>\d{{1,4}})Y)?(?:(?P<months>\d{{1,5}})M)?(?:(?P<weeks>{_NUMBER})W)?"
    rf"(?:(?P<days>{_NUMBER})D)?"
    rf"(?:T(?=.)(?:(?P<hours>{_NUMBER})H)?(?:(?P<minutes>{_NUMBER})M)?(?:(?P<seconds>{_NUMBER})S)?)?",
    re.ASCII,
)
_SECONDS_BY_UNIT = {"weeks": 604800, "days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_MONTHS_PER_YEAR = 12
_DAYS_PER_MONTH = 30


class IsoDuration(NamedTuple):
    """A number of calendar months plus a number of seconds. Both have the same sign."""

    months: int
    seconds: Decimal

    @property
    def approximate_seconds(self) -> Decimal:
        """The length of the duration if each month has 30 days."""
        return self.months * _DAYS_PER_MONTH * _SECONDS_BY_UNIT["days"] + self.seconds

    def add_to(self, timestamp: datetime) -> datetime:
        """Return `timestamp` plus the duration. A day that the resulting month lacks becomes its last day."""
        year, month_index = divmod(timestamp.month - 1 + self.months, _MONTHS_PER_YEAR)
        year += timestamp.year
        day = min(timestamp.day, calendar.monthrange(year, month_index + 1)[1])
        return timestamp.replace(year=year, month=month_index + 1, day=day) + timedelta(seconds=float(self.seconds))


def parse_iso_duration(text: str) -> IsoDuration | None:
    """Parse an ISO 8601 duration, or return None if `text` is not one."""
    match = _DURATION_PATTERN.fullmatch(text)
    if not match:
        return None
    sign = -1 if match["sign"] else 1
    months = int(match["years"] or 0) * _MONTHS_PER_YEAR + int(match["months"] or 0)
    seconds = sum(Decimal(match[unit] or 0) * length for unit, length in _SECONDS_BY_UNIT.items())
    return IsoDuration(sign * months, sign * Decimal(seconds))
