"""The fingerprint of the settings that determine which keys a stream has."""

from collections.abc import Mapping, Sequence
from typing import Any

from rest_core.config.request import RequestConfig
from rest_core.helpers.json import compute_fingerprint
from rest_core.helpers.masking import is_credential_field_name, is_credential_name
from rest_core.templates.template import get_referenced_fields
from tap_rest.config import TapConfig
from tap_rest.config.filters import find_filter_inputs, is_filter_header
from tap_rest.config.stream import StreamConfig
from tap_rest.partitions.context import ShardFilter
from tap_rest.state.environment import hash_environment_values
from tap_rest.state.fingerprint import compute_query_fingerprint


def compute_key_set(
    config: TapConfig,
    stream: StreamConfig,
    primary_keys: Sequence[str],
    raw_variables: Mapping[str, Any],
    parent_key_set: str | None,
) -> str:
    """Return the fingerprint of a stream's keys. It is stored, and a different one discards the stored keys.

    Args:
        config: The top-level settings.
        stream: The settings that the user chose for the stream.
        primary_keys: The stream's key columns, including those that the tap adds.
        raw_variables: The unrendered `variables` setting.
        parent_key_set: The fingerprint of the parent stream, if any.
    """
    query = compute_query_fingerprint(config, stream, raw_variables)
    start_date = None
    if stream.replication_key or stream.uses_time_range:
        start_date = config.start_date if stream.start_date is None else stream.start_date
    key_columns = {name: stream.columns[name].dump_user_config() for name in primary_keys if name in stream.columns}
    shape = [stream.records, stream.explode, stream.pagination.stop_when, stream.timezone, stream.xslt]
    partitioning = [sorted(stream.for_each), bool(stream.parent_batch_size)]
    settings: list[Any] = [query.settings, query.environment, start_date, primary_keys, key_columns]
    settings += [shape, partitioning]
    if filters := _find_other_filters(config, stream):
        used_variables = {name: raw_variables.get(name) for name in sorted(get_referenced_fields("vars", filters))}
        settings += [filters, used_variables, hash_environment_values(filters, raw_variables)]
    if shard_id := ShardFilter(config.shard).shard_id:  # Each shard has its own entries and run numbers.
        settings.append(shard_id)
    return compute_fingerprint([parent_key_set, *settings])


def _find_other_filters(config: TapConfig, stream: StreamConfig) -> list[Any]:
    """Return the settings that can select records, but that a bookmark's fingerprint does not cover."""
    filters = find_filter_inputs(stream)
    if stream.incremental.end:
        filters.append(stream.incremental.end)
    requests: list[RequestConfig] = [stream, *stream.before]
    if stream.recursive:
        requests.append(stream.recursive)

    for request in requests:
        for name, value in sorted((config.params | request.params).items()):
            if is_credential_name(name) and not is_credential_field_name(name):  # Such as `authorization_status`.
                filters.append({name: value})
        for name, value in sorted((config.headers | request.headers).items()):
            if is_filter_header(name):
                filters.append({name: value})
    return filters
