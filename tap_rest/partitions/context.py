"""The identity of a partition: its context, the columns derived from it, and the shard that owns it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rest_core.helpers.json import Record, compute_fingerprint
from rest_core.helpers.masking import hash_credentials
from rest_core.templates.context import SCHEMAS_CONTEXT_KEY, TemplateContext, VariableReference
from tap_rest.config.partitions import ShardConfig
from tap_rest.config.records import PARENT_COLUMN_PREFIX
from tap_rest.config.stream import StreamConfig
from tap_rest.nesting.link import ParentLink, create_parent_link

# This prefix is part of users' column names and of stored state.
FOR_EACH_COLUMN_PREFIX = "_each_"
# Precedes a `_parent_*` column of `recursive` if the parent stream already adds a column of that name.
RECURSIVE_COLUMN_PREFIX = "_recursive"


class Partition(NamedTuple):
    """The part of a stream for one parent record and one combination of `for_each` values.

    Attributes:
        template_context: The template variables `parent` and `each`.
        context: The SDK context: the `_parent_*` and `_each_*` values, which identify the partition in state.
        is_in_shard: Whether this shard owns the partition, or None if it is not assigned to a shard yet.
        changed_parent_record: The record that caused the sync of the nearest `changed_only` stream, if any.
    """

    template_context: TemplateContext
    context: Record
    is_in_shard: bool | None = None
    changed_parent_record: Record | None = None

    def with_for_each_values(self, values: Record, keys: Record) -> Partition:
        """Return the partition for one combination of `for_each` values.

        Args:
            values: The value of each `for_each` name, for templates.
            keys: The key of each of those values, for the context.
        """
        context = self.context | {FOR_EACH_COLUMN_PREFIX + name: key for name, key in keys.items()}
        each_variables = self.template_context.get("each", {}) | values
        template_context: TemplateContext = {**self.template_context, "each": each_variables}
        return Partition(template_context, context, self.is_in_shard, self.changed_parent_record)


class ContextColumns:
    """The columns that a stream's records get from their partition.

    Attributes:
        column_names: The `_parent_*` and `_each_*` columns that are added to each record.
        primary_keys: The stream's key columns, followed by `column_names` unless `keys_are_global` is set. A child
            table also has the keys of its parent.
        recursive_columns: With `recursive`, maps each column that identifies the record above to its key column.
        parent_link: The link to the parent stream, if the stream is a child table.
    """

    def __init__(self, stream: StreamConfig, parent: ContextColumns | None) -> None:
        """Derive the columns of `stream` from its settings and the columns of its parent stream, if any."""
        self._stream = stream
        self.parent_link: ParentLink | None = None
        self._is_changed_only = stream.changed_only
        self._parent_references: dict[str, VariableReference] = {}

        if parent is None:
            inherited_columns = []
        elif stream.uses_parent_response:
            inherited_columns = parent.column_names
        else:
            inherited_columns = self._link_to_parent(stream, parent)
        for_each_columns = [FOR_EACH_COLUMN_PREFIX + name for name in stream.for_each]
        self.column_names: list[str] = list(dict.fromkeys([*inherited_columns, *for_each_columns]))

        self.recursive_columns = self._name_recursive_columns(stream) if stream.recursive else {}

        self.primary_keys = self._build_own_keys()
        if parent and stream.uses_parent_response:
            self.parent_link = create_parent_link(
                stream, parent._stream, parent.parent_link, parent.primary_keys, self.column_names
            )
        if self.parent_link:
            self.primary_keys = self.parent_link.build_primary_keys(stream, self.column_names)

    def unlink_from_parent(self) -> None:
        """Stop inheriting the parent's keys, because the stream's records are not inside the parent's records."""
        self.parent_link = None
        self.primary_keys = self._build_own_keys()

    def _build_own_keys(self) -> list[str]:
        key_columns = list(self._stream.key_columns)
        if key_columns and not self._stream.keys_are_global:
            key_columns += self.column_names
        return list(dict.fromkeys(key_columns))

    @property
    def unnests_delta_entities(self) -> bool:
        """Whether the stream's records are list items of the entities in an OData delta response."""
        if self.parent_link:
            return self.parent_link.follows_delta_link
        return self._stream.uses_delta_link and bool(self._stream.explode)

    def build_child_partition(
        self, parent_partition: Partition, parent_record: Record, get_parent_schema: Callable[[], dict[str, Any]]
    ) -> Partition:
        """Build this stream's partition for one parent record.

        Raises:
            RestError: `parent_record` lacks a field that identifies it.
        """
        template_context: TemplateContext = {
            **parent_partition.template_context,
            "parent": parent_record,
            SCHEMAS_CONTEXT_KEY: {"parent": get_parent_schema},
        }
        context = {
            column: reference.resolve_required(template_context)
            for column, reference in self._parent_references.items()
        }
        for column, value in parent_partition.context.items():
            if column.startswith(FOR_EACH_COLUMN_PREFIX):
                context[column] = value

        changed_parent_record = parent_record if self._is_changed_only else parent_partition.changed_parent_record
        return Partition(template_context, context, parent_partition.is_in_shard, changed_parent_record)

    def get_column_values(self, partition: Partition) -> Record:
        """Return the columns to add to each record of `partition`. A secret in a `for_each` value is hashed."""
        values = {column: partition.context[column] for column in self.column_names}
        for column, value in values.items():
            if column.startswith(FOR_EACH_COLUMN_PREFIX):
                values[column] = hash_credentials(value)
        return values

    def _name_recursive_columns(self, stream: StreamConfig) -> dict[str, str]:
        keys_by_column = {}
        for key in stream.key_columns:
            column = PARENT_COLUMN_PREFIX + key
            if column in self.column_names:
                column = RECURSIVE_COLUMN_PREFIX + column
            keys_by_column[column] = key
        return keys_by_column

    def _link_to_parent(self, stream: StreamConfig, parent: ContextColumns) -> list[str]:
        """Select the parent fields that identify a partition, and return the columns inherited from the parent."""
        for_each_columns = [name for name in parent.column_names if name.startswith(FOR_EACH_COLUMN_PREFIX)]
        parent_keys = [key for key in parent.primary_keys if key not in for_each_columns]
        keys_need_parent = bool(stream.primary_keys) and not stream.keys_are_global
        references = [VariableReference("parent", (key,)) for key in parent_keys]
        if not parent_keys or (keys_need_parent and parent.parent_link and not parent._stream.primary_keys):
            # A parent without its own primary keys is identified by the fields that this stream's request uses.
            references += [
                reference for reference in stream.request_variables if reference.root == "parent" and reference.path
            ]

        for reference in references:
            column = PARENT_COLUMN_PREFIX + "__".join(map(str, reference.path))
            self._parent_references[column] = reference

        if (parent_keys or keys_need_parent) and not stream.parent_batch_size:
            return [*self._parent_references, *for_each_columns]
        return for_each_columns


class ShardFilter:
    """Decides which work belongs to this shard. Without sharding, all work does.

    Attributes:
        shard_id: `index/count`, or None without sharding. It is part of the shard fingerprint in state.
    """

    def __init__(self, shard: ShardConfig | None) -> None:
        self._shard: ShardConfig | None = None
        self.shard_id: str | None = None
        if shard and shard.count > 1:
            self._shard = shard
            self.shard_id = f"{shard.index}/{shard.count}"

    def is_in_shard(self, *work_key: Any) -> bool:
        """Return whether this shard owns a unit of work.

        The hash must be the same on every machine and in every release, because
        each shard's bookmarks cover only the work that it owns.

        Args:
            work_key: The stream's name, then the partition's context or the window's index, if there is one.
        """
        if self._shard is None:
            return True
        work_hash = int(compute_fingerprint(work_key), 16)
        return work_hash % self._shard.count == self._shard.index
