"""The Parquet files of one stream, which stay readable as one table when the schema changes."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from rest_core.errors import RestError
from tap_rest.output.arrow.evolution import apply_common_schema, conform_table, is_subschema
from tap_rest.output.export.directory import ExportDirectory
from tap_rest.output.writer import ReadOutcome
lazy from tap_rest.output.export.superseded_rows import KeyIndex, open_key_index

logger = logging.getLogger("tap-rest")

# Most readers take the schema of a directory from the file that sorts first, and ignore any other column.
SCHEMA_FILE_NAME = "0-schema.parquet"

_DATA_FILE_PATTERN = re.compile(r"\d{8}T\d{12}Z\.parquet")
_REWRITE_BATCH_ROW_COUNT = 2000


@dataclass
class FileChanges:
    """The files that one commit publishes and deletes.

    Attributes:
        staged_paths: The staged file for each destination.
        obsolete_paths: The files to delete.
    """

    staged_paths: dict[Path, Path] = field(default_factory=dict)
    obsolete_paths: list[Path] = field(default_factory=list)


class StreamFiles:
    """The files of one output stream.

    Attributes:
        staged_paths: The files that wait for a commit, from the oldest to the latest.
        outcome: The outcome of a finished read that waits for a commit. A snapshot replaces the files of earlier
            runs, and any other full read may repeat their rows.
        primary_keys: The columns that identify a repeated row.
    """

    def __init__(self, directory: ExportDirectory, stream_name: str) -> None:
        self.staged_paths: list[Path] = []
        self.outcome = ReadOutcome()
        self.primary_keys: Sequence[str] = ()
        self._directory = directory
        self._stream_name = stream_name
        self._path = directory.get_stream_path(stream_name)
        self._published_paths: set[Path] = set()  # By this run.

    @property
    def replaces_rows(self) -> bool:
        """Whether a finished read waits for the commit that removes the rows which it supersedes."""
        return self.outcome.is_snapshot or self.outcome.is_full_read

    def prepare_commit(self, changes: FileChanges) -> None:
        """Add the staged files to `changes`, with the deletions and rewrites that they require."""
        if not self.staged_paths and not self.replaces_rows:
            return
        outcome = self.outcome
        self.outcome = ReadOutcome()
        existing_paths = self._list_data_files()
        # The current content of each file that remains after the commit.
        sources = {path: path for path in existing_paths if not outcome.is_snapshot or path in self._published_paths}
        for staged_path in self.staged_paths:
            path = self._path / f"{staged_path.stem}.parquet"
            sources[path] = staged_path
            self._published_paths.add(path)
        self.staged_paths = []
        paths_with_repeats = sources.keys() - (set() if outcome.has_repeats else self._published_paths)

        schema_path = self._path / SCHEMA_FILE_NAME
        if sources:
            schemas = map(_read_schema, sources.values())
            new_sources = apply_common_schema(schemas, lambda schema: self._conform_files(sources, schema))
        elif existing_paths:  # The snapshot is empty, and a reader fails on a directory without files.
            new_sources = {schema_path: self._stage_file(_read_schema(existing_paths[-1]), iter([]))}
        else:
            return
        if outcome.is_full_read and paths_with_repeats and self.primary_keys:
            new_sources = self._remove_superseded_rows(new_sources, paths_with_repeats)
        changes.staged_paths |= {path: source for path, source in new_sources.items() if source != path}
        changes.obsolete_paths += [path for path in [*existing_paths, schema_path] if path not in new_sources]

    def _list_data_files(self) -> list[Path]:
        return sorted(path for path in self._path.glob("*.parquet") if _DATA_FILE_PATTERN.fullmatch(path.name))

    def _conform_files(self, sources: dict[Path, Path], schema: pa.Schema) -> dict[Path, Path]:
        """Return `sources` with a rewritten copy of each file whose types differ, and a schema file if needed."""
        new_sources = {}
        has_missing_fields = False
        rewritten_count = 0
        for path, source in sources.items():
            file_schema = _read_schema(source)
            if is_subschema(file_schema, schema):
                has_missing_fields |= file_schema != schema
                new_sources[path] = source
            else:
                tables = (conform_table(table, schema) for table in _iter_tables(source))
                new_sources[path] = self._stage_file(schema, tables)
                rewritten_count += source == path
        if has_missing_fields:
            new_sources[self._path / SCHEMA_FILE_NAME] = self._stage_file(schema, iter([]))
        if rewritten_count:
            logger.info("%s: A column's type has changed. Rewritten files: %d.", self._stream_name, rewritten_count)
        return new_sources

    def _remove_superseded_rows(self, sources: dict[Path, Path], paths_with_repeats: set[Path]) -> dict[Path, Path]:
        """Return `sources` without the rows of `paths_with_repeats` whose primary key is also in a later row."""
        new_sources = sources.copy()
        with open_key_index(self._directory.create_staging_path(), self.primary_keys) as key_index:
            for path, source in reversed(sources.items()):
                is_current = _find_current_rows(source, key_index)
                if path not in paths_with_repeats or all(is_current):
                    continue
                if any(is_current):
                    new_sources[path] = self._stage_file(_read_schema(source), _iter_selected_rows(source, is_current))
                else:
                    del new_sources[path]
        return new_sources

    def _stage_file(self, schema: pa.Schema, tables: Iterator[pa.Table]) -> Path:
        path = self._directory.create_staging_path()
        write_parquet_file(path, schema, tables)
        return path


def write_parquet_file(path: Path, schema: pa.Schema, tables: Iterator[pa.Table]) -> None:
    """Write `tables` to a new file, and flush it to disk."""
    with path.open("wb") as file:
        with parquet.ParquetWriter(file, schema) as writer:
            for table in tables:
                writer.write_table(table)
        file.flush()
        os.fsync(file.fileno())


def _read_schema(path: Path) -> pa.Schema:
    try:
        return parquet.read_schema(path)
    except pa.ArrowInvalid as error:
        raise RestError(f"{path} is not a valid Parquet file. Restore or delete it: {error}") from error


def _iter_tables(path: Path, columns: list[str] | None = None) -> Iterator[pa.Table]:
    with parquet.ParquetFile(path) as file:
        for batch in file.iter_batches(_REWRITE_BATCH_ROW_COUNT, columns=columns, use_threads=False):
            yield pa.Table.from_batches([batch])


def _find_current_rows(path: Path, key_index: KeyIndex) -> list[bool]:
    """Return for each row whether no later row has its key, or an empty list if the file lacks a key column."""
    if not set(key_index.key_columns).issubset(_read_schema(path).names):
        return []
    is_current = []
    for table in reversed(list(_iter_tables(path, list(key_index.key_columns)))):
        is_current += key_index.add_rows_in_reverse(table)
    return is_current[::-1]


def _iter_selected_rows(path: Path, is_selected: list[bool]) -> Iterator[pa.Table]:
    offset = 0
    for table in _iter_tables(path):
        yield table.filter(pa.array(is_selected[offset : offset + table.num_rows]))
        offset += table.num_rows
