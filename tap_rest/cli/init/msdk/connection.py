"""Converts the base URL, the authentication and the backoff of tap-rest-api-msdk."""

from collections.abc import Callable, Mapping
from typing import Any

from rest_core.errors import ConfigError
from rest_core.helpers.masking import register_secret
from rest_core.helpers.text import to_text
from rest_core.scaffold.credentials import (
    is_credential_header,
    is_credential_param,
    register_url_secrets,
    replace_text_credentials,
)
from rest_core.scaffold.placeholders import SecretPlaceholders, build_env_template, build_field_expression
from rest_core.scaffold.source import quote_path
from rest_core.scaffold.yaml_writer import CommentedConfig, RawTemplate, to_raw_templates
from tap_rest.cli.init.msdk.model import MsdkConfig

_STANDARD_GRANTS = ("client_credentials", "refresh_token", "password")
_AWS_SECRET_NAMES = ("access_key_id", "secret_access_key", "session_token")


def convert_connection(config: MsdkConfig, placeholders: SecretPlaceholders) -> CommentedConfig:
    """Return the top-level settings. Every credential becomes a placeholder."""
    headers = config.headers | ({"User-Agent": config.user_agent} if config.user_agent else {})
    settings = {
        "base_url": convert_url(config.api_url, placeholders),
        "auth": _convert_auth(config, placeholders),
        "headers": replace_credentials(headers, placeholders, is_credential_header),
        "on_reply": _convert_backoff(config),
        "stream_maps": to_raw_templates(config.stream_maps),
        "stream_map_config": replace_credentials(config.stream_map_config or {}, placeholders),
    }
    return {name: value for name, value in settings.items() if value}


def replace_credentials(
    fields: Mapping[str, Any],
    placeholders: SecretPlaceholders,
    is_credential: Callable[[str, str], bool] = is_credential_param,
) -> CommentedConfig:
    """Return parameters or headers, with a placeholder for each credential at any depth."""

    def convert_value(name: str, value: Any) -> Any:
        if is_credential(name, to_text(value)):
            return _convert_secret(name, value, placeholders)
        if isinstance(value, dict):
            return replace_credentials(value, placeholders, is_credential)
        if isinstance(value, list):
            return [convert_value(name, item) for item in value]
        return replace_text_credentials(value, placeholders) if isinstance(value, str) else value

    return {name: convert_value(name, value) for name, value in fields.items()}


def convert_url(url: str, placeholders: SecretPlaceholders) -> RawTemplate:
    """Return a URL or a path, with a placeholder for each credential."""
    if isinstance(url, RawTemplate):
        return url
    register_url_secrets(url)
    return placeholders.replace_path_secrets(quote_path(url))


def _convert_secret(name: str, value: Any, placeholders: SecretPlaceholders) -> Any:
    """Return a placeholder, also for an absent value, because Meltano keeps secrets outside meltano.yml."""
    if isinstance(value, RawTemplate):
        return value
    if value is None:
        return build_env_template(name)
    register_secret(value)
    return placeholders.allocate_placeholder(name, to_text(value))


def _convert_auth(config: MsdkConfig, placeholders: SecretPlaceholders) -> CommentedConfig | None:
    match config.auth_method:
        case "api_key":
            # That tap sends only the last of the keys.
            name, value = next(reversed(config.api_keys.items()), ("X-Api-Key", None))
            return {"type": "api_key", "name": name, "value": _convert_secret("key", value, placeholders)}
        case "basic":
            return {"type": "basic", **_convert_user(config, placeholders)}
        case "bearer_token":
            return {"type": "bearer", "token": _convert_secret("token", config.bearer_token, placeholders)}
        case "oauth":
            return _convert_oauth(config, placeholders)
        case "aws":
            return _convert_aws(config.aws_credentials, placeholders)
        case "no_auth":
            return None


def _convert_user(config: MsdkConfig, placeholders: SecretPlaceholders) -> CommentedConfig:
    """The username is a placeholder too, because many APIs take their key there."""
    return {
        "username": _convert_secret("username", config.username, placeholders),
        "password": config.password
        if config.password == ""
        else _convert_secret("password", config.password, placeholders),
    }


def _convert_oauth(config: MsdkConfig, placeholders: SecretPlaceholders) -> CommentedConfig:
    if not config.access_token_url:
        raise ConfigError("access_token_url: is required with `auth_method: oauth`")
    grant = config.grant_type
    params = {} if grant in _STANDARD_GRANTS else {"grant_type": grant}
    if config.redirect_uri:
        params["redirect_uri"] = config.redirect_uri

    auth: CommentedConfig = {
        "type": "oauth2",
        "grant": grant if grant in _STANDARD_GRANTS else "client_credentials",
        "token_url": convert_url(config.access_token_url, placeholders),
    }
    for name in ("client_id", "client_secret"):
        if getattr(config, name) or grant == "client_credentials":
            auth[name] = _convert_secret(name, getattr(config, name), placeholders)
    if grant == "refresh_token":
        auth["refresh_token"] = _convert_secret("refresh_token", config.refresh_token, placeholders)
    if grant == "password":
        auth |= _convert_user(config, placeholders)
    auth["scopes"] = config.scope.split()
    auth["params"] = replace_credentials(params | config.oauth_extras, placeholders)
    auth["headers"] = replace_credentials(config.headers, placeholders, is_credential_header)
    if config.oauth_expiration_secs:
        auth["values"] = {"expires_in": RawTemplate(f"{{{{ body.expires_in or {config.oauth_expiration_secs} }}}}")}
    return {name: value for name, value in auth.items() if value}


def _convert_aws(credentials: Mapping[str, Any], placeholders: SecretPlaceholders) -> CommentedConfig | None:
    if not credentials.get("create_signed_credentials", True):
        return None
    auth = {"type": "aws", "service": credentials.get("aws_service") or RawTemplate("{{ env.AWS_SERVICE }}")}
    if region := credentials.get("aws_region"):
        auth["region"] = region
    for name in _AWS_SECRET_NAMES:
        if value := credentials.get(f"aws_{name}"):
            auth[name] = _convert_secret(name, value, placeholders)
    return auth


def _convert_backoff(config: MsdkConfig) -> list[CommentedConfig]:
    """Return a rule for a delay that the engine does not already honor."""
    extension_seconds = config.backoff_time_extension
    if config.backoff_type == "message":
        delay = "body.message | regex_search('[0-9]+')"
    elif config.backoff_type == "header" and (config.backoff_param.lower() != "retry-after" or extension_seconds):
        delay = build_field_expression("headers", config.backoff_param)
    else:
        return []
    wait = RawTemplate(f"{{{{ (({delay}) or 0) | int + {extension_seconds} }}}}")
    return [{"status": 429, "do": "retry", "wait": wait, "when_exhausted": "abort"}]
