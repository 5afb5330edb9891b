"""A config from `--init` reads every record, performs no action, and has suggestions that work."""

import re

import pytest

from rest_core.errors import ConfigError
from tests.support.handlers import serve_body, serve_by_path
from tests.support.messages import build_records
from tests.support.openapi import (
    INTEGER,
    STRING,
    build_array,
    build_object,
    build_operation,
    build_param,
    write_document,
)
from tests.support.server import MockResponse
from tests.support.tap_init import generate_yaml, parse_yaml, run_generated_config

RECORD_LIST = build_array(build_object(id=INTEGER))
CURSOR_PAGE = build_object(items=RECORD_LIST, next_cursor=STRING)


def generate_streams(cli, operations_by_path, *endpoint_globs):
    paths = {path: {"get": operation} for path, operation in operations_by_path.items()}
    config = parse_yaml(generate_yaml(write_document(cli, paths), endpoint_globs=endpoint_globs))
    return {stream["name"]: stream for stream in config["streams"]}


def generate_stream(cli, response_schema, *parameters):
    return generate_streams(cli, {"/items": build_operation(response_schema, *parameters)})["items"]


def probe_stream(cli, handler):
    return parse_yaml(generate_yaml(f"{cli.start_server(handler).url}/items"))["streams"][0]


def sync_endpoint(cli, handler):
    return run_generated_config(cli, generate_yaml(f"{cli.start_server(handler).url}/items"))


def uncomment_suggestions(text):
    return re.sub(r"(?m)^( *)# (sync_store:|detect_deletes:|- \{name:)", r"\1\2", text)


@pytest.mark.parametrize("endpoint_globs", [(), ("*",)], ids=["default", "glob"])
def test_operations_with_side_effects_are_omitted(cli, endpoint_globs):
    operations = {
        "/items": build_operation(RECORD_LIST),
        "/items/{id}/revoke": build_operation(RECORD_LIST),
        "/sessions": build_operation({}, summary="Logs out all sessions"),
        "/cache/bust": build_operation({}),
    }

    assert list(generate_streams(cli, operations, *endpoint_globs)) == ["items"]


def test_operation_named_like_an_action_is_selected_by_its_exact_path(cli):
    assert list(generate_streams(cli, {"/reset": build_operation(RECORD_LIST)}, "/reset")) == ["reset"]


def test_url_of_an_action_is_not_requested(cli):
    server = cli.start_server(serve_body([]))

    with pytest.raises(ConfigError, match="--yes"):
        generate_yaml(f"{server.url}/auth/logout")

    assert server.requests == []


@pytest.mark.parametrize(
    ("parameter", "expected_value"),
    [
        pytest.param(build_param("state", {"enum": ["open", "all"]}), "all", id="no-default"),
        pytest.param(build_param("status", build_array({"enum": ["publish", "any"]})), "any", id="array"),
        pytest.param(build_param("state", description="`open` or `all`"), "all", id="described"),
        pytest.param(build_param("includeArchived", {"type": "boolean"}), True, id="include-flag"),
        pytest.param(build_param("hide_closed", {"type": "boolean", "default": True}), False, id="exclude-flag"),
        pytest.param(
            build_param("start_date", {"format": "date"}, description="Defaults to 30 days ago."),
            "2000-01-01",
            id="date-range",
        ),
        pytest.param(build_param("match", {"enum": ["all", "any"]}), None, id="operator"),
        pytest.param(build_param("status", {"enum": ["open", "closed"]}), None, id="optional-filter"),
    ],
)
def test_documented_default_filter_is_disabled(cli, parameter, expected_value):
    stream = generate_stream(cli, RECORD_LIST, parameter)

    assert stream.get("params", {}).get(parameter["name"]) == expected_value


