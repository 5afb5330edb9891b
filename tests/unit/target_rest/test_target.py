"""The target's public API, and its use of the Singer SDK."""

from singer_sdk.plugin_base import PluginBase

import target_rest
from rest_core.plugin import RestPlugin


def test_overridden_private_hooks_exist_in_the_sdk():
    private_names = {name for name in vars(RestPlugin) if name.startswith("_")}

    overridden_names = {name for name in private_names if callable(getattr(PluginBase, name, None))}

    assert overridden_names >= {"_validate_config", "_get_about_info", "_setup_signal_handlers"}


def test_package_exports_every_public_name():
    exported_names = [getattr(target_rest, name).__name__ for name in target_rest.__all__]

    assert exported_names == ["ConfigError", "RestError", "RestTarget", "TargetConfig", "WriteCounts"]
