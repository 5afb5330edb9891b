"""Which reads are snapshots."""

from types import SimpleNamespace

import pytest

from tap_rest.config.pagination import OffsetPaginationConfig
from tap_rest.config.stream import StreamConfig
from tap_rest.pagination.paginators import PagePosition
from tap_rest.sync.read_status import QueryAudit, ReadGap, find_snapshot_gap


def create_audit(records=(), **settings):
    audit = QueryAudit(StreamConfig.model_construct(**settings), collects_keys=True)
    audit.observe_records(list(records))
    return audit


@pytest.mark.parametrize(
    ("query_gaps", "changes", "expected"),
    [
        pytest.param([], {}, None, id="snapshot"),
        pytest.param([], {"record_count": 0}, ReadGap.NO_RECORDS, id="no-records"),
        pytest.param([], {"is_sharded": True}, ReadGap.SHARDED, id="sharded"),
        pytest.param([ReadGap.BOOKMARK], {"has_failed": True}, ReadGap.FAILURE, id="most-serious-gap"),
    ],
)
def test_snapshot_gap(query_gaps, changes, expected):
    arguments = {"has_failed": False, "is_sharded": False, "record_count": 1} | changes
    assert find_snapshot_gap(query_gaps, **arguments) is expected


@pytest.mark.parametrize(
    ("status_code", "page_count", "parent", "is_complete"),
    [
        pytest.param(404, 2, None, True, id="after-last-page"),
        pytest.param(404, 0, "orders", True, id="parent-without-children"),
        pytest.param(404, 0, None, False, id="missing-endpoint"),
        pytest.param(403, 0, "orders", False, id="forbidden-parent"),
        pytest.param(500, 2, None, False, id="server-error"),
    ],
)
def test_error_status_ends_a_complete_read_only_if_it_means_no_records(status_code, page_count, parent, is_complete):
    audit = create_audit(parent=parent, pagination=OffsetPaginationConfig(type="offset", param="offset"))
    audit.observe_end_response(status_code, SimpleNamespace(position=PagePosition(page_count=page_count)))
    assert audit.gaps == (set() if is_complete else {ReadGap.ERROR_RESPONSE})


def test_not_modified_response_is_not_an_empty_stream():
    audit = create_audit()
    audit.observe_end_response(304, SimpleNamespace(position=SimpleNamespace(page_count=0)))
    assert audit.gaps == {ReadGap.BOOKMARK}


@pytest.mark.parametrize("primary_keys", [["id"], []], ids=["keys", "no-keys"])
@pytest.mark.parametrize(("ids", "expected"), [([2, 1], True), ([1], False), ([1, 2, 3], False), ([1, 3], False)])
def test_second_read_must_have_the_same_records(primary_keys, ids, expected):
    first = create_audit([{"id": 1}, {"id": 2}], primary_keys=primary_keys)
    second = create_audit([{"id": value} for value in ids], primary_keys=primary_keys)
    assert second.has_same_keys(first) == expected
