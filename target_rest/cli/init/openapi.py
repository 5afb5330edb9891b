"""The routes that `target-rest --init` generates from the write operations of an OpenAPI document."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from rest_core.errors import ConfigError
from rest_core.openapi.document import OpenApiDocument
from rest_core.openapi.operations import OpenApiContent, OpenApiOperation, get_operations, normalize_path_template
from rest_core.openapi.schema import ResolvedSchema
from rest_core.scaffold.identifiers import ID_FIELDS, find_matching_name
from rest_core.scaffold.openapi import OpenApiConfigBuilder, build_required_parameters, derive_stream_name
from rest_core.scaffold.placeholders import build_field_expression, build_field_template
from rest_core.scaffold.side_effects import is_session_path
from rest_core.scaffold.source import ScaffoldSource
from rest_core.scaffold.yaml_writer import CommentedConfig, CommentedValue, RawTemplate, mark_as_guess
from target_rest.cli.init.resources import (
    WritableCollection,
    get_collection_path,
    get_foreign_key_name,
    get_variable_collections,
    group_by_collection,
    is_item_operation,
    is_name_variable,
)
from target_rest.cli.init.stored_keys import STORED_ID_CONDITION, SYNC_STORE_SETTING
from target_rest.payloads import METADATA_FIELD_PREFIX
from target_rest.records import DELETED_AT_FIELD

_DEFAULT_BATCH_SIZE = 100
_BODY_FORMATS_BY_MEDIA_TYPE_PART = {
    "json": "json",
    "urlencoded": "form",
    "multipart": "multipart",
    "xml": "xml",
    "csv": "csv",
    "text": "text",
}
_BATCH_REASON = "the body is a list of records."
_UPSERT_REASON = (
    "the API accepts your keys, so a record that does not exist is created (upsert). "
    "If it assigns its own, use `store` and `stored.id` instead."
)
_UNVERIFIED_KEY_COMMENT = "To do: this must be the API's own key. An ID from your warehouse may match another resource."
_NO_BATCH_RESULTS_COMMENT = (
    "To do: the API assigns IDs, but does not return them, so records can only be created. "
    "To update or delete one, look up its ID in a `before` step."
)
_NO_UPDATE_COMMENT = (
    "To do: the API has no update for this resource, so a changed record is created again. "
    'To ignore changes instead, add `skip: "{{ stored.id is not none }}"`.'
)
_LOCATION_ID_SELECTOR = RawTemplate("{{ headers.Location.rstrip('/').split('/')[-1] }}")


def build_openapi_config(source: ScaffoldSource, document: OpenApiDocument) -> CommentedConfig:
    """Build a config with delete, update and create routes for each collection that `--endpoint` selects.

    Raises:
        ConfigError: The document has no write operation.
    """
    write_operations = [operation for operation in get_operations(document) if _is_record_write(operation)]
    selected = source.select_endpoints(
        write_operations, _get_endpoint_names, lambda operation: not is_session_path(operation.path)
    )
    if not selected:
        raise ConfigError(f"{source.display_name} has no POST, PUT, PATCH or DELETE operation on records")

    # An update or a delete depends on the create of its collection, which shows who assigns the keys.
    selected_paths = {normalize_path_template(get_collection_path(operation)) for operation in selected}
    selected_set = set(selected)
    operations = [
        operation
        for operation in write_operations
        if operation in selected_set
        or (operation.method == "POST" and normalize_path_template(get_collection_path(operation)) in selected_paths)
    ]
    config_builder = OpenApiConfigBuilder(source, document, operations)
    collections = group_by_collection(operations)
    route_builder = _RouteBuilder(config_builder, collections)
    routes = [route for collection in collections.values() for route in route_builder.iter_routes(collection)]

    config = config_builder.build_connection_config()
    if any("store" in route.value for route in routes):
        config.setdefault("sync_store", SYNC_STORE_SETTING)
    return config | {"streams": routes}


def _is_record_write(operation: OpenApiOperation) -> bool:
    if operation.method == "DELETE":
        return is_item_operation(operation)  # Any other DELETE would empty a collection.
    return operation.method != "GET"


def _get_endpoint_names(operation: OpenApiOperation) -> list[str]:
    collection_path = get_collection_path(operation)
    return [*operation.identifiers, collection_path, derive_stream_name(collection_path)]


@dataclass(frozen=True)
class _RouteBuilder:
    """Builds the routes of `collections`, which maps normalized paths to the selected collections."""

    config_builder: OpenApiConfigBuilder
    collections: Mapping[str, WritableCollection]

    def iter_routes(self, collection: WritableCollection) -> Iterator[CommentedValue]:
        """Yield routes that delete the deleted records, update the records that have a key, and create the others."""
        name = collection.name
        is_addressable = not collection.has_assigned_keys or _can_store_keys(collection)
        if is_addressable and (operation := collection.delete_operation):
            condition = build_field_template("record", DELETED_AT_FIELD)
            route = {"name": name, "when": condition, **self._build_request(operation)}
            yield CommentedValue(route, operation.summary)
        if is_addressable and (operation := collection.update_operation):
            yield CommentedValue({"name": name, **self._build_update(collection, operation)}, operation.summary)
        if operation := collection.create_operation:
            route = {"name": name, **self._build_request(operation)}
            if collection.has_assigned_keys and is_addressable:
                route |= _build_store_settings(collection)
            route |= _build_body_without_record_key(collection, operation)
            yield CommentedValue(route, _get_create_comment(collection, operation))

    def _build_update(self, collection: WritableCollection, operation: OpenApiOperation) -> CommentedConfig:
        """Build the update route. With the client's own keys, it falls back to creating on HTTP 404."""
        request = self._build_request(operation)
        if collection.create_operation is None:
            return request
        if collection.has_assigned_keys:
            return {"when": STORED_ID_CONDITION, **request} | _build_body_without_record_key(collection, operation)

        key = build_field_expression("record", collection.key_field)
        route: CommentedConfig = {"when": RawTemplate(f"{{{{ {key} is defined and {key} is not none }}}}"), **request}
        create_request = self._build_request(collection.create_operation)
        if "batch" not in create_request:
            fallback_request = {"method": create_request["method"], "path": create_request["path"]}
            rule = {"status": HTTPStatus.NOT_FOUND.value, "do": fallback_request}
            route["on_reply"] = mark_as_guess([rule], _UPSERT_REASON)
        return route

    def _build_request(self, operation: OpenApiOperation) -> CommentedConfig:
        config: CommentedConfig = {"method": operation.method, "path": self._build_path(operation)}
        config |= build_required_parameters(operation.parameters, partial(build_field_template, "record"))
        if operation.request_body and operation.method != "DELETE":
            config |= _build_body_config(operation.request_body)
        return config

    def _build_path(self, operation: OpenApiOperation) -> RawTemplate | CommentedValue:
        """Build a path in which each key that the API assigned comes from the sync store."""
        own_path = normalize_path_template(get_collection_path(operation))
        expressions = {}
        is_verified = True
        for variable, collection_path in get_variable_collections(operation).items():
            collection = self.collections.get(collection_path)
            is_stored = collection is not None and collection.has_assigned_keys and _can_store_keys(collection)
            if collection and collection_path == own_path:
                field_name = collection.key_field
                stored_expression = "stored.id"
            else:
                field_name = get_foreign_key_name(variable, collection_path)
                is_stored = is_stored and not is_name_variable(variable)
                parent_name = collection.name if collection else ""
                stored_expression = f"lookup('{parent_name}', {build_field_expression('record', field_name)}).id"
            expressions[variable] = stored_expression if is_stored else build_field_expression("record", field_name)

            has_client_keys = collection and collection.has_verified_keys and not collection.has_assigned_keys
            if not is_stored and not has_client_keys and field_name.lower().endswith(ID_FIELDS):
                is_verified = False

        path = self.config_builder.build_path_template(operation, expressions)
        return path if is_verified else CommentedValue(path, _UNVERIFIED_KEY_COMMENT)


