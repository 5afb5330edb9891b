"""Settings from environment variables, for `--config ENV`."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

lazy from dotenv import find_dotenv, load_dotenv

from rest_core.helpers.files import parse_json_or_yaml


def iter_environment_overrides(setting_names: Iterable[str], prefix: str) -> Iterator[dict[str, Any]]:
    """Load the `.env` file, and yield a partial config for each environment variable that names a setting.

    With the prefix `TAP_REST_`, `TAP_REST_BASE_URL` sets `base_url` and `TAP_REST_AUTH_TOKEN` sets `auth.token`. The
    variables are sorted by name, so `TAP_REST_AUTH` precedes `TAP_REST_AUTH_TOKEN`. Empty variables are ignored, and
    so is one that repeats a value of its parent's object, as Meltano's do: its name has lost the key's spelling.
    """
    load_dotenv(find_dotenv(usecwd=True))
    # Longest first, so that `rate_limit_store` is not parsed as `rate_limit.store`.
    names_by_length = sorted(setting_names, key=len, reverse=True)
    object_values: set[tuple[str, str]] = set()
    for variable_name, text in sorted(os.environ.items()):
        if not text or not variable_name.startswith(prefix):
            continue
        match _parse_config_path(variable_name.removeprefix(prefix).lower(), names_by_length):
            case [setting_name]:
                value = _parse_value(text, variable_name)
                object_values.update(_iter_flattened_values(variable_name, value))
                yield {setting_name: value}
            case [setting_name, nested_name] if (variable_name, text) not in object_values:
                yield {setting_name: {nested_name: _parse_value(text, variable_name)}}


def _iter_flattened_values(variable_name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of the variable that Meltano sets for each value nested in an object."""
    if not isinstance(value, dict):
        yield variable_name, value if isinstance(value, str) else json.dumps(value, default=float)
        return
    for key, item in value.items():
        yield from _iter_flattened_values(f"{variable_name}_{re.sub(r'[^A-Za-z0-9]', '_', str(key)).upper()}", item)


def _parse_config_path(name: str, setting_names: list[str]) -> list[str]:
    """Split `auth_client_id` into `auth` and `client_id`. Return an empty list if `name` matches no setting."""
    for setting_name in setting_names:
        if name == setting_name:
            return [setting_name]
        if name.startswith(f"{setting_name}_"):
            return [setting_name, name.removeprefix(f"{setting_name}_")]
    return []


def _parse_value(text: str, variable_name: str) -> Any:
    """Parse a list or an object. Any other value, including a template, stays a string."""
    stripped_text = text.lstrip()
    if stripped_text.startswith(("[", "{")) and not stripped_text.startswith(("{{", "{%")):
        return parse_json_or_yaml(text.encode(), variable_name)
    return text
