"""Values that are easy to misread, through the command."""

import pytest

from tap_rest.transform.item_merger import MAX_CHUNK_RECORDS
from tests.support.handlers import serve_body
from tests.support.odata_metadata import build_shop_metadata
from tests.support.odata_service import MockODataService, serve_entities
from tests.support.streams import INCREMENTAL_STREAM, format_test_date


def test_long_exploded_list_is_scanned_as_one_page(cli):
    lines = [{"size": 1}] * MAX_CHUNK_RECORDS + [{"size": "XL"}]
    server = cli.start_server(serve_body([{"id": 1, "at": format_test_date(1), "lines": lines}]))
    stream = INCREMENTAL_STREAM | {"explode": "lines"}

    result = cli.run_tap(server, stream).assert_success()
    second_result = cli.run_tap(server, stream, state=result.state).assert_success()

    assert [record["_index"] for record in result.get_records()] == list(range(len(lines)))
    assert result.get_records()[0]["size"] == "1"
    assert second_result.get_records() == []


def test_where_reads_naive_timestamp_in_timezone_of_stream(cli):
    records = [{"id": 1, "at": "2024-01-31 08:30:00"}, {"id": 2, "at": "2024-01-31 09:30:00"}]
    server = cli.start_server(serve_body(records))
    stream = {"where": "{{ record.at >= '2024-01-31T00:00:00Z' }}", "timezone": "Asia/Tokyo"}

    result = cli.run_tap(server, stream).assert_success()

    assert result.get_ids() == [2]


def test_null_values_match_any_scalar(cli):
    server = cli.start_server(serve_body([{"phone": value} for value in ("555", False, -1, True, 0)]))
    stream = {"columns": {"phone": {"type": "string", "null_values": ["false", -1]}}}

    result = cli.run_tap(server, stream).assert_success()

    assert [record["phone"] for record in result.get_records()] == ["555", None, None, "true", "0"]


def test_two_digit_year_in_future_requires_format(cli):
    server = cli.start_server(serve_body([{"due": "15 Mar 68"}]))

    default_result = cli.run_tap(server, {"columns": {"due": {"type": "date"}}})
    configured_result = cli.run_tap(server, {"columns": {"due": {"type": "date", "format": "%d %b %y"}}})

    default_result.assert_failure("two-digit year", "`%y`")
    assert configured_result.get_records() == [{"due": "2068-03-15"}]


@pytest.mark.parametrize("value", ["2024-02-01T10:00:00", "/Date(1706781600000)/"])
def test_odata_datetime_is_wall_clock_time_in_records_and_filter(cli, value):
    service = MockODataService(cli, build_shop_metadata(2), serve_entities([{"id": 1, "changed": value}]))
    stream = {"replication_key": "changed", "timezone": "Europe/Berlin"}

    first_result = service.run_tap(stream).assert_success()
    service.run_tap(stream, state=first_result.state).assert_success()

    assert first_result.get_records()[0]["changed"] == "2024-02-01T10:00:00+01:00"
    assert service.requests[0].query["$filter"] == "changed ge datetime'2024-02-01T10:00:00'"


def test_odata_keys_accept_jsonpath_prefix(cli):
    entities = [{"id": 1, "changed": "2024-02-01T10:00:00Z"}]
    service = MockODataService(cli, build_shop_metadata(), serve_entities(entities))
    stream = {"primary_keys": ["$.id"], "replication_key": "$.changed", "incremental": {"sorted": True}}

    result = service.run_tap(stream, start_date="2024-01-01").assert_success()

    assert result.get_records() == entities
    assert service.requests[0].query["$orderby"].startswith("changed")