def test_filter_without_a_match_all_value_is_read_for_each_value(cli):
    server = cli.start_server(lambda request: [{"id": {"false": 1, "true": 2}[request.query["archived"]]}])
    operation = build_operation(RECORD_LIST, build_param("archived", {"type": "boolean", "default": False}))
    paths = {"/items": {"get": operation}, "/items/{id}/notes": {"get": operation}}

    result = run_generated_config(cli, generate_yaml(write_document(cli, paths, server.url))).assert_success()

    assert sorted(result.get_ids("items")) == [1, 2]
    assert len(result.get_records("notes")) == 4


def test_offset_is_preferred_to_a_cursor_that_may_be_opt_in(cli):
    stream = generate_stream(cli, CURSOR_PAGE, build_param("cursor"), build_param("offset", INTEGER))

    assert stream["pagination"]["type"] == "offset"


@pytest.mark.parametrize(
    ("description", "initial_cursor"),
    [
        pytest.param("Send an empty string for the first page.", "", id="empty"),
        pytest.param("Use `*` to start.", "*", id="asterisk"),
    ],
)
def test_documented_initial_cursor_is_sent(cli, description, initial_cursor):
    def handle_request(request):
        if request.query.get("cursor") == "second":
            return {"items": [{"id": 2}], "next_cursor": None}
        return {
            "items": [{"id": 1}],
            "next_cursor": "second" if request.query.get("cursor") == initial_cursor else None,
        }

    paths = {"/items": {"get": build_operation(CURSOR_PAGE, build_param("cursor", description=description))}}
    text = generate_yaml(write_document(cli, paths, cli.start_server(handle_request).url))

    assert run_generated_config(cli, text).assert_success().get_ids() == [1, 2]


@pytest.mark.parametrize(("record_count", "expected_exit_code"), [(85, 0), (150, 1)])
def test_documented_result_window_fails_the_sync_only_when_reached(cli, record_count, expected_exit_code):
    def handle_request(request):
        offset = int(request.query["offset"])
        return build_records(0, record_count)[offset : offset + 10] if offset <= 100 else []

    paths = {"/items": {"get": build_operation(RECORD_LIST, build_param("offset", INTEGER | {"maximum": 100}))}}
    text = generate_yaml(write_document(cli, paths, cli.start_server(handle_request).url))

    assert run_generated_config(cli, text).exit_code == expected_exit_code


def test_approximate_total_does_not_end_pagination(cli):
    page = build_object(items=RECORD_LIST, total=INTEGER | {"description": "An estimate of the matches."})

    assert "total" not in generate_stream(cli, page, build_param("offset", INTEGER))["pagination"]


@pytest.mark.parametrize(
    "description", ["Results per page (max 250).", "Between 1 and 250; default 10.", "The maximum is 250."]
)
def test_page_size_is_the_described_maximum(cli, description):
    size_param = build_param("limit", INTEGER, description=description)

    assert generate_stream(cli, RECORD_LIST, build_param("offset", INTEGER), size_param)["pagination"]["size"] == 250


def test_list_that_requires_only_an_id_is_linked_to_its_stream(cli):
    operations = {
        "/jobs": build_operation(RECORD_LIST, build_param("policy_id", required=True)),
        "/policies": build_operation(RECORD_LIST),
        "/policy/{policyId}/rules": build_operation(RECORD_LIST),
        "/jobs/{id}/steps": build_operation(RECORD_LIST),
    }
    server = cli.start_server(serve_body([{"id": 7}]))
    paths = {path: {"get": operation} for path, operation in operations.items()}

    run_generated_config(cli, generate_yaml(write_document(cli, paths, server.url))).assert_success()

    targets = {request.target for request in server.requests}
    assert targets == {"/policies", "/jobs?policy_id=7", "/policy/7/rules", "/jobs/7/steps"}


def test_lists_that_require_each_other_form_no_cycle(cli):
    operations = {
        "/teams": build_operation(RECORD_LIST, build_param("user_id", required=True)),
        "/users": build_operation(RECORD_LIST, build_param("team_id", required=True)),
    }

    assert ["parent" in stream for stream in generate_streams(cli, operations).values()].count(True) == 1


