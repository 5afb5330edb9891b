"""How a child table is linked to its parent: where its list is, and which columns hold the parent's keys."""

from collections.abc import Sequence

from msgspec import Struct

from tap_rest.config.records import INDEX_COLUMN, PARENT_COLUMN_PREFIX
from tap_rest.config.stream import StreamConfig
from tap_rest.nesting.paths import NestedPath, find_nested_path, has_xpath_columns, reads_response_directly

RECORDS_INDEX_COLUMN = f"{INDEX_COLUMN}_records"  # The index in `records`, if `explode` needs `_index` for itself.


class ParentLink(Struct, frozen=True):
    """The link from a child table to its parent stream.

    Attributes:
        parent: The parent's settings.
        parent_link: The parent's own link, if it is a child table too.
        records_path: The location of the child's `records`, or None if it has only `explode`.
        key_columns: The child's column for each primary key of the parent.
        index_columns: The child's columns for the indexes of its own items.
    """

    parent: StreamConfig
    parent_link: ParentLink | None
    records_path: NestedPath | None
    key_columns: dict[str, str]
    index_columns: list[str]

    @property
    def parent_index_column(self) -> str:
        """The child's column for the parent's `_index`."""
        return _get_index_column(self.parent)

    @property
    def follows_delta_link(self) -> bool:
        """Whether the parent's records include the tombstones of an OData delta response."""
        if self.parent_link:
            return self.parent_link.follows_delta_link
        return self.parent.uses_delta_link

    def build_primary_keys(self, stream: StreamConfig, context_columns: Sequence[str]) -> list[str]:
        """Return the primary keys of `stream`, the child, whose partition adds `context_columns`."""
        if stream.primary_keys and stream.keys_are_global:
            return list(stream.key_columns)
        if not stream.primary_keys and not self.key_columns:
            return []

        keys = [column for column in stream.key_columns if column != INDEX_COLUMN]
        keys += [column for column in self.key_columns.values() if column not in context_columns]
        if self.parent.explode and not self.key_columns and not self.records_path:
            keys.append(self.parent_index_column)
        keys += self.index_columns
        keys += [column for column in context_columns if stream.primary_keys or column in self.key_columns]
        return list(dict.fromkeys(keys))


def create_parent_link(
    stream: StreamConfig,
    parent: StreamConfig,
    parent_link: ParentLink | None,
    parent_keys: Sequence[str],
    context_columns: Sequence[str],
) -> ParentLink | None:
    """Link a stream without a `path` to its parent.

    Args:
        stream: The child's settings.
        parent: The parent's settings.
        parent_link: The parent's own link, if any.
        parent_keys: The parent's primary keys, including those that the tap adds.
        context_columns: The columns that both streams get from their partition.

    Returns:
        None if the child's records are not inside the parent's records, but elsewhere in the response.
    """
    if reads_response_directly(stream) or has_xpath_columns(stream):
        return None
    if not stream.records:
        if not stream.explode:
            return None
        # The child copies the parent's fields, so the keys keep their names.
        key_columns = {key: _get_index_column(parent) if key == INDEX_COLUMN else key for key in parent_keys}
        return ParentLink(parent, parent_link, None, key_columns, [INDEX_COLUMN])

    records_path = find_nested_path(stream, _get_owners(parent, parent_link))
    if records_path is None:
        return None
    key_columns = {key: _get_prefixed_column(key, parent, context_columns) for key in parent_keys}
    index_columns = []
    if key_columns and not stream.primary_keys:
        index_columns.append(RECORDS_INDEX_COLUMN if stream.explode else INDEX_COLUMN)
    if stream.explode:
        index_columns.append(INDEX_COLUMN)
    return ParentLink(parent, parent_link, records_path, key_columns, index_columns)


def _get_index_column(stream: StreamConfig) -> str:
    return f"{INDEX_COLUMN}_{stream.name}"


def _get_prefixed_column(key: str, parent: StreamConfig, context_columns: Sequence[str]) -> str:
    """Return `_parent_<key>`, with the parent's name inserted if the partition already adds that column."""
    if key in context_columns:
        return key
    column = PARENT_COLUMN_PREFIX + key
    if column in context_columns:
        return f"{PARENT_COLUMN_PREFIX}{parent.name}_{key}"
    return column


def _get_owners(parent: StreamConfig, parent_link: ParentLink | None) -> list[StreamConfig]:
    """Return the nearest ancestor that locates its records in the response, then each stream down to `parent`."""
    if parent_link is None or parent.records:
        return [parent]
    return [*_get_owners(parent_link.parent, parent_link.parent_link), parent]
