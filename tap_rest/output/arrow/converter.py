"""Converts the pages of one stream to Arrow tables, without changing any value."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa

from rest_core.errors import RestError
from rest_core.helpers.json import dumps_each, loads
from rest_core.helpers.text import to_text
from rest_core.http.error_body import truncate_redacted
from tap_rest.output.arrow.parser import JsonLinesParser, has_long_number
from tap_rest.output.arrow.types import (
    MAX_DECIMAL128_PRECISION,
    MAX_INT64_PRECISION,
    ArrowType,
    build_arrow_schema,
    count_fraction_digits,
    iter_leaf_types,
    replace_column_type,
)
from tap_rest.output.arrow.values import INT64_RANGE, UnrepresentableValueError, build_array
from tap_rest.schema.serialization import JsonSchema

logger = logging.getLogger("tap-rest")

# A null uses as much memory as a value, so sparse records are converted in chunks of at most this many cells.
_MAX_CELLS_PER_TABLE = 1_000_000
_BYTES_PER_CELL = 8
_MAX_QUOTED_VALUE_LENGTH = 80
_SURROGATE_ESCAPE_PATTERN = re.compile(rb"\\u[dD]")


class ArrowConverter:
    """Converts records that conform to the stream's latest schema.

    Call `set_schema` for each SCHEMA message and `convert_records` for each page.

    Args:
        stream_name: The name of the stream, for log messages.
        flattening_separator: The separator in flattened column names, or None if flattening is disabled.

    Attributes:
        schema: The schema of the next table. A date-time column becomes a string column at the first value that a
            timestamp cannot hold, such as one with nanoseconds.
        min_row_bytes: The estimated size in Arrow of a row of nulls.
    """

    def __init__(self, stream_name: str, flattening_separator: str | None = None) -> None:
        self._stream_name = stream_name
        self._flattening_separator = flattening_separator
        self._text_timestamp_columns: set[str] = set()
        self._set_arrow_schema(pa.schema([]))

    def set_schema(self, json_schema: JsonSchema) -> None:
        """Set the JSON Schema of the later records."""
        schema = build_arrow_schema(json_schema)
        for name in self._text_timestamp_columns.intersection(schema.names):
            schema = replace_column_type(schema, name, pa.string())
        self._set_arrow_schema(schema)

    def convert_records(self, records: list[Any]) -> Iterator[pa.Table]:
        """Yield the tables for a page of decoded or raw JSON records. Most pages become one table.

        Raises:
            RestError: If a column's type cannot hold a value exactly.
        """
        for text, _ in self.serialize_records(records):
            yield self.convert_lines(text)

    def serialize_records(self, records: list[Any]) -> Iterator[tuple[bytes, int]]:
        """Yield decoded or raw JSON records as JSON Lines, in chunks to convert at once, each with its row count."""
        is_all_raw = set(map(type, records)) == {msgspec.Raw}
        lines = records if is_all_raw else dumps_each(records)
        chunk_size = self._max_row_count
        for start_index in range(0, len(lines), chunk_size):
            chunk = lines[start_index : start_index + chunk_size]
            yield b"\n".join(chunk), len(chunk)

    def convert_lines(self, text: bytes, *, is_screened: bool = False) -> pa.Table:
        """Convert JSON Lines to a table. If `may_reject` is false for `text`, `is_screened` saves a second check.

        Raises:
            RestError: If a column's type cannot hold a value exactly.
        """
        if self._parser:
            with suppress(ValueError, msgspec.DecodeError, RecursionError):
                return self._parser.parse_lines(text, check_floats=not is_screened)
        return self._convert_decoded_records(loads(b"[%b]" % text.replace(b"\n", b",")))

    def may_reject(self, text: bytes) -> bool:
        """Return whether `convert_lines` could fail for `text`. This is much faster than calling it."""
        if not self._parser or self._parser.has_decimals:
            return True
        has_surrogate = b"\\" in text and bool(_SURROGATE_ESCAPE_PATTERN.search(text))
        return has_surrogate or has_long_number(text)

    def _set_arrow_schema(self, schema: pa.Schema) -> None:
        self.schema = schema
        leaf_count = sum(1 for _ in iter_leaf_types(pa.struct(list(schema))))
        self._max_row_count = max(_MAX_CELLS_PER_TABLE // max(leaf_count, 1), 1)
        self.min_row_bytes = leaf_count * _BYTES_PER_CELL
        self._parser = JsonLinesParser(schema) if schema.names else None

    def _convert_decoded_records(self, records: list[Any]) -> pa.Table:
        if not self.schema.names:
            return pa.table({"": pa.nulls(len(records))}).select([])  # It has rows but no column.
        columns = {}
        for field in self.schema:
            columns[field.name] = self._build_column(field.name, [record.get(field.name) for record in records])
        return pa.table(columns)

    def _build_column(self, name: str, values: list[Any]) -> Any:
        arrow_type = self.schema.field(name).type
        try:
            return build_array(values, arrow_type)
        except UnrepresentableValueError as error:
            if not pa.types.is_temporal(arrow_type):
                raise self._build_conversion_error(name, values, error) from None
            logger.warning(
                "%s: Column `%s` is written as a string, because %s cannot hold %s exactly.",
                self._stream_name,
                name,
                arrow_type,
                _quote_value(error.value),
            )
        self._text_timestamp_columns.add(name)
        self._set_arrow_schema(replace_column_type(self.schema, name, pa.string()))
        return self._build_column(name, values)

    def _build_conversion_error(self, name: str, values: list[Any], error: UnrepresentableValueError) -> RestError:
        """Describe a value that its column cannot hold, with the setting that resolves it."""
        field_path = ".".join([name, *error.path])
        if error.arrow_type == pa.string():
            return RestError(
                f"column `{field_path}` has an unpaired surrogate, which UTF-8 cannot encode: "
                f"{_quote_value(error.value)}. Remove its escape sequence from the response with `replace`"
            )

        yaml_key = name if name.isidentifier() else json.dumps(name, ensure_ascii=False)
        column_config = _suggest_column_config(values, self.schema.field(name).type)
        if self._flattening_separator and self._flattening_separator in name.strip("_"):
            column_config = f"from: {name.replace(self._flattening_separator, '.')}, {column_config}"
        return RestError(
            f"column `{field_path}` is {error.arrow_type}, which cannot hold {_quote_value(error.value)} exactly. "
            f"To fix it, add `columns: {{{yaml_key}: {{{column_config}}}}}` to the stream"
        )


def _quote_value(value: Any) -> str:
    return ascii(truncate_redacted(to_text(value), _MAX_QUOTED_VALUE_LENGTH))


def _suggest_column_config(values: list[Any], arrow_type: ArrowType) -> str:
    """Return the settings of a column type that holds all of `values`."""
    values = [value for value in values if value is not None]
    if not all(type(value) in (int, Decimal) for value in values):
        return "type: string"

    integer_digit_count = max(max(Decimal(value).adjusted() + 1, 0) for value in values)
    scale = max(count_fraction_digits(Decimal(value)) for value in values)
    unused_digit_count = MAX_DECIMAL128_PRECISION - integer_digit_count - scale
    if unused_digit_count < 0:
        return "type: string"
    if not all(type(value) is int for value in values):
        # Later values may have more digits on either side of the decimal point.
        scale = max(scale, min(scale + unused_digit_count // 2, MAX_INT64_PRECISION))
        return f"type: number, precision: {MAX_DECIMAL128_PRECISION}, scale: {scale}"
    if arrow_type != pa.int64() and all(value in INT64_RANGE for value in values):
        return "type: integer"
    return f"type: integer, precision: {MAX_DECIMAL128_PRECISION}"
