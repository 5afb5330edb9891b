"""Which streams are child tables, and which primary keys they get."""

import pytest

from tap_rest.config.stream import StreamConfig
from tap_rest.nesting.paths import get_keys
from tap_rest.partitions.context import ContextColumns

ORDERS = {"name": "orders", "path": "/orders", "primary_keys": ["id"]}
LINES = {"name": "lines", "explode": "lines"}
TAXES = {"name": "taxes", "explode": "taxes"}
SELECTED_LINES = {"name": "lines", "records": "$.data[*].lines[*]"}
SHOPS = {"name": "shops", "path": "/shops", "primary_keys": ["id"]}


def build_columns(*streams):
    """Return the context columns of the last stream. Each stream is the parent of the next."""
    columns = None
    parent_name = None
    for stream in streams:
        columns = ContextColumns(StreamConfig.model_validate(stream | {"parent": parent_name}), columns)
        parent_name = stream["name"]
    return columns


@pytest.mark.parametrize(
    ("streams", "expected_keys"),
    [
        pytest.param([ORDERS, LINES], ["id", "_index"], id="explode"),
        pytest.param([ORDERS, LINES, TAXES], ["id", "_index_lines", "_index"], id="two-levels"),
        pytest.param(
            [ORDERS, LINES, TAXES, {"name": "parts", "explode": "parts"}],
            ["id", "_index_lines", "_index_taxes", "_index"],
            id="three-levels",
        ),
        pytest.param([ORDERS, LINES | {"primary_keys": ["sku"]}], ["sku", "id", "_index"], id="own-keys"),
        pytest.param([ORDERS, LINES | {"primary_keys": ["sku"], "keys_are_global": True}], ["sku"], id="global"),
        pytest.param([ORDERS | {"primary_keys": []}, LINES], [], id="parent-without-keys"),
        pytest.param([SHOPS, ORDERS, LINES], ["id", "_index", "_parent_id"], id="parent-with-parent"),
        pytest.param([SHOPS, ORDERS | {"keys_are_global": True}, LINES], ["id", "_index"], id="global-parent"),
        pytest.param([ORDERS, SELECTED_LINES], ["_parent_id", "_index"], id="records"),
        pytest.param([ORDERS, SELECTED_LINES | {"primary_keys": ["sku"]}], ["sku", "_parent_id"], id="records-keys"),
        pytest.param(
            [SHOPS, ORDERS, SELECTED_LINES], ["_parent_orders_id", "_index", "_parent_id"], id="records-name-collision"
        ),
        pytest.param(
            [ORDERS, SELECTED_LINES | {"explode": "taxes"}],
            ["_parent_id", "_index_records", "_index"],
            id="records-and-explode",
        ),
        pytest.param(
            [ORDERS, LINES, {"name": "stock", "path": "/stock/{{ parent.sku }}", "primary_keys": ["bin"]}],
            ["bin", "_parent_id", "_parent__index", "_parent_sku"],
            id="child-with-path",
        ),
    ],
)
def test_primary_keys(streams, expected_keys):
    assert build_columns(*streams).primary_keys == expected_keys


@pytest.mark.parametrize(
    ("parent_records", "child_records", "expected_path"),
    [
        ("$.a.b", "$.a.b[*].lines[*]", ("lines",)),
        ("$.edges[*].node", "$.edges[*].node.lines.nodes", ("lines", "nodes")),
        ("$.a", "$.a[*].lines[?(@.quantity > 0)]", ("lines",)),
        ("xpath://order", "xpath://order/lines/line", ("lines", "line")),
        (None, "$[*].lines", ("lines",)),
        (None, "$.data.salesOrders[*].lines", ("lines",)),
        (None, "xpath:/orders/order/line", ("line",)),
        ("$.a", "$.b[*].lines", None),
        ("$.a", "$.a[0].lines", None),
        ("$.a", "$.a", None),
        (None, "$.users", None),
        (None, "$.included[*].attributes", None),
        (None, "$..lines", None),
    ],
)
def test_records_path_is_relative_to_parent_record(parent_records, child_records, expected_path):
    link = build_columns(ORDERS | {"records": parent_records}, {"name": "lines", "records": child_records}).parent_link

    path = get_keys(link.records_path.selector.steps) if link else None

    assert path == expected_path
