"""Replaces the credentials that are written in a manifest with secrets.

A false match turns a constant into a required secret. A value inside other text therefore matches only if both its
name and its form suggest a credential.
"""

import re
from collections.abc import Iterator
from typing import Any

from rest_core.helpers.masking import MIN_SUBSTRING_MATCH_LENGTH, register_secret
from rest_core.scaffold.credentials import (
    CredentialSpan,
    find_random_tokens,
    find_text_credentials,
    find_url_credentials,
    is_possible_credential_name,
)
from rest_core.scaffold.placeholders import to_snake_case
from tap_rest.cli.init.airbyte.components import Component
from tap_rest.cli.init.airbyte.expressions import Expression, build_constant
from tap_rest.cli.init.airbyte.rendering import concatenate
from tap_rest.cli.init.airbyte.scope import Scope

_AUTH_SCHEMES = ("bearer", "basic", "token")
_JINJA_TAG_PATTERN = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
# A string literal in a tag. With `key_prefix`, it is the name of a field.
_STRING_LITERAL_PATTERN = re.compile(
    r"""(?P<key_prefix>[\w\])]\[ *|\.get\( *)?(?P<quote>['"])(?P<text>.*?)(?P=quote)"""
)
_USER_AND_PASSWORD_PATTERN = re.compile(r"[^\s:%]+:[^\s%]+")
_PASSWORD_NAME_PATTERN = re.compile(r"passw|secret", re.IGNORECASE)


def translate_without_credentials(
    component: Component, name: str, template: Any, scope: Scope, *, is_credential: bool = False
) -> Expression:
    """Translate `template`, which is the value of the request field `name`, with a secret for each credential.

    Args:
        component: The component that has the field.
        name: The field's name, after which a secret is named.
        template: The field's value, of any type.
        scope: The template's variables.
        is_credential: Whether the field may hold a credential regardless of `name`.
    """
    is_credential = is_credential or is_possible_credential_name(name)
    if is_credential and isinstance(template, str):
        template = _JINJA_TAG_PATTERN.sub(lambda tag: _hide_string_literals(name, tag[0], scope), template)
    value = scope.translate_value(component, template)
    return hide_embedded_credentials(value, scope, name if is_credential else None)


def hide_constant(name: str, expression: Expression, scope: Scope) -> Expression:
    """Replace `expression`, if it is constant text, with a secret named after `name`. A scheme such as Bearer stays."""
    if not expression.is_constant or not isinstance(expression.value, str):
        return expression
    scheme, space, credential = expression.value.partition(" ")
    prefix = scheme + space
    if scheme.lower() not in _AUTH_SCHEMES or not credential:
        prefix = ""
        credential = expression.value
    if len(credential) < MIN_SUBSTRING_MATCH_LENGTH:  # A filler such as the password `X`.
        return expression
    return concatenate([build_constant(prefix), _add_secret(name, credential, scope)])


def hide_embedded_credentials(expression: Expression, scope: Scope, token_name: str | None = None) -> Expression:
    """Replace the credentials in the constant text of `expression`, such as a URL, a form, JSON, XML or GraphQL.

    With `token_name`, every random token is also replaced, by a secret of that name.
    """
    fragments = []
    has_credentials = False
    for part in expression.parts or [expression]:
        if not part.is_constant or not isinstance(part.value, str):
            fragments.append(part)
            continue
        offset = 0
        for name, start, end in sorted(_iter_credentials(part.value, token_name), key=lambda span: span[1]):
            if start >= offset and end - start >= MIN_SUBSTRING_MATCH_LENGTH:
                fragments.append(build_constant(part.value[offset:start]))
                fragments.append(_add_secret(name, part.value[start:end], scope))
                offset = end
                has_credentials = True
        fragments.append(build_constant(part.value[offset:]))
    return concatenate(fragments) if has_credentials else expression


def _iter_credentials(text: str, token_name: str | None) -> Iterator[CredentialSpan]:
    yield from find_url_credentials(text)
    for name, start, end in find_text_credentials(text):
        if _PASSWORD_NAME_PATTERN.search(name):
            yield name, start, end
        else:
            yield from ((name, *token.span()) for token in find_random_tokens(text, start, end))
    if token_name is not None:
        yield from ((token_name, *token.span()) for token in find_random_tokens(text))


def _hide_string_literals(name: str, tag: str, scope: Scope) -> str:
    """Replace the literal in a tag such as `{{ 'ann:hunter2' | base64encode }}` with an input."""

    def replace_literal(literal: re.Match[str]) -> str:
        text = literal["text"]
        is_login = "base64encode" in tag and _USER_AND_PASSWORD_PATTERN.fullmatch(text)
        if literal["key_prefix"] or not (is_login or find_random_tokens(text)):
            return literal[0]
        return f"config[{_register_secret_input(name, text, scope)!r}]"

    return _STRING_LITERAL_PATTERN.sub(replace_literal, tag)


def _add_secret(name: str, credential: str, scope: Scope) -> Expression:
    return scope.inputs.get_expression((_register_secret_input(name, credential, scope),))


def _register_secret_input(name: str, credential: str, scope: Scope) -> str:
    register_secret(credential)
    return scope.inputs.add_secret(to_snake_case(name) or "secret", credential)
