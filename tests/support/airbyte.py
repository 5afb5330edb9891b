"""Builds Airbyte manifests for tests, and converts them inside the test process."""

import json

from tests.support.tap_init import generate_yaml, parse_yaml, run_generated_config

BASE_URL = "https://api.example.com/v1"
TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
SECRET = "a-shared-secret-of-at-least-32-bytes"
SECRET_INPUTS = {"secret": {"type": "string", "airbyte_secret": True}}


def build_stream(name="items", *, url=BASE_URL, requester=None, retriever=None, selector=None, **fields):
    """Return a stream that reads `data` from the path `name`. The other arguments add fields to its components."""
    return {
        "type": "DeclarativeStream",
        "name": name,
        "primary_key": "id",
        "retriever": {
            "requester": {"url_base": url, "path": name, **(requester or {})},
            "record_selector": {"extractor": {"field_path": ["data"]}, **(selector or {})},
            **(retriever or {}),
        },
        **fields,
    }


def build_manifest(*streams, inputs=None, required=(), **fields):
    """Return a manifest whose spec has the JSON Schema properties `inputs`."""
    spec = {"connection_specification": {"type": "object", "properties": inputs or {}, "required": list(required)}}
    return {"type": "DeclarativeSource", "version": "7.0.0", "streams": list(streams), "spec": spec, **fields}


def build_option(name, location="request_parameter"):
    """Return a `RequestOption`."""
    return {"type": "RequestOption", "inject_into": location, "field_name": name}


def build_paginator(strategy_type, token_option, size_option=None, **strategy):
    """Return the retriever field for a `DefaultPaginator`."""
    paginator = {
        "type": "DefaultPaginator",
        "page_token_option": token_option,
        "page_size_option": size_option,
        "pagination_strategy": {"type": strategy_type, **strategy},
    }
    return {"paginator": paginator}


def build_router(parent, partition_field, parent_key="id", **fields):
    """Return a `SubstreamPartitionRouter`."""
    config = {"stream": parent, "parent_key": parent_key, "partition_field": partition_field, **fields}
    return {"type": "SubstreamPartitionRouter", "parent_stream_configs": [config]}


def build_cursor(**fields):
    """Return a `DatetimeBasedCursor` on `updated_at` that starts in 2024."""
    cursor = {"cursor_field": "updated_at", "datetime_format": TIME_FORMAT, "start_datetime": "2024-01-01T00:00:00Z"}
    return {"type": "DatetimeBasedCursor", **cursor, **fields}


def convert_to_text(directory, manifest, **settings):
    """Return the YAML for `manifest`. `settings` stand for `--config`."""
    path = directory / "manifest.yaml"
    path.write_text(manifest if isinstance(manifest, str) else json.dumps(manifest))
    return generate_yaml(path, settings=settings)


def convert_to_config(directory, manifest, **settings):
    """Return the parsed config for `manifest`."""
    return parse_yaml(convert_to_text(directory, manifest, **settings))


def join_comments(text):
    """Return the comments of a config as one line."""
    return " ".join(line.strip().removeprefix("# ") for line in text.splitlines() if line.strip().startswith("#"))


def serve_record(request):
    """Return a response with one record."""
    return {"data": [{"id": 1}]}


def run_manifest(cli, *streams, inputs=None):
    """Convert a manifest that has `streams`, and run tap-rest with the result."""
    text = convert_to_text(cli.directory, build_manifest(*streams, inputs=inputs))
    return run_generated_config(cli, text)


def list_requests(server, path):
    """Return the requests for `path` that `server` has received."""
    return [request for request in server.requests if request.path == path]