def _is_batch(operation: OpenApiOperation | None) -> bool:
    return bool(operation and operation.request_body and operation.request_body.schema.json_type == "array")


def _can_store_keys(collection: WritableCollection) -> bool:
    """Return whether the response to a create can have each record's key. That of a batch must be a list."""
    if not _is_batch(collection.create_operation):
        return True
    return find_matching_name(collection.find_created_item()[1].properties, [collection.key_field]) is not None


def _get_create_comment(collection: WritableCollection, operation: OpenApiOperation) -> str:
    if not collection.has_assigned_keys:
        return operation.summary
    if not _can_store_keys(collection):
        return _NO_BATCH_RESULTS_COMMENT
    return operation.summary if collection.update_operation else _NO_UPDATE_COMMENT


def _build_body_without_record_key(collection: WritableCollection, operation: OpenApiOperation) -> CommentedConfig:
    """Build the `body` of an operation that accepts an assigned key, where a record's ID could select another item."""
    if not collection.has_assigned_keys or operation.request_body is None:
        return {}
    schema = operation.request_body.schema
    writable_names = _list_writable_names(schema.item_schema if _is_batch(operation) else schema)
    name = find_matching_name(writable_names, [collection.key_field])
    if name is None:
        return {}
    fields = f"record | omit({name!a}, '{METADATA_FIELD_PREFIX}*')"
    if operation is collection.update_operation and name.isidentifier():
        fields = f"dict({fields}, {name}=stored.id)"
    comment = f"The API assigns `{name}`, so the record's own value is not sent."
    return {"body": CommentedValue(RawTemplate(f"{{{{ {fields} }}}}"), comment)}


