"""`--preview`: shows a stream's first request, its response, the typed records and the next request."""

from dataclasses import dataclass
from http import HTTPStatus

from rest_core.console.http_display import ConsolePrinter
from rest_core.errors import RestError, StopSampling
from rest_core.http.client import HttpClient, HttpExchange
from rest_core.http.request import Request
from tap_rest.cli.sampling import (
    DEFAULT_SAMPLE_RECORD_COUNT,
    SampleWriter,
    get_stream_config,
    is_page_request,
    raise_first_error,
    sample_streams,
)
from tap_rest.config.dependencies import iter_stream_and_ancestors
from tap_rest.config.stream import StreamConfig
from tap_rest.schema.serialization import JsonSchema
from tap_rest.sync.runtime import PageObserver
from tap_rest.tap import RestTap


@dataclass(frozen=True)
class StreamPreview:
    """The start of a stream's sync.

    Attributes:
        exchanges: Every request that had a response, including those for authentication, steps and parents.
        main_exchange: The stream's last page, or the request that failed.
        unsent_request: The request that would have followed the first records.
        failures: The error of each failed stream, by name.
    """

    sample: SampleWriter
    exchanges: list[HttpExchange]
    main_exchange: HttpExchange | None
    unsent_request: Request | None
    failures: dict[str, RestError]


def collect_preview(
    tap: RestTap,
    stream: StreamConfig,
    max_records: int = DEFAULT_SAMPLE_RECORD_COUNT,
    on_page: PageObserver | None = None,
) -> StreamPreview:
    """Sync `stream` until it has records and is about to send another request."""
    sample = SampleWriter(tap, stream, max_records)
    exchanges: list[HttpExchange] = []
    unsent_requests: list[Request] = []

    def stop_after_first_records(request: Request) -> None:
        if sample.records:
            unsent_requests.append(request)
            raise StopSampling

    tap.client.event_hooks.request.append(stop_after_first_records)
    tap.client.event_hooks.response.append(exchanges.append)
    failures = sample_streams(tap, {stream.name: sample.emitter}, on_page=on_page)
    main_exchange = _find_main_exchange(exchanges, stream, has_failed=bool(failures))
    return StreamPreview(sample, exchanges, main_exchange, next(iter(unsent_requests), None), failures)


def build_column_labels(sample: SampleWriter) -> dict[str, str]:
    """Return the type of each column of `sample`, followed by its role if it is a key, by column name."""
    message = sample.schema_message
    properties = message["schema"]["properties"]
    record_fields = [name for record in sample.records for name in record]
    column_labels = {}
    for name in dict.fromkeys([*record_fields, *properties]):
        label = _format_type(properties.get(name, {}))
        if name in message["key_properties"]:
            label += ", key"
        elif name in message.get("bookmark_properties", ()):
            label += ", bookmark"
        column_labels[name] = label
    return column_labels


def run_preview(tap: RestTap, stream_name: str) -> None:
    """Print the report of `--preview`.

    Args:
        tap: The tap.
        stream_name: The stream to preview, or an empty string for the first selected stream.

    Raises:
        ConfigError: If there is no such stream.
        RestError: If the stream fails. The report up to the failure is printed first.
    """
    selected_names = tap.selected_stream_names
    default_name = next(iter(selected_names or tap.stream_configs), "")
    stream = get_stream_config(tap, stream_name or default_name)

    preview = collect_preview(tap, stream)
    sample = preview.sample

    printer = ConsolePrinter()
    lineage = iter_stream_and_ancestors(stream, tap.stream_configs)
    drops_columns = any(config.drop_columns for config in lineage)
    _print_exchanges(printer, preview.exchanges, preview.main_exchange, drops_columns=drops_columns)
    if sample.records or not preview.failures:
        _print_records(printer, sample)
    raise_first_error(preview.failures)

    if preview.unsent_request:
        _print_next_request(printer, tap.client, preview.unsent_request)
    else:
        printer.print_heading("Next request")
        printer.print_line("None: this is the last page." if sample.records else "None.")
    if not stream_name and len(selected_names) > 1:
        printer.print_line(f"\nOther streams, for --preview STREAM: {', '.join(selected_names[1:])}", "dim")


def _find_main_exchange(
    exchanges: list[HttpExchange], stream: StreamConfig, *, has_failed: bool
) -> HttpExchange | None:
    """Return the exchange to show in full: the stream's last page, or after a failure the last non-auth request."""
    for exchange in reversed(exchanges):
        if is_page_request(exchange.request, stream):
            return exchange
        if has_failed and not exchange.request.endpoint.is_auth_request:
            return exchange
    return None


def _print_exchanges(
    printer: ConsolePrinter, exchanges: list[HttpExchange], main_exchange: HttpExchange | None, *, drops_columns: bool
) -> None:
    """Print `main_exchange` in full, after one line for each auth request, step, parent page and empty page."""
    other_exchanges = [exchange for exchange in exchanges if exchange is not main_exchange]
    if other_exchanges:
        printer.print_heading("Earlier requests")
    for exchange in other_exchanges:
        endpoint = exchange.request.endpoint
        label = "authentication" if endpoint.is_auth_request else endpoint.name
        printer.print_line(f"{label}: {exchange.response}")

    if main_exchange is not None:
        printer.print_request(main_exchange.response.request)
        hides_body = drops_columns and main_exchange.response.status_code < HTTPStatus.BAD_REQUEST
        printer.print_response(main_exchange.response, include_body=not hides_body)
        if hides_body:
            printer.print_line("(The body is hidden because of `drop_columns`. `--call` prints it.)", "dim")


def _print_records(printer: ConsolePrinter, sample: SampleWriter) -> None:
    records = sample.records
    emitter = sample.emitter
    printer.print_heading(f"Records of {emitter.name}: {len(records)} of {emitter.record_count:,} on this page")
    if not records:
        printer.print_line("No records. If the response contains records, check `records` and `where`.")
        return

    printer.print_table(build_column_labels(sample), records)


def _format_type(schema: JsonSchema) -> str:
    if schema.get("format"):
        return str(schema["format"])
    json_types = schema.get("type", [])
    if isinstance(json_types, str):
        json_types = [json_types]
    return "/".join(json_type for json_type in json_types if json_type != "null") or "unknown"


def _print_next_request(printer: ConsolePrinter, client: HttpClient, request: Request) -> None:
    credentials = client.authenticator.get_credentials()
    built_request = client.request_builder.build_request(request, credentials)
    printer.print_request(built_request.prepared_request, "Next request")
