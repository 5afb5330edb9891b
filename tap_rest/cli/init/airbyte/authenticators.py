"""Converts authenticators, and reconciles those of all requests with the single `auth` of a config."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rest_core.helpers.masking import is_credential_name
from rest_core.scaffold.yaml_writer import CommentedConfig
from tap_rest.cli.init.airbyte.components import Component, ConversionError
from tap_rest.cli.init.airbyte.expressions import (
    NULL,
    Expression,
    ValueType,
    apply_filter,
    build_constant,
    build_variable,
)
from tap_rest.cli.init.airbyte.extractors import format_json_path
from tap_rest.cli.init.airbyte.rendering import concatenate, format_setting
from tap_rest.cli.init.airbyte.requesters import (
    Location,
    RequestDraft,
    RequestOption,
    convert_option,
    convert_requester,
)
from tap_rest.cli.init.airbyte.scope import Scope, format_duration
from tap_rest.cli.init.airbyte.tokens import convert_credential, convert_jwt, convert_oauth

_AUTHORIZATION = RequestOption(Location.HEADER, ("Authorization",))
_SETTINGS_BY_LOCATION = {Location.HEADER: "headers", Location.QUERY: "params"}


@dataclass(frozen=True)
class Authentication:
    """The credentials of a request. Two are equal if they have the same `auth` setting.

    Attributes:
        setting: The `auth` setting, or None if there is none.
        option: Where the credential is sent.
        static_value: The credential, if it needs no request or signature, so that a stream can send it itself.
    """

    setting: CommentedConfig | None = None
    option: RequestOption | None = field(default=None, compare=False)
    static_value: Expression | None = field(default=None, compare=False)

    @property
    def is_static(self) -> bool:
        """Whether a request can have these credentials without `auth`."""
        return self.option is None or self.static_value is not None

    def add_static_value(self, request: RequestDraft) -> None:
        """Make `request` send the static credential, if there is one."""
        if self.option and self.static_value:
            request.inject_value(self.option, self.static_value)


def choose_shared_authentication(authentications: Sequence[Authentication]) -> Authentication:
    """Choose the config's `auth`. If static credentials differ between requests, each request sends its own."""
    if all(item == authentications[0] for item in authentications):
        return authentications[0] if authentications else Authentication()
    dynamic_authentications = [item for item in authentications if not item.is_static]
    return max(dynamic_authentications, key=authentications.count, default=Authentication())


def apply_authentication(request: RequestDraft, own: Authentication, shared: Authentication) -> None:
    """Make `request` send `own` and nothing else, although the config's `auth` is `shared`."""
    if own.setting is None or own != shared:
        if not own.is_static:
            raise ConversionError("it obtains other tokens than the other streams, and a config has only one `auth`")
        if shared.setting and shared.option:
            location, [name, *_] = shared.option
            if location is not Location.HEADER or not is_credential_name(name):
                raise ConversionError("it must not send the token of the other streams, which `auth` always adds")
            request.headers[name] = NULL
        own.add_static_value(request)
    elif own.option and own.option.location is Location.HEADER:
        request.headers.pop(own.option.path[0], None)  # A stream's header would override `auth`.


def convert_authenticator(requester: Component, scope: Scope) -> Authentication:
    """Convert the authenticator of `requester`."""
    scope = Scope(scope.inputs)
    authenticator = requester.find_child("authenticator")
    while authenticator and authenticator.type == "SelectiveAuthenticator":
        authenticator = _select_authenticator(authenticator, scope)
    if authenticator is None or authenticator.type == "NoAuth":
        return Authentication()

    match authenticator.type:
        case "ApiKeyAuthenticator":
            return _convert_api_key(authenticator, scope)
        case "BearerAuthenticator":
            token = convert_credential(authenticator, "api_token", scope)
            setting = {"type": "bearer", "token": format_setting(token)}
            return Authentication(setting, _AUTHORIZATION, concatenate([build_constant("Bearer "), token]))
        case "BasicHttpAuthenticator":
            return _convert_basic(authenticator, scope)
        case "OAuthAuthenticator":
            return Authentication(convert_oauth(authenticator, scope), _AUTHORIZATION)
        case "JwtAuthenticator":
            option = convert_option(authenticator, "request_option", scope) or _AUTHORIZATION
            return Authentication(convert_jwt(authenticator, option, scope), option)
    authenticator.require_type("SessionTokenAuthenticator")
    return _convert_session(authenticator, scope)


