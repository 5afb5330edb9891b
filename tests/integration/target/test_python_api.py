"""The target as a library: `RestTarget.listen` in the caller's process, with the Singer SDK's settings."""

import json
import time

import pytest

from target_rest import RestError, RestTarget
from tests.support.handlers import serve_body, serve_by_method, serve_status
from tests.support.messages import build_messages, build_records, build_state_messages, serialize_messages
from tests.support.server import MockResponse

LOGIN_AUTH = {"type": "login", "steps": [{"path": "/login", "values": {"token": "token"}}]}
ONE_RECORD = build_messages([{"id": 0}])


@pytest.fixture
def redirect_config(cli):
    """The settings that write failed records where `cli.read_records` finds them."""
    return {"on_error": "redirect", "errors_dir": str(cli.directory / "errors")}


def test_listen_sends_records_before_emitting_state(cli, run_target_in_process):
    server = cli.start_server(serve_body({}))
    messages = [*ONE_RECORD, {"type": "METRIC"}, *build_state_messages(at="東京 😀")]

    stdout = run_target_in_process(server, {}, messages)

    assert [request.json for request in server.requests] == [{"id": 0}]
    assert json.loads(stdout) == {"at": "東京 😀"}


def test_listen_reads_from_a_file(cli, capsys):
    server = cli.start_server(serve_body({}))
    cli.write_file("input.jsonl", serialize_messages(build_state_messages(n=1)).rstrip())
    target = RestTarget(config={"base_url": server.url, "streams": [{"name": "*"}]})

    with (cli.directory / "input.jsonl").open() as file:
        target.listen(file)

    assert json.loads(capsys.readouterr().out) == {"n": 1}


def test_standard_sdk_settings_are_applied(cli, run_target_in_process):
    server = cli.start_server(serve_body({}))
    messages = build_messages(build_records(0, 4))
    for record_message in messages[1:]:
        record_message["time_extracted"] = "2024-01-01T00:00:00Z"
    route = {"body": "{{ record._sdc_extracted_at }}", "batch": {}}

    run_target_in_process(
        server, route, messages, add_record_metadata=True, batch_size_rows=2, load_method="append-only"
    )

    assert [request.json for request in server.requests] == [["2024-01-01T00:00:00Z"] * 2] * 2


def test_validate_records_fails_only_invalid_records(cli, run_target_in_process, redirect_config):
    server = cli.start_server(serve_body({}))
    messages = build_messages([{"id": 1, "amount": "a"}, {"id": 2, "amount": 1.5}])
    messages[0]["schema"]["properties"]["amount"] = {"type": "number"}

    run_target_in_process(server, {}, messages, validate_records=True, **redirect_config)

    assert [request.json["id"] for request in server.requests] == [2]
    assert [record["id"] for record in cli.read_records()] == [1]


def test_different_lookups_that_resolve_to_one_url_are_written_in_order(cli, run_target_in_process):
    def delay_first_lookup(request):
        if request.query.get("n") == "0":
            time.sleep(0.1)
        return {"id": 7}

    server = cli.start_server(delay_first_lookup)
    lookup_step = {"path": "/search", "params": {"n": "{{ record.id }}"}, "values": {"id": "id"}}
    route = {"method": "PUT", "path": "/items/{{ before.id }}", "before": [lookup_step]}

    run_target_in_process(server, route, build_messages(build_records(0, 4)))

    assert [request.json["id"] for request in server.requests if request.method == "PUT"] == [0, 1, 2, 3]
    assert len(server.requests) == 8


def test_item_rule_can_renew_credentials(cli, run_target_in_process):
    def expire_first_token(request):
        if request.path == "/login":
            return {"token": len(server.requests)}
        return [{"expired": request.query["token"] == "1"}]

    server = cli.start_server(expire_first_token)
    route = {
        "params": {"token": "{{ auth.token }}"},
        "batch": {"results": "$"},
        "on_reply": [{"when": "{{ result.expired }}", "do": "renew"}],
    }

    run_target_in_process(server, route, ONE_RECORD, auth=LOGIN_AUTH)

    assert [request.target for request in server.requests] == ["/login", "/items?token=1", "/login", "/items?token=3"]


