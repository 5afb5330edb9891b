"""Routing of input records into the scheduler, with the keys and barriers that preserve their order."""

from collections.abc import Callable

from rest_core.errors import format_suggestion
from rest_core.helpers.json import Record
from rest_core.helpers.loggers import get_masking_logger
from rest_core.http.errors import RequestError
from rest_core.templates.context import TemplateContext
from target_rest.config import TargetConfig
from target_rest.deferral import RecordDeferrer
from target_rest.globs import filter_streams, matches_glob
from target_rest.reader import InputError
from target_rest.records import InputStream, PendingRecord, WriteFailure
from target_rest.replay import get_original_request
from target_rest.reporting import RunReporter
from target_rest.route_usage import find_unused_routes
from target_rest.router import RouteFactory, Router, RoutingFailure
from target_rest.routes import Route
from target_rest.scheduler import WriteScheduler
from target_rest.write_task import URL_PENDING

logger = get_masking_logger(__name__)


class RecordEnqueuer:
    """Routes records and adds them to the scheduler."""

    def __init__(
        self,
        config: TargetConfig,
        base_context: TemplateContext,
        scheduler: WriteScheduler,
        reporter: RunReporter,
        create_route: RouteFactory,
    ) -> None:
        self._config = config
        self._base_context = base_context
        self._scheduler = scheduler
        self._reporter = reporter
        self._stream_counters = reporter.stream_counters
        self._router = Router(config, base_context, create_route)
        self._deferrer = RecordDeferrer(base_context, self._stream_counters)
        # For each stream name, the schema version and the route of the last record that was enqueued.
        self._last_enqueued: dict[str, tuple[InputStream, Route]] = {}

    @property
    def has_deferred_records(self) -> bool:
        """Whether any record waits for the end of the input."""
        return self._deferrer.has_records

    def register_stream(self, stream_name: str) -> None:
        """Note that the input has a stream, which may have no records."""
        self._router.used_indexes_by_stream.setdefault(stream_name, set())

    def enqueue_records(
        self, stream: InputStream, records: list[Record], record_bytes: float, error: RequestError | None = None
    ) -> None:
        """Route `records`, and schedule those that are not skipped.

        Args:
            stream: The records' stream.
            records: Consecutive records of the input.
            record_bytes: The estimated memory use of one record.
            error: If set, the records fail with this error instead of being sent.

        Raises:
            InputError: If no route matches a record.
        """
        counters = self._stream_counters[stream.name]
        for routing_result, group in self._router.group_by_route(stream, records):
            counters.read_count += len(group)
            if routing_result is None:
                raise InputError(self._format_no_route_message(stream.name))
            if isinstance(routing_result, RoutingFailure):
                self._add_or_defer(stream, routing_result.route, group, record_bytes, error or routing_result.error)
            elif routing_result.config.skip is True:
                self._reporter.record_skipped(stream, routing_result, group)
            else:
                self._add_or_defer(stream, routing_result, group, record_bytes, error)

    def enqueue_deferred_records(self, wait_for_capacity: Callable[[], None]) -> None:
        """Schedule the records that have waited for the end of the input, as the memory budget allows."""
        for stream_name, record_count in self._deferrer.discard_superseded_records().items():
            self._stream_counters[stream_name].skipped_count += record_count
        for stream, route, records, record_bytes, is_group, error in self._deferrer.release_records():
            if is_group and not error:
                self._release_group(stream, route, records, record_bytes)
            else:
                self._release_records(stream, route, records, record_bytes, error)
            wait_for_capacity()

    def flush_backlog(self, *, only_if_due: bool = False) -> None:
        """Schedule the records that wait for earlier writes to complete. There are none without `sync_store`."""

    def log_unused_routes(self) -> None:
        """Log each route that has received no record."""
        for log_level, message in find_unused_routes(self._config.streams, self._router.used_indexes_by_stream):
            logger.log(log_level, "%s", message)

    def _add_or_defer(
        self, stream: InputStream, route: Route, records: list[Record], record_bytes: float, error: RequestError | None
    ) -> None:
        pending_records = stream.build_pending_records(records)
        if self._deferrer.must_defer(stream, route):
            self._deferrer.defer_records(stream, route, pending_records, record_bytes, error)
        elif error:
            self._add_failed_records(stream, route, pending_records, record_bytes, error)
        else:
            self._add_records(stream, route, pending_records, record_bytes)

    def _release_records(
        self, stream: InputStream, route: Route, records: list[Record], record_bytes: float, error: RequestError | None
    ) -> None:
        if error:
            self._add_failed_records(stream, route, stream.build_pending_records(records), record_bytes, error)
        else:
            self._add_records(stream, route, stream.build_pending_records(records), record_bytes)

    def _release_group(self, stream: InputStream, route: Route, records: list[Record], record_bytes: float) -> None:
        self._add_group(stream, route, stream.build_pending_records(records), record_bytes)

    def _add_group(self, stream: InputStream, route: Route, records: list[PendingRecord], record_bytes: float) -> None:
        """Schedule all records of a group as one task. Only the last version of each primary key is sent."""
        self._handle_route_or_schema_change(stream, route)
        latest_records = {record.key or record: record for record in records}
        self._stream_counters[stream.name].skipped_count += len(records) - len(latest_records)
        url = route.key_builder.build_url_key({**self._base_context, **stream.build_record_context(records[0])})
        if not isinstance(url, str):
            url = None  # It depends on `before`.
        self._scheduler.add_closed_batch(stream, route, list(latest_records.values()), record_bytes, url)

    def _add_failed_records(
        self, stream: InputStream, route: Route, records: list[PendingRecord], record_bytes: float, error: RequestError
    ) -> None:
        """Schedule failures like writes, so that records with the same key reach the errors file in input order."""
        for record in records:
            failure = WriteFailure([record], error)
            self._scheduler.add_single_record(stream, route, record, record_bytes, routing_failure=failure)

    def _add_records(
        self, stream: InputStream, route: Route, records: list[PendingRecord], record_bytes: float
    ) -> None:
        self._handle_route_or_schema_change(stream, route)
        if route.effective_batch_config:
            self._add_batched_records(stream, route, records, record_bytes)
        else:
            self._add_single_records(stream, route, records, record_bytes)

    def _handle_route_or_schema_change(self, stream: InputStream, route: Route) -> None:
        """Add a barrier where primary keys cannot order the next records relative to the earlier ones."""
        last_stream, last_route = self._last_enqueued.get(stream.name, (stream, route))
        self._last_enqueued[stream.name] = (stream, route)

        needs_barrier = last_stream.primary_keys != stream.primary_keys
        if last_route is not route:
            depends_on_own_stream = bool(filter_streams([stream.name], route.config.after))
            if depends_on_own_stream or not stream.primary_keys:
                needs_barrier = True

        if needs_barrier:
            self._scheduler.add_barrier(stream.name)
        elif last_stream is not stream:
            self._scheduler.close_stream_batches(stream.name)  # All records of a batch must have the same schema.

    def _add_single_records(
        self, stream: InputStream, route: Route, records: list[PendingRecord], record_bytes: float
    ) -> None:
        key_builder = route.key_builder
        # One context is reused for all records, to avoid a copy for each.
        template_context: TemplateContext = {**self._base_context, **stream.template_context}
        for record in records:
            template_context["record"] = record.data
            if record.template_context:
                template_context.update(record.template_context)
            lookup_key = key_builder.build_lookup_key(template_context)
            url = URL_PENDING if lookup_key else key_builder.build_url_key(template_context)
            self._scheduler.add_single_record(stream, route, record, record_bytes, url=url, lookup_key=lookup_key)

    def _add_batched_records(
        self, stream: InputStream, route: Route, records: list[PendingRecord], record_bytes: float
    ) -> None:
        key_builder = route.key_builder
        template_context: TemplateContext = {**self._base_context, **stream.template_context}
        if route.protocol.batch_config and key_builder.can_share_url_across_keys(stream.primary_keys):
            # Different primary keys can refer to the same entity, so the records must also be ordered by URL.
            for record in records:
                template_context["record"] = record.data
                if record.template_context:
                    template_context.update(record.template_context)
                url = key_builder.build_url_key(template_context)
                if isinstance(url, str):
                    record.url = url

        if stream.has_replayed_records and route.batch_config and route.config.idempotency_header:
            # An idempotency key is valid only for the batch that it was first sent with.
            for record in records:
                template_context["record"] = record.data
                if record.template_context:
                    template_context.update(record.template_context)
                original_request = get_original_request(record.data)
                idempotency_key = original_request.idempotency_key if original_request else None
                batch_key = f"{key_builder.build_batch_key(template_context)} {idempotency_key}"
                self._scheduler.add_to_batches(stream, route, [record], record_bytes, batch_key)
            return

        # No batch key is needed if the sink regroups the records after their `before` steps, or if each record has its
        # own request inside a protocol batch.
        if route.step_runner or route.protocol.batch_config or not key_builder.varies_by_record:
            self._scheduler.add_to_batches(stream, route, records, record_bytes)
            return
        for record in records:
            template_context["record"] = record.data
            if record.template_context:
                template_context.update(record.template_context)
            batch_key = key_builder.build_batch_key(template_context)
            self._scheduler.add_to_batches(stream, route, [record], record_bytes, batch_key)

    def _format_no_route_message(self, stream_name: str) -> str:
        route_names = [route_config.name for route_config in self._config.streams]
        if any(matches_glob(stream_name, route_name) for route_name in route_names):
            reason = "`when` is false for every route of the stream"
        else:
            suggestion = format_suggestion(stream_name, route_names).rstrip("?")
            reason = f"no `name` matches the stream{suggestion}"
        hint = 'To discard such records, end `streams` with `{name: "*", skip: true}`'
        return f"Stream '{stream_name}': no route in `streams` matches a record: {reason}. {hint}"
