"""The requests that the target sends: bodies, batching, retries, lookups, rules and dry runs."""

import base64
import hashlib
import hmac
import time

import pytest

from tests.support.handlers import serve_body, serve_by_method
from tests.support.messages import build_messages, build_records, build_state_messages, parse_json
from tests.support.server import MockResponse

PUT_ROUTE = {"method": "PUT", "path": "/items/{{ record.id }}"}


def get_error_messages_by_id(cli):
    return {record["id"]: record["_sdc_error"]["message"] for record in cli.read_records()}


def test_body_is_encoded_in_every_format(cli):
    file_content = b"\0\xff" * 200_000
    (cli.directory / "uploads").mkdir()
    (cli.directory / "uploads" / "a.bin").write_bytes(file_content)
    xml_batch = {"size": 2, "body": "<a>{{ items }}</a>"}
    settings_by_stream = {
        "default": {},
        "csv": {
            "body_format": "csv",
            "body": {"id": "{{ record.id }}", "n": "{{ record.name }}"},
            "batch": {"size": 2},
        },
        "text": {"body_format": "text", "body": "m,id={{ record.id }}", "batch": {"size": 2}},
        "xml": {"body_format": "xml", "body": "<n>{{ record.name }}</n>", "batch": xml_batch},
        "mixed": {"body_format": "xml", "body": {"n": "{{ record.name }}"}, "batch": xml_batch},
        "form": {
            "body_format": "form",
            "body": {"n": "{{ record.id }}"},
            "batch": {"size": 2, "body": {"r": "{{ items }}"}},
        },
        "column": {"body_format": "binary", "body": "{{ record.data | b64decode }}"},
        "file": {"body_format": "binary", "body": "{{ file('a.bin') }}"},
        "empty": {"body": None},
    }
    routes = [{"path": f"/{name}", **settings} for name, settings in settings_by_stream.items()]
    encoded_data = base64.b64encode(b"\xff\0").decode()
    records = [{"id": record_id, "name": "A&B", "data": encoded_data, "_sdc_x": 1} for record_id in (1, 2)]
    messages = [message for name in settings_by_stream for message in build_messages(records, name)]
    server = cli.start_server(serve_body({}))

    cli.run_target(server, routes, messages, files_root="uploads", concurrency=1).assert_success()

    last_request_by_path = {request.path: request for request in server.requests}
    assert {path: request.body for path, request in last_request_by_path.items()} == {
        "/default": b'{"id":2,"name":"A&B","data":"/wA="}',
        "/csv": b"id,n\r\n1,A&B\r\n2,A&B\r\n",
        "/text": b"m,id=1\nm,id=2",
        "/xml": b"<a><n>A&amp;B</n><n>A&amp;B</n></a>",
        "/mixed": b"<a><n>A&amp;B</n><n>A&amp;B</n></a>",
        "/form": b"r%5B0%5D%5Bn%5D=1&r%5B1%5D%5Bn%5D=2",
        "/column": b"\xff\0",
        "/file": file_content,
        "/empty": b"",
    }
    assert last_request_by_path["/file"].headers["Content-Length"] == "400000"


def test_batches_are_grouped_only_by_headers_that_depend_on_the_record(cli):
    server = cli.start_server(serve_body({}))
    headers = {"X-Tenant": "{{ record.id % 2 }}", "X-Id": "{{ uuid() }}", "X-Sign": "{{ request.body | hmac('k') }}"}
    route = {"headers": headers, "batch": {"size": 10}}

    cli.run_target(server, route, build_messages(build_records(0, 6))).assert_success()

    ids_by_tenant = {request.headers["X-Tenant"]: [item["id"] for item in request.json] for request in server.requests}
    assert ids_by_tenant == {"0": [0, 2, 4], "1": [1, 3, 5]}
    for request in server.requests:
        assert request.headers["X-Sign"] == hmac.new(b"k", request.body, hashlib.sha256).hexdigest()


@pytest.mark.parametrize("setting_name", ["base_url", "auth"])
def test_records_of_different_tenants_are_in_different_batches(cli, setting_name):
    server = cli.start_server(serve_body({}))
    tenant_settings = {
        "base_url": server.url + "/{{ record.tenant }}",
        "auth": {"type": "login", "steps": [{"path": "/login"}], "params": {"tenant": "{{ record.tenant }}"}},
    }
    config = {setting_name: tenant_settings[setting_name]}
    records = [{"id": 1, "tenant": "a"}, {"id": 2, "tenant": "b"}]

    cli.run_target(server, {"batch": {}}, build_messages(records), **config).assert_success()

    writes = []
    for request in server.requests:
        if request.body:
            first_segment = request.path.split("/")[1]
            writes.append((request.query.get("tenant", first_segment), request.json))
    assert sorted(writes) == [("a", [records[0]]), ("b", [records[1]])]


