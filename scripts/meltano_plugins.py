"""Generates the Meltano plugin definitions: the files in plugins/, and the definitions embedded in meltano.yml."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator

from rest_core.config.introspection import SettingInfo, describe_settings
from rest_core.plugin import RestPlugin

_VARIANT = "singer-rest"
_PLUGIN_LABEL = "REST and OData API"
_INDENT = "  "
# The words of a setting's label that are not simply the capitalized word of its name.
_LABEL_WORDS = {"id": "ID", "url": "URL", "uri": "URI", "tls": "TLS", "pkce": "PKCE", "dir": "Directory"}
_COMMANDS_BY_PLUGIN_NAME = {
    "target-rest": {
        "delete-missing": {
            "args": "--config ENV --delete-missing",  # Meltano passes a command no config file.
            "description": "Delete the keys in sync_store that the last run lacked.",
        },
    },
}
_USAGE_BY_PLUGIN_NAME = {
    "tap-rest": """\
Set `base_url`, `auth` and `streams`, or generate a config from an endpoint, an OpenAPI document or an OData service:

```sh
meltano invoke tap-rest --init https://api.example.com/orders > orders.yml
meltano config set tap-rest extends orders.yml
meltano invoke tap-rest --preview
```

To extract from several APIs, define one plugin per API with `inherit_from: tap-rest`.
""",
    "target-rest": """\
Set `base_url`, `auth` and `streams`, or generate a config from an endpoint, an OpenAPI document or an OData service:

```sh
meltano invoke target-rest --init https://api.example.com/contacts > contacts.yml
meltano config set target-rest extends contacts.yml
meltano invoke target-rest --check
```

Use `--check` instead of `meltano config test`, which can send a dummy record to the API.
""",
}


def build_plugin_definition(plugin: type[RestPlugin]) -> str:
    """Build the Meltano Hub definition of `plugin`, which `meltano add --from-ref` reads."""
    lines = [
        "# Written by `make generate`. SINGER_REST_SOURCE is the path or git+ URL to install from.",
        f"name: {plugin.name}",
        f"variant: {_VARIANT}",
        f"label: {_PLUGIN_LABEL}",
        f"description: {_format_scalar(plugin.get_description())}",
        "pip_url: ${SINGER_REST_SOURCE}",
        f"supported_python_versions: {json.dumps(plugin.get_supported_python_versions())}",
        *_format_common_fields(plugin),
    ]
    if _has_catalog(plugin):
        # `meltano add --from-ref` drops `use_cached_catalog`, but keeps `env`.
        lines.append('env: {TAP_REST__USE_CACHED_CATALOG: "false"}')
    usage = textwrap.indent(_USAGE_BY_PLUGIN_NAME[plugin.name], _INDENT)
    lines += ["usage: |", *usage.splitlines()]
    lines += _format_settings(plugin, include_documentation=True)
    return "\n".join(lines) + "\n"


def update_project_file(project_text: str, plugin: type[RestPlugin]) -> str:
    """Return the text of a meltano.yml with a new definition between the BEGIN and END comments of `plugin`."""
    lines = _format_common_fields(plugin)
    if _has_catalog(plugin):
        lines.append("use_cached_catalog: false")
    lines += _format_settings(plugin, include_documentation=False)
    definition = "\n".join(lines) + "\n"

    pattern = rf"(?P<indent> +)# BEGIN {plugin.name} [^\n]*\n(?P<definition>.*?)(?P=indent)# END {plugin.name} "
    match = re.search(pattern, project_text, re.DOTALL)
    if match is None:
        raise ValueError(f"meltano.yml has no BEGIN and END comments for {plugin.name}")
    start, end = match.span("definition")
    return project_text[:start] + textwrap.indent(definition, match["indent"]) + project_text[end:]


def _has_catalog(plugin: type[RestPlugin]) -> bool:
    """Return whether Meltano would cache a catalog. The cache is disabled, because a stale catalog lacks new fields."""
    return "discover" in _get_capability_names(plugin)


def _get_capability_names(plugin: type[RestPlugin]) -> list[str]:
    return [capability.value for capability in plugin.capabilities]


def _format_common_fields(plugin: type[RestPlugin]) -> list[str]:
    lines = [
        f"namespace: {plugin.name.replace('-', '_')}",
        f"executable: {plugin.name}",
        f"capabilities: [{', '.join(_get_capability_names(plugin))}]",
    ]
    if plugin.name in _COMMANDS_BY_PLUGIN_NAME:
        lines.append(f"commands: {json.dumps(_COMMANDS_BY_PLUGIN_NAME[plugin.name])}")
    return lines


def _format_settings(plugin: type[RestPlugin], *, include_documentation: bool) -> list[str]:
    """Format the `settings` list. It has no defaults, because Meltano would apply them over those of a preset."""
    lines = ["settings:"]
    for name, setting in _iter_declared_settings(describe_settings(plugin.config_model).values()):
        fields: dict[str, str | bool] = {"name": name}
        if include_documentation:
            fields["label"] = _format_label(name)
        # Meltano casts a value to its `kind`, which would break a template, so scalars have no `kind`.
        if setting.json_types in (["array"], ["object"]):
            fields["kind"] = setting.json_types[0]
        if setting.is_secret:
            fields["sensitive"] = True
        if include_documentation and setting.description:
            fields["description"] = setting.description
        pairs = [f"{key}: {_format_scalar(value)}" for key, value in fields.items()]
        lines.append(_INDENT + "- {" + ", ".join(pairs) + "}")
    return lines


def _iter_declared_settings(settings: Iterable[SettingInfo], prefix: str = "") -> Iterator[tuple[str, SettingInfo]]:
    """Yield the settings to declare, with their dotted names."""
    for setting in settings:
        name = prefix + setting.name
        if _should_declare(setting):
            yield name, setting
        yield from _iter_declared_settings(setting.nested_settings, f"{name}.")


def _should_declare(setting: SettingInfo) -> bool:
    """Declare leaves, and parents with a scalar shorthand such as `timeout: 30`, except tagged unions.

    Meltano would fill a declared parent object with a null for each leaf that is not set.
    """
    nested_names = [nested_setting.name for nested_setting in setting.nested_settings]
    if not nested_names:
        return True
    return setting.json_types != ["object"] and "type" not in nested_names


def _format_label(setting_name: str) -> str:
    """Convert `auth.token_url` to `Auth Token URL`."""
    words = re.split(r"[._]", setting_name)
    return " ".join(_LABEL_WORDS.get(word, word.capitalize()) for word in words)


def _format_scalar(value: str | bool) -> str:
    if isinstance(value, str) and re.fullmatch(r"[a-z_][\w.]*", value):
        return value
    return json.dumps(value, ensure_ascii=False)
