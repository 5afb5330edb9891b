"""The consumers of a partition's records: the stream's output, its SQL staging table, and its child streams."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any, override

from rest_core.errors import RestError
from rest_core.formats.detection import DocumentFormat
from rest_core.helpers.json import Record
from tap_rest.config.records import DELETED_AT_COLUMN, INDEX_COLUMN
from tap_rest.extract.page import Page
from tap_rest.nesting.transformer import ChildTableTransformer
from tap_rest.output.selection import remove_fields
from tap_rest.partitions.context import Partition
from tap_rest.state.bookmark import Bookmark
from tap_rest.sync.read_status import ReadGap
from tap_rest.sync.runtime import StreamRuntime
from tap_rest.sync.scheduler import BoundedTaskGroup
from tap_rest.transform.transformer import TransformResult
lazy from tap_rest.partitions.parent_batch import merge_parent_partitions

# The signature of `partition.sync_stream`. It is passed as an argument because that module imports this one.
type SyncStreamFunction = Callable[[StreamRuntime, Partition], Coroutine[Any, Any, bool]]

_UNTYPED_FORMATS = ("csv", "xml")  # Every value in these formats is a string.


class RecordConsumer(ABC):
    """Receives the records of one window of one partition.

    Attributes:
        stream: The stream that consumes the records. For a child stream's consumer, this is the child.
        partition: The partition from which the records come.
        bookmark: The consumer's own bookmark. With None, it receives every record.
        finishes_page_first: Whether `finish_page` is called before the next
            consumer receives any record of the page. Pages of several chunks are exempt.
        requires_all_parents: Whether it sends requests for parent records that have not changed.
    """

    finishes_page_first = False
    requires_all_parents = False

    def __init__(self, stream: StreamRuntime, partition: Partition, bookmark: Bookmark | None) -> None:
        self.stream = stream
        self.partition = partition
        self.bookmark = bookmark

    @property
    def is_active(self) -> bool:
        """Whether the consumer needs more records."""
        return self.stream.has_active_consumers

    def register_bookmark_gap(self) -> None:
        """Record, for each stream that depends on this consumer, that a bookmark withholds records from it."""
        self.stream.add_read_gaps([ReadGap.CHANGED_PARENTS])

    def register_unfiltered_query(self) -> None:  # noqa: B027
        """Handle the start of a query of which no bookmark withholds records. By default, do nothing."""

    def register_parent_records(self, parent_records: Sequence[Record]) -> None:  # noqa: B027
        """Handle the parent records whose items a child table is about to pass on. By default, do nothing."""

    @abstractmethod
    async def consume_records(self, records: list[Record]) -> None:
        """Process one chunk of a page."""

    async def consume_chunk(self, records: list[Record], result: TransformResult, page: Page) -> None:
        """Process `records`, which are those in `result` that are new to this consumer, and come from `page`."""
        await self.consume_records(records)

    async def finish_page(self, page: Page, *, has_new_records: bool) -> None:  # noqa: B027
        """Handle the end of a page. By default, do nothing.

        Args:
            page: The page whose last chunk was dispatched.
            has_new_records: Whether this consumer received any record of the page.
        """

    async def wait_for_completion(self) -> bool:
        """Wait until every record so far is processed, and return whether all of them succeeded."""
        return not self.stream.error


class EmitterConsumer(RecordConsumer):
    """Writes the records as Singer messages."""

    finishes_page_first = True  # A parent's records are written before those of its children.

    @property
    @override
    def is_active(self) -> bool:
        return self.stream.is_emitting

    @override
    def register_bookmark_gap(self) -> None:
        self.stream.read_gaps.add(ReadGap.BOOKMARK)

    @override
    async def consume_chunk(self, records: list[Record], result: TransformResult, page: Page) -> None:
        expander = self.stream.tombstone_expander
        if expander is None:
            await self.consume_records(records)
            return
        if page.template_context.get("token") is None:
            expander.start_full_read()
        for chunk in expander.expand_records(records):
            await self.consume_records(chunk)

    @override
    async def consume_records(self, records: list[Record]) -> None:
        assert self.stream.emitter
        self.stream.emitter.write_records(records, self.stream.extractor.source_format)

    @override
    async def finish_page(self, page: Page, *, has_new_records: bool) -> None:
        assert self.stream.emitter
        self.stream.emitter.finish_page()


class SqlStagingConsumer(RecordConsumer):
    """Inserts the records into the database that the SQL in `for_each` queries."""

    @override
    async def consume_records(self, records: list[Record]) -> None:
        stream = self.stream
        typed_columns = None
        if stream.extractor.source_format in _UNTYPED_FORMATS:
            typed_columns = self._get_typed_columns()
        stream.sync_context.staging_database.insert_records(stream.name, records, typed_columns)

    def _get_typed_columns(self) -> set[str]:
        """Return the columns that the settings declare or that the tap adds."""
        config = self.stream.config
        typed_columns = {*config.columns, *self.stream.context_columns.column_names, INDEX_COLUMN}
        if config.schema_:
            typed_columns.update(config.schema_.get("properties", ()))
        return typed_columns


class ChildStreamConsumer(RecordConsumer):
    """Starts a concurrent sync of a child stream for each parent record, or for each batch of them."""

    def __init__(
        self,
        stream: StreamRuntime,
        partition: Partition,
        bookmark: Bookmark | None,
        parent_stream: StreamRuntime,
        sync_stream: SyncStreamFunction,
    ) -> None:
        super().__init__(stream, partition, bookmark)
        self.requires_all_parents = not stream.config.changed_only
        self._parent_stream = parent_stream
        self._sync_stream = sync_stream
        self._batch: list[Partition] = []
        if stream.parent_index:
            stream.parent_index.add_parent_partition(partition.context)

        scheduler = stream.sync_context.scheduler
        retains_pages = bool(stream.children or stream.config.for_each)
        semaphore = scheduler.get_semaphore(stream.depth, retains_pages=retains_pages)
        self._task_group = BoundedTaskGroup(scheduler, semaphore)

    @override
    def register_unfiltered_query(self) -> None:
        if self.stream.read_log or self.stream.children:
            _register_ancestor_query(self.stream, self.partition)

    @override
    async def consume_records(self, records: list[Record]) -> None:
        stream = self.stream
        parent_stream = self._parent_stream
        if parent_stream.config.uses_delta_link or parent_stream.context_columns.unnests_delta_entities:
            # A deleted entity has no children to request.
            records = [record for record in records if not record.get(DELETED_AT_COLUMN)]
        parent_stream.observed_fields.update(*records)

        for record in records:
            if not stream.has_active_consumers:
                self._task_group.is_complete = False
                return
            try:
                child_partition = stream.context_columns.build_child_partition(
                    self.partition, record, parent_stream.build_template_schema
                )
            except RestError as error:
                stream.handle_error(error)
                return

            if stream.parent_index:
                stream.parent_index.add_parent_record(child_partition.context)
            if child_partition.is_in_shard is None:
                is_in_shard = stream.sync_context.shard_filter.is_in_shard(stream.name, child_partition.context)
                child_partition = child_partition._replace(is_in_shard=is_in_shard)
            if not child_partition.is_in_shard:
                continue
            if not stream.config.parent_batch_size:
                await self._task_group.start_task(partial(self._sync_stream, stream, child_partition))
                continue
            self._batch.append(child_partition)
            if len(self._batch) == stream.config.parent_batch_size:
                await self._start_batch()

    @override
    async def finish_page(self, page: Page, *, has_new_records: bool) -> None:
        if self._batch and self.stream.sync_context.scheduler.is_sampling:
            await self._start_batch()  # A sample needs no further parent pages.

    @override
    async def wait_for_completion(self) -> bool:
        if self._batch:
            await self._start_batch()
        is_complete = await self._task_group.wait_for_tasks()
        return is_complete and not self.stream.has_error_in_tree

    async def _start_batch(self) -> None:
        batch = self._batch
        self._batch = []
        current_task = asyncio.current_task()
        is_interrupted = current_task is not None and current_task.cancelling() > 0
        if is_interrupted or not self.stream.has_active_consumers:
            self._task_group.is_complete = False
            return
        await self._task_group.start_task(partial(self._sync_stream, self.stream, merge_parent_partitions(batch)))


class ParentResponseConsumer(RecordConsumer):
    """Extracts the records of a child stream that has no `path` from the responses of its parent."""

    def __init__(
        self,
        stream: StreamRuntime,
        partition: Partition,
        bookmark: Bookmark | None,
        parent_stream: StreamRuntime,
        downstream_consumers: list[RecordConsumer],
    ) -> None:
        """Create a consumer that passes the extracted records to `downstream_consumers`."""
        super().__init__(stream, partition, bookmark)
        self._parent_stream = parent_stream
        self._downstream_consumers = downstream_consumers
        if not stream.config.changed_only:
            self.requires_all_parents = any(consumer.requires_all_parents for consumer in downstream_consumers)

    @override
    def register_bookmark_gap(self) -> None:
        for consumer in self._downstream_consumers:
            consumer.register_bookmark_gap()

    @override
    def register_unfiltered_query(self) -> None:
        for consumer in self._downstream_consumers:
            consumer.register_unfiltered_query()

    @override
    async def consume_records(self, records: list[Record]) -> None:
        """Ignore the parent's records, because `finish_page` uses the entire response."""

    @override
    async def finish_page(self, page: Page, *, has_new_records: bool) -> None:
        if self.bookmark and page.record_count and not has_new_records:
            return  # An earlier run processed every record in this response.
        self.stream.empty_request_count += 1
        try:
            await self._process_response(page)
        except RestError as error:
            self.stream.handle_error(error)

    @override
    async def wait_for_completion(self) -> bool:
        is_complete = await wait_for_consumers(self._downstream_consumers)
        return is_complete and not self.stream.has_error_in_tree

    async def _process_response(self, parent_page: Page) -> None:
        stream = self.stream
        response = parent_page.response.with_options(stream.config)
        child_page = stream.extractor.extract_page(response, parent_page.template_context)
        for raw_records in child_page.iter_chunks():
            column_values = stream.context_columns.get_column_values(self.partition)
            for result in stream.iter_transformed_records(raw_records, parent_page.template_context, column_values):
                for consumer in self._downstream_consumers:
                    await consumer.consume_chunk(result.records, result, child_page)
        for consumer in self._downstream_consumers:
            await consumer.finish_page(child_page, has_new_records=True)


