"""Persists OAuth 2 tokens in encrypted files that several runs and processes share.

The file names, the encryption keys and the account hashes are a stored format: see `tests/compatibility`.
"""

import base64
import hashlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from typing import IO, NotRequired, TypedDict

import filelock
import platformdirs
from cryptography.fernet import Fernet, InvalidToken
lazy from jinja2 import StrictUndefined

from rest_core.auth.refresh import CachedCredentials, SaveCredentialsCallback
from rest_core.config.auth import OAuth2Config
from rest_core.errors import RestError
from rest_core.helpers.files import commit_temporary_file, expand_user_path
from rest_core.helpers.json import compute_fingerprint, dumps, loads
from rest_core.http.auth import Credentials
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import find_variable_references

TOKEN_STORE_VERSION = 1
_RESERVED_BYTES = 64 * 1024
_LOCK_TIMEOUT_SECONDS = 900
_FILE_ID_LENGTH = 32
_FERNET_KEY_BYTES = 32

# The decrypted content of a token file. The keys are part of the stored format.
_StoredTokens = TypedDict(  # noqa: UP013
    "_StoredTokens",
    {
        "grant": Credentials,
        "renew_at": float | None,  # The epoch time at which to refresh; None if the expiry is unknown.
        "expires_at": NotRequired[float],  # The epoch time at which the access token expires.
        "asked_with": NotRequired[str | None],  # The account hash of the config that requested the tokens.
    },
)


