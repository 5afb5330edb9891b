"""A pipeline that counts what each route would do, and changes nothing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import override

from rest_core.errors import RestError
from rest_core.helpers.json import Record, dumps
from rest_core.http.client import HttpClient
from rest_core.sync_store.store import SyncStore
from target_rest.cli.plan.results import MAX_SAMPLE_COUNT, Plan, PlannedAction, RoutePlan, classify_write
from target_rest.cli.plan.sinks import IncompleteStepValues, PlanSink, TrackingPlanSink
from target_rest.config import TargetConfig
from target_rest.delivery.pipeline import StoreStages
from target_rest.dispatcher import Dispatcher
from target_rest.pipeline import Pipeline
from target_rest.records import InputStream, WriteFailure, WriteResult, WriteStatus, WriteSuccess
from target_rest.reporting import RunReporter
from target_rest.request_renderer import RequestRenderer
from target_rest.router import RouteFactory
from target_rest.routes import Route
from target_rest.target import RestTarget
from target_rest.write_task import WriteTask


class PlanPipeline(Pipeline):
    """Simulates one run against `store`, which is a temporary copy of `sync_store`.

    Attributes:
        plan: The result so far.
    """

    def __init__(
        self, target: RestTarget, store: SyncStore | None, *, resend_unknown: bool, counts_as_run: bool
    ) -> None:
        self.plan = Plan()
        self._store = store
        config = target.validated_config
        super().__init__(
            config, target.client, target.mapper, resend_unknown, counts_as_run=counts_as_run, owns_client=False
        )

    @override
    def _create_reporter(self, client: HttpClient) -> RunReporter:
        return PlanReporter(self._config, client, self.plan)

    @override
    def _create_dispatcher(self, client: HttpClient, renderer: RequestRenderer) -> Dispatcher:
        worker_count = 1
        if any(route_config.before or route_config.skip_unchanged for route_config in self._config.streams):
            worker_count = client.concurrency.max_limit
        return Dispatcher(self.reporter, partial(PlanSink, self.plan, client, renderer), worker_count)

    @override
    def _create_route_factory(self, client: HttpClient) -> RouteFactory:
        create_route = super()._create_route_factory(client)

        def create_planned_route(index: int, stream_name: str) -> Route:
            route = create_route(index, stream_name)
            self.plan.routes[route] = RoutePlan(stream_name, index, self._config.streams[index])
            return route

        return create_planned_route

    @override
    def _get_store_stages_factory(self) -> Callable[..., StoreStages]:
        return partial(StoreStages, store=self._store, create_sink=partial(TrackingPlanSink, self.plan))


class PlanReporter(RunReporter):
    """Adds each result to `plan`. A rejected record never stops the plan, so that the counts cover all records."""

    def __init__(self, config: TargetConfig, client: HttpClient, plan: Plan) -> None:
        super().__init__(config, client)
        self._plan = plan
        plan.stream_counters = self.stream_counters

    @override
    def record_result(self, task: WriteTask, result: WriteResult) -> None:
        if stop_error := super().record_result(task, result):
            self._note_stop_error(stop_error)
        route_plan = self._plan.routes[task.route]
        if isinstance(result, WriteFailure):
            route_plan.counts[PlannedAction.REJECT] += len(result.records)
            format_sample = partial(_format_rejection, task.stream, result)
            route_plan.add_sample(PlannedAction.REJECT, format_sample)
        elif result.status is WriteStatus.SKIPPED:
            _add_skipped_records(route_plan, task.stream, [record.data for record in result.records])
        elif result.status is not WriteStatus.UNCHANGED:
            _add_writes(route_plan, result)

    @override
    def record_skipped(self, stream: InputStream, route: Route, records: Sequence[Record]) -> None:
        super().record_skipped(stream, route, records)
        _add_skipped_records(self._plan.routes[route], stream, records)

    @override
    def raise_if_failed_at_end(self) -> None:
        try:
            super().raise_if_failed_at_end()
        except RestError as error:
            self._note_stop_error(error)

    def _note_stop_error(self, error: RestError) -> None:
        if self._plan.stop_reason is None:
            self._plan.stop_reason = str(error)


def _add_writes(route_plan: RoutePlan, success: WriteSuccess) -> None:
    route_plan.counts_by_method[str(success.method)] += len(success.records)
    for record in success.records:
        route_plan.counts[classify_write(success.method, record)] += 1
        if isinstance((record.template_context or {}).get("before"), IncompleteStepValues):
            route_plan.estimated_count += 1


def _add_skipped_records(route_plan: RoutePlan, stream: InputStream, records: Sequence[Record]) -> None:
    route_plan.counts[PlannedAction.SKIP] += len(records)
    for record in records[:MAX_SAMPLE_COUNT]:
        route_plan.add_sample(PlannedAction.SKIP, partial(_format_key, stream, record))


def _format_rejection(stream: InputStream, failure: WriteFailure) -> str:
    return f"{_format_key(stream, failure.records[0].data)}: {failure.error}"


def _format_key(stream: InputStream, record: Record) -> str:
    if not stream.primary_keys:
        return "a record without primary keys"
    return dumps({name: record.get(name) for name in stream.primary_keys}).decode()
