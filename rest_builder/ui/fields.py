"""The input for each type of value. A text is applied on Enter or when its input loses the focus."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from nicegui import ui

from rest_builder.documents.edits import (
    REMOVED,
    ConfigPath,
    Edit,
    format_field_text,
    format_path,
    get_value,
    parse_field_text,
)
from rest_builder.documents.secrets import build_variable_template, get_secret_label, get_variable_name
from rest_builder.documents.yaml_formatting import format_block_value
from rest_builder.ui.messages import add_message
from rest_builder.ui.session import Session
from rest_builder.ui.widgets import add_box, add_button, add_icon_button, add_input, add_select, add_textarea
from rest_core.helpers.collections import ensure_list
from rest_core.helpers.files import parse_json_or_yaml
from rest_core.helpers.masking import mask_text
from rest_core.helpers.text import to_text
from rest_core.templates.template import is_template

# The value leaves the input at once and is never part of an element's state, so it cannot return to a browser.
_SECRET_INPUT_HANDLER = "(event) => { if (event.target.value) emit(event.target.value); event.target.value = ''; }"
# An input would remove the line breaks of a pasted PEM key.
_SECRET_PASTE_HANDLER = """(event) => {
  const text = event.clipboardData.getData('text').trim();
  if (text.includes('\\n')) { event.preventDefault(); emit(text); }
}"""
_SHOWN_INHERITED_SETTINGS = frozenset({"base_url", "type", "rate_limit", "concurrency"})
_COLLECTION_START_PATTERN = re.compile(r"\s*[\w\"'-]+:(\s|$)|\s*[\[{](?![{%])|\s*- ")


@dataclass(frozen=True)
class Binding:
    """A path in the document.

    Attributes:
        expansions: Edits that turn the shorthands above `path` into objects. They precede every edit.
    """

    session: Session
    path: ConfigPath
    expansions: dict[ConfigPath, Any] = field(default_factory=dict)

    @property
    def value(self) -> Any:
        """The current value, or None."""
        for path, expanded_value in self.expansions.items():
            if not isinstance(self.session.document.get_value(path), dict):
                return get_value(expanded_value, self.path[len(path) :])
        return self.session.document.get_value(self.path)

    def join(self, step: str | int) -> Binding:
        """Return the binding of a key or an item of this value."""
        return replace(self, path=(*self.path, step))

    def set_value(self, value: Any, *, rebuild: bool = False) -> None:
        """Set the value, or remove it if `value` is `REMOVED`."""
        document = self.session.document
        expansions = [
            Edit(path, expanded_value)
            for path, expanded_value in self.expansions.items()
            if not isinstance(document.get_value(path), dict)
        ]
        self.session.apply_edits([*expansions, Edit(self.path, value)], rebuild=rebuild)


@contextmanager
def add_field(binding: Binding, label: str, description: str = "", *, is_wide: bool = False) -> Iterator[None]:
    """Add a label above the block's input, and the errors of the value below it."""
    with add_box("field wide" if is_wide else "field") as container:
        container.props["data-path"] = format_path(binding.path)
        with add_box("field-label"):
            ui.label(label)
            if description:
                with ui.icon("o_info").classes("help"), ui.tooltip().props("max-width=340px"):
                    add_message(description)
        yield
        _add_inherited_label(binding)
        add_problem_label(binding, container)


def _add_inherited_label(binding: Binding) -> None:
    """Say so if a base config provides a connection setting. A value that could be a secret is not shown."""
    document = binding.session.document
    if binding.path[0] == "streams" or not document.get_value(("extends",)):
        return
    label = ui.label().classes("muted")

    def update_label() -> None:
        value = get_value(document.merged_config, binding.path)
        is_shown = binding.path[-1] in _SHOWN_INHERITED_SETTINGS
        label.set_text(f"Inherited: {mask_text(to_text(value))}" if is_shown else "Inherited from a base config")
        label.set_visibility(value is not None and binding.value is None)

    update_label()
    binding.session.on_change(update_label)


