"""Child tables: streams without a path that unnest a list of each parent record."""

import json

import pytest

from tests.support.handlers import serve_body, serve_by_param, serve_by_path
from tests.support.odata_metadata import build_shop_metadata
from tests.support.odata_service import MockODataService
from tests.support.server import MockResponse
from tests.support.streams import INCREMENTAL_STREAM, build_catalog_args, format_test_date

ORDERS = [
    {
        "id": 1,
        "email": "a@example.com",
        "taxes": [{"rate": 99}],
        "lines": [{"id": 7, "cost": 3, "email": "line", "taxes": [{"rate": 1}, {"rate": 2}]}, {"id": 8, "cost": 4}],
    },
    {"id": 2, "email": "b@example.com", "taxes": [], "lines": [{"id": 7, "cost": 5, "taxes": [{"rate": 3}]}]},
    {"id": 3, "email": "c@example.com", "taxes": []},
]
ORDERS_STREAM = {"path": "/orders", "primary_keys": ["id"]}
LINES_STREAM = {"name": "lines", "parent": "orders", "explode": "lines"}
TAXES_STREAM = {"name": "taxes", "parent": "lines", "explode": "taxes"}
STREAMS = [ORDERS_STREAM, LINES_STREAM, TAXES_STREAM]
SELECTED_LINES_STREAM = {"name": "selected", "parent": "orders", "records": "$[*].lines[*]"}


def get_values(result, stream, *columns):
    return [tuple(record.get(column) for column in columns) for record in result.get_records(stream)]


def get_key_values(result, stream):
    return get_values(result, stream, *result.get_schema_message(stream)["key_properties"])


def get_columns(result, stream):
    return result.get_schema_message(stream)["schema"]["properties"].keys()


def build_deselection_args(cli, server, streams, *breadcrumbs):
    """Return the `--catalog` arguments that deselect `breadcrumbs` in `orders`."""
    catalog = json.loads(cli.run_tap(server, streams, "--discover").assert_success().stdout)
    orders = next(stream for stream in catalog["streams"] if stream["tap_stream_id"] == "orders")
    orders["metadata"] = [entry for entry in orders["metadata"] if entry["breadcrumb"] not in breadcrumbs]
    orders["metadata"] += [{"breadcrumb": breadcrumb, "metadata": {"selected": False}} for breadcrumb in breadcrumbs]
    return "--catalog", cli.write_file("catalog.json", catalog)


def test_nested_table_reads_list_of_item_not_of_outer_record(cli):
    selected_taxes = {"name": "selected_taxes", "parent": "lines", "records": "$[*].lines[*].taxes"}

    result = cli.run_tap(cli.start_server(serve_body(ORDERS)), [*STREAMS, selected_taxes]).assert_success()

    assert get_key_values(result, "lines") == [(1, 0), (1, 1), (2, 0)]
    assert get_key_values(result, "taxes") == [(1, 0, 0), (1, 0, 1), (2, 0, 0)]
    assert get_values(result, "taxes", "lines__id", "rate") == [(7, 1), (7, 2), (7, 3)]
    assert result.get_records("selected_taxes")[1] == {"_parent_id": 1, "_parent__index": 0, "rate": 2, "_index": 1}


@pytest.mark.parametrize(
    ("body", "expected_keys"),
    [
        pytest.param({"sales": [{"id": 1, "tags": [{"n": 5}]}]}, ["n", "_parent_id"], id="inside-parent"),
        pytest.param({"orders": [{"id": 1}], "sales": [{"tags": [{"n": 5}]}]}, ["n"], id="beside-parent"),
    ],
)
def test_detected_parent_path_decides_whether_keys_are_inherited(cli, body, expected_keys):
    server = cli.start_server(serve_body(body))
    streams = [ORDERS_STREAM, {"name": "t", "parent": "orders", "records": "$.sales[*].tags[*]", "primary_keys": "n"}]

    catalog = json.loads(cli.run_tap(server, streams, "--discover").assert_success().stdout)
    result = cli.run_tap(server, streams).assert_success()

    assert catalog["streams"][1]["key_properties"] == expected_keys
    assert result.get_schema_message("t")["key_properties"] == expected_keys
    assert get_values(result, "t", "n") == [(5,)]


def test_generated_columns_do_not_overwrite_source_fields(cli):
    server = cli.start_server(serve_body([{"id": 1, "_index": "a", "lines": [{"_index": "b", "_parent_id": "c"}]}]))

    result = cli.run_tap(server, [ORDERS_STREAM, LINES_STREAM, SELECTED_LINES_STREAM]).assert_success()

    assert get_values(result, "lines", "_index_orders", "lines___index", "_index") == [("a", "b", 0)]
    assert get_values(result, "selected", "_parent_id", "lines___parent_id") == [(1, "c")]


