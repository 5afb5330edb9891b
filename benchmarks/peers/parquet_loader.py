"""Loads the export of `orders` into one table, and prints its row count: parquet_loader.py DESTINATION."""

import sys

import duckdb
lazy from adbc_driver_postgresql import dbapi

QUERY = "select * from read_parquet('out/orders/*.parquet', union_by_name = true)"


def load_into_duckdb(path):
    """Create the table in a DuckDB file, and return its row count."""
    with duckdb.connect(path) as connection:
        [(row_count,)] = connection.execute(f"create table orders as {QUERY}").fetchall()
    return row_count


def load_into_postgres(url):
    """Create the table in PostgreSQL by ADBC, with nested values as JSON text, and return its row count."""
    relation = duckdb.sql(QUERY)
    columns = [
        f'to_json("{name}")::varchar as "{name}"' if column_type.id in ("struct", "list") else f'"{name}"'
        for name, column_type in zip(relation.columns, relation.types, strict=True)
    ]
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        return cursor.adbc_ingest("orders", relation.project(", ".join(columns)).to_arrow_reader())


if __name__ == "__main__":
    destination = sys.argv[1]
    load_table = load_into_postgres if destination.startswith("postgresql") else load_into_duckdb
    print(load_table(destination))
