"""The objects that exist during a run: the shared context, and the components and status of each stream."""

import copy
import logging
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from msgspec import Struct

from rest_core.errors import RestError, format_suggestion
from rest_core.helpers.json import Record, decode_record
from rest_core.http.request import Endpoint
from rest_core.http.steps import StepRunner
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import uses_variable
from tap_rest.config import TapConfig
from tap_rest.extract.page import Page, RawPassthrough
from tap_rest.output.emitter import StreamEmitter
from tap_rest.pagination.controller import PaginationController
from tap_rest.partitions.context import ContextColumns, Partition, ShardFilter
from tap_rest.partitions.for_each import ForEachResolver
from tap_rest.partitions.parent_index import ParentIndex
from tap_rest.partitions.sql_staging import SqlStagingDatabase
from tap_rest.state.key_comparator import ReplicationKeyComparator
from tap_rest.state.resume import ResumeCheckpoint
from tap_rest.state.store import StateNode
from tap_rest.sync.components import ResolvedStream
from tap_rest.sync.error_policy import build_error_record, is_skippable_error
from tap_rest.sync.passthrough import create_passthrough
from tap_rest.sync.read_status import QueryAudit, ReadGap, get_main_gap
from tap_rest.sync.request_source import create_recursive_request
from tap_rest.sync.scheduler import RequestScheduler
from tap_rest.transform.transformer import RecordTransformer, TransformResult
lazy from tap_rest.deletes.tracker import ReadLog
lazy from tap_rest.nesting.tombstones import TombstoneExpander
lazy from tap_rest.nesting.transformer import ChildTableTransformer

logger = logging.getLogger("tap-rest")

MAX_WARNINGS_PER_STREAM = 5
MAX_EMPTY_SAMPLE_REQUESTS = 10

type PageObserver = Callable[[str, Page, PaginationController], None]
"""Receives the name of a stream, one of its pages before the records are processed, and the page's query."""


class SyncContext(Struct):
    """The objects that all streams of a run share."""

    config: TapConfig
    scheduler: RequestScheduler
    staging_database: SqlStagingDatabase
    shard_filter: ShardFilter
    started_at: datetime
    on_page: PageObserver | None = None


