"""Checks a query that `pagination.type: auto` ended at a full first page.

Either the result has exactly `pagination.size` records, or the API has truncated it without saying so.
A request for one record fewer distinguishes the two, because an API that reports further pages must then do so.
"""

from rest_core.http.errors import RequestError
from rest_core.http.request import Request
from rest_core.templates.context import TemplateContext
from tap_rest.pagination.controller import PaginationController
from tap_rest.pagination.data_loss import IncompleteResultError
from tap_rest.pagination.detection import find_pagination_hint
from tap_rest.pagination.evidence import find_envelope_fields
from tap_rest.pagination.paginators import NextUrlPaginator, PagePosition
from tap_rest.sync.request_source import RequestSource
from tap_rest.sync.runtime import StreamRuntime
from tap_rest.sync.scheduler import PendingRequest


async def probe_full_page(
    stream: StreamRuntime, source: RequestSource, controller: PaginationController, template_context: TemplateContext
) -> None:
    """Send the probe if the finished query of `controller` needs it.

    Raises:
        IncompleteResultError: The API truncates its response to the page size without any evidence of more pages.
    """
    pagination = stream.config.pagination
    if not pagination.size or pagination.size == 1 or not _has_ended_at_full_first_page(controller):
        return

    probe_size = pagination.size - 1
    paginator = source.create_paginator()
    paginator.config = pagination.model_copy(update={"size": probe_size})
    request = paginator.build_request(Request(source.endpoint, template_context), PagePosition())
    try:
        response = await PendingRequest(stream.sync_context.scheduler, request).wait_for_response()
        page = stream.extractor.extract_page(response, {**stream.template_context, **request.template_context})
    except RequestError:
        return  # The API may accept only certain page sizes.

    if page.record_count != probe_size or find_pagination_hint(page, find_envelope_fields(page)):
        return
    raise IncompleteResultError(
        f"Incomplete pagination: the first page is full ({pagination.size} records), and {response} without "
        "indicating the remaining record, so `pagination.type: auto` cannot find further pages. Set `pagination.type` "
        "as the API's documentation describes, such as `offset` or `page`, or to `none` for only the first page."
    )


def _has_ended_at_full_first_page(controller: PaginationController) -> bool:
    pagination = controller.paginator.config
    position = controller.position
    if pagination.type != "auto" or not pagination.size_param or not isinstance(controller.paginator, NextUrlPaginator):
        return False
    if position.page_count != 1 or position.record_count != pagination.size or pagination.max_pages == 1:
        return False
    return not controller.has_evidence_of_end
