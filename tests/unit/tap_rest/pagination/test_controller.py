"""Pagination of an API that is simulated by a function from query parameters to a response body."""

import pytest

from rest_core.config.loader import validate_config
from rest_core.errors import RestError
from rest_core.http.request import Endpoint, Request
from tap_rest.config import TapConfig
from tap_rest.extract.extractor import RecordExtractor
from tap_rest.pagination.controller import PaginationController
from tap_rest.pagination.factory import create_paginator_factory
from tap_rest.pagination.page_history import PageHistory
from tests.support.extraction import build_response
from tests.support.messages import build_records
from tests.support.streams import CURSOR_PAGINATION, PAGE_NUMBER_PAGINATION

RECORDS = build_records(0, 25)
PAGE_SIZE = 10
MAX_PAGE_COUNT = 50


def fetch_all_records(get_body, pagination, **stream_settings):
    """Run one query to its end, calling `get_body` with the parameters of each request."""
    raw_stream = {"path": "/items", "pagination": pagination, **stream_settings}
    config = validate_config({"base_url": "https://api.test", "streams": [raw_stream]}, TapConfig)
    [stream] = config.streams
    create_paginator = create_paginator_factory(config, stream)
    controller = PaginationController(stream, create_paginator(), Request(Endpoint(config, stream, "items")))
    extractor = RecordExtractor(stream)

    records = []
    while not controller.is_finished:
        assert controller.position.page_count < MAX_PAGE_COUNT
        request = controller.build_request(controller.position)
        params = request.endpoint.render_params(request.template_context) | request.params
        page = extractor.extract_page(build_response(get_body(params)), request.template_context)
        controller.history.register_page(page, controller.position.token)
        records += page.records
        controller.advance(page)
    return records


def test_loop_is_detected_after_first_page_is_modified():
    config = validate_config({"base_url": "https://api.test", "streams": [{"path": "/items"}]}, TapConfig)
    [stream] = config.streams
    history = PageHistory(stream, create_paginator_factory(config, stream)())
    first_page, second_page = (RecordExtractor(stream).extract_page(build_response(RECORDS), {}) for _ in range(2))
    history.register_page(first_page, None)
    for record in next(first_page.iter_chunks()):
        record.clear()

    with pytest.raises(RestError, match="Pagination loop detected"):
        history.register_page(second_page, "next")


def get_page_records(params):
    """Select from `RECORDS` by the parameter `page`, or else by `offset`."""
    offset = params.get("offset") or 0
    if "page" in params:
        offset = (params["page"] - 1) * PAGE_SIZE
    return RECORDS[offset : offset + PAGE_SIZE]


def test_page_param_is_sent_when_stop_condition_uses_page_number():
    pagination = PAGE_NUMBER_PAGINATION | {"stop_when": "{{ page.number == 2 }}"}

    records = fetch_all_records(get_page_records, pagination)

    assert records == RECORDS[:20]


def test_stream_params_can_set_page_param():
    pagination = PAGE_NUMBER_PAGINATION | {"start": 0}

    records = fetch_all_records(get_page_records, pagination, params={"page": "{{ page.number + 1 }}"})

    assert records == RECORDS


@pytest.mark.parametrize(
    "pagination",
    [pytest.param(PAGE_NUMBER_PAGINATION, id="page"), pytest.param({"type": "offset"}, id="offset")],
)
def test_records_filter_does_not_affect_pagination(pagination):
    def get_body(params):
        return {"data": get_page_records(params)}

    records = fetch_all_records(get_body, pagination, records="$.data[?(@.id > 16)]")

    assert records == RECORDS[17:]


def test_zero_total_is_ignored_on_page_with_records():
    def get_body(params):
        return {"total": 0, "data": get_page_records(params)}

    records = fetch_all_records(get_body, PAGE_NUMBER_PAGINATION | {"total": "total"})

    assert records == RECORDS


def test_cursors_are_followed_beyond_total_until_pages_stay_empty():
    records_by_cursor = {0: RECORDS[:9], 2: RECORDS[9:]}

    def get_body(params):
        cursor = params.get("cursor", 0)
        return {"total": 9, "data": records_by_cursor.get(cursor, []), "next": cursor + 1}

    records = fetch_all_records(get_body, CURSOR_PAGINATION | {"total": "total"})

    assert records == RECORDS


def test_empty_offset_page_with_has_more_and_no_size_raises_error():
    pagination = {"type": "offset", "has_more": "more"}

    with pytest.raises(RestError, match="has_more"):
        fetch_all_records(lambda params: {"data": [], "more": True}, pagination)


def test_cursor_from_last_record_ends_at_empty_page():
    pagination = CURSOR_PAGINATION | {"from": "{{ last.id + 1 }}", "param": "offset"}

    records = fetch_all_records(get_page_records, pagination)

    assert records == RECORDS


def test_misspelled_field_of_last_record_raises_error():
    pagination = CURSOR_PAGINATION | {"from": "{{ last.idd }}"}

    with pytest.raises(RestError, match=r"`last\.id`"):
        fetch_all_records(get_page_records, pagination)


def test_custom_sql_columns_are_null_on_first_page():
    pagination = {"type": "custom", "values": {"id": "{{ last.id }}"}, "sql": "select {{ page.id }} + 1 as start"}

    records = fetch_all_records(get_page_records, pagination, params={"offset": "{{ page.start }}"})

    assert records == RECORDS


def test_pages_that_differ_in_one_record_are_not_a_loop():
    def get_body(params):
        if params["page"] >= 3:
            return []
        page_records = [{"clicks": 0}] * 40
        page_records[1] = {"clicks": params["page"]}
        return page_records

    records = fetch_all_records(get_body, PAGE_NUMBER_PAGINATION)

    assert len(records) == 80


def test_loop_is_detected_for_single_record_with_volatile_field():
    def get_body(params):
        return [{"id": 1, "served": params["page"]}]

    with pytest.raises(RestError, match="same records"):
        fetch_all_records(get_body, PAGE_NUMBER_PAGINATION, primary_keys=["id"])


@pytest.mark.parametrize(
    ("body", "stream_settings"),
    [
        pytest.param({"total": 900, "open": 3}, {}, id="no-list"),
        pytest.param({"no": "a", "total": 900, "tags": ["x"]}, {"primary_keys": ["no"]}, id="has-primary-key"),
    ],
)
def test_total_field_is_data_when_body_is_a_record(body, stream_settings):
    records = fetch_all_records(lambda params: body, "auto", **stream_settings)

    assert records == [body]


@pytest.mark.parametrize(
    ("body", "records_selector"),
    [
        pytest.param({"hits": {"total": {"value": 900}, "hits": RECORDS}}, "hits.hits", id="elasticsearch"),
        pytest.param(
            {"data": {"orders": {"nodes": RECORDS, "pageInfo": {"hasNextPage": True}}}},
            "{{ body.data.orders.nodes }}",
            id="graphql",
        ),
    ],
)
def test_auto_pagination_detects_more_pages_for_nested_records(body, records_selector):
    with pytest.raises(RestError, match="more pages"):
        fetch_all_records(lambda params: body, "auto", records=records_selector)
