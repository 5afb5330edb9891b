"""Decides which fields of a stream's raw records must be decoded, and adapts that to the records as they change."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any

import msgspec

from rest_core.formats.raw_json import DECODE_ERRORS, InMemoryRawList, decode_chunk
from rest_core.formats.tabular import TextRows
from rest_core.helpers.json import Record
from tap_rest.schema.inference import SchemaTracker
from tap_rest.schema.raw_validation import RawRecordValidator, ValidationResult
lazy from tap_rest.schema.text_rows import encode_text_rows

type FieldPredicate = Callable[[str], bool]

# Above these limits, it is faster to decode whole records.
_MAX_DECODED_FIELD_COUNT = 24
_MAX_COMPARISONS_PER_KEY = 50
_KEY_ORDER_SAMPLE_SIZE = 10
_PROFILE_SAMPLE_SIZE = 100
# A validator is replaced if it rejects more items of a chunk than this base plus this fraction.
BASE_INVALID_COUNT = 8
_MAX_INVALID_FRACTION = 0.25
_REBUILD_AFTER_DECODED_RECORDS = 200
RETRY_AFTER_DECODED_RECORDS = 20_000
# Building a validator takes about as long as decoding this many records. The first builds are not counted.
_RECORDS_PER_BUILD = 250
_FREE_BUILD_COUNT = 20
# A column that is missing from a smaller chunk may just be rare.
MIN_RECORDS_TO_OMIT_COLUMNS = 500

_decode_raw_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class RawRecordReader:
    """Converts chunks of raw JSON to records, and decodes as little of each as possible.

    A field is decoded if a later step needs its value, or if it is new or often needs conversion. An item that is
    invalid for any other reason is decoded in full.
    """

    def __init__(self, tracker: SchemaTracker, replication_key: str | None) -> None:
        self._tracker = tracker
        self._replication_key = replication_key
        self._validator: RawRecordValidator | None = None
        self._field_names: Collection[str] = ()  # The top-level fields of the last chunk that was profiled.
        self._unstable_fields: Collection[str] = ()
        self._empty_array_columns: list[str] = []
        self._change_count = 0  # Of the tracker, when the validator was built.
        self._decoded_count = 0  # Since the validator was built.
        self._suspended_count = 0
        self._build_credit = _FREE_BUILD_COUNT * _RECORDS_PER_BUILD  # In records.
        self._omits_columns = False  # Whether the validator has only `_field_names`.
        self._profiled_column_count = 0
        self._new_field_streak = 0  # The number of consecutive profiled chunks with a field that the schema lacks.

    def to_records(
        self, chunk: InMemoryRawList, added_columns: Record | None = None, is_needed: FieldPredicate | None = None
    ) -> list[Any]:
        """Return a `RawRecord`, a partial record or a decoded value for each item of `chunk`.

        Args:
            chunk: The JSON text of the records.
            added_columns: Columns to append to each `RawRecord`. The caller adds them to the other records.
            is_needed: Whether a later step reads or changes a top-level field. It must be the same in each call. If it
                is set, the result has no `RawRecord`.
        """
        self._build_credit = min(self._build_credit + len(chunk), _FREE_BUILD_COUNT * _RECORDS_PER_BUILD)
        if self._suspended_count > 0 or not chunk:
            self._suspended_count -= len(chunk)
            return decode_chunk(chunk)

        result = self._validate_chunk(chunk, added_columns or {}, is_needed)
        if result is None or self._validator is None:
            self._validator = None
            self._suspended_count = RETRY_AFTER_DECODED_RECORDS
            return decode_chunk(chunk)

        decoded_items = _decode_invalid_items(chunk, result)
        self._decoded_count += len(decoded_items)
        if self._needs_full_decoding(chunk, decoded_items, added_columns):
            return decode_chunk(chunk)
        return self._validator.to_records(chunk, result, decoded_items)

    def rows_to_records(self, chunk: TextRows) -> list[Any]:
        """Return a `RawRecord` for each row if no value can need conversion, and otherwise a decoded record."""
        return encode_text_rows(chunk, self._tracker, self._replication_key) or list(chunk)

    def _needs_full_decoding(
        self, chunk: InMemoryRawList, decoded_items: list[Any], added_columns: Record | None
    ) -> bool:
        """Return whether the valid items of `chunk` must be decoded too."""
        assert self._validator
        if set(map(type, decoded_items)) - {dict}:
            return True
        if any(type(item.get(name)) is dict for name in self._empty_array_columns for item in decoded_items):
            return True  # The column becomes an object, and its `[]` values need conversion.
        if self._validator.decoded_fields:
            return False
        if decoded_items and self._tracker.has_declared_columns:
            return True  # A chunk with a `RawRecord` bypasses the casts.
        # An added column must replace a field of the same name.
        return bool(added_columns and chunk.contains_any_string(added_columns))

    def _validate_chunk(
        self, chunk: InMemoryRawList, added_columns: Record, is_needed: FieldPredicate | None
    ) -> ValidationResult | None:
        """Return the complete result of the current validator or of a new one, or None if neither is worthwhile."""
        if not self._tracker.allows_raw_records:
            return None
        if self._validator is None or self._new_field_streak > 1:
            # An item with a field that the sample lacks is invalid. If there are many, the whole chunk is profiled.
            if not self._profile_fields(chunk, _PROFILE_SAMPLE_SIZE):
                return None
            self._build_validator(added_columns, is_needed)
        elif self._is_validator_stale():
            self._unstable_fields = ()
            self._build_validator(added_columns, is_needed)
        if self._validator is None:
            return None

        max_invalid_count = BASE_INVALID_COUNT + int(_MAX_INVALID_FRACTION * len(chunk))
        result = self._validator.validate_items(chunk, added_columns, max_invalid_count)
        if result.is_complete:
            return result

        previous_fields = self._unstable_fields
        if not self._profile_fields(chunk, len(chunk)):
            return None
        nonconforming_fields = self._tracker.find_nonconforming_columns(_decode_invalid_items(chunk, result))
        self._unstable_fields = {*previous_fields, *self._unstable_fields, *nonconforming_fields}
        self._build_validator(added_columns, is_needed)
        if self._validator is None:
            return None
        result = self._validator.validate_items(chunk, added_columns, len(chunk) // 2)
        return result if result.is_complete else None

    def _is_validator_stale(self) -> bool:
        if self._change_count == self._tracker.change_count:
            return False
        if not all(self._tracker.nodes[name].has_only_empty_arrays for name in self._empty_array_columns):
            return True  # In every other change a type only widens, so the validator is merely too strict.
        return bool(self._unstable_fields) or self._decoded_count >= _REBUILD_AFTER_DECODED_RECORDS

    def _profile_fields(self, chunk: InMemoryRawList, sample_size: int) -> bool:
        """Find the top-level fields in a sample of `chunk`, and return whether it has objects that are dense enough."""
        try:
            objects = list(map(_decode_raw_object, _select_sample(chunk.raw_items, sample_size)))
        except DECODE_ERRORS:
            return False
        self._field_names = dict.fromkeys(chain.from_iterable(objects))
        self._unstable_fields = self._field_names.keys() - self._tracker.nodes.keys()
        has_grown = self._profiled_column_count != len(self._tracker.nodes)
        self._profiled_column_count = len(self._tracker.nodes)
        self._new_field_streak = self._new_field_streak + 1 if self._unstable_fields and has_grown else 0

        # The time to match a key is linear in the number of columns, so those that have disappeared are omitted.
        ordered_names = list(self._tracker.nodes)
        has_unused_columns = len(ordered_names) > 2 * len(self._field_names)
        self._omits_columns = has_unused_columns and len(chunk) >= MIN_RECORDS_TO_OMIT_COLUMNS
        if self._omits_columns:
            ordered_names = [name for name in ordered_names if name in self._field_names]
        sample = _select_sample(objects, _KEY_ORDER_SAMPLE_SIZE)
        return _estimate_comparisons_per_key(sample, ordered_names) <= _MAX_COMPARISONS_PER_KEY

    def _build_validator(self, added_columns: Record, is_needed: FieldPredicate | None) -> None:
        tracker = self._tracker
        key_names = [name for name in (*tracker.primary_keys, self._replication_key) if name]
        decoded_fields = {*self._unstable_fields}
        if is_needed:
            decoded_fields.update(filter(is_needed, chain(tracker.nodes, self._field_names)))
        if is_needed or decoded_fields:
            decoded_fields.update(added_columns)
        if is_needed and not decoded_fields:
            decoded_fields.add(next(iter(key_names or self._field_names), ""))

        columns = tracker.nodes
        if self._omits_columns:
            names = {*self._field_names, *key_names, *added_columns}
            columns = {name: node for name, node in columns.items() if name in names}

        self._change_count = tracker.change_count
        self._decoded_count = 0
        self._empty_array_columns = [
            name for name, node in columns.items() if node.has_only_empty_arrays and name not in decoded_fields
        ]
        self._validator = None
        self._build_credit -= _RECORDS_PER_BUILD
        if len(decoded_fields) > _MAX_DECODED_FIELD_COUNT or self._build_credit < 0:
            return
        ordered_fields = [name for name in chain(tracker.nodes, self._field_names) if name in decoded_fields]
        ordered_fields = list(dict.fromkeys([*ordered_fields, *sorted(decoded_fields)]))
        with suppress(ValueError, TypeError):
            self._validator = RawRecordValidator(columns, tracker.primary_keys, self._replication_key, ordered_fields)


def _select_sample[T](items: list[T], max_count: int) -> list[T]:
    """Return at most `max_count` evenly spaced items."""
    return items[:: math.ceil(len(items) / max_count)]


def _estimate_comparisons_per_key(objects: list[Record], field_names: list[str]) -> float:
    """Estimate the cost of a struct with `field_names`. msgspec searches them cyclically from the previous match."""
    indexes_by_name = {name: index for index, name in enumerate(field_names)}
    cycle_count = 0
    for keys in objects:
        indexes = [indexes_by_name[key] for key in keys if key in indexes_by_name]
        cycle_count += 1 + sum(previous > index for previous, index in pairwise(indexes))
    return cycle_count * len(field_names) / max(sum(map(len, objects)), 1)


def _decode_invalid_items(chunk: InMemoryRawList, result: ValidationResult) -> list[Any]:
    if not result.invalid_indexes:
        return []
    return chunk.decode_items([chunk.raw_items[index] for index in result.invalid_indexes])
