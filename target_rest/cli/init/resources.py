"""Groups the write operations of an OpenAPI document by collection, and determines who assigns each one's keys."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from rest_core.openapi.document import coerce_mapping, coerce_string
from rest_core.openapi.operations import PATH_VARIABLE_PATTERN, OpenApiOperation, normalize_path_template
from rest_core.openapi.schema import ResolvedSchema
from rest_core.scaffold.identifiers import (
    ID_FIELDS,
    find_fallback_key,
    find_matching_name,
    find_named_field,
    get_singulars,
)
from rest_core.scaffold.openapi import derive_stream_name
from rest_core.scaffold.placeholders import to_snake_case

_GENERATED_KEY_PATTERN = re.compile(r"(auto|server|system)[- ]?(generated|assigned)|(generated|assigned) by|read.only")
_UPSERT_PATTERN = re.compile(r"\b(creat|upsert|insert|add)")
_ENVELOPE_FIELDS = ("data", "result", "results", "item", "items", "record", "records")

type FieldPath = tuple[str, ...]


@dataclass(eq=False)
class WritableCollection:
    """The write operations on one collection and on its items.

    Attributes:
        name: The unique stream name.
        operations: The operations.
        item_variable: The name of the path variable that takes an item's key, or None if no path has one.
    """

    name: str
    operations: list[OpenApiOperation]
    item_variable: str | None

    @cached_property
    def create_operation(self) -> OpenApiOperation | None:
        """The operation on the collection itself."""
        return self._find_operation("POST", "PUT", "PATCH", is_item=False)

    @cached_property
    def update_operation(self) -> OpenApiOperation | None:
        """The operation that modifies one item."""
        return self._find_operation("PUT", "PATCH", "POST", is_item=True)

    @cached_property
    def delete_operation(self) -> OpenApiOperation | None:
        """The operation that deletes one item."""
        return self._find_operation("DELETE", is_item=True)

    @cached_property
    def key_field(self) -> str:
        """The field whose value `item_variable` takes."""
        variable = self.item_variable or "id"
        field_names = [name for schema in self._item_schemas for name in _get_scalar_fields(schema)]
        if name := find_named_field(field_names, variable):
            return name
        is_entity_name = to_snake_case(variable) in self._entity_names
        if is_entity_name or variable.lower().endswith(ID_FIELDS) or "id" in to_snake_case(variable).split("_"):
            fallback_names = [*ID_FIELDS, *(f"{name}_id" for name in self._entity_names)]
            name = find_fallback_key(field_names) if is_entity_name else find_matching_name(field_names, fallback_names)
            return name or "id"
        return variable

    @cached_property
    def has_assigned_keys(self) -> bool:
        """Whether the API chooses the key of a created item, so that a record's own ID may be that of another item.

        The client chooses only a key that it must send, or a string that it may send. An optional number is usually
        there because requests and responses share one schema.
        """
        if not self.item_variable or not self.create_operation:
            return False
        request_body = self.create_operation.request_body
        if request_body is None:
            return True
        schema = self._find_item(request_body.schema)[1]
        name = find_matching_name(schema.properties, [self.key_field, self.item_variable])
        if name is None:
            return not is_name_variable(self.key_field) or self.key_field in self.find_created_item()[1].properties

        key_schema = schema.properties[name]
        description = coerce_string(key_schema.get_keyword("description")).lower()
        if key_schema.get_keyword("readOnly") is True or _GENERATED_KEY_PATTERN.search(description):
            return True
        return name not in schema.required_properties and key_schema.json_type in ("integer", "number")

    @property
    def has_verified_keys(self) -> bool:
        """Whether the document shows who chooses the keys: it has a create operation, or a PUT that creates."""
        if self.create_operation:
            return True
        operation = self.update_operation
        if operation is None or operation.method != "PUT":
            return False
        text = f"{operation.summary} {operation.description}".lower()
        return "201" in coerce_mapping(operation.definition.get("responses")) or bool(_UPSERT_PATTERN.search(text))

    def find_created_item(self) -> tuple[FieldPath, ResolvedSchema]:
        """Return the path and the schema of the item, or of the list of items, in the response to a create."""
        assert self.create_operation
        return self._find_item(self.create_operation.response_schema)

    @cached_property
    def _entity_names(self) -> list[str]:
        base_name = derive_stream_name(get_collection_path(self.operations[0]))
        return [*get_singulars(base_name), *get_singulars(base_name.rpartition("_")[2])]

    @cached_property
    def _item_schemas(self) -> list[ResolvedSchema]:
        """The schemas of an item in the responses, including those to a GET of the same paths, and in the requests."""
        schemas = []
        for operation in self.operations:
            definition = operation.document.resolve_reference(operation.path_item.get("get"))
            get_operation = OpenApiOperation(operation.document, "GET", operation.path, definition, operation.path_item)
            schemas += [operation.response_schema, get_operation.response_schema]
            if operation.request_body:
                schemas.append(operation.request_body.schema)
        return [self._find_item(schema)[1] for schema in schemas]

    def _find_item(self, schema: ResolvedSchema) -> tuple[FieldPath, ResolvedSchema]:
        """Unwrap the envelopes and the list around an item, as in `{data: {ticket: {...}}}`."""
        path: FieldPath = ()
        envelope_names = [*self._entity_names, *_ENVELOPE_FIELDS]
        while len(path) < 2 and not find_matching_name(schema.properties, ID_FIELDS):
            containers = schema.properties.keys() - _get_scalar_fields(schema)
            name = find_matching_name(sorted(containers), envelope_names)
            if name is None:
                break
            path += (name,)
            schema = schema.properties[name]
        return path, schema.item_schema if schema.json_type == "array" else schema

    def _find_operation(self, *preferred_methods: str, is_item: bool) -> OpenApiOperation | None:
        for method in preferred_methods:
            for operation in self.operations:
                if operation.method == method and is_item_operation(operation) == is_item:
                    return operation
        return None


def group_by_collection(operations: list[OpenApiOperation]) -> dict[str, WritableCollection]:
    """Return the collections by normalized path. Top-level ones come first, so that they get the shortest names."""
    operations_by_path = defaultdict[str, list[OpenApiOperation]](list)
    variables_by_path: dict[str, str] = {}
    for operation in sorted(operations, key=lambda operation: get_collection_path(operation).count("/")):
        operations_by_path[normalize_path_template(get_collection_path(operation))].append(operation)
        for variable, collection_path in get_variable_collections(operation).items():
            variables_by_path.setdefault(collection_path, variable)

    collections: dict[str, WritableCollection] = {}
    used_names: set[str] = set()
    for path, collection_operations in operations_by_path.items():
        name = _generate_unique_name(collection_operations[0], used_names)
        used_names.add(name)
        collections[path] = WritableCollection(name, collection_operations, variables_by_path.get(path))
    return collections


def get_variable_collections(operation: OpenApiOperation) -> dict[str, str]:
    """Return the normalized path that precedes each path variable: `/teams` for `{id}` in `/teams/{id}/members`."""
    return {
        match[1]: normalize_path_template(operation.path[: match.start()])
        for match in PATH_VARIABLE_PATTERN.finditer(operation.path)
    }


def get_foreign_key_name(variable: str, collection_path: str) -> str:
    """Return the field of a record that refers to its parent. A bare `{id}` would be the record's own ID."""
    if variable.lower() not in ID_FIELDS:
        return variable
    return f"{get_singulars(derive_stream_name(collection_path))[0]}_{variable.lower()}"


