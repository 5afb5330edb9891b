"""The target's memory use: for each stream, under backpressure, and after failed attempts."""

import gc
import io
import os
import re
import socket
import threading
import time
import tracemalloc
from pathlib import Path

import pytest
from urllib3.util import connection

from target_rest import RestTarget, backpressure, globs, reader
from target_rest.pipeline import Pipeline
from tests.support.handlers import serve_body, serve_sequence, serve_with_delay
from tests.support.messages import build_messages, build_records, build_state_messages, serialize_messages, write_stdin
from tests.support.odata_metadata import build_shop_metadata
from tests.support.odata_service import MockODataService, ODataBatchHandler
from tests.support.server import MockResponse

MEBIBYTE = 2**20
WIDE_RECORD = {"id": 1} | {f"column_{index}": "text" for index in range(14)}
WIDE_BODY_SETTINGS = {"body": {name: f"{{{{ record.{name} }}}}" for name in WIDE_RECORD}, "batch": {}}
UPSERT_SETTINGS = {"method": "PUT", "on_reply": [{"status": 404, "do": {"method": "POST"}}]}


def build_shared_route(stream_count, settings):
    return [{"name": "*", "path": "/{{ stream }}", **settings}]


def build_route_per_stream(stream_count, settings):
    return [{"name": f"s{index}", "path": "/{{ stream }}", **settings} for index in range(stream_count)]


def build_record_per_stream(stream_count):
    return [message for index in range(stream_count) for message in build_messages([WIDE_RECORD], f"s{index}")]


def measure_retained_bytes(server, routes, messages):
    """Return the memory that a pipeline still references after its run."""
    target = RestTarget(config={"base_url": server.url, "streams": routes, "concurrency": 1})
    stdin = io.BytesIO(serialize_messages(messages).encode())
    tracemalloc.start()
    try:
        pipeline = Pipeline(target.validated_config, target.client, target.mapper, resend_unknown=False)
        pipeline.run(stdin.read)
        server.requests.clear()
        gc.collect()
        current_bytes, _ = tracemalloc.get_traced_memory()
        return current_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("build_routes", "settings", "max_bytes_per_stream"),
    [
        pytest.param(build_shared_route, WIDE_BODY_SETTINGS, 5500, id="shared-route-with-wide-body"),
        pytest.param(build_shared_route, UPSERT_SETTINGS, 6500, id="shared-route-with-fallback"),
        pytest.param(build_route_per_stream, {}, 8500, id="route-per-stream"),
    ],
)
def test_each_stream_retains_a_few_kilobytes(cli, build_routes, settings, max_bytes_per_stream):
    server = cli.start_server(serve_body({}))

    retained_bytes = {}
    for stream_count in (1, 20, 170):  # The first run only fills the caches.
        routes = build_routes(stream_count, settings)
        retained_bytes[stream_count] = measure_retained_bytes(server, routes, build_record_per_stream(stream_count))

    assert (retained_bytes[170] - retained_bytes[20]) / 150 < max_bytes_per_stream


def test_streams_that_share_a_route_are_logged_under_their_own_names(cli, run_target_in_process, caplog):
    # For each stream: the lookup, the PUT, and two attempts of the fallback POST.
    responses = [{}, MockResponse({}, 404), MockResponse({}, 503), {}]
    server = cli.start_server(serve_sequence(*responses, *responses))
    routes = build_shared_route(2, UPSERT_SETTINGS | {"before": [{"path": "/find/{{ stream }}"}]})

    run_target_in_process(server, {}, build_record_per_stream(2), streams=routes, concurrency=1)

    paths = [request.path for request in server.requests]
    assert paths == ["/find/s0", "/s0", "/s0", "/s0", "/find/s1", "/s1", "/s1", "/s1"]
    assert "s0: POST" in caplog.text
    assert "s1: POST" in caplog.text


def test_route_matching_is_not_quadratic(cli, run_target_in_process, monkeypatch):
    checked_names = []
    is_glob = globs.is_glob

    def record_is_glob_call(name):
        checked_names.append(name)
        return is_glob(name)

    monkeypatch.setattr(globs, "is_glob", record_is_glob_call)
    server = cli.start_server(serve_body({}))
    routes = build_route_per_stream(200, {"batch": {}, "after": ["s0"]})

    run_target_in_process(server, {}, build_record_per_stream(200), streams=routes)

    assert len(server.requests) == 200
    assert len(checked_names) < 200 * 20


