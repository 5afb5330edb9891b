"""The output pipeline of one stream: property selection, schema inference, type conformance and stream maps."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate
from operator import attrgetter
from typing import Any

from singer_sdk.mapper import PluginMapper

from rest_core.errors import RestError, format_suggestion
from rest_core.formats.detection import DocumentFormat
from rest_core.formats.raw_json import InMemoryRawList, decode_chunk
from rest_core.helpers.datetimes import format_timestamp
from rest_core.helpers.json import RawRecord, Record, decode_record, dumps
from rest_core.selectors.removal import RemovalPath
from tap_rest.config.records import DELETED_AT_COLUMN
from tap_rest.nesting.exclusions import ExcludedFields
from tap_rest.output.buffer import RecordBuffer
from tap_rest.output.mapped_streams import MappedStreamGroup
from tap_rest.output.metadata_columns import DELETED_AT_METADATA
from tap_rest.output.selection import PropertySelection
from tap_rest.output.writer import MessageWriter, ReadOutcome
from tap_rest.schema.inference import SchemaTracker
from tap_rest.schema.partial_records import Sources, has_partial_records, merge_sources, split_sources
from tap_rest.schema.raw_reader import RawRecordReader
from tap_rest.schema.types import CONTAINER_TYPES, FormatTraits

type _RecordsStep = Callable[[list[Record]], list[Record]]

_MAX_FIELD_NAMES_IN_ERROR = 20
# The total size of a stream's repeated SCHEMA messages above which it scans again: a base plus a size for each record.
_BASE_SCHEMA_BUDGET_BYTES = 256 * 1024
_SCHEMA_BUDGET_BYTES_PER_RECORD = 10


@dataclass
class StreamEmitter:
    """Emits the SCHEMA and RECORD messages of one stream.

    It has two phases. During the scan, it infers the schema and buffers the records. After the scan, it writes records
    immediately, preceded by a new SCHEMA message whenever they change the schema.

    If new fields keep appearing, a SCHEMA for each page would make the output quadratic. The emitter then scans again,
    for as many pages as it has had so far, so that the number of SCHEMA messages is logarithmic.

    Attributes:
        writer: The destination of the messages, or None to only infer the schema.
        remaining_scan_pages: The number of non-empty pages until the scan ends, or None to scan all pages.
        max_records: The maximum number of records to emit, or None for no limit.
        ancestor_exclusions: For a child table, the fields that each linked ancestor excludes, with the parent last.
        dropped_paths: The fields that `drop_columns` has removed from the records.
        detects_deletes: Whether the output has `_sdc_deleted_at`, for `write_tombstones`.
        bookmark_property: The `bookmark_properties` of the SCHEMA, if a run may emit only the changed records.
        record_count: The number of records that were emitted or scanned.
        buffer: The records that wait for the end of the scan.
    """

    name: str
    primary_keys: list[str]
    replication_key: str | None
    schema_tracker: SchemaTracker
    selection: PropertySelection
    mapper: PluginMapper
    writer: MessageWriter | None
    remaining_scan_pages: int | None = 1
    max_records: int | None = None
    ancestor_exclusions: Sequence[ExcludedFields] = ()
    dropped_paths: Collection[RemovalPath] = ()
    detects_deletes: bool = False
    bookmark_property: str | None = None

    def __post_init__(self) -> None:
        self.record_count = 0
        self.buffer = RecordBuffer()
        self._page_has_records = False
        self._page_count = 0
        self._has_schema_changed = False  # On the current page, after the scan.
        self._repeated_schema_bytes = 0
        self._has_flush_failed = False
        self._pruned_fields = self.selection.pruned_fields | {path[0] for path in self.dropped_paths if len(path) > 1}
        self._mapped_streams = MappedStreamGroup(self.name, self.primary_keys, self.bookmark_property, self.mapper)
        if self.detects_deletes:
            self._mapped_streams.metadata_columns[DELETED_AT_COLUMN] = DELETED_AT_METADATA
        self._raw_reader = self._create_raw_reader()

    @property
    def is_limit_reached(self) -> bool:
        """Whether discovery or `--test` needs no more records from this stream."""
        if self.writer is None:
            return self.remaining_scan_pages == 0
        return self.max_records is not None and self.record_count >= self.max_records

    def replace_primary_keys(self, primary_keys: list[str]) -> None:
        """Change the primary keys before the first record, in the list that the stream's definition shares."""
        self.primary_keys[:] = primary_keys
        self._mapped_streams = MappedStreamGroup(self.name, self.primary_keys, self.bookmark_property, self.mapper)

    @property
    def needs_snapshot(self) -> bool:
        """Whether the writer acts on the end of a snapshot."""
        return self.writer is not None and self.writer.needs_snapshots and self.max_records is None

    def finish_stream(self, outcome: ReadOutcome) -> None:
        """Report the end of the stream to the writer, after `finish_scan`."""
        assert self.writer
        self._mapped_streams.finish_streams(self.writer, outcome)

    def write_records(self, records: list[Record], source_format: str = DocumentFormat.JSON) -> None:
        """Emit a chunk of records, or buffer it during the scan.

        Args:
            records: The records. They are not modified, because child streams read the same objects.
            source_format: The format of the response that the records come from.

        Raises:
            RestError: If a primary key is null, or a value does not conform to the schema.
        """
        if self.max_records is not None:
            remaining_count = max(self.max_records - self.record_count, 0)
            records = records[:remaining_count]
        if not records:
            return

        self._page_has_records = True
        self.schema_tracker.format_traits = FormatTraits.from_format(source_format)

        if self.remaining_scan_pages != 0 or self.writer is None:
            self._scan_records(records, is_csv=source_format == DocumentFormat.CSV)
        else:
            if not self._mapped_streams.accepts_partial_records:
                records = list(map(decode_record, records))  # A child table receives those of its parent.
            records, sources = _apply_to_decoded(records, self.select_fields, self._infer_and_conform)
            self._mapped_streams.write_records(records, sources, self._pruned_fields)
            self.record_count += len(records)

    def select_fields(self, records: list[Record]) -> list[Record]:
        """Return decoded `records` without the fields that the catalog deselects."""
        return self.selection.filter_records(records) if self.selection.is_active else records

    def write_tombstones(self, keys: Sequence[Sequence[Any]], deleted_at: int) -> None:
        """Emit a tombstone for each of `keys`, after `finish_scan`.

        Args:
            keys: The values of the primary keys. A key with a null is omitted, because its record was rejected.
            deleted_at: The time of the deletion, in epoch seconds.
        """
        records = [dict(zip(self.primary_keys, values, strict=True)) for values in keys]
        records = self.schema_tracker.conform_known_columns(records)
        records = [record for record in records if None not in record.values()]
        if not records:
            return
        marker = {DELETED_AT_COLUMN: format_timestamp(datetime.fromtimestamp(deleted_at, UTC))}
        self._mapped_streams.write_tombstones(self._infer_and_conform(records), marker)
        self.record_count += len(records)

    @property
    def modifies_records(self) -> bool:
        """Whether `modifies_field` can be true."""
        return self.selection.is_active or self.schema_tracker.flattening.max_depth > 0

    def modifies_field(self, name: str) -> bool:
        """Return whether the selection or flattening changes a top-level field that has the type of its column."""
        if self.selection.modifies_field(name):
            return True
        flattening = self.schema_tracker.flattening
        if not flattening.max_depth:
            return False
        nodes = self.schema_tracker.nodes
        if name not in nodes or nodes[name].is_any or nodes[name].json_types & CONTAINER_TYPES:
            return True
        prefixes = accumulate(name.split(flattening.separator)[:-1], lambda *parts: flattening.separator.join(parts))
        may_collide = not nodes.keys().isdisjoint(prefixes)
        return may_collide or len(name) >= self.mapper.flattening_options.max_key_length

    def get_raw_reader(self) -> RawRecordReader | None:
        """Return the reader that lets valid fields be emitted as raw JSON, without being decoded.

        Returns:
            None if every record must be decoded: a stream map modifies the records, or there has been no record yet.
        """
        is_scanning = self.remaining_scan_pages != 0
        if self.record_count > 0 and (is_scanning or self._mapped_streams.accepts_partial_records):
            return self._raw_reader
        return None

    def finish_page(self) -> None:
        """Count a non-empty page. It may finish the scan, or start another one."""
        if not self._page_has_records:
            return
        self._page_has_records = False
        self._page_count += 1
        if self.remaining_scan_pages:
            self.remaining_scan_pages -= 1
            if self.remaining_scan_pages == 0:
                self.finish_scan()
        elif self._has_schema_changed:
            self._has_schema_changed = False
            budget_bytes = _BASE_SCHEMA_BUDGET_BYTES + _SCHEMA_BUDGET_BYTES_PER_RECORD * self.record_count
            if self._repeated_schema_bytes > budget_bytes:
                self.remaining_scan_pages = self._page_count

    def finish_scan(self) -> None:
        """End the scan, and write the schema and the buffered records.

        This is also called at the end of the stream, which may have fewer pages than `scan`.
        """
        self.remaining_scan_pages = 0
        if self._has_flush_failed:
            return  # The buffer stays non-empty, so the bookmark does not advance past its records.

        self._has_flush_failed = True  # It remains set if any step below raises.
        self._update_output_schema(has_records=self.record_count > 0)
        self._raw_reader = self._create_raw_reader()  # The previous one predates the final types.
        self._flush_buffer()
        self._mapped_streams.write_schemas()
        self._has_flush_failed = False

    def _create_raw_reader(self) -> RawRecordReader:
        return RawRecordReader(self.schema_tracker, self.replication_key)

    def _scan_records(self, records: list[Record], *, is_csv: bool) -> None:
        records = merge_sources(*_apply_to_decoded(records, self.select_fields, self._infer_types), self._pruned_fields)
        self.record_count += len(records)
        if self.writer:
            self.buffer.add_records(records)
        # The rest of a CSV page has the same string columns, so it cannot change the schema.
        if is_csv and self.remaining_scan_pages == 1:
            self.finish_page()

    def _flush_buffer(self) -> None:
        reader = self._create_raw_reader()  # Unlike those of a page, these records have already been transformed.
        for chunk in self.buffer.drain_chunks():
            if not isinstance(chunk, InMemoryRawList):
                records = self._conform_records(list(map(decode_record, chunk)))
            elif self._mapped_streams.preserves_records:
                records = merge_sources(*_apply_to_decoded(reader.to_records(chunk), self._conform_records))
            else:
                records = self._conform_records(decode_chunk(chunk))
            self._mapped_streams.write_records(records)

    def _infer_types(self, records: list[Record]) -> list[Record]:
        """Update the schema from `records` during the scan, and return them unchanged."""
        self._validate_primary_keys(records)
        nonconforming_values = self.schema_tracker.find_nonconforming_values(records)
        self.schema_tracker.infer_types(nonconforming_values)
        return records

    def _conform_records(self, records: list[Record]) -> list[Record]:
        """Convert buffered records, whose types are already in the schema, to the schema's types."""
        records = self.schema_tracker.conform_known_columns(records)
        nonconforming_values = self.schema_tracker.find_nonconforming_values(records)
        records = self.schema_tracker.conform_records(records, nonconforming_values)
        self._validate_primary_keys(records)
        return records

    def _infer_and_conform(self, records: list[Record]) -> list[Record]:
        """Update the schema from records that arrive after the scan, and convert them to the schema's types."""
        records = self.schema_tracker.conform_known_columns(records)
        nonconforming_values = self.schema_tracker.find_nonconforming_values(records)
        self.schema_tracker.infer_types(nonconforming_values)
        previous_schema = self._mapped_streams.schema
        self._update_output_schema(has_records=True)
        if self._mapped_streams.schema is not previous_schema:
            self._has_schema_changed = True
            self._repeated_schema_bytes += len(dumps(self._mapped_streams.schema))
        records = self.schema_tracker.conform_records(records, nonconforming_values)
        self._validate_primary_keys(records)
        return records

    def _validate_primary_keys(self, records: list[Record]) -> None:
        """Raise RestError for a null primary key. Conformance can turn an empty string into null, so it runs first."""
        for key in self.primary_keys:
            values = [record.get(key) for record in records]  # A comprehension and `in` are the fastest check.
            if None not in values:
                continue
            record = records[values.index(None)]
            field_names = ", ".join(list(record)[:_MAX_FIELD_NAMES_IN_ERROR])
            suggestion = "" if key in record else format_suggestion(key, record)
            raise RestError(
                f"primary key `{key}` is null in a record with the fields {field_names}. "
                f"Filter out such records with `where`, or change `primary_keys`{suggestion}"
            )

    def _update_output_schema(self, *, has_records: bool) -> None:
        """Pass the schema to the mapped streams if it has changed.

        A stream without records emits no schema that lacks a primary key, because a target could not use it.
        """
        has_changed = self.schema_tracker.freeze_types()
        if not has_changed and self._mapped_streams.schema is not None:
            return

        schema = self.selection.filter_schema(self.schema_tracker.to_json_schema())
        properties = schema["properties"]
        is_complete = bool(properties) and all(key in properties for key in self.primary_keys)
        if self.writer and (has_records or is_complete) and schema != self._mapped_streams.schema:
            self._mapped_streams.set_schema(schema, self.schema_tracker, self.writer)


def _apply_to_decoded(records: list[Any], *steps: _RecordsStep) -> tuple[list[Any], Sources | None]:
    """Apply `steps` to the decoded fields, replace each `RawRecord` with its JSON, and separate the partial records.

    This runs for every record, so it uses `map` and comprehensions, and has fast paths for chunks of one type.
    """
    record_types = set(map(type, records))
    if RawRecord not in record_types:
        if not has_partial_records(records):
            return _apply_steps(records, steps), None
        records, sources = split_sources(records)
        return _apply_steps(records, steps), sources
    if len(record_types) == 1:
        return list(map(attrgetter("raw_json"), records)), None

    decoded_records = [record for record in records if type(record) is not RawRecord]
    transformed_records = iter(_apply_steps(decoded_records, steps))
    return [record.raw_json if type(record) is RawRecord else next(transformed_records) for record in records], None


def _apply_steps(records: list[Record], steps: Sequence[_RecordsStep]) -> list[Record]:
    for step in steps:
        records = step(records)
    return records
