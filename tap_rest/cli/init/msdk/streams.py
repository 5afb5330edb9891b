"""Converts a stream of tap-rest-api-msdk: its request, its incremental filter and its flattening."""

import json
import re
from functools import partial
from typing import Any

from rest_core.errors import ConfigError
from rest_core.helpers.files import load_data_file
from rest_core.helpers.urls import parse_query
from rest_core.scaffold.credentials import is_credential_header
from rest_core.scaffold.placeholders import SecretPlaceholders
from rest_core.scaffold.yaml_writer import (
    CommentedConfig,
    CommentedValue,
    RawTemplate,
    to_raw_templates,
    to_user_config,
)
from tap_rest.cli.init.msdk.connection import convert_url, replace_credentials
from tap_rest.cli.init.msdk.model import MsdkConfig, MsdkStream
from tap_rest.cli.init.msdk.pagination import convert_pagination

_BOOKMARK_PATTERN = re.compile(r"\$last_run_date\b|\$\{last_run_date\}")
_RAW_JSON_COLUMN = "_sdc_raw_json"
_TIMESTAMP_FORMAT = "%Y-%m-%dT%H:%M:%S"
# The sort parameters that the `header_link` response style adds, by replication key.
_LINK_SORT_PARAMS = {
    "updated_at": {"sort": "updated", "direction": "asc"},
    "starred_at": {"sort": "created", "direction": "desc"},
    "created_at": {"sort": "created", "direction": "desc"},
    "commit_timestamp": {"direction": "desc"},
}


def convert_stream(config: MsdkConfig, stream: MsdkStream, placeholders: SecretPlaceholders) -> CommentedConfig:
    """Return the item of `streams` for `stream`.

    Raises:
        ConfigError: If its `source_search_query` or its schema file is invalid.
    """
    get_setting = partial(config.get_stream_setting, stream)
    path = get_setting("path")
    params = replace_credentials(config.params | stream.params, placeholders)
    pagination = convert_pagination(config, params)
    params.pop(to_user_config(pagination).get("size_param"), None)
    filter_params = _convert_filter(config, stream)
    params |= filter_params

    path_type = type(path)  # The parts of a template are templates.
    path_params = replace_credentials({name: path_type(value) for name, value in parse_query(path)}, placeholders)
    is_body = config.use_request_body_not_params
    settings = {
        "name": stream.name,
        "path": convert_url(path_type(path.partition("?")[0]), placeholders),
        "params": path_params if is_body else path_params | params,
        "body": params if is_body else None,
        "headers": replace_credentials(stream.headers, placeholders, is_credential_header),
        "records": get_setting("records_path"),
        "primary_keys": get_setting("primary_keys"),
        "replication_key": get_setting("replication_key"),
        **(_convert_start(config, stream) if "since" in str(filter_params) else {}),
        "pagination": pagination,
        "transforms": _build_transforms(config, get_setting("except_keys")),
        "schema": to_raw_templates(stream.json_schema),
    }
    return {name: value for name, value in settings.items() if value or name == "path"}


def _convert_filter(config: MsdkConfig, stream: MsdkStream) -> CommentedConfig:
    """Return the parameters that an incremental stream adds to its request."""
    get_setting = partial(config.get_stream_setting, stream)
    replication_key = get_setting("replication_key")
    field_name = get_setting("source_search_field")
    query = get_setting("source_search_query")
    style = config.pagination_response_style
    if not replication_key:
        return {}
    if style == "header_link":
        return _LINK_SORT_PARAMS.get(replication_key, {}) | {"since": RawTemplate("{{ since }}")}
    if style == "hateoas_body" and field_name and not query:
        return {field_name: _convert_query("gt$last_run_date")}
    if not field_name or not query:
        return {} if style == "hateoas_body" else {"sort": "asc", "order_by": replication_key}
    if not config.use_request_body_not_params:
        return {field_name: _convert_query(query)}
    try:
        return {field_name: _convert_query(json.loads(query))}
    except ValueError as error:
        raise ConfigError(f"{stream.name}: `source_search_query` must be JSON with quoted values: {error}") from error


def _convert_query(value: Any) -> Any:
    """Replace `$last_run_date` with `since`. A value that uses it is null, and not sent, until there is a bookmark."""
    if isinstance(value, dict):
        return {key: _convert_query(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_convert_query, value))
    if not isinstance(value, str):
        return value

    literals = [text.replace("$$", "$") for text in _BOOKMARK_PATTERN.split(value)]
    if len(literals) == 1:
        return literals[0]
    if literals == ["", ""]:
        return RawTemplate("{{ since }}")
    operands = [operand for text in literals for operand in (ascii(text), "since")][:-1]
    concatenation = " ~ ".join(operand for operand in operands if operand != "''")
    return RawTemplate(f"{{{{ ({concatenation}) if since else none }}}}")


def _convert_start(config: MsdkConfig, stream: MsdkStream) -> CommentedConfig:
    """Return the start and the format of `since`. Without a filter, that tap reads every record, whatever its date."""
    settings: CommentedConfig = {"start_date": config.start_date}
    if stream.start_date and not config.start_date:
        comment = "tap-rest-api-msdk ignores a stream's own `start_date`. Enable it to skip older records."
        settings["start_date"] = CommentedValue(stream.start_date, comment, is_commented_out=True)

    schema = load_data_file(stream.json_schema) if isinstance(stream.json_schema, str) else stream.json_schema
    match schema:
        case {"properties": dict(properties)} if config.pagination_response_style != "header_link":
            key_schema = properties.get(config.get_stream_setting(stream, "replication_key"))
            if isinstance(key_schema, dict) and key_schema.get("format") == "date-time":
                settings["incremental"] = {"format": _TIMESTAMP_FORMAT}
    return settings


def _build_transforms(config: MsdkConfig, except_keys: list[str]) -> list[CommentedConfig]:
    """Return the steps that give each record the columns that it has in that tap."""
    steps: list[CommentedConfig] = []
    flatten: CommentedConfig = {"separator": "_"}
    if except_keys:
        flatten["as_json"] = except_keys
    if config.store_raw_json_message:
        steps.append({"set": {_RAW_JSON_COLUMN: RawTemplate("{{ record }}")}})
        flatten["unchanged"] = [_RAW_JSON_COLUMN]
    return [*steps, {"flatten": flatten}, {"rename_keys": {"replace": [{"pattern": "[-.]", "with": "_"}]}}]
