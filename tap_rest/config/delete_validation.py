"""Finds the settings under which a key that a read lacks may still exist, so that `detect_deletes` is unsafe."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rest_core.config.loader import depends_on_now
from rest_core.sync_store.location import describe_missing_store
from rest_core.templates.template import get_referenced_fields, uses_variable
from tap_rest.config.dependencies import iter_stream_and_ancestors
from tap_rest.config.filters import find_filter_inputs, get_record_filters, is_filter_header
from tap_rest.config.stream import StreamConfig

# The settings that determine which records a stream has, and what their keys are.
_QUERY_SETTINGS = ("path", "params", "body", "odata", "records", "recursive", "pagination")
_STEP_SETTINGS = ("path", "params", "body", "sql")


def find_delete_errors(
    streams: Sequence[StreamConfig], raw_config: Mapping[str, Any], *, has_store: bool, is_sharded: bool
) -> Iterator[str]:
    """Yield a message, prefixed with its config path, for each stream that cannot have `detect_deletes`.

    Args:
        streams: The `streams` setting.
        raw_config: The unrendered settings, with `defaults` applied to the streams.
        has_store: Whether `sync_store` is set.
        is_sharded: Whether there are several shards.
    """
    streams_by_name = {stream.name: stream for stream in streams}
    raw_streams = dict(zip(streams_by_name, raw_config.get("streams") or (), strict=False))
    for index, stream in enumerate(streams):
        if not stream.detect_deletes:
            continue
        if not has_store:
            yield f"streams[{index}]: {describe_missing_store('detect_deletes')}"
        for source in iter_stream_and_ancestors(stream, streams_by_name):
            location = "" if source is stream else f" in the ancestor `{source.name}`"
            for setting, consequence in _find_conflicts(source, raw_streams.get(source.name, {}), raw_config):
                yield f"streams[{index}].detect_deletes: cannot be combined with {setting}{location}: {consequence}"
            if is_sharded:
                for setting, consequence in _find_shard_conflicts(source):
                    yield (
                        f"streams[{index}].detect_deletes: cannot be combined with `shard` and {setting}{location}: "
                        f"{consequence}"
                    )


def _find_conflicts(
    stream: StreamConfig, raw_stream: Mapping[str, Any], raw_config: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    """Yield each conflicting setting of `stream`, with its consequence and a remedy."""
    leaves_range = "a record that leaves the range would appear to be deleted"
    if _has_moving_query(stream, raw_stream, raw_config):
        yield "`now` in the query", f"{leaves_range}. Use a fixed value, or `since` with a `replication_key`"
    for name, value in _get_headers(stream, raw_stream, raw_config):
        if is_filter_header(name) and _uses_now(value, raw_config):
            remedy = "Use a fixed value, or `since` with a `replication_key`"
            yield f"`now` in the header `{name}`", f"if it filters records, {leaves_range}. {remedy}"
    uses_start_date = stream.replication_key or stream.uses_time_range
    raw_start_date = raw_stream.get("start_date") or raw_config.get("start_date")
    if uses_start_date and raw_start_date and depends_on_now(raw_start_date, raw_config):
        yield "`now` in `start_date`", f"{leaves_range}. Use a fixed date"
    raw_incremental = raw_stream.get("incremental")
    if isinstance(raw_incremental, Mapping) and depends_on_now(raw_incremental.get("end"), raw_config):
        yield "`now` in `incremental.end`", "each run would start a new set of keys. Use a fixed date"
    if stream.incremental.sorted and stream.pagination.max_pages:
        yield "`incremental.sorted` and `pagination.max_pages`", "a full read would never end. Remove `max_pages`"
    if stream.parent_batch_size and stream.changed_only:
        consequence = "a record cannot be attributed to one parent of its batch. Remove one of them"
        yield "`parent_batch_size` and `changed_only`", consequence


def _find_shard_conflicts(stream: StreamConfig) -> Iterator[tuple[str, str]]:
    consequence = "a record that moves to another shard would appear to be deleted. Read the stream without `shard`"
    if stream.shards_by_window:
        yield "`incremental.window`", consequence
    if stream.parent_batch_size:
        yield "`parent_batch_size`", consequence
    elif stream.keys_are_global and (stream.parent or stream.for_each):
        yield "`keys_are_global`", consequence


def _has_moving_query(stream: StreamConfig, raw_stream: Mapping[str, Any], raw_config: Mapping[str, Any]) -> bool:
    """Return whether a setting that selects or identifies records uses `now`."""
    templates = [
        raw_config.get("base_url"),
        raw_config.get("params"),
        [raw_stream.get(name) for name in _QUERY_SETTINGS],
        [step.get(name) for step in _get_raw_steps(raw_stream) for name in _STEP_SETTINGS],
        get_record_filters(stream),
        find_filter_inputs(stream),
    ]
    return _uses_now(templates, raw_config)


def _get_headers(
    stream: StreamConfig, raw_stream: Mapping[str, Any], raw_config: Mapping[str, Any]
) -> list[tuple[str, Any]]:
    """Return the name and the unrendered value of each header in the requests of `stream`."""
    if stream.uses_parent_response:
        return []
    raw_requests = [raw_config, raw_stream, raw_stream.get("recursive"), *_get_raw_steps(raw_stream)]
    raw_headers = [request.get("headers") for request in raw_requests if isinstance(request, Mapping)]
    return [item for headers in raw_headers if isinstance(headers, Mapping) for item in headers.items()]


def _get_raw_steps(raw_stream: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    raw_steps = raw_stream.get("before") or []
    if isinstance(raw_steps, Mapping):
        return [raw_steps]
    return [step for step in raw_steps if isinstance(step, Mapping)]


def _uses_now(templates: Any, raw_config: Mapping[str, Any]) -> bool:
    """Return whether any of `templates` uses `now`, directly or through `vars`."""
    if uses_variable(templates, "now"):
        return True
    variable_names = get_referenced_fields("vars", templates)
    return any(depends_on_now(f"{{{{ vars[{name!r}] }}}}", raw_config) for name in variable_names)