class ChildTableConsumer(ParentResponseConsumer):
    """Unnests the records of a child table from the parent records that are new to it."""

    @override
    async def consume_chunk(self, records: list[Record], result: TransformResult, page: Page) -> None:
        stream = self.stream
        if not self._verify_link():
            return
        transformer = stream.transformer
        assert isinstance(transformer, ChildTableTransformer)
        source_format = self._parent_stream.extractor.source_format
        stream.extractor.source_format = source_format
        for consumer in self._downstream_consumers:
            consumer.register_parent_records(records)
        try:
            is_xml = source_format == DocumentFormat.XML
            for child_result in transformer.iter_child_results(records, result, page.template_context, is_xml=is_xml):
                await self._dispatch_result(child_result, transformer, page)
        except RestError as error:
            stream.handle_error(error)

    @override
    async def finish_page(self, page: Page, *, has_new_records: bool) -> None:
        if not self._verify_link():
            if not self.stream.error:
                await super().finish_page(page, has_new_records=has_new_records)
            return
        if self.bookmark and page.record_count and not has_new_records:
            return
        self.stream.empty_request_count += 1
        try:
            for consumer in self._downstream_consumers:
                await consumer.finish_page(page, has_new_records=True)
        except RestError as error:
            self.stream.handle_error(error)

    def _verify_link(self) -> bool:
        """Return whether the stream is a child table. Detection of the parent's records can disprove that."""
        stream = self.stream
        link = stream.context_columns.parent_link
        if link is None:
            return False
        if not link.records_path or not link.records_path.is_contradicted_by(
            self._parent_stream.extractor.detected_path
        ):
            return True

        if stream.children or stream.read_log:  # They depend on the keys of this stream.
            message = f"`records` is outside the records of the parent stream. Set `records` on `{link.parent.name}`"
            stream.handle_error(RestError(message))
            return False
        stream.context_columns.unlink_from_parent()
        if stream.emitter:
            stream.emitter.replace_primary_keys(stream.context_columns.primary_keys)
        return False

    async def _dispatch_result(self, result: TransformResult, transformer: ChildTableTransformer, page: Page) -> None:
        if not result.records:
            return
        self.stream.empty_request_count = 0
        for consumer in self._downstream_consumers:
            records = result.records
            if isinstance(consumer, EmitterConsumer) and (emitter := self.stream.emitter):
                records = remove_fields(records, transformer.find_removed_paths(emitter.ancestor_exclusions))
            await consumer.consume_chunk(records, result, page)


def _register_ancestor_query(stream: StreamRuntime, partition: Partition) -> None:
    """Pass an ancestor's `partition` to the logs of `stream` and its descendants, up to the next `for_each`."""
    if stream.config.for_each:
        return
    if stream.read_log:
        stream.read_log.register_ancestor_query(partition)
    for child in stream.children:
        _register_ancestor_query(child, partition)


async def wait_for_consumers(consumers: list[RecordConsumer]) -> bool:
    """Wait for every consumer, even after one has failed, and return whether all succeeded."""
    results = [await consumer.wait_for_completion() for consumer in consumers]
    return all(results)
