"""Runs a stream to show that its pagination ends, and that its bookmark advances."""

from typing import Any, override

from rest_builder.worker.display import format_json, format_request_lines
from rest_builder.worker.messages import IncrementalJob, IncrementalResult, PaginationJob, PaginationResult, SyncReport
from rest_builder.worker.response_paths import list_streams_of_response
from rest_builder.worker.settings import load_trial_config, remove_tap_storage
from rest_core.errors import StopSampling
from rest_core.helpers.field_names import split_key_path
from rest_core.helpers.json import Record, compute_fingerprint, decode_record, dumps, loads
from rest_core.selectors.paths import find_path_matches
from tap_rest.cli.sampling import get_stream_config, raise_first_error, sample_streams
from tap_rest.config import TapConfig
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.page import Page
from tap_rest.output.writer import MessageWriter
from tap_rest.pagination.controller import PaginationController
from tap_rest.state.store import StateStore
from tap_rest.sync.engine import SyncEngine
from tap_rest.sync.planning import EmitterFactory
from tap_rest.tap import RestTap

MAX_PROOF_PAGES = 100

_COMPARED_REQUEST_COUNT = 2
_RUN_COUNT = 2


class _DiscardingWriter(MessageWriter):
    @override
    def write_message(self, message: Any) -> None:
        """Discard the message."""

    @override
    def write_records(self, stream_name: str, records: list[Record]) -> None:
        """Discard the records."""


class _QueryObserver:
    """Describes the pages of the first query of a stream, and stops the run after that query."""

    def __init__(self, stream: StreamConfig, result: PaginationResult) -> None:
        self._stream = stream
        self._result = result
        self._controller: PaginationController | None = None
        self._previous_page: Page | None = None
        self._previous_keys: set[str] = set()

    def observe_page(self, stream_name: str, page: Page, controller: PaginationController) -> None:
        if stream_name != self._stream.name:
            return
        self._controller = self._controller or controller
        if controller is not self._controller:
            if self._controller.is_finished:
                raise StopSampling
            return

        self._count_previous_page()
        if len(self._result.record_counts) == MAX_PROOF_PAGES:
            raise StopSampling
        if len(self._result.request_lines) < _COMPARED_REQUEST_COUNT:
            self._result.request_lines.append(format_request_lines(page.response.request))
        keys = set(map(self._compute_record_key, page.records))
        self._result.repeated_count += len(keys & self._previous_keys)
        self._previous_keys |= keys
        self._previous_page = page

    def finish_result(self) -> None:
        self._count_previous_page()
        if self._controller and self._controller.is_finished:
            self._result.end_reason = str(self._controller.end_reason)

    def _count_previous_page(self) -> None:
        """Count a page only after it was processed, because the length of a streamed page is unknown before."""
        if self._previous_page:
            self._result.record_counts.append(self._previous_page.record_count)
            self._previous_page = None

    def _compute_record_key(self, raw_record: Any) -> str:
        record = decode_record(raw_record)
        key_values = [find_path_matches(record, tuple(split_key_path(path))) for path in self._stream.primary_keys]
        return compute_fingerprint(key_values if key_values and all(key_values) else record)


def run_pagination_job(job: PaginationJob, result: PaginationResult) -> None:
    """Fill `result` with the first `MAX_PROOF_PAGES` pages of the stream's first query.

    Raises:
        RestError: If the config is invalid or the stream fails.
    """
    tap = RestTap(config=remove_tap_storage(load_trial_config(job.config_path, TapConfig)))
    stream = get_stream_config(tap, job.stream_name)
    emitter = tap.create_stream_definition(stream).create_emitter(writer=None)
    emitter.remaining_scan_pages = None
    observer = _QueryObserver(stream, result)
    try:
        raise_first_error(sample_streams(tap, {stream.name: emitter}, on_page=observer.observe_page))
    finally:
        observer.finish_result()


def run_incremental_job(job: IncrementalJob, result: IncrementalResult) -> None:
    """Fill `result` with two runs of the stream, each with a new tap, as two commands would have.

    Raises:
        RestError: If the config is invalid or the stream fails.
    """
    config = remove_tap_storage(load_trial_config(job.config_path, TapConfig))
    state: dict[str, Any] = {}
    for _ in range(_RUN_COUNT):
        report, state = _sync_stream(config, job.stream_name, state)
        result.runs.append(report)


def _sync_stream(config: dict[str, Any], stream_name: str, state: dict[str, Any]) -> tuple[SyncReport, dict[str, Any]]:
    tap = RestTap(config=config, state=state)
    stream = get_stream_config(tap, stream_name)
    requesting_name = list_streams_of_response(stream, tap.stream_configs)[-1].name
    report = SyncReport(request_lines=[], received_count=0, emitted_count=0, state_text="")

    def observe_page(page_stream_name: str, page: Page, controller: PaginationController) -> None:
        if page_stream_name == requesting_name:
            report.request_lines = report.request_lines or format_request_lines(page.response.request)
            report.received_count += page.record_count

    writer = _DiscardingWriter()
    state_store = StateStore(state, writer.write_message)
    definition = tap.create_stream_definition(stream)
    engine = SyncEngine(
        tap.client,
        tap.validated_config,
        tap.resolved_streams,
        EmitterFactory([stream_name], lambda _: definition.create_emitter(writer)),
        state_store,
        config.get("variables") or {},
        on_page=observe_page,
    )
    raise_first_error(engine.run())
    new_state = loads(dumps(state_store.to_dict()))
    report.emitted_count = engine.get_record_counts()[stream_name]
    report.received_count = max(report.received_count, report.emitted_count)
    report.state_text = format_json(new_state)
    return report, new_state
