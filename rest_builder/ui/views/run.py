"""The run screen: runs the real commands with live progress, and shows how to run them elsewhere."""

import shlex
from dataclasses import dataclass

from nicegui import ui

from rest_builder.documents.document import ConfigDocument
from rest_builder.documents.meltano import format_meltano_entry
from rest_builder.documents.plugins import TAP, TARGET, Plugin
from rest_builder.documents.routing import find_unrouted_streams, skip_streams
from rest_builder.processes.runs import CommandRun
from rest_builder.ui.dialogs import ask_confirmation
from rest_builder.ui.job_panels import RunMonitor
from rest_builder.ui.session import Session
from rest_builder.ui.widgets import (
    add_box,
    add_button,
    add_card,
    add_code,
    add_heading,
    add_labelled,
    add_notice,
    add_select,
    add_statistics,
)
from rest_core.console.logging import pluralize
from rest_core.errors import RestError
from rest_core.helpers.json import compute_fingerprint

_MAX_SHOWN_STREAMS = 24


@dataclass
class _RunForm:
    tap: ConfigDocument | None
    target: ConfigDocument | None
    use_state: bool = False


class RunView:
    """The screen. A run uses the open documents as they are, saved or not, and continues on other screens."""

    def __init__(self, session: Session) -> None:
        self._session = session
        document = session.document
        tap = document if document.plugin is TAP else next(iter(self._get_documents(TAP)), None)
        default_form = _RunForm(tap, document if document.plugin is TARGET else None)
        self._form: _RunForm = session.view_state.setdefault(("run", document.path), default_form)
        if self._form.tap not in session.workspace.documents:
            self._form.tap = tap
        if self._form.target not in session.workspace.documents:
            self._form.target = None
        with add_box("view-header"):
            add_heading("Run", "h1")
            add_box("grow")
            add_button("Start", "play_arrow", self._start_run, is_primary=True).set_enabled(tap is not None)
        with add_box("scroll-area"), add_box("stack"):
            with add_card("Pipeline"):
                self._add_pipeline_inputs()
            if session.shared.run:
                with add_card(session.shared.run_title):
                    _add_progress(session.shared.run)
            self._add_export()

    def _get_documents(self, plugin: Plugin) -> list[ConfigDocument]:
        return [document for document in self._session.workspace.documents if document.plugin is plugin]

    def _add_pipeline_inputs(self) -> None:
        form = self._form
        if form.tap is None:
            add_notice("info", "A run needs a tap. Create or open one with the + button in the header.")
            return

        def select_tap(document: ConfigDocument) -> None:
            form.tap = document
            self._session.rebuild_page()

        def select_target(document: ConfigDocument | str) -> None:
            form.target = document if isinstance(document, ConfigDocument) else None
            self._session.rebuild_page()

        get_path = self._session.workspace.get_display_path
        tap_options = {document: get_path(document) for document in self._get_documents(TAP)}
        target_options = {document: get_path(document) for document in self._get_documents(TARGET)}
        with add_box("form"):
            with add_labelled("Source"):
                add_select("Source", tap_options, form.tap, select_tap)
            with add_labelled("Destination"):
                add_select(
                    "Destination", {"": "None: count the records"} | target_options, form.target or "", select_target
                )
        ui.checkbox("Continue from the state of the previous run in this builder").props("dense").bind_value(
            form, "use_state"
        )
        if form.target:
            self._add_routing_warning(form.tap, form.target)

    def _add_routing_warning(self, tap: ConfigDocument, target: ConfigDocument) -> None:
        stream_names = find_unrouted_streams(tap, target)
        if not stream_names:
            return

        def add_skip_routes() -> None:
            with self._session.report_errors():
                skip_streams(target, stream_names)
            self._session.rebuild_page()

        text = f"{target.path.name} has no route for {', '.join(stream_names)}. The first such record stops the run."
        with add_notice("warning", text):
            add_button("Skip in the target", None, add_skip_routes).classes("small")

    def _add_export(self) -> None:
        session = self._session
        get_path = session.workspace.get_display_path
        documents = [document for document in (self._form.tap, self._form.target) if document]
        entry = format_meltano_entry(session.document.plugin, get_path(session.document))
        command = " | ".join(f"{doc.plugin.name} --config {shlex.quote(get_path(doc))}" for doc in documents)

        def copy_entry() -> None:
            ui.clipboard.write(entry)
            session.notify("Copied.")

        description = (
            f"Add {session.document.plugin.name} to a Meltano project that has this file and .env, then add this entry."
        )
        with add_card("meltano.yml", description):
            add_code(entry).classes("meltano-entry")
            with add_box("line"):
                add_button("Copy", "o_content_copy", copy_entry).classes("small")
        with add_card("Command line"):
            add_code(command)

    async def _start_run(self) -> None:
        session = self._session
        tap = self._form.tap
        target = self._form.target
        assert tap
        title = f"{tap.path.name} → {target.path.name}" if target else tap.path.name
        if target:
            text = f"Every record of {tap.path.name} is written to the API of {target.path.name}."
            if not await ask_confirmation(session, "Start the pipeline?", text, "Start"):
                return

        with session.report_errors():
            for document in (tap, target):
                if document and document.config is None:
                    raise RestError(document.problems[0].text)
            run = session.shared.create_run(title)
            workspace = session.workspace
            state_name = compute_fingerprint(str(target.path) if target else None)
            state_path = workspace.get_cache_directory(tap) / f"{state_name}.json"
            if not self._form.use_state:
                state_path.unlink(missing_ok=True)
            target_path = workspace.write_snapshot(target) if target else None
            run.start_pipeline(workspace.write_snapshot(tap), target_path, state_path)
            session.rebuild_page()


def _add_progress(run: CommandRun) -> None:
    shown_counts: dict[str, str] = {}

    def update_counts() -> None:
        nonlocal shown_counts
        counts = {name: f"{count:,}" for name, count in run.record_counts.most_common(_MAX_SHOWN_STREAMS)}
        for name, count in run.batch_file_counts.most_common(_MAX_SHOWN_STREAMS):
            counts[name] = pluralize(count, "batch file")
        if counts != shown_counts:
            shown_counts = counts
            with counts_area.clear():
                add_statistics(counts)

    counts_area = add_box("result-area")
    RunMonitor(run, "The run succeeded", update_counts)
