"""Compares the records of two pages, field by field, for loop detection."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import batched, islice
from typing import Any

from rest_core.formats.raw_json import RawList
from rest_core.helpers.json import compute_fingerprint, dumps, loads

SAMPLE_RECORD_COUNT = 8
HASH_BATCH_RECORD_COUNT = 100
MAX_COMPARED_RECORD_COUNT = 1000

type FieldPath = tuple[str | None, ...]
"""The keys from a record to a scalar value. None stands for any index of a list."""

type FieldFilter = Callable[[FieldPath], bool]

type Columns = dict[FieldPath, list[str]]
"""The `repr` of each value of each field, in record order."""


class PageSnapshot:
    """The records of a non-empty page, as they were before any transformation modified them.

    Attributes:
        token: The token that requested the page.
    """

    def __init__(self, records: Sequence[Any], token: Any) -> None:
        self.token = token
        self.record_count = len(records)
        self._raw_records: RawList | None = None
        if isinstance(records, RawList):  # It decodes a new object on each access.
            self._raw_records = records
        else:
            self._records_json = dumps(records)
            self._sample_json = self._records_json
            if self.record_count >= SAMPLE_RECORD_COUNT:  # A shorter page is its own sample.
                self._sample_json = dumps(select_sample(records))

    @cached_property
    def sample(self) -> list[Any]:
        """The result of `select_sample`."""
        if self._raw_records is None:
            return list(loads(self._sample_json))
        return select_sample(self._raw_records)

    def iter_records(self) -> Iterator[Any]:
        """Yield every record."""
        if self._raw_records is None:
            yield from loads(self._records_json)
        else:
            yield from self._raw_records

    def compute_sample_digest(self, is_ignored: FieldFilter | None) -> str:
        """Hash the record count and the sample, without the values for which `is_ignored` is true."""
        return compute_fingerprint([self.record_count, _mask_values(self.sample, is_ignored)])

    def compute_full_digest(self, is_ignored: FieldFilter | None) -> str:
        """Hash every record, without the values for which `is_ignored` is true."""
        return compute_records_digest(self.iter_records(), is_ignored)

    def is_permutation_of(self, other: PageSnapshot) -> bool:
        """Return whether both pages have the same distinct records in any order. Long pages are not compared."""
        if self.record_count != other.record_count or self.record_count > MAX_COMPARED_RECORD_COUNT:
            return False
        fingerprints = set(map(compute_fingerprint, self.iter_records()))
        if len(fingerprints) < self.record_count:
            return False
        return all(compute_fingerprint(record) in fingerprints for record in other.iter_records())

    def get_columns(self) -> Columns:
        """Return the columns of the first `MAX_COMPARED_RECORD_COUNT` records."""
        return build_columns(list(islice(self.iter_records(), MAX_COMPARED_RECORD_COUNT)))


def select_sample(records: Sequence[Any] | RawList) -> list[Any]:
    """Return a few evenly spaced records of a non-empty page, including the first and the last."""
    sample_step = len(records) // SAMPLE_RECORD_COUNT + 1
    return [*records[:-1:sample_step], records[-1]]


def compute_records_digest(records: Iterable[Any], is_ignored: FieldFilter | None = None) -> str:
    """Hash `records`, without the values for which `is_ignored` is true. Batches bound the memory."""
    batches = batched(records, HASH_BATCH_RECORD_COUNT, strict=False)
    return compute_fingerprint([compute_fingerprint(_mask_values(batch, is_ignored)) for batch in batches])


def build_columns(records: Sequence[Any]) -> Columns:
    """Group the scalar values of `records` by field."""
    columns: Columns = defaultdict(list)
    for record in records:
        for path, value in _iter_scalars(record, ()):
            columns[path].append(repr(value))
    return dict(columns)


def find_shared_key_paths(first: PageSnapshot, second: PageSnapshot) -> list[FieldPath]:
    """Return the fields that distinguish the records within a page, and have the same values on both pages."""
    if first.record_count != second.record_count:
        return []
    second_columns = build_columns(second.sample)
    return [
        path
        for path, values in build_columns(first.sample).items()
        if values == second_columns.get(path) and len(set(values)) >= len(first.sample)
    ]


def find_changed_paths(first: PageSnapshot, second: PageSnapshot) -> set[FieldPath]:
    """Return the fields that have new values in `second`. A value that moved to another record is not new."""
    second_columns = second.get_columns()
    changed_paths = set()
    for path, old_values in first.get_columns().items():
        value_pairs = zip(old_values, second_columns.get(path, ()), strict=False)
        new_values = {new_value for old_value, new_value in value_pairs if new_value != old_value}
        if new_values and new_values.isdisjoint(old_values):
            changed_paths.add(path)
    return changed_paths


def find_token_echo_paths(page: PageSnapshot) -> set[FieldPath]:
    """Return the fields whose every value contains the page's token, as a URL of the page does."""
    token_pattern = re.compile(rf"(?<!\d){re.escape(str(page.token))}(?!\d)")  # The ID 128005 does not echo 128.
    return {path for path, values in page.get_columns().items() if all(map(token_pattern.search, values))}


def _mask_values(records: Sequence[Any], is_ignored: FieldFilter | None) -> list[Any]:
    if is_ignored is None:
        return list(records)
    return [
        [[path, None if is_ignored(path) else value] for path, value in _iter_scalars(record, ())] for record in records
    ]


def _iter_scalars(value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    if isinstance(value, dict):
        for key in sorted(value):
            yield from _iter_scalars(value[key], (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _iter_scalars(item, (*path, None))
    else:
        yield path, value
