"""Converted Airbyte manifests against a server. The expectations follow the source of Airbyte's CDK 7."""

import gzip

import pytest

from tests.support.airbyte import (
    SECRET,
    SECRET_INPUTS,
    build_cursor,
    build_manifest,
    build_option,
    build_paginator,
    build_router,
    build_stream,
    list_requests,
    run_manifest,
    serve_record,
)
from tests.support.server import MockResponse


def test_command_prints_a_config_that_syncs_with_the_same_inputs(cli):
    server = cli.start_server(serve_record)
    authenticator = {"type": "ApiKeyAuthenticator", "api_token": "{{ config.secret }}", "header": "X-Key"}
    parameters = {"closed": "{{ config.closed }}", "tag": "{{ config.tag }}", "team": "{{ config.get('team', '') }}"}
    stream = build_stream(url=server.url, requester={"authenticator": authenticator, "request_parameters": parameters})
    cli.write_file("manifest.yaml", build_manifest(stream, inputs=SECRET_INPUTS | {"closed": {"type": "boolean"}}))
    cli.write_file("inputs.json", {"variables": {"closed": False}, "secrets": {"secret": SECRET}})

    output = cli.run_command("tap-rest", "--init", "manifest.yaml", "--config", "inputs.json").stdout
    result = cli.run_command("tap-rest", "--config", cli.write_file("tap.yml", output), "--config", "inputs.json")

    assert result.assert_success().get_ids() == [1]
    assert server.requests[0].headers["X-Key"] == SECRET
    assert server.requests[0].query == {"closed": "False"}


def test_manifest_with_only_custom_code_exits_2_without_importing_it(cli):
    cli.write_file("components.py", "open('imported', 'w')")
    stream = build_stream(transformations=[{"type": "CustomTransformation", "class_name": "components.Step"}])

    result = cli.run_command("tap-rest", "--init", cli.write_file("manifest.yaml", build_manifest(stream)))

    result.assert_failure("items: transformations: uses the custom Python class", exit_code=2)
    assert not (cli.directory / "imported").exists()


def test_paginators_send_the_requests_of_airbyte(cli):
    def serve_pages(request):
        body = request.json if request.body else {}
        is_later_page = request.query.get("offset") or request.query.get("page") == "2" or "paging" in body
        if is_later_page:
            return {"data": [{"id": 3}], "next": None}
        next_value = "/links?page=2" if request.path == "/links" else "7"
        return {"data": [{"id": 1}, {"id": 2}], "next": next_value}

    server = cli.start_server(serve_pages)
    body_option = {"type": "RequestOption", "inject_into": "body_json", "field_path": ["paging", "after"]}
    paginators = {
        "offsets": build_paginator("OffsetIncrement", build_option("offset"), build_option("limit"), page_size=2),
        "pages": build_paginator(
            "PageIncrement", build_option("page"), page_size=2, start_from_page=1, inject_on_first_request=True
        ),
        "links": build_paginator("CursorPagination", {"type": "RequestPath"}, cursor_value="{{ response.next }}"),
        "cursors": build_paginator("CursorPagination", body_option, cursor_value="{{ response.next }}"),
    }
    requesters = {
        "links": {"request_parameters": {"state": "open"}},
        "cursors": {"http_method": "POST", "request_body_json": {"size": "2", "tag": "{{ config.tag }}"}},
    }
    streams = [
        build_stream(name, url=server.url, retriever=paginator, requester=requesters.get(name))
        for name, paginator in paginators.items()
    ]

    result = run_manifest(cli, *streams).assert_success()

    assert {name: result.get_ids(name) for name in paginators} == {name: [1, 2, 3] for name in paginators}
    assert [request.query for request in list_requests(server, "/offsets")] == [
        {"limit": "2"},
        {"limit": "2", "offset": "2"},
    ]
    assert [request.query for request in list_requests(server, "/pages")] == [{"page": "1"}, {"page": "2"}]
    assert list_requests(server, "/links")[1].query == {"page": "2", "state": "open"}
    assert [request.json for request in list_requests(server, "/cursors")] == [
        {"size": 2},
        {"size": 2, "paging": {"after": 7}},
    ]


