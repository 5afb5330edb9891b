"""Converts a config of tap-rest-api-msdk 1.4, keeping its stream names, column names and requests."""

from typing import Any

from rest_core.scaffold.source import ScaffoldSource
from rest_core.scaffold.yaml_writer import CommentedConfig, format_yaml
from tap_rest.cli.init.msdk.connection import convert_connection
from tap_rest.cli.init.msdk.model import MsdkConfig, find_msdk_settings, parse_msdk_config
from tap_rest.cli.init.msdk.streams import convert_stream

__all__ = ["find_msdk_settings", "generate_msdk_config"]

# The settings that are written once, under `defaults`, if all streams have the same value.
_SHAREABLE_SETTINGS = ("records", "primary_keys", "pagination", "transforms")


def generate_msdk_config(source: ScaffoldSource, settings: dict[str, Any]) -> str:
    """Return the YAML that is equivalent to `settings`, which `find_msdk_settings` has returned.

    Raises:
        ConfigError: If `settings` are invalid.
    """
    msdk_config = parse_msdk_config(settings, source.location)
    config = source.build_connection_config(convert_connection(msdk_config, source.placeholders))
    streams = [convert_stream(msdk_config, stream, source.placeholders) for stream in msdk_config.streams]
    if defaults := _extract_defaults(streams):
        config["defaults"] = defaults | config.get("defaults", {})
    return format_yaml(config | {"streams": streams}, *_build_header_comments(msdk_config))


def _extract_defaults(streams: list[CommentedConfig]) -> CommentedConfig:
    defaults: CommentedConfig = {}
    for name in _SHAREABLE_SETTINGS:
        value = streams[0].get(name)
        if value and len(streams) > 1 and all(stream.get(name) == value for stream in streams):
            defaults[name] = value
            for stream in streams:
                del stream[name]
    return defaults


def _build_header_comments(msdk_config: MsdkConfig) -> list[str]:
    comments = ["Converted by `tap-rest --init` from a config of tap-rest-api-msdk. Its state cannot be used."]
    unknown_names = sorted(msdk_config.model_extra or ())
    unknown_names += [f"{stream.name}.{name}" for stream in msdk_config.streams for name in stream.model_extra or ()]
    if unknown_names:
        comments.append(f"To do: these settings were not converted: {', '.join(unknown_names)}.")
    return comments
