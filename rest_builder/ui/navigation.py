"""The list of a document's screens, and the actions that add streams and routes."""

from typing import Any

from nicegui import ui

from rest_builder.documents.edits import REMOVED, ConfigPath, Edit
from rest_builder.documents.plugins import TAP
from rest_builder.ui.dialogs import Prompt, ask_confirmation, prompt_for_texts
from rest_builder.ui.session import Session, View
from rest_builder.ui.widgets import add_box, add_button, add_icon_button
from rest_core.helpers.collections import ensure_list
from rest_core.scaffold.placeholders import build_field_template


class Navigation:
    """The links to the screens. They are replaced only when they differ, so that a click in progress is not lost."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._shown_state: object = None
        with add_box("navigation", "nav").props("aria-label=Screens") as self.element:
            self._header = add_box("navigation-group")
            self._item_list = add_box("navigation-items")  # It is never replaced, so it keeps its scroll position.
            self._footer = add_box("navigation-group")

    def update(self) -> None:
        """Follow the document and the current screen."""
        session = self._session
        document = session.document
        self.element.set_visibility(session.view is not View.START)
        invalid_paths = {problem.path[:2] if problem.path[:1] == ("streams",) else () for problem in document.problems}
        items = [document.get_value(("streams", index)) for index in range(len(document.item_names))]
        labels = [self._format_item_label(name, item) for name, item in zip(document.item_names, items, strict=True)]
        state = (document.path, session.view, session.item_index, labels, invalid_paths, document.inherited_item_names)
        if state != self._shown_state:
            self._shown_state = state
            self._replace_links(labels, invalid_paths)

    def _format_item_label(self, name: str, item: Any) -> tuple[str, str, str]:
        """Return the icon, the name and the caption of a stream or a route."""
        settings = item if isinstance(item, dict) else {}
        if self._session.document.plugin is not TAP:
            if settings.get("skip") is True:
                return "o_block", name or "Unnamed", "skip"
            return "o_send", name or "Unnamed", str(settings.get("method") or "")
        return "subdirectory_arrow_right" if settings.get("parent") else "o_table_chart", name or "Unnamed", ""

    def _replace_links(self, labels: list[tuple[str, str, str]], invalid_paths: set[ConfigPath]) -> None:
        session = self._session
        noun = session.document.plugin.item_noun
        with self._header.clear():
            self._add_link("o_power", "Connection", View.CONNECTION, is_invalid=() in invalid_paths)
            with add_box("line navigation-heading"):
                ui.label(f"{noun}s").classes("grow")
                add_icon_button(f"Add a {noun}", "add", lambda: add_item(session))
        with self._item_list.clear():
            for index, (icon, name, caption) in enumerate(labels):
                self._add_link(icon, name, View.ITEM, index, caption, is_invalid=("streams", index) in invalid_paths)
            inherited_names = session.document.inherited_item_names
            for name in inherited_names:
                self._add_inherited_link(name)
            if not labels and not inherited_names:
                add_button(f"Add the first {noun}", "add", lambda: add_item(session)).classes("accent")
        with self._footer.clear():
            if session.document.plugin is not TAP:
                self._add_link("o_report", "Failed records", View.ERRORS)
            self._add_link("o_play_circle", "Run", View.RUN)

    def _add_inherited_link(self, name: str) -> None:
        with add_box("navigation-link", "button").on("click", lambda: _override_item(self._session, name), args=[]):
            ui.icon("o_layers")
            ui.label(name).classes("grow ellipsis")
            ui.label("inherited").classes("tag")

    def _add_link(
        self, icon: str, label: str, view: View, index: int = 0, caption: str = "", *, is_invalid: bool = False
    ) -> None:
        session = self._session
        with add_box("navigation-link", "button").on("click", lambda: session.navigate(view, index), args=[]) as link:
            if view is session.view and (view is not View.ITEM or index == session.item_index):
                link.props("aria-current=page")
            ui.icon(icon)
            ui.label(label).classes("grow ellipsis")
            if caption:
                ui.label(caption).classes("tag")
            if is_invalid:
                ui.icon("error").classes("error-icon")


async def add_item(session: Session) -> None:
    """Ask for a stream or a route, and show it."""
    plugin = session.document.plugin
    if session.document.merged_config.get("protocol"):
        answers = await prompt_for_texts(session, f"Add a {plugin.item_noun}", [Prompt("Entity set")], "Add")
        if answers:
            _append_item(session, {"name": answers[0]})
        return

    name_hint = "Default: the last segment of the path." if plugin is TAP else "The name of the input stream."
    prompts = [
        Prompt("Path", hint="Relative to the base URL, such as /orders."),
        Prompt("Name", "" if plugin is TAP else next(iter(session.shared.samples), ""), name_hint, is_required=False),
    ]
    if answers := await prompt_for_texts(session, f"Add a {plugin.item_noun}", prompts, "Add"):
        path, name = answers
        _append_item(session, {"name": name, "path": path} if name else {"path": path})


async def add_child_stream(session: Session) -> None:
    """Ask for a stream that is requested for each record of the current one, and show it."""
    parent = session.document.get_value(("streams", session.item_index))
    key_name = str(next(iter(ensure_list(parent.get("primary_keys") or [])), "id"))
    parent_path = str(parent.get("path") or "").rstrip("/")
    default_path = f"{parent_path}/{build_field_template('parent', key_name)}/"
    prompts = [
        Prompt("Path", default_path, f"Complete the path. It is requested for each record of {session.item_name}."),
        Prompt("Name", hint="Default: the last segment of the path.", is_required=False),
    ]
    if answers := await prompt_for_texts(session, "Add a child stream", prompts, "Add"):
        path, name = answers
        child = {"parent": session.item_name, "path": path}
        _append_item(session, {"name": name} | child if name else child)


async def remove_item(session: Session) -> None:
    """Remove the current stream or route, after a confirmation."""
    noun = session.document.plugin.item_noun
    text = f"The {noun} {session.item_name} is removed from the config."
    if await ask_confirmation(session, f"Remove this {noun}?", text, "Remove"):
        session.view = View.CONNECTION
        session.apply_edits([Edit(("streams", session.item_index), REMOVED)], rebuild=True)


async def _override_item(session: Session, name: str) -> None:
    noun = session.document.plugin.item_noun
    text = f"A base config defines {name}. To test or change it, add an entry whose settings override the base's."
    if await ask_confirmation(session, f"Add this {noun} to the file?", text, "Add"):
        _append_item(session, {"name": name})


def _append_item(session: Session, item: dict[str, Any]) -> None:
    session.view = View.ITEM
    session.item_index = len(session.document.item_names)
    session.apply_edits([Edit(("streams", session.item_index), item)], rebuild=True)
