"""Converts rows of strings to raw records, without creating or validating a dict for each."""

from collections.abc import Callable
from functools import lru_cache
from itertools import repeat, starmap
from typing import Any

from msgspec import Raw

from rest_core.formats.tabular import TextRows
from rest_core.helpers.json import RawRecord, dumps_each
from rest_core.helpers.structs import define_struct
from tap_rest.schema.inference import SchemaTracker


def encode_text_rows(chunk: TextRows, tracker: SchemaTracker, replication_key: str | None) -> list[RawRecord] | None:
    """Return a `RawRecord` for each row, or None unless the schema accepts any string in every column."""
    column_names = chunk.column_names
    key_names = [name for name in (*tracker.primary_keys, replication_key) if name]
    if not tracker.allows_raw_records or not set(key_names).issubset(column_names):
        return None
    nodes = map(tracker.nodes.get, column_names)
    if not all(node and node.is_frozen and node.is_string for node in nodes):
        return None
    struct_class = _define_row_struct(tuple(column_names))
    if struct_class is None:
        return None

    raw_items = map(Raw, dumps_each(list(starmap(struct_class, chunk.rows))))
    field_indexes = {name: column_names.index(name) for name in key_names}
    return list(map(RawRecord, raw_items, chunk.rows, repeat(field_indexes)))


@lru_cache(maxsize=64)
def _define_row_struct(column_names: tuple[str, ...]) -> Callable[..., Any] | None:
    try:
        struct_class: Callable[..., Any] = define_struct(dict.fromkeys(column_names, str))
    except ValueError:
        return None
    return struct_class
