"""Selects the records in a parsed response: at `records`, or at the path detected on the stream's first page."""

from http import HTTPStatus
from typing import Any, NamedTuple

from rest_core.errors import FormatError, RestError
from rest_core.formats.detection import DocumentFormat
from rest_core.helpers.collections import LIST_TYPES, LazyList
from rest_core.helpers.patterns import compile_lazily
from rest_core.http.errors import RequestError, build_request_error
from rest_core.response import Response, RuleAction
from rest_core.selectors import compile_selector
from rest_core.selectors.base import Selector, TemplateSelector, XPathSelector, flatten_matches
from rest_core.selectors.jsonpath import JsonPathSelector, SimplePathSelector
from rest_core.selectors.paths import WILDCARD, build_xml_steps, find_path_matches, find_wildcard_index
from rest_core.templates.context import TemplateContext
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.detection import DetectedPath, KeyPath, MatchType, RecordsPathDetector, format_key_path, is_record
from tap_rest.extract.empty_page import EmptyPageRule
lazy from tap_rest.extract.path_diagnostics import find_first_object_list, find_similar_path
lazy from tap_rest.extract.xml_siblings import find_sibling_record_names

# The last key of a path when only the object that would contain the records is known.
UNKNOWN_KEY = ""

_TRAILING_WILDCARD_PATTERN = compile_lazily(r"(\.\*|\[\*\])$")
_LEADING_KEY_PATTERN = compile_lazily(r"(\$\.)?[^$.\[]")

type RecordList = list[Any] | LazyList


class ExtractedRecords(NamedTuple):
    """The records of one document."""

    records: RecordList
    path: KeyPath | None  # The keys from the root to the records, if known.
    blank_row_count: int = 0  # Skipped rows without values, which offset pagination must count too.