def test_retry_is_rendered_again_with_the_same_uuid(cli):
    def reject_first_token(request):
        if request.path == "/login":
            return {"token": f"token-{len(server.requests)}", "org": "acme"}
        if request.headers["X-Token"] == "token-1":
            return MockResponse({}, 401)
        return {}

    server = cli.start_server(reject_first_token)
    login_step = {"path": "/login", "method": "POST", "values": {"token": "$.token", "org": "$.org"}}
    auth = {"type": "login", "steps": [login_step], "headers": {"X-Token": "{{ auth.token }}"}}
    route = {
        "method": "PUT",
        "path": "/{{ auth.org }}/{{ uuid() }}",
        "headers": {"X-At": "{{ now }}"},
        "body": {"token": "{{ auth.token }}", "at": "at {{ now }}"},
        "batch": {"size": 5},
    }

    cli.run_target(server, route, build_messages(build_records(0, 2)), auth=auth).assert_success()

    first_attempt, second_attempt = (request for request in server.requests if request.method == "PUT")
    assert first_attempt.path.startswith("/acme/")
    assert second_attempt.path == first_attempt.path
    # The body has the new token, and the same `now` as the headers.
    assert second_attempt.json == [{"token": "token-3", "at": f"at {second_attempt.headers['X-At']}"}] * 2


def test_unrenderable_records_fail_without_splitting_their_batch(cli):
    server = cli.start_server(serve_body({}))
    records = [{"id": record_id, "count": "1", "text": "é"} for record_id in range(8)]
    records[2]["count"] = "x"
    records[5]["text"] = "東"
    records[6]["text"] = "x" * 999
    body = {"id": "{{ record.id }}", "count": "{{ record.count | int }}", "text": "{{ record.text }}"}
    route = {"name": "items", "body": body, "body_encoding": "latin-1"}
    routes = [route | {"when": "{{ record.id > 5 }}", "batch": {"max_bytes": 500}}, route | {"batch": {"size": 6}}]

    cli.run_target(server, routes, build_messages(records), on_error="redirect").assert_success()

    batches = [parse_json(request.body.decode("latin-1")) for request in server.requests]
    assert sorted([item["id"] for item in batch] for batch in batches) == [[0, 1, 3, 4], [7]]
    error_messages = get_error_messages_by_id(cli)
    assert "not a number" in error_messages[2]
    assert "body_encoding" in error_messages[5]
    assert "max_bytes" in error_messages[6]


def test_records_without_primary_keys_are_ordered_by_url_or_lookup(cli):
    applied_writes = []
    created_emails = set()

    def handle_request(request):
        if request.path == "/search":
            return [{"id": 7}] if request.query["email"] in created_emails else []
        version = request.json["version"]
        time.sleep(0.05 * (3 - version))  # Concurrent writes would finish in reverse order.
        if request.path == "/people":
            created_emails.add(request.json["id"])
        applied_writes.append((request.method, request.path, version))
        return {}

    server = cli.start_server(handle_request)
    upsert_route = {
        "name": "people",
        "before": [{"path": "/search", "params": {"email": "{{ record.id }}"}, "values": {"id": "$[0].id"}}],
        "method": "{{ 'PATCH' if before.id else 'POST' }}",
        "path": "/people{% if before.id %}/7{% endif %}",
    }
    records = [{"id": "a", "version": version} for version in range(3)]
    messages = build_messages(records, "items", keys=()) + build_messages(records, "people", keys=())

    cli.run_target(server, [{"name": "items", **PUT_ROUTE}, upsert_route], messages).assert_success()

    assert [version for method, _, version in applied_writes if method == "PUT"] == [0, 1, 2]
    assert [(method, path, version) for method, path, version in applied_writes if method != "PUT"] == [
        ("POST", "/people", 0),
        ("PATCH", "/people/7", 1),
        ("PATCH", "/people/7", 2),
    ]


def test_batch_is_regrouped_by_lookup_results(cli):
    def look_up_team(request):
        record_id = int(request.query["id"])
        if record_id == 4:
            return MockResponse({}, 500)
        return {"team": record_id % 2}

    server = cli.start_server(serve_by_method({"GET": look_up_team, "POST": {}}))
    route = {
        "before": [{"path": "/find", "params": {"id": "{{ record.id }}"}, "values": {"team": "$.team"}}],
        "path": "/teams/{{ before.team }}",
        "body": "{{ [record.id, before.team] }}",
        "batch": {"size": 9},
    }

    cli.run_target(server, route, build_messages(build_records(0, 5)), on_error="redirect").assert_success()

    bodies_by_path = {request.path: request.json for request in server.requests if request.body}
    assert bodies_by_path == {"/teams/0": [[0, 0], [2, 0]], "/teams/1": [[1, 1], [3, 1]]}
    # The lookup failed with a 500, but the record was never sent, so its outcome is known.
    assert [(record["id"], record["_sdc_error"]["outcome"]) for record in cli.read_records()] == [(4, "rejected")]


