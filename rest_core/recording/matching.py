"""Computes request signatures that do not depend on secrets, the current time or the base URL."""

import hashlib
import re
from collections.abc import Mapping
from copy import replace
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from requests import PreparedRequest

from rest_core.config.connection import ConnectionConfig
from rest_core.errors import TemplateError
from rest_core.helpers.datetimes import EPOCH, get_current_time
from rest_core.helpers.json import compute_fingerprint
from rest_core.helpers.masking import MASK, is_credential_name, mask_text
from rest_core.helpers.text import to_text
from rest_core.helpers.urls import parse_query, remove_params, split_url
from rest_core.http.auth import Credentials
from rest_core.http.builder import Redirect, RequestBuilder
from rest_core.http.request import Request
from rest_core.templates.context import TemplateContext

PLACEHOLDER_BASE_URL = "https://base-url.invalid"
PLACEHOLDER_ORIGIN = "https://origin.invalid"

_IGNORED_HEADERS = frozenset({"user-agent", "accept-encoding", "content-length", "content-type"})
_PARTITION_VARIABLES = ("parent", "record", "since", "until")
_MULTIPART_BOUNDARY_PATTERN = re.compile(r'boundary="?([\w.=-]{8,70})')
# A NUL, or a byte that `surrogateescape` preserved because it is not valid UTF-8.
_BINARY_CHARACTER_PATTERN = re.compile("[\0\udc80-\udcff]")


class BaseUrlRewriter:
    """Converts between the base URL and placeholders. The URL may contain a secret, and may differ in a replay."""

    def __init__(self, base_url: str) -> None:
        origin, request_target = split_url(base_url)
        base_path = request_target.partition("?")[0].rstrip("/")
        replacements = [(f"{origin}{base_path}", PLACEHOLDER_BASE_URL), (str(origin), PLACEHOLDER_ORIGIN)]
        json_replacements = [(_escape_slashes(url), _escape_slashes(placeholder)) for url, placeholder in replacements]
        self._replacements = replacements + json_replacements

    def replace_base_url(self, text: str) -> str:
        """Replace the base URL and its origin in `text` with placeholders."""
        for url, placeholder in self._replacements:
            text = text.replace(url, placeholder)
        return text

    def restore_base_url(self, text: str) -> str:
        """Replace the placeholders in `text` with the base URL and its origin."""
        for url, placeholder in self._replacements:
            text = text.replace(placeholder, url)
        return text


@dataclass(frozen=True, slots=True)
class RequestSignature:
    """The parts of a request that select its recorded responses.

    Attributes:
        stream: The stream's name, followed by its `for_each` values.
        request_line: The method and URL.
        headers: The significant headers, sorted, one on each line.
        body: The body as text, or its hash if it is binary.
    """

    stream: str
    request_line: str
    headers: str
    body: str

    @property
    def parts(self) -> tuple[str, str, str, str]:
        """All fields. Their order determines `key`, so it is part of the stored format."""
        return self.stream, self.request_line, self.headers, self.body

    @property
    def key(self) -> str:
        """The hash that names the request's files.

        The parts are percent-decoded, because a replay may send a mask from a response back in a URL.
        """
        return compute_fingerprint([unquote(part) for part in self.parts])

    def mask_secrets(self) -> RequestSignature:
        """Return a copy in which the registered secrets are masked."""
        return RequestSignature(*map(mask_text, self.parts))


