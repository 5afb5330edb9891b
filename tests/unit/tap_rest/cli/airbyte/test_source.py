"""The config that a manifest is converted to: inputs, shared settings, omitted streams and invalid manifests."""

import copy
import json
import os
import random

import pytest

from rest_core.errors import ConfigError
from tests.support.airbyte import (
    build_cursor,
    build_manifest,
    build_option,
    build_paginator,
    build_router,
    build_stream,
    convert_to_config,
    convert_to_text,
    join_comments,
)
from tests.support.tap_init import parse_yaml

MUTATION_COUNT = int(os.environ.get("AIRBYTE_MUTATION_COUNT", "200"))
BEARER = {"type": "BearerAuthenticator", "api_token": "{{ config['api_key'] }}"}
INPUTS = {
    "api_key": {"type": "string", "airbyte_secret": True},
    "region": {"type": "string"},
    "size": {"type": "integer", "default": 50},
}
MANIFEST_WITH_REFERENCES = """
type: DeclarativeSource
definitions:
  requester:
    url_base: https://api.example.com/v1/
    authenticator: {type: BearerAuthenticator, api_token: "{{ config.api_key }}"}
    request_headers: {X-Version: "2"}
  stream:
    primary_key: id
    retriever:
      requester: "#/definitions/requester"
      record_selector: {extractor: {field_path: ["{{ parameters.key }}"]}}
    $parameters: {key: data}
streams:
  - {$ref: "#/definitions/stream", $parameters: {name: users, path: /users, key: data}}
  - {$ref: "#/definitions/stream", $parameters: {name: teams, path: teams/all, key: data}}
spec:
  connection_specification:
    required: [api_key]
    properties: {api_key: {type: string, airbyte_secret: true}}
"""


def test_references_and_parameters_give_a_short_config(tmp_path):
    assert convert_to_config(tmp_path, MANIFEST_WITH_REFERENCES) == {
        "secrets": {"api_key": "{{ env.API_KEY }}"},
        "base_url": "https://api.example.com/v1",
        "auth": {"type": "bearer", "token": "{{ secrets.api_key }}"},
        "defaults": {"headers": {"X-Version": "2"}, "records": "$.data", "pagination": "none", "primary_keys": ["id"]},
        "streams": [{"name": "users", "path": "/users"}, {"name": "teams", "path": "/teams/all"}],
    }


def build_manifest_with_inputs():
    parameters = {"region": "{{ config.region }}", "size": "{{ config.size }}"}
    stream = build_stream(requester={"authenticator": BEARER, "request_parameters": parameters})
    return build_manifest(stream, inputs=INPUTS, required=["api_key"])


def test_inputs_become_typed_environment_placeholders(tmp_path):
    config = convert_to_config(tmp_path, build_manifest_with_inputs())

    assert config["variables"] == {
        "region": "{{ env.API_REGION | default(none) }}",
        "size": "{{ env.API_SIZE | default(50) | fromjson }}",
    }


def test_secret_file_is_kept_in_the_config(tmp_path):
    secret_files = {"api_key": str(tmp_path / "key")}
    (tmp_path / "key").write_text("hunter2222")

    text = convert_to_text(tmp_path, build_manifest_with_inputs(), secret_files=secret_files)

    assert parse_yaml(text)["secret_files"] == secret_files
    assert "hunter2222" not in text


def test_shared_start_date_moves_to_the_top_level(tmp_path):
    cursor = build_cursor(start_time_option=build_option("since"))
    streams = [build_stream(name, incremental_sync=cursor) for name in ("users", "teams")]

    config = convert_to_config(tmp_path, build_manifest(*streams, build_stream()))

    assert config["start_date"] == "2024-01-01T00:00:00Z"
    assert not any("start_date" in stream for stream in config["streams"])


def test_given_variable_is_written_but_a_given_secret_is_not(tmp_path):
    settings = {"variables": {"region": "eu"}, "secrets": {"api_key": "hunter2222"}}

    config = convert_to_config(tmp_path, build_manifest_with_inputs(), **settings)

    assert config["variables"]["region"] == "eu"
    assert config["secrets"] == {"api_key": "{{ env.API_KEY }}"}


