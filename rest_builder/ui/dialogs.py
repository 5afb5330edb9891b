"""Modal dialogs. Each returns None if the user cancels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from nicegui import ui

from rest_builder.ui.session import Session
from rest_builder.ui.widgets import add_box, add_button, add_code, add_heading, add_input, add_labelled


class Prompt(NamedTuple):
    """One text input of a dialog."""

    label: str
    default: str = ""
    hint: str = ""
    is_required: bool = True


async def ask_confirmation(session: Session, title: str, text: str, action: str, details: str = "") -> bool:
    """Ask whether to perform `action`. The focus is on the button that cancels."""
    with _create_dialog(session, title) as dialog:
        ui.label(text)
        if details:
            add_code(details)
        with add_box("dialog-actions"):
            add_button("Cancel", None, dialog.close).props("autofocus")
            add_button(action, None, lambda: dialog.submit(True), is_primary=True)
    return bool(await _wait_for_answer(dialog))


async def prompt_for_texts(session: Session, title: str, prompts: list[Prompt], action: str) -> list[str] | None:
    """Ask for one text for each of `prompts`."""
    inputs: list[ui.input] = []

    def submit_answers() -> None:
        for prompt, element in zip(prompts, inputs, strict=True):
            is_missing = prompt.is_required and not element.value.strip()
            element.props.set_bool("error", is_missing)
            if is_missing:
                element.run_method("focus")
                return
        dialog.submit([element.value.strip() for element in inputs])

    with _create_dialog(session, title) as dialog:
        for prompt in prompts:
            with add_labelled(prompt.label):
                inputs.append(add_input(prompt.label, prompt.default).on("keydown.enter", submit_answers))
                if prompt.hint:
                    ui.label(prompt.hint).classes("muted")
        for element in inputs[:1]:
            element.props("autofocus")
        _add_actions(dialog, action, submit_answers)
    answers: list[str] | None = await _wait_for_answer(dialog)
    return answers


async def ask_selection(session: Session, title: str, labels: dict[str, str], action: str) -> list[str] | None:
    """Ask for a non-empty subset of the keys of `labels`. All are selected at first."""
    checkboxes: dict[str, ui.checkbox] = {}

    def filter_options(text: str) -> None:
        for key, checkbox in checkboxes.items():
            checkbox.set_visibility(text.lower() in labels[key].lower())

    def select_visible(is_selected: bool) -> None:
        for checkbox in checkboxes.values():
            if checkbox.visible:
                checkbox.set_value(is_selected)

    def submit_selection() -> None:
        selected_keys = [key for key, checkbox in checkboxes.items() if checkbox.value]
        if selected_keys:
            dialog.submit(selected_keys)
        else:
            session.notify("Select at least one.")

    with _create_dialog(session, title) as dialog:
        with add_box("line"):
            add_input("Filter", placeholder="Filter").classes("grow").on_value_change(lambda e: filter_options(e.value))
            add_button("All", None, lambda: select_visible(True))
            add_button("None", None, lambda: select_visible(False))
        with add_box("option-list"):
            for key, label in labels.items():
                checkboxes[key] = ui.checkbox(label, value=True).props("dense")
        _add_actions(dialog, action, submit_selection)
    selection: list[str] | None = await _wait_for_answer(dialog)
    return selection


@contextmanager
def _create_dialog(session: Session, title: str) -> Iterator[ui.dialog]:
    with session.root, ui.dialog() as dialog, ui.card().classes("dialog"):
        dialog.props["aria-label"] = title
        add_heading(title)
        yield dialog


def _add_actions(dialog: ui.dialog, action: str, submit: Callable[[], None]) -> None:
    with add_box("dialog-actions"):
        add_button("Cancel", None, dialog.close)
        add_button(action, None, submit, is_primary=True)


async def _wait_for_answer(dialog: ui.dialog) -> Any:
    dialog.on("hide", dialog.delete)
    return await dialog
