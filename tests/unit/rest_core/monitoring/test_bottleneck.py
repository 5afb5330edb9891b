"""Which of several overlapping activities limited a run of 10 seconds."""

import pytest

from rest_core.monitoring.bottleneck import Bottleneck, find_bottleneck


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        pytest.param({"api": 9, "cpu": 1}, "api", id="slow-api"),
        pytest.param({"api": 10, "pipe": 7}, "pipe", id="prefetch-while-blocked"),
        pytest.param({"api": 9, "rate_limit": 8}, "rate_limit", id="requests-between-waits"),
        pytest.param({"api": 10, "cpu": 9}, "cpu", id="prefetch-while-busy"),
        pytest.param({"api": 3, "backoff": 4, "pipe": 2}, "backoff", id="no-majority"),
    ],
)
def test_bottleneck(seconds, expected):
    assert find_bottleneck(dict.fromkeys(Bottleneck, 0) | seconds, 10) == expected