def test_children_follow_where_and_keys_of_parent(cli):
    parent = {
        "path": "/orders",
        "primary_keys": ["code"],
        "columns": {"code": "o{{ record.id }}"},
        "only_columns": True,
        "where": "{{ record.id > 1 }}",
    }
    lines = LINES_STREAM | {"columns": {"cost": {"type": "integer"}}, "only_columns": True}
    streams = [parent, lines, TAXES_STREAM, SELECTED_LINES_STREAM]

    result = cli.run_tap(cli.start_server(serve_body(ORDERS)), streams).assert_success()

    assert result.get_records("lines") == [{"code": "o2", "cost": 5, "_index": 0}]
    assert get_key_values(result, "taxes") == [("o2", 0, 0)]
    assert get_key_values(result, "selected") == [("o2", 0)]


def test_children_emit_only_items_of_changed_parents(cli):
    orders = [order | {"at": format_test_date(order["id"])} for order in ORDERS[:2]]
    server = cli.start_server(serve_body(orders))
    streams = [ORDERS_STREAM | INCREMENTAL_STREAM, LINES_STREAM, TAXES_STREAM]
    first_result = cli.run_tap(server, streams).assert_success()
    orders[0]["at"] = format_test_date(2)

    result = cli.run_tap(server, streams, state=first_result.state).assert_success()

    assert result.get_ids("orders") == [1]
    assert result.get_ids("lines") == [1, 1]
    assert result.get_ids("taxes") == [1, 1]


def test_deselected_fields_are_not_copied_at_any_depth(cli):
    orders = list(ORDERS)
    server = cli.start_server(serve_body(orders))
    streams = [*STREAMS, SELECTED_LINES_STREAM]
    cost_breadcrumb = ["properties", "lines", "items", "properties", "cost"]
    args = build_deselection_args(cli, server, streams, ["properties", "email"], cost_breadcrumb)
    orders[0] = orders[0] | {"phone": "not in the catalog"}

    result = cli.run_tap(server, streams, *args).assert_success()

    for stream in ("lines", "taxes"):
        assert {"email", "cost", "phone"}.isdisjoint(result.get_records(stream)[0])
        assert "email" not in get_columns(result, stream)
        assert result.get_records(stream)[0]["lines__email"] == "line"
    assert "cost" not in result.get_records("selected")[0]
    assert result.get_records("selected")[0]["email"] == "line"


def test_deselected_list_is_still_unnested(cli):
    server = cli.start_server(serve_body(ORDERS))
    args = build_deselection_args(cli, server, STREAMS, ["properties", "lines"])

    result = cli.run_tap(server, STREAMS, *args).assert_success()

    assert get_values(result, "lines", "cost") == [(3,), (4,), (5,)]


def test_ancestors_with_no_selected_field_provide_only_their_keys(cli):
    server = cli.start_server(serve_body(ORDERS))
    args = build_catalog_args(cli, server, STREAMS, "taxes")

    result = cli.run_tap(server, STREAMS, *args).assert_success()

    assert result.get_schema_message("taxes")["key_properties"] == ["id", "_index_lines", "_index"]
    assert result.get_records("taxes")[-1] == {"id": 2, "_index_lines": 0, "_index": 0, "rate": 3}
    assert result.stderr.count("set `hidden: true` on the parent") == 1


def test_hidden_ancestors_provide_all_fields(cli):
    server = cli.start_server(serve_body(ORDERS))
    streams = [ORDERS_STREAM | {"hidden": True}, LINES_STREAM | {"hidden": True}, TAXES_STREAM]
    args = build_catalog_args(cli, server, streams, "taxes")

    result = cli.run_tap(server, streams, *args).assert_success()

    assert get_values(result, "taxes", "email", "rate")[-1] == ("b@example.com", 3)
    assert "WARNING" not in result.stderr


def test_item_field_is_omitted_if_its_list_is_deselected_too(cli):
    server = cli.start_server(serve_body(ORDERS))
    list_breadcrumb = ["properties", "lines"]
    cost_breadcrumb = [*list_breadcrumb, "items", "properties", "cost"]
    args = build_deselection_args(cli, server, STREAMS, list_breadcrumb, cost_breadcrumb)

    result = cli.run_tap(server, STREAMS, *args).assert_success()

    assert get_values(result, "lines", "lines__id", "cost") == [(7, None), (8, None), (7, None)]


@pytest.mark.parametrize(
    "definition",
    [
        pytest.param({"email": None}, id="removed"),
        pytest.param({"email": "md5(email)"}, id="masked"),
        pytest.param({"id": "id", "__else__": None}, id="unlisted"),
    ],
)
def test_field_that_stream_map_changes_is_not_copied(cli, definition):
    result = cli.run_tap(cli.start_server(serve_body(ORDERS)), STREAMS, stream_maps={"orders": definition})

    assert len(result.assert_success().get_records("taxes")) == 3
    assert "example.com" not in result.stdout


