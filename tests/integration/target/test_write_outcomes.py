"""Accepted writes, quota and credential errors, and DELETE requests to a path that does not exist."""

import pytest

from tests.support.handlers import serve_body, serve_by_path
from tests.support.messages import build_messages, build_records, build_state_messages
from tests.support.server import MockResponse

DELETE_ROUTE = {"method": "DELETE", "path": "/items/{{ record.id }}"}
HTML_NOT_FOUND = MockResponse("<html><title>Not Found</title></html>", 404, content_type="text/html")
QUOTA_ERROR = MockResponse({"code": "QUOTA_EXCEEDED"}, 403)
JOB_RULES = [
    {"when": "{{ body.phase == 'running' }}", "do": "retry"},
    {"when": "{{ body.phase == 'aborted' }}", "do": "fail"},
]
POLL_RULES = [{"status": 202, "do": {"method": "GET", "path": "/jobs/{{ body.job }}", "on_reply": JOB_RULES}}]


def build_input(record_count):
    return build_messages(build_records(0, record_count)) + build_state_messages(n=record_count)


def get_outcomes(cli):
    return {record["id"]: record["_sdc_error"]["outcome"] for record in cli.read_records()}


def test_202_is_counted_as_accepted(cli):
    server = cli.start_server(lambda request: MockResponse({}, 202 if request.json["id"] else 201))

    result = cli.run_target(server, {}, build_input(3)).assert_success()

    assert "1 sent, 2 accepted, 0 skipped, 0 rejected, 0 unknown; by method: 3 POST\n" in result.stderr
    assert result.state == {"n": 3}


@pytest.mark.parametrize(
    ("job_response", "batch"),
    [
        pytest.param(MockResponse({}, 404), None, id="not-found"),
        pytest.param(MockResponse({}, 404), {"atomic": True}, id="not-found-atomic"),
        pytest.param({"phase": "running"}, {"atomic": True}, id="attempts-exhausted"),
        pytest.param({"phase": "aborted"}, {}, id="failed-job-not-atomic"),
    ],
)
def test_failure_after_an_accepted_write_is_unknown(cli, job_response, batch):
    server = cli.start_server(serve_by_path({"/jobs/1": job_response}, default=MockResponse({"job": 1}, 202)))
    route = {"on_reply": POLL_RULES, "batch": batch}

    cli.run_target(server, route, build_input(2), on_error="redirect").assert_success()

    assert get_outcomes(cli) == {0: "unknown", 1: "unknown"}
    assert [request.method for request in server.requests].count("POST") == (2 if batch is None else 1)


def test_accepted_write_without_a_job_id_is_unknown(cli):
    server = cli.start_server(serve_body(MockResponse({}, 202)))

    cli.run_target(server, {"on_reply": POLL_RULES}, build_input(1), on_error="redirect").assert_success()

    assert get_outcomes(cli) == {0: "unknown"}


def test_rejection_of_a_resent_accepted_write_is_unknown(cli):
    status_codes = iter([202, 409])
    server = cli.start_server(lambda request: MockResponse({}, next(status_codes)))
    route = {"on_reply": [{"status": 202, "do": "retry"}]}

    cli.run_target(server, route, build_input(1), on_error="redirect").assert_success()

    assert get_outcomes(cli) == {0: "unknown"}


def test_failed_fallback_of_a_rejected_write_is_rejected(cli):
    server = cli.start_server(serve_by_path({"/new": MockResponse({}, 422)}, default={"error": "missing"}))
    route = {"on_reply": [{"when": "{{ body.error == 'missing' }}", "do": {"path": "/new"}}]}

    cli.run_target(server, route, build_input(1), on_error="redirect").assert_success()

    assert get_outcomes(cli) == {0: "rejected"}


@pytest.mark.parametrize(
    ("failed_job", "selectors"),
    [
        pytest.param({"phase": "aborted"}, {}, id="rule"),
        pytest.param({"bad": [{"id": 5}]}, {"failures": "bad", "match": {"item": "id", "result": "id"}}, id="failures"),
    ],
)
def test_atomic_batch_is_resubmitted_in_halves_after_a_failed_job(cli, failed_job, selectors):
    jobs = []

    def serve_jobs(request):
        if request.method == "POST":
            jobs.append([item["id"] for item in request.json])
            return MockResponse({"job": len(jobs) - 1}, 202)
        job_index = int(request.path.removeprefix("/jobs/"))
        return failed_job if 5 in jobs[job_index] else {"phase": "done"}

    server = cli.start_server(serve_jobs)
    route = {"on_reply": POLL_RULES, "batch": {"atomic": True, **selectors}}

    result = cli.run_target(server, route, build_input(8), on_error="redirect").assert_success()

    assert [job for job in jobs if 5 not in job] == [[0, 1, 2, 3], [4], [6, 7]]
    assert get_outcomes(cli) == {5: "rejected"}
    assert "7 sent, 0 skipped" in result.stderr


