"""Fetching of the source of `--init`, and of the files that its OpenAPI document references."""

import re
import sys
from collections.abc import Mapping
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
lazy from urllib.request import url2pathname

from rest_core.config.request import RequestConfig
from rest_core.errors import ConfigError, FormatError, RestError
from rest_core.formats.body import SpooledBody
from rest_core.formats.charset import get_declared_encoding, transcode_to_utf8
from rest_core.formats.detection import DocumentFormat
from rest_core.helpers.urls import is_absolute_url, split_url
from rest_core.http.client import HttpClient
from rest_core.http.errors import RequestError
from rest_core.http.request import Endpoint, Request
from rest_core.openapi.document import OpenApiDocument, is_openapi_document, parse_document, validate_openapi_document
from rest_core.response import Response
from rest_core.scaffold.curl.words import is_curl_command
from rest_core.scaffold.source import STDIN_LOCATION, ScaffoldSource, SourceUrl, quote_path
lazy from rest_core.scaffold.curl.request import CurlRequest, build_curl_request

_MAX_DOCUMENT_BYTES = 256 * 2**20
_CREDENTIAL_SETTINGS = ("auth", "headers", "params")
_DOCUMENT_PATH_PATTERN = re.compile(r"openapi|swagger|api-?docs|\.(json|ya?ml)$", re.IGNORECASE)
_VERSION_KEY_PATTERN = re.compile(rb"""(^|["'{\s])(openapi|swagger)["']?\s*:""")
_TOP_LEVEL_VERSION_KEY_PATTERN = re.compile(rb'^(openapi|swagger):|\A\s*\{\s*"(openapi|swagger)"\s*:', re.MULTILINE)
_AUTH_HINT = (
    "Pass credentials in a --config file. It requires no other setting:\n"
    '  auth: {type: bearer, token: "{{ env.API_TOKEN }}"}'
)
_SOURCE_HINT = "--init requires the URL of an endpoint, or of an OpenAPI document such as /openapi.json"


