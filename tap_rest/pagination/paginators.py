"""The built-in paginators. Each reads the next token from a response and adds it to the next request."""

from abc import abstractmethod
from typing import Any, NamedTuple, cast, override
lazy from difflib import get_close_matches

import requests
from singer_sdk.pagination import BaseAPIPaginator

from rest_core.errors import RestError
from rest_core.helpers.json import Record
from rest_core.helpers.urls import append_params, get_missing_params, resolve_url
from rest_core.http.request import Request
from rest_core.response import Response
from rest_core.selectors import compile_selector
from rest_core.selectors.base import TemplateSelector
from rest_core.templates.template import get_referenced_fields
from tap_rest.config.pagination import (
    CursorPaginationConfig,
    NextUrlPaginationConfig,
    OffsetPaginationConfig,
    PageNumberPaginationConfig,
)
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.page import Page
from tap_rest.pagination.detection import (
    find_next_url,
    find_pagination_fields,
    find_pagination_hint,
    parse_non_negative_integer,
)
from tap_rest.pagination.evidence import find_envelope_fields
from tap_rest.pagination.fields import PaginationField
from tap_rest.pagination.offsets import parse_link_position
lazy from tap_rest.pagination.suggestion import suggest_pagination

# The tap always passes its own `Response`. The union keeps the overrides compatible with the SDK's signatures.
type PageResponse = Response | requests.Response


def get_page(response: PageResponse) -> Page:
    """Return the page that `Response.with_page` attached to `response`."""
    page: Page = cast(Response, response).page
    return page


class PagePosition(NamedTuple):
    """The position of a page in its query.

    Attributes:
        token: The cursor, URL, page number or offset that requests the page.
        page_count: The number of pages before it.
        record_count: The number of records received before it.
    """

    token: Any = None
    page_count: int = 0
    record_count: int = 0


