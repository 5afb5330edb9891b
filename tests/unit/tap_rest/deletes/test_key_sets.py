"""The settings whose change starts a new set of keys."""

import pytest

from rest_core.config.loader import validate_config
from tap_rest.config import TapConfig
from tap_rest.deletes.key_sets import compute_key_set


def compute_stream_key_set(settings, value):
    stream = {"path": "/items", "primary_keys": ["id"], **settings(value)}
    variables = {"status": value}
    config = validate_config({"base_url": "https://a.test", "variables": variables, "streams": [stream]}, TapConfig)
    return compute_key_set(config, config.streams[0], ["id"], variables, None)


@pytest.mark.parametrize(
    "settings",
    [
        lambda value: {"params": {"authorization_status": value}},
        lambda value: {"headers": {"X-Status": value}},
        lambda value: {"headers": {"If-Modified-Since": value}},
        lambda value: {"headers": {"X-Status": "{{ vars.status }}"}},
        lambda value: {"columns": {"state": f"$.{value}"}, "where": "{{ record.state }}"},
        lambda value: {"transforms": [{"set": {"id": value}}]},
        lambda value: {"incremental": {"end": f"202{len(value)}-01-01"}, "replication_key": "at"},
    ],
)
def test_changed_filter_starts_a_new_set(settings):
    assert compute_stream_key_set(settings, "open") != compute_stream_key_set(settings, "closed")


@pytest.mark.parametrize(
    "settings",
    [
        lambda value: {"params": {"api_key": value}},
        lambda value: {"headers": {"Authorization": value, "User-Agent": value}},
        lambda value: {"columns": {"label": f"$.{value}"}, "where": "{{ record.state }}"},
    ],
)
def test_other_change_keeps_the_set(settings):
    assert compute_stream_key_set(settings, "open") == compute_stream_key_set(settings, "closed")
