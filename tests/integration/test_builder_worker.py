"""The builder's worker process, without a browser."""

import subprocess
import sys
import threading

import msgspec
import pytest

from rest_builder.worker.messages import PreviewJob

ORDER = {"id": 1, "ssn": "dropped-1", "buyer": {"ssn": "kept-1"}, "lines": [{"cost": "dropped-2", "sku": "kept-2"}]}
LINES_TABLE = {"name": "lines", "parent": "orders", "explode": "lines"}


def start_preview(cli, api, streams):
    """Start a preview of the last of `streams`."""
    config_path = cli.write_file("tap.json", {"base_url": api.url, "streams": streams})
    job = PreviewJob(config_path=config_path, stream_name=streams[-1]["name"], cache_directory="cache", use_cache=False)
    command = [sys.executable, "-m", "rest_builder.worker"]
    process = subprocess.Popen(command, cwd=cli.directory, env=cli.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    cli.processes.append(process)
    process.stdin.write(msgspec.json.encode(job) + b"\n")
    process.stdin.flush()
    return process


@pytest.mark.parametrize(
    ("settings", "child_streams", "expected_text"),
    [
        ({"drop_columns": ["ssn", "lines[*].cost"]}, [], "kept-1"),
        ({"drop_columns": ["ssn", "cost"], "explode": "lines"}, [], "kept-2"),
        ({"drop_columns": ["ssn"]}, [LINES_TABLE | {"drop_columns": ["cost"]}], "kept-2"),
        ({"drop_columns": ["ssn", "lines"], "transforms": [{"drop": "buyer"}]}, [], "hidden because"),
    ],
)
def test_preview_omits_dropped_fields_and_unused_credentials(cli, settings, child_streams, expected_text):
    cli.write_file(".env", "OTHER_TOKEN=unused-secret\n")
    api = cli.start_server(lambda request: {"data": [ORDER], "echo": "unused-secret"})
    stream = {"name": "orders", "path": "/orders", "primary_keys": ["id"], **settings}
    with start_preview(cli, api, [stream, *child_streams]) as process:
        output = process.stdout.read().decode()

    result = msgspec.json.decode(output)
    assert result["error"] == ""
    assert expected_text in str(result["nodes"])
    assert "dropped-" not in output
    assert "unused-secret" not in output


def test_worker_exits_when_the_builder_has_exited(cli):
    is_released = threading.Event()
    api = cli.start_server(lambda request: is_released.wait(120))
    with start_preview(cli, api, [{"name": "slow", "path": "/slow"}]) as process:
        cli.wait_until(lambda: api.requests)
        process.stdin.close()
        assert process.stdout.read() == b""
    is_released.set()
