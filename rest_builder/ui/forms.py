"""Builds forms from the config models, so that every setting has a field and no rule is repeated here."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from nicegui import ui

from rest_builder.documents.edits import REMOVED, ConfigPath, format_path
from rest_builder.ui import fields
from rest_builder.ui.fields import Binding
from rest_builder.ui.widgets import add_box, add_button, add_icon_button, add_select
from rest_core.config.auth import JwtAuthConfig, OAuth2Config
from rest_core.config.introspection import (
    SettingInfo,
    describe_settings,
    get_discriminator_values,
    get_nested_models,
)
from rest_core.config_model import SettingsModel
from rest_core.helpers.text import to_text

type _Model = type[SettingsModel]

# The optional settings of a group that are shown before they have a value. The others are under "More settings".
_COMMON_SETTING_NAMES = frozenset({
    "password", "in", "grant", "client_id", "client_secret", "scopes", "authorize_url", "consumer_secret", "token",
    "token_secret", "region", "access_key_id", "secret_access_key", "verify", "cert", "key", "param", "size",
    "size_param", "format", "lookback", "window", "path", "method", "values", "body", "status", "when", "resource",
    "action", "filter", "select", "expand", "attempts",
})  # fmt: skip
_COMMON_SETTING_NAMES_BY_MODEL: dict[_Model, frozenset[str]] = {
    JwtAuthConfig: frozenset({"secret", "private_key", "algorithm", "claims"}),
    OAuth2Config: frozenset({"grant", "client_id", "client_secret", "scopes", "refresh_token", "authorize_url"}),
}
_ABBREVIATIONS = {word.lower(): word for word in ("URL", "URI", "ID", "TLS", "SQL", "PKCE", "XSLT", "OData", "JWT")}
_LABELS_BY_NAME = {
    "auth": "Authentication",
    "params": "Query parameters",
    "in": "Send in",
    "on_reply": "Response rules",
}
# The keys are the last one or two steps of a setting's path.
_EXAMPLES_BY_PATH_SUFFIX: dict[ConfigPath, str] = {
    ("base_url",): "https://api.example.com/v1",
    ("rate_limit",): "10/second, 5000/hour",
    ("proxy",): "http://proxy.example.com:8080",
    ("records",): "$.data",
    ("explode",): "lines",
    ("where",): "{{ record.total > 0 }}",
    ("start_date",): "2024-01-01",
    ("incremental", "format"): "%Y-%m-%d or epoch",
    ("incremental", "window"): "7d",
    ("incremental", "token"): "$.sync_token",
}


def format_label(name: str) -> str:
    """Return the label of the setting `name`: `Base URL` for `base_url`."""
    text = " ".join(_ABBREVIATIONS.get(word, word) for word in name.split("_"))
    return _LABELS_BY_NAME.get(name, text[:1].upper() + text[1:])


def add_settings(binding: Binding, model: _Model, names: Iterable[str]) -> None:
    """Add a field for each of `names`, which are settings of the object at `binding`."""
    settings = describe_settings(model)
    with add_box("form"):
        for name in names:
            _add_setting(binding.join(name), settings[name])


def add_remaining_settings(binding: Binding, model: _Model, shown_names: Iterable[str]) -> None:
    """Add the settings that are not in `shown_names`. Those without a value are in a collapsed group."""
    values = binding.value if isinstance(binding.value, dict) else {}
    remaining_names = [name for name in describe_settings(model) if name not in set(shown_names)]
    set_names = [name for name in remaining_names if name in values]
    unset_names = [name for name in remaining_names if name not in values]
    if set_names:
        add_settings(binding, model, set_names)
    if unset_names:
        _add_collapsed_group(binding, "More settings", lambda: add_settings(binding, model, unset_names))


def add_group(binding: Binding, setting: SettingInfo) -> None:
    """Add the fields of a setting that is an object, after a choice of its `type` if it has several models."""
    models = get_nested_models(setting.accepted_types)
    models_by_type = {name: model for model in models for name in get_discriminator_values(model)}
    with add_box("stack") as container:
        container.props["data-path"] = format_path(binding.path)
        if models_by_type:
            _add_tagged_group(binding, setting, models_by_type)
        else:
            _add_model_fields(binding, models[0])
        fields.add_problem_label(binding, container, include_nested=False)


def _add_tagged_group(binding: Binding, setting: SettingInfo, models_by_type: dict[str, _Model]) -> None:
    if isinstance(binding.value, str):
        binding = replace(binding, expansions={binding.path: {"type": binding.value}})
    values = binding.value if isinstance(binding.value, dict) else {}
    type_name = to_text(values.get("type")).lower()

    def change_type(new_type_name: str) -> None:
        if new_type_name not in models_by_type:
            binding.set_value(REMOVED, rebuild=True)
            return
        known_names = describe_settings(models_by_type[new_type_name])
        current_values = binding.value if isinstance(binding.value, dict) else {}
        shared_values = {name: value for name, value in current_values.items() if name in known_names}
        binding.set_value({"type": new_type_name} | shared_values | {"type": new_type_name}, rebuild=True)

    label = f"{format_label(setting.name)} type"
    options = {"": "Not set"} | {name: name for name in models_by_type}
    options.setdefault(type_name, type_name)
    with add_box("form"), fields.add_field(binding.join("type"), label, setting.description):
        add_select(label, options, type_name, change_type)
    if type_name in models_by_type:
        _add_model_fields(binding, models_by_type[type_name], hidden_names=("type",))


def _add_model_fields(binding: Binding, model: _Model, hidden_names: tuple[str, ...] = ()) -> None:
    common_names = _COMMON_SETTING_NAMES_BY_MODEL.get(model, _COMMON_SETTING_NAMES)
    names = [
        name
        for name, setting in describe_settings(model).items()
        if (setting.is_required or name in common_names) and name not in hidden_names
    ]
    names.sort(key=lambda name: not describe_settings(model)[name].is_required)
    if not names and not hidden_names:
        names = list(describe_settings(model))
    add_settings(binding, model, names)
    add_remaining_settings(binding, model, [*names, *hidden_names])


def _add_setting(binding: Binding, setting: SettingInfo) -> None:
    label = format_label(setting.name)
    value = binding.value
    item_types = [
        item for accepted in setting.accepted_types if accepted.label == "list" for item in accepted.item_types
    ]
    item_models = get_nested_models(item_types)

    if get_nested_models(setting.accepted_types) and (value is None or isinstance(value, dict)):
        _add_collapsed_group(binding, label, lambda: add_group(binding, setting), is_open=value is not None)
    elif item_models and (value is None or isinstance(value, list)):
        _add_collapsed_group(binding, label, lambda: _add_items(binding, item_models[0]), is_open=value is not None)
    else:
        is_wide = "object" in setting.json_types or setting.name == "base_url"
        with fields.add_field(binding, label, setting.description, is_wide=is_wide):
            _add_input(binding, setting, label)


def _add_input(binding: Binding, setting: SettingInfo, label: str) -> None:
    type_labels = {accepted.label for accepted in setting.accepted_types}
    value = binding.value
    default_text = "" if setting.default is None else to_text(setting.default)
    default_label = f"Default ({default_text})" if default_text else "Default"
    example = _EXAMPLES_BY_PATH_SUFFIX.get(binding.path[-2:]) or _EXAMPLES_BY_PATH_SUFFIX.get(binding.path[-1:])
    placeholder = f"For example: {example}" if example else ""
    is_credential = setting.is_secret and len(binding.path) > 1

    if type_labels == {"object"} and (value is None or isinstance(value, dict)):
        fields.add_mapping_input(binding, label)
    elif is_credential:
        fields.add_secret_setting_input(binding, label)
    elif type_labels == {"boolean"}:
        fields.add_choice_input(binding, label, [True, False], default_label)
    elif type_labels == {"choice"}:
        choices = [choice for accepted in setting.accepted_types for choice in accepted.choices]
        fields.add_choice_input(binding, label, choices, default_label)
    elif "any" in type_labels or isinstance(value, dict):
        fields.add_structure_input(binding, label)
    elif "list" in type_labels:
        fields.add_list_input(binding, label, placeholder or "Separate items with commas")
    else:
        fields.add_text_input(binding, label, default_text or placeholder, is_typed=setting.json_types != ["string"])


def _add_items(binding: Binding, model: _Model) -> None:
    items: list[Any] = binding.value or []
    for index in range(len(items)):
        item_binding = binding.join(index)
        with add_box("list-item") as container:
            with add_box("line"):
                ui.label(f"{index + 1}").classes("grow muted")
                add_icon_button("Remove", "delete", partial(item_binding.set_value, REMOVED, rebuild=True))
            _add_model_fields(item_binding, model)
            fields.add_problem_label(item_binding, container, include_nested=False)
    add_button("Add", "add", lambda: binding.join(len(items)).set_value({}, rebuild=True)).classes("small")


def _add_collapsed_group(binding: Binding, label: str, build: Callable[[], None], *, is_open: bool = False) -> None:
    """Add a group whose fields are built when it is first opened."""
    view_state = binding.session.view_state
    state_key = ("is_open", binding.session.document.path, binding.path, label)

    def handle_toggle(is_now_open: bool) -> None:
        view_state[state_key] = is_now_open
        if is_now_open and not content.default_slot.children:
            with content:
                build()

    with ui.expansion(label, value=view_state.get(state_key, is_open)).props("dense").classes("group wide") as group:
        content = add_box("stack")
    group.on_value_change(lambda event: handle_toggle(event.value))
    if group.value:
        handle_toggle(True)
