"""Extracts complete records from OData responses, with additional requests for data that the service omitted."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any, override

from rest_core.errors import RestError
from rest_core.formats.detection import DocumentFormat
from rest_core.helpers.datetimes import parse_timezone
from rest_core.helpers.json import Record
from rest_core.helpers.text import to_text
from rest_core.http.client import HttpClient
from rest_core.http.errors import RequestError, build_request_error
from rest_core.http.request import Endpoint, Request
from rest_core.http.retry_policy import NOT_FOUND_STATUSES
from rest_core.odata.decoding import convert_values, normalize_entities
from rest_core.odata.links import ServiceLinkResolver
from rest_core.odata.model import UNTYPED, EdmProperty
from rest_core.odata.templates import build_key_template, build_record_key_templates
from rest_core.response import Response
from rest_core.templates.context import TemplateContext
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.extractor import RecordExtractor
from tap_rest.extract.page import ReadErrorContext
from tap_rest.odata.delta import DELTA_TOKEN_VARIABLE, DeltaToken, PartialEntityDetector, parse_delta_entries
from tap_rest.odata.page import ChunkTransform, ODataPage, build_link_getter
from tap_rest.odata.payload import EntityPayload, parse_entity_payload
from tap_rest.odata.resource_path import ResourcePath
from tap_rest.pagination.empty_body import has_empty_body
from tap_rest.pagination.loop_detection import CycleDetector

_COLLECTION_ONLY_OPTIONS = ("$filter", "$orderby", "$top", "$skip", "$count", "$search")
_UNTYPED_COLLECTION = EdmProperty("", UNTYPED, is_collection=True)


class ODataRecordExtractor(RecordExtractor):
    """Converts the responses of one OData stream to pages of records."""

    def __init__(
        self,
        stream: StreamConfig,
        resource_path: ResourcePath,
        client: HttpClient,
        link_resolver: ServiceLinkResolver,
        version: int,
    ) -> None:
        super().__init__(stream)
        self.source_format = DocumentFormat.JSON  # Atom values are converted to their declared types too.
        self._stream = stream
        self._resource_path = resource_path
        self._client = client
        self._link_resolver = link_resolver
        self._version = version
        self._timezone = parse_timezone(stream.timezone) if stream.timezone else None

    @override
    def extract_page(self, response: Response, template_context: TemplateContext) -> ODataPage:
        with ReadErrorContext(response):
            payload = parse_entity_payload(response, self._resource_path.result_type)
            get_link = build_link_getter(payload, self._link_resolver, response.url)

            def build_delta_token() -> DeltaToken | None:
                previous_token = template_context.get("token")
                return self._partial_entity_detector.build_delta_token(get_link("deltaLink"), previous_token)

            page_context: TemplateContext = {**template_context, DELTA_TOKEN_VARIABLE: build_delta_token}
            to_records = partial(self._to_complete_records, response, template_context, payload)
            return ODataPage(response, page_context, payload, to_records, get_link)

    @override
    def peek_records(self, response: Response, template_context: TemplateContext) -> TemplateContext:
        """Return `rows` and `last` without sending any request."""
        try:
            # Normalization modifies the parsed body, so this parses a copy of the response.
            response_copy = response.with_options(self._stream)
            page = self._build_odata_page(
                response_copy, template_context, self._resource_path.result_type, self._to_records
            )
        except RestError:
            return {"rows": [], "last": None}
        return {"rows": page.records, "last": page.last_record}

    def _build_odata_page(
        self,
        response: Response,
        template_context: TemplateContext,
        result_type: EdmProperty,
        to_records: ChunkTransform,
    ) -> ODataPage:
        with ReadErrorContext(response):
            payload = parse_entity_payload(response, result_type)
            get_link = build_link_getter(payload, self._link_resolver, response.url)
            return ODataPage(response, template_context, payload, to_records, get_link)

    def _to_records(self, entities: list[Any]) -> list[Record]:
        records = [entity for entity in entities if type(entity) is dict]
        normalize_entities(records, self._resource_path.structured_type, timezone=self._timezone)
        return records

    def _to_complete_records(
        self, response: Response, template_context: TemplateContext, payload: EntityPayload, entities: list[Any]
    ) -> list[Record]:
        """Convert a chunk of `payload.entities`, and fetch truncated collections and partial delta entities."""
        result_type = self._resource_path.result_type
        if not result_type.structured_type:
            return [{"value": value} for value in convert_values(entities, result_type.type_name, self._timezone)]

        if not _has_only_objects(entities):
            entities = [entity for entity in entities if entity is not None]
            if not _has_only_objects(entities):
                raise build_request_error(
                    response, f"The body contains primitive values, but the metadata declares {result_type.type_name}"
                )

        is_delta = self._stream.uses_delta_link
        if is_delta:
            entities = parse_delta_entries(entities, self._resource_path.resource, payload.context_url)
        fetch_next_link = partial(self._fetch_remaining_items, response, template_context, payload)
        normalize_entities(entities, result_type.structured_type, fetch_next_link, self._timezone)
        if is_delta:
            # A target would store null in each field that a partial record lacks.
            for record in self._partial_entity_detector.find_partial_records(entities, template_context.get("token")):
                record |= self._fetch_complete_record(record, template_context)
        return entities

    @cached_property
    def _partial_entity_detector(self) -> PartialEntityDetector:
        """Expects every requested field, even one that is not emitted, because `where` or a column may read it."""
        field_names = set(self._resource_path.structured_type.properties)
        select_option = to_text(self._stream.params.get("$select") or "*")
        selected_names = set(select_option.split(","))
        if "*" not in selected_names:
            field_names &= selected_names
        return PartialEntityDetector(field_names)

    def _fetch_complete_record(self, partial_record: Record, template_context: TemplateContext) -> Record:
        """Fetch one entity by its key. Return no fields if it was deleted, which the next delta will report."""
        request = Request(self._single_entity_endpoint, {**template_context, "record": partial_record})
        try:
            response = self._client.send(request)
        except RequestError as error:
            if error.status_code in NOT_FOUND_STATUSES:
                return {}
            raise

        with ReadErrorContext(response):
            payload = parse_entity_payload(response, replace(self._resource_path.result_type, is_collection=False))
            entities = list(payload.entities)
        fetch_next_link = partial(self._fetch_remaining_items, response, template_context, payload)
        normalize_entities(entities, self._resource_path.structured_type, fetch_next_link, self._timezone)
        return entities[0] if len(entities) == 1 else {}

    @cached_property
    def _single_entity_endpoint(self) -> Endpoint:
        """The stream's request, restricted to the entity whose key is in the `record` template variable."""
        stream = self._stream
        key_templates = build_record_key_templates(self._resource_path.structured_type.key)
        key_predicate = build_key_template(self._resource_path.resource, key_templates, self._version, stream.name)
        params = {name: value for name, value in stream.params.items() if name not in _COLLECTION_ONLY_OPTIONS}
        request_config = stream.model_copy(
            update={"path": self._resource_path.path + key_predicate, "params": params, "on_reply": []}
        )
        return Endpoint(self._client.config, request_config, stream.name)

    def _fetch_remaining_items(
        self, response: Response, template_context: TemplateContext, payload: EntityPayload, next_link: Any
    ) -> list[Any]:
        """Follow the next links of a collection nested in an entity. This is rare, so it may block other streams."""
        request_config = self._stream.model_copy(update={"on_reply": []})
        endpoint = Endpoint(self._client.config, request_config, self._stream.name)
        cycle_detector = CycleDetector()
        items = []

        url: str | None = self._link_resolver.resolve_link(to_text(next_link), response.url, payload.context_url)
        while url:
            if cycle_detector.detect_repeat(url):
                raise build_request_error(
                    response, "Pagination loop detected in the next links of an expanded collection"
                )
            response = self._client.send(Request(endpoint, template_context, url_override=url))
            if has_empty_body(response):
                raise build_request_error(response, "Empty response to the next link of an expanded collection")
            page = self._build_odata_page(response, template_context, _UNTYPED_COLLECTION, list)
            for chunk in page.iter_chunks():
                items += chunk
            url = page.get_link("nextLink")
        return items


def _has_only_objects(entities: list[Any]) -> bool:
    return set(map(type, entities)) <= {dict}
