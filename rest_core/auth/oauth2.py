"""Selects, refreshes and sends OAuth 2 access tokens (`auth.type`: `oauth2` and `azure_certificate`)."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, override

from requests import PreparedRequest

from rest_core.auth.refresh import (
    CachedCredentials,
    RefreshingAuthenticator,
    SaveCredentialsCallback,
    compute_refresh_time,
)
from rest_core.auth.token_endpoint import TokenEndpoint
from rest_core.auth.token_response import build_missing_token_error, parse_lifetime
from rest_core.config.auth import AzureCertificateAuthConfig, OAuth2Config
from rest_core.errors import ConfigError, RequestCancelledError, RestError
from rest_core.helpers.datetimes import to_aware_datetime
from rest_core.helpers.loggers import get_masking_logger
from rest_core.helpers.masking import is_credential_name, register_secret
from rest_core.helpers.urls import split_url
from rest_core.http.auth import Credentials
from rest_core.http.client import HttpClient
from rest_core.http.error_body import get_error_text
from rest_core.http.errors import RequestError
from rest_core.templates.context import TemplateContext
lazy from rest_core.auth.static import apply_credential
lazy from rest_core.auth.token_store import TokenStore

logger = get_masking_logger(__name__)

# The error codes of RFC 6749, section 5.2, that a new refresh token would not fix.
_CLIENT_CONFIG_ERROR_CODES = ("invalid_client", "unauthorized_client", "unsupported_grant_type", "invalid_scope")
# The statuses with which token endpoints reject a grant. Some report the error in the body of a 200 response.
_GRANT_REJECTION_STATUSES = (HTTPStatus.OK, HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_SHUTDOWN_TIMEOUT_SECONDS = 10
_CONFIGURED_EXPIRY_MARGIN_SECONDS = 5


class OAuth2Authenticator(RefreshingAuthenticator):
    """Sends the configured or stored access token while it is valid, and then requests a new one.

    Args:
        client: Sends the token requests.
        config: The `auth` settings.
        key_setting: The name of the setting that has the private key, for error messages.

    Attributes:
        token_store: None unless the grant uses a refresh token or `auth.store` is set.
    """

    def __init__(self, client: HttpClient, config: OAuth2Config, key_setting: str = "auth.private_key") -> None:
        super().__init__()
        self.auth_config = config
        self.uses_refresh_token = config.uses_refresh_token
        self._token_endpoint = TokenEndpoint(client, config, key_setting)
        self._token_location = config.send.in_
        self._token_name = config.send.token_name
        self._token_prefix = config.send.token_prefix
        self._is_base_url_known = bool(client.base_url)
        self._deferred_expiry: float | None = None  # The expiry time of the token whose early refresh failed.
        self.token_store: TokenStore | None = None
        if self.uses_refresh_token or config.store:
            self.token_store = TokenStore(config, self._token_endpoint.url, client.request_builder.base_context)

    @override
    def apply_credentials(self, request: PreparedRequest, template_context: TemplateContext) -> PreparedRequest:
        return apply_credential(request, self._token_location, self._token_name, self._format_token(template_context))

    @override
    def get_query_credentials(self, template_context: TemplateContext) -> dict[str, Any]:
        if self._token_location != "query":
            return {}
        return {self._token_name: self._format_token(template_context)}

    @override
    def fetch_credentials(self, previous_credentials: Credentials | None) -> CachedCredentials:
        if self.token_store is None:
            configured = self._get_configured_credentials()
            if previous_credentials is None and self._is_usable(configured, None):
                return configured
            return self._refresh_or_defer(self._cached or configured, save_credentials=lambda _: None)

        with self.token_store.acquire_lock():
            current = self.token_store.load() or self._get_configured_credentials()
            _register_tokens(current.credentials)
            if self._is_usable(current, previous_credentials):  # Another process may have refreshed the token.
                return current
            with self.token_store.reserve_space() as save_credentials:
                return self._refresh_or_defer(current, save_credentials)

    @override
    def close(self) -> None:
        """Wait for a refresh in progress, because the server may already have rotated the refresh token."""
        if self.uses_refresh_token and self.refresh_lock.acquire(timeout=_SHUTDOWN_TIMEOUT_SECONDS):
            self.refresh_lock.release()

    def exchange_grant(
        self,
        grant_type: str,
        grant_params: Mapping[str, Any],
        current_credentials: Credentials,
        save_credentials: SaveCredentialsCallback,
    ) -> CachedCredentials:
        """Send a token request, and save and return the new credentials.

        Args:
            grant_type: The OAuth 2 grant type.
            grant_params: The grant's request parameters, such as `code` or `refresh_token`.
            current_credentials: Supplies the values that the response omits, except the access token and its expiry.
            save_credentials: Called even if the response has only a refresh token, which must not be lost.

        Raises:
            RestError: If the request fails, or the response has no access token.
        """
        response, received = self._token_endpoint.request_token(grant_type, grant_params, current_credentials)
        credentials = dict(received)
        for name, value in current_credentials.items():
            if name not in ("access_token", "expires_in") and received.get(name) is None:
                credentials[name] = value
        cached = self.build_cached_credentials(credentials)
        if received["access_token"] or received["refresh_token"]:
            save_credentials(cached)
        if not received["access_token"]:
            raise build_missing_token_error(response, received)
        return cached

    def build_cached_credentials(self, credentials: Credentials) -> CachedCredentials:
        """Register the tokens in newly issued `credentials` as secrets, and compute when to refresh them."""
        _register_tokens(credentials)
        now = self.clock()
        lifetime_seconds = parse_lifetime(credentials.get("expires_in"), now)
        if lifetime_seconds is None:
            return CachedCredentials(credentials)
        return CachedCredentials(credentials, compute_refresh_time(now, lifetime_seconds), now + lifetime_seconds)

    def _format_token(self, template_context: TemplateContext) -> str:
        return f"{self._token_prefix}{template_context['auth']['access_token']}"

    def _get_configured_credentials(self) -> CachedCredentials:
        config = self.auth_config
        # If `base_url` comes from the token response, a token request is needed despite a configured access token.
        access_token = config.access_token if self._is_base_url_known else None
        credentials = {"access_token": access_token, "refresh_token": config.refresh_token}
        if not config.expires_at:
            return CachedCredentials(credentials)
        expiry_time = to_aware_datetime(config.expires_at).timestamp()
        return CachedCredentials(credentials, expiry_time - _CONFIGURED_EXPIRY_MARGIN_SECONDS, expiry_time)

    def _is_usable(self, cached: CachedCredentials, previous_credentials: Credentials | None) -> bool:
        """Return whether `cached` has an unexpired access token that differs from the one being replaced."""
        access_token = cached.credentials.get("access_token")
        if not access_token:
            return False
        if previous_credentials and access_token == previous_credentials.get("access_token"):
            return False
        return self.clock() < cached.refresh_at

    def _refresh_or_defer(
        self, current: CachedCredentials, save_credentials: SaveCredentialsCallback
    ) -> CachedCredentials:
        """Request a new token. If that fails ahead of the expiry of `current`, use `current` until it expires.

        Some servers refuse to refresh a token that is still valid. The refresh of each token is deferred only once.
        """
        # Before `refresh_at`, the only reason for a refresh is that the API has rejected the token.
        is_early = current.refresh_at <= self.clock() < (current.expires_at or 0)
        has_access_token = bool(current.credentials.get("access_token"))
        can_defer = is_early and has_access_token and current.expires_at != self._deferred_expiry
        try:
            return self._request_new_token(current.credentials, save_credentials)
        except RequestCancelledError:
            raise
        except RestError as error:
            if not can_defer or current.expires_at is None:
                raise
            logger.info("The early token refresh failed, and is repeated when the access token expires: %s", error)
            self._deferred_expiry = current.expires_at
            # The credentials are copied, because waiting threads detect a completed refresh by identity.
            return CachedCredentials(dict(current.credentials), current.expires_at, current.expires_at)

    def _request_new_token(
        self, current_credentials: Credentials, save_credentials: SaveCredentialsCallback
    ) -> CachedCredentials:
        refresh_token = current_credentials.get("refresh_token")
        if self.uses_refresh_token and not refresh_token:
            raise RestError(f"there is no valid access token and no refresh token. {self._get_reauthorization_hint()}")
        try:
            if self.uses_refresh_token:
                grant_params = {"refresh_token": refresh_token}
                return self.exchange_grant("refresh_token", grant_params, current_credentials, save_credentials)
            return self.exchange_grant(self.auth_config.grant_type, {}, {}, save_credentials)
        except RequestError as error:
            if error.status_code in _GRANT_REJECTION_STATUSES:
                error.add_hint(self._get_rejection_hint(error))
            raise

    def _get_rejection_hint(self, error: RequestError) -> str:
        if self.uses_refresh_token and not _is_client_config_error(error):
            return f"The refresh token may have expired or been revoked. {self._get_reauthorization_hint()}"
        return "Check the credentials, `scopes` and `client_auth` in `auth`"

    def _get_reauthorization_hint(self) -> str:
        if self.auth_config.authorize_url:
            return "Run the command with `--login`"
        return "Set a new `auth.refresh_token`, or set `auth.authorize_url` and run the command with `--login`"


def create_azure_authenticator(client: HttpClient, config: AzureCertificateAuthConfig) -> OAuth2Authenticator:
    """Return an authenticator for Microsoft Entra ID: the client credentials grant with a certificate assertion."""
    if not config.scopes and not client.base_url:
        raise ConfigError("auth.scopes: is required if `base_url` comes from the token response")
    oauth2_config = OAuth2Config.model_construct(
        type="oauth2",
        token_url=config.token_url or f"https://login.microsoftonline.com/{config.tenant_id}/oauth2/v2.0/token",
        client_id=config.client_id,
        client_auth="private_key_jwt",
        private_key=config.certificate,
        private_key_password=config.password,
        scopes=config.scopes or [f"{split_url(client.base_url)[0]}/.default"],
    )
    return OAuth2Authenticator(client, oauth2_config, "auth.certificate")


def _is_client_config_error(error: RequestError) -> bool:
    """Return whether the token endpoint's error code refers to the client settings, and not to the grant."""
    if error.response is None:
        return False
    server_message = get_error_text(error.response)
    return any(code in server_message for code in _CLIENT_CONFIG_ERROR_CODES)


def _register_tokens(credentials: Credentials) -> None:
    tokens = [value for name, value in credentials.items() if is_credential_name(name) and isinstance(value, str)]
    register_secret(tokens, is_dynamic=True, category="grant")
