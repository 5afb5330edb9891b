"""Converts a whole manifest: selects its streams, and assembles the config from those that can be converted."""

from collections.abc import Iterator
from typing import Any

from rest_core.config.loader import deep_merge
from rest_core.errors import ConfigError
from rest_core.scaffold.source import ScaffoldSource
from rest_core.scaffold.yaml_writer import CommentedConfig, CommentedValue, RawTemplate, format_yaml
from tap_rest.cli.init.airbyte.authenticators import Authentication, choose_shared_authentication
from tap_rest.cli.init.airbyte.components import Component, ConversionError
from tap_rest.cli.init.airbyte.defaults import hoist_defaults, hoist_start_date
from tap_rest.cli.init.airbyte.drafts import StreamDraft
from tap_rest.cli.init.airbyte.input_rules import apply_input_rule
from tap_rest.cli.init.airbyte.inputs import ConnectorInputs
from tap_rest.cli.init.airbyte.manifest import Manifest
from tap_rest.cli.init.airbyte.rate_limits import apply_api_budget, convert_concurrency
from tap_rest.cli.init.airbyte.scope import Scope
from tap_rest.cli.init.airbyte.streams import StreamConverter
from tap_rest.cli.init.airbyte.urls import find_common_base, list_other_hosts, list_urls, resolve_urls

_INPUT_SETTINGS = ("variables", "secrets")


def convert_manifest(manifest: Manifest, source: ScaffoldSource) -> str:
    """Return a commented YAML config with the streams of `manifest` that have an exact equivalent.

    Raises:
        ConfigError: If the manifest is invalid, or none of its streams can be converted.
    """
    try:
        return _ManifestConverter(manifest, source).format_config()
    except ConversionError as error:
        raise ConfigError(f"Cannot convert {source.location}: {error}") from error
    except RecursionError as error:
        raise ConfigError(f"Cannot convert {source.location}: it is nested too deeply") from error


