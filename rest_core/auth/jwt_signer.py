"""Signs the JWT assertions (RFC 7523) that authenticate a client or a user in an OAuth 2 token request."""

import base64
import time
import uuid
from typing import Any

import jwt
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from rest_core.config.auth import OAuth2Config
from rest_core.errors import ConfigError
from rest_core.helpers.crypto import load_key_material
from rest_core.helpers.masking import register_secret

_ASSERTION_LIFETIME_SECONDS = 45  # The strictest servers accept at most 60, measured by their own clock.
_EC_ALGORITHM_BY_KEY_SIZE = {256: "ES256", 384: "ES384"}


class JwtSigner:
    """Signs assertions with the configured private key. Each has a unique `jti`, and is valid for one request.

    Args:
        config: The `auth` settings.
        audience: The default `aud` claim.
        key_setting: The name of the setting that has the private key, for error messages.

    Raises:
        ConfigError: If the key cannot be loaded, or cannot sign the configured `claims` with the `algorithm`.
    """

    def __init__(self, config: OAuth2Config, audience: str, key_setting: str) -> None:
        self._config = config
        self._audience = audience
        key_material = load_key_material({key_setting: config.private_key}, config.private_key_password)
        private_key: Any = key_material.private_key
        algorithm = config.algorithm or get_default_algorithm(private_key)

        self._headers = {"kid": config.key_id} if config.key_id else {}
        if key_material.certificates:  # Microsoft identifies the key by the thumbprint of its certificate.
            certificate = key_material.certificates[0]
            self._headers["x5t"] = _encode_base64url(certificate.fingerprint(hashes.SHA1()))
            self._headers["x5t#S256"] = _encode_base64url(certificate.fingerprint(hashes.SHA256()))

        try:
            self._signing_key = jwt.Key.load(private_key, algorithm)
            self._sign_claims(config.claims)
        except jwt.PyJWTError, NotImplementedError, TypeError, ValueError:
            raise ConfigError(
                f"{key_setting}: this key cannot sign the `claims` with the `algorithm` {algorithm}"
            ) from None

    def sign_grant_assertion(self, scope: str | None) -> str:
        """Return the `assertion` parameter of the `jwt_bearer` grant."""
        subject = self._config.username or self._config.client_id
        return self._sign_claims({"sub": subject, "scope": scope, **self._config.claims})

    def sign_client_assertion(self) -> str:
        """Return the `client_assertion` parameter of `private_key_jwt` client authentication."""
        claims = dict(self._config.claims)
        if self._config.grant_type == "jwt_bearer":
            # The configured issuer and subject belong to the grant's assertion. Here both are the client.
            claims.pop("iss", None)
            claims.pop("sub", None)
        return self._sign_claims(claims)

    def _sign_claims(self, claims: dict[str, Any]) -> str:
        """Return a JWT with the default claims and `claims`. A claim whose value is None is omitted."""
        now = int(time.time())
        all_claims = {
            "iss": self._config.client_id,
            "sub": self._config.client_id,
            "aud": self._audience,
            "jti": str(uuid.uuid4()),
            "iat": now,
            "nbf": now,
            "exp": now + _ASSERTION_LIFETIME_SECONDS,
            **claims,
        }
        payload = {name: value for name, value in all_claims.items() if value is not None}
        token = jwt.encode(payload, self._signing_key, headers=self._headers)
        register_secret(token, is_dynamic=True)
        return token


def get_default_algorithm(private_key: object) -> str:
    """Return the usual JWT algorithm for the type of `private_key`."""
    if isinstance(private_key, ec.EllipticCurvePrivateKey):
        return _EC_ALGORITHM_BY_KEY_SIZE.get(private_key.key_size, "ES512")
    if isinstance(private_key, rsa.RSAPrivateKey):
        return "RS256"
    return "EdDSA"


def _encode_base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
