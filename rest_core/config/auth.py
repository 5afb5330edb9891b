"""The settings of each authentication type.

The docstring of a field is its user-facing description. A `type` field has none, which marks it as the discriminator.
"""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rest_core.config.request import BodyFormat, HeaderTemplates, ParamTemplates, SelectorString, StepConfig
from rest_core.config_model import RenderedAtRuntime, SettingsModel
from rest_core.field_types import (
    CASE_INSENSITIVE,
    Coerce,
    Duration,
    SecretString,
    StringList,
    build_tagged_union,
    validate_with,
)
from rest_core.helpers.datetimes import parse_duration, to_aware_datetime

# These are not `type` statements, because pydantic and `introspection` read their metadata.
CredentialLocation = Annotated[Literal["header", "query", "cookie"], CASE_INSENSITIVE]
GrantType = Literal["client_credentials", "refresh_token", "authorization_code", "password", "jwt_bearer"]
OAuth1SignatureMethod = Literal[
    "hmac-sha1", "hmac-sha256", "hmac-sha512", "rsa-sha1", "rsa-sha256", "rsa-sha512", "plaintext"
]

# The OAuth 2.0 settings that each value of `grant` or `client_auth` requires.
_REQUIRED_OAUTH2_SETTINGS = {
    "refresh_token": ("refresh_token",),
    "authorization_code": ("client_id",),
    "password": ("username", "password"),
    "jwt_bearer": ("client_id", "private_key"),
    "basic": ("client_id",),
    "basic_unencoded": ("client_id",),
    "private_key_jwt": ("client_id", "private_key"),
}
_PKCE_METHODS_BY_BOOLEAN = {"true": "s256", "false": "none"}


def _validate_timestamp(value: str) -> None:
    try:
        to_aware_datetime(value)
    except ValueError, ArithmeticError:
        raise ValueError("must be a timestamp or an epoch time") from None


def _validate_endpoint_url(url: str) -> None:
    if not url.lower().startswith(("https://", "http://", "/")):
        raise ValueError("must start with https://, http:// or / (for a path relative to `base_url`)")


def _parse_refresh_policy(value: object) -> str | float:
    """Return `on_401`, `every_request`, or the refresh interval in seconds."""
    policy = str(value).strip().lower()
    if policy in ("on_401", "every_request"):
        return policy
    with suppress(ValueError):
        interval_seconds = parse_duration(value)
        if interval_seconds > 0:
            return interval_seconds
    raise ValueError("must be on_401, every_request or a duration such as 15m")


def _normalize_pkce_method(value: object) -> str:
    method = str(value).strip().lower()
    return _PKCE_METHODS_BY_BOOLEAN.get(method, method)


def _normalize_signature_method(value: object) -> str:
    return str(value).lower().replace("_", "-")


class BasicAuthConfig(SettingsModel):
    """HTTP Basic or Digest authentication."""

    type: Annotated[Literal["basic", "digest"], CASE_INSENSITIVE]
    username: str
    """The username."""
    password: SecretString = ""
    """The password."""


class BearerAuthConfig(SettingsModel):
    """Authentication with a static bearer token."""

    type: Annotated[Literal["bearer"], CASE_INSENSITIVE]
    token: SecretString
    """The bearer token, which is sent as `Authorization: Bearer TOKEN`."""


class ApiKeyAuthConfig(SettingsModel):
    """Authentication with an API key in a header, a query parameter or a cookie."""

    type: Annotated[Literal["api_key"], CASE_INSENSITIVE]
    name: str
    """The name of the header, query parameter or cookie that contains the API key."""
    value: SecretString
    """The API key."""
    in_: CredentialLocation = Field("header", alias="in")
    """The part of the request that contains the API key."""


