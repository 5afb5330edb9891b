"""The HTTP response, with its body parsed on demand."""

import json
import re
from collections.abc import Collection, Mapping
from enum import StrEnum
from functools import cache, cached_property
from typing import Any, override

from requests.utils import parse_header_links

from rest_core.errors import FormatError, LimitError
from rest_core.formats.body import SpooledBody
from rest_core.formats.document import Document
from rest_core.formats.options import DecodeOptions, LimitsConfig
from rest_core.helpers.patterns import compile_lazily
from rest_core.helpers.urls import resolve_url
from rest_core.templates.context import TemplateContext

_MAX_UNPARSED_TEXT_BYTES = 64 * 1024
_LINK_PATTERN = compile_lazily(r'<([^<>]*)>((?:[^"<,]|"(?:[^"\\]|\\.)*")*)')
_LINK_PARAMETER_PATTERN = compile_lazily(r';\s*([^\s=;]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s;]*))')
_FILENAME_PATTERN = compile_lazily(r'filename\*?\s*=\s*"?([^";]+)', re.IGNORECASE)


class RuleAction(StrEnum):
    """The action that the `do` setting of an `on_reply` rule names."""

    OK = "ok"
    END = "end"
    RESET = "reset"
    SPLIT = "split"
    RETRY = "retry"
    RENEW = "renew"
    FAIL = "fail"
    ABORT = "abort"


class Response:
    """An HTTP response with its complete body.

    It has the members of `requests.Response` that the SDK's paginators use: `json()`, `links`, `headers`,
    `status_code`, `url` and `request`.

    Attributes:
        headers: The response headers, with case-insensitive names.
        request: The `requests.PreparedRequest` as it was sent; None if the body did not come from a request.
        decode_options: How to decode the body; None for the defaults.
        limits: The limits on parsing the body; None for the defaults.
        rule_action: The `RuleAction` of the `on_reply` rule that accepted the response (`ok`, `end` or `reset`),
            `split` for the response of a `RequestError` that such a rule raised, or else None.
        page: The records that the tap extracted from the body. Only the result of `with_page` has one.
    """

    page: Any = None

    def __init__(
        self,
        method: str,
        url: str,
        status_code: int,
        headers: Mapping[str, str],
        body: SpooledBody,
        *,
        request: Any = None,
        options: DecodeOptions | None = None,
        limits: LimitsConfig | None = None,
    ) -> None:
        self.method = method
        self.url = url
        self.status_code = status_code
        self.headers = headers
        self.body = body
        self.request = request
        self.decode_options = options
        self.limits = limits
        self.rule_action: str | None = None

    @override
    def __str__(self) -> str:
        return f"{self.method} {self.url} returned HTTP {self.status_code}"

    def with_options(self, options: DecodeOptions) -> Response:
        """Return a copy that parses the body again, for another stream that extracts records from it.

        The copy inherits each decoding option that is set on this response and not set in `options`.
        """
        inherited_options = {}
        if self.decode_options:
            configured_names = self.decode_options.model_fields_set & DecodeOptions.model_fields.keys()
            inherited_names = configured_names - options.model_fields_set
            inherited_options = {name: getattr(self.decode_options, name) for name in inherited_names}
        if inherited_options:
            options = options.model_copy(update=inherited_options)

        response = self._copy()
        response.decode_options = options
        vars(response).pop("document", None)  # Clear the cached property.
        return response

    def with_document(self, document: Document) -> Response:
        """Return a shallow copy whose content is `document`, such as one file of a zip archive."""
        response = self._copy()
        response.document = document
        return response

    def with_page(self, page: object) -> Response:
        """Return a shallow copy whose `page` attribute is `page`.

        A page refers to its response. Setting the attribute on that response would make a reference cycle, which
        would keep the body and the records in memory until the next garbage collection.
        """
        response = self._copy()
        response.page = page
        return response

    @property
    def links(self) -> dict[str, dict[str, str]]:
        """The entries of the `Link` header by relation, as `requests.Response.links`."""
        links = parse_header_links(self.headers.get("Link", ""))
        return {link.get("rel") or link["url"]: link for link in links}

    def json(self, **kwargs: Any) -> Any:
        """Parse the body with `json.loads` and its `kwargs`, as `requests.Response.json`."""
        return json.loads(self.body.read(), **kwargs)

    @cached_property
    def document(self) -> Document:
        """The body as a document, which detects its format and parses it on demand."""
        filename_match = _FILENAME_PATTERN.search(self.headers.get("Content-Disposition", ""))
        if filename_match:
            filename = filename_match[1].strip()
        else:
            url_without_query = self.url.partition("?")[0]
            filename = url_without_query.rpartition("/")[2]
        options = self.decode_options or _get_default_config(DecodeOptions)
        limits = self.limits or _get_default_config(LimitsConfig)
        return Document(self.body, self.headers.get("Content-Type", ""), options, limits, filename)

    @property
    def data(self) -> Any:
        """The parsed body. Reading it raises `FormatError` if the body is malformed."""
        return self.document.data

    @property
    def data_or_text(self) -> Any:
        """The parsed body, or the start of its text if it cannot be parsed, which is common for error pages."""
        try:
            return self.data
        except FormatError, LimitError:
            return self.body.read(_MAX_UNPARSED_TEXT_BYTES).decode(errors="replace")

    def build_template_context(
        self, template_context: TemplateContext, required_variables: Collection[str] = ("body",)
    ) -> TemplateContext:
        """Return a copy of `template_context` with the response's `status`, `headers` and `body`.

        Args:
            template_context: The variables of the request. `rows`, `last` and `result` default to None.
            required_variables: The variables that the template uses. The body is parsed only if they include `body`.
        """
        body = self.data_or_text if "body" in required_variables else None
        return {
            "rows": None,
            "last": None,
            "result": None,
            **template_context,
            "status": self.status_code,
            "headers": self.headers,
            "body": body,
        }

    def get_link(self, relation: str) -> str | None:
        """Return the unresolved URL of the first `Link` header entry (RFC 8288) with `relation`, or None.

        An entry with `results="false"` is skipped. It marks a page that is known to be empty.
        """
        link_header = self.headers.get("Link")
        if not link_header:
            return None
        for url, parameter_text in _LINK_PATTERN.findall(link_header):
            parameters = _parse_link_parameters(parameter_text)
            if parameters.get("results", "").lower() == "false":
                continue
            relations = parameters.get("rel", "").lower().split()
            if relation.lower() in relations and self._is_link_context(parameters.get("anchor", "")):
                return str(url).strip()
        return None

    def _copy(self) -> Response:
        """Return a shallow copy, several times as fast as `copy.copy`."""
        response = object.__new__(type(self))
        response.__dict__ = self.__dict__.copy()
        return response

    def _is_link_context(self, anchor: str) -> bool:
        """Return whether `anchor` identifies this resource. A link with another anchor belongs to that resource."""
        anchor_url = resolve_url(self.url, anchor)
        return anchor_url.partition("?")[0] == self.url.partition("?")[0]


def _parse_link_parameters(parameter_text: str) -> dict[str, str]:
    """Return a link's parameters by lowercase name. If a name is repeated, the first value is used."""
    parameters: dict[str, str] = {}
    for name, quoted_value, unquoted_value in _LINK_PARAMETER_PATTERN.findall(parameter_text):
        parameters.setdefault(name.lower(), quoted_value or unquoted_value)
    return parameters


@cache
def _get_default_config(config_class: type[Any]) -> Any:
    """Return a shared instance of `config_class`, because building a pydantic model for each response is slow."""
    return config_class()
