"""Additional queries of a window, whose records are inspected but not emitted."""

from collections.abc import Callable, Iterator

from rest_core.helpers.json import Record
from rest_core.templates.context import TemplateContext
from tap_rest.extract.page import Page
from tap_rest.sync.fetcher import PageFetcher
from tap_rest.sync.runtime import StreamRuntime
from tap_rest.transform.transformer import TransformResult


async def read_probe_records(
    stream: StreamRuntime,
    template_context: TemplateContext,
    transform_page: Callable[[Page], Iterator[TransformResult]],
    on_records: Callable[[list[Record]], object],
) -> None:
    """Fetch every page of the query for `template_context`, and call `on_records` with each transformed chunk."""
    fetcher = PageFetcher(stream, template_context, save_responses=False)
    while not fetcher.controller.is_finished:
        page = await fetcher.fetch_next_page()
        if page is None:
            return
        for result in transform_page(page):
            on_records(result.records)
        fetcher.controller.advance(page)
