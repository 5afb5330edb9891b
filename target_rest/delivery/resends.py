"""Reassembly of the batches that have an unknown outcome, so that each can repeat its idempotency key."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from target_rest.delivery.entries import Delivery
from target_rest.records import InputStream
from target_rest.routes import Route


class ResendBatch(NamedTuple):
    """The records that have arrived of one earlier request."""

    stream: InputStream
    route: Route
    record_bytes: float
    deliveries: list[Delivery]


class ResendBatches:
    """Holds the records of each earlier batch until all of them have arrived.

    Attributes:
        keys_by_stream: The keys of the held records. It has only the streams that have any.
    """

    def __init__(self) -> None:
        self.keys_by_stream: dict[str, set[bytes]] = defaultdict(set)
        self._batches: dict[tuple[Route, str | None], ResendBatch] = {}

    @staticmethod
    def is_member(route: Route, delivery: Delivery) -> bool:
        """Return whether the record was in a batch of `route` whose idempotency key may have to be repeated."""
        intent = delivery.earlier_intent
        if not (intent and intent.is_unsafe and intent.request and route.batch_config):
            return False
        return bool(route.config.idempotency_header) and intent.request.route_hash == route.request_hash

    def add_member(
        self, stream: InputStream, route: Route, delivery: Delivery, record_bytes: float
    ) -> ResendBatch | None:
        """Hold a record for which `is_member` is true, and return its batch if that is now complete."""
        assert delivery.earlier_intent
        request = delivery.earlier_intent.request
        assert request
        batch_id = (route, request.idempotency_key)
        batch = self._batches.setdefault(batch_id, ResendBatch(stream, route, record_bytes, []))
        batch.deliveries.append(delivery)
        self.keys_by_stream[stream.name].add(delivery.entry.key)
        return self._remove_batch(batch_id) if len(batch.deliveries) == request.record_count else None

    def release_incomplete(self) -> Iterator[ResendBatch]:
        """Yield and remove the batches that still lack a record."""
        yield from map(self._remove_batch, list(self._batches))

    def _remove_batch(self, batch_id: tuple[Route, str | None]) -> ResendBatch:
        batch = self._batches.pop(batch_id)
        keys = self.keys_by_stream[batch.stream.name]
        keys.difference_update(delivery.entry.key for delivery in batch.deliveries)
        if not keys:
            del self.keys_by_stream[batch.stream.name]
        return batch
