"""Converts each response of a stream to a `Page` of records."""

import base64
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from http import HTTPStatus
from itertools import islice
from typing import Any

from rest_core.errors import FormatError, RestError
from rest_core.formats.body import SpooledBody
from rest_core.formats.detection import DocumentFormat, get_format_for_media_type
from rest_core.formats.document import Document
from rest_core.formats.options import CsvOptions, DecodeOptions
from rest_core.helpers.collections import LazyList
from rest_core.helpers.json import Record
from rest_core.http.errors import build_request_error
from rest_core.response import Response, RuleAction
from rest_core.selectors import compile_selector
from rest_core.selectors.base import XPathSelector
from rest_core.selectors.jsonpath import JsonPathSelector, SimplePathSelector
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import compile_value
from tap_rest.config.records import load_stylesheet
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.column_mapping import (
    HeaderRowTracker,
    iter_keyed_records,
    iter_records_from_rows,
    parse_header_row,
)
from tap_rest.extract.detection import KeyPath
from tap_rest.extract.locator import UNKNOWN_KEY, ExtractedRecords, RecordList, RecordLocator
from tap_rest.extract.page import Page, RawPassthrough, ReadErrorContext
from tap_rest.extract.response_validation import validate_response
lazy from rest_core.formats.xslt import apply_stylesheet, json_to_element
lazy from tap_rest.extract.xpath_columns import iter_records_with_xpath_columns

_UNSTRUCTURED_FORMATS = (DocumentFormat.TEXT, DocumentFormat.HTML, DocumentFormat.BINARY)


