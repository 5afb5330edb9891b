"""The content of a record: the fields that its stream's routes use, and the settings of those routes.

A stored fingerprint is the config ID, then the hash of the fields, then the hash of any looked-up values and group.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

from rest_core.helpers.json import Record
from rest_core.helpers.masking import contains_credential, is_credential_name
from rest_core.helpers.text import to_text
from rest_core.sync_store.keys import HASH_BYTES, hash_content, hash_contents
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import find_variable_references
from target_rest.config import RouteConfig
from target_rest.payloads import METADATA_FIELD_PREFIX, may_send_whole_record, remove_metadata_fields
from target_rest.records import DELETED_AT_FIELD

# The fields that the routes use, or None for all fields.
type FieldNames = list[str] | None

_CONFIG_ID_BYTES = 8
# These settings do not change what the API receives for a record.
_OPERATIONAL_SETTINGS = frozenset(
    {
        "name",
        "after",
        "body_compression",
        "changed_only",
        "delay",
        "delete_missing",
        "first_delay",
        "idempotency_header",
        "idempotent",
        "on_error",
        "primary_keys",
        "rate_limit",
        "retries",
        "skip_unchanged",
        "timeout",
    }
)


class ContentHasher:
    """Computes the fingerprints of one stream's records.

    Args:
        route_configs: The stream's routes.
        connection_templates: The top-level settings that may use `record`.
        base_context: The values of `vars` and `env`.

    Attributes:
        field_names: The fields that the routes use.
        config_id: Identifies the routes' settings and `field_names`.
    """

    def __init__(
        self, route_configs: Sequence[RouteConfig], connection_templates: object, base_context: TemplateContext
    ) -> None:
        self.field_names = _find_used_fields(route_configs, connection_templates)
        settings = list(map(_select_content_settings, route_configs))
        variable_values = _resolve_variables(settings, base_context)
        self.config_id = hash_content([settings, variable_values, self.field_names])[:_CONFIG_ID_BYTES]

    def compute_fingerprints(self, records: list[Record]) -> list[bytes]:
        """Return the fingerprint of each record, without the hash of looked-up values."""
        return list(map(self.config_id.__add__, _hash_fields(records, self.field_names)))

    def has_only_config_changed(
        self, record: Record, fingerprint: bytes, field_names_by_config: Mapping[str, FieldNames]
    ) -> bool:
        """Return whether `fingerprint` is from another config, and `record` is unchanged in that config's fields."""
        config_id = fingerprint[:_CONFIG_ID_BYTES]
        if config_id == self.config_id:
            return False
        (fields_hash,) = _hash_fields([record], field_names_by_config[config_id.hex()])
        return fingerprint[_CONFIG_ID_BYTES : _CONFIG_ID_BYTES + HASH_BYTES] == fields_hash


def _hash_fields(records: list[Record], field_names: FieldNames) -> list[bytes]:
    """Hash each record. The loops run in C, because they run for every record of a snapshot."""
    columns: list[Iterable[Any]] = [map(bool, map(dict.get, records, repeat(DELETED_AT_FIELD)))]
    if field_names is None:
        columns.append(remove_metadata_fields(records, {}))
    else:
        columns += [map(dict.get, records, repeat(name)) for name in field_names]
    return hash_contents(list(zip(*columns, strict=True)))


def _find_used_fields(route_configs: Sequence[RouteConfig], connection_templates: object) -> FieldNames:
    if any(route_config.skip is not True and may_send_whole_record(route_config) for route_config in route_configs):
        return None
    user_configs = [route_config.dump_user_config() for route_config in route_configs]
    references = find_variable_references([user_configs, connection_templates], "record")
    if not all(reference.path for reference in references):
        return None
    field_names = {str(reference.path[0]) for reference in references}
    for route_config in route_configs:
        if route_config.batch:
            field_names.update(route_config.batch.group_by)
    return sorted(name for name in field_names if not name.startswith(METADATA_FIELD_PREFIX))


def _select_content_settings(route_config: RouteConfig) -> dict[str, Any]:
    """Return the settings that determine a record's request. A rotated credential is not a change of content."""
    settings = {
        name: value for name, value in route_config.dump_user_config().items() if name not in _OPERATIONAL_SETTINGS
    }
    for name, fields in (("headers", route_config.headers), ("params", route_config.params)):
        settings[name] = {key: value for key, value in fields.items() if not is_credential_name(key)}
    settings["batch"] = route_config.batch.body if route_config.batch else None
    return settings


def _resolve_variables(settings: object, base_context: TemplateContext) -> dict[str, str]:
    values = {}
    for reference in find_variable_references(settings, "vars", "env"):
        value = reference.resolve(base_context)
        is_whole_environment = reference.root == "env" and not reference.path
        if callable(value) or is_whole_environment:  # An undefined value is callable.
            continue
        if not contains_credential(to_text(value)):
            values[str(reference)] = to_text(value)
    return values
