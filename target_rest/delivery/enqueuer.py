"""The enqueuer of a run with a store, which schedules only the records that have changed.

A record's route and content depend on the entry of its key and on those of its parents. It is therefore compared and
routed only when no earlier write of those keys is incomplete, and is held until then.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum, auto
from functools import partial
from itertools import groupby, islice
from typing import override

from rest_core.helpers.json import Record
from rest_core.http.errors import RequestError
from rest_core.templates.context import TemplateContext
from target_rest.config import TargetConfig
from target_rest.deferral import RecordDeferrer
from target_rest.delivery.classifier import Action, StreamClassifier, is_grouped_by_fields
from target_rest.delivery.delays import Delay, DelayedRecords
from target_rest.delivery.entries import CONFIRMED, Delivery
from target_rest.delivery.keys import NULL_KEY, build_keys
from target_rest.delivery.lookups import PlaceholderLookup
from target_rest.delivery.relations import list_parent_patterns
from target_rest.delivery.resends import ResendBatch
from target_rest.delivery.session import StoreSession
from target_rest.delivery.traits import is_delete
from target_rest.delivery.waiting import Segment
from target_rest.dispatcher import Dispatcher
from target_rest.enqueuer import RecordEnqueuer
from target_rest.reader import InputError
from target_rest.records import InputStream, PendingRecord
from target_rest.reporting import RunReporter
from target_rest.router import RouteFactory, RoutingFailure
from target_rest.routes import Route


class _Phase(IntEnum):
    READING = auto()
    INPUT_ENDED = auto()
    FINAL = auto()  # No missing parent can arrive.


class TrackingEnqueuer(RecordEnqueuer):
    """Compares records with the store, and schedules each changed one with its `Delivery`."""

    def __init__(
        self,
        config: TargetConfig,
        base_context: TemplateContext,
        dispatcher: Dispatcher,
        reporter: RunReporter,
        create_route: RouteFactory,
        session: StoreSession,
    ) -> None:
        super().__init__(config, base_context, dispatcher.scheduler, reporter, create_route)
        self._dispatcher = dispatcher
        self._session = session
        self._delayed = DelayedRecords(session.streams)
        self._classifiers: dict[str, StreamClassifier] = {}
        self._registered_streams: dict[str, InputStream] = {}
        self._phase = _Phase.READING

    @property
    @override
    def has_deferred_records(self) -> bool:
        return self._delayed.has_records or super().has_deferred_records

    @override
    def enqueue_records(
        self, stream: InputStream, records: list[Record], record_bytes: float, error: RequestError | None = None
    ) -> None:
        if not self._session.is_tracked(stream):
            if any(route_config.after for route_config in self._session.list_route_configs(stream.name)):
                self.flush_backlog()
            super().enqueue_records(stream, records, record_bytes, error)
            return
        self._session.observe_records(stream)
        self.enqueue_segment(Segment(stream, records, record_bytes, error))
        self._session.stage_versions_if_due()

    def enqueue_segment(self, segment: Segment) -> None:
        """Count and schedule records of a tracked stream, without making them part of its snapshot."""
        self._stream_counters[segment.stream.name].read_count += len(segment.records)
        self._admit_records(segment)

    @override
    def flush_backlog(self, *, only_if_due: bool = False) -> None:
        if only_if_due and not self._delayed.backlog.is_due:
            return
        while self._delayed.has_backlog:
            self._dispatcher.wait_for_tasks()
            if follow_ups := self._delayed.take_follow_ups():
                for segment in follow_ups:
                    self._admit_records(segment, may_wait=False)
                continue
            for segment in self._delayed.take_backlog():
                self._admit_segment(segment)
        self._delayed.take_backlog()

    @override
    def enqueue_deferred_records(self, wait_for_capacity: Callable[[], None]) -> None:
        self.flush_backlog()
        self._phase = _Phase.INPUT_ENDED
        super().enqueue_deferred_records(wait_for_capacity)
        self._deferrer = RecordDeferrer(self._base_context, self._stream_counters)  # For `delete_missing`.
        self._enqueue_delayed_records()

    def _enqueue_delayed_records(self) -> None:
        """Schedule or fail every record that still waits, after the input has ended."""
        self.flush_backlog()
        self._retry_waiting_records()
        for batch in self._delayed.resends.release_incomplete():
            self._schedule_resend(batch)
        self._retry_waiting_records()
        self._phase = _Phase.FINAL
        while self._delayed.has_records:
            self._retry_waiting_records()
            for batch in self._delayed.resends.release_incomplete():
                self._schedule_resend(batch)
            self.flush_backlog()

    def close(self) -> None:
        """Delete the temporary file of the records that wait."""
        self._delayed.waiting.close()

    @override
    def _release_records(
        self, stream: InputStream, route: Route, records: list[Record], record_bytes: float, error: RequestError | None
    ) -> None:
        if self._session.is_tracked(stream):
            group_route = route if error and route.key_builder.has_groups else None  # A group fails as a whole.
            self._admit_segment(Segment(stream, records, record_bytes, error, group_route))
            self.flush_backlog(only_if_due=True)
        else:
            super()._release_records(stream, route, records, record_bytes, error)

    @override
    def _release_group(self, stream: InputStream, route: Route, records: list[Record], record_bytes: float) -> None:
        if self._session.is_tracked(stream):
            self._admit_segment(Segment(stream, records, record_bytes, group_route=route))
            self.flush_backlog(only_if_due=True)
        else:
            super()._release_group(stream, route, records, record_bytes)

    def _retry_waiting_records(self) -> None:
        """Admit the waiting records again, for as long as that reduces their number."""
        while record_count := self._delayed.waiting.record_count:
            for segment in self._delayed.take_waiting():
                self._admit_segment(segment)
                self.flush_backlog(only_if_due=True)
                self._dispatcher.wait_for_capacity()
            self.flush_backlog()
            if self._delayed.waiting.record_count >= record_count:
                return

    def _get_classifier(self, stream: InputStream) -> StreamClassifier:
        if stream.name not in self._classifiers:
            tracked = self._session.open_stream(stream.name)
            routes = self._router.get_routes(stream.name)
            classifier = StreamClassifier(self._config, tracked, routes, self._session.sink_context, self._base_context)
            self._classifiers[stream.name] = classifier
            self._delayed.register_parents(stream.name, list_parent_patterns([route.config for route in routes]))
        classifier = self._classifiers[stream.name]
        if self._registered_streams.get(stream.name) is not stream:
            classifier.tracked.register_schema(stream, classifier.hasher)
            self._registered_streams[stream.name] = stream
        return classifier

    def _admit_segment(self, segment: Segment) -> None:
        if segment.group_route:
            self._admit_group(segment, segment.group_route)
        else:
            self._admit_records(segment)

    def _admit_records(self, segment: Segment, *, may_wait: bool = True) -> None:
        """Schedule, count or hold each record of `segment`."""
        stream = segment.stream
        classifier = self._get_classifier(stream)
        keys = build_keys(segment.records, classifier.tracked.key_names)
        delays: dict[int, Delay] = {}
        if may_wait:
            delays = self._delayed.find_key_delays(
                stream.name, keys, is_ordered=classifier.is_ordered_across_keys(stream)
            )
        indexes: Sequence[int] = range(len(keys))
        if delays:
            indexes = [index for index in indexes if index not in delays]

        may_defer = may_wait and self._phase is _Phase.READING
        if may_defer and (classifier.has_groups or self._deferrer.is_deferring(stream)):
            self._defer_records(classifier, segment.select_records(indexes), [keys[index] for index in indexes])
        else:
            if classifier.can_compare_unrouted and not stream.has_replayed_records:
                indexes = self._drop_unchanged(classifier, segment, keys, indexes)
            remaining = segment.select_records(indexes)
            remaining_keys = [keys[index] for index in indexes]
            for position, delay in self._route_records(classifier, remaining, remaining_keys, may_wait=may_wait):
                delays[indexes[position]] = delay
        if delays:
            self._delayed.delay_records(segment, keys, delays)

    def _drop_unchanged(
        self, classifier: StreamClassifier, segment: Segment, keys: list[bytes], indexes: Sequence[int]
    ) -> list[int]:
        """Count the unchanged records at `indexes`, and return the other indexes. It is the path of most records."""
        records = segment.records
        if len(indexes) < len(keys):
            records = segment.select_records(indexes).records
            keys = [keys[index] for index in indexes]
        positions = classifier.tracked.find_changed_indexes(keys, classifier.hasher.compute_fingerprints(records))
        if len(positions) < len(keys):
            self._stream_counters[segment.stream.name].unchanged_count += len(keys) - len(positions)
            self._router.mark_routes_used(segment.stream.name)
        return [indexes[position] for position in positions]

    def _route_records(
        self, classifier: StreamClassifier, segment: Segment, keys: list[bytes], *, may_wait: bool
    ) -> list[tuple[int, Delay]]:
        """Schedule or count the records of `segment`, and return the index and delay of each that must wait."""
        if not keys:
            return []
        stream = segment.stream
        deliveries = classifier.create_deliveries(stream, segment.records, keys, self._session.fetch_values)
        delays = []
        index = 0
        for route, routing_error, group in self._group_by_route(classifier, stream, deliveries):
            if may_wait and self._must_defer(segment, route):
                records = [delivery.record for delivery in group]
                self._deferrer.defer_records(stream, route, records, segment.record_bytes, segment.error)
                index += len(group)
                continue
            ready_deliveries = []
            for delivery in group:
                if may_wait and (delay := self._find_delay(classifier, route, delivery)):
                    delays.append((index, delay))
                else:
                    ready_deliveries.append(delivery)
                index += 1
            classify = partial(
                classifier.classify_record, segment._replace(error=segment.error or routing_error), route
            )
            for action, items in groupby(ready_deliveries, classify):
                self._apply_action(segment, route, list(items), action)
        return delays

    def _must_defer(self, segment: Segment, route: Route) -> bool:
        if route.config.skip is True:
            return False
        if segment.has_missing_keys:
            return is_grouped_by_fields(route) and self._session.traits[route].handles_deletes
        return self._phase is _Phase.READING and self._deferrer.must_defer(segment.stream, route)

    def _group_by_route(
        self, classifier: StreamClassifier, stream: InputStream, deliveries: list[Delivery]
    ) -> Iterator[tuple[Route, RequestError | None, list[Delivery]]]:
        """Yield consecutive records that have the same route and routing error, with the variables that it needs."""
        contexts = None
        if classifier.uses_store_variables:
            contexts = {id(delivery.record.data): delivery.build_template_context() for delivery in deliveries}
        remaining = iter(deliveries)
        for result, records in self._router.group_by_route(stream, [item.record.data for item in deliveries], contexts):
            if result is None:
                raise InputError(self._format_no_route_message(stream.name))
            route, error = result if isinstance(result, RoutingFailure) else (result, None)
            group = list(islice(remaining, len(records)))
            if classifier.needs_store_variables(route):
                for delivery in group:
                    delivery.record.template_context = delivery.build_template_context()
            yield route, error, group

    def _find_delay(self, classifier: StreamClassifier, route: Route, delivery: Delivery) -> Delay | None:
        if delivery.entry.key == NULL_KEY:
            return None
        if delivery.lookup and self._delayed.has_incomplete_parent(delivery.lookup.list_parents()):
            return Delay.SCHEDULED_WRITES
        stream_name = classifier.tracked.name
        delay = self._delayed.find_stream_delay(stream_name, route.config.after)
        if delay is None and is_delete(route, delivery):
            delay = self._delayed.find_delete_delay(stream_name, has_stored_values=bool(delivery.stored_values))
        if delay is None and self._phase is not _Phase.FINAL and classifier.find_missing_parent(route, delivery):
            return Delay.END_OF_INPUT
        if delay is None and not classifier.resource_guard.try_admit(route, delivery):
            return Delay.SCHEDULED_WRITES
        return delay

    def _apply_action(
        self, segment: Segment, route: Route, deliveries: list[Delivery], action: Action | RequestError
    ) -> None:
        stream = segment.stream
        if action is Action.SEND:
            self._schedule_records(segment, route, deliveries)
        elif action is Action.UNCHANGED:
            self._record_unchanged(stream, deliveries)
        elif action is Action.SKIP:
            self._reporter.record_skipped(stream, route, [item.record.data for item in deliveries])
        else:
            self._add_failed_records(stream, route, [item.record for item in deliveries], segment.record_bytes, action)

    def _record_unchanged(self, stream: InputStream, deliveries: Sequence[Delivery]) -> None:
        self._stream_counters[stream.name].unchanged_count += len(deliveries)
        for delivery in deliveries:
            entry = delivery.entry
            if entry.status != CONFIRMED or stream.has_replayed_records:
                self._reporter.supersede_failures(stream, delivery.record)
            if entry.status != CONFIRMED or entry.fingerprint != delivery.fingerprint:
                delivery.confirm_write()

    def _schedule_records(self, segment: Segment, route: Route, deliveries: Sequence[Delivery]) -> None:
        ordinary_deliveries = []
        for delivery in deliveries:
            if not self._delayed.resends.is_member(route, delivery):
                ordinary_deliveries.append(delivery)
            elif batch := self._delayed.resends.add_member(segment.stream, route, delivery, segment.record_bytes):
                self._schedule_resend(batch)
        if ordinary_deliveries:
            records = self._mark_scheduled(segment.stream, ordinary_deliveries, segment.record_bytes)
            self._add_records(segment.stream, route, records, segment.record_bytes)

    def _schedule_resend(self, batch: ResendBatch) -> None:
        records = self._mark_scheduled(batch.stream, batch.deliveries, batch.record_bytes)
        self._scheduler.add_closed_batch(batch.stream, batch.route, records, batch.record_bytes, None)

    def _mark_scheduled(
        self, stream: InputStream, deliveries: Sequence[Delivery], record_bytes: float, *, is_group: bool = False
    ) -> list[PendingRecord]:
        """Mark the keys of `deliveries` as busy until their tasks complete, and return their records."""
        busy_keys = self._session.streams[stream.name].busy_keys
        for delivery in deliveries:
            delivery.record.delivery = delivery
            busy_keys.add(delivery.entry.key)
            if delivery.earlier_intent and not is_group:
                self._delayed.add_follow_up(delivery, Segment(stream, [delivery.record.data], record_bytes))
        return [delivery.record for delivery in deliveries]

    def _defer_records(self, classifier: StreamClassifier, segment: Segment, keys: list[bytes]) -> None:
        """Defer all records of `segment` to the end of the input. Only those in a group keep their route."""
        stream = segment.stream
        deliveries = classifier.tracked.create_deliveries(stream, segment.records, keys, [b""] * len(keys))
        for delivery in deliveries:
            delivery.lookup = PlaceholderLookup({})
        for route, routing_error, group in self._group_by_route(classifier, stream, deliveries):
            error = segment.error or (routing_error if route.key_builder.has_groups else None)
            self._deferrer.defer_records(stream, route, [item.record for item in group], segment.record_bytes, error)

    def _drop_unaddressable_deletes(
        self, classifier: StreamClassifier, segment: Segment, route: Route, deliveries: list[Delivery]
    ) -> list[Delivery]:
        """Skip or fail the deleted records that lack their stored values, and return the rest of the group."""
        remaining_deliveries = []
        for delivery in deliveries:
            action = classifier.classify_delete(route, delivery)
            if action is Action.SEND:
                remaining_deliveries.append(delivery)
            else:
                self._apply_action(segment, route, [delivery], action)
        return remaining_deliveries

    def _admit_group(self, segment: Segment, route: Route) -> None:
        """Send all records of a group if any has changed, or if one has joined or left it."""
        stream = segment.stream
        classifier = self._get_classifier(stream)
        keys = build_keys(segment.records, classifier.tracked.key_names)
        # Only the last version of each key is sent.
        records_by_key = dict(zip(keys, segment.records, strict=True))
        if NULL_KEY not in records_by_key:
            self._stream_counters[stream.name].skipped_count += len(keys) - len(records_by_key)
            keys = list(records_by_key)
            segment = segment._replace(records=list(records_by_key.values()))

        deliveries = classifier.create_deliveries(stream, segment.records, keys, self._session.fetch_values)
        delays = set(self._delayed.find_key_delays(stream.name, keys, is_ordered=False).values())
        delays.update(filter(None, (self._find_delay(classifier, route, delivery) for delivery in deliveries)))
        if delays:
            delay = Delay.SCHEDULED_WRITES if Delay.SCHEDULED_WRITES in delays else Delay.END_OF_INPUT
            self._delayed.delay_records(segment, keys, dict.fromkeys(range(len(keys)), delay))
            return

        if is_grouped_by_fields(route) and not segment.error:
            deliveries = self._drop_unaddressable_deletes(classifier, segment, route, deliveries)
            if not deliveries:
                return
        errors = filter(None, [classifier.find_record_error(stream, route, delivery) for delivery in deliveries])
        error = segment.error
        if not error and (cause := next(errors, None)):
            error = RequestError(f"Not sent, because a record of the same request failed: {cause}")
        if error:
            self._add_failed_records(stream, route, [item.record for item in deliveries], segment.record_bytes, error)
            return
        writes = classifier.select_group_writes(stream, route, deliveries)
        self._record_unchanged(stream, list(set(deliveries).difference(writes)))
        if error := next(filter(None, (classifier.find_duplicate_error(stream, route, item) for item in writes)), None):
            self._apply_action(segment, route, writes, error)
            return
        for delivery in writes:
            delivery.record.template_context = delivery.build_template_context()
        if records := self._mark_scheduled(stream, writes, segment.record_bytes, is_group=True):
            self._add_group(stream, route, records, segment.record_bytes)
