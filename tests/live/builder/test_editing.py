"""The start screen, and the forms and the YAML editor of a file."""

import json
import re

from playwright.sync_api import expect

from tests.support.server import MockResponse

COMMENTED_CONFIG = """\
# The shop.
base_url: https://shop.example.com   # Production.
streams:
  # Orders change often.
  - path: /orders
    primary_keys: [id]
    timezone: Europe/Oslo
  # Customers do not.
  - {path: /customers}
"""
OBJECT_SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}}
LIST_CONTENT = {"application/json": {"schema": {"type": "array", "items": OBJECT_SCHEMA}}}
LIST_OPERATION = {"get": {"responses": {"200": {"description": "A list.", "content": LIST_CONTENT}}}}
OPENAPI_DOCUMENT = {
    "openapi": "3.1.0",
    "info": {"title": "Shop", "version": "1"},
    "servers": [{"url": "https://shop.example.com"}],
    "paths": {"/orders": LIST_OPERATION, "/customers": LIST_OPERATION, "/products": LIST_OPERATION},
}


def test_forms_and_text_stay_in_step_and_keep_comments(cli, open_builder):
    builder = open_builder(cli.write_file("shop.yml", COMMENTED_CONFIG))
    expect(builder.page.get_by_label("Rate limit", exact=True)).to_have_attribute("placeholder", re.compile("/second"))
    builder.fill("Base URL", "shop.example.com")
    expect(builder.page.locator('[data-path="base_url"] .field-error')).to_contain_text("must start with https://")
    expect(builder.page.locator(".error-line")).to_contain_text("base_url")
    builder.fill("Base URL", "https://test.example.com")
    builder.expect_yaml("https://test.example.com")

    builder.page.locator(".cm-content").click()
    builder.page.keyboard.press("Control+End")
    builder.page.keyboard.insert_text("concurrency: [")
    builder.expect_text("The YAML needs a correction")
    builder.page.keyboard.press("Backspace")
    builder.page.keyboard.insert_text("3\n")
    expect(builder.page.get_by_label("Concurrency", exact=True)).to_have_value("3")

    builder.open_screen("orders")
    builder.click("For each")
    builder.submit_dialog("Add", Name="region", Values="eu, us", Query_parameter="region")
    builder.open_tab("Records")
    builder.page.get_by_label("Primary keys", exact=True).fill("id, version")
    builder.page.keyboard.press("Control+s")
    expect(builder.page.locator(".modified-marker")).to_have_count(0)

    added_lines = '    for_each:\n      region: [eu, us]\n    params: {region: "{{ each.region }}"}\n'
    expected_text = COMMENTED_CONFIG.replace("shop.example", "test.example").replace("[id]", "[id, version]")
    expected_text = expected_text.replace("Oslo\n", f"Oslo\n{added_lines}") + "concurrency: 3\n"
    assert (cli.directory / "shop.yml").read_text() == expected_text


def test_file_that_changed_on_disk_is_overwritten_only_after_a_confirmation(cli, open_builder):
    builder = open_builder(cli.write_file("shop.yml", COMMENTED_CONFIG))
    cli.write_file("shop.yml", COMMENTED_CONFIG.replace("/customers", "/users"))
    builder.expect_yaml("/users")

    builder.fill("Concurrency", "2")
    builder.expect_yaml("concurrency: 2")
    cli.write_file("shop.yml", COMMENTED_CONFIG)
    expect(builder.page.get_by_text("This file has changed on disk")).to_be_visible()
    builder.click("Save")
    builder.submit_dialog("Cancel")
    assert (cli.directory / "shop.yml").read_text() == COMMENTED_CONFIG

    builder.click("Save")
    builder.submit_dialog("Overwrite")
    assert builder.save("shop.yml")["concurrency"] == 2


def test_unsaved_edits_are_discarded_only_after_a_confirmation(cli, open_builder):
    builder = open_builder(cli.write_file("shop.yml", COMMENTED_CONFIG), cli.write_file("blog.yml", COMMENTED_CONFIG))
    assert not builder.is_unload_prevented()
    builder.page.get_by_label("Concurrency", exact=True).fill("2")
    assert builder.is_unload_prevented()
    builder.page.keyboard.press("Enter")
    expect(builder.page.locator(".modified-marker")).to_have_count(1)
    builder.load()
    builder.expect_yaml("concurrency: 2")
    assert builder.is_unload_prevented()

    builder.click("Close shop.yml")
    builder.submit_dialog("Cancel")
    builder.expect_yaml("concurrency: 2")
    builder.click("Close shop.yml")
    builder.submit_dialog("Discard edits")
    expect(builder.page.locator(".pane-title")).to_have_text("blog.yml")
    assert not builder.is_unload_prevented()
    builder.click("Close blog.yml")
    builder.expect_text("Connect to an API")
    assert (cli.directory / "shop.yml").read_text() == COMMENTED_CONFIG