def test_window_ends_exclude_one_granularity(cli):
    server = cli.start_server(
        lambda request: {"data": [{"id": request.query["to"], "updated_at": request.query["to"]}]}
    )
    cursor = build_cursor(
        datetime_format="%Y-%m-%d",
        start_datetime={"datetime": "01/12/2023", "datetime_format": "%d/%m/%Y", "min_datetime": "01/01/2024"},
        end_datetime="2024-01-08",
        step="P3D",
        cursor_granularity="P1D",
        start_time_option=build_option("from"),
        end_time_option=build_option("to"),
    )

    result = run_manifest(cli, build_stream(url=server.url, incremental_sync=cursor)).assert_success()

    assert sorted((request.query["from"], request.query["to"]) for request in server.requests) == [
        ("2024-01-01", "2024-01-03"),
        ("2024-01-04", "2024-01-06"),
        ("2024-01-07", "2024-01-08"),
    ]
    assert result.get_bookmark() == "2024-01-08"


def test_records_of_the_first_requested_period_are_kept(cli):
    times_by_format = {"%Y-%m-%d": "2024-03-06", "%Y-%m": "2024-03", "%Y-%m-%dT%H:00:00Z": "2024-03-06T10:00:00Z"}
    server = cli.start_server(lambda request: {"data": [{"id": 1, "updated_at": request.query["from"]}]})
    start = {"datetime": "2024-03-06T10:30:00Z", "datetime_format": "%Y-%m-%dT%H:%M:%SZ"}
    cursors = [
        build_cursor(datetime_format=time_format, start_datetime=start, start_time_option=build_option("from"))
        for time_format in times_by_format
    ]
    streams = [
        build_stream(f"items_{index}", url=server.url, incremental_sync=cursor) for index, cursor in enumerate(cursors)
    ]

    result = run_manifest(cli, *streams).assert_success()

    assert [result.get_ids(stream["name"]) for stream in streams] == [[1], [1], [1]]
    assert {request.query["from"] for request in server.requests} == set(times_by_format.values())


def test_data_feed_stops_at_the_first_old_record(cli):
    days = ["2024-01-03", "2024-01-02", "2024-01-01", "2023-12-31", "2023-12-30", "2023-12-29"]
    records = [{"id": index, "updated_at": f"{day}T00:00:00Z"} for index, day in enumerate(days)]

    def serve_feed(request):
        offset = int(request.query.get("after", 0))
        return {"data": records[offset : offset + 2], "next": offset + 2}

    server = cli.start_server(serve_feed)
    paginator = build_paginator("CursorPagination", build_option("after"), cursor_value="{{ response.next }}")
    stream = build_stream(url=server.url, retriever=paginator, incremental_sync=build_cursor(is_data_feed=True))

    result = run_manifest(cli, stream).assert_success()

    assert result.get_ids() == [0, 1, 2]
    assert len(server.requests) == 2


def test_routers_request_each_partition_of_airbyte(cli):
    records_by_path = {
        "/teams": [{"id": 1, "slug": "orgs/a", "name": "A"}, {"id": 2, "slug": None}, {"id": 3}],
        "/orgs/a/users": [{"id": 7}, {"id": 8}],
    }
    server = cli.start_server(lambda request: {"data": records_by_path.get(request.path, [])})

    def build_child(name, path, routers):
        return build_stream(name, url=server.url, requester={"path": path}, retriever={"partition_router": routers})

    teams = build_stream("teams", url=server.url)
    users = build_child("users", "{{ stream_partition.team }}/users", build_router(teams, "team", "slug"))
    user_router = build_router(users, "user")
    states = {
        "type": "ListPartitionRouter",
        "cursor_field": "team",
        "values": ["x"],
        "request_option": build_option("s"),
    }
    group = {"type": "GroupingPartitionRouter", "group_size": 5, "underlying_partition_router": user_router}
    team_router = build_router(teams, "team", "slug", extra_fields=[["name"]])
    streams = [
        build_child(
            "tasks", "tasks/{{ stream_slice.parent_slice.team }}/{{ stream_slice.user }}", [user_router, states]
        ),
        build_child(
            "pairs", "pairs/{{ stream_slice.extra_fields.name }}/{{ stream_slice.user }}", [team_router, user_router]
        ),
        build_child("groups", "groups?ids={{ stream_slice.user | join('-') }}", group),
    ]

    result = run_manifest(cli, *streams).assert_success()

    assert sorted(request.target for request in server.requests if request.path not in records_by_path) == [
        "/groups?ids=7-8",
        "/pairs/A/7",
        "/pairs/A/8",
        "/tasks/orgs/a/7?s=x",
        "/tasks/orgs/a/8?s=x",
    ]
    assert result.get_records("teams") == []


