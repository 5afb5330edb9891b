"""Finds the settings that determine which records a stream has, and what their keys are."""

import re
from typing import Any

from rest_core.helpers.masking import is_credential_name
from rest_core.templates.template import get_referenced_fields
from tap_rest.config.stream import StreamConfig
from tap_rest.config.transforms import parse_field_path

# These headers describe the client or the message. `If-Modified-Since` is not one of them: some APIs filter by it.
_NON_FILTER_HEADER_PATTERN = re.compile(
    r"user-agent|connection|cache-control|accept(-encoding|-charset)?|content-.*|if-(none-)?match|"
    r".*(request|correlation|run|job)-id|.*(trace|idempotency).*|"
    r"(x-)?((amz|ms|request|client)-)?(date|time)|(.*[-_])?(timestamp|nonce|sign)",
    re.IGNORECASE,
)
_RANGE_HEADER_PATTERN = re.compile(
    r"(.*[-_])?(since|until|from|to|start|end|after|before|min|max|created|updated|modified)[-_]timestamp",
    re.IGNORECASE,
)


def is_filter_header(name: str) -> bool:
    """Return whether the request header `name` can select records."""
    if _RANGE_HEADER_PATTERN.fullmatch(name):
        return True
    return not is_credential_name(name) and not _NON_FILTER_HEADER_PATTERN.fullmatch(name)


def get_record_filters(stream: StreamConfig) -> list[Any]:
    """Return each `where` condition of `stream`, with the `when` of its step in `transforms`."""
    return [stream.where, *([step.when, step.where] for step in stream.transforms if step.where)]


def find_filter_inputs(stream: StreamConfig) -> list[Any]:
    """Return the `columns` and `set` steps that compute a primary key or a field that a `where` reads."""
    definitions: list[tuple[str, Any]] = [
        (name, column.dump_user_config()) for name, column in stream.columns.items() if column.from_
    ]
    for step in stream.transforms:
        for path, value in (step.set or {}).items():
            definitions.append((str(parse_field_path(path).steps[0]), [step.when, path, value]))

    field_names: set[str] = set()
    new_names = {*stream.key_columns, *get_referenced_fields("record", get_record_filters(stream))}
    while new_names:
        field_names |= new_names
        new_definitions = [definition for name, definition in definitions if name in new_names]
        new_names = get_referenced_fields("record", new_definitions) - field_names
    return [definition for name, definition in definitions if name in field_names]
