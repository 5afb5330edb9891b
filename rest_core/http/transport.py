"""Sends one request over pooled connections and proxies, without retries, redirects or authentication."""

import csv
import errno
import http.client
import ssl
import threading
import time
from functools import cached_property
from http import HTTPStatus
from typing import Any, NamedTuple
from weakref import WeakSet

from requests import PreparedRequest
from requests.adapters import HTTPAdapter
from requests.structures import CaseInsensitiveDict
from urllib3 import BaseHTTPResponse, HTTPConnectionPool
from urllib3.connection import HTTPConnection
from urllib3.exceptions import HTTPError, ProxyError

from rest_core.config.connection import ConnectionConfig
from rest_core.config.request import TimeoutConfig
from rest_core.errors import ConfigError, FormatError, LimitError
from rest_core.formats.body import MAX_IN_MEMORY_BYTES
from rest_core.formats.detection import DocumentFormat
from rest_core.formats.options import DecodeOptions
from rest_core.helpers.patterns import compile_lazily
from rest_core.helpers.urls import Origin, get_proxy_url, split_url
from rest_core.http.connection import (
    RawRequest,
    abort_connection,
    normalize_body,
    read_body,
    send_raw_request,
    use_raw_connections,
)
from rest_core.http.errors import RequestError, clear_traceback
from rest_core.http.http11 import encode_request_head
from rest_core.http.timeouts import ResponseTooSlowError
from rest_core.response import Response
lazy from rest_core.http.content_encoding import UnsupportedEncodingError
lazy from rest_core.http.tls import create_ssl_context, get_tls_error_hint

_MAX_POOL_COUNT = 32
_SSL_SOURCE_LOCATION_PATTERN = compile_lazily(r" \(_ssl\.c:\d+\)")
# `http.client` reports the status of a rejected CONNECT request only in its message.
_TUNNEL_REJECTION_PATTERN = compile_lazily(r"Tunnel connection failed: (40[1357])")


class TransportError(Exception):
    """A request got no complete response.

    Attributes:
        cause: The root cause, without the exceptions that urllib3 wraps around it.
        hint: How to fix a permanent failure; empty if a retry may succeed.
        may_have_been_sent: Whether the server may have received the request.
    """

    def __init__(self, cause: BaseException, may_have_been_sent: bool) -> None:
        self.cause = _find_root_cause(cause)
        self.hint = _get_hint(self.cause)
        # With TLS 1.3, the client learns that the server rejected its certificate only after sending the request.
        is_handshake_failure = bool(self.hint) and isinstance(self.cause, ssl.SSLError)
        self.may_have_been_sent = may_have_been_sent and not is_handshake_failure

        message = _describe_cause(self.cause, may_have_been_sent=may_have_been_sent)
        if isinstance(cause, ProxyError):
            message = f"proxy error: {message}"
        super().__init__(message)


class _OriginPool(NamedTuple):
    """The connection pool for one origin.

    Attributes:
        host_header: The value of the `Host` header.
        proxy_headers: The headers for a forwarding proxy; None for a direct connection or a CONNECT tunnel.
    """

    pool: HTTPConnectionPool
    host_header: str
    proxy_headers: dict[str, str] | None


