"""Previews a stream. The responses are cached as a recording, so that a changed setting needs no request."""

from http import HTTPStatus
from pathlib import Path
from typing import override

from rest_builder.worker.display import HIDDEN_BODY_TEXT, build_exchange_view, build_response_nodes, format_value
from rest_builder.worker.messages import PreviewJob, PreviewResult
from rest_builder.worker.response_paths import find_dropped_paths, get_record_path, list_streams_of_response
from rest_builder.worker.settings import load_trial_config, remove_tap_storage
from rest_core.config.connection import ConnectionConfig
from rest_core.config.loader import validate_config
from rest_core.errors import RestError
from rest_core.helpers.json import compute_fingerprint, dumps
from rest_core.helpers.masking import mask_values
from rest_core.http.client import ClientFactory, HttpClient
from rest_core.recording.clients import MissingRecordingError, create_recording_factory, create_replay_factory
from tap_rest.cli.preview import build_column_labels, collect_preview
from tap_rest.cli.sampling import SampleWriter, get_stream_config, raise_first_error
from tap_rest.config import TapConfig
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.page import Page
from tap_rest.pagination.controller import PaginationController
from tap_rest.tap import RestTap

MAX_GRID_ROWS = 100
MAX_GRID_COLUMNS = 200
MAX_SAMPLE_BYTES = 64 * 1024


def run_preview_job(job: PreviewJob, result: PreviewResult) -> None:
    """Fill `result` with the first page of the stream.

    Raises:
        RestError: If the config is invalid or the stream fails.
    """
    # With one request at a time, a replay asks for the same parents' children as the recording did.
    config = remove_tap_storage(load_trial_config(job.config_path, TapConfig)) | {"concurrency": 1}
    cache_directory = Path(job.cache_directory) / compute_fingerprint(_find_cache_key(config, job.stream_name))
    create_factory = create_replay_factory if job.use_cache else create_recording_factory
    try:
        client_factory = create_factory(cache_directory, RestTap.name)
    except RestError:
        if not job.use_cache:
            raise
        result.is_cache_miss = True
        return

    tap = _create_tap(config, client_factory)
    try:
        _preview_stream(tap, get_stream_config(tap, job.stream_name), result)
    finally:
        tap.client.close()


def _find_cache_key(config: dict[str, object], stream_name: str) -> str:
    """Return the name of the stream whose request has the records of `stream_name`."""
    streams = {stream.name: stream for stream in validate_config(config, TapConfig).streams}
    if stream_name not in streams:
        return stream_name
    return list_streams_of_response(streams[stream_name], streams)[-1].name


def _create_tap(config: dict[str, object], client_factory: ClientFactory) -> RestTap:
    class CachingTap(RestTap):
        @staticmethod
        @override
        def create_client(config: ConnectionConfig) -> HttpClient:
            return client_factory(config)

    return CachingTap(config=config)


def _preview_stream(tap: RestTap, stream: StreamConfig, result: PreviewResult) -> None:
    requesting_stream = list_streams_of_response(stream, tap.stream_configs)[-1]
    pages: list[Page] = []

    def keep_latest_page(stream_name: str, page: Page, controller: PaginationController) -> None:
        if stream_name == requesting_stream.name and (page.record_count or not pages):
            pages[:] = [page]

    preview = collect_preview(tap, stream, MAX_GRID_ROWS, keep_latest_page)
    response = preview.main_exchange.response if preview.main_exchange else None
    if pages and (preview.sample.records or not preview.failures):
        response = pages[0].response
        result.record_path = get_record_path(pages[0], stream, tap.stream_configs)
    if tap.client.is_offline and not preview.sample.records and _is_missing_response(preview.failures):
        result.is_cache_miss = True
        return

    if response is not None:
        result.exchange = build_exchange_view(response)
        dropped_paths = []
        if response.status_code < HTTPStatus.BAD_REQUEST:
            dropped_paths = find_dropped_paths(next(iter(pages), None), stream, tap.stream_configs)
        if dropped_paths:
            result.exchange.body_text = HIDDEN_BODY_TEXT
        result.nodes = build_response_nodes(response, dropped_paths)
    if preview.sample.records and preview.sample.schema_message:
        _add_records(preview.sample, result)
    raise_first_error(preview.failures)


def _is_missing_response(failures: dict[str, RestError]) -> bool:
    return any(isinstance(error, MissingRecordingError) for error in failures.values())


def _add_records(sample: SampleWriter, result: PreviewResult) -> None:
    labels = dict(list(build_column_labels(sample).items())[:MAX_GRID_COLUMNS])
    result.record_count = sample.emitter.record_count
    result.column_labels = {format_value(name): label for name, label in labels.items()}
    result.primary_keys = list(sample.schema_message["key_properties"])
    for record in sample.records:
        values = [record.get(name) for name in labels]
        result.rows.append([None if value is None else format_value(value) for value in values])
    if len(dumps(sample.records[0])) <= MAX_SAMPLE_BYTES:
        result.sample_json = dumps(mask_values(sample.records[0])).decode()
