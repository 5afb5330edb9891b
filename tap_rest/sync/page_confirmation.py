"""Reads the pages of a query a second time, to confirm a snapshot. The records are compared but not emitted."""

from collections.abc import Callable, Iterator

from rest_core.errors import RestError
from rest_core.http.errors import RequestError
from tap_rest.extract.page import Page
from tap_rest.sync.fetcher import PageFetcher
from tap_rest.sync.read_status import QueryAudit
from tap_rest.sync.runtime import StreamRuntime
from tap_rest.transform.transformer import TransformResult


async def confirm_pages(
    stream: StreamRuntime,
    fetcher: PageFetcher,
    transform_page: Callable[[Page], Iterator[TransformResult]],
    first_audit: QueryAudit,
) -> bool:
    """Return whether the query of `fetcher` has the records of `first_audit`. Only a fatal error is raised."""
    audit = QueryAudit(stream.config, collects_keys=True)
    try:
        while not fetcher.controller.is_finished and (page := await fetcher.fetch_next_page()):
            for result in transform_page(page):
                audit.observe_records(result.records)
            fetcher.controller.advance(page)
            fetcher.prefetch()
    except RestError as error:
        if isinstance(error, RequestError) and error.is_fatal:
            raise
        stream.warn_once(f"The second read, which confirms the snapshot, failed: {error}")
        return False
    finally:
        fetcher.cancel_pending_requests()
    return audit.has_same_keys(first_audit)
