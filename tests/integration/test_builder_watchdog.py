"""A builder that is killed leaves no running command and no temporary directory."""

import socket
import subprocess
import sys
from pathlib import Path

PARENT_SCRIPT = """
import asyncio
from rest_builder.processes.children import start_module
from rest_builder.processes.watchdog import create_watched_directory

async def run_tap():
    async with start_module("tap_rest", "--config", "tap.json"):
        await asyncio.Event().wait()

with create_watched_directory() as directory:
    print(directory, flush=True)
    asyncio.run(run_tap())
"""


def test_killed_builder_stops_its_commands_and_deletes_its_directory(cli):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        base_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        cli.write_file("tap.json", {"base_url": base_url, "streams": [{"path": "/slow"}]})
        command = [sys.executable, "-c", PARENT_SCRIPT]
        with subprocess.Popen(command, cwd=cli.directory, env=cli.env, stdout=subprocess.PIPE, text=True) as parent:
            try:
                temporary_directory = Path(parent.stdout.readline().strip())
                connection, _ = listener.accept()
                assert temporary_directory.is_dir()
            finally:
                parent.kill()

    # The request never gets a response, so its connection ends only when the tap exits.
    connection.settimeout(60)
    with connection, connection.makefile("rb") as reader:
        reader.read()
    cli.wait_until(lambda: not temporary_directory.exists())
