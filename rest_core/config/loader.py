"""Loading of a config: from files and the environment, through `extends` and `defaults`, to a validated model."""

import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rest_core.config.connection import ConnectionConfig, build_base_context, validate_base_url
from rest_core.config.variables import render_variables
from rest_core.config_model import ValidationContext
from rest_core.errors import ConfigError, TemplateError, format_suggestion
from rest_core.helpers.datetimes import get_current_time
from rest_core.helpers.files import load_data_file
from rest_core.templates.template import compile_template, uses_variable
lazy from rest_core.config.environment import iter_environment_overrides
lazy from rest_core.config.validation_errors import format_error_report, format_validation_error

type RawConfig = dict[str, Any]

PRESETS_DIRECTORY = Path(__file__).parent / "presets"

_ENVIRONMENT_SOURCE = "ENV"
_TEMPLATE_PLACEHOLDER = "\0"
# Large and irregular enough to change the year, month, day, minute and second of `now`.
_CLOCK_PROBE_OFFSET = timedelta(days=400, seconds=400)


def load_settings(sources: Iterable[str], model: type[ConnectionConfig], env_prefix: str) -> RawConfig:
    """Load and merge the `--config` sources.

    Args:
        sources: File paths, of which a later one overrides an earlier one. `ENV` is the environment, which overrides
            all files.
        model: The config model, whose fields are the settings that the environment can set.
        env_prefix: The prefix of the plugin's environment variables, such as `TAP_REST_`.

    Raises:
        ConfigError: A source cannot be read or parsed.
    """
    raw_config: RawConfig = {}
    for source in sorted(sources, key=lambda source: source == _ENVIRONMENT_SOURCE):
        overrides = _load_environment(model, env_prefix) if source == _ENVIRONMENT_SOURCE else load_config_file(source)
        raw_config = _merge_configs(raw_config, overrides)
    return raw_config


def load_config_file(path: str | Path, extending_paths: tuple[Path, ...] = ()) -> RawConfig:
    """Load a config file and the files that it extends. `extending_paths` are the files that led to this one."""
    resolved_path = Path(path).resolve()
    if resolved_path in extending_paths:
        raise ConfigError(f"extends: circular reference: {path} extends itself")
    raw_config = load_data_file(path)
    if not isinstance(raw_config, dict):
        raise ConfigError(f"{path} must contain an object of settings, such as `base_url` and `streams`")
    return resolve_extends(raw_config, resolved_path.parent, (*extending_paths, resolved_path))


def validate_config[ConfigT: ConnectionConfig](user_config: Mapping[str, Any], model: type[ConfigT]) -> ConfigT:
    """Resolve `extends` and `defaults`, render the static templates, and validate the result as `model`.

    Raises:
        ConfigError: The config is invalid. The message lists every error with its config path.
    """
    non_null_settings = {key: value for key, value in user_config.items() if value is not None}
    raw_config = resolve_extends(non_null_settings, Path())
    context = ValidationContext(build_base_context({}, {}, None), model.runtime_variables)

    resolved_config = raw_config | render_variables(raw_config, context)
    resolved_config = _move_stream_fields_to_defaults(resolved_config, model.stream_variables)
    resolved_config = _apply_stream_defaults(resolved_config)
    context.raw_config = raw_config | {"streams": resolved_config.get("streams")}
    try:
        config = model.model_validate(resolved_config, context=context)
    except ValidationError as error:
        messages = _format_validation_errors(error, raw_config, context)
        messages += model.collect_additional_errors(resolved_config, context)
        raise ConfigError(format_error_report(messages)) from None  # pydantic's error quotes the values.
    _validate_rendered_base_url(config)
    return config


def depends_on_now(value: Any, raw_config: Mapping[str, Any]) -> bool:
    """Return whether the template `value` changes between runs, through `now` or a variable that uses `now`."""
    current_value = _render_with_clock_offset(value, raw_config, timedelta())
    future_value = _render_with_clock_offset(value, raw_config, _CLOCK_PROBE_OFFSET)
    return bool(current_value != future_value)


def get_stream_name(stream: Mapping[str, Any]) -> str | None:
    """Return the stream's `name`, or else the last static segment of its `path` or its OData resource."""
    if stream.get("name") is not None:
        return str(stream["name"])
    resource = stream.get("odata")
    if isinstance(resource, Mapping):
        resource = resource.get("resource")

    path = str(stream.get("path") or resource or "")
    path = re.sub(r"\{\{.*?\}\}|\{%.*?%\}", _TEMPLATE_PLACEHOLDER, path)
    path = path.partition("?")[0]
    path = re.sub(r"^https?://[^/]*", "", path)
    static_segments = [segment for segment in path.split("/") if segment and _TEMPLATE_PLACEHOLDER not in segment]
    if not static_segments:
        return None
    return re.sub(r"\.(json|jsonl|ndjson|xml|csv|tsv|txt)(\.gz|\.zip)?$", "", static_segments[-1])


def deep_merge(base: Any, override: Any) -> Any:
    """Merge two objects recursively. `override` replaces a `base` that is not an object or has a different `type`."""
    if not isinstance(base, dict) or not isinstance(override, dict):
        return override
    if "type" in base and "type" in override and str(base["type"]).lower() != str(override["type"]).lower():
        return override
    return base | {key: deep_merge(base.get(key), value) for key, value in override.items()}


