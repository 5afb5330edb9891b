"""Infer a stream's schema as records arrive.

Each column has one type, which is frozen once a SCHEMA message has been emitted. Types nested inside a column
can always widen.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from types import NoneType
from typing import Any

from rest_core.helpers.json import Record
from tap_rest.schema.conformance import conform_columns, is_integral_decimal, may_need_conforming
from tap_rest.schema.placeholders import remove_placeholders
from tap_rest.schema.serialization import JsonSchema, build_schema_properties, node_to_state
from tap_rest.schema.types import (
    CLASS_BY_STRING_FORMAT,
    CONTAINER_TYPES,
    JSON_TRAITS,
    JSON_TYPE_BY_CLASS,
    TypeNode,
    copy_referenced_types,
    get_or_create_field,
    group_values_by_column,
    matches_string_format,
)
from tap_rest.schema.validation import (
    TypeValidator,
    compile_column_validator,
    compile_record_validator,
)
lazy from tap_rest.schema.conflicts import build_type_conflict_error

type FieldPath = tuple[str, ...]
type ValuesByColumn = Mapping[str, list[Any]]

# Validating a record costs time for every column of the schema. If the schema has more than this many times the
# fields of a typical record, it is faster to validate column by column.
_MAX_SPARSITY_RATIO = 4
_MIN_RECORD_WIDTH = 5
# Compiling a validator costs time for every node of the schema. After a change, it is deferred by one chunk of records
# for each this many changes so far, so that a schema that keeps changing is rarely compiled.
_CHANGES_PER_DEFERRED_CHUNK = 8


@dataclass(frozen=True)
class FlatteningOptions:
    """Describes which nested fields become columns.

    Attributes:
        max_depth: The number of nesting levels that are flattened; 0 if flattening is disabled.
        separator: Joins the field names of a flattened column.
        configured_columns: The names in the `columns` setting, which take precedence over flattened names.
    """

    max_depth: int = 0
    separator: str = "__"
    configured_columns: Collection[str] = field(default_factory=frozenset)

    def is_column(self, path: FieldPath) -> bool:
        """Return whether the field at `path` is a column in the output."""
        if len(path) == 1:
            return True
        return len(path) <= self.max_depth + 1 and self.separator.join(path) not in self.configured_columns


class SchemaTracker:
    """Maintains the column types of one stream.

    For each page, call `find_nonconforming_values` and pass the result to `infer_types`. Before emitting the
    records, call `freeze_types` and `conform_records`.

    Attributes:
        nodes: The type of each top-level column.
        format_traits: The traits of the response format.
        flattening: The flattening options.
        primary_keys: The primary key columns.
        change_count: The number of chunks that have changed `nodes`.
    """

    def __init__(
        self,
        known_columns: Mapping[str, TypeNode],
        declared_columns: Mapping[str, TypeNode],
        primary_keys: Collection[str],
        *,
        allow_widening: bool,
        flattening: FlatteningOptions | None = None,
        referenced_keys: Mapping[str, str] | None = None,
    ) -> None:
        """Start from the columns whose types are already frozen.

        Args:
            known_columns: The columns from the catalog or from state.
            declared_columns: The columns from the config, which take precedence.
            primary_keys: The primary key columns.
            allow_widening: Whether a type conflict widens the column (`on_type_change: widen`) instead of raising.
            flattening: The flattening options, if flattening is enabled.
            referenced_keys: Maps a column to the key column that provides its type while it has only been null.
        """
        self.nodes = dict(known_columns)
        for name, node in declared_columns.items():
            self.nodes[name] = node.merge_over(known_columns.get(name))
        self.format_traits = JSON_TRAITS
        self.flattening = flattening or FlatteningOptions()

        self.primary_keys = primary_keys
        self._referenced_keys = referenced_keys or {}
        self._allow_widening = allow_widening
        self._declared_names = set(declared_columns)
        self._declared_array_names = {
            name for name, node in declared_columns.items() if node.items and node.items.json_types
        }
        self._conformed_columns: dict[str, TypeNode] = {}  # The columns in which a value has needed conversion.
        self._record_validator: TypeValidator | None = None
        self._column_validators: dict[str, TypeValidator] = {}
        self._has_pending_changes = True
        self.change_count = 0
        self._deferred_chunk_count = 0

        for node in self.nodes.values():
            node.is_frozen = True  # Otherwise a declared column with several types would become a string.
        self._freeze_columns(self.nodes, ())
        self._initial_container_types = self._snapshot_declared_containers()

    @property
    def has_declared_columns(self) -> bool:
        """Whether the config declares the type of any column."""
        return bool(self._declared_names)

    @property
    def allows_raw_records(self) -> bool:
        """Whether a value that has the current type of its column can be emitted as it is, now and later."""
        # After a declared container has widened, it accepts values that still need a cast to their declared type.
        return not self._allow_widening and self._snapshot_declared_containers() == self._initial_container_types

    def has_final_type(self, name: str, node: TypeNode | None) -> bool:
        """Return whether the column `name` has the type `node`, and will always accept its values as they are."""
        if node is None or node.has_only_empty_arrays or name in self._declared_names or self._allow_widening:
            return False
        is_emitted_or_null = node.is_frozen or not node.json_types
        return is_emitted_or_null and self.nodes.get(name) == node

    def to_json_schema(self) -> JsonSchema:
        """Return the current schema."""
        return {"type": "object", "properties": build_schema_properties(self.nodes)}

    def build_output_schema(self, schema: JsonSchema) -> JsonSchema:
        """Return `schema` without the `items` of each inferred array column.

        A target would create a `text[]` column for an array of strings, and fail when the item type widens.
        Without `items`, it creates a JSON column, and does not spend time validating each item.
        """
        properties = dict(schema["properties"])
        for name, column_schema in properties.items():
            if "items" in column_schema and name not in self._declared_array_names:
                properties[name] = {keyword: value for keyword, value in column_schema.items() if keyword != "items"}
        return schema | {"properties": properties}

    def to_state(self) -> JsonSchema:
        """Return the inferred column types in the compact form that is stored in state."""
        return {name: node_to_state(node) for name, node in self.nodes.items() if self._is_inferred(name, node)}

    def find_nonconforming_values(self, records: list[Record]) -> ValuesByColumn:
        """Return the values of each column that may need conversion or a schema change. Most pages have none."""
        record_width = max(len(records[0]), len(records[-1]), _MIN_RECORD_WIDTH)
        if self._deferred_chunk_count:
            self._deferred_chunk_count -= 1
            return group_values_by_column(records, self.nodes)
        if self.nodes and len(self.nodes) <= _MAX_SPARSITY_RATIO * record_width:
            if self._record_validator is None:
                self._record_validator = compile_record_validator(self.nodes)
            if self._record_validator(records):
                return {}
        columns = group_values_by_column(records, self.nodes)
        return {name: values for name, values in columns.items() if not self._is_column_valid(name, values)}

    def find_nonconforming_columns(self, records: list[Record]) -> list[str]:
        """Return the names of the columns in which a value of `records` may need conversion or a schema change."""
        columns = group_values_by_column(records, self.nodes)
        return [name for name, values in columns.items() if not self._is_column_valid(name, values)]

    def infer_types(self, columns: ValuesByColumn) -> None:
        """Add new columns and widen types to accept the values in `columns`.

        Raises:
            RestError: If a value conflicts with a frozen type and widening is not allowed.
        """
        had_pending_changes = self._has_pending_changes
        self._has_pending_changes = True  # Set first, because an exception may leave some columns changed.
        if self._infer_fields(self.nodes, columns, ()):
            self.change_count += 1
            self._deferred_chunk_count = self.change_count // _CHANGES_PER_DEFERRED_CHUNK
            self._record_validator = None
            for name in columns:
                self._column_validators.pop(name, None)
        else:
            self._has_pending_changes = had_pending_changes

    def freeze_types(self) -> bool:
        """Freeze each column that has had a value, and return whether the schema changed since the last call."""
        if not self._has_pending_changes:
            return False
        for name in copy_referenced_types(self.nodes, self._referenced_keys):
            self._column_validators.pop(name, None)
        self._freeze_columns(self.nodes, ())
        self._has_pending_changes = False
        self._record_validator = None
        self._conformed_columns = {name: self.nodes[name] for name in self._conformed_columns}
        return True

    def conform_records(self, records: list[Record], columns: ValuesByColumn) -> list[Record]:
        """Convert the values of `records` to their frozen types.

        Args:
            records: The records. They are copied on change, because child streams also read them.
            columns: The result of `find_nonconforming_values` for `records`.
        """
        nodes = {
            name: self.nodes[name]
            for name, values in columns.items()
            if may_need_conforming(values, self.nodes[name], self.format_traits)
        }
        if not nodes:
            return records

        conformed_records = conform_columns(records, nodes, self.format_traits)
        for original, conformed in zip(records, conformed_records, strict=True):
            if original is conformed:
                continue
            for name, value in original.items():
                if conformed[name] is not value:
                    self._conformed_columns[name] = self.nodes[name]
        return conformed_records

    def conform_known_columns(self, records: list[Record]) -> list[Record]:
        """Conform only the columns that have needed it before, so that most pages then pass validation."""
        if not self._conformed_columns:
            return records
        return conform_columns(records, self._conformed_columns, self.format_traits)

    def _is_inferred(self, name: str, node: TypeNode) -> bool:
        if name in self._declared_names:
            # With flattening, the inferred fields of a declared object are columns too.
            return bool(self.flattening.max_depth and node.fields)
        return bool(node.json_types)

    def _is_column_valid(self, name: str, values: list[Any]) -> bool:
        if name not in self.nodes:
            return False
        if name not in self._column_validators:
            self._column_validators[name] = compile_column_validator(self.nodes[name])
        return self._column_validators[name](values)

    def _snapshot_declared_containers(self) -> JsonSchema:
        """Return the current types of the declared object and array columns, whose nested types can widen."""
        return {
            name: node_to_state(self.nodes[name])
            for name in self._declared_names
            if self.nodes[name].json_types & CONTAINER_TYPES
        }

    def _infer_fields(self, nodes: dict[str, TypeNode], columns: ValuesByColumn, parent_path: FieldPath) -> bool:
        """Update the sibling `nodes` under `parent_path`, and return whether any changed."""
        has_changed = not columns.keys() <= nodes.keys()
        for name, values in columns.items():
            node = get_or_create_field(nodes, name)
            if not parent_path and name in self.primary_keys:
                node.is_identifier = True
            path = (*parent_path, name)
            if self.flattening.is_column(path):
                has_changed |= self._infer_column(nodes, path, values)
            else:
                has_changed |= node.merge_values(values, self.format_traits, len(path))
        return has_changed

    def _infer_column(self, nodes: dict[str, TypeNode], path: FieldPath, values: list[Any]) -> bool:
        """Update or replace the node of the column at `path` in `nodes`, and return whether it changed."""
        name = path[-1]
        node = nodes[name]
        if node.is_frozen and node.is_string:
            return False

        has_changed = False
        classes = set(map(type, values)) - {NoneType}
        if str in classes and "" in values:
            has_changed = not node.has_empty_string
            node.has_empty_string = True
        if dict in classes and node.has_only_empty_arrays and self._can_change_to_object(path):
            node = nodes[name] = TypeNode({"object"}, is_frozen=node.is_frozen, has_empty_string=node.has_empty_string)
            has_changed = True
        values = remove_placeholders(values, classes, node)
        classes = set(map(type, values)) - {NoneType}

        if node.is_frozen:
            conflicting_values = self._find_conflicting_values(node, values, classes)
            if conflicting_values:
                nodes[name] = self._widen_frozen_column(node, path, values, conflicting_values)
                return True
            if not node.json_types & CONTAINER_TYPES:
                return False

        is_flattened = classes == {dict} and len(path) <= self.flattening.max_depth and "array" not in node.json_types
        if is_flattened:
            has_changed |= self._infer_flattened_object(node, path, values)
        else:
            has_changed |= node.merge_values(values, self.format_traits, len(path))
        return has_changed

    def _can_change_to_object(self, path: FieldPath) -> bool:
        """Return whether the `[]` values of the column at `path` may have been empty objects."""
        is_declared = len(path) == 1 and path[0] in self._declared_names
        return not is_declared and not self.format_traits.has_implicit_lists

    def _infer_flattened_object(self, node: TypeNode, path: FieldPath, values: list[Any]) -> bool:
        """Infer the fields of an object as separate columns, and return whether anything changed."""
        has_changed = node.widen_types({dict}, values, self.format_traits)
        if node.fields is None:
            return has_changed
        objects = [value for value in values if value]
        columns = group_values_by_column(objects, node.fields)
        if node.collapse_to_map(columns, len(path)):
            return True
        has_changed |= self._infer_fields(node.fields, columns, path)
        return has_changed

    def _freeze_columns(self, nodes: dict[str, TypeNode], parent_path: FieldPath) -> None:
        """Freeze the typed columns in `nodes`, recursively. A new column with mixed types becomes a string."""
        for name, node in nodes.items():
            path = (*parent_path, name)
            if not self.flattening.is_column(path):
                continue
            has_empty_string_but_no_scalar = node.has_empty_string and node.json_types <= CONTAINER_TYPES
            if not node.is_frozen and (len(node.json_types) > 1 or has_empty_string_but_no_scalar):
                nodes[name] = TypeNode({"string"}, is_frozen=True)
                self._column_validators.pop(path[0], None)
                continue
            node.is_frozen = bool(node.json_types)
            if node.fields:
                self._freeze_columns(node.fields, path)

    def _find_conflicting_values(self, node: TypeNode, values: list[Any], classes: set[type]) -> list[Any]:
        """Return the values that cannot be converted to the frozen type of `node`."""
        if self.format_traits.has_implicit_lists and "array" in node.json_types:
            return []

        accepted_types = set(node.json_types)
        if "number" in accepted_types:
            accepted_types.add("integer")
        rejected_classes = {cls for cls in classes if JSON_TYPE_BY_CLASS.get(cls, "string") not in accepted_types}

        conflicting_values = []
        if rejected_classes:
            conflicting_values = [value for value in values if type(value) in rejected_classes]
            if "integer" in accepted_types:
                conflicting_values = [value for value in conflicting_values if not is_integral_decimal(value)]

        if node.format in CLASS_BY_STRING_FORMAT:
            strings = [value for value in values if type(value) is str]
            if not matches_string_format(strings, node.format):
                conflicting_values += [string for string in strings if not matches_string_format([string], node.format)]
        return conflicting_values

    def _widen_frozen_column(
        self, node: TypeNode, path: FieldPath, values: list[Any], conflicting_values: list[Any]
    ) -> TypeNode:
        """Return a replacement for `node` that accepts `values`, or raise RestError if widening is not allowed."""
        if node.json_types == {"integer"} and all(isinstance(value, (Decimal, float)) for value in conflicting_values):
            wider_type = "number"
        elif self.format_traits.has_implicit_lists and all(type(value) is list for value in conflicting_values):
            wider_type = "array"
        else:
            wider_type = "string"

        if not self._allow_widening:
            column_name = self.flattening.separator.join(path)
            raise build_type_conflict_error(column_name, path, node, conflicting_values[0], wider_type)

        wider_node = TypeNode({wider_type}, is_frozen=True)
        if wider_type == "array":
            wider_node.merge_values(values, self.format_traits, len(path))
        return wider_node
