"""The authenticators for each `auth.type`, and the factory that selects one."""

from urllib.parse import unquote, urlsplit

from rest_core.config.auth import (
    ApiKeyAuthConfig,
    AwsAuthConfig,
    AzureCertificateAuthConfig,
    BasicAuthConfig,
    BearerAuthConfig,
    ClassAuthConfig,
    JwtAuthConfig,
    LoginAuthConfig,
    OAuth1Config,
    OAuth2Config,
)
from rest_core.errors import ConfigError
from rest_core.helpers.masking import register_secret
from rest_core.http.auth import Authenticator
from rest_core.http.client import HttpClient
from rest_core.http.redaction import register_config_secrets
lazy from rest_core.auth.aws import AwsSigV4Authenticator
lazy from rest_core.auth.digest import DigestAuthenticator
lazy from rest_core.auth.jwt_auth import JwtAuthenticator
lazy from rest_core.auth.login import create_login_authenticator
lazy from rest_core.auth.oauth1 import OAuth1Authenticator
lazy from rest_core.auth.oauth2 import OAuth2Authenticator, create_azure_authenticator
lazy from rest_core.auth.sdk_adapter import SDKAuthenticatorAdapter
lazy from rest_core.auth.static import StaticAuthenticator, build_basic_auth_header

__all__ = ["create_authenticator", "register_url_credentials"]


def create_authenticator(client: HttpClient) -> Authenticator:
    """Return the authenticator for the client's `auth` settings, and register the configured credentials as secrets.

    Without `auth`, a `user:password@` in `base_url` selects basic authentication.

    Raises:
        ConfigError: If the settings are invalid, or an optional dependency is missing.
    """
    register_config_secrets(client.config)
    auth_config = client.config.auth
    match auth_config:
        case BasicAuthConfig(type="basic"):
            return _create_basic_authenticator(auth_config.username, auth_config.password)
        case BasicAuthConfig(type="digest"):
            return DigestAuthenticator(auth_config.username, auth_config.password)
        case BearerAuthConfig():
            return StaticAuthenticator("header", "Authorization", f"Bearer {auth_config.token.strip()}")
        case ApiKeyAuthConfig():
            return StaticAuthenticator(auth_config.in_, auth_config.name, auth_config.value.strip())
        case OAuth2Config():
            return OAuth2Authenticator(client, auth_config)
        case JwtAuthConfig():
            return JwtAuthenticator(auth_config, client.request_builder.base_context)
        case AzureCertificateAuthConfig():
            return create_azure_authenticator(client, auth_config)
        case OAuth1Config():
            return OAuth1Authenticator(auth_config)
        case AwsAuthConfig():
            return _create_aws_authenticator(auth_config)
        case LoginAuthConfig():
            return create_login_authenticator(client, auth_config)
        case ClassAuthConfig():
            return SDKAuthenticatorAdapter(auth_config)
    return _create_url_authenticator(client.base_url)


def register_url_credentials(base_url: str) -> None:
    """Register any `user:password@` in `base_url` as a secret, as `create_authenticator` does."""
    _create_url_authenticator(base_url)


def _create_basic_authenticator(username: str, password: str) -> Authenticator:
    register_secret(password or username)  # A username without a password is an API key.
    return StaticAuthenticator("header", "Authorization", build_basic_auth_header(username, password))


def _create_url_authenticator(base_url: str) -> Authenticator:
    try:
        url_parts = urlsplit(base_url)
    except ValueError:
        return Authenticator()  # The first request reports the invalid URL.
    if not url_parts.username:
        return Authenticator()
    return _create_basic_authenticator(unquote(url_parts.username), unquote(url_parts.password or ""))


def _create_aws_authenticator(auth_config: AwsAuthConfig) -> Authenticator:
    try:
        authenticator_class = AwsSigV4Authenticator  # Resolves the lazy import, which needs botocore.
    except ImportError as error:
        raise ConfigError("auth: `type: aws` requires botocore. Install singer-rest with the `aws` extra") from error
    return authenticator_class(auth_config)
