"""Converts a `DefaultPaginator` and its strategy to `pagination`."""

import re
from dataclasses import replace
from typing import Any

from rest_core.scaffold.yaml_writer import CommentedConfig
from rest_core.templates.template import uses_variable
from tap_rest.cli.init.airbyte.components import Component
from tap_rest.cli.init.airbyte.expressions import (
    EMPTY_TEXT,
    FALSE,
    NULL,
    TRUE,
    UNDEFINED,
    Expression,
    Precedence,
    ValueType,
    apply_default,
    apply_filter,
    build_conditional,
    build_constant,
    build_operation,
    build_or,
    build_variable,
    get_field,
    negate,
)
from tap_rest.cli.init.airbyte.extractors import build_response_body
from tap_rest.cli.init.airbyte.macros import convert_test
from tap_rest.cli.init.airbyte.rendering import format_condition, format_setting, to_parsed_value
from tap_rest.cli.init.airbyte.requesters import Location, RequestDraft, RequestOption, convert_option
from tap_rest.cli.init.airbyte.scope import Scope

_TYPES_BY_STRATEGY = {"CursorPagination": "cursor", "OffsetIncrement": "offset", "PageIncrement": "page"}
_IN_BY_LOCATION = {Location.QUERY: "query", Location.HEADER: "header", Location.FORM: "body", Location.JSON: "body"}
_PAGE_NUMBER = build_variable("page.number", ValueType.NUMBER)
_RECORD_COUNT = Expression("rows | length", Precedence.FILTER, ValueType.NUMBER)
_LINK_HEADER = Expression("headers.link", is_nullable=True)
_SIMPLE_BODY_PATH_PATTERN = re.compile(r"body((\.\w+|\[-?\d+\]|\['[^'\\]*'\])+)")


