"""When the intents of a write request are stored: as late as possible, but without leaving a concurrency slot idle."""

import threading

import msgspec

from rest_core.errors import RequestCancelledError
from rest_core.http.rate_limit import AdaptiveConcurrency
from rest_core.http.request import Request
from target_rest.delivery.buffer import WriteBuffer
from target_rest.delivery.entries import Delivery
from target_rest.delivery.intents import Intent, describe_request_format
from target_rest.write_request import WriteRequest

_SLOTS_PER_EARLY_INTENT = 4


class WriteAttempt:
    """One write request, or one protocol batch.

    Attributes:
        intents: The intent of each record whose outcome is not yet known.
        repeated: The records that are sent with the idempotency key of their earlier intent.
        writes: Each request, and the write that it was built for.
        is_sent: Whether the intents are durable and the client has been allowed to send the request.
    """

    def __init__(self, buffer: WriteBuffer) -> None:
        self.intents: dict[Delivery, Intent] = {}
        self.repeated: set[Delivery] = set()
        self.writes: list[tuple[Request, WriteRequest]] = []
        self.is_sent = False
        self._buffer = buffer
        self._lock = threading.Lock()
        self._is_staged = False
        self._is_durable = False
        self._is_withdrawn = False

    def store_intents(self) -> None:
        """Make the intents durable.

        Raises:
            SyncStoreError: If the store cannot be written.
        """
        if self._is_durable:
            return
        with self._lock:
            if not self._is_withdrawn:
                self._is_staged = True
                for _, write in self.writes:
                    self._stage_intents(write)
        self._buffer.commit()
        self._is_durable = True

    def allow_sending(self) -> None:
        """Store the intents, just before the client sends the request.

        Raises:
            RequestCancelledError: If the intents have been withdrawn.
        """
        self.store_intents()
        with self._lock:
            if self._is_withdrawn:
                raise RequestCancelledError
            self.is_sent = True

    def withdraw_if_unsent(self) -> None:
        """Remove the intents and prevent the request, unless it has been sent. Any thread can call this method."""
        with self._lock:
            if not self.is_sent:
                self._is_withdrawn = True
                self.cancel_writes()

    def cancel_writes(self) -> None:
        """Note that the API applied none of the records whose outcome was not yet known."""
        if self._is_staged:
            self._is_staged = False
            for delivery in list(self.intents):
                delivery.cancel_write()

    def _stage_intents(self, write: WriteRequest) -> None:
        request = write.records[0].request_identity if write.route.config.idempotency_header else None
        request_format = describe_request_format(write.route) if request else ""
        for index, record in enumerate(write.records):
            # The intent of a repeated request is already stored, with the content that it first had.
            if record.delivery in self.intents and record.delivery not in self.repeated:
                intent = self.intents[record.delivery]
                if request:
                    intent = msgspec.structs.replace(
                        intent, request=request, index=index, request_format=request_format
                    )
                    request = request._replace(uuids=[])
                record.delivery.begin_write(intent)


class EarlyIntentLimiter:
    """Lets a few requests store their intents while they wait for a slot, which hides the duration of the commit.

    A kill gives those requests an unknown outcome although they were not sent, so their number is a small fraction of
    the current concurrency limit.

    Attributes:
        max_count: The number of such requests at the highest concurrency limit.
    """

    def __init__(self, concurrency: AdaptiveConcurrency) -> None:
        self.max_count = concurrency.max_limit // _SLOTS_PER_EARLY_INTENT
        self._concurrency = concurrency
        self._lock = threading.Lock()
        self._attempts: list[WriteAttempt] = []

    def try_admit(self, attempt: WriteAttempt, write: WriteRequest) -> bool:
        """Return whether `attempt` may store its intents now. It then counts until it is sent or released."""
        route = write.route
        # A rate limit can delay a request for long, and a repeatable request has UUIDs only once it is rendered.
        if route.endpoint.quotas or route.config.first_delay or route.config.idempotency_header:
            return False
        with self._lock:
            self._attempts = [other for other in self._attempts if not other.is_sent]
            if len(self._attempts) >= self._concurrency.limit // _SLOTS_PER_EARLY_INTENT:
                return False
            self._attempts.append(attempt)
            return True

    def release(self, attempt: WriteAttempt) -> None:
        """Stop counting an admitted attempt that will not be sent."""
        with self._lock:
            self._attempts = [other for other in self._attempts if other is not attempt]
