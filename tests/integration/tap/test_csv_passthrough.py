"""CSV rows that are encoded directly as raw JSON produce the same output as rows that become dicts."""

import csv
import io
import json
import random
from unittest import mock

import pytest

from rest_core.formats import csv as csv_module
from tap_rest.schema import text_rows
from tap_rest.schema.raw_reader import RawRecordReader
from tap_rest.tap import RestTap
from tests.support.extraction import force_streaming_parser
from tests.support.handlers import serve_body

CELL_VALUES = ["", " ", "a", "007", "é東😀", 'say "hi"', "a,b", "two\r\nlines", "back\\slash", "\t\u2028"]


def generate_csv(column_names):
    rng = random.Random(1)
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(["id", "at", *column_names])
    for record_id in range(60):
        writer.writerow([record_id, f"2024-01-0{rng.randint(1, 3)}", *rng.choices(CELL_VALUES, k=len(column_names))])
    return output.getvalue()


def sync_in_process(config, capfd):
    tap = RestTap(config=config)
    with force_streaming_parser(), mock.patch.object(csv_module, "_MAX_CHUNK_ROWS", 7):
        tap.sync_streams(tap.selected_stream_names)
    lines = capfd.readouterr().out.split("\n")[:-1]
    return [json.loads(line) | {"time_extracted": None} for line in lines]


@pytest.mark.parametrize(
    ("column_names", "settings", "is_raw"),
    [
        pytest.param(["a", "b é"], {}, True, id="plain"),
        pytest.param(["a", "b"], {"primary_keys": ["id", "a"], "replication_key": "at"}, True, id="keys"),
        pytest.param(["a", 'quoted "name"'], {}, False, id="quote-in-name"),
        pytest.param(["a", "b"], {"columns": {"id": "integer"}}, False, id="cast"),
        pytest.param(["a", "b"], {"columns": {"a": {"type": "string", "null_values": ["007"]}}}, False, id="nulls"),
        pytest.param(["a", "b"], {"empty_as_null": True}, False, id="empty-as-null"),
        pytest.param(["a", "b"], {"where": "{{ record.a != '007' }}"}, False, id="where"),
        pytest.param(["a", "b"], {"drop_columns": ["b"]}, False, id="drop-columns"),
        pytest.param(["a", "b"], {"for_each": {"shop": [1]}}, False, id="partition-column"),
    ],
)
def test_raw_rows_do_not_change_messages(cli, capfd, column_names, settings, is_raw):
    server = cli.start_server(serve_body(generate_csv(column_names)))
    config = {"base_url": server.url, "streams": [{"path": "/items", "format": "csv"} | settings]}

    with mock.patch.object(RawRecordReader, "rows_to_records", staticmethod(list)):
        expected_messages = sync_in_process(config, capfd)
    with mock.patch.object(text_rows, "dumps_each", side_effect=text_rows.dumps_each) as spy:
        messages = sync_in_process(config, capfd)

    assert messages == expected_messages
    assert spy.called == is_raw
