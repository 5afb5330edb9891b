"""Keeps secrets out of configs: it finds literal secrets, and stores them in the `.env` file."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from dotenv import dotenv_values, set_key

from rest_builder.documents.edits import ConfigPath, Edit
from rest_builder.documents.text_bodies import can_insert_template, find_body_credentials
from rest_core.config.connection import DOTENV_FILE_NAME, ConnectionConfig
from rest_core.config.introspection import describe_settings
from rest_core.errors import RestError
from rest_core.helpers.masking import (
    MIN_SUBSTRING_MATCH_LENGTH,
    contains_credential,
    is_credential_field_name,
    is_credential_name,
    is_credential_variable_name,
    register_secret,
)
from rest_core.helpers.text import to_text
from rest_core.scaffold.placeholders import to_snake_case
from rest_core.templates.template import is_template

_VARIABLE_PATTERN = re.compile(r"\benv\.([A-Za-z_]\w*)")
_SINGLE_VARIABLE_PATTERN = re.compile(r"\{\{ *env\.([A-Za-z_]\w*) *\}\}")
_URL_PASSWORD_PATTERN = re.compile(r"^\w[\w+]*://[^/\s:@]*:(?P<secret>[^/\s]+)@")
_PROXY_PASSWORD_PATTERN = re.compile(r"^(\w+://)?[^/\s:@]*:(?!//)(?P<secret>\S+)@")
_QUERY_PARAM_PATTERN = re.compile(r"[?&](?P<name>[\w.$-]+)=(?P<secret>[^&\s{#<\"]+)")
_AUTH_SCHEME_PATTERN = re.compile(r"(bearer|token|basic) ", re.IGNORECASE)
# A key whose value, or first list item, starts with a letter, a digit or a block scalar's indicator, and so is no
# template or selector.
_LITERAL_ENTRY_PATTERN = re.compile(
    r"""(?P<name>[\w-]+)["']?[ \t]*:[ \t]*(&\w+ +)?(\[\s*|\s*- +)?+["']?[\w|>-](?!\w* \{\{)"""
)
_XML_SPECIAL_CHARACTERS = frozenset("&<>\"'\t\r\n")
_BODY_LINE_PATTERN = re.compile(r"""\bbody["']?:[ \t]*["']?([\w<].*)""")
_TOP_LEVEL_KEY_PATTERN = re.compile(r"^(?=\w+:)", re.MULTILINE)
_TEMPLATE_PATTERN = re.compile(r"\{\{.*?\}\}")
_OWNER_ONLY_MODE = 0o600
# The settings of `auth`, other than `params`, `headers` and `body`, whose keys the user chooses.
_FREE_FORM_AUTH_SETTINGS = frozenset({"authorize_params", "claims", "options"})


class _SecretSpan(NamedTuple):
    """A secret within a value.

    Attributes:
        label: Identifies the secret in the name of its variable.
        filter_name: The template filter, if any, without which the request would change.
    """

    start: int
    end: int
    label: str
    filter_name: str = ""


