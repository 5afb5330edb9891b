"""Compare `detect_deletes` with a plain read, at two sizes: `python -m benchmarks.deletes [RECORD_COUNT …]`."""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.measurement import KIB_PER_MIB, build_environment
from benchmarks.plugins import Config, build_config, prepare_command
from benchmarks.scale import ResourceUsage, count_record_messages
from benchmarks.streaming_server import StreamingServer
from benchmarks.workloads import Workload, WorkloadType

DEFAULT_RECORD_COUNTS = (100_000, 1_000_000)
PAGE_SIZE = 1000
DELETED_PERCENT = 1
STREAMS: dict[str, Config] = {"full table": {"replication_key": None, "params": {}}, "incremental": {}}


def measure_read(workload: Workload, config: Config, directory: Path, expected_count: int) -> ResourceUsage:
    """Run the tap once without state, and exit unless it emits `expected_count` records and tombstones."""
    process = subprocess.Popen(
        prepare_command(workload, config, directory),
        cwd=directory,
        env=build_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    assert process.stdout is not None
    record_count = count_record_messages(process.stdout, read_delay_seconds=0)
    _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status or record_count != expected_count:
        sys.exit(f"The tap emitted {record_count:,} of {expected_count:,} records, with wait status {wait_status}.")
    return ResourceUsage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / KIB_PER_MIB)


def measure_stream(stream: Config, record_count: int) -> list[ResourceUsage]:
    """Measure a plain read, and then three runs with `detect_deletes`: the first, a repeat, and one with deletes.

    The server's cursor is an offset, so the last run includes the second read that confirms the missing keys.
    """
    workload = Workload(WorkloadType.CURSOR, record_count=record_count, page_size=PAGE_SIZE)
    server = StreamingServer(workload)
    config = build_config(workload, server.url)
    config["streams"][0] |= stream
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        usages = [measure_read(workload, config, directory, record_count)]
        config["sync_store"] = "sync.db"
        config["streams"][0]["detect_deletes"] = True
        usages.append(measure_read(workload, config, directory, record_count))
        usages.append(measure_read(workload, config, directory, record_count))
        server.workload = replace(workload, record_count=record_count * (100 - DELETED_PERCENT) // 100)
        usages.append(measure_read(workload, config, directory, record_count))
    server.shutdown()
    return usages


def main() -> None:
    """Print a Markdown table of CPU time and peak memory."""
    print(f"| Stream | Records | Plain read | First run | Repeat | {DELETED_PERCENT}% deleted, read twice |")
    print("|---|---|---|---|---|---|")
    for name, stream in STREAMS.items():
        for record_count in map(int, sys.argv[1:] or DEFAULT_RECORD_COUNTS):
            usages = measure_stream(stream, record_count)
            cells = [f"{usage.cpu_seconds:.1f} s, {usage.peak_memory_mib:.0f} MiB" for usage in usages]
            print(f"| {name} | {record_count:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
