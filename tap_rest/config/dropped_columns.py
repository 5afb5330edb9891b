"""Finds the settings that need a field that `drop_columns` removes."""

from collections.abc import Iterable, Iterator

from rest_core.selectors.removal import RemovalPath
from rest_core.templates.template import find_variable_references
from tap_rest.config.dependencies import StreamConfigs
from tap_rest.config.records import DELETED_AT_COLUMN
from tap_rest.config.stream import StreamConfig


def find_drop_columns_errors(stream: StreamConfig, streams: StreamConfigs) -> Iterator[str]:
    """Yield a message for each error. It starts with the rest of the config path after `streams[i].`."""
    if not stream.drop_columns:
        return
    yield from find_dropped_key_errors(stream, stream.key_columns)
    if (DELETED_AT_COLUMN,) in stream.dropped_paths:
        yield f"drop_columns: cannot remove `{DELETED_AT_COLUMN}`, because deleted records would look like live ones"

    for user_name, path in _iter_required_paths(stream, streams):
        if any(path[:length] in stream.dropped_paths for length in range(1, len(path) + 1)):
            yield (
                f"drop_columns: removes `{'.'.join(path)}`, which a template of stream `{user_name}` uses. "
                "To remove it only from the output, set it to null in `stream_maps`"
            )


def find_dropped_key_errors(stream: StreamConfig, primary_keys: Iterable[str]) -> Iterator[str]:
    """Yield a message for each of `primary_keys`, and for the replication key, that `drop_columns` removes."""
    for column in filter(None, [*primary_keys, stream.replication_column]):
        source_path = stream.nested_key_columns.get(column, column).removeprefix("$.")
        if (column,) in stream.dropped_paths or (source_path,) in stream.dropped_paths:
            yield f"drop_columns: cannot remove `{source_path}`, which is a primary key or the replication key"


def _iter_required_paths(stream: StreamConfig, streams: StreamConfigs) -> Iterator[tuple[str, RemovalPath]]:
    """Yield each field that a template reads after the stream's records are transformed, with the template's stream."""
    for other in streams.values():
        references = []
        if other.parent == stream.name:
            references += find_variable_references(other.templated_settings | {"recursive": None}, "parent")
        if other is stream and stream.recursive:
            references += find_variable_references(stream.recursive.dump_user_config(), "parent", "record")
        for path in dict.fromkeys(reference.path for reference in references):
            yield other.name, tuple(step for step in path if isinstance(step, str))
