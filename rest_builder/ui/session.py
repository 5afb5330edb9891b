"""The state of one browser tab, and the single path by which an edit reaches the document and the page."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from nicegui import ui

from rest_builder.documents.document import ConfigDocument
from rest_builder.documents.edits import Edit
from rest_builder.documents.plugins import TAP, Plugin
from rest_builder.documents.workspace import Workspace
from rest_builder.processes.runs import CommandRun
from rest_builder.ui.messages import format_message_html
from rest_core.errors import RestError


class View(StrEnum):
    """A screen."""

    START = "start"
    CONNECTION = "connection"
    ITEM = "item"  # A stream or a route.
    ERRORS = "errors"
    RUN = "run"


class SampleRecord(NamedTuple):
    """A record with which a route is tried."""

    stream_name: str
    record_json: str
    primary_keys: list[str]


@dataclass
class SharedState:
    """The state that outlives a browser tab.

    Attributes:
        samples: The first record of each previewed stream, by stream name.
        run: The latest pipeline or replay. Only one runs at a time.
        run_title: Describes `run`.
    """

    workspace: Workspace
    samples: dict[str, SampleRecord] = field(default_factory=dict)
    run: CommandRun | None = None
    run_title: str = ""

    def create_run(self, title: str) -> CommandRun:
        """Replace `run` with one that has not started.

        Raises:
            RestError: If the previous run has not ended.
        """
        if self.run and self.run.is_running:
            raise RestError("Another run is in progress. Wait for it, or cancel it on the Run screen")
        self.run = CommandRun()
        self.run_title = title
        return self.run

    def cancel_run(self) -> None:
        """Stop `run`, if it is in progress."""
        if self.run and self.run.is_running:
            self.run.cancel()


class Session:
    """What one browser tab shows.

    Attributes:
        document: The open document, or on the start screen a draft that is not in the workspace yet.
        item_index: The index in `streams` of the stream or route that is shown.
        root: An element that is never deleted, in which dialogs are created.
        view_state: Results and choices that a view keeps when it is rebuilt. Each view chooses its own keys.
        unsent_record_ids: The `id` of each failed record that has been edited since it was last replayed.
        rebuild_page: Rebuilds the header, the navigation and the view.
        update_page: Updates the parts of the page that surround the view.
    """

    def __init__(self, shared: SharedState, root: ui.element) -> None:
        self.shared = shared
        self.workspace = shared.workspace
        self.root = root
        self._select_first_document()
        self.view_state: dict[tuple[Any, ...], Any] = {}
        self.unsent_record_ids: set[int] = set()
        self.rebuild_page: Callable[[], None] = lambda: None
        self.update_page: Callable[[], None] = lambda: None
        self._change_listeners: list[Callable[[], object]] = []
        self._cleanup_callbacks: list[Callable[[], None]] = []

    def _select_first_document(self) -> None:
        self.view: View = View.CONNECTION if self.workspace.documents else View.START
        self.document: ConfigDocument = next(iter(self.workspace.documents), None) or self.create_draft(TAP)
        self.item_index: int = 0

    @property
    def item_name(self) -> str:
        """The name of the stream or route that is shown."""
        return self.document.item_names[self.item_index]

    def create_draft(self, plugin: Plugin) -> ConfigDocument:
        """Create an empty document with an unused file name."""
        used_paths = {document.path for document in self.workspace.documents}
        path = self.workspace.directory / f"{plugin.role}.yml"
        suffix = 1
        while path.exists() or path in used_paths:
            suffix += 1
            path = path.with_name(f"{plugin.role}-{suffix}.yml")
        return ConfigDocument(path, plugin, self.workspace.secret_store)

    def navigate(self, view: View, item_index: int = 0, document: ConfigDocument | None = None) -> None:
        """Show another screen, of `document` or else of the current one."""
        self.document = document or self.document
        self.view = view
        self.item_index = item_index
        self.rebuild_page()

    def forget_document(self, document: ConfigDocument) -> None:
        """Discard the results of a closed document. If it is the current one, select another or the start screen."""
        for key in [key for key in self.view_state if document.path in key]:
            del self.view_state[key]
        if document is self.document:
            self._select_first_document()

    def apply_edits(self, edits: Iterable[Edit], *, rebuild: bool = False) -> None:
        """Edit the document and update the page. Without `rebuild`, the form keeps its fields and their focus."""
        previous_version = self.document.version
        with self.report_errors():
            if self.document.apply_edits(edits):
                self.notify("The secret was moved to .env.")
                rebuild = True
        if rebuild:
            self.rebuild_page()
        elif self.document.version != previous_version:
            self.publish_change()

    def publish_change(self) -> None:
        """Tell the page and the view that the document or `.env` has changed."""
        self.update_page()
        for listener in self._change_listeners.copy():
            listener()

    def on_change(self, listener: Callable[[], object]) -> None:
        """Call `listener` after each change, until the view is replaced."""
        self._change_listeners.append(listener)

    def on_cleanup(self, callback: Callable[[], None]) -> None:
        """Call `callback` when the view is replaced."""
        self._cleanup_callbacks.append(callback)

    def clean_up_view(self) -> None:
        """Stop the jobs of the current view, and remove its listeners."""
        for callback in self._cleanup_callbacks:
            callback()
        self._cleanup_callbacks.clear()
        self._change_listeners.clear()

    def write_snapshot(self) -> Path:
        """Write the document's current config to a temporary file, for a job or a command."""
        return self.workspace.write_snapshot(self.document)

    def notify(self, message: str) -> None:
        """Show a short confirmation."""
        with self.root:
            ui.notify(message, position="bottom", timeout=2500)

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Show and suppress a `RestError` that the block raises."""
        try:
            yield
        except RestError as error:
            with self.root:
                ui.notify(format_message_html(str(error)), type="negative", position="bottom", html=True)
