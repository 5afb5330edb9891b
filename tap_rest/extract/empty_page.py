"""Decides whether a response that has nothing at `records` is an empty page.

It is one only if all of its content is explained. Anything else could be an error message, a job that is still
running, or the records under another path.
"""

import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any
from urllib.parse import unquote

from rest_core.formats.detection import DocumentFormat
from rest_core.helpers.collections import LIST_TYPES, MAPPING_TYPES
from rest_core.helpers.datetimes import parse_timestamp
from rest_core.helpers.field_names import normalize_field_name
from rest_core.helpers.patterns import compile_lazily
from rest_core.helpers.urls import parse_query
from rest_core.response import Response
from tap_rest.extract.detection import KeyPath, is_envelope_field, is_known_xml_format

MAX_SIBLING_PATH_COUNT = 1000

# These patterns match normalized names. A message may be an envelope field, but its name does not explain its value.
_MESSAGE_NAME_PATTERN = compile_lazily(
    r".*(message|status|error|warning|reason)s?|msg|notes?|notice|info(rmation)?|details?|description|state|code|result"
)
# Envelope objects that can contain anything, so each of their fields must be explained.
_OPEN_CONTAINER_NAME_PATTERN = compile_lazily(r"meta(data)?|extensions")
_PROTOCOL_NAME_PATTERN = compile_lazily(
    r"object|typename|jsonrpc|schemas?|context|self|href|ur[il]|.*version|(trace|correlation|scroll)id|"
    r".*(token|cursor|link)|.*complete|done|last|first|empty"
)
_SUCCESS_VALUE_PATTERN = compile_lazily(
    r"(200)?ok|success(ful)?|succeeded|completed?|done|true|false|empty|"
    r"(no|zero)(data|content|results?|records?|items?|rows?|match(es)?)(found)?"
)
_NUMBER_PATTERN = compile_lazily(r"[-+]?\d+(\.\d+)?( ?m?s)?", re.ASCII)
_JSON_STRING_VALUE_PATTERN = compile_lazily(r'":\s*"([^"]*)"')
_MAX_EXPLAINED_TEXT_LENGTH = 64


class EmptyPageRule:
    """Finds unexplained content, given the sibling fields of the records in the stream's earlier responses."""

    def __init__(self) -> None:
        self._sibling_paths: set[KeyPath] = set()

    def observe_page(self, data: Any, records_path: KeyPath) -> None:
        """Store the sibling fields of the records, and of each of their ancestors, in the parsed body `data`."""
        if len(self._sibling_paths) < MAX_SIBLING_PATH_COUNT:
            sibling_paths = _iter_sibling_paths(data, records_path)
            self._sibling_paths.update(islice(sibling_paths, MAX_SIBLING_PATH_COUNT))

    def find_unexplained_path(
        self, response: Response, records_path: KeyPath = (), *, has_null_records: bool = False
    ) -> KeyPath | None:
        """Return the path of the first unexplained value in a response without records, or None if it is an empty page.

        Args:
            response: The response, which may echo the values of its request.
            records_path: The keys from the root to the records, if they are known.
            has_null_records: Whether the response has null, or an empty XML element, in place of the list. Many
                serializers write an empty list that way, so only a message is then unexplained.
        """
        data = response.data
        if response.document.format is DocumentFormat.XML and is_known_xml_format(data):
            return None
        request_values = _get_request_values(response)
        for path, value in self._iter_content(data, (), records_path):
            if _is_explained_value(value, request_values):
                continue
            if not has_null_records or _is_message(path, value):
                return path
        return None

    def _iter_content(self, value: Any, path: KeyPath, records_path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
        """Yield the path and the value of each field that its name does not explain. Objects are searched."""
        if len(path) < len(records_path) and path == records_path[: len(path)]:
            value = _unwrap_single_item(value)
        if not isinstance(value, dict):
            yield path, value
            return
        for key, item in value.items():
            item_path = (*path, key)
            if item_path not in self._sibling_paths and not _is_metadata_field(key, item):
                yield from self._iter_content(item, item_path, records_path)


def _iter_sibling_paths(data: Any, records_path: KeyPath) -> Iterator[KeyPath]:
    container = data
    for depth, next_key in enumerate(records_path):
        container = _unwrap_single_item(container)
        if not isinstance(container, dict):
            return
        yield from ((*records_path[:depth], key) for key in container if key != next_key)
        container = container.get(next_key)


def _unwrap_single_item(value: Any) -> Any:
    """Return the object in a list that only wraps it, as `reports` does in `$.reports[0].rows`, or else `value`."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        return value[0]
    return value


def _get_request_values(response: Response) -> set[str]:
    """Return the path segments, the query parameter values and the JSON string values of the request."""
    path_segments = response.url.partition("?")[0].split("/")
    request_values = {*map(unquote, path_segments), *(value for _, value in parse_query(response.url))}
    request_body = response.request.body if response.request else None
    if isinstance(request_body, bytes):
        request_values.update(_JSON_STRING_VALUE_PATTERN.findall(request_body.decode(errors="replace")))
    return request_values


def _is_metadata_field(key: str, value: Any) -> bool:
    """Return whether a field only describes the response, as a count, a link, a cursor or a version does."""
    name = normalize_field_name(key)
    if _MESSAGE_NAME_PATTERN.fullmatch(name) or _OPEN_CONTAINER_NAME_PATTERN.fullmatch(name):
        return False
    if is_envelope_field(key, value):
        return True
    if isinstance(value, LIST_TYPES):
        return name == "schemas"  # SCIM lists the schemas of every response.
    return not isinstance(value, MAPPING_TYPES) and _PROTOCOL_NAME_PATTERN.fullmatch(name) is not None


def _is_explained_value(value: Any, request_values: Collection[str]) -> bool:
    """Return whether `value` is empty, a number, a timestamp, a success status or an echo of the request."""
    if isinstance(value, (bool, *LIST_TYPES, *MAPPING_TYPES)):
        return not value
    if not isinstance(value, str):
        return True
    text = value.strip()
    if not text or text in request_values or _NUMBER_PATTERN.fullmatch(text):
        return True
    if len(text) > _MAX_EXPLAINED_TEXT_LENGTH:
        return False
    return _SUCCESS_VALUE_PATTERN.fullmatch(normalize_field_name(text)) is not None or _is_timestamp(text)


def _is_timestamp(text: str) -> bool:
    try:
        parse_timestamp(text)
    except ValueError:
        return False
    return True


def _is_message(path: KeyPath, value: Any) -> bool:
    """Return whether a field has several words, or is named like a message or a status."""
    if isinstance(value, str) and " " in value.strip():
        return True
    return bool(path) and _MESSAGE_NAME_PATTERN.fullmatch(normalize_field_name(path[-1])) is not None