class SecretStore:
    """The `.env` file of a directory, from which the commands and Meltano read `env` values."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / DOTENV_FILE_NAME

    def has_variable(self, name: str) -> bool:
        """Return whether `name` has a value, in the file or in the environment."""
        return bool(self._read_variables().get(name))

    def set_variable(self, name: str, secret: str) -> None:
        """Store `secret` as `name`.

        Raises:
            RestError: If the commands would read another value, or the file cannot be written.
        """
        if name in os.environ:
            raise RestError(f"{name} is set in the builder's environment, which takes precedence over .env")
        if "${" in secret:
            raise RestError(f".env cannot store a value that contains `${{`. Set {name} in the environment instead")
        try:
            self.path.touch(_OWNER_ONLY_MODE)
            set_key(self.path, name, secret)
        except OSError as error:
            raise RestError(f"{self.path} cannot be written: {error.strerror}") from error
        except UnicodeDecodeError as error:
            raise RestError(f"{self.path} has an invalid encoding; save the file as UTF-8") from error

    def add_secret(self, name_parts: list[str], secret: str) -> str:
        """Store `secret` without replacing another value, and return the name of its variable."""
        base_name = re.sub(r"\W+", "_", to_snake_case("_".join(name_parts)), flags=re.ASCII).upper()
        if not base_name[:1].isalpha():
            base_name = f"API_{base_name}"
        variables = self._read_variables()
        name = base_name
        suffix = 1
        while variables.get(name, secret) != secret:
            suffix += 1
            name = f"{base_name}_{suffix}"
        if name not in variables:
            self.set_variable(name, secret)
        return name

    def register_credentials(self) -> None:
        """Mask the file's credentials in this process. Validating a config registers only those that it uses."""
        for name, value in self._read_file().items():
            if value and len(value) >= MIN_SUBSTRING_MATCH_LENGTH and is_credential_variable_name(name):
                register_secret(value)

    def _read_variables(self) -> dict[str, str | None]:
        return {**self._read_file(), **os.environ}

    def _read_file(self) -> dict[str, str | None]:
        try:
            return dotenv_values(self.path, encoding="utf-8-sig")
        except OSError, UnicodeDecodeError:  # Validation reports an invalid encoding.
            return {}


def build_variable_template(name: str, filter_name: str = "") -> str:
    """Return the template that reads the environment variable `name`, and applies any `filter_name`."""
    expression = f"env.{name} | {filter_name}" if filter_name else f"env.{name}"
    return f"{{{{ {expression} }}}}"


def get_variable_name(value: Any) -> str | None:
    """Return the variable's name if `value` is exactly one `{{ env.NAME }}`."""
    match = _SINGLE_VARIABLE_PATTERN.fullmatch(value) if isinstance(value, str) else None
    return match[1] if match else None


def find_variable_names(config: Any) -> list[str]:
    """Return the environment variables that the templates in `config` use."""
    templates = [value for _, value in _iter_scalars(config, ()) if is_template(value)]
    return list(dict.fromkeys(name for template in templates for name in _VARIABLE_PATTERN.findall(template)))


def rename_variables(text: str, new_names: dict[str, str]) -> str:
    """Replace each whole word in `text` that is a key of `new_names`, in templates and in comments."""
    return re.sub(r"\w+", lambda match: new_names.get(match[0], match[0]), text)


def extract_secrets(config: dict[str, Any], store: SecretStore, name_prefix: str) -> list[Edit]:
    """Store each literal secret of `config`, and return the edits that replace them with templates."""
    edits = []
    for path, value in _iter_scalars(config, ()):
        text = to_text(value)
        spans = _find_secret_spans(path, value)
        for start, end, label, filter_name in reversed(spans):
            name = store.add_secret([name_prefix, label], text[start:end])
            text = text[:start] + build_variable_template(name, filter_name) + text[end:]
        if spans:
            edits.append(Edit(path, text))
    return edits


def may_contain_secret(text: str) -> bool:
    """Return whether a config that cannot be parsed appears to have a literal secret."""
    if contains_credential(_TEMPLATE_PATTERN.sub(" ", text)):
        return True
    if any(find_body_credentials(body) for body in _BODY_LINE_PATTERN.findall(text)):
        return True
    for section in _TOP_LEVEL_KEY_PATTERN.split(text):
        section_name, _, content = section.partition(":")
        is_json = section.lstrip().startswith("{")
        for match in _LITERAL_ENTRY_PATTERN.finditer(section if is_json else content):
            if _is_secret_entry("auth" if is_json else section_name, match["name"]):
                return True
    return False


def _is_secret_entry(section_name: str, name: str) -> bool:
    """Return whether `name`, at an unknown depth of a top-level setting, is the key of a secret."""
    group = describe_settings(ConnectionConfig).get(section_name)
    is_known_setting = group is not None and any(setting.name == name for setting in group.nested_settings)
    return _is_secret_setting((section_name, name)) or (not is_known_setting and is_credential_field_name(name))


