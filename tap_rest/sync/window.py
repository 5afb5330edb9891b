"""Syncs one time window of one partition: fetches its pages, dispatches the records, and saves checkpoints."""

import asyncio
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Any

from rest_core.helpers.datetimes import get_current_time
from rest_core.helpers.json import Record
from rest_core.http.errors import RequestError
from rest_core.templates.context import TIMEZONE_CONTEXT_KEY, TemplateContext
from tap_rest.extract.page import Page
from tap_rest.pagination.completeness import CompletenessVerifier
from tap_rest.pagination.controller import PaginationController
from tap_rest.pagination.data_loss import DataLossRisk, IncompleteResultError
from tap_rest.pagination.paginators import PagePosition
from tap_rest.partitions.context import Partition
from tap_rest.state.bookmark import Bookmark
from tap_rest.state.sorted_progress import SortOrderError
from tap_rest.state.tracker import IncrementalTracker
from tap_rest.state.watermark import KeyedRecords
from tap_rest.state.windows import TimeWindow
from tap_rest.sync.consumers import EmitterConsumer, RecordConsumer, wait_for_consumers
from tap_rest.sync.fetcher import PageFetcher
from tap_rest.sync.nested_lists import validate_nested_lists
from tap_rest.sync.read_status import QueryAudit, ReadGap
from tap_rest.sync.request_source import RequestSource
from tap_rest.sync.runtime import StreamRuntime
from tap_rest.sync.state_binding import compute_sync_id
from tap_rest.transform.transformer import TransformResult
lazy from tap_rest.sync.change_token import update_change_token
lazy from tap_rest.sync.full_page_probe import probe_full_page
lazy from tap_rest.sync.page_confirmation import confirm_pages
lazy from tap_rest.sync.result_cap_probe import probe_result_cap
lazy from tap_rest.sync.window_probes import read_probe_records


