"""Template placeholders for a generated config: field references, and environment variables that replace secrets."""

import os
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from rest_core.helpers.masking import (
    MIN_SUBSTRING_MATCH_LENGTH,
    contains_credential,
    contains_secret,
    is_credential_name,
)
from rest_core.helpers.text import to_text
from rest_core.scaffold.yaml_writer import RawTemplate, find_env_variables, to_raw_templates
from rest_core.templates.template import is_template

type _ConfigPath = tuple[str, ...]

# Settings that identify an account. `is_credential_name` does not match them, but they do not belong in a shared file.
_ACCOUNT_SETTING_PATTERN = re.compile(r"username|client_id|access_key_id|verifier|.*[-_]key", re.IGNORECASE)
_NON_SECRET_PATHS = frozenset(
    ("auth", key) for key in ("type", "in", "grant", "client_auth", "signature", "authorize_url", "authorize_params")
)
_REQUEST_DATA_KEYS = frozenset({"headers", "params", "body"})
_JINJA_TAG_PATTERN = re.compile(r"(\{\{.*?\}\}|\{%.*?%\})", re.DOTALL)
# A string literal in a Jinja tag. `non_secret_prefix` matches a subscript or a call whose argument is not a secret.
_STRING_LITERAL_PATTERN = re.compile(
    r"""(?P<non_secret_prefix>\w\[|(date|shift|file|get)\()?(?P<quote>['"])(?P<text>.*?)(?P=quote)"""
)
# An algorithm or an encoding for `hmac`, or an authentication scheme such as `Bearer `.
_NON_SECRET_LITERAL_PATTERN = re.compile(r"sha[\d_]+|base64\w*|\w+ ", re.IGNORECASE)
# A token outside of Jinja tags. The lookahead excludes labels such as `Bearer ` and `Credential=`.
_TOKEN_PATTERN = re.compile(rf"\w[\w.+/~-]{{{MIN_SUBSTRING_MATCH_LENGTH - 1},}}(?![\w.+/~= -])")
_AUTH_SCHEME_PATTERN = re.compile(r"(bearer|token|basic) (?=\S+$)", re.IGNORECASE)
# The passwords of APIs that take the key as the username, such as `X` and `api_token`.
_DUMMY_PASSWORD_PATTERN = re.compile(
    r".{0,3}|(.)\1*|(api[-_]?)?(token|key)|x-oauth-basic|none|null|unused|dummy|blank|empty|any(thing)?|ignored?",
    re.IGNORECASE,
)
_KEY_LIKE_USERNAME_PATTERN = re.compile(r"(?=.*\d)[^@]{16,}|[^@]{24,}")


def to_snake_case(name: str) -> str:
    """Convert a camelCase or punctuated name to snake_case."""
    separated_name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name)
    return re.sub(r"[\W_]+", "_", separated_name).strip("_").lower()


def build_env_template(name: str) -> RawTemplate:
    """Build the template `{{ env.API_NAME }}`.

    The `API_` prefix prevents a document from selecting an existing variable, such as `USER` or a cloud credential.
    """
    suffix = re.sub(r"\W+", "_", to_snake_case(name), flags=re.ASCII).strip("_").upper()
    suffix = re.sub("^(X_)?(API_?)?", "", suffix) or "VALUE"
    return RawTemplate(f"{{{{ env.API_{suffix} }}}}")


def build_field_expression(root_variable: str, field_name: str) -> str:
    """Build the expression `root.field`, or `root['field']` if `field_name` is not an identifier."""
    if re.fullmatch(r"[A-Za-z_]\w*", field_name, re.ASCII):
        return f"{root_variable}.{field_name}"
    return f"{root_variable}[{field_name!a}]"


def build_field_template(root_variable: str, field_name: str) -> RawTemplate:
    """Build the template `{{ root.field }}`."""
    return RawTemplate(f"{{{{ {build_field_expression(root_variable, field_name)} }}}}")


