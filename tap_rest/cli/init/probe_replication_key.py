"""Probes an endpoint for a replication key, and for a query parameter that filters by it."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from rest_core.helpers.datetimes import EPOCH, to_aware_datetime
from rest_core.helpers.json import Record
from rest_core.helpers.text import to_text
from rest_core.scaffold.yaml_writer import CommentedConfig, CommentedValue, RawTemplate, mark_as_guess
from tap_rest.cli.init.conventions import (
    flatten_own_fields,
    get_since_param_candidates,
    guess_creation_key,
    guess_replication_keys,
)
from tap_rest.cli.init.probe import Probe, ProbePage

_DATE_LENGTH = len("2024-01-31")


def detect_replication_key(probe: Probe, first_page: ProbePage) -> CommentedConfig:
    """Return the stream settings for incremental replication, or an empty dict if no field has a suitable name.

    The replication key is enabled only if the API demonstrably filters by it without dropping a newer record.
    Otherwise it is commented out.
    """
    if not first_page.records:
        return {}
    keys = guess_replication_keys(flatten_own_fields(first_page.records[0]))
    for key in keys:
        for param, since in _iter_filter_candidates(first_page.records, key):
            if param in probe.stream_settings.get("params", {}):
                continue
            if settings := _verify_filter_param(probe, first_page, key, param, since):
                return settings
    if keys:
        return {"replication_key": suggest_replication_key(keys[0])}
    return _detect_creation_filter(probe, first_page)


def suggest_replication_key(key: str) -> CommentedValue:
    """Return a commented-out `replication_key` value, for the user to verify."""
    reason = "every change updates this field. If so, uncomment it for incremental replication."
    return mark_as_guess(key, reason, is_commented_out=True)


def suggest_since_filter(param: str) -> CommentedConfig:
    """Return a commented-out query parameter that sends the bookmark."""
    reason = "uncomment this together with `replication_key`."
    return {param: mark_as_guess(RawTemplate("{{ since }}"), reason, is_commented_out=True)}


def suggest_creation_key(key: str) -> CommentedValue:
    """Return a commented-out `replication_key` value for a creation time, with which a sync misses every update."""
    reason = "records never change after they are created. If so, uncomment this for incremental replication."
    return mark_as_guess(key, reason, is_commented_out=True)


def _detect_creation_filter(probe: Probe, first_page: ProbePage) -> CommentedConfig:
    """Return commented-out settings for a filter on the creation time, such as Stripe's `created[gte]`."""
    key = guess_creation_key(first_page.records[0])
    if key is None or probe.body_params:
        return {}
    for param, since in _iter_filter_candidates(first_page.records, key):
        is_new_param = param.startswith("created") and param not in probe.stream_settings["params"]
        if is_new_param and _verify_filter_param(probe, first_page, key, param, since):
            return {"params": suggest_since_filter(param), "replication_key": suggest_creation_key(key)}
    return {}


def _iter_filter_candidates(records: list[Record], key: str) -> Iterator[tuple[str, datetime]]:
    """Yield each parameter that may filter by `key`, with a value that excludes some of `records`."""
    timestamps = _get_timestamps(records, key)
    thresholds = sorted(set(timestamps))[1:]
    if not thresholds:
        return
    for param in get_since_param_candidates(key):
        yield param, thresholds[(len(thresholds) - 1) // 2]

    # A parameter that is named only `since` could filter by another timestamp, such as the creation time. Its value
    # must therefore select other records by `key` than by any other timestamp.
    other_columns = [_get_timestamps(records, name) for name in flatten_own_fields(records[0]) if name != key]
    for threshold in thresholds:
        selection = [timestamp >= threshold for timestamp in timestamps]
        if all([timestamp >= threshold for timestamp in column] != selection for column in other_columns):
            yield "since", threshold
            return


def _get_timestamps(records: list[Record], key: str) -> list[datetime]:
    """Return the values of `key`, or an empty list if any is not a timestamp."""
    timestamps = [timestamp for record in records if (timestamp := _parse_timestamp(record, key))]
    return timestamps if len(timestamps) == len(records) else []


def _verify_filter_param(probe: Probe, first_page: ProbePage, key: str, param: str, since: datetime) -> CommentedConfig:
    """Send `since` as `param`, and return the stream settings if the API omits the older records and no newer ones."""
    since_value = next(
        _get_value(record, key) for record in first_page.records if _parse_timestamp(record, key) == since
    )
    filtered_page = probe.with_settings(params={param: since_value}).try_fetch_page(1)
    if filtered_page is None or not filtered_page.records:
        return {}
    for record in filtered_page.records:
        timestamp = _parse_timestamp(record, key) or EPOCH
        if timestamp < since:
            return {}

    missing_timestamps = set()
    for record_hash, record in zip(first_page.record_hashes, first_page.records, strict=True):
        timestamp = _parse_timestamp(record, key) or since
        if timestamp >= since and record_hash not in filtered_page.record_hashes:
            missing_timestamps.add(timestamp)
    if any(timestamp > since for timestamp in missing_timestamps):
        return {}

    settings: CommentedConfig = {
        "params": {param: RawTemplate("{{ since }}")},
        "replication_key": CommentedValue(key, f"Tried: `{param}` filtered out the older records, and no others."),
    }
    is_filter_exclusive = since in missing_timestamps
    if is_filter_exclusive:
        lookback = "1d" if _is_date(to_text(since_value)) else "1s"
        comment = "The API's filter is exclusive: it omits records that equal the bookmark."
        settings["incremental"] = CommentedValue({"lookback": lookback}, comment)
    return settings


def _is_date(text: str) -> bool:
    """Return whether a replication key value is a date without a time. A Unix time has the same length."""
    return len(text) == _DATE_LENGTH and "-" in text


def _get_value(record: Record, key: str) -> Any:
    return flatten_own_fields(record).get(key) if "." in key else record.get(key)


def _parse_timestamp(record: Record, key: str) -> datetime | None:
    try:
        return to_aware_datetime(to_text(_get_value(record, key)))
    except ValueError, ArithmeticError:
        return None
