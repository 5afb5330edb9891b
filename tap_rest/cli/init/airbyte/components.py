"""Typed access to the components of a manifest, with `$parameters` applied and unknown fields rejected."""

from collections.abc import Mapping
from typing import Any, NoReturn

_PARAMETERS_KEY = "$parameters"
_FALSE_WORDS = ("no", "off")  # Airbyte reads YAML 1.1.

# The fields that the converter either converts, or ignores because they cannot affect the records.
_FIELDS_BY_TYPE = {
    "DeclarativeStream": "name retriever incremental_sync primary_key schema_loader transformations state_migrations",
    "ConditionalStreams": "condition streams",
    "InlineSchemaLoader": "schema",
    # Retrievers and requests.
    "SimpleRetriever": "requester decoder record_selector paginator partition_router "
    "ignore_stream_slicer_parameters_on_paginated_requests",
    "AsyncRetriever": "record_selector status_mapping status_extractor download_target_extractor download_extractor "
    "creation_requester polling_requester polling_job_timeout failed_retry_wait_time_in_seconds download_requester "
    "download_target_requester download_paginator abort_requester delete_requester partition_router decoder "
    "download_decoder",
    "AsyncJobStatusMap": "running completed failed timeout",
    "HttpRequester": "url_base url path http_method authenticator request_parameters request_headers request_body "
    "request_body_data request_body_json error_handler use_cache use_tcp_keepalive connect_timeout_in_seconds "
    "read_timeout_in_seconds request_options_provider",
    "RequestBodyPlainText": "value",
    "RequestBodyUrlEncodedForm": "value",
    "RequestBodyJsonObject": "value",
    "RequestBodyGraphQL": "value",
    "QueryProperties": "property_list",
    "RequestOption": "inject_into field_name field_path",
    "RequestPath": "",
    # Authenticators.
    "NoAuth": "",
    "ApiKeyAuthenticator": "api_token header inject_into",
    "BearerAuthenticator": "api_token",
    "BasicHttpAuthenticator": "username password",
    "SelectiveAuthenticator": "authenticator_selection_path authenticators",
    "OAuthAuthenticator": "client_id_name client_id client_secret_name client_secret refresh_token_name refresh_token "
    "token_refresh_endpoint access_token_name access_token_value expires_in_name grant_type_name grant_type scopes "
    "refresh_request_body refresh_request_headers send_refresh_request_as_query_params token_expiry_date "
    "token_expiry_date_format refresh_token_error_status_codes refresh_token_error_key refresh_token_error_values "
    "refresh_token_error_messages refresh_token_updater profile_assertion use_profile_assertion",
    "JwtAuthenticator": "secret_key base64_encode_secret_key algorithm token_duration header_prefix jwt_headers "
    "additional_jwt_headers jwt_payload additional_jwt_payload passphrase request_option",
    "SessionTokenAuthenticator": "login_requester session_token_path expiration_duration decoder "
    "request_authentication",
    "Bearer": "",
    "ApiKey": "inject_into api_token",
    # Pagination.
    "NoPagination": "",
    "DefaultPaginator": "pagination_strategy page_size_option page_token_option",
    "CursorPagination": "cursor_value page_size stop_condition",
    "OffsetIncrement": "page_size inject_on_first_request",
    "PageIncrement": "page_size start_from_page inject_on_first_request",
    # Cursors and partitions.
    "DatetimeBasedCursor": "cursor_field allow_catalog_defined_cursor_field cursor_datetime_formats start_datetime "
    "start_time_option end_datetime end_time_option datetime_format cursor_granularity is_data_feed step "
    "is_client_side_incremental is_compare_strictly global_substream_cursor lookback_window partition_field_end "
    "partition_field_start",
    "IncrementingCountCursor": "cursor_field allow_catalog_defined_cursor_field start_value start_value_option",
    "MinMaxDatetime": "datetime datetime_format max_datetime min_datetime min_datetime_format",
    "ListPartitionRouter": "cursor_field values request_option",
    "SubstreamPartitionRouter": "parent_stream_configs",
    "ParentStreamConfig": "stream parent_key partition_field request_option incremental_dependency extra_fields",
    "GroupingPartitionRouter": "group_size underlying_partition_router deduplicate",
    # Records.
    "RecordSelector": "extractor record_filter schema_normalization transform_before_filtering",
    "DpathExtractor": "field_path record_expander",
    "RecordExpander": "expand_records_from_field on_no_records",
    "RecordFilter": "condition",
    "JsonDecoder": "",
    "JsonlDecoder": "",
    "XmlDecoder": "",
    "IterableDecoder": "",
    "CsvDecoder": "encoding delimiter set_values_to_none",
    "GzipDecoder": "decoder",
    "ZipfileDecoder": "decoder",
    "AddFields": "fields condition",
    "AddedFieldDefinition": "path value value_type",
    "RemoveFields": "field_pointers condition",
    "DpathFlattenFields": "field_path delete_origin_value replace_record key_transformation",
    "KeyTransformation": "prefix suffix",
    "KeysToLower": "",
    "KeysToSnakeCase": "",
    "KeysReplace": "old new",
    # Errors and rate limits.
    "CompositeErrorHandler": "error_handlers",
    "DefaultErrorHandler": "backoff_strategies max_retries response_filters",
    "HttpResponseFilter": "action failure_type error_message error_message_contains http_codes predicate",
    "ConstantBackoffStrategy": "backoff_time_in_seconds jitter_range_in_seconds",
    "ExponentialBackoffStrategy": "factor jitter_range_in_seconds",
    "WaitTimeFromHeader": "header regex max_waiting_time_in_seconds",
    "WaitUntilTimeFromHeader": "header regex min_wait max_waiting_time_in_seconds",
    "WaitTimeFromResponse": "wait_time_in_seconds max_waiting_time_in_seconds",
    "HTTPAPIBudget": "policies ratelimit_reset_header ratelimit_remaining_header status_codes_for_ratelimit_hit",
    "FixedWindowCallRatePolicy": "period call_limit matchers",
    "MovingWindowCallRatePolicy": "rates matchers",
    "UnlimitedCallRatePolicy": "matchers",
    "Rate": "limit interval",
    "HttpRequestRegexMatcher": "method url_base url_path_pattern params headers weight",
    "ConcurrencyLevel": "default_concurrency max_concurrency",
    # Inputs.
    "ConfigAddFields": "fields condition",
    "ConfigRemapField": "map field_path",
    "ConfigRemoveFields": "field_pointers condition",
}
# Airbyte ignores a field that belongs to another type, and `$parameters` puts such fields everywhere.
_KNOWN_FIELDS = frozenset({"type", "description", _PARAMETERS_KEY, *" ".join(_FIELDS_BY_TYPE.values()).split()})
# The fields that change the records even if they come from `$parameters`, and that have no equivalent.
_UNSUPPORTED_FIELDS_BY_TYPE = {
    "DeclarativeStream": ("file_uploader",),
    "SimpleRetriever": ("pagination_reset", "page_size_reduction", "request_window_splitting"),
    "HttpRequester": ("query_properties", "fetch_properties_from_endpoint"),
    "QueryProperties": ("always_include_properties", "property_chunking", "property_selector"),
    "RecordExpander": ("remain_original_record", "parent_fields", "merge_parent", "truncated_list_retriever"),
    "DatetimeBasedCursor": ("clamping",),
    "ParentStreamConfig": ("lazy_read_pointer",),
}


