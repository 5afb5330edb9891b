"""The `matches` setting of a lookup step, and `skip` as a template."""

import pytest

from target_rest.config import RouteConfig
from target_rest.lookup_steps import apply_default_matches
from tests.support.messages import build_messages, build_records

# The record with ID n has n matches.
MESSAGES = build_messages(build_records(0, 3))
SEARCH = {"path": "/find", "params": {"ref": "{{ record.id }}"}}
SQL_SEARCH = "select slug from items where ref = {{ record.id }}"
VALUE_BODY = {"body": {"owner": "{{ before.value }}"}}


def serve_matches(request):
    match_count = int(request.query.get("ref", 0))
    return {"results": [{"id": 10 + index} for index in range(match_count)]}


def build_route(selector, **step):
    lookup = {"path": "/find", "params": {"ref": "{{ record.id }}"}, "values": {"id": selector}, **step}
    return {"before": [lookup], "body": {"ref": "{{ record.id }}", "owner": "{{ before.id }}"}}


def get_owners(server):
    return {request.json["ref"]: request.json["owner"] for request in server.requests if request.method == "POST"}


@pytest.mark.parametrize(
    ("selector", "matches", "expected_owners"),
    [
        ("$.results[0].id", "one", {1: 10}),
        ("$.results[*].id", "at_most_one", {0: None, 1: 10}),
        ("$.results[?(@.id > 0)].id", "one", {1: 10}),
        ("{{ body.results[0].id }}", "at_most_one", {0: None, 1: 10}),
        ("$.results[0].id", "first", {0: None, 1: 10, 2: 10}),
        ("$.results[0].id", None, {0: None, 1: 10}),
    ],
)
def test_record_is_rejected_unless_the_match_count_is_allowed(cli, selector, matches, expected_owners):
    server = cli.start_server(serve_matches)

    result = cli.run_target(server, build_route(selector, matches=matches), MESSAGES, on_error="redirect")

    result.assert_success()
    assert get_owners(server) == expected_owners
    assert f"{3 - len(expected_owners)} rejected, 0 unknown" in result.stderr


def test_first_result_that_is_no_identifier_is_used_with_a_warning(cli):
    server = cli.start_server(lambda request: {"results": [{"latitude": 59}, {"latitude": 60}]})

    result = cli.run_target(server, build_route("$.results[0].latitude"), MESSAGES).assert_success()

    assert get_owners(server) == {0: 59, 1: 59, 2: 59}
    assert result.stderr.count("uses the first") == 1


def test_ambiguous_lookup_deletes_nothing_by_default(cli):
    server = cli.start_server(serve_matches)
    route = {"before": build_route("$.results[0].id")["before"], "method": "DELETE", "path": "/items/{{ before.id }}"}

    cli.run_target(server, route, build_messages([{"id": 2}])).assert_failure("more than one match", "matches: first")

    assert [request.method for request in server.requests] == ["GET"]


@pytest.mark.parametrize(
    ("step", "route", "expected_matches"),
    [
        (SEARCH | {"values": {"value": "$[0].slug"}}, {"path": "/items/{{ before.value }}"}, "at_most_one"),
        (SEARCH | {"values": {"value": "{{ body[0].ContactID }}"}}, VALUE_BODY, "at_most_one"),
        ({"path": "/find?ref={{ record.id }}", "values": {"value": "$[0].owner_id"}}, VALUE_BODY, "at_most_one"),
        (SEARCH | {"values": {"value": "$[0].valid"}}, VALUE_BODY, None),
        (SEARCH | {"values": {"value": "$[0].id"}}, {"skip": "{{ before.value }}"}, None),
        ({"path": "/products/{{ record.id }}", "values": {"value": "$.variants[0].id"}}, VALUE_BODY, None),
        ({"sql": SQL_SEARCH}, {"path": "/items/{{ before.slug }}"}, "at_most_one"),
        ({"sql": SQL_SEARCH + " order by created_at desc"}, {"path": "/items/{{ before.slug }}"}, None),
        ({"path": "/pipelines", "values": {"value": "$[0].id"}}, VALUE_BODY, None),
    ],
)
def test_default_applies_only_to_a_search_for_an_identifier(step, route, expected_matches):
    route_config = RouteConfig.model_validate({"name": "items", "path": "/items", "before": [step], **route})

    assert [step.matches for step in apply_default_matches(route_config)] == [expected_matches]


def test_sql_lookup_counts_its_rows(cli):
    server = cli.start_server(lambda request: {})
    sql = "select 10 as id from (select 1 as n union select 2) where n <= {{ record.id }}"
    route = build_route("$.id") | {"before": [{"sql": sql, "matches": "one"}]}

    cli.run_target(server, route, MESSAGES, on_error="ignore").assert_success()

    assert get_owners(server) == {1: 10}


def test_skip_template_removes_records_from_a_batch(cli):
    server = cli.start_server(serve_matches)
    route = build_route("$.results[0].id") | {"skip": "{{ before.id }}", "batch": {}}
    route["body"] = {"{% for n in [record.id, 5] %}": {"n": "{{ n }}"}}

    result = cli.run_target(server, route, MESSAGES).assert_success()

    assert [request.json for request in server.requests if request.method == "POST"] == [[[{"n": 0}, {"n": 5}]]]
    assert "1 sent, 2 skipped" in result.stderr
