"""Looks for records that were modified during a read, and so left its time range. They are not emitted."""

from datetime import timedelta
from typing import Any, override

from rest_core.errors import RestError
from rest_core.helpers.datetimes import get_current_time
from rest_core.helpers.json import Record, get_field_values
from rest_core.http.errors import RequestError
from tap_rest.partitions.context import Partition
from tap_rest.state.windows import TimeWindow
from tap_rest.sync.consumers import RecordConsumer
from tap_rest.sync.runtime import StreamRuntime
from tap_rest.sync.window import WindowSync


class LaterRecordFinder(RecordConsumer):
    """Consumes records until one has a replication key value after `until`."""

    def __init__(self, stream: StreamRuntime, partition: Partition, until: Any) -> None:
        super().__init__(stream, partition, None)
        self.has_later_record = False
        self._until = until

    @property
    @override
    def is_active(self) -> bool:
        return not self.has_later_record

    @override
    async def consume_records(self, records: list[Record]) -> None:
        for value in get_field_values(records, self.stream.config.replication_column or ""):
            self.has_later_record |= self.stream.comparator.is_before(self._until, value)


async def confirm_end_of_range(stream: StreamRuntime, partition: Partition, until: Any) -> bool:
    """Return whether the API has no record that is newer than `until`. Only a fatal error is raised."""
    comparator = stream.comparator
    server_time = get_current_time() + timedelta(seconds=max(comparator.server_clock.offset_seconds, 0))
    window = TimeWindow(since=until, until=comparator.formatter.format_like(until, server_time, round_up=True))
    if not comparator.is_before(until, window.until):
        return True

    finder = LaterRecordFinder(stream, partition, until)
    try:
        await WindowSync(stream.copy_without_outputs(), partition, window, [finder], None).run()
    except RestError as error:
        if isinstance(error, RequestError) and error.is_fatal:
            raise
        stream.warn_once(f"The query for records after `until`, which confirms the snapshot, failed: {error}")
        return False
    return not finder.has_later_record
