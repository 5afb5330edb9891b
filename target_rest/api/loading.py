"""Runs one pipeline on an iterable of records."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from rest_core.embedding import translate_errors
from rest_core.helpers.threads import join_threads
from rest_core.signals import start_background_job, wait_until_done
from target_rest.api.feed import RecordFeed
from target_rest.pipeline import Pipeline


@dataclass(frozen=True, kw_only=True)
class WriteCounts:
    """The number of records with each outcome.

    Attributes:
        records: All records, after stream maps.
        sent: The API has confirmed the write.
        accepted: The API responded with HTTP 202, so it may apply the write later.
        unchanged: The API already has the content, so no request was sent.
        skipped: The config discarded the record, or a later version replaced it.
        rejected: The API did not apply the write.
        unknown: The API may have applied the write.
    """

    records: int = 0
    sent: int = 0
    accepted: int = 0
    unchanged: int = 0
    skipped: int = 0
    rejected: int = 0
    unknown: int = 0


def load_records(pipeline: Pipeline, feed: RecordFeed, records: Iterable[Any]) -> WriteCounts:
    """Run `pipeline` on a background thread while this thread passes `records` to it through `feed`.

    Raises:
        RestError: If a record is invalid or a write failure stops the run.
        BaseException: Any exception from `records`, after the earlier records have been delivered.
    """
    future = start_background_job(partial(pipeline.run, feed.read_bytes))
    future.add_done_callback(lambda _: feed.close())
    try:
        try:
            feed.write_records(records)
        except Exception:
            feed.close()
            wait_until_done(future)
            raise
        feed.close()
        wait_until_done(future)
    except BaseException as error:
        if not future.done():  # The host's signal handler has raised, as with `KeyboardInterrupt`.
            pipeline.dispatcher.interrupt(error)
            wait_until_done(future)
        raise

    with translate_errors():
        future.result()
    join_threads(pipeline.dispatcher.threads)
    total_counts = Counter[str]()
    for counts in pipeline.reporter.get_summary_counts().values():  # Stream maps may have made several streams.
        total_counts.update(counts)
    return WriteCounts(**total_counts)
