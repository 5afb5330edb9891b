"""Serializes the head of an HTTP/1.1 request, and parses the headers of a response.

`http.client` parses headers with the `email` package. That is slower than the rest of a fast request, drops every
header after a malformed one (including `Link`), and accepts a response that is truncated inside its headers.
"""

from collections.abc import Callable, Iterator, Mapping
from http.client import HTTPException
from operator import itemgetter
from typing import Any, override

from urllib3 import HTTPHeaderDict

from rest_core.errors import TemplateError

_MAX_HEADER_BYTES = 1024 * 1024
_METHODS_WITHOUT_BODY = frozenset({"GET", "HEAD", "DELETE", "TRACE", "OPTIONS"})
_get_original_name = itemgetter(0)


class ResponseHeaders(HTTPHeaderDict):
    """Headers with faster lookups. The inherited `get` raises and catches a `KeyError` for each missing header."""

    @override
    def get(self, key: Any, default: Any = None) -> Any:
        if type(key) is not str:
            return super().get(key, default)
        name_and_values = self._container.get(key.lower())
        return default if name_and_values is None else ", ".join(name_and_values[1:])

    @override
    def __iter__(self) -> Iterator[str]:
        return map(_get_original_name, self._container.values())


def encode_request_head(
    method: str, request_target: str, host: str, headers: Mapping[Any, Any], content_length: int | None
) -> bytes:
    """Return the request line and the headers, followed by the empty line.

    Args:
        method: The HTTP method.
        request_target: The path and query, or the absolute URL in a request to a proxy.
        host: The default value of the `Host` header.
        headers: They override the default headers. An authenticator may have set bytes, numbers or None.
        content_length: The size of the body, or None if there is no body.

    Raises:
        TemplateError: If a header contains a line break.
    """
    default_headers = {"Host": host, "Accept-Encoding": "identity"}
    if content_length is not None or method not in _METHODS_WITHOUT_BODY:
        default_headers["Content-Length"] = str(content_length or 0)

    header_lines = {}
    for name, value in headers.items():
        if value is None:
            continue
        # These checks avoid two function calls for each ordinary header.
        if type(name) is not str:
            name = _to_latin_1(name)
        if type(value) is not str or not value.isascii():
            value = _to_latin_1(value)
        header_lines[name.lower()] = f"{name}: {value}"
    header_lines.pop("transfer-encoding", None)  # Every body is sent with a `Content-Length`, never chunked.

    lines = [f"{method} {request_target} HTTP/1.1"]
    lines += [f"{name}: {value}" for name, value in default_headers.items() if name.lower() not in header_lines]
    lines += header_lines.values()
    head = "\r\n".join(lines)
    separator_count = len(lines) - 1
    if head.count("\r") != separator_count or head.count("\n") != separator_count:
        raise TemplateError("a request header contains a line break")
    return f"{head}\r\n\r\n".encode("latin-1")


def read_headers(readline: Callable[[int], bytes]) -> HTTPHeaderDict:
    """Read response headers up to the empty line, skipping malformed lines.

    Raises:
        HTTPException: If the headers are truncated or too large.
    """
    fields: list[tuple[str, str]] = []
    remaining_bytes = _MAX_HEADER_BYTES
    while (line := readline(remaining_bytes).decode("latin-1")) not in ("\r\n", "\n"):
        remaining_bytes -= len(line)
        if not line.endswith("\n"):
            if remaining_bytes:
                raise HTTPException("the response headers are truncated")
            raise HTTPException(f"the response headers exceed {_MAX_HEADER_BYTES:,} bytes")

        line = line.rstrip("\r\n").replace("\r", " ").replace("\0", " ")
        if line.startswith((" ", "\t")) and fields:  # Line folding continues the previous header (RFC 9112, 5.2).
            name, value = fields[-1]
            continuation = line.strip(" \t")
            fields[-1] = (name, f"{value} {continuation}".strip(" "))
        elif ":" in line:
            name, _, value = line.partition(":")
            fields.append((name.strip(" \t"), value.strip(" \t")))

    headers = ResponseHeaders()
    for name, value in fields:
        headers.add(name, value)
    return headers


def _to_latin_1(value: object) -> str:
    """Return a string with one character for each byte to send. Text outside Latin-1 is sent as UTF-8."""
    if isinstance(value, bytes):
        return value.decode("latin-1")
    text = str(value)
    if max(text, default="") <= "\xff":
        return text
    return text.encode(errors="replace").decode("latin-1")
