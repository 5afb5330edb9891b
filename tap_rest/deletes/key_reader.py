"""Derives the stored identities of a stream's records: their keys, their parents' keys and their groups."""

from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from itertools import product

from rest_core.errors import RestError
from rest_core.helpers.json import Record, get_field_values
from rest_core.helpers.masking import hash_credentials, is_credential_field_name
from rest_core.helpers.text import to_text
from rest_core.sync_store.keys import decode_key, encode_keys, hash_each
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import find_variable_references
from tap_rest.config.records import PARENT_COLUMN_PREFIX
from tap_rest.config.stream import StreamConfig
from tap_rest.deletes.groups import ParentKey, compute_group_id, to_group_id
from tap_rest.partitions.context import FOR_EACH_COLUMN_PREFIX, ContextColumns, Partition

_MAX_RETYPED_KEY_COLUMNS = 6


class Origin(Enum):
    """Where the records of a stream come from, which determines what one comparison covers."""

    PARTITION = auto()
    """The responses to the requests for one partition."""
    PARENT_RECORD = auto()
    """A list inside a parent record that has primary keys."""
    ALL_PARENTS = auto()
    """The responses for all parent records, which are requested in batches or have no primary keys."""


class KeyReader:
    """Reads the identities of one stream's records.

    Attributes:
        origin: Where the records come from.
        owner: The reader of the stream whose records the parent keys identify, if there is one with primary keys.
        has_global_keys: Whether a key can move from one group to another.
        has_partitions: Whether a parent stream or `for_each` divides the stream's requests.
        unnests_removals: Whether the stream is a child table of an OData delta stream.
    """

    def __init__(self, stream: StreamConfig, columns: ContextColumns, parent: KeyReader | None) -> None:
        self.stream_name = stream.name
        self.primary_keys = columns.primary_keys
        self.owner = parent if parent and parent.primary_keys else None
        self.origin = Origin.PARTITION
        self._parent_key_columns: list[str] = []
        self._partition_reader = self
        references = find_variable_references([stream.path, stream.params, stream.body], "each")
        self._each_references = [
            reference
            for reference in references
            if len(reference.path) > 1 and not is_credential_field_name(str(reference.path[-1]))
        ]

        has_keyless_parent = parent is not None and not self.owner and not stream.uses_parent_response
        if stream.parent_batch_size or has_keyless_parent:
            self.origin = Origin.ALL_PARENTS
            self.owner = None
        elif columns.parent_link and self.owner:
            self.origin = Origin.PARENT_RECORD
            self._parent_key_columns = [columns.parent_link.key_columns[key] for key in self.owner.primary_keys]
        if parent and stream.uses_parent_response:
            self._partition_reader = parent._partition_reader
            if self.origin is Origin.PARTITION:  # It shares the partitions of the stream that sends the requests.
                self.origin = self._partition_reader.origin
                self.owner = self._partition_reader.owner

        owner_keys = self.owner.primary_keys if self.owner else []
        self._owner_context_columns = {PARENT_COLUMN_PREFIX + key for key in owner_keys}
        self.has_partitions: bool = bool(stream.parent or stream.for_each)
        self.has_global_keys: bool = bool(stream.recursive) or (self.has_partitions and stream.keys_are_global)
        self.has_global_keys |= self.origin is Origin.ALL_PARENTS
        if parent and stream.uses_parent_response:
            self.has_partitions = parent.has_partitions
            self.has_global_keys |= parent.has_global_keys and self.origin is Origin.PARTITION
        self.unnests_removals = columns.parent_link is not None and columns.unnests_delta_entities

    def read_keys(self, records: Sequence[Record]) -> list[bytes]:
        """Return the encoded primary key of each record."""
        return _encode_columns(records, self.primary_keys)

    def read_parent_keys(self, records: Sequence[Record]) -> list[bytes]:
        """Return the encoded key of each record's parent, if `origin` is `PARENT_RECORD`."""
        return _encode_columns(records, self._parent_key_columns)

    def get_parent_key(self, partition: Partition) -> ParentKey:
        """Return the key of the parent record of `partition`, if its records have a single parent."""
        if self.owner and self.origin is Origin.PARTITION:
            return self.owner.read_keys([partition.template_context["parent"]])[0]
        return None

    def get_group_id(self, partition: Partition) -> int | None:
        """Return the group of `partition`. A `for_each` object that changes the query starts a new group."""
        context = partition.context
        if self.origin is Origin.ALL_PARENTS or self.owner:
            # Any other field of the parent can change, such as the ID of the item at one `_index`.
            context = {
                name: value
                for name, value in context.items()
                if name.startswith(FOR_EACH_COLUMN_PREFIX) or name in self._owner_context_columns
            }
        if not context:
            return None
        each_values = self._partition_reader._resolve_each_references(partition.template_context)
        return compute_group_id([context, each_values])

    def _resolve_each_references(self, template_context: TemplateContext) -> dict[str, str]:
        values = {}
        for reference in self._each_references:
            with suppress(RestError):  # The template may have a default for a missing field.
                values[to_text(reference.path)] = to_text(reference.resolve(template_context))
        return values


def compute_parent_group_ids(parent_keys: Sequence[bytes]) -> list[int | None]:
    """Return the group of the items in each parent record, for `Origin.PARENT_RECORD`."""
    return list(map(to_group_id, hash_each(parent_keys)))


def has_credential(encoded_keys: bytes) -> bool:
    """Return whether one or more concatenated keys contain a credential, which the store must not hold."""
    text = encoded_keys.decode()
    return bool(hash_credentials(text) != text)


def get_retyped_keys(key: bytes) -> list[bytes]:
    """Return the keys that differ from `key` only in JSON types, such as `["7"]` for `[7]`. They are the same row."""
    values = decode_key(key)
    alternatives = [[value] for value in values]
    for candidates, value in zip(alternatives[:_MAX_RETYPED_KEY_COLUMNS], values, strict=False):
        if not isinstance(value, str):
            candidates.append(to_text(value))
            continue
        with suppress(ValueError):
            candidates += decode_key(b"[%b]" % value.encode())[:1]
    return encode_keys(product(*alternatives))[1:]


def _encode_columns(records: Sequence[Record], names: Sequence[str]) -> list[bytes]:
    record_list = list(records)
    return encode_keys(zip(*(get_field_values(record_list, name) for name in names), strict=True))
