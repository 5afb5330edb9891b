"""The filters `literal`, `omit`, `omit_nulls`, `tojson` and `to_datetime`, and ISO 8601 durations in `shift`."""

from decimal import Decimal

import pytest

from rest_core.errors import TemplateError
from rest_core.templates.template import compile_template


def render_expression(expression, value):
    return compile_template(f"{{{{ vars.x | {expression} }}}}").render_value({"vars": {"x": value}})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("12", 12),
        (" -1.5", Decimal("-1.5")),
        ("True", True),
        ("None", None),
        ("['a', {'b': 1}]", ["a", {"b": 1}]),
        ("1,2", [1, 2]),
        ("'a'", "a"),
    ],
)
def test_literal_parses_python_notation(text, expected):
    assert render_expression("literal", text) == expected


@pytest.mark.parametrize("value", ["", "007", "true", "2024-01-01", "1j", "1e999", "{1}", "[len('a')]", "(" * 500, 7])
def test_literal_leaves_other_values_unchanged(value):
    assert render_expression("literal", value) == value


def test_omit_removes_the_matching_fields():
    assert render_expression("omit('id', '_sdc_*')", {"id": 1, "ids": None, "_sdc_a": 2}) == {"ids": None}


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ("compact", '{"b":[1.10,null],"a":"é, <"}'),
        ("spaced", '{"b": [1.10, null], "a": "é, <"}'),
        ("jinja", r'{"a": "\u00e9, \u003c", "b": [1.10, null]}'),
    ],
)
def test_tojson_styles(style, expected):
    assert render_expression(f"tojson('{style}')", {"b": [Decimal("1.10"), None], "a": "é, <"}) == expected


def test_tojson_rejects_an_unknown_style():
    with pytest.raises(TemplateError, match="must be compact, spaced or jinja"):
        render_expression("tojson(2)", {})


def test_omit_nulls_keeps_other_false_values():
    assert render_expression("omit_nulls", {"a": None, "b": 0, "c": ""}) == {"b": 0, "c": ""}


@pytest.mark.parametrize(
    ("expression", "value", "expected"),
    [
        ("to_datetime('%d/%m/%Y') | date", "02/01/2024", "2024-01-02"),
        ("to_datetime(timezone='UTC') | date('%H')", "2024-01-01T05:00:00+02:00", "03"),
        ("shift('-P1M') | date", "2024-03-31", "2024-02-29"),
        ("shift('P1Y2M3D') | date", "2024-11-01", "2026-01-04"),
        ("shift('PT1.5S') | string", "2024-01-01", "2024-01-01T00:00:01.500000Z"),
    ],
)
def test_time_filter_returns_the_expected_time(expression, value, expected):
    assert render_expression(expression, value) == expected
