"""Converts partition routers to `parent` and `for_each`.

A stream has at most one `parent`. Where Airbyte combines the records of several streams, each of them becomes a
`for_each` source with an SQL query.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from rest_core.scaffold.placeholders import to_snake_case
from rest_core.scaffold.yaml_writer import CommentedConfig
from rest_core.templates.template import compile_template, uses_variable
from tap_rest.cli.init.airbyte.components import Component, ConversionError
from tap_rest.cli.init.airbyte.drafts import StreamDraft
from tap_rest.cli.init.airbyte.expressions import (
    NULL,
    UNDEFINED,
    Expression,
    ValueType,
    apply_default,
    apply_filter,
    build_constant,
    build_list,
    build_namespace,
    build_variable,
    get_field,
)
from tap_rest.cli.init.airbyte.rendering import format_condition, format_setting, to_parsed_value
from tap_rest.cli.init.airbyte.requesters import RequestOption, convert_option
from tap_rest.cli.init.airbyte.scope import Scope, get_nested_field
from tap_rest.config.records import PARENT_COLUMN_PREFIX

# Returns the field at a path in the current record of a parent stream.
type _FieldGetter = Callable[[list[str]], Expression]

_PARENT = build_variable("parent", ValueType.OBJECT)
_PARENT_SLICE = "parent_slice"
_UNSUPPORTED_KEY_PATTERN = re.compile(r"""[*?\[\]"'{]""")


