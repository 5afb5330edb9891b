"""Counts the distinct primary keys of a query in bounded memory, and classifies the keys that repeat."""

import io
import os
import weakref
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import IO
lazy import tempfile

from rest_core.helpers.json import Record, decode_record, dumps_each, get_field_values

MAX_IN_MEMORY_KEY_COUNT = 100_000

_HASH_BYTES = 8
_BLOCK_HASH_COUNT = 256
_BLOCKS_PER_RANGE = 64


def compute_key_hashes(records: list[Record], key_columns: Sequence[str]) -> list[int]:
    """Return a hash of the key of each record. It is valid only within this process."""
    columns = [get_field_values(records, name) for name in key_columns]
    # An integer is its own hash, so that ascending IDs remain cheap to sort.
    keys = columns[0] if len(columns) == 1 else zip(*columns, strict=True)
    try:
        return list(map(hash, keys))
    except TypeError:  # A key is an object or an array, which is not hashable.
        return list(map(hash, zip(*map(dumps_each, columns), strict=True)))


def compute_record_hashes(records: Sequence[Record]) -> set[int]:
    """Return the distinct hashes of the whole records. They are valid only within this process."""
    return set(map(hash, dumps_each(list(map(decode_record, records)))))


class SortedRun:
    """Hashes in a file, of which any range can be read without the others. They are sorted on first use."""

    def __init__(self, file: IO[bytes], hashes: set[int]) -> None:
        """Append `hashes` to `file`."""
        self._file = file
        self._file_offset = file.seek(0, os.SEEK_END)
        self._hash_count = len(hashes)
        file.write(array("q", list(hashes)))

    @cached_property
    def block_starts(self) -> array[int]:
        """The first hash of each block. The first access sorts the hashes in the file."""
        sorted_hashes = array("q", sorted(self._read_hashes(0, self._hash_count)))
        self._file.seek(self._file_offset)
        self._file.write(sorted_hashes)
        return sorted_hashes[::_BLOCK_HASH_COUNT]

    def read_range(self, start: int, stop: int) -> array[int]:
        """Return the hashes that are at least `start` and less than `stop`."""
        start_index = max(bisect_left(self.block_starts, start) - 1, 0) * _BLOCK_HASH_COUNT
        stop_index = min(bisect_left(self.block_starts, stop) * _BLOCK_HASH_COUNT, self._hash_count)
        hashes = self._read_hashes(start_index, stop_index)
        return hashes[bisect_left(hashes, start) : bisect_left(hashes, stop)]

    def _read_hashes(self, start_index: int, stop_index: int) -> array[int]:
        self._file.seek(self._file_offset + start_index * _HASH_BYTES)
        return array("q", self._file.read((stop_index - start_index) * _HASH_BYTES))


class KeyHashSet:
    """A set of key hashes that moves to a temporary file whenever it reaches `max_in_memory_count`.

    Attributes:
        recent_hashes: The hashes that are in memory.
    """

    def __init__(self, max_in_memory_count: int = MAX_IN_MEMORY_KEY_COUNT) -> None:
        self.recent_hashes: set[int] = set()
        self._max_in_memory_count = max_in_memory_count
        self._file: IO[bytes] | None = None
        self._runs: list[SortedRun] = []

    def add_hashes(self, hashes: set[int]) -> None:
        """Add `hashes`, which must be results of `compute_key_hashes`."""
        if len(self.recent_hashes) >= self._max_in_memory_count:
            self._write_run()
        self.recent_hashes |= hashes

    @staticmethod
    def count_distinct(hash_sets: Sequence[KeyHashSet], blocks_per_range: int = _BLOCKS_PER_RANGE) -> int:
        """Return the size of the union of `hash_sets`, loading about `blocks_per_range` blocks at a time."""
        runs = [run for hash_set in hash_sets for run in hash_set._runs]
        if not runs and len(hash_sets) == 1:
            return len(hash_sets[0].recent_hashes)

        # A sorted array needs a fraction of the memory of a copy of the set.
        runs += [SortedRun(io.BytesIO(), hash_set.recent_hashes) for hash_set in hash_sets]
        block_starts = sorted(chain.from_iterable(run.block_starts for run in runs))
        boundaries = [*block_starts[::blocks_per_range], 2**63]
        distinct_count = 0
        for start, stop in pairwise(boundaries):
            distinct_count += len(set().union(*(run.read_range(start, stop) for run in runs)))
        return distinct_count

    def _write_run(self) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._runs.append(SortedRun(self._file, self.recent_hashes))
        self.recent_hashes = set()


class KeyCounter:
    """Counts the keys that one pass over a query receives more than once.

    Attributes:
        hashes: Every key received.
        key_count: The number of keys received, including repeats.
        overlap_count: The repeats at the start of a page from the page before it. An insertion
            causes those, and so does an inclusive cursor. Neither makes the query skip a record.
            Duplicates of a whole record within one page are included.
        are_keys_unique: False once a single response has different records with one key, so repeats prove nothing.
    """

    def __init__(self, max_in_memory_count: int = MAX_IN_MEMORY_KEY_COUNT) -> None:
        self.hashes = KeyHashSet(max_in_memory_count)
        self.key_count = 0
        self.overlap_count = 0
        self.are_keys_unique = True
        self._previous_hashes: set[int] = set()

    def add_keys(self, key_hashes: list[int], records: Sequence[Record] = ()) -> None:
        """Add the keys of one page or chunk. Its `records` are compared only if a key repeats."""
        if not key_hashes:
            return
        distinct_hashes = set(key_hashes)
        if self.are_keys_unique and len(distinct_hashes) < len(key_hashes):
            self.are_keys_unique = len(compute_record_hashes(records)) == len(distinct_hashes)
            if self.are_keys_unique:
                self.overlap_count += len(key_hashes) - len(distinct_hashes)
        if key_hashes[0] in self._previous_hashes:
            self.overlap_count += len(distinct_hashes & self._previous_hashes)
        self.key_count += len(key_hashes)
        self.hashes.add_hashes(distinct_hashes)
        self._previous_hashes = distinct_hashes

    def count_repeats(self) -> int:
        """Return how many of the keys had been received on an earlier page."""
        if not self.are_keys_unique or not self.key_count:
            return 0
        return self.key_count - KeyHashSet.count_distinct([self.hashes])
