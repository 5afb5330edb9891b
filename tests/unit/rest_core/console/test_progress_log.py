"""The periodic progress messages and metrics."""

import json
import logging
import threading
from collections import Counter

from singer_sdk.logging import StructuredFormatter

from rest_core.console.progress_log import log_progress
from rest_core.http.metrics import ClientMetrics
from rest_core.monitoring.statistics import RunStatistics


def test_periodic_counters_add_up_to_the_totals(caplog):
    caplog.set_level(logging.INFO)
    statistics = RunStatistics(Counter(), ClientMetrics())
    has_two_samples = threading.Event()

    def advance_counts():
        if not has_two_samples.is_set():
            statistics.request_counts["users"] += 1
            statistics.request_metrics["users"].record_response(0.25)
        if statistics.request_count == 2:
            has_two_samples.set()
        return {"users": {"records": 1000 * statistics.request_count, "failed": 3}}

    with log_progress(statistics, advance_counts, logging.getLogger("tap-rest"), interval_seconds=0.001):
        has_two_samples.wait()

    # Meltano reads `metric_info` from this format.
    log_lines = [json.loads(StructuredFormatter().format(record)) for record in caplog.records]
    points = [line["metric_info"] for line in log_lines if "metric_info" in line]
    assert sum(point["value"] for point in points if point["metric"] == "record_count") == 2000
    assert sum(point["value"] for point in points if point["metric"] == "http_request_count") == 2
    assert [point["value"] for point in points if point["metric"] == "http_request_duration"] == [0.25, 0.25]
    assert [point["tags"]["status"] for point in points if point["metric"] == "sync_duration"] == ["succeeded"]
    assert caplog.messages[0].startswith("Progress: 1,000 records, 1 request")
    assert caplog.messages[1] == "users: 1,000 records, 3 failed, 1 request so far"
    assert caplog.messages[-1].startswith("Total: 2,000 records, 2 requests")
