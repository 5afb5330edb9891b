"""Generates a route from a curl command, without sending it."""

from typing import Any

from rest_core.scaffold.curl.request import CurlRequest
from rest_core.scaffold.placeholders import build_field_template
from rest_core.scaffold.yaml_writer import CommentedConfig, CommentedValue, RawTemplate, mark_as_guess


def build_curl_config(request: CurlRequest) -> CommentedConfig:
    """Return a config with one route, whose body takes each value from the record's field of the same name."""
    source = request.source
    connection_config, path = request.build_endpoint_config()
    method = request.settings.get("method", "POST")
    route: CommentedConfig = {"name": source.stream_name, "method": method, "path": path}
    if method != "POST":
        comment = "To do: if the path identifies one resource, replace its ID with a template such as {{ record.id }}."
        route["path"] = CommentedValue(path, comment)
    if source.params:
        route["params"] = source.params
    route |= request.settings

    body = request.replace_body_secrets(route.pop("body", None))
    if isinstance(body, list) and body:
        route["batch"] = mark_as_guess({"size": 100}, "the body is a list, so it can have many records.")
        body = body[0]
    if isinstance(body, dict):
        route["body"] = mark_as_guess(_map_fields(body), "each value comes from the record's field of the same name.")
    elif body is not None:
        route["body"] = CommentedValue(body, "To do: replace the sample values with templates such as {{ record.id }}.")
    return connection_config | {"streams": [route]}


def _map_fields(fields: dict[str, Any]) -> CommentedConfig:
    mapped_fields: CommentedConfig = {}
    for name, value in fields.items():
        if isinstance(value, dict) and value:
            mapped_fields[name] = _map_fields(value)
        else:
            is_constant = isinstance(value, RawTemplate) or (
                name == "query" and str(value).lstrip().startswith("mutation")
            )
            mapped_fields[name] = value if is_constant else build_field_template("record", name)
    return mapped_fields
