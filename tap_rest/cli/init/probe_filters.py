"""Probes an endpoint for the filters that it applies by default, such as GitHub's `state=open`."""

from rest_core.scaffold.yaml_writer import CommentedValue
from tap_rest.cli.init.probe import Probe, ProbePage

_MATCH_ALL_PARAMS = (
    ("state", "all"),
    ("status", "all"),
    ("status", "any"),
    ("scope", "all"),
    ("include_archived", "true"),
    ("include_inactive", "true"),
    ("includeArchived", "true"),
)
_INVALID_VALUE = "unknown-value"


def disable_default_filters(probe: Probe) -> Probe:
    """Return `probe` with the parameters that make the API return the records which it omits by default."""
    if probe.body_params:
        return probe
    for param, value in _MATCH_ALL_PARAMS:
        if param not in probe.stream_settings["params"] and _is_match_all_value(probe, param, value):
            comment = "Tried: the API has this filter, and may omit records without it."
            probe = probe.with_settings(params={param: CommentedValue(value, comment)})
    return probe


def _is_match_all_value(probe: Probe, param: str, value: str) -> bool:
    default_page = probe.fetch_first_page()
    page = probe.with_settings(params={param: value}).try_fetch_page(1)
    if page is None or not page.records or page.page.record_count < default_page.page.record_count:
        return False
    if page.page.record_count > default_page.page.record_count:
        return True
    # The omitted records may all be on later pages. An API that ignores `param` also ignores an invalid value.
    invalid_page = probe.with_settings(params={param: _INVALID_VALUE}).try_fetch_page(1)
    if invalid_page is None or not invalid_page.records:
        return True
    return _get_signature(invalid_page) == _get_signature(default_page) != _get_signature(page)


def _get_signature(page: ProbePage) -> list[object]:
    """Return the records' hashes and the numbers around them, such as a total."""
    return [*page.record_hashes, *(field.value for field in page.pagination_fields if str(field.value).isdecimal())]
