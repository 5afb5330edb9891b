"""Session authentication with configured login requests (`auth.type: login`)."""

import math
import threading
from typing import Any, override

from requests import PreparedRequest

from rest_core.auth.refresh import CachedCredentials, RefreshingAuthenticator
from rest_core.config.auth import LoginAuthConfig
from rest_core.errors import RestError
from rest_core.helpers.text import to_text
from rest_core.helpers.urls import set_params
from rest_core.http.auth import Credentials
from rest_core.http.client import HttpClient
from rest_core.http.fields import compile_fields
from rest_core.http.redaction import register_credentials
from rest_core.http.steps import StepRunner
from rest_core.response import Response
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import find_variable_references
lazy from rest_core.auth.static import apply_credential


class LoginAuthenticator(RefreshingAuthenticator):
    """Runs the login `steps`, and sends the values that they extract in the configured `headers` and `params`."""

    def __init__(self, client: HttpClient, config: LoginAuthConfig) -> None:
        super().__init__()
        self._client = client
        self._step_runner = StepRunner(client.config, config.steps, "login", output_name="auth", idempotent=True)
        self._render_headers = compile_fields(config.headers, "header")
        self._render_params = compile_fields(config.params, "parameter")
        # `refresh` is a duration, or one of the strings `on_401` and `every_request`.
        self._lifetime_seconds = math.inf if isinstance(config.refresh, str) else config.refresh
        templates = [config.headers, config.params, client.config.base_url]
        self._required_references = find_variable_references(templates, "auth", skip_guarded=True)

    @override
    def fetch_credentials(self, previous_credentials: Credentials | None) -> CachedCredentials:
        credentials = self._step_runner.run(self._client, {})
        register_credentials(credentials)
        for reference in self._required_references:
            if reference.resolve_required({"auth": credentials}) in (None, ""):
                raise RestError(
                    f"the login steps returned no value for `{reference}`. Check the credentials and `values`"
                )
        return CachedCredentials(credentials, self.clock() + self._lifetime_seconds)

    @override
    def get_query_credentials(self, template_context: TemplateContext) -> dict[str, Any]:
        return self._render_params(template_context)

    @override
    def apply_credentials(self, request: PreparedRequest, template_context: TemplateContext) -> PreparedRequest:
        params = self._render_params(template_context)
        if params:
            request.url = set_params(str(request.url), params)
        for name, value in self._render_headers(template_context).items():
            if value is not None:
                apply_credential(request, "header", name, to_text(value))
        return request


class PerRequestLoginAuthenticator(LoginAuthenticator):
    """Logs in before every request. Requests are serialized, because a login may invalidate the previous session."""

    def __init__(self, client: HttpClient, config: LoginAuthConfig) -> None:
        super().__init__(client, config)
        self.request_lock = threading.Lock()
        self._used_credentials: Credentials | None = None

    @override
    def get_credentials(self) -> Credentials:
        credentials = super().get_credentials()
        if credentials is self._used_credentials:
            return self.replace_credentials(credentials)
        return credentials

    @override
    def refresh_credentials(self, credentials: Credentials, response: Response) -> bool:
        return True  # The next attempt logs in again anyway.

    @override
    def apply_credentials(self, request: PreparedRequest, template_context: TemplateContext) -> PreparedRequest:
        self._used_credentials = template_context["auth"]
        return super().apply_credentials(request, template_context)


def create_login_authenticator(client: HttpClient, config: LoginAuthConfig) -> LoginAuthenticator:
    """Return the authenticator for the `refresh` setting of `config`."""
    if config.refresh == "every_request":
        return PerRequestLoginAuthenticator(client, config)
    return LoginAuthenticator(client, config)
