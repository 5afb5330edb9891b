"""The steps of `transforms`."""

import copy

import pytest
from pydantic import ValidationError

from rest_core.errors import RestError
from tap_rest.config.transforms import TransformConfig
from tap_rest.transform.steps import TransformPipeline, convert_to_snake_case


def apply_steps(steps, *records):
    pipeline = TransformPipeline([TransformConfig.model_validate(step) for step in steps], ["_index"])
    return pipeline.apply_steps(list(records), {})


@pytest.mark.parametrize(
    ("step", "record", "expected"),
    [
        pytest.param({"set": {"a.b": "{{ record.id }}"}}, {"id": 1}, {"id": 1, "a": {"b": 1}}, id="set-creates-object"),
        pytest.param({"set": {"a.b": [1]}}, {"a": {"c": 2}}, {"a": {"b": [1], "c": 2}}, id="set-keeps-siblings"),
        pytest.param({"set": {"['a.b']": None}}, {}, {"a.b": None}, id="set-dotted-key"),
        pytest.param({"set": {"a": 1, "b": "{{ record.a + 1 }}"}}, {}, {"a": 1, "b": 2}, id="set-in-order"),
        pytest.param({"set": {"a": 1}, "when": "{{ record.id > 1 }}"}, {"id": 1}, {"id": 1}, id="false-condition"),
        pytest.param({"drop": ["a.b", "x.y"]}, {"a": {"b": 1, "c": 2}}, {"a": {"c": 2}}, id="drop"),
        pytest.param({"drop": "a[*].b"}, {"a": [{"b": 1}, 2]}, {"a": [{}, 2]}, id="drop-in-items"),
        pytest.param({"drop": "a[1].b"}, {"a": [{"b": 1}, {"b": 2}]}, {"a": [{"b": 1}, {}]}, id="drop-at-index"),
        pytest.param({"drop": "$..b"}, {"b": 1, "a": [{"c": {"b": 2}}]}, {"a": [{"c": {}}]}, id="drop-at-any-depth"),
        pytest.param({"hoist": "a"}, {"id": 1, "a": {"b": 2}}, {"id": 1, "b": 2}, id="hoist"),
        pytest.param({"hoist": "a"}, {"a": {"a": 2}}, {"a": 2}, id="hoist-own-name"),
        pytest.param({"hoist": "a"}, {"a": None}, {"a": None}, id="hoist-null"),
        pytest.param(
            {"hoist": "a", "prefix": "a_", "keep": True}, {"a": {"b": 2}}, {"a": {"b": 2}, "a_b": 2}, id="hoist-copy"
        ),
        pytest.param(
            {"hoist": "a", "replace": True},
            {"id": 1, "_index": 0, "a": {"id": 2}},
            {"id": 2, "_index": 0},
            id="hoist-replace",
        ),
        pytest.param(
            {"hoist": "a", "on_conflict": "skip"}, {"b": 1, "a": {"b": 2}}, {"b": 1, "a": {"b": 2}}, id="hoist-skip"
        ),
        pytest.param({"hoist": "a", "on_conflict": "overwrite"}, {"b": 1, "a": {"b": 2}}, {"b": 2}, id="overwrite"),
        pytest.param({"rename_keys": "lower"}, {"A": {"B": 1}}, {"a": {"B": 1}}, id="rename-top-level"),
        pytest.param(
            {"rename_keys": {"replace": [{"pattern": " +", "with": "_"}]}, "nested": True},
            {"a  b": {"c d": [{"e f": 1}]}},
            {"a_b": {"c_d": [{"e f": 1}]}},
            id="rename-nested",
        ),
    ],
)
def test_step_transforms_a_copy_of_the_record(step, record, expected):
    original = copy.deepcopy(record)

    assert apply_steps([step], record) == [expected]
    assert record == original


def test_where_step_reads_the_record_before_later_steps():
    steps = [{"where": "{{ record.is_public }}"}, {"drop": "is_public"}]

    assert apply_steps(steps, {"id": 1, "is_public": True}, {"id": 2}) == [{"id": 1}]


@pytest.mark.parametrize(
    ("step", "record", "message"),
    [
        pytest.param({"hoist": "a"}, {"b": 1, "a": {"b": 2}}, "overwrite the field `b`", id="hoist"),
        pytest.param({"rename_keys": "lower"}, {"a": 1, "A": 2}, "two fields the key `a`", id="rename"),
        pytest.param({"set": {"a.b": 1}}, {"a": "text"}, "not an object", id="set"),
    ],
)
def test_step_that_would_lose_a_value_fails(step, record, message):
    with pytest.raises(RestError, match=message):
        apply_steps([step], record)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        pytest.param({}, "exactly one", id="no-action"),
        pytest.param({"drop": "a", "hoist": "b"}, "exactly one", id="two-actions"),
        pytest.param({"drop": "a", "prefix": "b"}, "`prefix` cannot be combined with `drop`", id="foreign-option"),
        pytest.param({"set": {"a[*].b": 1}}, "field names only", id="wildcard"),
        pytest.param({"drop": "a[0]"}, "ends with a field name", id="index"),
    ],
)
def test_invalid_step_is_rejected(step, message):
    with pytest.raises(ValidationError, match=message):
        TransformConfig.model_validate(step)


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("firstName", "first_name"),
        ("First  Name", "first_name"),
        ("address1", "address_1"),
        ("2fa", "_2_fa"),
        ("_id", "_id"),
        ("Café", "cafe"),
        ("Имя", "имя"),
    ],
)
def test_snake_case_separates_words_and_numbers(key, expected):
    assert convert_to_snake_case(key) == expected
