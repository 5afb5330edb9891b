"""Decides whether a stream's state has moved past records that the stream has written.

If it has not, the next run reads the same records again, so publishing them early would duplicate them.
"""

from collections.abc import Mapping
from typing import Any

from rest_core.helpers.json import Record, compute_fingerprint, decode_record
from tap_rest.config.dependencies import StreamConfigs, iter_stream_and_ancestors

# The fields that do not determine where a read starts. Any other field counts as progress, so no record can be lost.
_DESCRIPTIVE_FIELDS = frozenset(
    {"state_version", "query", "env", "shard", "columns", "for_each_keys", "list_lengths"}
    | {"replication_key", "short_of_total"}
)
_DELETE_PROGRESS_FIELDS = ("tombstone_run", "record_run", "full_read_at")
_RESUME_FIELD = "resume_checkpoint"


def compute_read_position(state: Record, stream_name: str, stream_configs: StreamConfigs) -> str:
    """Return a hash of the fields of `state` that determine which records of a stream the next run skips.

    Args:
        state: A Singer state. The entry of each stream may be raw JSON.
        stream_name: The stream, which must be in `stream_configs`.
        stream_configs: The settings of all streams. The checkpoint of an ancestor with `resume` covers its descendants.
    """
    bookmarks = state.get("bookmarks", {})
    _, *ancestors = iter_stream_and_ancestors(stream_configs[stream_name], stream_configs)
    positions: list[Any] = [_select_position_fields(decode_record(bookmarks.get(stream_name, {})))]
    for ancestor in ancestors:
        positions.append(decode_record(bookmarks.get(ancestor.name, {})).get(_RESUME_FIELD) or None)
    return compute_fingerprint(positions)


def _select_position_fields(stream_state: Mapping[str, Any]) -> Record:
    """Return the non-empty fields that are not descriptive, including those of partitions and of parent bookmarks."""
    position = {}
    for name, value in stream_state.items():
        if name == "partitions" and value:
            value = [fields for fields in map(_select_position_fields, value) if fields.keys() != {"context"}]
        elif name == "deletes" and value:
            value = [value[0][field] for field in _DELETE_PROGRESS_FIELDS if value[0].get(field)]
        elif name.startswith("parent") and isinstance(value, Mapping):
            value = _select_position_fields(value)
        if name not in _DESCRIPTIVE_FIELDS and value not in (None, [], {}):
            position[name] = value
    return position