def add_problem_label(binding: Binding, container: ui.element, *, include_nested: bool = True) -> None:
    """Add the errors of a value, which follow the document, and mark `container` while there are any."""
    label = add_message().classes("field-error").props("role=alert")

    def update_label() -> None:
        problems = binding.session.document.problems
        if include_nested:
            problems = [problem for problem in problems if problem.is_within(binding.path)]
        else:
            problems = [problem for problem in problems if problem.path == binding.path]
        messages = [problem._replace(path=problem.path[len(binding.path) :]).text for problem in problems]
        label.set_content("\n".join(messages))
        label.set_visibility(bool(messages))
        container.classes(add="invalid" if messages else None, remove=None if messages else "invalid")

    update_label()
    binding.session.on_change(update_label)


def on_commit(element: ui.input, commit: Callable[[str], None], *, on_enter: bool = True) -> None:
    """Call `commit` with the text of `element` each time that the user has finished changing it."""
    committed_text = element.value

    def commit_if_changed() -> None:
        nonlocal committed_text
        if element.value != committed_text:
            committed_text = element.value
            commit(committed_text)

    element.on("blur", commit_if_changed, args=[])
    if on_enter:
        element.on("keydown.enter", commit_if_changed, args=[])


def add_text_input(
    binding: Binding, label: str, placeholder: str = "", *, is_typed: bool = False, completions: Sequence[str] = ()
) -> ui.input:
    """Add an input for a string, or with `is_typed` for any JSON value. An empty text removes the setting."""
    value = binding.value
    text = to_text(value)
    if is_typed and value is not None:
        text = format_field_text(value)

    def commit_text(new_text: str) -> None:
        new_value = parse_field_text(new_text) if is_typed else new_text
        binding.set_value(new_value if new_text else REMOVED)

    if "\n" in text:
        textarea = add_textarea(label, text, placeholder)
        on_commit(textarea, commit_text, on_enter=False)
        return textarea
    element = add_input(label, text, placeholder, completions)
    on_commit(element, commit_text)
    return element


def add_list_input(binding: Binding, label: str, placeholder: str) -> None:
    """Add an input for a list of scalars, which are separated by commas."""
    items = [] if binding.value is None else ensure_list(binding.value)
    if any("," in to_text(item) for item in items):
        add_text_input(binding, label, is_typed=True)
        return

    def commit_items(text: str) -> None:
        parts = [text] if is_template(text) else text.split(",")
        binding.set_value([part.strip() for part in parts if part.strip()] or REMOVED)

    on_commit(add_input(label, ", ".join(map(to_text, items)), placeholder), commit_items)


def add_choice_input(binding: Binding, label: str, choices: Sequence[Any], default_label: str) -> None:
    """Add a dropdown whose first option removes the setting."""
    options = {"": default_label} | {to_text(choice): to_text(choice) for choice in choices}
    values_by_text = {to_text(choice): choice for choice in choices}
    current_text = to_text(binding.value)
    options.setdefault(current_text, current_text)
    add_select(label, options, current_text, lambda text: binding.set_value(values_by_text.get(text, text or REMOVED)))


def add_structure_input(binding: Binding, label: str) -> None:
    """Add an input for a value of any shape: YAML or JSON for a collection, or else plain text."""
    value = binding.value
    text = format_block_value(value) if isinstance(value, (dict, list)) else to_text(value)

    def commit_structure(new_text: str) -> None:
        with binding.session.report_errors():
            is_collection = _COLLECTION_START_PATTERN.match(new_text) is not None
            new_value = parse_json_or_yaml(new_text.encode(), label) if is_collection else new_text
            binding.set_value(new_value if new_text.strip() else REMOVED)

    on_commit(add_textarea(label, text, "JSON, YAML or text"), commit_structure, on_enter=False)


