"""Converts a curl command to settings: a source for its URL and its connection, and its method and body."""

import re
from dataclasses import dataclass
from typing import Any

from rest_core.config.loader import RawConfig, deep_merge
from rest_core.errors import ConfigError, RestError
from rest_core.helpers.masking import register_secret
from rest_core.helpers.urls import parse_query, split_url
from rest_core.scaffold.credentials import is_credential_header, is_credential_param, register_url_secrets
from rest_core.scaffold.curl.body import build_body_settings, replace_body_secrets
from rest_core.scaffold.curl.options import CurlCommand, parse_curl_command
from rest_core.scaffold.curl.templates import convert_variables
from rest_core.scaffold.curl.words import VARIABLE_DELIMITER
from rest_core.scaffold.source import ScaffoldSource
from rest_core.scaffold.yaml_writer import (
    CommentedConfig,
    RawTemplate,
    find_env_variables,
    to_raw_templates,
    to_user_config,
)

# Headers that describe the browser, the connection or one cached response. `Content-Type` belongs to the body.
_OMITTED_HEADER_PATTERN = re.compile(
    r"sec-.*|if-.*|accept-encoding|authority|cache-control|connection|content-(length|type)|dnt|host|pragma|priority"
    r"|range|te|upgrade-insecure-requests",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class CurlRequest:
    """The request of a curl command.

    Attributes:
        source: The URL, with the command's connection settings under those of `--config`.
        settings: The `method`, `headers`, `body_format` and `body` that are not defaults. The body has real secrets.
        unset_settings: Connection settings that `source` lacks, because their variables have no value.
    """

    source: ScaffoldSource
    settings: CommentedConfig
    unset_settings: CommentedConfig

    @property
    def has_unset_variables(self) -> bool:
        """Whether the request cannot be sent, because it uses an environment variable that has no value."""
        return bool(self.unset_settings) or _uses_unset_variable(self.settings, self.source)

    def build_endpoint_config(self) -> tuple[CommentedConfig, RawTemplate]:
        """Build the top-level settings, including `unset_settings`, and the `path`."""
        config, path = self.source.build_endpoint_config()
        return deep_merge(config, self.unset_settings), path

    def replace_body_secrets(self, body: Any) -> Any:
        """Return `body` with a placeholder for each secret."""
        return replace_body_secrets(body, self.source.placeholders)


def build_curl_request(source: ScaffoldSource, text: str) -> CurlRequest:
    """Convert the command `text`, which is the content of `source`.

    Raises:
        ConfigError: If the command cannot be converted.
    """
    command = parse_curl_command(text)
    url, param_templates = _extract_param_templates(command.url)
    _validate_url(url)
    register_url_secrets(url)

    connection = _build_connection_settings(command) | {"params": param_templates}
    if "auth" in source.user_config:
        connection.pop("auth", None)
        headers = connection["headers"].items()
        connection["headers"] = {name: value for name, value in headers if name.lower() != "authorization"}
    usable_settings = deep_merge(connection, source.user_config)
    unset_settings = {
        name: usable_settings.pop(name)
        for name in connection
        if _uses_unset_variable(to_raw_templates(usable_settings[name]), source)
    }
    url_source = source.with_location(url, usable_settings)
    settings: CommentedConfig = {} if command.method == "GET" else {"method": command.method}
    settings |= build_body_settings(command)
    return CurlRequest(url_source, settings, source.placeholders.replace_secrets(unset_settings))


def _uses_unset_variable(value: Any, source: ScaffoldSource) -> bool:
    return not find_env_variables(value) <= source.client.request_builder.base_context["env"].keys()


def _extract_param_templates(url: str) -> tuple[str, RawConfig]:
    """Return `url` without the parameters that have a variable or a sample credential, and their templates."""
    url_without_query, _, query = url.partition("?")
    literal_fields = []
    templates = {}
    for field in filter(None, query.split("&")):
        [(name, value)] = parse_query(f"?{field}")
        template = convert_variables(value, is_credential=is_credential_param(name, value))
        if isinstance(template, RawTemplate):
            templates[to_user_config(name)] = str(template)
        else:
            literal_fields.append(field)
    return f"{url_without_query}?{'&'.join(literal_fields)}".removesuffix("?"), templates


def _validate_url(url: str) -> None:
    if VARIABLE_DELIMITER in url:
        name = url.split(VARIABLE_DELIMITER)[1]
        raise ConfigError(f"The URL of the curl command uses ${name}. Insert its value, or use single quotes")
    try:
        split_url(url)
    except RestError:  # Its message quotes the URL, which may have credentials.
        raise ConfigError("The URL of the curl command has an invalid host or port") from None


def _build_connection_settings(command: CurlCommand) -> RawConfig:
    options = command.settings
    headers = {name: value for name, value in command.headers.items() if not _OMITTED_HEADER_PATTERN.fullmatch(name)}
    token = options.get("oauth2-bearer")
    for name, value in headers.copy().items():
        if name.lower() == "authorization" and value.lower().startswith("bearer "):
            token = headers.pop(name).partition(" ")[2].strip()
        elif is_credential_header(name, value) and _convert_text(value, is_credential=True) == value:
            register_secret(value)

    settings: RawConfig = {}
    if token:
        settings["auth"] = {"type": "bearer", "token": _convert_text(token, is_credential=True)}
    elif "user" in options:
        username, _, password = options["user"].partition(":")
        if not password:  # The username is an API key.
            register_secret(username)
        settings["auth"] = {
            "type": "digest" if "digest" in options else "basic",
            "username": _convert_text(username, is_credential=True),
            "password": _convert_text(password, is_credential=True),
        }
    settings["headers"] = {
        to_user_config(name): _convert_text(value, is_credential=is_credential_header(name, value))
        for name, value in headers.items()
    }
    tls = {"verify": False if "insecure" in options else options.get("cacert")}
    tls |= {name: options.get(name) for name in ("cert", "key")}
    settings["tls"] = {name: to_user_config(value) for name, value in tls.items() if value is not None}
    settings["proxy"] = _convert_text(options.get("proxy", ""), is_credential=False)
    return settings


def _convert_text(text: str, *, is_credential: bool) -> str:
    """Return a template for `text`, in which only shell variables and sample credentials are not literal."""
    return str(to_user_config(convert_variables(text, is_credential=is_credential)))
