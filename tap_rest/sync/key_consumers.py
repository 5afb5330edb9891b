"""The consumers that pass a stream's records to its `ReadLog`, for `detect_deletes`."""

from collections.abc import Sequence
from typing import override

from rest_core.helpers.json import Record
from tap_rest.deletes.tracker import KeyTracker, ReadLog
from tap_rest.extract.page import Page
from tap_rest.partitions.context import Partition
from tap_rest.state.bookmark import Bookmark
from tap_rest.sync.consumers import EmitterConsumer, RecordConsumer
from tap_rest.sync.read_status import BOOKMARK_GAPS
from tap_rest.sync.runtime import StreamRuntime
from tap_rest.transform.transformer import TransformResult
lazy from tap_rest.nesting.tombstones import is_tombstone


class KeyConsumer(RecordConsumer):
    """Tells a log which groups are read, and which records exist."""

    def __init__(self, stream: StreamRuntime, partition: Partition, bookmark: Bookmark | None, log: ReadLog) -> None:
        super().__init__(stream, partition, bookmark)
        self._log = log

    @override
    def register_unfiltered_query(self) -> None:
        self._log.register_unfiltered_query(self.partition)

    @override
    def register_parent_records(self, parent_records: Sequence[Record]) -> None:
        self._log.register_parent_records(parent_records)

    @override
    async def consume_records(self, records: list[Record]) -> None:
        self._log.observe_records(self._remove_entity_tombstones(records), self.partition)

    def _remove_entity_tombstones(self, records: list[Record]) -> list[Record]:
        """Remove the tombstone that a child table gets for a deleted OData entity. The store knows its items."""
        if self._log.reader.unnests_removals:
            return [record for record in records if not is_tombstone(record)]
        return records


class TrackedEmitterConsumer(KeyConsumer, EmitterConsumer):
    """Stores the keys of the records, and then writes them. A full read omits those that the target has."""

    _log: KeyTracker

    @override
    async def consume_chunk(self, records: list[Record], result: TransformResult, page: Page) -> None:
        if self._log.reader.unnests_removals:
            await self.consume_records(self._remove_entity_tombstones(records))
        else:
            await super().consume_chunk(records, result, page)

    @override
    async def consume_records(self, records: list[Record]) -> None:
        stream = self.stream
        assert stream.emitter
        undelivered_records = self._log.track_output(records, self.partition, stream.emitter.select_fields)
        has_ignored_bookmark = stream.reads_in_full and not BOOKMARK_GAPS.isdisjoint(stream.read_gaps)
        await EmitterConsumer.consume_records(self, undelivered_records if has_ignored_bookmark else records)


class ParentKeyConsumer(KeyConsumer):
    """Stores the keys of the parent records that a child's consumer receives, so that their deletion is detected."""

    def __init__(self, child_consumer: RecordConsumer, log: ReadLog) -> None:
        super().__init__(child_consumer.stream, child_consumer.partition, child_consumer.bookmark, log)
        self.requires_all_parents = child_consumer.requires_all_parents
        self._child_consumer = child_consumer

    @override
    def register_bookmark_gap(self) -> None:
        self._child_consumer.register_bookmark_gap()

    @override
    def register_unfiltered_query(self) -> None:
        super().register_unfiltered_query()
        self._child_consumer.register_unfiltered_query()

    @override
    async def consume_chunk(self, records: list[Record], result: TransformResult, page: Page) -> None:
        await self.consume_records(records)
        await self._child_consumer.consume_chunk(records, result, page)

    @override
    async def finish_page(self, page: Page, *, has_new_records: bool) -> None:
        await self._child_consumer.finish_page(page, has_new_records=has_new_records)

    @override
    async def wait_for_completion(self) -> bool:
        return await self._child_consumer.wait_for_completion()