def test_key_is_the_field_in_the_path_of_an_item(cli):
    team = build_object(slug=STRING)
    operations = {"/teams": build_operation(build_array(team)), "/teams/{team_slug}": build_operation(team)}

    assert generate_streams(cli, operations)["teams"]["primary_keys"] == ["slug"]


@pytest.mark.parametrize("has_document", [True, False], ids=["document", "endpoint"])
def test_uncommented_suggestions_emit_child_tables_and_deletes(cli, has_document):
    orders = [{"id": 1, "lines": [{"sku": "a"}]}, {"id": 2, "lines": []}]
    server = cli.start_server(serve_by_path({"/orders": orders}))
    schema = build_array(build_object(id=INTEGER, lines=build_array(build_object(sku=STRING))))
    document_path = write_document(cli, {"/orders": {"get": build_operation(schema)}}, server.url)
    text = uncomment_suggestions(generate_yaml(document_path if has_document else f"{server.url}/orders"))

    first_result = run_generated_config(cli, text).assert_success()
    orders.pop()
    second_result = run_generated_config(cli, text).assert_success()

    assert [line["sku"] for line in first_result.get_records("orders_lines")] == ["a"]
    assert [order["id"] for order in second_result.get_records("orders") if order.get("_sdc_deleted_at")] == [2]


@pytest.mark.parametrize("param", ["offset", "cursor"])
def test_null_cursor_does_not_hide_later_pages(cli, param):
    def handle_request(request):
        start = int(request.query.get(param, "").strip("*") or 0)
        has_cursor = param == "cursor" and "cursor" in request.query and start < 20
        return {
            "items": build_records(0, 23)[start : start + 10],
            "next_cursor": str(start + 10) if has_cursor else None,
        }

    assert sync_endpoint(cli, handle_request).assert_success().get_ids() == list(range(23))


def test_total_at_a_result_window_does_not_end_pagination(cli):
    def handle_request(request):
        offset = int(request.query.get("offset", 0))
        if offset >= 30:
            return MockResponse({"error": "Result window is too large"}, 400)
        return {"items": build_records(offset, offset + 10), "total": 30}

    sync_endpoint(cli, handle_request).assert_failure("400")


def test_default_filter_is_found_although_the_first_page_does_not_show_it(cli):
    records = [{"id": index, "state": "open" if index < 12 else "closed"} for index in range(17)]

    def handle_request(request):
        state = request.query.get("state", "open")
        offset = int(request.query.get("offset", 0))
        return [record for record in records if state in ("all", record["state"])][offset : offset + 10]

    assert sync_endpoint(cli, handle_request).assert_success().get_records() == records


def test_page_size_is_raised_only_to_what_the_api_honors(cli):
    def handle_request(request):
        size = int(request.query.get("per_page", 10))
        start = (max(int(request.query.get("page", 1)), 1) - 1) * size
        return build_records(0, 330)[start : start + min(size, 100)]

    text = generate_yaml(f"{cli.start_server(handle_request).url}/items?per_page=5")

    assert parse_yaml(text)["streams"][0]["pagination"]["size"] == 100
    assert run_generated_config(cli, text).assert_success().get_ids() == list(range(330))


def test_records_and_cursor_are_found_in_a_mediawiki_envelope(cli):
    def handle_request(request):
        if request.query.get("apcontinue") == "B":
            return {"batchcomplete": "", "query": {"allpages": [{"title": "B"}]}}
        continuation = {"apcontinue": "B", "continue": "-||"}
        return {"batchcomplete": "", "continue": continuation, "query": {"allpages": [{"title": "A"}]}}

    assert sync_endpoint(cli, handle_request).assert_success().get_records() == [{"title": "A"}, {"title": "B"}]


def test_records_are_found_in_an_object_keyed_by_id(cli):
    body = {"batchcomplete": "", "query": {"pages": {"11": {"title": "A"}, "12": {"title": "B"}}}}

    records = sync_endpoint(cli, serve_body(body)).assert_success().get_records()

    assert records == [{"_key": "11", "title": "A"}, {"_key": "12", "title": "B"}]


