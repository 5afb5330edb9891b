"""Batch files in the `parquet` and `arrow` formats."""

import logging
from contextlib import suppress
from typing import override

import pyarrow as pa
lazy from pyarrow import compute, parquet

from tap_rest.config.batch_files import BatchEncodingConfig
from tap_rest.output.arrow.converter import ArrowConverter
from tap_rest.output.arrow.table_buffer import TableBuffer
from tap_rest.output.arrow.types import JSON_TYPE, iter_leaf_types
from tap_rest.schema.serialization import JsonSchema

logger = logging.getLogger("tap-rest")

_MAX_PORTABLE_FLOAT_LENGTH = 15
_LONG_FLOAT_TYPES = (pa.decimal128(38, 20), pa.decimal256(76, 45))


class ArrowBatch(TableBuffer):
    """The records of one stream's next Parquet or Arrow IPC file."""

    def __init__(self, stream_name: str, encoding: BatchEncodingConfig, flattening_separator: str | None) -> None:
        super().__init__(ArrowConverter(stream_name, flattening_separator))
        self._stream_name = stream_name
        self._encoding = encoding
        self._logged_columns: set[str] = set()

    @override
    def set_schema(self, json_schema: JsonSchema) -> None:
        super().set_schema(json_schema)
        if self._encoding.format == "parquet":
            self._warn_of_json_text()

    def encode_file(self) -> bytes:
        """Return the content of the file."""
        table = _convert_long_floats(self.build_table())
        output = pa.BufferOutputStream()
        if self._encoding.format == "parquet":
            parquet.write_table(table, output, compression=self._encoding.compression)
        else:
            with pa.ipc.new_file(output, table.schema) as writer:
                writer.write_table(table)
        return output.getvalue().to_pybytes()

    def _warn_of_json_text(self) -> None:
        for field in self._converter.schema:
            if field.name not in self._logged_columns and JSON_TYPE in iter_leaf_types(field.type):
                self._logged_columns.add(field.name)
                logger.warning(
                    "%s: Column `%s` has values without a fixed schema, which Parquet stores as JSON text. A target "
                    "that uses the SDK's Parquet reader loads them as strings. To load them as JSON, set "
                    "`batch_config.encoding.format` to `jsonl` or `arrow`.",
                    self._stream_name,
                    field.name,
                )


def _convert_long_floats(table: pa.Table) -> pa.Table:
    """Convert each float column with a value of over 15 digits to decimals, which a RECORD message would also give.

    PostgreSQL rounds a float to 15 digits when a target inserts it into a `numeric` column.
    """
    for index, field in enumerate(table.schema):
        if field.type != pa.float64():
            continue
        texts = table.column(index).cast(pa.string())
        max_length = compute.max(compute.binary_length(texts)).as_py() or 0
        if max_length <= _MAX_PORTABLE_FLOAT_LENGTH:
            continue
        for decimal_type in _LONG_FLOAT_TYPES:
            with suppress(pa.ArrowInvalid):
                decimals = texts.cast(decimal_type)  # It can overflow without an error.
                if decimals.cast(pa.string()).cast(pa.float64()).equals(table.column(index)):
                    table = table.set_column(index, field.name, decimals)
                    break
    return table
