"""Turns the GET operations of an OpenAPI document into candidate streams."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any

from rest_core.errors import RestError
from rest_core.openapi.operations import PATH_VARIABLE_PATTERN, OpenApiOperation, normalize_path_template
from rest_core.openapi.schema import ResolvedSchema
from rest_core.scaffold.identifiers import find_fallback_key, find_matching_name, find_named_field
from rest_core.scaffold.openapi import derive_stream_name
from rest_core.scaffold.placeholders import to_snake_case
from tap_rest.cli.init.conventions import OFFSET_PARAMS, PAGE_PARAMS, SIZE_PARAMS, guess_primary_key, is_selectable_path
from tap_rest.extract.detection import MatchType, RecordsPathDetector, iter_object_list_paths

_DATA_MEDIA_TYPE_SUBSTRINGS = ("json", "csv", "xml", "*")
_LIST_WORD_PATTERN = re.compile("(^|_)(list|search|query|all|index|data|feed|export|history|people|children)(_|$)")


@dataclass(eq=False)
class CandidateStream:
    """A GET operation that can become a stream.

    Attributes:
        operation: The operation.
        name: The unique stream name.
        parent: The stream whose records supply this stream's path variables.
        parent_fields: The field of the parent record for each path variable, by the variable's index in the path.
        parent_params: The field of the parent record for each required query parameter that it supplies.
        item_variable: The variable that follows this stream's path in another path, as in `/teams/{slug}`.
        inherited_columns: The columns that this stream copies from its parent record for its own children to use, as
            a mapping from column name to parent field.
    """

    operation: OpenApiOperation
    name: str = ""
    parent: CandidateStream | None = None
    parent_fields: dict[int, str] = field(default_factory=dict)
    parent_params: dict[str, str] = field(default_factory=dict)
    item_variable: str | None = None
    inherited_columns: dict[str, str] = field(default_factory=dict)

    @cached_property
    def base_name(self) -> str:
        """The name that is derived from the path. `name` is longer if this one is not unique."""
        return derive_stream_name(self.operation.path)

    @cached_property
    def path_variables(self) -> list[str]:
        """The names of the variables in the path, in order."""
        return PATH_VARIABLE_PATTERN.findall(self.operation.path)

    @cached_property
    def records_path(self) -> tuple[str, ...]:
        """The path of the records, detected in an example response with the same rules as in a sync."""
        example = self.operation.response_schema.build_example()
        try:
            path, match_type = RecordsPathDetector(self.base_name, is_paginated=True).detect_path(example)
        except RestError:
            path = self._guess_records_path(example)
        else:
            if match_type is MatchType.GUESS and not guess_primary_key(example, self.base_name):
                path = self._guess_records_path(example) or path
        if not is_selectable_path(path):
            return ()
        return path

    @cached_property
    def record_schema(self) -> ResolvedSchema:
        """The schema of one record."""
        schema = self._schema_at_records_path
        if schema.json_type == "array":
            return schema.item_schema
        return schema

    @cached_property
    def is_list(self) -> bool:
        """Whether the operation returns a list of records, or has no response schema and is named like a list."""
        schema = self._schema_at_records_path
        is_array = schema.json_type == "array"
        ends_with_variable = self.operation.path.rstrip("/").endswith("}")
        if ends_with_variable:  # This is usually one object, and an array nested in it is only one of its fields.
            return is_array and not self.records_path
        return is_array or (self.has_unknown_response and self._is_named_like_list())

    @property
    def has_unknown_response(self) -> bool:
        """Whether the response is data without a schema."""
        schema = self._schema_at_records_path
        media_type = self.operation.response_media_type
        has_data_media_type = any(substring in media_type for substring in _DATA_MEDIA_TYPE_SUBSTRINGS)
        return has_data_media_type and not schema.properties and schema.json_type is None

    @cached_property
    def primary_key(self) -> str | None:
        """The scalar field that is named like a primary key, or that identifies a record in the path of an item."""
        key = guess_primary_key(self._scalar_fields, self.base_name)
        if key or not self.item_variable:
            return key
        return find_named_field(self._scalar_fields, self.item_variable)

    @property
    def key_columns(self) -> list[str]:
        """The primary key columns during a sync, which child streams receive as `_parent_` columns."""
        if not self.primary_key:
            return []
        columns = [self.primary_key]
        if self.parent:
            columns += [f"_parent_{column}" for column in self.parent.key_columns]
        return columns

    def iter_self_and_ancestors(self) -> Iterator[CandidateStream]:
        """Yield this stream, its parent, its grandparent and so on."""
        yield self
        if self.parent:
            yield from self.parent.iter_self_and_ancestors()

    def find_id_field(self, parameter_name: str) -> str | None:
        """Return the record field that most likely contains the value of a child's parameter."""
        if not self.record_schema.properties:
            match self.record_schema.json_type:
                case None | "object":
                    return "id"
                case "array":
                    return None
                case _:
                    return "value"  # The tap puts a scalar record in this column.
        names = [
            name
            for name, schema in self.record_schema.properties.items()
            if schema.json_type not in ("object", "array")
        ]
        return find_named_field(names, parameter_name) or self.primary_key or find_fallback_key(names)

    def adopt_child(self, child: CandidateStream) -> None:
        """Become the parent of `child`, and pass on the values of the path variables that both have."""
        child.parent = self
        for index, parent_field in self.parent_fields.items():
            child.parent_fields[index] = self._expose_parent_field(parent_field, self.path_variables[index])

    @cached_property
    def _scalar_fields(self) -> list[str]:
        properties = self.record_schema.properties
        return [name for name, schema in properties.items() if schema.json_type in ("string", "integer", "number")]

    def _is_named_like_list(self) -> bool:
        operation = self.operation
        texts = [self.base_name, to_snake_case(operation.operation_id), to_snake_case(operation.summary)]
        param_names = [parameter.name for parameter in operation.parameters]
        return (
            self.base_name.endswith("s")
            or "csv" in operation.response_media_type
            or any(map(_LIST_WORD_PATTERN.search, texts))
            or find_matching_name(param_names, [*PAGE_PARAMS, *OFFSET_PARAMS, *SIZE_PARAMS]) is not None
        )

    @cached_property
    def _schema_at_records_path(self) -> ResolvedSchema:
        schema = self.operation.response_schema
        for key in self.records_path:
            schema = schema.properties[key]
        return schema

    def _guess_records_path(self, example: Any) -> tuple[str, ...]:
        """Choose among several lists: the first with a conventional name, or else the first."""
        if "id" in example:  # The response is itself a record.
            return ()
        list_paths = list(iter_object_list_paths(example))
        for path in list_paths:
            if find_matching_name(path, [self.base_name, "data", "items"]) is not None:
                return path
        return list_paths[0] if list_paths else ()

    def _expose_parent_field(self, parent_field: str, path_variable: str) -> str:
        """Return the column of this stream that contains a field of its parent record, adding it if necessary."""
        if self.parent and parent_field in self.parent.key_columns:
            return f"_parent_{parent_field}"
        column_name = f"_{to_snake_case(path_variable)}"
        self.inherited_columns[column_name] = parent_field
        return column_name


