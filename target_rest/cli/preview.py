"""`target-rest --preview`: sends the first record after the user confirms, and prints the request and the response."""

import io
from collections import defaultdict
from collections.abc import Iterator
from contextlib import redirect_stderr, suppress
from typing import NamedTuple

from rest_core.console.confirmation import request_confirmation
from rest_core.console.http_display import ConsolePrinter
from rest_core.errors import RestError
from rest_core.formats.options import LimitsConfig
from rest_core.helpers.json import dumps
from rest_core.http.client import HttpClient, HttpExchange
from rest_core.response import Response
from target_rest.pipeline import Pipeline
from target_rest.reader import InputError, ReadFunction, RecordChunk, read_batch_files, read_lines, read_messages
from target_rest.target import RestTarget

# A complete input for the target: one RECORD message, preceded by the SCHEMA message of its stream.
type _RecordInput = bytes


class _PreviewRecord(NamedTuple):
    """A record that the target would send, and the requests that a dry run prints for it."""

    record_input: _RecordInput
    dry_run_output: str


def run_preview(target: RestTarget, read_input: ReadFunction, *, is_confirmed: bool) -> None:
    """Send the first record that produces a request. Emit no STATE, and write no errors file or responses file.

    Args:
        target: The configured target.
        read_input: Reads the Singer messages.
        is_confirmed: Whether to send without asking for confirmation.

    Raises:
        RestError: There is no record to send, `dry_run` is set, the user declines, or the request fails.
    """
    record = _find_first_sendable_record(target, read_input)
    if target.validated_config.dry_run:
        raise RestError("`dry_run` is set, so nothing was sent")
    if not is_confirmed and not _request_confirmation(record.dry_run_output):
        raise RestError("Not confirmed, so nothing was sent")

    printer = ConsolePrinter()
    exchanges: list[HttpExchange] = []
    target.client.event_hooks.response.append(exchanges.append)
    try:
        sent_count = run_preview_pipeline(target, target.client, record.record_input, dry_run=False)
    finally:
        _print_exchanges(printer, exchanges)
    if sent_count:
        printer.print_line("\nThe record was delivered.", "green")
    else:
        printer.print_line("\nThe record required no write.", "green")


def _find_first_sendable_record(target: RestTarget, read_input: ReadFunction) -> _PreviewRecord:
    for record_inputs in _iter_record_inputs(read_input, target.validated_config.limits):
        # The first record is usually sendable, so it is tested alone before the others are bisected.
        for candidates in (record_inputs[:1], record_inputs[1:]):
            if record := _bisect_sendable_record(target, candidates):
                return record
    raise RestError("The input has no record to send. Pipe a tap into this command")


def _bisect_sendable_record(target: RestTarget, record_inputs: list[_RecordInput]) -> _PreviewRecord | None:
    """Find the first record that produces a request. Each dry run starts a pipeline, so a linear search is slow."""
    if not record_inputs:
        return None
    if len(record_inputs) == 1:
        dry_run_output = capture_dry_run(target, record_inputs[0])
        return _PreviewRecord(record_inputs[0], dry_run_output) if dry_run_output else None
    with suppress(RestError):  # The error may concern a record after the first sendable one.
        if not capture_dry_run(target, b"".join(record_inputs)):
            return None
    middle = len(record_inputs) // 2
    if record := _bisect_sendable_record(target, record_inputs[:middle]):
        return record
    return _bisect_sendable_record(target, record_inputs[middle:])


def _iter_record_inputs(read_input: ReadFunction, limits: LimitsConfig) -> Iterator[list[_RecordInput]]:
    """Yield the records in groups as they arrive, without waiting for the end of the input."""
    schema_lines = defaultdict[str, bytes](bytes)
    for lines in read_lines(read_input, limits):
        record_inputs: list[_RecordInput] = []
        try:
            for message in read_messages(lines):
                if isinstance(message, RecordChunk):
                    record_inputs += _build_record_inputs(message, schema_lines[message.stream_name])
                elif message.type == "SCHEMA":
                    stream_name = message.get_required_field("stream", str)
                    schema_lines[stream_name] = dumps(message.fields) + b"\n"
                elif message.type == "BATCH":
                    for chunk in read_batch_files(message, limits):
                        yield record_inputs + _build_record_inputs(chunk, schema_lines[chunk.stream_name])
                        record_inputs = []
        except InputError:
            yield record_inputs  # The records before the invalid line are valid.
            raise
        yield record_inputs


def _build_record_inputs(chunk: RecordChunk, schema_line: bytes) -> list[_RecordInput]:
    messages = [{"type": "RECORD", "stream": chunk.stream_name, "record": record} for record in chunk.records]
    return [schema_line + dumps(message) + b"\n" for message in messages]


def capture_dry_run(target: RestTarget, singer_input: bytes) -> str:
    """Return the output of a dry run, which is empty if the routes or the stream maps drop every record."""
    with redirect_stderr(io.StringIO()) as output:
        run_preview_pipeline(target, target.create_client(target.validated_config), singer_input, dry_run=True)
    return output.getvalue()


def run_preview_pipeline(target: RestTarget, client: HttpClient, singer_input: bytes, *, dry_run: bool) -> int:
    """Run the target with `on_error: fail` and no responses file, and return the number of records sent."""
    routes = [route.model_copy(update={"on_error": "fail"}) for route in target.validated_config.streams]
    overrides = {"streams": routes, "on_error": "fail", "responses_file": None, "dry_run": dry_run}
    config = target.validated_config.model_copy(update=overrides)
    pipeline = Pipeline(config, client, target.mapper, resend_unknown=False)
    pipeline.run(io.BytesIO(singer_input).read)
    return sum(counters.submitted_count for counters in pipeline.reporter.stream_counters.values())


def _request_confirmation(dry_run_output: str) -> bool:
    try:
        return request_confirmation(f"{dry_run_output}Send this request?")
    except OSError as error:
        raise RestError(
            "--preview sends a real record, but there is no terminal to confirm it on. Add --yes"
        ) from error


def get_write_responses(exchanges: list[HttpExchange]) -> list[Response]:
    """Return each distinct response, except those for authentication and OData metadata."""
    responses = [exchange.response for exchange in exchanges if not _is_setup_exchange(exchange)]
    return list(dict.fromkeys(responses))


def _print_exchanges(printer: ConsolePrinter, exchanges: list[HttpExchange]) -> None:
    for response in get_write_responses(exchanges):
        printer.print_request(response.request)
        printer.print_response(response)


def _is_setup_exchange(exchange: HttpExchange) -> bool:
    endpoint = exchange.request.endpoint
    return endpoint.is_auth_request or endpoint.name == "$metadata"