class WindowSync:
    """The sync of one window. A stream without `incremental.window` has one window for each partition.

    Attributes:
        consumers: The consumers of the records.
        tracker: Advances their bookmarks after the window ends.
        audit: Decides whether the window is complete.
        is_finished: Whether every page was fetched. It remains false after an
            error, or if all consumers became inactive first.
    """

    def __init__(
        self,
        stream: StreamRuntime,
        partition: Partition,
        window: TimeWindow,
        consumers: list[RecordConsumer],
        change_token: Any,
    ) -> None:
        self.consumers = consumers
        self.tracker = IncrementalTracker(stream.config, stream.comparator, window)
        self.audit = QueryAudit(stream.config, collects_keys=stream.is_snapshot_candidate)
        self.is_finished = False
        self._stream = stream
        self._partition = partition
        self._window = window
        self._request_source = RequestSource(stream.endpoint, stream.create_paginator)
        self._verifier = CompletenessVerifier(stream.config.key_columns)
        self._context_column_values = stream.context_columns.get_column_values(partition)
        self._sync_id = compute_sync_id(partition, window) if stream.resume_checkpoint else ""
        self._template_context: TemplateContext = {**partition.template_context, "token": change_token}
        if stream.config.timezone:
            self._template_context[TIMEZONE_CONTEXT_KEY] = stream.comparator.formatter.timezone
        if stream.config.uses_time_range:
            self._template_context = self._build_range_context(window.since, window.until)

    async def run(self) -> None:
        """Fetch and dispatch every page, then check whether records could have been skipped.

        Raises:
            RestError: A request failed, or its records are invalid.
        """
        stream = self._stream
        checkpoint = stream.resume_checkpoint
        if checkpoint and checkpoint.is_finished(self._sync_id):
            self.is_finished = True
            return

        if self._window.overlap_range and (stream.config.replication_key or stream.config.primary_keys):
            await self._probe_shard_overlap(*self._window.overlap_range)
        self._template_context = await self._run_before_steps(self._template_context)

        started_at = get_current_time()
        resume_position = checkpoint.get_position(self._sync_id) if checkpoint else None
        try:
            controller = await self._read_until_stable(resume_position)
            if not controller.is_finished:
                return
            self._verify_completeness(controller)
            if stream.config.pagination.size_param:
                await probe_full_page(stream, self._request_source, controller, self._template_context)
        except SortOrderError, IncompleteResultError:
            self._rollback_checkpoints()
            raise

        if stream.config.pagination.restart_after:
            record_count = controller.position.record_count
            await probe_result_cap(
                stream, self.tracker, record_count, self._template_context, self._iter_transformed_chunks
            )
        if any(consumer.bookmark for consumer in self.consumers):
            await self._probe_modified_records(started_at)
        if stream.config.incremental.token:
            self._warn_if_change_token_missing()

        await self._finish_audit(controller)
        self.is_finished = True
        if checkpoint and await wait_for_consumers(self.consumers):
            checkpoint.mark_finished(self._sync_id)

    async def _finish_audit(self, controller: PaginationController) -> None:
        """Report the gaps of the window, and confirm its pages if a snapshot depends on them."""
        stream = self._stream
        audit = self.audit
        audit.finish_window(
            controller, self.tracker.data_loss_risks, has_repeated_keys=self._verifier.has_repeated_keys
        )
        stream.register_audit(audit, self._partition)
        if self._verifier.has_repeated_keys:
            stream.register_repeats()
        if not audit.needs_confirmation or not stream.is_snapshot_candidate:
            return
        fetcher = PageFetcher(stream, self._template_context, save_responses=False, request_source=self._request_source)
        if not await confirm_pages(stream, fetcher, self._iter_transformed_chunks, audit):
            stream.add_read_gaps([ReadGap.UNCONFIRMED_PAGES])

    def _build_range_context(self, since: Any, until: Any) -> TemplateContext:
        """Return the template context with the given `since` and `until`."""
        formatter = self._stream.comparator.formatter
        return {
            **self._template_context,
            "since": formatter.format_for_request(since),
            "until": formatter.format_for_request(until),
        }

    async def _run_before_steps(self, template_context: TemplateContext) -> TemplateContext:
        """Run the stream's `before` steps, and return `template_context` with their values."""
        steps = self._stream.before_steps
        if not steps:
            return template_context
        scheduler = self._stream.sync_context.scheduler
        step_values = await scheduler.submit_job(partial(steps.run, scheduler.client, template_context))
        return {**template_context, "before": step_values}

    # Pagination

    async def _read_until_stable(self, resume_position: PagePosition | None) -> PaginationController:
        """Read the query, and read it again if its pages shifted. Return the controller of the last pass."""
        stream = self._stream
        fetcher = PageFetcher(stream, self._template_context, resume_position, request_source=self._request_source)
        while True:
            await self._process_all_pages(fetcher)
            controller = fetcher.controller
            self.tracker.data_loss_risks |= controller.data_loss_risks
            self.audit.observe_pass(controller)
            if not controller.is_finished or not self._verifier.finish_pass(controller):
                return controller

            stream.warn_once("Page drift: records shifted between pages during the sync. Reading the pages again.")
            self._rollback_checkpoints()
            fetcher = PageFetcher(stream, fetcher.template_context, request_source=self._request_source)
            if stream.resume_checkpoint:
                stream.resume_checkpoint.clear_position(self._sync_id)

    def _verify_completeness(self, controller: PaginationController) -> None:
        has_bookmark = all(consumer.bookmark for consumer in self.consumers)
        risks = self._verifier.verify(controller, has_bookmark=has_bookmark)
        self.tracker.data_loss_risks |= risks
        if DataLossRisk.BELOW_TOTAL in risks and not has_bookmark:
            self._stream.warn_once("Slightly fewer records were received than the API's total, which may be stale.")

    async def _process_all_pages(self, fetcher: PageFetcher) -> None:
        """Process pages until the query is finished or no consumer is active."""
        try:
            while not fetcher.controller.is_finished and any(consumer.is_active for consumer in self.consumers):
                await self._process_next_page(fetcher)
        finally:
            fetcher.cancel_pending_requests()

    async def _fetch_page(self, fetcher: PageFetcher) -> Page | None:
        self._stream.empty_request_count += 1
        page = await fetcher.fetch_next_page()
        if page is None:
            self.audit.observe_end_response(fetcher.last_status_code, fetcher.controller)
            return None
        self.audit.observe_page(page, fetcher.controller)
        if on_page := self._stream.sync_context.on_page:
            on_page(self._stream.name, page, fetcher.controller)

        if self._stream.config.replication_key:
            date_header = page.response.headers.get("Date")
            self._stream.comparator.server_clock.observe_date_header(date_header, get_current_time())
        return page

    async def _process_next_page(self, fetcher: PageFetcher) -> None:
        page = await self._fetch_page(fetcher)
        if page is None:
            return

        is_later_page = fetcher.controller.position.page_count > 0
        is_sampling = self._stream.sync_context.scheduler.is_sampling
        if page.has_known_length and not self.tracker.can_restart and not is_sampling:
            # Request the next pages first, so that the network wait overlaps with processing this page.
            fetcher.controller.advance(page)
            fetcher.prefetch()
            await self._dispatch_records(page, fetcher.controller, is_later_page=is_later_page)
        else:
            # The next request, or whether there is one, depends on the records of this page.
            await self._dispatch_records(page, fetcher.controller, is_later_page=is_later_page)
            self._advance_or_restart(fetcher, page)

        controller = fetcher.controller
        self.audit.observe_stop(page, controller)
        validate_nested_lists(
            self._stream, page, is_page_continued=controller.has_next_page, is_later_page=is_later_page
        )
        if not self._verifier.is_rereading:
            await self._save_checkpoints(controller, page)

    def _advance_or_restart(self, fetcher: PageFetcher, page: Page) -> None:
        """Move to the next page, or to a new query with a later `since`."""
        pagination = self._stream.config.pagination
        controller = fetcher.controller
        is_at_max_pages = fetcher.page_count == pagination.max_pages
        record_count = controller.position.record_count + page.record_count
        is_at_result_cap = pagination.restart_after is not None and record_count >= pagination.restart_after

        # At a result cap, the response may wrongly indicate the last page or missing records, so restart first.
        if is_at_result_cap and not is_at_max_pages and self._try_restart_query(fetcher):
            return

        controller.advance(page)
        if is_at_max_pages and (is_at_result_cap or not controller.is_finished):
            controller.stop_at_max_pages()
        elif self.tracker.uses_numeric_pagination and not controller.is_finished:
            self._try_restart_query(fetcher)  # The first page of a new query is not subject to page drift.

    def _try_restart_query(self, fetcher: PageFetcher) -> bool:
        """Start a new query with a later `since` if that makes progress, and return whether it did."""
        since = None if self._verifier.is_rereading else self.tracker.restart_query()
        if since is None:
            return False
        if fetcher.controller.is_positional and fetcher.controller.totals.has_decreased:
            self.tracker.data_loss_risks.add(DataLossRisk.PAGES_SHIFTED)
        self._verifier.reset_keys()
        formatted_since = self._stream.comparator.formatter.format_for_request(since)
        fetcher.start_query({**self._template_context, "since": formatted_since})
        return True

    # Records

    def _iter_transformed_chunks(self, page: Page) -> Iterator[TransformResult]:
        column_values = self._context_column_values
        for raw_records in page.iter_chunks(column_values):
            yield from self._stream.iter_transformed_records(raw_records, page.template_context, column_values)

    async def _dispatch_records(self, page: Page, controller: PaginationController, *, is_later_page: bool) -> None:
        """Pass each active consumer the records of `page` that are new to it, and then finish the page."""
        consumers_with_records: set[RecordConsumer] = set()
        config = self._stream.config
        has_several_chunks = page.is_large or bool(config.explode) or config.uses_delta_link
        for result in self._iter_transformed_chunks(page):
            chunk = self._track_records(result, controller, is_later_page=is_later_page)
            # Filtering hashes the records, so it must finish for all consumers before one can modify a record.
            assignments = [
                (consumer, self._filter_records(chunk, consumer)) for consumer in self.consumers if consumer.is_active
            ]
            for consumer, new_records in assignments:
                if new_records:
                    consumers_with_records.add(consumer)
                    await consumer.consume_chunk(new_records, result, page)
                if consumer.finishes_page_first and not has_several_chunks:
                    await consumer.finish_page(page, has_new_records=bool(new_records))

            if has_several_chunks:
                await asyncio.sleep(0)  # Let other tasks run between chunks.
                if not any(consumer.is_active for consumer in self.consumers):
                    return

        if self._verifier.is_rereading and not consumers_with_records:
            return  # A child stream that reads the response has received these records.
        for consumer in self.consumers:
            if consumer.is_active and (has_several_chunks or not consumer.finishes_page_first):
                await consumer.finish_page(page, has_new_records=consumer in consumers_with_records)

    def _track_records(
        self, result: TransformResult, controller: PaginationController, *, is_later_page: bool
    ) -> KeyedRecords:
        """Register one chunk with the verifier and the tracker, and return the records that are not duplicates."""
        records = result.records
        if self._verifier.is_rereading:
            records = self._verifier.register_records(records)
            self.audit.observe_records(records, is_recovered=True)
            return self.tracker.process_reread_records(self.select_new_records(records, result.dropped_records))

        self.audit.observe_records(records)
        if controller.needs_key_count:
            self._verifier.register_records(records)
        if controller.is_positional:
            self.tracker.detect_shift_across_restarts(records)
        records = self.select_new_records(records, result.dropped_records)
        return self.tracker.process_records(records, result.dropped_records, is_later_page=is_later_page)

    def select_new_records(self, records: list[Record], dropped_records: list[Record]) -> list[Record]:
        """Return the records that no other query of this window has received. Only a tree has other queries."""
        return records

    def _filter_records(self, chunk: KeyedRecords, consumer: RecordConsumer) -> list[Record]:
        if consumer.bookmark:
            return self.tracker.filter_new_records(chunk, consumer.bookmark)
        if self._stream.sync_context.scheduler.is_sampling:
            return chunk.records
        return self.tracker.filter_by_start_date(chunk, self._stream.start_date)

    # State

    async def _save_checkpoints(self, controller: PaginationController, page: Page) -> None:
        """Store the progress after `page`: the change token, sorted bookmarks and the resume position."""
        stream = self._stream
        incremental = stream.config.incremental
        if incremental.token:
            update_change_token(self.tracker, incremental.token, page)

        if incremental.sorted and not stream.error:
            for bookmark in self._get_checkpoint_bookmarks():
                self.tracker.save_checkpoint(bookmark)

        # A position is not resumable with `before` steps: the next run gets new values, such as a job ID.
        if not stream.resume_checkpoint or controller.is_finished or stream.before_steps:
            return
        if await wait_for_consumers(self.consumers):
            stream.resume_checkpoint.save_position(self._sync_id, controller.position)

    def _rollback_checkpoints(self) -> None:
        for bookmark in self._get_checkpoint_bookmarks():
            self.tracker.rollback_checkpoints(bookmark)

    def _warn_if_change_token_missing(self) -> None:
        if self.tracker.next_token is None and self._template_context["token"] is None:
            self._stream.warn_once(
                "No change token: `incremental.token` matches nothing, so the next run is a full sync."
            )

    def _get_checkpoint_bookmarks(self) -> list[Bookmark]:
        """Return the bookmarks that can advance after each page. Only an emitter processes a page synchronously."""
        return [
            consumer.bookmark
            for consumer in self.consumers
            if isinstance(consumer, EmitterConsumer) and consumer.bookmark
        ]

    # Probes: additional queries whose records are inspected but not emitted

    async def _probe_shard_overlap(self, since: Any, until: Any) -> None:
        """Fetch the start of the next window, whose records are left to the shard that owns it.

        If the API rejects such a short range, boundary records may be duplicated, but none is lost.
        """
        try:
            template_context = await self._run_before_steps(self._build_range_context(since, until))
            await read_probe_records(
                self._stream, template_context, self._iter_transformed_chunks, self._window.register_overlap_records
            )
        except RequestError as error:
            if error.is_fatal:
                raise
            self._stream.warn_once(f"Records on a window boundary may be duplicated across shards: {error}")

    async def _probe_modified_records(self, started_at: datetime) -> None:
        """Look for records that were modified during the sync and moved out of this window."""
        time_range = self.tracker.get_modified_during_sync_range(started_at)
        if time_range is None:
            return
        template_context = self._build_range_context(*time_range)
        await read_probe_records(
            self._stream, template_context, self._iter_transformed_chunks, self.tracker.observe_modified_records
        )
