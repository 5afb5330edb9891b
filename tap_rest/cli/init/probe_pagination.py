"""Detects an endpoint's pagination by requesting a second page in each conventional way."""

import logging
from collections.abc import Iterator
from itertools import product

from rest_core.formats.detection import DocumentFormat
from rest_core.scaffold.placeholders import build_field_expression, build_field_template
from rest_core.scaffold.yaml_writer import CommentedConfig, CommentedValue, RawTemplate, mark_as_guess, to_user_config
from tap_rest.cli.init.conventions import CURSOR_PARAMS, LAST_ID_PARAMS, get_name_variants, is_simple_name
from tap_rest.cli.init.probe import NEW_RECORDS_COMMENT, Probe, ProbePage
from tap_rest.cli.init.probe_numeric_pagination import detect_numeric_pagination
from tap_rest.cli.init.probe_page_size import find_size_param, raise_page_size
from tap_rest.pagination.detection import find_next_url, find_pagination_hint, get_field_role, guess_cursor_param
from tap_rest.pagination.fields import PaginationField
from tap_rest.pagination.suggestion import suggest_pagination

logger = logging.getLogger("tap-rest")

_MORE_RECORDS_COMMENT = "Tried: this parameter returned more records."
_PREFERRED_PAGE_SIZES = (1000, 100)
# An API that returns a multiple of this, although more was requested, probably caps the page size.
_PAGE_SIZE_CAP_STEP = 50
_OPT_IN_CURSOR_PARAMS = ("cursor", "cursorMark")
_INITIAL_CURSORS = ("*", "")
_NUMERIC_CURSOR_PARAMS = ("page", "offset", "start")


def detect_pagination(probe: Probe, first_page: ProbePage) -> CommentedConfig:
    """Return the stream settings for pagination.

    If no pagination type can be verified, the result is `auto`, which fails a sync on any indication of more pages.
    """
    if settings := find_verified_pagination(probe, first_page):
        return raise_page_size(probe, first_page, settings)
    if settings := _detect_opt_in_cursor(probe, first_page):
        return settings
    if settings := _detect_csv_streaming(probe, first_page):
        return settings
    if settings := _detect_with_page_size(probe, first_page):
        return settings
    return _build_fallback_settings(probe, first_page)


def find_verified_pagination(probe: Probe, first_page: ProbePage) -> CommentedConfig:
    """Return the stream settings of the first pagination type that works, or an empty dict if none does."""
    for pagination in _iter_link_and_cursor_candidates(probe, first_page):
        if probe.has_new_records_on_second_page(first_page, pagination):
            return {"pagination": CommentedValue(pagination, NEW_RECORDS_COMMENT)}
    # An empty cursor does not prove that this is the last page, because the API may send cursors only on request.
    settings = detect_numeric_pagination(probe, first_page)
    if settings and (not first_page.is_last_page or probe.with_settings(**settings).has_records(page_number=2)):
        return settings
    return _detect_keyset_pagination(probe, first_page)


def _iter_link_and_cursor_candidates(probe: Probe, first_page: ProbePage) -> Iterator[CommentedConfig]:
    if first_page.page.response.get_link("next"):
        yield {"type": "link"}

    fields = first_page.pagination_fields
    next_url = find_next_url(fields)
    if next_url:
        selector = next(field.selector for field in fields if field.value == next_url)
        yield {"type": "next_url", "from": selector}
        yield {"type": "auto"}  # For a link that a simple selector cannot address.

    for field in fields:
        is_cursor_name = get_field_role(field.name) == "token" or field.name == "offset"
        if is_cursor_name and isinstance(field.value, dict):
            # MediaWiki's `continue` object has the parameters of the next request.
            for name in filter(is_simple_name, field.value):
                yield {"type": "cursor", "from": f"{field.selector}.{name}", "param": name}
        elif is_cursor_name and field.value not in (None, "", False, True):
            for param in probe.cursor_params or _get_cursor_param_candidates(field):
                yield {"type": "cursor", "from": field.selector, "param": param, **first_page.has_more_setting}


def _detect_opt_in_cursor(probe: Probe, first_page: ProbePage) -> CommentedConfig:
    """Probe for a cursor that the API returns only if the first request has an initial one, as Solr does."""
    if not first_page.records or probe.cursor_params:
        return {}
    token_fields = [field for field in first_page.pagination_fields if get_field_role(field.name) == "token"]
    params = [*(guess_cursor_param(field.selector) for field in token_fields), *_OPT_IN_CURSOR_PARAMS]
    for param, value in product(dict.fromkeys(params), _INITIAL_CURSORS):
        cursor_probe = probe.with_settings(params={param: value})
        page = cursor_probe.try_fetch_page(1)
        if page is None or page.record_hashes != first_page.record_hashes:
            continue
        for pagination in _iter_link_and_cursor_candidates(cursor_probe, page):
            if cursor_probe.has_new_records_on_second_page(page, pagination):
                comment = "Tried: the API returns cursors only if the first request has this parameter."
                return {
                    "params": {param: CommentedValue(value, comment)},
                    "pagination": CommentedValue(pagination, NEW_RECORDS_COMMENT),
                }
    return {}


