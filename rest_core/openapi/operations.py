"""The operations of a document, with one interface for Swagger 2.0 and OpenAPI 3."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, NamedTuple

from rest_core.openapi.document import OpenApiDocument, OpenApiNode, coerce_list, coerce_mapping, coerce_string
from rest_core.openapi.schema import ResolvedSchema

PATH_VARIABLE_PATTERN = re.compile(r"\{([^{}/]+)\}")

_HTTP_METHODS = ("get", "post", "put", "patch", "delete")
_MAX_SUMMARY_LENGTH = 160

type _SwaggerMediaTypeKey = Literal["consumes", "produces"]


class OpenApiContent(NamedTuple):
    """The media type and the schema of a request body or a response body."""

    media_type: str
    schema: ResolvedSchema


@dataclass(frozen=True)
class OpenApiParameter:
    """A parameter of an operation. `location` is its `in` field, such as `query`, `header` or `path`."""

    name: str
    location: str
    is_required: bool
    schema: ResolvedSchema
    description: str
    style: str = ""
    is_deprecated: bool = False

    @property
    def default_value(self) -> Any:
        """The scalar `default`, `const` or single `enum` value of the schema, or None."""
        candidates = [self.schema.get_keyword("default"), self.schema.get_keyword("const")]
        choices = coerce_list(self.schema.get_keyword("enum"))
        if len(choices) == 1:
            candidates.append(choices[0])
        for candidate in candidates:
            if isinstance(candidate, (str, int, Decimal)) and candidate != "":
                return candidate
        return None

    @property
    def expanded_parameters(self) -> list[OpenApiParameter]:
        """One parameter per property of a `deepObject` parameter, such as `page[number]`, or else only this one."""
        if self.style != "deepObject" or not self.schema.properties:
            return [self]
        return [
            OpenApiParameter(
                name=f"{self.name}[{property_name}]",
                location=self.location,
                is_required=False,
                schema=schema,
                description=coerce_string(schema.get_keyword("description")),
            )
            for property_name, schema in self.schema.properties.items()
        ]


@dataclass(frozen=True, eq=False)
class OpenApiOperation:
    """One HTTP method on one path.

    Attributes:
        document: The document that declares the operation.
        method: The HTTP method, in upper case.
        path: The path template, such as `/users/{id}`.
        definition: The Operation Object.
        path_item: The Path Item Object, whose parameters and servers apply to all operations of the path.
    """

    document: OpenApiDocument
    method: str
    path: str
    definition: OpenApiNode
    path_item: OpenApiNode

    @property
    def summary(self) -> str:
        """The operation's summary, for use in a comment."""
        return coerce_string(self.definition.get("summary"))[:_MAX_SUMMARY_LENGTH]

    @property
    def description(self) -> str:
        """The operation's description."""
        return coerce_string(self.definition.get("description"))

    @property
    def operation_id(self) -> str:
        """The operation's ID, or an empty string."""
        return coerce_string(self.definition.get("operationId"))

    @property
    def identifiers(self) -> list[str]:
        """The names that `--endpoint` matches: the path, the operation ID and the tags."""
        tags = map(coerce_string, coerce_list(self.definition.get("tags")))
        return [self.path, self.operation_id, *tags]

    @property
    def servers(self) -> list[Any]:
        """The Server Objects of the operation, or else of its path, or else of the document."""
        for node in (self.definition, self.path_item, self.document.root):
            if node.get("servers"):
                return coerce_list(node["servers"])
        return []

    @cached_property
    def parameters(self) -> list[OpenApiParameter]:
        """The parameters of the path, overridden by those of the operation with the same name and location."""
        definitions = coerce_list(self.path_item.get("parameters")) + coerce_list(self.definition.get("parameters"))
        parameters = map(self._parse_parameter, definitions)
        parameters_by_key = {(parameter.name, parameter.location): parameter for parameter in parameters}
        return [parameter for parameter in parameters_by_key.values() if parameter.name]

    @cached_property
    def request_body(self) -> OpenApiContent | None:
        """The request body, or None if the operation has none."""
        if "requestBody" not in self.definition:
            return self._build_swagger_request_body()
        definition = self.document.resolve_reference(self.definition["requestBody"])
        return self._select_content(definition, "consumes")

    @cached_property
    def response_schema(self) -> ResolvedSchema:
        """The schema of a successful JSON response, or an empty schema if the response is not JSON."""
        media_type, schema = self._select_content(self._success_response, "produces")
        if "json" in media_type or "*" in media_type:
            return schema
        return ResolvedSchema(self.document)

    @property
    def response_media_type(self) -> str:
        """The preferred media type of a successful response."""
        return self._select_content(self._success_response, "produces").media_type

    @property
    def response_header_names(self) -> list[str]:
        """The names of the declared headers of a successful response."""
        return list(coerce_mapping(self._success_response.get("headers")))

    @cached_property
    def _success_response(self) -> OpenApiNode:
        responses = coerce_mapping(self.definition.get("responses"))
        success_statuses = [status for status in responses if status.startswith("2")]
        status = min(success_statuses, default="default")
        return self.document.resolve_reference(responses.get(status))

    def _parse_parameter(self, definition: Any) -> OpenApiParameter:
        node = self.document.resolve_reference(definition)
        return OpenApiParameter(
            name=coerce_string(node.get("name")),
            location=coerce_string(node.get("in")),
            is_required=node.get("required") is True,
            schema=ResolvedSchema(self.document, node.get("schema", node)),  # Swagger 2.0 inlines the schema.
            description=coerce_string(node.get("description")),
            style=coerce_string(node.get("style")),
            is_deprecated=node.get("deprecated") is True,
        )

    def _build_swagger_request_body(self) -> OpenApiContent | None:
        """Build the request body from Swagger 2.0's `body` parameter or `formData` parameters."""
        media_type = self._select_content({}, "consumes").media_type
        for parameter in self.parameters:
            if parameter.location == "body":
                return OpenApiContent(media_type, parameter.schema)

        field_names = [parameter.name for parameter in self.parameters if parameter.location == "formData"]
        if not field_names:
            return None
        if "form" not in media_type:
            media_type = "x-www-form-urlencoded"
        form_schema: OpenApiNode = {"properties": {name: {} for name in field_names}}
        return OpenApiContent(media_type, ResolvedSchema(self.document, form_schema))

    def _select_content(self, node: OpenApiNode, swagger_key: _SwaggerMediaTypeKey) -> OpenApiContent:
        """Select the preferred media type of a request body or response `node`, with its schema."""
        content = coerce_mapping(node.get("content"))
        if not content:  # Swagger 2.0 has one schema for all media types.
            content = dict.fromkeys(self._get_swagger_media_types(swagger_key), node)
        media_type = min(content, key=_rank_media_type)
        schema = coerce_mapping(content[media_type]).get("schema")
        return OpenApiContent(media_type.lower(), ResolvedSchema(self.document, schema))

    def _get_swagger_media_types(self, key: _SwaggerMediaTypeKey) -> list[str]:
        media_types = coerce_list(self.definition.get(key) or self.document.root.get(key))
        if not media_types:
            return ["application/json"]
        return [coerce_string(media_type) for media_type in media_types]


