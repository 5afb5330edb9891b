"""Converts the streams of a manifest, and the parent streams that they need."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from rest_core.errors import TemplateError
from rest_core.scaffold.yaml_writer import CommentedConfig, to_user_config
from rest_core.templates.template import is_template, iter_templates, uses_variable
from tap_rest.cli.init.airbyte.async_jobs import convert_async_retriever
from tap_rest.cli.init.airbyte.authenticators import Authentication, apply_authentication, convert_authenticator
from tap_rest.cli.init.airbyte.components import Component, ConversionError
from tap_rest.cli.init.airbyte.cursors import Cursor, convert_cursor
from tap_rest.cli.init.airbyte.drafts import StreamDraft
from tap_rest.cli.init.airbyte.expressions import NULL, Expression, build_conditional, negate
from tap_rest.cli.init.airbyte.extractors import build_array_response_guard, convert_extraction, convert_normalization
from tap_rest.cli.init.airbyte.paginators import Pagination
from tap_rest.cli.init.airbyte.rendering import to_parameter
from tap_rest.cli.init.airbyte.requesters import Location, RequestDraft, convert_requester
from tap_rest.cli.init.airbyte.routers import Partitioning
from tap_rest.cli.init.airbyte.scope import Scope
from tap_rest.cli.init.airbyte.transformations import RECORD, build_transformed_record, convert_record_settings
from tap_rest.cli.init.airbyte.urls import resolve_urls
from tap_rest.config.read_patterns import find_read_pattern_errors
from tap_rest.config.stream import StreamConfig
from tap_rest.config.validation import find_request_errors

_LAST_RECORD = Expression("last", is_nullable=True, reference="last")
_MAX_CONVERSION_COUNT = 20_000


class StreamConverter:
    """Converts streams. A parent with the same records as another stream is converted to that stream.

    Attributes:
        drafts: The converted streams, each after the streams that it depends on.
        authentications: The authentication of each converted request.
    """

    def __init__(self, streams: Mapping[str, Component], scope: Scope, shared: Authentication | None) -> None:
        """Prepare the conversion of the top-level `streams`, by name.

        Args:
            streams: The manifest's streams.
            scope: The scope that has only the inputs.
            shared: The config's `auth`. With None, each request's authentication is only recorded.
        """
        self._streams = streams
        self._scope = scope
        self._shared_authentication = shared
        self._results: dict[str, StreamDraft | ConversionError | None] = {}
        self._conversion_count = 0
        self.drafts: list[StreamDraft] = []
        self.authentications: list[Authentication] = []

    def convert_named_stream(self, name: str) -> StreamDraft:
        """Return the top-level stream `name`, which is converted only once."""
        if name not in self._results:
            self._results[name] = None
            try:
                self._results[name] = draft = self._convert_stream(self._streams[name], name)
                self.drafts.append(draft)
            except ConversionError as error:
                self._results[name] = error
        result = self._results[name] or ConversionError("it is its own parent")
        if isinstance(result, ConversionError):
            raise result
        return result

    def _convert_parent(self, stream: Component) -> StreamDraft:
        name = stream.get_text("name", "parent")
        if name in self._streams:
            with suppress(ConversionError):  # The parent may differ from that stream.
                self.convert_named_stream(name)
        stream.location = ""
        try:
            parent = self._convert_stream(stream, name)
        except ConversionError as error:
            raise ConversionError(f"parent `{name}`: {error}") from error

        equivalents = [draft for draft in self.drafts if draft.has_same_records(parent)]
        if equivalents:
            return max(equivalents, key=lambda draft: draft.name == name)
        while parent.name in self._streams or any(draft.name == parent.name for draft in self.drafts):
            parent.name += "_2" if "_parent" in parent.name else "_parent"
        self.drafts.append(parent)
        return parent

    def _convert_stream(self, stream: Component, name: str) -> StreamDraft:
        self._conversion_count += 1
        if self._conversion_count > _MAX_CONVERSION_COUNT:
            raise ConversionError(f"the manifest has more than {_MAX_CONVERSION_COUNT} streams and parent streams")
        stream.require_type("DeclarativeStream")
        retriever = stream.get_child("retriever", "SimpleRetriever")
        retriever.require_type("SimpleRetriever", "AsyncRetriever")
        selector = retriever.get_child("record_selector", "RecordSelector")
        partitioning = Partitioning(retriever, self._scope, self._convert_parent)
        cursor = convert_cursor(stream, self._scope)
        scope = self._scope.with_slice(partitioning.build_partition(), cursor.slice_fields)

        if retriever.type == "AsyncRetriever":
            request_settings, settings = convert_async_retriever(retriever, scope, self._convert_request)
        else:
            request_settings, settings = self._convert_retriever(stream, scope, partitioning, cursor)
        time_filter = cursor.build_record_filter(RECORD, request_settings)
        settings |= convert_record_settings(stream, selector, scope, time_filter)
        settings |= convert_normalization(selector, stream)

        notes: list[str] = []
        settings = {
            **partitioning.build_settings(),
            **request_settings,
            **_convert_primary_key(stream, settings, notes),
            **cursor.build_settings(request_settings, settings),
            **settings,
        }
        settings |= build_array_response_guard(settings)
        _validate_added_fields(settings)
        _validate_settings(name, settings)
        notes += cursor.notes + partitioning.notes
        return StreamDraft(
            name, settings, partitioning.get_field, partitioning.dependencies, partitioning.each_names, notes
        )

    def _convert_retriever(
        self, stream: Component, scope: Scope, partitioning: Partitioning, cursor: Cursor
    ) -> tuple[CommentedConfig, CommentedConfig]:
        """Return the settings of a `SimpleRetriever` that send requests, and those that read the responses."""
        retriever = stream.get_child("retriever", "SimpleRetriever")
        pagination = Pagination(
            retriever.find_child("paginator", "NoPagination"), retriever.find_child("decoder"), scope
        )
        request_scope = scope.with_variables(next_page_token=pagination.token_variable)
        request = self._convert_request(retriever.get_child("requester", "HttpRequester"), request_scope)
        for option, value in (*partitioning.options, *cursor.options):
            if option.location is not Location.JSON:
                value = to_parameter(value)
            if retriever.get_flag("ignore_stream_slicer_parameters_on_paginated_requests"):
                value = build_conditional(negate(pagination.is_later_page), value, NULL)
            request.inject_value(option, value)

        last_record = build_transformed_record(stream, _LAST_RECORD, scope)
        pagination_setting = pagination.build_setting(request, last_record, cursor.build_stop_condition(last_record))
        selector = retriever.get_child("record_selector", "RecordSelector")
        if selector.get_value("record_filter") and "last_page_size" in str(retriever.get_value("paginator")):
            retriever.reject("`last_page_size` is not supported together with a `record_filter`")
        extractor = selector.get_child("extractor", "DpathExtractor")
        response_settings = convert_extraction(extractor, retriever.find_child("decoder"), scope)
        return request.build_settings(), response_settings | {"pagination": pagination_setting}

    def _convert_request(self, requester: Component, scope: Scope) -> RequestDraft:
        request = convert_requester(requester, scope)
        authentication = convert_authenticator(requester, scope)
        if authentication.option and not request.url.has_fixed_origin and len(request.url.origin) > 1:
            requester.reject("credentials cannot be sent to a host that varies between requests")
        self.authentications.append(authentication)
        apply_authentication(request, authentication, self._shared_authentication or authentication)
        return request


def _convert_primary_key(stream: Component, settings: CommentedConfig, notes: list[str]) -> CommentedConfig:
    """Return `primary_keys`, unless they would add a column or merge distinct records. Then add to `notes`."""
    primary_key = stream.get_value("primary_key") or []
    paths = primary_key if isinstance(primary_key, list) else [primary_key]
    keys = [".".join(map(str, path)) if isinstance(path, list) else str(path) for path in paths]
    if any("." in key for key in keys):
        notes.append(f"To copy its nested key to a column, set `primary_keys: [{', '.join(keys)}]`.")
        return {}
    if uses_variable(
        [to_user_config(values.get(key)) for values in _list_assignments(settings) for key in keys], "now"
    ):
        notes.append("It has no primary key: Airbyte's is the current time, which is the same for all records here.")
        return {}
    dropped_paths = [path for step in settings.get("transforms", ()) for path in step.get("drop", ())]
    is_usable = all(key and not is_template(key) and key not in dropped_paths for key in keys)
    return {"primary_keys": keys} if keys and is_usable else {}


def _list_assignments(settings: CommentedConfig) -> list[CommentedConfig]:
    """Return each mapping from fields to the values that the stream gives them."""
    return [settings.get("columns", {}), *(step.get("set", {}) for step in settings.get("transforms", ()))]


def _validate_added_fields(settings: CommentedConfig) -> None:
    secret_variables = ["secrets"]
    if uses_variable(to_user_config(settings.get("for_each")), "secrets"):
        secret_variables.append("each")
    if uses_variable(to_user_config(_list_assignments(settings)), *secret_variables):
        raise ConversionError("it adds a secret to its records, which the tap would replace with a hash")


def _validate_settings(name: str, settings: CommentedConfig) -> None:
    """Reject a stream that the tap would reject. Settings that are rendered at load time need the inputs' values."""
    raw_settings = to_user_config({"name": name} | resolve_urls(settings, ()))
    raw_settings.pop("start_date", None)
    for group_name, placeholder in (("incremental", "1d"), ("pagination", 1)):
        group: Any = raw_settings.get(group_name)
        for key in ("window", "lookback", "size", "end") if isinstance(group, dict) else ():
            if is_template(group.get(key)):
                group[key] = None if key == "end" else placeholder
    try:
        list(iter_templates(raw_settings))
        config = StreamConfig.model_validate(raw_settings)
    except TemplateError as error:
        raise ConversionError(f"a converted template {error}") from error
    except ValidationError as error:
        details = error.errors()[0]
        location = ".".join(map(str, details["loc"]))
        raise ConversionError(f"the converted setting `{location}` is invalid: {details['msg']}") from error
    for message in (*find_request_errors(config, has_start_date=True), *find_read_pattern_errors(config)):
        raise ConversionError(f"the converted stream is invalid: {message}")
