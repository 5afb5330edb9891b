"""Formats new values as YAML, in the style of the documentation: short collections on one line, and double quotes."""

import sys
from decimal import Decimal
from typing import Any, override

import yaml

_MAX_FLOW_STYLE_LENGTH = 48
_DOCUMENT_END = "\n...\n"


class _Dumper(yaml.SafeDumper):
    """A dumper that indents lists, writes no anchors, and prefers double quotes to single quotes."""

    @override
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    @override
    def ignore_aliases(self, data: Any) -> bool:
        return True

    @override
    def choose_scalar_style(self) -> str:
        style = str(super().choose_scalar_style())
        return '"' if style == "'" else style


class _FlowDumper(_Dumper):
    """A dumper that writes every collection on one line."""


def format_flow_value(value: Any) -> str:
    """Format `value` on one line, so that it is valid in any context."""
    return _dump_value([value], _FlowDumper, use_flow_style=True)[1:-1]


def format_block_value(value: Any) -> str:
    """Format `value` with one key or item on each line, except for short collections of scalars inside it."""
    return _dump_value(value, _Dumper, use_flow_style=False)


def _dump_value(value: Any, dumper: type[_Dumper], *, use_flow_style: bool) -> str:
    text = yaml.dump(
        value, Dumper=dumper, default_flow_style=use_flow_style, sort_keys=False, allow_unicode=True, width=sys.maxsize
    )
    return text.removesuffix(_DOCUMENT_END).removesuffix("\n")


def _represent_decimal(dumper: _Dumper, value: Decimal) -> yaml.Node:
    text = f"{value:f}"
    return dumper.represent_scalar(f"tag:yaml.org,2002:{'float' if '.' in text else 'int'}", text)


def _represent_mapping(dumper: _Dumper, mapping: dict[str, Any]) -> yaml.Node:
    node = dumper.represent_dict(mapping)
    for (_, value_node), value in zip(node.value, mapping.values(), strict=True):
        if isinstance(value_node, yaml.CollectionNode) and _is_short_and_flat(value):
            value_node.flow_style = True
    return node


def _is_short_and_flat(collection: dict[str, Any] | list[Any]) -> bool:
    items = collection.values() if isinstance(collection, dict) else collection
    is_flat = not any(isinstance(item, (dict, list)) for item in items)
    return is_flat and len(format_flow_value(collection)) <= _MAX_FLOW_STYLE_LENGTH


_Dumper.add_representer(Decimal, _represent_decimal)
_Dumper.add_representer(dict, _represent_mapping)
_FlowDumper.add_representer(dict, yaml.SafeDumper.represent_dict)
