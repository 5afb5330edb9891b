"""`summary_file` and the closing summary, through the commands."""

import json
import signal
import threading

import pytest

from tests.support.handlers import serve_body, serve_by_path, serve_offset_pages, serve_sequence
from tests.support.messages import build_messages, build_records
from tests.support.server import MockResponse

SUMMARY = {"summary_file": "reports/summary.json"}


def read_summary(cli):
    return json.loads((cli.directory / SUMMARY["summary_file"]).read_text())


def test_tap_reports_a_rate_limit(cli):
    throttled = MockResponse({}, 429, headers={"Retry-After": "1"})
    server = cli.start_server(serve_sequence(throttled, build_records(0, 3)))

    result = cli.run_tap(server, {}, "--export", "out", **SUMMARY).assert_success()

    summary = read_summary(cli)
    items = summary["streams"]["items"]
    assert summary["status"] == "succeeded"
    assert [items["records"], items["requests"], items["retries"]] == [3, 2, 1]
    assert items["rate_limit_seconds"] > items["backoff_seconds"] == 0
    assert 0 < items["latency_seconds"]["p50"] <= items["latency_seconds"]["max"]
    assert "Total: 3 records, 2 requests" in result.stderr
    assert "Bottleneck: " in result.stderr
    assert [path.name for path in (cli.directory / "reports").iterdir()] == ["summary.json"]


def test_failed_stream_has_a_masked_error(cli):
    server = cli.start_server(serve_by_path({"/items": build_records(0, 3)}))
    streams = [{"path": "/items"}, {"path": "/missing/{{ secrets.key }}"}]

    cli.run_tap(server, streams, secrets={"key": "s3cr3t-value"}, **SUMMARY)

    summary = read_summary(cli)
    assert summary["status"] == "failed"
    assert summary["streams"]["items"]["error"] is None
    assert "404" in summary["streams"]["missing"]["error"]
    assert "s3cr3t" not in json.dumps(summary)


def test_target_reports_each_outcome(cli):
    server = cli.start_server(lambda request: MockResponse({}, 422 if request.json["id"] == 1 else 200))

    cli.run_target(server, {}, build_messages(build_records(0, 3)), on_error="ignore", **SUMMARY).assert_success()

    items = read_summary(cli)["streams"]["items"]
    expected = {"records": 3, "sent": 2, "unchanged": 0, "skipped": 0, "rejected": 1, "unknown": 0, "requests": 3}
    assert {name: items[name] for name in expected} == expected


def test_signal_replaces_the_running_status(cli):
    release_response = threading.Event()
    server = cli.start_server(lambda request: release_response.wait() and [])
    process = cli.start_plugin("tap-rest", server, {}, **SUMMARY)
    cli.wait_until(lambda: server.requests)
    assert read_summary(cli)["status"] == "running"

    process.send_signal(signal.SIGTERM)
    cli.wait_for_exit(process)
    release_response.set()

    summary = read_summary(cli)
    assert summary["status"] == "interrupted"
    assert summary["streams"]["items"]["api_seconds"] > 0


def test_forced_exit_with_blocked_output_reports_the_pipe(cli):
    records = [{"id": index, "text": "x" * 1000} for index in range(200)]
    server = cli.start_server(serve_offset_pages(records, page_size=200))
    process = cli.start_plugin("tap-rest", server, {}, **SUMMARY)
    process.stdout.read(1)

    process.send_signal(signal.SIGTERM)
    process.wait()

    summary = read_summary(cli)
    assert summary["status"] == "interrupted"
    assert summary["streams"]["items"]["pipe_seconds"] > 0


@pytest.mark.parametrize("path", [pytest.param(".", id="directory"), pytest.param("tap-rest.json/a", id="below-file")])
def test_unwritable_path_fails_before_any_request(cli, path):
    server = cli.start_server(serve_body([]))

    result = cli.run_tap(server, {}, summary_file=path)

    assert result.exit_code == 2
    assert "summary_file: cannot write" in result.stderr
    assert server.requests == []


def test_invalid_config_is_reported(cli):
    cli.run_tap(cli.start_server(serve_body([])), {"no_such_setting": 1}, **SUMMARY)

    assert "no_such_setting" in read_summary(cli)["error"]


def test_discovery_writes_no_summary(cli):
    cli.run_tap(cli.start_server(serve_body(build_records(0, 1))), {}, "--discover", **SUMMARY)

    assert not (cli.directory / "reports").exists()
