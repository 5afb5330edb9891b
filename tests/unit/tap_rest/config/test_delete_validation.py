"""The settings that `detect_deletes` cannot be combined with."""

import pytest

from rest_core.config.loader import validate_config
from rest_core.errors import ConfigError
from tap_rest.config import TapConfig

SHARD = {"shard": {"index": 0, "count": 2}}
TIME_RANGE = {"replication_key": "at", "params": {"a": "{{ since }}", "b": "{{ until }}"}, "start_date": "2024-01-01"}
AGE_FILTER = {
    "transforms": [{"set": {"limit": "{{ now }}"}}],
    "columns": {"is_recent": "{{ record.at > record.limit }}"},
    "where": "{{ record.is_recent }}",
}
BATCH = {"parent": "orders", "parent_batch_size": 2, "params": {"ids": "{{ parents }}"}}


def validate_stream(stream, parent=None, **config):
    streams = [
        {"path": "/orders", "replication_key": "at", **(parent or {})},
        {"path": "/items", "primary_keys": ["id"], "detect_deletes": True, **stream},
    ]
    return validate_config({"base_url": "https://a.test", "sync_store": "a.db", "streams": streams} | config, TapConfig)


@pytest.mark.parametrize(
    ("stream", "config", "expected_message"),
    [
        pytest.param({}, {"sync_store": None}, "sync_store: sync.db", id="no-store"),
        pytest.param({"params": {"day": "{{ now }}"}}, {}, "`now` in the query", id="now-in-params"),
        pytest.param({"headers": {"If-Modified-Since": "{{ now }}"}}, {}, "header `If-Mod", id="now-in-header"),
        pytest.param({}, {"headers": {"X-From-Timestamp": "{{ now }}"}}, "header `X-From", id="now-in-shared-header"),
        pytest.param({"where": "{{ record.at > now }}"}, {}, "`now` in the query", id="now-in-where"),
        pytest.param({"body": "{{ vars.a }}"}, {"variables": {"a": "{{ now }}"}}, "`now` in the", id="now-in-variable"),
        pytest.param({"replication_key": "at"}, {"start_date": "{{ now }}"}, "`start_date`", id="rolling-start-date"),
        pytest.param({"transforms": [{"where": "{{ record.at > now }}"}]}, {}, "`now` in the", id="now-in-step"),
        pytest.param(AGE_FILTER, {}, "`now` in the query", id="now-in-column-of-where"),
        pytest.param({"columns": {"id": "{{ now }}"}}, {}, "`now` in the query", id="now-in-key"),
        pytest.param(TIME_RANGE | {"incremental": {"end": "{{ now }}"}}, {}, "incremental.end", id="moving-end"),
        pytest.param(TIME_RANGE | {"incremental": {"window": "1d"}}, SHARD, "incremental.window", id="sharded-windows"),
        pytest.param({"for_each": {"a": [1]}, "keys_are_global": True}, SHARD, "keys_are_global", id="sharded-keys"),
        pytest.param(BATCH | {"changed_only": True}, {}, "changed_only", id="batch-of-changed-parents"),
    ],
)
def test_unsafe_combination_is_rejected(stream, config, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        validate_stream(stream, **config)


def test_query_of_an_ancestor_is_checked():
    with pytest.raises(ConfigError, match="in the ancestor `orders`"):
        validate_stream({"parent": "orders"}, parent={"params": {"day": "{{ now }}"}})


def test_now_is_allowed_where_it_selects_no_records():
    headers = dict.fromkeys(["Date", "X-Ms-Date", "X-Api-Timestamp", "X-Nonce", "X-Signature"], "{{ now }}")
    stream = {"headers": headers, "columns": {"read_at": "{{ now }}"}}
    assert validate_stream(stream, start_date="{{ now }}").streams[1].detect_deletes.max == "20%"