class SourceFetcher:
    """Fetches the source of `--init` on first access, and caches it."""

    def __init__(self, source: ScaffoldSource) -> None:
        self.source = source
        self._is_public_document = False  # Whether the document was fetched without the configured credentials.

    @cached_property
    def content(self) -> bytes:
        """The content of the URL, the file or stdin, as UTF-8."""
        if self.source.parsed_url:
            return _read_content(self._response)
        body = SpooledBody(self.raw_content)
        try:
            return transcode_to_utf8(body, get_declared_encoding(body, content_type="")).read()
        except FormatError as error:
            raise ConfigError(f"{self.source.display_name} has an invalid encoding; save it as UTF-8") from error

    @cached_property
    def raw_content(self) -> bytes:
        """The content in its original encoding, for a parser that applies the document's own declaration."""
        if self.source.parsed_url:
            return self._response.body.read(_MAX_DOCUMENT_BYTES)
        location = self.source.location
        try:
            if location == STDIN_LOCATION:
                return sys.stdin.buffer.read()
            return Path(location).read_bytes()
        except OSError as error:
            # A command or a document may have credentials, so it is not quoted.
            if re.search(r"\bcurl\s", location):
                raise ConfigError("The argument of --init has text before `curl`. Remove that text") from None
            if re.search(r"""\s-.*["']|\n""", location):
                raise ConfigError("The argument of --init is not a URL, a file name or a curl command") from None
            hint = "A URL must start with https:// or http://"
            raise ConfigError(f"Cannot read {location}: {error.strerror}. {hint}") from error

    @cached_property
    def curl_request(self) -> CurlRequest | None:
        """The request of a curl command that is the argument itself, or the content of a file or stdin."""
        if self.source.parsed_url:
            return None
        text = self.source.location
        if not is_curl_command(text):
            text = self.content.decode(errors="replace")
        return build_curl_request(self.source, text) if is_curl_command(text) else None

    @cached_property
    def local_document(self) -> Any:
        """The parsed JSON or YAML of a file or stdin, or None for a URL."""
        return None if self.source.parsed_url else parse_document(self.content, self.source.display_name)

    @cached_property
    def openapi_document(self) -> OpenApiDocument | None:
        """The source's OpenAPI document, or None for a URL that returns other data.

        A remote document can reference only URLs of its own origin, and a local document only local files.
        """
        if self.source.parsed_url:
            return self._load_remote_document()
        location = self.source.location
        if location == STDIN_LOCATION:
            return OpenApiDocument(self._get_local_openapi_document(), "", lambda uri: None)
        file_uri = Path(location).resolve().as_uri()
        return OpenApiDocument(self._get_local_openapi_document(), file_uri, _read_referenced_file)

    def _load_remote_document(self) -> OpenApiDocument | None:
        document = _parse_openapi_response(self._response)
        if document is None:
            return None
        validate_openapi_document(document, self.source.display_name)
        url_without_query = self._response.url.partition("?")[0]
        return OpenApiDocument(document, url_without_query, self._fetch_referenced_url)

    def _get_local_openapi_document(self) -> Any:
        validate_openapi_document(self.local_document, self.source.display_name)
        return self.local_document

    @cached_property
    def _response(self) -> Response:
        try:
            response = self._fetch_source_url()
        except RequestError as error:
            is_auth_error = error.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            if is_auth_error and "auth" not in self.source.user_config:
                error.add_hint(_AUTH_HINT)
            elif error.status_code == HTTPStatus.NOT_FOUND:
                error.add_hint(_SOURCE_HINT)
            raise
        if response.document.format is DocumentFormat.HTML and _parse_openapi_response(response) is None:
            raise ConfigError(
                f"{response}, but the body is an HTML web page with no data. {_SOURCE_HINT}. "
                "If it is a login page, set `auth`"
            )
        return response

    def _fetch_source_url(self) -> Response:
        source_url = self.source.parsed_url
        assert source_url
        if self.source.is_action and not self.source.confirm(f"Does a GET of {self.source.url} only read data?"):
            raise ConfigError(
                f"{self.source.display_name} is named like an action with side effects, so nothing was sent. "
                "If it only reads data, run --init again with --yes"
            )
        response = self._fetch_public_document(source_url)
        if response is None:
            return _send_get_request(self.source.client, self.source.url, source_url.params)
        self._is_public_document = True
        return response

    def _fetch_public_document(self, source_url: SourceUrl) -> Response | None:
        """Try to fetch an OpenAPI document without credentials, because its host may not be the API's host."""
        has_credentials = any(name in self.source.user_config for name in _CREDENTIAL_SETTINGS)
        if not has_credentials or not _DOCUMENT_PATH_PATTERN.search(source_url.path):
            return None
        try:
            response = _send_get_request(self.source.create_anonymous_client(), self.source.url, source_url.params)
        except RequestError:
            return None
        if _parse_openapi_response(response) is None:
            return None
        return response

    def _fetch_referenced_url(self, url: str) -> bytes | None:
        """Fetch `url` if it has the same origin as the document."""
        document_origin = split_url(self._response.url)[0]
        if not is_absolute_url(url) or split_url(url)[0] != document_origin:
            return None
        return _read_content(_send_get_request(self._reference_client, quote_path(url), {}))

    @cached_property
    def _reference_client(self) -> HttpClient:
        """The client for referenced files, which sends credentials only if the document required them."""
        overrides: dict[str, Any] = {"follow_redirects": False}  # A redirect could lead to another host.
        if self._is_public_document:
            overrides |= dict.fromkeys(_CREDENTIAL_SETTINGS)
        return self.source.create_client(**overrides)


def _send_get_request(client: HttpClient, url: str, params: Mapping[str, Any]) -> Response:
    endpoint = Endpoint(client.config, RequestConfig(path=url), "--init")
    return client.send(Request(endpoint, params=params))


def _read_content(response: Response) -> bytes:
    """Return the body decompressed and transcoded to UTF-8, as a sync would read it."""
    return response.document.content.read(_MAX_DOCUMENT_BYTES)


def _parse_openapi_response(response: Response) -> Any:
    """Return the parsed OpenAPI document in `response`, or None if the response has other content."""
    content = _read_content(response)
    if not _VERSION_KEY_PATTERN.search(content):
        return None  # This avoids parsing a large page of records as YAML.
    try:
        document = parse_document(content, response.url)
    except RestError:
        if _TOP_LEVEL_VERSION_KEY_PATTERN.search(content):
            raise
        return None
    return document if is_openapi_document(document) else None


def _read_referenced_file(uri: str) -> bytes | None:
    """Read `uri` if it names a regular file on this host."""
    parts = urlsplit(uri)
    if parts.scheme != "file" or parts.netloc or parts.path.startswith("//"):
        return None
    path = Path(url2pathname(parts.path))
    return path.read_bytes() if path.is_file() else None