def find_candidate_streams(operations: list[OpenApiOperation]) -> list[CandidateStream]:
    """Return a uniquely named candidate for each GET operation, in order of the number of path variables."""
    item_variables: dict[str, str] = {}
    for operation in operations:
        for match in PATH_VARIABLE_PATTERN.finditer(operation.path):
            item_variables.setdefault(normalize_path_template(operation.path[: match.start()]), match[1])

    candidates = [
        CandidateStream(operation, item_variable=item_variables.get(normalize_path_template(operation.path)))
        for operation in operations
        if operation.method == "GET"
    ]
    candidates.sort(key=lambda candidate: len(candidate.path_variables))
    _assign_unique_names(candidates)
    return candidates


def _assign_unique_names(candidates: list[CandidateStream]) -> None:
    """Give each candidate the shortest unused name. Lists are named first."""
    used_names: set[str] = set()
    for candidate in sorted(candidates, key=lambda candidate: candidate.is_list, reverse=True):
        candidate.name = next(name for name in _iter_possible_names(candidate) if name not in used_names)
        used_names.add(candidate.name)


def _iter_possible_names(candidate: CandidateStream) -> Iterator[str]:
    """Yield the base name, then names with more and more path segments, then numbered names without end."""
    yield candidate.base_name

    segments = PATH_VARIABLE_PATTERN.sub("", candidate.operation.path).split("/")
    words = [word for word in map(to_snake_case, segments) if word]
    for word_count in range(2, len(words) + 1):
        yield "_".join(words[-word_count:])

    for number in count(2):
        yield f"{candidate.base_name}_{number}"