class Paginator(BaseAPIPaginator[Any]):
    """The base of the tap's paginators. Used directly, it reads a single page (`pagination.type: none`).

    Attributes:
        is_predictable: Whether the tokens are page numbers or offsets. Such pages
            can be prefetched, and a concurrent update can shift records between them.
        allows_larger_total: Whether a reported total may exceed the records of a complete query.
        param: The request parameter that contains the token, if there is one.
    """

    is_predictable = False
    allows_larger_total = False

    def __init__(self, stream: StreamConfig, start_value: Any = None) -> None:
        super().__init__(start_value)
        self.config = stream.pagination
        # Only some pagination types have `param`, and `getattr` is slow for a missing pydantic field.
        self.param: str | None = vars(self.config).get("param")
        self._primary_keys = stream.primary_keys

    @override
    def get_next(self, response: PageResponse) -> Any:
        """Return the token of the next page, or None after the last page."""
        return None

    @override
    def advance(self, response: PageResponse, *, expects_more: bool = False) -> None:
        """Move to the next token, or set `finished` if there is none.

        Unlike the base method, this accepts a token of 0 and a repeated token. `PaginationController` detects loops.

        Args:
            response: The response to the current token, with its `page`.
            expects_more: Whether `has_more` or a total indicates more pages, so that an empty page is not the last.
        """
        token = self.get_next(response)
        if token is None and expects_more:
            token = self.get_token_after_empty_page()
        self._page_count += 1
        if token is None:
            self._finished = True
        else:
            self._value = token

    def get_token_after_empty_page(self) -> Any:
        """Return the token to use when `get_next` finds none but the API reports more pages."""
        return None

    def filter_page(self, page: Page) -> Page:
        """Return `page` with only the records to emit. A subclass can drop the records of a probe request."""
        return page

    def accepts_token(self, token: Any) -> bool:
        """Return whether a token from state has the type that this paginator uses."""
        return True

    def resume_from(self, token: Any) -> None:
        """Start at a token from state, or at a detected first page number, instead of the start value."""
        self._value = token
        self._page_count += 1

    def build_page_variables(self, position: PagePosition) -> Record:
        """Build the template variable `page` for the page at `position`."""
        return {
            "number": position.page_count + 1,
            "offset": position.record_count,
            "cursor": position.token,
            "size": self.config.size,
        }

    def build_request(self, first_request: Request, position: PagePosition) -> Request:
        """Build the request for the page at `position`.

        Args:
            first_request: The query's request without pagination parameters. It is not modified.
            position: The current position, or a predicted one.
        """
        config = self.config
        request = Request(
            first_request.endpoint,
            {**first_request.template_context, "page": self.build_page_variables(position)},
            get_response_context=first_request.get_response_context,
        )

        pagination_params = {}
        if self.param and position.token is not None:
            pagination_params[self.param] = position.token
        if config.size_param and config.size is not None:
            pagination_params[config.size_param] = config.size

        match config.in_:
            case "query":
                request.params = pagination_params
            case "header":
                request.headers = pagination_params
            case "body":
                request.body_fields = pagination_params
        return request

    def add_page_size(self, url: str) -> str:
        """Return a next-page URL with the configured page size, unless it already has that parameter."""
        config = self.config
        if not config.size_param or config.in_ != "query":
            return url
        missing_params = get_missing_params(url, {config.size_param: config.size})
        return append_params(url, missing_params) if missing_params else url

    def select_token(self, selector_source: str, page: Page) -> Any:
        """Return the last match of a selector in `page`, or None if it is missing, null, empty or false.

        Raises:
            RestError: The selector matches nothing on the first page, and is probably wrong.
        """
        selector = compile_selector(selector_source)
        root_variables = selector.template.root_variables if isinstance(selector, TemplateSelector) else frozenset()
        uses_last_record = "last" in root_variables
        if uses_last_record and page.last_record is None and root_variables.isdisjoint(("body", "headers")):
            return None  # A template such as `{{ last.id + 1 }}` has no value on an empty page.

        matches = selector.find_matches(page.response, page.template_context)
        if matches:
            token = matches[-1]
            if token is False or token in ("", [], {}):
                return None
            return token

        if self.count == 0:
            fields = find_pagination_fields(page, self._primary_keys)
            self.raise_if_more_pages(page, fields, f"`{selector_source}` matches nothing")
            if uses_last_record:
                _raise_if_field_misspelled(selector_source, page)
        return None

    def raise_if_more_pages(self, page: Page, fields: list[PaginationField], problem: str) -> None:
        """Fail if a query would end at its first page although that page indicates more pages.

        Args:
            page: A page in which no next token was found.
            fields: The pagination fields of `page`.
            problem: Why no token was found, as a clause of the error message.
        """
        if self.count > 0 or self.config.max_pages == 1:
            return
        hint = find_pagination_hint(page, fields)
        if hint:
            raise RestError(
                f"Incomplete pagination: {page.response} and `{hint.selector}` indicates more pages, but {problem}. "
                "Check this suggestion against the API's documentation and add it to the stream:\n"
                f"  pagination: {suggest_pagination(page, fields, hint, self.config)}\n"
                "To sync only the first page, set `pagination: none`."
            )


class CursorPaginator(Paginator):
    """Sends the cursor that `pagination.from` selects from the previous response."""

    config: CursorPaginationConfig

    @override
    def get_next(self, response: PageResponse) -> Any:
        return self.select_token(self.config.from_, get_page(response))


class NextUrlPaginator(Paginator):
    """Follows the URL of the next page, for the pagination types `auto`, `link` and `next_url`."""

    @override
    def get_next(self, response: PageResponse) -> str | None:
        page = get_page(response)
        if self.config.type == "auto":
            url = self._detect_next_url(page)
        elif isinstance(self.config, NextUrlPaginationConfig):
            url = self.select_token(self.config.from_, page)
        else:
            url = self.select_token("link:next", page)

        if url is None:
            return None
        if not isinstance(url, str):
            raise RestError(
                f"Invalid next page URL: {page.response}, but `pagination.from` selects a value of type "
                f"{type(url).__name__} instead of a URL."
            )
        return resolve_url(page.response.url, url)

    @override
    def accepts_token(self, token: Any) -> bool:
        return isinstance(token, str)

    @override
    def build_request(self, first_request: Request, position: PagePosition) -> Request:
        request = super().build_request(first_request, position)
        if position.token:
            request.url_override = self.add_page_size(position.token)
            request.keeps_params = isinstance(self.config, NextUrlPaginationConfig) and self.config.keep_params
        return request

    def _detect_next_url(self, page: Page) -> str | None:
        """Return the URL in the `Link` header, or else in a field with a conventional name."""
        if url := page.response.get_link("next"):
            return url
        fields = find_pagination_fields(page, self._primary_keys)
        url = find_next_url(fields)
        if not url:
            self.raise_if_more_pages(page, fields, "the response has no link to the next page")
        return url


