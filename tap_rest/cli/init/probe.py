"""Tests stream settings against the live endpoint, with the same components that a sync uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from rest_core.config.loader import apply_defaults
from rest_core.errors import RestError
from rest_core.helpers.json import Record, compute_fingerprint
from rest_core.http.client import HttpClient
from rest_core.http.errors import RequestError
from rest_core.http.request import Endpoint, Request
from rest_core.response import Response
from rest_core.scaffold.yaml_writer import CommentedConfig, to_user_config
from rest_core.templates.context import TemplateContext
from tap_rest.cli.init.body_params import BodyParams
from tap_rest.cli.init.conventions import is_simple_selector
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.extractor import RecordExtractor
from tap_rest.extract.page import Page
from tap_rest.pagination.controller import PaginationController
from tap_rest.pagination.detection import find_pagination_fields, find_pagination_hint, get_field_role, is_flag_set
from tap_rest.pagination.factory import create_paginator_factory
from tap_rest.pagination.fields import PaginationField
from tap_rest.transform.transformer import RecordTransformer

NEW_RECORDS_COMMENT = "Tried: the second page returned new records."

# Some APIs respond to an unknown parameter with HTTP 500, so a probe does not retry that status.
_DEFAULT_PROBE_SETTINGS = {"pagination": "none", "on_reply": [{"status": 500, "do": "fail"}]}


@dataclass(frozen=True)
class ProbePage:
    """A page that a probe fetched.

    Attributes:
        page: The page as the extractor returned it.
        records: The transformed records. For a large page, these are only the first chunk.
        record_hashes: A hash of each record's primary key, because other fields may change between requests. Without a
            primary key, it is a hash of the whole record.
    """

    page: Page
    records: list[Record]
    record_hashes: list[str]

    @cached_property
    def pagination_fields(self) -> list[PaginationField]:
        """The headers and the body fields outside the records that a simple selector can address."""
        return [field for field in find_pagination_fields(self.page) if is_simple_selector(field.selector)]

    @property
    def is_last_page(self) -> bool:
        """Whether the response has an empty next-page URL or cursor field, and no other indication of more pages."""
        has_empty_next_field = any(
            get_field_role(field.name) in ("url", "token") and not field.value for field in self.pagination_fields
        )
        return has_empty_next_field and not find_pagination_hint(self.page, self.pagination_fields)

    @property
    def has_more_setting(self) -> CommentedConfig:
        """The `pagination.has_more` setting if the response has such a flag and it is true, or else an empty dict."""
        for pagination_field in self.pagination_fields:
            if get_field_role(pagination_field.name) == "has_more" and is_flag_set(pagination_field.value):
                return {"has_more": pagination_field.selector}
        return {}

    def is_offset_by_one(self, other_hashes: list[str]) -> bool:
        """Return whether another page starts with all of this page's records except the first."""
        return other_hashes[: len(self.record_hashes) - 1] == self.record_hashes[1:]


