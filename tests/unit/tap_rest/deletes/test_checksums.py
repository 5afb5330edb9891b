"""A checksum depends on a record's content, and not on its encoding."""

import pytest
from msgspec import Raw

from rest_core.helpers.json import RawRecord
from tap_rest.deletes.checksums import compute_checksums

FORMS = [
    pytest.param({"id": 1, "name": "é"}, id="decoded"),
    pytest.param(RawRecord(Raw('{"id":1,"name":"é"}'.encode()), (), {}), id="raw"),
    pytest.param(RawRecord(Raw(rb'{"name": "\u00e9", "id": 1}'), (), {}), id="raw-reordered-and-escaped"),
]


@pytest.mark.parametrize("first", FORMS)
@pytest.mark.parametrize("second", FORMS)
def test_equal_content_keeps_the_stored_checksum(first, second):
    stored_checksums = compute_checksums([first], [None], list)
    assert compute_checksums([second], stored_checksums, list) == stored_checksums


@pytest.mark.parametrize("record", FORMS)
def test_other_content_changes_the_checksum(record):
    stored_checksums = compute_checksums([RawRecord(Raw(b'{"id":1}'), (), {})], [None], list)
    assert compute_checksums([record], stored_checksums, list) != stored_checksums


def test_stored_format_is_stable():
    assert compute_checksums([RawRecord(Raw(b'{"id": 1}'), (), {})], [None], list) == [6256696723446298821]
