"""`--plan`."""

import random
import re
from collections import Counter

import pytest

from tests.support.crm import CrmSync, build_contacts, build_routes, build_tombstone
from tests.support.handlers import serve_body
from tests.support.messages import build_messages, build_records, build_state_messages
from tests.support.odata_metadata import build_shop_metadata
from tests.support.odata_service import MockODataService
from tests.support.server import MockResponse

LOOKUP_STEP = {"path": "/search", "params": {"ref": "{{ record.id }}"}, "values": {"id": "$[0].id"}}
ACTIVATE_VERSION = {"type": "ACTIVATE_VERSION", "stream": "items", "version": 1}


@pytest.fixture
def sync(cli):
    return CrmSync(cli)


def run_plan(sync, messages, *args, **config):
    """Return the text of a plan, after checking that it changed no file and sent no write."""
    store_bytes = sync.store_path.read_bytes() if sync.store_path.exists() else None
    sync.server.requests.clear()

    result = sync.cli.wait_for_exit(sync.start_process("--plan", *args, **config), messages).assert_success()

    assert result.stdout == ""
    assert set(sync.methods) <= {"GET"}
    assert (sync.store_path.read_bytes() if sync.store_path.exists() else None) == store_bytes
    assert not (sync.cli.directory / "errors").exists()
    return result.stderr


def test_plan_without_a_store_counts_each_route(cli):
    server = cli.start_server(serve_body({}))
    routes = [
        {"name": "items", "when": "{{ record.id < 2 }}", "skip": True},
        {"name": "items", "when": "{{ record.id == 2 }}", "method": "DELETE", "path": "/items/{{ record.id }}"},
        {"name": "items", "path": "/items", "batch": {"size": 2}, "then": [{"path": "/jobs/{{ response.body.id }}"}]},
    ]

    result = cli.run_target(server, routes, build_messages(build_records(0, 20)) + build_state_messages(n=1), "--plan")

    result.assert_success()
    assert (server.requests, result.stdout) == ([], "")
    assert "items: 17 to send, 1 to delete, 2 to skip, 0 to reject, 0 unchanged" in result.stderr
    assert re.search(r'streams\[0\].*: 2 to skip\n    skip: {"id":0}', result.stderr)
    assert "streams[2] /items: 17 to send (17 POST)" in result.stderr
    assert result.stderr.count("send: POST") == 3


def test_samples_are_masked(cli):
    server = cli.start_server(serve_body({}))
    route = {"params": {"k": "{{ secrets.key }}"}, "body": {"padding": "x" * 230, "k": "{{ secrets.key }}"}}

    result = cli.run_target(server, route, build_messages([{"id": 1}]), "--plan", secrets={"key": "hunter2-" * 10})

    assert "send: POST" in result.assert_success().stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize("seed", range(2))
def test_plan_predicts_the_requests_of_a_run_and_its_deletes(sync, seed):
    generator = random.Random(seed)
    sync.load_records(build_contacts(30))
    records = [record for record in build_contacts(40) if generator.random() > 0.15]
    records += [{"id": generator.randrange(40), "name": generator.choice("ab")} for _ in range(20)]
    messages = build_messages(records + [build_tombstone(generator.randrange(50)) for _ in range(4)])

    plan_text = run_plan(sync, messages)
    sync.load_messages(messages)
    methods = Counter(sync.methods)
    sync.delete_missing()
    methods.update(sync.methods)

    planned_methods = Counter()
    for count, method in re.findall(r"\((\d+) ([A-Z]+)\)", plan_text):
        planned_methods[method] += int(count)
    assert planned_methods == methods
    assert len(methods) == 3


def test_plan_is_not_the_last_run(sync):
    sync.load_records(build_contacts(5))
    sync.load_records(build_contacts(4))

    assert "0 to send, 3 to delete" in run_plan(sync, build_messages(build_contacts(2)))
    assert "0 to send, 1 to delete" in run_plan(sync, [], "--delete-missing")
    sync.delete_missing()
    assert sync.methods == ["DELETE"]


