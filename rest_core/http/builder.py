"""Renders a `Request` into a `PreparedRequest`, sending each host only the data that it may receive."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from requests import PreparedRequest
from requests.structures import CaseInsensitiveDict

from rest_core._version import __version__
from rest_core.config.connection import ConnectionConfig
from rest_core.errors import TemplateError
from rest_core.formats.encoders import EncodedBody, encode_body
from rest_core.helpers.field_names import split_key_path
from rest_core.helpers.text import to_text
from rest_core.helpers.urls import (
    TrustedOrigins,
    append_params,
    get_missing_params,
    is_absolute_url,
    join_base_url,
    remove_params,
    split_url,
    upgrade_to_https,
)
from rest_core.http.errors import RequestError
from rest_core.http.fields import encode_header_value
from rest_core.http.request import UNSET_BODY, Endpoint, Request
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import compile_template
lazy from rest_core.http.content_encoding import compress_body, remove_unsupported_encodings

_USER_AGENT = f"singer-rest/{__version__}"
_DEFAULT_ACCEPT_HEADER = "application/json, */*;q=0.8"
_ACCEPT_HEADER_BY_FORMAT = {
    "xml": "application/xml, text/xml, */*;q=0.8",
    "csv": "text/csv, */*;q=0.8",
    "text": "*/*",
    "binary": "*/*",
}


class Redirect(NamedTuple):
    """The target of a redirect.

    Attributes:
        switch_to_get: Whether to send a GET without a body, as after a 303.
    """

    url: str
    switch_to_get: bool


class BuiltRequest(NamedTuple):
    """A rendered request that has no credentials yet.

    Attributes:
        template_context: The variables that it was rendered with.
        is_trusted: Whether its host may receive credentials and cookies.
    """

    prepared_request: PreparedRequest
    template_context: TemplateContext
    is_trusted: bool


class RequestBuilder:
    """Renders the URL, headers and body of each request attempt.

    Attributes:
        base_context: The template variables that every request has, such as `env` and `vars`.
    """

    def __init__(self, config: ConnectionConfig) -> None:
        self.base_context = config.build_template_context()
        self._base_url_template = compile_template(config.base_url)
        self._trusted_origins = TrustedOrigins(config.trusted_hosts)

    def build_request(
        self, request: Request, credentials: dict[str, Any], redirect: Redirect | None = None, *, compress: bool = False
    ) -> BuiltRequest:
        """Render one attempt of `request`.

        Connection-level headers and parameters go only to trusted hosts. The endpoint's headers and body also go to
        a host that its `path` names, but not to another host that a link, a redirect or a record names.

        Args:
            request: The request to render.
            credentials: The value of the `auth` template variable.
            redirect: The redirect to follow, which replaces the request's URL.
            compress: Whether to apply `body_compression`. A request that is displayed or compared is not compressed.

        Raises:
            TemplateError: If a template cannot be rendered.
            RequestError: If a link or a redirect would send the body to an untrusted host.
        """
        endpoint = request.endpoint
        template_context: TemplateContext = {
            **self.base_context,
            "now": datetime.now(UTC),
            "auth": credentials,
            "stream": endpoint.name,
            **request.template_context,
        }
        if request.get_attempt_context:
            template_context |= request.get_attempt_context(template_context)

        base_url = self._render_base_url(template_context, is_required=not endpoint.is_auth_request)
        base_origin = split_url(base_url)[0] if base_url else None
        server_url = redirect.url if redirect else request.url_override
        is_url_from_data = bool(server_url) or endpoint.is_url_from_data
        url = server_url or join_base_url(base_url, endpoint.render_path(template_context))
        if is_url_from_data:
            url = upgrade_to_https(url, base_origin)
        is_trusted = self._trusted_origins.is_trusted(split_url(url)[0], base_origin)
        is_intended_host = is_trusted or not is_url_from_data or _has_path_origin(url, endpoint, template_context)

        switch_to_get = redirect is not None and redirect.switch_to_get
        method = "GET" if switch_to_get else endpoint.render_method(template_context)
        url = _add_query_params(url, request, template_context, is_server_url=bool(server_url), is_trusted=is_trusted)

        body, content_type = (None, None) if switch_to_get else _render_body(request, template_context)
        if body is not None and server_url and not is_intended_host:
            raise RequestError(
                f"Untrusted host: the request body was not sent to {method} {url}. "
                "If you trust this host, add it to `trusted_hosts`"
            )
        if not server_url:
            endpoint.scope_guard.validate_request(method, template_context, has_body=body is not None)

        is_compressed = False
        if body and compress and endpoint.request_config.body_compression:
            body = compress_body(body)
            is_compressed = True

        # Headers are rendered last, so that a signature header can use the rest of the request.
        template_context["request"] = {"method": method, "url": url, "path": split_url(url)[1], "body": body or b""}
        connection_headers = endpoint.render_connection_headers(template_context) if is_trusted else {}
        request_headers = {**endpoint.render_headers(template_context), **request.headers}
        if not is_intended_host:
            request_headers = {
                name: value for name, value in request_headers.items() if body and name.lower() == "content-type"
            }
        headers = _merge_headers(_get_accept_header(endpoint), content_type, connection_headers, request_headers)
        if switch_to_get:
            _remove_content_and_conditional_headers(headers)
        elif body is not None:
            _set_content_headers(headers, body, content_type)
        if is_compressed:
            headers["Content-Encoding"] = "gzip"

        prepared_request = PreparedRequest()
        prepared_request.method = method
        prepared_request.url = url
        prepared_request.headers = headers
        prepared_request.body = body
        return BuiltRequest(prepared_request, template_context, is_trusted)

    def _render_base_url(self, template_context: TemplateContext, *, is_required: bool) -> str:
        try:
            return self._base_url_template.render_text(template_context, non_null_location="base_url").strip()
        except TemplateError:
            if is_required:
                raise
            return ""  # `base_url` uses a value from the login that this request is part of.


def _has_path_origin(url: str, endpoint: Endpoint, template_context: TemplateContext) -> bool:
    """Return whether the endpoint's `path` is a configured absolute URL with the same origin as `url`."""
    if endpoint.is_url_from_data:
        return False
    path = endpoint.render_path(template_context)
    return is_absolute_url(path) and split_url(path)[0] == split_url(url)[0]


