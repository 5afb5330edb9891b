"""Compare the Python API with the commands, on a small and a large input.

    python -m benchmarks.python_api [--records 200000] [--runs 3]

Each time includes the start of the process. A run is valid only if it transfers every record.
"""

import argparse
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks.measurement import DEFAULT_RUN_COUNT, Measurement, aggregate_measurements, measure_command
from benchmarks.plugins import CONFIG_FILE_NAME, build_config, prepare_command
from benchmarks.record_shapes import DEFAULT_SHAPE, RECORD_SHAPES
from benchmarks.serialization import write_singer_input
from benchmarks.server import PrerenderedServer
from benchmarks.workloads import WORKLOADS

SMALL_RECORD_COUNT = 100
DEFAULT_RECORD_COUNT = 200_000

# Each script takes the config file and the expected number of records as arguments.
ITER_RECORDS_SCRIPT = """
import sys
from tap_rest import RestTap
with RestTap(config=sys.argv[1]) as tap:
    assert sum(1 for _ in tap.iter_records("orders")) == int(sys.argv[2])
"""
ITER_BATCHES_SCRIPT = """
import sys
from tap_rest import RestTap
with RestTap(config=sys.argv[1]) as tap:
    assert sum(batch.num_rows for batch in tap.iter_batches("orders")) == int(sys.argv[2])
"""
WRITE_RECORDS_SCRIPT = """
import sys
import msgspec
from target_rest import RestTarget
messages = map(msgspec.json.decode, sys.stdin.buffer)
records = (message["record"] for message in messages if message["type"] == "RECORD")
with RestTarget(config=sys.argv[1]) as target:
    assert target.write_records("orders", records, primary_keys=["id"]).sent == int(sys.argv[2])
"""


class ApiCase(NamedTuple):
    """A script, and the options with which a command does the same work."""

    workload_name: str
    script: str
    command_options: tuple[str, ...] = ()


API_CASES = {
    "iter_records": ApiCase("bulk", ITER_RECORDS_SCRIPT),
    "iter_batches": ApiCase("bulk", ITER_BATCHES_SCRIPT, ("--export", "out")),
    "write_records": ApiCase("post-batch", WRITE_RECORDS_SCRIPT),
}


def measure_case(case: ApiCase, record_count: int, run_count: int) -> tuple[Measurement, Measurement]:
    """Return the measurements of the script and of the command, from alternating runs."""
    workload = replace(WORKLOADS[case.workload_name], record_count=record_count)
    build_record = RECORD_SHAPES[DEFAULT_SHAPE]
    script_command = [sys.executable, "-c", case.script, CONFIG_FILE_NAME, str(record_count)]
    script_runs = []
    command_runs = []
    with closing(PrerenderedServer(workload, build_record)) as server, tempfile.NamedTemporaryFile() as stdin_file:
        stdin_path = Path(stdin_file.name)
        write_singer_input(stdin_path, workload, build_record)
        for _ in range(run_count):
            with tempfile.TemporaryDirectory() as directory_name:
                directory = Path(directory_name)
                command = prepare_command(workload, build_config(workload, server.url), directory)
                script_runs.append(measure_command(script_command, directory, stdin_path))
                command_runs.append(measure_command([*command, *case.command_options], directory, stdin_path))
            server.posted_bodies.clear()
    return aggregate_measurements(script_runs), aggregate_measurements(command_runs)


def main() -> None:
    """Print one line for each method and input size."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--records", type=int, default=DEFAULT_RECORD_COUNT, help="records in the large input")
    parser.add_argument("--runs", type=int, default=DEFAULT_RUN_COUNT, help="runs of each script and command")
    arguments = parser.parse_args()

    for name, case in API_CASES.items():
        for record_count in (SMALL_RECORD_COUNT, arguments.records):
            script, command = measure_case(case, record_count, arguments.runs)
            print(
                f"{name:14} {record_count:9,} records {script.seconds:6.2f} s {script.peak_memory_mib:5.0f} MiB"
                f"   command {command.seconds:6.2f} s {command.peak_memory_mib:5.0f} MiB",
                flush=True,
            )


if __name__ == "__main__":
    main()
