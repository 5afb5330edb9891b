"""Creates the SSL context from the `tls` settings, and explains TLS errors."""

import os
import secrets
import ssl
import tempfile
from pathlib import Path

import certifi

from rest_core.config.connection import TlsConfig
from rest_core.errors import ConfigError
from rest_core.helpers.files import expand_user_path
from rest_core.helpers.loggers import get_masking_logger
lazy from rest_core.helpers.crypto import load_key_material

logger = get_masking_logger(__name__)

_CA_BUNDLE_ENVIRONMENT_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
_TLS_VERSIONS = {
    "1.0": ssl.TLSVersion.MINIMUM_SUPPORTED,  # The context disables SSL 3, and `TLSv1` causes a `DeprecationWarning`.
    "1.1": ssl.TLSVersion.TLSv1_1,
    "1.2": ssl.TLSVersion.TLSv1_2,
    "1.3": ssl.TLSVersion.TLSv1_3,
}
# The first key that is a substring of OpenSSL's reason code selects the hint.
_HINT_BY_REASON = {
    "WRONG_VERSION_NUMBER": "The server does not use TLS on this port. Try `http://`",
    "PROTOCOL": "The server supports no TLS version that `tls.min_version` allows",
    "HANDSHAKE_FAILURE": "The server may require a client certificate (`tls.cert`) or a lower `tls.min_version`",
    "CERTIFICATE": "The server requires a trusted client certificate. Check `tls.cert`",
    "UNKNOWN_CA": "The server does not trust the CA that issued `tls.cert`",
}


def create_ssl_context(tls: TlsConfig) -> ssl.SSLContext:
    """Return a client context with the configured TLS version, CA certificates and client certificate.

    Raises:
        ConfigError: If a certificate or a key cannot be loaded.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    minimum_version = _TLS_VERSIONS[tls.min_version]
    context.minimum_version = minimum_version
    if minimum_version < ssl.TLSVersion.TLSv1_2:
        context.set_ciphers("DEFAULT:@SECLEVEL=0")  # OpenSSL 3 disables TLS 1.0 and 1.1 at higher security levels.

    if tls.verify is False:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        logger.warning(
            "TLS certificate verification is disabled (`tls.verify: false`), so credentials can be intercepted"
        )
    else:
        _load_ca_certificates(context, tls.verify)
    if tls.cert:
        _load_client_certificate(context, tls)
    return context


def get_tls_error_hint(error: ssl.SSLError) -> str:
    """Return a hint if `error` is permanent, or "" if a retry may succeed."""
    if isinstance(error, ssl.SSLCertVerificationError):
        if "mismatch" in error.verify_message:
            return "Use a host name that is listed in the server's certificate, or set `tls.verify: false`"
        if "expired" in error.verify_message:
            return "The server's certificate must be renewed. Until then, the only workaround is `tls.verify: false`"
        return "If a private CA issued the server's certificate, set `tls.verify` to the path of the CA certificate"

    reason = getattr(error, "reason", None) or ""
    for reason_substring, hint in _HINT_BY_REASON.items():
        if reason_substring in reason:
            return hint
    return ""


def _find_ca_bundle(verify: bool | str) -> tuple[str, str]:
    """Return the name of the setting or environment variable that selects the CA bundle, and the bundle's path."""
    if verify and isinstance(verify, str):
        return "tls.verify", verify
    for variable_name in _CA_BUNDLE_ENVIRONMENT_VARIABLES:
        if os.environ.get(variable_name):
            return variable_name, os.environ[variable_name]
    return "certifi", certifi.where()


def _load_ca_certificates(context: ssl.SSLContext, verify: bool | str) -> None:
    setting_name, configured_path = _find_ca_bundle(verify)
    path = expand_user_path(configured_path, setting_name)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Accept an intermediate CA as the trust anchor.
    try:
        if path.is_dir():
            context.load_verify_locations(capath=path)
        else:
            context.load_verify_locations(cafile=path)
    except OSError as error:
        reason = "it contains no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise ConfigError(f"{setting_name}: cannot load the CA bundle: {reason}") from error


def _load_client_certificate(context: ssl.SSLContext, tls: TlsConfig) -> None:
    key_material = load_key_material({"tls.cert": tls.cert, "tls.key": tls.key}, tls.password)
    if not key_material.certificates:
        raise ConfigError("tls.cert: contains no certificate")

    # `ssl` loads keys only from files, so the temporary file is encrypted with a password that stays in memory.
    password = secrets.token_hex(32).encode()
    with tempfile.TemporaryDirectory() as directory:
        pem_path = Path(directory, "client.pem")
        pem_path.write_bytes(key_material.to_encrypted_pem(password))
        try:
            context.load_cert_chain(pem_path, password=password)
        except ssl.SSLError as error:
            raise ConfigError(f"tls.cert: OpenSSL rejected the certificate: {error.reason}") from error
