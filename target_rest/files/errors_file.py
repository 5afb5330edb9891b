"""The errors (dead-letter) files: failed records as Singer messages that can be replayed through the target.

`errors_dir` contains each undelivered record once, so that a replay neither duplicates a record nor restores an older
value. A run appends only to its own file. To change a record of any file, it appends a copy and erases the original.
"""

from collections import defaultdict
from collections.abc import Sequence
from copy import replace
from itertools import count
from pathlib import Path

from rest_core.errors import RestError
from rest_core.helpers.json import Record, loads
from target_rest.files import errors_directory
from target_rest.files.error_metadata import (
    build_error_metadata,
    build_errors_schema,
    build_record_key,
    compute_destination_hashes,
    compute_resource_hash,
    compute_url_hash,
    get_url_without_query,
    has_same_host,
)
from target_rest.files.singer_file import SingerFileWriter
from target_rest.records import ERROR_FIELD, UNWRITTEN_STATUSES, InputStream, PendingRecord, WriteFailure, WriteSuccess
from target_rest.replay import (
    ErrorMetadata,
    ReplayBlockedError,
    ReplayedRecord,
    UnknownOutcomeError,
    compute_content_hash,
    compute_replay_key,
)
lazy from target_rest.files.errors_index import ErrorLine, ErrorsIndex

_MAX_FAILURE_ID = "~"  # It sorts after every ID.


