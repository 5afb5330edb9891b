"""Runs the write flow of each record, with either separate requests or one `$batch` for each step."""

from collections.abc import Callable, Sequence
from typing import Any, override

from rest_core.errors import FormatError, TemplateError
from rest_core.http.client import HttpClient
from rest_core.http.errors import RequestError, clear_traceback
from rest_core.http.request import Endpoint, Request
from rest_core.odata.encoding import has_numeric_string
from rest_core.odata.envelope import get_control_info
from rest_core.odata.model import StructuredType
from rest_core.response import Response
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import RenderFunction
from target_rest.odata.batch import ODataBatchSender
from target_rest.odata.comparison import parse_current_entity
from target_rest.odata.csrf import CsrfSession
from target_rest.odata.writer import EntityWriter, WriteFlow
from target_rest.routes import RequestResult, WriteProtocol

type _SendFunction = Callable[[list[Request]], Sequence[RequestResult]]


class CsrfWriteProtocol(WriteProtocol):
    """Adds only the CSRF token. It serves routes that define their own request, such as a call of an OData action."""

    def __init__(self, csrf_session: CsrfSession) -> None:
        self._csrf_session = csrf_session

    @override
    def send_request(self, client: HttpClient, request: Request) -> Response:
        return self._csrf_session.send_request(request)


class ODataWriteProtocol(CsrfWriteProtocol):
    """Writes records as the entities of one entity set or singleton.

    Args:
        csrf_session: Sends the requests that are not batched.
        endpoint: The route's main endpoint. Requests to any other, such as a `before` step, are sent unchanged.
        entity_type: The type of the entities.
        render_key: Returns a record's key values by property path.
        writer: Decides which requests each record needs.
        batch_sender: Sends `$batch` requests; None if the route has no `batch` setting.
    """

    def __init__(
        self,
        csrf_session: CsrfSession,
        endpoint: Endpoint,
        entity_type: StructuredType,
        render_key: RenderFunction,
        writer: EntityWriter,
        batch_sender: ODataBatchSender | None,
    ) -> None:
        super().__init__(csrf_session)
        self.batch_config = batch_sender.batch_config if batch_sender else None
        self._endpoint = endpoint
        self._entity_type = entity_type
        self._render_key = render_key
        self._writer = writer
        self._batch_sender = batch_sender

    @override
    def send_request(self, client: HttpClient, request: Request) -> Response:
        if request.endpoint is not self._endpoint:
            return super().send_request(client, request)
        (result,) = _run_flows([self._write_record(client, request)], self._send_separately)
        if isinstance(result, RequestError):
            raise result
        return result

    @override
    def send_batch(self, client: HttpClient, requests: Sequence[Request]) -> Sequence[RequestResult]:
        assert self._batch_sender
        flows = [self._write_record(client, request) for request in requests]
        return _run_flows(flows, self._batch_sender.send_batch)

    @override
    def select_endpoint(self, endpoint: Endpoint, template_context: TemplateContext) -> Endpoint:
        if self._writer.action == "upsert" and None in self._render_key(template_context).values():
            return self._writer.insert_endpoint
        return endpoint

    @override
    def parse_current_resource(self, response: Response) -> Any:
        return parse_current_entity(response, self._entity_type)

    def _send_separately(self, requests: list[Request]) -> list[RequestResult]:
        results: list[RequestResult] = []
        for request in requests:
            try:
                results.append(self._csrf_session.send_request(request))
            except RequestError as error:
                results.append(clear_traceback(error))
        return results

    def _write_record(self, client: HttpClient, request: Request) -> WriteFlow:
        # The request is built first, so that an invalid record fails without causing any request.
        try:
            credentials = client.authenticator.get_credentials()
            key_values = self._render_key(
                {**client.request_builder.base_context, "auth": credentials, **request.template_context}
            )
            has_key = None not in key_values.values()
            if self._writer.action == "upsert" and not has_key:
                request.endpoint = self._writer.insert_endpoint
            built_request = client.request_builder.build_request(request, credentials)
        except (TemplateError, FormatError) as error:
            return RequestError(str(error))

        template_context = built_request.template_context
        if has_numeric_string(template_context["items"]):
            request.headers = {**request.headers, "Content-Type": "application/json;IEEE754Compatible=true"}
        etag: Any = built_request.prepared_request.headers.get("If-Match")
        if not etag:
            etag = get_control_info(template_context["record"], "etag")
        return (yield from self._writer.write_entity(request, etag=etag, has_key=has_key))


def _run_flows(flows: list[WriteFlow], send_requests: _SendFunction) -> list[RequestResult]:
    """Run `flows` to completion and return their results. Each step sends the next request of every active flow."""
    final_results: dict[int, RequestResult] = {}
    # By flow index, the value to resume each active flow with. None starts a generator.
    step_results: dict[int, Any] = dict.fromkeys(range(len(flows)))
    while True:
        requests = {}
        for index, result in step_results.items():
            try:
                requests[index] = flows[index].send(result)
            except StopIteration as stop:
                final_results[index] = stop.value
        if not requests:
            return [final_results[index] for index in range(len(flows))]
        results = send_requests(list(requests.values()))
        step_results = dict(zip(requests, results, strict=True))
