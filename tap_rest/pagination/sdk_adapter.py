"""Runs a user's Singer SDK paginator, for `pagination.type: class`."""

from typing import Any, override
from urllib.parse import ParseResult

import requests
from singer_sdk.pagination import BaseAPIPaginator, OffsetPaginator, PageNumberPaginator

from rest_core.errors import ConfigError, RestError
from rest_core.helpers.urls import is_absolute_url, resolve_url
from rest_core.http.request import Request
from rest_core.response import Response
from tap_rest.config.pagination import ClassPaginationConfig
from tap_rest.config.stream import StreamConfig
from tap_rest.pagination.paginators import PagePosition, PageResponse, Paginator, get_page
lazy from rest_core.helpers.import_utils import import_class


class SDKPaginatorAdapter(Paginator):
    """Adapts the class that `pagination.path` names to the tap's `Paginator` interface.

    The user's code can raise any exception. Its traceback is dropped, because
    it may contain credentials from `pagination.options` or from the response.
    """

    def __init__(self, stream: StreamConfig) -> None:
        """Import the class and instantiate it with `pagination.options`.

        Raises:
            ConfigError: The class cannot be imported or instantiated.
        """
        assert isinstance(stream.pagination, ClassPaginationConfig)
        paginator_class = import_class(stream.pagination.path, f"the `pagination.path` of `{stream.name}`")
        try:
            self._delegate: BaseAPIPaginator[Any] = paginator_class(**stream.pagination.options)
            super().__init__(stream, self._delegate.current_value)
        except Exception as error:
            raise ConfigError(
                f"Cannot instantiate the paginator of `{stream.name}` with its `pagination.options`: {error!r}"
            ) from None

    @override
    def get_next(self, response: PageResponse) -> Any:
        page = get_page(response)
        try:
            token = self._advance_delegate(_to_requests_response(page.response), is_empty=not page.record_count)
        except Exception as error:
            raise RestError(f"Paginator error: {page.response}, but the paginator class raised {error!r}") from None

        if isinstance(token, ParseResult):
            return resolve_url(page.response.url, token.geturl())
        if token == "":
            return None
        return token

    @override
    def build_request(self, first_request: Request, position: PagePosition) -> Request:
        """Without `pagination.param`, send a dict token as query parameters, and request a URL token."""
        request = super().build_request(first_request, position)
        if self.param is not None:
            return request

        token = position.token
        if isinstance(token, dict):
            request.params = {**request.params, **token}
        elif isinstance(token, str) and is_absolute_url(token):
            request.url_override = self.add_page_size(token)
        return request

    def _advance_delegate(self, response: requests.Response, *, is_empty: bool) -> Any:
        """Return the next token of the user's paginator, or None if it has finished."""
        delegate = self._delegate
        if self.count:
            delegate._value = self.current_value  # The token may come from state, or be a resolved URL.

        is_numeric = isinstance(delegate, (PageNumberPaginator, OffsetPaginator)) or type(delegate.current_value) is int
        if is_empty and is_numeric and not delegate.continue_if_empty(response):
            return None

        overrides_advance = type(delegate).advance is not BaseAPIPaginator.advance
        if overrides_advance:
            delegate.advance(response)
            return None if delegate.finished else delegate.current_value

        # The SDK's own `advance` rejects a token of 0 and a repeated token, so perform its steps here.
        delegate._page_count += 1
        if not delegate.has_more(response):
            return None
        return delegate.get_next(response)


def _to_requests_response(response: Response) -> requests.Response:
    converted = requests.Response()
    converted.status_code = response.status_code
    converted.url = response.url
    converted.request = response.request
    converted.headers.update(response.headers)
    converted.raw = response.body.open()
    return converted
