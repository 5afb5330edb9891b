"""Accounting for the result of every record: counters, output files, the `on_error` policy and the run summary."""

from collections import defaultdict
from collections.abc import Sequence

from rest_core.console.logging import is_interactive_terminal
from rest_core.errors import RestError
from rest_core.helpers.json import Record
from rest_core.helpers.loggers import get_masking_logger
from rest_core.helpers.text import to_text
from rest_core.http.client import HttpClient
from rest_core.http.errors import RequestError, append_sentence
from target_rest.config import TargetConfig
from target_rest.counters import StreamCounters
from target_rest.delete_tracker import DeleteTracker
from target_rest.files.errors_file import DeadLetterQueue
from target_rest.records import InputStream, PendingRecord, WriteFailure, WriteResult, WriteStatus, WriteSuccess
from target_rest.replay import ReplayedRecord
from target_rest.routes import Route
from target_rest.write_task import URL_PENDING, WriteTask
lazy from rest_core.http.error_body import truncate_redacted
lazy from target_rest.files.responses_file import ResponsesFileWriter

logger = get_masking_logger(__name__)

_MAX_LOGGED_FAILURES_PER_STREAM = 5
_MAX_LOGGED_KEY_COUNT = 3
_MAX_LOGGED_KEY_LENGTH = 100
_INTERRUPTED_MESSAGE = "The run stopped before the API confirmed this write"
_ACCEPTED_NOTE = (
    "accepted (HTTP 202) but not confirmed, so processing may still fail. "
    "If the API has a status URL, poll it with a `then` step"
)