def test_fallback_after_partial_update_sends_all_fields_with_a_new_idempotency_key(cli):
    unchanged_record = {"id": 1, "a": 1, "b": 1}
    changed_record = {"id": 1, "a": 1, "b": 2}
    responses = {"GET": unchanged_record, "PATCH": MockResponse({}, 404), "POST": MockResponse({}, 201)}
    server = cli.start_server(serve_by_method(responses))
    route = {
        "method": "PATCH",
        "path": "/items/{{ record.id }}",
        "skip_unchanged": True,
        "idempotency_header": "Key",
        "on_reply": [{"status": 404, "do": {"method": "POST", "path": "/items"}}],
    }

    result = cli.run_target(server, route, build_messages([unchanged_record, changed_record]))

    result.assert_success()
    patch_request, post_request = (request for request in server.requests if request.body)
    assert patch_request.json == {"b": 2}
    assert post_request.json == changed_record
    assert patch_request.headers["Key"] != post_request.headers["Key"]
    assert "1 sent, 1 unchanged, 0 skipped" in result.stderr


def test_skip_unchanged_never_skips_a_delete(cli):
    record = {"id": 1, "name": "Ann"}
    server = cli.start_server(serve_body(record))
    defaults = {"path": "/items/{{ record.id }}", "body": {"name": "{{ record.name }}"}, "skip_unchanged": True}
    route = {"name": "items", "method": "{{ 'DELETE' if record._sdc_deleted_at else 'PUT' }}"}
    messages = build_messages([record, record | {"_sdc_deleted_at": "2024-01-01"}])

    result = cli.run_target(server, [route], messages, defaults=defaults)

    result.assert_success()
    assert "1 sent, 1 unchanged, 0 skipped" in result.stderr
    assert [request.method for request in server.requests if request.method != "GET"] == ["DELETE"]


def test_item_rules_apply_to_each_result(cli):
    codes_by_id = [200, 404, 409, 423, 500]

    def handle_request(request):
        if request.path == "/single":
            return {}
        return {"results": [{"code": codes_by_id[item["id"]]} for item in request.json]}

    server = cli.start_server(handle_request)
    rules = [
        {"when": "{{ result.code == 404 }}", "do": {"path": "/single", "body": {"new": "{{ record.id }}"}}},
        {"when": "{{ result.code == 409 }}", "do": "ok"},
        {"when": "{{ result.code == 423 }}", "do": "retry"},
        {"when": "{{ result.code != 200 }}", "do": "fail", "message": "code {{ result.code }}"},
    ]
    route = {"batch": {"results": "$.results"}, "on_reply": rules}
    records = build_records(0, 5)

    cli.run_target(server, route, build_messages(records), on_error="redirect").assert_success()

    assert [request.json for request in server.requests] == [records, {"new": 1}, [{"id": 3}], [{"id": 3}]]
    error_messages = get_error_messages_by_id(cli)
    assert error_messages.keys() == {3, 4}
    assert "3 attempts" in error_messages[3]
    assert "code 500" in error_messages[4]


def test_dry_run_prints_masked_requests_without_side_effects(cli):
    server = cli.start_server(serve_body({}))
    route = {
        "before": [{"path": "/find", "values": {"id": "$.id"}}],
        "path": "/items/{{ before.id }}",
        "body": {"key": "{{ secrets.key }}", "n": "{{ record.id }}"},
    }
    config = {
        "dry_run": True,
        "base_url": "{{ auth.instance_url }}",
        "auth": {"type": "oauth2", "token_url": f"{server.url}/token", "client_id": "id", "client_secret": "hush-hush"},
        "secrets": {"key": "t0ps3cret"},
        "responses_file": "responses.jsonl",
    }
    messages = build_messages([{"id": 7}]) + build_state_messages(n=1)

    result = cli.run_target(server, route, messages, **config)

    result.assert_success()
    assert "/find" in result.stderr
    assert "/items/before.id" in result.stderr
    assert '{"key":"***","n":7}' in result.stderr
    assert result.stdout == ""
    assert not server.requests
    assert not (cli.directory / "responses.jsonl").exists()