def test_backpressure_closes_only_the_largest_batches(cli, run_target_in_process, monkeypatch):
    monkeypatch.setattr(reader, "READ_SIZE_BYTES", 500)
    monkeypatch.setattr(backpressure, "MAX_BUFFERED_BYTES", 100_000)
    server = cli.start_server(serve_body({}))
    messages_by_stream = [build_messages(build_records(0, 60), f"s{index}") for index in range(16)]
    interleaved_messages = [message for group in zip(*messages_by_stream, strict=True) for message in group]
    routes = build_shared_route(16, {"batch": {}})

    run_target_in_process(server, {}, interleaved_messages, streams=routes, concurrency=1)

    batch_sizes = [len(request.json) for request in server.requests]
    assert sum(batch_sizes) == 16 * 60
    assert batch_sizes[0] * 1.5 < max(batch_sizes) < 60


@pytest.mark.parametrize(
    ("max_batch_bytes", "expect_full_batches", "expected_warning_count"),
    [pytest.param(10**7, True, 0, id="within-limit"), pytest.param(10**5, False, 1, id="over-limit")],
)
def test_batch_can_exceed_the_memory_budget_up_to_a_limit(
    cli, run_target_in_process, monkeypatch, caplog, max_batch_bytes, expect_full_batches, expected_warning_count
):
    monkeypatch.setattr(reader, "READ_SIZE_BYTES", 1000)
    monkeypatch.setattr(backpressure, "MAX_BUFFERED_BYTES", 50_000)
    monkeypatch.setattr(backpressure, "MAX_BATCH_BYTES", max_batch_bytes)
    server = cli.start_server(serve_body({}))

    run_target_in_process(server, {"batch": {"size": 500}}, build_messages(build_records(0, 1000)))

    batch_sizes = [len(request.json) for request in server.requests]
    assert sum(batch_sizes) == 1000
    assert (batch_sizes == [500, 500]) == expect_full_batches
    assert caplog.text.count("too much memory") == expected_warning_count


def write_until_blocked(process, data):
    """Write `data` to the stdin of `process` repeatedly, until the process stops reading."""
    stdin_descriptor = process.stdin.fileno()
    os.set_blocking(stdin_descriptor, False)
    written_bytes = 0
    blocked_count = 0
    while blocked_count < 100:
        try:
            written_bytes += os.write(stdin_descriptor, data)
            blocked_count = 0
        except BlockingIOError:
            if written_bytes > MEBIBYTE:  # Before that, the process may still be starting.
                blocked_count += 1
            time.sleep(0.005)
        assert written_bytes < 100 * MEBIBYTE
        assert process.poll() is None


def read_peak_memory_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads the peak memory from /proc")
@pytest.mark.parametrize("route", [pytest.param({}, id="single"), pytest.param({"batch": {"size": 500}}, id="batch")])
def test_reading_pauses_while_the_server_is_blocked(cli, route):
    unblock_server = threading.Event()

    def wait_for_unblock(request):
        unblock_server.wait(60)
        return {}

    process = cli.start_plugin("target-rest", cli.start_server(wait_for_unblock), route)
    # All records have the same key and are followed by a STATE, so everything must be buffered.
    schema_message, record_message = build_messages([{"id": 1, "numbers": [0.5] * 20}])
    repeated_messages = [record_message, *build_state_messages(padding="x" * 100)] * 10

    write_stdin(process, [schema_message])
    write_until_blocked(process, serialize_messages(repeated_messages).encode())
    peak_bytes = read_peak_memory_bytes(process)
    unblock_server.set()

    assert peak_bytes < 100 * MEBIBYTE


@pytest.fixture
def count_retained_records(cli, run_target_in_process):
    """Return a function that loads six records, and counts those that reference cycles keep alive.

    The garbage collector is triggered by object counts rather than bytes, so it cannot bound their memory use.
    """

    def run_and_count(server, route, **config):
        messages = build_messages([{"id": record_id, "parts": [], "code": "tracked"} for record_id in range(6)])
        gc.disable()
        gc.freeze()  # Excludes `messages` and all earlier objects from `gc.get_objects`.
        errors_directory = str(cli.directory / "errors")
        run_target_in_process(server, route, messages, on_error="redirect", errors_dir=errors_directory, **config)
        return sum(type(value) is dict and value.get("code") == "tracked" for value in gc.get_objects())

    yield run_and_count
    gc.unfreeze()
    gc.enable()


STEP_SETTINGS = {"before": [{"path": "/find", "values": {"id": "id"}}]}
FAILING_POLL_STEP = {"path": "/job", "poll": {"until": "{{ body.done }}", "fail_when": "{{ not body.done }}"}}
FAILING_TEMPLATE = "{{ record.code | int + record.nothing }}"


