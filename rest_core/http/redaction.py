"""Finds credentials in the `auth` settings and in authentication responses, and registers them for masking.

A credential may have any name there, so every value counts as one unless it is short or known not to be secret.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from rest_core.config.connection import ConnectionConfig
from rest_core.errors import RestError
from rest_core.formats.detection import DocumentFormat
from rest_core.helpers.masking import contains_secret, is_credential_name, register_secret
from rest_core.helpers.patterns import compile_lazily
from rest_core.helpers.text import to_text
from rest_core.helpers.urls import flatten_params, parse_query, remove_param_pairs
from rest_core.response import Response
from rest_core.selectors import compile_selector
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import compile_template, is_template

# Masking a shorter value is too likely to hide an ordinary word in a message.
_MIN_INFERRED_SECRET_LENGTH = 8
_NON_SECRET_NAME_PATTERN = compile_lazily(
    r"(grant|token|response)_?type|response_mode|scopes?|prompt|access_type|(ext_)?expires.*|error.*|message|status|"
    r".*version|"
    r"accept.*|content-.*|user-agent|date|server|connection|cache-control|pragma|vary|transfer-encoding|keep-alive",
    re.IGNORECASE,
)
_NON_SECRET_VALUE_PATTERN = compile_lazily(r"(application|text)/[\w.+-]+(;.*)?|true|false|null", re.IGNORECASE)
_XML_ELEMENT_PATTERN = compile_lazily(r"<(?:\w+:)?([\w.-]+)[^<>]*>([^<>]+)</")
_FORM_OR_JSON_FIELD_PATTERN = compile_lazily(r"""([\w.-]{1,64})["']?(?:=|(?<=["']):)\s*["']?([^&"'\s<>]+)""")

_IDENTIFIER_SETTINGS = ("username", "client_id", "access_key_id")
_FREE_FORM_SETTINGS = ("params", "headers", "authorize_params", "claims", "options", "body")
_URL_SETTINGS = ("token_url", "authorize_url", "path")


def register_config_secrets(config: ConnectionConfig) -> None:
    """Register the credentials in `auth` and its steps, except `SecretString` settings, which register themselves."""
    if config.auth is None:
        return
    template_context = config.build_template_context()
    login_steps = getattr(config.auth, "steps", ())
    for config_section in (config.auth, *login_steps):
        fields = _iter_scalar_fields(_collect_candidate_settings(config_section))
        rendered_fields = [(name, _render_if_possible(value, template_context)) for name, value in fields]
        _register_fields(rendered_fields)


def register_response_secrets(
    response: Response, selectors: Mapping[str, str], template_context: TemplateContext
) -> None:
    """Register the credentials in an authentication response. Call this before the response is logged.

    The headers and the whole body are searched, because they may contain tokens that none of `selectors` selects.
    """
    redirect_params = dict(parse_query(response.headers.get("Location", "")))
    sources: list[Any] = [dict(response.headers), redirect_params]
    with suppress(RestError):
        if response.document.format in (DocumentFormat.JSON, DocumentFormat.XML):
            sources.append(response.data)
        else:
            sources.append(_parse_text_response(response.document.text))
    # A value with spaces is a message, unless it has the name of a credential.
    fields = [
        (name, value) for name, value in _iter_scalar_fields(sources) if " " not in value or is_credential_name(name)
    ]
    _register_fields(fields, category="response")

    for name, selector_source in selectors.items():
        with suppress(RestError):
            selected_value = compile_selector(selector_source).select_value(response, template_context)
            register_credentials({name: selected_value})


def register_credentials(credentials: Mapping[str, Any]) -> None:
    """Register the secret values among `credentials`, at any depth."""
    _register_fields(_iter_scalar_fields(credentials), category="grant")


def strip_credentials(url: str, query_credentials: Mapping[str, Any], connection_params: Mapping[str, Any]) -> str:
    """Return a `url` for an untrusted host without any `query_credentials` or secret `connection_params` it echoes."""
    secret_params = set(flatten_params(query_credentials))
    for name, value in flatten_params(connection_params):
        if contains_secret(f"?{name}={value}"):
            secret_params.add((name, value))
    if not secret_params:
        return url
    return remove_param_pairs(url, secret_params)


def _collect_candidate_settings(config_section: object) -> dict[str, Any]:
    """Return the settings of an `auth` config or a login step that may contain credentials."""
    candidates = {name: getattr(config_section, name, None) for name in (*_IDENTIFIER_SETTINGS, *_FREE_FORM_SETTINGS)}
    if isinstance(candidates["body"], str):
        candidates["body"] = _parse_text_body(candidates["body"])
    urls = [getattr(config_section, name, None) for name in _URL_SETTINGS]
    candidates["query"] = [dict(parse_query(url)) for url in urls if url]
    return candidates


def _register_fields(fields: Iterable[tuple[str, str]], category: str = "") -> None:
    """Register the values of the `(name, value)` pairs that may be secret. With a `category`, they are dynamic."""
    register = partial(register_secret, is_dynamic=bool(category), category=category)
    for name, value in fields:
        if _NON_SECRET_VALUE_PATTERN.fullmatch(value) or name.lower() == "set-cookie":
            continue  # The cookie jar registers cookie values.
        if is_credential_name(name):
            value_without_scheme = value.rpartition(" ")[2]  # Without a prefix such as `Bearer`.
            register([value, value_without_scheme])
        elif len(value) >= _MIN_INFERRED_SECRET_LENGTH and not _NON_SECRET_NAME_PATTERN.fullmatch(name):
            is_url = value.startswith(("http://", "https://", "/"))
            if not is_url:
                register(value, is_inferred=True)


def _iter_scalar_fields(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield the innermost key and the text of each scalar in `value`."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _iter_scalar_fields(item, str(key))
    elif isinstance(value, list):
        for item in value:
            yield from _iter_scalar_fields(item, name)
    elif value is not None and not isinstance(value, bytes):
        yield name, to_text(value)


def _parse_text_body(body: str) -> list[Any]:
    """Return the fields of a `body` setting that is XML, form or JSON text. Other text may itself be a token."""
    matches = _XML_ELEMENT_PATTERN.findall(body) or _FORM_OR_JSON_FIELD_PATTERN.findall(body)
    fields = [{name: value.strip()} for name, value in matches]
    if "<" in body or "=" in body:
        return fields
    return [*fields, body]


def _parse_text_response(text: str) -> list[Any]:
    """Return the values of a text response that is a form or a single token. A text with spaces is neither."""
    text = text.strip()
    if len(text.split()) != 1:
        return []
    return [dict(parse_query(f"?{text}")), text]


def _render_if_possible(source: str, template_context: TemplateContext) -> str:
    """Render the template `source`, or return "" if it uses a variable that is not known yet."""
    if not is_template(source):
        return source
    try:
        return compile_template(source).render_text(template_context)
    except RestError:
        return ""