@pytest.mark.parametrize(
    ("response", "route"),
    [
        pytest.param(QUOTA_ERROR, {}, id="403"),
        pytest.param(QUOTA_ERROR, {"batch": {"atomic": True}}, id="atomic-batch"),
        pytest.param(QUOTA_ERROR, {"on_reply": [{"status": 403, "do": "fail"}]}, id="general-rule"),
        pytest.param(QUOTA_ERROR, {"on_reply": [{"status": 403, "do": "retry"}]}, id="attempts-exhausted"),
        pytest.param(QUOTA_ERROR, {"before": [{"path": "/lookup"}]}, id="step"),
        pytest.param({"Error": "The access token has expired"}, {}, id="200"),
        pytest.param({"error": "invalid_auth"}, {"batch": {"results": "results"}}, id="envelope"),
        pytest.param({"results": [{}, {"status": 429}]}, {"batch": {"results": "results"}}, id="item"),
        pytest.param({"results": [{"status": 400}, {"status": 429}]}, {"batch": {}}, id="unselected-item"),
    ],
)
def test_quota_or_credential_error_stops_the_run(cli, response, route):
    server = cli.start_server(serve_body(response))

    result = cli.run_target(server, route, build_input(2), on_error="ignore")

    result.assert_failure("`on_error` does not apply")
    assert not result.stdout


@pytest.mark.parametrize(
    ("response", "rules"),
    [
        pytest.param(MockResponse({"message": "Forbidden"}, 403), [], id="bare-403"),
        pytest.param(QUOTA_ERROR, [{"when": "{{ body.code == 'QUOTA_EXCEEDED' }}", "do": "fail"}], id="specific-rule"),
    ],
)
def test_403_for_one_record_is_redirected(cli, response, rules):
    server = cli.start_server(serve_body(response))

    cli.run_target(server, {"on_reply": rules}, build_input(1), on_error="redirect").assert_success()

    assert get_outcomes(cli) == {0: "rejected"}


def test_quota_error_is_not_skipped_by_the_tap(cli):
    server = cli.start_server(serve_by_path({"/a": [{"id": 1}]}, default=QUOTA_ERROR))
    stream = {"name": "items", "path": "/{{ each.name }}", "for_each": {"name": ["a", "b"]}, "on_error": "ignore"}

    cli.run_tap(server, stream).assert_failure("quota error")


@pytest.mark.parametrize(
    "response",
    [
        pytest.param(HTML_NOT_FOUND, id="html"),
        pytest.param(MockResponse({"message": "Route DELETE:/items/1 not found"}, 404), id="json"),
        pytest.param(MockResponse("404 page not found", 404, content_type="text/plain"), id="text"),
    ],
)
def test_deletes_that_all_get_a_generic_404_fail_the_run(cli, response):
    server = cli.start_server(serve_body(response))

    result = cli.run_target(server, DELETE_ROUTE, build_input(3), on_error="ignore")

    result.assert_failure("The path may not exist")
    assert not result.stdout


def test_deletes_that_all_get_an_empty_404_are_reported(cli):
    server = cli.start_server(serve_body(MockResponse(b"", 404)))

    result = cli.run_target(server, DELETE_ROUTE, build_input(3)).assert_success()

    assert "all 3 DELETE requests" in result.stderr


@pytest.mark.parametrize(
    ("last_response", "rules"),
    [
        pytest.param({}, [], id="later-success"),
        pytest.param(MockResponse({"detail": "Not found."}, 404), [], id="later-api-404"),
        pytest.param(HTML_NOT_FOUND, [{"status": 404, "do": "ok"}], id="rule"),
    ],
)
def test_generic_404_is_already_deleted_if_the_path_exists(cli, last_response, rules):
    server = cli.start_server(serve_by_path({"/items/2": last_response}, default=HTML_NOT_FOUND))

    result = cli.run_target(server, DELETE_ROUTE | {"on_reply": rules}, build_input(3), concurrency=1)

    assert result.assert_success().state == {"n": 3}


@pytest.mark.parametrize(
    ("route", "expected_subject"),
    [
        pytest.param({}, "a record (id=0) failed", id="record"),
        pytest.param({"batch": {}}, "a batch of 5 records (id=0; id=1; id=2; …) failed", id="batch"),
    ],
)
def test_failure_message_has_the_primary_key(cli, route, expected_subject):
    server = cli.start_server(serve_body(MockResponse({}, 422)))

    cli.run_target(server, route, build_input(5), concurrency=1).assert_failure(expected_subject)
