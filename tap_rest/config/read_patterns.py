"""Finds the settings that cannot be combined with parent batches, recursion or window splitting."""

from collections.abc import Iterator

from rest_core.templates.template import uses_variable
from tap_rest.config.stream import StreamConfig


def find_read_pattern_errors(stream: StreamConfig) -> Iterator[str]:
    """Yield a message for each error. It starts with the rest of the config path after `streams[i].`."""
    yield from _find_parent_batch_errors(stream)
    yield from _find_recursion_errors(stream)
    yield from _find_split_errors(stream)


def _find_parent_batch_errors(stream: StreamConfig) -> Iterator[str]:
    if not stream.parent_batch_size:
        if stream.request_uses("parents"):
            yield "parent_batch_size: is required by `{{ parents }}`"
        return

    if stream.parent is None or stream.uses_parent_response:
        yield "parent_batch_size: requires `parent` and `path`"
        return
    if not stream.request_uses("parents"):
        yield "parent_batch_size: requires a request that uses `{{ parents }}`, the list of parent records"
    if uses_variable(stream.templated_settings | {"recursive": None}, "parent"):
        yield "parent_batch_size: `parent` is undefined in a request for several parent records; use `parents`"
    if stream.is_incremental or stream.resume:
        yield (
            "parent_batch_size: cannot be combined with `replication_key`, `incremental.token` or `resume`, because "
            "a batch has different parent records in each run. Set `changed_only`, or `resume` on the parent stream"
        )


def _find_recursion_errors(stream: StreamConfig) -> Iterator[str]:
    if not stream.recursive:
        return

    if stream.path is None or stream.odata:
        yield "recursive: requires `path`, and cannot be combined with `odata`"
    if not stream.primary_keys:
        yield "recursive: requires `primary_keys`, which identify the records that were already visited"
    if not uses_variable(stream.recursive.request_overrides, "parent"):
        yield "recursive: requires a `path`, `params`, `headers` or `body` that uses `{{ parent }}`"
    if any(rule.do == "split" for rule in stream.recursive.list_rules()):
        yield "recursive.on_reply: `do: split` requires `incremental.window`, which a recursive stream cannot have"
    if stream.explode:
        yield "recursive: cannot be combined with `explode`; move `explode` to a child stream"
    if stream.resume or stream.incremental.sorted:
        yield "recursive: cannot be combined with `resume` or `incremental.sorted`, because levels have no common order"

    range_variables = ("since", "until", "token")
    is_filtered_by_api = any(map(stream.request_uses, range_variables))
    if is_filtered_by_api or uses_variable(stream.recursive.request_overrides, *range_variables):
        yield (
            "recursive: cannot be combined with `since`, `until` or `token` in a request, because the API would omit "
            "an unchanged record whose descendants have changed. With only `replication_key`, the tap filters records"
        )


def _find_split_errors(stream: StreamConfig) -> Iterator[str]:
    if not stream.splits_windows:
        return

    subject = "incremental.max_records:" if stream.incremental.max_records else "on_reply: `do: split`"
    if not stream.incremental.window or stream.uses_parent_response:
        yield f"{subject} requires a request with `incremental.window`, the time range to halve"
    if stream.pagination.restart_after:
        yield f"{subject} cannot be combined with `pagination.restart_after`; remove one of them"
