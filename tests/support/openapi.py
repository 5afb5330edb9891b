"""Builds small OpenAPI documents."""

STRING = {"type": "string"}
INTEGER = {"type": "integer"}


def build_object(**properties):
    return {"type": "object", "properties": properties}


def build_array(item_schema):
    return {"type": "array", "items": item_schema}


def build_param(name, schema=STRING, **fields):
    return {"name": name, "in": "query", "schema": schema, **fields}


def build_operation(response_schema, *parameters, body=None, **fields):
    responses = {"200": {"content": {"application/json": {"schema": response_schema}}}}
    operation = {"parameters": list(parameters), "responses": responses, **fields}
    if body is not None:
        operation["requestBody"] = {"content": {"application/json": {"schema": body}}}
    return operation


def write_document(cli, paths, base_url="http://127.0.0.1:1"):
    """Write a document with these `paths`, and return its absolute path."""
    document = {"openapi": "3.0.3", "info": {"title": "Test"}, "servers": [{"url": base_url}], "paths": paths}
    return cli.directory / cli.write_file("openapi.json", document)