def get_secret_label(path: ConfigPath) -> str:
    """Return the word that identifies the secret at `path` in a variable name."""
    if path == ("auth", "value"):
        return "api_key"
    return [step for step in path if isinstance(step, str)][-1]


def _iter_scalars(value: Any, path: ConfigPath) -> Iterator[tuple[ConfigPath, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_scalars(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _iter_scalars(item, (*path, index))
    elif value not in (None, "") and not isinstance(value, bool):
        yield path, value


def _find_secret_spans(path: ConfigPath, value: Any) -> list[_SecretSpan]:
    text = to_text(value)
    if not _is_secret_setting(path):
        return _find_body_secret_spans(path, text) if path[-1] == "body" else _find_url_secret_spans(path, text)
    if is_template(text):
        return []
    scheme_match = _AUTH_SCHEME_PATTERN.match(text) if "headers" in path else None
    start = scheme_match.end() if scheme_match else 0
    is_sent_as_number = isinstance(value, int) and ("body" in path or path[0] == "variables")
    return [_SecretSpan(start, len(text), get_secret_label(path), "int" if is_sent_as_number else "")]


def _find_body_secret_spans(path: ConfigPath, body: str) -> list[_SecretSpan]:
    """Return the secrets of a body that is one string. They are already escaped, and XML would escape them again."""
    if not can_insert_template(body):
        return []
    candidates = _find_url_secret_spans(path, body)
    for start, end, name in find_body_credentials(body):
        filter_name = "" if _XML_SPECIAL_CHARACTERS.isdisjoint(body[start:end]) else "safe"
        candidates.append(_SecretSpan(start, end, name, filter_name))

    spans: list[_SecretSpan] = []
    for span in sorted(candidates, key=lambda span: (span.start, -span.end)):
        if not spans or span.start >= spans[-1].end:
            spans.append(span)
    return spans


def _find_url_secret_spans(path: ConfigPath, text: str) -> list[_SecretSpan]:
    password_pattern = _PROXY_PASSWORD_PATTERN if path == ("proxy",) else _URL_PASSWORD_PATTERN
    password_match = password_pattern.match(text)
    spans = []
    if password_match and not is_template(password_match["secret"]):
        spans.append(_build_url_span(password_match, f"{get_secret_label(path)}_password"))
    for match in _QUERY_PARAM_PATTERN.finditer(text, password_match.end() if password_match else 0):
        if is_credential_field_name(match["name"]):
            spans.append(_build_url_span(match, match["name"]))
    return spans


def _build_url_span(match: re.Match[str], label: str) -> _SecretSpan:
    """Return the span of a secret that is already encoded for its URL, and must not be encoded again."""
    secret = match["secret"]
    filter_name = "" if quote(secret, safe="") == secret else "safe"
    return _SecretSpan(match.start("secret"), match.end("secret"), label, filter_name)


def _is_secret_setting(path: ConfigPath) -> bool:
    """Return whether the whole value at `path` is a secret. An item of a list is one if the list is."""
    while len(path) > 1 and isinstance(path[-1], int):
        path = path[:-1]
    name = str(path[-1])
    if path[0] == "secrets":
        return True
    if "headers" in path[:-1]:
        return is_credential_name(name)
    is_free_form_auth_field = path[0] == "auth" and not _FREE_FORM_AUTH_SETTINGS.isdisjoint(path[:-1])
    if "params" in path[:-1] or "body" in path[:-1] or path[0] == "variables" or is_free_form_auth_field:
        return is_credential_field_name(name)
    group = describe_settings(ConnectionConfig).get(str(path[0]))
    if group is None or len(path) < 2:
        return False
    return any(setting.name == path[1] and setting.is_secret for setting in group.nested_settings)
