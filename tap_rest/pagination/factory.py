"""Creates the paginator for a stream's `pagination` setting."""

from collections.abc import Callable
from functools import partial

from rest_core.config.connection import ConnectionConfig
from rest_core.config.loader import apply_defaults
from rest_core.http.request import Endpoint
from tap_rest.config.pagination import CustomPaginationConfig
from tap_rest.config.stream import StreamConfig
from tap_rest.pagination.paginators import (
    CursorPaginator,
    NextUrlPaginator,
    OffsetPaginator,
    PageNumberPaginator,
    Paginator,
)
from tap_rest.pagination.sdk_adapter import SDKPaginatorAdapter
lazy from tap_rest.pagination.custom_paginator import CustomPaginator

_PAGINATOR_CLASSES_BY_TYPE: dict[str, Callable[[StreamConfig], Paginator]] = {
    "none": Paginator,
    "auto": NextUrlPaginator,
    "link": NextUrlPaginator,
    "next_url": NextUrlPaginator,
    "cursor": CursorPaginator,
    "page": PageNumberPaginator,
    "offset": OffsetPaginator,
    "class": SDKPaginatorAdapter,
}
_OVERRIDABLE_REQUEST_SETTINGS = frozenset({"path", "method", "params", "headers", "body"})


def create_paginator_factory(config: ConnectionConfig, stream: StreamConfig) -> Callable[[], Paginator]:
    """Create a function that returns a new paginator. Paginators are stateful, so each query needs its own."""
    pagination = stream.pagination
    if not isinstance(pagination, CustomPaginationConfig):
        return partial(_PAGINATOR_CLASSES_BY_TYPE[pagination.type], stream)

    next_page_config = _build_next_page_config(stream, pagination)
    next_page_endpoint = Endpoint(config, next_page_config, stream.name, idempotent=True)
    return partial(CustomPaginator, stream, next_page_endpoint)


def validate_paginator_class(stream: StreamConfig) -> None:
    """Instantiate the paginator of `pagination.type: class`, so that an error is reported before any request.

    Raises:
        ConfigError: The class cannot be imported or instantiated.
    """
    if stream.pagination.type == "class":
        SDKPaginatorAdapter(stream)


def _build_next_page_config(stream: StreamConfig, pagination: CustomPaginationConfig) -> StreamConfig:
    """Return the stream's settings with the overrides that `custom` pagination applies after the first page."""
    overridden_names = pagination.model_fields_set & _OVERRIDABLE_REQUEST_SETTINGS
    overrides = {name: getattr(pagination, name) for name in overridden_names}
    request_settings = apply_defaults({"params": stream.params, "headers": stream.headers}, overrides)
    return stream.model_copy(update=request_settings | {"first_delay": 0})
