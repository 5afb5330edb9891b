"""The input of `--init`: the location of the API or its description, and the settings from `--config`."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

import click

from rest_core.config.connection import ConnectionConfig
from rest_core.config.loader import RawConfig, deep_merge, get_stream_name, validate_config
from rest_core.console.logging import is_interactive_terminal
from rest_core.errors import ConfigError
from rest_core.helpers.masking import mask_text, register_secret
from rest_core.helpers.text import to_text
from rest_core.helpers.urls import is_absolute_url, parse_query, split_url
from rest_core.http.client import ClientFactory, HttpClient
from rest_core.scaffold.credentials import is_credential_param
from rest_core.scaffold.placeholders import SecretPlaceholders, to_snake_case
from rest_core.scaffold.side_effects import is_action_target
from rest_core.scaffold.yaml_writer import CommentedConfig, RawTemplate, to_user_config
lazy from rest_core.console.confirmation import request_confirmation

EXAMPLE_BASE_URL = "https://api.example.com"
DEFAULT_STREAM_NAME = "rows"
STDIN_LOCATION = "-"

# `--init` is interactive, so it fails sooner than a sync.
_INTERACTIVE_RETRY_SETTINGS = {"retries": {"attempts": 2, "max_wait": 60}, "timeout": 30}
# The settings that an anonymous client keeps. `tls` and `proxy` can refer to the others.
_TRANSPORT_SETTINGS = ("tls", "proxy", "variables", "secrets", "secret_files")
_PLUGIN_VARIABLES = frozenset({"since", "until", "token", "parent", "each", "page", "record", "items"})
_MAX_LISTED_ENDPOINTS = 40


def print_config(
    generate_config: Callable[[ScaffoldSource], str],
    model: type[ConnectionConfig],
    user_config: RawConfig,
    flags: Mapping[str, Any],
    create_client: ClientFactory,
) -> None:
    """Run `--init`, and print the config as UTF-8 regardless of the locale, because config files are read as UTF-8.

    Args:
        generate_config: The plugin's generator, which returns YAML.
        model: The plugin's config model.
        user_config: The settings from `--config`.
        flags: The command-line options.
        create_client: Creates the clients that fetch the source and probe the API.
    """
    source = ScaffoldSource(flags["init"], user_config, flags["endpoint"], model, create_client)
    source.confirm = lambda prompt: flags["yes"] or _confirm_on_terminal(prompt)
    click.echo(generate_config(source).encode(), nl=False)


def quote_path(path: str) -> str:
    """Percent-encode `path`, including any braces, so that it cannot contain a template."""
    return quote(path, safe="/%:@!$&'()*+,;=?[]", errors="replace")


@dataclass(frozen=True)
class SourceUrl:
    """The parts of the URL that was passed to `--init`.

    Attributes:
        origin: The scheme, host and port.
        path: The percent-encoded path.
        params: The query parameters that are not credentials.
        credentials: The `auth` and `params` settings that are equivalent to the credentials in the URL.
    """

    origin: str
    path: str
    params: dict[str, Any]
    credentials: RawConfig

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Parse an absolute URL."""
        origin, request_target = split_url(url)
        values_by_name: dict[str, list[str]] = {}
        for name, value in parse_query(request_target):
            values_by_name.setdefault(name, []).append(value)

        params: dict[str, Any] = {}
        credentials: RawConfig = {}
        for name, values in values_by_name.items():
            param_value = values if len(values) > 1 else values[0]
            if is_credential_param(name, values[0]):
                credentials.setdefault("params", {})[name] = param_value
            else:
                params[name] = param_value

        url_parts = urlsplit(url)
        if url_parts.username:
            credentials["auth"] = {
                "type": "basic",
                "username": unquote(url_parts.username),
                "password": unquote(url_parts.password or ""),
            }
        path = quote_path(request_target.partition("?")[0])
        return cls(str(origin), path, params, to_user_config(credentials))


