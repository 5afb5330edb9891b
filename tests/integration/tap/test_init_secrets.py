"""`--init URL` replaces credentials with environment variables in the generated config."""

import pytest

from tests.support.handlers import serve_body, serve_numbered_pages
from tests.support.messages import build_records
from tests.support.server import MockResponse
from tests.support.tap_init import generate_yaml, parse_yaml, run_generated_config

RECORDS = build_records(0, 23)
UNAUTHORIZED = MockResponse({}, 401)


def test_generated_config_has_no_secrets_and_syncs_with_environment_variables(cli):
    serve_pages = serve_numbered_pages(RECORDS, page_size=5)

    def handle_request(request):
        if request.headers["Authorization"] != "Bearer hunter2-token":
            return UNAUTHORIZED
        if request.query.get("api_key") != "url-s3cret":
            return UNAUTHORIZED
        if int(request.query.get("page", 1)) < 1:
            return RECORDS[:5]
        return serve_pages(request) or MockResponse({}, 404)

    server = cli.start_server(handle_request)
    auth_path = cli.write_file("auth.yml", "auth: {type: bearer, token: hunter2-token}\nsecrets: {pin: 1234}")
    url = server.url + "/items?api_key=url-s3cret&q={{env.HOME}}"

    init_result = cli.run_command("tap-rest", "--init", url, "--config", auth_path).assert_success()

    for secret in ("hunter2", "s3cret", "pin: 1234"):
        assert secret not in init_result.stdout + init_result.stderr

    cli.env.update(API_TOKEN="hunter2-token", API_KEY="url-s3cret", API_PIN="9999")
    sync_result = run_generated_config(cli, init_result.stdout).assert_success()

    assert sync_result.get_records() == RECORDS
    assert {request.query["q"] for request in server.requests} == {"{{env.HOME}}"}


@pytest.mark.parametrize(
    ("header", "expected_header"),
    [
        pytest.param(
            "Basic {{ 'ann:hunter2' | b64encode }}",
            "Basic {{ env.API_AUTHORIZATION | b64encode }}",
            id="string-literal",
        ),
        pytest.param(
            "{{ vars.user }}:hunter2", "{{ vars.user }}:{{ env.API_AUTHORIZATION }}", id="text-after-expression"
        ),
        pytest.param(
            "HMAC Signature={{ now | date('%Y-%m-%d') | hmac('hunter2', 'sha256', 'base64') }}",
            "HMAC Signature={{ now | date('%Y-%m-%d') | hmac(env.API_AUTHORIZATION, 'sha256', 'base64') }}",
            id="filter-argument",
        ),
        pytest.param("Bearer {{ vars['user_name'] }}", "Bearer {{ vars['user_name'] }}", id="subscript-is-no-secret"),
    ],
)
def test_secret_in_a_template_becomes_an_environment_variable(cli, header, expected_header):
    server = cli.start_server(serve_body([]))
    settings = {"headers": {"Authorization": header}, "variables": {"user": "ann", "user_name": "bo"}}

    config = parse_yaml(generate_yaml(server.url, settings=settings))

    assert config["headers"] == {"Authorization": expected_header}


def test_secrets_in_defaults_and_in_unconventional_url_parameters_are_replaced(cli):
    server = cli.start_server(serve_body([]))
    defaults = {"headers": {"X-Other-Key": "hunter2-a"}, "body": {"password": "hunter2-b"}, "replication_key": "at"}
    config_path = cli.write_file("defaults.json", {"defaults": defaults})
    url = f"{server.url}/items?appid=hunter2abcdef0123456789&sort_key=name"

    result = cli.run_command("tap-rest", "--init", url, "--config", config_path).assert_success()

    assert "hunter2" not in result.stdout
    assert "sort_key: name" in result.stdout
    assert "replication_key: at" in result.stdout


def test_password_in_the_url_becomes_basic_auth(cli):
    def handle_request(request):
        if request.headers["Authorization"] != "Basic YW5uOnBAc3N3b3Jk":
            return UNAUTHORIZED
        return RECORDS

    server = cli.start_server(handle_request)
    url = server.url.replace("//", "//ann:p%40ssword@") + "/items"

    text = generate_yaml(url)

    expected_auth = {"type": "basic", "username": "ann", "password": "{{ env.API_PASSWORD }}"}
    assert parse_yaml(text)["auth"] == expected_auth
    assert "ssword@" not in text
