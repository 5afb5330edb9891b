"""Probes an endpoint for page number or offset pagination, and for the way that it signals the last page."""

import math
import re
from http import HTTPStatus

from rest_core.errors import RestError
from rest_core.helpers.text import to_text
from rest_core.http.errors import RequestError
from rest_core.scaffold.yaml_writer import CommentedConfig, CommentedValue, RawTemplate, mark_as_guess
from tap_rest.cli.init.conventions import OFFSET_PARAMS, PAGE_PARAMS
from tap_rest.cli.init.probe import NEW_RECORDS_COMMENT, Probe, ProbePage
from tap_rest.pagination.detection import FieldRole, get_field_role, parse_non_negative_integer

# A page number or offset that is past the end of most collections.
_OUT_OF_RANGE_POSITION = 100_000
# HTTP 400 is not listed, because it may mean that the API limits the number of results.
_END_OF_PAGES_STATUSES = (HTTPStatus.NOT_FOUND, HTTPStatus.RANGE_NOT_SATISFIABLE)
_SEARCH_WINDOWS = (1000, 10_000)
_RESULT_WINDOW_STEP = 1000
_RESULT_WINDOW_PATTERN = re.compile(
    r"window|too (large|deep|high|far)|max(imum)?[ _]offset|only the first", re.IGNORECASE
)


def detect_numeric_pagination(probe: Probe, first_page: ProbePage) -> CommentedConfig:
    """Return the stream settings for page number or offset pagination, or an empty dict if neither works.

    A collection that currently fits on one page is also paginated if the API supports the parameter.
    """
    if not first_page.records:
        return {}

    for param in (*PAGE_PARAMS, *OFFSET_PARAMS):
        pagination = _probe_param(probe, first_page, param)
        if pagination is None:
            continue
        if probe.has_new_records_on_second_page(first_page, pagination):
            comment = NEW_RECORDS_COMMENT
        elif not probe.with_settings(pagination=pagination).has_records(page_number=2):
            comment = f"Tried: the API supports `{param}`, but there is no second page yet."
        else:
            continue

        if window_rule := _detect_search_window(probe, first_page, pagination):
            return {"pagination": CommentedValue(pagination, comment), "on_reply": window_rule}

        stop_settings = _detect_total(probe, first_page, pagination) | first_page.has_more_setting
        settings: CommentedConfig = {"pagination": CommentedValue(pagination | stop_settings, comment)}
        if not stop_settings:
            settings |= _detect_end_status_rule(probe, pagination)
        return settings
    return {}


def _probe_param(probe: Probe, first_page: ProbePage, param: str) -> CommentedConfig | None:
    """Send `param` as 0, 1 and 2 to find whether it is a page number or an offset, and its first value."""

    def returns_first_page(value: int) -> bool:
        return probe.fetch_record_hashes({param: value}) == first_page.record_hashes

    if returns_first_page(2):  # The API ignores the parameter.
        return None
    if returns_first_page(1):
        start = 1
    elif returns_first_page(0):
        start = 0
    else:
        return None

    next_hashes = probe.fetch_record_hashes({param: start + 1})
    # With one record per page both types behave alike, and only the parameter's name distinguishes them.
    has_one_record = len(first_page.records) == 1
    is_offset = param in OFFSET_PARAMS if has_one_record else first_page.is_offset_by_one(next_hashes)
    return {"type": "offset" if is_offset else "page", "param": param, "start": start}


def _detect_search_window(probe: Probe, first_page: ProbePage, pagination: CommentedConfig) -> CommentedValue | None:
    """Return an `on_reply` setting that fails at the end of a search whose results end exactly at a common limit."""
    if "search" not in probe.stream_settings["name"]:
        return None
    page_size = len(first_page.records)
    for window in _SEARCH_WINDOWS:
        if pagination["type"] == "offset":
            last_index, last_page_size = window - 1, 1
        else:
            last_index, remainder = divmod(window - 1, page_size)
            last_page_size = remainder + 1
        position = pagination["start"] + last_index
        last_hashes = probe.fetch_record_hashes({pagination["param"]: position})
        if len(last_hashes) == last_page_size and not probe.fetch_record_hashes({pagination["param"]: position + 1}):
            rule = build_result_window_rule(f"page.offset >= {window}")
            return mark_as_guess([rule], f"the search ends after exactly {window:,} records, so it omits the others.")
    return None


def build_result_window_rule(condition: str) -> CommentedConfig:
    """Return an `on_reply` rule that fails a sync when `condition` shows that it has reached the API's result limit."""
    return {
        "when": RawTemplate(f"{{{{ {condition} }}}}"),
        "do": "fail",
        "message": "the API's result limit was reached; split the query with `incremental.window` or `for_each`",
    }


def _detect_total(probe: Probe, first_page: ProbePage, pagination: CommentedConfig) -> CommentedConfig:
    """Return the `total` or `total_pages` setting, if the response has such a field and its value is verified.

    A value that equals the page size is ignored. It may be the record count of each page, and would end a sync early.
    """
    page_size = len(first_page.records)
    for field in first_page.pagination_fields:
        role = get_field_role(field.name)
        count = parse_non_negative_integer(field.value) or 0
        if role is FieldRole.TOTAL and count > page_size:
            record_count = count
        elif role is FieldRole.TOTAL_PAGES and count not in (0, page_size):
            record_count = count * page_size
        else:
            continue

        if pagination["type"] == "offset":
            end_position = pagination["start"] + record_count
        else:
            end_position = pagination["start"] + math.ceil(record_count / page_size)
        if _is_past_end(probe, pagination["param"], end_position, record_count):
            return {role: field.selector}
    return {}


def _is_past_end(probe: Probe, param: str, position: int, record_count: int) -> bool:
    """Return whether a page number or offset has no more records.

    This verifies a total, which may be capped, or may be the zero-based number of the last page.
    """
    try:
        record_hashes = probe.with_settings(params={param: position}).fetch_first_page().record_hashes
        if not record_hashes:
            return True
        # Some APIs repeat one page for every position past the end.
        return record_hashes == probe.fetch_record_hashes({param: position + _OUT_OF_RANGE_POSITION})
    except RestError as error:
        return not _is_result_window_error(error, record_count)


def _is_result_window_error(error: RestError, record_count: int) -> bool:
    """Return whether an error after `record_count` records suggests a limit on results, and not their end."""
    if not isinstance(error, RequestError) or error.response is None or error.status_code in _END_OF_PAGES_STATUSES:
        return False
    if record_count % _RESULT_WINDOW_STEP == 0:
        return True
    return _RESULT_WINDOW_PATTERN.search(to_text(error.response.data_or_text)) is not None


def _detect_end_status_rule(probe: Probe, pagination: CommentedConfig) -> CommentedConfig:
    """Return an `on_reply` rule that ends pagination, if the API returns an error status past the last page."""
    try:
        probe.with_settings(params={pagination["param"]: _OUT_OF_RANGE_POSITION}).fetch_first_page()
    except RestError as error:
        if isinstance(error, RequestError) and error.status_code in _END_OF_PAGES_STATUSES:
            variable = "page.number" if pagination["type"] == "page" else "page.offset"
            condition = RawTemplate(f"{{{{ {variable} > {pagination['start']} }}}}")
            rule = {"status": error.status_code, "when": condition, "do": "end"}
            comment = f"Tried: the API returns HTTP {error.status_code} after the last page."
            return {"on_reply": CommentedValue([rule], comment)}
    return {}
