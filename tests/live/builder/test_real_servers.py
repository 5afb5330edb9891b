"""The builder against Django REST framework, SAP CAP and node-oidc-provider."""

import os
import uuid

import requests
from playwright.sync_api import expect

from tests.support.oauth2 import authorize_with_oidc_provider


def test_drf_is_read_and_written_with_a_token_header(cli, open_builder):
    url = os.environ["DRF_URL"]
    authorization = f"Token {os.environ['DRF_TOKEN']}"
    builder = open_builder()

    def enter_credentials():
        builder.select("Authentication type", "api_key")
        builder.fill("Name", "Authorization")
        builder.fill("Value", authorization)
        builder.expect_yaml("API_KEY }}")

    builder.fill("URL", f"{url}/cursor/")
    enter_credentials()
    builder.click("Create config")
    builder.open_tab("Pagination")
    builder.click("Test pagination")
    builder.expect_text("The read ended because")
    builder.expect_statistic("Overlapping records", "0")
    expect(builder.page.locator(".diff-added")).to_contain_text("cursor = ")

    builder.click("New or open")
    builder.click("Send records (target)")
    expect(builder.page.get_by_label("Save as")).to_have_value("target.yml")
    builder.fill("URL", f"{url}/pages/")
    enter_credentials()
    builder.click("Create config")
    sku = uuid.uuid4().hex[:12]
    builder.fill("Sample record", f'{{"sku": "{sku}", "name": "Lamp", "price": "9.50"}}')
    builder.click("Send one record")
    builder.submit_dialog("Send")
    builder.expect_text("The record was delivered")

    headers = {"Authorization": authorization}
    [product] = requests.get(f"{url}/pages/", params={"sku": sku}, headers=headers).json()["results"]
    requests.delete(f"{url}/pages/{product['id']}/", headers=headers).raise_for_status()
    assert product["name"] == "Lamp"


def test_odata_service_offers_its_entity_sets(cli, open_builder):
    builder = open_builder()
    builder.fill("URL", os.environ["CAP_V4_URL"])
    builder.click("Create config")
    builder.page.get_by_role("dialog").get_by_role("button", name="None").click()
    expect(builder.page.get_by_role("checkbox", checked=True)).to_have_count(0)
    builder.page.get_by_role("checkbox", name="Orders", exact=True).click()
    builder.submit_dialog("Create config")
    builder.click("Send")
    builder.expect_text("100 of 1,000 on the first page")
    builder.open_tab("Pagination")
    builder.click("Test pagination")
    builder.expect_statistic("Pages", "3")

    builder.save("tap.yml")
    assert len(cli.run_command("tap-rest", "--config", "tap.yml").assert_success().get_records("Orders")) == 2500


def test_oauth_sign_in_authorizes_the_commands(cli, open_builder):
    url = os.environ["OIDC_URL"]
    for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
        cli.env.pop(name, None)
    auth = {"type": "oauth2", "authorize_params": {"prompt": "consent"}}
    config = {"base_url": url, "auth": auth, "streams": [{"path": "/items"}]}
    builder = open_builder(cli.write_file("tap.json", config))
    builder.fill("Token URL", "/token")
    builder.fill("Client ID", "post")
    builder.fill("Client secret", os.environ["OIDC_CLIENT_SECRET"])
    builder.fill("Scopes", "read, openid, offline_access")
    builder.fill("Authorize URL", "/auth")
    builder.click("Sign in")

    authorization_url = builder.page.get_by_role("link", name="Open the sign-in page").get_attribute("href")
    requests.get(authorize_with_oidc_provider(url, authorization_url)).raise_for_status()
    builder.expect_text("Signed in")
    builder.click("Test connection")
    builder.expect_text("items: ok, 25 records")

    builder.save("tap.json")
    assert len(cli.run_command("tap-rest", "--config", "tap.json").assert_success().get_records()) == 250
