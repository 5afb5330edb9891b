"""The transitions of one key's entry while a record of that key is written."""

from collections.abc import Mapping
from typing import Any

from rest_core.sync_store.target_tables import Entry, EntryStatus
from rest_core.templates.context import TemplateContext
from target_rest.delivery.buffer import BufferedTable
from target_rest.delivery.intents import Intent
from target_rest.delivery.lookups import RecordLookup
from target_rest.delivery.stored_values import decode_values, encode_values
from target_rest.records import DELETED_AT_FIELD, PendingRecord

# The drivers of some databases do not accept an enum.
CONFIRMED = int(EntryStatus.CONFIRMED)
REJECTED = int(EntryStatus.REJECTED)
PENDING = int(EntryStatus.PENDING)

# The intent of an entry whose content in the API is not known, and which any write may replace.
_UNKNOWN_CONTENT_INTENT = Intent()


class Delivery:
    """One record and the entry of its key. Each transition stages the entry, and the caller commits it.

    Attributes:
        record: The record. Its `delivery` is this object, from when it is scheduled until its task completes.
        entry: The entry, without the intent of the request in flight.
        earlier_intent: The intent of `entry`.
        fingerprint: The record's content.
        stored_values: The values of `entry`.
        lookup: The record's `lookup` function, if its stream uses one.
        has_only_config_changed: Whether the API has the record from another config, so it must not be created again.
        needs_follow_up: Whether the write only resolved `earlier_intent`, so that the record must be routed again.
    """

    __slots__ = (
        "_table",
        "earlier_intent",
        "entry",
        "fingerprint",
        "has_only_config_changed",
        "is_tombstone",
        "lookup",
        "needs_follow_up",
        "record",
        "stored_values",
    )

    def __init__(self, table: BufferedTable, record: PendingRecord, entry: Entry, fingerprint: bytes) -> None:
        self.record = record
        self.entry = entry
        self.earlier_intent = Intent.decode(entry.intent) if entry.intent else None
        self.fingerprint = fingerprint
        self.stored_values = decode_values(entry.stored_values)
        self.lookup: RecordLookup | None = None
        self.is_tombstone = bool(record.data.get(DELETED_AT_FIELD))
        self.has_only_config_changed = False
        self.needs_follow_up = False
        self._table = table

    @property
    def is_unchanged(self) -> bool:
        """Whether the API is known to have this content. Unless the record is in a group, a revision is ignored."""
        return self.entry.status != PENDING and (self.entry.fingerprint or b"").startswith(self.fingerprint)

    def build_template_context(self) -> TemplateContext:
        """Return the variables `stored` and `lookup`."""
        template_context: TemplateContext = {"stored": self.stored_values}
        if self.lookup:
            template_context["lookup"] = self.lookup
        return template_context

    def begin_write(self, intent: Intent) -> None:
        """Note that a request is about to be sent."""
        encoded_intent = intent.merge_earlier(self.earlier_intent).encode()
        self._table.stage_row(self.entry._replace(status=PENDING, intent=encoded_intent))

    def confirm_write(self, new_values: Mapping[str, Any] | None = None, *, is_delete: bool = False) -> None:
        """Note that the API has the record. A DELETE removes the stored values."""
        is_resource_removed = is_delete and bool(self.stored_values or self.earlier_intent)
        self._set_entry(
            None,
            fingerprint=self.fingerprint,
            stored_values=None if is_delete else encode_values({**self.stored_values, **(new_values or {})}),
            is_deleted=int(self.is_tombstone or is_resource_removed),
            status=CONFIRMED,
        )

    def clear_fingerprint(self) -> None:
        """Note that the record's group was sent without it."""
        if self.entry.fingerprint:
            self._set_entry(self.earlier_intent, fingerprint=b"")

    def cancel_write(self) -> None:
        """Note that the API did not apply the request."""
        self._set_entry(self.earlier_intent, status=PENDING if self.earlier_intent else REJECTED)

    def dismiss_earlier_intent(self) -> None:
        """Allow any write, because the earlier one was not applied or the user accepts that it may have been."""
        if self.earlier_intent:
            self._set_entry(Intent(may_have_deleted=self.earlier_intent.may_have_deleted), status=PENDING)

    def confirm_earlier_write(self, new_values: Mapping[str, Any]) -> None:
        """Note that the API has either this record or the earlier one whose idempotency key was repeated."""
        self.needs_follow_up = True
        stored_values = encode_values({**self.stored_values, **new_values})
        self._set_entry(
            _UNKNOWN_CONTENT_INTENT, fingerprint=None, stored_values=stored_values, is_deleted=0, status=PENDING
        )

    def confirm_earlier_delete(self) -> None:
        """Note that the API has applied the DELETE of `earlier_intent`."""
        self.needs_follow_up = True
        self._set_entry(None, fingerprint=None, stored_values=None, is_deleted=1, status=CONFIRMED)

    def _set_entry(self, intent: Intent | None, **fields: Any) -> None:
        self.earlier_intent = intent
        self.entry = self.entry._replace(intent=intent.encode() if intent else None, **fields)
        self._table.stage_row(self.entry)
