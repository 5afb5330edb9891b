"""Every config in the README, the docs and examples/ passes config validation and the editor JSON Schemas.

A YAML block is a complete tap config, unless it starts with one of the comments in `CONFIG_BUILDERS`.
"""

import json
import re
from functools import cache
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from rest_core.config.loader import PRESETS_DIRECTORY, deep_merge, validate_config
from rest_core.helpers.collections import ensure_list
from rest_core.helpers.files import parse_json_or_yaml
from scripts.editor_schema import build_editor_schema
from tap_rest.config import TapConfig
from target_rest.config import TargetConfig

PROJECT_ROOT = Path(__file__).parent.parent
PAGES = [
    PROJECT_ROOT / "README.md",
    *sorted(PROJECT_ROOT.glob("docs/*.md")),
    *sorted(PROJECT_ROOT.glob("examples/**/*.md")),
]
YAML_BLOCK_PATTERN = re.compile(r"^(?P<indent> *)```ya?ml\n(?P<text>.*?)^(?P=indent)```", re.MULTILINE | re.DOTALL)
FILE_NAME_PATTERN = re.compile(r"(?<![\w/.:])\w[\w./-]*\.(?:json|ya?ml|xslt?)\b")

MODEL_BY_PLUGIN = {"tap-rest": TapConfig, "target-rest": TargetConfig}
SECRET_KEY_BY_AUTH_TYPE = {"bearer": "token", "api_key": "value"}
CONNECTION_CONFIG = {"base_url": "https://api.example.com"}

DEFAULT_PLACEHOLDER = "12"  # Valid as both a string and a number.
ENV_PLACEHOLDER_BY_SUFFIX = {
    "REDIS_URL": "redis://localhost",
    "DATABASE_URL": "sqlite://",
    "URL": "https://api.example.com",
    "PROXY": "http://proxy.example.com:3128",
    "DATE": "2024-01-01",
    "INDEX": "0",
    "SHARD": "0",
}


def build_single_stream_config(fragment):
    """Return a config whose only stream or route is `fragment`, with a default name and path."""
    if "odata" in fragment:
        return CONNECTION_CONFIG | {"protocol": "odata", "streams": [{"name": "items", **fragment}]}
    return CONNECTION_CONFIG | {"streams": [{"name": "items", "path": "/items", **fragment}]}


def build_configs_from_stream(fragment):
    """Complete a tap stream with a start date and the streams that it depends on."""
    if "parent." in str(fragment):
        fragment = {"parent": "parents"} | fragment
    config = build_single_stream_config(fragment) | {"start_date": "2024-01-01"}
    for name in [fragment.get("parent"), *ensure_list(fragment.get("after", []))]:
        if name:
            config["streams"].append({"name": name, "path": "/others", "replication_key": "updated_at"})
    return [(TapConfig, config)]


def build_configs_from_route(fragment):
    config = build_single_stream_config(fragment)
    if "store" in fragment:
        config["sync_store"] = "sync.db"
    return [(TargetConfig, config)]


def build_configs_from_connection(fragment):
    """Complete top-level settings, which belong to the target if the tap does not have them all."""
    model = TapConfig if fragment.keys() <= TapConfig.model_fields.keys() else TargetConfig
    return [(model, CONNECTION_CONFIG | {"streams": [{"path": "/items"}]} | fragment)]


def build_configs_from_meltano_project(project):
    configs = []
    for plugins in project["plugins"].values():
        for plugin in plugins:
            model = MODEL_BY_PLUGIN.get(plugin.get("inherit_from", plugin["name"]))
            if model and "config" in plugin:
                configs.append((model, add_auth_secret(plugin["config"])))
    return configs


def add_auth_secret(config):
    """Add the secret that Meltano would supply from `.env`."""
    secret_key = SECRET_KEY_BY_AUTH_TYPE.get(config.get("auth", {}).get("type"))
    if secret_key is None:
        return config
    return deep_merge({"auth": {secret_key: "placeholder"}}, config)


