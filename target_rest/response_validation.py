"""Detection of errors in the body of a write response that the HTTP client accepted.

The envelope is searched down to `_MAX_DEPTH`. A resource or an item is searched only at its top level and in wrappers
such as `body`, because its other nested objects are data.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from http import HTTPStatus
from itertools import repeat
from typing import Any, NamedTuple

from rest_core.errors import FormatError
from rest_core.formats.detection import DocumentFormat
from rest_core.helpers.collections import LIST_TYPES, MAPPING_TYPES
from rest_core.helpers.field_names import normalize_field_name
from rest_core.helpers.patterns import compile_lazily
from rest_core.http.error_indicators import (
    ErrorFields,
    IndicatorKind,
    find_error_fields,
    get_indicator_kind,
    get_top_level_value,
    is_resource_state,
)
from rest_core.http.errors import RequestError, build_body_error, build_request_error, mark_if_fatal, raise_if_html
from rest_core.http.fatal_errors import FatalIndicator, find_fatal_indicator, find_item_fatal_indicator
from rest_core.http.retry_policy import is_already_deleted
from rest_core.response import Response
from target_rest.echo_detection import EchoDetector
from target_rest.write_request import WriteRequest

# How many levels of objects and lists below the body, or below an item, are searched.
_MAX_DEPTH = 5
# Items with more distinct field names than this are checked one at a time.
_MAX_COLUMN_COUNT = 500
# How much of an unstructured or malformed body is inspected.
_BODY_PREFIX_BYTES = 512
# Bound once, because these are used for every response.
_MULTI_STATUS = HTTPStatus.MULTI_STATUS
_CONTAINER_TYPES = (*MAPPING_TYPES, *LIST_TYPES)
_SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})
_STRUCTURED_FORMATS = (DocumentFormat.JSON, DocumentFormat.JSONL, DocumentFormat.XML)

# Normalized names of the fields that wrap the outcome of a request, and of those that describe earlier events.
_WRAPPER_NAME_PATTERN = compile_lazily(
    r"body|meta|status|summary|outcome|(?!last|latest|previous).*(?:result|response)s?"
)
_HISTORY_NAME_PATTERN = compile_lazily(r"(?:last|latest|recent|previous).*|.*history")
_ERROR_TEXT_PATTERN = compile_lazily(
    r"\W*(?:err|error|fail|failed|failure|invalid)\b(?!\W*(?:0|none)\b)", re.IGNORECASE
)

_PARTIAL_FAILURE_HINT = (
    "Some records of the batch may have failed. "
    "Set `batch.results` or `batch.failures` to select the per-item results from the response"
)


class BodyError(NamedTuple):
    """An object in a response body that has error indicators.

    Attributes:
        data: The object.
        error_fields: Its error indicators that do not echo the request.
        is_item: Whether the object is in a list, where it describes one item and not the whole request.
    """

    data: Any
    error_fields: ErrorFields
    is_item: bool


class BodyErrorFinder:
    """Searches the response to one request for error indicators that are not echoes."""

    def __init__(self, write: WriteRequest) -> None:
        self._record_count = len(write.records)
        self._is_batch = write.route.batch_config is not None
        self._echo_detector = EchoDetector(write)

    def iter_body_errors(self, response: Response) -> Iterator[BodyError]:
        """Yield the errors in the whole body, the top-level one first.

        Raises:
            RequestError: If the body is an HTML page.
            FormatError: If the body is malformed JSON or XML.
        """
        data = parse_body(response)
        index = 0 if self._record_count == 1 else None
        if isinstance(data, str):
            if _ERROR_TEXT_PATTERN.match(data) or find_fatal_indicator(response):
                yield BodyError(data, {}, is_item=False)
        elif self._is_batch or response.status_code == _MULTI_STATUS:
            yield from self._iter_batch_errors(data, index, depth=0)
        else:
            yield from self._iter_record_errors(data, depth=0, is_related=False)

    def find_item_error(self, item: Any, index: int | None, depth: int = 0, outer_item: Any = None) -> BodyError | None:
        """Return the first error in the result of one item.

        Args:
            item: The result, or a wrapped value in it.
            index: The index of its record, if it is known.
            depth: The number of wrappers that enclose `item`.
            outer_item: The object that contains `item`, if `depth` is not 0.
        """
        if isinstance(item, list) and depth and len(item) == 1:
            (item,) = item
        if not isinstance(item, dict):
            return None
        if error_fields := find_error_fields(item, is_write=True):
            error_fields = self._echo_detector.exclude_echoes(
                error_fields, item, index, is_nested=depth > 0, item_result=outer_item
            )
            if error_fields:
                return BodyError(item, error_fields, is_item=True)
        if depth >= _MAX_DEPTH:
            return None

        # An object with a single key is a wrapper whatever its name, such as `{"index": {...}}`.
        for name in item if len(item) == 1 else filter(_is_wrapper_name, item):
            child = item[name]
            if isinstance(child, (dict, list)) and (error := self.find_item_error(child, index, depth + 1, item)):
                return error
        return None

    def _iter_batch_errors(self, data: Any, index: int | None, depth: int) -> Iterator[BodyError]:
        """Search the envelope of a batch response, in which any list or object may hold the items."""
        if isinstance(data, LIST_TYPES):
            if not may_have_item_errors(data):
                return
            is_aligned = len(data) == self._record_count
            for position, item in enumerate(data):
                if error := self.find_item_error(item, position if is_aligned else index):
                    yield error
        elif isinstance(data, MAPPING_TYPES):
            yield from self._iter_own_errors(data, find_error_fields(data, is_write=True), index, depth)
            if depth < _MAX_DEPTH:
                for _, child in _iter_current_children(data.items()):
                    yield from self._iter_batch_errors(child, index, depth + 1)

    def _iter_record_errors(self, data: Any, depth: int, *, is_related: bool) -> Iterator[BodyError]:
        """Search the response to a single record.

        Args:
            data: The body, or a value in it.
            depth: The number of objects and lists that enclose `data`.
            is_related: Whether `data` may be another resource, whose status is not the outcome of this write.
        """
        if depth > _MAX_DEPTH:
            return
        if isinstance(data, LIST_TYPES):
            is_related = len(data) > 1
            for item in data:
                yield from self._iter_record_errors(item, depth + 1, is_related=is_related)
            return
        if not isinstance(data, dict):
            return

        if error_fields := find_error_fields(data, is_write=True):
            if is_related and self._echo_detector.is_resource(data):
                error_fields = _exclude_statuses(error_fields)
            yield from self._iter_own_errors(data, error_fields, 0, depth)

        if _SCALAR_TYPES.issuperset(map(type, data.values())):
            return
        is_resource = self._echo_detector.is_resource(data)
        for name, child in _iter_current_children(data.items()):
            is_wrapper = _is_wrapper_name(name) or name == "data"
            if is_wrapper or not is_resource:
                yield from self._iter_record_errors(child, depth + 1, is_related=not is_wrapper)

    def _iter_own_errors(
        self, data: Any, error_fields: ErrorFields, index: int | None, depth: int
    ) -> Iterator[BodyError]:
        if error_fields:
            error_fields = self._echo_detector.exclude_echoes(error_fields, data, index, is_nested=depth > 0)
        if error_fields:
            yield BodyError(data, error_fields, is_item=False)


def validate_write_response(write: WriteRequest, response: Response) -> None:
    """Check the response to a request whose route has neither `batch.results` nor `batch.failures`.

    Raises:
        RequestError: With an unknown outcome, if the response shows that any of the records may have failed.
    """
    if response.rule_action or is_already_deleted(response):
        return
    is_batch = write.route.batch_config is not None
    error: RequestError | None = None
    for body_error in BodyErrorFinder(write).iter_body_errors(response):
        if error is None and is_batch:
            error = build_request_error(response, _PARTIAL_FAILURE_HINT, outcome="unknown")
        elif error is None:
            error = build_body_error(response, body_error.error_fields, "unknown")
        if error.is_fatal or mark_if_fatal(error, _find_fatal_indicator(response, body_error)).is_fatal:
            break
    if error:
        raise error
    if is_batch and response.status_code == _MULTI_STATUS:
        raise build_request_error(response, _PARTIAL_FAILURE_HINT, outcome="unknown")


def may_have_item_errors(items: Sequence[Any], depth: int = 0) -> bool:
    """Return False if `BodyErrorFinder.find_item_error` would find no error in any of `items`.

    This checks the distinct values of one field at a time, which avoids a Python call for each item.
    """
    if not isinstance(items, list) or depth > _MAX_DEPTH or not {dict}.issuperset(map(type, items)):
        return True
    names = set[str]().union(*items)
    if len(names) > _MAX_COLUMN_COUNT:
        return True
    has_single_key_item = 1 in map(len, items)
    for name in names:
        if get_indicator_kind(name) or has_single_key_item or _is_wrapper_name(name):
            values = list(map(dict.get, items, repeat(name)))
            if _may_have_column_errors(name, values, depth):
                return True
    return False


def find_envelope_fatal_indicator(response: Response) -> FatalIndicator | None:
    """Return the quota or credential error that the top level of a batch response reports, if any."""
    if not find_error_fields(response.data_or_text):
        return None
    return find_fatal_indicator(response)


def parse_body(response: Response) -> Any:
    """Return the top-level value of a structured body, or else the start of the body as text.

    Raises:
        RequestError: If the body is an HTML page.
        FormatError: If the body is malformed JSON or XML.
    """
    raise_if_html(response, "unknown")
    if not response.body.size:
        return None
    try:
        if response.document.format in _STRUCTURED_FORMATS:
            return get_top_level_value(response)
    except FormatError:
        # Many servers respond to a write with plain text, such as `OK`, and label it as JSON.
        if response.body.read(_BODY_PREFIX_BYTES).lstrip().startswith((b"{", b"[", b"<")):
            raise
    if response.document.format is DocumentFormat.CSV:
        return None  # Its header may start with a column such as `error`.
    return response.body.read(_BODY_PREFIX_BYTES).decode(errors="replace")


def _may_have_column_errors(name: str, values: list[Any], depth: int) -> bool:
    """Return whether any of the `values` of the field `name` may be, or contain, an error indicator."""
    is_indicator = get_indicator_kind(name) is not None
    if {dict, list}.isdisjoint(map(type, values)):
        # The message stands for any sibling field that makes a `code` an error.
        objects = ({name: value, "message": "-"} for _, value in set(zip(map(type, values), values, strict=True)))
        return is_indicator and any(find_error_fields(fields, is_write=True) for fields in objects)
    if is_indicator:
        return any(values) or False in values
    return may_have_item_errors(list(filter(None, values)), depth + 1)


def _find_fatal_indicator(response: Response, body_error: BodyError) -> FatalIndicator | None:
    if body_error.is_item:
        return find_item_fatal_indicator(body_error.data)
    return find_fatal_indicator(response, body_error.data)


def _exclude_statuses(error_fields: ErrorFields) -> ErrorFields:
    return {
        name: value
        for name, value in error_fields.items()
        if get_indicator_kind(name) is not IndicatorKind.STATUS and not is_resource_state(name, value)
    }


def _iter_current_children(fields: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Yield the fields that are objects or lists, except those about earlier events, such as `last_job`."""
    for name, value in fields:
        if type(value) in _SCALAR_TYPES or not isinstance(value, _CONTAINER_TYPES):
            continue
        if not _HISTORY_NAME_PATTERN.fullmatch(normalize_field_name(name)):
            yield name, value


@lru_cache(maxsize=4096)
def _is_wrapper_name(name: str) -> bool:
    return _WRAPPER_NAME_PATTERN.fullmatch(normalize_field_name(name)) is not None
