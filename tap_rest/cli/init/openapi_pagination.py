"""Guesses the pagination of an OpenAPI operation from the names of its parameters and response fields."""

import re
from collections.abc import Iterable
from decimal import Decimal
from http import HTTPStatus

from rest_core.formats.body import SpooledBody
from rest_core.helpers.json import dumps
from rest_core.openapi.document import coerce_string
from rest_core.openapi.operations import OpenApiOperation, OpenApiParameter
from rest_core.openapi.schema import EXAMPLE_NUMBER, EXAMPLE_STRING, EXAMPLE_URL
from rest_core.response import Response
from rest_core.scaffold.identifiers import find_matching_name
from rest_core.scaffold.placeholders import build_field_template
from rest_core.scaffold.yaml_writer import CommentedConfig, CommentedValue, mark_as_guess
from tap_rest.cli.init.conventions import (
    CURSOR_PARAMS,
    OFFSET_PARAMS,
    PAGE_PARAMS,
    SIZE_PARAMS,
    UNAMBIGUOUS_CURSOR_PARAMS,
    UNAMBIGUOUS_LAST_ID_PARAMS,
    UNAMBIGUOUS_OFFSET_PARAMS,
    UNAMBIGUOUS_PAGE_PARAMS,
    has_matching_name,
    is_simple_selector,
)
from tap_rest.cli.init.probe_numeric_pagination import build_result_window_rule
from tap_rest.extract.page import Page
from tap_rest.pagination.detection import find_pagination_fields, get_field_role, guess_cursor_param
from tap_rest.pagination.fields import PaginationField

_DEFAULT_PAGE_SIZE = 100
_MAX_PAGE_SIZE = 1000
_EXAMPLE_HEADER_VALUE = "1"
_EXAMPLE_COUNT_VALUES = (EXAMPLE_NUMBER, _EXAMPLE_HEADER_VALUE)
_ZERO_BASED_PHRASES = ("0-based", "0-indexed", "zero-based", "zero-indexed")
# A larger maximum is the range of the parameter's type, and not a limit on results.
_MAX_RESULT_WINDOW = 1_000_000
_CURSOR_FLAG_PARAMS = ("use_marker", "use_cursor")

# These patterns match descriptions in lower case.
_MAXIMUM_PATTERN = re.compile(
    r"(?:\bmax(?:imum)?\b(?: (?:allowed|value|limit|page size|is|of))*|up to|at most|(?:between|from) 1 (?:and|to)"
    r"|(?:more|greater) than|exceed|\b1 ?(?:-|\.\.))[\s:=`*]*(\d[\d,]*)"
)
_INITIAL_CURSOR_PATTERNS = {
    "*": re.compile(r"""[`'" ]\*[`'" ].*\b(first|initial|start)|\b(first|initial|start).*[`'" ]\*([`'" .]|$)"""),
    "": re.compile(r"(send|pass|use|set|provide|specify)\b[^.]*\b(empty|blank)"),
}
_INEXACT_TOTAL_PATTERN = re.compile("approximat|estimat|at least|at most|lower.bound|capped|up to|limited to|maximum")


