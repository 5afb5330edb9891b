"""The screen of a route: maps a sample record to the request, renders it, and sends it after a confirmation."""

from functools import partial

import msgspec
from nicegui import ui

from rest_builder.documents.edits import REMOVED, Edit
from rest_builder.ui.dialogs import ask_confirmation
from rest_builder.ui.fields import Binding, add_field, add_mapping_input, add_structure_input, on_commit
from rest_builder.ui.forms import add_remaining_settings, add_settings
from rest_builder.ui.job_panels import JobRunner, add_result_notices
from rest_builder.ui.session import SampleRecord, Session
from rest_builder.ui.views.item_header import add_item_title, add_request_line, add_tabs, set_selected_tab
from rest_builder.ui.views.preview import add_status_tag
from rest_builder.ui.widgets import (
    add_box,
    add_button,
    add_card,
    add_code,
    add_notice,
    add_select,
    add_textarea,
)
from rest_builder.worker.messages import WriteJob, WriteResult
from rest_core.errors import RestError
from rest_core.helpers.json import Record, loads
from rest_core.helpers.masking import MASK
from rest_core.scaffold.placeholders import build_field_expression
from target_rest.config import RouteConfig
from target_rest.globs import is_glob

_MAPPING_TAB = "Mapping"
_SETTINGS = ("name", "when", "params", "headers", "body_format", "batch", "before", "on_reply")
_MAX_COMPLETIONS = 300
_MAX_COMPLETION_DEPTH = 3


