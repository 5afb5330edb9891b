"""Configs that start from a curl command, an Airbyte manifest or an OpenAPI document with server-assigned IDs."""

from dotenv import dotenv_values
from playwright.sync_api import expect

PRIVATE_KEY = "-----BEGIN KEY-----\nabc\n-----END KEY-----"
PASTE_SCRIPT = """(element, text) => {
  const clipboardData = new DataTransfer();
  clipboardData.setData("text", text);
  element.dispatchEvent(new ClipboardEvent("paste", { clipboardData, cancelable: true }));
}"""


def build_manifest(base_url):
    requester = {
        "type": "HttpRequester",
        "url_base": base_url,
        "request_parameters": {"region": "{{ config['region'] }}"},
        "authenticator": {"type": "BearerAuthenticator", "api_token": "{{ config['api_key'] }}"},
    }
    selector = {"type": "RecordSelector", "extractor": {"type": "DpathExtractor", "field_path": ["data"]}}
    streams = []
    for name in ("orders", "users"):
        retriever = {"type": "SimpleRetriever", "requester": requester | {"path": name}, "record_selector": selector}
        streams.append({"type": "DeclarativeStream", "name": name, "retriever": retriever})
    inputs = {"api_key": {"type": "string", "airbyte_secret": True}, "region": {"type": "string"}}
    spec = {"type": "Spec", "connection_specification": {"required": list(inputs), "properties": inputs}}
    return {"version": "6.0.0", "type": "DeclarativeSource", "streams": streams, "spec": spec}


def build_openapi_document(base_url):
    properties = {"id": {"type": "integer", "readOnly": True}, "email": {"type": "string"}}
    body = {"content": {"application/json": {"schema": {"type": "object", "properties": properties}}}}
    operation = {"requestBody": body, "responses": {"200": {"description": "A contact.", **body}}}
    paths = {"/contacts": {"post": operation}, "/contacts/{id}": {"put": operation}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "CRM", "version": "1"},
        "servers": [{"url": base_url}],
        "paths": paths,
    }


def test_curl_command_is_sent_only_if_it_reads(cli, open_builder):
    api = cli.start_server(lambda request: {"data": [{"id": 1, "name": "Ann"}]})
    command = f"curl {api.url}/search -H 'Authorization: Bearer curl-secret-1'"
    post_command = f"{command} --json '{{\"active\": true}}'"
    builder = open_builder()

    def create_config(text, file_name, *, is_read_only_confirmed=False):
        builder.choose_source("curl command")
        builder.fill("curl command", text)
        builder.fill("Save as", file_name)
        if is_read_only_confirmed:
            builder.page.get_by_role("checkbox").click()
        builder.click("Create config")
        builder.expect_text("No response yet")
        [stream] = builder.save(file_name)["streams"]
        builder.click("New or open")
        return stream

    assert create_config(post_command, "unconfirmed.yml")["method"] == "POST"
    assert not api.requests
    assert create_config(post_command, "post.yml", is_read_only_confirmed=True)["primary_keys"] == ["id"]
    assert create_config(command, "get.json")["primary_keys"] == ["id"]

    result = cli.run_command("tap-rest", "--config", "get.json").assert_success()
    assert result.get_records("search") == [{"id": 1, "name": "Ann"}]
    assert api.requests[-1].headers["Authorization"] == "Bearer curl-secret-1"
    assert "curl-secret-1" not in (cli.directory / "get.json").read_text()
    assert not any("curl-secret-1" in text for text in builder.received_texts)


def test_airbyte_manifest_offers_its_streams_and_asks_for_its_inputs(cli, open_builder):
    api = cli.start_server(lambda request: {"data": [{"id": 1, "name": "Ann"}]})
    builder = open_builder()
    builder.choose_source("Document")
    builder.fill("Document", cli.write_file("manifest.json", build_manifest(api.url)))
    builder.click("Create config")
    builder.page.get_by_role("checkbox", name="orders").click()
    builder.submit_dialog("Create config")
    builder.fill("API_REGION", "eu")
    builder.fill("API_KEY", "manifest-secret-1")
    expect(builder.page.get_by_text("The config is valid")).to_be_visible()

    link = builder.page.get_by_role("navigation").get_by_role("button", name="users")
    link.press("Enter")
    expect(link).to_have_attribute("aria-current", "page")
    expect(link).to_be_focused()
    builder.click("Send")
    expect(builder.page.locator(".grid")).to_contain_text("Ann")
    [request] = api.requests
    assert (request.query["region"], request.headers["Authorization"]) == ("eu", "Bearer manifest-secret-1")
    assert [stream["name"] for stream in builder.save("tap.yml")["streams"]] == ["users"]

    builder.open_screen("Connection")
    builder.page.get_by_label("API_KEY").evaluate(PASTE_SCRIPT, PRIVATE_KEY)
    cli.wait_until(lambda: dotenv_values(cli.directory / ".env")["API_KEY"] == PRIVATE_KEY)


def test_record_that_was_created_is_updated_by_the_next_write(cli, open_builder):
    api = cli.start_server(lambda request: [{"id": 1, "email": "a"}] if request.method == "GET" else {"id": 901})
    tap_config = {"base_url": api.url, "streams": [{"path": "/people", "primary_keys": ["id"]}]}
    builder = open_builder(cli.write_file("tap.json", tap_config))
    builder.open_screen("people")
    builder.click("Send")
    builder.expect_text("1 of 1")

    builder.click("New or open")
    builder.click("Send records (target)")
    expect(builder.page.get_by_label("Save as")).to_have_value("target.yml")
    builder.choose_source("Document")
    builder.fill("Document", cli.write_file("crm.json", build_openapi_document(api.url)))
    builder.click("Create config")
    builder.click("Receive people")
    expect(builder.page.get_by_role("navigation").get_by_text("people")).to_have_count(2)
    builder.expect_text(f"POST {api.url}/contacts")
    assert not list(cli.directory.glob("*.db"))

    builder.click("Send one record")
    builder.submit_dialog("Send")
    builder.expect_text("already up to date")
    builder.fill("Sample record", '{"id": 1, "email": "b"}')
    builder.expect_text(f"PUT {api.url}/contacts/901")
    assert [request.method for request in api.requests] == ["GET", "POST"]
