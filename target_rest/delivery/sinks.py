"""The sinks of a run with a store, which store the intent before each write and the outcome after it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, override

from rest_core.errors import RequestCancelledError, RestError
from rest_core.http.client import HttpClient
from rest_core.http.errors import RequestError
from rest_core.http.request import Endpoint, Request
from rest_core.http.retry_policy import NOT_FOUND_STATUSES
from rest_core.http.steps import PollFailedError
from rest_core.response import Response
from rest_core.templates.context import TemplateContext
from target_rest.accepted_writes import may_have_been_applied
from target_rest.delete_tracker import is_generic_not_found
from target_rest.delivery.attempts import EarlyIntentLimiter, WriteAttempt
from target_rest.delivery.buffer import WriteBuffer
from target_rest.delivery.entries import Delivery
from target_rest.delivery.intents import UNKNOWN_OUTCOME_MESSAGE, Intent, describe_request_format, find_original_request
from target_rest.delivery.prepared import find_unchanged_records
from target_rest.delivery.stored_values import NO_ITEM_RESULT, build_placeholder, select_value, validate_value
from target_rest.delivery.traits import RouteTraitsCache, build_intent
from target_rest.dry_run import DryRunSink
from target_rest.groups import GroupKind, find_first_error
from target_rest.records import (
    InputStream,
    PendingRecord,
    RequestIdentity,
    WriteFailure,
    WriteResult,
    WriteStatus,
    WriteSuccess,
)
from target_rest.replay import UnknownOutcomeError
from target_rest.request_renderer import RequestRenderer
from target_rest.result_handler import NextActions
from target_rest.routes import RequestResult, Route
from target_rest.sinks import RestSink
from target_rest.write_request import WriteRequest

# An API returns these for the record itself, which it would not if it had applied a request with the same key.
_INVALID_RECORD_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_CONTENT)
_REJECTED_REPEAT_HINT = (
    "This request repeated the idempotency key of a write that the API may have applied. "
    "Check the API, and use --resend-unknown to send the record with a new key"
)


@dataclass(slots=True)
class SinkContext:
    """What all sinks of a run share.

    Attributes:
        buffer: Commits the entries.
        early_intents: Decides which requests store their intents before they have a slot.
        traits: The traits of each route.
        resend_unknown: Whether to send a write that may duplicate an earlier one.
        unconfirmed_deletes: The stream name and record of each DELETE whose 404 may mean that the path is wrong.
    """

    buffer: WriteBuffer
    early_intents: EarlyIntentLimiter
    traits: RouteTraitsCache
    resend_unknown: bool
    unconfirmed_deletes: list[tuple[str, Delivery]] = field(default_factory=list)


class TrackingSink(RestSink):
    """A sink for records that each have a `Delivery`."""

    def __init__(
        self, context: SinkContext, client: HttpClient, renderer: RequestRenderer, stream: InputStream
    ) -> None:
        super().__init__(client, renderer, stream)
        self._context = context
        self._attempt = WriteAttempt(context.buffer)
        # For each record, the response with a success status to its write, and its item in that request.
        self._accepted_writes: dict[Delivery, tuple[Response, Any]] = {}

    @override
    def process_batch(self, route: Route, records: Sequence[PendingRecord]) -> None:
        try:
            super().process_batch(route, records)
        except (RequestError, RequestCancelledError) as error:
            # Some requests of a protocol batch may have been applied, whatever stopped the others.
            if not (may_have_been_applied(error) or self.has_unconfirmed_write or route.protocol.batch_config):
                self._attempt.cancel_writes()
            raise
        finally:
            self._attempt.withdraw_if_unsent()
        for result in self.results:
            if isinstance(result, WriteSuccess) and result.status is WriteStatus.UNCHANGED:
                _get_delivery(result.records[0]).confirm_write()

    @override
    def cancel(self) -> None:
        super().cancel()
        self._attempt.withdraw_if_unsent()

    @override
    def send_request(self, request: Request) -> Response:
        attempt = self._attempt
        if not attempt.writes or attempt.writes[0][0] is not request:  # It is a step or a read.
            return super().send_request(request)
        write = attempt.writes[0][1]
        try:
            if self._context.early_intents.try_admit(attempt, write):
                attempt.store_intents()
            response = super().send_request(request)
        finally:
            if not attempt.is_sent:
                self._context.early_intents.release(attempt)
        self._record_accepted_write(write, response)
        return response

    @override
    def send_batch(self, requests: Sequence[Request]) -> Sequence[RequestResult]:
        results = super().send_batch(requests)
        for (_, write), result in zip(self._attempt.writes, results, strict=True):
            self._record_accepted_write(write, result)
        return results

    @override
    def _prepare_records(self, route: Route, records: Sequence[PendingRecord]) -> list[PendingRecord]:
        prepared_records = super()._prepare_records(route, records)
        if not route.config.changed_only:
            return prepared_records
        unchanged_deliveries = find_unchanged_records(
            list(map(_get_delivery, records)),
            list(map(_get_delivery, prepared_records)),
            lambda delivery: self._build_intent(route, delivery.record).is_create,
            is_group=self._group_kind is not None,
        )
        self.results += [WriteSuccess([delivery.record], WriteStatus.UNCHANGED) for delivery in unchanged_deliveries]
        return [record for record in prepared_records if record.delivery not in unchanged_deliveries]

    @override
    def _write_group(self, route: Route, kind: GroupKind, records: Sequence[PendingRecord]) -> None:
        super()._write_group(route, kind, records)
        if route.skip_condition and self._accepted_writes and not find_first_error(self.results):
            for delivery in set(map(_get_delivery, records)).difference(self._accepted_writes):
                delivery.clear_fingerprint()

    @override
    def _write_if_changed(self, route: Route, read_endpoint: Endpoint, record: PendingRecord) -> None:
        if route.config.store.keys() <= _get_delivery(record).stored_values.keys():
            super()._write_if_changed(route, read_endpoint, record)
        else:
            self._send_write(route, [record])  # Only the response to a write has the values.

    @override
    def _write_protocol_batch(self, route: Route, records: Sequence[PendingRecord]) -> None:
        if records := self._begin_attempt(route, records):
            super()._write_protocol_batch(route, records)

    @override
    def _send_write(
        self,
        route: Route,
        records: Sequence[PendingRecord],
        attempt_number: int = 1,
        included_fields: Collection[str] | None = None,
    ) -> None:
        if records := self._begin_attempt(route, records):
            super()._send_write(route, records, attempt_number, included_fields)

    @override
    def _build_request(self, write: WriteRequest) -> Request:
        request = write.build_request(self._find_original_request(write.route, write.records))
        request.before_send = self._attempt.allow_sending
        self._attempt.writes.append((request, write))
        return request

    @override
    def _run_actions(self, route: Route, actions: NextActions, attempt_number: int) -> None:
        actions.results = [new for result in actions.results for new in self._record_result(route, result)]
        resent_batches = [*actions.split_batches, *actions.resubmitted_batches, *actions.fallbacks.values()]
        resent_batches += [failure.records for failure in actions.retries]
        for records in resent_batches:
            self._record_rejection(records, is_conclusive=not self._context.traits[route].has_volatile_values)
        super()._run_actions(route, actions, attempt_number)

    def _begin_attempt(self, route: Route, records: Sequence[PendingRecord]) -> Sequence[PendingRecord]:
        """Return the records to send in their order, and fail those that could be duplicated."""
        self._attempt = WriteAttempt(self._context.buffer)
        intents = self._attempt.intents
        for record in records:
            if not record.is_accepted:  # Otherwise, the intent of the accepted write still applies.
                intents[_get_delivery(record)] = self._build_intent(route, record)
        duplicates = {delivery for delivery, intent in intents.items() if intent.may_duplicate(delivery.earlier_intent)}
        if not duplicates:
            return records

        if route.protocol.batch_config:  # Each record has its own idempotency key.
            duplicates = {item for item in duplicates if not self._find_original_request(route, [item.record])}
        elif self._find_original_request(route, records):
            return sorted(records, key=_get_original_index)
        if self._context.resend_unknown or not duplicates:
            return records

        if self._group_kind:
            duplicates = set(intents)
        blocked_records = [record for record in records if record.delivery in duplicates]
        self.results.append(WriteFailure(blocked_records, UnknownOutcomeError(UNKNOWN_OUTCOME_MESSAGE)))
        for delivery in duplicates:
            del intents[delivery]
        return [record for record in records if record.delivery not in duplicates]

    def _build_intent(self, route: Route, record: PendingRecord) -> Intent:
        return build_intent(route, self._context.traits[route], _get_delivery(record), self._build_context(record))

    def _build_context(self, record: PendingRecord) -> TemplateContext:
        return self._renderer.build_record_context(self._stream, record)

    def _find_original_request(self, route: Route, records: Sequence[PendingRecord]) -> RequestIdentity | None:
        """Return the earlier request whose idempotency key the request for `records` must repeat, or None."""
        if not route.config.idempotency_header:
            return None
        deliveries = list(map(_get_delivery, records))
        intents = self._attempt.intents
        if not any(item in intents and intents[item].may_duplicate(item.earlier_intent) for item in deliveries):
            return None
        earlier_intents = [item.earlier_intent for item in deliveries]
        original_request = find_original_request(earlier_intents, route.request_hash, describe_request_format(route))
        if original_request:
            self._attempt.repeated.update(deliveries)
        return original_request

    def _record_accepted_write(self, write: WriteRequest, result: RequestResult) -> None:
        if isinstance(result, Response) and result.status_code < HTTPStatus.MULTIPLE_CHOICES:
            for record, item in zip(write.records, write.items, strict=False):
                if not record.is_accepted:
                    self._accepted_writes[_get_delivery(record)] = (result, item)

    def _record_result(self, route: Route, result: WriteResult) -> list[WriteResult]:
        """Update the entries of `result`, and return the results to report for its records."""
        if isinstance(result, WriteFailure):
            return self._record_failure(route, result)
        if result.status is WriteStatus.SKIPPED:  # An `on_reply` rule with `do: end` matched.
            for record in result.records:
                if record.delivery in self._accepted_writes:
                    self._attempt.intents.pop(_get_delivery(record), None)
                    _get_delivery(record).confirm_write()
                else:
                    self._record_rejection([record], is_conclusive=False)
            return [result]

        results: list[WriteResult] = []
        reported_indexes = []
        for index, record in enumerate(result.records):
            delivery = _get_delivery(record)
            intent = self._attempt.intents.pop(delivery, None)
            try:
                self._confirm_record(route, result, index, is_create=intent is None or intent.is_create)
            except RestError as error:
                results.append(WriteFailure([record], RequestError(str(error), result.response, outcome="unknown")))
            else:
                if not delivery.needs_follow_up:
                    reported_indexes.append(index)
        if reported_indexes:
            results.append(_select_records(result, reported_indexes))
        return results

    def _confirm_record(self, route: Route, success: WriteSuccess, index: int, *, is_create: bool) -> None:
        """Store the record at `index` of `success` as delivered.

        Raises:
            RestError: If a selector of `store` finds no valid value. The intent then remains.
        """
        record = success.records[index]
        delivery = _get_delivery(record)
        if success.response and not success.response.rule_action and is_generic_not_found(success.response):
            self._context.unconfirmed_deletes.append((self._stream.name, delivery))
            return
        if success.method == "DELETE" or delivery.is_tombstone:
            delivery.confirm_write(is_delete=success.method == "DELETE")
            return
        new_values = self._select_values(route, success, index, is_create=is_create)
        if delivery in self._attempt.repeated and _has_other_content(delivery):
            delivery.confirm_earlier_write(new_values)
        else:
            delivery.confirm_write(new_values)

    def _select_values(self, route: Route, success: WriteSuccess, index: int, *, is_create: bool) -> dict[str, Any]:
        if success.response is None:  # It is a dry run.
            return {name: build_placeholder(name) for name in route.config.store}
        record = success.records[index]
        delivery = _get_delivery(record)
        write_response, item = self._accepted_writes.get(delivery, (success.response, None))
        responses = list(
            dict.fromkeys([write_response, success.response] if record.is_accepted else [success.response])
        )
        item_result = success.item_results[index] if success.item_results else NO_ITEM_RESULT

        values = {}
        for name, selector in route.config.store.items():
            try:
                value = select_value(selector, responses, item_result, self._build_context(record))
                if value is None and not is_create and name in delivery.stored_values:
                    continue  # The response to an update need not repeat the value.
                validate_value(value, record.data, item)
            except RestError as error:
                raise RestError(f"{success.response}, but `store.{name}` ({selector}) failed: {error}") from None
            values[name] = value
        return values

    def _record_failure(self, route: Route, failure: WriteFailure) -> list[WriteResult]:
        error = failure.error
        deliveries = list(map(_get_delivery, failure.records))
        if error.outcome == "unknown":
            for delivery in deliveries:
                self._attempt.intents.pop(delivery, None)
            return [failure]
        if len(deliveries) == 1 and error.status_code in NOT_FOUND_STATUSES and _may_be_deleted(deliveries[0]):
            self._attempt.intents.pop(deliveries[0], None)
            deliveries[0].confirm_earlier_delete()
            return []

        is_reproducible = not self._context.traits[route].has_volatile_values
        is_invalid_request = is_reproducible and error.status_code in _INVALID_RECORD_STATUSES
        is_conclusive = is_invalid_request or failure.item_result is not None or isinstance(error, PollFailedError)
        self._record_rejection(failure.records, is_conclusive=is_conclusive)
        if any(item in self._attempt.repeated and _has_unsafe_intent(item) for item in deliveries):
            error.outcome = "unknown"
            error.add_hint(_REJECTED_REPEAT_HINT)
        return [failure]

    def _record_rejection(self, records: Sequence[PendingRecord], *, is_conclusive: bool) -> None:
        """Note that the API did not apply `records`, except those whose write it had accepted.

        If `is_conclusive`, a rejection of an identical repeat shows that the original request was not applied either.
        """
        repeated = self._attempt.repeated
        is_original_rejected = is_conclusive and bool(repeated) and not any(map(_has_other_content, repeated))
        for record in records:
            delivery = _get_delivery(record)
            self._attempt.intents.pop(delivery, None)
            if record.is_accepted:
                continue
            self._accepted_writes.pop(delivery, None)
            is_resent = self._context.resend_unknown and self._attempt.is_sent
            if is_resent or (delivery in repeated and is_original_rejected):
                delivery.dismiss_earlier_intent()
            delivery.cancel_write()


class TrackingDryRunSink(TrackingSink, DryRunSink):
    """Prints the requests that a run with a store would send."""


def _get_delivery(record: PendingRecord) -> Delivery:
    delivery: Delivery = record.delivery
    return delivery


def _get_original_index(record: PendingRecord) -> int:
    earlier_intent = _get_delivery(record).earlier_intent
    return earlier_intent.index if earlier_intent else 0


def _has_other_content(delivery: Delivery) -> bool:
    """Return whether the record differs from that of its earlier, unconfirmed write."""
    earlier_intent = delivery.earlier_intent
    return (
        earlier_intent is not None and earlier_intent.is_unsafe and earlier_intent.fingerprint != delivery.fingerprint
    )


def _has_unsafe_intent(delivery: Delivery) -> bool:
    return delivery.earlier_intent is not None and delivery.earlier_intent.is_unsafe


def _may_be_deleted(delivery: Delivery) -> bool:
    """Return whether the stored values may identify a resource that an unconfirmed DELETE has removed."""
    earlier_intent = delivery.earlier_intent
    return earlier_intent is not None and earlier_intent.may_have_deleted and bool(delivery.stored_values)


def _select_records(success: WriteSuccess, indexes: Sequence[int]) -> WriteSuccess:
    if len(indexes) == len(success.records):
        return success
    item_results = [success.item_results[index] for index in indexes] if success.item_results else None
    return success._replace(records=[success.records[index] for index in indexes], item_results=item_results)