class RunReporter:
    """Counts the results of a run, writes the errors and responses files, and applies `on_error` and `max_errors`.

    Attributes:
        stream_counters: The counts so far, by stream name.
        delete_tracker: Knows whether the paths of the DELETE requests so far exist.
    """

    def __init__(self, config: TargetConfig, client: HttpClient) -> None:
        self.stream_counters: dict[str, StreamCounters] = defaultdict(StreamCounters)
        self.delete_tracker = DeleteTracker()
        self._config = config
        self._base_context = client.request_builder.base_context
        self._failed_count = 0
        self._ignored_count = 0
        self._errors_file = DeadLetterQueue(config.errors_dir, client.base_url or config.base_url)
        self._reaches_api = not config.dry_run and not client.is_offline
        if self._reaches_api:
            self._errors_file.load_earlier_files()
        if not config.dry_run and any(config.get_on_error(route) == "redirect" for route in config.streams):
            self._errors_file.validate_directory()
        self._is_errors_file_complete = False  # True after it has been closed with all its records on disk.
        self._responses_file: ResponsesFileWriter | None = None
        if config.responses_file and not config.dry_run:
            self._responses_file = ResponsesFileWriter(config.responses_file)

    def record_result(self, task: WriteTask, result: WriteResult) -> RestError | None:
        """Account for the result of some or all records of `task`.

        Returns:
            The error that must stop the run because of `on_error` or `max_errors`, or None to continue.
        """
        if isinstance(result, WriteFailure):
            return self._record_failure(task, result)
        self._record_success(task, result)
        return None

    def record_skipped(self, stream: InputStream, route: Route, records: Sequence[Record]) -> None:
        """Account for records that `route` discards without a task."""
        self.stream_counters[stream.name].skipped_count += len(records)

    def supersede_failures(self, stream: InputStream, record: PendingRecord) -> None:
        """Update `errors_dir` for a record that the API already has, as if the record had been sent."""
        if self._reaches_api:
            self._errors_file.record_success(stream, WriteSuccess([record], WriteStatus.SENT), None, None)

    def record_interruption(self, task: WriteTask, results: list[WriteResult]) -> None:
        """Note in `errors_dir` that the API may have applied the records of `task` that are not in `results`.

        A replayed record then requires `--resend-unknown`, and so do the earlier failures that have the same key.
        """
        if not self._reaches_api or task.url is URL_PENDING:
            return
        # A fallback request has its own `PendingRecord` objects, which share their `data` with the originals.
        finished_ids = {id(record.data) for result in results for record in result.records}
        records = [record for record in task.records if id(record.data) not in finished_ids]
        if records:
            failure = WriteFailure(records, RequestError(_INTERRUPTED_MESSAGE, outcome="unknown"))
            resource_id = self._build_resource_id(task)
            self._errors_file.record_failure(task.stream, failure, task.record_url, resource_id, redirect=False)

    def partition_replayable(self, records: list[PendingRecord]) -> tuple[list[PendingRecord], list[WriteFailure]]:
        """Return the records that may be sent now, and a failure for each replayed record that must not be."""
        sendable_records = []
        failures = []
        for record in records:
            if isinstance(record.data, ReplayedRecord) and (error := self._errors_file.find_replay_error(record.data)):
                failures.append(WriteFailure([record], error))
            else:
                sendable_records.append(record)
        return sendable_records, failures

    def raise_if_failed_at_end(self) -> None:
        """Raise `RestError` if `fail_at_end` is set and any record has failed."""
        if self._config.fail_at_end and self._failed_count:
            raise RestError(f"{_format_record_count(self._failed_count)} not delivered, and `fail_at_end` is set")

    def get_progress_counts(self) -> dict[str, dict[str, int]]:
        """Return the counts for the progress display. This method can be called from another thread."""
        counters_snapshot = dict(self.stream_counters)
        return {
            stream_name: {
                "records": counters.submitted_count,
                "skipped": counters.skipped_count + counters.unchanged_count,
                "failed": counters.failed_count,
            }
            for stream_name, counters in counters_snapshot.items()
        }

    def get_summary_counts(self) -> dict[str, dict[str, int]]:
        """Return the counts for `summary_file`. This method can be called from another thread."""
        return {stream_name: counters.to_dict() for stream_name, counters in dict(self.stream_counters).items()}

    def sync_files(self) -> None:
        """Flush and fsync the errors file and the responses file."""
        self._errors_file.sync()
        if self._responses_file:
            self._responses_file.sync()

    def close(self) -> None:
        """Close the errors file and the responses file."""
        try:
            self._errors_file.close()
            self._is_errors_file_complete = True
        finally:
            if self._responses_file:
                self._responses_file.close()

    def log_summary(self) -> None:
        """Log the counts of each stream, and a warning if any records were not delivered."""
        if not is_interactive_terminal():  # On a terminal, the progress display shows the final counts.
            suffix = " (dry run)" if self._config.dry_run else ""
            for stream_name, counters in self.stream_counters.items():
                logger.info("%s%s: %s", stream_name, suffix, counters.format_summary())
        if self._config.dry_run:
            logger.info("This was a dry run: nothing was sent")
        accepted_count = sum(counters.accepted_count for counters in self.stream_counters.values())
        if accepted_count:
            logger.info("%s %s", _format_record_count(accepted_count), _ACCEPTED_NOTE)
        for message in self.delete_tracker.iter_warnings():
            logger.warning("%s", message)
        if self._ignored_count:
            subject = _format_record_count(self._ignored_count)
            logger.warning("%s NOT delivered, and discarded because `on_error` is `ignore`", subject)
        if self._is_errors_file_complete:
            self._log_errors_file()

    def _log_errors_file(self) -> None:
        errors_file = self._errors_file
        if errors_file.untracked_count and self._reaches_api:
            logger.warning(
                "%s replayed but not removed from `errors_dir` (%s), so another replay would send them again. "
                "Delete the replayed file",
                _format_record_count(errors_file.untracked_count),
                errors_file.path.parent,
            )
        if errors_file.moved_count:
            subject = _format_record_count(errors_file.moved_count)
            logger.info("%s flagged as outdated and moved from earlier errors files to %s", subject, errors_file.path)
        failed_count = errors_file.record_count - errors_file.moved_count
        if not failed_count:
            return
        hint = "To replay them, pipe that file into target-rest with the same config"
        has_unknown_outcomes = any(counters.unknown_count for counters in self.stream_counters.values())
        if self._errors_file.has_outdated_records or has_unknown_outcomes:
            hint += ". Records that are outdated or have an unknown outcome also require --resend-unknown"
        subject = _format_record_count(failed_count)
        logger.warning("%s NOT delivered, and written to the errors file %s. %s", subject, self._errors_file.path, hint)

    def _build_resource_id(self, task: WriteTask) -> str | None:
        """Identify the resource that `task` replaces, or return None unless its records are of a replacement batch."""
        key_builder = task.route.key_builder
        if not key_builder.can_replace_resource:
            return None
        return key_builder.build_resource_id(
            {**self._base_context, **task.stream.build_record_context(task.records[0])}
        )

    def _record_success(self, task: WriteTask, success: WriteSuccess) -> None:
        stream = task.stream
        counters = self.stream_counters[stream.name]
        record_count = len(success.records)
        if success.status is WriteStatus.SKIPPED:
            counters.skipped_count += record_count
        elif success.status is WriteStatus.UNCHANGED:
            counters.unchanged_count += record_count
        elif success.status is WriteStatus.ACCEPTED:
            counters.accepted_count += record_count
        else:
            counters.sent_count += record_count
        if success.method:
            counters.counts_by_method[success.method] += record_count
        if success.status is WriteStatus.ALREADY_DELETED:
            counters.already_deleted_count += record_count
        if success.response and success.response.method == "DELETE":
            self.delete_tracker.record_response(stream.name, task.route.config.path, success.response)
        if self._responses_file:
            self._responses_file.write_success(stream, success)
        resource_id = self._build_resource_id(task)
        counters.superseded_count += self._errors_file.record_success(stream, success, task.record_url, resource_id)

    def _record_failure(self, task: WriteTask, failure: WriteFailure) -> RestError | None:
        stream = task.stream
        counters = self.stream_counters[stream.name]
        record_count = len(failure.records)
        should_log = counters.failed_count < _MAX_LOGGED_FAILURES_PER_STREAM
        if failure.error.outcome == "unknown":
            counters.unknown_count += record_count
        else:
            counters.rejected_count += record_count

        on_error = task.route.on_error
        if not self._config.dry_run:
            resource_id = self._build_resource_id(task)
            self._errors_file.record_failure(
                stream, failure, task.record_url, resource_id, redirect=on_error == "redirect"
            )
        if on_error == "fail":
            hint = "Set `on_error: redirect` to write failed records to the errors (dead-letter) file and continue"
            return RestError(append_sentence(_format_failure(stream, failure, include_keys=True), hint))
        if should_log:
            logger.warning("%s", _format_failure(stream, failure, include_keys=on_error == "ignore"))
        if on_error == "ignore":
            self._ignored_count += record_count

        self._failed_count += record_count
        max_errors = self._config.max_errors
        if max_errors is not None and self._failed_count > max_errors:
            last_error = _format_failure(stream, failure, include_keys=on_error == "ignore")
            return RestError(
                f"Too many failed records: more than {max_errors} (`max_errors`). Last error: {last_error}"
            )
        return None


