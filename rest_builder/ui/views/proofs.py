"""The cards that run a stream to test its pagination and its incremental replication."""

from collections.abc import Callable

from nicegui import ui

from rest_builder.findings import evaluate_incremental, evaluate_pagination
from rest_builder.ui.job_panels import JobRunner, add_result_notices
from rest_builder.ui.session import Session
from rest_builder.ui.widgets import (
    add_box,
    add_button,
    add_card,
    add_code,
    add_diff,
    add_labelled,
    add_notice,
    add_statistics,
)
from rest_builder.worker.messages import IncrementalJob, IncrementalResult, PaginationJob, PaginationResult, Result

_MAX_LISTED_PAGE_SIZES = 20


def add_pagination_proof(session: Session) -> None:
    """Add the card that follows the stream's pages."""
    with add_card("Proof", "Follows the pages as a run does, and shows why the read ends."):
        _add_proof(session, "Test pagination", PaginationJob, PaginationResult, _add_pagination_result)


def add_incremental_proof(session: Session) -> None:
    """Add the card that syncs the stream twice."""
    with add_card("Proof", "Syncs the stream twice, the second time with the first run's state. Nothing is stored."):
        _add_proof(session, "Test incremental replication", IncrementalJob, IncrementalResult, _add_incremental_result)


def _add_proof[ResultT: Result](
    session: Session,
    label: str,
    job_type: type[PaginationJob | IncrementalJob],
    result_type: type[ResultT],
    add_result: Callable[[ResultT], None],
) -> None:
    """Add a button that starts a job, and its result for as long as the config is unchanged."""
    state_key = (label, session.document.path, session.item_index)

    def show_result() -> None:
        version, result = session.view_state.get(state_key, (None, None))
        with result_area.clear():
            if version == session.document.version:
                add_result_notices(result)
                add_result(result)

    def start_job() -> None:
        version = session.document.version

        def handle_result(result: ResultT) -> None:
            session.view_state[state_key] = (version, result)
            show_result()

        result_area.clear()
        job = job_type(config_path=str(session.write_snapshot()), stream_name=session.item_name)
        job_runner.start("Reading the stream…", job, result_type, handle_result)

    with add_box("line"):
        add_button(label, "o_science", start_job)
    job_runner = JobRunner(session)
    result_area = add_box("stack result-area")
    show_result()
    session.on_change(show_result)


def _add_pagination_result(result: PaginationResult) -> None:
    for finding in evaluate_pagination(result):
        add_notice(*finding)
    if not result.record_counts:
        return
    add_statistics(
        {
            "Pages": f"{len(result.record_counts):,}",
            "Records": f"{sum(result.record_counts):,}",
            "Overlapping records": f"{result.repeated_count:,}",
        }
    )
    page_sizes = ", ".join(map(str, result.record_counts[:_MAX_LISTED_PAGE_SIZES]))
    suffix = ", …" if len(result.record_counts) > _MAX_LISTED_PAGE_SIZES else ""
    ui.label(f"Records on each page: {page_sizes}{suffix}").classes("muted")
    if len(result.request_lines) > 1:
        with add_labelled("The second request, as a difference from the first"):
            add_diff(*result.request_lines)


def _add_incremental_result(result: IncrementalResult) -> None:
    if result.error:
        return
    first_run, second_run = result.runs
    add_notice(*evaluate_incremental(first_run, second_run))
    add_statistics(
        {
            "Records in the first run": f"{first_run.emitted_count:,}",
            "Records in the second run": f"{second_run.emitted_count:,}",
            "Records not downloaded again": f"{max(first_run.received_count - second_run.received_count, 0):,}",
        }
    )
    with add_labelled("The second run's request, as a difference from the first run's"):
        add_diff(first_run.request_lines, second_run.request_lines)
    with add_labelled("The state after the first run"):
        add_code(first_run.state_text)
