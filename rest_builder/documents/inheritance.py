"""Relates a config's text to the result of its `extends`, in which the streams of the base configs come first."""

from pathlib import Path
from typing import Any

from rest_builder.documents.problems import Problem
from rest_core.config.loader import get_stream_name, resolve_extends
from rest_core.errors import RestError


def merge_base_configs(config: dict[str, Any]) -> dict[str, Any]:
    """Return `config` over the configs that it extends, or `config` itself if one of those cannot be read."""
    try:
        return resolve_extends(config, Path())
    except RestError:  # Validation reports it.
        return config


def list_item_names(config: dict[str, Any] | None) -> list[str]:
    """Return the name of each item of `streams`, which is empty for an item that has none yet."""
    items = (config or {}).get("streams")
    if not isinstance(items, list):
        return []
    return [get_stream_name(item) or "" if isinstance(item, dict) else "" for item in items]


def relocate_problem(problem: Problem, merged_names: list[str], own_names: list[str]) -> Problem:
    """Replace the stream index of `problem`, which refers to `merged_names`, with an index of `own_names`."""
    match problem.path:
        case ("streams", int(index), *setting_path) if index < len(merged_names):
            name = merged_names[index]
        case _:
            return problem
    own_indexes = [own_index for own_index, own_name in enumerate(own_names) if own_name == name]
    if not own_indexes:
        return Problem(("extends",), f"stream `{name}`: {Problem(tuple(setting_path), problem.message).text}")
    occurrence = min(merged_names[:index].count(name), len(own_indexes) - 1)  # Several routes can have one name.
    return Problem(("streams", own_indexes[occurrence], *setting_path), problem.message)
