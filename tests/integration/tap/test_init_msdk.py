"""`--init` from a config of tap-rest-api-msdk. tests/live compares the result with that tap itself."""

import json
import re

import pytest

from rest_core.config.loader import validate_config
from rest_core.errors import ConfigError
from tap_rest.config import TapConfig
from tests.support.tap_init import generate_yaml, parse_yaml, run_generated_config

STREAM = {"name": "items", "path": "/items"}
MELTANO_PROJECT = """\
plugins:
  extractors:
    - name: tap-other
    - name: tap-rest-api-msdk
      config:
        api_url: ${SHOP_URL}
        auth_method: bearer_token
        streams:
          - {name: items, replication_key: at, source_search_field: filter, source_search_query: at gt \\$last_run_date}
"""


def convert_settings(cli, **settings):
    config = {"api_url": "https://example.com", "streams": [STREAM], **settings}
    return generate_yaml(cli.directory / cli.write_file("msdk.json", config))


def test_columns_are_flattened_and_the_bookmark_is_sent(cli):
    record = {"meta": {"id": 1, "changed-at": "2024-01-01"}, "meta_id": 1, "tags": ["é", 1.5], "raw": {"a.b": {}}}
    api = cli.start_server(lambda request: {"data": [record]})
    stream = STREAM | {
        "records_path": "$.data[*]",
        "primary_keys": ["meta_id"],
        "replication_key": "meta_changed_at",
        "except_keys": ["raw"],
        "source_search_field": "filter",
        "source_search_query": "changed gt '$last_run_date' {{ 6 * 7 }}",
    }
    text = convert_settings(cli, api_url=api.url, streams=[stream], store_raw_json_message=True)
    result = run_generated_config(cli, text).assert_success()
    expected_columns = {"meta_id": 1, "meta_changed_at": "2024-01-01", "tags": json.dumps(record["tags"])}
    expected_record = expected_columns | {"raw": '{"a.b": {}}', "_sdc_raw_json": record}
    assert json.loads(json.dumps(result.get_records(), default=float)) == [expected_record]

    cli.run_command("tap-rest", "--config", "tap.yml", "--state", cli.write_file("state.json", result.state))
    assert [request.query for request in api.requests] == [{}, {"filter": "changed gt '2024-01-01' {{ 6 * 7 }}"}]


def test_fields_with_different_values_and_one_column_name_fail(cli):
    api = cli.start_server(lambda request: [{"a": {"b": 1}, "a_b": 2}])
    run_generated_config(cli, convert_settings(cli, api_url=api.url)).assert_failure("`flatten`", "`a_b`")


def test_body_mode_sends_parameters_and_pages_in_the_body(cli):
    records = [{"id": index, "at": "2024-02-01"} for index in range(5)]
    api = cli.start_server(lambda request: records[request.json["from"] :][: request.json["size"]])
    text = convert_settings(
        cli,
        api_url=api.url,
        use_request_body_not_params=True,
        pagination_request_style="simple_offset_paginator",
        pagination_response_style="offset",
        pagination_next_page_param="from",
        pagination_limit_per_page_param="size",
        pagination_page_size=2,
        pagination_initial_offset=0,
        start_date="2024-01-01",
        replication_key="at",
        source_search_field="query",
        source_search_query='{"at": {"gt": "$last_run_date"}}',
    )
    assert run_generated_config(cli, text).assert_success().get_records() == records
    assert api.requests[0].json["query"]["at"]["gt"].startswith("2024-01-01")


@pytest.mark.parametrize(
    "settings",
    [
        {"auth_method": "api_key", "api_keys": {"X-Key": "hunter22"}},
        {"auth_method": "basic", "username": "hunter22", "password": ""},
        {"auth_method": "oauth", "access_token_url": "/t", "client_secret": "hunter22", "oauth_expiration_secs": 60},
        {"auth_method": "oauth", "access_token_url": "/t", "grant_type": "password", "password": "hunter22"},
        {"auth_method": "aws", "aws_credentials": {"aws_access_key_id": "a", "aws_secret_access_key": "hunter22"}},
        {"headers": {"Authorization": "hunter22"}, "backoff_type": "message"},
        {"params": {"apikey": "hunter22"}, "backoff_type": "header", "backoff_param": "X-Wait"},
        {"params": {"user_key": "hunter22hunter22hunter22", "login": {"password": "hunter22"}}},
        {"params": {"logins": [{"api_key": "hunter22"}]}, "use_request_body_not_params": True},
        {"params": {"login": '{"password": "hunter22"}'}},
        {"auth_method": "oauth", "access_token_url": "/t?client_secret=hunter22"},
        {"streams": [{"name": "a", "path": "/a?access_token=hunter22"}, {"name": "b", "path": "/b"}]},
    ],
)
def test_credential_becomes_a_placeholder_in_a_valid_config(cli, monkeypatch, settings):
    text = convert_settings(cli, **settings)
    assert "hunter22" not in text
    for name in re.findall(r"env\.(\w+)", text):
        monkeypatch.setenv(name, "/token" if name == "API_URL" else "value")
    assert validate_config(parse_yaml(text), TapConfig).streams


def test_unknown_settings_are_named(cli):
    text = convert_settings(cli, future=1, streams=[STREAM | {"method": "POST"}])
    assert "not converted: future, items.method." in text


def test_meltano_project_is_a_source(cli):
    config = parse_yaml(generate_yaml(cli.directory / cli.write_file("meltano.yml", MELTANO_PROJECT)))
    assert (config["base_url"], config["auth"]["token"]) == ("{{ env.SHOP_URL }}", "{{ env.API_TOKEN }}")
    assert config["streams"][0]["params"] == {"filter": "{{ ('at gt ' ~ since) if since else none }}"}


def test_invalid_setting_is_reported_with_its_path(cli):
    with pytest.raises(ConfigError, match=r"streams\.0\.name: Field required"):
        convert_settings(cli, streams=[{"path": "/items"}])


def test_stream_without_a_path_requests_the_exact_api_url(cli):
    api = cli.start_server(lambda request: [{"id": 1}])
    text = convert_settings(cli, api_url=f"{api.url}/v1/orders", streams=[{"name": "items"}])
    run_generated_config(cli, text).assert_success()
    assert [request.path for request in api.requests] == ["/v1/orders"]


def test_meltano_variables_inside_values_become_templates(cli):
    def convert_stream(**stream):
        settings = {"api_url": "https://${HOST}/v1", "streams": [STREAM | stream]}
        project = {"plugins": {"extractors": [{"config": settings}]}}
        return parse_yaml(generate_yaml(cli.directory / cli.write_file("meltano.json", project)))

    config = convert_stream(path=r"/orgs/${ORG}?team=$TEAM&\$top=1")
    assert config["base_url"] == "https://{{ env.HOST }}/v1"
    assert config["streams"][0]["path"] == "/orgs/{{ env.ORG }}"
    assert config["streams"][0]["params"] == {"team": "{{ env.TEAM }}", "$top": "1"}
    with pytest.raises(ConfigError, match=r"streams\.0\.name uses an environment variable"):
        convert_stream(name="$NAME")
