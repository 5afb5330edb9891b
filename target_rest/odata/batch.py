"""Sends several requests in one `$batch`, and applies rules and retries to each as if it were sent separately."""

from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from requests import PreparedRequest

from rest_core.config.connection import ConnectionConfig
from rest_core.config.request import RequestConfig
from rest_core.errors import FormatError, RequestCancelledError
from rest_core.helpers.urls import split_url
from rest_core.http.builder import BuiltRequest
from rest_core.http.client import HttpClient
from rest_core.http.cookies import select_session_context
from rest_core.http.errors import RequestError, clear_traceback
from rest_core.http.request import Endpoint, Request
from rest_core.http.retry import RetryState, get_retry_after
from rest_core.http.retry_policy import RetryAction, RetryDecision, apply_rule, classify_response
from rest_core.odata.model import ServiceMetadata
from rest_core.odata.service import build_null_query_options, build_protocol_headers
from rest_core.response import Response
from rest_core.templates.context import TemplateContext
from rest_core.templates.filters import generate_uuid
from target_rest.config import RouteConfig
from target_rest.odata.csrf import CsrfSession
from target_rest.odata.multipart import CREDENTIAL_HEADERS, decode_batch, encode_batch
from target_rest.routes import RequestResult

# The route's settings that apply to the `$batch` request itself.
_BATCH_REQUEST_SETTINGS = ("body_compression", "delay", "first_delay", "timeout", "retries", "rate_limit")
_CONDITIONAL_HEADERS = ("if-match", "if-none-match")


class _BatchTooLargeError(RequestError):
    """The encoded batch exceeds `batch.max_bytes`, and was not sent."""


@dataclass(eq=False)
class _BatchPart:
    """One request in a batch. Its `result` is None while it needs another attempt."""

    request: Request
    retry_state: RetryState
    result: RequestResult | None = None


