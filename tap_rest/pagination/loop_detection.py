"""Detects pagination loops: a token or a page that has occurred before.

A page with the records of an earlier page is a loop. A page with only the same keys is either a loop that a volatile
field hides, such as a signed URL, or progress, such as further list items. A probe distinguishes the two: the page is
requested again, and the fields that differ between the two responses are ignored from then on.
"""

import operator
from collections.abc import Hashable, Sequence
from enum import Enum, auto
from itertools import islice
from typing import Any

from rest_core.helpers.field_names import normalize_field_name
from rest_core.helpers.json import compute_fingerprint
lazy from tap_rest.pagination.page_comparison import (
    MAX_COMPARED_RECORD_COUNT,
    FieldFilter,
    FieldPath,
    PageSnapshot,
    build_columns,
    compute_records_digest,
    find_changed_paths,
    find_shared_key_paths,
    find_token_echo_paths,
    select_sample,
)

MAX_RECENT_ITEM_COUNT = 10_000
# The following values count consecutive pages with the keys of an earlier page.
CURSOR_PROBE_PAGE_COUNT = 4  # A cursor may be valid only once, so it is not probed at the first suspicion.
MAX_SAME_KEY_PAGE_COUNT = 16
# Weak evidence needs this many pages: one field of a single record, or records that are all equal.
MAX_INCONCLUSIVE_PAGE_COUNT = 128
PERMUTATION_CHECK_PAGE_NUMBERS = frozenset(4**exponent for exponent in range(2, 12))


class PageStatus(Enum):
    """How a page relates to the earlier pages of its query."""

    PROGRESS = auto()
    NEEDS_PROBE = auto()
    REPEATS_PREVIOUS = auto()
    REPEATS_EARLIER = auto()


class CycleDetector:
    """Detects a repeated item in an unbounded sequence, using bounded memory.

    Recent items detect a short cycle. The 1st, 2nd, 4th, 8th... items are kept
    permanently, and detect a cycle of any length, as in Brent's algorithm.
    """

    def __init__(self) -> None:
        self._recent_items: set[Hashable] = set()
        self._sampled_items: set[Hashable] = set()
        self._item_count = 0

    def detect_repeat(self, item: Hashable) -> bool:
        """Add `item` to the sequence, and return whether it is known to have occurred before."""
        if item in self._recent_items or item in self._sampled_items:
            return True

        self._item_count += 1
        if self._item_count % MAX_RECENT_ITEM_COUNT == 0:
            self._recent_items.clear()
        if _is_power_of_two(self._item_count):
            self._sampled_items.add(item)
        else:
            self._recent_items.add(item)
        return False


