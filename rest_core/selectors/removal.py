"""Remove fields, at any depth, from records and JSON Schemas."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

from rest_core.selectors.paths import WILDCARD, parse_simple_prefix

type RemovalPath = tuple[str, ...]
"""Field names, and `EACH_VALUE`. A list has no step, because the rest of the path applies to each of its items."""

type RemovalTree = dict[str, RemovalTree | None]
"""Maps a field name to None to remove the field, or to a subtree to remove fields nested in it."""

EACH_VALUE = "\0*"
"""The step for each value of an object that is keyed by ID."""

_MAX_COLUMNWISE_FIELD_COUNT = 30


def parse_removal_paths(source: str, separator: str | None = None) -> set[RemovalPath]:
    """Return every field that a path such as `profile.ssn` or `lines[*].cost` can refer to.

    As in a selector, a dot may be part of a field's name, and `[*]` may apply to an object that is keyed by ID.

    Args:
        source: The path. Its prefix `$.` is optional.
        separator: The separator of flattened column names, if a name such as `profile__ssn` is a path too.

    Raises:
        ValueError: If `source` has anything other than field names and `[*]`.
    """
    prefix = "" if source.startswith(("$.", "$[")) else "$."
    steps, remainder = parse_simple_prefix((prefix + source).removeprefix("$"), allow_any_key=True)
    has_other_steps = any(isinstance(step, int) or step == "*" for step in steps)
    if remainder or has_other_steps or not steps or steps[0] == WILDCARD:
        raise ValueError("must be the path of a field, such as `profile.ssn`, `lines[*].cost` or `['price [USD]']`")

    names = [step if isinstance(step, str) else EACH_VALUE for step in steps]
    while names[-1] == EACH_VALUE:
        names.pop()
    paths: set[RemovalPath] = set()
    for grouped_names in _iter_groupings(names, "."):
        alternatives = [_get_step_alternatives(name, separator) for name in grouped_names]
        paths.update(sum(choice, ()) for choice in product(*alternatives))
    return paths


def format_removal_path(path: RemovalPath) -> str:
    """Return the text that `parse_removal_paths` parses to `path`."""
    steps = []
    for name in path:
        quote = '"' if "'" in name else "'"
        steps.append("[*]" if name == EACH_VALUE else f"[{quote}{name}{quote}]")
    return "$" + "".join(steps)


def build_removal_tree(paths: Iterable[RemovalPath]) -> RemovalTree:
    """Merge `paths` into a tree. A path that starts with `EACH_VALUE` is ignored, because a record has no IDs."""
    tree: RemovalTree = {}
    for path in paths:
        if path[0] != EACH_VALUE:
            _add_path(tree, path)
    return tree


def prune_records(records: list[dict[str, Any]], tree: RemovalTree) -> list[dict[str, Any]]:
    """Return `prune_value` of each record. It needs no function call for a record or a top-level field."""
    if len(tree) > _MAX_COLUMNWISE_FIELD_COUNT:
        return [prune_value(record, tree) for record in records]
    copies = list(map(dict.copy, records))
    for name, subtree in tree.items():
        for record in copies:
            if name not in record:
                continue
            if subtree is None:
                del record[name]
            else:
                record[name] = prune_value(record[name], subtree)
    return copies


def prune_value(value: Any, tree: RemovalTree) -> Any:
    """Return a copy of `value` without the fields in `tree`."""
    if not isinstance(value, dict):
        if isinstance(value, list):
            return [prune_value(item, tree) for item in value]
        return value

    if EACH_VALUE in tree and all(item is None or isinstance(item, dict) for item in value.values()):
        value = {name: prune_value(item, tree[EACH_VALUE] or {}) for name, item in value.items()}
    else:
        value = value.copy()
    for name in tree.keys() & value.keys():
        subtree = tree[name]
        if subtree is None:
            del value[name]
        else:
            value[name] = prune_value(value[name], subtree)
    return value


def prune_schema(schema: Any, tree: RemovalTree) -> Any:
    """Return a copy of the JSON Schema `schema` without the fields in `tree`."""
    if not isinstance(schema, dict) or not tree:
        return schema

    schema = schema.copy()
    if "items" in schema:
        schema["items"] = prune_schema(schema["items"], tree)
    for keyword in schema.keys() & {"anyOf", "oneOf", "allOf"}:
        schema[keyword] = [prune_schema(alternative, tree) for alternative in schema[keyword]]
    if isinstance(schema.get("required"), list):
        schema["required"] = [name for name in schema["required"] if tree.get(name, {}) is not None]
    if not isinstance(schema.get("properties"), dict):
        return schema

    properties = schema["properties"]
    if EACH_VALUE in tree and all(isinstance(field, dict) and "properties" in field for field in properties.values()):
        properties = {name: prune_schema(field, tree[EACH_VALUE] or {}) for name, field in properties.items()}
    schema["properties"] = {}
    for name, field in properties.items():
        subtree = tree.get(name, {})
        if subtree is not None:
            schema["properties"][name] = prune_schema(field, subtree)
    return schema


def _add_path(tree: RemovalTree, path: RemovalPath) -> None:
    if len(path) == 1:
        tree[path[0]] = None
        return
    subtree = tree.setdefault(path[0], {})
    if subtree is not None:  # Otherwise the whole outer field is already removed.
        _add_path(subtree, path[1:])


def _get_step_alternatives(name: str, separator: str | None) -> list[RemovalPath]:
    if name == EACH_VALUE:
        return [(), (EACH_VALUE,)]
    if not separator:
        return [(name,)]
    return list(_iter_groupings(name.split(separator), separator))


def _iter_groupings(names: Sequence[str], separator: str) -> Iterator[RemovalPath]:
    """Yield each way to join adjacent names with `separator`: `(a, b)` and `(a.b,)` for the names `a` and `b`."""
    if not names:
        yield ()
    for length in range(1, len(names) + 1):
        if length > 1 and EACH_VALUE in names[:length]:
            return
        for remaining_steps in _iter_groupings(names[length:], separator):
            yield (separator.join(names[:length]), *remaining_steps)
