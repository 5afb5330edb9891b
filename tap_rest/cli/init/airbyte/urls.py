"""The URLs of requesters, and their division into a common `base_url` and a `path` each."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from rest_core.helpers.urls import is_absolute_url
from rest_core.scaffold.yaml_writer import CommentedConfig, RawTemplate
from rest_core.templates.template import compile_template
from tap_rest.cli.init.airbyte.components import Component
from tap_rest.cli.init.airbyte.credentials import hide_embedded_credentials
from tap_rest.cli.init.airbyte.expressions import EMPTY_TEXT, Expression, Precedence, ValueType, build_constant
from tap_rest.cli.init.airbyte.rendering import concatenate, format_part
from tap_rest.cli.init.airbyte.scope import Scope

_INPUT_VARIABLES = frozenset({"vars", "secrets"})
_SCHEME_SEGMENT_COUNT = 2  # `https:` and the empty segment between the slashes.


@dataclass(frozen=True)
class Url:
    """The template of an absolute URL, split at the slashes outside its expressions.

    Attributes:
        segments: The segments, as `base_url` renders them.
        path_segments: The same segments for a `path`, whose values Airbyte does not percent-encode.
        max_base_length: The number of leading segments that can move to `base_url`.
        reference: An expression to resolve against the URL, if the requester's whole path is one. It can be a URL.
    """

    segments: tuple[str, ...]
    path_segments: tuple[str, ...]
    max_base_length: int
    reference: str = ""

    @property
    def origin(self) -> tuple[str, ...]:
        """The segments up to the host. They are one segment if an expression gives the scheme."""
        has_scheme = self.segments[1:2] == ("",)
        return self.segments[: _SCHEME_SEGMENT_COUNT + 1 if has_scheme else 1]

    @property
    def has_fixed_origin(self) -> bool:
        """Whether the host depends only on the inputs."""
        return all(map(_uses_only_inputs, self.origin))

    def format_absolute(self) -> RawTemplate:
        """Return the template of the whole URL, for a setting that is not a `path`."""
        return RawTemplate("/".join(self.segments))

    def format_path(self, base: tuple[str, ...] = ()) -> RawTemplate:
        """Return the `path` for a `base_url` with the segments `base`. It is absolute if the URL is elsewhere."""
        segments = self.path_segments
        if base and self.segments[: len(base)] == base:
            segments = ("", *segments[len(base) :])
        prefix = "/".join(segments)
        if not self.reference:
            return RawTemplate(prefix)
        value = f"{{{{ {self.reference} | safe }}}}"
        if not prefix:
            return RawTemplate(value)
        return RawTemplate(f"{{% if '://' not in {self.reference} | string %}}{prefix}/{{% endif %}}{value}")


def convert_requester_url(requester: Component, scope: Scope) -> Url:
    """Join a requester's `url_base` or `url` with its `path`, as Airbyte does."""
    base = _list_parts(requester, requester.get_text("url_base", "") or requester.get_text("url"), scope)
    path = _list_parts(requester, requester.get_text("path", ""), scope)
    if path and path[0].is_constant:
        path[0] = build_constant(path[0].value.lstrip("/"))
        if is_absolute_url(path[0].value):
            return _build_url(requester, path)
    if concatenate(path).source == EMPTY_TEXT.source:
        return _build_url(requester, base)

    if any(part.is_constant and "?" in part.value for part in base):
        requester.reject("a `path` after a URL with a query is not supported")
    if base and base[-1].is_constant:
        base[-1] = build_constant(base[-1].value.removesuffix("/"))
    if len(path) == 1 and not path[0].is_constant and not path[0].can_be_empty:
        return _build_url(requester, base, reference=path[0].format_operand(Precedence.FILTER))
    return _build_url(requester, [*base, build_constant("/"), *path])


def convert_url(component: Component, name: str, scope: Scope) -> Url:
    """Convert a field that holds a whole URL."""
    return _build_url(component, _list_parts(component, component.get_text(name), scope))


