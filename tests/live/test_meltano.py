"""Both plugins, installed in and run by Meltano."""

import json
import re
import subprocess

from tests.support.handlers import serve_body
from tests.support.meltano import PROJECT_ROOT
from tests.support.server import MockResponse

BEARER_TOKEN = "token-from-config-set"
API_KEY = "key-from-the-environment"
DECLARED_STREAM = {"path": "/issues", "schema": {"properties": {"id": {"type": "integer"}}}}


def serve_people(people):
    """Require `BEARER_TOKEN`, filter by `$filter`, and paginate with two records per page."""

    def handle_request(request):
        if request.headers["Authorization"] != f"Bearer {BEARER_TOKEN}":
            return MockResponse({}, 401)
        since = request.query["$filter"].removeprefix("at ge ")
        matches = [person for person in people if person["at"] >= since]
        start = int(request.query.get("from", 0))
        stop = start + 2
        return {"found": matches[start:stop], "next": stop if stop < len(matches) else None}

    return handle_request


def build_people_tap_config(server):
    """Build a config with values that Meltano could rewrite: templates, `$`, dotted keys and shorthands."""
    stream = {
        "path": "/people",
        "records": "$.found[*]",
        "primary_keys": ["id"],
        "replication_key": "at",
        "params": {"$filter": "at ge {{ since }}"},
        "pagination": {"type": "cursor", "from": "$.next", "param": "from"},
    }
    return {
        "base_url": server.url,
        "auth": {"type": "bearer"},
        "start_date": "2024-01-01",
        "streams": [stream],
        "timeout": "30s",
        "rate_limit": "100/second",
        "concurrency": "{{ vars.n }}",
        "variables": {"n": 2},
        "params": {"page\\.mode": "full"},
        "defaults": {"headers": {"X-Stream": "{{ stream }}"}},
    }


def run_pipeline(project, destination):
    """Run the pipeline, check its use of the secrets, and return the request bodies by path."""
    destination.requests.clear()
    result = project.run_meltano("run", "tap-rest", "target-rest", TARGET_REST_AUTH_VALUE=API_KEY).assert_success()
    assert BEARER_TOKEN not in result.stderr
    assert API_KEY not in result.stderr
    assert all(request.headers["X-Key"] == API_KEY for request in destination.requests)
    return {request.path: request.json for request in destination.requests}


def build_expected_bodies(people):
    return {
        f"/contacts/{person['id']}": {name: value for name, value in person.items() if name != "ssn"}
        for person in people
    }


def serve_expired_key_error(request):
    return MockResponse({"message": f"{request.headers['X-Key']} has expired"}, 403)


def test_pipeline_supports_secrets_templates_selection_and_state(project, cli):
    people = [{"id": day, "name": f"P{day}", "ssn": "private", "at": f"2024-01-0{day}T00:00:00Z"} for day in (1, 2, 3)]
    source = cli.start_server(serve_people(people))
    destination = cli.start_server(serve_body({}))
    target_config = {
        "base_url": destination.url,
        "auth": {"type": "api_key", "name": "X-Key"},
        "streams": [{"name": "people", "method": "PUT", "path": "/contacts/{{ record.id }}"}],
    }
    project.update_plugin("extractors", config=build_people_tap_config(source), select=["*.*", "!people.ssn"])
    project.update_plugin("loaders", config=target_config)
    project.run_meltano("config", "set", "tap-rest", "auth.token", BEARER_TOKEN).assert_success()
    assert BEARER_TOKEN not in (project.directory / "meltano.yml").read_text()

    first_bodies = run_pipeline(project, destination)

    assert first_bodies == build_expected_bodies(people)
    assert source.requests[-1].query["page.mode"] == "full"
    assert source.requests[-1].headers["X-Stream"] == "people"

    people[0].update(name="Renamed", at="2024-02-01T00:00:00Z", new_field="missing from a cached catalog")
    second_bodies = run_pipeline(project, destination)

    assert second_bodies == build_expected_bodies(people[:1])


def test_preset_works_with_config_test_select_and_invoke(project, cli):
    records = [{"id": 1, "title": "First"}]
    server = cli.start_server(serve_body(records))
    config = {"extends": "github", "base_url": server.url, "streams": [{"path": "/issues"}]}
    project.update_plugin("extractors", config=config)
    env = {"GITHUB_TOKEN": "token-for-the-preset"}

    project.run_meltano("config", "test", "tap-rest", **env).assert_success()
    select_result = project.run_meltano("select", "tap-rest", "--list", "--all", **env).assert_success()
    invoke_result = project.run_meltano("invoke", "tap-rest", **env).assert_success()

    assert "issues.title" in select_result.stdout
    assert invoke_result.get_records("issues") == records
    assert {request.method for request in server.requests} == {"GET"}
    assert {request.headers["Authorization"] for request in server.requests} == {"Bearer token-for-the-preset"}


def test_failure_shows_its_cause_without_the_secret(project, cli):
    server = cli.start_server(serve_expired_key_error)
    config = {"base_url": server.url, "headers": {"X-Key": "{{ secrets.key }}"}, "streams": [DECLARED_STREAM]}
    project.update_plugin("extractors", config=config)

    result = project.run_meltano("invoke", "tap-rest", TAP_REST_SECRETS=json.dumps({"key": API_KEY}))

    result.assert_failure("has expired")
    assert server.requests[0].headers["X-Key"] == API_KEY
    assert API_KEY not in result.stderr


def test_tap_error_is_logged_at_error_level(project, cli):
    server = cli.start_server(serve_body(MockResponse({"message": "quota exceeded"}, 403)))
    project.update_plugin("extractors", config={"base_url": server.url, "streams": [DECLARED_STREAM]})

    result = project.run_meltano("--log-format", "json", "invoke", "tap-rest").assert_failure()

    log_records = [json.loads(line) for line in result.stderr.splitlines() if "quota exceeded" in line]
    assert {log_record["level"] for log_record in log_records} == {"error"}


def test_make_demo_reports_the_expected_counts():
    process = subprocess.run(["make", "demo"], cwd=PROJECT_ROOT, capture_output=True, text=True)

    assert process.returncode == 0, process.stderr
    run_counts = re.findall(r"([\d,]+) contacts written, (\d+) deleted", process.stdout)
    assert run_counts == [("1,000", "0"), ("2", "0"), ("0", "1"), ("0", "0")]
    assert re.findall(r"(\d+) rejected", process.stdout) == ["1"]
    unwrapped_output = " ".join(process.stdout.split())
    assert "An email address needs an @" in unwrapped_output
    errors_file_name = re.search(r"errors/\S+", process.stdout)[0]
    (PROJECT_ROOT / errors_file_name).unlink()
