"""`--init` from a curl command."""

import json
import shlex

import pytest

from rest_core.errors import ConfigError
from tests.support.messages import build_messages
from tests.support.tap_init import generate_yaml, parse_yaml, run_generated_config

RECORDS = [{"id": index} for index in range(23)]
CURSOR_QUERY = (
    "query($next: String) { orders(first: 10, after: $next) { nodes { id } pageInfo { endCursor hasNextPage } } }"
)


def build_post_command(url, body):
    return f"curl {url} -H 'Content-Type: application/json' -d {shlex.quote(json.dumps(body))}"


def serve_search(request):
    offset = request.json.get("offset", 0)
    return {"results": RECORDS[offset : offset + 10]}


def serve_graphql(request):
    offset = int(request.json.get("variables", {}).get("next") or 0)
    connection = {"nodes": RECORDS[offset : offset + 10]}
    if "pageInfo" in request.json["query"]:
        connection["pageInfo"] = {"endCursor": str(offset + 10), "hasNextPage": offset + 10 < len(RECORDS)}
    return {"data": {"orders": connection}}


def test_credentials_are_used_for_probing_and_become_placeholders(cli):
    api = cli.start_server(lambda request: RECORDS)
    command = (
        f"curl '{api.url}/items?api_key=query-secret' -H 'Authorization: Token header-secret' -b 'sid=cookie-secret' "
        "-H 'X-Tenant: {{ 6 * 7 }}' -H 'sec-fetch-mode: cors' -H 'If-None-Match: abc'"
    )
    text = cli.run_command("tap-rest", "--init", "-", stdin=command).assert_success().stdout
    assert "-secret" not in text
    assert api.requests[0].headers["Authorization"] == "Token header-secret"

    cli.env |= {"API_KEY": "1", "API_AUTHORIZATION": "2", "API_COOKIE": "sid=3"}
    assert run_generated_config(cli, text).assert_success().get_records() == RECORDS
    headers = api.requests[-1].headers
    assert (headers["Authorization"], headers["Cookie"], headers["X-Tenant"]) == ("Token 2", "sid=3", "{{ 6 * 7 }}")
    assert (headers["sec-fetch-mode"], headers["If-None-Match"]) == (None, None)


@pytest.mark.parametrize("token", ["$TOKEN", "${TOKEN}", "<YOUR-TOKEN>", "YOUR_TOKEN"])
def test_sample_credential_becomes_a_variable_and_nothing_is_sent(cli, monkeypatch, token):
    api = cli.start_server(lambda request: RECORDS)
    monkeypatch.setenv("TOKEN", "unrelated")
    config = parse_yaml(generate_yaml(f'curl {api.url}/items -H "Authorization: Bearer {token}"'))
    assert config["auth"] == {"type": "bearer", "token": "{{ env.API_TOKEN }}"}
    assert api.requests == []


def test_post_is_probed_only_after_a_confirmation(cli):
    api = cli.start_server(serve_search)
    command = build_post_command(f"{api.url}/items", {"filter": {"open": True}, "offset": 10, "api_key": "body-secret"})
    assert "--yes" in cli.run_command("tap-rest", "--init", command).assert_success().stdout
    assert api.requests == []

    text = cli.run_command("tap-rest", "--init", command, "--yes").assert_success().stdout
    assert "body-secret" not in text
    cli.env["API_KEY"] = "other"
    assert run_generated_config(cli, text).assert_success().get_records() == RECORDS
    assert all(request.json["filter"] == {"open": True} for request in api.requests)


def test_post_with_pagination_in_the_query_is_detected(cli):
    api = cli.start_server(lambda request: RECORDS[(int(request.query.get("page", 1)) - 1) * 10 :][:10])
    text = cli.run_command("tap-rest", "--init", f"curl {api.url}/items -d state=open", "--yes").assert_success().stdout
    assert run_generated_config(cli, text).assert_success().get_records() == RECORDS
    assert api.requests[-1].form == {"state": "open"}


def test_graphql_cursor_is_detected_from_a_later_page(cli):
    api = cli.start_server(serve_graphql)
    command = build_post_command(f"{api.url}/graphql", {"query": CURSOR_QUERY, "variables": {"next": "10"}})
    text = cli.run_command("tap-rest", "--init", command, "--yes").assert_success().stdout
    assert run_generated_config(cli, text).assert_success().get_records("orders") == RECORDS