class TokenStore:
    """The token file of one client and grant.

    Args:
        config: The `auth` settings.
        token_url: The absolute URL of the token endpoint.
        template_context: The `env`, `vars` and `secrets` variables.
    """

    def __init__(self, config: OAuth2Config, token_url: str, template_context: TemplateContext) -> None:
        directory = config.store or platformdirs.user_state_path("singer-rest") / "tokens"
        file_id = _compute_file_id(config, token_url)
        self.path = expand_user_path(directory, "auth.store") / f"{file_id}.json"
        self._temporary_path = self.path.with_suffix(".new")
        self._uses_refresh_token = config.uses_refresh_token
        self._account_hash = _compute_account_hash(config, template_context)
        self._cipher = _create_cipher(config, salt=file_id)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold an inter-process lock, so that two processes do not use the same single-use refresh token."""
        with self._wrap_os_errors("opened"):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = filelock.FileLock(self.path.with_suffix(".lock"), timeout=_LOCK_TIMEOUT_SECONDS, mode=0o600)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def load(self) -> CachedCredentials | None:
        """Return the stored credentials, or None if there are none for this account.

        Raises:
            RestError: If the file cannot be read or decrypted, or has a newer format.
        """
        with self._wrap_os_errors("read"):
            if not self.path.exists():
                return None
            content = self.path.read_bytes()
        try:
            return self._parse_file(content)
        except InvalidToken, ValueError, LookupError, TypeError:
            raise RestError(
                f"the stored tokens in {self.path} cannot be decrypted. Restore the `auth.store_key` or the secret "
                "that they were encrypted with, or delete the file and log in again"
            ) from None

    @contextmanager
    def reserve_space(self) -> Iterator[SaveCredentialsCallback]:
        """Allocate a temporary file, and yield a function that saves credentials through it atomically.

        Allocating first detects a full disk before a single-use refresh token is sent.
        """
        try:
            with self._wrap_os_errors("written"):
                file = open(self._temporary_path, "wb", buffering=0, opener=partial(os.open, mode=0o600))  # noqa: SIM115
            with file:
                with self._wrap_os_errors("written, so no token request was sent"):
                    _overwrite_file(file, os.urandom(_RESERVED_BYTES))  # Some file systems do not allocate zeros.
                    os.fsync(file.fileno())
                yield partial(self._save, file)
        finally:
            if self._temporary_path.is_file():
                self._temporary_path.unlink()

    def _parse_file(self, content: bytes) -> CachedCredentials | None:
        envelope = loads(content)
        if envelope["version"] > TOKEN_STORE_VERSION:
            raise RestError(f"{self.path} was written by a newer version of singer-rest. Upgrade singer-rest")
        stored: _StoredTokens = loads(self._cipher.decrypt(envelope["tokens"]))

        # If the account hash has changed, the stored access token may belong to another account.
        if stored.get("asked_with") not in (None, self._account_hash):
            if not self._uses_refresh_token:
                return None
            if stored["grant"].get("refresh_token"):
                return CachedCredentials(stored["grant"], refresh_at=0)
        refresh_at = float(stored["renew_at"] or math.inf)
        expires_at = stored.get("expires_at")
        return CachedCredentials(stored["grant"], refresh_at, float(expires_at) if expires_at else None)

    def _save(self, file: IO[bytes], cached: CachedCredentials) -> None:
        stored: _StoredTokens = {
            "grant": cached.credentials,
            "renew_at": None if math.isinf(cached.refresh_at) else cached.refresh_at,
            "asked_with": self._account_hash,
        }
        if cached.expires_at:
            stored["expires_at"] = cached.expires_at
        envelope = {"version": TOKEN_STORE_VERSION, "tokens": self._cipher.encrypt(dumps(stored)).decode()}
        with self._wrap_os_errors("written"):
            _overwrite_file(file, dumps(envelope))
            commit_temporary_file(file, self._temporary_path, self.path)

    @contextmanager
    def _wrap_os_errors(self, operation: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = "another process holds its lock" if isinstance(error, filelock.Timeout) else error.strerror
            raise RestError(
                f"the token store {self.path.parent} cannot be {operation}: {reason}. Check `auth.store`"
            ) from error


def serialize_for_account_hash(value: object) -> str:
    """Serialize config values in the Python literal syntax that stored account hashes were computed from.

    Containers are formatted here, and not by `repr`, so that the hash does not depend on their classes: a `dict` and
    a `frozendict` with the same items give the same text.
    """
    match value:
        case Mapping():
            items = [
                f"{serialize_for_account_hash(key)}: {serialize_for_account_hash(item)}" for key, item in value.items()
            ]
            return "{" + ", ".join(items) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(serialize_for_account_hash, value)) + "]"
        case str():
            return str.__repr__(value)  # The string literal, even for a subclass such as a `StrEnum`.
        case Decimal():
            return f"Decimal('{value}')"
        case StrictUndefined():
            return "Undefined"
        case _:
            return repr(value)  # None, a boolean, a number or a date, which only the standard library defines.


def _compute_file_id(config: OAuth2Config, token_url: str) -> str:
    # The configured refresh token is included, so that a new one starts a new file and accounts never share one.
    identity = [token_url, config.client_id, config.refresh_token, config.store_id]
    if not config.uses_refresh_token:
        scopes_and_params = json.dumps([config.scopes, config.params], sort_keys=True, default=str)
        identity += [config.username, scopes_and_params]
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:_FILE_ID_LENGTH]


def _compute_account_hash(config: OAuth2Config, template_context: TemplateContext) -> str:
    """Hash the settings that may select the account of an access token, but are not part of the file ID."""
    references = find_variable_references([config.params, config.headers], "env", "vars", "secrets")
    variable_values = [reference.resolve(template_context) for reference in references]
    serialized_settings = serialize_for_account_hash([config.headers, config.claims, variable_values])
    account_hash = hashlib.sha256(serialized_settings.encode()).hexdigest()
    if config.uses_refresh_token:
        account_hash += compute_fingerprint(config.params)
    return account_hash


def _create_cipher(config: OAuth2Config, salt: str) -> Fernet:
    # `refresh_token` precedes `client_secret`, so that rotating the client secret does not lose the stored tokens.
    secret = config.store_key or config.refresh_token or config.client_secret or config.private_key or config.password
    key = hashlib.scrypt((secret or "").encode(), salt=salt.encode(), n=2**14, r=8, p=1)
    return Fernet(base64.urlsafe_b64encode(key[:_FERNET_KEY_BYTES]))


def _overwrite_file(file: IO[bytes], content: bytes) -> None:
    file.seek(0)
    while content:  # On a nearly full disk, an unbuffered write is partial, and only the next one fails.
        written_bytes = file.write(content)
        content = content[written_bytes:]
    file.truncate()
