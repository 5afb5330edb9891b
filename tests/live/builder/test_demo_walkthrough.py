"""A new user gets from the demo shop's URL to a record in the demo CRM, without typing YAML."""

import pytest
from playwright.sync_api import expect

from examples.services import crm, shop
from examples.services.client import run_service


@pytest.fixture
def shop_client():
    with run_service("shop") as client:
        yield client


@pytest.fixture
def crm_client():
    with run_service("crm") as client:
        yield client


def build_tap_config(builder, shop_url):
    builder.fill("URL", f"{shop_url}/customers")
    builder.fill("Save as", "shop.yml")
    builder.select("Authentication type", "bearer")
    builder.fill("Token", shop.ACCESS_TOKEN)
    builder.expect_yaml("{{ env.SHOP_TOKEN }}")
    builder.click("Create config")

    builder.click("Send")
    builder.expect_text("Alder Bakery")
    builder.pick("body/data/0/updated_at", "Use as replication key")
    builder.submit_dialog("Apply", Filter_parameter="updated_since")
    builder.expect_text("date-time, bookmark")

    builder.open_tab("Pagination")
    builder.click("Test pagination")
    builder.expect_statistic("Records", "1,000")
    builder.expect_statistic("Overlapping records", "0")
    builder.expect_text("The read ended because the last response indicates no next page")
    expect(builder.page.locator(".diff-added")).to_contain_text("cursor = ")

    builder.open_tab("Incremental")
    builder.click("Test incremental replication")
    builder.expect_text("The bookmark advances, and the API applies it")
    builder.expect_statistic("Records not downloaded again", "999")

    builder.click("Child stream")
    builder.submit_dialog("Add", Path="/customers/{{ parent.id }}/orders")
    builder.expect_text("No response yet")
    builder.click("Send")
    builder.expect_text("_parent_id")
    builder.pick("body/data/0/id", "Use as primary key")
    builder.pick("body/next_cursor", "Use as next-page token")
    builder.submit_dialog("Apply")
    builder.expect_yaml("primary_keys: [id]")
    builder.open_screen("Connection")
    builder.click("Test connection")
    builder.expect_text("The test passed")
    return builder.save("shop.yml")


def build_target_config(builder, crm_url):
    builder.click("New or open")
    builder.click("Send records (target)")
    builder.choose_source("Blank")
    builder.fill("Save as", "crm.yml")
    builder.click("Create config")
    builder.fill("Base URL", crm_url)
    builder.select("Authentication type", "api_key")
    builder.fill("Name", "X-Api-Key")
    builder.fill("Value", crm.API_KEY)
    builder.expect_yaml("{{ env.CRM_API_KEY }}")

    expect(builder.page.locator(".problem")).to_have_text("streams: is required")
    expect(builder.page.locator(".error-line")).to_have_count(0)
    builder.click("Add a route")
    builder.submit_dialog("Add", Path="/contacts/{{ record.id }}", Name="customers")
    builder.select("Method", "PUT")
    for index, (name, field_name) in enumerate([("company", "name"), ("email", "email")], start=1):
        builder.click("Add to Body")
        expect(builder.page.locator(".mapping-row")).to_have_count(index)
        builder.fill("Body: name", name)
        value_input = builder.page.get_by_label("Body: value").last
        value_input.press_sequentially(f"{{{{ record.{field_name[:2]}")
        value_input.press("Tab")
        value_input.press("Enter")
        builder.expect_yaml(f'{name}: "{{{{ record.{field_name} }}}}"')
    for field_name in ("id", "email"):
        builder.click("Insert a field")
        builder.page.locator(".q-menu").get_by_text(f"{{{{ record.{field_name} }}}}").click()
        builder.expect_yaml(f'email: "{{{{ record.{field_name} }}}}"')
        expect(builder.page.locator(".q-menu")).to_have_count(0)
    expect(builder.page.locator(".rendered-request")).to_contain_text('"email":"alder.bakery1@example.com"')
    return builder.save("crm.yml")


def test_demo_shop_to_demo_crm(cli, open_builder, shop_client, crm_client):
    builder = open_builder()
    tap_config = build_tap_config(builder, shop_client.url)
    build_target_config(builder, crm_client.url)

    builder.click("Send one record")
    builder.submit_dialog("Cancel")
    assert crm_client.fetch_records("/contacts") == []
    builder.click("Send one record")
    builder.submit_dialog("Send")
    builder.expect_text("The record was delivered")
    assert [contact["company"] for contact in crm_client.fetch_records("/contacts")] == ["Alder Bakery"]

    customers, orders = tap_config["streams"]
    assert (customers["replication_key"], orders["parent"]) == ("updated_at", "customers")
    for secret in (shop.ACCESS_TOKEN, crm.API_KEY):
        assert not any(secret in text for text in builder.received_texts)
        assert [path.name for path in cli.directory.iterdir() if path.is_file() and secret in path.read_text()] == [
            ".env"
        ]
    assert all(url.startswith((builder.url, "data:")) for url in builder.requested_urls)

    extraction = cli.run_command("tap-rest", "--config", "shop.yml").assert_success()
    assert (len(extraction.get_records("customers")), len(extraction.get_records("orders"))) == (1000, 1000)
    customer_messages = [message for message in extraction.messages if message.get("stream") == "customers"]
    cli.run_command("target-rest", "--config", "crm.yml", stdin=customer_messages).assert_success()
    assert len(crm_client.fetch_records("/contacts")) == 1000
