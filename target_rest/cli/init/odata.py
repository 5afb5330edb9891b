"""The routes that `target-rest --init` generates for an OData service."""

from rest_core.errors import ConfigError
from rest_core.scaffold.odata import ODataStreams
from rest_core.scaffold.placeholders import build_field_expression, build_field_template
from rest_core.scaffold.yaml_writer import RawTemplate, format_inline_yaml
from target_rest.cli.init.stored_keys import SYNC_STORE_SETTING
from target_rest.records import DELETED_AT_FIELD
lazy from rest_core.odata.model import ServiceMetadata, ServiceResource

_IS_DELETED = build_field_template("record", DELETED_AT_FIELD)
_ROUTING_COMMENT = "  # Records use the route whose `name` matches their stream. `body` selects and renames fields."


def build_odata_routes(service: ServiceMetadata) -> ODataStreams:
    """Build the routes of each writable resource.

    Raises:
        ConfigError: No resource is writable.
    """
    lines = []
    settings = {}
    for resource in service.resources.values():
        if _has_assigned_keys(resource):
            lines += _build_stored_key_lines(resource, service)
            settings["sync_store"] = SYNC_STORE_SETTING
        else:
            lines += _build_resource_lines(resource)
    if not lines:
        raise ConfigError("The service has no writable entity set or singleton")
    return ODataStreams([_ROUTING_COMMENT, *lines], settings)


def _has_assigned_keys(resource: ServiceResource) -> bool:
    """Return whether the service computes a key of the entities that the target inserts and later addresses."""
    operations = _get_supported_operations(resource)
    return "insert" in operations and len(operations) > 1 and _has_computed_key(resource)


def _has_computed_key(resource: ServiceResource) -> bool:
    entity_type = resource.result_type.structured_type
    return entity_type is not None and any(
        field.is_computed and name in entity_type.key for name, field in entity_type.properties.items()
    )


def _build_stored_key_lines(resource: ServiceResource, service: ServiceMetadata) -> list[str]:
    """Build routes that store the key of an inserted entity, and address the entity by that key."""
    operations = _get_supported_operations(resource)
    key_paths = list(resource.entity_keys[0].values())
    entity_selector = "$.d" if service.version == 2 else "$"
    names_by_path = {path: "id" if len(key_paths) == 1 else path.replace("/", "_") for path in key_paths}
    store = {name: f"{entity_selector}.{path.replace('/', '.')}" for path, name in names_by_path.items()}
    key = {path: build_field_template("stored", name) for path, name in names_by_path.items()}
    is_stored = RawTemplate(f"{{{{ {build_field_expression('stored', next(iter(store)))} is not none }}}}")

    lines = []
    if "delete" in operations:
        route = {"name": resource.name, "when": _IS_DELETED, "odata": {"action": "delete", "key": key}}
        lines.append(f"  # - {format_inline_yaml(route)}")
    if "update" in operations:
        route = {"name": resource.name, "when": is_stored, "odata": {"action": "update", "key": key}}
        lines.append(f"  - {format_inline_yaml(route)}")
    route = {"name": resource.name, "odata": {"action": "insert"}, "store": store}
    return [*lines, f"  - {format_inline_yaml(route)}"]


def _build_resource_lines(resource: ServiceResource) -> list[str]:
    """Build the route of a resource, preceded by a commented-out delete route if the resource supports deletes."""
    operations = _get_supported_operations(resource)
    action = _select_action(operations)
    if action is None:
        return []

    name = format_inline_yaml(resource.name)
    lines = []
    if "delete" in operations:
        route = {"name": resource.name, "when": _IS_DELETED, "odata": {"action": "delete"}}
        lines.append(f"  # - {format_inline_yaml(route)}")
    action_line = f"    odata: {{action: {action}}}"
    entity_keys = _format_entity_keys(resource)
    if entity_keys and resource.result_type.is_collection and action != "insert":
        action_line += f"  # key: {entity_keys}"
        if _has_computed_key(resource):
            action_line += ". To do: the service assigns this key, so records must have the service's value."
    return [*lines, f"  - name: {name}", action_line]


def _get_supported_operations(resource: ServiceResource) -> set[str]:
    entity_type = resource.result_type.structured_type
    if resource.resource_type == "function" or not entity_type:
        return set()
    if not resource.result_type.is_collection:
        operations = {"update"}
    elif entity_type.key:
        operations = {"insert", "update", "delete"}
    else:
        operations = {"insert"}
    return operations - resource.unsupported_operations


def _select_action(operations: set[str]) -> str | None:
    if {"insert", "update"} <= operations:
        return "upsert"
    if "insert" in operations:
        return "insert"
    if "update" in operations:
        return "update"
    return None


def _format_entity_keys(resource: ServiceResource) -> str:
    """Format the primary key and the alternate keys, as in `ID or Country, Code`."""
    formatted_keys = [", ".join(map(format_inline_yaml, key)) for key in resource.entity_keys]
    return " or ".join(formatted_keys)