@pytest.mark.parametrize(("variables", "expected_type"), [({}, "bearer"), ({"login": {"method": "user"}}, "basic")])
def test_inputs_select_the_authenticator(tmp_path, variables, expected_type):
    branches = [
        {"properties": {"method": {"const": "token"}, "token": {"airbyte_secret": True}}, "required": ["token"]},
        {"properties": {"method": {"const": "user"}, "user": {"type": "string"}}, "required": ["user"]},
    ]
    authenticator = {
        "type": "SelectiveAuthenticator",
        "authenticator_selection_path": ["login", "method"],
        "authenticators": {
            "token": {"type": "BearerAuthenticator", "api_token": "{{ config.login.token }}"},
            "user": {"type": "BasicHttpAuthenticator", "username": "{{ config.login.user }}"},
        },
    }
    stream = build_stream(requester={"authenticator": authenticator})
    manifest = build_manifest(stream, inputs={"login": {"oneOf": branches}}, required=["login"])

    assert convert_to_config(tmp_path, manifest, variables=variables)["auth"]["type"] == expected_type


def test_streams_with_different_static_credentials_send_their_own(tmp_path):
    manifest = build_manifest(
        build_stream(requester={"authenticator": BEARER}), build_stream("public"), inputs=INPUTS, required=["api_key"]
    )

    config = convert_to_config(tmp_path, manifest)

    assert "auth" not in config
    assert [stream.get("headers") for stream in config["streams"]] == [
        {"Authorization": "Bearer {{ secrets.api_key }}"},
        None,
    ]


def test_second_host_is_trusted(tmp_path):
    requester = {"authenticator": BEARER}
    streams = [build_stream(name, url=f"https://{name}.example.com", requester=requester) for name in ("a", "b")]

    config = convert_to_config(tmp_path, build_manifest(*streams))

    assert config["trusted_hosts"] == ["b.example.com"]
    assert config["streams"][1]["path"] == "https://b.example.com/b"


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        pytest.param(
            {"requester": {"authenticator": {"type": "CustomAuthenticator", "class_name": "os.system"}}},
            "retriever.requester.authenticator: uses the custom Python class `os.system`",
            id="custom-class",
        ),
        pytest.param(
            {"transformations": [{"type": "AddFields", "fields": [{"path": ["a"], "value": "{{ config.api_key }}"}]}]},
            "adds a secret to its records",
            id="secret-in-records",
        ),
        pytest.param(
            {
                "selector": {"record_filter": {"condition": "{{ record.a }}"}},
                "retriever": build_paginator(
                    "CursorPagination", build_option("a"), cursor_value="1", stop_condition="{{ last_page_size < 9 }}"
                ),
            },
            "`last_page_size`",
            id="filtered-page-size",
        ),
        pytest.param({"requester": {"future": 1}}, "the field `future` of HttpRequester", id="unknown-field"),
        pytest.param({"transformations": [{"type": "Future"}]}, "the type `Future` is not", id="unknown-type"),
        pytest.param({"incremental_sync": build_cursor(clamping={"target": "DAY"})}, "`clamping`", id="clamping"),
        pytest.param({"requester": {"path": "{{ stream_state.a }}"}}, "variable `stream_state`", id="variable"),
        pytest.param({"retriever": {"record_selector": None}}, "`record_selector` is required", id="missing-field"),
        pytest.param(
            {"selector": {"extractor": {"record_expander": {"$parameters": {"merge_parent": True}}}}},
            "`merge_parent`",
            id="field-from-parameters",
        ),
        pytest.param({"selector": {"extractor": {"field_path": ["1"]}}}, "starts with an index", id="leading-index"),
        pytest.param(
            {"selector": {"extractor": {"field_path": [], "record_expander": {"expand_records_from_field": ["a"]}}}},
            "without a `field_path`",
            id="expanded-root",
        ),
        pytest.param({"requester": {"path": "users/{id}"}}, "the converted setting `path`", id="invalid-setting"),
        pytest.param(
            {"retriever": {"partition_router": build_router(build_stream("users", requester={"future": 1}), "id")}},
            "parent `users`: retriever.requester: the field `future`",
            id="declined-parent",
        ),
    ],
)
def test_stream_without_an_exact_equivalent_is_named_with_the_reason(tmp_path, fields, reason):
    text = convert_to_text(tmp_path, build_manifest(build_stream(), build_stream("odd", **fields)))

    assert [stream["name"] for stream in parse_yaml(text)["streams"]] == ["items"]
    assert "Left out: odd: " in join_comments(text)
    assert reason in join_comments(text)