def add_secret_input(label: str, get_placeholder: Callable[[], str], store_secret: Callable[[str], None]) -> None:
    """Add a write-only input, whose placeholder says where its value is stored."""
    element = ui.element("input").classes("secret-input").props("type=password autocomplete=off")
    element.props["aria-label"] = label
    element.props["placeholder"] = get_placeholder()

    def handle_secret(secret: Any) -> None:
        store_secret(str(secret).strip())
        if not element.is_deleted:
            element.props["placeholder"] = get_placeholder()

    element.on("change", lambda event: handle_secret(event.args), js_handler=_SECRET_INPUT_HANDLER)
    element.on("paste", lambda event: handle_secret(event.args), js_handler=_SECRET_PASTE_HANDLER)


def add_secret_setting_input(binding: Binding, label: str) -> None:
    """Add an input that stores its value in `.env`, and sets the setting to a template that reads it."""
    session = binding.session
    store = session.workspace.secret_store
    if is_template(binding.value) and not get_variable_name(binding.value):
        add_text_input(binding, label)
        return

    def get_placeholder() -> str:
        name = get_variable_name(binding.value)
        if name is None:
            return "Will be stored in .env"
        return f"•••••• stored as {name}" if store.has_variable(name) else f"Enter a value for {name}"

    def store_secret(secret: str) -> None:
        with session.report_errors():
            if name := get_variable_name(binding.value):
                store.set_variable(name, secret)
            else:
                name = store.add_secret([session.document.path.stem, get_secret_label(binding.path)], secret)
                binding.set_value(build_variable_template(name))
            session.document.validate()
            session.publish_change()

    add_secret_input(label, get_placeholder, store_secret)


def add_mapping_input(binding: Binding, label: str, completions: Sequence[str] = ()) -> None:
    """Add a row for each key of an object, and a button that adds a row."""
    with add_box("mapping-rows") as rows:
        for key, value in (binding.value or {}).items():
            _MappingRow(binding, label, completions, key, format_field_text(value))

    def append_row() -> None:
        with rows:
            _MappingRow(binding, label, completions).key_input.props("autofocus")

    add_button("Add", "add", append_row).classes("small").props["aria-label"] = f"Add to {label}"


class _MappingRow:
    """One key of an object, and its value. The key is added to the document once both have a text."""

    def __init__(self, binding: Binding, label: str, completions: Sequence[str], key: str = "", text: str = "") -> None:
        self._binding = binding
        self._key = key
        with add_box("line mapping-row") as self._row:
            self.key_input = add_input(f"{label}: name", key, "Name").classes("mapping-key")
            self._value_input = add_input(f"{label}: value", text, "Value", completions).classes("grow monospace")
            if completions:
                self._add_completion_menu(completions)
            add_icon_button("Remove", "close", self._remove_row)
        on_commit(self.key_input, lambda _: self._commit_row())
        on_commit(self._value_input, lambda _: self._commit_row())

    def _add_completion_menu(self, completions: Sequence[str]) -> None:
        """Add a menu that is built on demand, because a record with n fields would otherwise need n² elements."""

        def open_menu() -> None:
            with button, ui.menu(value=True) as menu:
                for completion in completions:
                    ui.menu_item(completion, lambda text=completion: self._set_text(text)).props("dense")
            menu.props("no-parent-event").on("hide", menu.delete)

        button = add_icon_button("Insert a field", "data_object", open_menu)

    def _set_text(self, text: str) -> None:
        self._value_input.set_value(text)
        self._commit_row()

    def _commit_row(self) -> None:
        new_key = self.key_input.value.strip()
        if not new_key or not (self._key or self._value_input.value):
            return
        old_fields = self._binding.value or {}
        if new_key != self._key and new_key in old_fields:
            self._binding.session.notify(f"{new_key} is already set.")
            return
        fields = {new_key if key == self._key else key: value for key, value in old_fields.items()}
        fields[new_key] = parse_field_text(self._value_input.value)
        self._key = new_key
        self._binding.set_value(fields)

    def _remove_row(self) -> None:
        self._row.delete()
        if self._key:
            self._binding.join(self._key).set_value(REMOVED)