# Maps a leading comment to a function that returns (model, complete config) pairs. The first matching prefix applies.
CONFIG_BUILDERS = {
    "# meltano.yml": build_configs_from_meltano_project,
    "# target stream": build_configs_from_route,
    "# target": lambda config: [(TargetConfig, config)],
    "# stream": build_configs_from_stream,
    "# connection": build_configs_from_connection,
    "": lambda config: [(TapConfig, config)],
}


def iter_yaml_blocks():
    for page in PAGES:
        markdown = page.read_text(encoding="utf-8")
        for block in YAML_BLOCK_PATTERN.finditer(markdown):
            text = block["text"]
            line_number = markdown.count("\n", 0, block.start()) + 1
            marker = next(comment for comment in CONFIG_BUILDERS if text.lstrip().startswith(comment))
            yield pytest.param(text, marker, id=f"{page.relative_to(PROJECT_ROOT)}:{line_number}")


def iter_yaml_files():
    yield pytest.param((PROJECT_ROOT / "meltano.yml").read_text(encoding="utf-8"), "# meltano.yml", id="meltano.yml")
    for path in sorted(PROJECT_ROOT.glob("examples/**/*.yml")):
        relative_path = path.relative_to(PROJECT_ROOT)
        is_target_config = "write" in relative_path.parts or path.name == "target.yml"
        marker = "# target" if is_target_config else ""
        yield pytest.param(path.read_text(encoding="utf-8"), marker, id=str(relative_path))


@cache
def get_editor_validator(model):
    return Draft7Validator(build_editor_schema("plugin", model))


def get_env_placeholder(variable_name):
    for suffix, placeholder in ENV_PLACEHOLDER_BY_SUFFIX.items():
        if variable_name.endswith(suffix):
            return placeholder
    return DEFAULT_PLACEHOLDER


def set_env_placeholders(text, monkeypatch):
    """Set each environment variable that `text` or a preset refers to."""
    presets = "".join(preset.read_text() for preset in PRESETS_DIRECTORY.iterdir())
    for variable_name in re.findall(r"\benv\.(\w+)", text + presets):
        monkeypatch.setenv(variable_name, get_env_placeholder(variable_name))


def add_variable_placeholders(text, config):
    """Define each variable and secret that `text` refers to and `config` lacks."""
    for root, setting in (("vars", "variables"), ("secrets", "secrets")):
        names = re.findall(rf"\b{root}\.(\w+)", text)
        if names:
            config[setting] = dict.fromkeys(names, DEFAULT_PLACEHOLDER) | config.get(setting, {})


def create_placeholder_files(text, config):
    """Create each base config, stylesheet or JSON Schema that `text` refers to, in the working directory."""
    for file_name in FILE_NAME_PATTERN.findall(text):
        if file_name in str(config.get("extends")):
            content = json.dumps(CONNECTION_CONFIG | {"streams": [{"path": "/inherited"}]})
        elif ".xsl" in file_name:
            content = '<stylesheet version="1.0" xmlns="http://www.w3.org/1999/XSL/Transform"/>'
        else:
            content = json.dumps({"properties": {"id": {"type": "integer"}}})
        path = Path(file_name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)


@pytest.mark.parametrize(("text", "marker"), [*iter_yaml_blocks(), *iter_yaml_files()])
def test_documented_config_is_valid(text, marker, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    set_env_placeholders(text, monkeypatch)
    document = parse_json_or_yaml(text.encode(), "example.yml")

    configs = CONFIG_BUILDERS[marker](document)

    assert configs
    for model, config in configs:
        add_variable_placeholders(text, config)
        create_placeholder_files(text, config)
        validate_config(config, model)
        config_without_decimals = json.loads(json.dumps(config, default=float))
        get_editor_validator(model).validate(config_without_decimals)