def _format_failure(stream: InputStream, failure: WriteFailure, *, include_keys: bool) -> str:
    """Describe a failure without the contents of its records, which must not appear in logs.

    `include_keys` adds their primary keys, for a failure that is not written to the errors file.
    """
    record_count = len(failure.records)
    subject = "a record" if record_count == 1 else f"a batch of {record_count} records"
    if include_keys and stream.primary_keys:
        subject += f" ({_format_keys(stream, failure)})"
    outcome = "has an unknown outcome" if failure.error.outcome == "unknown" else "failed"
    reason = str(failure.error).rstrip(".")
    return f"Stream '{stream.name}': {subject} {outcome}: {reason}"


def _format_keys(stream: InputStream, failure: WriteFailure) -> str:
    """Return the primary keys of the first records of `failure`, such as `id=1; id=2`."""
    keys = []
    for record in failure.records[:_MAX_LOGGED_KEY_COUNT]:
        key = ", ".join(f"{name}={to_text(record.data.get(name))}" for name in stream.primary_keys)
        keys.append(truncate_redacted(key, _MAX_LOGGED_KEY_LENGTH))
    if len(failure.records) > _MAX_LOGGED_KEY_COUNT:
        keys.append("…")
    return "; ".join(keys)


def _format_record_count(count: int) -> str:
    return "1 record was" if count == 1 else f"{count} records were"