class Pagination:
    """The pagination of one request.

    Attributes:
        is_later_page: The condition that a page is not the first.
        token_variable: Airbyte's template variable `next_page_token`.
    """

    def __init__(self, paginator: Component | None, decoder: Component | None, scope: Scope) -> None:
        self._paginator = paginator if paginator and paginator.type != "NoPagination" else None
        self._scope = scope
        self._response_body = build_response_body(decoder)
        self._settings: CommentedConfig = {}
        self._token = NULL
        self._is_token_native = True  # Whether `pagination.param` sends the token exactly when Airbyte does.
        self.is_later_page = FALSE
        if self._paginator:
            self._paginator.require_type("DefaultPaginator")
            self._strategy = self._paginator.get_child("pagination_strategy")
            self._strategy.require_type(*_TYPES_BY_STRATEGY)
            self._convert_token()

        token = self._token
        member = replace(token, fill_undefined=lambda fallback: apply_default(token, fallback))
        self.token_variable = replace(
            token,
            get_member=lambda key: member if key == "next_page_token" else UNDEFINED,
            without_fallback=None if token.is_nullable else TRUE,
        )

    def build_setting(self, request: RequestDraft, last_record: Expression, stop_condition: Expression = FALSE) -> Any:
        """Return the `pagination` setting, and add to `request` what that setting cannot send.

        Args:
            request: The stream's request, with everything else already in it.
            last_record: The value of Airbyte's template variable `last_record`.
            stop_condition: Another condition that ends pagination.
        """
        paginator = self._paginator
        if paginator is None:
            return "none"
        size = to_parsed_value(self._scope.translate_field(self._strategy, "page_size", ""))
        size = NULL if size.is_constant and not size.value else size
        size_option = convert_option(paginator, "page_size_option", self._scope) if size is not NULL else None
        token_component = paginator.find_child("page_token_option")
        if token_component is None and not uses_variable(request.build_settings(), "page"):
            if size_option:
                request.inject_value(size_option, size)
            return "none"  # Airbyte never sends the token, so it can get only the first page.

        is_url = token_component is not None and token_component.type == "RequestPath"
        token_option = None if is_url else convert_option(paginator, "page_token_option", self._scope)
        if self._strategy.type == "CursorPagination":
            own_condition = self._convert_cursor(last_record, size, token_option, is_url=is_url)
        elif is_url:
            paginator.reject("a `RequestPath` requires `CursorPagination`")
        else:
            page_size = build_variable("page.size")
            own_condition = FALSE if size is NULL else build_operation(_RECORD_COUNT, "<", page_size)

        self._inject_token(request, token_option, is_url=is_url)
        self._inject_size(request, size_option, size)
        if is_url and request.params:
            self._settings["keep_params"] = True
        condition = own_condition if stop_condition is FALSE else build_or(own_condition, stop_condition)
        if condition.source != FALSE.source:
            self._settings["stop_when"] = format_condition(condition)
        return self._settings

    def _convert_token(self) -> None:
        """Choose the type, and the token that Airbyte sends for each page."""
        strategy = self._strategy
        self._settings["type"] = _TYPES_BY_STRATEGY[strategy.type]
        first_page = 1
        if strategy.type == "PageIncrement":
            first_page = int(self._scope.evaluate_number(strategy, "start_from_page") or 0)
            self._settings["start"] = first_page
        self.is_later_page = build_operation(_PAGE_NUMBER, ">", build_constant(first_page))
        if strategy.type == "CursorPagination":
            self._token = Expression("page.cursor", is_nullable=True)
            return

        self._token = (
            _PAGE_NUMBER if strategy.type == "PageIncrement" else build_variable("page.offset", ValueType.NUMBER)
        )
        if strategy.get_flag("inject_on_first_request"):
            return
        if first_page == 0:
            # Airbyte requests the default page and then page 1, which is the same page if the API counts from 1.
            self._settings["start"] = "auto"
        else:
            self._token = build_conditional(self.is_later_page, self._token, NULL)
            self._is_token_native = False

    def _convert_cursor(
        self, last_record: Expression, size: Expression, option: RequestOption | None, *, is_url: bool
    ) -> Expression:
        """Set `from`, and return the stop condition unless it only says that there is no cursor."""
        scope = self._scope.with_variables(
            response=self._response_body,
            headers=replace(build_variable("headers"), get_member=_get_header),
            last_record=last_record,
            last_page_size=_RECORD_COUNT,
            page_size=size,
        )
        cursor = scope.translate_field(self._strategy, "cursor_value").remove_fallback()
        condition = scope.translate_condition(self._strategy, "stop_condition") or FALSE
        is_missing = [
            negate(cursor),
            build_operation(cursor, "is", NULL),
            convert_test("none", cursor, []),
            build_operation(cursor, "==", EMPTY_TEXT),
            negate(cursor.is_defined or TRUE),
        ]

        is_text = is_url or (option is not None and option.location is not Location.JSON)
        value = cursor if is_text and not cursor.parts else to_parsed_value(cursor)
        self._settings["from"] = _format_selector(value)
        if is_url:
            self._settings["type"] = "next_url"
        else:
            self._settings["stop_value"] = 0  # Airbyte ends at any false cursor.
        return FALSE if condition.source in {item.source for item in is_missing} else condition

    def _inject_token(self, request: RequestDraft, option: RequestOption | None, *, is_url: bool) -> None:
        if option and self._is_token_native and self._use_location(request, option):
            if self._settings["type"] == "cursor" or option.path != (self._settings["type"],):
                self._settings["param"] = ".".join(option.path)
            return
        if option:
            request.inject_value(option, self._token)
        if not is_url and self._settings["type"] != "cursor":
            self._settings["param"] = None

    def _inject_size(self, request: RequestDraft, option: RequestOption | None, size: Expression) -> None:
        has_native_token = self._settings.get("param", "") is not None and self._settings["type"] != "next_url"
        location = self._settings.get("in", "query" if has_native_token else None)
        is_native = option is not None and location in (None, _IN_BY_LOCATION[option.location])
        if option and is_native and self._use_location(request, option):
            self._settings |= {"size": format_setting(size), "size_param": ".".join(option.path)}
            return
        if option:
            request.inject_value(option, size)
        if size is not NULL and self._strategy.type != "CursorPagination":
            self._settings["size"] = format_setting(size)

    def _use_location(self, request: RequestDraft, option: RequestOption) -> bool:
        """Set `pagination.in` to the location of `option`, and return whether `pagination` can name its field."""
        location = _IN_BY_LOCATION[option.location]
        if location == "body":
            if any("." in key for key in option.path):
                return False
            request.prepare_body(option.location)
        if location != "query":
            self._settings["in"] = location
        return True


def _format_selector(value: Expression) -> Any:
    if value.source == _get_link_attribute(_get_link("next"), "url").source:
        return "link:next"
    if match := _SIMPLE_BODY_PATH_PATTERN.fullmatch(value.source):
        return f"${match[1]}"
    return format_condition(value)


def _get_header(name: Any) -> Expression:
    """Return a header. Under the lower-case name `link`, Airbyte has the parsed `Link` header."""
    if name == "link":
        return replace(_LINK_HEADER, get_member=_get_link)
    return get_field(build_variable("headers"), name)


def _get_link(relation: Any) -> Expression:
    pattern = rf"""(<[^>]*>[^<]*\brel=["']?{re.escape(str(relation))}\b[^<]*)"""
    link = apply_filter(_LINK_HEADER, "regex_search", pattern, value_type=ValueType.UNKNOWN)
    link = replace(link, get_member=lambda name: _get_link_attribute(link, name))
    return _mark_undefined_if_null(link)


def _get_link_attribute(link: Expression, name: Any) -> Expression:
    pattern = "<([^>]*)>" if name == "url" else rf"""; *{re.escape(str(name))}=["']?([^"';,]*)"""
    return _mark_undefined_if_null(apply_filter(link, "regex_search", pattern, value_type=ValueType.UNKNOWN))


def _mark_undefined_if_null(value: Expression) -> Expression:
    is_defined = build_operation(value, "is not", NULL)
    return replace(value, fill_undefined=lambda fallback: apply_default(value, fallback), is_defined=is_defined)
