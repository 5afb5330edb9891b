"""Converts requests, responses and values to masked text and trees of a bounded size."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
from requests import PreparedRequest

from rest_builder.worker.messages import ExchangeView, TreeNode
from rest_builder.worker.response_paths import WHOLE_BODY, is_dropped
from rest_core.console.logging import pluralize, sanitize_text
from rest_core.errors import RestError
from rest_core.formats.detection import DocumentFormat
from rest_core.helpers.collections import LIST_TYPES, MAPPING_TYPES
from rest_core.helpers.json import decode_record, dumps
from rest_core.helpers.masking import format_masked_headers, mask_headers
from rest_core.helpers.text import to_text
from rest_core.helpers.urls import parse_query
from rest_core.response import Response
from rest_core.selectors.removal import RemovalPath

MAX_VALUE_LENGTH = 200
MAX_TEXT_LENGTH = 20_000
MAX_TREE_NODES = 2000
MAX_TREE_DEPTH = 16
MAX_LIST_ITEMS = 5
MAX_OBJECT_FIELDS = 300
HIDDEN_BODY_TEXT = "(hidden because of `drop_columns`)"

# Text is masked before it is truncated, with this much more, so that the cut cannot leave part of a secret.
_MASKING_MARGIN = 16 * 1024
_MAX_REQUEST_LINES = 200
_BINARY_BODY_TEXT = "(binary content)"
_TRANSPORT_HEADERS = frozenset({"user-agent", "accept-encoding", "content-length", "connection", "host"})


def format_value(value: Any, max_length: int = MAX_VALUE_LENGTH) -> str:
    """Return the start of the masked text of `value`."""
    full_text = to_text(value)
    read_length = max_length + _MASKING_MARGIN
    text = sanitize_text(full_text[:read_length])
    if len(full_text) > read_length:
        text = text[:-_MASKING_MARGIN] + "…"
    return text if len(text) <= max_length else f"{text[:max_length]}…"


def format_body(content: bytes) -> str:
    """Return the start of a body as text. JSON is indented."""
    if b"\0" in content:
        return _BINARY_BODY_TEXT
    with suppress(msgspec.DecodeError, RecursionError):
        content = msgspec.json.format(content)
    return format_value(content.decode(errors="replace"), MAX_TEXT_LENGTH)


def format_json(value: Any) -> str:
    """Return the start of `value` as indented JSON."""
    return format_body(dumps(value))


def format_request_lines(request: PreparedRequest) -> list[str]:
    """Return one line for each part of `request`, so that two requests can be compared by line."""
    url = format_value(request.url, MAX_TEXT_LENGTH)
    headers = {name: value for name, value in request.headers.items() if name.lower() not in _TRANSPORT_HEADERS}
    lines = [f"{request.method} {url.partition('?')[0]}"]
    lines += [f"  {name} = {value}" for name, value in parse_query(url)]
    lines += format_masked_headers({name: to_text(value) for name, value in headers.items()})
    if isinstance(request.body, bytes):
        lines += format_body(request.body).splitlines()
    return [format_value(line) for line in lines[:_MAX_REQUEST_LINES]]


def build_exchange_view(response: Response) -> ExchangeView:
    """Describe `response` and its request."""
    return ExchangeView(
        request_url=format_value(f"{response.method} {response.url}"),
        request_lines=format_request_lines(response.request),
        status_code=response.status_code,
        body_size=response.body.size,
        body_text=format_body(response.body.read(4 * (MAX_TEXT_LENGTH + _MASKING_MARGIN))),
    )


def build_response_nodes(response: Response, dropped_paths: Collection[RemovalPath]) -> list[TreeNode]:
    """Return a tree for the parsed body, without the fields at `dropped_paths`, and one for the headers."""
    body_node = _build_body_node(response, dropped_paths)
    header_nodes = [
        TreeNode(label=format_value(name), text=format_value(value), kind="header", path=(format_value(name),))
        for name, value in islice(mask_headers(response.headers).items(), MAX_OBJECT_FIELDS)
    ]
    return [body_node, TreeNode(label="headers", text=str(len(header_nodes)), children=header_nodes)]


def _build_body_node(response: Response, dropped_paths: Collection[RemovalPath]) -> TreeNode:
    if WHOLE_BODY in dropped_paths:
        return TreeNode(label="body", text=HIDDEN_BODY_TEXT)
    try:
        if response.document.format is DocumentFormat.BINARY:
            return TreeNode(label="body", text=_BINARY_BODY_TEXT)
        return TreeBuilder(dropped_paths).build_node("body", response.data, ())
    except RestError as error:
        return TreeNode(label="body", text=format_value(str(error)))


class TreeBuilder:
    """Builds a tree of about `MAX_TREE_NODES` nodes, without reading all of a lazy list."""

    def __init__(self, dropped_paths: Collection[RemovalPath]) -> None:
        self._dropped_paths = dropped_paths
        self._node_count = 0

    def build_node(self, label: str, value: Any, path: tuple[str | int, ...]) -> TreeNode:
        """Return the node of `value`, which is at `path` in the body."""
        self._node_count += 1
        value = decode_record(value)
        node = TreeNode(label=format_value(label), path=path)
        if isinstance(value, MAPPING_TYPES):
            node.kind = "object"
            node.text = "{…}" if value else "{}"
            node.children = self._build_children(iter(value.items()), path, MAX_OBJECT_FIELDS)
        elif isinstance(value, LIST_TYPES):
            node.kind = "list"
            node.text = f"[{pluralize(len(value), 'item')}]" if isinstance(value, list) else "[…]"
            node.children = self._build_children(enumerate(value), path, MAX_LIST_ITEMS)
        else:
            node.kind = "scalar"
            node.text = "null" if value is None else format_value(value)
        return node

    def _build_children(
        self, items: Iterator[tuple[Any, Any]], path: tuple[str | int, ...], max_count: int
    ) -> list[TreeNode]:
        children: list[TreeNode] = []
        for key, value in items:
            if is_dropped((*path, key), self._dropped_paths):
                continue
            # The envelope is always shown in full, because its last fields often lead to the next page.
            is_tree_full = self._node_count >= MAX_TREE_NODES and bool(path)
            if len(children) == max_count or is_tree_full or len(path) >= MAX_TREE_DEPTH:
                children.append(TreeNode(label="…", text="more not shown"))
                break
            step = key if isinstance(key, int) else format_value(key)
            children.append(self.build_node(str(key), value, (*path, step)))
        return children
