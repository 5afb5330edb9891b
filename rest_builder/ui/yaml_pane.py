"""The YAML editor, with the list of errors below it."""

import asyncio
from contextlib import suppress

import yaml
from nicegui import ui

from rest_builder.documents.yaml_editing import find_line_numbers
from rest_builder.ui.messages import add_message
from rest_builder.ui.session import Session, View
from rest_builder.ui.widgets import add_box
from rest_core.console.logging import pluralize

_TYPING_DELAY_SECONDS = 0.4
_THEMES_BY_IS_DARK = {False: "githubLight", True: "githubDark"}


class YamlPane:
    """Shows the text of the session's document, and applies what the user types after a short pause."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._document = session.document
        self._pending_edit: asyncio.TimerHandle | None = None
        self._is_updating = False
        self._shown_screen: object = None
        with add_box("yaml-pane", "aside").props("aria-label=YAML") as self.element:
            self._title = ui.label().classes("pane-title")
            self._editor = ui.codemirror(language="YAML", indent="  ", line_wrapping=True, theme="githubLight")
            self._editor.on_value_change(self._schedule_edit)
            self._editor.on_focus_change(lambda event: None if event.focused else self._finish_editing())
            self._problem_list = add_box("problems")

    def set_theme(self, *, is_dark: bool) -> None:
        """Follow the page's theme."""
        self._editor.props["theme"] = _THEMES_BY_IS_DARK[is_dark]

    def apply_pending_edit(self) -> None:
        """Apply the typed text now, instead of after the pause."""
        if self._pending_edit is None:
            return
        self._pending_edit.cancel()
        self._pending_edit = None
        self._document.set_text(self._editor.value)
        with self._session.root:
            self._session.rebuild_page()

    def update(self) -> None:
        """Show the current text and errors, unless the user is typing."""
        if self._pending_edit is not None:
            return
        self._document = self._session.document
        self._title.set_text(self._session.workspace.get_display_path(self._document))
        self._is_updating = True
        self._editor.set_value(self._document.text)
        self._is_updating = False
        self._show_problems()
        self._scroll_to_screen()

    def _scroll_to_screen(self) -> None:
        """Show the lines of a stream or a route when its screen is opened."""
        session = self._session
        screen = (self._document, session.view, session.item_index)
        if screen != self._shown_screen and session.view is View.ITEM:
            with suppress(yaml.YAMLError):
                [line_number] = find_line_numbers(self._document.text, [("streams", session.item_index)])
                self._editor.reveal_line(line_number)
        self._shown_screen = screen

    def _schedule_edit(self) -> None:
        if self._is_updating:
            return
        if self._pending_edit:
            self._pending_edit.cancel()
        self._pending_edit = asyncio.get_running_loop().call_later(_TYPING_DELAY_SECONDS, self.apply_pending_edit)

    def _finish_editing(self) -> None:
        self.apply_pending_edit()
        if self._session.document.config is not None:
            self._session.apply_edits([])  # This moves any typed secret to `.env`.

    def _show_problems(self) -> None:
        document = self._document
        problems = document.problems if document in self._session.workspace.documents else []
        line_numbers = [problem.line_number or 1 for problem in problems]
        if problems and document.config is not None:
            with suppress(yaml.YAMLError):  # JSON with tabs is not YAML.
                line_numbers = find_line_numbers(document.text, [problem.path for problem in problems])
        line_count = document.text.count("\n") + 1
        line_numbers = [min(line_number, line_count) for line_number in line_numbers]
        self._editor.decorations = [
            {"kind": "line", "line": line_number, "class": "error-line"}
            for problem, line_number in zip(problems, line_numbers, strict=True)
            if document.config is None or (problem.path and problem.path[0] in document.config)
        ]

        self._problem_list.set_visibility(document in self._session.workspace.documents)
        with self._problem_list.clear():
            with add_box("line problem-count " + ("has-problems" if problems else "is-valid")).props("role=status"):
                ui.icon("error" if problems else "check_circle")
                ui.label(pluralize(len(problems), "error") if problems else "The config is valid")
            for problem, line_number in zip(problems, line_numbers, strict=True):
                with add_box("problem", "button").on("click", lambda line=line_number: self._editor.reveal_line(line)):
                    add_message(problem.text)
