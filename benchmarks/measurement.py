"""Measures the wall-clock time and peak memory of a process, including its start-up."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

DEFAULT_RUN_COUNT = int(os.environ.get("BENCHMARK_RUNS", "3"))
KIB_PER_MIB = 1024
STDERR_EXCERPT_LENGTH = 2000
STDOUT_FILE_NAME = "stdout"
STDERR_FILE_NAME = "stderr"
PEAK_MEMORY_FILE_NAME = "peak_memory_kib"

# Linux includes the forking parent's memory in a child's peak, so a small launcher process starts the command.
LAUNCHER_SOURCE = f"""
import resource, subprocess, sys
exit_code = subprocess.call(sys.argv[1:])
with open({PEAK_MEMORY_FILE_NAME!r}, "w") as file:
    file.write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
sys.exit(exit_code)
"""


@dataclass(frozen=True)
class Measurement:
    """The duration and peak resident memory of a run."""

    seconds: float
    peak_memory_mib: float


def build_environment() -> dict[str, str]:
    """Return the environment of a measured process, with telemetry disabled."""
    environment = os.environ | {
        "RUNTIME__DLTHUB_TELEMETRY": "false",
        "MELTANO_SEND_ANONYMOUS_USAGE_STATS": "false",
        "MELTANO_CLI_DISABLE_VERSION_CHECK": "true",
    }
    # Unbuffered output and uncached bytecode would add costs that a normal installation does not have.
    environment.pop("PYTHONUNBUFFERED", None)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return environment


def measure_command(command: list[str], directory: Path, stdin_path: Path) -> Measurement:
    """Run `command` once in `directory`, and leave its output there in `STDOUT_FILE_NAME`.

    Raises:
        SystemExit: If the command fails.
    """
    launcher_command = [sys.executable, "-S", "-c", LAUNCHER_SOURCE, *command]
    environment = build_environment()
    stderr_path = directory / STDERR_FILE_NAME
    with (
        stdin_path.open("rb") as stdin,
        (directory / STDOUT_FILE_NAME).open("wb") as stdout,
        stderr_path.open("wb") as stderr,
    ):
        start_time = time.perf_counter()
        exit_code = subprocess.call(
            launcher_command, cwd=directory, env=environment, stdin=stdin, stdout=stdout, stderr=stderr
        )
        elapsed_seconds = time.perf_counter() - start_time

    if exit_code:
        stderr_excerpt = stderr_path.read_text()[-STDERR_EXCERPT_LENGTH:]
        sys.exit(f"{stderr_excerpt}\nCommand {command} exited with code {exit_code}.")
    peak_memory_kib = int((directory / PEAK_MEMORY_FILE_NAME).read_text())
    return Measurement(elapsed_seconds, peak_memory_kib / KIB_PER_MIB)


def aggregate_measurements(measurements: list[Measurement]) -> Measurement:
    """Return the median duration and the maximum peak memory of repeated runs."""
    return Measurement(
        seconds=statistics.median(measurement.seconds for measurement in measurements),
        peak_memory_mib=max(measurement.peak_memory_mib for measurement in measurements),
    )
