"""Rewrites only the parts of a YAML text whose values change, so that comments, order and formatting are kept.

A round-trip library would reformat the whole file, and attaches a comment to the entry before it, so that removing an
entry would remove the comment of the next one.
"""

import textwrap
from typing import Any, NamedTuple, override

import yaml

from rest_builder.documents.edits import ConfigPath
from rest_builder.documents.yaml_comments import find_comments, skip_nested_comments
from rest_builder.documents.yaml_formatting import format_block_value, format_flow_value
from rest_core.errors import RestError
from rest_core.helpers.json import compute_fingerprint
from rest_core.helpers.yaml import YamlSyntaxError, load_yaml

_UNSUPPORTED_EDIT_MESSAGE = "This value uses a YAML anchor or merge key. Change it in the YAML editor."


class _Splice(NamedTuple):
    """Replaces the characters from `start` up to `end` with `text`."""

    start: int
    end: int
    text: str


class _SpanLoader(yaml.SafeLoader):
    """A loader in which an alias is a node at its own position, and not the node of its anchor."""

    @override
    def compose_node(self: Any, parent: yaml.Node | None, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            event = self.get_event()
            return yaml.ScalarNode("alias", event.anchor, event.start_mark, event.end_mark)
        return super().compose_node(parent, index)


def rewrite_yaml(text: str, new_config: dict[str, Any]) -> str:
    """Return the valid YAML `text`, changed as little as possible so that it parses as `new_config`.

    Raises:
        RestError: If the change would invalidate an alias, or remove a key that a merge key provides.
    """
    if text and not text.endswith("\n"):
        text += "\n"
    previous_texts = set()
    while text not in previous_texts:
        previous_texts.add(text)
        try:
            old_config = load_yaml(text.encode())
        except YamlSyntaxError as error:
            raise RestError(_UNSUPPORTED_EDIT_MESSAGE) from error
        if _is_equal(old_config or {}, new_config):
            return text
        splice = _find_root_splice(text, old_config, new_config)
        text = text[: splice.start] + splice.text + text[splice.end :]
    raise RestError(_UNSUPPORTED_EDIT_MESSAGE)


def find_line_numbers(text: str, paths: list[ConfigPath]) -> list[int]:
    """Return the one-based line of each path in the valid YAML `text`, or of its longest prefix that exists."""
    root = yaml.compose(text, _SpanLoader)
    return [_find_line_number(root, path) for path in paths]


def _find_line_number(node: yaml.Node | None, path: ConfigPath) -> int:
    line_index = 0
    for step in path:
        if isinstance(node, yaml.MappingNode) and step in (entries := _get_entries(node)):
            key_node, node = entries[str(step)]
            line_index = key_node.start_mark.line
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
            line_index = node.start_mark.line
        else:
            break
    return line_index + 1


def _find_root_splice(text: str, old_config: Any, new_config: dict[str, Any]) -> _Splice:
    root = yaml.compose(text, _SpanLoader)
    if root is None or old_config is None:
        return _Splice(len(text), len(text), f"{format_block_value(new_config)}\n")
    if splice := _find_inner_splice(text, root, old_config, new_config):
        return splice
    new_text = format_block_value(new_config) if new_config else ""
    return _build_replacement(text, root.start_mark.index, _find_end(text, root), new_text)


def _build_replacement(text: str, start: int, end: int, new_text: str) -> _Splice:
    """Return the splice that replaces a value, and moves the comments inside it above its first line."""
    line_start = text.rfind("\n", 0, start) + 1
    line_prefix = text[line_start:start]
    indentation = " " * (len(line_prefix) - len(line_prefix.lstrip(" ")))
    comment_lines = "".join(f"{indentation}{comment}\n" for comment in find_comments(text, start, end))
    return _Splice(line_start, end, comment_lines + line_prefix + new_text)


def _find_inner_splice(text: str, node: yaml.Node, old_value: Any, new_value: Any) -> _Splice | None:
    """Return one change inside the collection `node` toward `new_value`, or None if `node` must be replaced."""
    if not new_value or not isinstance(node, yaml.CollectionNode) or type(old_value) is not type(new_value):
        return None
    if isinstance(node, yaml.MappingNode):
        return _find_mapping_splice(text, node, old_value, new_value)
    return _find_sequence_splice(text, node, old_value, new_value)


def _find_mapping_splice(
    text: str, node: yaml.MappingNode, old_fields: dict[str, Any], new_fields: dict[str, Any]
) -> _Splice | None:
    entries = _get_entries(node)
    changed_keys = [
        key for key in new_fields if key not in old_fields or not _is_equal(old_fields[key], new_fields[key])
    ]
    removed_keys = [key for key in entries if key in old_fields and key not in new_fields]
    added_keys = [key for key in changed_keys if key not in entries]

    if added_keys and removed_keys and _is_equal(old_fields[removed_keys[0]], new_fields[added_keys[0]]):
        key_node, _ = entries[removed_keys[0]]
        return _Splice(key_node.start_mark.index, key_node.end_mark.index, format_flow_value(added_keys[0]))
    if node.flow_style and (added_keys or removed_keys):
        return None
    if added_keys:
        return _insert_entry(text, node, new_fields, added_keys[0])
    if removed_keys:
        return _remove_entry(text, node, entries[removed_keys[0]])
    if not changed_keys:  # Only a key that a merge key provides remains to be removed.
        raise RestError(_UNSUPPORTED_EDIT_MESSAGE)

    key = changed_keys[0]
    key_node, value_node = entries[key]
    if splice := _find_inner_splice(text, value_node, old_fields[key], new_fields[key]):
        return splice
    end = max(_find_end(text, value_node), key_node.end_mark.index)
    if node.flow_style:
        return _build_replacement(text, key_node.end_mark.index, end, f": {format_flow_value(new_fields[key])}")
    entry_text = _format_lines({key: new_fields[key]}, key_node.start_mark.column).strip()
    return _build_replacement(text, key_node.start_mark.index, end, entry_text)


def _insert_entry(text: str, node: yaml.MappingNode, new_fields: dict[str, Any], key: str) -> _Splice:
    """Insert `key` after the entry that precedes it in `new_fields`, or else as the first entry."""
    entries = _get_entries(node)
    first_key_mark = node.value[0][0].start_mark
    lines = _format_lines({key: new_fields[key]}, first_key_mark.column)
    keys = list(new_fields)
    preceding_keys = [other_key for other_key in keys[: keys.index(key)] if other_key in entries]
    if not preceding_keys:
        return _Splice(first_key_mark.index, first_key_mark.index, lines.lstrip() + " " * first_key_mark.column)
    _, value_node = entries[preceding_keys[-1]]
    offset = skip_nested_comments(text, _find_next_line(text, value_node), first_key_mark.column)
    return _Splice(offset, offset, lines)


def _remove_entry(text: str, node: yaml.MappingNode, entry: tuple[yaml.Node, yaml.Node]) -> _Splice:
    key_node, value_node = entry
    key_start = key_node.start_mark.index
    line_start = key_start - key_node.start_mark.column
    end = _find_next_line(text, value_node)
    follows_dash = bool(text[line_start:key_start].strip())
    if not follows_dash:
        return _Splice(line_start, end, "")
    next_key_node, _ = node.value[1]
    has_comment_before_next_key = bool(text[end : next_key_node.start_mark.index].strip())
    if has_comment_before_next_key:
        return _Splice(key_start, end, "\n")
    return _Splice(key_start, next_key_node.start_mark.index, "")


def _find_sequence_splice(
    text: str, node: yaml.CollectionNode, old_items: list[Any], new_items: list[Any]
) -> _Splice | None:
    index = 0
    while index < min(len(old_items), len(new_items)) and _is_equal(old_items[index], new_items[index]):
        index += 1

    if len(old_items) == len(new_items):
        item_node = node.value[index]
        if splice := _find_inner_splice(text, item_node, old_items[index], new_items[index]):
            return splice
        if item_node.start_mark.index == item_node.end_mark.index:  # A dash without a value.
            return None
        item_text = format_flow_value(new_items[index])
        return _build_replacement(text, item_node.start_mark.index, _find_end(text, item_node), item_text)

    dash_offsets = [] if node.flow_style else [_find_dash(text, item_node) for item_node in node.value]
    if not dash_offsets or None in dash_offsets:
        return None
    if len(old_items) > len(new_items):
        line_start = text.rfind("\n", 0, dash_offsets[index]) + 1
        return _Splice(line_start, _find_next_line(text, node.value[index]), "")

    first_line_start = text.rfind("\n", 0, dash_offsets[0]) + 1
    dash_column = text.index("-", first_line_start) - first_line_start
    offset = first_line_start
    if index:
        offset = skip_nested_comments(text, _find_next_line(text, node.value[index - 1]), dash_column)
    return _Splice(offset, offset, _format_lines([new_items[index]], dash_column))


def _find_dash(text: str, item_node: yaml.Node) -> int | None:
    """Return the offset of the dash of a list item, or None if other text precedes the dash on its line."""
    line_end = item_node.start_mark.index
    while line_end > 0:
        line_start = text.rfind("\n", 0, line_end) + 1
        content = text[line_start:line_end].partition("#")[0].strip()
        if content:
            return text.index("-", line_start) if content == "-" else None
        line_end = line_start - 1
    return None


def _find_end(text: str, node: yaml.Node) -> int:
    """Return the offset after the last character of `node`. The parser's marks include later comments and lines."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last_child = node.value[-1]
        return _find_end(text, last_child[1] if isinstance(node, yaml.MappingNode) else last_child)
    return len(text[: node.end_mark.index].rstrip())


def _find_next_line(text: str, node: yaml.Node) -> int:
    return text.index("\n", _find_end(text, node)) + 1


def _format_lines(value: Any, column: int) -> str:
    return textwrap.indent(f"{format_block_value(value)}\n", " " * column)


def _get_entries(node: yaml.MappingNode) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    return {str(key_node.value): (key_node, value_node) for key_node, value_node in node.value}


def _is_equal(first_value: Any, second_value: Any) -> bool:
    """Compare as JSON, in which 1 differs from true."""
    return compute_fingerprint(first_value) == compute_fingerprint(second_value)
