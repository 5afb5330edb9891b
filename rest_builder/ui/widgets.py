"""The small elements that all screens share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from difflib import ndiff
from typing import Any, Literal

from nicegui import ui

from rest_builder.ui.messages import add_message

type Tone = Literal["success", "warning", "error", "info"]

FIELD_PROPS = "outlined dense hide-bottom-space"

_ICONS_BY_TONE = {"success": "check_circle", "warning": "warning", "error": "error", "info": "info"}
_CLASSES_BY_DIFF_PREFIX = {"+": "diff-added", "-": "diff-removed", " ": "diff-same"}


def add_box(classes: str, tag: str = "div") -> ui.element:
    """Add a plain container."""
    return ui.element(tag).classes(classes)


def add_button(label: str, icon: str | None, on_click: Callable[[], Any], *, is_primary: bool = False) -> ui.button:
    """Add a button with a label."""
    button = ui.button(label, icon=icon, on_click=on_click, color="primary" if is_primary else None)
    return button.props("unelevated no-caps no-wrap").classes("button" if is_primary else "button secondary")


def add_icon_button(label: str, icon: str, on_click: Callable[[], Any] | None = None) -> ui.button:
    """Add a button that shows only an icon. `label` is its tooltip and its accessible name."""
    button = ui.button(icon=icon, on_click=on_click, color=None).props("flat dense round").classes("icon-button")
    button.props["aria-label"] = label
    return button.tooltip(label)


def add_input(label: str, value: str = "", placeholder: str = "", completions: Sequence[str] = ()) -> ui.input:
    """Add a text input whose accessible name is `label`. Tab accepts a completion."""
    element = ui.input(value=value, placeholder=placeholder or None, autocomplete=list(completions))
    element.props(f"{FIELD_PROPS} autocomplete=off spellcheck=false")
    element.props["aria-label"] = label
    return element


def add_textarea(label: str, value: str = "", placeholder: str = "") -> ui.textarea:
    """Add a multi-line input whose accessible name is `label`."""
    element = ui.textarea(value=value, placeholder=placeholder or None)
    element.props(f"{FIELD_PROPS} autogrow spellcheck=false").classes("monospace")
    element.props["aria-label"] = label
    return element


def add_select(
    label: str, options: list[str] | dict[Any, str], value: Any, on_change: Callable[[Any], Any]
) -> ui.select:
    """Add a dropdown whose accessible name is `label`."""
    element = ui.select(options, value=value, on_change=lambda event: on_change(event.value))
    element.props(f"{FIELD_PROPS} options-dense")
    element.props["aria-label"] = label
    return element


def add_heading(text: str, tag: str = "h2") -> None:
    """Add a heading."""
    with add_box("heading", tag):
        add_message(text)


@contextmanager
def add_card(title: str, description: str = "") -> Iterator[None]:
    """Add a titled section."""
    with add_box("card", "section"):
        with add_box("card-title"):
            add_heading(title)
            if description:
                add_message(description).classes("muted")
        yield


@contextmanager
def add_labelled(label: str) -> Iterator[None]:
    """Add a label above the element that the block adds."""
    with add_box("field"):
        ui.label(label).classes("field-label")
        yield


def add_notice(tone: Tone, text: str) -> ui.element:
    """Add a message with an icon."""
    with add_box(f"notice {tone}").props(f"role={'alert' if tone == 'error' else 'status'}") as notice:
        ui.icon(_ICONS_BY_TONE[tone])
        add_message(text).classes("notice-text")
    return notice


def add_empty_state(icon: str, title: str, text: str) -> None:
    """Add an explanation in place of content that does not exist yet."""
    with add_box("empty-state"):
        ui.icon(icon)
        ui.label(title).classes("empty-title")
        add_message(text).classes("muted")


def add_code(text: str) -> ui.label:
    """Add preformatted text."""
    return ui.label(text).classes("code").props("tabindex=0")


def add_diff(old_lines: list[str], new_lines: list[str]) -> None:
    """Add `new_lines` as a difference from `old_lines`."""
    with add_box("code diff").props("tabindex=0"):
        for line in ndiff(old_lines, new_lines):
            if line[0] in _CLASSES_BY_DIFF_PREFIX:
                ui.label(line).classes(_CLASSES_BY_DIFF_PREFIX[line[0]])


def add_statistics(values_by_label: dict[str, str]) -> None:
    """Add a row of labelled figures."""
    with add_box("statistics"):
        for label, value in values_by_label.items():
            with add_box("statistic") as statistic:
                statistic.props["data-label"] = label
                ui.label(value).classes("statistic-value")
                ui.label(label).classes("muted")
