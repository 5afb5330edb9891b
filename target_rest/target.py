"""The Singer SDK target class, which passes its input to a `Pipeline`."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import IO, Any, ClassVar, override

from singer_sdk import Target
from singer_sdk.helpers.capabilities import CapabilitiesEnum, PluginCapabilities
from singer_sdk.io_base import SingerReader

from rest_core.config.loader import validate_config
from rest_core.embedding import ConfigSource, read_config_source, translate_errors
from rest_core.plugin import RestPlugin
from rest_core.signals import run_interruptible
from target_rest.config import TargetConfig
from target_rest.pipeline import Pipeline
from target_rest.reader import ReadFunction
from target_rest.records import JsonSchema
lazy from target_rest.api.feed import RecordFeed
lazy from target_rest.api.loading import WriteCounts, load_records


class RestTarget(RestPlugin, Target):
    """A Singer target that loads records into any REST or OData API.

    Example:
        config = {"base_url": "https://api.example.com", "streams": [{"path": "/users"}]}
        with RestTarget(config=config) as target:
            counts = target.write_records("users", [{"id": 1, "name": "Ada"}], primary_keys=["id"])
    """

    name = "target-rest"
    config_model = TargetConfig
    capabilities: ClassVar[list[CapabilitiesEnum]] = [
        PluginCapabilities.ABOUT,
        PluginCapabilities.STREAM_MAPS,
        PluginCapabilities.FLATTENING,
        PluginCapabilities.BATCH,
        PluginCapabilities.STRUCTURED_LOGGING,
    ]

    def __init__(self, *, config: ConfigSource, **options: Any) -> None:
        """Validate `config`, which is a mapping or a file path. `options` are passed to the base classes.

        Raises:
            ConfigError: If `config` is invalid.
        """
        with translate_errors():
            self.validated_config = validate_config(read_config_source(config), TargetConfig)
        super().__init__(self.validated_config, message_reader=PipelineReader(self.run_pipeline), **options)

    def write_records(
        self,
        stream: str,
        records: Iterable[Any],
        primary_keys: Sequence[str] | None = None,
        *,
        schema: JsonSchema | None = None,
        resend_unknown: bool = False,
    ) -> WriteCounts:
        """Send `records`, wait until each has an outcome, and return the counts of this call.

        Args:
            stream: The stream name, which selects the routes.
            records: Mappings, named tuples, dataclasses or Arrow tables. They are read lazily, on the calling thread.
            primary_keys: The fields that identify a record, unless its route sets `primary_keys`.
            schema: The JSON Schema of the records. By default, it has the fields of the records so far.
            resend_unknown: Whether to send the records that the API may already have.

        Raises:
            RestError: If a record is invalid or a write failure stops the call.
        """
        self._raise_if_closed()
        config = self.validated_config
        key_names = [primary_keys] if isinstance(primary_keys, str) else list(primary_keys or ())
        flattening_depth = config.flattening_max_depth if config.flattening_enabled else 0
        feed = RecordFeed(stream, key_names, schema, flattening_depth or 0)
        with translate_errors():
            pipeline = Pipeline(config, self.client, self.mapper, resend_unknown, owns_client=False)
        try:
            with self._measure_pipeline(pipeline):
                return load_records(pipeline, feed, records)
        finally:
            self._join_on_close(pipeline.dispatcher.threads)
            pipeline.reporter.log_summary()

    def run_pipeline(self, read: ReadFunction, *, resend_unknown: bool = False) -> Counter[str]:
        """Load all the input, log a summary, and return the number of messages of each type.

        Args:
            read: Reads the next bytes of the input.
            resend_unknown: Whether to send replayed records that are outdated or whose outcome is unknown.

        Raises:
            RestError: If the input is invalid or a write failure stops the run.
        """
        pipeline = Pipeline(self.validated_config, self.client, self.mapper, resend_unknown, counts_as_run=True)
        try:
            with self._measure_pipeline(pipeline), self.show_progress(pipeline.reporter.get_progress_counts):
                message_counts = run_interruptible(partial(pipeline.run, read), pipeline.dispatcher.interrupt)
            pipeline.enqueuer.log_unused_routes()
            return message_counts
        finally:
            pipeline.reporter.log_summary()

    def delete_missing(self, *, resend_unknown: bool = False) -> None:
        """Delete the keys in `sync_store` that the last run lacked, and log a summary.

        Args:
            resend_unknown: Whether to send the deletes that follow a write whose outcome is unknown.

        Raises:
            RestError: If the last run failed, the deletes are refused, or a write failure stops them.
        """
        pipeline = Pipeline(self.validated_config, self.client, self.mapper, resend_unknown)
        try:
            with self._measure_pipeline(pipeline), self.show_progress(pipeline.reporter.get_progress_counts):
                run_interruptible(pipeline.delete_missing, pipeline.dispatcher.interrupt)
        finally:
            pipeline.reporter.log_summary()

    def _measure_pipeline(self, pipeline: Pipeline) -> AbstractContextManager[None]:
        """Include the counts and the waits of `pipeline` in the statistics."""
        pipeline.dispatcher.pipe_timer = self.statistics.pipe_timer
        return self.statistics.track_counts(pipeline.reporter.get_summary_counts)

    @override
    def process_endofpipe(self) -> None:
        """Do nothing, because there are no SDK sinks to drain. The SDK would import joblib, which sets `os.environ`."""


class PipelineReader(SingerReader):
    """A message reader that passes the whole input of `Target.listen` to a pipeline.

    The SDK's reader blocks while it waits for a line, so it could not emit a STATE while the input is idle.
    """

    def __init__(self, run_pipeline: Callable[[ReadFunction], Counter[str]]) -> None:
        super().__init__()
        self._run_pipeline = run_pipeline

    @override
    def process_lines(self, file_input: IO[str] | None, callbacks: object) -> Counter[str]:
        """Run the pipeline on `file_input` or standard input. The SDK's `callbacks` are not used."""
        source = file_input or sys.stdin
        binary_source = getattr(source, "buffer", None)
        with translate_errors():
            if binary_source:
                # `read1` returns the available bytes, whereas a text read would block until it has the full size.
                return self._run_pipeline(binary_source.read1)
            return self._run_pipeline(lambda size: source.read(size).encode())
