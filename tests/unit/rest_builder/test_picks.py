"""The actions that a value in a response offers, and the conclusions of the proofs."""

import pytest

from rest_builder.documents.edits import apply_edits
from rest_builder.documents.picks import Selection, StreamPicker, format_selector
from rest_builder.findings import evaluate_incremental, evaluate_pagination
from rest_builder.worker.messages import PaginationResult, SyncReport
from rest_core.selectors import compile_selector
from tests.support.extraction import build_response

STREAM = {"path": "/orders", "pagination": {"type": "page", "start": 1, "size": 50}}


def find_picks(selection):
    return {pick.label: pick for pick in StreamPicker([STREAM], 0, "orders", ("data",)).find_picks(selection)}


@pytest.mark.parametrize(
    ("selection", "label", "expected_settings"),
    [
        (Selection(("data", 0, "meta", "id"), "scalar"), "Use as primary key", {"primary_keys": ["meta.id"]}),
        (Selection(("data", 2, "lines"), "list"), "Use as records", {"records": "$.data[*].lines"}),
        (Selection(("data", 0, "a", 1), "scalar"), "Add as column", {"columns": {"a_1": "$.a[1]"}}),
        (
            Selection(("meta", "nextPageToken"), "scalar", "abc"),
            "Use as next-page token",
            {"pagination": {"type": "cursor", "from": "$.meta.nextPageToken", "param": "pageToken", "size": 50}},
        ),
        (
            Selection(("@odata.nextLink",), "scalar", "https://example.com/2"),
            "Use as next-page URL",
            {"pagination": {"type": "next_url", "from": "$['@odata.nextLink']", "size": 50}},
        ),
        (Selection(("Link",), "header"), "Use as next-page link", {"pagination": {"type": "link", "size": 50}}),
    ],
)
def test_pick_sets_the_stream_settings(selection, label, expected_settings):
    pick = find_picks(selection)[label]
    config = apply_edits({"streams": [STREAM]}, pick.build_edits(pick.default_answer))
    assert config["streams"] == [STREAM | expected_settings]


@pytest.mark.parametrize("path", [("other", 0, "id"), ("data", 0, "lines", 0, "id"), ("data", 0, "a.b")])
def test_value_without_a_dotted_path_in_a_record_is_no_key(path):
    assert "Use as primary key" not in find_picks(Selection(path, "scalar"))


def test_key_from_a_response_never_becomes_a_template():
    selection = Selection(("data", 0, "{{ env.HOME }}"), "scalar")
    assert find_picks(selection) == {}


@pytest.mark.parametrize("key", ["plain", "two words", "it's", "a.b", "é", "1st", "back\\slash", "*"])
def test_selector_finds_a_key_with_any_characters(key):
    response = build_response({"other": 0, key: 7})
    assert compile_selector(format_selector((key,))).select_value(response, {}) == 7


@pytest.mark.parametrize(
    ("request_line", "received_count", "emitted_count", "expected_text"),
    [
        ("since = 9", 1, 0, "the API applies it"),
        ("since = 9", 10, 0, "ignores the parameter"),
        ("", 10, 0, "it is not sent"),
        ("", 10, 10, "had no effect"),
    ],
)
def test_incremental_finding(request_line, received_count, emitted_count, expected_text):
    first_run = SyncReport(request_lines=[""], received_count=10, emitted_count=10, state_text="")
    second_run = SyncReport(
        request_lines=[request_line], received_count=received_count, emitted_count=emitted_count, state_text=""
    )
    assert expected_text in evaluate_incremental(first_run, second_run).text


@pytest.mark.parametrize(
    ("record_counts", "end_reason", "expected_tone"),
    [([5, 2], "a page was short", "success"), ([5], "a page was short", "info"), ([5], "`max_pages` is 1", "warning")],
)
def test_pagination_is_proven_only_by_a_second_page(record_counts, end_reason, expected_tone):
    [finding] = evaluate_pagination(PaginationResult(record_counts=record_counts, end_reason=end_reason))
    assert finding.tone == expected_tone
