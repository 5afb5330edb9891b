"""The base URL, paths and required parameters of a config, derived from an OpenAPI document."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from urllib.parse import urljoin

from rest_core.config.loader import get_stream_name
from rest_core.config.request import HEADER_NAME_PATTERN
from rest_core.errors import RestError
from rest_core.helpers.masking import is_credential_name
from rest_core.helpers.urls import is_absolute_url, split_url
from rest_core.openapi.document import OpenApiDocument, OpenApiNode, coerce_list, coerce_mapping, coerce_string
from rest_core.openapi.operations import PATH_VARIABLE_PATTERN, OpenApiOperation, OpenApiParameter, expand_path_template
from rest_core.scaffold.openapi_auth import build_auth_config
from rest_core.scaffold.placeholders import build_env_template, to_snake_case
from rest_core.scaffold.source import DEFAULT_STREAM_NAME, EXAMPLE_BASE_URL, ScaffoldSource, quote_path
from rest_core.scaffold.yaml_writer import CommentedConfig, CommentedValue, RawTemplate, mark_as_guess

_GENERIC_VARIABLE_NAMES = ("id", "uuid", "pk", "name", "slug", "key", "token", "username", "password", "client_id")
_AUTOMATIC_HEADERS = frozenset({"accept", "content-type", "content-length", "authorization", "host", "user-agent"})
_STRFTIME_FORMATS = {"date-time": "%Y-%m-%dT%H:%M:%SZ", "date": "%Y-%m-%d"}
_DEFAULT_START_VALUES = {"date-time": "2000-01-01T00:00:00Z", "date": "2000-01-01"}
_RANGE_START_PATTERN = re.compile(r"(^|_)(since|from|start|after|min|gte?)(_|$)")
_RANGE_END_PATTERN = re.compile(r"(^|_)(until|to|end|before|max|lte?)(_|$)")


class OpenApiConfigBuilder:
    """Builds the connection settings and the paths for the selected operations of a document.

    Attributes:
        base_url: The most common server URL of the operations. It is only a path, or empty, if no host is known.
    """

    def __init__(
        self, source: ScaffoldSource, document: OpenApiDocument, operations: Sequence[OpenApiOperation]
    ) -> None:
        self._source = source
        self._document = document
        self._operations = operations
        self._document_url = document.uri if source.parsed_url else ""
        server_counts = Counter(map(self._get_server_url, operations))
        self.base_url = server_counts.most_common(1)[0][0]

    def build_connection_config(self) -> CommentedConfig:
        """Build the top-level settings: `base_url`, `auth`, and the settings from `--config`."""
        source_url = self._source.parsed_url
        is_cross_origin = source_url is not None and not f"{self.base_url}/".startswith(f"{source_url.origin}/")
        config: CommentedConfig = {"base_url": self._build_base_url_setting(is_cross_origin)}
        if "auth" not in self._source.user_config:
            config |= build_auth_config(self._document, self._operations, self._resolve_auth_url)
        return self._source.build_connection_config(config, is_cross_origin=is_cross_origin)

    def build_path_template(self, operation: OpenApiOperation, expressions: dict[str, str]) -> RawTemplate:
        """Build the `path` setting of `operation`, which is an absolute URL if its server is not `base_url`.

        Args:
            operation: The operation whose path is converted.
            expressions: Template expressions by path variable. Any other variable is read from the environment.
        """
        path = operation.path.partition("#")[0]

        def format_variable(name: str) -> str:
            if name in expressions:
                return f"{{{{ {expressions[name]} }}}}"
            return _build_path_env_template(name, path)

        path_template = expand_path_template(path, quote_path, format_variable)
        server_url = self._get_server_url(operation)
        if server_url != self.base_url and is_absolute_url(server_url):
            return RawTemplate(server_url + path_template)
        return RawTemplate(path_template)

    def _build_base_url_setting(self, is_cross_origin: bool) -> str | CommentedValue:
        if not is_absolute_url(self.base_url):
            return mark_as_guess(
                EXAMPLE_BASE_URL + self.base_url, "the document has no host. Set this to the API's base URL."
            )
        if is_cross_origin:
            return CommentedValue(
                self.base_url, "This host comes from the document. Verify it: it will receive your credentials."
            )
        return self.base_url

    def _get_server_url(self, operation: OpenApiOperation) -> str:
        """Return the operation's server URL. A relative URL is resolved against the URL of a remote document."""
        if "swagger" in self._document.root:
            server_url = _build_swagger_server_url(self._document.root, self._document_url)
        else:
            server_url = self._select_openapi_server_url(operation)
        if server_url.startswith("//") and not self._document_url:
            server_url = f"https:{server_url}"
        return _resolve_url(self._document_url or "/", server_url).rstrip("/")

    def _select_openapi_server_url(self, operation: OpenApiOperation) -> str:
        """Return the first server on the document's own origin, or else the first server."""
        server_urls = [_expand_server_url(coerce_mapping(server)) for server in operation.servers]
        if not server_urls:
            return "/"
        if self._document_url:
            document_origin = split_url(self._document_url)[0]
            for server_url in server_urls:
                if server_url.startswith(f"{document_origin}/"):
                    return server_url
        return server_urls[0]

    def _resolve_auth_url(self, value: Any) -> str:
        url = coerce_string(value)
        if not url:
            return ""
        return _resolve_url(f"{self.base_url}/", url)


