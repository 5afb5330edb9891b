"""Runs the sync engine for `--check`, `--preview` and `--call`, without writing messages, state or files."""

import logging
from collections.abc import Iterable, Mapping
from copy import replace
from typing import Any, override

from rest_core.errors import ConfigError, RestError, StopSampling, format_suggestion
from rest_core.helpers.json import Record, decode_record
from rest_core.http.request import Request
from tap_rest.config.stream import StreamConfig
from tap_rest.output.emitter import StreamEmitter
from tap_rest.output.writer import MessageWriter
from tap_rest.sync.engine import SyncEngine
from tap_rest.sync.planning import EmitterFactory
from tap_rest.sync.runtime import PageObserver
from tap_rest.tap import RestTap

logger = logging.getLogger("tap-rest")

DEFAULT_SAMPLE_RECORD_COUNT = 5
_MAX_STREAM_NAMES_IN_ERROR = 20


class SampleWriter(MessageWriter):
    """A writer that stores a stream's schema and first records in memory.

    Attributes:
        schema_message: The last SCHEMA message.
        records: The first few records.
        emitter: The emitter that writes to this object. It scans only one page.
    """

    def __init__(self, tap: RestTap, stream: StreamConfig, max_records: int = DEFAULT_SAMPLE_RECORD_COUNT) -> None:
        super().__init__()
        self._max_records = max_records
        self.schema_message: dict[str, Any] = {}
        self.records: list[Record] = []
        self.emitter = tap.create_stream_definition(stream).create_emitter(self)
        self.emitter.remaining_scan_pages = 1

    @override
    def write_message(self, message: Any) -> None:
        """Store a SCHEMA message. Sampling produces no other message type."""
        self.schema_message = message

    @override
    def write_records(self, stream_name: str, records: list[Record]) -> None:
        """Store records until the sample is full."""
        remaining_count = self._max_records - len(self.records)
        self.records.extend(map(decode_record, records[:remaining_count]))


def get_stream_config(tap: RestTap, stream_name: str) -> StreamConfig:
    """Return the config of a stream that was named on the command line.

    Raises:
        ConfigError: If there is no such stream.
    """
    if stream_name in tap.stream_configs:
        return tap.stream_configs[stream_name]

    hint = format_suggestion(stream_name, tap.stream_configs)
    if not hint:
        stream_names = ", ".join(list(tap.stream_configs)[:_MAX_STREAM_NAMES_IN_ERROR])
        hint = f"; the streams are {stream_names}"
    raise ConfigError(f"Unknown stream `{stream_name}`{hint}")


def sample_streams(
    tap: RestTap,
    emitters: Mapping[str, StreamEmitter],
    config_overrides: Iterable[StreamConfig] = (),
    on_page: PageObserver | None = None,
) -> dict[str, RestError]:
    """Sync streams until their emitters need no more records, or an event hook raises `StopSampling`.

    `save_to` is disabled, and so is `on_error`, which could hide a failure.

    Args:
        tap: The tap.
        emitters: The emitter of each stream to sample, by name.
        config_overrides: Stream configs to use in place of the tap's configs with the same names.
        on_page: Called with each fetched page.

    Returns:
        The error of each failed stream, by name. The errors are not logged, because the caller reports them.
    """
    streams = {}
    for config in (*tap.stream_configs.values(), *config_overrides):
        sampling_config = config.model_copy(update={"save_to": None, "on_error": "fail"})
        streams[config.name] = replace(tap.resolved_streams[config.name], config=sampling_config)
    emitter_factory = EmitterFactory(emitters.keys(), emitters.__getitem__)
    engine = SyncEngine(tap.client, tap.validated_config, streams, emitter_factory, on_page=on_page)

    logger.addFilter(_is_below_error_level)
    try:
        return engine.run()
    except StopSampling:
        return {}
    finally:
        logger.removeFilter(_is_below_error_level)


def raise_first_error(failures: Mapping[str, RestError]) -> None:
    """Raise the first error in `failures`, if any. A parent's error precedes the errors that it causes in children."""
    if failures:
        stream_name, error = next(iter(failures.items()))
        raise RestError(f"{stream_name}: {error}")


def is_page_request(request: Request, stream: StreamConfig) -> bool:
    """Return whether `request` fetches records of `stream`, and is not for a step, authentication or another stream."""
    request_config = request.endpoint.request_config
    expected_name = stream.parent if stream.uses_parent_response else stream.name
    return isinstance(request_config, StreamConfig) and request_config.name == expected_name


def _is_below_error_level(log_record: logging.LogRecord) -> bool:
    return log_record.levelno < logging.ERROR
