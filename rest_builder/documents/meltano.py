"""The meltano.yml entry of a config file."""

from pathlib import PurePosixPath

from rest_builder.documents.plugins import Plugin
from rest_builder.documents.yaml_formatting import format_block_value
from rest_core.scaffold.placeholders import to_snake_case


def format_meltano_entry(plugin: Plugin, config_path: str) -> str:
    """Return a plugin entry that extends the file at `config_path`, so that Meltano rewrites none of its values."""
    words = [word for word in to_snake_case(PurePosixPath(config_path).stem).split("_") if word != plugin.role]
    name = "-".join([plugin.role, *(words or ["api"])])
    if name == plugin.name:
        name += "-api"
    entry = {"name": name, "inherit_from": plugin.name, "config": {"extends": config_path}}
    return format_block_value({"plugins": {plugin.meltano_group: [entry]}})