def test_max_bytes_includes_a_token_in_the_body(cli, run_target_in_process):
    server = cli.start_server(serve_body({"token": "t" * 150}))
    route = {"batch": {"max_bytes": 250, "body": {"token": "{{ auth.token }}", "records": "{{ items }}"}}}

    run_target_in_process(server, route, build_messages(build_records(0, 30)), auth=LOGIN_AUTH)

    write_requests = server.requests[1:]
    assert max(len(request.body) for request in write_requests) <= 250
    assert sum(len(request.json["records"]) for request in write_requests) == 30


@pytest.mark.parametrize(("body_format", "body_encoding"), [("json", "utf-16"), ("form", "latin-1")])
def test_dry_run_masks_secrets_in_any_body_encoding(cli, run_target_in_process, capsys, body_format, body_encoding):
    server = cli.start_server(serve_body({}))
    route = {"body": {"a": "{{ secrets.key }}"}, "body_format": body_format, "body_encoding": body_encoding}

    run_target_in_process(server, route, ONE_RECORD, dry_run=True, secrets={"key": "s3cr3t-é"})

    stderr = capsys.readouterr().err.replace("\0", "")
    assert "***" in stderr
    assert "s3cr3t" not in stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_errors_file_masks_a_numeric_secret(cli, run_target_in_process, redirect_config, encoding):
    body = '{"pin": 987654321}'.encode(encoding)
    server = cli.start_server(serve_body(MockResponse(body, 400, content_type=f"text/json; charset={encoding}")))

    run_target_in_process(server, {}, ONE_RECORD, secrets={"pin": 987654321}, **redirect_config)

    (record,) = cli.read_records()
    assert record["_sdc_error"]["body"] == {"pin": "***"}
    assert record["_sdc_error"]["message"].endswith('{"pin": ***}')


def test_get_after_303_omits_the_headers_of_the_write(cli, run_target_in_process):
    see_other = MockResponse(status=303, headers={"Location": "/done"})
    server = cli.start_server(serve_by_method({"POST": see_other, "GET": {}}))
    route = {"headers": {"If-Match": "1", "Content-Type": "text/json", "X-Custom": "1"}}

    run_target_in_process(server, route, ONE_RECORD)

    redirected_headers = server.requests[1].headers
    assert "If-Match" not in redirected_headers
    assert "Content-Type" not in redirected_headers
    assert "X-Custom" in redirected_headers


def test_303_with_unsupported_location_has_an_unknown_outcome(cli, run_target_in_process):
    server = cli.start_server(serve_body(MockResponse(status=303, headers={"Location": "app:done"})))

    with pytest.raises(RestError, match=r"unknown outcome.*invalid `Location`"):
        run_target_in_process(server, {}, ONE_RECORD)


def test_token_request_keeps_a_header_that_is_also_in_defaults(cli, run_target_in_process):
    token_server = cli.start_server(serve_body({"access_token": "T"}))
    server = cli.start_server(serve_body({}))
    headers = {"X-Tenant": "acme"}
    auth = {"type": "oauth2", "token_url": token_server.url, "headers": headers}

    run_target_in_process(server, {}, ONE_RECORD, auth=auth, defaults={"headers": headers})

    assert token_server.requests[0].headers["X-Tenant"] == "acme"


@pytest.mark.parametrize(
    ("token", "expected_hint"),
    [
        pytest.param("Bearer abcdef", "added automatically", id="duplicate-scheme"),
        pytest.param("${API_TOKEN}", "env.NAME", id="unexpanded-variable"),
    ],
)
def test_401_error_has_a_hint_for_a_malformed_token(cli, run_target_in_process, token, expected_hint):
    server = cli.start_server(serve_status(401))

    with pytest.raises(RestError, match=expected_hint):
        run_target_in_process(server, {}, ONE_RECORD, auth={"type": "bearer", "token": token})


def test_listen_masks_secrets_in_its_exception(cli, run_target_in_process):
    server = cli.start_server(serve_status(400))

    with pytest.raises(RestError) as error_info:
        run_target_in_process(server, {"path": "/{{ secrets.key }}"}, ONE_RECORD, secrets={"key": "hunter22"})

    assert "hunter22" not in str(error_info.value)