class TokenPlacementConfig(SettingsModel):
    """The location and format of an access token in a request."""

    in_: CredentialLocation = Field(default="header", alias="in")
    """The part of the request that contains the access token."""
    name: str | None = None
    """The name of the header, query parameter or cookie. The default is `Authorization` for a header, and
    `access_token` otherwise."""
    prefix: str | None = None
    """The authentication scheme that precedes the token. The default is `Bearer` in the `Authorization` header, and no
    prefix elsewhere. An empty string or `none` omits the prefix."""

    @property
    def token_name(self) -> str:
        """The name of the header, query parameter or cookie that carries the token."""
        if self.name:
            return self.name
        return "Authorization" if self.in_ == "header" else "access_token"

    @property
    def token_prefix(self) -> str:
        """The text to send before the token, such as "Bearer " or "token="."""
        if "prefix" not in self.model_fields_set:
            return "Bearer " if self.token_name.lower().endswith("authorization") else ""
        prefix = (self.prefix or "").strip()
        if not prefix or prefix.lower() == "none":
            return ""
        return f"{prefix} " if prefix[-1].isalnum() else prefix


class OAuth2Config(SettingsModel):
    """OAuth 2.0 and OpenID Connect authentication."""

    type: Annotated[Literal["oauth2"], CASE_INSENSITIVE]
    token_url: Annotated[str, validate_with(_validate_endpoint_url)]
    """The URL of the token endpoint."""
    grant: Annotated[GrantType, CASE_INSENSITIVE] | None = None
    """The grant type. The default is `refresh_token` if `refresh_token` is set, `authorization_code` if
    `authorize_url` is set, and `client_credentials` otherwise."""
    client_id: str | None = None
    """The client ID."""
    client_secret: SecretString | None = None
    """The client secret."""
    client_auth: Annotated[Literal["body", "basic", "basic_unencoded", "private_key_jwt"], CASE_INSENSITIVE] = "body"
    """The client authentication method. `basic` form-encodes the client ID and secret, as RFC 6749 requires, and
    `basic_unencoded` does not."""
    scopes: StringList = Field(default_factory=list)
    """The scopes to request."""
    username: str | None = None
    """The username for the `password` grant, or the subject for the `jwt_bearer` grant."""
    password: SecretString | None = None
    """The password for the `password` grant."""
    private_key: SecretString | None = None
    """The private key that signs JWT assertions, as PEM text or the path of a PEM or PKCS#12 file."""
    private_key_password: SecretString | None = None
    """The password of `private_key`."""
    key_id: str | None = None
    """The `kid` header of JWT assertions."""
    algorithm: str | None = None
    """The signing algorithm of JWT assertions, such as `PS256`. The default depends on the key type."""
    claims: dict[str, Any] = Field(default_factory=dict)
    """Claims to add to or override in JWT assertions, such as `aud`. Null removes a claim."""
    refresh_token: SecretString | None = None
    """The initial refresh token. Rotated refresh tokens are saved in the token store."""
    access_token: SecretString | None = None
    """The initial access token."""
    expires_at: Annotated[str, validate_with(_validate_timestamp)] | None = None
    """The expiry time of `access_token`, as a timestamp or an epoch time."""
    method: Annotated[Literal["post", "get", "put"], CASE_INSENSITIVE] = "post"
    """The HTTP method of the token request. A GET request sends its fields as query parameters."""
    fields_in: Annotated[Literal["body", "query"], CASE_INSENSITIVE] = "body"
    """The part of a POST or PUT token request that contains its fields."""
    body_format: BodyFormat = "form"
    """The body format of the token request."""
    params: ParamTemplates = Field(default_factory=dict)
    """Additional fields of the token request, such as `audience` or `resource`. Null removes a field."""
    headers: HeaderTemplates = Field(default_factory=dict)
    """The headers of the token request."""
    values: dict[str, SelectorString] = Field(default_factory=dict)
    """Selectors that extract `access_token`, `refresh_token`, `expires_in` or any other `{{ auth.name }}` value from
    a non-standard token response."""
    send: TokenPlacementConfig = Field(default_factory=TokenPlacementConfig)
    """The location and format of the access token in API requests."""
    store: str | None = None
    """The directory of the token store, which keeps tokens between runs. The default is in the user's state
    directory."""
    store_key: SecretString | None = None
    """The encryption key of the token store. The default is derived from the configured secrets."""
    store_id: str | None = None
    """An identifier that separates the stored tokens of several accounts that use `--login` with the same client."""
    authorize_url: Annotated[str, validate_with(_validate_endpoint_url)] | None = None
    """The URL of the authorization endpoint, which `--login` opens in a browser."""
    authorize_params: dict[str, Any] = Field(default_factory=dict)
    """Additional parameters of the authorization request, such as `prompt`, `resource`, `response_mode` or
    `response_type`. Null removes a parameter."""
    redirect_uri: str | None = None
    """The client's registered redirect URI. The default is `http://127.0.0.1:PORT/callback`."""
    listen_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """The loopback port on which `--login` listens for the redirect. The default is the port of `redirect_uri`, or
    else any free port."""
    pkce: Annotated[Literal["s256", "plain", "none"], Coerce(_normalize_pkce_method, input_type=str | bool)] = "s256"
    """The PKCE code challenge method: `S256`, `plain`, or false to disable PKCE."""
    nonce: bool | Annotated[int, Field(ge=8, le=512)] | None = None
    """Whether to send an OpenID Connect nonce, or the nonce's length. By default, a nonce is sent if `scopes` includes
    `openid`."""

    @property
    def grant_type(self) -> GrantType:
        """The configured `grant`, or else the grant type that the other settings imply."""
        if self.grant:
            return self.grant
        if self.refresh_token:
            return "refresh_token"
        if self.authorize_url:
            return "authorization_code"
        return "client_credentials"

    @property
    def uses_refresh_token(self) -> bool:
        """Whether new access tokens are obtained with a refresh token."""
        return self.grant_type in ("refresh_token", "authorization_code")

    @model_validator(mode="after")
    def _validate_required_settings(self) -> Self:
        grant_type = self.grant_type
        if self.grant == "refresh_token" and self.authorize_url:
            grant_type = "authorization_code"  # `--login` obtains the refresh token.
        self._require_settings_for("grant", grant_type)
        self._require_settings_for("client_auth", self.client_auth)
        return self

    def _require_settings_for(self, setting_name: str, value: str) -> None:
        required_names = _REQUIRED_OAUTH2_SETTINGS.get(value, ())
        missing_names = [f"`{name}`" for name in required_names if not getattr(self, name)]
        if missing_names:
            raise ValueError(f"`{setting_name}: {value}` requires {' and '.join(missing_names)}")


