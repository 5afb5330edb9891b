"""Syncs a window that may be too large for the API: `incremental.max_records` and `do: split`."""

from collections import deque
from typing import NamedTuple, override

from rest_core.errors import RestError
from rest_core.http.errors import RequestError, append_sentence
from rest_core.response import RuleAction
from tap_rest.extract.page import Page
from tap_rest.state.window_halving import halve_window
from tap_rest.state.windows import TimeWindow
from tap_rest.sync.fetcher import PageFetcher
from tap_rest.sync.nested_lists import validate_nested_lists
from tap_rest.sync.window import WindowSync

MAX_BUFFERED_BYTES = 8 * 2**20


class WindowSplit(Exception):
    """Makes the caller sync `halves` instead of the window. It does not indicate a failure."""

    def __init__(self, halves: tuple[TimeWindow, TimeWindow]) -> None:
        super().__init__()
        self.halves = halves


class BufferedPage(NamedTuple):
    """A fetched page whose records are not dispatched yet."""

    page: Page
    is_later_page: bool
    is_page_continued: bool


class SplittableWindowSync(WindowSync):
    """Dispatches records only after the last page shows that the window is small enough.

    A window that is split has therefore emitted nothing, and its halves emit no duplicates.
    """

    @override
    async def run(self) -> None:
        """Sync the window.

        Raises:
            WindowSplit: The window is too large.
            RestError: The window is too large and cannot be halved, or its sync failed.
        """
        self.tracker.can_restart = False  # `max_records` applies to one query for the entire window.
        try:
            await super().run()
        except RequestError as error:
            if error.response and error.response.rule_action == RuleAction.SPLIT:
                raise self._build_split(str(error)) from None
            raise

    @override
    async def _process_all_pages(self, fetcher: PageFetcher) -> None:
        if self._stream.sync_context.scheduler.is_sampling:
            await super()._process_all_pages(fetcher)
            return

        try:
            buffered_pages = await self._fetch_all_pages(fetcher)
        finally:
            fetcher.cancel_pending_requests()

        if buffered_pages is None:
            fetcher.page_count = 0
            fetcher.start_query(fetcher.template_context)
            await super()._process_all_pages(fetcher)
            self._raise_if_capped(fetcher.controller.position.record_count)  # Records may have been added since.
            return

        while buffered_pages:
            page, is_later_page, is_page_continued = buffered_pages.popleft()
            await self._dispatch_records(page, fetcher.controller, is_later_page=is_later_page)
            validate_nested_lists(self._stream, page, is_page_continued=is_page_continued, is_later_page=is_later_page)

    async def _fetch_all_pages(self, fetcher: PageFetcher) -> deque[BufferedPage] | None:
        """Return the pages of the query, or None if they exceed `MAX_BUFFERED_BYTES` and must be fetched again."""
        buffered_pages: deque[BufferedPage] = deque()
        buffered_bytes = 0
        is_buffer_full = False
        while not fetcher.controller.is_finished and any(consumer.is_active for consumer in self.consumers):
            page = await self._fetch_page(fetcher)
            if page is None:
                break
            controller = fetcher.controller
            is_later_page = controller.position.page_count > 0
            page.count_all_records()
            # At a result cap, the response may indicate missing records, for which `advance` would fail the stream.
            self._raise_if_capped(controller.position.record_count + page.record_count)
            controller.advance(page)
            self.audit.observe_stop(page, controller)
            fetcher.prefetch()

            if page.record_count and buffered_bytes > MAX_BUFFERED_BYTES:
                is_buffer_full = True
                buffered_pages.clear()
            if not is_buffer_full:
                buffered_pages.append(BufferedPage(page, is_later_page, controller.has_next_page))
                buffered_bytes += page.response.body.size
        return None if is_buffer_full else buffered_pages

    def _raise_if_capped(self, record_count: int) -> None:
        max_records = self._stream.config.incremental.max_records
        if max_records and record_count >= max_records:
            raise self._build_split(f"The query reached `incremental.max_records` ({max_records})")

    def _build_split(self, reason: str) -> WindowSplit | RestError:
        """Return the exception to raise for a window that is too large. `on_error` cannot skip its `RestError`."""
        halves = halve_window(self._window, self._stream.comparator.formatter)
        if halves:
            return WindowSplit(halves)
        since = self._template_context["since"]
        until = self._template_context["until"]
        problem = append_sentence(f"Cannot split the window from {since} to {until} any further: {reason}", "")
        return RestError(
            f"{problem}Set a more precise `incremental.format` if the API accepts one, "
            "or narrow the query with `for_each`."
        )