class RecordExtractor:
    """Extracts the records of one stream, and keeps what it infers from one response for the next.

    `extract_page` must run on the main thread. `peek_records` may run on a worker thread.

    Attributes:
        source_format: The format of the latest records: json, jsonl, xml, csv or text. It is empty until then.
    """

    def __init__(self, stream: StreamConfig, passthrough: RawPassthrough | None = None) -> None:
        self.passthrough = passthrough
        self.source_format: str = ""
        self._stream = stream
        self._locator = RecordLocator(stream)
        self._header_tracker = HeaderRowTracker()
        self._stylesheet: Any = load_stylesheet(stream.xslt) if stream.xslt else None

        selectors = [compile_selector(column.from_) for column in stream.columns.values() if column.from_]
        self._xpath_columns = {
            selector.source: selector.expression for selector in selectors if isinstance(selector, XPathSelector)
        }

    @property
    def detected_path(self) -> KeyPath | None:
        """The keys from the root of a response to the records, once they are detected without `records`."""
        detected = self._locator.detected_path
        return detected.path if detected else None

    def extract_page(self, response: Response, template_context: TemplateContext) -> Page:
        """Validate `response` and return its records.

        Raises:
            RequestError: If the body reports an error, cannot be parsed, or has an unexpected structure.
            RestError: If the path of the records is ambiguous, or the body exceeds `limits`.
        """
        with ReadErrorContext(response):
            if self.passthrough and (list_path := self._locator.list_path) is not None:
                self.passthrough.defer_record_parsing(response.document, list_path)
            # A parent stream has already validated the response that it shares.
            if response.rule_action != RuleAction.OK and not self._stream.uses_parent_response:
                validate_response(response, self._stream)
            return self._build_page(response, template_context)

    def peek_records(self, response: Response, template_context: TemplateContext) -> TemplateContext:
        """Return `rows` and `last` for `on_reply` rules, without changing this extractor's state.

        Both are empty if `response` has no readable records.
        """
        extractor = RecordExtractor(self._stream)
        extractor._locator.detected_path = self._locator.detected_path
        try:
            page = extractor._build_page(response, template_context)
            for _ in page.iter_chunks():  # A streamed page has its last record only after this.
                pass
        except RestError:
            return {"rows": [], "last": None}
        return {"rows": page.template_context["rows"], "last": page.last_record}

    def _build_page(self, response: Response, template_context: TemplateContext) -> Page:
        if response.document.has_more_files:
            archive_records = LazyList(partial(self._iter_archive_records, response, template_context))
            return Page(response, template_context, archive_records, None)

        records, records_path, blank_row_count = self._extract_from_document(response, template_context)
        if self._stylesheet:
            records_path = None  # The path refers to the stylesheet's output, but pagination reads the response.
        if records_path is None and response.document.format is DocumentFormat.XML:
            records_path = (*response.data, UNKNOWN_KEY)  # Pagination hints are below the root element.
        page = Page(response, template_context, records, records_path, self.passthrough)
        page.record_count += blank_row_count
        return page

    def _iter_archive_records(self, response: Response, template_context: TemplateContext) -> Iterator[Any]:
        for document in response.document.iter_files():
            yield from self._extract_from_document(response.with_document(document), template_context).records

    def _extract_from_document(self, response: Response, template_context: TemplateContext) -> ExtractedRecords:
        is_later_page = self._is_later_page(template_context)
        if self._stylesheet and response.document.format is not DocumentFormat.EMPTY:
            response = self._apply_xslt(response, template_context)
        if response.document.format is DocumentFormat.EMPTY:
            return ExtractedRecords([], None)

        if response.document.format is DocumentFormat.TEXT and self.source_format == DocumentFormat.CSV:
            # A CSV page that has only a header is detected as text.
            response.document = _reinterpret_as_csv(response.document, response.document.options.csv)
            is_later_page = True
        if self._is_unstructured(response.document.format):
            has_seen_records = self.source_format not in ("", DocumentFormat.TEXT)
            records = _build_content_records(response, self._stream, has_seen_records=has_seen_records)
            if not self.source_format:
                self.source_format = DocumentFormat.TEXT
            return ExtractedRecords(records, None)

        if response.document.format is DocumentFormat.CSV and response.document.options.csv.header is None:
            self._resolve_csv_header(response, is_later_page=is_later_page)
        self.source_format = self._get_source_format(response.document.format)
        return self._extract_structured_records(response, template_context, is_later_page=is_later_page)

    def _extract_structured_records(
        self, response: Response, template_context: TemplateContext, *, is_later_page: bool
    ) -> ExtractedRecords:
        """Locate the records, then apply XPath columns, `key_column` and `header_row`."""
        stream = self._stream
        document = response.document
        records, path, _ = self._locator.locate_records(response, template_context, is_later_page=is_later_page)
        if records and self._xpath_columns:
            records = self._extract_with_xpath_columns(document, path)
        if stream.key_column:
            read_records = partial(iter_keyed_records, records, stream.key_column, is_large=document.is_large)
            records = _collect_records(document, read_records)

        blank_row_count = 0
        if self.source_format == DocumentFormat.CSV:  # `CsvTable` has already applied the header.
            if stream.pagination.type == "offset" and self._should_count_blank_rows(records):
                blank_row_count = document.csv_table.blank_row_count
        elif records and stream.header_row:
            records, blank_row_count = self._apply_header_row(
                records, response, template_context, is_later_page=is_later_page
            )
        return ExtractedRecords(records, path, blank_row_count)

    def _get_source_format(self, document_format: DocumentFormat) -> DocumentFormat:
        if self._stream.uses_regex_selector:
            return DocumentFormat.TEXT
        if document_format is DocumentFormat.HTML:
            return DocumentFormat.XML
        return document_format

    def _should_count_blank_rows(self, records: RecordList) -> bool:
        """Return whether the blank rows among `records` add to the page's record count."""
        # Counting a lazy list reads all of it, which is justified only for offset pagination.
        if not isinstance(records, list) and self._stream.pagination.type != "offset":
            return False
        # A page of only blank rows counts as empty, because spreadsheets end with such rows.
        return len(records) > 0

    def _is_later_page(self, template_context: TemplateContext) -> bool:
        page_variables = template_context.get("page") or {}
        if self._stream.pagination.type == "offset":  # The first offset need not be 0.
            return bool(page_variables.get("number", 1) > 1)
        return bool(page_variables.get("offset"))

    def _is_unstructured(self, document_format: DocumentFormat) -> bool:
        """Return whether a body in `document_format` has no structure that the `records` selector can query."""
        if document_format not in _UNSTRUCTURED_FORMATS:
            return False
        selector = self._locator.selector
        if isinstance(selector, XPathSelector):
            return document_format is not DocumentFormat.HTML and self._stream.format != "text"
        return not selector or isinstance(selector, (SimplePathSelector, JsonPathSelector))

    def _apply_xslt(self, response: Response, template_context: TemplateContext) -> Response:
        """Return a copy of `response` whose document is the output of the `xslt` stylesheet."""
        document = response.document
        if document.format in (DocumentFormat.TEXT, DocumentFormat.BINARY):
            raise FormatError(f"`xslt` requires XML or JSON and the response is {document.format}")
        if document.format in (DocumentFormat.XML, DocumentFormat.HTML):
            root = document.xml_tree.root
        else:
            root = json_to_element(document.data)

        params = {}
        if self._stream.xslt_params:
            render_params = compile_value(self._stream.xslt_params)
            params = render_params(response.build_template_context(template_context))
        output = apply_stylesheet(self._stylesheet, root, params)

        # XML and JSON are detected from their first bytes, so the content type applies only to other output.
        options = DecodeOptions(csv=self._stream.csv, encoding="utf-8")
        return response.with_document(Document(SpooledBody(output), "text/csv", options, document.limits))

    def _resolve_csv_header(self, response: Response, *, is_later_page: bool) -> None:
        """Store the header of a first page, and apply it to a later page that has none."""
        document = response.document
        first_row = document.csv_table.first_row
        fallback_header = None
        if first_row and is_later_page:
            fallback_header = self._header_tracker.get_fallback_header(first_row)

        has_wrong_width = bool(fallback_header and len(fallback_header) != len(first_row))
        if has_wrong_width or (not fallback_header and _is_text_message(document)):
            raise build_request_error(
                response, "The body does not match this stream's CSV header or rows; see `on_reply` and `csv.header`"
            )

        if fallback_header:
            csv_options = document.options.csv.model_copy(update={"header": fallback_header})
            response.document = _reinterpret_as_csv(document, csv_options)
        elif not is_later_page:
            self._header_tracker.record_header(document.csv_table.column_names)

    def _extract_with_xpath_columns(self, document: Document, records_path: KeyPath | None) -> RecordList:
        """Extract the records again from the XML elements, against which the XPath columns are evaluated."""
        tree = document.xml_tree
        selector = self._locator.selector
        has_index = isinstance(selector, SimplePathSelector) and any(type(step) is int for step in selector.steps)
        if isinstance(selector, XPathSelector):
            location = tree.get_common_path(selector.expression) or selector.expression
        elif records_path and not isinstance(selector, JsonPathSelector) and not has_index:
            location = records_path
        else:
            raise FormatError("an XPath in `columns` requires an XPath in `records`")
        return _collect_records(document, partial(iter_records_with_xpath_columns, tree, location, self._xpath_columns))

    def _apply_header_row(
        self, rows: RecordList, response: Response, template_context: TemplateContext, *, is_later_page: bool
    ) -> tuple[RecordList, int]:
        """Convert `rows`, which are lists of cells, to records. Return those and the number of blank rows."""
        header_source = self._stream.header_row or ""
        if header_source.lower() == "first":
            column_names, header_row_count = self._resolve_first_row_header(rows[0], is_later_page=is_later_page)
        else:
            header = compile_selector(header_source).select_items(response, template_context)
            column_names = parse_header_row(header)
            header_row_count = 0

        def read_records() -> Iterator[Record]:
            return iter_records_from_rows(islice(rows, header_row_count, None), column_names)

        records = _collect_records(response.document, read_records)
        if not self._should_count_blank_rows(records):
            return records, 0
        return records, len(rows) - header_row_count - len(records)

    def _resolve_first_row_header(self, first_row: Any, *, is_later_page: bool) -> tuple[list[str], int]:
        """Return the column names for `header_row: first`, and the number of header rows on this page."""
        column_names = parse_header_row(first_row)
        if is_later_page and (fallback_header := self._header_tracker.get_fallback_header(column_names)):
            return fallback_header, 0
        self._header_tracker.record_header(column_names)
        return column_names, 1


