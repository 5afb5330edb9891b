"""Cycle detection and page digests."""

import itertools
import tracemalloc

import pytest

from tap_rest.pagination.loop_detection import CycleDetector, LoopDetector, PageStatus, compute_page_digest
from tests.support.extraction import ExtractorHarness, force_streaming_parser

IDENTICAL_RECORDS = [{"text": "x" * 200}] * 20_000


@pytest.mark.parametrize("cycle_length", [1, 3, 9_999, 10_000, 35_000])
def test_cycle_is_detected_within_three_iterations(cycle_length):
    detector = CycleDetector()
    steps = range(4 * cycle_length + 4)

    detection_step = next(step for step in steps if detector.detect_repeat(step % cycle_length))

    assert cycle_length <= detection_step <= 3 * cycle_length


def test_digest_of_streamed_page_uses_bounded_memory():
    with force_streaming_parser(segment_bytes=2**15):
        page = ExtractorHarness().extract_page(IDENTICAL_RECORDS)

    tracemalloc.start()
    digest = compute_page_digest(page.records, [])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak_bytes < 2**20
    assert digest == compute_page_digest(IDENTICAL_RECORDS, [])


def test_digest_detects_one_difference_among_identical_records():
    modified_records = IDENTICAL_RECORDS.copy()
    modified_records[7] = {"text": "y"}

    digest = compute_page_digest(modified_records, [])

    assert digest != compute_page_digest(IDENTICAL_RECORDS, [])


def test_ids_that_start_with_the_cursor_are_progress():
    signatures = itertools.count()

    def build_page(cursor):
        return [{"id": cursor * 1000 + row, "row": row, "signature": next(signatures)} for row in range(3)]

    detector = LoopDetector([], is_numbered=False)
    for cursor in range(300):
        status = detector.classify_page(build_page(cursor), cursor)
        if status is PageStatus.NEEDS_PROBE:
            status = detector.classify_probe(build_page(cursor))
        assert status is PageStatus.PROGRESS, cursor
