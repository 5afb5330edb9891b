"""Latency percentiles and request metrics."""

import math
import random

import pytest

from rest_core.http.metrics import ClientMetrics, LatencyHistogram


@pytest.mark.parametrize("seed", range(5))
def test_percentiles_match_the_sorted_latencies(seed):
    generator = random.Random(seed)
    latencies = sorted(generator.lognormvariate(-2, 1.5) for _ in range(generator.randint(1, 2000)))
    histogram = LatencyHistogram()
    for latency in latencies:
        histogram.add_latency(latency)

    for percent in (50, 90, 99, 100):
        expected = latencies[math.ceil(len(latencies) * percent / 100) - 1]
        assert histogram.compute_percentile(percent) == pytest.approx(expected, rel=0.021, abs=2e-5)


def test_empty_histogram_has_no_percentile():
    assert LatencyHistogram().compute_percentile(50) is None


def test_total_includes_every_endpoint():
    metrics = ClientMetrics()

    metrics["users"].record_response(0)
    metrics["orders"].record_response(2)
    metrics["orders"].record_retry()

    assert metrics.total.latencies.count == 2
    assert metrics.total.retry_count == 1
    assert metrics["users"].latencies.max_seconds == 0