def test_graphql_query_without_a_cursor_fails_on_a_full_page(cli):
    api = cli.start_server(serve_graphql)
    command = build_post_command(f"{api.url}/graphql", {"query": "{ orders(first: 10) { nodes { id } } }"})
    text = cli.run_command("tap-rest", "--init", command, "--yes").assert_success().stdout
    run_generated_config(cli, text).assert_failure("records may be missing")


@pytest.mark.parametrize(
    "options",
    ["-X DELETE", """-d '{"query": "mutation { close { id } }"}'""", """-d '[{"query": "mutation { close }"}]'"""],
)
def test_write_request_is_never_sent(cli, options):
    api = cli.start_server(lambda request: RECORDS)
    result = cli.run_command("tap-rest", "--init", f"curl {api.url}/items {options}", "--yes").assert_success()
    assert "To do" in result.stdout
    assert api.requests == []


def test_target_maps_the_sample_body_to_the_record(cli):
    api = cli.start_server(lambda request: {})
    command = build_post_command(f"{api.url}/items", [{"properties": {"name": "sample"}}]) + " -u key-secret:"
    text = cli.run_command("target-rest", "--init", command).assert_success().stdout
    assert "key-secret" not in text
    assert api.requests == []

    cli.env["API_USERNAME"] = "other"
    messages = build_messages([{"id": 1, "name": "Lamp"}])
    cli.run_command("target-rest", "--config", cli.write_file("target.yml", text), stdin=messages).assert_success()
    assert api.requests[0].json == [{"properties": {"name": "Lamp"}}]


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param("/items -H 'X-CSRF: hunter22'", id="csrf-header"),
        pytest.param("/items -H 'X-Tenant: hunter22/hunter22/hunter22=='", id="random-header"),
        pytest.param("/items -d '<login><password>hunter22</password></login>'", id="xml-element"),
        pytest.param("""/items -d '<login user="ann" password="hunter22"/>'""", id="xml-attribute"),
        pytest.param(r"""/items -d '{"query": "{ items(apiKey: \"hunter22\") { id } }"}'""", id="graphql"),
        pytest.param("""/items -d '{"user_key": "hunter22hunter22", "password": "hunter22<a>"}'""", id="json"),
        pytest.param(
            "/items -H 'Content-Type: multipart/form-data; boundary=B' "
            r"""-d $'--B\r\nContent-Disposition: form-data; name="token"\r\n\r\nhunter22\r\n--B--\r\n'""",
            id="browser-multipart",
        ),
        pytest.param("/services/T01/B01/hunter22hunter22hunter22 -d a=b", id="webhook-path"),
    ],
)
def test_credential_is_not_in_the_config(cli, arguments):
    api = cli.start_server(lambda request: RECORDS)
    text = generate_yaml(f"curl {api.url}{arguments}")
    assert "hunter22" not in text
    assert "{{ env.API_" in text


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("curl http://ann:hunter22@127.0.0.1:port/items", "invalid host or port"),
        ("sudo curl http://127.0.0.1/items -u ann:hunter22", "text before `curl`"),
        ("""curl http://127.0.0.1/ -H 'Content-Type: application/json' -d '{"a": hunter22}'""", "line 1, column 7"),
    ],
)
def test_credential_is_not_in_an_error(command, expected_message):
    with pytest.raises(ConfigError, match=expected_message) as error_info:
        generate_yaml(command)
    assert "hunter22" not in str(error_info.value)


def test_variables_in_the_query_and_the_body_are_sent_once_they_are_set(cli):
    api = cli.start_server(serve_search)
    command = rf"""curl "{api.url}/items?api_key=$KEY" -d "{{\"token\": \"$TOKEN\"}}" """
    cli.env["API_KEY"] = "query-secret"
    cli.run_command("tap-rest", "--init", command, "--yes").assert_success()
    assert api.requests == []

    cli.env["API_TOKEN"] = "body-secret"
    text = cli.run_command("tap-rest", "--init", command, "--yes").assert_success().stdout

    assert "-secret" not in text
    assert run_generated_config(cli, text).assert_success().get_records() == RECORDS
    assert (api.requests[-1].query["api_key"], api.requests[-1].json["token"]) == ("query-secret", "body-secret")


def test_command_of_another_tool_is_not_quoted(cli):
    command = 'Invoke-WebRequest -Uri "https://example.com" -Headers @{"Authorization"="Bearer hunter22"}'

    result = cli.run_command("tap-rest", "--init", command)

    assert result.exit_code == 2
    assert "is not a URL, a file name or a curl command" in result.stderr
    assert "hunter22" not in result.stderr
