"""`--call`: sends a stream's first request once, and prints or saves the response."""

import io
import logging
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from rest_core.console.logging import echo
from rest_core.errors import ConfigError, RestError, StopSampling
from rest_core.helpers.masking import format_masked_headers
from rest_core.helpers.text import to_text
from rest_core.http.client import HttpExchange
from rest_core.http.request import IDEMPOTENT_METHODS
from rest_core.response import Response
from rest_core.selectors import compile_selector
from rest_core.selectors.base import Selector
from rest_core.templates.context import TemplateContext
from tap_rest.cli.sampling import SampleWriter, get_stream_config, is_page_request, raise_first_error, sample_streams
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.page import ReadErrorContext
from tap_rest.extract.response_validation import validate_response
from tap_rest.tap import RestTap

logger = logging.getLogger("tap-rest")


def run_call(
    tap: RestTap, stream_name: str, select: str | None, output_path: str | None, *, include_headers: bool
) -> None:
    """Send a stream's first request, after its parent streams and `before` steps as in a sync.

    Args:
        tap: The tap.
        stream_name: The stream whose request to send.
        select: A selector for the part of the response to output, or None for the whole body.
        output_path: The file to write, or None or `-` for stdout.
        include_headers: Whether to print the status code and the headers first.

    Raises:
        ConfigError: If the stream, the selector or the output directory is invalid.
        RestError: If the request fails. The headers and the selected part are still printed, but no file is written.
    """
    stream = get_stream_config(tap, stream_name)
    selector = _compile_select_option(select)
    if output_path and not Path(output_path).parent.is_dir():
        raise ConfigError(f"--output: directory {Path(output_path).parent} does not exist")

    exchange = _send_first_request(tap, stream)
    response = exchange.response
    template_context: TemplateContext = {
        **tap.client.request_builder.base_context,
        **exchange.request.template_context,
    }
    if include_headers:
        _print_status_and_headers(response)

    try:
        _raise_for_error(exchange, stream)
    except RestError as error:
        if selector and not output_path:
            with suppress(RestError):
                echo(_select_content(selector, response, template_context).decode(errors="replace"))
        raise RestError(f"{stream_name}: {error}") from error

    logger.info("%s", response)
    selected_content = _select_content(selector, response, template_context) if selector else None
    _write_output(response, selected_content, output_path)


def _compile_select_option(select: str | None) -> Selector | None:
    if select is None:
        return None
    try:
        return compile_selector(select)
    except (ValueError, RestError) as error:
        raise ConfigError(f"--select {error}") from error


def _send_first_request(tap: RestTap, stream: StreamConfig) -> HttpExchange:
    # A sync treats every request as idempotent. This one may be a write, which must not be retried blindly.
    if stream.idempotent is None:
        method = stream.method or "GET"
        stream = stream.model_copy(update={"idempotent": method in IDEMPOTENT_METHODS})

    exchanges: list[HttpExchange] = []

    def stop_at_first_page(exchange: HttpExchange) -> None:
        if is_page_request(exchange.request, stream):
            exchanges.append(exchange)
            raise StopSampling

    tap.client.event_hooks.response.append(stop_at_first_page)
    emitter = SampleWriter(tap, stream).emitter
    failures = sample_streams(tap, {stream.name: emitter}, config_overrides=[stream])
    raise_first_error(failures)
    if not exchanges:
        raise RestError(f"{stream.name}: no request was sent, because the parent stream or `for_each` is empty")
    return exchanges[0]


def _print_status_and_headers(response: Response) -> None:
    lines = [str(response.status_code), *format_masked_headers(response.headers)]
    text = "\n".join(lines) + "\n\n"
    sys.stdout.buffer.write(text.encode(errors="replace"))


def _raise_for_error(exchange: HttpExchange, stream: StreamConfig) -> None:
    """Raise the request's error, or an error that the response body reports unless an `on_reply` rule matched."""
    if exchange.error:
        raise exchange.error
    if not exchange.response.rule_action:
        with ReadErrorContext(exchange.response):
            validate_response(exchange.response, stream)


def _select_content(selector: Selector, response: Response, template_context: TemplateContext) -> bytes:
    """Return the selected value: bytes and strings unchanged, and any other value as JSON."""
    with ReadErrorContext(response):
        if not selector.find_matches(response, template_context):
            raise RestError(f"{response}, but the selector `{selector.source}` matches nothing")
        value = selector.select_value(response, template_context)

    if isinstance(value, bytes):
        return value
    if value is None:
        return b"null"
    return to_text(value).encode(errors="replace")


def _write_output(response: Response, selected_content: bytes | None, output_path: str | None) -> None:
    content = response.body.open() if selected_content is None else io.BytesIO(selected_content)
    if output_path and output_path != "-":
        with Path(output_path).open("wb") as file:
            shutil.copyfileobj(content, file)
        return

    shutil.copyfileobj(content, sys.stdout.buffer)
    # A body that is piped to another program must stay byte for byte the same.
    if selected_content is not None or sys.stdout.isatty():
        sys.stdout.buffer.write(b"\n")
