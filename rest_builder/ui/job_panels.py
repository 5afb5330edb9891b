"""Panels that show a worker job or a command while it runs, with a way to cancel it."""

import asyncio
from collections.abc import Awaitable, Callable

from nicegui import background_tasks, ui

from rest_builder.processes.jobs import run_job
from rest_builder.processes.runs import CommandRun
from rest_builder.ui.messages import add_message
from rest_builder.ui.session import Session
from rest_builder.ui.widgets import add_box, add_button, add_notice
from rest_builder.worker.messages import Job, Result
from rest_core.helpers.masking import mask_credentials

POLL_INTERVAL_SECONDS = 0.25


class JobRunner:
    """Runs one job at a time, and shows a status line meanwhile. A new job, or leaving the view, cancels the job."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._task: asyncio.Task[None] | None = None
        with add_box("job-status").props("role=status") as self._status_line:
            ui.spinner(size="18px")
            self._label = ui.label().classes("grow")
            add_button("Cancel", None, self.cancel)
        self._status_line.set_visibility(False)
        session.on_cleanup(self.cancel)

    def start[ResultT: Result](
        self,
        status: str,
        job: Job,
        result_type: type[ResultT],
        on_result: Callable[[ResultT], Awaitable[None] | None],
    ) -> None:
        """Run `job`, show `status` until it ends, and pass its result to `on_result`."""

        async def run() -> None:
            result = await run_job(job, result_type)
            self._task = None
            self._status_line.set_visibility(False)
            with self._session.root, self._session.report_errors():
                if pending := on_result(result):
                    await pending

        self.cancel()
        self._label.set_text(status)
        self._status_line.set_visibility(True)
        self._task = background_tasks.create(run())

    def cancel(self) -> None:
        """Stop the job, if there is one."""
        if self._task:
            self._task.cancel()
            self._task = None
            self._status_line.set_visibility(False)


def add_result_notices(result: Result) -> None:
    """Add the error and the warnings of `result`."""
    if result.error:
        add_notice("error", result.error)
    for warning in result.warnings:
        add_notice("warning", warning)


class RunMonitor:
    """Shows the status and the log of a run until it ends.

    Args:
        run: The run, which has been started.
        success_text: The status after exit status 0.
        on_update: Called after each update, also the last.
    """

    def __init__(self, run: CommandRun, success_text: str, on_update: Callable[[], None] = lambda: None) -> None:
        self._run = run
        self._success_text = success_text
        self._on_update = on_update
        self._unmasked_log_text = ""
        with add_box("stack") as self._status, add_box("job-status").props("role=status"):
            ui.spinner(size="18px")
            self._label = ui.label().classes("grow")
            add_button("Cancel", None, run.cancel)
        with add_box("log"):
            self._log = add_message().classes("code").props("tabindex=0")
        self._timer = ui.timer(POLL_INTERVAL_SECONDS, self._update)

    def _update(self) -> None:
        run = self._run
        log_text = "\n".join(run.log_lines)
        if log_text != self._unmasked_log_text:
            self._unmasked_log_text = log_text
            self._log.set_content(mask_credentials(log_text))  # Each command masks only the secrets of its own config.
        self._log.set_visibility(bool(run.log_lines))
        if run.is_running:
            self._label.set_text(f"{'Stopping' if run.is_cancelled else 'Running'}… {run.elapsed_seconds:.0f} s")
        else:
            self._timer.cancel()
            with self._status.clear():
                self._add_outcome()
        self._on_update()

    def _add_outcome(self) -> None:
        run = self._run
        if run.exit_code == 0 and run.has_warnings:
            add_notice("warning", f"{self._success_text}, with warnings ({run.elapsed_seconds:.1f} s)")
        elif run.exit_code == 0:
            add_notice("success", f"{self._success_text} ({run.elapsed_seconds:.1f} s)")
        elif run.is_cancelled:
            add_notice("warning", "Cancelled.")
        else:
            add_notice("error", f"Failed with exit status {run.exit_code}.")
