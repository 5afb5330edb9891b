"""The run screen and the screen of failed records."""

import yaml
from playwright.sync_api import expect

from tests.support.server import MockResponse

CONTACTS = [{"id": 1, "email": "a@example.com"}, {"id": 2, "email": "b"}, {"id": 3, "email": "c"}]


def test_failed_records_of_a_run_are_edited_and_replayed(cli, open_builder):
    stored_emails = []

    def handle_request(request):
        if request.method == "GET":
            return CONTACTS
        if "@" not in request.json["email"]:
            return MockResponse({"message": "invalid email"}, 422)
        stored_emails.append(request.json["email"])
        return {}

    api = cli.start_server(handle_request)
    route = {"name": "contacts", "method": "PUT", "path": "/contacts/{{ record.id }}"}
    streams = [{"path": "/contacts", "primary_keys": ["id"]}, {"path": "/notes"}, {"path": "/users", "hidden": True}]
    cli.write_file("shop.json", {"base_url": api.url, "streams": streams})
    cli.write_file("crm.json", {"base_url": api.url, "on_error": "redirect", "streams": [route]})
    builder = open_builder("crm.json", "shop.json")

    builder.open_screen("Failed records")
    builder.expect_text("No errors files")
    expect(builder.page.locator(".empty-state code")).to_have_text("on_error: redirect")
    builder.open_screen("Run")
    entry = yaml.safe_load(builder.page.locator(".meltano-entry").inner_text())
    expected_loader = {"name": "target-crm", "inherit_from": "target-rest", "config": {"extends": "crm.json"}}
    assert entry == {"plugins": {"loaders": [expected_loader]}}
    builder.expect_text("crm.json has no route for notes.")
    builder.click("Skip in the target")
    builder.expect_yaml('"skip": true')
    builder.click("Start")
    builder.submit_dialog("Start")
    builder.expect_text("The run succeeded, with warnings")
    builder.expect_statistic("contacts", "3")

    builder.open_screen("Failed records")
    expect(builder.page.locator(".card")).to_contain_text(["contacts, rejected: HTTP 422: invalid email2 records"])
    builder.page.locator(".failed-record").filter(has_text='"b"').get_by_role("button").click()
    builder.submit_dialog("Apply", email="b@example.com")
    expect(builder.page.locator(".failed-record .tag:visible")).to_have_text(["edited"])
    expect(builder.page.locator("[data-has-unsent-records]")).to_have_count(1)
    builder.click("Replay all")
    builder.submit_dialog("Replay")
    builder.expect_text("The replay has ended")
    expect(builder.page.locator(".failed-record")).to_have_count(1)
    expect(builder.page.locator("[data-has-unsent-records]")).to_have_count(0)
    assert stored_emails == ["a@example.com", "b@example.com"]
    assert [record["id"] for record in cli.read_records()] == [3]

    builder.open_screen("notes")
    builder.click("Stop skipping")
    expect(builder.page.locator(".cm-content")).not_to_contain_text("skip")


def test_run_shows_progress_and_can_be_cancelled(cli, open_builder):
    def serve_endless_pages(request):
        page_number = int(request.query.get("page", 0))
        return {"data": [{"id": page_number}], "next": f"/items?page={page_number + 1}"}

    api = cli.start_server(serve_endless_pages)
    config = {"base_url": api.url, "rate_limit": "20/second", "streams": [{"path": "/items"}]}
    builder = open_builder(cli.write_file("tap.json", config))
    builder.open_screen("Run")
    builder.click("Start")
    expect(builder.page.locator('[data-label="items"]')).to_be_visible()

    builder.load()
    builder.open_screen("Run")
    builder.click("Cancel")
    builder.expect_text("Cancelled")
    builder.expect_text("Stopped by SIGTERM")
