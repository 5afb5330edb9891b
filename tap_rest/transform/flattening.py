"""The `flatten` step of `transforms`, which flattens each record by its own structure and needs no schema."""

from rest_core.errors import RestError
from rest_core.helpers.json import Record, escape_non_ascii, format_spaced_json
from tap_rest.config.transforms import FlattenConfig


def flatten_record(config: FlattenConfig, record: Record) -> Record:
    """Return a record with one column for each scalar in the nested objects of `record`. An array becomes JSON text.

    Raises:
        RestError: If two fields with different values would get the same column.
    """
    flat_record: Record = {}
    _add_fields(config, flat_record, record, prefix="")
    return flat_record


def _add_fields(config: FlattenConfig, flat_record: Record, fields: Record, prefix: str) -> None:
    for key, value in fields.items():
        column = prefix + key
        if column in config.unchanged:
            column_value = value
        elif column in config.as_json or isinstance(value, list):
            column_value = escape_non_ascii(format_spaced_json(value))  # The text that other taps store.
        elif isinstance(value, dict):
            _add_fields(config, flat_record, value, column + config.separator)
            continue
        else:
            column_value = value

        if flat_record.setdefault(column, column_value) != column_value:
            raise RestError(
                f"`transforms`: `flatten` gives two fields with different values the column `{column}`. "
                "Change `separator`, or drop one of the fields in an earlier step"
            )