def _select_authenticator(authenticator: Component, scope: Scope) -> Component:
    """Return the authenticator that the inputs select. Without that input, it is the first."""
    path = tuple(scope.evaluate_path(authenticator, "authenticator_selection_path"))
    choices = authenticator.get_mapping("authenticators")
    if not path or not choices:
        authenticator.reject("`authenticator_selection_path` and `authenticators` are required")
    scope.inputs.set_default(path, next(iter(choices)))
    choice = scope.inputs.evaluate_expression(scope.inputs.get_expression(path))
    if str(choice) not in choices:
        authenticator.reject(f"the input `{'.'.join(path)}` must be one of {', '.join(choices)}")
    return authenticator.build_child(choices[str(choice)], "authenticators")


def _convert_api_key(authenticator: Component, scope: Scope) -> Authentication:
    option = convert_option(authenticator, "inject_into", scope)
    if option is None:
        option = RequestOption(Location.HEADER, (scope.evaluate_name(authenticator, authenticator.get_text("header")),))
    token = convert_credential(authenticator, "api_token", scope)
    if option.location not in _SETTINGS_BY_LOCATION:
        return Authentication(None, option, token)
    setting = {"type": "api_key", "name": option.path[0], "value": format_setting(token)}
    if option.location is Location.QUERY:
        setting["in"] = "query"
    return Authentication(setting, option, token)


def _convert_basic(authenticator: Component, scope: Scope) -> Authentication:
    """Convert basic authentication, in which either field can be the secret and the other a fixed word."""
    username = convert_credential(authenticator, "username", scope, is_secret=not authenticator.get_value("password"))
    is_filler = "secrets." in username.source and not any(map(str.isdigit, authenticator.get_text("password", "")))
    password = convert_credential(authenticator, "password", scope, is_secret=not is_filler)
    setting = {"type": "basic", "username": format_setting(username)}
    if authenticator.get_value("password"):
        setting["password"] = format_setting(password)
    pair = concatenate([username, build_constant(":"), password])
    header = concatenate([build_constant("Basic "), apply_filter(pair, "b64encode", value_type=ValueType.TEXT)])
    return Authentication(setting, _AUTHORIZATION, header)


def _convert_session(authenticator: Component, scope: Scope) -> Authentication:
    login_requester = authenticator.get_child("login_requester", "HttpRequester")
    if authenticator.get_mapping("decoder").get("type", "JsonDecoder") != "JsonDecoder":
        authenticator.reject("the login's response must be JSON")
    login = convert_requester(login_requester, scope)
    login_authentication = convert_authenticator(login_requester, scope)
    if not login_authentication.is_static:
        login_requester.reject("a login that needs a token of its own is not supported")
    login_authentication.add_static_value(login)
    token_path = format_json_path(authenticator, scope.evaluate_path(authenticator, "session_token_path"))
    step = login.build_settings() | {"path": login.url.format_path(), "values": {"token": token_path}}

    token = build_variable("auth.token", ValueType.TEXT)
    placement = authenticator.get_child("request_authentication")
    placement.require_type("Bearer", "ApiKey")
    option = _AUTHORIZATION
    value = concatenate([build_constant("Bearer "), token])
    if placement.type == "ApiKey":
        option = convert_option(placement, "inject_into", scope) or placement.reject("`inject_into` is required")
        value = scope.with_variables(session_token=token).translate_field(placement, "api_token", "{{ session_token }}")
    if option.location not in _SETTINGS_BY_LOCATION:
        placement.reject("a session token in the request body is not supported")

    lifetime = scope.evaluate_duration(authenticator, "expiration_duration")
    setting = {
        "type": "login",
        "steps": [step],
        _SETTINGS_BY_LOCATION[option.location]: {option.path[0]: format_setting(value)},
        "refresh": format_duration(lifetime.approximate_seconds) if lifetime else "every_request",
    }
    return Authentication(setting, option)