class LoopDetector:
    """Classifies the non-empty pages of one query.

    Only a sample of each page is hashed, unless it matches an earlier sample. The first page is hashed only when a
    second page arrives, because most queries of a child stream have a single page.
    """

    def __init__(self, key_fields: Sequence[str], *, is_numbered: bool, expects_repeat: bool = False) -> None:
        """Start before the first page.

        Args:
            key_fields: The fields that identify a version of a record. If the records lack them, keys are inferred.
            is_numbered: Whether the tokens are page numbers or offsets, which can always be requested again.
            expects_repeat: Whether a repeated page ends the query, so that the first one must be recognized.
        """
        self._key_fields = key_fields
        self._is_numbered = is_numbered
        self._expects_repeat = expects_repeat
        self._inferred_key_paths: list[FieldPath] = []
        self._volatile_paths: set[FieldPath] = set()
        self._page_count = 0
        self._same_key_page_count = 0
        self._uniform_page_count = 0
        self._recent_pages: list[PageSnapshot] = []  # The previous page and the current page.
        self._reference_page: PageSnapshot | None = None  # The latest of the 1st, 2nd, 4th, 8th... pages.
        self._history = CycleDetector()  # Each item is the name of a kind of digest, and the digest.

    def classify_page(self, records: Sequence[Any], token: Any) -> PageStatus:
        """Add the page that `token` requested. After `NEEDS_PROBE`, the caller may call `classify_probe`."""
        page = PageSnapshot(records, token)
        self._page_count += 1
        self._recent_pages = [*self._recent_pages[-1:], page]

        page_status = PageStatus.PROGRESS
        if self._page_count > 1:
            page_status = self._compare_with_history(*self._recent_pages)
        if _is_power_of_two(self._page_count):
            self._reference_page = page
        return page_status

    def classify_probe(self, records: Sequence[Any]) -> PageStatus:
        """Classify the current page, given the `records` of a second response to the same request."""
        previous_page, page = self._recent_pages
        if not records:
            return PageStatus.PROGRESS
        probe_page = PageSnapshot(records, page.token)
        if self._compute_key_digest(probe_page) != self._compute_key_digest(page):
            return PageStatus.PROGRESS  # The API's list has changed, so the differences prove nothing.

        self._volatile_paths |= find_changed_paths(page, probe_page)
        if self._same_key_page_count >= MAX_INCONCLUSIVE_PAGE_COUNT:
            self._volatile_paths |= find_token_echo_paths(page)
        if _have_same_records(previous_page, page, self._volatile_filter):
            return PageStatus.REPEATS_PREVIOUS
        return PageStatus.PROGRESS

    @property
    def _volatile_filter(self) -> FieldFilter | None:
        if not self._volatile_paths:
            return None
        return self._volatile_paths.__contains__

    def _compare_with_history(self, previous_page: PageSnapshot, page: PageSnapshot) -> PageStatus:
        if self._page_count == 2:
            self._history.detect_repeat(("sample", previous_page.compute_sample_digest(None)))
            self._register_keys(previous_page)

        sample_digest = page.compute_sample_digest(self._volatile_filter)
        if self._history.detect_repeat(("sample", sample_digest)):
            page_status = self._classify_repeated_sample(previous_page, page, sample_digest)
            if page_status:
                return page_status
        elif self._page_count in PERMUTATION_CHECK_PAGE_NUMBERS and self._is_shuffled_repeat(previous_page, page):
            return PageStatus.REPEATS_PREVIOUS
        else:
            self._uniform_page_count = 0
        return self._classify_by_keys(previous_page, page)

    def _is_shuffled_repeat(self, previous_page: PageSnapshot, page: PageSnapshot) -> bool:
        """Return whether `page` reorders the records of `previous_page`, or under page numbers its keys."""
        if page.is_permutation_of(previous_page):
            return True
        key_fields = self._key_fields or ["id"]
        if not self._is_numbered or not _has_key_fields(page.sample, key_fields):
            return False
        keys = _get_key_fingerprints(page, key_fields)
        previous_keys = _get_key_fingerprints(previous_page, key_fields)
        are_keys_unique = len(set(keys)) == len(keys)
        return are_keys_unique and keys != previous_keys and sorted(keys) == sorted(previous_keys)

    def _classify_repeated_sample(
        self, previous_page: PageSnapshot, page: PageSnapshot, sample_digest: str
    ) -> PageStatus | None:
        """Classify a page whose sample has occurred before, or return None if its other records may be new."""
        may_be_progress = _is_uniform(page) or self._is_keyless_record(previous_page, page)
        if may_be_progress and not self._expects_repeat:
            self._uniform_page_count += 1
            if self._uniform_page_count < MAX_INCONCLUSIVE_PAGE_COUNT:
                return PageStatus.PROGRESS

        is_ignored = self._volatile_filter
        full_digest = page.compute_full_digest(is_ignored)
        if sample_digest == previous_page.compute_sample_digest(is_ignored):
            if full_digest == previous_page.compute_full_digest(is_ignored):
                return PageStatus.REPEATS_PREVIOUS
        elif self._is_numbered and _has_distinct_sample(page):
            return PageStatus.REPEATS_EARLIER
        if self._history.detect_repeat(("records", full_digest)):
            return PageStatus.REPEATS_EARLIER
        return None

    def _is_keyless_record(self, previous_page: PageSnapshot, page: PageSnapshot) -> bool:
        """Return whether a new cursor returned one record without a key, which may equal an earlier one by chance."""
        if self._is_numbered or page.record_count > 1 or page.token == previous_page.token:
            return False
        return not _has_key_fields(page.sample, self._key_fields or ["id"])

    def _classify_by_keys(self, previous_page: PageSnapshot, page: PageSnapshot) -> PageStatus:
        """Classify a page that differs from every earlier page in at least one value."""
        if not self._has_declared_keys(page):
            self._infer_keys(previous_page, page)
        has_known_keys, has_known_request = self._register_keys(page)
        if not has_known_keys:
            self._same_key_page_count = 0
            return PageStatus.PROGRESS

        self._same_key_page_count += 1
        if page.token == previous_page.token:
            return self._classify_same_request(previous_page, page)
        if has_known_request:
            return PageStatus.REPEATS_EARLIER
        if self._are_keys_conclusive(page) and _have_same_records(previous_page, page, _is_outside_lists):
            return PageStatus.REPEATS_PREVIOUS

        first_probe_count = 1 if self._is_numbered or self._expects_repeat else CURSOR_PROBE_PAGE_COUNT
        if self._same_key_page_count >= first_probe_count and _is_power_of_two(self._same_key_page_count):
            return PageStatus.NEEDS_PROBE
        return PageStatus.PROGRESS

    def _classify_same_request(self, previous_page: PageSnapshot, page: PageSnapshot) -> PageStatus:
        """Classify a page with known keys under a constant token, where a probe could consume the next page."""
        if self._compute_key_digest(page) != self._compute_key_digest(previous_page):
            self._same_key_page_count = 0
        elif self._expects_repeat or self._same_key_page_count >= MAX_SAME_KEY_PAGE_COUNT:
            return PageStatus.REPEATS_PREVIOUS
        return PageStatus.PROGRESS

    def _are_keys_conclusive(self, page: PageSnapshot) -> bool:
        """Return whether repeated keys are duplicates, unless they have new fields or list items.

        Under a cursor, a change feed may return the same keys again with new values.
        """
        if not self._has_declared_keys(page):
            return False
        return self._is_numbered or (page.record_count > 1 and self._same_key_page_count >= MAX_SAME_KEY_PAGE_COUNT)

    def _infer_keys(self, previous_page: PageSnapshot, page: PageSnapshot) -> None:
        """Use as keys the fields that `page` shares with an earlier page. Few pairs are compared, for speed."""
        reference_page = self._reference_page
        if self._expects_repeat or reference_page is previous_page:
            reference_page = previous_page
        elif reference_page is None or page.token == previous_page.token or not _may_repeat(reference_page, page):
            return

        key_paths = find_shared_key_paths(reference_page, page)
        accepts_any_field = self._is_numbered and self._page_count > MAX_INCONCLUSIVE_PAGE_COUNT
        if page.record_count == 1 and not accepts_any_field:
            key_paths = list(filter(_is_id_path, key_paths))
        if key_paths and key_paths != self._inferred_key_paths:
            self._inferred_key_paths = key_paths
            self._register_keys(reference_page)

    def _register_keys(self, page: PageSnapshot) -> tuple[bool, bool]:
        """Return whether an earlier page had the keys of `page`, and whether such a page also had its token."""
        key_digest = self._compute_key_digest(page)
        if key_digest is None:
            return False, False
        has_known_keys = self._history.detect_repeat(("keys", key_digest))
        has_known_request = self._history.detect_repeat(("request", key_digest, hash(repr(page.token))))
        return has_known_keys, has_known_request

    def _has_declared_keys(self, page: PageSnapshot) -> bool:
        return _has_key_fields(page.sample, self._key_fields)

    def _compute_key_digest(self, page: PageSnapshot) -> str | None:
        if self._has_declared_keys(page):
            return _hash_key_values(page.sample, page.record_count, self._key_fields)
        if not self._inferred_key_paths:
            return None
        columns = build_columns(page.sample)
        key_columns = [columns.get(path) for path in self._inferred_key_paths]
        if not any(key_columns):
            return None
        return compute_fingerprint([page.record_count, key_columns])


