"""The intent of a write, which is stored before it is sent, and the rules for a record that has an earlier one.

An intent that a later run finds means that the API may or may not have applied the write. This module performs no I/O.
"""

from collections.abc import Sequence
from typing import Self

import msgspec

from target_rest.records import RequestIdentity
from target_rest.routes import Route

UNKNOWN_OUTCOME_MESSAGE = (
    "Not sent, because an earlier write of this key has an unknown outcome, so the API may already have it. "
    "Check the API, and use --resend-unknown to send it"
)


class Intent(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A write that is about to be sent. The names of its fields are stored.

    Attributes:
        fingerprint: The content of the record.
        is_unsafe: Whether a second request could apply the write twice.
        is_create: Whether it is a POST that does not address an existing resource.
        may_have_deleted: Whether this write, or an unconfirmed earlier one, is a DELETE.
        request: The generated values of the request, if it has an idempotency key. The first record has the UUIDs.
        index: The record's index in the request.
        request_format: The result of `describe_request_format`, if there is a `request`.
    """

    fingerprint: bytes = b""
    is_unsafe: bool = False
    is_create: bool = False
    may_have_deleted: bool = False
    request: RequestIdentity | None = None
    index: int = 0
    request_format: str = ""

    @classmethod
    def decode(cls, encoded_intent: bytes) -> Self:
        """Parse the result of `encode`."""
        return msgspec.json.decode(encoded_intent, type=cls)

    def encode(self) -> bytes:
        """Return the stored form."""
        return msgspec.json.encode(self)

    def may_duplicate(self, earlier: Intent | None) -> bool:
        """Return whether sending this write could apply the unconfirmed `earlier` write a second time."""
        if earlier is None or not earlier.is_unsafe or not self.is_unsafe:
            return False
        return (self.is_create and earlier.is_create) or self.fingerprint == earlier.fingerprint

    def merge_earlier(self, earlier: Intent | None) -> Intent:
        """Return the intent to store for this write, which keeps what is still in doubt after `earlier`."""
        if earlier is None:
            return self
        if earlier.is_create and not self.is_create:
            return earlier
        return msgspec.structs.replace(self, may_have_deleted=self.may_have_deleted or earlier.may_have_deleted)


def describe_request_format(route: Route) -> str:
    """Return the settings, besides the method and path, that must be equal for an idempotency key to be repeated."""
    header_name = (route.config.idempotency_header or "").lower()
    return f"{header_name} {'batch' if route.batch_config else 'single'}"


def find_original_request(
    earlier_intents: Sequence[Intent | None], route_hash: str, request_format: str
) -> RequestIdentity | None:
    """Return the identity of the request that had exactly the records with `earlier_intents`, or None.

    With any other records, the API would answer the repeated idempotency key from its cache and discard them.
    """
    requests = [
        intent.request
        for intent in earlier_intents
        if intent and intent.request and intent.request_format == request_format
    ]
    if len(requests) < len(earlier_intents) or len({request.idempotency_key for request in requests}) > 1:
        return None
    request = max(requests, key=lambda request: len(request.uuids))
    if request.route_hash != route_hash or request.record_count != len(requests):
        return None
    return request