class JwtAuthConfig(SettingsModel):
    """Authentication with a self-signed JSON Web Token as the bearer token."""

    type: Annotated[Literal["jwt"], CASE_INSENSITIVE]
    secret: SecretString | None = None
    """The shared secret that signs the token with an HMAC algorithm."""
    private_key: SecretString | None = None
    """The private key that signs the token, as PEM text or the path of a PEM or PKCS#12 file."""
    private_key_password: SecretString | None = None
    """The password of `private_key`."""
    algorithm: str | None = None
    """The signing algorithm. The default is `HS256` for `secret`, and depends on the type of `private_key`."""
    claims: Annotated[dict[str, Any], RenderedAtRuntime()] = Field(default_factory=dict)
    """The token's claims, in addition to `iat`, `nbf` and `exp`. Null removes a claim. If a claim uses `uuid()`, each
    request gets a new token."""
    token_headers: dict[str, Any] = Field(default_factory=dict)
    """Additional fields of the token's header, such as `kid`."""
    lifetime: Annotated[Duration, Field(ge=1)] = 600
    """The time until the token expires. A new token is signed shortly before that."""
    send: TokenPlacementConfig = Field(default_factory=TokenPlacementConfig)
    """The location and format of the token in API requests."""

    @model_validator(mode="after")
    def _validate_single_key(self) -> Self:
        if bool(self.secret) == bool(self.private_key):
            raise ValueError("`type: jwt` requires exactly one of `secret` and `private_key`")
        return self


class AzureCertificateAuthConfig(SettingsModel):
    """Microsoft Entra ID authentication with a client certificate."""

    type: Annotated[Literal["azure_certificate"], CASE_INSENSITIVE]
    tenant_id: str
    """The ID or domain of the Microsoft Entra tenant."""
    client_id: str
    """The client ID."""
    certificate: SecretString
    """The certificate and its private key, as PEM text or the path of a PEM or PKCS#12 file."""
    password: SecretString | None = None
    """The password of `certificate`."""
    scopes: StringList = Field(default_factory=list)
    """The scopes to request. The default is `/.default` at the origin of `base_url`."""
    token_url: Annotated[str, validate_with(_validate_endpoint_url)] | None = None
    """The URL of the token endpoint, for a cloud that does not use login.microsoftonline.com."""


