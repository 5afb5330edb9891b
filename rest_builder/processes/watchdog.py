"""A process that cleans up after a builder that was killed: it stops the children and deletes the temporary directory.

Its standard input has a line `+PID` for each child that starts, and `-PID` for each that ends. The operating system
closes that pipe however the builder exits.
"""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

# The standard input of the watchdog. It is None outside `create_watched_directory`.
_watchdog_input: IO[bytes] | None = None


@contextmanager
def create_watched_directory() -> Iterator[Path]:
    """Create a private temporary directory, and run the watchdog until the block ends."""
    global _watchdog_input
    with TemporaryDirectory(prefix="rest-builder-") as directory:
        command = [sys.executable, "-P", "-m", __name__, directory]
        # In a new session, the watchdog does not receive the signals for the builder's process group.
        with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True) as watchdog:
            _watchdog_input = watchdog.stdin
            try:
                yield Path(directory)
            finally:
                _watchdog_input = None


@contextmanager
def watch_process(process_id: int) -> Iterator[None]:
    """Make the watchdog send SIGTERM to `process_id` if the builder exits inside the block."""
    _send_line(f"+{process_id}")
    try:
        yield
    finally:
        _send_line(f"-{process_id}")  # The operating system can reuse the ID.


def _send_line(line: str) -> None:
    if _watchdog_input:
        with suppress(OSError):  # The builder works without a watchdog.
            _watchdog_input.write(f"{line}\n".encode())


def main() -> None:
    """Wait for the end of standard input, then clean up."""
    process_ids = set()
    for line in sys.stdin:
        process_id = int(line[1:])
        if line.startswith("+"):
            process_ids.add(process_id)
        else:
            process_ids.discard(process_id)
    for process_id in process_ids:
        with suppress(OSError):
            os.kill(process_id, signal.SIGTERM)
    shutil.rmtree(sys.argv[1], ignore_errors=True)


if __name__ == "__main__":
    main()
