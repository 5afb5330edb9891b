"""urllib3 connections that send a request byte for byte as it was built, and read the complete response.

This is the only module that uses the internals of urllib3 and `http.client`. It makes as few system calls as
possible, because each one releases the GIL, and the thread switch costs more than the call.
"""

import http.client
import queue
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from http import HTTPStatus
from itertools import chain
from typing import Any, override
from weakref import WeakSet

import msgspec
from urllib3 import BaseHTTPResponse, HTTPConnectionPool, HTTPResponse, Retry, Timeout
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util.request import body_to_chunks

from rest_core.formats.body import MAX_IN_MEMORY_BYTES, READ_CHUNK_BYTES, SpooledBody, check_body_size
from rest_core.formats.encoders import EncodedBody, StreamingUpload
from rest_core.http.http11 import read_headers
from rest_core.http.socket_io import send_all
from rest_core.http.timeouts import TimedSocketReader, limit_socket_timeout
lazy from rest_core.http.content_encoding import decompress_chunks, parse_zlib_encodings, validate_content_encoding

# A body up to this size is concatenated with the request head, so that both are sent in one system call.
_MAX_SINGLE_WRITE_BODY_BYTES = 64 * 1024
_FILE_BLOCK_BYTES = 64 * 1024
_MAX_CONNECT_TIMEOUT_SECONDS = 30
_RECENT_RESPONSE_SECONDS = 0.1
_NO_RETRIES = Retry(total=False, redirect=False)


class RawRequest(msgspec.Struct):
    """A serialized request. It passes through urllib3 as the `body` argument, because urllib3 would re-encode a URL.

    Attributes:
        head: The request line and the headers.
        deadline: The `time.monotonic()` value at which `timeout.total` expires, or None if that is not set.
        may_have_been_sent: Set as soon as the connection starts to send the request.
    """

    head: bytes
    body: EncodedBody | None
    read_timeout: float
    deadline: float | None
    may_have_been_sent: bool = False

    def iter_chunks(self) -> Iterable[bytes]:
        """Return the bytes to send, in one chunk for each system call."""
        if self.body is None:
            return [self.head]
        if not isinstance(self.body, bytes):
            return chain([self.head], self.body)
        if len(self.body) <= _MAX_SINGLE_WRITE_BODY_BYTES:
            return [self.head + self.body]
        return [self.head, self.body]


class RawHTTPConnection(HTTPConnection):
    """An HTTP connection that sends a `RawRequest`, and parses response headers with `http11.read_headers`."""

    _deadline: float | None = None
    _response_count = 0  # On the current socket.
    _last_response_time = 0.0

    def is_reusable_for(self, method: str) -> bool:
        """Return whether the connection is open, and the server has not closed it.

        The check is a system call. A GET, which is retried after a failure, omits it if the server has kept this
        connection alive before and has just responded on it.
        """
        if self.is_closed:
            return False
        has_recent_response = time.monotonic() - self._last_response_time < _RECENT_RESPONSE_SECONDS
        if method == "GET" and self._response_count > 1 and has_recent_response:
            return True
        return self.is_connected

    @override
    def response_class(self, sock: Any, method: str) -> http.client.HTTPResponse:  # type: ignore[override]
        """Create a response whose duration is bounded. The response to a proxy's CONNECT is also created here."""
        reader: Any = TimedSocketReader(sock, self._deadline)
        return http.client.HTTPResponse(reader, method=method)

    @override
    def connect(self) -> None:
        self._deadline = None  # It belongs to the previous request.
        self._response_count = 0
        super().connect()

    @override
    def request(self, method: str, url: str, body: Any = None, headers: Any = None, **_: Any) -> None:
        raw_request: RawRequest = body
        if self.is_closed:
            self.connect()
        if self.sock.gettimeout() != raw_request.read_timeout:  # A new socket still has the connect timeout.
            self.sock.settimeout(raw_request.read_timeout)
        self._method = method
        self._deadline = raw_request.deadline
        raw_request.may_have_been_sent = True
        for chunk in raw_request.iter_chunks():
            if raw_request.deadline:
                limit_socket_timeout(self.sock, raw_request.deadline)
            send_all(self.sock, chunk)

    @override
    def getresponse(self) -> HTTPResponse:  # type: ignore[override]
        """Read the response head. urllib3 then determines the body's length, and `http.client` reads the body."""
        stdlib_response: Any = self.response_class(self.sock, self._method)
        try:
            http_version, status_code = _read_final_head(stdlib_response)
            response = HTTPResponse(
                body=stdlib_response,
                headers=stdlib_response.msg,
                status=status_code,
                preload_content=False,
                original_response=stdlib_response,
                request_method=self._method,
            )
        except BaseException:
            stdlib_response.close()
            raise

        self._response_count += 1
        self._last_response_time = time.monotonic()

        # `http.client.HTTPResponse.begin` would have set these attributes.
        stdlib_response.length = response.length_remaining
        stdlib_response.chunked = response.chunked and stdlib_response.length is None
        stdlib_response.chunk_left = None

        connection_header = stdlib_response.msg.get("Connection", "").lower()
        supports_keep_alive = http_version != "HTTP/1.0" or "keep-alive" in connection_header
        is_close_delimited = stdlib_response.length is None and not stdlib_response.chunked
        if "close" in connection_header or not supports_keep_alive or is_close_delimited:
            self.close()  # The response keeps the socket open until its body has been read.
        return response