class RecordLocator:
    """Locates the records in each response of one stream.

    Attributes:
        selector: The compiled `records` setting, if any.
        detected_path: The path detected in an earlier response, if `records` is not set.
    """

    def __init__(self, stream: StreamConfig) -> None:
        self._stream = stream
        self._empty_page_rule = EmptyPageRule()
        self._has_seen_path = False
        self._has_seen_records = False
        self._has_seen_json_lines = False
        self.detected_path: DetectedPath | None = None

        source = stream.records
        if source and stream.key_column:  # `key_column` needs the object itself, not only its values.
            source = _TRAILING_WILDCARD_PATTERN.sub("", source)
        self.selector = compile_selector(source) if source else None

    @property
    def list_path(self) -> KeyPath | None:
        """The keys from the root to the records, if the records are known to be all the items of one list."""
        if isinstance(self.selector, SimplePathSelector):
            steps = self.selector.steps
            keys = tuple(step for step in steps if isinstance(step, str))
            return keys if steps in (keys, (*keys, WILDCARD)) else None
        if self.selector or not self.detected_path or self.detected_path.match_type is not MatchType.LIST:
            return None
        return self.detected_path.path

    def locate_records(
        self, response: Response, template_context: TemplateContext, *, is_later_page: bool
    ) -> ExtractedRecords:
        """Return the records in `response`.

        Raises:
            RequestError: If the path matches nothing, or the structure differs from that of earlier pages.
            RestError: If `records` is not set and several paths are plausible.
        """
        selector = self.selector
        if selector and not isinstance(selector, (SimplePathSelector, JsonPathSelector, XPathSelector)):
            records = selector.select_records(response, template_context)
            if isinstance(selector, TemplateSelector) and "body" in selector.template.root_variables:
                self._validate_template_selection(selector, response, records)
            return ExtractedRecords(records or [], None)

        data = response.data
        if data is None or (isinstance(data, (dict, list)) and not data):
            return ExtractedRecords([], None)
        if not selector:
            return self._locate_by_detection(response, template_context, is_later_page=is_later_page)
        if response.document.format is DocumentFormat.JSONL:
            selector = _adapt_to_json_lines(selector)
        return self._locate_by_selector(selector, response, template_context)

    def _locate_by_detection(
        self, response: Response, template_context: TemplateContext, *, is_later_page: bool
    ) -> ExtractedRecords:
        is_xml = response.document.format is DocumentFormat.XML
        if response.document.format is DocumentFormat.JSONL:
            self._has_seen_json_lines = True

        detected = self.detected_path
        if detected is None or (is_later_page and detected.match_type is MatchType.GUESS):
            detected = self._detect_path(response, is_xml=is_xml)
            if detected.match_type is MatchType.NONE:
                self._validate_empty_page(response, "No records found", has_null_records=True)
                return ExtractedRecords([], (*detected.path, UNKNOWN_KEY))
            self._store_detected_path(detected, response, is_xml=is_xml)

        path = detected.path
        if is_xml and detected.match_type is MatchType.LIST:
            _raise_if_sibling_records(response, path)
        source = format_key_path(path, is_xml=is_xml)
        steps = build_xml_steps(path) if is_xml else path
        extracted = self._locate_by_selector(SimplePathSelector(source, steps), response, template_context)
        if is_xml or detected.match_type is not MatchType.LIST or self._has_list_at(response.data, path):
            return extracted
        if any(extracted.records):
            raise build_request_error(
                response, f"Expected a list at `{source}`, as on earlier pages; see `records` and `on_reply`"
            )
        return ExtractedRecords([], path)

    def _detect_path(self, response: Response, *, is_xml: bool) -> DetectedPath:
        stream = self._stream
        detector = RecordsPathDetector(
            stream.name,
            stream.primary_keys,
            is_paginated=stream.pagination.type not in ("auto", "none"),
            accepts_list_rows=bool(stream.header_row),
            is_xml=is_xml,
        )
        try:
            if stream.key_column:
                return detector.detect_keyed_path(response.data)
            return detector.detect_path(response.data)
        except FormatError:
            raise  # `ReadErrorContext` names the request.
        except RestError as error:
            raise RestError(f"{response}, and {error}") from error

    def _store_detected_path(self, detected: DetectedPath, response: Response, *, is_xml: bool) -> None:
        """Keep `detected` for later responses, unless it comes from an error body or contradicts the first page."""
        if self.detected_path and detected.path != self.detected_path.path:
            source = format_key_path(detected.path, is_xml=is_xml)
            raise build_request_error(
                response, f"The records path differs from that of the first page; set `records: {source}`"
            )
        is_success = response.status_code < HTTPStatus.MULTIPLE_CHOICES
        self.detected_path = detected if is_success else None

    def _has_list_at(self, data: Any, path: KeyPath) -> bool:
        """Return whether `data` has a list at `path`. A single record counts, as on the last page of JSON Lines."""
        value = data
        for key in path:
            if not isinstance(value, dict):
                return False
            value = value.get(key)
        if isinstance(value, dict):
            return self._has_seen_json_lines or is_record(value, self._stream.primary_keys)
        return isinstance(value, LIST_TYPES)

    def _locate_by_selector(
        self, selector: Selector, response: Response, template_context: TemplateContext
    ) -> ExtractedRecords:
        records = self._select_records(selector, response, template_context)
        path = _get_selector_path(selector, response)
        self._validate_selection(selector, response, records, path)
        if not records or records == [{}]:
            return ExtractedRecords([], path)
        return ExtractedRecords(records, path)

    def _select_records(
        self, selector: Selector, response: Response, template_context: TemplateContext
    ) -> RecordList | None:
        """Return the selected records, or None if the path does not exist."""
        if self._stream.key_column and isinstance(selector, SimplePathSelector):
            # `select_records` would load a `LazyMapping` into memory.
            matches = selector.find_matches_in_data(response.data, template_context)
            return flatten_matches(matches) if matches else None
        return selector.select_records(response, template_context)

    def _validate_selection(
        self, selector: Selector, response: Response, records: RecordList | None, path: KeyPath | None
    ) -> None:
        """Raise `RequestError` if there are no `records` because `selector` is wrong, and not the page empty."""
        data = response.data
        is_xml = response.document.format is DocumentFormat.XML
        is_missing = records is None or (is_xml and not records and not self._stream.records)
        if is_missing and not self._has_seen_path:
            self._raise_if_other_path(selector, response, path or ())
        if not (records or is_missing or self._has_seen_records):
            _raise_if_nested_key_misspelled(selector, response, path or ())

        has_null_records = not records and _has_null_records(selector, response, path)
        if is_missing or has_null_records:
            summary = f"No records found at `{selector.source}`"
            self._validate_empty_page(response, summary, path or (), has_null_records=has_null_records)
        else:
            self._empty_page_rule.observe_page(data, path or _get_top_level_path(response))
        self._has_seen_path |= not is_missing
        self._has_seen_records |= bool(records)

    def _validate_template_selection(self, selector: Selector, response: Response, records: RecordList | None) -> None:
        if records is None:
            self._validate_empty_page(response, f"No records found at `{selector.source}`")
        else:
            self._empty_page_rule.observe_page(response.data_or_text, _get_top_level_path(response))

    def _raise_if_other_path(self, selector: Selector, response: Response, path: KeyPath) -> None:
        """Raise `RequestError` if the records appear to be at another path than `path`, which does not exist."""
        is_xml = response.document.format is DocumentFormat.XML
        suggested_path = find_similar_path(response.data, path)
        if suggested_path is None and not self._stream.uses_parent_response:
            suggested_path = find_first_object_list(response.data, is_xml=is_xml)
            if suggested_path is not None and _is_indexed_ancestor(selector, suggested_path):
                return
        if suggested_path is not None:
            suggestion = f"did you mean `records: {format_key_path(suggested_path, is_xml=is_xml)}`?"
            # An excerpt of the body would obscure the suggestion.
            raise RequestError(f"{response}. No records found at `{selector.source}`; {suggestion}", response)

    def _validate_empty_page(
        self, response: Response, summary: str, path: KeyPath = (), *, has_null_records: bool = False
    ) -> None:
        """Raise `RequestError`, starting with `summary`, if a response without records has unexplained content."""
        # A parent stream has already validated the response that it shares.
        if response.rule_action == RuleAction.OK or self._stream.uses_parent_response:
            return
        document_format = response.document.format
        if document_format in (DocumentFormat.TEXT, DocumentFormat.HTML):
            return  # It has no fields to compare.

        is_xml = document_format is DocumentFormat.XML
        unexplained_path = self._empty_page_rule.find_unexplained_path(
            response, path, has_null_records=has_null_records
        )
        if unexplained_path is not None:
            raise build_request_error(
                response,
                f"{summary}, and the response has unexpected content at "
                f"`{format_key_path(unexplained_path, is_xml=is_xml)}`. Check `records`, or add an `on_reply` rule "
                "for this response: `do: retry` if it is temporary, or `do: ok` if it means no records",
            )