class RequestMatcher:
    """Computes signatures by building each request again, with placeholders for secrets, `now` and `uuid()`."""

    def __init__(
        self, config: ConnectionConfig, url_rewriter: BaseUrlRewriter, masked_credentials: Credentials
    ) -> None:
        trusted_hosts = [*config.trusted_hosts, PLACEHOLDER_ORIGIN]
        placeholder_config = config.model_copy(
            update={"base_url": PLACEHOLDER_BASE_URL, "trusted_hosts": trusted_hosts}
        )
        self._request_builder = RequestBuilder(placeholder_config)
        self._url_rewriter = url_rewriter
        self._masked_credentials = masked_credentials
        self._placeholder_variables: TemplateContext = {
            "now": EPOCH,
            "uuid": _get_placeholder_uuid,
            "env": _PlaceholderEnvironment(),
            "secrets": _replace_with_placeholders(config.secrets, "secrets"),
        }

    def build_signature(self, request: Request, redirect: Redirect | None) -> RequestSignature:
        """Return the signature of `request`, or of the `redirect` that it is following."""
        replace_base_url = self._url_rewriter.replace_base_url
        if request.url_override:
            request = replace(request, url_override=replace_base_url(request.url_override))
        if redirect:
            redirect = redirect._replace(url=replace_base_url(redirect.url))

        try:
            prepared_request = self._prepare_request(request, redirect, self._placeholder_variables)
        except TemplateError:  # A template needs the real value of a variable, such as a date in `env`.
            fallback_variables: TemplateContext = {"now": get_current_time(), "uuid": _get_placeholder_uuid}
            prepared_request = self._prepare_request(request, redirect, fallback_variables)

        idempotency_header = str(getattr(request.endpoint.request_config, "idempotency_header", ""))
        return RequestSignature(
            stream=replace_base_url(_format_stream(request)),
            request_line=replace_base_url(_format_request_line(prepared_request)),
            headers=replace_base_url(_format_headers(prepared_request, idempotency_header)),
            body=replace_base_url(_format_body(prepared_request)),
        )

    def build_partition_key(self, request: Request) -> str:
        """Identify the record and time window of `request`, to distinguish requests that differ only in a secret."""
        values = [to_text(request.template_context.get(name)) for name in _PARTITION_VARIABLES]
        if "parents" in request.template_context:
            values.append(to_text(request.template_context["parents"]))
        return self._url_rewriter.replace_base_url(" ".join(values))

    def _prepare_request(
        self, request: Request, redirect: Redirect | None, variables: TemplateContext
    ) -> PreparedRequest:
        request = replace(request, template_context={**request.template_context, **variables})
        built_request = self._request_builder.build_request(request, self._masked_credentials, redirect)
        return built_request.prepared_request


class _PlaceholderEnvironment(dict[str, str]):
    """Replaces `env`. Each variable has a distinct placeholder, so that different requests do not share responses."""

    def __missing__(self, name: str) -> str:
        return MASK + name


def _get_placeholder_uuid() -> str:
    return MASK


def _replace_with_placeholders(value: Any, path: str) -> Any:
    """Replace each scalar in `value` with a mask followed by the scalar's path."""
    if isinstance(value, Mapping):
        return {key: _replace_with_placeholders(item, f"{path}.{key}") for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_with_placeholders(item, f"{path}.{index}") for index, item in enumerate(value)]
    return f"{MASK}{path}"


def _escape_slashes(url: str) -> str:
    """Escape `url` as some JSON encoders do."""
    return url.replace("/", "\\/")


def _format_stream(request: Request) -> str:
    """Include the `for_each` values, because the requests of two accounts may differ only in their credentials."""
    parts = [request.endpoint.name]
    each_values = request.template_context.get("each") or {}
    for value in each_values.values():
        if isinstance(value, Mapping):  # The first field identifies the item. The others may be secrets.
            parts.append(to_text(next(iter(value.values()), None)))
        else:
            parts.append(to_text(value))
    return " ".join(parts)


def _format_request_line(request: PreparedRequest) -> str:
    url = str(request.url)
    credential_params = [name for name, _ in parse_query(url) if is_credential_name(name)]
    return f"{request.method} {remove_params(url, credential_params)}"


def _format_headers(request: PreparedRequest, idempotency_header: str) -> str:
    ignored_names = _IGNORED_HEADERS | {idempotency_header.lower()}
    lines = [
        f"{name}: {value!s}"
        for name, value in request.headers.lower_items()
        if name not in ignored_names and not is_credential_name(name)
    ]
    return "\n".join(sorted(lines))


def _format_body(request: PreparedRequest) -> str:
    """Return the body with its random multipart boundaries normalized, or its hash if it is binary."""
    body: Any = request.body or b""
    text = bytes(body).decode(errors="surrogateescape")
    content_type = request.headers.get("Content-Type")
    for boundary in _MULTIPART_BOUNDARY_PATTERN.findall(f"{content_type!s} {text}"):
        text = text.replace(boundary, "boundary")

    if _BINARY_CHARACTER_PATTERN.search(text):
        digest = hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()
        return f"sha256:{digest}"
    return text