class OpenApiPaginationDetector:
    """Guesses the `pagination` setting of one operation.

    It builds an example response from the operation's schema, and finds the pagination fields in it with the same
    rules that a sync applies to a real response. The value of each example field therefore indicates its type.

    Args:
        operation: The GET operation.
        records_path: The path of the records in the response.
        primary_key: The primary key of the records, if it is known.
    """

    def __init__(self, operation: OpenApiOperation, records_path: tuple[str, ...], primary_key: str | None) -> None:
        self._primary_key = primary_key
        self._query_params = _get_query_params(operation)
        self._has_link_header = any(name.lower() == "link" for name in operation.response_header_names)
        self._response_schema = operation.response_schema
        self._fields = _get_example_fields(operation, records_path)

    def detect_pagination(self) -> CommentedValue | None:
        """Return the setting, or None for the default, `auto`, which fails a sync on any indication of more pages."""
        detectors = (
            self._detect_next_url,
            self._detect_cursor,
            self._detect_link_header,
            self._detect_page_number,
            self._detect_offset,
            self._detect_keyset,
        )
        for detect in detectors:
            if pagination := detect():
                return mark_as_guess(pagination, "based on the parameter and field names in the document.")

        param = self._find_param([*UNAMBIGUOUS_CURSOR_PARAMS, *UNAMBIGUOUS_OFFSET_PARAMS, *SIZE_PARAMS])
        if param:
            comment = f"To do: `{param.name}` suggests pagination, but the document does not show which type."
            # With a known size, `auto` fails a sync if the only page is full.
            size_settings = self._get_size_settings(is_required=True)
            return CommentedValue({"type": "auto"} | size_settings if size_settings else "auto", comment)
        return None

    def build_opt_in_params(self, pagination: CommentedConfig) -> CommentedConfig:
        """Return the parameters without which the API sends no cursor for `pagination`."""
        if pagination["type"] != "cursor":
            return {}
        reason = "the API returns cursors only if the first request has this parameter."
        if flag_param := self._find_param(_CURSOR_FLAG_PARAMS):
            return {flag_param.name: mark_as_guess(True, reason)}
        param = self._query_params[pagination["param"]]
        if param.is_required and param.default_value is not None:
            return {param.name: param.default_value}
        for value, pattern in _INITIAL_CURSOR_PATTERNS.items():
            if pattern.search(param.description.lower()):
                return {param.name: mark_as_guess(value, reason)}
        return {}

    def build_result_window_rules(self, pagination: CommentedConfig) -> CommentedValue | None:
        """Return an `on_reply` setting that fails a sync beyond the documented maximum page number or offset."""
        if pagination["type"] not in ("page", "offset"):
            return None
        maximum = _get_result_window(self._query_params[pagination["param"]])
        if maximum is None:
            return None
        variable = "page.number" if pagination["type"] == "page" else "page.offset"
        rule = build_result_window_rule(f"{variable} > {maximum}")
        return mark_as_guess([rule], f"the API returns no records beyond `{pagination['param']}` {maximum}.")

    def _detect_next_url(self) -> CommentedConfig | None:
        has_cursor_param = self._find_param(CURSOR_PARAMS) is not None
        for field in self._fields:
            is_named_next = field.name in ("next", "nextpage")
            if is_named_next and field.value == EXAMPLE_STRING and not has_cursor_param:
                # The string may be a URL or a page number, which `auto` determines at run time.
                return {"type": "auto"} | self._get_size_settings()
            if get_field_role(field.name) == "url" or (is_named_next and field.value == EXAMPLE_URL):
                return {"type": "next_url", "from": field.selector} | self._get_size_settings()
        return None

    def _detect_cursor(self) -> CommentedConfig | None:
        cursor_fields = [
            field
            for field in self._fields
            if get_field_role(field.name) == "token" and not isinstance(field.value, bool)
        ]
        cursor_fields.sort(key=lambda field: field.name.startswith(("next", "end")), reverse=True)

        for field in cursor_fields:
            param_names = [guess_cursor_param(field.selector), field.name, *CURSOR_PARAMS]
            if field.name in ("nextpage", "nextpagenumber"):
                param_names += PAGE_PARAMS
            param = self._find_param(param_names)
            if param and not self._has_safer_numeric_param(param):
                pagination: CommentedConfig = {"type": "cursor", "from": field.selector, "param": param.name}
                return pagination | self._get_has_more_setting() | self._get_size_settings()
        return None

    def _has_safer_numeric_param(self, cursor_param: OpenApiParameter) -> bool:
        """Return whether the operation also has unlimited pages or offsets, in which case its cursor may be opt-in."""
        if self._find_param(_CURSOR_FLAG_PARAMS):
            return False
        pagination = self._detect_page_number() or self._detect_offset()
        if pagination is None or pagination["param"] == cursor_param.name:
            return False
        param = self._query_params[pagination["param"]]
        is_deprecated = param.is_deprecated or "deprecated" in param.description.lower()
        return not is_deprecated and _get_result_window(param) is None

    def _detect_link_header(self) -> CommentedConfig | None:
        if not self._has_link_header:
            return None
        return {"type": "link"} | self._get_size_settings()

    def _detect_page_number(self) -> CommentedConfig | None:
        param = self._find_param(UNAMBIGUOUS_PAGE_PARAMS)
        if param is None:
            return None
        start = _get_first_value(param)
        pagination = {"type": "page", "param": param.name, "start": "auto" if start is None else start}
        return pagination | self._get_size_settings() | self._get_stop_setting(is_one_based=start == 1)

    def _detect_offset(self) -> CommentedConfig | None:
        param = self._find_param(OFFSET_PARAMS)
        if param is None or not self._is_numeric_offset(param):
            return None
        pagination = {"type": "offset", "param": param.name, "start": _get_first_value(param) or 0}
        return pagination | self._get_size_settings() | self._get_stop_setting(is_one_based=False)

    def _detect_keyset(self) -> CommentedConfig | None:
        param = self._find_param(UNAMBIGUOUS_LAST_ID_PARAMS)
        if param is None or not self._primary_key:
            return None
        pagination = {"type": "cursor", "from": build_field_template("last", self._primary_key), "param": param.name}
        return pagination | self._get_size_settings() | self._get_has_more_setting()

    def _is_numeric_offset(self, param: OpenApiParameter) -> bool:
        if param.schema.json_type in ("integer", "number"):
            return True
        # Many documents declare every parameter as a string. But a string `offset` in the response is a cursor.
        is_cursor = any(field.name == "offset" and field.value == EXAMPLE_STRING for field in self._fields)
        return has_matching_name(param.name, UNAMBIGUOUS_OFFSET_PARAMS) and not is_cursor

    def _get_size_settings(self, *, is_required: bool = False) -> CommentedConfig:
        """Return the documented maximum size. Without one, a size is set only if it is required."""
        param = self._find_param(SIZE_PARAMS)
        if param is None or param.schema.json_type == "boolean":
            return {}
        if maximum := _get_maximum(param):
            return {"size": min(maximum, _MAX_PAGE_SIZE), "size_param": param.name}
        if not is_required and not param.is_required:
            return {}
        default_size = param.default_value
        size = default_size if type(default_size) is int and default_size > 0 else _DEFAULT_PAGE_SIZE
        return {"size": size, "size_param": param.name}

    def _get_stop_setting(self, *, is_one_based: bool) -> CommentedConfig:
        """Return the first available setting of `has_more`, `total_pages` and `total`."""
        if setting := self._get_has_more_setting():
            return setting

        count_fields = [
            field for field in self._fields if field.value in _EXAMPLE_COUNT_VALUES and self._is_exact(field)
        ]
        for field in count_fields:
            # The number of the last page equals the page count only if pages are numbered from 1.
            if get_field_role(field.name) == "total_pages" and (is_one_based or field.name != "lastpage"):
                return {"total_pages": field.selector}
        for field in count_fields:
            # A field that is named only `count` may be the record count of one page.
            if get_field_role(field.name) == "total" and "total" in field.name:
                return {"total": field.selector}
        return {}

    def _is_exact(self, field: PaginationField) -> bool:
        """Return whether a total can end pagination, because it is not described as a bound or an estimate."""
        schema = self._response_schema
        for key in field.selector.split(".")[1:]:
            schema = schema.properties.get(key, schema)
        return not _INEXACT_TOTAL_PATTERN.search(coerce_string(schema.get_keyword("description")).lower())

    def _get_has_more_setting(self) -> CommentedConfig:
        for field in self._fields:
            if get_field_role(field.name) == "has_more" and field.value is True and field.name != "truncated":
                return {"has_more": field.selector}
        return {}

    def _find_param(self, conventional_names: Iterable[str]) -> OpenApiParameter | None:
        name = find_matching_name(self._query_params, conventional_names)
        if name is None:
            return None
        return self._query_params[name]