class _ManifestConverter:
    """The conversion of one manifest."""

    def __init__(self, manifest: Manifest, source: ScaffoldSource) -> None:
        self._manifest = manifest
        self._source = source
        self._reasons_by_name: dict[str, str] = {}  # Why each stream is left out.
        self._comments = ["Converted from an Airbyte manifest."]

        spec = _get_typed(manifest, "spec", dict)
        self._scope = Scope(ConnectorInputs(spec.get("connection_specification"), source))
        for rule in _get_typed(_get_typed(spec, "config_normalization_rules", dict), "transformations", list):
            apply_input_rule(Component(rule, "spec.config_normalization_rules.transformations"), self._scope)

    def format_config(self) -> str:
        """Convert the manifest."""
        drafts, authentication = self._convert_streams()
        urls = [url for draft in drafts for url in list_urls(draft.settings)]
        base = find_common_base(urls)
        if not base:
            reasons = [f"\n  {name}: {reason}" for name, reason in self._reasons_by_name.items()]
            problem = "no stream has a fixed host" if drafts else "no stream has an exact equivalent"
            raise ConversionError(problem + "".join(reasons) if reasons or drafts else "`streams` is empty")

        config: CommentedConfig = {"base_url": RawTemplate("/".join(base))}
        if authentication.setting:
            config["auth"] = authentication.setting
            if hosts := list_other_hosts(urls, base):
                config["trusted_hosts"] = hosts
        config |= self._convert_limits(drafts)
        streams = [_format_stream(draft, base) for draft in drafts]
        config |= hoist_start_date(streams)
        if defaults := hoist_defaults(streams):
            config["defaults"] = defaults

        user_settings = self._source.build_connection_config({})
        config = deep_merge(config, {key: value for key, value in user_settings.items() if key not in _INPUT_SETTINGS})
        config["streams"] = [
            CommentedValue(stream, " ".join(draft.notes)) for stream, draft in zip(streams, drafts, strict=True)
        ]
        return format_yaml(self._scope.inputs.build_settings(config) | config, *self._list_comments())

    def _convert_streams(self) -> tuple[list[StreamDraft], Authentication]:
        """Return the streams to write, and their `auth`. If requests differ in that, a second pass reconciles them."""
        streams = dict(self._iter_streams(_get_typed(self._manifest, "streams", list), "streams"))
        for index, node in enumerate(_get_typed(self._manifest, "dynamic_streams", list)):
            self._reasons_by_name[_get_name(node, f"dynamic_streams[{index}]")] = "dynamic streams are not supported"
        names = self._source.select_endpoints(list(streams), lambda name: [name])

        converter = StreamConverter(streams, self._scope, shared=None)
        drafts = self._convert_named_streams(converter, names)
        authentication = choose_shared_authentication(converter.authentications)
        if any(other != authentication for other in converter.authentications):
            converter = StreamConverter(streams, self._scope, authentication)
            drafts = self._convert_named_streams(converter, names)
        return drafts, authentication

    def _convert_named_streams(self, converter: StreamConverter, names: list[str]) -> list[StreamDraft]:
        """Return the streams that could be converted, and the hidden streams that they depend on."""
        required_drafts = set()
        for name in names:
            try:
                draft = converter.convert_named_stream(name)
            except ConversionError as error:
                self._reasons_by_name[name] = str(error)
            else:
                draft.is_hidden = False
                self._reasons_by_name.pop(name, None)  # A disabled stream can have the same name.
                required_drafts.add(draft)
        for draft in reversed(converter.drafts):
            if draft in required_drafts:
                required_drafts.update(draft.dependencies)
        return [draft for draft in converter.drafts if draft in required_drafts]

    def _iter_streams(self, nodes: list[Any], location: str, reason: str = "") -> Iterator[tuple[str, Component]]:
        """Yield the enabled streams by name. `reason` is why all of `nodes` are left out, if they are."""
        for index, node in enumerate(nodes):
            name = _get_name(node, f"{location}[{index}]")
            if isinstance(node, dict) and node.get("type") == "ConditionalStreams":
                nested_nodes = _get_typed(node, "streams", list)
                yield from self._iter_streams(nested_nodes, f"{name}.streams", reason or self._check_condition(node))
            elif reason:
                self._reasons_by_name[name] = reason
            else:
                try:
                    yield name, Component(node, "", "DeclarativeStream")
                except ConversionError as error:
                    self._reasons_by_name[name] = str(error)

    def _check_condition(self, node: Any) -> str:
        """Return why the streams of a `ConditionalStreams` are left out, or an empty string if they are enabled."""
        try:
            group = Component(node, "condition")
            condition = self._scope.translate_condition(group, "condition")
            if condition and self._scope.inputs.evaluate_expression(condition):
                return ""
        except ConversionError as error:
            return str(error)
        return f"it is enabled only if {node.get('condition')}; pass that input with --config"

    def _convert_limits(self, drafts: list[StreamDraft]) -> CommentedConfig:
        """Convert the rate limits and the concurrency. They do not affect the records, so a failure is only noted."""
        settings: CommentedConfig = {}
        try:
            if budget := self._manifest.get("api_budget"):
                settings |= apply_api_budget(Component(budget, "api_budget", "HTTPAPIBudget"), drafts, self._scope)
            if level := self._manifest.get("concurrency_level"):
                settings |= convert_concurrency(Component(level, "concurrency_level", "ConcurrencyLevel"), self._scope)
        except ConversionError as error:
            self._comments.append(f"Set `rate_limit` and `concurrency` yourself: {error}")
        if self._manifest.get("stream_groups"):
            self._comments.append(
                "The manifest's `stream_groups` must not run at the same time: order them with `after`."
            )
        return settings

    def _list_comments(self) -> list[str]:
        comments = self._comments + [f"Left out: {name}: {reason}" for name, reason in self._reasons_by_name.items()]
        if evaluated_names := sorted(self._scope.inputs.evaluated_names):
            names = ", ".join(evaluated_names)
            comments.append(f"These inputs shaped this config. To change them, convert again with --config: {names}")
        return comments


def _format_stream(draft: StreamDraft, base: tuple[str, ...]) -> CommentedConfig:
    stream: CommentedConfig = {"name": draft.name}
    if draft.is_hidden:
        stream["hidden"] = True
    stream |= resolve_urls(draft.settings, base)
    if draft.exported_columns:
        stream["columns"] = stream.get("columns", {}) | draft.exported_columns
    return stream


def _get_name(node: Any, location: str) -> str:
    """Return a stream's name, which may be one of its `$parameters`, or else its location."""
    if not isinstance(node, dict):
        return location
    parameters = node.get("$parameters")
    return str(node.get("name") or (isinstance(parameters, dict) and parameters.get("name")) or location)


def _get_typed[T](node: dict[str, Any], key: str, expected_type: type[T]) -> T:
    value = node.get(key) or expected_type()
    if not isinstance(value, expected_type):
        raise ConversionError(f"`{key}` must be {'a list' if expected_type is list else 'an object'}")
    return value
