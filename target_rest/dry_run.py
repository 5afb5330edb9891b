"""The sink of `--dry-run`, which prints each request to standard error instead of sending it."""

import sys
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any, override

from requests import PreparedRequest

from rest_core.errors import ConfigError, EmptyTemplateValueError, FormatError, RestError, TemplateError
from rest_core.formats.body import SpooledBody
from rest_core.helpers.masking import MASK, contains_secret, format_masked_headers, mask_text
from rest_core.helpers.text import iter_strings
from rest_core.helpers.urls import split_url
from rest_core.http.errors import RequestError
from rest_core.http.request import Endpoint, Request
from rest_core.http.steps import StepRunner
from rest_core.response import Response
from rest_core.templates.context import PlaceholderValue, TemplateContext
from rest_core.templates.template import uses_variable
from target_rest.records import PendingRecord
from target_rest.result_handler import DRY_RUN_ACTION, NextActions
from target_rest.routes import RequestResult, Route
from target_rest.sinks import RestSink
from target_rest.write_request import WriteRequest
lazy from target_rest.then_steps import build_step_context

# The template variables whose values come from responses, and are placeholders in a dry run.
_PLACEHOLDER_VARIABLES = ("before", "auth", "response", "then")


class DryRunSink(RestSink):
    """A sink that prints each request. It reports only the errors that a real run would have too."""

    @override
    def send_request(self, request: Request) -> Response:
        """Print `request`, and return a synthetic 204 response."""
        request_config = request.endpoint.request_config
        try:
            prepared_request = self._renderer.render_request(request)
        except RestError as error:
            if not self._may_be_caused_by_placeholder(error, request.endpoint):
                raise
            method = request_config.method or ""
            url = request_config.path or ""
            output = mask_text(f"{method} {url}\n(Not shown, because it requires values from a response: {error})")
        else:
            method = str(prepared_request.method)
            url = str(prepared_request.url)
            output = self._format_request(prepared_request, request_config.body_encoding)
        sys.stderr.write(f"{output.lstrip()}\n\n")
        return build_dry_run_response(method, url)

    @override
    def send_batch(self, requests: Sequence[Request]) -> Sequence[RequestResult]:
        """Print each request. The result of a request that cannot be rendered is an error."""
        results: list[RequestResult] = []
        for request in requests:
            try:
                results.append(self.send_request(request))
            except (TemplateError, FormatError) as error:
                results.append(RequestError(str(error)))
        return results

    @override
    def run_steps(self, route: Route, template_context: TemplateContext) -> Any:
        """Print the request of each step that would run, and return a placeholder for the steps' values."""
        placeholder = PlaceholderValue("before")
        self._print_steps(route.step_runner, {**template_context, "before": placeholder})
        return placeholder

    @override
    def get_credentials(self) -> None:
        """Return None, because a dry run does not authenticate."""

    @override
    def evaluate_flag(self, source: str, template_context: TemplateContext) -> bool:
        """Evaluate a condition. It is false if it requires a response, so that the record's write is shown."""
        if uses_variable(source, *_PLACEHOLDER_VARIABLES):
            return False
        return super().evaluate_flag(source, template_context)

    @override
    def _handle_response(self, write: WriteRequest, response: Response) -> NextActions:
        if write.route.then_runner:
            step_context = build_step_context(write, response)
            step_context["response"] = PlaceholderValue("response")
            step_context["then"] = PlaceholderValue("then")
            try:
                self._print_steps(write.route.then_runner, step_context)
            except (TemplateError, FormatError) as error:
                raise RequestError(f"A `then` step failed: {error}", outcome="unknown") from None
        return super()._handle_response(write, response)

    @override
    def _write_if_changed(self, route: Route, read_endpoint: Endpoint, record: PendingRecord) -> None:
        try:
            self._fetch_current_resource(read_endpoint, WriteRequest(route, self._stream, [record]))
        except RestError as error:
            self._handle_preparation_error(record, error, is_idempotent=True)
        else:
            self._send_write(route, [record])

    @override
    def _write_size_limited_batches(self, route: Route, records: Sequence[PendingRecord], max_bytes: int) -> None:
        if uses_variable([route.config.body, route.batch_config and route.batch_config.body], "before"):
            self._send_write(route, records)  # The size depends on responses.
        else:
            super()._write_size_limited_batches(route, records, max_bytes)

    def _print_steps(self, step_runner: StepRunner, step_context: TemplateContext) -> None:
        for step, endpoint in step_runner.iter_request_steps():
            may_run = step.when is None or uses_variable(step.when, *_PLACEHOLDER_VARIABLES)
            if may_run or self.evaluate_flag(str(step.when), step_context):
                self.send_request(Request(endpoint, step_context))

    def _may_be_caused_by_placeholder(self, error: RestError, endpoint: Endpoint) -> bool:
        if isinstance(error, ConfigError):
            return False
        has_path_placeholder = uses_variable(endpoint.request_config.path, "before", "response", "then")
        if isinstance(error, EmptyTemplateValueError) and not has_path_placeholder:
            return False
        config = self._client.config
        templates: list[Any] = [
            endpoint.request_config.dump_user_config(),
            config.base_url,
            config.params,
            config.headers,
        ]
        if self._original_route:
            templates.append(self._original_route.config.method)  # The GET of `skip_unchanged` renders it too.
        return uses_variable(templates, *_PLACEHOLDER_VARIABLES)

    def _format_request(self, request: PreparedRequest, body_encoding: str) -> str:
        """Format a request for display, with secrets masked."""
        headers: Any = request.headers
        secrets = self._client.config.secrets
        lines = [f"{request.method} {format_url(str(request.url), self._client.base_url, secrets)}"]
        lines += format_masked_headers(headers)
        if request.body:
            lines += ["", format_body(request, body_encoding)]
        return "\n".join(lines)


def build_dry_run_response(method: str, url: str) -> Response:
    """Return the synthetic response to a write that was not sent."""
    response = Response(method, url, HTTPStatus.NO_CONTENT, {}, SpooledBody())
    response.rule_action = DRY_RUN_ACTION
    return response


def format_body(request: PreparedRequest, body_encoding: str) -> str:
    """Return the body of `request` as text, with secrets masked."""
    if not request.body:
        return ""
    if isinstance(request.body, bytes):
        return mask_text(request.body.decode(body_encoding, errors="backslashreplace"))
    return "(streamed from a file)"


def format_url(url: str, base_url: str, secrets: Mapping[str, Any]) -> str:
    """Mask the secrets in `url`, but show the origin of `base_url`, unless it contains one of `secrets`.

    Every value from `env` is masked, which would hide the host that a real run writes to. The rest of such a
    `base_url` stays masked, because the path of a webhook is its credential.
    """
    base_url, _, base_query = base_url.partition("?")
    base_url = base_url.rstrip("/")
    has_declared_secret = any(secret and secret in base_url for secret in iter_strings(list(secrets.values())))
    if not base_url or not url.startswith(base_url) or has_declared_secret or not contains_secret(url):
        return mask_text(url)
    origin, base_path = split_url(base_url)
    base_path = base_path.rstrip("/")
    if base_path and base_path not in mask_text(url).removeprefix(f"{origin.scheme}://"):
        base_path = f"/{MASK}"
    remainder = url.removeprefix(base_url)
    if base_query:
        remainder = remainder.replace(base_query, MASK)
    return f"{origin}{base_path}{mask_text(remainder)}"
