"""Converts the body of a curl command to settings, and replaces its secrets with placeholders."""

import email
import email.policy
import json
from collections.abc import Iterable
from typing import Any

from rest_core.errors import ConfigError
from rest_core.helpers.json import loads
from rest_core.helpers.masking import mask_credentials, register_secret
from rest_core.helpers.text import to_text
from rest_core.helpers.urls import parse_query
from rest_core.scaffold.credentials import (
    ENV_TAG_PATTERN,
    find_text_credentials,
    is_credential_field,
    replace_text_credentials,
)
from rest_core.scaffold.curl.options import CurlCommand
from rest_core.scaffold.curl.templates import convert_variables, is_sample_credential
from rest_core.scaffold.placeholders import SecretPlaceholders
from rest_core.scaffold.yaml_writer import CommentedConfig, RawTemplate

_DEFAULT_CONTENT_TYPES = {"json": "application/json", "form": "application/x-www-form-urlencoded"}


def build_body_settings(command: CurlCommand) -> CommentedConfig:
    """Return the `headers`, `body_format` and `body` that are not defaults, and register the body's secrets.

    Raises:
        ConfigError: If the body is malformed.
    """
    content_type = next((value for name, value in command.headers.items() if name.lower() == "content-type"), "")
    if command.form_fields:
        body_format, body = "multipart", _group_fields(command.form_fields)
    elif command.body_text:
        body_format, body = _parse_body(command.body_text, content_type)
    else:
        return {}

    settings: CommentedConfig = {}
    if content_type and body_format != "multipart" and content_type != _DEFAULT_CONTENT_TYPES.get(body_format):
        settings["headers"] = {"Content-Type": content_type}
    if body_format != "json":
        settings["body_format"] = body_format
    return settings | {"body": _convert_value(body, is_credential=False)}


def replace_body_secrets(value: Any, placeholders: SecretPlaceholders, name: str = "body") -> Any:
    """Return `value`, which is the field `name` of a body, with a placeholder for each secret."""
    if isinstance(value, dict):
        return {key: replace_body_secrets(item, placeholders, key) for key, item in value.items()}
    if isinstance(value, list):
        return [replace_body_secrets(item, placeholders, name) for item in value]
    if isinstance(value, str):
        value = replace_text_credentials(value, placeholders)
    if not isinstance(value, (str, int)):
        return value
    # A short secret can occur by chance in the name of a placeholder.
    literal_text = ENV_TAG_PATTERN.sub("", value) if isinstance(value, RawTemplate) else to_text(value)
    if mask_credentials(literal_text) != literal_text:
        return placeholders.allocate_placeholder(name, to_text(value))
    return value


def _convert_value(value: Any, *, is_credential: bool) -> Any:
    """Return `value` with a template for each variable, and register its other credentials."""
    if isinstance(value, dict):
        return {
            name: _convert_value(item, is_credential=is_credential or is_credential_field(name, item))
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_convert_value(item, is_credential=is_credential) for item in value]
    if isinstance(value, str):
        value = convert_variables(value, is_credential=is_credential and is_sample_credential(value))
    if isinstance(value, RawTemplate):
        return value
    if is_credential:
        register_secret(value)
    elif isinstance(value, str):
        register_secret([value[start:end] for _, start, end in find_text_credentials(value)])
    return value


def _parse_body(text: str, content_type: str) -> tuple[str, Any]:
    """Return the format and the value of a body. Documentation often omits the content type of a JSON body."""
    media_type = content_type.partition(";")[0].strip().lower()
    is_declared_json = media_type.endswith(("/json", "+json"))
    if is_declared_json or text.lstrip().startswith(("{", "[")):
        try:
            return "json", loads(text)
        except ValueError, RecursionError:
            if is_declared_json:
                raise ConfigError(f"The body of the curl command is not valid JSON{_locate_json_error(text)}") from None
    if media_type == "multipart/form-data":
        return "multipart", _parse_multipart_body(text, content_type)
    if "=" not in text or text.lstrip().startswith("<") or media_type not in ("", _DEFAULT_CONTENT_TYPES["form"]):
        return "text", text
    return "form", _group_fields(parse_query(f"?{text}"))


def _locate_json_error(text: str) -> str:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return f": {error.msg}, at line {error.lineno}, column {error.colno} of the body"
    except ValueError, RecursionError:
        pass
    return ""


def _parse_multipart_body(text: str, content_type: str) -> dict[str, Any]:
    """Return the fields of a form that a browser has copied with its boundaries."""
    message = email.message_from_string(f"Content-Type: {content_type}\r\n\r\n{text}", policy=email.policy.HTTP)
    parts = list(message.iter_parts())
    if not parts or any(part.get_filename() is not None for part in parts):
        raise ConfigError("The multipart body of the curl command has a file or no field. Write each field with --form")
    return _group_fields(
        (str(part.get_param("name", "", "content-disposition")), str(part.get_payload())) for part in parts
    )


def _group_fields(fields: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Return the value of each field, or the list of its values if it is repeated."""
    values_by_name: dict[str, list[str]] = {}
    for name, value in fields:
        values_by_name.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in values_by_name.items()}
