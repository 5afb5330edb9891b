"""Fetches the pages of a query in order, and prefetches predictable pages concurrently."""

from collections.abc import Callable
from http import HTTPStatus
from itertools import islice

from rest_core.errors import BookmarkResetError
from rest_core.http.errors import RequestError, build_request_error
from rest_core.http.request import Request
from rest_core.response import Response, RuleAction
from rest_core.templates.context import TemplateContext
from tap_rest.extract.page import Page
from tap_rest.pagination.controller import PaginationController
from tap_rest.pagination.empty_body import has_empty_body
from tap_rest.pagination.end_reason import EndReason
from tap_rest.pagination.loop_detection import PageStatus
from tap_rest.pagination.paginators import PagePosition
from tap_rest.sync.request_source import RequestSource
from tap_rest.sync.runtime import StreamRuntime
from tap_rest.sync.scheduler import PendingRequest
lazy from tap_rest.output.response_files import ResponseFileWriter
lazy from tap_rest.sync.first_page import detect_first_page_number

MAX_PREFETCH_BYTES = 20 * 2**20
# A smaller page is processed in about the time that yielding to the workers would take.
_MIN_YIELD_RESPONSE_BYTES = 64 * 1024
CLIENT_ERROR_STATUS_CODES = range(HTTPStatus.BAD_REQUEST, HTTPStatus.INTERNAL_SERVER_ERROR)
END_OF_PAGES_STATUS_CODES = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.RANGE_NOT_SATISFIABLE)
MISSING_PARENT_STATUS_CODES = (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)