def _get_cursor_param_candidates(field: PaginationField) -> list[str]:
    """Return the parameter names under which to send a cursor field's value, the most likely first."""
    params = get_name_variants(guess_cursor_param(field.selector))
    if str(field.value).isdigit():
        params += _NUMERIC_CURSOR_PARAMS
    params += CURSOR_PARAMS
    field_name = field.selector.rpartition(".")[2].removeprefix("header:")
    params.append(field_name)
    return list(dict.fromkeys(params))


def _detect_keyset_pagination(probe: Probe, first_page: ProbePage) -> CommentedConfig:
    """Probe for a parameter that takes the primary key of the previous page's last record.

    A parameter such as `after` could also select newer records. To exclude that, the records after the first record's
    key must be the rest of the first page.
    """
    if not first_page.records:
        return {}

    for key in to_user_config(probe.stream_settings).get("primary_keys", ()):
        for param in LAST_ID_PARAMS:
            following_hashes = probe.fetch_record_hashes({param: first_page.records[0][key]})
            if not following_hashes or not first_page.is_offset_by_one(following_hashes):
                continue
            pagination = {"type": "cursor", "from": build_field_template("last", key), "param": param}
            if probe.has_new_records_on_second_page(first_page, pagination):
                return {"pagination": CommentedValue(pagination | first_page.has_more_setting, NEW_RECORDS_COMMENT)}
    return {}


def _detect_csv_streaming(probe: Probe, first_page: ProbePage) -> CommentedConfig:
    """Probe for `_stream=on`, with which Datasette removes its limit on the rows of a CSV response."""
    is_csv = first_page.page.response.document.format is DocumentFormat.CSV
    if is_csv and len(probe.fetch_record_hashes({"_stream": "on"})) > len(first_page.records):
        return {"params": {"_stream": CommentedValue("on", _MORE_RECORDS_COMMENT)}}
    return {}


def _detect_with_page_size(probe: Probe, first_page: ProbePage) -> CommentedConfig:
    """Probe for a page size parameter. Some APIs paginate only if they get one, and some support nothing else."""
    if not first_page.records:
        return {}
    size_param = find_size_param(probe, len(first_page.records))
    if size_param is None:
        return {}

    page_size = _choose_page_size(probe, size_param, len(first_page.records))
    sized_probe = probe.with_settings(params={size_param: page_size})
    sized_page = sized_probe.fetch_first_page()
    settings = find_verified_pagination(sized_probe, sized_page)
    if not settings:
        settings = _build_fallback_settings(sized_probe, sized_page)
        record_count = sized_page.page.record_count
        is_capped = record_count < page_size and record_count % _PAGE_SIZE_CAP_STEP == 0
        settings |= build_full_page_rule(sized_page, size_param, record_count if is_capped else page_size)

    params = {size_param: CommentedValue(page_size, _MORE_RECORDS_COMMENT), **settings.get("params", {})}
    return settings | {"params": params}


def _choose_page_size(probe: Probe, size_param: str, default_page_size: int) -> int:
    """Return the largest preferred page size that the API accepts, or else the size that `find_size_param` used."""
    for page_size in _PREFERRED_PAGE_SIZES:
        if page_size <= default_page_size:
            continue
        if len(probe.fetch_record_hashes({size_param: page_size})) > default_page_size:
            return page_size
    return default_page_size + 1


def build_full_page_rule(page: ProbePage, size_param: str, page_size: int) -> CommentedConfig:
    """Return an `on_reply` rule that fails on a full page, which without pagination means that records are missing."""
    if page.page.response.document.format is DocumentFormat.XML:
        return {}

    records_expression = "body"
    for key in page.page.records_path or ():
        records_expression = build_field_expression(records_expression, key)
    rule = {
        "when": RawTemplate(f"{{{{ status == 200 and ({records_expression} or []) | length >= {page_size} }}}}"),
        "do": "fail",
        "message": f"the page is full, so records may be missing; increase `{size_param}` or set `pagination`",
    }
    return {"on_reply": mark_as_guess([rule], "no pagination was detected, so a full page fails the sync.")}


def _build_fallback_settings(probe: Probe, first_page: ProbePage) -> CommentedConfig:
    """Return the settings for an endpoint whose pagination could not be verified, with a comment that explains why."""
    hint = find_pagination_hint(first_page.page, first_page.pagination_fields)
    if hint:
        problem = f"`{hint.selector}` indicates more pages, but no common pagination type returned them"
        logger.warning("%s. Set `pagination` according to the API's documentation", problem)
        suggestion = suggest_pagination(first_page.page, first_page.pagination_fields, hint)
        return _build_auto_pagination(f"To do: {problem}. A sync will fail here. Suggested setting: {suggestion}")

    if not first_page.records:
        logger.warning("The response has no records, so the primary key and pagination could not be detected")
        return _build_auto_pagination("To do: the response had no records. Run --init again when it has some.")

    record_count = len(first_page.records)
    if first_page.is_last_page or not _is_round_number(record_count):
        return _build_auto_pagination("The API returned one page. `auto` follows next-page links if they appear.")

    problem = f"The API returned exactly {record_count} records, and no common parameter returned more"
    logger.warning("%s. Check the API's documentation for pagination or a result limit", problem)
    return _build_auto_pagination(f"Guess: there is no pagination. {problem}. Check that no records are missing.")


def _is_round_number(count: int) -> bool:
    return count >= 10 and count % 5 == 0


def _build_auto_pagination(comment: str) -> CommentedConfig:
    return {"pagination": CommentedValue("auto", comment)}
