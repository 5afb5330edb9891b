"""Measure what `sync_store` costs the target: `python -m benchmarks.reverse_etl [RECORD_COUNT]`."""

import resource
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.measurement import DEFAULT_RUN_COUNT, Measurement, aggregate_measurements, measure_command
from benchmarks.plugins import Config, build_config, prepare_command
from benchmarks.record_shapes import build_order
from benchmarks.serialization import write_singer_input
from benchmarks.server import PrerenderedServer
from benchmarks.workloads import WORKLOADS, Workload

DEFAULT_RECORD_COUNT = 1_000_000
CHANGE_COUNT = 100
MAX_SNAPSHOT_CPU_RATIO = 3.0
MAX_SNAPSHOT_MEMORY_MIB = 150
MAX_POST_EACH_RATIO = 1.15


def measure_target(workload: Workload, config: Config, directory: Path) -> tuple[Measurement, float]:
    """Run the target on the file `stdin` in `directory`, and return its measurement and its CPU seconds."""
    command = prepare_command(workload, config, directory)
    start_seconds = get_child_cpu_seconds()
    measurement = measure_command(command, directory, directory / "stdin")
    return measurement, get_child_cpu_seconds() - start_seconds


def get_child_cpu_seconds() -> float:
    """Return the user and system time of all child processes that have exited."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_snapshot(record_count: int, directory: Path) -> bool:
    """Compare a snapshot that has few changes with skipping every record. Return whether it is within the limits."""
    workload = replace(WORKLOADS["post-batch"], record_count=record_count)
    server = PrerenderedServer(workload, build_order)
    config = build_config(workload, server.url) | {"sync_store": "snapshot.db"}
    write_singer_input(directory / "stdin", workload, build_order)
    first_run, first_seconds = measure_target(workload, config, directory)
    print(f"first load          {first_seconds:6.2f} s CPU {first_run.peak_memory_mib:5.0f} MiB", flush=True)

    def build_changed_order(record_id: int, rng: Random) -> dict[str, Any]:
        order = build_order(record_id, rng)
        if record_id % (record_count // CHANGE_COUNT) == 0:
            order["email"] = "changed@example.com"
        return order

    write_singer_input(directory / "stdin", workload, build_changed_order)
    server.posted_bodies.clear()
    snapshot_run, snapshot_seconds = measure_target(workload, config, directory)
    sent_count = sum(body.count(b'"email"') for body in server.posted_bodies)
    if sent_count != CHANGE_COUNT:
        sys.exit(f"The snapshot sent {sent_count} records; expected {CHANGE_COUNT}.")

    skip_config = {"base_url": server.url, "streams": [{"name": "orders", "skip": True}]}
    skip_run, skip_seconds = measure_target(workload, skip_config, directory)
    server.close()
    ratio = snapshot_seconds / skip_seconds
    print(f"all skipped         {skip_seconds:6.2f} s CPU {skip_run.peak_memory_mib:5.0f} MiB")
    print(f"few changes         {snapshot_seconds:6.2f} s CPU {snapshot_run.peak_memory_mib:5.0f} MiB {ratio:.2f}×")
    return ratio <= MAX_SNAPSHOT_CPU_RATIO and snapshot_run.peak_memory_mib < MAX_SNAPSHOT_MEMORY_MIB


def measure_post_each(directory: Path) -> bool:
    """Compare the duration of `post-each` with a new store and with none. Return whether it is within the limit."""
    workload = WORKLOADS["post-each"]
    server = PrerenderedServer(workload, build_order)
    config = build_config(workload, server.url)
    write_singer_input(directory / "stdin", workload, build_order)
    plain_runs = []
    store_runs = []
    for run_number in range(DEFAULT_RUN_COUNT):
        plain_runs.append(measure_target(workload, config, directory)[0])
        store_runs.append(measure_target(workload, config | {"sync_store": f"each-{run_number}.db"}, directory)[0])
    server.close()
    plain_seconds = aggregate_measurements(plain_runs).seconds
    store_seconds = aggregate_measurements(store_runs).seconds
    print(f"post-each           {plain_seconds:6.2f} s")
    print(f"post-each, a store  {store_seconds:6.2f} s {store_seconds / plain_seconds:.2f}×")
    return store_seconds <= plain_seconds * MAX_POST_EACH_RATIO


def main() -> None:
    """Print the measurements, and exit with status 1 if one exceeds its limit."""
    record_count = int(sys.argv[1]) if sys.argv[1:] else DEFAULT_RECORD_COUNT
    with tempfile.TemporaryDirectory() as directory_name:
        results = [measure_snapshot(record_count, Path(directory_name)), measure_post_each(Path(directory_name))]
    if not all(results):
        sys.exit("A measurement exceeds its limit.")


if __name__ == "__main__":
    main()
