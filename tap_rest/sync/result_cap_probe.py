"""Checks a query that reached `pagination.restart_after` and could not be restarted."""

from collections.abc import Callable, Iterator

from rest_core.templates.context import TemplateContext
from tap_rest.extract.page import Page
from tap_rest.state.tracker import IncrementalTracker
from tap_rest.sync.fetcher import PageFetcher
from tap_rest.sync.runtime import StreamRuntime
from tap_rest.transform.transformer import TransformResult

# A query that ends after exactly `restart_after` records has reached the result cap. With fewer records than
# this, the equality could be a coincidence.
MIN_CAP_DETECTION_COUNT = 20


async def probe_result_cap(
    stream: StreamRuntime,
    tracker: IncrementalTracker,
    record_count: int,
    template_context: TemplateContext,
    transform_page: Callable[[Page], Iterator[TransformResult]],
) -> None:
    """Raise `RestError` if the last query of a window, which had `record_count` records, omitted later ones."""
    restart_after = stream.config.pagination.restart_after
    if not restart_after or record_count < restart_after or tracker.data_loss_risks:
        return

    if record_count == restart_after:
        if restart_after >= MIN_CAP_DETECTION_COUNT:
            raise tracker.build_result_cap_error()
        stream.warn_once(
            "Possible result cap: the last query returned exactly `pagination.restart_after` records, "
            "so newer records may be missing."
        )

    since = stream.comparator.formatter.format_for_request(tracker.get_since_after_max_value())
    if since is None:
        return
    page = await PageFetcher(stream, {**template_context, "since": since}).fetch_next_page()
    if page is None:
        return
    for result in transform_page(page):
        tracker.raise_if_capped(result.records)
