"""Builds records whose shape keeps changing, and compares them with the rows that are read back from Arrow."""

from decimal import Decimal

import pyarrow as pa
from pyarrow import parquet

from tests.support.messages import parse_json

SCALARS = [True, False, 0, -7, 2**40, Decimal("1.5"), Decimal("0.30000000000000004"), "", "a", 'Zoë "東京"\n', "7"]


def generate_value(rng, depth=0):
    """Return a random JSON value."""
    choice = rng.random()
    if choice < 0.15:
        return None
    if choice < 0.5 or depth > 2:
        return rng.choice(SCALARS[: rng.choice([2, len(SCALARS)])])
    if choice < 0.7:
        return [generate_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return {key: generate_value(rng, depth + 1) for key in rng.sample("abc", rng.randrange(3))}


def generate_records(rng, count):
    """Return records whose columns keep their JSON type, while the nested types change and the keys come and go."""
    records = []
    for index in range(count):
        columns = {
            "price": rng.choice([None, 3, Decimal("0.1"), Decimal("1.50"), Decimal("1e-7")]),
            "home": {"city": "Oslo", rng.choice("xyz"): generate_value(rng)},
            "lines": [{"sku": "a", rng.choice("xy"): generate_value(rng, 1)} for _ in range(rng.randrange(3))],
            "tags": [generate_value(rng, 2) for _ in range(rng.randrange(2))],
            f"custom_{rng.randrange(5)}": "text",
        }
        records.append({"id": index, **dict(rng.sample(list(columns.items()), 3))})
    return records


def drop_null_fields(value):
    """Remove the null fields of each object, because Arrow does not distinguish them from missing fields."""
    if isinstance(value, dict):
        return {name: drop_null_fields(item) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return [drop_null_fields(item) for item in value]
    return value


def read_rows(table):
    """Return the rows of a table with JSON text parsed, floats as decimals, and without null fields."""
    row_type = pa.struct(list(table.schema))
    return [drop_null_fields(_decode_value(row, row_type)) for row in table.to_pylist()]


def _decode_value(value, arrow_type):
    if isinstance(value, dict):
        return {name: _decode_value(item, arrow_type.field(name).type) for name, item in value.items()}
    if isinstance(value, list):
        return [_decode_value(item, arrow_type.value_type) for item in value]
    if isinstance(value, float):
        return Decimal(repr(value))
    if value is not None and arrow_type == pa.json_():
        return parse_json(value)
    return value


def read_exported_table(directory):
    """Read a stream's directory as one table, without `_sdc_extracted_at`."""
    return parquet.read_table(directory).drop_columns("_sdc_extracted_at")
