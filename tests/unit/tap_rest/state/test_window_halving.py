"""Calendar windows, and how a window is halved."""

import random
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from tap_rest.config.stream import StreamConfig
from tap_rest.state.key_formatter import ReplicationKeyFormatter
from tap_rest.state.window_halving import halve_window
from tap_rest.state.windows import iter_time_windows

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def build_windows(since, timezone=None, *, is_sharded=False, **incremental):
    stream = StreamConfig(path="/items", timezone=timezone, incremental=incremental)
    formatter = ReplicationKeyFormatter(stream)
    return formatter, list(iter_time_windows(formatter, stream.incremental, since, since, NOW, is_sharded=is_sharded))


def halve_repeatedly(window, formatter):
    halves = halve_window(window, formatter)
    if halves is None:
        return [window]
    return [leaf for half in halves for leaf in halve_repeatedly(half, formatter)]


@pytest.mark.parametrize(
    ("window", "since", "end", "expected_ends"),
    [
        pytest.param("1mo", "2024-01-31", "2024-03-05", ["2024-02-01", "2024-03-01", "2024-03-05"], id="month-end"),
        pytest.param("3mo", "2024-02-15", "2024-10-01", ["2024-04-01", "2024-07-01", "2024-10-01"], id="quarters"),
        pytest.param("1y", "2024-02-29", "2026-02-01", ["2025-01-01", "2026-01-01", "2026-02-01"], id="leap-day"),
        pytest.param("1y", "9999-01-01", "9999-12-31", ["9999-12-31"], id="last-year"),
    ],
)
def test_calendar_windows_end_on_first_day_of_period(window, since, end, expected_ends):
    _, windows = build_windows(since, window=window, end=end)

    assert [window.until for window in windows] == expected_ends


def test_calendar_windows_end_at_local_midnight_across_daylight_saving():
    _, windows = build_windows("2024-02-29T23:30:00Z", "Europe/Berlin", window="1mo", end="2024-05-10T00:00:00Z")

    assert [window.until for window in windows[:2]] == ["2024-03-31T22:00:00Z", "2024-04-30T22:00:00Z"]


def test_calendar_window_index_does_not_depend_on_bookmark():
    _, all_windows = build_windows("2024-01-01", window="3mo", is_sharded=True)
    _, later_windows = build_windows("2024-08-17", window="3mo", is_sharded=True)

    assert [window.index for window in later_windows] == [window.index for window in all_windows[2:]]


@pytest.mark.parametrize("timezone", ["UTC", "Europe/Berlin", "America/Santiago"])
def test_halving_ends_at_contiguous_single_days(timezone):
    rng = random.Random(1)
    for _ in range(40):
        first_day = datetime(2024, rng.choice([3, 4, 9, 10]), rng.randint(1, 30)).date()
        days = [str(first_day + timedelta(days=index)) for index in range(rng.randint(2, 30))]
        formatter, [window] = build_windows(days[0], timezone, window="60d", end=days[-1], format="%Y-%m-%d")

        leaves = halve_repeatedly(window, formatter)

        ranges = [tuple(map(formatter.format_for_request, (leaf.since, leaf.until))) for leaf in leaves]
        assert ranges == list(pairwise(days))


@pytest.mark.parametrize(
    ("since", "end", "time_format", "expected_count"),
    [
        pytest.param("2024-01-01", "2025-01-01", "%Y-%m", 12, id="months"),
        pytest.param("2024-01-01T00:00:00Z", "2024-01-01T00:00:07Z", None, 7, id="seconds"),
        pytest.param(1704067200, "2024-01-01T00:00:07Z", None, 7, id="epoch-start-date"),
        pytest.param("2024-01-01T00:00:00Z", "2024-01-01T00:00:00.009Z", "epoch_ms", 9, id="milliseconds"),
    ],
)
def test_halving_ends_at_resolution_of_format(since, end, time_format, expected_count):
    formatter, [window] = build_windows(since, window="1y", end=end, format=time_format)

    assert len(halve_repeatedly(window, formatter)) == expected_count


def test_single_day_without_format_is_halved_at_a_time():
    formatter, [window] = build_windows("2024-01-01", window="1d", end="2024-01-02")

    earlier_half, _ = halve_window(window, formatter)

    assert earlier_half.until == "2024-01-01T12:00:00Z"
