"""Windows that are halved by `incremental.max_records` or by `do: split`."""

import random

import pytest

from tests.support.handlers import filter_by_time_range, serve_offset_pages
from tests.support.server import MockResponse

RESULT_CAP = 10
START_DATE = "2024-01-01T00:00:00Z"
INCREMENTAL = {"window": "4d", "end": "2024-01-09T00:00:00Z"}
STREAM = {
    "primary_keys": ["id"],
    "replication_key": "at",
    "start_date": START_DATE,
    "params": {"since": "{{ since }}", "until": "{{ until }}"},
    "pagination": {"type": "offset", "param": "offset"},
}
CAPPED_STREAM = STREAM | {"incremental": INCREMENTAL | {"max_records": RESULT_CAP}}
REJECTED_STREAM = STREAM | {"incremental": INCREMENTAL, "on_reply": [{"status": 503, "do": "split"}]}


def build_random_records():
    """Return records at multiples of three hours, so that many are on the boundary between two halves."""
    rng = random.Random(5)
    times = [f"2024-01-{rng.randint(1, 8):02}T{rng.randrange(0, 24, 3):02}:00:00Z" for _ in range(80)]
    return [{"id": index, "at": time, "lines": [{"id": index}]} for index, time in enumerate(times)]


RECORDS = build_random_records()
ALL_IDS = list(range(len(RECORDS)))


def serve_capped(request):
    return serve_offset_pages(filter_by_time_range(RECORDS, request)[:RESULT_CAP], 4)(request)


def serve_rejecting_later_pages(request):
    records = filter_by_time_range(RECORDS, request)
    if len(records) > 8 and int(request.query.get("offset", 0)) >= 8:
        return MockResponse({}, 503)
    return serve_offset_pages(records, 4)(request)


@pytest.mark.parametrize(
    ("handler", "stream"),
    [
        pytest.param(serve_capped, CAPPED_STREAM, id="max-records"),
        pytest.param(serve_capped, CAPPED_STREAM | {"replication_key": None}, id="no-replication-key"),
        pytest.param(serve_rejecting_later_pages, REJECTED_STREAM, id="rule-on-later-page"),
    ],
)
def test_each_record_is_emitted_once(cli, handler, stream):
    child = {"name": "lines", "parent": "items", "explode": "lines"}

    result = cli.run_tap(cli.start_server(handler), [stream | {"path": "/items"}, child]).assert_success()

    assert sorted(result.get_ids()) == ALL_IDS
    assert len(result.get_records("lines")) == len(RECORDS)


def test_shards_emit_each_record_once(cli):
    api = cli.start_server(serve_capped)

    results = [cli.run_tap(api, CAPPED_STREAM, shard={"index": index, "count": 2}) for index in range(2)]

    assert sorted(results[0].get_ids() + results[1].get_ids()) == ALL_IDS


@pytest.mark.parametrize(
    "settings",
    [pytest.param({}, id="bookmark"), pytest.param({"replication_key": None, "resume": True}, id="resume")],
)
def test_next_run_continues_after_completed_halves(cli, settings):
    def fail_second_day(request):
        return MockResponse({}, 400) if request.query["since"].startswith("2024-01-02") else serve_capped(request)

    api = cli.start_server(fail_second_day)
    failed_run = cli.run_tap(api, CAPPED_STREAM | settings).assert_failure("400")
    api.handler = serve_capped

    second_run = cli.run_tap(api, CAPPED_STREAM | settings, state=failed_run.state).assert_success()

    earliest_record = min(RECORDS, key=lambda record: record["at"])
    assert {*failed_run.get_ids(), *second_run.get_ids()} == set(ALL_IDS)
    assert earliest_record["id"] not in second_run.get_ids()


def test_window_that_cannot_be_halved_fails_despite_on_error(cli):
    api = cli.start_server(lambda request: MockResponse({}, 503))
    stream = REJECTED_STREAM | {"on_error": "ignore", "incremental": INCREMENTAL | {"format": "%Y-%m-%d"}}

    result = cli.run_tap(api, stream).assert_failure("Cannot split the window", "503")

    assert result.get_bookmark() is None


def test_rule_of_step_splits_window(cli):
    def handle_request(request):
        records = filter_by_time_range(RECORDS, request)
        if request.path == "/check":
            return MockResponse({}, 503 if len(records) > RESULT_CAP else 200)
        return serve_capped(request)

    step = {"path": "/check", "params": STREAM["params"], "on_reply": REJECTED_STREAM["on_reply"]}

    result = cli.run_tap(cli.start_server(handle_request), STREAM | {"incremental": INCREMENTAL, "before": [step]})

    assert sorted(result.assert_success().get_ids()) == ALL_IDS


def test_window_larger_than_buffer_is_fetched_again(cli):
    def handle_request(request):
        offset = int(request.query.get("offset", 0))
        lines = [f"{index},{START_DATE},{'x' * 50_000}" for index in range(offset, min(offset + 100, 250))]
        return MockResponse("\n".join(["id,at,text", *lines]), content_type="text/csv")

    incremental = {"window": "1y", "end": "2024-02-01", "max_records": 251}
    stream = STREAM | {"incremental": incremental, "columns": {"id": {"type": "integer"}}, "only_columns": True}

    result = cli.run_tap(cli.start_server(handle_request), stream).assert_success()

    assert result.get_ids() == list(range(250))


def test_split_windows_are_a_snapshot(cli):
    stream = CAPPED_STREAM | {"incremental": {"window": "1y", "max_records": RESULT_CAP}}

    result = cli.run_tap(cli.start_server(serve_capped), stream, emit_activate_version_messages=True).assert_success()

    assert sorted(result.get_ids()) == ALL_IDS
    assert "ACTIVATE_VERSION" in {message["type"] for message in result.messages}
