"""Adapts a user's Singer SDK authenticator class (`auth.type: class`)."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, override

from requests import PreparedRequest
from singer_sdk.authenticators import APIAuthenticatorBase

from rest_core.auth.refresh import CachedCredentials, RefreshingAuthenticator
from rest_core.config.auth import ClassAuthConfig
from rest_core.errors import ConfigError, RestError
from rest_core.helpers.urls import parse_query, set_params
from rest_core.http.auth import AuthenticationError, Credentials
from rest_core.http.redaction import register_credentials
from rest_core.response import Response
from rest_core.templates.context import TemplateContext
lazy from rest_core.helpers.import_utils import import_class


class SDKAuthenticatorAdapter(RefreshingAuthenticator):
    """Adds what the SDK's authenticators lack: thread safety, and a token refresh after a 401.

    The class needs `authenticate_request`. `update_access_token` and `auth_params` are optional.

    Raises:
        ConfigError: If the class cannot be imported or instantiated, or has no `authenticate_request`.
    """

    def __init__(self, config: ClassAuthConfig) -> None:
        super().__init__()
        self._class_path = config.path
        self._user_error_message: str | None = None
        authenticator_class = import_class(config.path, "auth.path")
        try:
            self._delegate = authenticator_class(**config.options)
            self._authenticate_with_delegate = self._delegate.authenticate_request
        except Exception as error:  # User code may raise anything.
            raise ConfigError(
                f"auth: cannot create an authenticator from `{config.path}` and `options`: {error}"
            ) from None

    @override
    def fetch_credentials(self, previous_credentials: Credentials | None) -> CachedCredentials:
        if previous_credentials is not None:  # The delegate fetches its first token in `authenticate_request`.
            with self._wrap_user_errors():
                self._delegate.update_access_token()
        return CachedCredentials({})

    @override
    def refresh_credentials(self, credentials: Credentials, response: Response) -> bool:
        if not hasattr(self._delegate, "update_access_token"):
            return False
        return super().refresh_credentials(credentials, response)

    @override
    def get_query_credentials(self, template_context: TemplateContext) -> dict[str, Any]:
        return getattr(self._delegate, "auth_params", {})

    @override
    def apply_credentials(self, request: PreparedRequest, template_context: TemplateContext) -> PreparedRequest:
        original_request = request.copy()
        try:
            with self.refresh_lock, self._wrap_user_errors():
                # The delegate may modify the request in place and return None.
                request = self._authenticate_with_delegate(request) or request
        except RestError as error:
            raise AuthenticationError(error) from None
        if isinstance(self._delegate, APIAuthenticatorBase):
            self._restore_query(request, original_request)
        _register_added_credentials(request, original_request)
        return request

    def _restore_query(self, request: PreparedRequest, original_request: PreparedRequest) -> None:
        """Undo the side effects of the SDK's base class, which re-encodes the query and drops its empty values."""
        base_class_url = APIAuthenticatorBase.authenticate_request(self._delegate, original_request.copy()).url
        if request.url == base_class_url:
            request.url = set_params(str(original_request.url), self._delegate.auth_params)

    @contextmanager
    def _wrap_user_errors(self) -> Iterator[None]:
        """Convert an exception from the delegate to `RestError`. After one, the delegate is not called again."""
        if self._user_error_message:
            raise RestError(self._user_error_message)
        try:
            yield
        except Exception as error:
            self._user_error_message = f"`{self._class_path}` raised {type(error).__name__}: {error}"
            raise RestError(self._user_error_message) from None


def _register_added_credentials(request: PreparedRequest, original_request: PreparedRequest) -> None:
    """Register the headers and query parameters that the delegate added or changed as secrets."""
    added_headers = {
        name: value for name, value in request.headers.items() if original_request.headers.get(name) != value
    }
    added_params = set(parse_query(str(request.url))) - set(parse_query(str(original_request.url)))
    register_credentials(added_headers)
    register_credentials(dict(added_params))