class _SqlSource:
    """The query that lists the distinct values of a parent key, with the other fields that templates read."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.keys: list[tuple[StreamDraft, list[str]]] = []
        self._other_paths: list[list[str]] = []

    def get_field(self, path: list[str]) -> Expression:
        """Select the field at `path` of the only parent stream, and return it."""
        if path not in self._other_paths:
            self._other_paths.append(path)
        return Expression(f"each.{self.name}.field_{self._other_paths.index(path) + 1}", is_nullable=True)

    def format_query(self) -> str:
        """Return the SQL. Its first column identifies a row."""
        queries = []
        for stream, key_path in self.keys:
            key = _format_sql_field(key_path)
            other_fields = list(map(_format_sql_field, self._other_paths))
            columns = [f"{key} as value", *(f"{sql} as field_{index}" for index, sql in enumerate(other_fields, 1))]
            if other_fields:
                columns.insert(0, f"json_array({', '.join([key, *other_fields])}) as id")
            queries.append(f"select distinct {', '.join(columns)} from [{stream.name}] where {key} is not null")
        return " union ".join(queries)


class Partitioning:
    """The partitions of one stream.

    Attributes:
        options: The values that the routers add to the request.
        dependencies: The parent streams.
        each_names: The `for_each` names that are in use, including inherited ones.
        notes: Comments for the stream.
    """

    def __init__(self, retriever: Component, scope: Scope, convert_parent: Callable[[Component], StreamDraft]) -> None:
        """Convert the routers of `retriever`. `convert_parent` converts a parent stream, or finds it converted."""
        self._scope = scope
        self._convert_parent = convert_parent
        self.options: list[tuple[RequestOption, Expression]] = []
        self.dependencies: list[StreamDraft] = []
        self.each_names: set[str] = set()
        self.notes: list[str] = []
        self._settings: CommentedConfig = {}
        self._for_each: CommentedConfig = {}
        self._fields: dict[str, Expression] = {}
        self._extra_fields: dict[str, Callable[[], Expression]] = {}

        routers = retriever.list_children("partition_router")
        substream_routers = [router for router in routers if router.type != "ListPartitionRouter"]
        for router in substream_routers:  # First, so that the list routers avoid the names that a parent has taken.
            router.require_type("SubstreamPartitionRouter", "GroupingPartitionRouter")
            configs = router.list_children("parent_stream_configs", "ParentStreamConfig")
            if router.type == "GroupingPartitionRouter" and len(routers) == 1:
                self._add_groups(router)
            elif len(substream_routers) == len(configs) == 1:
                self._add_parent(configs[0])
            else:
                self._add_sql_source(router, configs)
        for router in routers:
            if router.type == "ListPartitionRouter":
                self._add_list(router)

    def get_field(self, name: Any) -> Expression:
        """Return a field of Airbyte's `stream_partition`."""
        return self._fields.get(name, UNDEFINED)

    def build_partition(self) -> Expression:
        """Return Airbyte's `stream_partition`, without the cursor's fields."""
        return build_namespace(self.get_field, extra_fields=build_namespace(self._get_extra_field))

    def build_settings(self) -> CommentedConfig:
        """Return `parent` and `for_each`. Call this after every template of the stream is translated."""
        for_each = {
            name: {"sql": source.format_query()} if isinstance(source, _SqlSource) else source
            for name, source in self._for_each.items()
        }
        return self._settings | {"for_each": for_each} if for_each else self._settings

    def _get_extra_field(self, name: Any) -> Expression:
        if name == "query_properties":
            raise ConversionError("the extra field `query_properties` is not supported")
        return self._extra_fields[name]() if name in self._extra_fields else UNDEFINED

    def _add_list(self, router: Component) -> None:
        field_name = self._scope.evaluate_name(router, router.get_text("cursor_field"))
        values = to_parsed_value(self._scope.translate_value(router, router.get_value("values")))
        if values.is_constant and not isinstance(values.value, list):
            router.reject("`values` must be a list")
        if values.is_constant:
            values = build_constant(list({repr(value): value for value in values.value}.values()))
        name = self._allocate_each_name(field_name)
        self._for_each[name] = format_setting(apply_default(values, build_constant([])))

        value = build_variable(f"each.{name}")
        if values.is_constant and all(isinstance(item, str) for item in values.value):
            is_verbatim = all(to_parsed_value(build_constant(item)).value == item for item in values.value)
            value = replace(value, type=ValueType.TEXT, is_verbatim=is_verbatim, can_be_empty="" in values.value)
        self._add_field(router, field_name, value)

    def _add_parent(self, config: Component) -> None:
        parent = self._add_dependency(config)
        self._settings["parent"] = parent.name
        self.each_names |= parent.each_names
        field_name = self._get_partition_field(config)
        key_path = self._get_key_path(config)
        if len(key_path) == 1 and key_path[0] in parent.primary_keys:
            value = build_variable(get_field(_PARENT, key_path[0]).reference)
        else:  # Airbyte skips a parent record whose key is null or missing.
            name = self._allocate_each_name(field_name)
            keys = build_list([get_nested_field(_PARENT, key_path)])
            self._for_each[name] = format_setting(apply_filter(keys, "reject", "none", value_type=ValueType.LIST))
            value = build_variable(f"each.{name}")
        self._add_field(config, field_name, value)
        self._add_parent_fields(config, parent, partial(get_nested_field, _PARENT), inherits_each=True)
        if config.get_flag("incremental_dependency") and "replication_key" in parent.settings:
            self.notes.append("Airbyte reads it only for changed parent records. For that, set `changed_only: true`.")

    def _add_sql_source(self, router: Component, configs: list[Component]) -> None:
        field_names = set(map(self._get_partition_field, configs))
        if router.type != "SubstreamPartitionRouter" or len(field_names) != 1:
            router.reject("several routers must be substream routers with one `partition_field` each")
        field_name = field_names.pop()
        source = _SqlSource(self._allocate_each_name(field_name))
        self._for_each[source.name] = source
        for config in configs:
            parent = self._add_dependency(config)
            self._validate_path(config, [parent.name])
            source.keys.append((parent, self._get_key_path(config)))
            self._add_field(config, field_name, build_variable(f"each.{source.name}.value"))
            if len(configs) == 1:
                self._add_parent_fields(config, parent, source.get_field, inherits_each=False)
            else:
                reason = "with several parent streams, only the partition field can be used"
                self._fields[_PARENT_SLICE] = build_namespace(lambda _, reason=reason: router.reject(reason))  # type: ignore[misc]
                if config.get_value("extra_fields"):
                    config.reject(reason)

    def _add_groups(self, router: Component) -> None:
        underlying_router = router.get_child("underlying_partition_router")
        configs = underlying_router.list_children("parent_stream_configs", "ParentStreamConfig")
        if len(configs) != 1 or configs[0].get_value("extra_fields"):
            router.reject("only the keys of one parent stream can be grouped")
        parent = self._add_dependency(configs[0])
        self._settings["parent"] = parent.name
        self._settings["parent_batch_size"] = self._scope.evaluate_number(router, "group_size")
        attribute = build_constant(".".join(self._get_key_path(configs[0])))
        keys = apply_filter(build_variable("parents"), f"map(attribute={attribute.source})", value_type=ValueType.LIST)
        keys = apply_filter(keys, "reject", "none", value_type=ValueType.LIST)
        if router.get_value("deduplicate") is None or router.get_flag("deduplicate"):
            keys = apply_filter(keys, "unique", True, value_type=ValueType.LIST)
        self._add_field(configs[0], self._get_partition_field(configs[0]), keys)
        self._fields[_PARENT_SLICE] = build_namespace(lambda _: router.reject("a group has no single `parent_slice`"))

    def _add_dependency(self, config: Component) -> StreamDraft:
        parent = self._convert_parent(config.get_child("stream", "DeclarativeStream"))
        self.dependencies.append(parent)
        return parent

    def _add_field(self, owner: Component, name: str, value: Expression) -> None:
        self._fields.setdefault(name, value)  # In Airbyte, the first router takes precedence.
        if option := convert_option(owner, "request_option", self._scope):
            self.options.append((option, value))

    def _add_parent_fields(
        self, config: Component, parent: StreamDraft, get_parent_field: _FieldGetter, *, inherits_each: bool
    ) -> None:
        """Add `extra_fields`, which are fields of the parent record, and `parent_slice`, the parent's partition."""

        def get_extra_field(path: list[str]) -> Expression:
            # Airbyte can skip a parent record whose key it has seen, and then uses the fields of the first one.
            if _can_differ_between_windows(parent, self._get_key_path(config)):
                config.reject("`extra_fields` are ambiguous, because several windows can have the same parent key")
            return get_parent_field(path).replace_undefined(NULL)

        def inherit_value(name: str, value: Expression) -> Expression:
            if value.get_member and not value.source:
                return build_namespace(lambda key: inherit_value(f"{name}_{key}", get_field(value, key)))
            if value.is_constant or (inherits_each and _uses_only_each(value)):
                return value
            column = _export_column(parent, name, value)
            inherited_value = get_parent_field([column])
            source = inherited_value.reference or inherited_value.source
            return replace(value, source=source, precedence=NULL.precedence, reference=inherited_value.reference)

        for keys in config.get_list("extra_fields"):
            if not isinstance(keys, list):
                config.reject("each of `extra_fields` must be a list")
            path = self._validate_path(config, [self._scope.evaluate_name(config, key) for key in keys])
            self._extra_fields.setdefault(".".join(path), partial(get_extra_field, path))
        self._fields.setdefault(_PARENT_SLICE, inherit_value("slice", build_namespace(parent.get_partition_field)))

    def _get_partition_field(self, config: Component) -> str:
        return self._scope.evaluate_name(config, config.get_text("partition_field"))

    def _get_key_path(self, config: Component) -> list[str]:
        key = self._scope.evaluate_name(config, config.get_text("parent_key"))
        return self._validate_path(config, key.lstrip("/").split("/"))

    def _validate_path(self, config: Component, path: list[str]) -> list[str]:
        if not path or any(map(_UNSUPPORTED_KEY_PATTERN.search, path)):
            config.reject(f"the name `{'/'.join(path)}` of a parent stream or its field is not supported")
        return path

    def _allocate_each_name(self, field_name: str) -> str:
        name = re.sub(r"\W|^(?=\d)|^$", "_", field_name, flags=re.ASCII)
        while name in self.each_names:
            name += "_2"
        self.each_names.add(name)
        return name


