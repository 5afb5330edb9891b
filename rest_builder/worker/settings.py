"""Loads a config for a trial, which must fail soon and write none of the files of a real run."""

from rest_core.config.connection import ConnectionConfig
from rest_core.config.loader import RawConfig, deep_merge, load_settings

_INTERACTIVE_DEFAULTS = {"retries": {"attempts": 2, "max_wait": 60}}
_OUTPUT_SETTINGS = frozenset({"debug_log", "summary_file", "batch_config", "shard"})
_TAP_STORE_SETTINGS = frozenset({"sync_store", "detect_deletes", "save_to"})


def load_trial_config(config_path: str, model: type[ConnectionConfig]) -> RawConfig:
    """Return the settings in `config_path`, without those that make a run write log, summary or batch files."""
    config: RawConfig = deep_merge(_INTERACTIVE_DEFAULTS, load_settings([config_path], model, env_prefix=""))
    return _omit_settings(config, _OUTPUT_SETTINGS)


def remove_tap_storage(config: RawConfig) -> RawConfig:
    """Return a tap's `config` without the sync store and `save_to`, which belong to real runs."""
    trial_config = _omit_settings(config, _TAP_STORE_SETTINGS)
    if isinstance(config.get("defaults"), dict):
        trial_config["defaults"] = _omit_settings(config["defaults"], _TAP_STORE_SETTINGS)
    if isinstance(config.get("streams"), list):
        trial_config["streams"] = [
            _omit_settings(stream, _TAP_STORE_SETTINGS) if isinstance(stream, dict) else stream
            for stream in config["streams"]
        ]
    return trial_config


def _omit_settings(settings: RawConfig, names: frozenset[str]) -> RawConfig:
    return {name: value for name, value in settings.items() if name not in names}
