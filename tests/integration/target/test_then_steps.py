"""`then` steps: asynchronous jobs and follow-up requests."""

import pytest

from tests.support.handlers import serve_by_path
from tests.support.messages import build_messages, build_records
from tests.support.odata_metadata import build_shop_metadata
from tests.support.odata_service import MockODataService, ODataBatchHandler, read_failures
from tests.support.server import MockResponse

POLL = {"until": "{{ body.phase == 'done' }}", "fail_when": "{{ body.phase == 'aborted' }}", "every": 0.01}
POLL_STEP = {"path": "/jobs/{{ response.body.job }}", "poll": POLL}
ACCEPTED = MockResponse({"job": 1}, 202)
MESSAGES = build_messages(build_records(0, 3))


def get_outcomes(cli):
    return {record["id"]: record["_sdc_error"]["outcome"] for record in cli.read_records()}


def list_requests(server):
    return [f"{request.method} {request.path}" for request in server.requests]


@pytest.mark.parametrize(
    ("job_response", "batch", "outcome"),
    [
        pytest.param({"phase": "aborted"}, {}, "rejected", id="fail-when"),
        pytest.param(MockResponse({}, 404), {"atomic": True}, "unknown", id="not-found"),
        pytest.param({"phase": "running"}, {"atomic": True}, "unknown", id="timeout"),
        pytest.param({"phase": "done", "failed_count": 1}, {"atomic": True}, "unknown", id="unlisted-failure"),
    ],
)
def test_failed_step_does_not_resend_the_write(cli, job_response, batch, outcome):
    server = cli.start_server(serve_by_path({"/jobs/1": job_response}, default=ACCEPTED))
    route = {"batch": batch, "then": [POLL_STEP | {"poll": POLL | {"timeout": 0.05}}]}

    cli.run_target(server, route, MESSAGES, on_error="redirect").assert_success()

    assert list_requests(server).count("POST /items") == 1
    assert get_outcomes(cli) == dict.fromkeys(range(3), outcome)


def test_failures_are_read_from_the_last_step(cli):
    responses = {
        "/jobs/1": {"phase": "done", "errors": 1, "report": 9},
        "/reports/9": {"errors": [{"id": 1, "message": "invalid"}]},
    }
    server = cli.start_server(serve_by_path(responses, default=ACCEPTED))
    route = {
        "batch": {"failures": "$.errors", "match": {"item": "$.id", "result": "$.id"}},
        "then": [POLL_STEP | {"values": {"report": "$.report"}}, {"path": "/reports/{{ then.report }}"}],
    }

    result = cli.run_target(server, route, MESSAGES, fail_at_end=True, responses_file="responses.jsonl")

    result.assert_failure("1 record was not delivered", "2 sent, 0 skipped, 1 rejected, 0 unknown; by method: 2 POST")
    assert get_outcomes(cli) == {1: "rejected"}
    assert [record["body"] for record in cli.read_records("responses.jsonl")] == [{"job": 1}] * 2


def test_steps_follow_a_fallback_request_and_use_its_response(cli):
    created = MockResponse({}, 201, headers={"X-Id": "77"})
    server = cli.start_server(serve_by_path({"/items/0": MockResponse({}, 404), "/items": created}, default={}))
    route = {
        "method": "PUT",
        "path": "/items/{{ record.id }}",
        "on_reply": [{"status": 404, "do": {"method": "POST", "path": "/items"}}],
        "then": [
            {
                "when": "{{ response.status == 201 }}",
                "method": "POST",
                "path": "/welcome/{{ response.headers['x-id'] }}",
            }
        ],
    }

    result = cli.run_target(server, route, build_messages(build_records(0, 2))).assert_success()

    assert sorted(list_requests(server)) == ["POST /items", "POST /welcome/77", "PUT /items/0", "PUT /items/1"]
    assert "by method: 1 POST, 1 PUT" in result.stderr


def test_records_share_a_batch_only_if_their_steps_are_equal(cli):
    server = cli.start_server(lambda request: {})
    route = {"batch": {}, "then": [{"method": "POST", "path": "/commit/{{ record.team }}", "body": "{{ items }}"}]}
    records = [{"id": index, "team": index % 2} for index in range(3)]

    cli.run_target(server, route, build_messages(records)).assert_success()

    bodies = {request.path: request.json for request in server.requests}
    assert (bodies["/commit/0"], bodies["/commit/1"]) == (records[::2], [records[1]])


def test_steps_follow_each_operation_of_an_odata_batch(cli):
    batch_handler = ODataBatchHandler(lambda request: MockResponse({"job": request.json["id"]}, 201))

    def handle_request(request):
        if "/jobs/" in request.path:
            return {"phase": "aborted" if request.path.endswith("/1") else "done"}
        return batch_handler(request)

    service = MockODataService(cli, build_shop_metadata(), handle_request)

    service.run_target({"batch": {}, "then": [POLL_STEP]}, MESSAGES).assert_success()

    assert batch_handler.batches == [["POST items"] * 3]
    assert read_failures(cli) == {1: (200, "rejected")}


def test_fatal_step_error_stops_the_run_without_a_resend(cli):
    server = cli.start_server(serve_by_path({"/jobs/1": MockResponse({}, 401)}, default=ACCEPTED))

    result = cli.run_target(server, {"batch": {"atomic": True}, "then": [POLL_STEP]}, MESSAGES, on_error="redirect")

    result.assert_failure("401", "may have been applied")
    assert list_requests(server).count("POST /items") == 1


def test_dry_run_prints_the_steps_and_sends_nothing(cli):
    server = cli.start_server(lambda request: {})

    result = cli.run_target(server, {"batch": {}, "then": [POLL_STEP]}, MESSAGES, "--dry-run").assert_success()

    assert "/jobs/response.body.job" in result.stderr
    assert not server.requests


@pytest.mark.parametrize(
    ("route", "message"),
    [
        ({"then": [POLL_STEP], "body": "{{ response.body }}"}, "unknown variable `response`"),
        ({"then": [{"path": "/jobs/{{ then.job }}"}]}, "`then.job` is undefined"),
        ({"then": [{"path": "/jobs/{{ response.job }}"}]}, "`response.body.job`"),
    ],
)
def test_undefined_step_variable_is_a_config_error(cli, route, message):
    server = cli.start_server(lambda request: {})

    cli.run_target(server, route, MESSAGES).assert_failure(message, exit_code=2)

    assert not server.requests
