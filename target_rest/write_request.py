"""The request that writes one record or one batch of records."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from rest_core.errors import TemplateError
from rest_core.http.request import Request
from rest_core.templates.context import TemplateContext
from target_rest.records import InputStream, PendingRecord, RequestIdentity
from target_rest.replay import get_original_request
from target_rest.routes import Route
lazy from rest_core.templates.filters import generate_uuid


class WriteRequest:
    """Builds the `Request` for some records, and keeps the rendered values that are needed to interpret its response.

    Attributes:
        template_context: The template variables of the latest attempt.
        items: The rendered items of the latest attempt, one for each record.
    """

    def __init__(
        self,
        route: Route,
        stream: InputStream,
        records: Sequence[PendingRecord],
        included_fields: Collection[str] | None = None,
    ) -> None:
        """Create the request.

        Args:
            route: The route to send the records to.
            stream: The stream that the records belong to.
            records: One record, or the records of one batch.
            included_fields: If set, the body of a single record is limited to these fields.
        """
        self.route = route
        self.stream = stream
        self.records = records
        self.template_context: TemplateContext = {}
        self.items: list[Any] = []
        self._included_fields = included_fields
        self._uuids: list[str] = []

    def build_request(self, original_request: RequestIdentity | None = None) -> Request:
        """Return a request for the HTTP client, with an idempotency key if the route has `idempotency_header`.

        Args:
            original_request: An earlier request whose generated values to repeat. The default is that of a replay.
        """
        header_name = self.route.config.idempotency_header
        idempotency_key = None
        if original_request is None and self.stream.has_replayed_records:
            original_request = self._find_original_request()
        if original_request:
            idempotency_key = original_request.idempotency_key
            self._uuids = list(original_request.uuids)
        headers = {}
        if header_name:
            idempotency_key = idempotency_key or generate_uuid()
            headers[header_name] = idempotency_key
        self.records[0].request_identity = RequestIdentity(
            self.route.request_hash, len(self.records), idempotency_key, self._uuids
        )
        return Request(
            self.route.endpoint,
            self.stream.build_record_context(self.records[0]),
            headers=headers,
            get_attempt_context=self.build_attempt_context,
        )

    def build_attempt_context(self, template_context: TemplateContext) -> TemplateContext:
        """Render the items for one attempt, and return `template_context` with `items` and `uuid` added.

        `uuid()` returns the same values in every attempt, so that a retry cannot create a duplicate resource.

        Raises:
            TemplateError: If an item cannot be rendered.
        """
        attempt_context: TemplateContext = {**template_context, "uuid": _iter_cached_uuids(self._uuids).__next__}
        self.template_context = attempt_context
        try:
            self.items = self.route.payload_builder.build_items(self.records, attempt_context)
        except (UnicodeError, OSError) as error:
            # The cause is suppressed because a `UnicodeError` contains the data.
            raise TemplateError(f"Cannot read a file or bytes in the request body as text: {error}") from None
        if self._included_fields is not None:
            self.items = [{name: value for name, value in self.items[0].items() if name in self._included_fields}]
        attempt_context["items"] = self.items
        return attempt_context

    def _find_original_request(self) -> RequestIdentity | None:
        """Return the identity of an earlier run's request, if this one is the first to repeat exactly its records.

        With any other records, the API would answer the repeated key from its cache and discard them.
        """
        first_record = self.records[0]
        original_request = get_original_request(first_record.data)
        if original_request is None or first_record.request_identity is not None:
            return None
        if original_request.route_hash != self.route.request_hash or original_request.record_count != len(self.records):
            return None
        for record in self.records[1:]:
            other_request = get_original_request(record.data)
            if other_request is None or other_request.idempotency_key != original_request.idempotency_key:
                return None
        return original_request


def _iter_cached_uuids(cached_uuids: list[str]) -> Iterator[str]:
    """Yield `cached_uuids`, and then new UUIDs, each of which is appended to `cached_uuids`."""
    yield from cached_uuids
    while True:
        uuid = generate_uuid()
        cached_uuids.append(uuid)
        yield uuid
