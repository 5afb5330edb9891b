"""Conditional requests by ETag, and a source's own deleted flag."""

import pytest

from tests.support.server import MockResponse

CONDITIONAL = {"headers": {"If-None-Match": "{{ token }}"}, "incremental": {"token": "header:ETag"}}


def serve_with_etags(resources, *, repeats_etag=True):
    """Serve the ETag and the records that `resources` has for each path."""

    def handle(request):
        etag, records = resources[request.path]
        if request.headers.get("If-None-Match") == etag:
            return MockResponse(b"", 304, {"ETag": etag} if repeats_etag else {})
        return MockResponse(records, 200, {"ETag": etag})

    return handle


@pytest.mark.parametrize("repeats_etag", [True, False], ids=["304-with-etag", "304-without-etag"])
def test_only_a_changed_resource_is_emitted(cli, repeats_etag):
    resources = {"/items": ('W/"a,1"', [{"id": 1}])}
    api = cli.start_server(serve_with_etags(resources, repeats_etag=repeats_etag))

    first = cli.run_tap(api, CONDITIONAL).assert_success()
    unchanged = cli.run_tap(api, CONDITIONAL, state=first.state).assert_success()
    resources["/items"] = ('"2"', [{"id": 2}])
    changed = cli.run_tap(api, CONDITIONAL, state=unchanged.state).assert_success()

    assert [result.get_ids() for result in (first, unchanged, changed)] == [[1], [], [2]]
    assert [request.headers.get("If-None-Match") for request in api.requests] == [None, 'W/"a,1"', 'W/"a,1"']
    assert changed.state["bookmarks"]["items"]["token"] == '"2"'


def test_each_partition_has_its_own_etag(cli):
    resources = {"/a": ('"1"', [{"id": 1}]), "/b": ('"2"', [{"id": 2}])}
    api = cli.start_server(serve_with_etags(resources))
    stream = CONDITIONAL | {"path": "/{{ each.name }}", "for_each": {"name": ["a", "b"]}}
    state = cli.run_tap(api, stream).assert_success().state
    resources["/b"] = ('"3"', [{"id": 3}])

    assert cli.run_tap(api, stream, state=state).assert_success().get_ids() == [3]


def test_unchanged_last_page_does_not_hide_a_new_page(cli):
    pages = [[{"id": 1}], [{"id": 2}]]

    def handle(request):
        number = int(request.query["page"])
        etag = f'"page-{number}"'
        if request.headers.get("If-None-Match") == etag:
            return MockResponse(b"", 304, {"ETag": etag})
        return MockResponse({"data": pages[number - 1], "more": number < len(pages)}, 200, {"ETag": etag})

    api = cli.start_server(handle)
    stream = CONDITIONAL | {"pagination": {"type": "page", "start": 1, "has_more": "$.more"}}
    state = cli.run_tap(api, stream, concurrency=1).assert_success().state
    pages.append([{"id": 3}])

    assert cli.run_tap(api, stream, state=state, concurrency=1).assert_success().get_ids() == [1, 2, 3]


def test_deleted_flag_becomes_a_deletion_time(cli):
    updated_at = "2024-01-02T00:00:00Z"
    records = [{"id": 1, "updated_at": updated_at}, {"id": 2, "is_deleted": True, "updated_at": updated_at}]
    column = {"from": "{{ record.updated_at if record.is_deleted | default(false) else none }}", "type": "datetime"}

    result = cli.run_tap(cli.start_server(lambda request: records), {"columns": {"_sdc_deleted_at": column}})

    live_record, deleted_record = result.assert_success().get_records()
    assert live_record["_sdc_deleted_at"] is None
    assert deleted_record["_sdc_deleted_at"].startswith("2024-01-02T00:00:00")
