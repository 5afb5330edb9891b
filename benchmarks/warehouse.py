"""Compare whole pipelines, from one loopback API into DuckDB and PostgreSQL, with dlt's.

    python -m benchmarks.warehouse [--records 200000] [--only WORD]

A run is valid only if the table has every record.
"""

import argparse
import json
import os
import shlex
import statistics
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks.measurement import DEFAULT_RUN_COUNT, STDOUT_FILE_NAME, measure_command
from benchmarks.peer_registry import SCRIPTS_DIRECTORY, install_environment
from benchmarks.plugins import build_config, prepare_command
from benchmarks.postgres import run_postgres
from benchmarks.record_shapes import DEFAULT_SHAPE, RECORD_SHAPES
from benchmarks.server import PrerenderedServer
from benchmarks.workloads import WORKLOADS

DEFAULT_RECORD_COUNT = 200_000
TABLE_HEADINGS = ["Pipeline", "Time", "Peer", "Peer time", "Speedup"]

_COUNT_ROWS = ' >/dev/null && psql {postgres} -Atc "select count(*) from loaded.orders"'
# Each shell command prints the row count of its table last.
COMMANDS = {
    "duckdb-dlt-parquet": "{dlt} w.duckdb parquet",
    "duckdb-ours-parquet": "{tap} --export out && {loader} w.duckdb",
    "postgres-dlt-default": "{dlt} {postgres} default",
    "postgres-dlt-csv": "{dlt} {postgres} csv",
    "postgres-ours-parquet": "{tap} --export out && {loader} {postgres}",
    "postgres-ours-batch": "{tap} --config batch.json | {target} --config copy.json" + _COUNT_ROWS,
    "postgres-ours-records": "{tap} | {target}" + _COUNT_ROWS,
}


class Pairing(NamedTuple):
    """A pipeline with singer-rest and the dlt pipeline that it is compared with. The names are keys of `COMMANDS`."""

    label: str
    name: str
    peer_label: str
    peer_name: str


PAIRINGS = [
    Pairing("`--export`, then into DuckDB", "duckdb-ours-parquet", "dlt, Parquet", "duckdb-dlt-parquet"),
    Pairing("`--export`, then into PostgreSQL by ADBC", "postgres-ours-parquet", "dlt, CSV", "postgres-dlt-csv"),
    Pairing("BATCH files into target-postgres", "postgres-ours-batch", "dlt, CSV", "postgres-dlt-csv"),
    Pairing("RECORD messages into target-postgres", "postgres-ours-records", "dlt, default", "postgres-dlt-default"),
]


def prepare_programs(server: PrerenderedServer, port: int, directory: Path) -> dict[str, str]:
    """Install the tools, write their configs into `directory`, and return the placeholders of `COMMANDS`."""
    database = {"host": "127.0.0.1", "port": port, "user": "postgres", "password": "unused", "database": "postgres"}
    configs = {
        "batch.json": {"batch_config": {"storage": {"root": "batches"}}},
        "target.json": database | {"default_target_schema": "loaded"},
        "copy.json": {"use_copy": True},
    }
    for file_name, config in configs.items():
        (directory / file_name).write_text(json.dumps(config))

    dlt_python = install_environment(["dlt[duckdb,postgres,parquet]==1.34.0"], "3.14")
    loader_python = install_environment(["duckdb==2.0.1", "pyarrow==27.0.0", "adbc-driver-postgresql==1.13.0"], "3.15")
    target_python = install_environment(["meltanolabs-target-postgres==0.8.1"], "3.14")
    commands = {
        "tap": prepare_command(server.workload, build_config(server.workload, server.url), directory),
        "dlt": [dlt_python, SCRIPTS_DIRECTORY / "dlt_pipeline.py", server.url],
        "loader": [loader_python, SCRIPTS_DIRECTORY / "parquet_loader.py"],
        "target": [target_python.with_name("target-postgres"), "--config", "target.json"],
        "postgres": [f"postgresql://postgres:unused@127.0.0.1:{port}/postgres"],
    }
    return {name: shlex.join(map(str, command)) for name, command in commands.items()}


def measure_pipeline(name: str, server: PrerenderedServer) -> float:
    """Run one of `COMMANDS` into an empty database, and print and return its duration in seconds."""
    with run_postgres() as port, tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        command = COMMANDS[name].format_map(prepare_programs(server, port, directory))
        measurement = measure_command(["bash", "-o", "pipefail", "-c", command], directory, Path(os.devnull))
        row_count = int((directory / STDOUT_FILE_NAME).read_text().split()[-1])
    if row_count != server.workload.record_count:
        sys.exit(f"{name} loaded {row_count} rows, expected {server.workload.record_count}.")
    print(f"{name:24} {measurement.seconds:7.2f} s", flush=True)
    return measurement.seconds


def compare_pipelines(record_count: int = DEFAULT_RECORD_COUNT, name_filter: str = "") -> list[list[str]]:
    """Measure the pairings whose name contains `name_filter`, and return their cells under `TABLE_HEADINGS`."""
    pairings = [pairing for pairing in PAIRINGS if name_filter in pairing.name]
    names = dict.fromkeys(name for pairing in pairings for name in (pairing.peer_name, pairing.name))
    workload = replace(WORKLOADS["bulk"], record_count=record_count)
    with closing(PrerenderedServer(workload, RECORD_SHAPES[DEFAULT_SHAPE])) as server:
        runs = [{name: measure_pipeline(name, server) for name in names} for _ in range(DEFAULT_RUN_COUNT)]
    seconds = {name: statistics.median(run[name] for run in runs) for name in names}

    rows = []
    for label, name, peer_label, peer_name in pairings:
        speedup = seconds[peer_name] / seconds[name]
        rows.append([label, f"{seconds[name]:.1f} s", peer_label, f"{seconds[peer_name]:.1f} s", f"{speedup:.2f}×"])
    return rows


def main() -> None:
    """Run the comparison that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--records", type=int, default=DEFAULT_RECORD_COUNT)
    parser.add_argument("--only", default="", metavar="WORD", help="only the pipelines with WORD in their name")
    options = parser.parse_args()
    for row in compare_pipelines(options.records, options.only):
        print(" | ".join(row))


if __name__ == "__main__":
    main()
