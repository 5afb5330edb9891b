"""The Python API with pandas and NumPy values, and the data frame examples in docs/python.md."""

import re
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from tests.support.handlers import serve_by_method

DOCS_PATH = Path(__file__).parents[2] / "docs" / "python.md"
ORDERS = [{"id": 1, "customer_id": 7, "total": 1.5}, {"id": 2, "customer_id": 7, "total": 2.25}]
PRELUDE = """
import sys
sys.path.append(sys.argv[1])
from tap_rest import RestTap
from target_rest import RestTarget
"""
WRITE_SPECIAL_VALUES = """
import numpy, pandas
values = [
    pandas.Timestamp("2024-01-02T03:04:05Z"), pandas.Timedelta(seconds=90), pandas.NaT, pandas.NA,
    numpy.int64(2**62 + 1), numpy.float32(0.1), numpy.float64("nan"), numpy.bool_(True), numpy.array([[1, 2]]),
    numpy.datetime64("2024-01-02T03:04:05.000000001"), numpy.datetime64("NaT", "ns"),
]
with RestTarget(config="target.yml") as target:
    target.write_records("totals", [{"values": values}])
"""


@pytest.fixture
def server(cli):
    server = cli.start_server(serve_by_method({"GET": ORDERS, "POST": {}}))
    cli.write_file("tap.yml", {"base_url": server.url, "streams": [{"path": "/orders"}]})
    cli.write_file("target.yml", {"base_url": server.url, "streams": [{"path": "/totals"}]})
    return server


@pytest.fixture
def run_with_pandas(cli, install_tool):
    """Provide a function that runs Python source with both this project and pandas importable."""
    environment_directory = install_tool("pandas==3.1.2", "pyarrow==27.0.0").parent
    site_packages = next(environment_directory.glob("lib/*/site-packages"))

    def run_source(source):
        subprocess.run([sys.executable, "-c", PRELUDE + source, site_packages], cwd=cli.directory, check=True)

    return run_source


def read_example(heading):
    return re.search(rf"### {heading}\n\n```python\n(.*?)```", DOCS_PATH.read_text(), re.DOTALL)[1]


def test_pandas_example(server, run_with_pandas):
    run_with_pandas(read_example("pandas"))

    assert server.requests[-1].json == {"customer_id": 7, "total": 3.75}


def test_duckdb_example(cli, server, run_with_pandas):
    run_with_pandas(read_example("DuckDB"))

    with duckdb.connect(str(cli.directory / "shop.duckdb")) as database:
        assert database.sql("select sum(total) from orders").fetchall() == [(3.75,)]


def test_pandas_and_numpy_values_become_json(server, run_with_pandas):
    run_with_pandas(WRITE_SPECIAL_VALUES)

    assert server.requests[0].body == (
        b'{"values":["2024-01-02T03:04:05Z","PT90S",null,null,4611686018427387905,0.1,null,true,[[1,2]],'
        b'"2024-01-02T03:04:05.000000001",null]}'
    )
