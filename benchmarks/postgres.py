"""A disposable PostgreSQL server, from Debian's postgresql package."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def run_postgres() -> Iterator[int]:
    """Start a server in which the user `postgres` needs no password, and yield its loopback port."""
    bin_directories = [path.parent for path in Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    if not bin_directories:
        raise SystemExit("PostgreSQL is not installed. Install Debian's postgresql package.")
    bin_directory = max(bin_directories, key=lambda directory: float(directory.parent.name))
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL does not run as root.
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]

    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(name: str, *args: str) -> None:
            command = [bin_directory / name, "-D", "data", *args]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        server_options = f"-h 127.0.0.1 -p {port} -k {directory} -c fsync=off -c timezone=UTC"
        run_program("pg_ctl", "--wait", "--log", "log", "-o", server_options, "start")
        try:
            yield port
        finally:
            run_program("pg_ctl", "--wait", "--mode=immediate", "stop")