@pytest.mark.parametrize(("filtered_field", "expected_key"), [("updated_at", "updated_at"), ("created_at", None)])
def test_bare_since_is_used_only_if_it_filters_by_the_modification_time(cli, filtered_field, expected_key):
    records = [
        {"id": day, "created_at": f"2024-01-0{day}T00:00:00Z", "updated_at": f"2024-01-0{day + 2}T00:00:00Z"}
        for day in range(1, 8)
    ]

    def handle_request(request):
        return [record for record in records if record[filtered_field] >= request.query.get("since", "")]

    assert probe_stream(cli, handle_request).get("replication_key") == expected_key


def test_replication_key_is_found_in_a_container_of_fields(cli):
    records = [{"key": f"A-{day}", "fields": {"updated": f"2024-01-0{day}T00:00:00Z"}} for day in range(1, 8)]

    def handle_request(request):
        return [record for record in records if record["fields"]["updated"] >= request.query.get("updated_after", "")]

    stream = probe_stream(cli, handle_request)

    assert stream["primary_keys"] == ["key"]
    assert stream["replication_key"] == "fields.updated"


@pytest.mark.parametrize(
    ("password", "expected_username"),
    [("test-password", "alice-user"), ("", "{{ env.API_USERNAME }}"), ("X", "{{ env.API_USERNAME }}")],
)
def test_username_is_copied_unless_it_is_the_credential(cli, password, expected_username):
    username = "alice-user" if len(password) > 1 else "key-of-the-account"
    settings = {"auth": {"type": "basic", "username": username, "password": password}}

    config = parse_yaml(generate_yaml(cli.start_server(serve_body([])).url, settings=settings))

    assert config["auth"]["username"] == expected_username


@pytest.mark.parametrize("is_remote", [False, True], ids=["file", "url"])
@pytest.mark.parametrize(
    ("content", "expected_cause"),
    [
        pytest.param('{"openapi": "3.0.0",\n"paths": {', "line", id="truncated-json"),
        pytest.param('{"openapi": "4.0.0", "paths": {}}', "unsupported version", id="version"),
        pytest.param('{"openapi": "3.0.0", "paths": []}', "`paths`", id="paths"),
        pytest.param("<Edmx><DataServices>", "line 1", id="truncated-metadata"),
    ],
)
def test_broken_document_is_a_config_error_with_its_location(cli, content, expected_cause, is_remote):
    location = cli.directory / cli.write_file("$metadata", content)
    if is_remote:
        location = f"{cli.start_server(serve_body(MockResponse(content.encode()))).url}/$metadata"

    with pytest.raises(ConfigError, match=f"metadata.*{expected_cause}"):
        generate_yaml(location)


def test_filter_on_the_creation_time_is_only_suggested(cli):
    records = [{"id": index, "created": 1_700_000_000 + index} for index in range(7)]
    server = cli.start_server(
        lambda request: [record for record in records if record["created"] >= int(request.query.get("created[gte]", 0))]
    )

    text = generate_yaml(f"{server.url}/items")

    assert '# "created[gte]": "{{ since }}"' in text
    assert "# replication_key: created" in text
    assert run_generated_config(cli, text).assert_success().get_records() == records


@pytest.mark.parametrize(("record_count", "expected_exit_code"), [(990, 0), (1300, 1)])
def test_search_that_silently_ends_at_a_result_window_fails_the_sync(cli, record_count, expected_exit_code):
    def handle_request(request):
        start = (max(int(request.query.get("page", 1)), 1) - 1) * 200
        return {"hits": build_records(0, min(record_count, 1000))[start : start + 200]}

    text = generate_yaml(f"{cli.start_server(handle_request).url}/search")

    assert run_generated_config(cli, text).exit_code == expected_exit_code


def test_capped_page_size_without_pagination_fails_the_sync(cli):
    result = sync_endpoint(cli, lambda request: build_records(0, min(int(request.query.get("limit", 10)), 100)))

    result.assert_failure("the page is full")
