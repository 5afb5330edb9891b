"""`delete_missing`: finds the stored keys that a complete snapshot lacked, and builds a deleted record for each."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from rest_core.errors import ConfigError, RestError
from rest_core.sync_store.delete_limit import describe_exceeded_limit, exceeds_delete_limit
from rest_core.sync_store.keys import decode_key
from rest_core.sync_store.target_tables import Entry
from target_rest.config import RouteConfig, TargetConfig
from target_rest.delivery.relations import sort_children_first
from target_rest.delivery.session import StoreSession
from target_rest.delivery.streams import TrackedStream
from target_rest.delivery.waiting import Segment
from target_rest.records import DELETED_AT_FIELD

_TOMBSTONE_BYTES = 500


class UnsafeDeleteError(RestError):
    """`delete_missing` deletes nothing, because the snapshot may be incomplete or too many keys are missing."""


class Deletion(NamedTuple):
    """A stream, and the keys that its complete snapshot had."""

    stream: TrackedStream
    presence: bytes

    def iter_segments(self) -> Iterator[Segment]:
        """Yield a record for each missing key, with its key fields and `_sdc_deleted_at`."""
        input_stream = self.stream.build_input_stream()
        field_names = [*self.stream.key_names, DELETED_AT_FIELD]
        deleted_at = datetime.now(UTC).isoformat()
        for entries in self.stream.scan_live_entries():
            rows = [[*decode_key(entry.key_values), deleted_at] for entry in self.select_missing(entries)]
            if rows:
                records = [dict(zip(field_names, row, strict=True)) for row in rows]
                yield Segment(input_stream, records, _TOMBSTONE_BYTES, has_missing_keys=True)

    def select_missing(self, entries: Sequence[Entry]) -> list[Entry]:
        """Return those of `entries` that the snapshot lacked."""
        presence = self.presence
        return [entry for entry in entries if entry.number < len(presence) and not presence[entry.number]]


def plan_activated_deletions(session: StoreSession) -> list[Deletion]:
    """Return the deletions of the streams whose last message was a valid ACTIVATE_VERSION, in order.

    Raises:
        UnsafeDeleteError: If any deletion is refused.
    """
    deletions = []
    for stream in session.streams.values():
        snapshot = stream.snapshot
        if snapshot.is_activated and not snapshot.is_replay and _find_delete_route(session, stream.name):
            _raise_if_unsafe(stream.name, snapshot.unsafe_reason)
            deletions.append(Deletion(stream, snapshot.build_version_presence()))
    return _validate_and_sort(session, deletions)


def plan_last_run_deletions(config: TargetConfig, session: StoreSession) -> list[Deletion]:
    """Return the deletions of the streams that were in the last run, in order.

    Raises:
        UnsafeDeleteError: If there is no successful last run, or any deletion is refused.
    """
    route_names = [route_config.name for route_config in config.streams if route_config.delete_missing]
    if not route_names:
        raise ConfigError("--delete-missing requires `delete_missing: true` on the route for deleted records")
    for route_name in route_names:
        _get_successful_run_id(session, route_name)

    deletions = []
    for stream_name in session.list_stream_names():
        if route_config := _find_delete_route(session, stream_name):
            stream = session.open_stream(stream_name)
            # The run is read again, because another one may have started before the stream was locked.
            if last_snapshot := stream.snapshot.load_run(_get_successful_run_id(session, route_config.name)):
                presence, unsafe_reason = last_snapshot
                _raise_if_unsafe(stream_name, unsafe_reason)
                deletions.append(Deletion(stream, presence))
    return _validate_and_sort(session, deletions)


def _find_delete_route(session: StoreSession, stream_name: str) -> RouteConfig | None:
    return next((route for route in session.list_route_configs(stream_name) if route.delete_missing), None)


def _get_successful_run_id(session: StoreSession, route_name: str) -> str:
    last_run = session.get_last_run(route_name)
    if last_run is None:
        raise UnsafeDeleteError(
            f"`delete_missing` refused: `sync_store` has no run of `{route_name}`. Nothing was deleted. "
            "Run the pipeline with this config first"
        )
    run_id, has_succeeded = last_run
    if not has_succeeded:
        raise UnsafeDeleteError(
            "`delete_missing` refused: the last run did not exit with status 0, so its input may be incomplete. "
            "Nothing was deleted. Run the pipeline again, and then --delete-missing"
        )
    return run_id


def _raise_if_unsafe(stream_name: str, reason: str | None) -> None:
    if reason:
        raise UnsafeDeleteError(
            f"Stream '{stream_name}': `delete_missing` refused, and nothing was deleted, because {reason}"
        )


def _validate_and_sort(session: StoreSession, deletions: Sequence[Deletion]) -> list[Deletion]:
    """Check the limit of every stream before any key is deleted, and drop the streams that lack no key."""
    deletions_by_name = {}
    for deletion in deletions:
        name = deletion.stream.name
        route_config = _find_delete_route(session, name)
        assert route_config and route_config.delete_missing
        stored_count = 0
        delete_count = 0
        for entries in deletion.stream.scan_live_entries():
            stored_count += len(entries)
            delete_count += len(deletion.select_missing(entries))
        limit = route_config.delete_missing.max
        if exceeds_delete_limit(limit, delete_count=delete_count, stored_count=stored_count):
            problem = describe_exceeded_limit(
                limit, "delete_missing.max", delete_count=delete_count, stored_count=stored_count
            )
            raise UnsafeDeleteError(f"Stream '{name}': {problem}")
        if delete_count:
            deletions_by_name[name] = deletion
    names = sort_children_first({name: session.list_route_configs(name) for name in deletions_by_name})
    return [deletions_by_name[name] for name in names]