class SecretPlaceholders:
    """Replaces the secrets in a user's settings with environment variable templates.

    Validate the settings and create a client first, because both register the secrets that this class looks for.

    Attributes:
        secrets_by_placeholder: The secret that each allocated placeholder stands for.
    """

    def __init__(self) -> None:
        self.secrets_by_placeholder: dict[RawTemplate, str] = {}

    def replace_secrets(self, value: Any, path: _ConfigPath = ()) -> Any:
        """Return a copy of `value`, which is at `path` in the config, with a placeholder for each secret."""
        if isinstance(value, Mapping):
            plain_key = "username" if path == ("auth",) and _has_plain_username(value) else None
            return {
                RawTemplate(key): RawTemplate(item) if key == plain_key else self.replace_secrets(item, (*path, key))
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.replace_secrets(item, path) for item in value]
        if _is_secret(value, path):
            return self._replace_secret_value(to_text(value), path)
        if is_template(value):
            return self._replace_template_secrets(value, path)
        return to_raw_templates(value)

    def replace_path_secrets(self, url: str) -> RawTemplate:
        """Replace each segment of a URL or path that contains a secret.

        A URL with user information, a query or a template is replaced entirely.
        """
        if not contains_secret(url):
            return RawTemplate(url)
        if "@" in url or "?" in url or is_template(url):
            return self.allocate_placeholder("API_URL", url)
        segments = [
            self.allocate_placeholder("URL_SECRET", segment) if contains_secret(segment) else segment
            for segment in url.split("/")
        ]
        return RawTemplate("/".join(segments))

    def allocate_placeholder(self, name: str, secret: str) -> RawTemplate:
        """Return the placeholder for `secret`. If another secret already has `name`, a numeric suffix is added."""
        placeholder = build_env_template(name)
        suffix = 1
        while self.secrets_by_placeholder.setdefault(placeholder, secret) != secret:
            suffix += 1
            placeholder = build_env_template(f"{name}_{suffix}")
        return placeholder

    def _replace_secret_value(self, secret: str, path: _ConfigPath) -> RawTemplate:
        if path == ("base_url",):
            return self.replace_path_secrets(secret)
        name = "key" if path == ("auth", "value") else path[-1]
        scheme_match = _AUTH_SCHEME_PATTERN.match(secret)
        scheme = scheme_match[0] if scheme_match and "headers" in path else ""
        return RawTemplate(scheme + self.allocate_placeholder(name, secret.removeprefix(scheme)))

    def _replace_template_secrets(self, template: str, path: _ConfigPath) -> RawTemplate:
        """Replace the secrets that are part of a template, as in `{{ 'ann:hunter2' | b64encode }}`."""
        is_secret_setting = _is_secret_setting(path)
        name = path[-1]
        parts = []
        for part in _JINJA_TAG_PATTERN.split(template):
            is_tag = _JINJA_TAG_PATTERN.fullmatch(part) is not None
            if is_tag and (is_secret_setting or _is_auth_request_data(path)):
                parts.append(_STRING_LITERAL_PATTERN.sub(partial(self._replace_string_literal, name), part))
            elif not is_tag and is_secret_setting:
                parts.append(_TOKEN_PATTERN.sub(lambda token: self.allocate_placeholder(name, token[0]), part))
            else:
                parts.append(part)
        return RawTemplate("".join(parts))

    def _replace_string_literal(self, name: str, literal: re.Match[str]) -> str:
        text = literal["text"]
        is_too_short = len(text) < MIN_SUBSTRING_MATCH_LENGTH
        if is_too_short or literal["non_secret_prefix"] or _NON_SECRET_LITERAL_PATTERN.fullmatch(text):
            return literal[0]
        return self.allocate_placeholder(name, text).strip("{ }")  # The literal is already inside a tag.


def _has_plain_username(auth_config: Mapping[str, Any]) -> bool:
    """Return whether `username` is a literal account name, and not the credential itself."""
    username = auth_config.get("username")
    if not isinstance(username, str) or is_template(username) or contains_credential(username):
        return False
    password = to_text(auth_config.get("password") or "")
    passwords = [os.environ.get(name, password) for name in find_env_variables(RawTemplate(password))] or [password]
    has_dummy_password = any(map(_DUMMY_PASSWORD_PATTERN.fullmatch, passwords))
    return not has_dummy_password and not _KEY_LIKE_USERNAME_PATTERN.fullmatch(username)


def _is_secret(value: Any, path: _ConfigPath) -> bool:
    """Return whether a scalar must be replaced entirely. A template that only refers to a secret is kept."""
    if value in (None, "") or isinstance(value, bool) or path in _NON_SECRET_PATHS:
        return False
    text = to_text(value)
    if is_template(text):
        return contains_secret(text) and not _has_only_references(text)
    return contains_secret(text) or _is_secret_setting(path)


def _is_secret_setting(path: _ConfigPath) -> bool:
    """Return whether the setting's name implies a secret."""
    is_selector = path[0] == "auth" and "values" in path[:-1]
    is_stream_option = path[0] == "defaults" and _REQUEST_DATA_KEYS.isdisjoint(path)  # Such as `replication_key`.
    if path in _NON_SECRET_PATHS or path[0] == "secret_files" or is_selector or is_stream_option:
        return False
    name = path[-1]
    return path[0] == "secrets" or is_credential_name(name) or _ACCOUNT_SETTING_PATTERN.fullmatch(name) is not None


def _is_auth_request_data(path: _ConfigPath) -> bool:
    return path[0] == "auth" and ("value" in path or not _REQUEST_DATA_KEYS.isdisjoint(path))


def _has_only_references(template: str) -> bool:
    """Return whether a secret can occur only in a variable name, as the dummy secret `token` in `{{ env.token }}`."""
    has_string_literal = re.search("['\"]", template) is not None
    text_outside_tags = _JINJA_TAG_PATTERN.sub("", template)
    return not has_string_literal and not contains_secret(text_outside_tags)
