"""Finds the config errors that involve more than one setting or stream."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from rest_core.config.loader import depends_on_now
from rest_core.errors import format_suggestion
from rest_core.templates.template import find_variable_references
from tap_rest.config.dependencies import StreamConfigs, get_root_name, get_tree_dependencies, iter_stream_and_ancestors
from tap_rest.config.dropped_columns import find_drop_columns_errors
from tap_rest.config.pagination import (
    CursorPaginationConfig,
    CustomPaginationConfig,
    OffsetPaginationConfig,
    PageNumberPaginationConfig,
)
from tap_rest.config.read_patterns import find_read_pattern_errors
from tap_rest.config.stream import StreamConfig

_BUILT_IN_PAGE_FIELDS = ("number", "offset", "cursor", "size")


def find_stream_errors(
    streams: Sequence[StreamConfig],
    *,
    has_start_date: bool,
    protocol: str | None = None,
    skipped_indexes: Collection[int] = (),
) -> list[str]:
    """Return a message, prefixed with its config path, for each cross-field error in `streams`.

    Args:
        streams: The `streams` setting.
        has_start_date: Whether there is a top-level `start_date`, or state to start from.
        protocol: The `protocol` setting.
        skipped_indexes: The indexes of streams that are not checked, but that other streams may refer to.
    """
    streams_by_name = {stream.name: stream for stream in streams}
    name_counts = Counter(stream.name for stream in streams)
    name_counts.update(f"{stream.name}_errors" for stream in streams if stream.on_error == "redirect")

    errors = []
    for index, stream in enumerate(streams):
        if index in skipped_indexes:
            continue
        stream_errors = [
            *_find_name_errors(stream, name_counts, protocol),
            *_find_odata_errors(stream, protocol),
            *_find_dependency_errors(stream, streams_by_name),
            *_find_variable_errors(stream, streams_by_name),
            *find_read_pattern_errors(stream),
            *find_drop_columns_errors(stream, streams_by_name),
        ]
        is_request_built_by_protocol = protocol and (stream.path is None or stream.odata)
        if not is_request_built_by_protocol:
            stream_errors += find_request_errors(stream, has_start_date=has_start_date)
        errors += [f"streams[{index}].{error}" for error in stream_errors]

    errors += _find_cycle_errors(streams_by_name)
    return errors


def find_request_errors(stream: StreamConfig, *, has_start_date: bool) -> Iterator[str]:
    """Yield the errors that depend on the stream's request.

    The request of an OData stream is built from the service's metadata, so this check runs later for such a stream.
    """
    yield from _find_pagination_errors(stream)
    yield from _find_incremental_errors(stream, has_start_date=has_start_date or stream.start_date is not None)


def find_shard_errors(streams: Sequence[StreamConfig], raw_config: Mapping[str, Any]) -> Iterator[str]:
    """Yield an error for each stream that is sharded by time window and has no fixed `start_date`.

    All shards must compute the same window boundaries, although they start at different times.
    """
    for index, stream in enumerate(streams):
        if not stream.shards_by_window:
            continue
        if stream.start_date is None:
            raw_start_date = raw_config.get("start_date")
        else:
            raw_start_date = raw_config["streams"][index].get("start_date")
        if raw_start_date is None or depends_on_now(raw_start_date, raw_config):
            yield f"streams[{index}].incremental.window: with `shard`, requires a `start_date` that does not use `now`"


def _find_name_errors(stream: StreamConfig, name_counts: Counter[str], protocol: str | None) -> Iterator[str]:
    is_odata = protocol or stream.odata
    if stream.path is None and stream.parent is None and not is_odata:
        yield "path: is required"
    elif not stream.name:
        yield "name: is required, because `path` has no literal segment to use as the default"
    elif name_counts[stream.name] > 1:
        yield f"name: duplicate stream name `{stream.name}`; set a unique `name` for each stream"


def _find_odata_errors(stream: StreamConfig, protocol: str | None) -> Iterator[str]:
    if stream.transforms and (stream.odata or (protocol and stream.path is None)):
        yield "transforms: cannot be used on an OData stream, whose schema comes from `$metadata`; use `columns`"
    if stream.odata and not protocol:
        yield "odata: requires `protocol: odata` at the top level"
    elif stream.uses_delta_link:
        has_other_bookmark = stream.replication_key or stream.incremental.token
        has_pagination = stream.pagination.size or stream.pagination.type != "auto"
        if has_other_bookmark or has_pagination:
            yield "odata.delta: cannot be combined with `replication_key`, `incremental.token` or `pagination`"


def _find_dependency_errors(stream: StreamConfig, streams: StreamConfigs) -> Iterator[str]:
    if stream.parent is not None and stream.parent not in streams:
        yield f"parent: unknown stream `{stream.parent}`{format_suggestion(stream.parent, streams)}"
    for name in stream.after:
        if name not in streams:
            yield f"after: unknown stream `{name}`{format_suggestion(name, streams)}"

    parent = streams.get(stream.parent or "")
    # The topmost ancestor has a known parent only if the ancestors form a cycle.
    if parent and streams[get_root_name(stream, streams)].parent in streams:
        yield f"parent: circular dependency: {_format_parent_cycle(stream, streams)}"
    if stream.parent is None and (stream.request_uses("parent") or stream.changed_only):
        yield "parent: is required by `changed_only` and by `{{ parent }}`"
    if stream.changed_only and parent and not parent.is_incremental:
        yield "changed_only: requires a parent with a `replication_key` or an `incremental.token`"
    if stream.uses_parent_response and stream.for_each:
        yield "path: is required with `for_each`"


def _format_parent_cycle(stream: StreamConfig, streams: StreamConfigs) -> str:
    ancestors = list(iter_stream_and_ancestors(stream, streams))
    names = [ancestor.name for ancestor in ancestors]
    return " -> ".join([*names, str(ancestors[-1].parent)])


def _find_cycle_errors(streams: StreamConfigs) -> Iterator[str]:
    try:
        TopologicalSorter(get_tree_dependencies(streams)).prepare()
    except CycleError as error:
        cycle = " -> ".join(reversed(error.args[1]))  # graphlib lists each dependency before its dependent.
        yield f"streams: circular dependency: {cycle}; check `after` and the SQL in `for_each`"


def _find_variable_errors(stream: StreamConfig, streams: StreamConfigs) -> Iterator[str]:
    """Yield an error for each template variable that the config alone shows to be undefined."""
    if stream.uses_parent_response:  # Its templates are rendered with the parent's template context.
        return
    if stream.request_uses("record"):
        yield "path: `record` is defined only in `where` and `columns`; the parent record is `parent`"

    fields_by_variable = _get_variable_fields(stream, streams)
    for setting_name, value in stream.templated_settings.items():
        for root, path in find_variable_references(value, skip_guarded=True):
            if path and root in fields_by_variable and path[0] not in fields_by_variable[root]:
                suggestion = format_suggestion(path[0], fields_by_variable[root])
                yield f"{setting_name}: `{root}.{path[0]}` is undefined{suggestion}"


def _get_variable_fields(stream: StreamConfig, streams: StreamConfigs) -> dict[str, list[str]]:
    """Return the field names of the template variables `each`, `before` and `page`.

    A variable is omitted if its fields are not all known: an SQL query adds its columns only at run time.
    """
    fields_by_variable = {}

    ancestors = list(iter_stream_and_ancestors(stream, streams))
    if ancestors[-1].parent is None:
        fields_by_variable["each"] = [name for ancestor in ancestors for name in ancestor.for_each]

    if not any(step.sql for step in stream.before):
        fields_by_variable["before"] = [name for step in stream.before for name in step.values]

    if not isinstance(stream.pagination, CustomPaginationConfig):
        fields_by_variable["page"] = list(_BUILT_IN_PAGE_FIELDS)
    elif not stream.pagination.sql:
        fields_by_variable["page"] = [*_BUILT_IN_PAGE_FIELDS, *stream.pagination.values]
    return fields_by_variable


def _find_pagination_errors(stream: StreamConfig) -> Iterator[str]:
    pagination = stream.pagination
    param = getattr(pagination, "param", None)

    is_cursor = isinstance(pagination, CursorPaginationConfig)
    if is_cursor and not param and not stream.request_uses("page", "cursor"):
        yield "pagination.param: is required, unless a template uses `{{ page.cursor }}`"

    is_numeric = isinstance(pagination, (PageNumberPaginationConfig, OffsetPaginationConfig))
    if is_numeric and not param and not stream.request_uses("page"):
        yield "pagination.param: is required, unless a template uses `{{ page.number }}` or `{{ page.offset }}`"

    sends_params_in_body = pagination.in_ == "body" and (param or pagination.size_param)
    has_text_body = isinstance(stream.body, str) and stream.body_format != "json"
    if sends_params_in_body and has_text_body:
        yield "pagination.in: `body` requires a structured request body; in a string body, use `{{ page.cursor }}`"

    if pagination.restart_after and not (stream.incremental.sorted and stream.request_uses("since")):
        yield "pagination.restart_after: requires `incremental.sorted` and a request that uses `{{ since }}`"


def _find_incremental_errors(stream: StreamConfig, *, has_start_date: bool) -> Iterator[str]:
    if stream.uses_parent_response:
        return

    incremental = stream.incremental
    has_window_end = stream.request_uses("until") or incremental.gap is not None
    if incremental.window and not (stream.request_uses("since") and has_window_end):
        yield "incremental.window: requires a request that uses both `{{ since }}` and `{{ until }}`; or use `for_each`"
    if incremental.window and not has_start_date:
        yield "incremental.window: requires a `start_date`"
    if incremental.window and incremental.token:
        yield "incremental.token: cannot be combined with `window`"
    if incremental.sorted and not stream.replication_key:
        yield "incremental.sorted: requires a `replication_key`"
    if incremental.token and not (stream.request_uses("token") or stream.uses_delta_link):
        yield "incremental.token: requires a request that uses `{{ token }}`"
    if stream.request_uses("token") and not (incremental.token or stream.uses_delta_link):
        yield "incremental.token: is required by `{{ token }}`"
