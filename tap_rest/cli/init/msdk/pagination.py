"""Converts the pagination of tap-rest-api-msdk.

There, the request style finds the next token, and the response style says how the token and the page size are sent.
"""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any

from rest_core.scaffold.placeholders import build_field_expression
from rest_core.scaffold.yaml_writer import CommentedConfig, CommentedValue, RawTemplate
from rest_core.selectors.paths import parse_simple_prefix
from tap_rest.cli.init.msdk.model import MsdkConfig

_DEFAULT_PAGE_SIZE = 25
_OFFSET_REQUEST_STYLES = ("style1", "offset_paginator")
_OFFSET_RESPONSE_STYLES = ("style1", "offset")
_URL_RESPONSE_STYLES = ("hateoas_body", "header_link")


def convert_pagination(config: MsdkConfig, params: Mapping[str, Any]) -> CommentedConfig | CommentedValue:
    """Return the `pagination` of a stream whose merged parameters are `params`."""
    page_size = _get_page_size(config, params)
    pagination = _convert_request_style(config)
    size_param = _get_size_param(config)
    if size_param and page_size:
        pagination |= {"size": page_size, "size_param": size_param}
    if config.use_request_body_not_params:
        pagination["in"] = "body"

    results_limit = config.pagination_results_limit
    if results_limit and config.pagination_request_style == "restapi_header_link_paginator":
        pagination["max_pages"] = math.ceil(results_limit / (page_size or _DEFAULT_PAGE_SIZE))
    elif results_limit:
        return CommentedValue(pagination, "`pagination_results_limit` was not converted: every record is read.")
    if pagination["type"] == "offset" and pagination["start"] == 1:
        comment = "To do: 1 is the first offset of tap-rest-api-msdk. If the API counts from 0, this skips a record."
        return CommentedValue(pagination, comment)
    return pagination


def _convert_request_style(config: MsdkConfig) -> CommentedConfig:
    style = config.pagination_request_style
    is_offset_response = config.pagination_response_style in _OFFSET_RESPONSE_STYLES
    param = config.pagination_next_page_param or ("offset" if is_offset_response else "page")
    start = config.pagination_initial_offset
    if style == "single_page_paginator":
        return {"type": "none"}
    if style in ("header_link_paginator", "restapi_header_link_paginator"):
        return {"type": "link"}
    if style == "page_number_paginator":
        return {"type": "page", "param": param, "start": start, "has_more": _convert_has_more(config)}
    if style in (*_OFFSET_REQUEST_STYLES, "simple_offset_paginator"):
        return {"type": "offset", "param": param, "start": start}

    default_selector = "header:X-Next-Page" if style == "simple_header_paginator" else "$.next_page"
    selector = config.next_page_token_path or default_selector
    if config.pagination_response_style in _URL_RESPONSE_STYLES:
        return {"type": "next_url", "from": selector, "keep_params": True}
    return {"type": "cursor", "from": selector, "param": param}


def _convert_has_more(config: MsdkConfig) -> str:
    """That tap continues while the selected value is truthy, and the value is often the next page's URL or null."""
    path = config.next_page_token_path
    steps, remainder = parse_simple_prefix(path.removeprefix("$"))
    if not steps or remainder or not all(isinstance(step, str) for step in steps):
        return path or "$.hasMore"
    expression = reduce(build_field_expression, map(str, steps), "body")
    return RawTemplate(f"{{{{ true if {expression} else false }}}}")


def _get_size_param(config: MsdkConfig) -> str:
    """Return the parameter that sends the page size, or an empty string if the response style sends none."""
    style = config.pagination_response_style
    if style in _OFFSET_RESPONSE_STYLES:
        return config.pagination_limit_per_page_param or "limit"
    if style == "header_link":
        return config.pagination_limit_per_page_param or "per_page"
    return config.pagination_limit_per_page_param if style == "hateoas_body" else ""


def _get_page_size(config: MsdkConfig, params: Mapping[str, Any]) -> int | None:
    if config.pagination_page_size:
        return config.pagination_page_size
    if config.pagination_request_style in (*_OFFSET_REQUEST_STYLES, "restapi_header_link_paginator"):
        default_param = "limit" if config.pagination_request_style in _OFFSET_REQUEST_STYLES else "per_page"
        size_text = str(params.get(config.pagination_limit_per_page_param or default_param))
        return int(size_text) if size_text.isdecimal() else _DEFAULT_PAGE_SIZE
    return _DEFAULT_PAGE_SIZE if config.pagination_response_style == "header_link" else None
