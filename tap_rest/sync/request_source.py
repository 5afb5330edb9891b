"""The request that a query sends: a stream's own, or the one that `recursive` sends below the top level."""

from collections.abc import Callable
from typing import NamedTuple

from rest_core.config.connection import ConnectionConfig
from rest_core.config.loader import apply_defaults
from rest_core.http.request import Endpoint
from tap_rest.config.stream import StreamConfig
from tap_rest.pagination.paginators import Paginator
from tap_rest.sync.components import ResolvedStream


class RequestSource(NamedTuple):
    """The endpoint of a query's first page, and the function that creates its paginator."""

    endpoint: Endpoint
    create_paginator: Callable[[], Paginator]


def create_recursive_request(config: ConnectionConfig, stream: ResolvedStream) -> RequestSource | None:
    """Compile the request in `recursive`, or return None if `stream` does not have that setting."""
    if not stream.config.recursive:
        return None
    request_config = _apply_recursive_overrides(stream.config)
    endpoint = Endpoint(config, request_config, request_config.name, idempotent=True)
    return RequestSource(endpoint, stream.components.create_paginator_factory(config, request_config))


def _apply_recursive_overrides(stream: StreamConfig) -> StreamConfig:
    """Merge `params` and `headers`, put the `on_reply` rules of `recursive` first, and replace the other settings."""
    recursive = stream.recursive
    assert recursive
    overrides = {name: getattr(recursive, name) for name in recursive.request_overrides}
    settings = apply_defaults({"params": stream.params, "headers": stream.headers, "first_delay": 0}, overrides)
    return stream.model_copy(update=settings | {"on_reply": [*recursive.on_reply, *stream.on_reply]})
