"""The page: a header with the open files, the navigation, the current screen and the YAML."""

from pathlib import Path

from nicegui import ui

from rest_builder.documents.document import ConfigDocument, FileChangedError
from rest_builder.documents.plugins import TAP
from rest_builder.ui.dialogs import ask_confirmation
from rest_builder.ui.messages import add_message
from rest_builder.ui.navigation import Navigation
from rest_builder.ui.session import Session, SharedState, View
from rest_builder.ui.views.connection import add_connection_view
from rest_builder.ui.views.failed_records import FailedRecordsView
from rest_builder.ui.views.route import RouteView
from rest_builder.ui.views.run import RunView
from rest_builder.ui.views.start import StartView
from rest_builder.ui.views.stream import add_stream_view
from rest_builder.ui.widgets import add_box, add_button, add_empty_state, add_icon_button, add_notice
from rest_builder.ui.yaml_pane import YamlPane
from rest_core.errors import RestError

FAVICON = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32">
<rect width="32" height="32" rx="8" fill="#4f46e5"/>
<path d="M8 12h15l-4-4M24 20H9l4 4" fill="none" stroke="#fff" stroke-width="2.5"/></svg>"""

_STYLE_PATH = Path(__file__).with_name("style.css")
_SCRIPT_PATH = Path(__file__).with_name("page.js")
_PRIMARY_COLOR = "#4f46e5"
_FILE_CHECK_INTERVAL_SECONDS = 1


def build_page(shared: SharedState) -> None:
    """Build the page of a new browser tab."""
    ui.add_css(_STYLE_PATH)
    ui.add_body_html(f"<script type='module'>{_SCRIPT_PATH.read_text(encoding='utf-8')}</script>")
    ui.colors(primary=_PRIMARY_COLOR)
    _Page(shared)


class _Page:
    def __init__(self, shared: SharedState) -> None:
        root = add_box("page")
        self._session = session = Session(shared, root)
        self._shown_version = 0
        self._shown_files: object = None
        self._known_documents: list[ConfigDocument] = []
        self._dark_mode = ui.dark_mode(None)
        self._is_dark = False
        with root:
            self._add_header()
            self._conflict_notice = self._add_conflict_notice()
            self._reload_error = add_message().classes("notice error banner").props("role=alert")
            self._reload_error.bind_visibility_from(self._reload_error, "content", backward=bool)
            with add_box("panes"):
                self._navigation = Navigation(session)
                self._view_container = add_box("view")
                self._yaml_pane = YamlPane(session)
            ui.timer(_FILE_CHECK_INTERVAL_SECONDS, self._check_document)
        ui.on("save_shortcut", self._save_document)
        ui.on("theme_detected", lambda event: self._set_theme(is_dark=bool(event.args)))
        ui.context.client.on_delete(session.clean_up_view)
        session.rebuild_page = self._rebuild
        session.update_page = self._update
        self._rebuild()

    def _add_header(self) -> None:
        session = self._session
        with add_box("header", "header"):
            with add_box("brand"):
                ui.icon("sync_alt")
                ui.label("singer-rest")
            self._file_tabs = add_box("file-tabs")
            add_icon_button("New or open", "add", self._show_start_view)
            add_box("grow")
            add_icon_button("Show or hide the YAML", "code", self._toggle_yaml_pane)
            add_icon_button("Switch the theme", "contrast", lambda: self._set_theme(is_dark=not self._is_dark))
            self._save_button = add_button("Save", "o_save", self._save_document, is_primary=True)
            self._save_button.tooltip("Ctrl+S").set_visibility(session.view is not View.START)

    def _add_conflict_notice(self) -> ui.element:
        with add_notice("warning", "This file has changed on disk, and you have unsaved edits.") as notice:
            add_button("Load the file", None, self._reload_document).classes("small")
        notice.set_visibility(False)
        return notice

    def _rebuild(self) -> None:
        session = self._session
        for known_document in self._known_documents:
            if known_document not in session.workspace.documents:
                session.forget_document(known_document)
        self._known_documents = session.workspace.documents.copy()
        document = session.document
        if document.config is not None and session.view is View.ITEM and session.item_index >= len(document.item_names):
            session.view = View.CONNECTION
        session.clean_up_view()
        self._update()
        with self._view_container.clear():
            self._add_view()

    def _add_view(self) -> None:
        session = self._session
        document = session.document
        is_malformed_item = not isinstance(document.get_value(("streams", session.item_index)), dict)
        if document.config is None or (session.view is View.ITEM and is_malformed_item):
            add_empty_state("o_edit_note", "The YAML needs a correction", self._describe_malformed_part())
            return
        match session.view:
            case View.START:
                StartView(session)
            case View.CONNECTION:
                add_connection_view(session)
            case View.ITEM if document.plugin is TAP:
                add_stream_view(session)
            case View.ITEM:
                RouteView(session)
            case View.ERRORS:
                FailedRecordsView(session)
            case View.RUN:
                RunView(session)

    def _describe_malformed_part(self) -> str:
        session = self._session
        if session.document.config is None:
            return session.document.problems[0].text
        return f"streams[{session.item_index}]: must be an object, such as {{path: /orders}}"

    def _update(self) -> None:
        session = self._session
        self._shown_version = session.document.version
        self._save_button.set_visibility(session.view is not View.START)
        self._navigation.update()
        self._yaml_pane.update()
        session.root.props.set_bool("data-has-unsent-records", bool(session.unsent_record_ids))
        self._update_file_tabs()

    def _update_file_tabs(self) -> None:
        session = self._session
        files = [(document, document.is_modified) for document in session.workspace.documents]
        if (files, session.document) != self._shown_files:
            self._shown_files = (files, session.document)
            with self._file_tabs.clear():
                for document, _ in files:
                    self._add_file_tab(document)

    def _add_file_tab(self, document: ConfigDocument) -> None:
        with add_box("file-tab") as tab:
            if document is self._session.document:
                tab.props("aria-current=page")
            with add_box("file-link", "button").on("click", lambda: self._show_document(document), args=[]):
                ui.label(document.plugin.role).classes("tag")
                ui.label(document.path.name)
                if document.is_modified:
                    add_box("modified-marker").props("role=img aria-label=unsaved")
            add_icon_button(f"Close {document.path.name}", "close", lambda: self._close_document(document))

    async def _close_document(self, document: ConfigDocument) -> None:
        self._yaml_pane.apply_pending_edit()
        session = self._session
        if document.is_modified:
            text = f"{document.path.name} has unsaved edits. Closing it discards them."
            if not await ask_confirmation(session, "Close without saving?", text, "Discard edits"):
                return
        session.workspace.close_document(document)
        with session.root:
            self._rebuild()

    def _show_document(self, document: ConfigDocument) -> None:
        self._yaml_pane.apply_pending_edit()
        self._session.navigate(View.CONNECTION, document=document)

    def _show_start_view(self) -> None:
        self._yaml_pane.apply_pending_edit()
        self._session.navigate(View.START, document=self._session.create_draft(TAP))

    def _toggle_yaml_pane(self) -> None:
        self._yaml_pane.element.set_visibility(not self._yaml_pane.element.visible)

    def _set_theme(self, *, is_dark: bool) -> None:
        self._is_dark = is_dark
        self._dark_mode.set_value(is_dark)
        self._yaml_pane.set_theme(is_dark=is_dark)

    async def _save_document(self) -> None:
        self._yaml_pane.apply_pending_edit()
        session = self._session
        document = session.document
        if session.view is View.START:
            return
        with session.report_errors():
            try:
                document.save()
            except FileChangedError as error:
                text = f"{error}. Saving replaces those changes with your version."
                if not await ask_confirmation(session, "Overwrite the file?", text, "Overwrite"):
                    return
                document.save(overwrite=True)
            session.notify(f"Saved {document.path.name}.")
        self._conflict_notice.set_visibility(False)
        self._update()

    def _reload_document(self) -> None:
        try:
            self._session.document.reload()
        except RestError as error:
            self._reload_error.set_content(f"The file has changed on disk, but cannot be loaded. {error}")
            return
        self._reload_error.set_content("")
        self._conflict_notice.set_visibility(False)
        self._rebuild()

    def _check_document(self) -> None:
        """Follow a change that another program or another browser tab has made."""
        session = self._session
        if any(document not in session.workspace.documents for document in self._known_documents):
            self._rebuild()
        self._known_documents = session.workspace.documents.copy()
        self._update_file_tabs()
        document = session.document
        has_changed = session.view is not View.START and document.has_changed_on_disk()
        if has_changed:
            self._yaml_pane.apply_pending_edit()
        else:
            self._reload_error.set_content("")
        if has_changed and not document.is_modified and document.path.is_file():
            self._reload_document()
            return
        self._conflict_notice.set_visibility(has_changed and document.is_modified)
        if document.version != self._shown_version:
            self._rebuild()