def _get_query_params(operation: OpenApiOperation) -> dict[str, OpenApiParameter]:
    """Return the query parameters by name, with each object parameter expanded, as in `page[number]`."""
    params = {}
    for parameter in operation.parameters:
        if parameter.location == "query":
            for expanded_parameter in parameter.expanded_parameters:
                params[expanded_parameter.name] = expanded_parameter
    return params


def _get_example_fields(operation: OpenApiOperation, records_path: tuple[str, ...]) -> list[PaginationField]:
    """Return the scalar pagination fields of an example response."""
    headers = dict.fromkeys(operation.response_header_names, _EXAMPLE_HEADER_VALUE)
    headers["Content-Type"] = "application/json"
    body = SpooledBody(dumps(operation.response_schema.build_example()))
    response = Response("GET", "", HTTPStatus.OK, headers, body)
    fields = find_pagination_fields(Page(response, {}, [], records_path))
    return [
        field for field in fields if is_simple_selector(field.selector) and not isinstance(field.value, (dict, list))
    ]


def _get_maximum(param: OpenApiParameter) -> int | None:
    """Return the largest value of `param` according to its schema or its description."""
    maximum = param.schema.get_keyword("maximum")
    if isinstance(maximum, (int, Decimal)) and maximum >= 1:
        return int(maximum) - 1 if param.schema.get_keyword("exclusiveMaximum") is True else int(maximum)
    numbers = [int(text.replace(",", "")[:18]) for text in _MAXIMUM_PATTERN.findall(param.description.lower())]
    return min((number for number in numbers if number > 1), default=None)


def _get_result_window(param: OpenApiParameter) -> int | None:
    maximum = _get_maximum(param)
    return maximum if maximum and maximum <= _MAX_RESULT_WINDOW else None


def _get_first_value(param: OpenApiParameter) -> int | None:
    """Return the first page number or offset according to the default, the minimum or the description of `param`."""
    for keyword in ("default", "minimum"):
        value = coerce_string(param.schema.get_keyword(keyword))
        if value in ("0", "1"):
            return int(value)

    description = param.description.lower()
    if any(phrase in description for phrase in _ZERO_BASED_PHRASES):
        return 0
    return None
