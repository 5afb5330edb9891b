"""Locates a stream's records in a response, and the fields that `drop_columns` removes from them."""

from collections.abc import Collection, Mapping

from rest_core.helpers.field_names import split_key_path
from rest_core.selectors.removal import EACH_VALUE, RemovalPath
lazy from tap_rest.config.dependencies import iter_stream_and_ancestors
lazy from tap_rest.config.stream import StreamConfig
lazy from tap_rest.extract.page import Page

WHOLE_BODY: RemovalPath = ()


def find_dropped_paths(
    page: Page | None, stream: StreamConfig, streams: Mapping[str, StreamConfig]
) -> list[RemovalPath]:
    """Return the keys from the body to each dropped field, or `WHOLE_BODY` if a field cannot be located."""
    dropped_paths: list[RemovalPath] = []
    is_restructured = False
    for config in reversed(list_streams_of_response(stream, streams)):
        is_restructured |= bool(config.transforms or config.header_row or config.key_column or config.xslt)
        if not config.drop_columns:
            continue
        record_path = get_record_path(page, config, streams) if page else None
        if record_path is None or is_restructured:
            return [WHOLE_BODY]
        dropped_paths += [(*record_path, *path) for path in config.dropped_paths]
        if config.explode and not config.uses_parent_response:  # The fields of the list's items become columns.
            dropped_paths += [(*record_path, *split_key_path(config.explode), *path) for path in config.dropped_paths]
    return dropped_paths


def get_record_path(page: Page, stream: StreamConfig, streams: Mapping[str, StreamConfig]) -> tuple[str, ...] | None:
    """Return the keys from the body to the records of `stream`, which may be a list inside its parent's records."""
    if not stream.uses_parent_response:
        return page.records_path
    parent_path = get_record_path(page, streams[str(stream.parent)], streams)
    if parent_path is None or not stream.explode or stream.records:
        return None
    return (*parent_path, *split_key_path(stream.explode))


def is_dropped(path: tuple[str | int, ...], dropped_paths: Collection[RemovalPath]) -> bool:
    """Return whether one of `dropped_paths` names the value at `path`, whose list indexes are ignored."""
    keys = [step for step in path if isinstance(step, str)]
    return any(
        len(dropped_path) == len(keys)
        and all(name in (key, EACH_VALUE) for name, key in zip(dropped_path, keys, strict=True))
        for dropped_path in dropped_paths
    )


def list_streams_of_response(stream: StreamConfig, streams: Mapping[str, StreamConfig]) -> list[StreamConfig]:
    """Return `stream` and its ancestors, up to the one that sends the request."""
    lineage = []
    for config in iter_stream_and_ancestors(stream, streams):
        lineage.append(config)
        if not config.uses_parent_response:
            break
    return lineage