@pytest.mark.parametrize(
    ("route", "response"),
    [
        pytest.param({}, MockResponse({}, 400), id="400"),
        pytest.param({}, MockResponse({"ok": False}), id="error-indicator"),
        pytest.param({}, MockResponse(b'{"ok": tr'), id="truncated-json"),
        pytest.param({}, MockResponse(disconnect_after_bytes=-1), id="disconnect"),
        pytest.param({}, MockResponse(b'{"ok": tr', headers={"Content-Encoding": "gzip"}), id="invalid-gzip"),
        pytest.param({}, MockResponse(status=307, headers={"Location": "/items"}), id="redirect-loop"),
        pytest.param({"method": "PUT"}, MockResponse({}, 500), id="retried-500"),
        pytest.param(
            {"method": "PUT"}, MockResponse({"long": "enough"}, disconnect_after_bytes=3), id="retried-disconnect"
        ),
        pytest.param({"on_reply": [{"when": FAILING_TEMPLATE, "do": "ok"}]}, MockResponse({}), id="rule-error"),
        pytest.param({"skip_unchanged": True}, MockResponse({}, 404), id="skip-unchanged-404"),
        pytest.param({"skip_unchanged": True}, MockResponse({}, 400), id="skip-unchanged-400"),
        pytest.param({"batch": {}}, MockResponse({}, 413), id="batch-413"),
        pytest.param({"batch": {}}, MockResponse({}, 207), id="batch-207"),
        pytest.param({"batch": {"results": "$"}}, MockResponse([{"error": "no"}] * 6, 400), id="batch-item-errors"),
        pytest.param(UPSERT_SETTINGS, MockResponse({}, 404), id="fallback-404"),
        pytest.param(STEP_SETTINGS, MockResponse({}, 400), id="step-400"),
        pytest.param(STEP_SETTINGS, MockResponse({"ok": False}), id="step-error-indicator"),
        pytest.param({"then": [{"path": "/{{ response.body.job }}"}]}, MockResponse({}), id="then-error"),
        pytest.param({"then": [FAILING_POLL_STEP], "batch": {"atomic": True}}, MockResponse({}), id="then-fail-when"),
        pytest.param({"when": FAILING_TEMPLATE}, None, id="condition-error"),
        pytest.param({"body": FAILING_TEMPLATE}, None, id="body-error"),
        pytest.param({"body": "{{ record.code | int }}", "batch": {}}, None, id="batch-body-error"),
        pytest.param({"body": "{{ record.parts[0] + 1 }}", "batch": {"max_bytes": 100}}, None, id="max-bytes-error"),
    ],
)
def test_failed_record_is_freed_immediately(cli, count_retained_records, route, response):
    server = cli.start_server(serve_body(response))

    retained_count = count_retained_records(server, route)

    assert retained_count == 0
    assert len(cli.read_records()) == 6


@pytest.mark.parametrize(
    "first_response",
    [
        pytest.param(MockResponse({}, 503), id="503"),
        pytest.param(MockResponse(disconnect_after_bytes=-1), id="disconnect"),
        pytest.param(serve_with_delay({}, delay_seconds=1), id="timeout"),
    ],
)
def test_retried_record_is_freed_immediately(cli, count_retained_records, first_response):
    server = cli.start_server(serve_sequence(first_response, {}))

    retained_count = count_retained_records(server, {"method": "PUT", "batch": {}}, timeout=0.5)

    assert retained_count == 0
    assert len(server.requests) > 1


def test_record_is_freed_after_a_refused_connection(cli, count_retained_records, monkeypatch):
    server = cli.start_server(serve_body({}))
    create_connection = connection.create_connection
    closed_addresses = []

    def connect_to_closed_port_once(address, *args, **kwargs):
        if closed_addresses:
            address = closed_addresses.pop()
        return create_connection(address, *args, **kwargs)

    monkeypatch.setattr(connection, "create_connection", connect_to_closed_port_once)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))  # It does not listen, so connections are refused.
        closed_addresses.append(bound_socket.getsockname())

        retained_count = count_retained_records(server, {"batch": {}})

    assert retained_count == 0
    assert len(server.requests) == 1
    assert not closed_addresses


@pytest.mark.parametrize("status_code", [404, 412, 500, 200])
@pytest.mark.parametrize(
    ("batch", "fails_each_operation"),
    [
        pytest.param(None, False, id="single"),
        pytest.param({}, False, id="whole-batch-fails"),
        pytest.param({}, True, id="each-operation-fails"),
    ],
)
def test_failed_odata_record_is_freed_immediately(
    cli, count_retained_records, batch, fails_each_operation, status_code
):
    def handle_request(request):
        return MockResponse({"ok": False}, status_code)

    handler = ODataBatchHandler(handle_request) if fails_each_operation else handle_request
    service = MockODataService(cli, build_shop_metadata(), handler)
    route = {"name": "items", "path": None, "odata": {"action": "upsert"}, "batch": batch}

    retained_count = count_retained_records(service, route, protocol="odata")

    assert retained_count == 0
    assert len(cli.read_records()) == 6
