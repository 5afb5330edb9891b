"""Syncs a stream with `recursive`. All levels of one partition count as one window, with one set of consumers."""

from contextlib import closing
from functools import cache, partial
from typing import Any, override

from rest_core.errors import BookmarkResetError, RestError, format_suggestion
from rest_core.helpers.json import Record
from rest_core.http.errors import RequestError
from rest_core.templates.context import SCHEMAS_CONTEXT_KEY, TemplateContext
from rest_core.templates.template import compile_template, find_variable_references
from tap_rest.partitions.context import Partition
from tap_rest.partitions.traversal import TraversalStore
from tap_rest.state.windows import TimeWindow
from tap_rest.sync.consumers import RecordConsumer
from tap_rest.sync.read_status import QueryAudit, ReadGap
from tap_rest.sync.runtime import StreamRuntime
from tap_rest.sync.scheduler import BoundedTaskGroup
from tap_rest.sync.window import WindowSync


class DiscardingConsumer(RecordConsumer):
    """Keeps a read going without using its records."""

    @property
    @override
    def is_active(self) -> bool:
        return not self.stream.error

    @override
    async def consume_records(self, records: list[Record]) -> None:
        """Do nothing."""


class RecursiveSync(WindowSync):
    """Reads the top level, and then the records below each record that matches `recursive.when`.

    It is finished only after every level is, so a bookmark never advances past an unread subtree.
    """

    def __init__(
        self,
        stream: StreamRuntime,
        partition: Partition,
        window: TimeWindow,
        consumers: list[RecordConsumer],
        change_token: Any,
        *,
        is_second_read: bool = False,
    ) -> None:
        super().__init__(stream, partition, window, consumers, change_token)
        assert stream.config.recursive
        condition = stream.config.recursive.when
        self._condition = compile_template(condition) if condition else None
        references = find_variable_references(condition, "record", skip_guarded=True)
        self._condition_fields = {str(reference.path[0]) for reference in references if reference.path}
        self._tree_audit = QueryAudit(stream.config, collects_keys=stream.is_snapshot_candidate or is_second_read)
        self._has_lower_levels = False
        self._store = TraversalStore(stream.config.key_columns)
        self._context_column_values |= dict.fromkeys(stream.context_columns.recursive_columns)

    @override
    async def run(self) -> None:
        with closing(self._store):
            await super().run()
            if self.is_finished:
                self.is_finished = False
                is_finished = await self._sync_lower_levels()
                if is_finished:
                    self._validate_condition_fields()
                self.is_finished = is_finished

        needs_confirmation = self.is_finished and self._has_lower_levels and self._stream.is_snapshot_candidate
        if needs_confirmation and not await self._confirm_tree():
            self._stream.add_read_gaps([ReadGap.UNCONFIRMED_TREE])

    @override
    def select_new_records(self, records: list[Record], dropped_records: list[Record]) -> list[Record]:
        """Return the records that were not visited before, and enqueue those that match `recursive.when`.

        A record that `where` dropped is not emitted, but the records below it are still read.
        """
        new_records = list(filter(self._store.mark_visited, records))
        candidates = [*new_records, *filter(self._store.mark_visited, dropped_records)]
        self._tree_audit.observe_records(new_records)
        self._stream.observed_fields.update(*candidates)

        template_context: TemplateContext = {**self._stream.template_context, **self._template_context}
        schemas = template_context.get(SCHEMAS_CONTEXT_KEY, {})
        template_context[SCHEMAS_CONTEXT_KEY] = {**schemas, "record": cache(self._build_record_schema)}
        for record in candidates:
            template_context["record"] = record
            if self._condition is None or self._condition.evaluate_condition(template_context):
                self._store.enqueue_record(record)
        return new_records

    def _build_record_schema(self) -> dict[str, Any]:
        """Build the schema of `record` in `recursive.when`. A field is null even if no record has had it yet."""
        properties = self._stream.build_template_schema()["properties"]
        return {"properties": {name: {} for name in self._condition_fields} | properties}

    def _validate_condition_fields(self) -> None:
        """Report each field of `recursive.when` that no record has had, after the last level.

        Raises:
            RestError: The name is probably misspelled.
        """
        known_fields = self._stream.build_template_schema()["properties"]
        if not self._stream.observed_fields:
            return
        for name in sorted(self._condition_fields - known_fields.keys()):
            problem = f"no record has the field `{name}`, which `recursive.when` uses"
            remedy = "If it is optional, add `| default(none)`"
            if suggestion := format_suggestion(name, known_fields):
                raise RestError(f"{problem}. {remedy}{suggestion}")
            self._stream.warn_once(f"So far, {problem}. {remedy}.")

    async def _confirm_tree(self) -> bool:
        """Return whether a second read finds the same keys. A record that moves to a visited parent is missed."""
        stream = self._stream.copy_without_outputs()
        consumer = DiscardingConsumer(stream, self._partition, None)
        second_read = RecursiveSync(stream, self._partition, self._window, [consumer], None, is_second_read=True)
        try:
            await second_read.run()
        except RestError as error:
            stream.error = error
        if isinstance(stream.error, RequestError) and stream.error.is_fatal:
            raise stream.error
        return second_read.is_finished and second_read._tree_audit.has_same_keys(self._tree_audit)

    async def _sync_lower_levels(self) -> bool:
        """Request each enqueued record until none remains, and return whether all were read completely."""
        stream = self._stream
        scheduler = stream.sync_context.scheduler
        semaphore = scheduler.get_semaphore((stream.depth, "recursive"), retains_pages=bool(stream.children))
        task_group = BoundedTaskGroup(scheduler, semaphore)
        try:
            while any(consumer.is_active for consumer in self.consumers):
                record = self._store.dequeue_record()
                if record is not None:
                    await task_group.start_task(partial(self._sync_node, record))
                elif not await task_group.wait_for_any_task():
                    return task_group.is_complete
            return False
        finally:
            await task_group.wait_for_tasks()

    async def _sync_node(self, record: Record) -> bool:
        stream = self._stream
        columns = stream.context_columns.recursive_columns
        column_values = {column: record.get(key) for column, key in columns.items()}
        template_context: TemplateContext = {
            **self._template_context,
            "parent": record,
            SCHEMAS_CONTEXT_KEY: {"parent": stream.build_template_schema},
        }

        self._has_lower_levels = True
        node_sync = NodeSync(self, stream, self._partition, self._window, template_context, column_values)
        try:
            await node_sync.run()
        except BookmarkResetError:
            raise
        except RestError as error:
            stream.add_query_gaps([ReadGap.SKIPPED_PARTITION], self._partition)
            stream.handle_error(error, self._partition._replace(context=self._partition.context | column_values))
        return node_sync.is_finished


class NodeSync(WindowSync):
    """The query for the records below one record. It shares its partition, tracker and consumers with `root`."""

    def __init__(
        self,
        root: RecursiveSync,
        stream: StreamRuntime,
        partition: Partition,
        window: TimeWindow,
        template_context: TemplateContext,
        column_values: Record,
    ) -> None:
        super().__init__(stream, partition, window, root.consumers, change_token=None)
        assert stream.recursive_request
        self.tracker = root.tracker
        self.audit.has_parent = True
        self._root = root
        self._template_context = template_context
        self._request_source = stream.recursive_request
        self._context_column_values |= column_values

    @override
    def select_new_records(self, records: list[Record], dropped_records: list[Record]) -> list[Record]:
        return self._root.select_new_records(records, dropped_records)

    @override
    async def _run_before_steps(self, template_context: TemplateContext) -> TemplateContext:
        """Run no steps, because `template_context` already has their values for this partition."""
        return template_context
