"""The top-level settings that the tap and the target share.

The docstring of a field is its user-facing description.
"""

import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator
lazy from dotenv import dotenv_values

from rest_core.config.auth import AuthConfig, ClassAuthConfig
from rest_core.config.request import (
    ConnectionRuleConfig,
    HeaderTemplates,
    ParamTemplates,
    RateLimitList,
    RetryConfig,
    TimeoutConfig,
    TimeoutSetting,
)
from rest_core.config_model import NotTemplated, Secret, SettingsModel, ValidationContext
from rest_core.errors import ConfigError
from rest_core.field_types import Coerce, PositiveCount, SecretString, StringList, TemplateString, validate_with
from rest_core.formats.options import LimitsConfig
from rest_core.helpers.datetimes import get_current_time
from rest_core.helpers.urls import normalize_proxy_url
from rest_core.sync_store.location import SyncStoreLocation
from rest_core.templates.context import TemplateContext, resolve_file
from rest_core.templates.template import compile_template

DOTENV_FILE_NAME = ".env"

DEFAULT_FLATTENING_SEPARATOR = "__"

_SDK_SETTING_PREFIXES = ("stream_map", "faker_", "flattening_")


def build_base_context(
    variables: Mapping[str, Any], secrets: Mapping[str, Any], files_root: str | None
) -> TemplateContext:
    """Build the variables that every template can use. Each request overrides `now`."""
    return {
        "env": _read_environment(),
        "vars": variables,
        "secrets": secrets,
        "file": partial(resolve_file, files_root),
        "now": get_current_time(),
    }


def get_flattening_separator(settings: Mapping[str, Any]) -> str | None:
    """Return the separator in flattened column names, or None if the top-level `settings` do not enable flattening."""
    if not settings.get("flattening_enabled"):
        return None
    return str(settings.get("flattening_separator") or DEFAULT_FLATTENING_SEPARATOR)


def _normalize_stream_maps(stream_maps: dict[str, Any] | None) -> dict[str, Any] | None:
    if stream_maps is None:
        return None
    return {
        name: _join_nested_keys(definition) if isinstance(definition, Mapping) else definition
        for name, definition in stream_maps.items()
    }


