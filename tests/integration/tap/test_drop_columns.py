"""`drop_columns`, and stream maps that name nested fields."""

import gzip

import pytest

from tests.support.odata_metadata import build_shop_metadata
from tests.support.odata_service import MockODataService, serve_entities

SSN = "000-00-0000"
ORDER = {"id": 1, "profile": {"ssn": SSN, "city": "Oslo"}, "lines": [{"sku": "a", "cost": 987654}]}
ORDERS = {"name": "items", "path": "/items", "primary_keys": ["id"]}
DROPPING_ORDERS = ORDERS | {"drop_columns": ["profile.ssn", "lines[*].cost"]}
FLATTENING = {"flattening_enabled": True, "flattening_max_depth": 2}


@pytest.fixture
def api(cli):
    return cli.start_server(lambda request: [ORDER])


def test_columns_and_where_can_read_a_dropped_field(cli, api):
    settings = {"columns": {"last_digits": "{{ record.profile.ssn[-4:] }}"}, "where": "{{ record.profile.ssn }}"}

    result = cli.run_tap(api, DROPPING_ORDERS | settings).assert_success()

    assert result.get_records() == [
        {"id": 1, "profile": {"city": "Oslo"}, "lines": [{"sku": "a"}], "last_digits": "0000"}
    ]
    assert "ssn" not in result.stdout


def test_earlier_catalog_and_state_do_not_restore_a_dropped_column(cli, api):
    catalog = cli.write_file("catalog.json", cli.run_tap(api, ORDERS, "--discover").stdout)
    state = cli.run_tap(api, ORDERS).state

    result = cli.run_tap(api, DROPPING_ORDERS, "--catalog", catalog, state=state).assert_success()

    assert "ssn" not in result.stdout
    assert "cost" not in result.stdout


def test_discovery_omits_a_declared_field(cli, api):
    profile = {"type": "object", "properties": {"ssn": {"type": "string"}, "city": {"type": "string"}}}
    schema = {"properties": {"id": {"type": "integer"}, "profile": {"$ref": "#/$defs/p"}}, "$defs": {"p": profile}}

    result = cli.run_tap(api, DROPPING_ORDERS | {"schema": schema}, "--discover").assert_success()

    assert "city" in result.stdout
    assert "ssn" not in result.stdout


def test_child_tables_unnest_a_dropped_list_without_dropped_fields(cli, api):
    parent = ORDERS | {"drop_columns": ["profile.ssn", "lines", "lines[*].cost"]}
    exploded = {"name": "exploded", "parent": "items", "explode": "lines"}
    selected = {"name": "selected", "parent": "items", "records": "$[*].lines[*]"}

    result = cli.run_tap(api, [parent, exploded, selected]).assert_success()

    assert result.get_records() == [{"id": 1, "profile": {"city": "Oslo"}}]
    assert result.get_records("exploded") == [{"id": 1, "profile": {"city": "Oslo"}, "sku": "a", "_index": 0}]
    assert result.get_records("selected") == [{"_parent_id": 1, "sku": "a", "_index": 0}]


def test_child_table_unnests_a_dropped_computed_list(cli, api):
    parent = ORDERS | {"columns": {"positions": "lines"}, "drop_columns": ["positions", "lines", "profile"]}

    result = cli.run_tap(api, [parent, {"name": "positions", "parent": "items", "explode": "positions"}])

    assert result.assert_success().get_records("positions") == [{"id": 1, "sku": "a", "cost": 987654, "_index": 0}]


def test_path_into_an_exploded_list_removes_the_item_field(cli, api):
    result = cli.run_tap(api, DROPPING_ORDERS | {"explode": "lines"}).assert_success()

    assert result.get_records() == [{"id": 1, "profile": {"city": "Oslo"}, "sku": "a", "_index": 0}]


def test_flattened_name_removes_the_nested_field(cli, api):
    result = cli.run_tap(api, ORDERS | {"drop_columns": ["profile__ssn", "lines"]}, **FLATTENING).assert_success()

    assert result.get_records() == [{"id": 1, "profile__city": "Oslo"}]


def test_batch_files_have_no_dropped_field(cli, api):
    batch_config = {"encoding": {"format": "jsonl", "compression": "gzip"}, "storage": {"root": "batches"}}

    cli.run_tap(api, DROPPING_ORDERS, batch_config=batch_config).assert_success()

    [path] = cli.directory.glob("batches/*")
    assert gzip.decompress(path.read_bytes()) == b'{"id":1,"profile":{"city":"Oslo"},"lines":[{"sku":"a"}]}\n'


def test_preview_shows_no_dropped_value(cli, api):
    result = cli.run_tap(api, DROPPING_ORDERS, "--preview").assert_success()

    assert "Oslo" in result.stdout
    assert SSN not in result.stdout


def test_settings_that_need_a_dropped_field_are_config_errors(cli, api):
    parent = ORDERS | {"primary_keys": ["meta.id"], "drop_columns": ["meta.id", "profile", "_sdc_deleted_at"]}
    child = {"name": "people", "parent": "items", "path": "/people/{{ parent.profile.ssn }}"}
    invalid = {"path": "/others", "drop_columns": "lines[0].cost"}

    result = cli.run_tap(api, [parent, child, invalid])

    result.assert_failure("cannot remove `meta.id`", "`profile.ssn`", "_sdc_deleted_at", "lines[0].cost", exit_code=2)


def test_inherited_key_cannot_be_dropped(cli, api):
    child = {"name": "lines", "parent": "items", "explode": "lines", "drop_columns": "id"}

    cli.run_tap(api, [ORDERS, child]).assert_failure("cannot remove `id`", exit_code=2)


def test_stream_map_removes_a_nested_field_from_the_stream_and_its_child_table(cli, api):
    child = {"name": "lines", "parent": "items", "explode": "lines"}
    stream_maps = {"items": {"profile__ssn": None, "lines[*].cost": None}}

    result = cli.run_tap(api, [ORDERS, child], stream_maps=stream_maps, **FLATTENING).assert_success()

    assert result.get_records() == [{"id": 1, "profile__city": "Oslo", "lines": '[{"sku":"a"}]'}]
    assert result.get_records("lines") == [{"id": 1, "profile__city": "Oslo", "sku": "a", "_index": 0}]


def test_nested_object_in_a_stream_map_is_a_path(cli, api):
    stream_maps = {"items": {"profile": {"ssn": "__NULL__"}, "lines[*]": {"cost": None}}}

    result = cli.run_tap(api, ORDERS, stream_maps=stream_maps).assert_success()

    assert result.get_records() == [{"id": 1, "profile": {"city": "Oslo"}, "lines": [{"sku": "a"}]}]


def test_empty_object_in_a_stream_map_is_a_config_error(cli, api):
    cli.run_tap(api, ORDERS, stream_maps={"items": {"profile": {}}}).assert_failure("empty object", exit_code=2)


def test_odata_property_is_dropped_from_the_metadata_schema(cli):
    service = MockODataService(cli, build_shop_metadata(), serve_entities([{"id": 1, "code": "secret"}]))

    result = service.run_tap({"drop_columns": "code"}).assert_success()

    assert result.get_records() == [{"id": 1}]
    assert "code" not in result.get_schema_message()["schema"]["properties"]
