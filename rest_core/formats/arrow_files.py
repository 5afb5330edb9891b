"""Reads the records of Arrow tables and of Parquet and Arrow IPC files. It imports pyarrow, so import it lazily."""

from collections.abc import Iterable, Iterator
from typing import IO, Any

import pyarrow as pa
from pyarrow import parquet

from rest_core.helpers.json import Record, loads


def iter_arrow_records(file: IO[bytes], file_format: str, max_count: int) -> Iterator[tuple[list[Record], int]]:
    """Yield lists of at most `max_count` records, each with its size in Arrow. JSON text is decoded.

    Raises:
        ValueError: If the file is not in `file_format`, which is `parquet` or `arrow`.
    """
    for batch in _iter_batches(file, file_format, max_count):
        yield _convert_batch(batch), batch.nbytes


def iter_table_records(table: pa.Table | pa.RecordBatch | pa.RecordBatchReader, max_count: int) -> Iterator[Record]:
    """Yield the records of `table`, converting at most `max_count` at a time. JSON text is decoded."""
    for batch in _split_batches(pa.RecordBatchReader.from_stream(table), max_count):
        yield from _convert_batch(batch)


def _convert_batch(batch: pa.RecordBatch) -> list[Record]:
    records = batch.to_pylist()
    for field in batch.schema:
        if _has_json_type(field.type):
            for record in records:
                record[field.name] = _decode_json_values(record[field.name], field.type)
    return records


def _iter_batches(file: IO[bytes], file_format: str, max_count: int) -> Iterator[pa.RecordBatch]:
    if file_format == "parquet":
        yield from parquet.ParquetFile(file).iter_batches(max_count)
        return
    reader = pa.ipc.open_file(pa.PythonFile(file, mode="r"))  # type: ignore[arg-type]
    yield from _split_batches(map(reader.get_batch, range(reader.num_record_batches)), max_count)


def _split_batches(batches: Iterable[pa.RecordBatch], max_count: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for offset in range(0, batch.num_rows, max_count):
            yield batch.slice(offset, max_count)


def _has_json_type(arrow_type: Any) -> bool:
    child_types = (arrow_type.field(index).type for index in range(arrow_type.num_fields))
    return isinstance(arrow_type, pa.JsonType) or any(map(_has_json_type, child_types))


def _decode_json_values(value: Any, arrow_type: Any) -> Any:
    if value is not None and isinstance(arrow_type, pa.JsonType):
        return loads(value)
    if value is not None and pa.types.is_struct(arrow_type):
        return {field.name: _decode_json_values(value[field.name], field.type) for field in arrow_type}
    if value is not None and pa.types.is_list(arrow_type):
        return [_decode_json_values(item, arrow_type.value_type) for item in value]
    return value