class RouteView:
    """The screen. The sample record is one of a previewed stream, or one that the user has pasted."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._binding = Binding(session, ("streams", session.item_index))
        self._sample_key = ("sample", session.document.path, session.item_name)
        self._rendered_text = ""
        add_item_title(session)
        with add_request_line(self._binding, []):
            self._send_button = add_button("Send one record", "o_send", self._send_record, is_primary=True)
        self._send_button.disable()
        add_tabs(session, {_MAPPING_TAB: self._add_mapping_tab, "Settings": self._add_settings_tab})

    @property
    def _sample(self) -> SampleRecord | None:
        samples = self._session.shared.samples
        default_sample = samples.get(self._session.item_name) or next(iter(samples.values()), None)
        sample: SampleRecord | None = self._session.view_state.get(self._sample_key, default_sample)
        return sample

    def _add_settings_tab(self) -> None:
        self._send_button.set_visibility(False)  # Its confirmation shows the request that the other tab renders.
        with add_box("scroll-area"), add_box("stack"):
            with add_card("Route"):
                add_settings(self._binding, RouteConfig, _SETTINGS)
            with add_card("Other settings"):
                add_remaining_settings(self._binding, RouteConfig, [*_SETTINGS, "method", "path", "body"])

    def _add_mapping_tab(self) -> None:
        set_selected_tab(self._session, _MAPPING_TAB)
        with add_box("scroll-area"), add_box("stack"):
            self._send_runner = JobRunner(self._session)
            self._outcome_area = add_box("stack result-area")
            self._add_skip_notice()
            with add_card("Body", "Without fields, the whole record is sent."):
                self._add_body_mapping()
            with add_box("columns"):
                with add_card("Sample record"):
                    self._add_sample_inputs()
                with add_card("Rendered request"):
                    self._render_runner = JobRunner(self._session)
                    self._rendered_area = add_box("stack rendered-request")
        self._render_request()
        self._session.on_change(self._render_request)

    def _add_skip_notice(self) -> None:
        skip = self._binding.join("skip")
        if skip.value is True:
            with add_notice("info", "This route discards its records."):
                add_button("Stop skipping", None, partial(skip.set_value, REMOVED, rebuild=True)).classes("small")

    def _add_body_mapping(self) -> None:
        sample = self._sample
        record = loads(sample.record_json) if sample else {}
        body = self._binding.join("body")
        if sample and sample.stream_name != self._session.item_name and not is_glob(self._session.item_name):
            text = f"This route receives the stream {self._session.item_name}. The sample is from {sample.stream_name}."
            with add_notice("warning", text):
                rename_routes = partial(self._rename_routes, sample)
                add_button(f"Receive {sample.stream_name}", None, rename_routes).classes("small")

        with add_field(body, "Fields", "A value is a template. Tab completes the name of a field.", is_wide=True):
            if body.value is None or isinstance(body.value, dict):
                add_mapping_input(body, "Body", build_completions(record, "record")[:_MAX_COMPLETIONS])
            else:
                add_structure_input(body, "Body")
        if record and body.value is None:
            mapping = {name: f"{{{{ {build_field_expression('record', name)} }}}}" for name in record}
            with add_box("line") as row:
                add_button("Map all fields", "o_auto_fix_high", partial(body.set_value, mapping, rebuild=True))
            self._session.on_change(lambda: row.set_visibility(body.value is None))

    def _rename_routes(self, sample: SampleRecord) -> None:
        """Rename every route of this stream, so that its create, update and delete receive the same records."""
        session = self._session
        indexes = [index for index, name in enumerate(session.document.item_names) if name == session.item_name]
        session.view_state["sample", session.document.path, sample.stream_name] = sample
        session.apply_edits([Edit(("streams", index, "name"), sample.stream_name) for index in indexes], rebuild=True)

    def _add_sample_inputs(self) -> None:
        session = self._session
        samples = session.shared.samples
        sample = self._sample

        def set_sample(new_sample: SampleRecord) -> None:
            session.view_state[self._sample_key] = new_sample
            session.rebuild_page()

        def commit_text(text: str) -> None:
            with session.report_errors():
                _parse_record(text)
                set_sample(sample._replace(record_json=text) if sample else self._create_sample(text))

        if len(samples) > 1:
            stream_name = sample.stream_name if sample and sample.stream_name in samples else None
            add_select("Sample stream", list(samples), stream_name, lambda name: set_sample(samples[name]))
        text = msgspec.json.format(sample.record_json) if sample else ""
        placeholder = "Paste a record as JSON, or preview a stream of a tap."
        on_commit(add_textarea("Sample record", text, placeholder), commit_text, on_enter=False)

    def _create_sample(self, record_json: str) -> SampleRecord:
        primary_keys = ["id"] if "id" in loads(record_json) else []
        return SampleRecord(self._session.item_name, record_json, primary_keys)

    def _build_job(self, sample: SampleRecord, *, is_dry_run: bool) -> WriteJob:
        name = self._session.item_name
        return WriteJob(
            config_path=str(self._session.write_snapshot()),
            stream_name=sample.stream_name if is_glob(name) else name,
            record_json=sample.record_json,
            primary_keys=sample.primary_keys,
            is_dry_run=is_dry_run,
        )

    def _render_request(self) -> None:
        self._send_button.disable()
        if sample := self._sample:
            self._render_runner.start(
                "Rendering…", self._build_job(sample, is_dry_run=True), WriteResult, self._show_request
            )
        else:
            with self._rendered_area.clear():
                ui.label("The request appears here once there is a sample record.").classes("muted")

    def _show_request(self, result: WriteResult) -> None:
        self._rendered_text = result.dry_run_text
        self._send_button.set_enabled(bool(result.dry_run_text))
        with self._rendered_area.clear():
            add_result_notices(result)
            if result.dry_run_text:
                add_code(result.dry_run_text)
                ui.label("A record takes the first route whose name and condition match it.").classes("muted")
            elif not result.error:
                add_notice("info", "There is no request, because this record is skipped or is already up to date.")

    async def _send_record(self) -> None:
        sample = self._sample
        if sample is None:
            return
        job = self._build_job(sample, is_dry_run=False)
        text = "This writes to the API."
        if MASK in sample.record_json:
            text += f" The sample record has {MASK} in place of a secret, and the API receives {MASK} too."
        if await ask_confirmation(self._session, "Send this request?", text, "Send", self._rendered_text):
            self._outcome_area.clear()
            self._send_runner.start("Sending the record…", job, WriteResult, self._show_outcome)

    def _show_outcome(self, result: WriteResult) -> None:
        self._render_request()  # With a sync store, the record may now take another route.
        with self._outcome_area.clear():
            add_result_notices(result)
            if not result.error:
                add_notice("success", "The record was delivered." if result.sent_count else "No write was needed.")
            for exchange in result.exchanges:
                with add_box("line"):
                    add_status_tag(exchange.status_code)
                    ui.label(exchange.request_url).classes("grow ellipsis monospace")
                if exchange.body_text:
                    add_code(exchange.body_text)


def build_completions(fields: Record, root_expression: str, depth: int = 1) -> list[str]:
    """Return a template for each field of a record, and for each field of its nested objects."""
    completions = []
    for name, value in fields.items():
        expression = build_field_expression(root_expression, name)
        completions.append(f"{{{{ {expression} }}}}")
        if isinstance(value, dict) and depth < _MAX_COMPLETION_DEPTH:
            completions += build_completions(value, expression, depth + 1)
    return completions


def _parse_record(text: str) -> Record:
    try:
        return msgspec.json.decode(text, type=dict[str, object])
    except msgspec.DecodeError as error:
        raise RestError(f"The sample record must be a JSON object: {error}") from error
