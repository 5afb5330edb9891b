"""The screen of an errors file: its records by cause, which can be edited and replayed."""

from functools import partial
from pathlib import Path

from nicegui import ui

from rest_builder.documents.errors_files import (
    MAX_LOADED_RECORDS,
    FailedRecord,
    build_replay_input,
    format_editable_text,
    group_by_cause,
    list_errors_files,
    parse_edited_text,
    read_failed_records,
)
from rest_builder.documents.plugins import TARGET
from rest_builder.ui.dialogs import Prompt, ask_confirmation, prompt_for_texts
from rest_builder.ui.job_panels import RunMonitor
from rest_builder.ui.session import Session
from rest_builder.ui.widgets import (
    add_box,
    add_button,
    add_card,
    add_empty_state,
    add_heading,
    add_icon_button,
    add_notice,
    add_select,
)
from rest_builder.worker.display import format_value
from rest_core.config.loader import validate_config
from rest_core.console.logging import pluralize
from rest_core.errors import RestError
from rest_core.helpers.masking import mask_values
from target_rest.config import TargetConfig

_MAX_SHOWN_CAUSES = 30
_RECORDS_PER_PAGE = 10
_MAX_EDITED_VALUE_LENGTH = 10_000


class FailedRecordsView:
    """The screen. Edits stay in memory: a replay sends an edited copy, and the target updates the original file."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._selection_key = ("errors_file", session.document.path)
        self._header = add_box("view-header")
        with add_box("scroll-area"), add_box("stack"):
            self._run_area = add_box("stack result-area")
            self._records_area = add_box("stack")
        self._show_files()

    def _show_files(self) -> None:
        with self._header.clear():
            add_heading("Failed records", "h1")
            add_box("grow")
        self._records_area.clear()
        try:
            self._add_selected_file(list_errors_files(self._find_errors_directory()))
        except RestError as error:
            with self._records_area:
                add_notice("error", format_value(str(error)))

    def _find_errors_directory(self) -> Path:
        config = self._session.document.build_portable_config()
        return self._session.workspace.directory / validate_config(config, TargetConfig).errors_dir

    def _add_selected_file(self, paths: list[Path]) -> None:
        if not paths:
            with self._records_area:
                text = "With `on_error: redirect`, a run writes the records that the API rejects to an errors file."
                add_empty_state("o_task_alt", "No errors files", text)
            return

        view_state = self._session.view_state
        path = view_state.get(self._selection_key)
        if path not in paths:
            path = paths[0]
        records = self._load_records(path)
        with self._header:
            add_select("Errors file", {path: path.name for path in paths}, path, self._select_file)
            if records:
                add_button("Replay all", "replay", partial(self._replay_records, records), is_primary=True)
        with self._records_area:
            self._add_causes(records)

    def _load_records(self, path: Path) -> list[FailedRecord]:
        """Return the records of `path`, with the edits that were made since the file last changed."""
        view_state = self._session.view_state
        state_key = ("failed_records", path)
        modified_time = path.stat().st_mtime_ns
        if view_state.get(state_key, (None,))[0] != modified_time:
            view_state[state_key] = (modified_time, read_failed_records(path))
        records: list[FailedRecord] = view_state[state_key][1]
        return records

    def _select_file(self, path: Path | None) -> None:
        self._session.view_state[self._selection_key] = path
        self._show_files()

    def _add_causes(self, records: list[FailedRecord]) -> None:
        if not records:
            add_empty_state("o_task_alt", "This file has no records", "Each was delivered, or moved to a newer file.")
        if len(records) == MAX_LOADED_RECORDS:
            add_notice("info", f"Only the first {MAX_LOADED_RECORDS:,} records of this file are shown and replayed.")
        groups = list(group_by_cause(records).items())
        for cause, cause_records in groups[:_MAX_SHOWN_CAUSES]:
            with add_card(format_value(cause), pluralize(len(cause_records), "record")):
                self._add_record_list(cause_records)
        if len(groups) > _MAX_SHOWN_CAUSES:
            ui.label(f"{pluralize(len(groups) - _MAX_SHOWN_CAUSES, 'more cause')} not shown").classes("muted")

    def _add_record_list(self, records: list[FailedRecord]) -> None:
        def show_page(page_number: int) -> None:
            start = (page_number - 1) * _RECORDS_PER_PAGE
            with rows.clear():
                for record in records[start : start + _RECORDS_PER_PAGE]:
                    self._add_record_row(record)

        rows = add_box("failed-records")
        show_page(1)
        with add_box("line"):
            add_button("Replay these", "replay", partial(self._replay_records, records)).classes("small")
            page_count = -(-len(records) // _RECORDS_PER_PAGE)
            if page_count > 1:
                add_box("grow")
                pagination = ui.pagination(1, page_count, on_change=lambda event: show_page(event.value))
                pagination.props("max-pages=7 size=12px active-design=unelevated")

    def _add_record_row(self, record: FailedRecord) -> None:
        def update_row() -> None:
            label.set_text(format_value(record.fields))
            edited_tag.set_visibility(bool(record.edited_fields))

        async def edit_record() -> None:
            await self._edit_record(record)
            update_row()

        with add_box("line failed-record"):
            label = ui.label().classes("grow ellipsis monospace")
            edited_tag = ui.label("edited").classes("tag success")
            add_icon_button("Edit this record", "o_edit", edit_record)
        update_row()

    async def _edit_record(self, record: FailedRecord) -> None:
        texts = {name: format_editable_text(mask_values(value)) for name, value in record.fields.items()}
        texts = {name: text for name, text in texts.items() if len(text) <= _MAX_EDITED_VALUE_LENGTH}
        prompts = [Prompt(name, text, is_required=False) for name, text in texts.items()]
        answers = await prompt_for_texts(self._session, "Edit the record", prompts, "Apply")
        if answers is None:
            return
        for (name, text), answer in zip(texts.items(), answers, strict=True):
            if answer != text:
                record.edited_fields[name] = parse_edited_text(answer, record.fields[name])
                self._session.unsent_record_ids.add(id(record))
        self._session.update_page()

    async def _replay_records(self, records: list[FailedRecord]) -> None:
        session = self._session
        count_text = pluralize(len(records), "record")
        text = "They are sent to the API with your edits. A record whose outcome is unknown is not sent again."
        if not await ask_confirmation(session, f"Replay {count_text}?", text, "Replay"):
            return

        def show_newest_file() -> None:
            if not run.is_running:
                self._select_file(None)

        with session.report_errors():
            run = session.shared.create_run(f"Replay of {count_text}")
            run.start_command(TARGET, session.write_snapshot(), input_data=build_replay_input(records))
            session.unsent_record_ids.difference_update(map(id, records))
            session.update_page()
            with self._run_area.clear():
                RunMonitor(run, "The replay has ended", show_newest_file)
