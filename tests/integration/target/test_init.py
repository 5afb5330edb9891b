"""`target-rest --init`."""

from rest_core.helpers.files import parse_json_or_yaml
from tests.support.handlers import NOT_FOUND, serve_by_path, serve_status
from tests.support.messages import build_messages


def test_openapi_config_routes_deletes_updates_and_inserts(cli):
    server = cli.start_server(serve_by_path({"/items/2": NOT_FOUND}, default={}))
    write_operation = {"requestBody": {"content": {"application/json": {"schema": {"properties": {"id": {}}}}}}}
    document = {
        "openapi": "3.0.0",
        "servers": [{"url": server.url}],
        "paths": {
            "/items": {"post": write_operation, "delete": {}},
            "/items/{itemId}": {"put": write_operation, "delete": {}},
        },
    }
    records = [{"id": 1}, {"id": 2}, {"id": None, "name": "new"}, {"id": 3, "_sdc_deleted_at": "2024-01-01"}]

    init_result = cli.run_command("target-rest", "--init", cli.write_file("api.json", document)).assert_success()
    config_path = cli.write_file("target.yml", init_result.stdout)
    cli.run_command("target-rest", "--config", config_path, stdin=build_messages(records, keys=())).assert_success()

    request_lines = sorted(f"{request.method} {request.path}" for request in server.requests)
    assert request_lines == ["DELETE /items/3", "POST /items", "POST /items", "PUT /items/1", "PUT /items/2"]


def test_endpoint_config_is_generated_without_a_write_request(cli):
    server = cli.start_server(serve_status(405))

    result = cli.run_command("target-rest", "--init", f"{server.url}/v1/events").assert_success()

    config = parse_json_or_yaml(result.stdout.encode(), "target.yml")
    assert config["streams"] == [{"name": "events", "method": "POST", "path": "/v1/events"}]
    assert [request.method for request in server.requests] == ["GET"]
