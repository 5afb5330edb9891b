"""Adds `_sdc_` columns, which have one value for all records, to an output stream."""

from typing import Any, NamedTuple

from msgspec import Raw

from rest_core.helpers.json import dumps
from tap_rest.schema.serialization import JsonSchema

TABLE_VERSION_COLUMN = "_sdc_table_version"


class MetadataColumn(NamedTuple):
    """The schema of a column, and its value in each record that does not have one."""

    schema: JsonSchema
    value: Any


DELETED_AT_METADATA = MetadataColumn({"type": ["string", "null"], "format": "date-time"}, None)


def add_default_values(records: list[Any], values: dict[str, Any]) -> list[Any]:
    """Return copies of the decoded or raw JSON `records`, with the fields of `values` that they lack.

    A raw record must have none of those fields.
    """
    suffix = dumps(values)[1:]
    separated_suffix = b"," + suffix
    completed_records: list[Any] = []
    for record in records:
        if type(record) is not Raw:
            completed_records.append(record | values | record)  # The first operand keeps the order of the fields.
            continue
        opening = bytes(record)[:-1].rstrip()
        completed_records.append(Raw(opening + (suffix if opening == b"{" else separated_suffix)))
    return completed_records
