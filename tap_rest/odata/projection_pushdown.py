"""Narrows `$select` to the fields that the catalog selects or that other settings need."""

from collections.abc import Mapping

from rest_core.helpers.field_names import get_root_field
from rest_core.odata.model import StructuredType
from rest_core.templates.template import find_variable_references
from tap_rest.catalog import CatalogOverrides
from tap_rest.config.dependencies import get_sql_dependencies
from tap_rest.config.stream import StreamConfig
from tap_rest.odata.projection import Projection
from tap_rest.odata.resource_path import ResourcePath

# Many servers reject a query string longer than 2,048 characters.
_MAX_SELECT_LENGTH = 1200


def push_down_selection(
    projection: Projection,
    stream: StreamConfig,
    resource_path: ResourcePath,
    catalog_overrides: CatalogOverrides | None,
    streams: Mapping[str, StreamConfig],
) -> Projection:
    """Return `projection` without the fields that are deselected and unused.

    If that might be unsafe, `projection` is returned unchanged, and the tap drops the deselected fields itself.

    Args:
        projection: The projection that the stream's settings specify.
        stream: The stream's settings.
        resource_path: The resource that the stream reads.
        catalog_overrides: The stream's selection in the catalog, if any.
        streams: All streams by name. Other streams may use fields of this one.
    """
    if not catalog_overrides or "$select" in resource_path.resource.unsupported_operations:
        return projection
    if not stream.odata or stream.odata.delta:  # A delta link would retain this run's `$select` in all later runs.
        return projection
    if catalog_overrides.is_selected and not catalog_overrides.deselected_breadcrumbs:
        return projection
    referenced_fields = _find_referenced_fields(stream, streams)
    if referenced_fields is None:
        return projection

    entity_type = projection.structured_type
    required_fields = referenced_fields | _get_selected_fields(catalog_overrides)
    default_fields = [name for name, declared in entity_type.properties.items() if declared.is_returned_by_default]
    current_fields = projection.select_paths or default_fields
    has_only_simple_paths = set(current_fields) <= entity_type.properties.keys()
    if not has_only_simple_paths or _has_unselectable_field(required_fields, entity_type):
        return projection

    narrowed_fields = [name for name in current_fields if name in required_fields]
    is_narrower = 0 < len(narrowed_fields) < len(current_fields)
    if not is_narrower or len(",".join(narrowed_fields)) > _MAX_SELECT_LENGTH:
        return projection
    return Projection(entity_type, narrowed_fields, projection.expansions)


def _get_selected_fields(catalog_overrides: CatalogOverrides) -> set[str]:
    if not catalog_overrides.is_selected:
        return set()
    deselected_breadcrumbs = catalog_overrides.deselected_breadcrumbs
    return {name for name in catalog_overrides.field_names if ("properties", name) not in deselected_breadcrumbs}


def _has_unselectable_field(field_names: set[str], entity_type: StructuredType) -> bool:
    """Return whether any field is dynamic or belongs to a derived type. Some services reject these in `$select`."""
    for name in field_names - entity_type.properties.keys():
        is_added_by_tap = name.startswith("_")
        if not is_added_by_tap and (entity_type.is_open or name in entity_type.all_properties):
            return True
    return False


def _find_referenced_fields(stream: StreamConfig, streams: Mapping[str, StreamConfig]) -> set[str] | None:
    """Return the fields that the stream's settings and other streams use, or None if they might use any field."""
    children = [other for other in streams.values() if other.parent == stream.name]
    is_sql_source = any(
        stream.name in get_sql_dependencies(other, streams) for other in streams.values() if other.for_each
    )
    shares_response = any(child.uses_parent_response and (child.records or child.explode) for child in children)
    has_computed_columns = any(column.from_ for column in stream.columns.values())
    has_batched_child = any(child.parent_batch_size for child in children)
    may_use_any_field = is_sql_source or shares_response or has_batched_child or has_computed_columns
    if may_use_any_field or stream.explode or stream.recursive:
        return None

    references = find_variable_references(stream.dump_user_config(), "record", "last")
    for child in children:
        references += find_variable_references(child.dump_user_config(), "parent")
    references_entire_record = any(not reference.path for reference in references)
    if references_entire_record:
        return None

    template_fields = {str(reference.path[0]) for reference in references}
    key_fields = {get_root_field(key) for key in (*stream.primary_keys, stream.replication_key) if key}
    return template_fields | key_fields
