"""The settings that divide a stream's data: incremental time ranges, `for_each` partitions and shards."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rest_core.config.request import SelectorString
from rest_core.config_model import RenderedAtRuntime, SettingsModel
from rest_core.field_types import (
    CASE_INSENSITIVE,
    Coerce,
    Duration,
    EncodingName,
    PositiveCount,
    TemplateString,
    validate_with,
)
from rest_core.helpers.datetimes import parse_duration, to_aware_datetime
from rest_core.helpers.text import to_text
from rest_core.templates.template import is_template

DEFAULT_SETTLE_SECONDS = 300
MONTHS_PER_YEAR = 12

_SECONDS_PER_DAY = 86400
_SUBSECOND_RESOLUTION_SECONDS = 0.001
# A time format has the finest resolution for which it contains one of these strings.
_DIRECTIVES_BY_RESOLUTION_SECONDS = {
    1: ("epoch", "%S", "%T", "%s", "%X", "%r", "%c"),
    60: ("%M", "%R"),
    3600: ("%H", "%I"),
}


def parse_step_months(step: str) -> int:
    """Return the number of months in a step such as `1mo` or `3 months`, or 0 if `step` is a fixed duration.

    Raises:
        ValueError: If `step` is neither a number of months nor a duration of at least one second.
    """
    match = re.fullmatch(r"([1-9]\d{0,3})? ?mo(nths?|nthly)?", step.strip().lower())
    if match:
        return int(match[1] or 1)
    if parse_duration(step) < 1:
        raise ValueError("must be at least 1 second")
    return 0


def _parse_window(value: Any) -> float | str:
    """Return a fixed duration in seconds, or a calendar duration as a number of months such as `12mo`."""
    text = str(value).strip().lower()
    if match := re.fullmatch(r"([1-9]\d{0,1})? ?y(ears?|early)?", text):
        return f"{int(match[1] or 1) * MONTHS_PER_YEAR}mo"
    if month_count := parse_step_months(text):
        return f"{month_count}mo"
    return parse_duration(value)


def _coerce_start_date(value: Any) -> Any:
    if isinstance(value, (bool, dict, list)):
        raise ValueError("must be a date, a timestamp or a number")
    if isinstance(value, int) or to_text(value).isdigit():
        return value
    return _coerce_timestamp(value)


def _coerce_timestamp(value: Any) -> str:
    try:
        to_aware_datetime(to_text(value))
    except (ValueError, OverflowError) as error:
        raise ValueError("must be a date or timestamp with the year first, such as 2024-01-31T09:00:00Z") from error
    return to_text(value)


def _coerce_timestamp_template(value: Any) -> Any:
    if is_template(value):
        return value
    return _coerce_timestamp(value)


def _coerce_time_format(value: Any) -> str:
    time_format = str(value)
    if time_format == "%s":  # strftime would evaluate `%s` in the machine's time zone.
        return "epoch"
    if "%" in time_format:
        return time_format
    if time_format.lower() not in ("epoch", "epoch_ms"):
        raise ValueError("must be epoch, epoch_ms or a strftime format such as %Y-%m-%d")
    return time_format.lower()


def _coerce_settle(value: Any) -> Any:
    """Convert false to None, which disables `settle`. An explicit null selects the default."""
    if value is None:
        return DEFAULT_SETTLE_SECONDS
    if str(value).lower() == "false":
        return None
    return value


StartDate = Annotated[int | str, Coerce(_coerce_start_date)]
TimestampString = Annotated[str, Coerce(_coerce_timestamp)]
TimestampTemplate = Annotated[str, Coerce(_coerce_timestamp_template), RenderedAtRuntime()]
TimeFormat = Annotated[str, Coerce(_coerce_time_format)]
WindowLength = Annotated[float | str, Coerce(_parse_window, input_type=float | str)]
SettleDuration = Annotated[Duration | None, Coerce(_coerce_settle, input_type=Duration | Literal[False])]


class IncrementalConfig(SettingsModel):
    """The options for incremental replication."""

    format: TimeFormat | None = None
    """The format of `since` and `until`: a strftime format, `epoch` or `epoch_ms`. It uses the stream's `timezone`."""
    lookback: Duration = 0
    """The lookback window: each sync starts this long before the bookmark."""
    settle: SettleDuration = DEFAULT_SETTLE_SECONDS
    """The allowed delay of late-arriving records: a replication key value becomes the bookmark only once it is this
    old. With false, any value can become the bookmark."""
    window: WindowLength | None = None
    """Splits the time range into windows of this duration, which are requested concurrently. `1mo`, `3mo` and `1y` are
    calendar months, quarters and years in the stream's `timezone`."""
    gap: Annotated[Duration, Field(ge=0)] | None = None
    """For an API whose time ranges include both ends: each window but the last ends this long before the next one
    starts. With `gap`, a request can identify its window by `since` alone."""
    max_records: PositiveCount | None = None
    """The API's result cap for one query. A window that reaches it is halved and requested again."""
    end: TimestampString | None = None
    """The end of the time range, for example for a backfill. Defaults to the start time of the run."""
    sorted: bool = False
    """Declares that the API returns the oldest records first, so the bookmark can advance after each page. The tap
    verifies the order."""
    token: SelectorString | None = None
    """A selector for an opaque sync token in the last page. The token is stored in state, and the next run uses it as
    `{{ token }}`."""
    on_change: Annotated[Literal["fail", "keep", "reset"], CASE_INSENSITIVE] = "fail"
    """What to do when the stream's request settings differ from those that created the bookmark: `fail` the stream,
    `keep` the bookmark, or `reset` it for a full refresh."""

    @property
    def window_seconds(self) -> float:
        """The length of a fixed `window`, or 0 if there is none."""
        return self.window if isinstance(self.window, float) else 0

    @property
    def window_months(self) -> int:
        """The length of a calendar `window`, or 0 if there is none."""
        return parse_step_months(self.window) if isinstance(self.window, str) else 0

    @cached_property
    def resolution_seconds(self) -> float:
        """The smallest time difference that `format` can represent."""
        if self.format is None or self.format == "epoch_ms" or "%f" in self.format:
            return _SUBSECOND_RESOLUTION_SECONDS
        for seconds, directives in _DIRECTIVES_BY_RESOLUTION_SECONDS.items():
            if any(directive in self.format for directive in directives):
                return seconds
        return _SECONDS_PER_DAY

    @model_validator(mode="after")
    def _validate_window(self) -> Self:
        if self.gap is not None and (not self.window or 0 < self.window_seconds < self.gap):
            raise ValueError("`gap` requires a `window` that is at least as long")
        if self.resolution_seconds >= 1 and self.window_seconds % self.resolution_seconds != 0:
            raise ValueError("`window` must be a multiple of the smallest time unit in `format`")
        return self