def find_common_base(urls: Sequence[Url]) -> tuple[str, ...]:
    """Return the leading segments that the URLs of the most frequent host share. Without a fixed host, none."""
    origin_counts = Counter(url.origin for url in urls if url.has_fixed_origin)
    if not origin_counts:
        return ()
    [(origin, _)] = origin_counts.most_common(1)
    candidates = [url.segments[: url.max_base_length] for url in urls if url.origin == origin]
    shared_segments = takewhile(lambda segments: len(set(segments)) == 1, zip(*candidates, strict=False))
    return max(origin, tuple(segments[0] for segments in shared_segments), key=len)


def list_other_hosts(urls: Sequence[Url], base: tuple[str, ...]) -> list[RawTemplate]:
    """Return the fixed hosts of `urls` that `base` does not name, for `trusted_hosts`."""
    hosts = []
    for origin in dict.fromkeys(url.origin for url in urls if url.has_fixed_origin):
        if base[: len(origin)] == origin:
            continue
        if len(origin) > 1:
            hosts.append(RawTemplate(origin[-1]))
        else:
            hosts.append(RawTemplate(f"{{% set url %}}{origin[0]}{{% endset %}}{{{{ url.split('/')[2] }}}}"))
    return hosts


def list_urls(settings: CommentedConfig) -> list[Url]:
    """Return the URLs of a stream and its steps."""
    return [request["path"] for request in (*settings.get("before", ()), settings)]


def resolve_urls(settings: CommentedConfig, base: tuple[str, ...]) -> CommentedConfig:
    """Return a copy of a stream's `settings` in which each `Url` is a path relative to `base`."""
    resolved_settings = settings | {"path": settings["path"].format_path(base)}
    if "before" in settings:
        resolved_settings["before"] = [resolve_urls(step, base) for step in settings["before"]]
    return resolved_settings


def _list_parts(component: Component, template: str, scope: Scope) -> list[Expression]:
    """Translate a URL to its fragments, with a secret in place of each credential."""
    text = concatenate([scope.translate_value(component, template.strip())])
    fragments = [
        build_constant(re.sub(r"[\t\r\n]", "", part.value)) if part.is_constant else part
        for part in text.parts or [text]
    ]
    text = hide_embedded_credentials(concatenate(fragments), scope)
    return [part for part in text.parts or [text] if part.source != EMPTY_TEXT.source]


def _build_url(component: Component, parts: Sequence[Expression], reference: str = "") -> Url:
    if not parts or (parts[0].is_constant and not parts[0].value.lower().startswith("http")):
        component.reject("the URL must start with https:// or http://")
    segments = [""]
    path_segments = [""]
    for part in parts:
        chunks = map(build_constant, part.value.split("/")) if part.is_constant else [part]
        for index, chunk in enumerate(chunks):
            if index:
                segments.append("")
                path_segments.append("")
            segments[-1] += format_part(chunk)
            path_segments[-1] += _format_path_part(chunk)

    query_free_segments = list(takewhile(lambda segment: "?" not in segment, segments))
    if not {".", ".."}.isdisjoint(query_free_segments):
        component.reject("a URL with a `.` or `..` segment is not supported")
    fixed_count = len(list(takewhile(_uses_only_inputs, query_free_segments)))
    max_base_length = min(fixed_count, len(segments) if reference else len(segments) - 1)
    return Url(tuple(segments), tuple(path_segments), max_base_length, reference)


def _format_path_part(part: Expression) -> str:
    if part.type is ValueType.NUMBER or part.is_constant:
        return format_part(part)
    if not part.can_be_empty:
        return f"{{{{ {part.format_operand(Precedence.FILTER)} | safe }}}}"
    # An empty value in a path is an error, unless it is omitted.
    value = part.remove_fallback() if part.type is ValueType.TEXT else part
    source = value.format_operand(Precedence.FILTER)
    return f"{{% if {source} %}}{{{{ {source} | safe }}}}{{% endif %}}"


def _uses_only_inputs(template: str) -> bool:
    return compile_template(template).root_variables <= _INPUT_VARIABLES
