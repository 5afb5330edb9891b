"""What the results of the pagination proof and of the incremental proof show."""

from typing import Literal, NamedTuple

from rest_builder.worker.messages import PaginationResult, SyncReport
from rest_core.console.logging import pluralize


class Finding(NamedTuple):
    """A conclusion, and whether it is good."""

    tone: Literal["success", "warning", "info"]
    text: str


def evaluate_pagination(result: PaginationResult) -> list[Finding]:
    """Return why the read ended, and whether pages overlap."""
    page_count = len(result.record_counts)
    findings = []
    if result.end_reason:
        findings.append(_evaluate_end_reason(result.end_reason, page_count))
    elif page_count and not result.error:
        findings.append(Finding("info", f"The test stopped after {pluralize(page_count, 'page')}. A run continues."))
    elif not result.error:
        findings.append(Finding("info", "This stream fetched no page of its own."))
    if result.repeated_count:
        text = f"Later pages repeat {pluralize(result.repeated_count, 'record')}. Sort the request by a unique field."
        findings.append(Finding("warning", text))
    return findings


def _evaluate_end_reason(end_reason: str, page_count: int) -> Finding:
    text = f"The read ended because {end_reason}."
    if "max_pages" in end_reason:
        return Finding("warning", text)
    if page_count == 1:
        remedy = "If the API has more records, choose a pagination type; otherwise test with a smaller page size."
        return Finding("info", f"{text} Only one page was read, so pagination is untested. {remedy}")
    return Finding("success", text)


def evaluate_incremental(first_run: SyncReport, second_run: SyncReport) -> Finding:
    """Return whether the second run used a bookmark, and whether the API then returned fewer records."""
    if not first_run.emitted_count:
        return Finding("warning", "The first run emitted no records, so there is no bookmark to test.")
    if second_run.emitted_count >= first_run.emitted_count:
        return Finding(
            "warning",
            "The bookmark had no effect: the second run emitted as many records as the first. "
            "Set or check `replication_key`. "
            "Records that changed within `incremental.settle` or `lookback` may be emitted again.",
        )
    if second_run.request_lines == first_run.request_lines:
        return Finding(
            "warning",
            "The bookmark advances, but it is not sent, so each run downloads every record and emits the newer ones. "
            "Add a query parameter with the value {{ since }}.",
        )
    if second_run.received_count >= first_run.received_count:
        return Finding(
            "warning",
            "The bookmark is sent, but the API returned as many records as before, so it ignores the parameter. "
            "Check the parameter's name and `incremental.format`.",
        )
    return Finding("success", "The bookmark advances, and the API applies it.")