def test_literal_secrets_never_reach_the_browser_or_the_saved_file(cli, open_builder):
    api = cli.start_server(lambda request: [{"id": 1, "echo": request.headers["Authorization"]}])
    config = f"base_url: {api.url}\nauth: {{type: bearer, token: literal-secret-1}}\nstreams: [{{path: /items}}]\n"
    builder = open_builder(cli.write_file("api.yml", config))
    builder.open_screen("items")
    builder.click("Send")
    builder.expect_text("Bearer ***")

    assert builder.save("api.yml")["auth"]["token"] == "{{ env.API_TOKEN }}"
    assert api.requests[0].headers["Authorization"] == "Bearer literal-secret-1"
    assert not any("literal-secret-1" in text for text in builder.received_texts)


def test_every_authentication_type_has_a_form(cli, open_builder):
    builder = open_builder(cli.write_file("shop.yml", COMMENTED_CONFIG), color_scheme="dark")
    expect(builder.page.locator("body")).to_contain_class("body--dark")
    fields_by_type = {
        "basic": "username",
        "bearer": "token",
        "digest": "password",
        "api_key": "value",
        "oauth2": "refresh_token",
        "jwt": "private_key",
        "azure_certificate": "tenant_id",
        "oauth1": "consumer_key",
        "aws": "service",
        "class": "path",
    }
    for type_name, field_name in fields_by_type.items():
        builder.select("Authentication type", type_name)
        expect(builder.page.locator(f'[data-path="auth.{field_name}"] input')).to_be_visible()

    builder.select("Authentication type", "login")
    builder.page.get_by_text("Steps", exact=True).click()
    builder.page.locator(".group").first.get_by_role("button", name="Add", exact=True).click()
    builder.fill("Path", "/login")
    builder.expect_yaml("/login")
    assert builder.save("shop.yml")["auth"] == {"type": "login", "steps": [{"path": "/login"}]}
    builder.click("Switch the theme")
    expect(builder.page.locator("body")).to_contain_class("body--light")


def test_uploaded_openapi_document_offers_its_endpoints(cli, open_builder):
    builder = open_builder()
    builder.choose_source("Document")
    upload = {"name": "shop.json", "mimeType": "application/json", "buffer": json.dumps(OPENAPI_DOCUMENT).encode()}
    builder.page.locator("input[type=file]").set_input_files(upload)
    expect(builder.page.get_by_placeholder("Uploaded: shop.json")).to_be_visible()
    builder.click("Create config")
    builder.page.get_by_role("checkbox", name="customers").click()
    builder.submit_dialog("Create config")
    builder.expect_text("No response yet")
    assert [stream["path"] for stream in builder.save("tap.yml")["streams"]] == ["/orders", "/products"]


def test_preset_asks_for_its_variables(cli, open_builder):
    cli.env.pop("GITHUB_TOKEN", None)
    builder = open_builder()
    builder.choose_source("Preset")
    builder.select("Preset", "github")
    builder.click("Create config")
    builder.fill("GITHUB_TOKEN", "preset-secret-1")
    builder.click("Add the first stream")
    builder.submit_dialog("Add", Path="/user/repos")
    expect(builder.page.get_by_text("The config is valid")).to_be_visible()
    assert builder.save("tap.yml") == {"extends": "github", "streams": [{"path": "/user/repos"}]}
    assert (cli.directory / ".env").read_text() == "GITHUB_TOKEN='preset-secret-1'\n"


def test_start_screen_reports_invalid_input_and_opens_a_file(cli, open_builder):
    api = cli.start_server(lambda request: MockResponse({"message": "no token"}, 401))
    cli.write_file("shop.yml", COMMENTED_CONFIG)
    builder = open_builder()
    builder.fill("URL", f"{api.url}/orders")
    for file_name, message in [("../other.yml", "inside the working directory"), ("shop.yml", "already exists")]:
        builder.fill("Save as", file_name)
        builder.click("Create config")
        builder.expect_text(message)
    builder.fill("Save as", "new.yml")
    builder.click("Create config")
    builder.expect_text("HTTP 401")

    builder.choose_source("Existing file")
    builder.click("shop.yml")
    builder.open_screen("customers")
    builder.click("Remove this stream")
    builder.submit_dialog("Remove")
    assert [stream["path"] for stream in builder.save("shop.yml")["streams"]] == ["/orders"]