class DateRangeConfig(SettingsModel):
    """A range of dates, as a source of `for_each` values."""

    from_: TimestampTemplate = Field(alias="from")
    """The first date of the range."""
    to: TimestampTemplate | None = None
    """The last date of the range, inclusive. Defaults to today."""
    step: Annotated[str, validate_with(parse_step_months)] = "1d"
    """The interval between dates: a duration, or a number of months such as `1mo`."""
    format: TimeFormat | None = None
    """The format of each value. By default it is a date without a time if `step` is a whole number of days."""


class ForEachSourceConfig(SettingsModel):
    """The source of the values of one `for_each` name."""

    values: Annotated[Any, RenderedAtRuntime()] = None
    """A list of values, or a template that returns one. As a shorthand, the list can replace the whole source."""
    file: str | None = None
    """The path of a CSV or JSON file that contains the values."""
    encoding: EncodingName | None = None
    """The character encoding of `file`. Defaults to UTF-8."""
    header: bool | None = None
    """Whether the first line of a CSV `file` is a header. With false, each line of a one-column file is a value."""
    dates: DateRangeConfig | None = None
    """A range of dates to use as the values."""
    sql: TemplateString | None = None
    """An SQL query whose rows are the values. Without `url`, it runs in SQLite and can use other streams as tables."""
    url: str | None = None
    """The SQLAlchemy URL of the database in which `sql` runs."""
    key: str | None = None
    """For values that are objects: the field that uniquely identifies each one. Defaults to the first field. For `file`
    and `sql`, state stores that field's name, so that reordering the columns does not change the key."""

    @model_validator(mode="after")
    def _validate_single_source(self) -> Self:
        source_count = sum(source is not None for source in (self.values, self.file, self.dates, self.sql))
        if source_count != 1:
            raise ValueError("must be a list, or have exactly one of `file`, `dates` and `sql`")
        if self.url and not self.sql:
            raise ValueError("`url` requires `sql`")
        if self.header is not None and not self.file:
            raise ValueError("`header` requires `file`")
        return self


class ShardConfig(SettingsModel):
    """The identity of one shard."""

    index: Annotated[int, Field(ge=0)]
    """The zero-based index of this shard."""
    count: PositiveCount
    """The total number of shards."""

    @model_validator(mode="after")
    def _validate_index(self) -> Self:
        if self.index >= self.count:
            raise ValueError(f"`index` ({self.index}) is zero-based and must be less than `count` ({self.count})")
        return self
