"""Connects each stream of a tree to its bookmarks or resume checkpoint, after verifying their fingerprints.

The fingerprints and keys computed here are stored in users' state. The content,
order and nesting of every hashed value must not change; see tests/compatibility.
"""

from collections.abc import Mapping
from typing import Any

from rest_core.errors import RestError
from rest_core.helpers.json import compute_fingerprint
from rest_core.templates.template import get_referenced_fields
from tap_rest.config.pagination import (
    ClassPaginationConfig,
    CursorPaginationConfig,
    OffsetPaginationConfig,
    PageNumberPaginationConfig,
    PaginationConfig,
)
from tap_rest.partitions.context import Partition
from tap_rest.partitions.parent_index import ParentIndex
from tap_rest.state.environment import hash_environment_values
from tap_rest.state.fingerprint import (
    QueryFingerprint,
    compute_query_fingerprint,
    extend_fingerprint,
    get_fingerprint_base,
    verify_state_fingerprint,
)
from tap_rest.state.resume import ResumeCheckpoint
from tap_rest.state.store import StateNode, StateTransaction
from tap_rest.state.windows import TimeWindow
from tap_rest.sync.runtime import StreamRuntime


def bind_state(
    root: StreamRuntime,
    transaction: StateTransaction,
    raw_variables: Mapping[str, Any],
    full_table_streams: set[str],
) -> None:
    """Set `state_node`, `parent_state_node`, `parent_index` and `resume_checkpoint` on the streams that use them.

    A bookmark from a different query fails only the stream that owns it.

    Args:
        root: The root of the stream tree.
        transaction: The state of the tree.
        raw_variables: The unrendered `variables` setting.
        full_table_streams: The streams for which the catalog disables incremental replication.
    """
    for stream in root.iter_tree():  # This comes first, because the next loop writes to the state of new streams.
        if stream.tombstone_expander and (stored_fields := transaction.get_stream_node(stream.name).read_fields()):
            stream.tombstone_expander.restore_lengths(stored_fields.get("list_lengths"))

    for stream in root.iter_tree():
        config = stream.config
        if config.for_each:
            stored_fields = transaction.get_stream_node(stream.name).read_fields()
            stream.for_each_resolver.key_fields.update(stored_fields.get("for_each_keys") or {})
        if config.request_uses_since and not config.replication_key and stream.start_date is None:
            stream.warn_once("`since` is always null. Set `replication_key` or `start_date`.")

        if config.is_incremental and not config.uses_parent_response:
            query_fingerprint = _compute_stream_fingerprint(stream, raw_variables)
            if stream.emitter and stream.name not in full_table_streams:
                stream.state_node = transaction.get_stream_node(stream.name)
                _verify_bookmarks(stream.state_node, query_fingerprint, owner=stream, source=stream)
            _bind_child_bookmarks(stream, query_fingerprint, transaction, raw_variables, full_table_streams)
            if config.parent:
                stream.parent_index = ParentIndex(config.for_each)
        elif config.resume and not _has_staged_stream(stream):
            fingerprint = _compute_resume_fingerprint(stream, raw_variables)
            stream.resume_checkpoint = ResumeCheckpoint(transaction.get_stream_node(stream.name), fingerprint)


def prune_deleted_parents(stream: StreamRuntime) -> None:
    """Remove the bookmarks of deleted parent records from the descendants of `stream`, after the tree's sync.

    A parent record is known to be deleted only if every ancestor was synced in full.
    """
    is_resumed = stream.resume_checkpoint is not None and stream.resume_checkpoint.is_resumed
    if stream.error or stream.is_partial or is_resumed:
        return
    for child in stream.children:
        if child.error or child.config.changed_only:
            continue
        if child.parent_index:
            state_nodes = [child.state_node, *(grandchild.parent_state_node for grandchild in child.children)]
            for state_node in filter(None, state_nodes):
                state_node.remove_partitions(child.parent_index.is_parent_deleted)
        prune_deleted_parents(child)


def compute_sync_id(partition: Partition, window: TimeWindow) -> str:
    """Compute the ID of a window in the `resume` state. It is stored, so the hashed list must not change.

    It includes the changed parent record, so that the sync for an earlier
    version of that record does not count for this version.
    """
    identity: list[Any] = [partition.context, window.index]
    if partition.changed_parent_record:
        identity.append(partition.changed_parent_record)
    if window.is_half:
        identity.append([window.since, window.until])
    return compute_fingerprint(identity)


def _bind_child_bookmarks(
    parent: StreamRuntime,
    parent_fingerprint: QueryFingerprint,
    transaction: StateTransaction,
    raw_variables: Mapping[str, Any],
    full_table_streams: set[str],
) -> None:
    """Give each child that syncs only for changed parent records its own bookmarks on `parent`."""
    for child in parent.children:
        if child.name in full_table_streams or not _syncs_only_changed_parents(child):
            continue
        # These bookmarks cover the queries of the child and of every descendant that contributes to the output.
        subtree_queries = []
        environment = dict(parent_fingerprint.environment)
        for stream in filter(_get_emitted_stream_names, child.iter_tree()):
            stream_fingerprint = _compute_stream_fingerprint(stream, raw_variables)
            for_each_settings = _describe_for_each(stream, raw_variables)
            subtree_queries.append([stream_fingerprint.settings, for_each_settings])
            environment |= stream_fingerprint.environment | hash_environment_values(for_each_settings, raw_variables)

        fingerprint = QueryFingerprint(extend_fingerprint(parent_fingerprint.settings, subtree_queries), environment)
        child_node = transaction.get_stream_node(child.name)
        child.parent_state_node = child_node.get_child_node(_get_parent_bookmark_key(child))
        _verify_bookmarks(child.parent_state_node, fingerprint, owner=child, source=parent)


