"""Response formats and record settings in combination with discovery, pagination and stream maps."""

import gzip
import json

import pytest

from tests.support.handlers import serve_body, serve_by_param, serve_numbered_pages, serve_sequence
from tests.support.messages import build_records
from tests.support.server import MockResponse

PAGE_PAGINATION = {"type": "page", "start": 1}
STYLESHEET = """<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform"><xsl:param name="from"/>
<xsl:template match="/"><rows><xsl:for-each select="//n"><row n="{.}" from="{$from}"/></xsl:for-each></rows>
</xsl:template></xsl:stylesheet>"""


def read_saved_files(cli):
    return {path.name: path.read_text() for path in cli.directory.glob("raw/*")}


def test_paginated_xml_keeps_list_types_across_runs(cli):
    first_page = '<r xmlns="urn:r"><e><id>1</id><t>a</t><t>b</t><at>2024-01-31T09:00:00Z</at></e><Next>n</Next></r>'
    last_page = '<r xmlns="urn:r"><e><id>2</id><t>c</t></e></r>'
    responses = {
        None: MockResponse(first_page, content_type="text/xml"),
        "n": MockResponse(last_page, content_type="text/xml"),
    }
    server = cli.start_server(serve_by_param("c", responses))
    stream = {"records": "/r/e", "pagination": {"type": "cursor", "from": "//Next", "param": "c"}}
    discovery = cli.run_tap(server, stream, "--discover").assert_success()
    catalog_path = cli.write_file("catalog.json", discovery.stdout)

    first_result = cli.run_tap(server, stream, "--catalog", catalog_path).assert_success()
    responses[None] = responses["n"]
    second_result = cli.run_tap(server, stream, state=first_result.state).assert_success()

    assert [record["t"] for record in first_result.get_records()] == [["a", "b"], ["c"]]
    assert first_result.get_schema_message()["schema"]["properties"]["at"] == {"type": ["string", "null"]}
    assert second_result.get_records() == [{"id": "2", "t": ["c"]}]


def test_child_streams_share_parent_response_and_decode_options(cli):
    users = [{"id": 7, "name": "Zoë"}]
    body = ")]}'" + json.dumps({"orders": build_records(0, 2), "users": users}, ensure_ascii=False)
    server = cli.start_server(serve_body(MockResponse(body.encode("cp1252"))))
    streams = [
        {"path": "/orders", "encoding": "cp1252", "replace": [{"pattern": r"^\)\]\}'"}]},
        {"name": "users", "parent": "orders"},
        {"name": "shops", "parent": "orders", "records": "$.shops"},
    ]

    result = cli.run_tap(server, streams).assert_success()

    assert result.get_ids("orders") == [0, 1]
    assert result.get_records("users") == users
    assert len(server.requests) == 1


def test_pagination_reads_response_before_xslt(cli):
    server = cli.start_server(serve_by_param("p", {None: {"n": [1], "next": "/items?p=2"}, "2": {"n": [2]}}))
    defaults = {"xslt": cli.write_file("a.xsl", STYLESHEET), "xslt_params": {"from": "{{ stream }}"}}

    result = cli.run_tap(server, {}, defaults=defaults).assert_success()

    assert result.get_records() == [{"n": "1", "from": "items"}, {"n": "2", "from": "items"}]


def test_interrupted_large_response_emits_no_duplicates(cli):
    body = json.dumps({"data": [{"id": index, "text": "x" * 900} for index in range(6000)], "next": "more"})
    first_page = serve_sequence(MockResponse(body, disconnect_after_bytes=3_000_000), MockResponse(body))
    server = cli.start_server(serve_by_param("c", {None: first_page, "more": {"data": [{"id": 6000}]}}))
    stream = {"pagination": {"type": "cursor", "from": "$.next", "param": "c"}}

    result = cli.run_tap(server, stream).assert_success()

    assert result.get_ids() == list(range(6001))


@pytest.fixture
def invalid_csv_server(cli):
    """Provide a server for a large gzip-compressed CSV file whose last line, 6002, has an extra cell."""
    rows = "".join(f"{index},{'x' * 900}\n" for index in range(6000))
    body = gzip.compress(f"id,text\n{rows}1,2,3\n".encode())
    return cli.start_server(serve_body(MockResponse(body, content_type="application/gzip")))


def test_large_csv_emits_records_before_invalid_line(cli, invalid_csv_server):
    result = cli.run_tap(invalid_csv_server, {})

    result.assert_failure("line 6002", "/items")
    assert result.get_ids()[:2] == ["0", "1"]


def test_discovery_samples_only_start_of_large_csv(cli, invalid_csv_server):
    result = cli.run_tap(invalid_csv_server, {}, "--discover")

    result.assert_success()