def compute_page_digest(records: Sequence[Any], key_fields: Sequence[str]) -> str:
    """Hash a page by its length and an evenly spaced sample of its records.

    Args:
        records: The records of a non-empty page.
        key_fields: The fields that identify a record. If every sampled record
            has them, only they are hashed, because other fields, such as a
            timestamp, may differ each time the same page is served.
    """
    sample = select_sample(records)
    if _has_key_fields(sample, key_fields):
        return _hash_key_values(sample, len(records), key_fields)
    if not any(map(operator.eq, sample, sample[1:])):
        return compute_fingerprint([len(records), sample])
    return compute_records_digest(records)  # A different page could have the same sample.


def _has_key_fields(records: list[Any], key_fields: Sequence[str]) -> bool:
    required_names = set(key_fields)
    return bool(key_fields) and all(isinstance(record, dict) and record.keys() >= required_names for record in records)


def _hash_key_values(sample: list[Any], record_count: int, key_fields: Sequence[str]) -> str:
    key_values = [[record[name] for name in key_fields] for record in sample]
    return compute_fingerprint([record_count, key_values])


def _get_key_fingerprints(page: PageSnapshot, key_fields: Sequence[str]) -> list[str]:
    records = islice(page.iter_records(), MAX_COMPARED_RECORD_COUNT)
    keys = ([record.get(name) for name in key_fields] for record in records if isinstance(record, dict))
    return list(map(compute_fingerprint, keys))


def _may_repeat(first: PageSnapshot, second: PageSnapshot) -> bool:
    """Return whether both pages have the same token, or the same two values of a field in their outer records."""
    if first.token == second.token:
        return True
    records = [first.sample[0], first.sample[-1], second.sample[0], second.sample[-1]]
    if not all(isinstance(record, dict) for record in records):
        return False
    first_head, first_tail, second_head, second_tail = records
    return any(
        second_head.get(name) == value != first_tail.get(name) == second_tail.get(name)
        for name, value in first_head.items()
    )


def _have_same_records(first: PageSnapshot, second: PageSnapshot, is_ignored: FieldFilter | None) -> bool:
    if first.compute_sample_digest(is_ignored) != second.compute_sample_digest(is_ignored):
        return False
    return first.compute_full_digest(is_ignored) == second.compute_full_digest(is_ignored)


def _is_uniform(page: PageSnapshot) -> bool:
    """Return whether a page has several records and all are equal, so that the next page may be equal too."""
    return page.record_count > 1 and all(record == page.sample[0] for record in page.iter_records())


def _has_distinct_sample(page: PageSnapshot) -> bool:
    return len(set(map(compute_fingerprint, page.sample))) == len(page.sample)


def _is_outside_lists(path: FieldPath) -> bool:
    return None not in path


def _is_id_path(path: FieldPath) -> bool:
    return len(path) == 1 and normalize_field_name(path[0] or "") == "id"


def _is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1
