"""The sinks of a plan, which send the requests that only read, and render the others."""

from collections.abc import Sequence
from functools import partial
from typing import Any, override

from requests import PreparedRequest

from rest_core.errors import ConfigError, FormatError, RestError, TemplateError
from rest_core.http.errors import RequestError
from rest_core.http.request import Endpoint, Request
from rest_core.response import Response
from rest_core.templates.context import PlaceholderValue, TemplateContext
from rest_core.templates.template import uses_variable
from target_rest.cli.plan.results import Plan, classify_write
from target_rest.delivery.lookups import RecordLookup
from target_rest.delivery.sinks import TrackingSink
from target_rest.dry_run import build_dry_run_response, format_body, format_url
from target_rest.records import PendingRecord, WriteSuccess
from target_rest.routes import RequestResult, Route
from target_rest.sinks import RestSink
from target_rest.write_request import WriteRequest

_READ_METHODS = ("GET", "HEAD")


class IncompleteStepValues(dict[str, Any]):
    """The variable `before` if a step was not sent. The values of that step and of later ones are placeholders."""

    def __missing__(self, name: str) -> PlaceholderValue:
        return PlaceholderValue(f"before.{name}")

    def __bool__(self) -> bool:
        return True


class _StepNotSentError(Exception):
    """Stops a record's steps. `values` are those of the earlier steps."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values


class PlanSink(RestSink):
    """Sends `before` steps and the GET of `skip_unchanged`, but no write and no `then` step."""

    def __init__(self, plan: Plan, *sink_arguments: Any) -> None:
        super().__init__(*sink_arguments)
        self._plan = plan
        self._writes_by_request_id: dict[int, WriteRequest] = {}

    @override
    def send_request(self, request: Request) -> Response:
        """Send the GET of `skip_unchanged`. Any other request is a write, which gets a synthetic response."""
        if self._original_route and request.endpoint is self._original_route.read_endpoint:
            return super().send_request(request)
        return self._plan_write(request)

    @override
    def send_batch(self, requests: Sequence[Request]) -> Sequence[RequestResult]:
        results: list[RequestResult] = []
        for request in requests:
            try:
                results.append(self._plan_write(request))
            except (TemplateError, FormatError) as error:
                results.append(RequestError(str(error)))
        return results

    @override
    def run_steps(self, route: Route, template_context: TemplateContext) -> Any:
        """Run the steps up to the first that may write, or that refers to a record that does not exist yet."""
        try:
            return route.step_runner.run_with_sender(self._client, template_context, self._send_step).values
        except _StepNotSentError as error:
            return IncompleteStepValues(error.values)

    @override
    def evaluate_flag(self, source: str, template_context: TemplateContext) -> bool:
        """Evaluate a condition. It is false if it depends on a step that was not sent, so that the write counts."""
        if isinstance(template_context.get("before"), IncompleteStepValues) and uses_variable(source, "before"):
            return False
        return super().evaluate_flag(source, template_context)

    @override
    def _build_request(self, write: WriteRequest) -> Request:
        request = super()._build_request(write)
        self._writes_by_request_id[id(request)] = write
        return request

    @override
    def _write_if_changed(self, route: Route, read_endpoint: Endpoint, record: PendingRecord) -> None:
        if _can_send(read_endpoint, record.template_context or {}):
            super()._write_if_changed(route, read_endpoint, record)
        else:
            self._send_write(route, [record])

    @override
    def _write_size_limited_batches(self, route: Route, records: Sequence[PendingRecord], max_bytes: int) -> None:
        if _has_placeholder(route.endpoint, records):
            self._send_write(route, records)  # The size depends on responses.
        else:
            super()._write_size_limited_batches(route, records, max_bytes)

    def _send_step(self, request: Request) -> Response:
        if not _can_send(request.endpoint, request.template_context):
            raise _StepNotSentError(request.template_context["before"])
        self._set_active_requests([request])
        return self._client.send(request)

    def _plan_write(self, request: Request) -> Response:
        """Render `request`, and offer it as a sample. Only an error that a real run would have too is raised."""
        write = self._writes_by_request_id.pop(id(request))
        record_context = self._renderer.build_record_context(self._stream, write.records[0])
        request.endpoint = write.route.protocol.select_endpoint(request.endpoint, record_context)
        try:
            prepared_request = self._render_write(request)
        except RestError as error:
            if isinstance(error, ConfigError) or not _has_placeholder(request.endpoint, write.records):
                raise
            method = request.endpoint.render_method(record_context)
            format_sample = partial(str, f"{method} (not shown, because it requires values from a response)")
        else:
            method = str(prepared_request.method)
            format_sample = partial(self._format_sample, prepared_request, request.endpoint)
        self._plan.routes[write.route].add_sample(classify_write(method, write.records[0]), format_sample)
        return build_dry_run_response(method, url="")

    def _render_write(self, request: Request) -> PreparedRequest:
        """Render `request`. It authenticates only if the placeholders for `auth` may be the cause of an error."""
        try:
            return self._renderer.render_request(request)
        except TemplateError, FormatError:
            return self._renderer.with_credentials(self.get_credentials()).render_request(request)

    def _format_sample(self, request: PreparedRequest, endpoint: Endpoint) -> str:
        base_url = self._client.base_url
        url = format_url(str(request.url), base_url, self._client.config.secrets)
        relative_url = url.removeprefix(base_url.rstrip("/"))
        return f"{request.method} {relative_url} {format_body(request, endpoint.request_config.body_encoding)}"


class TrackingPlanSink(PlanSink, TrackingSink):
    """Also updates the entries in the temporary store, so that later records are routed as in a real run."""

    @override
    def _select_values(self, route: Route, success: WriteSuccess, index: int, *, is_create: bool) -> dict[str, Any]:
        """Keep the values that are already stored. Otherwise, an update would seem to change each child record."""
        placeholders = super()._select_values(route, success, index, is_create=is_create)
        return {**placeholders, **success.records[index].delivery.stored_values}


def _can_send(endpoint: Endpoint, template_context: TemplateContext) -> bool:
    return _is_read_only(endpoint) and not _uses_placeholder(endpoint, template_context)


def _is_read_only(endpoint: Endpoint) -> bool:
    """Return whether the request, and each fallback request of its `on_reply` rules, is always a GET or a HEAD."""
    if (endpoint.request_config.method or "GET").upper() not in _READ_METHODS:
        return False
    return all(_is_read_only(rule.fallback_endpoint) for rule in endpoint.rules if rule.fallback_endpoint)


def _has_placeholder(endpoint: Endpoint, records: Sequence[PendingRecord]) -> bool:
    return any(_uses_placeholder(endpoint, record.template_context or {}) for record in records)


def _uses_placeholder(endpoint: Endpoint, template_context: TemplateContext) -> bool:
    """Return whether a template of `endpoint` uses a variable that lacks the values of a request that was not sent."""
    variable_names = []
    if isinstance(template_context.get("before"), IncompleteStepValues):
        variable_names.append("before")
    if any(isinstance(value, PlaceholderValue) for value in template_context.get("stored", {}).values()):
        variable_names.append("stored")
    lookup = template_context.get("lookup")
    if isinstance(lookup, RecordLookup) and lookup.has_placeholder_values:
        variable_names.append("lookup")
    return bool(variable_names) and uses_variable(endpoint.request_config.dump_user_config(), *variable_names)
