"""Decides which records must wait for the end of the input, and in which order they are then written.

Two kinds of record wait: one of a group, because more records of that group may follow, and one whose route
has an `after` stream that has not arrived. Later records that must be written after those wait too.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from rest_core.helpers.json import Record
from rest_core.helpers.loggers import get_masking_logger
from rest_core.http.errors import RequestError
from rest_core.templates.context import TemplateContext
from target_rest.globs import filter_streams
from target_rest.records import InputStream, PendingRecord
from target_rest.routes import Route
lazy from target_rest.spool import RecordSpool, SpooledRecord

logger = get_masking_logger(__name__)


class _RecordSource(NamedTuple):
    stream: InputStream
    route: Route
    error: RequestError | None


class DeferredRecords(NamedTuple):
    """Records that can now be scheduled.

    Attributes:
        stream: The records' stream.
        route: The records' route.
        records: All the records of a group, or consecutive other records.
        record_bytes: The estimated memory use of one record.
        is_group: Whether `records` must be sent in one request.
        error: If set, the records fail with this error instead of being sent.
    """

    stream: InputStream
    route: Route
    records: list[Record]
    record_bytes: float
    is_group: bool
    error: RequestError | None


class RecordDeferrer:
    """Holds records on disk until the input ends.

    Args:
        base_context: The template variables that do not depend on a stream or a record.
        arrived_streams: A live view of the names of the streams that have had a record.
    """

    def __init__(self, base_context: TemplateContext, arrived_streams: Collection[str]) -> None:
        self._base_context = base_context
        self._arrived_streams = arrived_streams
        self._spool: RecordSpool | None = None
        self._source_ids: dict[_RecordSource, int] = {}
        # For each stream with deferred records, the `after` patterns of their routes.
        self._dependencies_by_stream: dict[str, set[str]] = {}
        self._errors_by_group_key: dict[str, RequestError] = {}

    @property
    def has_records(self) -> bool:
        """Whether any record is deferred, so that no later STATE is safe yet."""
        return self._spool is not None

    def is_deferring(self, stream: InputStream) -> bool:
        """Return whether a record of `stream` is deferred, so that all its later records must be."""
        return stream.name in self._dependencies_by_stream

    def must_defer(self, stream: InputStream, route: Route) -> bool:
        """Return whether the next records of `stream` that `route` writes must wait for the end of the input."""
        if route.key_builder.has_groups or stream.name in self._dependencies_by_stream:
            return True
        patterns = route.config.after
        if not patterns:
            return False
        if filter_streams(self._dependencies_by_stream, patterns):
            return True
        return not all(filter_streams(self._arrived_streams, [pattern]) for pattern in patterns)

    def defer_records(
        self,
        stream: InputStream,
        route: Route,
        records: list[PendingRecord],
        record_bytes: float,
        error: RequestError | None,
    ) -> None:
        """Store `records`. If they fail with `error`, so do the other records of their groups."""
        if stream.name not in self._dependencies_by_stream:
            reason = _get_deferral_reason(route)
            logger.info("Stream '%s': records and STATE wait for the end of the input (%s)", stream.name, reason)
        self._dependencies_by_stream.setdefault(stream.name, set()).update(route.config.after)
        source_id = self._source_ids.setdefault(_RecordSource(stream, route, error), len(self._source_ids))

        template_context: TemplateContext = {**self._base_context, **stream.template_context}
        spooled_records = []
        for record in records:
            template_context["record"] = record.data
            if record.template_context:
                template_context.update(record.template_context)
            group_key = None
            if route_group_key := route.key_builder.build_group_key(template_context):
                group_key = f"{stream.name} {id(route)} {route_group_key}"
            if group_key and error:
                self._errors_by_group_key.setdefault(group_key, error)
                group_key = None
            record_key = repr(record.key) if record.key else None
            spooled_records.append(SpooledRecord(source_id, record_key, group_key, record_bytes, record.data))

        if self._spool is None:
            self._spool = RecordSpool()
        self._spool.add_records(spooled_records)

    def discard_superseded_records(self) -> Counter[str]:
        """Keep only the last version of each record of a `batch.group_by` route, and count the others by stream.

        The group of an earlier version could otherwise be sent last.
        """
        sources = list(self._source_ids)
        source_ids = [index for index, source in enumerate(sources) if source.route.key_builder.group_fields]
        counts_by_stream = Counter[str]()
        if self._spool and source_ids:
            for source_id, count in self._spool.delete_superseded_records(source_ids).items():
                counts_by_stream[sources[source_id].stream.name] += count
        return counts_by_stream

    def release_records(self) -> Iterator[DeferredRecords]:
        """Yield the deferred records, each stream after the deferred streams that it depends on."""
        if self._spool is None:
            return
        sources = list(self._source_ids)
        # A stream reaches more streams than any that it depends on, except within a cycle, which keeps input order.
        ranks_by_stream = {name: len(self._find_reachable_streams(name)) for name in self._dependencies_by_stream}
        ranks = {source_id: ranks_by_stream[source.stream.name] for source_id, source in enumerate(sources)}
        for source_id, group_key, record_bytes, records in self._spool.release_records(ranks):
            stream, route, error = sources[source_id]
            if group_key in self._errors_by_group_key:
                cause = self._errors_by_group_key[group_key]
                error = RequestError(f"Not sent, because another record of the same request failed: {cause}")
            yield DeferredRecords(stream, route, records, record_bytes, group_key is not None, error)

    def _find_reachable_streams(self, stream_name: str) -> set[str]:
        """Return `stream_name` and the deferred streams that it depends on, directly or indirectly."""
        reachable_names = {stream_name}
        pending_names = [stream_name]
        while pending_names:
            patterns = list(self._dependencies_by_stream[pending_names.pop()])
            new_names = set(filter_streams(self._dependencies_by_stream, patterns)) - reachable_names
            reachable_names |= new_names
            pending_names += new_names
        return reachable_names


def _get_deferral_reason(route: Route) -> str:
    if route.key_builder.can_replace_resource:
        return "batched PUT"
    return "`batch.group_by`" if route.key_builder.group_fields else "`after`"
