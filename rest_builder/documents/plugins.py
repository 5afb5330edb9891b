"""The two plugins whose configs the builder edits."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rest_core.config.connection import ConnectionConfig
from rest_core.config.loader import validate_config
from rest_core.config_model import SettingsModel
from rest_core.errors import ConfigError
from tap_rest.config import TapConfig
from tap_rest.config.stream import StreamConfig
from target_rest.config import RouteConfig, TargetConfig

# A request that uses a record, which only the target has.
_RECORD_REQUEST_PATTERN = re.compile(r"\b(path|body):.*\{\{ *record\b")


@dataclass(frozen=True)
class Plugin:
    """A plugin and its config models.

    Attributes:
        role: `tap` or `target`.
        item_noun: The name of an item of `streams`.
        meltano_group: The key under `plugins` in meltano.yml.
    """

    role: str
    config_model: type[ConnectionConfig]
    item_model: type[SettingsModel]
    item_noun: str
    meltano_group: str

    @property
    def name(self) -> str:
        """The name of the command."""
        return f"{self.role}-rest"

    @property
    def module_name(self) -> str:
        """The name of the package that `python -m` runs."""
        return f"{self.role}_rest"


TAP = Plugin("tap", TapConfig, StreamConfig, "stream", "extractors")
TARGET = Plugin("target", TargetConfig, RouteConfig, "route", "loaders")
PLUGINS_BY_ROLE = {plugin.role: plugin for plugin in (TAP, TARGET)}


def detect_plugin(path: Path, text: str, config: dict[str, Any]) -> Plugin:
    """Return the plugin for which `config` has fewer errors. If neither has, the file name and text decide."""
    tap_error_count = _count_errors(config, TAP)
    target_error_count = _count_errors(config, TARGET)
    if tap_error_count != target_error_count:
        return TAP if tap_error_count < target_error_count else TARGET
    is_named_as_target = TARGET.role in path.name.lower() or TARGET.name in text
    return TARGET if is_named_as_target or _RECORD_REQUEST_PATTERN.search(text) else TAP


def _count_errors(config: dict[str, Any], plugin: Plugin) -> int:
    try:
        validate_config(config, plugin.config_model)
    except ConfigError as error:
        return len(str(error).splitlines())
    return 0