def derive_stream_name(path: str) -> str:
    """Derive a snake_case stream name from the last static segment of an OpenAPI path template."""
    static_path = PATH_VARIABLE_PATTERN.sub("", path)
    segment = get_stream_name({"path": static_path}) or ""
    return to_snake_case(segment) or DEFAULT_STREAM_NAME


def build_required_parameters(
    parameters: Iterable[OpenApiParameter], build_query_template: Callable[[str], RawTemplate] = build_env_template
) -> dict[str, CommentedConfig]:
    """Build the `params` and `headers` settings for the required query parameters and headers.

    Args:
        parameters: The parameters of an operation.
        build_query_template: Returns the value of a query parameter, by its name, if no value can be inferred. Headers
            and credentials are always read from the environment instead.
    """
    config: dict[str, CommentedConfig] = {}
    for parameter in filter(_must_be_configured, parameters):
        is_header = parameter.location == "header"
        value = _infer_parameter_value(parameter)
        if value is None:
            is_from_environment = is_header or is_credential_name(parameter.name)
            build_template = build_env_template if is_from_environment else build_query_template
            value = build_template(parameter.name)
        setting_name = "headers" if is_header else "params"
        config.setdefault(setting_name, {})[parameter.name] = value
    return config


def build_range_start(parameter: OpenApiParameter) -> CommentedValue | None:
    """Return an early date if `parameter` is the start of a date range, or else None."""
    schema_format = coerce_string(parameter.schema.get_keyword("format"))
    if schema_format not in _DEFAULT_START_VALUES or not _RANGE_START_PATTERN.search(to_snake_case(parameter.name)):
        return None
    reason = "this date precedes every record. If the API limits the date range, set `incremental.window`."
    return mark_as_guess(_DEFAULT_START_VALUES[schema_format], reason)


def _must_be_configured(parameter: OpenApiParameter) -> bool:
    if not parameter.is_required:
        return False
    if parameter.location == "header" and HEADER_NAME_PATTERN.fullmatch(parameter.name):
        return parameter.name.lower() not in _AUTOMATIC_HEADERS
    return parameter.location == "query"


def _infer_parameter_value(parameter: OpenApiParameter) -> Any:
    """Return the parameter's default, or a bound if it is the start or the end of a date range, or None."""
    if parameter.default_value is not None:
        return parameter.default_value
    if range_start := build_range_start(parameter):
        return range_start
    schema_format = coerce_string(parameter.schema.get_keyword("format"))
    if schema_format in _STRFTIME_FORMATS and _RANGE_END_PATTERN.search(to_snake_case(parameter.name)):
        return RawTemplate(f"{{{{ now | date('{_STRFTIME_FORMATS[schema_format]}') }}}}")
    return None


def _build_path_env_template(variable_name: str, path: str) -> RawTemplate:
    """Build the environment template for a path variable.

    A generic name gets the preceding path segment as a prefix. Otherwise `{key}` would collide with the API key, and
    `{id}` with the `{id}` of other paths.
    """
    template = build_env_template(variable_name)
    if template not in map(build_env_template, _GENERIC_VARIABLE_NAMES):
        return template
    path_prefix = path.partition("{" + variable_name + "}")[0]
    return build_env_template(f"{derive_stream_name(path_prefix)}_{variable_name}")


def _build_swagger_server_url(root: OpenApiNode, document_url: str) -> str:
    base_path = coerce_string(root.get("basePath")) or "/"
    if not root.get("host"):
        return base_path
    return f"{_select_swagger_scheme(root, document_url)}://{coerce_string(root['host'])}{base_path}"


def _select_swagger_scheme(root: OpenApiNode, document_url: str) -> str:
    """Prefer HTTPS, unless the API lacks it, or supports HTTP and served the document over HTTP."""
    document_scheme = document_url.partition(":")[0] or "https"
    schemes = coerce_list(root.get("schemes")) or [document_scheme]
    if "https" not in schemes or (document_scheme == "http" and "http" in schemes):
        return "http"
    return "https"


def _expand_server_url(server: OpenApiNode) -> str:
    """Replace each variable in a server's URL with its default value."""
    variables = coerce_mapping(server.get("variables"))

    def get_default_value(name: str) -> str:
        return coerce_string(coerce_mapping(variables.get(name)).get("default", name))

    return expand_path_template(coerce_string(server.get("url")), str, get_default_value)


def _resolve_url(base_url: str, url: str) -> str:
    """Resolve `url` against `base_url`. Return an empty string unless the result is a valid URL or absolute path."""
    try:
        resolved_url = urljoin(base_url, quote_path(url.strip()))
        if is_absolute_url(resolved_url):
            split_url(resolved_url)  # It raises an error for an invalid host or port.
            return resolved_url
    except ValueError, RestError:
        return ""
    return resolved_url if resolved_url.startswith("/") else ""
