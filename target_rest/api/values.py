"""Converts Python records to JSON."""

import os
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import msgspec

from rest_core.helpers.json import Record, dumps
lazy from rest_core.formats.arrow_files import iter_table_records

_ARROW_CHUNK_RECORD_COUNT = 1000
_MODEL_ATTRIBUTES = ("__dataclass_fields__", "model_dump", "__struct_fields__", "__attrs_attrs__")
_PANDAS_NULL_TYPE_NAMES = frozenset({"NAType", "NaTType"})


def unpack_arrow_tables(records: Iterable[Any]) -> Iterable[Any]:
    """Return the rows of a pyarrow table, batch or reader, or of an iterable of those. Other items are unchanged."""
    iterator = iter([records] if _is_arrow_table(records) else records)
    first_items = list(islice(iterator, 1))
    items = chain(first_items, iterator)
    if not any(map(_is_arrow_table, first_items)):
        return items
    return chain.from_iterable(iter_table_records(table, _ARROW_CHUNK_RECORD_COUNT) for table in items)


def convert_to_dict(record: Any) -> Record:
    """Convert a mapping, a database row, a named tuple, a dataclass or a pydantic model to a dict.

    Raises:
        TypeError: If `record` has no named fields.
    """
    fields = record
    if hasattr(record, "_asdict"):
        fields = record._asdict()
    elif hasattr(record, "keys"):
        fields = dict(record)
    elif _is_model(record):
        fields = msgspec.to_builtins(record, builtin_types=[Decimal], enc_hook=_convert_value)
    if not isinstance(fields, dict):
        raise TypeError(
            f"expected a mapping, but its type is {type(record).__name__}. "
            "Convert each record to a dict, or a DataFrame with `to_dict('records')`"
        )
    return fields


def encode_special_values(record: Record) -> bytes:
    """Encode a record that `encode_record` rejects for an unpaired surrogate or a Decimal that is not finite."""
    builtin_record = msgspec.to_builtins(record, builtin_types=[Decimal], enc_hook=_convert_value)
    return dumps(_replace_non_finite_decimals(builtin_record))


def _is_arrow_table(value: Any) -> bool:
    """A pandas DataFrame has the same protocol, but would add its index as a field."""
    return hasattr(value, "__arrow_c_stream__") and type(value).__module__.startswith("pyarrow.")


def _is_model(record: Any) -> bool:
    """Return whether `record` is an instance of a dataclass, or of a pydantic, msgspec or attrs class."""
    return any(hasattr(record, name) for name in _MODEL_ATTRIBUTES)


def _replace_non_finite_decimals(value: Any) -> Any:
    match value:
        case dict():
            return {key: _replace_non_finite_decimals(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_replace_non_finite_decimals, value))
        case Decimal() if not value.is_finite():
            return None
    return value


def _convert_value(value: Any) -> Any:
    """Convert a value that msgspec cannot encode. pandas and NumPy are recognized without importing them."""
    if type(value).__name__ in _PANDAS_NULL_TYPE_NAMES:
        return None
    if hasattr(value, "dtype") and hasattr(value, "tolist"):
        return _convert_numpy_value(value)
    if hasattr(value, "model_dump"):
        return value.model_dump()
    match value:
        case datetime() | date() | time():
            return value.isoformat().replace("+00:00", "Z")  # msgspec writes UTC as `Z` for the base classes.
        case timedelta():
            return timedelta(value.days, value.seconds, value.microseconds)
        case os.PathLike():
            return os.fspath(value)
        case Mapping():
            return dict(value)
    for builtin_type in (str, int, float, Decimal):
        if isinstance(value, builtin_type):
            return builtin_type(value)
    raise TypeError(f"a value of type {type(value).__name__} is not JSON serializable. Convert it to a string")


def _convert_numpy_value(value: Any) -> Any:
    """`tolist` alone would turn a time with nanoseconds into an integer, and add digits to a 32-bit float."""
    if value.ndim:
        return list(value)
    match value.dtype.kind:
        case "M":
            return None if value.tolist() is None else str(value)
        case "m":
            return value.astype("timedelta64[us]").tolist()
        case "f":
            return float(str(value))
    return value.tolist()


# A float that is not finite becomes null.
encode_record = msgspec.json.Encoder(decimal_format="number", enc_hook=_convert_value).encode
