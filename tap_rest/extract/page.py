"""A page: the untransformed records of one response, which consumers read in chunks."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Final

from rest_core.errors import FormatError, LimitError, RestError
from rest_core.formats.detection import DocumentFormat
from rest_core.formats.document import Document
from rest_core.formats.raw_json import (
    DECODE_ERRORS,
    InMemoryRawList,
    JsonFragment,
    RawList,
    decode_chunk,
    to_single_line,
)
from rest_core.helpers.collections import ChunkedList, LazyList
from rest_core.helpers.json import Record, dumps
from rest_core.http.errors import RequestError
from rest_core.response import Response
from rest_core.templates.context import TemplateContext
from tap_rest.schema.raw_reader import FieldPredicate, RawRecordReader
lazy from rest_core.formats.json_envelope import EnvelopeDecoder
lazy from rest_core.formats.tabular import TextRows
lazy from rest_core.http.error_body import truncate_redacted

RESPONSE_CONTEXT_KEY: Final = "#response"  # The key of the response in a page's template context.
MIN_PASSTHROUGH_BYTES = 8 * 1024  # It is faster to parse a smaller body in full.

_MAX_CHUNK_RECORDS = 2000
_MAX_CHUNK_BYTES = 1024 * 1024
# The size of a chunk is estimated from a sample of its records. These two values bound the sampling interval.
_MAX_SAMPLING_INTERVAL = 50
_MIN_SAMPLES_PER_CHUNK = 8
_EXCERPT_SOURCE_BYTES = 4096
_EXCERPT_LENGTH = 120


class Page:
    """The records of one response.

    If `has_known_length` is false, the records are streamed: `records` is only the first chunk, `iter_chunks` can be
    consumed once, and `record_count` and `last_record` are final only after that.

    Attributes:
        records_path: The keys from `response.data` to the records. It is empty if the body itself is the list of
            records, and None if the path is unknown.
        is_large: Whether the records are read from the spooled body on demand.
        record_count: The number of records received, before any filter.
        is_collection: False if the protocol specifies that the response is a single entity.
        before_read: Called before `iter_chunks` passes the records to code that may modify them.
        pagination_fields: The cached result of `find_pagination_fields`, after the primary keys that it is for.
    """

    is_collection = True
    before_read: Callable[[], None] | None = None
    pagination_fields: tuple[Collection[str], list[Any]] | None = None

    def __init__(
        self,
        response: Response,
        template_context: TemplateContext,
        records: list[Any] | LazyList,
        records_path: tuple[str, ...] | None,
        passthrough: RawPassthrough | None = None,
    ) -> None:
        self.response = response
        self.records_path = records_path
        self.has_known_length = isinstance(records, (list, RawList))
        self.is_large = not isinstance(records, (list, InMemoryRawList))
        self._request_template_context = template_context
        self._all_records = records
        self._passthrough = passthrough

        self.records: Sequence[Any]
        self._remaining_chunks: Iterator[Any]  # Each is a list or `TextRows`.
        if self.has_known_length:
            self._remaining_chunks = iter(())
            self.records = records
        else:
            self._remaining_chunks = _iter_chunks(records)
            self.records = list(next(self._remaining_chunks, ()))
        self.record_count = len(self.records)
        self.last_record = self.records[-1] if self.records else None
        self._is_counted = self.has_known_length
        self._first_chunk_length = self.record_count

    def count_all_records(self) -> None:
        """Make `record_count` and `last_record` final before `iter_chunks`. A streamed body is parsed once more."""
        if self._is_counted or not self._first_chunk_length:
            return
        with ReadErrorContext(self.response):
            self.record_count += len(self._all_records) - self._first_chunk_length
            self.last_record = self._all_records[-1]
        self._is_counted = True

    def iter_chunks(self, context_columns: Record | None = None) -> Iterator[list[Any]]:
        """Yield the records in lists. Decoding happens here, so it can overlap with the request for the next page.

        Args:
            context_columns: The partition's columns. They are added only to records that remain raw JSON.

        Raises:
            RequestError: If a record cannot be decoded.
        """
        with ReadErrorContext(self.response):
            if self.before_read:
                self.before_read()
            chunks = self.records.iter_chunks() if isinstance(self.records, RawList) else [self.records]
            for chunk in chunks:
                if self._passthrough:
                    yield self._passthrough.to_records(chunk, context_columns)
                else:
                    yield decode_chunk(chunk)
            for chunk in self._remaining_chunks:
                if not self._is_counted:
                    self.record_count += len(chunk)
                    self.last_record = chunk.get_last_record() if isinstance(chunk, TextRows) else chunk[-1]
                if not isinstance(chunk, TextRows):
                    yield chunk
                elif self._passthrough and not context_columns:
                    yield self._passthrough.rows_to_records(chunk)
                else:
                    yield list(chunk)

    @property
    def template_context(self) -> TemplateContext:
        """The template context of the request, plus `rows`, `last` and the response."""
        return {
            **self._request_template_context,
            "rows": self._all_records,
            "last": self.last_record,
            RESPONSE_CONTEXT_KEY: self.response,
        }


class RawPassthrough:
    """The fast path: the fields that no step reads or changes are validated and emitted as raw JSON.

    A record that does not conform to the known schema is parsed as normal, and so is a body with another structure.
    """

    def __init__(self, get_reader: Callable[[], RawRecordReader | None], is_needed: FieldPredicate | None) -> None:
        """Create the fast path of one stream.

        Args:
            get_reader: Returns the current reader, or None while the fast path is unavailable.
            is_needed: Whether a step reads or changes a top-level field. It is None if there is no such step.
        """
        self._get_reader = get_reader
        self._is_needed = is_needed
        self._decoder: EnvelopeDecoder | None = None

    def defer_record_parsing(self, document: Document, records_path: tuple[str, ...]) -> None:
        """Parse `document` except for the array at `records_path`, if the fast path applies to it."""
        content = document.content
        if content.size < MIN_PASSTHROUGH_BYTES or document.format is not DocumentFormat.JSON:
            return
        # The streaming parser already leaves the records of a large document raw.
        if document.is_large or document.has_more_files or not self._get_reader():
            return
        if not self._decoder or self._decoder.records_path != records_path:
            self._decoder = EnvelopeDecoder(records_path)

        max_depth = document.limits.depth
        with suppress(ValueError, LookupError, RestError, *DECODE_ERRORS):  # The full parse reports any error.
            text = to_single_line(content.read())
            skeleton = self._decoder.decode_skeleton(text, JsonFragment(content, max_depth))
            document.set_skeleton(skeleton)

    def to_records(self, chunk: Sequence[Any], context_columns: Record | None) -> list[Any]:
        """Return the records of `chunk`. Those that conform remain raw JSON, with `context_columns` added."""
        if isinstance(chunk, InMemoryRawList) and (reader := self._get_reader()):
            return reader.to_records(chunk, context_columns, self._is_needed)
        return decode_chunk(chunk)

    def rows_to_records(self, chunk: TextRows) -> list[Any]:
        """Return the records of `chunk`, as raw JSON if no step needs their fields."""
        if not self._is_needed and (reader := self._get_reader()):
            return reader.rows_to_records(chunk)
        return list(chunk)


class ReadErrorContext:
    """Converts a `FormatError` to a `RequestError`, and names the request in its message and in a `LimitError`'s.

    It is entered several times for each page, and a class is much faster than `contextlib.contextmanager`.
    """

    __slots__ = ("_response",)

    def __init__(self, response: Response) -> None:
        self._response = response

    def __enter__(self) -> None:
        pass

    def __exit__(self, _error_type: object, error: BaseException | None, _traceback: object) -> None:
        if error is None:
            return
        response = self._response
        if isinstance(error, FormatError):
            message = f"{response}, but {error}"
            body_prefix = response.body.read(_EXCERPT_SOURCE_BYTES).decode(errors="replace")
            is_binary = "\0" in body_prefix
            if body_prefix and not is_binary:
                message += f". The body starts with: {truncate_redacted(body_prefix, _EXCERPT_LENGTH)}"
            raise RequestError(message, response) from None  # The cause may quote the unredacted body.
        if isinstance(error, LimitError):
            raise LimitError(f"{response}, but {error}") from error


def _iter_chunks(records: Iterable[Any]) -> Iterator[Any]:
    return records.iter_chunks() if isinstance(records, ChunkedList) else _split_into_chunks(records)


def _split_into_chunks(records: Iterable[Any]) -> Iterator[list[Any]]:
    """Group `records` into chunks with a bounded count and a bounded estimated size."""
    record_iterator = iter(records)
    chunk: list[Any] = []
    estimated_bytes = 0
    sampling_interval = 1
    while batch := list(islice(record_iterator, sampling_interval)):
        sample_bytes = len(dumps(batch[-1]))
        chunk += batch
        estimated_bytes += sample_bytes * len(batch)

        size_based_interval = _MAX_CHUNK_BYTES // (_MIN_SAMPLES_PER_CHUNK * sample_bytes)
        sampling_interval = max(1, min(2 * sampling_interval, _MAX_SAMPLING_INTERVAL, size_based_interval))
        if estimated_bytes >= _MAX_CHUNK_BYTES or len(chunk) >= _MAX_CHUNK_RECORDS:
            yield chunk
            chunk = []
            estimated_bytes = 0
    if chunk:
        yield chunk