class DeadLetterQueue:
    """Writes the failed records of one run to a new file in `errors_dir`, and updates those of earlier runs.

    Attributes:
        path: This run's file, which exists only after a record has been written.
        record_count: The number of records in that file.
        moved_count: How many of them were moved from earlier files because they became outdated.
        untracked_count: The number of replayed records that were delivered but are in no file of `errors_dir`.
        has_outdated_records: Whether any record was written with the `outdated` flag.
    """

    def __init__(self, directory: str, base_url: str) -> None:
        self.path = Path(directory) / errors_directory.generate_file_name()
        self.record_count = 0
        self.moved_count = 0
        self.untracked_count = 0
        self.has_outdated_records = False
        self._destination = compute_destination_hashes(base_url)
        self._failure_numbers = count()
        self._writer = SingerFileWriter(self.path, "errors_dir", build_errors_schema)
        self._index = ErrorsIndex()
        self._indexed_stream_names: set[str] = set()
        self._indexed_file_stems: set[str] = set()
        self._pending_erasures: dict[str, list[ErrorLine]] = defaultdict(list)  # By file name.
        self._edited_file_names: set[str] = set()

    def validate_directory(self) -> None:
        """Raise `RestError` if this run's file could not be created."""
        with self._writer.wrap_os_errors():
            errors_directory.validate_writable(self.path.parent)

    def load_earlier_files(self) -> None:
        """Index the records that earlier runs have left in `errors_dir`, so that this run can update them."""
        try:
            for path in errors_directory.list_finished_files(self.path.parent):
                self._indexed_file_stems.add(path.stem)
                for record_number, stored_record in enumerate(errors_directory.read_stored_records(path)):
                    self._index_earlier_record(path, record_number, stored_record)
        except OSError as error:
            raise RestError(f"Cannot read {error.filename}: {error.strerror}. Check `errors_dir`") from error

    def find_replay_error(self, record: ReplayedRecord) -> ReplayBlockedError | None:
        """Return the reason not to send `record` now, if `errors_dir` has changed since the record was read from it."""
        lines = self._find_replayed_lines(record)
        origin_file_stem = record.metadata.failure_id.partition("/")[0]
        if not lines and origin_file_stem in self._indexed_file_stems:
            return ReplayBlockedError(replace(record.metadata, is_outdated=True), is_already_replayed=True)
        for line in lines:
            _, metadata = _parse_line(line)
            if metadata.requires_resend_flag and not record.resend_unknown:
                return ReplayBlockedError(metadata)
        return None

    def record_success(
        self, stream: InputStream, success: WriteSuccess, url: str | None, resource_id: str | None
    ) -> int:
        """Remove the replayed records of `success`, and update the earlier failures that have the same keys.

        A failure of this run that the later write replaces completely is removed. Any other may contain data that the
        API lacks, so it is kept and flagged as `outdated`.

        Args:
            stream: The records' stream.
            success: The later write.
            url: The URL of the later write, if the route's URL depends on the record.
            resource_id: Identifies the resource, if the write is a replacement batch.

        Returns:
            The number of this run's failures that were removed.
        """
        if not stream.has_replayed_records and stream.name not in self._indexed_stream_names:
            return 0
        url_hash = compute_url_hash(stream, url)
        if success.status not in UNWRITTEN_STATUSES:
            resource_hash = compute_resource_hash(stream, resource_id or url)
            self._flag_as_outdated(stream, self._find_earlier_resource_lines(resource_hash, success.records))
        replaced_count = 0
        for record in success.records:
            min_id, max_id = self._get_earlier_id_range(record)
            if isinstance(record.data, ReplayedRecord) and not self._erase_replayed_record(record.data):
                self.untracked_count += 1
            record_key = build_record_key(stream, record, url_hash)
            if record_key is None:
                continue
            if success.supersedes_earlier_writes and record.key:
                for line in self._index.find_replaceable_lines(record_key, get_url_without_query(url), max_id):
                    self._erase_line(line)
                    replaced_count += 1
            if success.status not in UNWRITTEN_STATUSES:
                self._flag_as_outdated(stream, self._find_current_lines(stream, record_key, min_id, max_id))
        return replaced_count

    def record_failure(
        self, stream: InputStream, failure: WriteFailure, url: str | None, resource_id: str | None, *, redirect: bool
    ) -> None:
        """Append the records of `failure`, each with its `_sdc_error` metadata, and update their earlier failures.

        Args:
            stream: The records' stream.
            failure: The failed write.
            url: The record's URL, if the route's URL depends on the record.
            resource_id: Identifies the resource, if the records are of a replacement batch.
            redirect: Whether `on_error` is `redirect`. Otherwise a record is appended only if `errors_dir` already
                has it, and must now show that the API may have applied it.
        """
        error = failure.error
        may_have_been_applied = error.outcome == "unknown" and not isinstance(error, ReplayBlockedError)
        if not redirect and not may_have_been_applied:
            return
        resource_hash = compute_resource_hash(stream, resource_id)
        if may_have_been_applied:
            written_resource_hash = compute_resource_hash(stream, resource_id or url)
            self._flag_as_outdated(stream, self._find_earlier_resource_lines(written_resource_hash, failure.records))
        else:
            self._erase_superseded_batch(resource_hash, failure.records)

        metadata = build_error_metadata(failure, self._destination, compute_url_hash(stream, url), resource_hash)
        for record in failure.records:
            record_key = build_record_key(stream, record, metadata.url_hash)
            min_id, max_id = self._get_earlier_id_range(record)
            is_tracked = False
            if isinstance(record.data, ReplayedRecord):
                is_tracked = self._erase_replayed_record(record.data)
            elif redirect and record_key:
                self._erase_repeated_failure(stream, record_key, record.data, error)
            if may_have_been_applied and record_key:
                self._flag_as_outdated(stream, self._find_current_lines(stream, record_key, min_id, max_id))
            if redirect or is_tracked:
                self._write_failed_record(stream, record.data, metadata, max_id, record_key, get_url_without_query(url))
            if metadata.request and metadata.request.uuids:  # The values of a batch are stored with its first record.
                metadata = replace(metadata, request=metadata.request._replace(uuids=[]))

    def sync(self) -> None:
        """Make all changes durable. Copies reach the disk before their originals are erased."""
        self._writer.sync()
        with self._writer.wrap_os_errors():
            while self._pending_erasures:
                file_name, lines = self._pending_erasures.popitem()
                self._edited_file_names.add(file_name)
                errors_directory.erase_lines(self.path.with_name(file_name), lines)

    def close(self) -> None:
        """Close this run's file, or delete it if no record remains, and compact the files that have erased lines.

        An earlier file is never deleted. A script may still refer to it, and it proves that its records were replayed.
        """
        self.sync()
        self._writer.close()
        with self._writer.wrap_os_errors():
            for file_name in self._edited_file_names:
                if file_name == self.path.name and not self.record_count:
                    self.path.unlink()
                else:
                    errors_directory.compact_file(self.path.with_name(file_name))

    def _index_earlier_record(self, path: Path, record_number: int, stored: errors_directory.StoredRecord) -> None:
        stream, data, byte_offset, content = stored
        metadata = ErrorMetadata.parse(data.pop(ERROR_FIELD))
        record_key = None
        resource_hash = None
        if metadata.destination in ("", self._destination):  # Several configs may share `errors_dir`.
            (record,) = stream.build_pending_records([data])
            record_key = build_record_key(stream, record, metadata.url_hash)
            resource_hash = metadata.resource_hash or None
            self._indexed_stream_names.add(stream.name)
        line = ErrorLine(
            file_name=path.name,
            byte_offset=byte_offset,
            content=content,
            failure_id=metadata.failure_id or _format_failure_id(path, record_number),
            replay_key=compute_replay_key(data, metadata),
            record_key=record_key,
            resource_hash=resource_hash,
            url_path="",
            is_outdated=metadata.is_outdated,
            is_replaceable=False,
        )
        self._index.add_line(line)

    def _find_replayed_lines(self, record: ReplayedRecord) -> list[ErrorLine]:
        # Records without an ID can be identical, and each of them has its own line.
        limit = -1 if record.metadata.failure_id else 1
        return self._index.find_replayed_lines(record.replay_key, limit)

    def _get_earlier_id_range(self, record: PendingRecord) -> tuple[str, str]:
        """Return the range of the IDs of the failures that precede `record`. A replayed record's own ID ends it."""
        if not isinstance(record.data, ReplayedRecord):
            return "", _MAX_FAILURE_ID
        if record.data.metadata.failure_id:
            return "", record.data.metadata.failure_id
        if lines := self._find_replayed_lines(record.data):
            return "", lines[0].failure_id
        return self.path.stem, _MAX_FAILURE_ID  # Its age is unknown, except that it follows this run's failures.

    def _erase_replayed_record(self, record: ReplayedRecord) -> bool:
        """Erase the line that `record` was read from, and return whether there was one."""
        destination = record.metadata.destination
        if destination and not has_same_host(destination, self._destination):
            return False  # A replay to a test server must not remove the record from the queue of the real one.
        lines = self._find_replayed_lines(record)
        for line in lines:
            self._erase_line(line)
        return bool(lines)

    def _erase_repeated_failure(self, stream: InputStream, record_key: str, data: Record, error: RestError) -> None:
        """Erase an earlier run's failure of the same content, which a replay would send in addition to `data`.

        An earlier unknown outcome is erased only if `error` repeats it.
        """
        line = self._index.find_latest_line(record_key) if stream.name in self._indexed_stream_names else None
        if line is None or line.file_name == self.path.name:
            return
        earlier_data, metadata = _parse_line(line)
        is_replaceable = metadata.outcome == "rejected" or isinstance(error, UnknownOutcomeError)
        if is_replaceable and compute_content_hash(earlier_data) == compute_content_hash(data):
            self._erase_line(line)

    def _erase_superseded_batch(self, resource_hash: str, records: Sequence[PendingRecord]) -> None:
        """Erase an earlier run's replacement batch, which a replay would merge with the later `records`."""
        if not resource_hash or any(isinstance(record.data, ReplayedRecord) for record in records):
            return
        # The range ends before this run's IDs, because a batch can fail one record at a time.
        for line in self._index.find_resource_lines(resource_hash, "", self.path.stem):
            self._erase_line(line)

    def _find_earlier_resource_lines(self, resource_hash: str, records: Sequence[PendingRecord]) -> list[ErrorLine]:
        """Return the current lines of the replacement batches for a resource that precede all `records`."""
        if not resource_hash:
            return []
        min_ids, max_ids = zip(*map(self._get_earlier_id_range, records), strict=True)
        return self._index.find_resource_lines(resource_hash, max(min_ids), min(max_ids))

    def _find_current_lines(self, stream: InputStream, record_key: str, min_id: str, max_id: str) -> list[ErrorLine]:
        if stream.name not in self._indexed_stream_names:
            return []
        return self._index.find_current_lines(record_key, min_id, max_id)

    def _flag_as_outdated(self, stream: InputStream, lines: list[ErrorLine]) -> None:
        for line in lines:
            data, metadata = _parse_line(line)
            self._append_line(stream, data, replace(metadata, is_outdated=True, failure_id=line.failure_id), line)
            self._erase_line(line)
            if line.file_name != self.path.name:
                self.moved_count += 1

    def _write_failed_record(
        self,
        stream: InputStream,
        data: Record,
        metadata: ErrorMetadata,
        failure_id: str,
        record_key: str | None,
        url_path: str,
    ) -> None:
        """Append a record. A replayed one keeps its `failure_id`, and with it its order among the other versions."""
        if failure_id == _MAX_FAILURE_ID:
            failure_id = _format_failure_id(self.path, next(self._failure_numbers))
        line = ErrorLine(
            file_name=self.path.name,
            byte_offset=0,
            content=b"",
            failure_id=failure_id,
            replay_key=failure_id,
            record_key=record_key,
            resource_hash=metadata.resource_hash or None,
            url_path=url_path,
            is_outdated=metadata.is_outdated,
            is_replaceable=True,
        )
        self._append_line(stream, data, replace(metadata, failure_id=failure_id), line)

    def _append_line(self, stream: InputStream, data: Record, metadata: ErrorMetadata, keys: ErrorLine) -> None:
        """Append a record to this run's file, and index it with the keys of `keys`."""
        if not self.record_count:
            errors_directory.lock_own_file(self._writer.open())
        byte_offset, content = self._writer.write_record(stream, {**data, ERROR_FIELD: metadata.to_dict()})
        line = keys._replace(
            file_name=self.path.name, byte_offset=byte_offset, content=content, is_outdated=metadata.is_outdated
        )
        self._index.add_line(line)
        self._indexed_stream_names.add(stream.name)
        self.record_count += 1
        self.has_outdated_records |= metadata.is_outdated

    def _erase_line(self, line: ErrorLine) -> None:
        self._index.remove_line(line)
        self._pending_erasures[line.file_name].append(line)
        if line.file_name == self.path.name:
            self.record_count -= 1
            if not line.is_replaceable:
                self.moved_count -= 1


def _format_failure_id(path: Path, record_number: int) -> str:
    return f"{path.stem}/{record_number:010}"


def _parse_line(line: ErrorLine) -> tuple[Record, ErrorMetadata]:
    data: Record = loads(line.content)["record"]
    metadata = ErrorMetadata.parse(data.pop(ERROR_FIELD))
    return data, metadata
