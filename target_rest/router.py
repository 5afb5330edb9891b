"""Selection of the route for each record."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import groupby, repeat
from typing import Any, NamedTuple

from rest_core.errors import TemplateError
from rest_core.helpers.booleans import is_true_flag
from rest_core.helpers.json import Record
from rest_core.helpers.text import contains_substring
from rest_core.http.errors import RequestError
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import compile_template, uses_variable
from target_rest.column_renderer import ColumnRenderer, compile_column_renderer, render_per_record
from target_rest.config import RouteConfig, TargetConfig
from target_rest.globs import GlobIndex
from target_rest.records import DELETED_AT_FIELD, InputStream
from target_rest.routes import Route

_UNHANDLED_DELETE_MESSAGE = (
    f"Unhandled delete: the record has `{DELETED_AT_FIELD}` set, and sending it would write it again. "
    "Add a route for deleted records, "
    f'with `when: "{{{{ record.{DELETED_AT_FIELD} }}}}"` and `method: DELETE` or `skip: true`'
)


class RoutingFailure(NamedTuple):
    """An error that fails a record before any request. The `on_error` setting of `route` applies."""

    route: Route
    error: RequestError


# None means that no route matches the record.
type RoutingResult = Route | RoutingFailure | None

# The template variables `stored` and `lookup` of each record, by the record's `id()`.
type RecordContexts = Mapping[int, TemplateContext]

# Takes an index into the `streams` setting and a stream name.
type RouteFactory = Callable[[int, str], Route]


class _StreamRoutes(NamedTuple):
    """The candidate routes of one stream, their indexes in `streams`, and whether any handles deletes."""

    routes: list[Route]
    indexes_by_route: dict[Route, int]
    handles_deletes: bool


class Router:
    """Assigns each record to the first route whose `name` matches its stream and whose `when` is true.

    Attributes:
        used_indexes_by_stream: For each stream, the indexes in `streams` of the routes that received its records.
    """

    def __init__(self, config: TargetConfig, base_context: TemplateContext, create_route: RouteFactory) -> None:
        self.used_indexes_by_stream: dict[str, set[int]] = {}
        self._base_context = base_context
        self._create_route = create_route
        self._route_index = GlobIndex(route_config.name for route_config in config.streams)
        self._routes_by_stream: dict[str, _StreamRoutes] = {}

    def get_routes(self, stream_name: str) -> list[Route]:
        """Return the routes that can receive a record of the stream."""
        if stream_name not in self._routes_by_stream:
            self._routes_by_stream[stream_name] = self._find_stream_routes(stream_name)
        return self._routes_by_stream[stream_name].routes

    def mark_routes_used(self, stream_name: str) -> None:
        """Count all routes of a stream as used, because some of its records needed no routing."""
        indexes = self._routes_by_stream[stream_name].indexes_by_route.values()
        self.used_indexes_by_stream.setdefault(stream_name, set()).update(indexes)

    def group_by_route(
        self, stream: InputStream, records: list[Record], record_contexts: RecordContexts | None = None
    ) -> Iterator[tuple[RoutingResult, list[Record]]]:
        """Yield groups of consecutive records that have the same routing result."""
        if stream.name not in self._routes_by_stream:
            self._routes_by_stream[stream.name] = self._find_stream_routes(stream.name)
        routes, indexes_by_route, handles_deletes = self._routes_by_stream[stream.name]
        used_indexes = self.used_indexes_by_stream.setdefault(stream.name, set())

        results = self._route_records(routes, records, stream, record_contexts)
        # `map` finds deleted records without a Python call for each record.
        if not handles_deletes and any(map(dict.get, records, repeat(DELETED_AT_FIELD))):
            results = list(map(_reject_if_deleted, results, records))

        start = 0
        for result, group in groupby(results):
            end = start + len(list(group))
            route = result.route if isinstance(result, RoutingFailure) else result
            if route:
                used_indexes.add(indexes_by_route[route])
            yield result, records[start:end]
            start = end

    def _find_stream_routes(self, stream_name: str) -> _StreamRoutes:
        indexes_by_route = {}
        for index in self._route_index.find_matching_indexes(stream_name):
            route = self._create_route(index, stream_name)
            indexes_by_route[route] = index
            if not route.config.when:
                break  # Later routes are unreachable, so they must not count as handling deletes.
        routes = list(indexes_by_route)
        # A substring search, because `record.get(...)`, a loop over `items` or a body key can also name the field.
        user_configs = [route.config.dump_user_config() for route in routes]
        return _StreamRoutes(
            routes, indexes_by_route, handles_deletes=contains_substring(user_configs, DELETED_AT_FIELD)
        )

    def _route_records(
        self, routes: list[Route], records: list[Record], stream: InputStream, record_contexts: RecordContexts | None
    ) -> list[RoutingResult]:
        """Evaluate the first route's `when` for all records at once, and route the rest recursively."""
        if not routes:
            return [None] * len(records)
        route = routes[0]
        if not route.config.when:
            return [route] * len(records)

        try:
            template_context: TemplateContext = {**self._base_context, **stream.template_context}
            if record_contexts and uses_variable(route.config.when, "stored", "lookup"):
                matches = _evaluate_with_contexts(route.config.when, records, template_context, record_contexts)
            else:
                matches = _compile_condition(route.config.when)(records, template_context)
        except TemplateError as error:
            if len(records) == 1:
                return [RoutingFailure(route, RequestError(f"Cannot evaluate `when`: {error}"))]
            # Route the records individually, so that only those that cause the error fail.
            return [self._route_records(routes, [record], stream, record_contexts)[0] for record in records]

        unmatched_records = [record for record, is_match in zip(records, matches, strict=True) if not is_match]
        if not unmatched_records:
            return [route] * len(records)
        unmatched_results = iter(self._route_records(routes[1:], unmatched_records, stream, record_contexts))
        return [route if is_match else next(unmatched_results) for is_match in matches]


class PrimaryKeyResolver:
    """Applies the `primary_keys` setting of the routes."""

    def __init__(self, route_configs: Sequence[RouteConfig]) -> None:
        self._route_configs = [route_config for route_config in route_configs if route_config.primary_keys]
        self._route_index = GlobIndex(route_config.name for route_config in self._route_configs)

    def resolve_keys(self, stream_name: str, key_properties: Sequence[str]) -> Sequence[str]:
        """Return a stream's primary keys. Only a route that has the stream's exact name overrides `key_properties`."""
        for index in self._route_index.find_matching_indexes(stream_name):
            route_config = self._route_configs[index]
            if route_config.name == stream_name or not key_properties:
                return route_config.primary_keys
        return key_properties


@cache
def _compile_condition(condition: str) -> ColumnRenderer:
    template = compile_template(condition)
    if not template.single_reference:
        return partial(render_per_record, template.evaluate_flag)
    render_values = compile_column_renderer(condition)

    def evaluate_condition(records: list[Record], template_context: TemplateContext) -> list[Any]:
        return list(map(is_true_flag, render_values(records, template_context)))

    return evaluate_condition


def _evaluate_with_contexts(
    condition: str, records: list[Record], template_context: TemplateContext, record_contexts: RecordContexts
) -> list[Any]:
    template = compile_template(condition)
    return [
        template.evaluate_flag({**template_context, **record_contexts[id(record)], "record": record})
        for record in records
    ]


def _reject_if_deleted(result: RoutingResult, record: Record) -> RoutingResult:
    if record.get(DELETED_AT_FIELD) and isinstance(result, Route) and result.config.skip is not True:
        return RoutingFailure(result, RequestError(_UNHANDLED_DELETE_MESSAGE))
    return result
