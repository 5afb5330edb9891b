"""Under Meltano, PostgreSQL follows Django REST framework, and that API follows PostgreSQL, including deletes."""

import os
import re
import uuid
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest
import requests
import yaml

from tests.support.meltano import PROJECT_ROOT

PRODUCT_COUNT = 12
REVERSE_ROUTES = [
    {
        "when": "{{ record._sdc_deleted_at }}",
        "method": "DELETE",
        "path": "/pages/{{ stored.id }}/",
        "delete_missing": True,
    },
    {"when": "{{ stored.id }}", "method": "PATCH", "path": "/pages/{{ stored.id }}/"},
    {"path": "/pages/", "store": {"id": "$.id"}},
]


class ProductTable:
    """The products of one test, whose SKUs have a unique prefix because other tests share the API's table."""

    def __init__(self):
        self.prefix = f"t{uuid.uuid4().hex[:8]}"
        self.url = os.environ["DRF_URL"]
        self.auth = {"type": "api_key", "name": "Authorization", "value": f"Token {os.environ['DRF_TOKEN']}"}
        self.params = {"updated_at__gte": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"), "page_size": 5000}

    def send_request(self, method, path, **options):
        response = requests.request(method, self.url + path, headers={"Authorization": self.auth["value"]}, **options)
        response.raise_for_status()
        return response

    def create_product(self, number, colors):
        details = {"variants": [{"color": color} for color in colors]}
        product = {"sku": f"{self.prefix}-{number}", "name": "old", "price": "1.00", "details": details}
        return self.send_request("POST", "/pages/", json=product).json()["id"]

    def fetch_products(self):
        products = self.send_request("GET", "/cursor/", params=self.params).json()["results"]
        return [product for product in products if product["sku"].startswith(self.prefix)]


def read_delete_missing_example():
    """Return the part of meltano.yml with which docs/meltano.md lets `meltano run` start the loader's command."""
    page = (PROJECT_ROOT / "docs" / "meltano.md").read_text()
    section = page.partition("## Deleting missing records")[2]
    example = yaml.safe_load(re.search(r"```yaml\n(.*?)```", section, re.DOTALL)[1])
    del example["plugins"]["loaders"]
    return example


@pytest.fixture
def products():
    table = ProductTable()
    yield table
    for product in table.fetch_products():
        table.send_request("DELETE", f"/pages/{product['id']}/")


@pytest.fixture
def database(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


@pytest.mark.parametrize("mechanism", ["tombstones", "activate_version"])
def test_warehouse_equals_the_source(project, install_tool, products, database, postgres_url, mechanism):
    schema = products.prefix
    product_stream = {
        "name": "products",
        "path": "/cursor/",
        "params": products.params,
        "primary_keys": ["id"],
        "where": f"{{{{ record.sku[:{len(schema)}] == '{schema}' }}}}",
    }
    variant_stream = {"name": "variants", "parent": "products", "explode": "details.variants"}
    config = {"base_url": products.url, "auth": products.auth, "streams": [product_stream, variant_stream]}
    if mechanism == "tombstones":
        config |= {"sync_store": f"{schema}.db", "defaults": {"detect_deletes": True}}
    else:
        config["emit_activate_version_messages"] = True
    project.update_plugin("extractors", config=config)
    loader = install_tool("meltanolabs-target-postgres==0.8.1") / "target-postgres"
    loader_config = {"sqlalchemy_url": postgres_url.replace("://", "+psycopg://"), "default_target_schema": schema}
    project.add_installed_plugin("loaders", loader, config=loader_config)

    def assert_tables_equal_source_after_run():
        project.run_meltano("run", "--state-id-suffix", schema, "tap-rest", "target-postgres").assert_success()
        source = products.fetch_products()
        expected_products = {(product["id"], product["name"]) for product in source}
        expected_variants = {
            (product["id"], index, variant["color"])
            for product in source
            for index, variant in enumerate(product["details"]["variants"])
        }
        query = f"select %s from {schema}.%s where _sdc_deleted_at is null"
        assert sorted(database.execute(query % ("id, name", "products"))) == sorted(expected_products)
        assert sorted(database.execute(query % ("id, _index, color", "variants"))) == sorted(expected_variants)

    ids = [products.create_product(number, ["red", "blue"]) for number in range(PRODUCT_COUNT)]
    assert_tables_equal_source_after_run()

    products.create_product(PRODUCT_COUNT, ["green"])
    products.send_request("PATCH", f"/pages/{ids[0]}/", json={"name": "new"})
    products.send_request("PATCH", f"/pages/{ids[1]}/", json={"details": {"variants": [{"color": "blue"}]}})
    products.send_request("PATCH", f"/pages/{ids[2]}/", json={"details": {"variants": []}})
    products.send_request("DELETE", f"/pages/{ids[3]}/")
    assert_tables_equal_source_after_run()

    products.send_request("PATCH", f"/pages/{ids[2]}/", json={"details": {"variants": [{"color": "red"}]}})
    assert_tables_equal_source_after_run()


def test_api_equals_the_warehouse_table(project, install_tool, products, database, postgres_url):
    schema = products.prefix
    table = f"{schema}.products"
    database.execute(f"create schema {schema}; create table {table} (id int primary key, name text)")
    database.execute(f"insert into {table} select n, 'old' from generate_series(1, 40) n")
    extractor = install_tool("meltanolabs-tap-postgres==0.10.0", python="<3.15") / "tap-postgres"
    extractor_config = {"sqlalchemy_url": postgres_url, "filter_schemas": [schema]}
    project.add_installed_plugin("extractors", extractor, config=extractor_config, capabilities=["catalog", "discover"])
    body = {"sku": f"{schema}-{{{{ record.id }}}}", "name": "{{ record.name }}", "price": "1.00"}
    routes = [{"name": f"{schema}-products", **route} for route in REVERSE_ROUTES]
    for route in routes[1:]:
        route["body"] = body
    config = {"base_url": products.url, "auth": products.auth, "params": {"test": schema}, "streams": routes}
    project.update_plugin("loaders", config=config | {"sync_store": f"{schema}.db"})
    project.merge_config(read_delete_missing_example())

    def count_requests():
        return Path(os.environ["DRF_LOG"]).read_text().count(f"?test={schema} ")

    def assert_api_equals_table():
        expected_names = {f"{schema}-{row_id}": name for row_id, name in database.execute(f"select * from {table}")}
        assert {product["sku"]: product["name"] for product in products.fetch_products()} == expected_names

    project.run_meltano("run", "tap-postgres", "target-rest").assert_success()
    assert_api_equals_table()
    assert count_requests() == 40

    database.execute(f"update {table} set name = 'new' where id <= 3")
    database.execute(f"insert into {table} values (41, 'new'), (42, 'new')")
    database.execute(f"delete from {table} where id in (10, 11, 12)")
    project.run_meltano("run", "tap-postgres", "target-rest", "target-rest:delete-missing").assert_success()
    assert_api_equals_table()
    assert count_requests() == 40 + 8
