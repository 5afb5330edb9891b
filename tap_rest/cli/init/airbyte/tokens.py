"""Converts the authenticators that obtain or sign a token: OAuth 2 and JWT."""

from rest_core.scaffold.yaml_writer import CommentedConfig
from tap_rest.cli.init.airbyte.components import Component
from tap_rest.cli.init.airbyte.credentials import hide_constant, translate_without_credentials
from tap_rest.cli.init.airbyte.expressions import (
    EMPTY_TEXT,
    NULL,
    Expression,
    ValueType,
    apply_filter,
    build_constant,
    build_or,
    build_variable,
    format_key,
    get_field,
)
from tap_rest.cli.init.airbyte.rendering import format_setting, to_body_value, to_required_text
from tap_rest.cli.init.airbyte.requesters import Location, RequestOption, convert_fields
from tap_rest.cli.init.airbyte.scope import Scope
from tap_rest.cli.init.airbyte.urls import convert_url

_DEFAULT_JWT_LIFETIME_SECONDS = 1200
_CLIENT_FIELDS = ("client_id", "client_secret")


def convert_credential(component: Component, name: str, scope: Scope, *, is_secret: bool = True) -> Expression:
    """Convert a field of an authenticator to text. Unless `is_secret` is true, only a random constant is hidden."""
    template = component.get_text(name, "")
    text = to_required_text(translate_without_credentials(component, name, template, scope, is_credential=True))
    return hide_constant(name, text, scope) if is_secret else text


def convert_oauth(authenticator: Component, scope: Scope) -> CommentedConfig:
    """Return the `auth` setting of an `OAuthAuthenticator`."""
    if not authenticator.get_value("token_refresh_endpoint"):
        token = convert_credential(authenticator, "access_token_value", scope)
        return {"type": "bearer", "token": format_setting(token)}

    setting: CommentedConfig = {
        "type": "oauth2",
        "token_url": convert_url(authenticator, "token_refresh_endpoint", scope).format_absolute(),
    }
    headers = convert_fields(authenticator, "refresh_request_headers", scope)
    if authenticator.get_flag("use_profile_assertion"):
        setting |= _convert_assertion_grant(authenticator.get_child("profile_assertion", "JwtAuthenticator"), scope)
    else:
        fields = _list_token_fields(authenticator, scope, has_client_header="Authorization" in headers)
        setting |= _build_grant_settings(fields, _get_field_name(authenticator, "refresh_token", scope))

    if authenticator.get_flag("send_refresh_request_as_query_params"):
        setting["fields_in"] = "query"
    if headers:
        setting["headers"] = {name: format_setting(value) for name, value in headers.items()}
    names = {name: _get_field_name(authenticator, name, scope) for name in ("access_token", "expires_in")}
    names["refresh_token"] = str(authenticator.get_mapping("refresh_token_updater").get("refresh_token_name") or "")
    values = {name: f"$..{format_key(key).lstrip('.')}" for name, key in names.items() if key not in (name, "")}
    return setting | {"values": values} if values else setting


def convert_jwt(authenticator: Component, option: RequestOption, scope: Scope) -> CommentedConfig:
    """Return the `auth` setting of a `JwtAuthenticator`, whose token is sent at `option`."""
    if option.location not in (Location.HEADER, Location.QUERY):
        authenticator.reject("a JWT in the request body is not supported")
    setting = {"type": "jwt", **_convert_signing_key(authenticator, scope)}
    setting["claims"] = _convert_claims(authenticator, "jwt_payload", scope)
    if headers := _convert_claims(authenticator, "jwt_headers", scope):
        setting["token_headers"] = {name: value for name, value in headers.items() if name != "alg"}
    setting["lifetime"] = scope.evaluate_number(authenticator, "token_duration") or _DEFAULT_JWT_LIFETIME_SECONDS

    prefix = scope.evaluate_name(authenticator, authenticator.get_text("header_prefix", ""))
    placement = {"name": option.path[0], "prefix": prefix or "none"}
    if option.location is Location.QUERY:
        placement["in"] = "query"
    if placement != {"name": "Authorization", "prefix": "Bearer"}:
        setting["send"] = placement
    return setting


def _get_field_name(authenticator: Component, name: str, scope: Scope) -> str:
    return scope.evaluate_name(authenticator, authenticator.get_text(f"{name}_name", name))


