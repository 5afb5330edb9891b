"""Generates the `streams` setting for an OData service."""

from collections.abc import Iterator

from rest_core.helpers.edm import TIMESTAMP_TYPES
from rest_core.odata.model import ResourceType, ServiceMetadata, ServiceResource, StructuredType
from rest_core.scaffold.odata import ODataStreams
from rest_core.scaffold.side_effects import is_action_name
from rest_core.scaffold.yaml_writer import format_inline_yaml
from tap_rest.cli.init.suggestions import SYNC_STORE_SUGGESTION, suggest_child_tables

_MODIFICATION_TIME_SUBSTRINGS = ("modif", "change", "updat", "edited")
_MAX_SUGGESTED_EXPANSIONS = 5


def build_odata_streams(service: ServiceMetadata) -> ODataStreams:
    """Return the lines of commented YAML under `streams`, with one stream per resource of the service."""
    lines: list[str] = []
    used_names = set(service.resources)
    for resource in service.resources.values():
        if resource.requires_arguments:
            lines += _format_function(resource)
        elif resource.resource_type is ResourceType.FUNCTION and is_action_name(resource.name):
            lines.append(f"  # Omitted because it may have side effects: {format_inline_yaml(resource.name)}")
        else:
            lines += _format_stream(resource)
            lines += _format_child_tables(resource, used_names)
    has_keys = any(map(_is_keyed_collection, service.resources.values()))
    return ODataStreams(lines, {"sync_store": SYNC_STORE_SUGGESTION} if has_keys else {})


def _is_keyed_collection(resource: ServiceResource) -> bool:
    entity_type = resource.result_type.structured_type
    return resource.resource_type is ResourceType.ENTITY_SET and bool(entity_type and entity_type.key)


def _format_child_tables(resource: ServiceResource, used_names: set[str]) -> list[str]:
    """Suggest a child table for each list of complex values, and for each list that the suggested `expand` adds."""
    entity_type = resource.result_type.structured_type
    if entity_type is None or not _is_keyed_collection(resource):
        return []
    expanded_names = _get_suggested_expansions(entity_type)
    list_fields = [
        name
        for name, field in entity_type.properties.items()
        if field.is_collection and field.structured_type and (not field.is_navigation or name in expanded_names)
    ]
    lines = []
    for suggestion in suggest_child_tables(resource.name, list_fields, used_names):
        comment = "  # requires `expand`" if suggestion.value["explode"] in expanded_names else ""
        lines.append(f"  # - {format_inline_yaml(suggestion.value)}{comment}")
    return lines


def _get_suggested_expansions(entity_type: StructuredType) -> list[str]:
    return [field.name for field in entity_type.properties.values() if field.is_navigation][:_MAX_SUGGESTED_EXPANSIONS]


def _format_stream(resource: ServiceResource) -> Iterator[str]:
    entity_type = resource.result_type.structured_type
    comment = str(resource.resource_type)
    if entity_type and entity_type.key:
        key_names = ", ".join(map(format_inline_yaml, entity_type.key))
        comment += f", key: {key_names}"
    yield f"  - name: {format_inline_yaml(resource.name)}  # {comment}"

    if not entity_type or not resource.result_type.is_collection:
        return

    # The replication key is commented out, because a name does not prove that every change updates the field.
    replication_key = _guess_replication_key(entity_type)
    if replication_key:
        yield f"    # replication_key: {format_inline_yaml(replication_key)}"

    if _is_keyed_collection(resource):
        yield "    # detect_deletes: true"
    if expanded_names := _get_suggested_expansions(entity_type):
        yield f"    # odata: {{expand: {format_inline_yaml(expanded_names)}}}"


def _guess_replication_key(entity_type: StructuredType) -> str | None:
    for field in entity_type.properties.values():
        is_timestamp = field.type_name in TIMESTAMP_TYPES and not field.is_collection
        if is_timestamp and any(substring in field.name.lower() for substring in _MODIFICATION_TIME_SUBSTRINGS):
            return field.name
    return None


def _format_function(resource: ServiceResource) -> Iterator[str]:
    """Yield a commented-out stream, because the user must supply the function's arguments."""
    parameters, _ = resource.signatures[0]
    placeholders = ", ".join(
        f"{format_inline_yaml(name)}: <{format_inline_yaml(parameter.type_name)}>"
        for name, parameter in parameters.items()
    )
    yield f"  # - name: {format_inline_yaml(resource.name)}  # function"
    yield f"  #   odata: {{arguments: {{{placeholders}}}}}"
