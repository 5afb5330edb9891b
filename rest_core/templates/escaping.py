"""Render templates with contextual escaping, so that data cannot inject syntax into a URL, a path, XML or SQL."""

import re
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

from rest_core.errors import EmptyTemplateValueError, TemplateError
from rest_core.helpers.patterns import compile_lazily
from rest_core.helpers.text import to_text
from rest_core.helpers.urls import ABSOLUTE_URL_PATTERN
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import Template
lazy from rest_core.templates.sandbox import RenderedSegment

_VALUE_MARKER = "\0"  # Temporarily marks the position of a value in rendered text.

# An absolute URL, or an absolute path that has no `.` or `..` segment and does not start with `//`.
_URL_OR_ABSOLUTE_PATH_PATTERN = compile_lazily(
    r"https?://|(?!.*/(\.|%2e){1,2}([/?]|$))/[^/\\]", re.IGNORECASE | re.DOTALL
)
_UNSAFE_FILENAME_CHARACTER_PATTERN = compile_lazily(r'[\0-\x1f/\\:*?"<>|%]')
_SQL_QUOTES_AND_COMMENTS_PATTERN = compile_lazily(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/""", re.DOTALL)

_XML_ESCAPES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;"}
    | {"\t": "&#9;", "\n": "&#10;", "\r": "&#13;"}  # In an attribute, a parser would normalize these to spaces.
)
_INVALID_XML_CHARACTER_PATTERN = compile_lazily("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_TEXT_ONLY_CDATA_PATTERN = compile_lazily(r"<!\[CDATA\[[^<]*?\]\]>")
# Text that could terminate a CDATA section, or that a parser would normalize.
_UNSAFE_IN_CDATA_PATTERN = compile_lazily(r"^\]?>|\]\]>|\]$|\r")


def render_url_path(template: Template, template_context: TemplateContext) -> str:
    """Render a URL path, percent-encoding each value so that it stays within its path segment.

    These values are not encoded: one that is marked `| safe`, an absolute URL at the start, and an absolute path
    without `..` if the template is a single expression.

    Raises:
        EmptyTemplateValueError: If a value is null, or makes its path segment empty, `.` or `..`.
    """
    prefix_pattern = _URL_OR_ABSOLUTE_PATH_PATTERN if template.is_single_expression else ABSOLUTE_URL_PATTERN
    return _render_path(template, template_context, _percent_encode, prefix_pattern.match)


def render_file_path(template: Template, template_context: TemplateContext) -> str:
    """Render a file path, escaping each value so that it stays within its file or directory name.

    These values are not escaped: one that is marked `| safe`, and a leading directory from `env` or `vars`.

    Raises:
        EmptyTemplateValueError: If a value is null, or makes its path segment empty, `.` or `..`.
    """
    starts_with_config_value = bool(template.references) and template.references[0].root in ("env", "vars")
    return _render_path(template, template_context, _escape_filename, lambda _: starts_with_config_value)


def render_xml(template: Template, template_context: TemplateContext) -> Markup:
    """Render XML with every value escaped. The result is `Markup`, so it can be nested in a batch's XML."""
    if "<![CDATA[" in template.source:
        segments = template.render_segments(template_context)
        return Markup("".join(_escape_segments_with_cdata(segments)))
    return Markup(template.render_text(template_context, escape_xml))


def escape_xml(value: object) -> str:
    """Escape a value for XML text or an attribute. `Markup`, or a list of `Markup`, is already escaped.

    Raises:
        TemplateError: If the value has a character that XML 1.0 does not allow.
    """
    if isinstance(value, Markup):
        return str(value)
    if isinstance(value, list) and all(isinstance(item, Markup) for item in value):
        return "".join(value)
    text = to_text(value)
    if invalid_character := _INVALID_XML_CHARACTER_PATTERN.search(text):
        raise TemplateError(f"invalid XML character U+{ord(invalid_character[0]):04X}")
    return text.translate(_XML_ESCAPES)


def render_sql(template: Template, template_context: TemplateContext) -> tuple[str, dict[str, Any]]:
    """Render SQL for `sqlalchemy.text`, with a bound parameter such as `(:p0)` for each value.

    Returns:
        The SQL and its parameters.

    Raises:
        TemplateError: If a value is inside a SQL string literal.
    """
    sql = ""
    parameters: dict[str, Any] = {}
    for segment in template.render_segments(template_context):
        if isinstance(segment, str):
            sql += segment.replace(":", r"\:")  # SQLAlchemy would parse a colon as a parameter.
            continue
        has_unclosed_quote = "'" in _SQL_QUOTES_AND_COMMENTS_PATTERN.sub("", sql)
        if has_unclosed_quote:
            raise TemplateError("SQL values are bound as parameters; remove the quotes around `{{ … }}`")
        name = f"p{len(parameters)}"
        sql += f"(:{name})"
        parameters[name] = segment[0]
    return sql, parameters


def _render_path(
    template: Template,
    template_context: TemplateContext,
    escape: Callable[[Any], str],
    is_trusted_prefix: Callable[[str], object],
) -> str:
    """Render a path with `escape` applied to each value, except a leading one that passes `is_trusted_prefix`."""
    if not template.references and "{" not in template.source:
        return template.source
    segments = template.render_segments(template_context)
    template.raise_if_null(segments, "path")

    path = ""
    for segment in segments:
        if isinstance(segment, str):
            path += segment
            continue
        value = segment[0]
        if isinstance(value, str) and not path.strip() and is_trusted_prefix(value):
            path = value
        elif type(value) is Markup:
            path += _VALUE_MARKER + str(value)
        else:
            path += _VALUE_MARKER + escape(value)

    for path_segment in path.partition("?")[0].split("/"):
        if _VALUE_MARKER in path_segment and path_segment.replace(_VALUE_MARKER, "") in ("", ".", ".."):
            message = f"a segment of the path `{template.source}` is empty, `.` or `..` after rendering"
            raise EmptyTemplateValueError(message, "path")
    return path.replace(_VALUE_MARKER, "").strip()


def _percent_encode(value: object) -> str:
    return quote(to_text(value), safe="", errors="surrogatepass")


def _escape_filename(value: object) -> str:
    return _UNSAFE_FILENAME_CHARACTER_PATTERN.sub(lambda match: _percent_encode(match[0]), to_text(value))


def _escape_segments_with_cdata(segments: list[RenderedSegment]) -> Iterator[str]:
    """Escape the values of an XML template that has CDATA sections.

    Parsers do not decode entities inside CDATA, so a value there is normally not escaped. The exception is a
    section that contains markup, which the server presumably parses again.
    """
    skeleton = [segment if isinstance(segment, str) else _VALUE_MARKER for segment in segments]
    text_only_sections = [range(*match.span()) for match in _TEXT_ONLY_CDATA_PATTERN.finditer("".join(skeleton))]
    end_offsets = accumulate(map(len, skeleton))
    for segment, end_offset in zip(segments, end_offsets, strict=True):
        if isinstance(segment, str):
            yield segment
        elif not isinstance(segment[0], Markup) and any(end_offset in section for section in text_only_sections):
            yield _escape_cdata(segment[0])
        else:
            yield escape_xml(segment[0])


def _escape_cdata(value: object) -> str:
    """Return a value for a CDATA section. If it is unsafe there, close the section and reopen it afterwards."""
    escaped = escape_xml(value)  # This also rejects invalid characters.
    text = to_text(value)
    if _UNSAFE_IN_CDATA_PATTERN.search(text):
        return f"]]>{escaped}<![CDATA["
    return text
