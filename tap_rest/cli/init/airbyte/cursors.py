"""Converts a stream's `incremental_sync` to `replication_key`, `start_date` and `incremental`."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rest_core.scaffold.yaml_writer import CommentedConfig
from rest_core.templates.template import uses_variable
from tap_rest.cli.init.airbyte.components import Component, ConversionError
from tap_rest.cli.init.airbyte.expressions import (
    FALSE,
    NULL,
    TRUE,
    Expression,
    ValueType,
    apply_filter,
    build_and,
    build_constant,
    build_list,
    build_operation,
    build_or,
    build_variable,
    get_field,
    negate,
)
from tap_rest.cli.init.airbyte.macros import format_time, is_verbatim_format, parse_time
from tap_rest.cli.init.airbyte.rendering import concatenate, format_setting, to_parameter
from tap_rest.cli.init.airbyte.requesters import Location, RequestOption, convert_option
from tap_rest.cli.init.airbyte.scope import Scope, format_duration

_EPOCH_FORMATS = {"%s": "epoch", "%ms": "epoch_ms", "%s_as_float": "epoch", "%epoch_microseconds": "epoch_ms"}
# The formats that the tap parses without being told.
_ISO_FORMAT_PATTERN = re.compile(r"%Y-%m-%d([T ](%H|00)([:.0]|%[MSf]|%_ms)* ?(Z|%z|UTC|\+00:?00)?)?")
_ZONED_FORMAT_PATTERN = re.compile(r"%z|Z$|\+00:?00$|^%(s|ms|epoch)")
# The ways in which a manifest writes the current time to the second or better.
_CURRENT_TIME_PATTERN = re.compile(r"\(*now( \| date\('[^']*%[Ss][^']*'\)|\.isoformat\(.*\)| \| epoch_ms[^-]*)")
# By the finest directive of a format, the format that truncates a time to that resolution.
_TRUNCATION_FORMATS_BY_PATTERN = {
    "%-?[SsTXcf]|%ms|%epoch": None,
    "%-?[MR]": "%Y-%m-%dT%H:%M:00Z",
    "%-?[HI]": "%Y-%m-%dT%H:00:00Z",
    "%-?[dejFDx]": "%Y-%m-%d",
    "%-?[mbB]": "%Y-%m-01",
    "%[Yy]": "%Y-01-01",
}
_MAX_MONTH_SECONDS = 31 * 86400
_SECONDS_PER_DAY = 86400
_UNITS_BY_AFFIXES = {("P", "D"): "d", ("P", "W"): "w", ("PT", "H"): "h", ("PT", "M"): "m", ("PT", "S"): "s"}


class Cursor:
    """The cursor of a stream without `incremental_sync`, and the base of the others.

    Attributes:
        slice_fields: The fields that the cursor adds to Airbyte's `stream_slice`.
        options: The values that it adds to the request.
        notes: Comments for the stream, after `build_settings`.
    """

    def __init__(self) -> None:
        self.slice_fields: dict[str, Expression] = {}
        self.options: list[tuple[RequestOption, Expression]] = []
        self.notes: list[str] = []

    def build_stop_condition(self, last_record: Expression) -> Expression:
        """Return the condition under which no later page has records to emit."""
        return FALSE

    def build_record_filter(self, record: Expression, request_settings: CommentedConfig) -> Expression:
        """Return the condition that a record must meet, apart from what the tap checks itself."""
        return TRUE

    def build_settings(self, request_settings: CommentedConfig, other_settings: CommentedConfig) -> CommentedConfig:
        """Return the settings of incremental replication, which depend on where the time range is used."""
        return {}


class _CountCursor(Cursor):
    """An `IncrementingCountCursor`."""

    def __init__(self, cursor: Component, scope: Scope) -> None:
        super().__init__()
        self._settings: CommentedConfig = {}
        if option := convert_option(cursor, "start_value_option", scope):
            self.options.append((option, build_variable("since")))
            self._settings["replication_key"] = _get_cursor_field(cursor, scope)
            self._settings["start_date"] = format_setting(scope.translate_field(cursor, "start_value", "0"))

    def build_settings(self, request_settings: CommentedConfig, other_settings: CommentedConfig) -> CommentedConfig:
        return self._settings


class _DatetimeCursor(Cursor):
    """A `DatetimeBasedCursor`."""

    def __init__(self, cursor: Component, scope: Scope) -> None:
        super().__init__()
        self._cursor = cursor
        self._scope = scope
        self._field = _get_cursor_field(cursor, scope)
        self._request_format = cursor.get_text("datetime_format")
        self._filters_records = cursor.get_flag("is_client_side_incremental") or cursor.get_flag("is_data_feed")

        # `incremental.format` also parses the records, so it must be their format if the tap cannot detect that.
        record_formats = list(map(str, cursor.get_list("cursor_datetime_formats"))) or [self._request_format]
        self._record_format = record_formats[0]
        self._has_naive_times = not all(map(_ZONED_FORMAT_PATTERN.search, record_formats))
        self._range_format = self._request_format
        if not _is_detected_format(self._record_format) and self._request_format not in record_formats:
            self._range_format = self._record_format

        for bound, variable_name in (("start", "since"), ("end", "until")):
            value = self._format_range_variable(variable_name)
            name = scope.evaluate_name(cursor, cursor.get_text(f"partition_field_{bound}", f"{bound}_time"))
            self.slice_fields[name] = value
            if option := convert_option(cursor, f"{bound}_time_option", scope):
                if option.location is Location.JSON and value.type is ValueType.NUMBER:
                    value = apply_filter(value, "string", value_type=ValueType.TEXT)
                self.options.append((option, value))

    def build_stop_condition(self, last_record: Expression) -> Expression:
        if self._cursor.get_flag("is_data_feed"):
            with suppress(ConversionError):  # Without the condition, the older pages are read and filtered out.
                return self._build_is_before_start(last_record)
        return FALSE

    def build_record_filter(self, record: Expression, request_settings: CommentedConfig) -> Expression:
        condition = TRUE
        if not self._filters_records:
            return condition
        if uses_variable(request_settings, "since"):  # The tap then leaves the lower bound to the API.
            condition = negate(self._build_is_before_start(record))
        if end := self._convert_end():
            end_time = apply_filter(end, "epoch_ms", value_type=ValueType.NUMBER)
            condition = build_and(condition, negate(build_operation(self._get_record_time(record), ">", end_time)))
        return condition

    def build_settings(self, request_settings: CommentedConfig, other_settings: CommentedConfig) -> CommentedConfig:
        sends_start = uses_variable(request_settings, "since")
        is_incremental = sends_start or self._filters_records
        uses_range = uses_variable([request_settings, other_settings], "since", "until")
        if not is_incremental:
            self.notes.append(
                f"Airbyte emits all records in each run. For only newer ones: `replication_key: {self._field}`"
            )
            if not uses_range:
                return {}

        incremental: CommentedConfig = {}
        if uses_range or not _is_detected_format(self._record_format):
            incremental["format"] = _EPOCH_FORMATS.get(self._range_format) or self._range_format.replace("%_ms", "000")
        if is_incremental and (lookback := self._convert_duration("lookback_window", allows_months=False)):
            incremental["lookback"] = lookback
        if uses_range and self._cursor.get_value("step"):
            incremental |= self._convert_windows(request_settings, other_settings)
        uses_end = "window" in incremental or uses_variable([request_settings, other_settings], "until")
        if (uses_end or self._filters_records) and (end := self._convert_end()):
            incremental["end"] = format_setting(end)

        is_epoch = self._range_format in _EPOCH_FORMATS  # The tap then does not assume Airbyte's time zone.
        settings = {
            "replication_key": self._field if is_incremental else None,
            "start_date": format_setting(self._convert_start(sends_start=sends_start)),
            "incremental": incremental,
            "timezone": "UTC" if is_incremental and self._has_naive_times and is_epoch else None,
        }
        return {name: value for name, value in settings.items() if value}

    def _format_range_variable(self, name: str) -> Expression:
        """Return `since` or `until` as Airbyte formats it. The tap renders them in `_range_format`."""
        variable = build_variable(name, ValueType.TEXT)
        if self._range_format != self._request_format:
            return format_time(parse_time(variable, self._range_format), self._request_format)
        if self._request_format in ("%s", "%ms"):
            return replace(variable, type=ValueType.NUMBER)
        if self._request_format in _EPOCH_FORMATS:
            return format_time(variable, self._request_format)
        return replace(variable, is_verbatim=is_verbatim_format(self._request_format))

    def _build_is_before_start(self, record: Expression) -> Expression:
        start_time = _to_milliseconds(build_variable("since"), self._range_format)
        return build_operation(self._get_record_time(record), "<", start_time)

    def _get_record_time(self, record: Expression) -> Expression:
        return _to_milliseconds(build_or(get_field(record, self._field), NULL), self._record_format)

    def _convert_start(self, *, sends_start: bool) -> Expression:
        """Return `start_datetime`, truncated as in the request, so that the tap drops nothing that the API returns."""
        start = self._convert_bound("start_datetime")
        if not sends_start or self._filters_records:
            return start
        truncation_format = _get_truncation_format(self._request_format)
        if truncation_format in (None, _get_truncation_format(self._get_bound("start_datetime")[1])):
            return start
        return apply_filter(start, "date", truncation_format, "UTC", value_type=ValueType.TEXT)

    def _convert_end(self) -> Expression | None:
        """Return `end_datetime`, or None if it is the current time, which is the default."""
        if not self._cursor.get_value("end_datetime"):
            return None
        end = self._convert_bound("end_datetime")
        return None if _CURRENT_TIME_PATTERN.fullmatch(end.source) else end

    def _get_bound(self, name: str) -> tuple[Component, str]:
        """Return `start_datetime` or `end_datetime`, and its format."""
        node = self._cursor.get_value(name)
        bound = self._cursor.build_child(node if isinstance(node, dict) else {"datetime": node}, name, "MinMaxDatetime")
        return bound, self._scope.evaluate_name(bound, bound.get_text("datetime_format", self._request_format))

    def _convert_bound(self, name: str) -> Expression:
        """Convert `start_datetime` or `end_datetime` to a value that the tap parses as a timestamp."""
        bound, time_format = self._get_bound(name)
        text = to_parameter(self._scope.translate_field(bound, "datetime"))
        limits = {
            extremum: to_parameter(self._scope.translate_field(bound, field_name))
            for field_name, extremum in (("min_datetime", "max"), ("max_datetime", "min"))
            if bound.get_value(field_name)
        }
        is_now = _CURRENT_TIME_PATTERN.fullmatch(text.source)
        if not limits and (is_now or _ISO_FORMAT_PATTERN.fullmatch(time_format)):
            return text if _is_detected_format(time_format) or name == "end_datetime" else parse_time(text, time_format)

        time = parse_time(text, time_format)
        for extremum, limit in limits.items():
            times = build_list([time, parse_time(limit, time_format)])
            if limit.is_nullable:
                times = apply_filter(times, "select", value_type=ValueType.LIST)
            time = apply_filter(times, extremum, value_type=ValueType.DATETIME)
        return time

    def _convert_windows(self, request_settings: CommentedConfig, other_settings: CommentedConfig) -> CommentedConfig:
        """Airbyte ends each window one `cursor_granularity` before the next."""
        record_settings = [other_settings.get("columns"), other_settings.get("transforms")]
        has_bounds_in_records = uses_variable(record_settings, "since", "until")
        if not uses_variable(request_settings, "since"):
            if uses_variable(request_settings, "until") or has_bounds_in_records:
                self._cursor.reject("a `step` is supported only if the request sends the start of each window")
            return {}
        window = self._convert_duration("step", allows_months=True)
        if not window:
            return {}
        if window.endswith("mo") and has_bounds_in_records:
            self._cursor.reject("the records contain the bounds of monthly windows, which are calendar months here")

        granularity = self._scope.evaluate_duration(self._cursor, "cursor_granularity")
        gap_seconds = granularity.seconds if granularity else 0
        if granularity and granularity.months:  # A calendar window starts on the first, so this is the month before.
            gap_seconds = _SECONDS_PER_DAY
        if gap_seconds or not uses_variable(request_settings, "until"):
            return {"window": window, "gap": format_duration(gap_seconds)}
        return {"window": window}

    def _convert_duration(self, name: str, *, allows_months: bool) -> Any:
        """Convert an ISO 8601 duration. One such as `P{{ config.days }}D` stays a template."""
        match self._scope.translate_field(self._cursor, name, "").parts:
            case [prefix, amount, suffix] if unit := _UNITS_BY_AFFIXES.get((prefix.value, suffix.value)):
                return format_setting(concatenate([amount, build_constant(unit)]))
        duration = self._scope.evaluate_duration(self._cursor, name)
        if duration is None or not any(duration):
            return None
        if duration.months and allows_months:
            if duration.seconds:
                self._cursor.reject(f"a `{name}` of both months and days is not supported")
            return f"{duration.months}mo"
        return format_duration(duration.months * _MAX_MONTH_SECONDS + duration.seconds)


def convert_cursor(stream: Component, scope: Scope) -> Cursor:
    """Return the cursor of `stream`."""
    cursor = stream.find_child("incremental_sync")
    if cursor is None:
        return Cursor()
    cursor.require_type("DatetimeBasedCursor", "IncrementingCountCursor")
    return _DatetimeCursor(cursor, scope) if cursor.type == "DatetimeBasedCursor" else _CountCursor(cursor, scope)


def _get_cursor_field(cursor: Component, scope: Scope) -> str:
    name = scope.evaluate_name(cursor, cursor.get_text("cursor_field"))
    if "." in name:
        cursor.reject("a `cursor_field` that contains a dot is not supported")
    return name


def _get_truncation_format(time_format: str) -> str | None:
    """Return the ISO 8601 format with the resolution of `time_format`, or None if that is a second or finer."""
    for pattern, truncation_format in _TRUNCATION_FORMATS_BY_PATTERN.items():
        if re.search(pattern, time_format):
            return truncation_format
    return None


def _is_detected_format(time_format: str) -> bool:
    return time_format in _EPOCH_FORMATS or _ISO_FORMAT_PATTERN.fullmatch(time_format) is not None


def _to_milliseconds(value: Expression, time_format: str) -> Expression:
    is_parsed_by_filter = time_format in ("%s", "%ms") or _ISO_FORMAT_PATTERN.fullmatch(time_format)
    time = value if is_parsed_by_filter else parse_time(value, time_format)
    return apply_filter(time, "epoch_ms", value_type=ValueType.NUMBER)