class HttpTransport:
    """Sends requests through the connection pools of a `requests.adapters.HTTPAdapter`.

    It does not use `requests.Session`, which would triple the CPU time of each request.
    """

    def __init__(self, config: ConnectionConfig, max_connections: int) -> None:
        self._config = config
        self._adapter = HTTPAdapter(pool_connections=_MAX_POOL_COUNT, pool_maxsize=max_connections)
        self._pools: dict[Origin, _OriginPool] = {}
        self._connections = WeakSet[HTTPConnection]()
        self._lock = threading.Lock()
        if config.tls.dump_user_config():
            _ = self._ssl_context  # Report invalid `tls` settings before the first request.

    def send_request(
        self, request: PreparedRequest, timeout: TimeoutConfig, decode_options: DecodeOptions | None
    ) -> tuple[Response, BaseHTTPResponse]:
        """Send `request`, and return the response with its complete body, and urllib3's response for the cookie jar.

        Raises:
            TransportError: If there is no complete response.
            RequestError: If the proxy or the CA bundle in the environment is invalid.
        """
        method = str(request.method)
        url = str(request.url)
        origin, request_target = split_url(url)
        try:
            pool, host_header, proxy_headers = self._pools.get(origin) or self._create_pool(origin)
        except ConfigError as error:
            raise RequestError(str(error), is_fatal=True) from None

        headers: Any = request.headers
        if proxy_headers is not None:
            request_target = f"{origin}{request_target}"
            headers = CaseInsensitiveDict({**headers, **proxy_headers})
        request_body = normalize_body(request.body)
        content_length = None if request_body is None else len(request_body)
        head = encode_request_head(method, request_target, host_header, headers, content_length)

        read_timeout = timeout.silence
        deadline = None
        if timeout.total:
            read_timeout = min(read_timeout, timeout.total)
            deadline = time.monotonic() + timeout.total
        raw_request = RawRequest(head, request_body, read_timeout, deadline)
        try:
            raw_response = send_raw_request(pool, method, raw_request)
            response_body = read_body(raw_response, self._config.limits.reply_size)
        except (HTTPError, http.client.HTTPException, OSError, LimitError) as error:
            raise TransportError(error, raw_request.may_have_been_sent) from None

        response = Response(
            method,
            url,
            raw_response.status,
            raw_response.headers,
            response_body,
            request=request,
            options=decode_options,
            limits=self._config.limits,
        )
        return response, raw_response

    def close(self) -> None:
        """Close the idle connections, and make the requests in flight fail."""
        with self._lock:
            for origin_pool in self._pools.values():
                origin_pool.pool.close()
            self._adapter.close()
        for connection in self._connections.copy():
            abort_connection(connection)

    def uses_proxy_auth(self, url: str) -> bool:
        """Return whether `url` is reached through a forwarding proxy with credentials, which may itself send a 401."""
        origin_pool = self._pools.get(split_url(url)[0])
        return origin_pool is not None and bool(origin_pool.proxy_headers)

    @cached_property
    def _ssl_context(self) -> ssl.SSLContext:
        return create_ssl_context(self._config.tls)

    def _create_pool(self, origin: Origin) -> _OriginPool:
        origin_url = str(origin)
        is_https = origin.scheme == "https"
        with self._lock:
            proxy_url = get_proxy_url(origin_url, self._config.proxy)
            pool_manager = self._adapter.proxy_manager_for(proxy_url) if proxy_url else self._adapter.poolmanager
            pool_options = {}
            if is_https:
                pool_options = {"ssl_context": self._ssl_context, "cert_reqs": self._ssl_context.verify_mode}
            pool = pool_manager.connection_from_host(origin.host, origin.port, origin.scheme, pool_options)
            use_raw_connections(pool, self._connections)

            proxy_headers = None
            if proxy_url and not is_https:
                proxy_headers = self._adapter.proxy_headers(proxy_url)
            origin_pool = _OriginPool(pool, origin_url.partition("//")[2], proxy_headers)
            if len(self._pools) >= _MAX_POOL_COUNT:
                self._pools.clear()
            self._pools[origin] = origin_pool
            return origin_pool


def detect_truncation(response: Response) -> TransportError | None:
    """Return an error if `response` has no declared length and its body is incomplete, otherwise None.

    Such a body ends when the connection closes, so only parsing it can detect a dropped connection.
    """
    has_declared_length = "Content-Length" in response.headers or "Transfer-Encoding" in response.headers
    if has_declared_length:
        return None
    if response.status_code >= HTTPStatus.MULTIPLE_CHOICES or response.body.size > MAX_IN_MEMORY_BYTES:
        return None
    try:
        if response.document.format in (DocumentFormat.JSON, DocumentFormat.JSONL, DocumentFormat.XML):
            _ = response.data
        elif response.document.format is DocumentFormat.CSV and _is_last_csv_row_truncated(response):
            raise FormatError("the last CSV row is truncated")
    except FormatError as error:
        return TransportError(clear_traceback(error), may_have_been_sent=True)
    return None


def _is_last_csv_row_truncated(response: Response) -> bool:
    try:
        return response.document.csv_table.is_last_row_truncated()
    except FormatError, csv.Error:
        return False  # A retry would not fix malformed CSV. Record extraction reports the error.


def _find_root_cause(error: BaseException) -> BaseException:
    """Return the innermost exception. urllib3 chains one either as `__cause__` or as an argument."""
    wrapped_errors = (argument for argument in error.args if isinstance(argument, BaseException))
    inner_error = error.__cause__ or next(wrapped_errors, None)
    return _find_root_cause(inner_error) if inner_error else error


def _describe_cause(cause: BaseException, *, may_have_been_sent: bool) -> str:
    if isinstance(cause, http.client.IncompleteRead):
        return f"the response is truncated ({cause!r})"
    if isinstance(cause, TimeoutError) and not isinstance(cause, ResponseTooSlowError):
        if may_have_been_sent:
            return "timed out waiting for the response (`timeout`)"
        return "timed out while connecting (`timeout`)"
    return _SSL_SOURCE_LOCATION_PATTERN.sub("", str(cause))


def _get_hint(cause: BaseException) -> str:
    if isinstance(cause, ssl.SSLError):
        return get_tls_error_hint(cause)
    if isinstance(cause, UnsupportedEncodingError):
        return "Set the header `Accept-Encoding: identity`. For `br`, you can also install the `brotli` package"
    if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
        return "Large responses are buffered in the temporary directory. Free some disk space, or set `TMPDIR`"
    tunnel_match = _TUNNEL_REJECTION_PATTERN.match(str(cause))
    if not tunnel_match:
        return ""
    if int(tunnel_match[1]) == HTTPStatus.FORBIDDEN:
        return "The proxy does not allow connections to this host"
    return "Check the username and password in `proxy`"