class ScaffoldSource:
    """An OpenAPI document, an OData service or a single endpoint, with the settings to connect to it.

    Attributes:
        parsed_url: The parts of `location`, or None if it is a file or stdin.
        user_config: The non-empty settings from `--config` except `streams`, merged with the URL's credentials.
        client: A client with `user_config`.
        confirm: Returns the answer to a yes-or-no prompt. By default, every answer is no.
    """

    def __init__(
        self,
        location: str,
        user_config: RawConfig,
        endpoint_globs: Sequence[str],
        model: type[ConnectionConfig],
        create_client: ClientFactory,
    ) -> None:
        """Validate the settings and create a client.

        Args:
            location: The argument of `--init`: a URL, a file path, or `-` for stdin.
            user_config: The settings from `--config`, which may lack `base_url`.
            endpoint_globs: The arguments of `--endpoint`.
            model: The plugin's config model.
            create_client: Creates a client from a validated config.
        """
        self.endpoint_globs = endpoint_globs
        self.placeholders = SecretPlaceholders()
        self.confirm: Callable[[str], bool] = lambda _: False
        self._client_factory = create_client
        self._plugin_setting_names = model.model_fields.keys() - ConnectionConfig.model_fields.keys()
        self._set_location(location, user_config)

    def with_location(self, location: str, user_config: RawConfig) -> Self:
        """Return a source for another location and other settings, which shares this one's placeholders."""
        source = copy.copy(self)
        source._set_location(location, user_config)
        return source

    def _set_location(self, location: str, user_config: RawConfig) -> None:
        self.location = location
        self.parsed_url = SourceUrl.from_url(location) if is_absolute_url(location) else None
        self._config_without_url_credentials = {
            key: value for key, value in user_config.items() if key != "streams" and value not in (None, "", {}, [])
        }
        self.user_config: RawConfig = self._config_without_url_credentials
        if self.parsed_url:
            self.user_config = deep_merge(self.user_config, self.parsed_url.credentials)
            register_secret(self.parsed_url.credentials.get("params"))
        self.client = self.create_client()

    @property
    def url(self) -> str:
        """The source URL without its query and credentials."""
        assert self.parsed_url
        return self.parsed_url.origin + self.parsed_url.path

    @property
    def display_name(self) -> str:
        """The location of the source, for messages."""
        if self.parsed_url:
            return self.url
        return "Standard input" if self.location == STDIN_LOCATION else self.location

    @property
    def is_action(self) -> bool:
        """Whether the source is a URL that is named like an action with side effects, such as `/logout`."""
        return self.parsed_url is not None and is_action_target(split_url(self.location)[1])

    @property
    def params(self) -> CommentedConfig:
        """The URL's non-credential query parameters, with a placeholder for any value that contains a secret."""
        assert self.parsed_url
        params = dict(self.parsed_url.params)
        for name, value in self.parsed_url.params.items():
            text = to_text(value)
            if mask_text(text) != text:
                params[name] = self.placeholders.allocate_placeholder(name, text)
        return params

    @property
    def stream_name(self) -> str:
        """The stream name for the URL's endpoint."""
        last_segment = unquote(get_stream_name({"path": self.url}) or "")
        return to_snake_case(mask_text(last_segment)) or DEFAULT_STREAM_NAME

    def create_client(self, **overrides: Any) -> HttpClient:
        """Create a client with the connection settings of `user_config` and with `overrides`."""
        config = {key: value for key, value in self.user_config.items() if key not in self._plugin_setting_names}
        return self._create_interactive_client(config | overrides)

    def create_anonymous_client(self) -> HttpClient:
        """Create a client that has the TLS and proxy settings, but no credentials."""
        config = {key: value for key, value in self.user_config.items() if key in _TRANSPORT_SETTINGS}
        return self._create_interactive_client(config)

    def build_connection_config(
        self, detected_config: Mapping[str, Any], *, is_cross_origin: bool = False
    ) -> CommentedConfig:
        """Merge the user's settings, with placeholders for their secrets, over `detected_config`.

        Args:
            detected_config: The top-level settings that were derived from the source.
            is_cross_origin: Whether the API's origin differs from that of the source URL. The URL's credentials are
                then omitted, because they are valid only for its own origin.
        """
        user_config = self._config_without_url_credentials if is_cross_origin else self.user_config
        config = dict(detected_config)
        for key, value in self.placeholders.replace_secrets(user_config).items():
            if key in ("headers", "params") and isinstance(config.get(key), dict):
                config[key] = config[key] | value
            else:
                config[key] = value
        return config

    def build_endpoint_config(self) -> tuple[CommentedConfig, RawTemplate]:
        """Build the top-level settings and the `path` for a source that is a single endpoint.

        Raises:
            ConfigError: `--endpoint` was used, although there is nothing to select from.
        """
        if self.endpoint_globs:
            raise ConfigError(f"--endpoint requires an OpenAPI document or an OData service, but {self.url} is neither")
        base_url = self.client.base_url.partition("?")[0].rstrip("/")
        path = self.url
        if f"{self.url}/".startswith(f"{base_url}/"):
            path = self.url.removeprefix(base_url) or "/"
        config = self.build_connection_config({"base_url": base_url})
        return config, self.placeholders.replace_path_secrets(path)

    def select_endpoints[EndpointT](
        self,
        endpoints: Sequence[EndpointT],
        get_names: Callable[[EndpointT], Sequence[str]],
        is_default: Callable[[EndpointT], bool] = lambda endpoint: True,
    ) -> list[EndpointT]:
        """Return the endpoints that `--endpoint` selects, in their original order.

        Args:
            endpoints: All endpoints of the source.
            get_names: Returns the names that a glob can match. The first name is used in error messages.
            is_default: Returns whether an endpoint is selected without `--endpoint`. A glob selects the other
                endpoints only if it matches no default endpoint.

        Raises:
            ConfigError: A glob matches no endpoint.
        """
        if not self.endpoint_globs:
            return list(filter(is_default, endpoints))
        selected_endpoints: list[EndpointT] = []
        for glob in self.endpoint_globs:
            matches = [endpoint for endpoint in endpoints if _matches_any_name(glob, get_names(endpoint))]
            if not matches:
                names = list(dict.fromkeys(get_names(endpoint)[0] for endpoint in endpoints))
                raise ConfigError(f"--endpoint {glob} matches none of: {', '.join(names[:_MAX_LISTED_ENDPOINTS])}")
            default_matches = list(filter(is_default, matches))
            selected_endpoints.extend(default_matches or matches)
        return [endpoint for endpoint in endpoints if endpoint in selected_endpoints]

    def _create_interactive_client(self, overrides: RawConfig) -> HttpClient:
        base_url = self.parsed_url.origin if self.parsed_url else EXAMPLE_BASE_URL
        raw_config = {"base_url": base_url, **_INTERACTIVE_RETRY_SETTINGS, **overrides}
        return self._client_factory(validate_config(raw_config, _ScaffoldConnectionConfig))


class _ScaffoldConnectionConfig(ConnectionConfig):
    """Connection settings whose templates can use the variables of either plugin."""

    runtime_variables = ConnectionConfig.runtime_variables | _PLUGIN_VARIABLES


def _confirm_on_terminal(prompt: str) -> bool:
    if not is_interactive_terminal():
        return False
    try:
        return request_confirmation(prompt)
    except OSError:
        return False


def _matches_any_name(glob: str, names: Sequence[str]) -> bool:
    """Match case-insensitively, and ignore leading and trailing slashes."""
    pattern = glob.lower().strip("/")
    return any(fnmatchcase(name.lower().strip("/"), pattern) for name in names)
