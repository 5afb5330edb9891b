"""Other programs read the Parquet and Arrow files of a stream whose schema changes within and between runs."""

import json
import subprocess
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.support.arrow import drop_null_fields
from tests.support.handlers import serve_offset_pages
from tests.support.messages import parse_json

STREAM = {
    "primary_keys": ["id"],
    "replication_key": "at",
    "params": {"since": "{{ since }}"},
    "pagination": {"type": "offset"},
}
EVOLVING_FIELDS = [
    {"amount": 5, "note": None, "tags": [], "home": {"city": "Zoë 東京"}},
    {"amount": 1.5, "note": "a", "tags": ["x"], "home": {"city": "Oslo", "geo": {"lat": 59.91}}},
    {"amount": 2.25, "late": True, "lines": [{"sku": "a"}], "home": None},
    {"amount": 0.1, "lines": [{"sku": "b", "seen": "2024-01-01T00:00:00+02:00"}, None]},
]
RECORDS = [
    {"id": 2**62 + day, "at": f"2024-01-0{day}T00:00:00Z", **fields} for day, fields in enumerate(EVOLVING_FIELDS, 1)
]
PRINT_PANDAS_ROWS = """
import pandas
frame = pandas.read_parquet("out/items").drop(columns="_sdc_extracted_at")
print(frame.to_json(orient="records", date_format="iso", date_unit="s"))
"""
PRINT_SDK_ARROW_ROWS = """
import json, sys
from singer_sdk.batch import BaseBatchReader
from singer_sdk.helpers._batch import BaseBatchFileEncoding
rows = []
for message in map(json.loads, sys.stdin):
    for url in message.get("manifest", ()):
        with open(url.removeprefix("file://"), "rb") as file:
            rows += BaseBatchReader.from_encoding(BaseBatchFileEncoding(**message["encoding"])).read(file)
print(json.dumps(rows, default=lambda timestamp: timestamp.isoformat().replace("+00:00", "Z")))
"""


def iter_tap_runs(cli, records, *args, **config):
    """Run the tap twice, each time for two new records on a page each, and yield its results."""
    source_records = []

    def get_new_records(request):
        return [record for record in source_records if record["at"] > request.query.get("since", "")]

    server = cli.start_server(serve_offset_pages(get_new_records, page_size=1))
    state = None
    for new_records in (records[:2], records[2:]):
        source_records += new_records
        result = cli.run_tap(server, STREAM, *args, state=state, **config).assert_success()
        state = result.state
        yield result


def run_program(cli, command, stdin=""):
    process = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", cwd=cli.directory)
    assert process.returncode == 0, process.stderr[-2000:]
    return process.stdout


def assert_rows_equal(rows, records):
    assert drop_null_fields(rows) == drop_null_fields(parse_json(json.dumps(records)))


def test_pandas_reads_export(cli, install_tool):
    python = install_tool("pandas==3.1.2", "pyarrow==27.0.0") / "python"
    list(iter_tap_runs(cli, RECORDS, "--export", "out"))

    rows = parse_json(run_program(cli, [python, "-c", PRINT_PANDAS_ROWS]))

    assert_rows_equal(rows, RECORDS)


def test_sdk_reads_arrow_batch_files(cli, install_tool):
    python = install_tool("singer-sdk==0.55.0", "nanoarrow==0.10.0") / "python"
    records = [
        record | {"mixed": {"value": value}} for record, value in zip(RECORDS, [1, "a", [True], {}], strict=True)
    ]
    batch_config = {"storage": {"root": "files"}, "encoding": {"format": "arrow"}}
    messages = "".join(result.stdout for result in iter_tap_runs(cli, records, batch_config=batch_config))

    rows = parse_json(run_program(cli, [python, "-c", PRINT_SDK_ARROW_ROWS], messages))

    assert_rows_equal(rows, records)


@pytest.mark.parametrize("use_copy", [pytest.param(False, id="insert"), pytest.param(True, id="copy")])
def test_target_postgres_loads_parquet_batch_files(cli, install_tool, postgres_url, use_copy):
    target_postgres = install_tool("meltanolabs-target-postgres==0.8.1", "pyarrow==27.0.0") / "target-postgres"
    url_parts = urlsplit(postgres_url)
    schema_name = f"parquet_{use_copy}".lower()
    target_config = {
        "host": url_parts.hostname,
        "port": url_parts.port,
        "user": url_parts.username,
        "password": url_parts.password,
        "database": url_parts.path.removeprefix("/"),
        "default_target_schema": schema_name,
        "use_copy": use_copy,
    }
    command = [target_postgres, "--config", cli.write_file("warehouse.json", target_config)]
    batch_config = {"storage": {"root": "files"}, "encoding": {"format": "parquet"}}
    records = [*RECORDS[:3], RECORDS[3] | {"amount": 0.30000000000000004}]

    for result in iter_tap_runs(cli, records, batch_config=batch_config):
        run_program(cli, command, result.stdout)

    with psycopg.connect(postgres_url) as connection:
        cursor = connection.execute(f"select row_to_json(t)::text from {schema_name}.items t order by id")
        rows = [parse_json(row_json) for (row_json,) in cursor]
    assert_rows_equal([row | {"at": row["at"] + "Z"} for row in rows], records)
