"""Sinks, which send the records of one write task on a worker thread and collect their results."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import islice
from typing import Any

from rest_core.errors import ConfigError, FormatError, LimitError, RequestCancelledError, RestError, TemplateError
from rest_core.http.auth import Credentials
from rest_core.http.client import HttpClient
from rest_core.http.cookies import build_session_key
from rest_core.http.errors import RequestError, clear_traceback
from rest_core.http.request import Endpoint, Request
from rest_core.http.retry import iter_backoff_delays
from rest_core.http.retry_policy import NOT_FOUND_STATUSES
from rest_core.response import Response
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import compile_template, uses_variable
from target_rest.accepted_writes import mark_failures_unknown
from target_rest.records import InputStream, PendingRecord, WriteFailure, WriteResult, WriteStatus, WriteSuccess
from target_rest.request_renderer import RequestRenderer
from target_rest.result_handler import NextActions, handle_batch_results, handle_error, handle_response
from target_rest.routes import SUPERSEDING_METHODS, RequestResult, Route, WriteProtocol
from target_rest.write_request import WriteRequest
lazy from target_rest.change_detection import find_changed_fields, has_cleared_field
lazy from target_rest.groups import GroupKind, build_group_failure, find_first_error, keep_records_together
lazy from target_rest.then_steps import handle_response_with_steps

_PARTIAL_UPDATE_METHODS = ("PATCH", "MERGE")


class RestSink:
    """Sends the records of one write task, including its steps, split batches, fallbacks and item retries.

    This is not a `singer_sdk.Sink`. The SDK keeps one sink for each stream, passes it one record at a time, and stops
    reading while it drains. It can therefore neither send a stream's requests concurrently while ordering them by key,
    nor emit a STATE without draining every sink. Here `WriteScheduler` does the buffering and ordering, and each task
    gets a new sink.

    Attributes:
        results: The results so far. They remain valid if `process_batch` raises.
        has_unconfirmed_write: Whether `process_batch` raised after the API had accepted a write.
    """

    def __init__(self, client: HttpClient, renderer: RequestRenderer, stream: InputStream) -> None:
        self.results: list[WriteResult] = []
        self.has_unconfirmed_write = False
        self._client = client
        self._renderer = renderer
        self._stream = stream
        self._original_route: Route | None = None
        self._protocol = WriteProtocol()
        self._active_requests: Sequence[Request] = ()
        self._is_cancelled = False
        self._group_kind: GroupKind | None = None

    def process_batch(self, route: Route, records: Sequence[PendingRecord]) -> None:
        """Write one record or one batch, and append the outcomes to `results`.

        Raises:
            RestError: Only for an error that must stop the run regardless of `on_error`.
        """
        self._original_route = route
        self._protocol = route.protocol
        if route.key_builder.has_groups:
            self._group_kind = self._find_group_kind(route, records[0])

        if self._group_kind:
            self._write_group(route, self._group_kind, records)
        elif route.step_runner or route.skip_condition:
            self._regroup_and_write(route, self._prepare_records(route, records))
        else:
            self._write_records(route, records)

    def resolve_url(self, route: Route, records: Sequence[PendingRecord]) -> Hashable:
        """Run the `before` steps of a single record whose URL depends on them.

        Returns:
            The record's URL key. If a step fails, the failure is appended to `results` and None is returned.
        """
        (record,) = records
        if not self._prepare_record(route, record):
            return None
        return route.key_builder.build_url_key(self._renderer.build_record_context(self._stream, record))

    def cancel(self) -> None:
        """Prevent further requests and retries. This method can be called from another thread."""
        self._is_cancelled = True
        for request in self._active_requests:
            request.is_cancelled = True

    # These six methods perform all network I/O. `DryRunSink` overrides them.

    def send_request(self, request: Request) -> Response:
        """Send one request through the route's protocol."""
        self._set_active_requests([request])
        return self._protocol.send_request(self._client, request)

    def send_batch(self, requests: Sequence[Request]) -> Sequence[RequestResult]:
        """Send `requests` as one protocol batch, and return the result of each."""
        self._set_active_requests(requests)
        return self._protocol.send_batch(self._client, requests)

    def run_steps(self, route: Route, template_context: TemplateContext) -> Any:
        """Run the route's `before` steps for one record, and return the value of the template variable `before`."""
        if self._is_cancelled:
            raise RequestCancelledError
        return route.step_runner.run(self._client, template_context)

    def run_then_steps(self, route: Route, template_context: TemplateContext) -> Sequence[Response]:
        """Run the route's `then` steps for one write, and return the final response of each."""
        assert route.then_runner
        try:
            return route.then_runner.run_with_sender(self._client, template_context, self.send_request).responses
        except ConfigError:
            self.has_unconfirmed_write = True
            raise

    def get_credentials(self) -> Credentials | None:
        """Return the current credentials, authenticating if necessary."""
        with self._client.authenticator.request_lock:
            return self._client.authenticator.get_credentials()

    def evaluate_flag(self, source: str, template_context: TemplateContext) -> bool:
        """Evaluate a condition on one record, authenticating if it uses `auth`."""
        flag_context: TemplateContext = {**self._renderer.base_context, **template_context}
        if uses_variable(source, "auth"):
            flag_context["auth"] = self.get_credentials() or {}
        return compile_template(source).evaluate_flag(flag_context)

    def _set_active_requests(self, requests: Sequence[Request]) -> None:
        self._active_requests = requests
        for request in requests:
            request.is_cancelled = self._is_cancelled

    def _prepare_records(self, route: Route, records: Sequence[PendingRecord]) -> list[PendingRecord]:
        """Return the records that remain to be written after their `before` steps and `skip`."""
        if not route.step_runner and not route.skip_condition:
            return list(records)
        # A record already has `before` if `resolve_url` has run its steps.
        return [
            record
            for record in records
            if "before" in (record.template_context or ()) or self._prepare_record(route, record)
        ]

    def _prepare_record(self, route: Route, record: PendingRecord) -> bool:
        """Store the values and cookies of the `before` steps on `record`, and return whether to write it."""
        record.template_context = {**(record.template_context or {}), **route.step_runner.create_session_context({})}
        try:
            record.template_context["before"] = self.run_steps(route, self._stream.build_record_context(record))
            skip_condition = route.skip_condition
            if skip_condition and self.evaluate_flag(skip_condition, self._stream.build_record_context(record)):
                self.results.append(WriteSuccess([record], WriteStatus.SKIPPED))
                return False
        except RestError as error:
            self._handle_preparation_error(record, error, is_idempotent=route.has_idempotent_steps)
            return False
        return True

    def _regroup_and_write(self, route: Route, records: Sequence[PendingRecord]) -> None:
        """Write records whose method, URL, headers and cookies were not known when they were batched."""
        if not route.effective_batch_config:
            for record in records:
                self._write_records(route, [record])
            return
        for batch in self._group_by_request(route, records):
            self._write_records(route, batch)

    def _group_by_request(self, route: Route, records: Sequence[PendingRecord]) -> list[list[PendingRecord]]:
        batches = defaultdict[tuple[str, str], list[PendingRecord]](list)
        for record in records:
            batch_key = ""
            if not route.protocol.batch_config:  # In a protocol batch, each record has its own request.
                batch_key = route.key_builder.build_batch_key(self._renderer.build_record_context(self._stream, record))
            batches[batch_key, build_session_key(record.template_context)].append(record)
        return list(batches.values())

    def _find_group_kind(self, route: Route, record: PendingRecord) -> GroupKind | None:
        if route.key_builder.build_resource_key(self._renderer.build_record_context(self._stream, record)):
            return GroupKind.REPLACEMENT
        return GroupKind.GROUP_BY if route.key_builder.group_fields else None

    def _write_group(self, route: Route, kind: GroupKind, records: Sequence[PendingRecord]) -> None:
        """Write all records of a group in one request, or fail all of them."""
        records = self._prepare_records(route, records)
        if not records:
            return
        error = self._find_group_error(route, records)
        if error:
            self.results.append(build_group_failure(kind, records, error))
        else:
            self._send_write(route, records)

    def _find_group_error(self, route: Route, records: Sequence[PendingRecord]) -> RequestError | None:
        """Return the reason why one request cannot write the whole group, or None if it can."""
        if step_error := find_first_error(self.results):
            message = f"Not sent, because another record of the same request failed: {step_error}"
            return RequestError(message, outcome=step_error.outcome)
        if len(self._group_by_request(route, records)) > 1:
            return RequestError(
                "The records of one request differ in URL, headers, cookies or the fields of `batch.body`"
            )
        if not route.key_builder.claim_resource(self._renderer.build_record_context(self._stream, records[0])):
            return RequestError("Another lookup returned the same URL, and its records were already sent")
        if route.batch_config and route.batch_config.max_bytes:
            renderer = self._renderer.with_credentials(self.get_credentials())
            first_batch = next(renderer.split_by_size(route.batch_config.max_bytes, route, self._stream, records))
            if isinstance(first_batch, WriteFailure):
                return first_batch.error
            if len(first_batch) < len(records):
                return RequestError("Batch too large: the records of one request exceed `batch.max_bytes`")
        return None

    def _write_records(self, route: Route, records: Sequence[PendingRecord]) -> None:
        """Write one record, or the records of one batch, in the way that the route requires."""
        if route.read_endpoint:
            self._write_if_changed(route, route.read_endpoint, records[0])
        elif route.protocol.batch_config:
            self._write_protocol_batch(route, records)
        elif route.batch_config and route.batch_config.max_bytes:
            self._write_size_limited_batches(route, records, route.batch_config.max_bytes)
        else:
            self._send_write(route, records)

    def _write_size_limited_batches(self, route: Route, records: Sequence[PendingRecord], max_bytes: int) -> None:
        # The size is measured with the real credentials, because the body may contain them.
        renderer = self._renderer.with_credentials(self.get_credentials())
        for batch in renderer.split_by_size(max_bytes, route, self._stream, records):
            if isinstance(batch, WriteFailure):
                self.results.append(batch)
            else:
                self._send_write(route, batch)

    def _write_protocol_batch(self, route: Route, records: Sequence[PendingRecord]) -> None:
        writes = [WriteRequest(route, self._stream, [record]) for record in records]
        request_results = self.send_batch(list(map(self._build_request, writes)))
        self._run_actions(route, handle_batch_results(writes, request_results, self._handle_response), attempt_number=1)

    def _write_if_changed(self, route: Route, read_endpoint: Endpoint, record: PendingRecord) -> None:
        write = WriteRequest(route, self._stream, [record])
        try:
            current_resource = self._fetch_current_resource(read_endpoint, write)
            method = route.endpoint.render_method(write.template_context)
        except RestError as error:
            self._handle_preparation_error(record, error, is_idempotent=True)
            return

        # The body of a DELETE does not describe the resulting resource, so a DELETE is never skipped.
        body = None if method == "DELETE" else write.items[0]
        if not isinstance(current_resource, Mapping) or not isinstance(body, Mapping):
            self._send_write(route, [record])
            return

        changed_fields = find_changed_fields(body, current_resource, route.config.body)
        is_changed = bool(changed_fields)
        if not is_changed and method not in _PARTIAL_UPDATE_METHODS:
            payload_builder = route.payload_builder
            managed_names = payload_builder.list_managed_fields(record, write.template_context, self._stream.schema)
            is_changed = has_cleared_field(body, current_resource, managed_names)

        if not is_changed:
            supersedes = method in SUPERSEDING_METHODS
            self.results.append(WriteSuccess([record], WriteStatus.UNCHANGED, supersedes_earlier_writes=supersedes))
        elif method in _PARTIAL_UPDATE_METHODS:
            self._send_write(route, [record], included_fields=changed_fields)
        else:
            self._send_write(route, [record])

    def _fetch_current_resource(self, read_endpoint: Endpoint, write: WriteRequest) -> Any:
        """Return the resource that `write` would modify, or None if it does not exist."""
        template_context = self._stream.build_record_context(write.records[0])
        request = Request(read_endpoint, template_context, get_attempt_context=write.build_attempt_context)
        try:
            return self._protocol.parse_current_resource(self.send_request(request))
        except RequestError as error:
            if error.status_code in NOT_FOUND_STATUSES:
                return None
            error.add_hint("This GET request was sent for `skip_unchanged`")
            raise

    def _send_write(
        self,
        route: Route,
        records: Sequence[PendingRecord],
        attempt_number: int = 1,
        included_fields: Collection[str] | None = None,
    ) -> None:
        """Send one write request and act on its result. `attempt_number` counts the retries that item rules cause."""
        write = WriteRequest(route, self._stream, records, included_fields)
        request_error = None
        try:
            response = self.send_request(self._build_request(write))
            actions = self._handle_response(write, response) if route.then_runner else handle_response(write, response)
        except RequestError as error:
            request_error = clear_traceback(error)
            actions = handle_error(write, request_error)
        except LimitError as error:
            actions = handle_error(write, RequestError(str(error), outcome="unknown"))
        except RequestCancelledError, ConfigError:
            raise
        except RestError as error:
            actions = self._isolate_unrenderable_records(write, error)
        if self._group_kind:
            actions = keep_records_together(self._group_kind, records, actions, request_error)
        self._run_actions(route, actions, attempt_number)

    def _build_request(self, write: WriteRequest) -> Request:
        return write.build_request()

    def _handle_response(self, write: WriteRequest, response: Response) -> NextActions:
        """Return the actions for the response to `write`, after the route's `then` steps if it has any."""
        if write.route.then_runner:
            return handle_response_with_steps(write, response, self.run_then_steps)
        return handle_response(write, response)

    def _run_actions(self, route: Route, actions: NextActions, attempt_number: int) -> None:
        self.results += actions.results
        if actions.fatal_error:
            raise actions.fatal_error
        if actions.wait_seconds:
            self._client.pause_requests(route.endpoint.name, actions.wait_seconds)
        for batch in actions.split_batches:
            self._send_write(route, batch, attempt_number)
        for batch in actions.resubmitted_batches:
            self._send_write(self._original_route or route, batch)
        for fallback_route, records in actions.fallbacks.items():
            self._send_fallback(fallback_route, records)
        if actions.expired_credentials:
            self._client.authenticator.refresh_credentials(*actions.expired_credentials)
        if actions.retries:
            self._retry_records(route, actions, attempt_number)

    def _send_fallback(self, fallback_route: Route, records: Sequence[PendingRecord]) -> None:
        first_index = len(self.results)
        try:
            self._regroup_and_write(fallback_route, records)
        except RestError:
            self.has_unconfirmed_write |= any(record.is_accepted for record in records)
            raise
        finally:
            mark_failures_unknown(self.results[first_index:])

    def _isolate_unrenderable_records(self, write: WriteRequest, error: RestError) -> NextActions:
        """Fail the records that cannot be rendered, and resend the others. Re-raise an error that has another cause."""
        is_render_error = isinstance(error, (TemplateError, FormatError))
        if not is_render_error or len(write.records) != 1:
            renderable_records, failures = self._renderer.partition_renderable(write.route, write.stream, write.records)
            if failures:
                actions = NextActions(results=list(failures))
                if renderable_records:
                    actions.split_batches.append(renderable_records)
                return actions
        if not is_render_error:
            raise error
        return NextActions([WriteFailure(write.records, RequestError(str(error)))])

    def _retry_records(self, route: Route, actions: NextActions, attempt_number: int) -> None:
        failures = actions.retries
        retry_config = route.endpoint.retry_config
        if attempt_number >= retry_config.attempts:
            for failure in failures:
                failure.error.add_hint(f"Failed after {attempt_number} attempts (`retries.attempts`)")
            self.results += [failure for failure in failures if not failure.error.is_fatal]
            for failure in failures:
                if failure.error.is_fatal:
                    raise failure.error
            return
        remaining_delays = islice(iter_backoff_delays(retry_config), attempt_number - 1, None)
        delay_seconds = actions.wait_seconds or next(remaining_delays)
        self._client.sleep_before_retry(route.endpoint.name, delay_seconds, is_rate_limited=bool(actions.wait_seconds))
        records = [record for failure in failures for record in failure.records]
        self._send_write(route, records, attempt_number + 1)

    def _handle_preparation_error(self, record: PendingRecord, error: RestError, *, is_idempotent: bool) -> None:
        """Fail `record` because a request that precedes its write failed.

        If that request `is_idempotent`, its own outcome is irrelevant: the record was not written, so it is rejected.
        """
        if isinstance(error, (RequestCancelledError, ConfigError)):
            raise error
        if not isinstance(error, RequestError):
            record_error = RequestError(str(error))
        elif error.is_fatal:
            raise error
        else:
            record_error = clear_traceback(error)
        if is_idempotent:
            record_error.outcome = "rejected"
        self.results.append(WriteFailure([record], record_error))
