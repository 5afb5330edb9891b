"""The start screen: creates a config from a source, or opens a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any

from nicegui import events, ui

from rest_builder.documents.document import ConfigDocument
from rest_builder.documents.edits import Edit
from rest_builder.documents.plugins import PLUGINS_BY_ROLE, TAP
from rest_builder.documents.secrets import get_variable_name
from rest_builder.ui.dialogs import ask_selection
from rest_builder.ui.fields import Binding
from rest_builder.ui.forms import add_group, add_remaining_settings
from rest_builder.ui.job_panels import JobRunner, add_result_notices
from rest_builder.ui.session import Session, View
from rest_builder.ui.widgets import (
    add_box,
    add_button,
    add_card,
    add_heading,
    add_input,
    add_labelled,
    add_notice,
    add_select,
    add_textarea,
)
from rest_builder.worker.messages import GenerateJob, GenerateResult
from rest_core.config.connection import ConnectionConfig
from rest_core.config.introspection import describe_settings
from rest_core.config.loader import PRESETS_DIRECTORY
from rest_core.errors import RestError
from rest_core.helpers.urls import is_absolute_url

MAX_UPLOAD_BYTES = 100 * 1024 * 1024


class SourceType(StrEnum):
    """What a new config is created from. The values are the labels."""

    URL = "URL"
    CURL = "curl command"
    DOCUMENT = "Document"
    PRESET = "Preset"
    BLANK = "Blank"
    FILE = "Existing file"


_CAPTIONS = {
    SourceType.URL: ("link", "An endpoint, an OData service or an OpenAPI document"),
    SourceType.CURL: ("terminal", "From the API's docs, or copied in a browser"),
    SourceType.DOCUMENT: ("o_description", "An OpenAPI file, OData metadata or an Airbyte manifest"),
    SourceType.PRESET: ("o_widgets", "GitHub, Stripe, HubSpot and others"),
    SourceType.BLANK: ("o_note_add", "Fill in the forms yourself"),
    SourceType.FILE: ("o_folder_open", "A config in the working directory"),
}
_GENERATED_TYPES = (SourceType.URL, SourceType.CURL, SourceType.DOCUMENT)


@dataclass
class _StartForm:
    """The choices on the screen, which are kept when it is rebuilt."""

    file_name: str
    source_type: SourceType = SourceType.URL
    source_text: str = ""
    upload_path: Path | None = None
    is_read_only_confirmed: bool = False


class StartView:
    """Asks for a source and credentials. The session's draft document collects the connection settings."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._state_key = ("start", session.document)
        self._form: _StartForm = session.view_state.setdefault(self._state_key, _StartForm(session.document.path.name))
        with add_box("scroll-area"), add_box("stack narrow"):
            add_heading("Connect to an API", "h1")
            self._add_plugin_choice()
            self._add_source_choice()
            with add_card(self._form.source_type.value):
                self._add_source_inputs()
            if self._form.source_type in _GENERATED_TYPES:
                self._add_connection_settings()
        with add_box("view-footer"), add_box("stack"):
            self._result_area = add_box("stack")
            self._job_runner = JobRunner(session)
            with add_box("line end"):
                label = "Open" if self._form.source_type is SourceType.FILE else "Create config"
                add_button(label, "arrow_forward", self._submit_form, is_primary=True)

    def _add_plugin_choice(self) -> None:
        def change_plugin(role: str) -> None:
            draft = self._session.create_draft(PLUGINS_BY_ROLE[role])
            draft.set_text(self._session.document.text)
            self._session.view_state["start", draft] = replace(self._form, file_name=draft.path.name)
            self._session.navigate(View.START, document=draft)

        options = {"tap": "Extract records (tap)", "target": "Send records (target)"}
        toggle = ui.toggle(options, value=self._session.document.plugin.role).props("no-caps unelevated")
        toggle.classes("segmented").on_value_change(lambda event: change_plugin(event.value))

    def _add_source_choice(self) -> None:
        def change_source_type(source_type: SourceType) -> None:
            self._form.source_type = source_type
            self._form.source_text = ""
            self._session.rebuild_page()

        with add_box("choices"):
            for source_type, (icon, caption) in _CAPTIONS.items():
                with add_box("choice", "button") as choice:
                    choice.on("click", lambda value=source_type: change_source_type(value), args=[])
                    choice.props["aria-pressed"] = source_type is self._form.source_type
                    ui.icon(icon)
                    ui.label(source_type.value).classes("choice-title")
                    ui.label(caption).classes("muted")

    def _add_source_inputs(self) -> None:
        form = self._form
        match form.source_type:
            case SourceType.URL:
                element = add_input("URL", form.source_text, "https://api.example.com/v1/orders").props("autofocus")
                element.on_value_change(self._keep_source_text).on("keydown.enter", self._submit_form)
            case SourceType.CURL:
                textarea = add_textarea("curl command", form.source_text, "curl https://api.example.com/v1/orders -H …")
                textarea.on_value_change(self._keep_source_text)
                if self._session.document.plugin is TAP:
                    checkbox = ui.checkbox("This request only reads data, so it may be repeated, even if it is a POST")
                    checkbox.props("dense").bind_value(form, "is_read_only_confirmed")
            case SourceType.DOCUMENT:
                self._add_document_inputs()
            case SourceType.PRESET:
                self._add_name_choice("Preset", sorted(path.stem for path in PRESETS_DIRECTORY.glob("*.yml")))
            case SourceType.FILE:
                file_names = self._session.workspace.list_config_files()
                element = add_input("File to open", form.source_text, "A path in the working directory", file_names)
                element.on_value_change(self._keep_source_text).on("keydown.enter", self._submit_form)
                with add_box("line wrap"):
                    for name in file_names:
                        add_button(name, "o_description", partial(self._open_file, name)).classes("small")
                return
        with add_labelled("Save as"):
            add_input("Save as", form.file_name).on_value_change(lambda event: self._rename_draft(event.value))

    def _add_document_inputs(self) -> None:
        async def keep_upload(event: events.UploadEventArguments) -> None:
            content = await event.file.read()
            self._form.upload_path = self._session.workspace.write_temporary_file(content, ".upload")
            path_input.set_value("")
            path_input.props["placeholder"] = f"Uploaded: {event.file.name}"

        with add_box("line"):
            path_input = add_input("Document", self._form.source_text, "A path in the working directory, or a URL")
            path_input.classes("grow").on_value_change(self._keep_source_text)
            upload = ui.upload(on_upload=keep_upload, auto_upload=True, max_file_size=MAX_UPLOAD_BYTES)
            upload.on_rejected(lambda: self._session.notify(f"A document can have up to {MAX_UPLOAD_BYTES:,} bytes."))
            upload.classes("hidden")
            add_button("Upload", "upload", lambda: upload.run_method("pickFiles"))

    def _add_name_choice(self, label: str, names: list[str]) -> None:
        def keep_name(name: str) -> None:
            self._form.source_text = name

        keep_name(self._form.source_text or names[0])
        add_select(label, names, self._form.source_text, keep_name)

    def _add_connection_settings(self) -> None:
        root = Binding(self._session, ())
        with add_card("Credentials", "Needed if the source is not public. Secrets are stored in .env."):
            add_group(root.join("auth"), describe_settings(ConnectionConfig)["auth"])
            add_remaining_settings(root, ConnectionConfig, ["auth"])

    def _keep_source_text(self, event: events.ValueChangeEventArguments[Any]) -> None:
        self._form.source_text = event.value

    def _rename_draft(self, file_name: str) -> None:
        """Follow the file name, from which the names of the secrets' variables are derived."""
        self._form.file_name = file_name
        try:
            self._session.document.path = self._session.workspace.resolve_new_path(file_name)
        except RestError:  # It is reported when the form is submitted.
            return
        self._session.update_page()

    @contextmanager
    def _report_errors(self) -> Iterator[None]:
        """Show a `RestError` above the submit button, which a notification would cover."""
        self._result_area.clear()
        try:
            yield
        except RestError as error:
            with self._result_area:
                add_notice("error", str(error))

    def _submit_form(self) -> None:
        form = self._form
        session = self._session
        if form.source_type is SourceType.FILE:
            self._open_file(form.source_text)
            return
        with self._report_errors():
            session.document.path = session.workspace.resolve_new_path(form.file_name)
            if form.source_type in _GENERATED_TYPES:
                self._generate_config([])
                return
            if form.source_type is SourceType.PRESET:
                session.document.apply_edits([Edit(("extends",), form.source_text)])
            self._show_document(session.document, View.CONNECTION)

    def _open_file(self, name: str) -> None:
        with self._report_errors():
            self._session.navigate(View.CONNECTION, document=self._session.workspace.open_file(name))

    def _get_location(self) -> str:
        form = self._form
        text = form.source_text.strip()
        if form.source_type is SourceType.CURL:
            if not text:
                raise RestError("Paste a curl command")
            return text
        if is_absolute_url(text):
            return text
        if form.source_type is SourceType.URL:
            raise RestError("Enter a URL that starts with https:// or http://")
        if text:
            return str(self._session.workspace.resolve_path(text))
        if form.upload_path is None:
            raise RestError("Enter the path or the URL of a document, or upload one")
        return str(form.upload_path)

    def _generate_config(self, endpoint_names: list[str]) -> None:
        job = GenerateJob(
            config_path=str(self._session.write_snapshot()),
            role=self._session.document.plugin.role,
            location=self._get_location(),
            endpoint_names=endpoint_names,
            is_read_only_confirmed=self._form.is_read_only_confirmed,
        )
        self._job_runner.start(
            "Reading the source, and trying its settings…",
            job,
            GenerateResult,
            lambda result: self._handle_result(result, is_filtered=bool(endpoint_names)),
        )

    async def _handle_result(self, result: GenerateResult, *, is_filtered: bool) -> None:
        session = self._session
        if result.error:
            with self._result_area:
                add_result_notices(result)
            return

        draft = session.document
        document = ConfigDocument(draft.path, draft.plugin, draft.secret_store)
        document.set_generated_text(result.text)
        labels = _build_endpoint_labels(document)
        if len(labels) > 1 and not is_filtered:
            names = await ask_selection(session, "Choose the endpoints", labels, "Create config")
            if names is None:
                return
            if len(names) < len(labels):
                self._generate_config(names)
                return

        variable_names = {get_variable_name(key): secret for key, secret in result.secrets_by_placeholder.items()}
        document.adopt_secrets({name: secret for name, secret in variable_names.items() if name})
        has_valid_item = bool(document.item_names) and not document.problems
        self._show_document(document, View.ITEM if has_valid_item else View.CONNECTION)

    def _show_document(self, document: ConfigDocument, view: View) -> None:
        self._session.view_state.pop(self._state_key, None)  # The source may contain credentials.
        self._session.workspace.documents.append(document)
        self._session.navigate(view, _find_initial_item_index(document), document)


def _find_initial_item_index(document: ConfigDocument) -> int:
    """Return the first item without a condition, because a target's first route is usually for deleted records."""
    indexes = range(len(document.item_names))
    return next((index for index in indexes if not document.get_value(("streams", index, "when"))), 0)


def _build_endpoint_labels(document: ConfigDocument) -> dict[str, str]:
    labels: dict[str, str] = {}
    for index, name in enumerate(document.item_names):
        path = document.get_value(("streams", index, "path"))
        if not document.get_value(("streams", index, "hidden")):
            labels.setdefault(name, f"{name}  ·  {path}" if path else name)
    return labels