def test_save_to_template_selects_file_for_each_response(cli):
    error_response = MockResponse("gone", 410, content_type="text/plain")
    server = cli.start_server(serve_by_param("page", {"2": error_response}, default=build_records(0, 1)))
    streams = [
        {"name": "all", "path": "/a", "save_to": "raw/{{ stream }}-{{ page.number }}.txt"},
        {"name": "bad", "path": "/b", "save_to": "{% if status >= 400 %}raw/{{ status }}.txt{% endif %}"},
    ]

    result = cli.run_tap(server, [stream | {"pagination": PAGE_PAGINATION} for stream in streams])

    result.assert_failure("410")
    assert read_saved_files(cli) == {"all-1.txt": '[{"id": 0}]', "all-2.txt": "gone", "410.txt": "gone"}


def test_save_to_does_not_overwrite_earlier_pages(cli):
    server = cli.start_server(serve_numbered_pages(build_records(0, 2), page_size=1))

    cli.run_tap(server, {"save_to": "raw/all.json", "pagination": PAGE_PAGINATION}).assert_success()

    assert read_saved_files(cli) == {"all.json": '[{"id": 0}]', "all.2.json": '[{"id": 1}]', "all.3.json": "[]"}


@pytest.mark.parametrize(
    "body", [pytest.param("", id="no-body"), pytest.param({}, id="object"), pytest.param([], id="array")]
)
def test_empty_202_response_fails_unless_rule_retries_it(cli, body):
    accepted_response = MockResponse(body, 202)
    server = cli.start_server(serve_sequence(accepted_response, accepted_response, build_records(0, 2)))

    default_result = cli.run_tap(server, {})
    retry_result = cli.run_tap(server, {"on_reply": [{"status": 202, "do": "retry"}]})

    default_result.assert_failure("202", "not ready", "do: retry")
    retry_result.assert_success()
    assert retry_result.get_ids() == [0, 1]


def test_flattening_combines_with_nested_key_cast_and_stream_map(cli):
    records = [{"meta": {"id": 1, "v": 5}, "tags": ["é"]}, {"meta": {"id": 2, "v": "many"}}]
    server = cli.start_server(serve_numbered_pages(records, page_size=1))
    stream = {
        "primary_keys": ["meta.id"],
        "columns": {"meta__v": {"from": "meta.v", "type": "string"}},
        "pagination": PAGE_PAGINATION,
    }
    config = {"flattening_enabled": True, "flattening_max_depth": 1, "stream_maps": {"items": {"n": "int(meta['id'])"}}}

    result = cli.run_tap(server, stream, **config).assert_success()

    assert result.get_records() == [
        {"meta__id": 1, "meta__v": "5", "tags": '["é"]', "n": 1},
        {"meta__id": 2, "meta__v": "many", "n": 2},
    ]


def test_stream_map_column_types_are_inferred_from_values(cli):
    server = cli.start_server(serve_body([{"id": 1, "n": 2, "unset": None, "at": 5}]))
    stream = {"primary_keys": "id", "replication_key": "at"}
    stream_map = {"twice": "n * 2", "id": "md5(str(id))", "always_null": "unset", "at": None}

    result = cli.run_tap(server, stream, stream_maps={"items": stream_map}).assert_success()

    schema_message = result.get_schema_message()
    column_types = {name: column["type"][0] for name, column in schema_message["schema"]["properties"].items()}
    assert column_types == {"id": "string", "n": "number", "twice": "number"}
    assert result.get_records()[0]["twice"] == 4
    assert schema_message["bookmark_properties"] == ["at"]  # The stream is incremental, although the column is removed.


def test_child_explode_and_save_to_use_parent_records(cli):
    body = {"orders": [{"id": 1, "lines": [{"sku": "a"}]}], "users": build_records(8, 9)}
    server = cli.start_server(serve_body(body))
    streams = [
        {"path": "/orders", "save_to": "{{ last.id }}.json"},
        {"name": "lines", "parent": "orders", "explode": "lines"},
    ]

    result = cli.run_tap(server, streams).assert_success()

    assert result.get_records("lines") == [{"id": 1, "sku": "a", "_index": 0}]
    assert (cli.directory / "1.json").exists()


@pytest.fixture
def typed_csv_stream(cli):
    """Provide the config of a stream with a declared schema and German dates."""
    schema = {"properties": {"id": {"type": "integer"}, "day": {"type": "string", "format": "date"}}}
    return {"schema": cli.write_file("schema.json", schema), "locale": "de", "replication_key": "day"}


def test_discovery_with_declared_schema_sends_no_request(cli, typed_csv_stream):
    server = cli.start_server(serve_body([]))

    cli.run_tap(server, typed_csv_stream, "--discover").assert_success()

    assert not server.requests


def test_declared_schema_casts_csv_values(cli, typed_csv_stream):
    server = cli.start_server(serve_body(MockResponse("id;day;extra\n1;31.01.2024;x\n", content_type="text/csv")))

    result = cli.run_tap(server, typed_csv_stream).assert_success()

    assert result.get_records() == [{"id": 1, "day": "2024-01-31", "extra": "x"}]
    assert result.get_bookmark() == "2024-01-31"