def _build_store_settings(collection: WritableCollection) -> CommentedConfig:
    """Build the settings of a create route that save the key which the API assigned."""
    assert collection.create_operation
    item_path, item_schema = collection.find_created_item()
    key_field = find_matching_name(item_schema.properties, [collection.key_field])
    if _is_batch(collection.create_operation):
        batch = {"size": _DEFAULT_BATCH_SIZE, "results": ".".join(("$", *item_path))}
        return {"batch": mark_as_guess(batch, _BATCH_REASON), "store": {"id": f"$.{key_field}"}}
    if key_field:
        return {"store": {"id": ".".join(("$", *item_path, key_field))}}
    if find_matching_name(collection.create_operation.response_header_names, ["Location"]):
        return {"store": {"id": _LOCATION_ID_SELECTOR}}
    return {"store": mark_as_guess({"id": f"$.{collection.key_field}"}, "the response has the new key in this field.")}


def _build_body_config(request_body: OpenApiContent) -> CommentedConfig:
    config: CommentedConfig = {}
    body_format = _get_body_format(request_body.media_type)
    if body_format != "json":
        config["body_format"] = body_format
    record_schema = request_body.schema
    if record_schema.json_type == "array":
        config["batch"] = mark_as_guess({"size": _DEFAULT_BATCH_SIZE}, _BATCH_REASON)
        record_schema = record_schema.item_schema
    if body := _build_body_suggestion(record_schema):
        config["body"] = body
    return config


def _get_body_format(media_type: str) -> str:
    for media_type_part, body_format in _BODY_FORMATS_BY_MEDIA_TYPE_PART.items():
        if media_type_part in media_type:
            return body_format
    return "binary"


def _list_writable_names(record_schema: ResolvedSchema) -> list[str]:
    return [name for name, schema in record_schema.properties.items() if schema.get_keyword("readOnly") is not True]


def _build_body_suggestion(record_schema: ResolvedSchema) -> CommentedValue | None:
    """Build a commented-out `body` that maps each writable property to the record field of the same name."""
    writable_names = _list_writable_names(record_schema)
    if not writable_names:
        return None
    comment = "The complete record is sent, unless you map its fields here."
    required_names = [name for name in writable_names if name in record_schema.required_properties]
    if required_names:
        comment += f" The API requires {', '.join(required_names)}."
    body = {name: build_field_template("record", name) for name in writable_names}
    return CommentedValue(body, comment, is_commented_out=True)