def _add_query_params(
    url: str, request: Request, template_context: TemplateContext, *, is_server_url: bool, is_trusted: bool
) -> str:
    """Return `url` with its query parameters.

    The request's parameters override those already in `url`, which override the connection's. A URL from the server
    gets only the parameters that it lacks: the connection's, and with `keeps_params` the endpoint's.
    """
    endpoint = request.endpoint
    connection_params = endpoint.render_connection_params(template_context) if is_trusted else {}
    if is_server_url:
        if request.keeps_params and is_trusted:
            connection_params = connection_params | endpoint.render_params(template_context)
        if not connection_params:
            return url
        return append_params(url, get_missing_params(url, connection_params))

    request_params = {**endpoint.render_params(template_context), **request.params}
    if "?" in url:
        url = remove_params(url, request_params)
        connection_params = get_missing_params(url, connection_params)
    if not connection_params and not request_params:
        return url
    return append_params(url, connection_params | request_params, encode=endpoint.request_config.encode_params)


def _render_body(request: Request, template_context: TemplateContext) -> tuple[EncodedBody | None, str | None]:
    """Return the encoded body and its content type, or `(None, None)` if the request has no body."""
    endpoint = request.endpoint
    body = request.body
    if body is UNSET_BODY:
        body = endpoint.render_body(template_context) if endpoint.render_body else None
    for key_path, value in request.body_fields.items():
        body = _copy_with_field(body, split_key_path(key_path), value)
    if body is None:
        return None, None
    return encode_body(body, endpoint.request_config.body_format, endpoint.request_config.body_encoding)


def _copy_with_field(container: Any, key_path: list[str], value: Any) -> Any:
    """Return a copy of `container` with `value` at `key_path`, creating missing objects on the way."""
    if not key_path:
        return value
    key, *nested_path = key_path
    if isinstance(container, list) and key.isdigit() and int(key) < len(container):
        return [
            _copy_with_field(item, nested_path, value) if str(index) == key else item
            for index, item in enumerate(container)
        ]
    if container is None:
        container = {}
    if not isinstance(container, Mapping):
        raise TemplateError(
            "`in: body` requires `body` to be an object. In a text body, use `{{ page.cursor }}` instead"
        )
    return {**container, key: _copy_with_field(container.get(key), nested_path, value)}


def _get_accept_header(endpoint: Endpoint) -> str:
    if endpoint.decode_options is None:
        return _DEFAULT_ACCEPT_HEADER
    return _ACCEPT_HEADER_BY_FORMAT.get(endpoint.decode_options.format, _DEFAULT_ACCEPT_HEADER)


def _merge_headers(accept: str, content_type: str | None, *overrides: Mapping[str, Any]) -> CaseInsensitiveDict[Any]:
    """Return the default headers, updated with each of `overrides` in order. A None value removes a header."""
    headers: CaseInsensitiveDict[Any] = CaseInsensitiveDict()
    headers["User-Agent"] = _USER_AGENT
    headers["Accept-Encoding"] = "gzip, deflate"
    headers["Accept"] = accept
    if content_type:
        headers["Content-Type"] = encode_header_value("Content-Type", content_type)
    for override_headers in overrides:
        for name, value in override_headers.items():
            if value is not None:
                if name.lower() == "accept-encoding":
                    value = remove_unsupported_encodings(to_text(value))
                headers[name] = encode_header_value(name, value)
            elif name in headers:
                del headers[name]
    return headers


def _set_content_headers(headers: CaseInsensitiveDict[Any], body: EncodedBody, content_type: str | None) -> None:
    """Set `Content-Length`, and add the multipart boundary, which a configured `Content-Type` cannot know."""
    headers["Content-Length"] = str(len(body))
    if content_type and "boundary=" in content_type:
        media_type = str(headers.get("Content-Type", content_type)).partition(";")[0]
        boundary_parameter = content_type.partition(";")[2]
        headers["Content-Type"] = f"{media_type};{boundary_parameter}"


def _remove_content_and_conditional_headers(headers: CaseInsensitiveDict[Any]) -> None:
    """Remove `Content-*` and `If-*` headers: the GET after a 303 has no body, and requests another resource."""
    for name in list(headers):
        if name.lower().startswith(("content-", "if-")):
            del headers[name]
