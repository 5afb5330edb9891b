"""Decides what limited the speed of a run."""

from collections.abc import Mapping
from enum import StrEnum


class Bottleneck(StrEnum):
    """What a run can spend its time on, in order of precedence.

    The activities overlap. Requests stay in flight while the output is blocked, while other requests wait for a rate
    limit and while the process is busy, so the API is the cause only if none of those is.
    """

    PIPE = "pipe"
    RATE_LIMIT = "rate_limit"
    BACKOFF = "backoff"
    CPU = "cpu"
    API = "api"


def find_bottleneck(seconds_by_activity: Mapping[Bottleneck, float], duration_seconds: float) -> Bottleneck:
    """Return the first activity that took at least half of `duration_seconds`, or else the longest one."""
    for activity in Bottleneck:
        if seconds_by_activity[activity] >= duration_seconds / 2:
            return activity
    return max(Bottleneck, key=seconds_by_activity.__getitem__)
