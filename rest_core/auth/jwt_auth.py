"""Authentication with a self-signed JSON Web Token (`auth.type: jwt`)."""

import json
import math
from typing import Any, override

import jwt
from requests import PreparedRequest

from rest_core.auth.jwt_signer import get_default_algorithm
from rest_core.auth.refresh import CachedCredentials, RefreshingAuthenticator, compute_refresh_time
from rest_core.config.auth import JwtAuthConfig
from rest_core.errors import ConfigError
from rest_core.helpers.crypto import load_key_material
from rest_core.helpers.datetimes import get_current_time
from rest_core.helpers.json import dumps
from rest_core.helpers.masking import register_secret
from rest_core.http.auth import Credentials
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import compile_value, iter_templates
lazy from rest_core.auth.static import apply_credential


class JwtAuthenticator(RefreshingAuthenticator):
    """Signs a token and sends it until it is about to expire. A token with a `uuid()` claim is used only once.

    Args:
        config: The `auth` settings.
        base_context: The template variables that `claims` can use.

    Raises:
        ConfigError: If the key cannot be loaded, or cannot sign with the `algorithm`.
    """

    def __init__(self, config: JwtAuthConfig, base_context: TemplateContext) -> None:
        super().__init__()
        self._auth_config = config
        self._base_context = base_context
        self._render_claims = compile_value(config.claims)
        self._is_single_use = any(template.calls_uuid for template in iter_templates(config.claims))

        key: Any = config.secret
        self._algorithm = config.algorithm or "HS256"
        if config.private_key:
            sources: dict[str, str | None] = {"auth.private_key": config.private_key}
            key = load_key_material(sources, config.private_key_password).private_key
            self._algorithm = config.algorithm or get_default_algorithm(key)
        try:
            self._key = jwt.Key.load(key, self._algorithm)
            self._sign_token()
        except jwt.PyJWTError, NotImplementedError, TypeError, ValueError:
            raise ConfigError(f"auth: the key cannot sign a JWT with the `algorithm` {self._algorithm}") from None

    @override
    def fetch_credentials(self, previous_credentials: Credentials | None) -> CachedCredentials:
        refresh_at = math.inf if self._is_single_use else compute_refresh_time(self.clock(), self._auth_config.lifetime)
        return CachedCredentials({"access_token": self._sign_token()}, refresh_at)

    @override
    def apply_credentials(self, request: PreparedRequest, template_context: TemplateContext) -> PreparedRequest:
        token = self._sign_token() if self._is_single_use else template_context["auth"]["access_token"]
        placement = self._auth_config.send
        return apply_credential(request, placement.in_, placement.token_name, placement.token_prefix + token)

    @override
    def get_query_credentials(self, template_context: TemplateContext) -> dict[str, Any]:
        placement = self._auth_config.send
        if placement.in_ != "query":
            return {}
        return {placement.token_name: placement.token_prefix + template_context["auth"]["access_token"]}

    def _sign_token(self) -> str:
        issued_at = int(self.clock())
        claims = {"iat": issued_at, "nbf": issued_at, "exp": issued_at + int(self._auth_config.lifetime)}
        claims |= self._render_claims({**self._base_context, "now": get_current_time()})
        payload = dumps({name: value for name, value in claims.items() if value is not None})
        headers = json.loads(dumps(self._auth_config.token_headers))  # `json` cannot serialize a Decimal.
        token: str = jwt.api_jws.encode(payload, self._key, headers=headers)
        register_secret(token, is_dynamic=True)
        return token
