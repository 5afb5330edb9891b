"""The config errors of parent batches, recursion and window splitting."""

import pytest

from rest_core.config.request import StreamRequestConfig
from tap_rest.config.read_patterns import find_read_pattern_errors
from tap_rest.config.stream import StreamConfig
from target_rest.config_validation import find_route_errors

BATCHED = {"parent": "orders", "parent_batch_size": 5, "body": {"ids": "{{ parents }}"}}
RECURSIVE = {"primary_keys": ["id"], "recursive": {"path": "/items/{{ parent.id }}"}}
SPLIT_RULES = [{"status": 413, "do": "split"}]


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [
        pytest.param(BATCHED | {"parent": None}, "requires `parent`", id="batch-without-parent"),
        pytest.param(BATCHED | {"body": None}, "uses `{{ parents }}`", id="batch-without-parents"),
        pytest.param(BATCHED | {"parent_batch_size": None}, "is required by", id="parents-without-batch"),
        pytest.param(BATCHED | {"where": "{{ parent.id }}"}, "`parent` is undefined", id="batch-with-parent"),
        pytest.param(BATCHED | {"replication_key": "at"}, "`changed_only`", id="batch-with-bookmark"),
        pytest.param(RECURSIVE | {"primary_keys": []}, "`primary_keys`", id="recursive-without-keys"),
        pytest.param(RECURSIVE | {"recursive": {"path": "/a"}}, "uses `{{ parent }}`", id="recursive-constant"),
        pytest.param(RECURSIVE | {"params": {"a": "{{ since }}"}}, "unchanged record", id="recursive-since"),
        pytest.param(RECURSIVE | {"resume": True}, "`resume`", id="recursive-resume"),
        pytest.param({"on_reply": SPLIT_RULES}, "`incremental.window`", id="rule-without-window"),
        pytest.param({"before": [{"path": "/a", "on_reply": SPLIT_RULES}]}, "`incremental.window`", id="step-rule"),
        pytest.param({"incremental": {"max_records": 5}}, "`incremental.window`", id="cap-without-window"),
    ],
)
def test_unsafe_combination_is_rejected(settings, expected_error):
    [error] = find_read_pattern_errors(StreamConfig(path="/items", **settings))

    assert expected_error in error


def test_target_rejects_split_rule():
    [error] = find_route_errors(StreamRequestConfig(path="/items", on_reply=SPLIT_RULES), has_files_root=False)

    assert "`do: split` is supported only by the tap" in error