def is_name_variable(variable: str) -> bool:
    """Return whether a path variable takes a name, which is the same in the warehouse and in the API."""
    return variable.lower().endswith("name")


def is_item_operation(operation: OpenApiOperation) -> bool:
    """Return whether the path identifies one item of a collection, as `/users/{id}` and `/users/{id}.json` do."""
    return operation.path.rstrip("/").removesuffix(".json").endswith("}")


def get_collection_path(operation: OpenApiOperation) -> str:
    """Return the path of the operation without the key of an item, and without a `.json` suffix."""
    if is_item_operation(operation):
        return operation.path.rstrip("/").rpartition("/")[0]
    return operation.path.removesuffix(".json")


def _get_scalar_fields(schema: ResolvedSchema) -> list[str]:
    """Return the properties that are neither objects nor lists of objects."""
    return [
        name
        for name, field in schema.properties.items()
        if "object" not in (field.json_type, field.item_schema.json_type)
    ]


def _generate_unique_name(operation: OpenApiOperation, used_names: Collection[str]) -> str:
    collection_path = get_collection_path(operation)
    short_name = derive_stream_name(collection_path)
    full_name = to_snake_case(PATH_VARIABLE_PATTERN.sub("", collection_path))
    for name in (short_name, full_name):
        if name and name not in used_names:
            return name
    return f"{short_name}_{len(used_names)}"