class OAuth1Config(SettingsModel):
    """OAuth 1.0a request signing."""

    type: Annotated[Literal["oauth1"], CASE_INSENSITIVE]
    consumer_key: SecretString
    """The consumer key."""
    consumer_secret: SecretString = ""
    """The consumer secret."""
    token: SecretString | None = None
    """The access token, if the API requires one."""
    token_secret: SecretString | None = None
    """The access token secret."""
    signature: Annotated[OAuth1SignatureMethod, Coerce(_normalize_signature_method, input_type=str)] = "hmac-sha1"
    """The signature method."""
    private_key: SecretString | None = None
    """The private key for the RSA signature methods, as PEM text or a file path."""
    realm: str | None = None
    """The `realm` parameter of the `Authorization` header."""
    verifier: SecretString | None = None
    """The `oauth_verifier` parameter of the `Authorization` header."""

    @model_validator(mode="after")
    def _validate_private_key(self) -> Self:
        if self.signature.startswith("rsa") and not self.private_key:
            raise ValueError("an RSA `signature` requires `private_key`")
        return self


class AwsAuthConfig(SettingsModel):
    """AWS Signature Version 4 request signing."""

    type: Annotated[Literal["aws"], CASE_INSENSITIVE]
    service: str
    """The signing name of the AWS service, such as `s3` or `execute-api`."""
    region: str | None = None
    """The AWS region. The default is the region of the environment or the profile, or else `us-east-1`."""
    access_key_id: str | None = None
    """The access key ID. By default, credentials come from the environment, the profile or the instance's IAM role."""
    secret_access_key: SecretString | None = None
    """The secret access key."""
    session_token: SecretString | None = None
    """The session token of temporary credentials."""

    @model_validator(mode="after")
    def _validate_key_pair(self) -> Self:
        if bool(self.access_key_id) != bool(self.secret_access_key):
            raise ValueError("`access_key_id` and `secret_access_key` must be set together")
        return self


class LoginAuthConfig(SettingsModel):
    """Authentication with a sequence of API-specific login requests."""

    type: Annotated[Literal["login"], CASE_INSENSITIVE]
    steps: Annotated[list[StepConfig], Field(min_length=1)]
    """The login requests. Their `values` are available as `{{ auth.name }}`, and their cookies are kept for the
    session."""
    headers: HeaderTemplates = Field(default_factory=dict)
    """Headers to add to every request except the login requests."""
    params: ParamTemplates = Field(default_factory=dict)
    """Query parameters to add to every request except the login requests."""
    refresh: Annotated[str | float, Coerce(_parse_refresh_policy)] = "on_401"
    """When to repeat the login: `on_401`, `every_request`, or after a duration. An HTTP 401 response always repeats
    it."""


class ClassAuthConfig(SettingsModel):
    """Authentication with a Singer SDK authenticator class."""

    type: Annotated[Literal["class"], CASE_INSENSITIVE]
    path: str
    """The import path of a Singer SDK authenticator class, as `package.module:Name`."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The keyword arguments of the authenticator's constructor."""


# `build_tagged_union` selects the model by `type`, but a type checker cannot evaluate the call.
if TYPE_CHECKING:
    AuthConfig = (
        BasicAuthConfig
        | BearerAuthConfig
        | ApiKeyAuthConfig
        | OAuth2Config
        | JwtAuthConfig
        | AzureCertificateAuthConfig
        | OAuth1Config
        | AwsAuthConfig
        | LoginAuthConfig
        | ClassAuthConfig
    )
else:
    AuthConfig = build_tagged_union(
        BasicAuthConfig,
        BearerAuthConfig,
        ApiKeyAuthConfig,
        OAuth2Config,
        JwtAuthConfig,
        AzureCertificateAuthConfig,
        OAuth1Config,
        AwsAuthConfig,
        LoginAuthConfig,
        ClassAuthConfig,
    )
