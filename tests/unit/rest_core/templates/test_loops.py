"""Loops in structured data, and the `reshape` filter."""

from decimal import Decimal

import pytest

from rest_core.errors import TemplateError
from rest_core.templates.context import PlaceholderValue
from rest_core.templates.template import compile_value, find_variable_references

RECORD = {
    "id": 7,
    "lines": [{"sku": "a", "price": Decimal("1.50"), "tags": ["x"]}, {"sku": "b", "tags": []}],
    "empty": [],
    "null": None,
    "text": "[1]",
}
LINES_KEY = "{% for line in record.lines %}"


def render_value(value):
    return compile_value(value)({"record": RECORD})


@pytest.mark.parametrize(
    "value",
    [
        {
            LINES_KEY: {
                "order": "{{ record.id }}",
                "price": "{{ line.price }}",
                "ref": "{{ loop.index }}-{{ line.sku }}",
            }
        },
        "{{ record.lines | reshape({'order': record.id, 'price': item.price, 'ref': loop.index ~ '-' ~ item.sku}) }}",
    ],
)
def test_items_keep_their_types_and_a_missing_field_is_null(value):
    assert render_value(value) == [
        {"order": 7, "price": Decimal("1.50"), "ref": "1-a"},
        {"order": 7, "price": None, "ref": "2-b"},
    ]
    assert {reference.root for reference in find_variable_references(value)} == {"record"}


@pytest.mark.parametrize(
    "value",
    [
        {LINES_KEY: {"{% for tag in line.tags %}": "{{ line.sku }}{{ tag }}"}},
        {LINES_KEY: "{{ line.tags | reshape(line.sku ~ item) }}"},
        "{{ record.lines | reshape(line.tags | reshape(line.sku ~ item), 'line') }}",
    ],
)
def test_inner_loop_sees_the_outer_item(value):
    assert render_value(value) == [["ax"], []]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"{% for line in record.lines if not line.price %}": ["{{ line.sku }}", "{{ loop.first }}"]}, [["b", True]]),
        ({"{% for n in record.empty if record.id else [1] %}": "{{ n }}"}, []),
        ({"{% for n in record.null %}": "{{ n }}"}, None),
        ({"{% for n in record.text | fromjson %}": "{{ n + 1 }}"}, [2]),
        ({LINES_KEY: {"{{ line.sku }}": 1}}, [{"a": 1}, {"b": 1}]),
        ("{{ record.null | reshape(item) }}", None),
        ("{{ record.lines | reshape(item.sku in ['a']) }}", [True, False]),
        ("{% set n = 2 %}{{ [1, 2] | reshape(item * n) | join(',') }}", "2,4"),
    ],
)
def test_loop_variants(value, expected):
    assert render_value(value) == expected


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"{% for n in record.text %}": "{{ n }}"}, "fromjson"),
        ({"{% for n in record.linez %}": "{{ n }}"}, "did you mean `lines`"),
        ({LINES_KEY: "{{ lime.sku }}"}, "unknown variable `lime`"),
        ({LINES_KEY: 1, "other": 2}, "not a valid template"),
        ("{{ record.lines | reshape }}", "takes an expression"),
    ],
)
def test_invalid_loop_raises(value, message):
    with pytest.raises(TemplateError, match=message):
        render_value(value)


def test_loop_over_a_placeholder_is_the_placeholder():
    render = compile_value({"{% for n in before.ids %}": "{{ n }}"})

    assert render({"before": PlaceholderValue("before")}) == "before.ids"