def apply_defaults(defaults: Mapping[str, Any], request_config: Mapping[str, Any]) -> RawConfig:
    """Return `defaults` overridden by `request_config`, with their `headers` and `params` merged."""
    merged_config = {**defaults, **request_config}
    for key in ("headers", "params"):
        if isinstance(defaults.get(key), dict) and isinstance(request_config.get(key), dict):
            merged_config[key] = defaults[key] | request_config[key]
    return merged_config


def _load_environment(model: type[ConnectionConfig], env_prefix: str) -> RawConfig:
    raw_config: RawConfig = {}
    for overrides in iter_environment_overrides(model.model_fields, env_prefix):
        raw_config = deep_merge(raw_config, overrides)
    return resolve_extends(raw_config, Path())


def resolve_extends(raw_config: RawConfig, directory: Path, extending_paths: tuple[Path, ...] = ()) -> RawConfig:
    """Merge `raw_config` over the configs that its `extends` setting names."""
    base_names = raw_config.get("extends") or []
    if not isinstance(base_names, list):
        base_names = [base_names]
    base_config: RawConfig = {}
    for name in base_names:
        base_path = _find_base_config(str(name), directory)
        base_config = _merge_configs(base_config, load_config_file(base_path, extending_paths))
    overrides = {key: value for key, value in raw_config.items() if key != "extends"}
    return _merge_configs(base_config, overrides)


def _find_base_config(name: str, directory: Path) -> Path:
    # Meltano writes the config to a directory of its own, so the working directory is searched too.
    for path in (directory / name, Path(name), PRESETS_DIRECTORY / f"{name.lower()}.yml"):
        if path.is_file():
            return path
    preset_names = [path.stem for path in PRESETS_DIRECTORY.glob("*.yml")]
    raise ConfigError(f"extends: file or preset `{name}` not found{format_suggestion(name, preset_names)}")


def _merge_configs(base: RawConfig, override: RawConfig) -> RawConfig:
    merged_config: RawConfig = deep_merge(base, override)
    if _is_object_list(base.get("streams")) and _is_object_list(override.get("streams")):
        merged_config["streams"] = _merge_streams(base["streams"], override["streams"])
    return merged_config


def _is_object_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _merge_streams(base_streams: list[RawConfig], override_streams: list[RawConfig]) -> list[RawConfig]:
    """Merge streams by name. Several routes of the target can share a name, so only the first of them is merged."""
    indexes_by_name: dict[str | None, int] = {}
    for index, stream in enumerate(base_streams):
        indexes_by_name.setdefault(get_stream_name(stream), index)

    merged_streams = list(base_streams)
    for stream in override_streams:
        base_index = indexes_by_name.pop(get_stream_name(stream), None)
        if base_index is None:
            merged_streams.append(stream)
        else:
            merged_streams[base_index] = deep_merge(merged_streams[base_index], stream)
    return merged_streams


def _move_stream_fields_to_defaults(raw_config: RawConfig, stream_variables: frozenset[str]) -> RawConfig:
    """Move the top-level `params` and `headers` that use a variable such as `since` to `defaults`.

    Authentication requests and steps also send the top-level fields, but do not have `stream_variables`.
    """
    for key in ("params", "headers"):
        fields = raw_config.get(key)
        defaults = raw_config.get("defaults", {})
        if not isinstance(fields, dict) or not isinstance(defaults, dict):
            continue
        stream_fields = {name: value for name, value in fields.items() if _uses_any_variable(value, stream_variables)}
        if stream_fields:
            connection_fields = {name: value for name, value in fields.items() if name not in stream_fields}
            merged_defaults = apply_defaults({key: stream_fields}, defaults)
            raw_config = raw_config | {key: connection_fields, "defaults": merged_defaults}
    return raw_config


def _uses_any_variable(value: Any, variable_names: frozenset[str]) -> bool:
    try:
        return uses_variable(value, *variable_names)
    except TemplateError:  # Validation reports it later, with its config path.
        return False


def _apply_stream_defaults(raw_config: RawConfig) -> RawConfig:
    defaults = raw_config.get("defaults")
    streams = raw_config.get("streams")
    if not isinstance(defaults, dict) or not isinstance(streams, list):
        return raw_config
    merged_streams = [apply_defaults(defaults, stream) if isinstance(stream, dict) else stream for stream in streams]
    return raw_config | {"streams": merged_streams}


def _format_validation_errors(error: ValidationError, raw_config: RawConfig, context: ValidationContext) -> list[str]:
    try:
        return [format_validation_error(details, raw_config, context) for details in error.errors()]
    except UnicodeError:
        return ["invalid Unicode: a value contains an unpaired surrogate"]


def _validate_rendered_base_url(config: ConnectionConfig) -> None:
    """Render and validate `base_url`, unless it uses a runtime variable such as `auth`."""
    template = compile_template(config.base_url)
    template_context = config.build_template_context()
    if not template.root_variables <= template_context.keys():
        return
    try:
        validate_base_url(template.render_text(template_context))
    except (ValueError, TemplateError) as error:
        raise ConfigError(format_error_report([f"base_url: {error}"])) from None


def _render_with_clock_offset(value: Any, raw_config: Mapping[str, Any], offset: timedelta) -> Any:
    template_context = build_base_context({}, {}, None)
    template_context["now"] = get_current_time() + offset
    context = ValidationContext(template_context, frozenset())
    render_variables(raw_config, context)
    return context.render_value(value)