def test_masked_key_requires_map_on_child(cli):
    result = cli.run_tap(cli.start_server(serve_body(ORDERS)), STREAMS, stream_maps={"orders": {"id": "md5(str(id))"}})

    assert result.exit_code != 0
    assert "stream_maps.lines.id" in result.stderr


def test_global_keys_of_outer_record_fail(cli):
    streams = [ORDERS_STREAM, LINES_STREAM | {"primary_keys": ["id"], "keys_are_global": True}]

    cli.run_tap(cli.start_server(serve_body(ORDERS)), streams).assert_failure("have the same key", "lines__id")


def test_child_with_path_gets_keys_of_every_level(cli):
    server = cli.start_server(serve_by_path({"/orders": ORDERS}, default=[{"n": 1}]))
    rules = {"name": "rules", "parent": "taxes", "path": "/rules/{{ parent.rate }}", "primary_keys": ["n"]}

    result = cli.run_tap(server, [*STREAMS, rules]).assert_success()

    assert sorted(get_key_values(result, "rules")) == [(1, 1, 0, 0, 1), (1, 1, 0, 1, 2), (1, 2, 0, 0, 3)]


def test_xml_element_that_does_not_repeat_is_one_item(cli):
    body = """<orders>
        <order id="1"><line sku="a"><tax rate="1"/></line></order>
        <order id="2"><line sku="a"/><line sku="b"><tax rate="2"/><tax rate="3"/></line></order>
    </orders>"""
    streams = [
        ORDERS_STREAM | {"columns": {"id": {"type": "integer"}}},
        LINES_STREAM | {"explode": "line"},
        TAXES_STREAM | {"explode": "tax"},
        SELECTED_LINES_STREAM | {"records": "xpath:/orders/order/line"},
    ]

    result = cli.run_tap(cli.start_server(serve_body(MockResponse(body, content_type="text/xml"))), streams)

    assert get_key_values(result.assert_success(), "taxes") == [(1, 0, 0), (2, 1, 0), (2, 1, 1)]
    assert get_key_values(result, "selected") == [(1, 0), (2, 0), (2, 1)]


def test_list_parsed_from_csv_cell_is_unnested(cli):
    body = 'id,lines\n1,"[{""n"": 5}, {""n"": 6}]"\n2,\n'
    streams = [ORDERS_STREAM | {"columns": {"lines": {"type": "array"}}}, LINES_STREAM]

    result = cli.run_tap(cli.start_server(serve_body(MockResponse(body, content_type="text/csv"))), streams)

    assert get_values(result.assert_success(), "lines", "id", "n") == [("1", 5), ("1", 6)]


def test_nested_parent_key_is_flattened_once(cli):
    server = cli.start_server(serve_body([{"meta": {"id": 1}, "lines": [{"price": {"net": 2}}]}]))
    streams = [{"path": "/orders", "primary_keys": ["meta.id"]}, LINES_STREAM]

    result = cli.run_tap(server, streams, flattening_enabled=True, flattening_max_depth=2).assert_success()

    assert result.get_records("lines") == [{"meta__id": 1, "price__net": 2, "_index": 0}]


def test_truncated_list_in_nested_table_fails(cli):
    server = cli.start_server(serve_body([{"id": 1, "lines": [{"taxes": {"data": [{"rate": 1}], "has_more": True}}]}]))
    streams = [ORDERS_STREAM, LINES_STREAM, TAXES_STREAM | {"explode": "taxes.data"}]

    cli.run_tap(server, streams).assert_failure("Truncated nested list")


def test_deleted_odata_entity_deletes_its_items(cli):
    delta_link = {"@odata.deltaLink": "items?$deltatoken=a"}
    entity = {"id": 1, "parts": [{"name": "a", "at": 1}, {"name": "b", "at": 2}]}
    pages = {None: {"value": [entity]} | delta_link, "a": {"value": [{"@removed": {}, "id": 1}]} | delta_link}
    service = MockODataService(cli, build_shop_metadata(), serve_by_param("$deltatoken", pages))
    query = {"resource": "items", "delta": True, "expand": ["parts"]}
    streams = [
        {"name": "items", "odata": query},
        {"name": "child", "parent": "items", "explode": "parts"},
        {"name": "standalone", "odata": query, "explode": "parts"},
    ]
    first_result = service.run_tap(streams).assert_success()

    result = service.run_tap(streams, state=first_result.state).assert_success()

    for stream in ("child", "standalone"):
        assert get_key_values(result, stream) == [(1, 0), (1, 1)]
        assert all(record["_sdc_deleted_at"] for record in result.get_records(stream))
