"""The timers, on a simulated clock."""

from types import SimpleNamespace

import pytest

from rest_core.helpers import timers
from rest_core.helpers.timers import ActivityTimer, PipeTimer


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=100)
    monkeypatch.setattr(timers, "monotonic", lambda: clock.seconds)
    return clock


def test_overlapping_activities_count_once(clock):
    total = ActivityTimer()
    first = ActivityTimer(total)
    second = ActivityTimer(total)

    with first:
        clock.seconds += 1
        with first, second:
            clock.seconds += 2
    clock.seconds += 50
    with second:
        clock.seconds += 4

    assert [first.seconds, second.seconds, total.seconds] == [3, 6, 7]


def test_unfinished_activity_is_included(clock):
    timer = ActivityTimer()

    with timer:
        clock.seconds += 5
        assert timer.seconds == 5


def test_pipe_wait_before_any_record_belongs_to_the_first_stream(clock):
    timer = PipeTimer()

    for stream_name, seconds in [(None, 1), ("users", 2), ("orders", 4), ("users", 8)]:
        timer.stream_name = stream_name
        with timer:
            clock.seconds += seconds

    assert [timer.get_stream_seconds("users"), timer.get_stream_seconds("orders")] == [11, 4]