def _can_differ_between_windows(stream: StreamDraft, key_path: list[str]) -> bool:
    """Return whether two windows of `stream` can have different records with the same value at `key_path`."""
    if "window" not in stream.settings.get("incremental", ()):
        return False
    record_settings = [stream.settings.get("columns"), stream.settings.get("transforms")]
    return stream.primary_keys != key_path or uses_variable(record_settings, "since", "until")


def _uses_only_each(value: Expression) -> bool:
    return compile_template(format_condition(value)).root_variables == {"each"}


def _export_column(stream: StreamDraft, name: str, value: Expression) -> str:
    """Return a column of `stream` that holds `value`, a field of its partition. One is added if there is none."""
    if "parent" in stream.settings:
        for key in stream.dependencies[0].primary_keys:
            if value.source == get_field(_PARENT, key).reference:
                return PARENT_COLUMN_PREFIX + key
    column = PARENT_COLUMN_PREFIX + to_snake_case(name)
    stream.exported_columns[column] = format_condition(value)
    return column


def _format_sql_field(path: list[str]) -> str:
    column = f"[{path[0]}]"  # SQLite would read an unknown name in double quotes as a string.
    if len(path) == 1:
        return column
    steps = [f"[{key}]" if key.isdecimal() else f'."{key}"' for key in path[1:]]
    return f"json_extract({column}, '${''.join(steps)}')"
