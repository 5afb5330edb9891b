"""Writes every request and response to the `debug_log` file, with secrets masked."""

import codecs
import os
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from requests import PreparedRequest

from rest_core.errors import ConfigError
from rest_core.helpers.files import expand_user_path
from rest_core.helpers.loggers import get_masking_logger
from rest_core.helpers.masking import format_masked_headers, mask_text
from rest_core.http.transport import TransportError
from rest_core.response import Response

logger = get_masking_logger(__name__)

MAX_LOGGED_BODY_BYTES = 1024 * 1024
_MAX_ESCAPED_SECRET_LENGTH = 32 * 1024


class DebugLogWriter:
    """An attempt hook that appends to the log. Each entry is one write, so a tap and a target can share the file.

    Raises:
        ConfigError: If the file at `path` cannot be created or appended to.
    """

    def __init__(self, path: str) -> None:
        self._lock = threading.Lock()
        self._path = expand_user_path(path, "debug_log")
        self._is_enabled = True
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            _append_text(self._path, "")
        except OSError as error:
            raise ConfigError(f"debug_log: cannot write to {path}: {error.strerror}") from error

    def __call__(self, request: PreparedRequest, result: Response | TransportError) -> None:
        """Append an entry for one attempt. A write error disables the log, but does not fail the request."""
        timestamp = datetime.now(UTC).isoformat(timespec="milliseconds")
        log_entry = f"=== {timestamp}\n{_format_request(request)}{_format_result(result)}\n"
        with self._lock:
            if not self._is_enabled:
                return
            try:
                _append_text(self._path, log_entry)
            except OSError as error:
                logger.warning(
                    "Cannot write to `debug_log`: %s. Debug logging is disabled for the rest of this run",
                    error.strerror,
                )
                self._is_enabled = False


def _append_text(path: Path, text: str) -> None:
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text.encode(errors="replace"))


def _format_request(request: PreparedRequest) -> str:
    head = _format_head(">", f"{request.method} {request.url}", request.headers)
    if isinstance(request.body, bytes):
        return head + _format_body(request.body[:MAX_LOGGED_BODY_BYTES], len(request.body))
    if request.body:
        return head + "(file upload)\n"
    return head


def _format_result(result: Response | TransportError) -> str:
    if isinstance(result, TransportError):
        return f"< no response: {mask_text(str(result))}\n"
    head = _format_head("<", str(result.status_code), result.headers)
    return head + _format_body(result.body.read(MAX_LOGGED_BODY_BYTES), result.body.size)


def _format_head(line_prefix: str, start_line: str, headers: Mapping[str, Any]) -> str:
    lines = [mask_text(start_line), *format_masked_headers(headers)]
    return "".join(f"{line_prefix} {line}\n" for line in lines)


def _format_body(body_prefix: bytes, total_bytes: int) -> str:
    """Format the start of a body. Only UTF-8 text is logged, because secrets cannot be masked in other bytes."""
    try:
        # The incremental decoder accepts a prefix that ends inside a multibyte character.
        text = codecs.getincrementaldecoder("utf-8")().decode(body_prefix)
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        return f"({total_bytes:,} bytes that are not UTF-8 text)\n"
    if total_bytes > len(body_prefix):
        # The prefix may end inside a secret, and a partial secret is not masked.
        return f"{mask_text(text)[:-_MAX_ESCAPED_SECRET_LENGTH]}… (truncated; {total_bytes:,} bytes in total)\n"
    if not text:
        return ""
    return f"{mask_text(text)}\n"