class PageFetcher:
    """Sends the requests of a `PaginationController` and extracts the pages.

    Attributes:
        controller: The controller of the current query. The caller advances it after each page.
        template_context: The variables of the current query.
        page_count: The number of pages fetched, across all queries.
        last_status_code: The HTTP status of the latest response that did not fail.
    """

    def __init__(
        self,
        stream: StreamRuntime,
        template_context: TemplateContext,
        resume_position: PagePosition | None = None,
        *,
        save_responses: bool = True,
        request_source: RequestSource | None = None,
    ) -> None:
        """Start the first query.

        Args:
            stream: The stream to request.
            template_context: The variables of the partition and the window.
            resume_position: The position that an earlier run stored, if any.
            save_responses: Whether the stream's `save_to` setting applies.
            request_source: The request to send, if it is not the stream's own.
        """
        self.page_count = 0
        self.last_status_code = 0
        self._stream = stream
        self._request_source = request_source or RequestSource(stream.endpoint, stream.create_paginator)
        self._scheduler = stream.sync_context.scheduler
        self._pending_requests: list[tuple[PagePosition, PendingRequest]] = []  # In page order.
        self._has_predicted_pages = False
        self._is_resuming = resume_position is not None  # Until the API accepts the stored position.
        self._empty_body_position: PagePosition | None = None
        self._max_response_bytes = 1
        self._response_writer = None
        if stream.config.save_to and save_responses:
            self._response_writer = ResponseFileWriter(stream.config.save_to, stream.extractor.peek_records)
        self.start_query(template_context, resume_position)

    def start_query(self, template_context: TemplateContext, start_position: PagePosition | None = None) -> None:
        """Replace the current query with a new one, at `start_position` or at its first page."""
        endpoint, create_paginator = self._request_source
        self.template_context = template_context
        first_request = Request(endpoint, template_context, get_response_context=self._create_response_context_getter())
        self.controller = PaginationController(self._stream.config, create_paginator(), first_request, start_position)
        self.cancel_pending_requests()

    async def fetch_next_page(self) -> Page | None:
        """Return the page at the controller's position, or None if `on_reply` or `on_repeat` ends the query.

        Raises:
            BookmarkResetError: An `on_reply` rule has the action `reset`.
            RestError: The request failed, or the page is invalid or repeated.
        """
        if self.controller.needs_start_detection:
            first_page_number = await detect_first_page_number(self._stream, self.controller)
            self.start_query(self.template_context, PagePosition(token=first_page_number))

        if not self._pending_requests:
            self._submit_request(self.controller.position)
        _, pending_request = self._pending_requests.pop(0)
        template_context: TemplateContext = {
            **self._stream.template_context,
            **pending_request.request.template_context,
        }
        try:
            response = await pending_request.wait_for_response()
        except RequestError as error:
            self._save_response(error.response, template_context)
            # A 400 that says "token expired" is fatal as a credential error, but it may be about the saved page token.
            may_reject_token = not error.is_fatal or error.status_code == HTTPStatus.BAD_REQUEST
            if self._is_resuming and may_reject_token and error.status_code in CLIENT_ERROR_STATUS_CODES:
                return await self._restart_from_first_page()
            raise self._add_error_hint(error) from None

        self._save_response(response, template_context)
        self.last_status_code = response.status_code
        self._max_response_bytes = max(self._max_response_bytes, response.body.size)
        if response.rule_action == RuleAction.RESET:
            if self._is_resuming:
                return await self._restart_from_first_page()
            raise BookmarkResetError(build_request_error(response))
        self._is_resuming = False
        if response.rule_action == RuleAction.END:
            # An error status may come from a result cap, so only a successful response overrides a total.
            self.controller.finish(EndReason.END_RULE, is_explicit=response.status_code < HTTPStatus.BAD_REQUEST)
            return None

        page = self._stream.extractor.extract_page(response, template_context)
        page = self.controller.paginator.filter_page(page)
        if self._needs_second_request(page):
            self._discard_prefetched_pages()
            return await self.fetch_next_page()

        if await self._classify_page(page, template_context) is PageStatus.REPEATS_PREVIOUS:
            self.controller.finish(EndReason.REPEATED_PAGE)
            return None
        self.page_count += 1
        return page

    def prefetch(self) -> None:
        """Request the page at the controller's position and the predicted pages after it, without waiting."""
        controller = self.controller
        if controller.is_finished or controller.needs_start_detection:
            self.cancel_pending_requests()
            return

        if controller.totals.has_changed or self._is_mispredicted:
            self._discard_prefetched_pages()
        if not self._pending_requests:
            self._submit_request(controller.position)
            if self._max_response_bytes >= _MIN_YIELD_RESPONSE_BYTES:
                self._scheduler.yield_to_workers()

        # Without a total, a predicted page may be after the last page, which would waste a rate-limited request.
        may_waste_quota = bool(self._request_source.endpoint.quotas) and not controller.totals.has_total
        # A successful page may ask for a pause, which a page that is already in flight could not honor.
        may_pause = any(rule.do == "ok" for rule in self._request_source.endpoint.wait_rules)
        if controller.paginator.is_predictable and not may_waste_quota and not may_pause:
            self._submit_predicted_requests()

    def cancel_pending_requests(self) -> None:
        """Cancel the requests for all pages that have not been returned yet."""
        for _, pending_request in self._pending_requests:
            pending_request.cancel()
        self._pending_requests.clear()
        self._has_predicted_pages = False

    def _needs_second_request(self, page: Page) -> bool:
        """Return whether to discard `page` and request it again."""
        controller = self.controller
        if self._has_predicted_pages and controller.history.overlaps_previous_page(page):
            return True  # This page may have been served before the previous one.

        # An empty body may follow the last numbered page, but is also a common transient fault.
        is_later_numbered_page = controller.paginator.is_predictable and controller.position.page_count > 0
        if page.record_count or not is_later_numbered_page or not has_empty_body(page.response):
            return False
        is_first_empty_body = controller.position != self._empty_body_position
        self._empty_body_position = controller.position
        return is_first_empty_body

    async def _classify_page(self, page: Page, template_context: TemplateContext) -> PageStatus:
        """Compare `page` with the earlier pages, and send the probe that loop detection may need."""
        controller = self.controller
        page_status = controller.history.register_page(page, controller.position.token)
        if page_status is not PageStatus.NEEDS_PROBE:
            return page_status

        request = controller.build_request(controller.position)
        try:
            response = await PendingRequest(self._scheduler, request).wait_for_response()
            probe_page = self._stream.extractor.extract_page(response, template_context)
        except RequestError as error:
            if error.is_fatal:
                raise
            return PageStatus.PROGRESS  # The token may be valid only once.
        return controller.history.register_probe(probe_page)

    @property
    def _is_mispredicted(self) -> bool:
        """Whether the next pending request is for a different position than the controller's."""
        if not self._pending_requests:
            return False
        predicted_position, _ = self._pending_requests[0]
        return predicted_position != self.controller.position

    def _submit_request(self, position: PagePosition) -> None:
        request = self.controller.build_request(position)
        self._pending_requests.append((position, PendingRequest(self._scheduler, request)))

    def _submit_predicted_requests(self) -> None:
        """Prefetch as many pages as the concurrency limit and `MAX_PREFETCH_BYTES` allow."""
        submitted_count = len(self._pending_requests) - 1  # The first pending request is not a prediction.
        concurrency_limit = submitted_count + max(self._scheduler.prefetch_capacity, 0)
        memory_limit = MAX_PREFETCH_BYTES // self._max_response_bytes
        target_count = max(min(concurrency_limit, memory_limit), submitted_count)
        for position in islice(self.controller.predict_positions(), submitted_count, target_count):
            self._submit_request(position)
            self._has_predicted_pages = True

    def _discard_prefetched_pages(self) -> None:
        """Discard the prefetched pages, which may be stale because the API's list has changed."""
        self.controller.reset_prefetch_depth()
        self.cancel_pending_requests()

    async def _restart_from_first_page(self) -> Page | None:
        self._stream.warn_once("The API rejected the page position saved by `resume`. Restarting from the first page.")
        self._is_resuming = False
        self.start_query(self.template_context)
        return await self.fetch_next_page()

    def _create_response_context_getter(self) -> Callable[[Response], TemplateContext] | None:
        """Create the function that provides `rows` and `last` to `on_reply` rules, if any rule uses them."""
        if not self._stream.rules_use_records:
            return None
        extractor = self._stream.extractor
        template_context: TemplateContext = {**self._stream.template_context, **self.template_context}
        return lambda response: extractor.peek_records(response, template_context)

    def _save_response(self, response: Response | None, template_context: TemplateContext) -> None:
        if response and self._response_writer:
            self._response_writer.save_response(response, template_context, self.page_count)

    def _add_error_hint(self, error: RequestError) -> RequestError:
        """Suggest a setting if the error could be the end of pagination, or a deleted parent record."""
        is_later_numbered_page = self.controller.paginator.is_predictable and self.controller.position.page_count > 0
        if is_later_numbered_page and error.status_code in END_OF_PAGES_STATUS_CODES:
            rule = f"on_reply: [{{status: {error.status_code}, do: end}}]"
            return error.add_hint(f"If the API returns this status after its last page, add `{rule}`.")

        config = self._stream.config
        has_parent = "parent" in self.template_context
        if has_parent and config.on_error == "fail" and error.status_code in MISSING_PARENT_STATUS_CODES:
            return error.add_hint("To skip such parent records, set `on_error` or add an `on_reply` rule.")
        return error
