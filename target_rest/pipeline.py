"""One run of the target.

A record passes through these stages:

1. `reader` parses the input into messages.
2. `MessageHandler` applies stream maps and validation.
3. `RecordEnqueuer` selects the route, and defers the records that must wait for the end of the input.
4. `WriteScheduler` groups records into tasks and orders the tasks.
5. `Dispatcher` runs each task in a `RestSink` on a worker thread.
6. `RunReporter` records the results, and `StateCheckpoints` emits each STATE when it is safe.

With `sync_store`, the `delivery` package replaces the enqueuer and the sinks with subclasses that use the store.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial

from singer_sdk.mapper import PluginMapper

from rest_core.errors import ConfigError
from rest_core.helpers.json import loads
from rest_core.http.client import HttpClient
from rest_core.sync_store.location import describe_missing_store
from target_rest.config import TargetConfig
from target_rest.dispatcher import Dispatcher
from target_rest.enqueuer import RecordEnqueuer
from target_rest.message_handler import MessageHandler
from target_rest.reader import InputError, ReadFunction, read_lines, read_messages
from target_rest.reporting import RunReporter
from target_rest.request_renderer import RequestRenderer
from target_rest.router import RouteFactory
from target_rest.routes import Route
from target_rest.sinks import RestSink
lazy from target_rest.delivery.pipeline import StoreStages
lazy from target_rest.dry_run import DryRunSink
lazy from target_rest.odata.routes import ODataRouteFactory
lazy from target_rest.sdk_options import parse_with_metadata


class Pipeline:
    """Connects the stages of the target for one run.

    Attributes:
        reporter: Has the record counts, and logs the summary.
        enqueuer: Routes the records, and logs the routes that received none.
        dispatcher: Runs the event loop, which a signal handler can interrupt.
    """

    def __init__(
        self,
        config: TargetConfig,
        client: HttpClient,
        mapper: PluginMapper,
        resend_unknown: bool,
        *,
        counts_as_run: bool = False,
        owns_client: bool = True,
    ) -> None:
        """Create the stages.

        Args:
            config: The target's settings.
            client: The HTTP client.
            mapper: The SDK's mapper for `stream_maps` and flattening.
            resend_unknown: Whether to send replayed records that are outdated or whose outcome is unknown.
            counts_as_run: Whether the input is a tap's whole output, which `--delete-missing` may then use.
            owns_client: Whether `run` closes `client`.
        """
        self._config = config
        self._owned_client = client if owns_client else None
        self.reporter = self._create_reporter(client)
        renderer = RequestRenderer(config)
        self.dispatcher = self._create_dispatcher(client, renderer)
        create_route = self._create_route_factory(client)
        self._store_stages: StoreStages | None = None
        if config.sync_store:
            create_store_stages = self._get_store_stages_factory()
            self._store_stages = create_store_stages(
                config,
                client,
                renderer,
                self.dispatcher,
                self.reporter,
                create_route,
                resend_unknown=resend_unknown,
                counts_as_run=counts_as_run,
            )
            self.enqueuer: RecordEnqueuer = self._store_stages.enqueuer
        else:
            self.enqueuer = RecordEnqueuer(
                config, renderer.base_context, self.dispatcher.scheduler, self.reporter, create_route
            )
        self._message_handler = MessageHandler(
            config, mapper, self.enqueuer, self.dispatcher, resend_unknown, self._store_stages
        )

    def run(self, read: ReadFunction) -> Counter[str]:
        """Process the input until `read` returns no bytes, and return the number of messages of each type.

        Raises:
            RestError: If the input is invalid or a write failure stops the run. The last safe STATE is emitted first.
        """
        self._run_stages(partial(self._process_input, read))
        return self._message_handler.message_counts

    def delete_missing(self) -> None:
        """Delete the keys that the last run lacked, in place of `run`.

        Raises:
            RestError: If the deletes are refused or a write failure stops them.
        """
        if self._store_stages is None:
            raise ConfigError(describe_missing_store("--delete-missing"))
        self._run_stages(self._store_stages.delete_after_last_run)

    # These four methods select the stages. `--plan` overrides them.

    def _create_reporter(self, client: HttpClient) -> RunReporter:
        return RunReporter(self._config, client)

    def _create_dispatcher(self, client: HttpClient, renderer: RequestRenderer) -> Dispatcher:
        if self._config.dry_run:
            return Dispatcher(self.reporter, partial(DryRunSink, client, renderer), worker_count=1)
        return Dispatcher(self.reporter, partial(RestSink, client, renderer), client.concurrency.max_limit)

    def _create_route_factory(self, client: HttpClient) -> RouteFactory:
        return create_route_factory(self._config, client)

    def _get_store_stages_factory(self) -> Callable[..., StoreStages]:
        return StoreStages

    def _run_stages(self, write_records: Callable[[], None]) -> None:
        with self._store_stages or nullcontext():
            try:
                write_records()
                self.reporter.raise_if_failed_at_end()
            except BaseException as error:
                self.dispatcher.abort(error)
                raise
            finally:
                self.dispatcher.close()
                if self._owned_client:
                    self._owned_client.close()
                self.reporter.close()

    def _process_input(self, read: ReadFunction) -> None:
        parse = parse_with_metadata if self._config.add_record_metadata else loads
        read_in_background = partial(self.dispatcher.read_input, read, self._message_handler.flush_backlog)
        try:
            for chunk in read_lines(read_in_background, self._config.limits):
                for message in read_messages(chunk, parse):
                    self._message_handler.handle_message(message)
                self._message_handler.flush_backlog(only_if_due=True)
                self.dispatcher.wait_for_capacity()
        except InputError:
            self._message_handler.flush_backlog()
            self.dispatcher.drain_tasks()  # Deliver the records before the invalid line, and emit their STATE.
            raise
        self._message_handler.handle_end_of_input()
        self.dispatcher.drain_tasks()
        if self._store_stages:
            self._store_stages.delete_after_input()


def create_route_factory(config: TargetConfig, client: HttpClient) -> RouteFactory:
    """Return the function that builds the route for an index into `streams` and a stream name.

    With `protocol: odata`, this fetches the service's metadata and validates the routes against it.
    """
    if config.protocol:
        return ODataRouteFactory(config, client).create_route

    @cache
    def compile_route(index: int) -> Route:
        route_config = config.streams[index]
        return Route(config, route_config, route_config.name)

    def create_route(index: int, stream_name: str) -> Route:
        return compile_route(index).bind_to_stream(stream_name)

    return create_route
