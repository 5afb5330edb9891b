"""Writes to a Django REST framework API. Requires DRF_URL and DRF_TOKEN."""

import os
import uuid

import pytest
import requests

from tests.support.messages import build_messages

ITEM_PATH = "/pages/{{ record.id }}/"
ITEM_BODY = {"sku": "{{ record.sku }}", "name": "{{ record.name }}", "price": "{{ record.price }}"}


class ProductApi:
    """The API's product table. The SKUs of one test have a unique prefix, because other tests share the table."""

    def __init__(self, cli):
        self.url = os.environ["DRF_URL"]
        self._cli = cli
        self._sku_prefix = uuid.uuid4().hex[:8]
        self._authorization = f"Token {os.environ['DRF_TOKEN']}"
        self._session = requests.Session()
        self._session.headers["Authorization"] = self._authorization

    def build_record(self, sku, **fields):
        return {"sku": f"{self._sku_prefix}{sku}", "name": f"Ünï {sku}", "price": "1.50", **fields}

    def load_input(self, routes, stdin, **config):
        """Run the target on `stdin`, and assert that it succeeds."""
        auth = {"type": "api_key", "name": "Authorization", "value": self._authorization}
        return self._cli.run_target(self, routes, stdin, auth=auth, **config).assert_success()

    def load_records(self, routes, records, **config):
        return self.load_input(routes, build_messages(records, keys=("sku",)), **config)

    def fetch_products(self):
        """Return this test's products, by their SKU without the prefix."""
        newest_products = self._session.get(f"{self.url}/pages/?ordering=-id").json()["results"]
        return {
            product["sku"].removeprefix(self._sku_prefix): product
            for product in newest_products
            if product["sku"].startswith(self._sku_prefix)
        }

    def fetch_field_values(self, field_name):
        return {sku: product[field_name] for sku, product in self.fetch_products().items()}

    def delete_products(self):
        for product in self.fetch_products().values():
            self._session.delete(f"{self.url}/pages/{product['id']}/")


@pytest.fixture
def api(cli):
    """Provide the API, and delete the test's products afterwards, because other tests count the table's rows."""
    product_api = ProductApi(cli)
    yield product_api
    product_api.delete_products()


def test_ids_from_the_responses_file_can_update_and_delete(cli, api):
    api.load_records({"path": "/pages/"}, [api.build_record(sku) for sku in "abc"], responses_file="ids.jsonl")

    ids = {response["sku"][-1]: response["body"]["id"] for response in cli.read_records("ids.jsonl")}
    assert len(ids) == 3
    assert ids == api.fetch_field_values("id")

    changed_record = api.build_record("a", id=ids["a"], price="2.25")
    deleted_record = api.build_record("b", id=ids["b"], _sdc_deleted_at="2024-01-01T00:00:00Z")
    unchanged_record = api.build_record("c", id=ids["c"])
    routes = [
        {"name": "items", "when": "{{ record._sdc_deleted_at }}", "method": "DELETE", "path": ITEM_PATH},
        {"name": "items", "method": "PATCH", "path": ITEM_PATH, "body": ITEM_BODY, "skip_unchanged": True},
    ]

    result = api.load_records(routes, [changed_record, deleted_record, deleted_record, unchanged_record])

    assert "3 sent (1 already deleted), 1 unchanged, 0 skipped" in result.stderr
    assert api.fetch_field_values("price") == {"a": "2.25", "c": "1.50"}


def test_upsert_with_a_lookup_step(api):
    lookup_step = {"path": "/pages/", "params": {"sku": "{{ record.sku }}"}, "values": {"id": "$.results[0].id"}}
    route = {
        "before": [lookup_step],
        "method": "{{ 'PUT' if before.id else 'POST' }}",
        "path": "/pages/{% if before.id %}{{ before.id }}/{% endif %}",
    }

    api.load_records(route, [api.build_record("a"), api.build_record("a", name="updated")])

    assert api.fetch_field_values("name") == {"a": "updated"}


def test_upsert_with_a_fallback_request(api):
    api.load_records({"path": "/pages/"}, [api.build_record("a")])
    existing_record = api.build_record("a", id=api.fetch_field_values("id")["a"], name="updated")
    missing_record = api.build_record("b", id=10**8)
    create_on_404 = {"status": 404, "do": {"method": "POST", "path": "/pages/"}}
    route = {"method": "PUT", "path": ITEM_PATH, "body": ITEM_BODY, "on_reply": [create_on_404]}

    api.load_records(route, [existing_record, missing_record])

    assert api.fetch_field_values("name") == {"a": "updated", "b": "Ünï b"}


def test_rejected_batch_records_can_be_corrected_and_replayed(cli, api):
    records = [api.build_record(index) for index in range(20)]
    invalid_records = [records[3], records[17]]
    for record in invalid_records:
        record["price"] = "lots"
    route = {"path": "/pages/", "batch": {"size": 20, "atomic": True}}

    api.load_records(route, records, on_error="redirect")

    rejected_records = cli.read_records()
    assert [record["sku"] for record in rejected_records] == [record["sku"] for record in invalid_records]
    assert "valid number" in rejected_records[0]["_sdc_error"]["message"]
    assert len(api.fetch_products()) == 18

    errors_file = next(cli.directory.glob("errors/*"))
    api.load_input(route, errors_file.read_text().replace("lots", "9.99"))

    prices = api.fetch_field_values("price")
    assert len(prices) == 20
    assert prices["17"] == "9.99"


def test_post_follows_the_trailing_slash_redirect(api):
    api.load_records({"path": "/pages"}, [api.build_record("a")])

    assert list(api.fetch_products()) == ["a"]