def _verify_bookmarks(
    state_node: StateNode, query_fingerprint: QueryFingerprint, *, owner: StreamRuntime, source: StreamRuntime
) -> None:
    """Apply `incremental.on_change` to the bookmarks in `state_node`.

    Args:
        state_node: The node that contains the bookmarks.
        query_fingerprint: The fingerprint that they should have.
        owner: The stream whose state contains them, and which fails on a mismatch.
        source: The stream whose records they track: `owner` or its parent. Its
            `on_change` applies unless `owner` sets its own.
    """
    on_change = source.config.incremental.on_change
    if "on_change" in owner.config.incremental.dump_user_config():
        on_change = owner.config.incremental.on_change
    try:
        shard_fingerprint = _compute_shard_fingerprint(source)
        verify_state_fingerprint(state_node, source.config, query_fingerprint, shard_fingerprint, on_change)
    except RestError as error:
        owner.handle_error(error)


def _syncs_only_changed_parents(child: StreamRuntime) -> bool:
    if _has_staged_stream(child):
        return False  # SQL needs every record, and therefore every parent record.
    return child.config.changed_only or child.config.uses_parent_response


def _has_staged_stream(subtree_root: StreamRuntime) -> bool:
    return any(stream.is_staged for stream in subtree_root.iter_tree())


def _get_emitted_stream_names(subtree_root: StreamRuntime) -> list[str]:
    return [stream.name for stream in subtree_root.iter_tree() if stream.emitter]


def _get_parent_bookmark_key(child: StreamRuntime) -> str:
    """Return the state key of the child's bookmarks on its parent.

    A bookmark covers only the streams that were selected when it advanced, so each selection has its own key.
    """
    emitted_names = _get_emitted_stream_names(child)
    if emitted_names == [child.name]:
        return "parent"
    return f"parent_{compute_fingerprint(emitted_names)}"


def _compute_stream_fingerprint(stream: StreamRuntime, raw_variables: Mapping[str, Any]) -> QueryFingerprint:
    return compute_query_fingerprint(stream.sync_context.config, stream.original_config, raw_variables)


def _compute_shard_fingerprint(stream: StreamRuntime) -> str | None:
    """Hash what determines the work of this shard: its ID, the windows, and the columns that identify partitions."""
    shard_id = stream.sync_context.shard_filter.shard_id
    if not shard_id:
        return None

    window_seconds = stream.config.incremental.window
    if stream.config.shards_by_window:
        base = f"{shard_id} windows"
    elif window_seconds:
        base = f"{shard_id} {compute_fingerprint([window_seconds, str(stream.start_date)])}"
    else:
        base = shard_id

    columns = stream.context_columns
    return extend_fingerprint(base, [_describe_windows(stream), columns.column_names, columns.primary_keys])


def _compute_resume_fingerprint(stream: StreamRuntime, raw_variables: Mapping[str, Any]) -> QueryFingerprint:
    """Hash everything that must be unchanged for a stored page position to remain valid."""
    query_fingerprint = _compute_stream_fingerprint(stream, raw_variables)
    shard_fingerprint = _compute_shard_fingerprint(stream)
    shard_base = get_fingerprint_base(shard_fingerprint) if shard_fingerprint else None
    base = compute_fingerprint(
        [
            get_fingerprint_base(query_fingerprint.settings),
            _describe_pagination(stream.config.pagination),
            _get_emitted_stream_names(stream),
            shard_base,
        ]
    )
    settings = extend_fingerprint(base, [query_fingerprint.settings, shard_fingerprint, _describe_windows(stream)])
    return QueryFingerprint(settings, query_fingerprint.environment)


def _describe_pagination(pagination: PaginationConfig) -> dict[str, Any]:
    """Return the settings that determine which records a page token refers to."""
    settings: dict[str, Any] = {"size": pagination.size, "type": pagination.type}
    if isinstance(pagination, (CursorPaginationConfig, ClassPaginationConfig)):
        settings["param"] = pagination.param
    elif isinstance(pagination, (PageNumberPaginationConfig, OffsetPaginationConfig)):
        settings["param"] = pagination.param
        settings["start"] = pagination.start
    return settings


def _describe_windows(stream: StreamRuntime) -> list[Any] | None:
    """Return the settings that determine which time range a window index refers to."""
    incremental = stream.config.incremental
    if not incremental.window:
        return None
    return [incremental.window, incremental.format, stream.start_date, stream.config.timezone]


def _describe_for_each(stream: StreamRuntime, raw_variables: Mapping[str, Any]) -> list[Any]:
    """Return the unrendered `for_each` settings and the variables that they use.

    File names and database URLs are excluded, because they can change while the values stay the same.
    """
    for_each = stream.config.for_each
    sources = {name: [source.values, source.sql, source.key] for name, source in for_each.items()}
    date_ranges = [source.dates.dump_user_config() for source in for_each.values() if source.dates]
    used_variables = {name: raw_variables.get(name) for name in get_referenced_fields("vars", [sources, date_ranges])}
    return [sources, date_ranges, used_variables]
