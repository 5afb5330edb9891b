"""The `drop_columns` setting, which removes fields from records and column types."""

from collections.abc import Collection

from rest_core.helpers.json import Record
from rest_core.selectors.removal import EACH_VALUE, RemovalPath, RemovalTree, build_removal_tree, prune_records
from tap_rest.config.stream import StreamConfig
from tap_rest.schema.types import TypeNode
lazy from tap_rest.transform.exploder import RecordExploder


class ColumnDropper:
    """Removes the `drop_columns` of one stream from its records."""

    def __init__(self, stream: StreamConfig, exploder: RecordExploder | None) -> None:
        self._paths = stream.dropped_paths
        self._exploder = exploder
        self._dropped_columns = {path[0] for path in self._paths} & stream.columns.keys()

    def drop_fields(self, records: list[Record]) -> list[Record]:
        """Return copies of `records` without the dropped fields."""
        tree = build_removal_tree([*self._paths, *self._find_item_paths()])
        return prune_records(records, tree)

    def retain_dropped_columns(self, source_records: list[Record], records: list[Record]) -> list[Record]:
        """Return `source_records` with the dropped `columns` of `records`, which a child table may still unnest."""
        names = self._dropped_columns
        if not names:
            return source_records
        pairs = zip(source_records, records, strict=True)
        return [source | {name: record[name] for name in names if name in record} for source, record in pairs]

    def _find_item_paths(self) -> list[RemovalPath]:
        """Return the column for each path that leads into the list of `explode`: `cost` for `lines[*].cost`."""
        if not self._exploder:
            return []
        list_path = tuple(step for step in self._exploder.selector.steps if isinstance(step, str))
        depth = len(list_path)
        get_column = self._exploder.merger.get_item_column
        return [
            (get_column(path[depth]), *path[depth + 1 :])
            for path in self._paths
            if len(path) > depth and path[:depth] == list_path
        ]


def drop_column_types(columns: dict[str, TypeNode], paths: Collection[RemovalPath]) -> dict[str, TypeNode]:
    """Remove the fields at `paths` from `columns`, in place, and return `columns`."""
    _prune_fields(columns, build_removal_tree(paths))
    return columns


def _prune_fields(fields: dict[str, TypeNode], tree: RemovalTree) -> None:
    if EACH_VALUE in tree and all(node.fields is not None for node in fields.values()):
        for node in fields.values():
            _prune_node(node, tree[EACH_VALUE] or {})
    for name in tree.keys() & fields.keys():
        subtree = tree[name]
        if subtree is None:
            del fields[name]
        else:
            _prune_node(fields[name], subtree)


def _prune_node(node: TypeNode, tree: RemovalTree) -> None:
    if node.fields:
        _prune_fields(node.fields, tree)
    if node.items:
        _prune_node(node.items, tree)