class ConversionError(Exception):
    """A part of the manifest has no exact equivalent, or is invalid. The streams that use it are left out."""


class Component:
    """One typed object of a manifest.

    Attributes:
        type: The component's type.
        parameters: Its own and its ancestors' `$parameters`, which also fill its empty fields.
        location: Its path in the stream, for messages.

    Raises:
        ConversionError: From any method, if a type or a field is unknown, or a value has the wrong type.
    """

    def __init__(self, node: Any, location: str, default_type: str = "", parameters: Mapping[str, Any] = {}) -> None:
        self.location = location
        if not isinstance(node, dict) or not isinstance(node.get(_PARAMETERS_KEY, {}), dict):
            self.reject("must be an object, and so must its `$parameters`")
        self._fields: dict[str, Any] = node
        self.type = str(node.get("type") or default_type)
        self.parameters: dict[str, Any] = {**parameters, **node.get(_PARAMETERS_KEY, {})}

        if "class_name" in node:
            self.reject(f"uses the custom Python class `{node['class_name']}`")
        if self.type not in _FIELDS_BY_TYPE:
            self.reject(f"the type `{self.type}` is not supported" if self.type else "has no `type`")
        unknown_fields = [name for name in node if name not in _KNOWN_FIELDS and name not in self.parameters]
        for name in (*_UNSUPPORTED_FIELDS_BY_TYPE.get(self.type, ()), *unknown_fields):
            if self.get_value(name):
                self.reject(f"the field `{name}` of {self.type} is not supported")

    def reject(self, reason: str) -> NoReturn:
        """Raise `ConversionError` with this component's location."""
        raise ConversionError(f"{self.location}: {reason}" if self.location else reason)

    def require_type(self, *expected_types: str) -> None:
        """Reject a component that has none of `expected_types`."""
        if self.type not in expected_types:
            self.reject(f"expected {' or '.join(expected_types)}, but found {self.type}")

    def get_value(self, name: str) -> Any:
        """Return a field of any type, or None."""
        value = self._fields.get(name)
        return value or self.parameters.get(name, value)

    def get_flag(self, name: str) -> bool:
        """Return a boolean field, which is false by default."""
        value = self.get_value(name)
        return bool(value) and str(value).lower() not in _FALSE_WORDS

    def get_text(self, name: str, default: str | None = None) -> str:
        """Return a scalar field as a string. The field is required if there is no `default`."""
        value = self.get_value(name)
        if isinstance(value, (dict, list)):
            self.reject(f"`{name}` must be a string")
        if value is not None and value != "":
            return str(value)
        if default is None:
            self.reject(f"`{name}` is required")
        return default

    def get_list(self, name: str) -> list[Any]:
        """Return a list field, which is empty by default."""
        value = self.get_value(name) or []
        if not isinstance(value, list):
            self.reject(f"`{name}` must be a list")
        return value

    def get_mapping(self, name: str) -> dict[str, Any]:
        """Return an object field that is not a component. It is empty by default."""
        value = self.get_value(name) or {}
        if not isinstance(value, dict):
            self.reject(f"`{name}` must be an object")
        return {key: item for key, item in value.items() if key != _PARAMETERS_KEY}

    def find_child(self, name: str, default_type: str = "") -> Component | None:
        """Return the component in the field `name`, or None if the field is empty."""
        node = self.get_value(name)
        return self.build_child(node, name, default_type) if node else None

    def get_child(self, name: str, default_type: str = "") -> Component:
        """Return the component in the required field `name`."""
        return self.find_child(name, default_type) or self.reject(f"`{name}` is required")

    def list_children(self, name: str, default_type: str = "") -> list[Component]:
        """Return the components in the field `name`, which holds a list or a single component."""
        if isinstance(self.get_value(name), dict):
            return [self.get_child(name, default_type)]
        return [self.build_child(node, name, default_type) for node in self.get_list(name)]

    def build_child(self, node: Any, name: str, default_type: str = "") -> Component:
        """Wrap `node`, which is in the field `name`. It inherits every parameter except the one of that name."""
        parameters = {key: value for key, value in self.parameters.items() if key != name}
        return Component(node, f"{self.location}.{name}".lstrip("."), default_type, parameters)