class ODataBatchSender:
    """Sends the `$batch` requests of one route, with the route's delays, timeout, retries and rate limit."""

    def __init__(
        self,
        client: HttpClient,
        metadata: ServiceMetadata,
        csrf_session: CsrfSession,
        route_config: RouteConfig,
        stream_name: str,
    ) -> None:
        assert route_config.batch
        self.batch_config = route_config.batch
        self._client = client
        self._csrf_session = csrf_session
        self._version = metadata.version
        _, self._root_path = split_url(metadata.root_url)

        request_config = RequestConfig.model_construct(
            path="$batch",
            body_format="binary",
            headers=_build_batch_headers(client.config, metadata, route_config),
            params=build_null_query_options(client.config),
            **{name: getattr(route_config, name) for name in _BATCH_REQUEST_SETTINGS},
        )
        self._endpoints_by_idempotency = {
            is_idempotent: Endpoint(
                client.config,
                request_config,
                stream_name,
                default_method="POST",
                idempotent=is_idempotent,
                rate_limit_key=route_config.name,
            )
            for is_idempotent in (True, False)
        }

    def send_batch(self, requests: Sequence[Request]) -> list[RequestResult]:
        """Send `requests` in as many batches as their retries need, and return the result of each, in order.

        Raises:
            RequestCancelledError: If a request is cancelled before it has a result.
        """
        parts = [_BatchPart(request, RetryState(request.endpoint.retry_config)) for request in requests]
        while pending_parts := [part for part in parts if part.result is None]:
            if delay_seconds := self._attempt_parts(pending_parts):
                self._client.sleep_before_retry(parts[0].request.endpoint.name, delay_seconds, is_rate_limited=False)
        return [part.result for part in parts if part.result]

    def _attempt_parts(self, parts: list[_BatchPart]) -> float:
        """Send `parts` once and set each final result. Return the seconds to wait before the next attempt."""
        if any(part.request.is_cancelled for part in parts):
            raise RequestCancelledError
        credentials = self._client.authenticator.get_credentials()
        built_requests = [self._client.request_builder.build_request(part.request, credentials) for part in parts]
        try:
            responses = self._send_multipart(parts, [built.prepared_request for built in built_requests])
        except RequestError as error:
            return self._handle_batch_error(parts, error)
        # A service that stops at a failure returns fewer responses. The unprocessed parts stay pending.
        return max(map(self._handle_part_response, parts, built_requests, responses))

    def _handle_part_response(self, part: _BatchPart, built_request: BuiltRequest, response: Response) -> float:
        """Set the result of `part` and return 0, or return the seconds to wait before it is retried."""
        endpoint = part.request.endpoint
        try:
            decision = _classify_part_response(endpoint, response, built_request.template_context)
            if decision.wait_seconds:
                self._client.pause_requests(endpoint.name, decision.wait_seconds)
            if decision.action is RetryAction.RETRY and decision.error:
                retry_after = max(get_retry_after(response) or 0, decision.wait_seconds)
                return part.retry_state.compute_delay(decision.error, retry_after, 0)
            part.result = decision.error or response
        except RequestError as error:
            part.result = clear_traceback(error)
        return 0

    def _handle_batch_error(self, parts: list[_BatchPart], error: RequestError) -> float:
        """Bisect a batch that is too large. For any other error, fail every part."""
        is_too_large = isinstance(error, _BatchTooLargeError) or error.status_code == HTTPStatus.CONTENT_TOO_LARGE
        if is_too_large and len(parts) > 1:
            middle = len(parts) // 2
            return max(self._attempt_parts(parts[:middle]), self._attempt_parts(parts[middle:]))

        for part in parts:
            # The copy has no response, so that the status of the batch is not mistaken for that of the record.
            part.result = RequestError(str(error), outcome=error.outcome, is_fatal=error.is_fatal)
        return 0

    def _send_multipart(self, parts: list[_BatchPart], prepared_requests: list[PreparedRequest]) -> list[Response]:
        boundary = "batch_" + generate_uuid().replace("-", "")
        body = encode_batch(prepared_requests, self._root_path, boundary, use_change_sets=self._version < 4)
        if self.batch_config.max_bytes and len(body) > self.batch_config.max_bytes:
            # This reaches the user only after bisection, when the batch has one record.
            raise _BatchTooLargeError(
                f"record too large: its request body is {len(body):,} bytes, which exceeds `batch.max_bytes`"
            )

        is_idempotent = all(
            part.request.endpoint.is_idempotent(str(prepared_request.method))
            for part, prepared_request in zip(parts, prepared_requests, strict=True)
        )
        headers = {"Content-Type": f"multipart/mixed; boundary={boundary}"}
        session_context = select_session_context(parts[0].request.template_context)
        batch_request = Request(
            self._endpoints_by_idempotency[is_idempotent], session_context, headers=headers, body=body
        )
        batch_request.before_send = parts[0].request.before_send
        response = self._csrf_session.send_request(batch_request)
        try:
            return decode_batch(response, prepared_requests)
        except FormatError as error:
            raise RequestError(f"{response}, but {error}", response, outcome="unknown") from error


def get_credential_headers(route_config: RouteConfig) -> dict[str, Any]:
    """Return the route's headers that are sent with the `$batch` request rather than with its parts."""
    return {name: value for name, value in route_config.headers.items() if name.lower() in CREDENTIAL_HEADERS}


def _classify_part_response(endpoint: Endpoint, response: Response, template_context: TemplateContext) -> RetryDecision:
    is_idempotent = endpoint.is_idempotent(response.method)
    if rule := endpoint.find_matching_rule(response, template_context):
        max_wait_seconds = endpoint.retry_config.max_wait
        return apply_rule(rule.config, response, template_context, max_wait_seconds, is_idempotent=is_idempotent)
    return classify_response(response, is_idempotent=is_idempotent, is_trusted=True, follow_redirects=False)


def _build_batch_headers(
    config: ConnectionConfig, metadata: ServiceMetadata, route_config: RouteConfig
) -> dict[str, Any]:
    headers: dict[str, Any] = {"Accept": "multipart/mixed"}
    if metadata.version == 4:
        headers["Prefer"] = "odata.continue-on-error"
    # Conditional headers apply only to the parts. None removes a top-level header from the request.
    headers |= {name: None for name in config.headers if name.lower() in _CONDITIONAL_HEADERS}
    headers |= get_credential_headers(route_config)
    return build_protocol_headers(metadata, config, headers, is_write=True)
