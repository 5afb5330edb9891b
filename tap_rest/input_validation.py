"""Validates the structure of the input state and catalog, which users often edit by hand.

The types here exist only for `msgspec.convert` to check. They list the fields that must have a certain type, under
their stored names.
"""

from typing import Annotated, Any, TypedDict

import msgspec

from rest_core.errors import RestError
from rest_core.helpers.json import Record, decode_record
from rest_core.helpers.patterns import compile_lazily

# The key under which a `changed_only` child stream stores its bookmark on its parent stream.
_PARENT_BOOKMARK_KEY_PATTERN = compile_lazily(r"parent(_[0-9a-f]{16})?")

_NonNegativeInteger = Annotated[int, msgspec.Meta(ge=0)]


class _BookmarkState(TypedDict, total=False):
    reread_from: tuple[Any] | None
    token_object: tuple[Any] | None
    seen: str | None
    seen_packed: str | None
    context: dict[str, Any] | None
    env: dict[str, str] | None
    partitions: list[_BookmarkState] | None


class _ResumeState(TypedDict, total=False):
    env: dict[str, str]
    finished: list[str]
    pages: list[tuple[str, Any, _NonNegativeInteger, _NonNegativeInteger]]


class _ColumnState(msgspec.Struct, array_like=True):
    json_types: str
    fields: dict[str, str | _ColumnState] | None
    items: str | _ColumnState = ""


class _StreamState(_BookmarkState, total=False):
    columns: dict[str, str | _ColumnState] | None
    for_each_keys: dict[str, str] | None
    list_lengths: list[int] | None
    resume_checkpoint: Annotated[list[_ResumeState], msgspec.Meta(max_length=1)] | None
    resume: _ResumeState | None


class _CatalogSchema(TypedDict, total=False):
    type: str | list[str] | None
    format: str | None
    properties: dict[str, _CatalogSchema] | None
    items: _CatalogSchema | None
    allOf: list[Any] | None
    anyOf: list[Any] | None
    oneOf: list[Any] | None


class _CatalogMetadata(msgspec.Struct, rename="kebab"):
    selected: bool | None = None
    key_properties: list[str] | None = None
    table_key_properties: list[str] | None = None
    replication_key: str | None = None
    replication_method: str | None = None
    valid_replication_keys: list[str] | None = None


class _CatalogMetadataEntry(msgspec.Struct):
    breadcrumb: list[str]
    metadata: _CatalogMetadata


class _CatalogEntry(msgspec.Struct):
    tap_stream_id: str
    key_properties: list[str] | None = None
    table_key_properties: list[str] | None = None
    replication_key: str | None = None
    schema: _CatalogSchema = {}
    metadata: list[_CatalogMetadataEntry] = []


def validate_state(state: Any) -> None:
    """Validate the structure of the input state.

    Raises:
        RestError: If the state is invalid. The message has the path of the first invalid value.
    """
    _validate_type(state, dict[str, Any], "the state")
    bookmarks = state.get("bookmarks", {})
    _validate_type(bookmarks, dict[str, dict[str, Any]], "`bookmarks` in the state")

    for stream_name, stream_state in bookmarks.items():
        if stream_state.get("state_version", 1) != 1:
            continue  # The state store rejects an unsupported version with a more specific message.
        _validate_type(stream_state, _StreamState, f"the state of `{stream_name}`")
        for key, value in stream_state.items():
            if _PARENT_BOOKMARK_KEY_PATTERN.fullmatch(key):
                _validate_type(value, _BookmarkState | None, f"`{key}` in the state of `{stream_name}`")


def parse_catalog_entry(raw_entry: Any, index: int) -> Record:
    """Decode and validate one entry of a catalog.

    Args:
        raw_entry: The entry, as a dict or as raw JSON.
        index: The entry's index in the catalog's `streams`, for error messages.

    Raises:
        RestError: If the entry is invalid. The message has the path of the first invalid value.
    """
    description = f"`streams[{index}]` in the catalog"
    try:
        entry: Record = decode_record(raw_entry)
    except (ValueError, RecursionError) as error:
        raise RestError(f"{description} is not valid JSON: {error}") from error
    _validate_type(entry, _CatalogEntry, description)
    return entry


def _validate_type(value: Any, expected_type: Any, description: str) -> None:
    try:
        msgspec.convert(value, expected_type)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise RestError(f"{description} is invalid: {error}") from error
