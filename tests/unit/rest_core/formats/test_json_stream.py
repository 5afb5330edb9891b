"""The streaming parsers for JSON and JSON Lines return the same values as the in-memory parser."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rest_core.errors import RestError
from rest_core.helpers.collections import materialize
from rest_core.helpers.json import loads
from tests.support.extraction import ExtractorHarness, build_response, extract_records, force_streaming_parser

STRING_FRAGMENTS = st.sampled_from(["a", ",", '"', "\\", "NaN", "\n", "\ud83d", "\ude00", "é", ".", "item"])
STRINGS = st.lists(STRING_FRAGMENTS, max_size=4).map("".join)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**30), 10**30) | st.floats() | STRINGS,
    lambda children: st.lists(children, max_size=5) | st.dictionaries(STRINGS, children, max_size=7),
    max_leaves=30,
)
LINE_ENDINGS = st.sampled_from(["\n", "\r\n", "\n \n", "\n\f\n", "\n\x1e"])


def parse_to_repr(text):
    """Return the `repr` of the parsed `text`, so that comparisons include types and key order."""
    return repr(materialize(build_response(text).data))


def try_parse_to_repr(text):
    """Return the result of `parse_to_repr`, or None if `text` is rejected."""
    try:
        return parse_to_repr(text)
    except RestError:
        return None


@given(value=JSON_VALUES, indent=st.sampled_from([None, 1]), segment_bytes=st.integers(1, 200))
def test_streaming_parser_equals_in_memory_parser(value, indent, segment_bytes):
    # The text has a byte order mark, and unescaped line breaks inside strings.
    text = "\ufeff" + json.dumps([value], indent=indent).replace("a\\n", "a\n")
    expected_repr = repr(build_response(text).data)

    with force_streaming_parser(segment_bytes):
        streamed_repr = parse_to_repr(text)

    assert streamed_repr == expected_repr


@given(
    value=JSON_VALUES,
    position=st.integers(0, 300),
    deleted_count=st.integers(0, 2),
    inserted_text=st.sampled_from(["", *'[]{},:"\\1 ']),
    segment_bytes=st.integers(1, 60),
)
def test_parsers_agree_on_corrupted_json(value, position, deleted_count, inserted_text, segment_bytes):
    text = json.dumps([value, {"a": [value, 1]}])
    offset = 1 + position % len(text)
    corrupted_text = text[:offset] + inserted_text + text[offset + deleted_count :]
    expected_result = try_parse_to_repr(corrupted_text)

    with force_streaming_parser(segment_bytes):
        streamed_result = try_parse_to_repr(corrupted_text)

    assert streamed_result == expected_result


@given(values=st.lists(JSON_VALUES, min_size=1, max_size=15), segment_bytes=st.integers(1, 300))
def test_first_key_in_nested_values_is_not_an_item_boundary(values, segment_bytes):
    items = [{"id": [{"id": ', {"id"'}, {"id": value}] if index % 3 else index} for index, value in enumerate(values)]
    text = json.dumps({"data": items, "included": items})
    expected_repr = repr(build_response(text).data)

    with force_streaming_parser(segment_bytes):
        streamed_repr = parse_to_repr(text)

    assert streamed_repr == expected_repr


@given(lines=st.lists(st.tuples(JSON_VALUES, LINE_ENDINGS), min_size=1), segment_bytes=st.integers(1, 99))
def test_streamed_json_lines_have_one_value_per_line(lines, segment_bytes):
    text = "".join(json.dumps({"v": value}) + line_ending for value, line_ending in lines)
    expected_values = [loads(json.dumps({"v": value})) for value, _ in lines]

    with force_streaming_parser(segment_bytes):
        values = build_response(text, "application/jsonl").data

    assert repr(materialize(values)) == repr(expected_values)
    assert len(values) == len(expected_values)
    assert repr(values[-1]) == repr(expected_values[-1])


def test_syntax_error_has_line_and_column():
    text = "[\n" + '{"id": 1},\n' * 50 + '{"id" 1},\n' + '{"id": 1}]'

    with force_streaming_parser(100), pytest.raises(RestError, match="line 52, column 7: Expecting ':'"):
        ExtractorHarness().extract_page(text)


@pytest.fixture(params=[250_000, 2_000_000], ids=["many-records", "few-records"])
def large_body(request):
    """Provide a body of about 6 MB whose envelope has many keys and a second list."""
    record_bytes = request.param
    records = [{"id": index, "text": "x" * record_bytes} for index in range(6_000_000 // record_bytes)]
    extra_fields = {f"k{index}": index for index in range(120)}
    return {**extra_fields, "data": records, "links": ["x" * 9000] * 12, "has_more": True}


def test_envelope_of_large_body_is_not_lazy(large_body):
    """Error indicators and pagination hints are searched for only in dicts and lists."""
    data = build_response(large_body).data

    assert type(data) is dict
    assert type(data["links"]) is list
    assert materialize(data) == large_body


def test_records_path_is_detected_in_large_body(large_body):
    assert extract_records(large_body) == large_body["data"]


def test_error_indicator_is_detected_in_large_body(large_body):
    with pytest.raises(RestError, match="add an `on_reply` rule with `do: ok`"):
        extract_records(large_body | {"error": "no"})