@dataclass(frozen=True)
class Probe:
    """Fetches pages with candidate stream settings.

    All probes that derive from one another share a response cache, so no request is sent twice.

    Attributes:
        client: The HTTP client.
        stream_settings: The settings of the stream, with their comments for the generated config.
        body_params: If set, the `params` of `stream_settings` are sent in the body.
        cursor_params: Parameters that are known to take a cursor.
    """

    client: HttpClient
    stream_settings: Mapping[str, Any]
    body_params: BodyParams | None = None
    cursor_params: Sequence[str] = ()
    _response_cache: dict[str, Response | RequestError] = field(default_factory=dict)

    def with_settings(self, **settings: Any) -> Probe:
        """Return a probe with `settings` merged over this probe's settings."""
        return replace(self, stream_settings=apply_defaults(self.stream_settings, settings))

    def fetch_response(self) -> Response:
        """Return the first response, without extracting its records."""
        stream = self._build_stream_config()
        controller = self._create_controller(stream)
        return self._send_request(stream, controller.build_request(controller.position))

    def fetch_first_page(self) -> ProbePage:
        """Return the first page. See `fetch_pages`."""
        return self.fetch_pages(max_pages=1)[0]

    def fetch_pages(self, max_pages: int) -> list[ProbePage]:
        """Return the first `max_pages` pages, or fewer if pagination ends.

        Raises:
            RestError: If a sync with these settings would fail.
        """
        stream = self._build_stream_config()
        controller = self._create_controller(stream)
        extractor = RecordExtractor(stream)
        transformer = RecordTransformer(stream, lambda: {"properties": {}})

        pages: list[ProbePage] = []
        while not controller.is_finished:
            request = controller.build_request(controller.position)
            response = self._send_request(stream, request)
            template_context: TemplateContext = {**self.client.request_builder.base_context, **request.template_context}
            page = extractor.extract_page(response, template_context)
            pages.append(_build_probe_page(page, transformer, stream.key_columns))
            if len(pages) == max_pages:
                break
            controller.advance(page)
        return pages

    def try_fetch_pages(self, max_pages: int) -> list[ProbePage]:
        """Return the same as `fetch_pages`, or an empty list if these settings cause a non-fatal error."""
        try:
            return self.fetch_pages(max_pages)
        except RestError as error:
            if isinstance(error, RequestError) and error.is_fatal:
                raise
            return []

    def try_fetch_page(self, page_number: int) -> ProbePage | None:
        """Return the page with this one-based number, or None if it does not exist or causes a non-fatal error."""
        pages = self.try_fetch_pages(max_pages=page_number)
        if len(pages) < page_number:
            return None
        return pages[-1]

    def has_records(self, page_number: int = 1) -> bool:
        """Return whether the page with this one-based number can be fetched and is not empty."""
        page = self.try_fetch_page(page_number)
        return page is not None and bool(page.records)

    def fetch_record_hashes(self, params: CommentedConfig) -> list[str]:
        """Return the record hashes of the first page with the additional query `params`, or none if it fails."""
        page = self.with_settings(params=params).try_fetch_page(1)
        if page is None:
            return []
        return page.record_hashes

    def has_new_records_on_second_page(self, first_page: ProbePage, pagination: CommentedConfig) -> bool:
        """Return whether `pagination` leads to a non-empty second page that shares no record with `first_page`."""
        second_page = self.with_settings(pagination=pagination).try_fetch_page(2)
        if second_page is None or not second_page.record_hashes:
            return False
        return set(second_page.record_hashes).isdisjoint(first_page.record_hashes)

    def _build_stream_config(self) -> StreamConfig:
        settings = {**_DEFAULT_PROBE_SETTINGS, **to_user_config(self.stream_settings)}
        if self.body_params:
            settings = self.body_params.move_params(settings)
        return StreamConfig.model_validate(apply_defaults(self.client.config.defaults, settings))

    def _create_controller(self, stream: StreamConfig) -> PaginationController:
        endpoint = Endpoint(self.client.config, stream, stream.name, idempotent=True)
        first_request = Request(endpoint, {"since": None, "until": None})
        create_paginator = create_paginator_factory(self.client.config, stream)
        return PaginationController(stream, create_paginator(), first_request)

    def _send_request(self, stream: StreamConfig, request: Request) -> Response:
        params = {**stream.params, **request.params}
        cache_key = compute_fingerprint([request.url_override, params, stream.body, request.body_fields])
        if cache_key not in self._response_cache:
            try:
                self._response_cache[cache_key] = self.client.send(request)
            except RequestError as error:
                self._response_cache[cache_key] = error

        result = self._response_cache[cache_key]
        if isinstance(result, RequestError):
            raise result
        return result.with_options(stream)


def _build_probe_page(page: Page, transformer: RecordTransformer, key_columns: list[str]) -> ProbePage:
    chunks = page.iter_chunks()
    records = transformer.transform_records(next(chunks), page.template_context, {}).records
    for _ in chunks:
        pass  # The `record_count` of a large page is known only after all its chunks are read.

    if key_columns:
        record_hashes = [compute_fingerprint([record.get(key) for key in key_columns]) for record in records]
    else:
        record_hashes = [compute_fingerprint(record) for record in records]
    return ProbePage(page, records, record_hashes)
