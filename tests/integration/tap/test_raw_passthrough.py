"""Records that pass through as raw JSON produce the same output as records that are parsed."""

import json
import random
from decimal import Decimal
from unittest import mock

import pytest

from rest_core.errors import RestError
from tap_rest.extract import page as page_module
from tap_rest.schema.raw_validation import RawRecordValidator
from tap_rest.tap import RestTap
from tests.support.extraction import force_streaming_parser
from tests.support.handlers import serve_body, serve_by_param, serve_numbered_pages, serve_sequence
from tests.support.messages import build_records
from tests.support.server import MockResponse
from tests.support.streams import NOTES_CHILD_STREAM

# The JSON text of the values that each field can have.
CONFORMING_VALUES = {
    "n": ["1", "2.50", "1e400", "123456789012345678901234567890", "null"],
    "text": ['"é\\n\\"x"', '""', '"\\u2028"'],
    "when": ['"2024-01-01T00:00:00.123456789+05:30"', "null"],
    "o": ['{"a": [1, {"b": true}]}', "{}", "null"],
    "user_id": ["7"],
}
NONCONFORMING_VALUES = {
    "n": ['""', "NaN", '"many"'],
    "text": ["5", '{"a": 1}', '"\\ud83d"'],
    "when": ['""', '"soon"'],
    "o": ['{"a": "text", "new": 1}', "[]"],
    "user_id": ["7.0"],
    "late": ["true"],
    "id": ["null"],
    "at": ['""', "null", '"never"'],
}
# Pairs of a body template and the selector for its cursor.
BODY_LAYOUTS = [("[%s]", "$[-1].id"), ('{"d": {"results": [%s]}, "n": 1.50}', "{{ last.id }}")]
INCREMENTAL_STREAM = {"path": "/items", "primary_keys": "id", "replication_key": "at"}
PAGE_PAGINATION = {"type": "page", "start": 1}
# The padding makes a page of 100 records larger than `MIN_PASSTHROUGH_BYTES`.
PADDED_RECORDS = [record | {"pad": "x" * 100} for record in build_records(0, 300)]


def generate_record_json(rng, record_id, nonconforming_probability):
    fields = {"id": str(record_id), "at": f'"2024-01-0{rng.randint(1, 3)}T00:00:00Z"'}
    for name, values in CONFORMING_VALUES.items():
        if rng.random() < 0.8:
            fields[name] = rng.choice(values)
    if rng.random() < nonconforming_probability:
        name = rng.choice(list(NONCONFORMING_VALUES))
        fields[name] = rng.choice(NONCONFORMING_VALUES[name])
    separator = rng.choice([",", ", ", ",\r\n  "])
    return "{" + separator.join(f'"{name}": {value}' for name, value in fields.items()) + "}"


def generate_pages(rng):
    """Return five pages of ten serialized records and an empty page. The first page has only conforming values."""
    pages = []
    for page_index in range(5):
        nonconforming_probability = 0.06 if page_index else 0
        record_ids = range(10 * page_index, 10 * page_index + 10)
        pages.append([generate_record_json(rng, record_id, nonconforming_probability) for record_id in record_ids])
    return [*pages, []]


def sync_in_process(config, state, capfd):
    """Run the tap, and return its messages without `time_extracted`, and its error message or None."""
    tap = RestTap(config=config, state=json.loads(json.dumps(state)))
    error_message = None
    try:
        tap.sync_streams(tap.selected_stream_names)
    except RestError as error:
        error_message = str(error)
    lines = capfd.readouterr().out.split("\n")[:-1]  # `splitlines` would also split at U+2028.
    messages = [json.loads(line, parse_float=Decimal) | {"time_extracted": None} for line in lines]
    return messages, error_message


