"""Halves a time window at a time that the stream's request can represent."""

from collections import Counter
from copy import replace
from datetime import UTC, datetime
from typing import Any

from tap_rest.state.key_formatter import DATE_ONLY_PATTERN, ReplicationKeyFormatter
from tap_rest.state.windows import DEFAULT_FORMAT_EXAMPLE, TimeWindow, WindowBoundary

# Formatting rounds down. In a window of two unequal days or months, the middle can round down to the start.
_SPLIT_FRACTIONS = (0.5, 0.75)


def halve_window(window: TimeWindow, formatter: ReplicationKeyFormatter) -> tuple[TimeWindow, TimeWindow] | None:
    """Return the earlier and the later half, or None if no representable time is strictly inside `window`.

    The halves keep the outer boundaries of `window`, including the records that its `overlap_range` has registered.
    """
    midpoint = _find_midpoint(window, formatter)
    if midpoint is None:
        return None
    boundary = WindowBoundary(Counter(), Counter())
    half = replace(window, overlap_range=None, is_half=True)
    earlier_half = replace(half, until=midpoint, upper_bound=midpoint, upper_boundary=boundary)
    later_half = replace(half, since=midpoint, lower_boundary=boundary.create_opposite_side())
    return earlier_half, later_half


def _find_midpoint(window: TimeWindow, formatter: ReplicationKeyFormatter) -> Any:
    start = _to_requested_time(window.since, formatter)
    end = _to_requested_time(window.until, formatter)
    requested_bounds = (formatter.format_for_request(window.since), formatter.format_for_request(window.until))

    format_examples = [window.since]
    if DATE_ONLY_PATTERN.fullmatch(str(window.since)):
        format_examples.append(DEFAULT_FORMAT_EXAMPLE)  # Only `incremental.format` limits a request to dates.

    for format_example in format_examples:
        for fraction in _SPLIT_FRACTIONS:
            timestamp = start + (end - start) * fraction
            midpoint = formatter.truncate_to_resolution(formatter.format_like(format_example, timestamp))
            is_inside = start < _to_requested_time(midpoint, formatter) < end
            if is_inside and formatter.format_for_request(midpoint) not in requested_bounds:
                return midpoint
    return None


def _to_requested_time(value: Any, formatter: ReplicationKeyFormatter) -> datetime:
    """Return the time that the API receives for a bound of a window, in UTC."""
    timestamp = formatter.to_timestamp(formatter.truncate_to_resolution(value))
    assert timestamp  # `iter_time_windows` accepts only times.
    return timestamp.astimezone(UTC)
