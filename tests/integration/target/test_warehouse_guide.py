"""The config of docs/warehouse-to-crm.md, against a mock CRM."""

import re
from pathlib import Path

import pytest
import yaml

from tests.support.crm import MockCrm
from tests.support.messages import build_messages

GUIDE = (Path(__file__).parents[3] / "docs" / "warehouse-to-crm.md").read_text()
COMPANIES = [{"id": 1, "name": "Acme"}, {"id": 2, "name": "Birch"}]
CONTACTS = [
    {"id": 1, "name": "Ada", "email": "ada@example.com", "company_id": 1},
    {"id": 2, "name": "Bo", "email": "bo@example.com", "company_id": 1},
    {"id": 3, "name": "Cy", "email": "cy@example.com", "company_id": 2},
]


def read_block(first_line):
    return re.search(rf"```\w+\n({re.escape(first_line)}.*?)```", GUIDE, re.DOTALL)[1]


@pytest.fixture
def crm():
    return MockCrm()


@pytest.fixture
def server(cli, crm):
    def handle_request(request):
        if request.method != "GET":
            return crm(request)
        paths = [path for path, fields in crm.objects.items() if fields.get("email") == request.query["email"]]
        return [{"id": int(path.rpartition("/")[2])} for path in paths]

    server = cli.start_server(handle_request)
    cli.env |= {"CRM_URL": server.url, "CRM_TOKEN": "crm-token-1234", "TARGET_REST_CONCURRENCY": "1"}
    cli.write_file("crm.yml", read_block("# target"))
    return server


def run_target(cli, companies, contacts, *args):
    messages = build_messages(companies, "crm-companies") + build_messages(contacts, "crm-contacts")
    return cli.run_command("target-rest", "--config", "crm.yml", "--config", "ENV", *args, stdin=messages)


def test_plan_prints_the_text_in_the_guide(cli, server):
    run_target(cli, COMPANIES, CONTACTS).assert_success()

    result = run_target(cli, COMPANIES, [CONTACTS[0] | {"name": "Ada King"}, CONTACTS[1]], "--plan").assert_success()

    assert read_block("Plan for this input") in result.stderr


def test_contact_is_deleted_before_its_company(cli, server):
    run_target(cli, COMPANIES, CONTACTS).assert_success()
    server.requests.clear()

    run_target(cli, COMPANIES[:1], CONTACTS[:2]).assert_success()
    cli.run_command("target-rest", "--config", "crm.yml", "--delete-missing").assert_success()

    assert [(request.method, request.path) for request in server.requests] == [
        ("DELETE", "/contacts/504"),
        ("DELETE", "/companies/501"),
    ]


def test_search_route_adopts_an_existing_contact(cli, server, crm):
    crm.objects["/contacts/7"] = {"name": "old", "email": "ada@example.com"}
    config = yaml.safe_load(read_block("# target"))
    config["streams"][-1] = yaml.safe_load(read_block("# target stream"))
    cli.write_file("crm.yml", yaml.safe_dump(config))

    run_target(cli, COMPANIES, CONTACTS).assert_success()
    assert crm.names == ["Acme", "Ada", "Birch", "Bo", "Cy"]

    server.requests.clear()
    run_target(cli, COMPANIES, [CONTACTS[0] | {"name": "Ada King"}]).assert_success()
    assert [(request.method, request.path) for request in server.requests] == [("PATCH", "/contacts/7")]
