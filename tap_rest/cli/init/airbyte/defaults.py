"""Moves the settings that most streams share to `defaults` or to the top level."""

from collections.abc import Sequence
from typing import Any

from rest_core.scaffold.yaml_writer import CommentedConfig

_MERGED_SETTINGS = ("headers", "params")
# A stream that lacks one of these restores the tap's default with null.
_NULLABLE_SETTINGS = ("on_reply", "retries", "primary_keys")
# These are moved only if every stream sets them.
_OTHER_SETTINGS = ("method", "format", "records", "pagination", "replication_key", "incremental")


def hoist_start_date(streams: Sequence[CommentedConfig]) -> CommentedConfig:
    """Remove the most frequent `start_date` from `streams`, and return it. A stream without one never uses it."""
    start_dates = [stream["start_date"] for stream in streams if "start_date" in stream]
    if not start_dates:
        return {}
    start_date = max(start_dates, key=start_dates.count)
    for stream in streams:
        if stream.get("start_date") == start_date:
            del stream["start_date"]
    return {"start_date": start_date}


def hoist_defaults(streams: Sequence[CommentedConfig]) -> CommentedConfig:
    """Remove the shared settings from `streams`, and return them. Every stream's effective settings stay the same."""
    defaults: CommentedConfig = {}
    if len(streams) <= 1:
        return defaults
    for name in _MERGED_SETTINGS:
        if shared_fields := _hoist_fields(streams, name):
            defaults[name] = shared_fields
    for name in (*_OTHER_SETTINGS, *_NULLABLE_SETTINGS):
        values = [stream[name] for stream in streams if name in stream]
        missing_count = len(streams) - len(values)
        if not values or (missing_count and name not in _NULLABLE_SETTINGS):
            continue
        shared_value = max(values, key=values.count)
        if values.count(shared_value) <= 2 * missing_count + 1:
            continue
        defaults[name] = shared_value
        for stream in streams:
            if stream.setdefault(name, None) == shared_value:
                del stream[name]
    return defaults


def _hoist_fields(streams: Sequence[CommentedConfig], name: str) -> dict[str, Any]:
    mappings = [stream.get(name, {}) for stream in streams]
    shared_fields = {
        key: value for key, value in mappings[0].items() if all((key, value) in other.items() for other in mappings)
    }
    for stream in streams:
        own_fields = {key: value for key, value in stream.get(name, {}).items() if key not in shared_fields}
        if own_fields:
            stream[name] = own_fields
        else:
            stream.pop(name, None)
    return shared_fields
