"""Recognizes the credentials in a request that was copied from elsewhere, where no setting declares them."""

import re
from typing import Any
from urllib.parse import unquote

from rest_core.helpers.masking import is_credential_field_name, is_credential_name, register_secret
from rest_core.helpers.urls import parse_query
from rest_core.scaffold.placeholders import SecretPlaceholders
from rest_core.scaffold.yaml_writer import RawTemplate, join_templates

# The name of a credential, and its start index and end index in a text.
type CredentialSpan = tuple[str, int, int]

ENV_TAG_PATTERN = re.compile(r"\{\{ env\.\w+ \}\}")

_POSSIBLE_KEY_NAME_PATTERN = re.compile(r"key$|^(app|application|client)[-_]?id$|^code$", re.IGNORECASE)
_RANDOM_PARAM_PATTERN = re.compile(r"(?=.*\d)[\w+/=.~-]{16,}")
_RANDOM_HEADER_PATTERN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/%=.~-]{20,}")
# Unlike a name such as `AWS4-HMAC-SHA256`, a generated token has a long run of letters and digits.
_TOKEN_PATTERN = re.compile(r"[\w+/.~-]{16,}=*")
_RANDOM_RUN_PATTERN = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z\d]{12}")
_CSRF_HEADER_PATTERN = re.compile(r"[cx]srf|nonce", re.IGNORECASE)
# A Telegram bot token, or the last segment of a webhook URL such as those of Slack and Discord.
_PATH_SECRET_PATTERN = re.compile(
    r"/bot(\d+:[\w-]{20,})|(?:hooks?[/.]|/services/T[A-Z\d]+/)[^?]*/([\w-]{20,})/?(?:\?|$)"
)
_USER_INFO_PATTERN = re.compile(r"://([^/?]*)@")
_FORM_FIELD_PATTERN = re.compile(r"(?:^|[?&])(?P<name>[\w.-]+)=(?P<value>[^&#\s\"'<]+)")
# An XML element, or a quoted value after a name, as in GraphQL, JSON and XML attributes.
_TEXT_FIELD_PATTERN = re.compile(
    r"""(?:<(?:\w+:)?(?P<tag>[\w-]+)(?:\s[^<>=]*=[^<>]*)?>(?=[^<>\s][^<>]*</)|\b(?P<name>[\w-]+)"?\s*[:=]\s*(?P<quote>["']))"""
    r"""(?P<value>(?(tag)[^<>]+|(?:(?!(?P=quote)).)+))"""
)


def is_credential_param(name: str, value: str) -> bool:
    """A name such as `user_key` or `appid` is a credential only with a random-looking value, unlike `sort_key=name`."""
    if is_credential_name(name):
        return True
    return bool(_POSSIBLE_KEY_NAME_PATTERN.search(name) and _RANDOM_PARAM_PATTERN.fullmatch(value))


def is_credential_header(name: str, value: str) -> bool:
    """Return whether the name of a header indicates a credential, or its value looks random."""
    if is_credential_name(name) or _CSRF_HEADER_PATTERN.search(name):
        return True
    return name.lower() not in ("accept", "content-type", "user-agent") and bool(
        _RANDOM_HEADER_PATTERN.fullmatch(value)
    )


def is_credential_field(name: str, value: Any) -> bool:
    """Return whether a field of a body is a credential. A name such as `session_id` also needs a random value."""
    if is_credential_field_name(name):
        return True
    return isinstance(value, str) and is_credential_param(name, value) and bool(_RANDOM_PARAM_PATTERN.fullmatch(value))


def is_possible_credential_name(name: str) -> bool:
    """Return whether a random value of the header, parameter or field `name` is a credential."""
    return is_credential_header(name, "") or _POSSIBLE_KEY_NAME_PATTERN.search(name) is not None


def find_random_tokens(text: str, start: int = 0, end: int | None = None) -> list[re.Match[str]]:
    """Return the words of `text[start:end]` that look like generated keys."""
    tokens = _TOKEN_PATTERN.finditer(text, start, len(text) if end is None else end)
    return [token for token in tokens if _RANDOM_RUN_PATTERN.search(token[0])]


def find_url_credentials(text: str) -> list[CredentialSpan]:
    """Return the credentials in a URL, a fragment of one, or a URL-encoded form."""
    credentials: list[CredentialSpan] = []
    if match := _USER_INFO_PATTERN.search(text):
        username, _, password = match[1].partition(":")
        username_end = match.start(1) + len(username)
        if password:
            credentials.append(("password", username_end + 1, match.end(1)))
        if not password or find_random_tokens(username):
            credentials.append(("username", match.start(1), username_end))
    if match := _PATH_SECRET_PATTERN.search(text):
        credentials.append(("url_secret", *match.span(match.lastindex or 0)))
    for field in _FORM_FIELD_PATTERN.finditer(text):
        if is_credential_field(field["name"], field["value"]):
            credentials.append((field["name"], *field.span("value")))
    return credentials


def find_text_credentials(text: str) -> list[CredentialSpan]:
    """Return the credentials in a document such as XML or GraphQL."""
    credentials = []
    offset = 0
    while match := _TEXT_FIELD_PATTERN.search(text, offset):
        name = match["tag"] or match["name"]
        if is_credential_field(name, match["value"]):
            credentials.append((name, *match.span("value")))
            offset = match.end()
        else:
            offset = match.start() + 1 if match["tag"] else match.start("value")  # A tag can have attributes.
    return credentials


def replace_text_credentials(text: str, placeholders: SecretPlaceholders) -> str:
    """Return a document such as XML or GraphQL with a placeholder for each credential."""
    text_type = type(text)  # The slices of a template are not literal text.
    parts = []
    offset = 0
    for name, start, end in find_text_credentials(text):
        if text_type is not RawTemplate or not ENV_TAG_PATTERN.search(text[start:end]):
            parts += [text_type(text[offset:start]), placeholders.allocate_placeholder(name, text[start:end])]
            offset = end
    return join_templates([*parts, text_type(text[offset:])]) if parts else text


def register_url_secrets(url: str) -> None:
    """Register the credentials in the user information, the path and the query of `url`."""
    if match := _USER_INFO_PATTERN.search(url):
        username, _, password = match[1].partition(":")
        register_secret([password or username, unquote(password or username)])
    if match := _PATH_SECRET_PATTERN.search(url):
        register_secret(match[1] or match[2])
    register_secret([value for name, value in parse_query(url) if is_credential_param(name, value)])
