"""Rendering of `secrets`, `variables` and `files_root`, on which the templates of all other settings depend."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal

from rest_core.config.connection import build_base_context
from rest_core.config_model import ValidationContext
from rest_core.errors import ConfigError, TemplateError
from rest_core.helpers.files import expand_user_path
from rest_core.helpers.masking import register_secret
from rest_core.templates.template import get_referenced_fields
lazy from rest_core.config.validation_errors import format_error_report

type _RootVariable = Literal["vars", "secrets"]

# In rendering order: `variables` can refer to `secrets`.
_ROOT_VARIABLES_BY_SETTING: dict[str, _RootVariable] = {"secrets": "secrets", "variables": "vars"}


@dataclass(frozen=True, repr=False)
class _FileContent:
    """The text of a secret file, which is never rendered as a template."""

    text: str


def render_variables(raw_config: Mapping[str, Any], context: ValidationContext) -> dict[str, Any]:
    """Render `secrets`, `variables` and `files_root`, and make them available in `context`.

    Returns:
        The rendered values of those three settings, if `raw_config` has them.

    Raises:
        ConfigError: A template is invalid, or the references between the values are circular.
    """
    rendered_settings: dict[str, Any] = {}
    if raw_config.get("secret_files"):
        raw_config = {**raw_config, "secrets": _add_file_secrets(raw_config, context)}
    for setting_name, root_variable in _ROOT_VARIABLES_BY_SETTING.items():
        if setting_name in raw_config:
            with _report_template_error(setting_name):
                rendered_settings[setting_name] = _render_mapping(raw_config[setting_name], root_variable, context)
    if "files_root" in raw_config:
        with _report_template_error("files_root"):
            rendered_settings["files_root"] = context.render_value(raw_config["files_root"])

    register_secret(rendered_settings.get("secrets"))
    files_root = rendered_settings.get("files_root")
    if isinstance(files_root, str):
        context.template_context["file"] = build_base_context({}, {}, files_root)["file"]
    return rendered_settings


def _add_file_secrets(raw_config: Mapping[str, Any], context: ValidationContext) -> Any:
    """Return the `secrets` setting with the content of each file in `secret_files`."""
    secrets = raw_config.get("secrets", {})
    with _report_template_error("secret_files"):
        paths_by_name = context.render_value(raw_config["secret_files"])
    if not isinstance(secrets, dict) or not isinstance(paths_by_name, dict):
        raise ConfigError(format_error_report(["secret_files: must be an object, and so must `secrets`"]))
    return secrets | {name: _read_secret_file(str(path), name) for name, path in paths_by_name.items()}


def _read_secret_file(path: str, name: str) -> _FileContent:
    setting_name = f"secret_files.{name}"
    try:
        text = expand_user_path(path, setting_name).read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:  # The path is not quoted, in case it is the secret itself.
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise ConfigError(format_error_report([f"{setting_name}: cannot read the file: {reason}"])) from None
    if not text.strip():
        raise ConfigError(format_error_report([f"{setting_name}: the file is empty"]))
    return _FileContent(text.rstrip("\n"))


@contextmanager
def _report_template_error(setting_name: str) -> Iterator[None]:
    try:
        yield
    except TemplateError as error:
        raise ConfigError(format_error_report([f"{setting_name}: {error}"])) from None


def _render_mapping(raw_values: Any, root_variable: _RootVariable, context: ValidationContext) -> Any:
    """Render `raw_values` in dependency order, and expose each value under `root_variable` once it is rendered."""
    if not isinstance(raw_values, dict):
        return context.render_value(raw_values)
    rendered_values: dict[str, Any] = {}
    context.template_context[root_variable] = rendered_values
    dependencies = {
        name: get_referenced_fields(root_variable, value) & raw_values.keys() for name, value in raw_values.items()
    }
    try:
        ordered_names = list(TopologicalSorter(dependencies).static_order())
    except CycleError as error:
        cycle = reversed(error.args[1])  # graphlib lists each dependency before its dependent.
        raise TemplateError(f"circular reference: {' -> '.join(cycle)}") from error
    for name in ordered_names:
        value = raw_values[name]
        rendered_values[name] = value.text if isinstance(value, _FileContent) else context.render_value(value)
    return rendered_values
