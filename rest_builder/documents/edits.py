"""Changes to a parsed config, each of which sets or removes the value at one path."""

from collections.abc import Iterable
from enum import Enum
from typing import Any, NamedTuple

from rest_core.helpers.json import dumps, loads

type ConfigPath = tuple[str | int, ...]

_LAST_TOP_LEVEL_KEY = "streams"


class Marker(Enum):
    """The value of an edit that removes its path."""

    REMOVED = "removed"


REMOVED = Marker.REMOVED


class Edit(NamedTuple):
    """Sets `path` to `value`. A list index that equals the list's length appends an item."""

    path: ConfigPath
    value: Any


def apply_edits(config: dict[str, Any], edits: Iterable[Edit]) -> dict[str, Any]:
    """Return a copy of `config` with `edits` applied in order. A new top-level key is placed before `streams`."""
    edited_config = config
    for edit in edits:
        edited_config = _replace_value(edited_config, edit.path, edit.value)

    if _LAST_TOP_LEVEL_KEY not in edited_config or list(config)[-1:] != [_LAST_TOP_LEVEL_KEY]:
        return edited_config
    other_settings = {key: value for key, value in edited_config.items() if key != _LAST_TOP_LEVEL_KEY}
    return other_settings | {_LAST_TOP_LEVEL_KEY: edited_config[_LAST_TOP_LEVEL_KEY]}


def get_value(config: Any, path: ConfigPath) -> Any:
    """Return the value at `path`, or None if there is none."""
    value = config
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def format_path(path: ConfigPath) -> str:
    """Format `path` as validation errors do: `streams[0].path`."""
    segments = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in path]
    return "".join(segments).removeprefix(".")


def parse_field_text(text: str) -> Any:
    """Return the value that a user typed in a form field: JSON if the text is valid JSON, or else the text itself."""
    try:
        value = loads(text)
    except ValueError, RecursionError:
        return text
    is_non_finite_number = value is None and text.strip() != "null"
    return text if is_non_finite_number else value


def format_field_text(value: Any) -> str:
    """Return the text for which `parse_field_text` returns `value`."""
    if isinstance(value, str) and parse_field_text(value) == value:
        return value
    return dumps(value).decode()


def _replace_value(container: Any, path: ConfigPath, value: Any) -> Any:
    """Return a copy of `container` with `value` at `path`. A collection that a removal empties is removed too."""
    if not path:
        return value
    step = path[0]
    child = _replace_value(get_value(container, (step,)), path[1:], value)
    is_emptied = value is REMOVED and len(path) > 1 and not child and isinstance(step, str)
    if is_emptied:
        child = REMOVED

    if isinstance(step, int):
        items = list(container) if isinstance(container, list) else []
        items[step : step + 1] = [] if child is REMOVED else [child]
        return items

    fields = dict(container) if isinstance(container, dict) else {}
    if child is REMOVED:
        fields.pop(step, None)
    else:
        fields[step] = child
    return fields