def test_filter_runs_before_the_transformations_in_their_order(cli):
    records = [
        {"id": 1, "isPublic": True, "attributes": {"Zip Code": "123", "secret": "a"}},
        {"id": 2, "isPublic": None, "attributes": {}},
        {"id": 3, "attributes": {"id": 4}},
    ]
    server = cli.start_server(lambda request: {"data": records})
    transformations = [
        {"type": "RemoveFields", "field_pointers": [["isPublic"], ["**", "secret"]]},
        {"type": "DpathFlattenFields", "field_path": ["attributes"], "delete_origin_value": True},
        {"type": "KeysToSnakeCase"},
        {"type": "AddFields", "fields": [{"path": ["home", "zip"], "value": "{{ record.zip_code }}"}]},
    ]
    selector = {"record_filter": {"condition": "{{ record.isPublic is not none }}"}}

    result = run_manifest(cli, build_stream(url=server.url, selector=selector, transformations=transformations))

    assert result.assert_success().get_records() == [
        {"id": 1, "zip_code": "123", "home": {"zip": 123}},
        {"id": 3, "attributes": {"id": 4}, "home": {"zip": ""}},
    ]


def test_json_in_a_string_field_has_the_text_of_airbyte(cli):
    values = ["a", "12", {"b": 1, "a": [None]}]
    server = cli.start_server(lambda request: {"data": [{"id": 1, "value": value} for value in values]})
    fields = [
        {"path": [name], "value": f"{{{{ record.value | {name} }}}}", "value_type": "string"}
        for name in ("tojson", "string")
    ]
    steps = [{"type": "AddFields", "fields": fields}, {"type": "RemoveFields", "field_pointers": [["value"]]}]

    records = run_manifest(cli, build_stream(url=server.url, transformations=steps)).assert_success().get_records()

    assert [record["tojson"] for record in records] == ["a", "12", '{"a": [null], "b": 1}']
    assert [record["string"] for record in records] == ["a", "12", '{"b": 1, "a": [null]}']


def test_decoders_and_schema_normalization_give_the_records_of_airbyte(cli):
    responses = {
        "/csv": MockResponse(gzip.compress(b'id;note\n1;"a;b"\n2;\n'), content_type="application/gzip"),
        "/xml": MockResponse(
            '<list><item id="1"><a>x</a></item><item id="2"><a/></item></list>', content_type="text/xml"
        ),
        "/lines": MockResponse("a\nb c\n", content_type="text/plain"),
        "/jsonl": MockResponse('{"data": [{"id": 1}, {"id": 2}]}\n{"data": {"id": 3}}\n'),
        "/typed": {"data": [{"id": "1", "price": "1.5", "code": 7}]},
    }
    server = cli.start_server(lambda request: responses[request.path])
    decoders = {
        "csv": ({"type": "GzipDecoder", "decoder": {"type": "CsvDecoder", "delimiter": ";"}}, []),
        "xml": ({"type": "XmlDecoder"}, ["list", "item"]),
        "lines": ({"type": "IterableDecoder"}, []),
        "jsonl": ({"type": "JsonlDecoder"}, ["data"]),
    }
    streams = [
        build_stream(
            name,
            url=server.url,
            retriever={"decoder": decoder},
            selector={"extractor": {"field_path": path}},
            primary_key=None,
        )
        for name, (decoder, path) in decoders.items()
    ]
    properties = {"id": {"type": "integer"}, "price": {"type": ["null", "number"]}, "code": {"type": "string"}}
    loader = {"type": "InlineSchemaLoader", "schema": {"type": "object", "properties": properties}}
    typed = build_stream("typed", url=server.url, selector={"schema_normalization": "Default"}, schema_loader=loader)

    result = run_manifest(cli, *streams, typed).assert_success()

    assert result.get_records("csv") == [{"id": "1", "note": "a;b"}, {"id": "2", "note": ""}]
    assert result.get_records("xml") == [{"@id": "1", "a": "x"}, {"@id": "2", "a": None}]
    assert result.get_records("lines") == [{"record": "a"}, {"record": "b c"}]
    assert result.get_ids("jsonl") == [1, 2, 3]
    assert result.get_records("typed") == [{"id": 1, "price": 1.5, "code": "7"}]