@pytest.mark.parametrize(("variables", "expected"), [({}, ["items"]), ({"all": True}, ["items", "extras"])])
def test_conditional_streams_follow_the_inputs(tmp_path, variables, expected):
    group = {"type": "ConditionalStreams", "condition": "{{ config.all }}", "streams": [build_stream("extras")]}

    text = convert_to_text(tmp_path, build_manifest(build_stream(), group), variables=variables)

    assert [stream["name"] for stream in parse_yaml(text)["streams"]] == expected
    assert "extras" in text


def test_input_rule_applies_to_the_templates(tmp_path):
    manifest = build_manifest_with_inputs()
    rule = {"type": "ConfigRemapField", "field_path": ["size"], "map": {"big": "100"}}
    manifest["spec"]["config_normalization_rules"] = {"transformations": [rule]}

    config = convert_to_config(tmp_path, manifest)

    assert config["streams"][0]["params"]["size"] == "{{ {'big': '100'}.get(vars.size, vars.size) }}"


def test_budget_and_concurrency_become_limits(tmp_path):
    search_policy = {
        "type": "FixedWindowCallRatePolicy",
        "period": "PT1H",
        "call_limit": 60,
        "matchers": [{"url_path_pattern": "^/v1/search"}],
    }
    rates = [{"limit": 10, "interval": "PT1S"}, {"limit": "{{ config.size }}", "interval": "PT1M"}]
    manifest = build_manifest(
        *map(build_stream, ("search", "users", "teams")),
        inputs=INPUTS,
        api_budget={"policies": [search_policy, {"type": "MovingWindowCallRatePolicy", "rates": rates}]},
        concurrency_level={"default_concurrency": "{{ config.get('workers', 8) }}", "max_concurrency": 5},
    )

    config = convert_to_config(tmp_path, manifest)

    assert config["rate_limit"] == ["10/1s", "50/1m"]
    assert [stream.get("rate_limit") for stream in config["streams"]] == ["60/1h", None, None]
    assert config["concurrency"] == 5


def test_later_error_handler_sees_only_what_the_earlier_one_fails(tmp_path):
    backoff = {"type": "ConstantBackoffStrategy", "backoff_time_in_seconds": 90}
    handlers = [
        {
            "max_retries": 2,
            "backoff_strategies": [backoff],
            "response_filters": [{"action": "FAIL", "http_codes": [409]}],
        },
        {"response_filters": [{"action": "IGNORE", "http_codes": [404, 409, 500]}]},
    ]
    requester = {"error_handler": {"type": "CompositeErrorHandler", "error_handlers": handlers}}

    [stream] = convert_to_config(tmp_path, build_manifest(build_stream(requester=requester)))["streams"]

    assert stream["on_reply"] == [{"status": [404, 409], "do": "end"}]
    assert stream["retries"] == {"attempts": 3, "delay": "90s", "max_delay": "90s"}


def test_cursor_that_neither_filters_nor_is_sent_gives_a_full_table_stream(tmp_path):
    [stream] = convert_to_config(tmp_path, build_manifest(build_stream(incremental_sync=build_cursor())))["streams"]

    assert stream.keys().isdisjoint({"replication_key", "start_date"})


def test_epoch_cursor_reads_times_without_a_zone_as_utc(tmp_path):
    cursor = build_cursor(
        datetime_format="%s",
        cursor_datetime_formats=["%Y-%m-%d %H:%M:%S"],
        start_datetime="0",
        start_time_option=build_option("after"),
    )

    [stream] = convert_to_config(tmp_path, build_manifest(build_stream(incremental_sync=cursor)))["streams"]

    assert stream["incremental"] == {"format": "epoch"}
    assert stream["timezone"] == "UTC"


def test_extra_field_that_differs_between_windows_is_declined(tmp_path):
    cursor = build_cursor(start_time_option=build_option("day"), step="P1D", cursor_granularity="PT1S")
    step = {"type": "AddFields", "fields": [{"path": ["day"], "value": "{{ stream_interval.start_time }}"}]}
    parent = build_stream("logs", incremental_sync=cursor, transformations=[step])
    child = build_stream(
        requester={"path": "{{ stream_slice.id }}/{{ stream_slice.extra_fields.day }}"},
        retriever={"partition_router": build_router(parent, "id", extra_fields=[["day"]])},
    )

    text = convert_to_text(tmp_path, build_manifest(parent, child))

    assert "`extra_fields` are ambiguous" in join_comments(text)


