"""An OpenAPI document, and the resolution of its references.

Published documents are often slightly invalid, so a node of an unexpected type is treated as empty.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from urllib.parse import urljoin

from rest_core.errors import ConfigError, RestError
from rest_core.helpers.json import loads, split_json_pointer
lazy from rest_core.helpers.yaml import YamlSyntaxError, load_yaml

type OpenApiNode = dict[str, Any]

_MAX_FILE_COUNT = 50_000
_MAX_REFERENCE_DEPTH = 50
_MAX_TITLE_LENGTH = 100
_MAX_REPORTED_REFERENCES = 5


def coerce_mapping(value: Any) -> OpenApiNode:
    """Return a copy of a mapping with string keys, or an empty mapping for any other value."""
    if not isinstance(value, dict):
        return {}
    return {str(key): item for key, item in value.items()}


def coerce_list(value: Any) -> list[Any]:
    """Return a list unchanged, or an empty list for any other value."""
    return value if isinstance(value, list) else []


def coerce_string(value: Any) -> str:
    """Return a string or a number as a string, or an empty string for any other value."""
    return str(value) if isinstance(value, (str, int, Decimal)) else ""


def is_openapi_document(content: Any) -> bool:
    """Return whether parsed `content` declares itself a Swagger or OpenAPI document, of any version."""
    root = coerce_mapping(content)
    return bool(coerce_string(root.get("openapi") or root.get("swagger"))) and ("paths" in root or "info" in root)


def validate_openapi_document(content: Any, source_name: str) -> None:
    """Raise `ConfigError` unless parsed `content` is a Swagger 2.0 or OpenAPI 3 document whose `paths` is a mapping."""
    root = coerce_mapping(content)
    version = coerce_string(root.get("openapi") or root.get("swagger") or root.get("swaggerVersion"))
    if not version:
        raise ConfigError(
            f"{source_name} is not an OpenAPI 3, Swagger 2.0 or OData metadata document, nor another source that "
            "--init supports: it has no top-level `openapi` or `swagger` version"
        )
    if not version.startswith(("2", "3")):
        raise ConfigError(f"{source_name}: unsupported version {version[:20]!r}. Use OpenAPI 3 or Swagger 2.0")
    if not isinstance(root.get("paths"), dict):
        raise ConfigError(f"{source_name}: `paths` must be a mapping from paths to their operations")


def parse_document(content: bytes, source_name: str) -> Any:
    """Parse `content` as JSON, or else as YAML.

    Raises:
        ConfigError: The content is invalid. The message starts with `source_name`.
    """
    try:
        return loads(content)
    except RecursionError as error:
        raise ConfigError(f"{source_name} is nested too deeply") from error
    except ValueError:
        return _parse_yaml(content, source_name)


class OpenApiDocument:
    """A parsed document, which loads the files that its references name on demand."""

    def __init__(self, content: Any, uri: str, fetch_file: Callable[[str], bytes | None]) -> None:
        """Wrap a parsed document.

        Args:
            content: The parsed document.
            uri: The document's URI, against which relative references are resolved.
            fetch_file: Returns the content of a referenced file by its URI, or None if that URI is not allowed.
        """
        self.root = coerce_mapping(content)
        self.uri = uri
        self.unresolved_references: set[str] = set()
        self._fetch_file = fetch_file
        self._files_by_uri: dict[str, Any] = {uri: content}

    @property
    def title(self) -> str:
        """The API's title, for use in a comment."""
        info = coerce_mapping(self.root.get("info"))
        return coerce_string(info.get("title"))[:_MAX_TITLE_LENGTH] or "an API"

    @property
    def warnings(self) -> list[str]:
        """Warnings about the references that could not be resolved so far."""
        file_names = ", ".join(sorted(self.unresolved_references)[:_MAX_REPORTED_REFERENCES])
        if not file_names:
            return []
        return [f"Unresolved references, whose definitions are missing from this config: {file_names}"]

    def resolve_reference(self, value: Any) -> OpenApiNode:
        """Follow the `$ref` chain of `value`. Fields next to a `$ref` override those of the referenced node."""
        node = coerce_mapping(value)
        for _ in range(_MAX_REFERENCE_DEPTH):
            reference = node.get("$ref")
            if not isinstance(reference, str):
                return node
            del node["$ref"]
            node = coerce_mapping(self._get_referenced_node(reference)) | node
        return {}

    def _get_referenced_node(self, reference: str) -> Any:
        file_name, _, pointer = reference.partition("#")
        node = self._load_file(file_name)
        for segment in split_json_pointer(pointer, percent_decode=True):
            node = _get_child(node, segment)
        if node is None and file_name not in self.unresolved_references:
            self.unresolved_references.add(reference)
        return node

    def _load_file(self, file_name: str) -> Any:
        """Return a referenced file's parsed content, or record the reference as unresolved and return None."""
        try:
            uri = urljoin(self.uri, file_name)
            if uri not in self._files_by_uri and len(self._files_by_uri) < _MAX_FILE_COUNT:
                self._cache_file(uri)
        except RestError, OSError, ValueError:
            uri = file_name
        content = self._files_by_uri.get(uri)
        if content is None:
            self.unresolved_references.add(file_name)
        return content

    def _cache_file(self, uri: str) -> None:
        self._files_by_uri[uri] = None  # A file that fails to load is not fetched again.
        raw_content = self._fetch_file(uri)
        if raw_content is not None:
            content = parse_document(raw_content, uri)
            _make_references_absolute(content, uri)
            self._files_by_uri[uri] = content


def _parse_yaml(content: bytes, source_name: str) -> Any:
    """Parse a YAML document. Published API descriptions often repeat a key, so duplicates are allowed."""
    try:
        return load_yaml(content, allow_duplicate_keys=True)
    except RecursionError as error:
        raise ConfigError(f"{source_name} is nested too deeply") from error
    except YamlSyntaxError as error:
        raise ConfigError(f"{source_name} is neither JSON nor YAML: {error}") from error


def _get_child(node: Any, segment: str) -> Any:
    """Apply one JSON pointer segment. Digits are a list index, or a key that YAML parsed as an integer, such as 200."""
    children = node if isinstance(node, dict) else dict(enumerate(coerce_list(node)))
    if segment not in children and re.fullmatch("[0-9]{1,9}", segment):
        return children.get(int(segment))
    return children.get(segment)


def _make_references_absolute(content: Any, base_uri: str) -> None:
    """Resolve each `$ref` in an external file against `base_uri`, so that a node is independent of its file."""
    pending_nodes = [content]
    visited_ids: set[int] = set()  # YAML aliases share nodes.
    while pending_nodes:
        node = pending_nodes.pop()
        if not isinstance(node, (dict, list)) or id(node) in visited_ids:
            continue
        visited_ids.add(id(node))
        if isinstance(node, list):
            pending_nodes.extend(node)
            continue
        if isinstance(node.get("$ref"), str):
            node["$ref"] = urljoin(base_uri, node["$ref"])
        pending_nodes.extend(node.values())