def test_response_filters_ignore_retry_and_fail(cli):
    def serve_errors(request):
        if request.path == "/busy" and len(list_requests(server, "/busy")) == 1:
            return MockResponse({"state": "busy"}, status=400, headers={"X-Wait": "0.01 seconds"})
        responses = {
            "/missing": MockResponse({}, status=404),
            "/disabled": MockResponse({"error": {"message": "The feature is off"}}, status=403),
            "/broken": {"state": "broken", "why": "no plan"},
        }
        return responses.get(request.path, {"data": [{"id": 1}]})

    server = cli.start_server(serve_errors)
    handler = {
        "backoff_strategies": [{"type": "WaitTimeFromHeader", "header": "X-Wait", "regex": r"[\d.]+"}],
        "response_filters": [
            {"action": "IGNORE", "http_codes": [404], "error_message_contains": "feature is off"},
            {"action": "RETRY", "predicate": "{{ response.get('state') == 'busy' }}"},
            {"action": "FAIL", "predicate": "{{ 'why' in response }}", "error_message": "Sorry: {{ response.why }}"},
        ],
    }
    names = ("missing", "disabled", "busy", "broken")

    result = run_manifest(
        cli, *(build_stream(name, url=server.url, requester={"error_handler": handler}) for name in names)
    )

    result.assert_failure("Sorry: no plan", "1 stream")
    assert result.get_ids("busy") == [1]


def test_later_filter_does_not_ignore_what_an_earlier_filter_fails(cli):
    responses = {
        "/locked": MockResponse({"reason": "locked"}, status=403),
        "/gone": MockResponse({"reason": "off"}, status=410),
        "/disabled": MockResponse({"reason": "off"}, status=403),
    }
    server = cli.start_server(lambda request: responses[request.path])
    filters = [
        {"action": "FAIL", "http_codes": [410], "predicate": "{{ response.reason == 'locked' }}"},
        {"action": "IGNORE", "http_codes": [403], "predicate": "{{ response.reason == 'off' }}"},
    ]
    handler = {"type": "CompositeErrorHandler", "error_handlers": [{"response_filters": filters}, {"max_retries": 0}]}
    streams = [build_stream(path[1:], url=server.url, requester={"error_handler": handler}) for path in responses]

    run_manifest(cli, *streams).assert_failure("2 streams", "locked: GET", "gone: GET")


def test_async_job_downloads_every_target(cli):
    def serve_job(request):
        if request.path == "/jobs":
            return {"id": "j1"}
        if request.path == "/jobs/j1":
            return {"state": "done", "urls": [f"{server.url}/files/{number}" for number in (1, 2, 3)]}
        rows = "" if request.path == "/files/2" else f"{request.path[-1]}\n"
        return MockResponse(f"id\n{rows}", content_type="text/csv")

    server = cli.start_server(serve_job)
    retriever = {
        "type": "AsyncRetriever",
        "creation_requester": {
            "url": f"{server.url}/jobs",
            "http_method": "POST",
            "request_body_json": {"from": "{{ stream_interval.start_time }}"},
        },
        "polling_requester": {"url": server.url + "/jobs/{{ creation_response.id }}"},
        "status_extractor": {"field_path": ["state"]},
        "status_mapping": {"running": ["queued"], "completed": ["done"], "failed": ["failed"], "timeout": []},
        "download_target_extractor": {"field_path": ["urls"]},
        "download_requester": {"url": "{{ download_target }}"},
        "download_decoder": {"type": "CsvDecoder"},
    }

    result = run_manifest(cli, build_stream(retriever=retriever, incremental_sync=build_cursor())).assert_success()

    assert result.get_ids() == ["1", "3"]
    assert server.requests[0].json == {"from": "2024-01-01T00:00:00Z"}


def test_leading_wildcard_selects_the_values_of_an_object(cli):
    server = cli.start_server(lambda request: {"a": {"id": 1}, "b": {"id": 2}})
    stream = build_stream(url=server.url, selector={"extractor": {"field_path": ["*"]}})

    assert run_manifest(cli, stream).assert_success().get_records("items") == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize(("field_path", "message"), [(["*"], "The response is an array"), (["data"], "$.data")])
def test_field_path_fails_on_an_array_instead_of_selecting_other_records(cli, field_path, message):
    server = cli.start_server(lambda request: MockResponse([{"id": 1, "data": {"id": 2}}]))
    stream = build_stream(url=server.url, selector={"extractor": {"field_path": field_path}})

    run_manifest(cli, stream).assert_failure(message)
