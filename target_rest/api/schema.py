"""Infers the fields of a stream from its records, as templates, stream maps and flattening need them."""

from collections.abc import Mapping
from typing import Any

from target_rest.records import JsonSchema

_SCALAR_TYPES = ["null", "boolean", "integer", "number", "string"]
_ANY_TYPES = [*_SCALAR_TYPES, "array", "object"]


class FieldTree:
    """The field names that any record so far has had.

    Args:
        max_depth: The number of levels of nested objects whose fields are tracked too.

    Attributes:
        names: The names at this level.
    """

    def __init__(self, max_depth: int) -> None:
        self.max_depth = max_depth
        self.names: set[Any] = set()
        self._children: dict[Any, FieldTree | None] = {}

    def add_fields(self, fields: Mapping[Any, Any]) -> bool:
        """Add the names in `fields`, and return whether any of them is new."""
        has_changed = not self.names.issuperset(fields)
        if has_changed:
            self.names.update(fields)
            self._children |= {name: self._children.get(name) for name in fields}
        if self.max_depth:
            for name, value in fields.items():
                if isinstance(value, dict):
                    child = self._children[name] or FieldTree(self.max_depth - 1)
                    self._children[name] = child
                    has_changed |= child.add_fields(value)
        return has_changed

    def build_schema(self, *, is_flattened: bool) -> JsonSchema:
        """Return a JSON Schema that names every field and accepts every value.

        Flattening would declare a column that can be an object or an array as a string, although it leaves numbers.
        """
        leaf_schema = {"type": _SCALAR_TYPES if is_flattened else _ANY_TYPES}
        properties = {}
        for name, child in self._children.items():
            properties[name] = child.build_schema(is_flattened=is_flattened) if child else leaf_schema
        return {"type": ["object", "null"], "properties": properties}
