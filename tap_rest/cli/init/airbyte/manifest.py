"""Recognizes and parses an Airbyte manifest, and resolves its references."""

import re
from typing import Any

from rest_core.errors import ConfigError, RestError
from rest_core.openapi.document import parse_document

type Manifest = dict[str, Any]

_MARKER_PATTERN = re.compile(rb"DeclarativeSource|DeclarativeStream|SimpleRetriever|HttpRequester|CheckStream")
_REFERENCE_KEY = "$ref"
_REFERENCE_PREFIX = "#/"
# The values of these top-level keys matter only where a reference points to them, or not at all.
_UNUSED_KEYS = frozenset({"definitions", "schemas", "metadata", "check"})


def parse_manifest(content: bytes, name: str, *, is_local: bool) -> Manifest | None:
    """Return the manifest in `content` with its references resolved, or None if `content` is another document.

    Args:
        content: A YAML or JSON document.
        name: The document's location, for error messages.
        is_local: Whether `content` is a file. A response that cannot be parsed may be the data of an endpoint.

    Raises:
        ConfigError: If the manifest is not valid YAML, or has a broken reference.
    """
    if not _MARKER_PATTERN.search(content):
        return None
    try:
        document = parse_document(content, name)
    except RestError as error:
        if is_local:
            raise ConfigError(str(error)) from error
        return None
    if not isinstance(document, dict):
        return None
    if document.get("type") != "DeclarativeSource" and not {"streams", "check"} <= document.keys():
        return None

    resolver = _ReferenceResolver(document, name)
    try:
        return {key: resolver.resolve_node(value, key) for key, value in document.items() if key not in _UNUSED_KEYS}
    except RecursionError as error:
        raise ConfigError(f"{name} is nested too deeply") from error


class _ReferenceResolver:
    """Replaces `$ref` keys and `#/…` strings. A target is resolved once and shared, so the result stays small."""

    def __init__(self, document: Manifest, name: str) -> None:
        self._document = document
        self._name = name
        self._resolved_targets: dict[str, Any] = {}
        self._pending_references: set[str] = set()

    def resolve_node(self, node: Any, location: str) -> Any:
        """Return `node` with every reference resolved. The siblings of `$ref` override the target's keys."""
        if isinstance(node, str) and node.startswith(_REFERENCE_PREFIX):
            return self._resolve_reference(node, location)
        if isinstance(node, list):
            return [self.resolve_node(item, f"{location}[{index}]") for index, item in enumerate(node)]
        if not isinstance(node, dict):
            return node

        fields = {key: self.resolve_node(value, f"{location}.{key}") for key, value in node.items()}
        if _REFERENCE_KEY not in fields:
            return fields
        target = fields.pop(_REFERENCE_KEY)
        return target | fields if isinstance(target, dict) else target

    def _resolve_reference(self, reference: str, location: str) -> Any:
        if reference in self._pending_references:
            raise ConfigError(f"{self._name}: {location}: circular reference: `{reference}`")
        if reference not in self._resolved_targets:
            self._pending_references.add(reference)
            target = self._find_target(reference, location)
            target_location = reference.removeprefix(_REFERENCE_PREFIX).replace("/", ".")
            self._resolved_targets[reference] = self.resolve_node(target, target_location)
            self._pending_references.remove(reference)
        return self._resolved_targets[reference]

    def _find_target(self, reference: str, location: str) -> Any:
        node: Any = self._document
        path = reference.removeprefix(_REFERENCE_PREFIX)
        while path:
            if isinstance(node, dict) and path in node:  # A key can contain slashes.
                return node[path]
            key, _, path = path.partition("/")
            try:
                node = node[int(key)] if isinstance(node, list) else node[key]
            except LookupError, TypeError, ValueError:
                raise ConfigError(f"{self._name}: {location}: undefined reference `{reference}`") from None
        return node