@dataclass(eq=False)
class StreamRuntime:
    """The components and mutable status of one stream during a run.

    Attributes:
        depth: The number of the stream's ancestors.
        emitter: Writes the stream's records. It is None if the stream is synced only for its children or for SQL.
        error_emitter: Writes the `<name>_errors` stream, with `on_error: redirect`.
        is_staged: Whether the SQL in another stream's `for_each` needs the records.
        state_node: Contains the stream's bookmarks, if it has any. Set by `bind_state`.
        parent_state_node: Contains the stream's own bookmarks on its parent, if
            it syncs only for changed parent records. Set by `bind_state`.
        parent_index: Tracks the parent records read so far, if each has its own bookmark. Set by `bind_state`.
        resume_checkpoint: The stored progress, with `resume: true`. Set by `bind_state`.
        first_page_number: The result of `pagination.start: auto`, once it is known.
        error: The first error that failed the stream.
        is_partial: Whether a query ended early or may have skipped records.
        read_gaps: The reasons so far why the stream's output may lack records, including those from its ancestors.
        has_repeats: Whether a record of the stream or of an ancestor may have been received more than once.
        read_log: Receives the keys, if the stream or a descendant has `detect_deletes`.
        emits_tombstones: Whether `detect_deletes` applies to the stream's output.
        reads_in_full: Whether `detect_deletes` ignores the bookmarks in this run.
        reads_only_keys: Whether this is a second read, whose only consumer is `read_log`.
        partition_filter: Selects the parent records of a second read.
        skipped_count: The number of failed partitions that `on_error` skipped.
        empty_request_count: The number of requests since the last record.
        observed_fields: The field names in the records that were passed to child streams.
    """

    sync_context: SyncContext
    resolved_stream: ResolvedStream
    context_columns: ContextColumns
    depth: int
    emitter: StreamEmitter | None = None
    error_emitter: StreamEmitter | None = None
    is_staged: bool = False
    children: list[StreamRuntime] = field(default_factory=list)
    state_node: StateNode | None = None
    parent_state_node: StateNode | None = None
    parent_index: ParentIndex | None = None
    resume_checkpoint: ResumeCheckpoint | None = None
    first_page_number: int | None = None
    error: RestError | None = None
    is_partial: bool = False
    read_gaps: set[ReadGap] = field(default_factory=set)
    has_repeats: bool = False
    emits_tombstones: bool = False
    reads_in_full: bool = False
    reads_only_keys: bool = False
    partition_filter: Callable[[Partition], bool] | None = None
    skipped_count: int = 0
    empty_request_count: int = 0
    observed_fields: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        tap_config = self.sync_context.config
        config = self.resolved_stream.config
        components = self.resolved_stream.components
        base_context = self.sync_context.scheduler.client.request_builder.base_context

        self.name = config.name
        self.config = config
        self.original_config = self.resolved_stream.original_config
        self.template_context: TemplateContext = {**base_context, "stream": config.name}
        self.start_date = tap_config.start_date if config.start_date is None else config.start_date
        self.endpoint = Endpoint(tap_config, config, config.name, idempotent=True)
        self.before_steps = StepRunner(tap_config, config.before, config.name, idempotent=True)
        self.create_paginator = components.create_paginator_factory(tap_config, config)
        self.recursive_request = create_recursive_request(tap_config, self.resolved_stream)
        subtree_configs = [stream.config for stream in self.iter_tree()]
        self.for_each_resolver = ForEachResolver(tap_config, subtree_configs, self.sync_context.staging_database)
        # Not a method: the transformer's reference to it would form a cycle, which delays freeing the stream.
        self.get_schema = self.emitter.schema_tracker.to_json_schema if self.emitter else _build_empty_schema
        self.transformer = self._create_transformer()
        self.tombstone_expander = None
        if self.emitter and self.context_columns.unnests_delta_entities:
            self.tombstone_expander = TombstoneExpander(self.emitter.primary_keys)
        self.extractor = components.create_extractor(config, self._create_passthrough())
        self.comparator = ReplicationKeyComparator(config, self.sync_context.started_at)
        self.read_log: ReadLog | None = None
        self._logged_warnings: set[str] = set()

    @cached_property
    def rules_use_records(self) -> bool:
        """Whether any `on_reply` rule uses the template variable `rows` or `last`."""
        # The rules of the recursive request include those of the stream.
        endpoint = self.recursive_request.endpoint if self.recursive_request else self.endpoint
        templates = [[rule.when, rule.message, rule.wait] for rule, _ in endpoint.rules]
        return uses_variable(templates, "rows", "last")

    @property
    def is_emitting(self) -> bool:
        """Whether the stream's output accepts more records."""
        return self.emitter is not None and not self.emitter.is_limit_reached and not self.error

    @property
    def has_active_consumers(self) -> bool:
        """Whether the output, the staging table or any descendant needs more records of this stream."""
        if self.error:
            return False
        is_sampling = self.sync_context.scheduler.is_sampling
        if is_sampling and self.empty_request_count >= MAX_EMPTY_SAMPLE_REQUESTS and self.config.scan:
            return False
        if self.is_emitting or self.reads_only_keys:
            return True
        if self.is_staged:
            is_sample_staged = is_sampling and self.sync_context.staging_database.has_rows(self.name)
            if not is_sample_staged:
                return True
        return any(child.has_active_consumers for child in self.children)

    @property
    def has_error_in_tree(self) -> bool:
        """Whether this stream or any descendant has failed."""
        return bool(self.error) or any(child.has_error_in_tree for child in self.children)

    @property
    def is_snapshot_candidate(self) -> bool:
        """Whether this stream or a descendant has an output that acts on a snapshot, and can still be one."""
        if self.emitter and self.emitter.needs_snapshot and not self.read_gaps and not self.error:
            return self.sync_context.shard_filter.shard_id is None
        return any(child.is_snapshot_candidate for child in self.children)

    def add_read_gaps(self, gaps: Collection[ReadGap]) -> None:
        """Record why the read is not a snapshot, for this stream and its descendants."""
        for stream in self.iter_tree():
            stream.read_gaps.update(gaps)

    def register_repeats(self) -> None:
        """Record that this stream, and therefore its descendants, may have emitted a record more than once."""
        for stream in self.iter_tree():
            stream.has_repeats = True

    def add_query_gaps(self, gaps: Collection[ReadGap], partition: Partition) -> None:
        """Record why the responses for `partition` may lack records."""
        if not gaps or not (main_gap := get_main_gap(gaps)):
            return
        self.add_read_gaps(gaps)
        for read_log in self._iter_response_logs():
            read_log.register_gap(partition, main_gap.value)

    def register_audit(self, audit: QueryAudit, partition: Partition) -> None:
        """Record the result of one finished window of `partition`."""
        self.add_query_gaps(audit.gaps, partition)
        if self.read_log or self.children:
            for read_log in self._iter_response_logs():
                read_log.register_query(
                    partition,
                    audit.page_count,
                    is_unconfirmed=audit.can_hide_live_record,
                    can_shift=audit.has_numbered_pages,
                )

    def copy_without_outputs(self) -> StreamRuntime:
        """Return a runtime that sends the same requests, without this one's children, output, state and gaps."""
        stream = copy.copy(self)
        stream.children = []
        stream.emitter = None
        stream.error_emitter = None
        stream.is_staged = False
        stream.state_node = None
        stream.parent_state_node = None
        stream.parent_index = None
        stream.resume_checkpoint = None
        stream.read_gaps = set()
        stream.read_log = None
        if self.config.save_to:
            stream.config = self.config.model_copy(update={"save_to": None})
        return stream

    def iter_tree(self) -> Iterator[StreamRuntime]:
        """Yield this stream and its descendants, each after its parent."""
        yield self
        for child in self.children:
            yield from child.iter_tree()

    def build_template_schema(self) -> dict[str, Any]:
        """Build the schema of the template variable `parent` for child streams.

        A missing field that is in the schema renders as null. Any other is reported as undefined.
        """
        observed_properties: dict[str, Any] = {name: {} for name in self.observed_fields}
        return {"properties": observed_properties | self.get_schema()["properties"]}

    def iter_transformed_records(
        self, raw_records: list[Any], template_context: TemplateContext, context_column_values: Record
    ) -> Iterator[TransformResult]:
        """Apply the stream's transformer to one chunk, and reset `empty_request_count` if any record remains."""
        for result in self.transformer.iter_results(raw_records, template_context, context_column_values):
            if result.records:
                self.empty_request_count = 0
                if self.comparator.key_type is None and self.config.replication_column:
                    self._warn_if_replication_key_missing(self.config.replication_column, result.records)
            yield result

    def warn_once(self, message: str) -> None:
        """Log a warning, unless it is a duplicate or the stream has reached `MAX_WARNINGS_PER_STREAM`."""
        if message in self._logged_warnings or len(self._logged_warnings) >= MAX_WARNINGS_PER_STREAM:
            return
        self._logged_warnings.add(message)
        if len(self._logged_warnings) == MAX_WARNINGS_PER_STREAM:
            message += " (further warnings for this stream are suppressed)"
        logger.warning("%s: %s", self.name, message)

    def handle_error(self, error: RestError, partition: Partition | None = None) -> None:
        """Skip `partition` if `on_error` allows it, and otherwise fail the stream.

        Args:
            error: The error. Only the first one that fails the stream is stored and logged.
            partition: The partition that failed, or None if the error always fails the stream.
        """
        if partition and self._can_skip_error(error):
            self.skipped_count += 1
            self.add_query_gaps([ReadGap.SKIPPED_PARTITION], partition)
            self.warn_once(f"Skipped a failed partition (`on_error: {self.config.on_error}`): {error}")
            if self.error_emitter:
                error_record = build_error_record(self.name, partition.context, error)
                self.error_emitter.write_records([error_record])
        elif not self.error:
            self.error = error
            logger.error("%s: %s", self.name, error)

    def _iter_response_logs(self) -> Iterator[ReadLog]:
        """Yield the logs of this stream and of the descendants that take their records from its responses."""
        if self.read_log:
            yield self.read_log
        for child in self.children:
            if child.config.uses_parent_response:
                yield from child._iter_response_logs()

    def _can_skip_error(self, error: RestError) -> bool:
        if self.config.on_error == "fail":
            return False
        is_partitioned = bool(self.config.parent or self.config.for_each or self.config.recursive)
        return is_skippable_error(error, is_partitioned=is_partitioned)

    def _create_transformer(self) -> RecordTransformer:
        """Create the stream's transformer, and connect those of its child tables to it."""
        columns = self.context_columns
        transformer: RecordTransformer
        if columns.parent_link:
            transformer = ChildTableTransformer(self.config, self.get_schema, columns.parent_link, columns.column_names)
        else:
            transformer = self.resolved_stream.components.create_transformer(self.config, self.get_schema)
        for child in self.children:
            if isinstance(child.transformer, ChildTableTransformer):
                child.transformer.parent_transformer = transformer
                transformer.retains_source_records = True
        return transformer

    def _create_passthrough(self) -> RawPassthrough | None:
        """Let fields remain unparsed JSON if the output and child tables are the only consumers of the records."""
        if self.config.recursive or self.config.uses_parent_response:
            return None
        return create_passthrough(self)

    def _warn_if_replication_key_missing(self, replication_column: str, records: list[Record]) -> None:
        if any(replication_column in decode_record(record) for record in records):
            return
        suggestion = format_suggestion(replication_column, decode_record(records[0]))
        self.warn_once(f"No record has the `replication_key` field `{replication_column}`{suggestion}")


def _build_empty_schema() -> dict[str, Any]:
    return {"properties": {}}