def get_operations(document: OpenApiDocument) -> list[OpenApiOperation]:
    """Return all GET, POST, PUT, PATCH and DELETE operations of `document`."""
    operations = []
    for path, raw_path_item in coerce_mapping(document.root.get("paths")).items():
        path_item = document.resolve_reference(raw_path_item)
        if not path.startswith("/"):
            continue
        for method in _HTTP_METHODS:
            if method in path_item:
                definition = document.resolve_reference(path_item[method])
                operations.append(OpenApiOperation(document, method.upper(), path, definition, path_item))
    return operations


def normalize_path_template(path: str) -> str:
    """Remove the variable names and any trailing slash from `path`, so that equivalent paths are equal."""
    return PATH_VARIABLE_PATTERN.sub("{}", path).rstrip("/")


def expand_path_template(path: str, format_literal: Callable[[str], str], format_variable: Callable[[str], str]) -> str:
    """Replace each `{name}` in `path` with `format_variable(name)`, and other text with `format_literal(text)`."""
    parts = PATH_VARIABLE_PATTERN.split(path)  # Literals and variable names alternate.
    parts[0::2] = map(format_literal, parts[0::2])
    parts[1::2] = map(format_variable, parts[1::2])
    return "".join(parts)


def _rank_media_type(media_type: str) -> int:
    """Return a sort key that prefers `application/json`, then other JSON types, then forms."""
    if media_type == "application/json":
        return 0
    if "json" in media_type:
        return 1
    if "form" in media_type:
        return 2
    return 3
