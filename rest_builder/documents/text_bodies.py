"""Finds the credentials in a request body that is one string: JSON, a form, XML or GraphQL."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rest_core.helpers.masking import is_credential_field_name
from rest_core.templates.template import is_template

_TAG_PATTERN = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", re.DOTALL)
_TAG_MARKER = "\0"
_RAW_BLOCK_PATTERN = re.compile(r"\{%[-+]?\s*raw\b")
_STRING = r'"(?P<secret>(?:[^"\\]|\\.)*+)"'
_NAME = r"(?<![\w.$-])(?P<name>[\w.$-]++)"
_FIELD_PATTERNS = (
    re.compile(rf'{_NAME}"?\s*[:=]\s*{_STRING}'),  # A JSON field, a GraphQL argument or an XML attribute.
    re.compile(rf'"{_NAME}"\s*:\s*(?P<secret>\d+)(?=\s*[,}}])'),
    re.compile(rf'(?:^|&){_NAME}=(?P<secret>[^&\s"]+)'),
    re.compile(rf"<(?:\w+:)?{_NAME}(?:\s[^<>]*)?(?<!/)>\s*+(?P<secret>[^<]*[^<\s])\s*</"),
)
_LIST_FIELD_PATTERN = re.compile(rf'"{_NAME}"\s*:\s*\[(?P<items>(?:\s*"(?:[^"\\]|\\.)*+"\s*,?)++)\s*\]')
_STRING_PATTERN = re.compile(_STRING)


class BodyCredential(NamedTuple):
    """The offsets of a credential, as it is escaped in the body, and the name of its field."""

    start: int
    end: int
    name: str


def find_body_credentials(body: str) -> list[BodyCredential]:
    """Return the non-empty literal values of the fields that have credential-like names. They may overlap."""
    literal_text = _TAG_PATTERN.sub(lambda match: _TAG_MARKER * len(match[0]), body) if is_template(body) else body
    return [
        BodyCredential(*match.span("secret"), name)
        for name, match in _iter_field_values(literal_text)
        if match["secret"] and _TAG_MARKER not in match["secret"] and is_credential_field_name(name)
    ]


def can_insert_template(body: str) -> bool:
    """Return whether a new `{{ … }}` in `body` is evaluated, and leaves the rest of the rendered body unchanged."""
    if is_template(body):
        return not _RAW_BLOCK_PATTERN.search(body)
    return "{#" not in body and "\r" not in body  # Jinja removes comments and normalizes line breaks.


def _iter_field_values(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    for pattern in _FIELD_PATTERNS:
        for match in pattern.finditer(text):
            yield match["name"], match
    for list_match in _LIST_FIELD_PATTERN.finditer(text):
        for match in _STRING_PATTERN.finditer(text, *list_match.span("items")):
            yield list_match["name"], match