class RawHTTPSConnection(RawHTTPConnection, HTTPSConnection):
    """A `RawHTTPConnection` over TLS."""


def use_raw_connections(pool: HTTPConnectionPool, connections: WeakSet[HTTPConnection] | None = None) -> None:
    """Make `pool` create the connections that `send_raw_request` needs, and add each to `connections`."""
    connection_class: Any = RawHTTPSConnection if pool.scheme == "https" else RawHTTPConnection

    def create_connection(**options: Any) -> HTTPConnection:
        connection: HTTPConnection = connection_class(**options)
        if connections is not None:
            connections.add(connection)
        return connection

    pool.ConnectionCls = create_connection  # type: ignore[assignment]


def abort_connection(connection: HTTPConnection) -> None:
    """Make a read or write that another thread is blocked in fail. That thread then closes the socket."""
    sock = getattr(connection.sock, "socket", connection.sock)  # TLS through an HTTPS proxy has a wrapper.
    if isinstance(sock, socket.socket):
        with suppress(OSError):
            # `SSLSocket.shutdown` removes the TLS layer first, so a concurrent write could be sent as plain text.
            socket.socket.shutdown(sock, socket.SHUT_RDWR)


def send_raw_request(pool: HTTPConnectionPool, method: str, raw_request: RawRequest) -> BaseHTTPResponse:
    """Send `raw_request` on a connection from `pool`, and return the response with its body unread."""
    if connection := _take_open_connection(pool, method):
        return _send_on_open_connection(pool, connection, method, raw_request)

    # `urlopen` sets up the socket, the proxy tunnel and TLS.
    return pool.urlopen(
        method,
        "/",  # Not sent: the request target is in `raw_request.head`.
        raw_request,  # type: ignore[arg-type]
        retries=_NO_RETRIES,
        redirect=False,
        assert_same_host=False,
        preload_content=False,
        timeout=_get_timeout(raw_request.read_timeout),
    )


def normalize_body(body: Any) -> EncodedBody | None:
    """Convert any body that requests accepts to an `EncodedBody`. An authenticator may set a string or a file."""
    if body is None or isinstance(body, (bytes, StreamingUpload)):
        return body
    chunks: Iterable[bytes | str] = body_to_chunks(body, "POST", _FILE_BLOCK_BYTES).chunks or ()
    return b"".join(chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks)


def read_body(response: Any, max_bytes: int) -> SpooledBody:
    """Read and decompress the complete body, and return the connection to its pool.

    Args:
        response: The result of `send_raw_request`.
        max_bytes: The maximum size of the decompressed body.

    Raises:
        LimitError: If the body exceeds `max_bytes`.
        Exception: An `OSError`, or an error of urllib3 or `http.client`, if the body is incomplete or corrupt.
    """
    content_length = response.length_remaining
    try:
        if content_length is None and "Content-Length" in response.headers and not response.chunked:
            raise http.client.HTTPException("the response has an invalid Content-Length header")
        check_body_size(content_length or 0, max_bytes)

        fits_in_memory = content_length is not None and content_length <= MAX_IN_MEMORY_BYTES
        if fits_in_memory and "Content-Encoding" not in response.headers:
            return SpooledBody(response._original_response.read())  # It raises if the body is truncated.

        content_encoding = response.headers.get("Content-Encoding", "")
        if content_length != 0:
            validate_content_encoding(content_encoding)

        # urllib3 does not detect truncated gzip or deflate data, so it decodes only the other encodings.
        zlib_encodings = parse_zlib_encodings(content_encoding)
        chunks = iter(partial(response.read, READ_CHUNK_BYTES, decode_content=not zlib_encodings), b"")
        return SpooledBody.from_chunks(decompress_chunks(chunks, zlib_encodings), max_bytes)
    except BaseException:
        response.close()
        raise
    finally:
        response.release_conn()


def _take_open_connection(pool: HTTPConnectionPool, method: str) -> RawHTTPConnection | None:
    """Remove the most recently used connection from `pool` and return it, or return None if it is not reusable."""
    idle_connections: Any = pool.pool
    try:
        connection: RawHTTPConnection | None = idle_connections.get_nowait()
    except queue.Empty:
        return None
    if connection and connection.is_reusable_for(method):
        return connection
    pool._put_conn(connection)
    return None


def _send_on_open_connection(
    pool: HTTPConnectionPool, connection: RawHTTPConnection, method: str, raw_request: RawRequest
) -> BaseHTTPResponse:
    """Send a request without `urlopen`, whose URL parsing and timeout handling cost as much as the request itself."""
    try:
        # A server may reject a request and close the connection before it has read the body.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.request(method, "/", raw_request)
        response = connection.getresponse()
    except BaseException:
        connection.close()
        pool._put_conn(None)
        raise
    response._pool = pool  # `release_conn` returns the connection to this pool.
    response._connection = connection
    return response


def _read_final_head(stdlib_response: Any) -> tuple[str, int]:
    """Skip interim 1xx responses, store the headers in `stdlib_response.msg`, and return the version and status."""
    while True:
        http_version, status_code, _ = stdlib_response._read_status()
        stdlib_response.msg = read_headers(stdlib_response.fp.readline)
        if status_code >= HTTPStatus.OK or status_code == HTTPStatus.SWITCHING_PROTOCOLS:
            return http_version, status_code


@cache
def _get_timeout(read_timeout: float) -> Timeout:
    return Timeout(connect=min(read_timeout, _MAX_CONNECT_TIMEOUT_SECONDS), read=read_timeout)