class NumericPaginator(Paginator):
    """The base of page number and offset pagination, which continue after a short page and end at an empty one."""

    is_predictable = True

    def __init__(self, stream: StreamConfig) -> None:
        assert isinstance(stream.pagination, (PageNumberPaginationConfig, OffsetPaginationConfig))
        super().__init__(stream, stream.pagination.start)
        if self.param in stream.params and get_referenced_fields("page", stream.params[self.param]):
            self.param = None  # A template in the stream's `params` already sets this parameter.

    @abstractmethod
    def compute_next_token(self, token: int, record_count: int) -> int:
        """Return the token after `token`, whose page has `record_count` records."""

    @override
    def get_next(self, response: PageResponse) -> int | None:
        record_count = get_page(response).record_count
        if not record_count:
            return None
        return self.compute_next_token(self.current_value, record_count)

    @override
    def accepts_token(self, token: Any) -> bool:
        return type(token) is int


class PageNumberPaginator(NumericPaginator):
    """Increments a page number."""

    @override
    def compute_next_token(self, token: int, record_count: int) -> int:
        return token + 1

    @override
    def get_token_after_empty_page(self) -> int:
        return self.compute_next_token(self.current_value, 0)

    @override
    def build_page_variables(self, position: PagePosition) -> Record:
        return super().build_page_variables(position) | {"number": position.token}


class OffsetPaginator(NumericPaginator):
    """Increases an offset by the number of records received, which may be less than `pagination.size`.

    If a short page links to a larger offset, the API removed records after applying the limit, so that offset is used.
    """

    _linked_offset = 0

    @override
    def get_next(self, response: PageResponse) -> int | None:
        page = get_page(response)
        if page.record_count != self.config.size:
            self._linked_offset = self._find_linked_offset(page)
        offset = super().get_next(response)
        return None if offset is None else max(offset, self._linked_offset)

    @override
    def compute_next_token(self, token: int, record_count: int) -> int:
        return token + record_count

    @override
    def get_token_after_empty_page(self) -> int | None:
        """Skip `pagination.size` records. Without that setting, only a link can give the next offset."""
        if self._linked_offset > self.current_value:
            return self._linked_offset
        if not self.config.size:
            return None
        return self.compute_next_token(self.current_value, self.config.size)

    @override
    def build_page_variables(self, position: PagePosition) -> Record:
        return super().build_page_variables(position) | {"offset": position.token}

    def _find_linked_offset(self, page: Page) -> int:
        fields = find_envelope_fields(page, self._primary_keys)
        if url := page.response.get_link("next") or find_next_url(fields):
            return parse_link_position(url).offset or 0
        next_offset = next((field.value for field in fields if field.name == "nextoffset"), None)
        return parse_non_negative_integer(next_offset) or 0


def _raise_if_field_misspelled(selector_source: str, page: Page) -> None:
    """Fail on a likely typo in `last.<field>`, whose null value would otherwise end pagination silently."""
    last_record = page.last_record if isinstance(page.last_record, dict) else {}
    for name in get_referenced_fields("last", selector_source) - last_record.keys():
        similar_names = get_close_matches(name, last_record, n=1, cutoff=0.8)
        if similar_names:
            raise RestError(
                f"Missing next page token: {page.response}, but `{selector_source}` matches nothing; "
                f"did you mean `last.{similar_names[0]}`?"
            )
