"""The parts that the screens of a stream and of a route share: the title, the request line and the tabs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nicegui import ui

from rest_builder.documents.plugins import TAP
from rest_builder.ui.fields import Binding, add_choice_input, add_problem_label, add_text_input
from rest_builder.ui.navigation import remove_item
from rest_builder.ui.session import Session
from rest_builder.ui.widgets import add_box, add_icon_button

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


def add_item_title(session: Session) -> ui.element:
    """Add the item's name and a button that removes the item. Return the container for further buttons."""
    with add_box("view-header"):
        with add_box("heading grow", "h1"):
            title = ui.label(session.item_name or "Unnamed").classes("ellipsis")
        actions = add_box("line")
        add_icon_button(f"Remove this {session.document.plugin.item_noun}", "o_delete", lambda: remove_item(session))
    session.on_change(lambda: title.set_text(session.item_name or "Unnamed"))
    return actions


@contextmanager
def add_request_line(binding: Binding, completions: list[str]) -> Iterator[None]:
    """Add the method and the path, followed by the block's button."""
    default_method = "GET" if binding.session.document.plugin is TAP else "POST"
    with add_box("request-line") as container:
        with add_box("line"):
            with add_box("method"):
                add_choice_input(binding.join("method"), "Method", _METHODS, default_method)
            placeholder = "No request of its own" if binding.join("parent").value else "/path"
            add_text_input(binding.join("path"), "Path", placeholder, completions=completions).classes("grow monospace")
            yield
        add_problem_label(binding.join("path"), container)
        add_problem_label(binding, add_box("hidden"), include_nested=False)


def add_tabs(session: Session, builders: dict[str, Callable[[], None]]) -> None:
    """Add a tab for each of `builders`. Only the selected one is built."""

    def select_tab(name: str) -> None:
        set_selected_tab(session, name)
        session.rebuild_page()

    selected_name = session.view_state.get(_build_tab_key(session), next(iter(builders)))
    with ui.tabs(value=selected_name).props("dense no-caps align=left narrow-indicator").classes("tabs") as tabs:
        for name in builders:
            ui.tab(name)
    tabs.on_value_change(lambda event: select_tab(event.value))
    builders[selected_name]()


def set_selected_tab(session: Session, name: str) -> None:
    """Select the tab `name` when the screen is next built."""
    session.view_state[_build_tab_key(session)] = name


def _build_tab_key(session: Session) -> tuple[object, ...]:
    return ("tab", session.document.path, session.item_index)
