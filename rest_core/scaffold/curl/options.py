"""Interprets the options of a curl command as the request that curl would send."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import quote_plus

from rest_core.errors import ConfigError
from rest_core.scaffold.curl.words import split_arguments

_LONG_NAMES = {
    "A": "user-agent", "b": "cookie", "c": "cookie-jar", "d": "data", "D": "dump-header", "e": "referer", "E": "cert",
    "f": "fail", "F": "form", "g": "globoff", "G": "get", "H": "header", "i": "include", "k": "insecure",
    "L": "location", "m": "max-time", "N": "no-buffer", "o": "output", "O": "remote-name", "s": "silent",
    "S": "show-error", "u": "user", "v": "verbose", "w": "write-out", "x": "proxy", "X": "request", "4": "ipv4",
    "#": "progress-bar",
}  # fmt: skip
_HEADERS_BY_OPTION = {"user-agent": "User-Agent", "cookie": "Cookie", "referer": "Referer"}
_DATA_OPTIONS = frozenset({"data", "data-ascii", "data-binary", "data-raw", "data-urlencode", "json"})
_VALUE_SETTINGS = frozenset({"request", "url", "user", "oauth2-bearer", "proxy", "cacert", "cert", "key"})
_FLAG_SETTINGS = frozenset({"get", "insecure", "digest"})
# These options affect only curl's own output or connection.
_IGNORED_VALUE_OPTIONS = frozenset({
    "connect-timeout", "cookie-jar", "dump-header", "max-redirs", "max-time", "output", "retry", "retry-delay",
    "retry-max-time", "write-out",
})  # fmt: skip
_IGNORED_FLAGS = frozenset({
    "basic", "compressed", "fail", "fail-with-body", "globoff", "http1.1", "http2", "include", "ipv4", "location",
    "no-buffer", "no-progress-meter", "path-as-is", "remote-name", "show-error", "silent", "tlsv1.2", "verbose",
    "http1.0", "http3", "progress-bar", "retry-all-errors", "ssl-no-revoke", "tlsv1.3",
})  # fmt: skip
_VALUE_OPTIONS = frozenset({
    "header", "form", "form-string", "url-query",
    *_HEADERS_BY_OPTION, *_DATA_OPTIONS, *_VALUE_SETTINGS, *_IGNORED_VALUE_OPTIONS,
})  # fmt: skip


@dataclass
class CurlCommand:
    """The parts of a request. Any text can contain shell variables, between `VARIABLE_DELIMITER`s.

    Attributes:
        settings: The value of each other option, by its long name. A flag's value is an empty string.
    """

    headers: dict[str, str] = field(default_factory=dict)
    data_parts: list[str] = field(default_factory=list)
    query_parts: list[str] = field(default_factory=list)
    form_fields: list[tuple[str, str]] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def url(self) -> str:
        """The URL with its complete query. Without a scheme it gets HTTPS, so that credentials are encrypted."""
        url = self.settings["url"].partition("#")[0]
        if "://" not in url:
            is_local = re.match(r"(localhost|127\.0\.0\.1|\[::1\])([:/]|$)", url)
            url = f"{'http' if is_local else 'https'}://{url}"
        query_parts = self.query_parts + (self.data_parts if "get" in self.settings else [])
        if not query_parts:
            return url
        return url + ("&" if "?" in url else "?") + "&".join(query_parts)

    @property
    def body_text(self) -> str | None:
        """The body, or None if there is none or it is a multipart form."""
        return "&".join(self.data_parts) if self.data_parts and "get" not in self.settings else None

    @property
    def method(self) -> str:
        """The HTTP method."""
        has_body = self.body_text is not None or bool(self.form_fields)
        return self.settings.get("request", "POST" if has_body else "GET").upper()


def parse_curl_command(text: str) -> CurlCommand:
    """Parse a command for which `is_curl_command` is true.

    Raises:
        ConfigError: If the command is malformed, or has an option that cannot be converted.
    """
    command = CurlCommand()
    for argument_number, name, value in _iter_options(split_arguments(text)):
        try:
            _apply_option(command, name, value)
        except ConfigError as error:
            raise ConfigError(f"Argument {argument_number}: {error}") from None
    if "url" not in command.settings:
        raise ConfigError("The curl command has no URL")
    if not re.match(r"https?://[^/?]", command.url, re.IGNORECASE):
        raise ConfigError("The URL of the curl command must start with https:// or http://")
    return command


def _iter_options(arguments: list[str]) -> Iterator[tuple[int, str, str]]:
    """Yield the argument number, long name and value of each option. A positional argument is the option `url`."""
    pending = arguments[::-1]
    while pending:
        argument = pending.pop()
        argument_number = len(arguments) - len(pending)
        if not argument.startswith("-"):
            yield argument_number, "url", argument
            continue
        if argument.startswith("--"):
            name, _, attached_text = argument[2:].partition("=")
        else:
            name = _LONG_NAMES.get(argument[1:2], argument[1:2])
            attached_text = argument[2:]

        if name not in _VALUE_OPTIONS:
            if attached_text and not argument.startswith("--"):  # Several flags, as in `-sSL`.
                pending.append(f"-{attached_text}")
            yield argument_number, name, ""
        elif attached_text or pending:
            yield argument_number, name, attached_text or pending.pop()
        else:
            raise ConfigError(f"The curl option --{name} has no value")


def _apply_option(command: CurlCommand, name: str, value: str) -> None:
    if name == "header":
        header_name, _, header_value = value.partition(":")
        _reject_file_reference(name, header_name.startswith("@"))
        if header_value.strip():
            _add_header(command.headers, header_name.strip(), header_value.strip())
    elif name in _HEADERS_BY_OPTION:
        _reject_file_reference(name, name == "cookie" and "=" not in value)
        _add_header(command.headers, _HEADERS_BY_OPTION[name], value)
    elif name in _DATA_OPTIONS:
        _reject_file_reference(name, name != "data-raw" and value.startswith("@"))
        command.data_parts.append(_encode_field(name, value) if name == "data-urlencode" else value)
    elif name == "url-query":
        command.query_parts.append(_encode_field(name, value))
    elif name in ("form", "form-string"):
        field_name, _, field_value = value.partition("=")
        _reject_file_reference(name, name == "form" and field_value.startswith(("@", "<")))
        command.form_fields.append((field_name, field_value.strip('"') if name == "form" else field_value))
    elif name == "url" and name in command.settings:
        raise ConfigError("The curl command has several URLs, or a value with spaces that lacks quotes")
    elif name in _VALUE_SETTINGS | _FLAG_SETTINGS:
        command.settings[name] = value
    elif name not in _IGNORED_FLAGS | _IGNORED_VALUE_OPTIONS:
        raise ConfigError(f"The curl option {'-' if len(name) == 1 else '--'}{name} cannot be converted. Remove it")


def _add_header(headers: dict[str, str], name: str, value: str) -> None:
    """Add a header. curl sends each value of a repeated one, which is the same as one list of them."""
    name = next((other_name for other_name in headers if other_name.lower() == name.lower()), name)
    if headers.setdefault(name, value) != value:
        separator = "; " if name.lower() == "cookie" else ", "
        headers[name] += separator + value


def _encode_field(option_name: str, text: str) -> str:
    name, separator, content = text.partition("=")
    _reject_file_reference(option_name, "@" in name)
    if not separator:
        return quote_plus(text)
    return f"{name}={quote_plus(content)}".removeprefix("=")


def _reject_file_reference(option_name: str, is_file_reference: bool) -> None:
    if is_file_reference:
        raise ConfigError(f"The curl option --{option_name} refers to a file, which is not read. Insert its content")
