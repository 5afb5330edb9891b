"""Builds and sends OAuth 2 token requests."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote_plus

from rest_core.auth.token_response import parse_token_response
from rest_core.config.auth import OAuth2Config
from rest_core.config.request import StepConfig
from rest_core.helpers.urls import join_base_url
from rest_core.http.auth import Credentials
from rest_core.http.client import HttpClient
from rest_core.http.fields import compile_fields
from rest_core.http.request import Endpoint, Request
from rest_core.response import Response
from rest_core.templates.context import TemplateContext
lazy from rest_core.auth.jwt_signer import JwtSigner
lazy from rest_core.auth.static import build_basic_auth_header

_JWT_CLIENT_ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
_JWT_BEARER_GRANT_TYPE = "urn:ietf:params:oauth:grant-type:jwt-bearer"


class TokenEndpoint:
    """The token endpoint of an authorization server.

    Args:
        client: Sends the requests.
        config: The `auth` settings.
        key_setting: The name of the setting that has the private key, for error messages.
    """

    def __init__(self, client: HttpClient, config: OAuth2Config, key_setting: str) -> None:
        self._client = client
        self._config = config
        self.url = join_base_url(client.base_url, config.token_url)
        self._render_extra_params = compile_fields(config.params, "parameter")
        self._sends_params_in_query = config.method == "get" or config.fields_in == "query"
        request_config = StepConfig.model_construct(
            path=config.token_url,
            method=config.method.upper(),
            headers={"Accept": "application/json", **config.headers},
            body=None if self._sends_params_in_query else "{{ fields }}",
            body_format=config.body_format,
            values=config.values,
        )
        self._endpoint = Endpoint(
            client.config, request_config, "token", idempotent=True, skip_connection_defaults=True
        )
        self._jwt_signer = JwtSigner(config, self.url, key_setting) if config.private_key else None

    def request_token(
        self, grant_type: str, grant_params: Mapping[str, Any], current_credentials: Credentials
    ) -> tuple[Response, Credentials]:
        """Send a token request, and return the response and its parsed fields.

        Args:
            grant_type: The OAuth 2 grant type.
            grant_params: The grant's parameters that are not settings, such as `code` or `refresh_token`.
            current_credentials: The value of the `auth` template variable.
        """

        def build_attempt_context(attempt_context: TemplateContext) -> TemplateContext:
            """Build the body for each attempt, because a server accepts each JWT assertion only once."""
            return {"fields": self._build_params(grant_type, grant_params, attempt_context)}

        template_context: TemplateContext = {**self._client.request_builder.base_context, "auth": current_credentials}
        query_params = {}
        if self._sends_params_in_query:
            query_params = self._build_params(grant_type, grant_params, template_context)
        request = Request(
            self._endpoint,
            {"auth": current_credentials},
            params=query_params,
            headers=self._build_client_auth_headers(),
            get_attempt_context=build_attempt_context,
        )
        response = self._client.send(request)
        return response, parse_token_response(response, self._config.values, template_context)

    def _build_params(
        self, grant_type: str, grant_params: Mapping[str, Any], template_context: TemplateContext
    ) -> dict[str, Any]:
        """Return all request parameters. `auth.params` overrides the others, and removes one with a null value."""
        params = {
            **self._build_configured_grant_params(grant_type),
            **grant_params,
            **self._build_client_auth_params(grant_type),
            **self._render_extra_params(template_context),
        }
        return {name: value for name, value in params.items() if value is not None}

    def _build_configured_grant_params(self, grant_type: str) -> dict[str, Any]:
        config = self._config
        scope = " ".join(config.scopes) or None
        if "authorization_code" in (config.grant_type, grant_type):
            scope = None  # It was in the authorization request, and some servers reject it in a token request.

        params = {"grant_type": grant_type, "scope": scope}
        if grant_type == "password":
            params["username"] = config.username
            params["password"] = config.password
        elif grant_type == "jwt_bearer":
            assert self._jwt_signer  # Config validation requires `private_key`.
            params["grant_type"] = _JWT_BEARER_GRANT_TYPE
            params["assertion"] = self._jwt_signer.sign_grant_assertion(scope)
        return params

    def _build_client_auth_params(self, grant_type: str) -> dict[str, Any]:
        config = self._config
        if config.client_auth == "private_key_jwt":
            assert self._jwt_signer  # Config validation requires `private_key`.
            return {
                "client_id": config.client_id,
                "client_assertion_type": _JWT_CLIENT_ASSERTION_TYPE,
                "client_assertion": self._jwt_signer.sign_client_assertion(),
            }
        if config.client_auth != "body":
            return {}
        if grant_type == "jwt_bearer" and not config.client_secret:
            return {}  # The assertion identifies the client.
        return {"client_id": config.client_id, "client_secret": config.client_secret or None}

    def _build_client_auth_headers(self) -> dict[str, str]:
        config = self._config
        if config.client_auth not in ("basic", "basic_unencoded"):
            return {}
        client_id = config.client_id or ""
        client_secret = config.client_secret or ""
        if config.client_auth == "basic":  # RFC 6749, section 2.3.1, requires form encoding.
            client_id = quote_plus(client_id)
            client_secret = quote_plus(client_secret)
        return {"Authorization": build_basic_auth_header(client_id, client_secret)}
