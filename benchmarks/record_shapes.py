"""Seeded generators of records in several shapes. Every shape has the fields that the benchmark configs use."""

import datetime as dt
from collections.abc import Callable
from random import Random
from typing import Any

type Record = dict[str, Any]
type RecordFactory = Callable[[int, Random], Record]
"""A function that builds the record with a given id."""

RANDOM_SEED = 1
FIRST_TIMESTAMP = dt.datetime(2024, 1, 1, tzinfo=dt.UTC)
WORDS = ["alpha", "bravo", "café", "delta", "écho", "foxtrot", "東京", "hotel", "india", "juliett", "kilo", "lima"]
COMMON_FIELDS = ("id", "number", "email", "updated_at", "customer", "tags")
FIELD_PROBABILITY = 0.1


def build_order(record_id: int, rng: Random) -> Record:
    """Return an order of about 600 bytes, with scalars, nulls, a nested object and two arrays."""
    timestamp = (FIRST_TIMESTAMP + dt.timedelta(seconds=record_id)).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "id": record_id,
        "number": f"SO-{record_id:08d}",
        "status": rng.choice(["open", "paid", "shipped"]),
        "email": f"user{rng.randrange(10**6)}@example.com",
        "total": round(rng.uniform(1, 900), 2),
        "currency": "EUR",
        "gift": rng.random() < 0.1,
        "note": _build_text(12, rng) if record_id % 3 else None,
        "created_at": timestamp,
        "updated_at": timestamp,
        "customer": {
            "id": rng.randrange(10**6),
            "name": _build_text(2, rng),
            "address": {"city": rng.choice(WORDS), "zip": f"{rng.randrange(10**5):05d}"},
        },
        "tags": rng.choices(WORDS, k=3),
        "lines": [_build_order_line(rng) for _ in range(3)],
    }


def build_wide_record(record_id: int, rng: Random) -> Record:
    """Return a record with 150 additional fields, 90% of which are null."""
    record = _build_common_fields(record_id, rng)
    for index in range(150):
        has_value = rng.random() < FIELD_PROBABILITY
        record[f"field_{index}"] = _build_scalar(index, rng) if has_value else None
    return record


def build_optional_record(record_id: int, rng: Random) -> Record:
    """Return a record with 200 optional fields, 90% of which are omitted."""
    record = _build_common_fields(record_id, rng)
    for index in range(200):
        if rng.random() < FIELD_PROBABILITY:
            record[f"field_{index}"] = _build_scalar(index, rng)
    return record


def build_sparse_record(record_id: int, rng: Random) -> Record:
    """Return a record with 12 fields in random order, from a set that grows with `record_id` up to 400."""
    record = _build_common_fields(record_id, rng)
    field_count = min(40 + record_id // 500, 400)
    for index in rng.sample(range(field_count), 12):
        record[f"key_{index}"] = _build_scalar(index, rng)
    return record


def build_deep_record(record_id: int, rng: Random) -> Record:
    """Return a record with objects and arrays nested 12 levels deep."""
    tree: Record = {"leaf": rng.choice(WORDS)}
    for level in range(8):
        child = [tree] if level % 2 else tree
        tree = {"level": level, "name": rng.choice(WORDS), "next": child}
    return _build_common_fields(record_id, rng) | {"tree": tree}


def build_text_record(record_id: int, rng: Random) -> Record:
    """Return a record with 3 kB of text that contains quotes and line breaks."""
    record = _build_common_fields(record_id, rng)
    lines = [_build_text(50, rng) for _ in range(10)]
    record["body"] = '\n"'.join(lines)
    return record


def build_custom_record(record_id: int, rng: Random) -> Record:
    """Return an order with 60 custom fields, 90% of which are null."""
    record = build_order(record_id, rng)
    for index in range(60):
        has_value = rng.random() < FIELD_PROBABILITY
        record[f"custom_field_{index}"] = _build_scalar(index, rng) if has_value else None
    return record


def build_rotating_record(record_id: int, rng: Random) -> Record:
    """Return an order with 3 of 10 additional fields. Every 700 records, a new field replaces the oldest."""
    first_index = record_id // 700
    indexes = rng.sample(range(first_index, first_index + 10), 3)
    return build_order(record_id, rng) | {f"key_{index}": _build_scalar(index, rng) for index in indexes}


def build_map_record(record_id: int, rng: Random) -> Record:
    """Return a record with one nested object whose keys are unbounded, and one with 4 of 500 keys."""
    record = _build_common_fields(record_id, rng)
    record["attributes"] = {f"name_{rng.randrange(10**6)}": _build_scalar(index, rng) for index in range(6)}
    record["labels"] = {f"label_{rng.randrange(500)}": rng.choice(WORDS) for _ in range(4)}
    return record


def build_polymorphic_record(record_id: int, rng: Random) -> Record:
    """Return an order with nested values whose type changes from record to record."""
    fields = [{"id": index, "value": _build_any_value(2, rng)} for index in range(4)]
    return build_order(record_id, rng) | {"metadata": {"value": _build_any_value(2, rng)}, "fields": fields}


def build_converted_record(record_id: int, rng: Random) -> Record:
    """Return an order with three columns in which many values must be converted to the column's type."""
    record = build_order(record_id, rng)
    record["closed_at"] = rng.choice([record["created_at"], ""])
    record["score"] = rng.choice([1, 2, ""])
    record["value"] = _build_any_value(1, rng)
    return record


def build_numeric_record(record_id: int, rng: Random) -> Record:
    """Return a record with 30 floats of full precision and a 62-bit integer."""
    vector = [rng.random() for _ in range(30)]
    return _build_common_fields(record_id, rng) | {"checksum": rng.getrandbits(62), "vector": vector}


def _build_any_value(max_depth: int, rng: Random) -> Any:
    type_index = rng.randrange(6 if max_depth else 4)
    if type_index == 4:
        return [_build_any_value(max_depth - 1, rng) for _ in range(rng.randrange(3))]
    if type_index == 5:
        return {name: _build_any_value(max_depth - 1, rng) for name in rng.sample("abcd", 2)}
    return _build_scalar(type_index, rng)


def _build_common_fields(record_id: int, rng: Random) -> Record:
    order = build_order(record_id, rng)
    return {name: order[name] for name in COMMON_FIELDS}


def _build_order_line(rng: Random) -> Record:
    return {"sku": f"K{rng.randrange(9999)}", "qty": rng.randrange(1, 9), "price": round(rng.uniform(1, 99), 2)}


def _build_text(word_count: int, rng: Random) -> str:
    return " ".join(rng.choices(WORDS, k=word_count))


def _build_scalar(field_index: int, rng: Random) -> Any:
    """Return a string, an integer, a float or a boolean. Each `field_index` always has the same type."""
    values = (rng.choice(WORDS), rng.randrange(10**6), round(rng.uniform(1, 900), 2), rng.random() < 0.5)
    return values[field_index % len(values)]


DEFAULT_SHAPE = "order"
RECORD_SHAPES: dict[str, RecordFactory] = {
    DEFAULT_SHAPE: build_order,
    "wide": build_wide_record,
    "optional": build_optional_record,
    "sparse": build_sparse_record,
    "deep": build_deep_record,
    "text": build_text_record,
    "custom": build_custom_record,
    "rotating": build_rotating_record,
    "maps": build_map_record,
    "polymorphic": build_polymorphic_record,
    "converted": build_converted_record,
    "numeric": build_numeric_record,
}