def _is_indexed_ancestor(selector: Selector, list_path: KeyPath) -> bool:
    """Return whether `selector` passes through the first item of the list at `list_path`, as in `$.reports[0].rows`."""
    return isinstance(selector, SimplePathSelector) and selector.steps[: len(list_path) + 1] == (*list_path, 0)


def _raise_if_nested_key_misspelled(selector: Selector, response: Response, path: KeyPath) -> None:
    """Check a path through a list, such as `$.orders[*].lines`, which exists even if its last key is misspelled."""
    if not isinstance(selector, SimplePathSelector):
        return
    if similar_path := find_similar_path(response.data, path):
        message = f"No records found at `{selector.source}`; did you mean `{similar_path[-1]}`?"
        raise RequestError(f"{response}. {message}", response)


def _has_null_records(selector: Selector, response: Response, path: KeyPath | None) -> bool:
    """Return whether a response without records has null, or an empty XML element, in place of their list."""
    data = response.data
    parent_path = path[:-1] if path else ()
    has_xml_parent = response.document.format is DocumentFormat.XML and len(parent_path) > 1  # The root always exists.
    if has_xml_parent and find_path_matches(data, parent_path) == [None]:
        return True
    if not isinstance(selector, (SimplePathSelector, JsonPathSelector)):
        return False
    container_steps = selector.steps[: find_wildcard_index(selector.steps)]
    containers = find_path_matches(data, container_steps)
    return len(containers) == 1 and containers[0] is None


def _get_top_level_path(response: Response) -> KeyPath:
    """Return a path whose siblings are all top-level fields. In XML they are below the root element."""
    if response.document.format is DocumentFormat.XML:
        return (*response.data, UNKNOWN_KEY)
    return (UNKNOWN_KEY,)


def _raise_if_sibling_records(response: Response, path: KeyPath) -> None:
    """Raise `RestError` if a sibling element of the detected XML records at `path` appears to be a record too."""
    sibling_names = find_sibling_record_names(response.data, path)
    if not sibling_names:
        return
    paths = [format_key_path((*path[:-1], name), is_xml=True) for name in (path[-1], *sibling_names)]
    selectors = " or ".join(f"`{source}`" for source in paths)
    raise RestError(
        f"{response}, and the records path is ambiguous: it could be {selectors}; "
        f"set `records` to one of these, or to `{' | '.join(paths)}` for all"
    )


def _adapt_to_json_lines(selector: Selector) -> Selector:
    """Rewrite a path that starts with a key, such as `$.a`, to apply to every line."""
    if isinstance(selector, XPathSelector) or not _LEADING_KEY_PATTERN.match(selector.source):
        return selector
    relative_path = selector.source.removeprefix("$.")
    return compile_selector(f"$[*].{relative_path}")


def _get_selector_path(selector: Selector, response: Response) -> KeyPath | None:
    """Return the keys that `selector` follows in `response`, or None if they are unknown."""
    if isinstance(selector, (SimplePathSelector, JsonPathSelector)):
        keys = tuple(step for step in selector.steps if isinstance(step, str))
        if keys or isinstance(selector, SimplePathSelector):
            return keys
    elif isinstance(selector, XPathSelector) and response.document.format is DocumentFormat.XML:
        tree = response.document.xml_tree
        return tree.get_common_path(selector.expression) or tree.get_first_match_path(selector.expression)
    return None