def _build_content_records(response: Response, stream: StreamConfig, *, has_seen_records: bool) -> list[Record]:
    """Return an unstructured body as one record with a `content` field.

    Raises:
        RequestError: If `format` is `auto`, and the config or earlier responses imply structured records.
    """
    document = response.document
    is_paginated = stream.pagination.type not in ("auto", "none")
    expects_records = any((has_seen_records, is_paginated, stream.primary_keys, stream.replication_key, stream.records))
    is_binary = document.format is DocumentFormat.BINARY
    is_media_file = is_binary and get_format_for_media_type(document.content_type) is DocumentFormat.BINARY

    if stream.format == "binary" or (is_media_file and not expects_records):
        return [{"content": base64.b64encode(document.bounded_content.read()).decode()}]
    if stream.format == "text" or (not is_binary and not expects_records):
        return [{"content": document.text}]
    if response.status_code >= HTTPStatus.BAD_REQUEST:  # An `on_reply` rule has accepted this error page.
        return []
    description = "binary" if is_binary else "plain text"
    raise build_request_error(
        response,
        f"The response is {description}, not records; if this is expected, set `format` to csv, text or binary",
    )


def _is_text_message(document: Document) -> bool:
    """Return whether a body that was read as CSV is only a sentence, such as "Try again later"."""
    first_row = document.csv_table.first_row
    if len(first_row) != 1 or " " not in first_row[0]:
        return False
    return get_format_for_media_type(document.content_type) is not DocumentFormat.CSV and not document.data


def _reinterpret_as_csv(document: Document, csv_options: CsvOptions) -> Document:
    options = DecodeOptions(format="csv", encoding="utf-8", csv=csv_options)
    return Document(document.content, document.content_type, options, document.limits)


def _collect_records(document: Document, read_records: Callable[[], Iterable[Any]]) -> RecordList:
    """Return the result of `read_records` as a list, which is lazy if `document` is large."""
    if document.is_large:
        return LazyList(read_records)
    return list(read_records())
