"""`batch.group_by`."""

import random

import pytest

from tests.support.messages import build_messages, build_state_messages
from tests.support.server import MockResponse


def build_route(**batch):
    return {"batch": {"group_by": "order_id", **batch}}


def test_each_group_has_one_request_with_the_last_version_of_its_records(cli):
    generator = random.Random(1)
    records = [{"id": generator.randrange(80), "order_id": generator.randrange(9), "n": n} for n in range(300)]
    server = cli.start_server(lambda request: {})
    route = build_route(size=2, body={"order": "{{ record.order_id }}", "lines": "{{ items }}"})

    result = cli.run_target(server, route, build_messages(records) + build_state_messages(n=1)).assert_success()

    latest_records = {record["id"]: record for record in records}
    expected_lines = {}
    for record in sorted(latest_records.values(), key=lambda record: record["n"]):
        expected_lines.setdefault(record["order_id"], []).append(record)
    assert {request.json["order"]: request.json["lines"] for request in server.requests} == expected_lines
    assert len(server.requests) == len(expected_lines)
    assert f"{len(latest_records)} sent, {300 - len(latest_records)} skipped" in result.stderr
    assert result.state == {"n": 1}


@pytest.mark.parametrize(
    ("route", "status", "request_count"),
    [
        pytest.param(build_route(atomic=True), 400, 2, id="atomic"),
        pytest.param(build_route(max_bytes=60), 200, 1, id="max-bytes"),
        pytest.param(
            build_route() | {"body": {"id": "{{ record.id }}", "n": "{{ record.n | int }}"}}, 200, 1, id="template"
        ),
        pytest.param(build_route() | {"params": {"n": "{{ record.n }}"}}, 200, 1, id="different-urls"),
    ],
)
def test_group_fails_as_a_whole(cli, route, status, request_count):
    records = [
        {"id": 1, "order_id": 1, "n": "1"},
        {"id": 2, "order_id": 2, "n": "1"},
        {"id": 3, "order_id": 1, "n": "x"},
    ]
    server = cli.start_server(lambda request: MockResponse({}, status if len(request.json) > 1 else 200))

    cli.run_target(server, route, build_messages(records), on_error="redirect").assert_success()

    assert len(server.requests) == request_count
    assert [record["id"] for record in cli.read_records()] == [1, 3]


def test_misspelled_field_fails_before_any_request(cli):
    server = cli.start_server(lambda request: {})
    schema, record = build_messages([{"id": 1, "order_ids": 1}])
    schema["schema"] = {"properties": {"id": {}, "order_ids": {}}}

    cli.run_target(server, build_route(), [schema, record]).assert_failure("did you mean `order_ids`")

    assert not server.requests