def _list_token_fields(authenticator: Component, scope: Scope, *, has_client_header: bool) -> dict[str, Expression]:
    """Return the fields of Airbyte's token request. `refresh_request_body` cannot override the standard ones."""
    values = {"grant_type": scope.translate_field(authenticator, "grant_type", "refresh_token")}
    if not has_client_header:
        for name in _CLIENT_FIELDS:
            values[name] = convert_credential(authenticator, name, scope, is_secret=name == "client_secret")
    values["refresh_token"] = convert_credential(authenticator, "refresh_token", scope)
    if authenticator.get_value("refresh_token_updater") is not None:
        path = authenticator.get_mapping("refresh_token_updater").get("refresh_token_config_path")
        keys = tuple(map(str, path)) if path and isinstance(path, list) else ("credentials", "refresh_token")
        values["refresh_token"] = to_required_text(scope.inputs.get_expression(keys))

    fields = {_get_field_name(authenticator, name, scope): value for name, value in values.items()}
    if scopes := authenticator.get_list("scopes"):
        fields["scopes"] = build_constant(scopes)  # Airbyte repeats a field of this name, and sends no `scope`.
    fields = convert_fields(authenticator, "refresh_request_body", scope) | fields
    return {name: value for name, value in fields.items() if value.source not in (NULL.source, EMPTY_TEXT.source)}


def _build_grant_settings(fields: dict[str, Expression], refresh_token_name: str) -> CommentedConfig:
    """Move the standard `fields` to their own settings, and send the others as `params`."""
    settings = {name: format_setting(fields.pop(name)) for name in _CLIENT_FIELDS if name in fields}
    default_grant = "client_credentials"
    grant_type = fields.setdefault("grant_type", NULL)
    if refresh_token_name in fields and grant_type.value in (None, "refresh_token"):
        default_grant = "refresh_token"
        refresh_token = fields.pop(refresh_token_name)
        settings["refresh_token"] = format_setting(refresh_token)
        if refresh_token_name != "refresh_token":
            fields["refresh_token"] = NULL
            fields[refresh_token_name] = build_or(get_field(build_variable("auth"), "refresh_token"), refresh_token)
    if grant_type.value == default_grant:
        del fields["grant_type"]
    if fields:
        settings["params"] = {name: format_setting(value) for name, value in fields.items()}
    return settings


def _convert_assertion_grant(assertion: Component, scope: Scope) -> CommentedConfig:
    settings = {"grant": "jwt_bearer", **_convert_signing_key(assertion, scope)}
    claims = _convert_claims(assertion, "jwt_payload", scope)
    headers = _convert_claims(assertion, "jwt_headers", scope)
    if "secret" in settings or "iss" not in claims or headers.keys() - {"kid", "typ", "alg"}:
        assertion.reject("an assertion requires a private key and `iss`, and can have no custom header")
    settings["client_id"] = claims.pop("iss")
    if "kid" in headers:
        settings["key_id"] = headers["kid"]
    return settings | {"claims": {"sub": None, "aud": None} | claims}


def _convert_signing_key(authenticator: Component, scope: Scope) -> CommentedConfig:
    algorithm = authenticator.get_text("algorithm")
    key = convert_credential(authenticator, "secret_key", scope)
    if authenticator.get_flag("base64_encode_secret_key"):
        key = apply_filter(key, "b64encode", value_type=ValueType.TEXT)
    settings = {"secret" if algorithm.startswith("HS") else "private_key": format_setting(key), "algorithm": algorithm}
    if authenticator.get_value("passphrase"):
        settings["private_key_password"] = format_setting(convert_credential(authenticator, "passphrase", scope))
    return settings


def _convert_claims(authenticator: Component, name: str, scope: Scope) -> CommentedConfig:
    """Convert the fields in `name` and in `additional_<name>`."""
    claims = {}
    for key, template in (authenticator.get_mapping(f"additional_{name}") | authenticator.get_mapping(name)).items():
        if isinstance(template, (dict, list)):
            claims[key] = template  # Airbyte renders no templates at this depth.
            continue
        value = to_body_value(translate_without_credentials(authenticator, key, template, scope))
        if value.source != NULL.source:
            claims[key] = format_setting(value)
    return claims
