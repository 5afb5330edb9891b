"""The tree of JSON types that have been observed in a stream's records."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from decimal import Decimal
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise
from types import NoneType
from typing import Any, NamedTuple

import msgspec

# An object that exceeds one of these limits is treated as a map: its keys are data, and are not listed.
MAX_NODE_COUNT = 2000
MAX_NUMERIC_KEY_COUNT = 20
MAX_SCHEMA_DEPTH = 16

CONTAINER_TYPES = frozenset({"object", "array"})
JSON_TYPE_BY_CLASS = {
    str: "string",
    bool: "boolean",
    int: "integer",
    Decimal: "number",
    float: "number",
    dict: "object",
    list: "array",
}
CLASS_BY_STRING_FORMAT: dict[str | None, type] = {"date-time": datetime, "date": date}
# JSON has no such numbers, so protobuf and others write them as strings.
NON_FINITE_STRINGS = ("NaN", "Infinity", "-Infinity")

_MIN_NEW_COLUMNS_TO_SORT = 20
_COLUMN_ORDER_SAMPLE_SIZE = 1000
_RFC_3339_PATTERN = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)", re.ASCII)
_IDENTIFIER_NAME_PATTERN = re.compile(r"(?:^|[_\s.-])(?:id|ID|Id)$|[a-z0-9]I[dD]$|^_index$")
_NUMERIC_KEY_PATTERN = re.compile(r"\d|[\da-fA-F-]{8,}$")  # Starts with a digit, or is a hexadecimal ID.


class FormatTraits(NamedTuple):
    """The properties of a response format that affect type inference.

    Attributes:
        has_timestamps: Whether a string can be inferred as `date-time`. In XML, CSV and text, it stays a string.
        has_implicit_lists: Whether a list of one item is indistinguishable from the item, as in XML.
    """

    has_timestamps: bool = True
    has_implicit_lists: bool = False

    @classmethod
    def from_format(cls, format: str) -> FormatTraits:
        """Return the traits of a response format, such as `json`."""
        return cls(has_timestamps=format not in ("xml", "csv", "text"), has_implicit_lists=format == "xml")


JSON_TRAITS = FormatTraits()


@dataclass(slots=True)
class TypeNode:
    """The type of the values at one path in the records.

    Attributes:
        json_types: The JSON Schema types other than null. Empty if only null has been observed.
        format: The JSON Schema `format` of strings.
        fields: The node of each field of an object, or None for a map with arbitrary keys.
        items: The node of the items of an array.
        extra_keywords: Other keywords from a declared schema, such as `description`.
        is_identifier: Whether integers here are keys or IDs. Other integers are inferred as `number`.
        is_any: Whether any value is allowed.
        is_frozen: Whether this is a column whose type has been emitted or declared, and so cannot widen freely.
        has_empty_string: Whether this is a column in which an empty string has been observed.
    """

    json_types: set[str] = field(default_factory=set)
    format: str | None = None
    fields: dict[str, TypeNode] | None = field(default_factory=dict)
    items: TypeNode | None = None
    extra_keywords: dict[str, Any] = field(default_factory=dict)
    is_identifier: bool = False
    is_any: bool = False
    is_frozen: bool = False
    has_empty_string: bool = False

    @property
    def is_string(self) -> bool:
        """Whether the type is an unconstrained string, to which any value can be converted."""
        return self.json_types == {"string"} and self.format not in CLASS_BY_STRING_FORMAT

    @property
    def has_only_empty_arrays(self) -> bool:
        """Whether the type is an array in which no item has been observed."""
        has_item_type = self.items is not None and bool(self.items.json_types or self.items.is_any)
        return self.json_types == {"array"} and not has_item_type

    def merge_over(self, inferred: TypeNode | None) -> TypeNode:
        """Return this declared node, with the nested types that it leaves unspecified taken from `inferred`."""
        if inferred is None:
            return self
        if not self.json_types:
            return inferred
        if self.json_types != inferred.json_types:
            return self

        fields = dict(inferred.fields or {})
        if self.fields:
            for name, child in self.fields.items():
                fields[name] = child.merge_over(fields.get(name))
        items = self.items.merge_over(inferred.items) if self.items else inferred.items
        return replace(self, fields=fields, items=items)

    def merge_values(self, values: list[Any], traits: FormatTraits = JSON_TRAITS, depth: int = 0) -> bool:
        """Widen this node and its descendants to accept all of `values`, and return whether any changed."""
        classes = set(map(type, values)) - {NoneType}
        if self.is_any or not classes:
            return False
        if traits.has_implicit_lists and (list in classes or "array" in self.json_types):
            self._convert_to_array()
            values = [value if type(value) is list else [value] for value in values if value is not None]
            classes = {list}

        has_changed = self.widen_types(classes, values, traits)
        if dict in classes:
            has_changed |= self._merge_objects([value for value in values if type(value) is dict], traits, depth)
        if list in classes:
            has_changed |= self._merge_arrays([value for value in values if type(value) is list], traits, depth)
        return has_changed

    def widen_types(self, classes: set[type], values: list[Any], traits: FormatTraits) -> bool:
        """Widen only this node to accept `values`, whose types are `classes`, and return whether it changed."""
        previous_types = self.json_types
        previous_format = self.format
        if str in classes:
            self._update_string_format(values, traits)

        json_types = previous_types | {JSON_TYPE_BY_CLASS.get(cls, "string") for cls in classes}
        # A field that has only had integers, such as a price, may have a fraction later, unless it is an ID.
        if "integer" in json_types and ("number" in json_types or not self.is_identifier):
            json_types.remove("integer")
            json_types.add("number")
        self.json_types = json_types
        return json_types != previous_types or self.format != previous_format

    def collapse_to_map(self, new_keys: Iterable[str], depth: int) -> bool:
        """Stop listing the fields if, with `new_keys`, they are too many, too deep or all IDs.

        Returns:
            Whether the node is now a map.
        """
        if self.fields is None:
            return True
        keys = {*self.fields, *new_keys}
        are_keys_ids = len(keys) > MAX_NUMERIC_KEY_COUNT and all(map(_NUMERIC_KEY_PATTERN.match, keys))
        if are_keys_ids or len(keys) > MAX_NODE_COUNT or depth >= MAX_SCHEMA_DEPTH:
            self.fields = None
        return self.fields is None

    def get_children(self) -> list[TypeNode]:
        """Return the nodes of the fields and of the array items."""
        children = list(self.fields.values()) if self.fields else []
        if self.items:
            children.append(self.items)
        return children

    def _update_string_format(self, values: list[Any], traits: FormatTraits) -> None:
        """Infer `date-time` from the first strings, and drop a date format that a string does not match."""
        is_first_string = "string" not in self.json_types
        if not is_first_string and self.format not in CLASS_BY_STRING_FORMAT:
            return
        strings = [value for value in values if type(value) is str]
        if is_first_string and traits.has_timestamps and all(map(_RFC_3339_PATTERN.fullmatch, strings)):
            self.format = "date-time"
        if not matches_string_format(strings, self.format):
            self.format = None

    def _convert_to_array(self) -> None:
        """Make the type observed so far the item type, now that an XML element is known to repeat."""
        if not self.json_types or "array" in self.json_types:
            return
        self.items = replace(self, is_frozen=False)
        self.json_types = set()
        self.format = None
        self.fields = {}

    def _merge_objects(self, objects: list[dict[str, Any]], traits: FormatTraits, depth: int) -> bool:
        if self.fields is None:
            return False
        values_by_field = group_values_by_column(objects, self.fields)
        if self.collapse_to_map(values_by_field, depth):
            return True

        has_changed = not values_by_field.keys() <= self.fields.keys()
        for name, values in values_by_field.items():
            has_changed |= get_or_create_field(self.fields, name).merge_values(values, traits, depth + 1)
        if has_changed and self._count_nodes() > MAX_NODE_COUNT:
            self.fields = None
        return has_changed

    def _merge_arrays(self, arrays: list[list[Any]], traits: FormatTraits, depth: int) -> bool:
        has_changed = False
        if self.items is None:
            self.items = TypeNode(is_any=depth >= MAX_SCHEMA_DEPTH)
            has_changed = True
        has_changed |= self.items.merge_values(list(chain.from_iterable(arrays)), traits, depth + 1)
        return has_changed

    def _count_nodes(self) -> int:
        return 1 + sum(child._count_nodes() for child in self.get_children())


def get_or_create_field(fields: dict[str, TypeNode], name: str) -> TypeNode:
    """Return `fields[name]`, adding an untyped node if it is missing."""
    if name not in fields:
        fields[name] = TypeNode(is_identifier=is_identifier_name(name))
    return fields[name]


def is_empty_array(value: Any) -> bool:
    """Return whether `value` is a list without a non-null item. PHP serializes an empty object as `[]`."""
    return type(value) is list and value.count(None) == len(value)


def is_identifier_name(name: str) -> bool:
    """Return whether a field name denotes an ID, such as `id`, `user_id` or `userId`."""
    return bool(_IDENTIFIER_NAME_PATTERN.search(name))


def matches_string_format(strings: list[Any], format: str | None) -> bool:
    """Return whether all of `strings` are valid for `format`. Only `date` and `date-time` are checked."""
    if format not in CLASS_BY_STRING_FORMAT:
        return True
    try:
        msgspec.convert(strings, list[CLASS_BY_STRING_FORMAT[format]])  # type: ignore[valid-type]
    except msgspec.ValidationError, UnicodeError:
        return False
    return True


def group_values_by_column(
    records: Sequence[Mapping[str, Any]], known_columns: Mapping[str, Any]
) -> dict[str, list[Any]]:
    """Return the values of each column of `records`.

    If the records are sparse and have many columns that are not in `known_columns`, the columns are sorted into
    the order that they have within the records. The schema keeps that order, and msgspec decodes fastest when the
    keys of a record are in schema order.
    """
    columns: dict[str, list[Any]] = defaultdict(list)
    for record in records:
        for name, value in record.items():
            columns[name].append(value)

    if len(columns) < _MIN_NEW_COLUMNS_TO_SORT or len(columns) == len(records[0]):
        return columns
    if len(columns.keys() - known_columns.keys()) < _MIN_NEW_COLUMNS_TO_SORT:
        return columns
    sorted_names = _infer_column_order(records[:_COLUMN_ORDER_SAMPLE_SIZE])
    return {name: columns[name] for name in (*sorted_names, *columns)}


def _infer_column_order(records: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return a column order that is consistent with every record, or an empty list if there is none."""
    adjacent_pairs = dict.fromkeys(chain.from_iterable(map(pairwise, records)))
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for predecessor, successor in adjacent_pairs:
        sorter.add(successor, predecessor)
    try:
        return list(sorter.static_order())
    except CycleError:
        return []


def copy_referenced_types(nodes: dict[str, TypeNode], referenced_keys: Mapping[str, str]) -> list[str]:
    """Give each untyped column in `referenced_keys` the type of its key column, and return the changed names."""
    changed_names = []
    for name, key in referenced_keys.items():
        is_untyped = name not in nodes or not nodes[name].json_types
        if is_untyped and key in nodes:
            nodes[name] = deepcopy(nodes[key])
            changed_names.append(name)
    return changed_names
