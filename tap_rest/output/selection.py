"""Removes the properties that the catalog deselects from records and schemas."""

import logging
from collections.abc import Collection
from decimal import Decimal
from typing import Any

from rest_core.helpers.json import Record, dumps
from rest_core.selectors.removal import RemovalTree, build_removal_tree, prune_records, prune_schema
from tap_rest.catalog import get_field_path
from tap_rest.schema.serialization import JsonSchema

logger = logging.getLogger("tap-rest")

_COLUMN_TYPES_BY_CLASS = {bool: "boolean", int: "number", Decimal: "number", dict: "object", list: "array"}


class PropertySelection:
    """The property selection of one stream.

    If the catalog deselects any property, fields that are not in the catalog are removed too, because they may be just
    as sensitive.

    Args:
        stream_name: The stream's name, for log messages.
        deselected_breadcrumbs: The breadcrumbs of the deselected properties.
        catalog_fields: All top-level fields in the catalog.
        required_fields: The primary and replication keys, which cannot be deselected.

    Attributes:
        is_active: Whether any property is deselected.
        pruned_fields: The top-level fields in which a nested field is deselected.
    """

    def __init__(
        self,
        stream_name: str,
        deselected_breadcrumbs: Collection[tuple[str, ...]],
        catalog_fields: Collection[str],
        required_fields: Collection[str],
    ) -> None:
        self._stream_name = stream_name
        self._exclusions = build_removal_tree(
            get_field_path(breadcrumb)
            for breadcrumb in deselected_breadcrumbs
            if len(breadcrumb) > 2 or breadcrumb[-1] not in required_fields  # A longer breadcrumb is a nested field.
        )
        self.is_active = bool(self._exclusions)
        self._excluded_fields = {name for name, subtree in self._exclusions.items() if subtree is None}
        self.pruned_fields = self._exclusions.keys() - self._excluded_fields
        self._known_fields = {*catalog_fields, *required_fields, *self._exclusions}
        self._logged_fields: set[str] = set()

    def is_selected(self, field_name: str) -> bool:
        """Return whether a top-level field is emitted."""
        if not self.is_active:
            return True
        return field_name in self._known_fields and field_name not in self._excluded_fields

    def modifies_field(self, field_name: str) -> bool:
        """Return whether `filter_records` removes a top-level field, or fields nested in it."""
        return field_name in self._exclusions or not self.is_selected(field_name)

    def filter_records(self, records: list[Record]) -> list[Record]:
        """Return copies of `records` with only the selected properties. Child streams still see the originals."""
        unknown_fields = set().union(*records) - self._known_fields
        for name in unknown_fields - self._logged_fields:
            value = next((record[name] for record in records if record.get(name) is not None), None)
            if value is not None:
                self._warn_of_unknown_field(name, value)

        exclusions: RemovalTree = {**dict.fromkeys(unknown_fields), **self._exclusions}
        return prune_records(records, exclusions)

    def filter_schema(self, schema: JsonSchema) -> JsonSchema:
        """Return `schema` with only the selected properties."""
        unselected: RemovalTree = {name: None for name in schema["properties"] if not self.is_selected(name)}
        filtered_schema: JsonSchema = prune_schema(schema, unselected | self._exclusions)
        return filtered_schema

    def _warn_of_unknown_field(self, name: str, value: Any) -> None:
        """Log how to add a field to the catalog. Discovery alone does not find a field that its sample lacks."""
        self._logged_fields.add(name)
        logger.warning(
            "%s: Field `%s` is excluded because it is not in the catalog, and the catalog deselects other fields. "
            "To extract it, add `columns: {%s: {type: %s}}` to the stream and create a new catalog: run `--discover` "
            "without `--catalog`, or `meltano run --refresh-catalog`. If the stream has no `schema`, `scan: all` "
            "can replace `columns`: it makes discovery sample every page.",
            self._stream_name,
            name,
            dumps(name).decode(),
            _COLUMN_TYPES_BY_CLASS.get(type(value), "string"),
        )


def remove_fields(records: list[Record], field_paths: Collection[tuple[str, ...]]) -> list[Record]:
    """Return `records`, or copies without the fields at `field_paths`, which have no step for a list."""
    if not field_paths:
        return records
    exclusions = build_removal_tree(field_paths)
    return prune_records(records, exclusions)