def _join_nested_keys(definition: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Convert `profile: {ssn: …}` in a stream map to `profile.ssn: …`. Meltano does the opposite to a dotted key."""
    joined_definition = {}
    for key, expression in definition.items():
        path = f"{prefix}{key}"
        if not isinstance(expression, Mapping):
            joined_definition[path] = expression
        elif expression:
            joined_definition |= _join_nested_keys(expression, f"{path}.")
        else:
            raise ValueError(f"`{path}` is an empty object. To remove a field, set it to `__NULL__`")
    return joined_definition


def validate_base_url(url: str) -> None:
    """Raise `ValueError` unless `url` has an HTTP or HTTPS scheme and a host."""
    if not re.match(r"https?://[^\s/?#]", url.strip(), re.IGNORECASE):
        raise ValueError("must start with https:// or http://, followed by a host")


def _read_environment() -> dict[str, str]:
    """Return the environment variables, over those of the `.env` file in the working directory."""
    if not Path(DOTENV_FILE_NAME).is_file():
        return dict(os.environ)
    try:
        file_values = dotenv_values(DOTENV_FILE_NAME, encoding="utf-8-sig")
    except PermissionError:  # The file belongs to another user's program.
        file_values = {}
    except UnicodeDecodeError as error:
        raise ConfigError(f"{DOTENV_FILE_NAME} has an invalid encoding; save the file as UTF-8") from error
    return {name: value for name, value in file_values.items() if value is not None} | dict(os.environ)


def _validate_static_base_url(url: str) -> None:
    """Validate `url` unless it uses template variables. The loader validates those URLs after rendering."""
    if not compile_template(url).references:
        validate_base_url(url)


def _validate_redis_url(url: str) -> None:
    if not url.startswith(("redis://", "rediss://", "unix://")):
        raise ValueError(
            "must start with redis://, rediss:// or unix://, or be null to keep rate limits local to the process"
        )


def _normalize_proxy_setting(url: str) -> str:
    if not url:
        return url
    return normalize_proxy_url(url)


class TlsConfig(SettingsModel):
    """Certificate verification, client certificates and the TLS version."""

    verify: bool | str = Field(default=True, union_mode="left_to_right")
    """Whether to verify the server's certificate, or the path of a CA bundle to verify it with."""
    min_version: Annotated[Literal["1.0", "1.1", "1.2", "1.3"], Coerce(str, input_type=str | float)] = "1.2"
    """The minimum TLS version."""
    cert: str | None = None
    """The path of a PEM or PKCS#12 client certificate, for mutual TLS (mTLS)."""
    key: SecretString | None = None
    """The path of the client certificate's PEM private key, if `cert` does not contain the key."""
    password: SecretString | None = None
    """The password of the private key or the PKCS#12 file."""

    @model_validator(mode="after")
    def _validate_client_certificate(self) -> Self:
        if self.key and not self.cert:
            raise ValueError("`key` requires `cert`")
        return self


class ConnectionConfig(SettingsModel):
    """The base class of the tap's config and the target's config."""

    # The template variables that get a value during the run, in addition to those of `build_base_context`.
    runtime_variables: ClassVar[frozenset[str]] = frozenset({"auth", "before", "stream"})
    # The runtime variables that only a stream's own requests have, unlike authentication requests and steps.
    stream_variables: ClassVar[frozenset[str]] = frozenset()

    base_url: Annotated[TemplateString, validate_with(_validate_static_base_url)]
    """The base URL of the API. It can use values from authentication, as in `{{ auth.instance_url }}`."""
    auth: AuthConfig | None = None
    """The authentication type and its credentials."""
    headers: HeaderTemplates = Field(default_factory=dict)
    """HTTP headers to send with every request."""
    params: ParamTemplates = Field(default_factory=dict)
    """Query parameters to send with every request."""
    variables: Annotated[dict[str, Any], NotTemplated] = Field(default_factory=dict)
    """Values that templates can use as `{{ vars.name }}`."""
    secrets: Annotated[dict[str, Any], NotTemplated, Secret] = Field(default_factory=dict)
    """Values that templates can use as `{{ secrets.name }}`. They are masked in logs, messages and recordings."""
    secret_files: Annotated[dict[str, str], NotTemplated] = Field(default_factory=dict)
    """Secrets to read from files, as a mapping of names to paths. Each replaces the entry of that name in `secrets`.
    A trailing line break is removed."""
    defaults: Annotated[dict[str, Any], NotTemplated] = Field(default_factory=dict)
    """Default settings for every item of `streams`. An item's own setting replaces the default, except that `headers`
    and `params` are merged."""
    extends: StringList = Field(default_factory=list)
    """A base config to inherit from: a file path, the name of a bundled preset, or a list of those. Objects are merged,
    and streams are merged by name."""
    timeout: TimeoutSetting = Field(default_factory=TimeoutConfig)
    """The read timeout as a duration, or an object with the read timeout (`silence`) and the total timeout
    (`total`)."""
    retries: RetryConfig = Field(default_factory=RetryConfig)
    """Retries with exponential backoff. They apply to connection errors, HTTP 408, 425 and 429, transient 5xx errors,
    and HTTP 403 with rate limit headers."""
    on_reply: list[ConnectionRuleConfig] = Field(default_factory=list)
    """Rules for the errors that any request to the API can get, such as throttling or expired credentials. They apply
    to streams and their steps, and are evaluated before a request's own `on_reply` rules."""
    rate_limit: RateLimitList = Field(default_factory=list)
    """The maximum request rate, such as `10/second` or `100/15m`, or a list of rates. Every request counts against
    it."""
    rate_limit_store: Annotated[SecretString, validate_with(_validate_redis_url)] | None = None
    """The URL of a Redis server through which several processes share `rate_limit` and the delays that the API
    requests."""
    concurrency: Annotated[int, Field(ge=1, le=512)] | None = None
    """The maximum number of concurrent requests. By default, the limit starts at 4 and increases to 16 while response
    latency stays low."""
    tls: TlsConfig = Field(default_factory=TlsConfig)
    """Certificate verification, client certificates and the minimum TLS version."""
    proxy: Annotated[SecretString, AfterValidator(_normalize_proxy_setting)] | None = None
    """The proxy URL, including any username and password. By default, the standard proxy environment variables
    apply."""
    follow_redirects: bool = True
    """Whether to follow HTTP redirects."""
    trusted_hosts: StringList = Field(default_factory=list)
    """Additional hosts that may receive credentials, as `host` or `host:port`."""
    limits: LimitsConfig = Field(default_factory=LimitsConfig)
    """Size limits for responses and other input. Input that exceeds a limit is rejected."""
    files_root: str | None = None
    """The only directory from which the `file()` template function may read."""
    debug_log: str | None = None
    """The path of a file to which every request and response is logged, with secrets masked."""
    summary_file: str | None = None
    """The path of a JSON report with the run's status, counts, latencies and wait times. It is also written after a
    failure."""
    sync_store: SyncStoreLocation | None = None
    """The database that holds keys and hashes between runs, for `detect_deletes` in the tap and change detection in the
    target: the path of a SQLite file, or a PostgreSQL URL."""

    stream_maps: Annotated[dict[str, Any] | None, NotTemplated, AfterValidator(_normalize_stream_maps)] = None
    """Singer SDK stream maps, which transform, filter, alias or duplicate streams."""
    stream_map_config: Annotated[dict[str, Any] | None, NotTemplated] = None
    """Values that stream map expressions can use as `config`."""
    faker_config: Annotated[dict[str, Any] | None, NotTemplated] = None
    """The `seed` and `locale` of `fake` in stream map expressions. It requires the Faker package."""
    flattening_enabled: bool | None = None
    """Whether to flatten nested objects into top-level columns."""
    flattening_max_depth: int | None = None
    """The maximum number of nesting levels to flatten."""
    flattening_max_key_length: PositiveCount | None = None
    """The maximum length of a flattened column name. Longer names are abbreviated."""
    flattening_separator: str | None = None
    """The separator between the parts of a flattened column name. The default is `__`."""

    @classmethod
    def collect_additional_errors(cls, raw_config: Mapping[str, Any], context: ValidationContext, /) -> list[str]:
        """Return the cross-field errors of a config that has already failed validation.

        pydantic skips a model's validators when one of its fields is invalid. A subclass overrides this method so that
        the user sees all errors in one report.
        """
        return []

    def build_template_context(self) -> TemplateContext:
        """Build the variables that every template of this config can use."""
        return build_base_context(self.variables, self.secrets, self.files_root)

    def uses_custom_classes(self) -> bool:
        """Return whether a setting names a class to import."""
        return isinstance(self.auth, ClassAuthConfig)

    def dump_sdk_config(self) -> dict[str, Any]:
        """Return the settings that the SDK reads itself: stream maps, Faker and flattening."""
        sdk_setting_names = {name for name in ConnectionConfig.model_fields if name.startswith(_SDK_SETTING_PREFIXES)}
        return self.model_dump(include=sdk_setting_names, exclude_none=True)

    @model_validator(mode="after")
    def _validate_flattening_depth(self) -> Self:
        if self.flattening_enabled and self.flattening_max_depth is None:
            raise ValueError("`flattening_enabled` requires `flattening_max_depth`")
        return self
