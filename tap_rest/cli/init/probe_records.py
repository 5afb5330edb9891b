"""Probes an endpoint for the path of its records and for their primary key."""

import re
from collections.abc import Iterator
from typing import Any

from rest_core.errors import RestError
from rest_core.formats.detection import DocumentFormat
from rest_core.helpers.field_names import normalize_field_name
from rest_core.http.errors import RequestError
from rest_core.scaffold.identifiers import find_matching_name, get_referenced_entity
from rest_core.scaffold.yaml_writer import CommentedConfig, CommentedValue, mark_as_guess
from rest_core.selectors.jsonpath import SimplePathSelector
from tap_rest.cli.init.conventions import flatten_own_fields, guess_primary_key, is_selectable_path
from tap_rest.cli.init.probe import Probe, ProbePage
from tap_rest.extract.detection import KeyPath, format_key_path, iter_object_list_paths
from tap_rest.extract.page import Page

_HEADER_FIELD_NAMES = ("columns", "fields", "headers", "header", "columnnames")
_KEY_COLUMN = "_key"
_NATURAL_KEY_FIELDS = ("uid", "key", "slug")


def add_record_settings(probe: Probe) -> Probe:
    """Return `probe` with the detected `records`, `header_row` and `primary_keys` settings."""
    probe = probe.with_settings(**_detect_record_settings(probe))
    primary_keys = _detect_primary_keys(probe.fetch_first_page(), probe.stream_settings["name"])
    return probe.with_settings(primary_keys=primary_keys)


def _detect_record_settings(probe: Probe) -> CommentedConfig:
    body = probe.fetch_response().data
    try:
        page = probe.fetch_first_page().page
    except RestError as error:  # The extractor fails if several lists could be the records.
        list_paths = list(filter(is_selectable_path, iter_object_list_paths(body)))
        if isinstance(error, RequestError) or not list_paths:
            raise
        return {"records": _guess_longest_list(body, list_paths)}
    if page.response.document.format is not DocumentFormat.JSON:
        return {}

    if settings := _detect_in_envelope(body, page, probe.stream_settings["name"]):
        return settings
    if page.records_path and is_selectable_path(page.records_path):
        settings["records"] = format_key_path(page.records_path)
    if page.records and isinstance(page.records[0], list):
        settings["header_row"] = _detect_header_row(body, column_count=len(page.records[0]))
    return settings


def _detect_in_envelope(body: Any, page: Page, stream_name: str) -> CommentedConfig:
    """Return the settings for the records inside the object that `page` has as its only record, if that has no key."""
    path = page.records_path or ()
    envelope = SimplePathSelector("", path).select_value_in_data(body, {})
    if not isinstance(envelope, dict) or guess_primary_key(envelope, stream_name):
        return {}
    if list_paths := list(filter(is_selectable_path, iter_object_list_paths(envelope, path))):
        return {"records": _guess_longest_list(body, list_paths)}
    for keyed_path in filter(is_selectable_path, _iter_keyed_object_paths(envelope, path)):
        records = mark_as_guess(format_key_path(keyed_path), "the values of this object are the records.")
        return {"records": records, "key_column": _KEY_COLUMN}
    return {}


def _iter_keyed_object_paths(value: dict[str, Any], path: KeyPath) -> Iterator[KeyPath]:
    """Yield the path of each object whose values are several objects, under keys that look like IDs."""
    objects = {key: item for key, item in value.items() if isinstance(item, dict)}
    if len(value) > 1 and len(objects) == len(value) and all(re.search(r"\d", key) for key in value):
        yield path
    for key, item in objects.items():
        yield from _iter_keyed_object_paths(item, (*path, key))


def _guess_longest_list(body: Any, list_paths: list[KeyPath]) -> CommentedValue:
    def get_list_length(path: KeyPath) -> int:
        return len(SimplePathSelector("", path).select_value_in_data(body, {}))

    longest_path = max(list_paths, key=get_list_length)
    all_paths = ", ".join(map(format_key_path, list_paths))
    return mark_as_guess(format_key_path(longest_path), f"the longest of the lists in the response: {all_paths}.")


def _detect_header_row(body: Any, column_count: int) -> str | CommentedValue:
    """Return the `header_row` setting for records that are arrays."""
    if isinstance(body, dict):
        for name, value in body.items():
            if not _is_string_list(value) or len(value) != column_count:
                continue
            if normalize_field_name(name) in _HEADER_FIELD_NAMES and is_selectable_path((name,)):
                return format_key_path((name,))
    return mark_as_guess("first", "the first row contains the column names.", is_commented_out=True)


def _is_string_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _guess_key(fields: dict[str, Any], stream_name: str) -> str | None:
    """Return the path of the key. A natural key is not used next to a foreign key, which may be its scope."""
    if key := guess_primary_key(fields, stream_name):
        return key
    if "node.id" in fields:
        return "node.id"
    if any(map(get_referenced_entity, fields)) and _KEY_COLUMN not in fields:
        return None
    return find_matching_name(fields, _NATURAL_KEY_FIELDS)


def _detect_primary_keys(first_page: ProbePage, stream_name: str) -> CommentedValue:
    records = list(map(flatten_own_fields, first_page.records))
    key = _guess_key(records[0], stream_name) if records else None
    if key:
        values = [record.get(key) for record in records]
        is_always_set = all(isinstance(value, (str, int)) and value != "" for value in values)
        if is_always_set and len(set(values)) == len(values):
            return mark_as_guess([key], "this field was non-empty and unique on the first page.")
    return CommentedValue(
        [],
        "No primary key was detected. Without one, a target appends records and cannot upsert them.",
        is_commented_out=True,
    )