@pytest.mark.parametrize("last_messages", [[], [ACTIVATE_VERSION]], ids=["delete-missing", "activate-version"])
def test_refusal_is_shown(sync, last_messages):
    sync.load_records(build_contacts(30))

    plan_text = run_plan(sync, build_messages(build_contacts(5)) + last_messages)

    assert "0 to delete, 0 to skip, 0 to reject, 5 unchanged" in plan_text
    assert re.search(r"would be refused.*\b25\b.*delete_missing.max", plan_text)


def test_child_of_a_new_parent_is_counted_although_its_id_is_unknown(sync):
    body = {"contact": "{{ lookup('items', record.contact_id).id + 1 }}"}
    sync.config["streams"] += build_routes("deals", "/deals", body)
    deals = [{"id": 1, "contact_id": 0}, {"id": 2, "contact_id": 9}]

    plan_text = run_plan(sync, build_messages(deals, "deals") + build_messages(build_contacts(1)))

    assert "deals: 1 to send, 0 to delete, 0 to skip, 1 to reject" in plan_text
    assert 'reject: {"id":2}: `lookup` found no stored values' in plan_text
    assert "would exit with status 1" in plan_text


def test_upsert_of_a_parent_leaves_its_child_unchanged(sync):
    body = {"contact": "{{ lookup('items', record.contact_id).id }}"}
    sync.config["streams"] = [build_routes()[-1], *build_routes("deals", "/deals", body)]
    deal_messages = build_messages([{"id": 1, "contact_id": 0}], "deals")
    sync.load_messages(build_messages(build_contacts(1)) + deal_messages)

    plan_text = run_plan(sync, build_messages([{"id": 0, "name": "new"}]) + deal_messages)

    assert "deals: 0 to send, 0 to delete, 0 to skip, 0 to reject, 1 unchanged" in plan_text


def test_get_step_decides_which_records_are_skipped(cli):
    server = cli.start_server(lambda request: [{"id": 9}] if request.query["ref"] == "1" else [])
    route = {"before": [LOOKUP_STEP], "skip": "{{ before.id }}"}

    result = cli.run_target(server, route, build_messages(build_records(0, 3)), "--plan").assert_success()

    assert [request.method for request in server.requests] == ["GET"] * 3
    assert "2 to send, 0 to delete, 1 to skip" in result.stderr


@pytest.mark.parametrize(
    "step_settings",
    [
        pytest.param({"method": "POST"}, id="post"),
        pytest.param({"method": "{{ 'PUT' if record.id else 'GET' }}"}, id="template"),
        pytest.param({"on_reply": [{"status": 404, "do": {"method": "POST"}}]}, id="fallback"),
    ],
)
def test_step_that_may_write_is_not_sent(cli, step_settings):
    server = cli.start_server(serve_body(MockResponse({}, 404)))
    route = {"before": [LOOKUP_STEP | step_settings], "skip": "{{ before.id }}", "body": {"n": "{{ before.id + 1 }}"}}

    result = cli.run_target(server, route, build_messages(build_records(0, 3)), "--plan").assert_success()

    assert server.requests == []
    assert "3 to send, 0 to delete, 0 to skip, 0 to reject" in result.stderr
    assert "3 estimated" in result.stderr


def test_skip_unchanged_compares_with_the_api(cli):
    server = cli.start_server(serve_body({"name": "name00"}))
    route = {"method": "PATCH", "path": "/c/{{ record.id }}", "body": {"name": "{{ record.name }}"}}

    result = cli.run_target(server, route | {"skip_unchanged": True}, build_messages(build_contacts(2)), "--plan")

    assert "1 to send, 0 to delete, 0 to skip, 0 to reject, 1 unchanged" in result.assert_success().stderr
    assert [request.method for request in server.requests] == ["GET"] * 2


def test_odata_batch_is_counted_by_method(cli):
    service = MockODataService(cli, build_shop_metadata(), serve_body(MockResponse(status=204)))
    route = {"odata": {"action": "upsert"}, "batch": {"size": 2}}

    result = service.run_target(route, build_messages([{"id": 1}, {"id": 2}, {"id": None}]), "--plan")

    assert "3 to send (2 PATCH, 1 POST)" in result.assert_success().stderr
    assert service.request_lines == []
