"""Runs dlt's whole pipeline into one table, and prints its row count: dlt_pipeline.py BASE_URL DESTINATION FORMAT."""

import os
import sys

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"  # Set before importing dlt, which may read it at import time.

import dlt
from common import Arguments
from dlt.sources.rest_api import rest_api_source
from dlt_source import PIPELINES_DIRECTORY, build_resources


def main():
    """Load `orders` into a PostgreSQL URL or a DuckDB file, with nested values in JSON columns."""
    base_url, destination_url, file_format = sys.argv[1:]
    # dlt is faster without compressing its files. This overrides the value that importing `dlt_source` sets.
    os.environ["DATA_WRITER__DISABLE_COMPRESSION"] = "false" if file_format == "default" else "true"
    resources = build_resources(Arguments(base_url, "cursor", page_size=0, worker_count=0))
    source = rest_api_source({"client": {"base_url": base_url}, "resources": resources}, max_table_nesting=0)
    is_postgres = destination_url.startswith("postgresql")
    create_destination = dlt.destinations.postgres if is_postgres else dlt.destinations.duckdb
    pipeline = dlt.pipeline(
        "bench",
        pipelines_dir=PIPELINES_DIRECTORY,
        destination=create_destination(destination_url),
        dataset_name="loaded",
    )
    pipeline.run(source, loader_file_format=None if file_format == "default" else file_format)
    with pipeline.sql_client() as client:
        [(row_count,)] = client.execute_sql("select count(*) from orders")
    print(row_count)


if __name__ == "__main__":
    main()