def test_current_time_is_not_used_as_a_primary_key(tmp_path):
    step = {"type": "AddFields", "fields": [{"path": ["id"], "value": "{{ now_utc() }}"}]}

    [stream] = convert_to_config(tmp_path, build_manifest(build_stream(transformations=[step])))["streams"]

    assert "primary_keys" not in stream


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        pytest.param("type: DeclarativeSource\nstreams: [", r"manifest.yaml.*line \d", id="syntax"),
        pytest.param(build_manifest({"$ref": "#/definitions/a"}), r"streams\[0\].\$ref: undefined", id="reference"),
        pytest.param(build_manifest("#/a", a={"b": "#/a"}), "a.b: circular reference", id="cycle"),
        pytest.param(build_manifest(streams="a"), "`streams` must be a list", id="streams-type"),
        pytest.param(build_manifest(), "`streams` is empty", id="no-streams"),
        pytest.param(build_manifest({"name": "users"}), "users: `retriever` is required", id="only-stream"),
    ],
)
def test_invalid_manifest_is_a_config_error_with_its_location(tmp_path, manifest, message):
    with pytest.raises(ConfigError, match=message):
        convert_to_text(tmp_path, manifest)


def list_slots(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    return [slot for key in keys for slot in [(node, key), *list_slots(node[key])]]


def test_damaged_manifest_is_converted_or_rejected_without_a_crash(tmp_path):
    oauth = {"type": "OAuthAuthenticator", "token_refresh_endpoint": "https://a.example.com", "scopes": ["a"]}
    filters = [{"action": "RETRY", "http_codes": [423], "predicate": "{{ response.busy }}"}]
    routers = [
        build_router(build_stream("users"), "user", extra_fields=[["name"]], request_option=build_option("user")),
        {"type": "ListPartitionRouter", "cursor_field": "state", "values": ["a", "b"]},
    ]
    stream = build_stream(
        requester={
            "authenticator": oauth | {"refresh_token_updater": {"refresh_token_config_path": ["api_key"]}},
            "request_body_json": {"a": ["{{ config.size }}"]},
            "request_parameters": {"region": "{{ config.region }}"},
            "error_handler": {"response_filters": filters},
        },
        retriever={
            "partition_router": routers,
            **build_paginator("OffsetIncrement", build_option("offset"), build_option("limit"), page_size=2),
        },
        incremental_sync=build_cursor(start_time_option=build_option("since"), step="P1D", cursor_granularity="PT1S"),
        transformations=[
            {"type": "AddFields", "fields": [{"path": ["a"], "value": "{{ record.b }}", "value_type": "integer"}]},
            {"type": "RemoveFields", "field_pointers": [["b"]]},
        ],
    )
    budget = {"policies": [{"type": "MovingWindowCallRatePolicy", "rates": [{"limit": 1, "interval": "PT1S"}]}]}
    original = build_manifest(stream, inputs=INPUTS, required=["api_key"], api_budget=budget)
    replacements = [None, True, -1, 1.5, "", "a", "{{", "{{ 1 / 0 }}", "*", [], [[]], [None], [1], {}, {"a": {}}]
    generator = random.Random(0)

    outcomes = set()
    for _ in range(MUTATION_COUNT):
        manifest = json.loads(json.dumps(original))
        container, key = generator.choice(list_slots(manifest)[1:])  # All but the root's `type`.
        container[key] = copy.deepcopy(generator.choice(replacements))
        try:
            outcomes.add(bool(convert_to_config(tmp_path, manifest)["streams"]))
        except ConfigError:
            outcomes.add(False)

    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ stream_slice.partition.region }}", "{{ each.region }}"),
        ("{{ stream_slice._partition['region'] }}", "{{ each.region }}"),
        ("{{ stream_slice.cursor_slice.start_time }}", "{{ since }}"),
        ("{{ stream_slice.get('partition', 'absent') }}", "absent"),
    ],
)
def test_attributes_of_a_slice_give_its_fields(tmp_path, template, expected):
    stream = build_stream(
        requester={"request_parameters": {"value": template}},
        retriever={"partition_router": {"type": "ListPartitionRouter", "cursor_field": "region", "values": ["eu"]}},
        incremental_sync=build_cursor(),
    )

    assert convert_to_config(tmp_path, build_manifest(stream))["streams"][0]["params"] == {"value": expected}