@pytest.mark.parametrize(
    "for_each",
    [
        pytest.param({}, id="unpartitioned"),
        pytest.param({"shop": ['a"é']}, id="string-partition"),
        pytest.param({"shop": [7], "day": ["2024-01-01T00:00:00Z"]}, id="two-partition-columns"),
    ],
)
@pytest.mark.parametrize("seed", range(30))
def test_passthrough_does_not_change_messages(cli, capfd, seed, for_each):
    rng = random.Random(seed)
    pages = generate_pages(rng)
    body_template, cursor_selector = rng.choice(BODY_LAYOUTS)
    bodies = [body_template % ",".join(records) for records in pages]
    # msgspec rejects these values, so a body that has one is parsed in full.
    has_nonstandard_json = any("NaN" in body or "ud83d" in body for body in bodies)

    def serve_page(request):
        next_id = int(request.query.get("after", -1)) + 1
        return bodies[next_id // 10]

    server = cli.start_server(serve_page)
    pagination = {"type": "cursor", "from": cursor_selector, "param": "after"}
    config = {
        "base_url": server.url,
        "streams": [INCREMENTAL_STREAM | {"pagination": pagination, "for_each": for_each}],
    }

    def sync(state, *, use_passthrough):
        with mock.patch.object(page_module, "MIN_PASSTHROUGH_BYTES", 0 if use_passthrough else 10**9):
            return sync_in_process(config, state, capfd)

    to_records = RawRecordValidator.to_records
    with mock.patch.object(RawRecordValidator, "to_records", autospec=True, side_effect=to_records) as spy:
        parsed_result = sync({}, use_passthrough=False)
        assert not spy.called
        assert sync({}, use_passthrough=True) == parsed_result
        assert spy.called or has_nonstandard_json

    messages, _ = parsed_result
    final_state = messages[-1]["value"]
    assert sync(final_state, use_passthrough=True) == sync(final_state, use_passthrough=False)


@pytest.mark.parametrize("seed", range(40))
def test_streamed_response_produces_same_messages(cli, capfd, seed):
    """Schema inference scans the whole response, so raw records must follow a column type that widens later."""
    rng = random.Random(seed)
    records = [generate_record_json(rng, record_id, nonconforming_probability=0.01) for record_id in range(120)]
    server = cli.start_server(serve_body('{"data": [' + ",".join(records) + '], "n": 1}'))
    config = {"base_url": server.url, "streams": [INCREMENTAL_STREAM]}
    expected_messages, expected_error = sync_in_process(config, {}, capfd)

    with force_streaming_parser(segment_bytes=1000):
        messages, error = sync_in_process(config, {}, capfd)

    assert (error is None) == (expected_error is None)
    if error is None:
        assert messages == expected_messages


def run_with_second_page(cli, second_page, **config):
    """Run the tap on a valid first page and then `second_page`, for which the fast path is enabled."""
    responses = {"1": {"data": PADDED_RECORDS[:150]}, "2": second_page}
    server = cli.start_server(serve_by_param("page", responses, default={"data": []}))
    return cli.run_tap(server, {"pagination": PAGE_PAGINATION, "primary_keys": "id"}, **config)


def test_passthrough_page_is_emitted(cli):
    result = run_with_second_page(cli, {"data": PADDED_RECORDS[150:]}).assert_success()

    assert result.get_records() == PADDED_RECORDS


@pytest.mark.parametrize(
    ("second_page", "config", "expected_message"),
    [
        pytest.param({"data": PADDED_RECORDS[:150]}, {}, "same records", id="pagination-loop"),
        pytest.param({"data": PADDED_RECORDS[150:], "errors": ["partial"]}, {}, "partial", id="error-indicator"),
        pytest.param(
            {"data": [*PADDED_RECORDS[150:], {"id": 1, "pad": [[[[[1]]]]]}]},
            {"limits": {"depth": 4}},
            "limits.depth",
            id="depth-limit",
        ),
        pytest.param(
            MockResponse(json.dumps({"data": PADDED_RECORDS[150:]}).encode().replace(b"xx", b"\xff", 1)),
            {},
            "encoding",
            id="invalid-utf-8",
        ),
    ],
)
def test_passthrough_page_is_validated(cli, second_page, config, expected_message):
    result = run_with_second_page(cli, second_page, **config)

    result.assert_failure(expected_message)


def test_declared_schema_casts_values_on_passthrough_page(cli):
    source_records = [*PADDED_RECORDS[:299], PADDED_RECORDS[299] | {"id": "299"}]
    server = cli.start_server(serve_numbered_pages(source_records, page_size=100))
    stream = {"pagination": PAGE_PAGINATION, "schema": {"properties": {"id": {"type": "integer"}}}}

    result = cli.run_tap(server, stream).assert_success()

    assert result.get_records() == PADDED_RECORDS


@pytest.mark.parametrize(
    ("stop_condition", "expected_request_count"),
    [
        pytest.param("body.data == []", 4, id="equality"),
        pytest.param("rows == rows[:] and rows != rows[1:] and rows[0].id == 100", 2, id="slicing"),
        pytest.param("([0] + rows + [1])[1].id == 100", 2, id="concatenation"),
        pytest.param("""('x' ~ rows)[:12] == 'x[{"id":100}'""", 2, id="string-conversion"),
    ],
)
def test_templates_use_raw_records_as_list(cli, stop_condition, expected_request_count):
    records = build_records(0, 300)
    pages = [{"data": records[100 * index :][:100], "next": index + 1, "pad": "x" * 9000} for index in range(6)]
    server = cli.start_server(serve_sequence(*pages))
    stop_when = "{{ " + stop_condition + " }}"
    pagination = {"type": "cursor", "from": "next", "param": "at", "max_pages": 6, "stop_when": stop_when}

    result = cli.run_tap(server, {"pagination": pagination}).assert_success()

    assert result.get_records() == records[: 100 * expected_request_count]
    assert len(server.requests) == expected_request_count


@pytest.mark.parametrize(
    "invalid_id", [pytest.param(150, id="first"), pytest.param(151, id="second"), pytest.param(299, id="last")]
)
def test_undecodable_raw_record_error_names_request(cli, invalid_id):
    records = PADDED_RECORDS.copy()
    records[invalid_id] = {"id": invalid_id, "pad": "?"}

    def serve_page(request):
        offset = int(request.query["offset"])
        body = json.dumps(records[offset : offset + 150]).encode()
        return MockResponse(body.replace(b"?", b"\xff"))

    server = cli.start_server(serve_page)

    result = cli.run_tap(server, {"pagination": "offset"})

    result.assert_failure("offset=150 ", "200, but", "encoding")


@pytest.mark.parametrize(
    "extra_item",
    [
        pytest.param({}, id="empty-object"),
        pytest.param({"late": True}, id="new-field"),
        pytest.param({"_parent_id": 9}, id="colliding-field"),
        pytest.param(12, id="number"),
        pytest.param("text", id="string"),
        pytest.param([1], id="array"),
    ],
)
def test_raw_child_records_get_parent_key_once(cli, extra_item):
    notes_by_parent = {
        parent_id: [{"text": f"{parent_id} {index} {'x' * 100}"} for index in range(100)] for parent_id in range(3)
    }
    notes_by_parent[2].append(extra_item)
    expected_records = []
    for parent_id, notes in notes_by_parent.items():
        for note in notes:
            fields = note if isinstance(note, dict) else {"value": note}
            expected_records.append(fields | {"_parent_id": parent_id})

    def serve_items_and_notes(request):
        if request.path == "/items":
            return build_records(0, 3)
        parent_id = int(request.path.split("/")[2])
        return notes_by_parent[parent_id]

    server = cli.start_server(serve_items_and_notes)

    result = cli.run_tap(server, [{"path": "/items", "primary_keys": "id"}, NOTES_CHILD_STREAM]).assert_success()

    assert sorted(result.get_records("notes"), key=lambda record: record["_parent_id"]) == expected_records
    note_lines = [line for line in result.stdout.split("\n") if '"RECORD","stream":"notes"' in line]
    assert {line.count("_parent_id") for line in note_lines} == {1}
