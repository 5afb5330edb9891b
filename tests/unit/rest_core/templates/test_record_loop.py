"""Rendering a template for many records at once gives the same values and errors as rendering it for each."""

import random
from decimal import Decimal

import pytest

from rest_core.errors import RestError
from rest_core.templates.context import SCHEMAS_CONTEXT_KEY
from rest_core.templates.template import Template

VALUES = [None, 0, 7, Decimal("2.50"), "", "7", "false", "2024-01-01", True, [1, "a"], {"b": 1}, {"b": None}, {}]
SOURCES = [
    "{{ record.a }}",
    "{{ record.a.b }}\n",
    "{{ record.a[0] }}-{{ record.c }}{{ vars.limit }}",
    "{{ record.unknown }}!",
    "{{ record.unknown | default(record.a) }}",
    "{{ record.a > vars.limit }}",
    "{{ record.a and not record.c }}",
    "{{ record.a or record.c }}\n",
    "{{ record.a in vars.allowed or record.c == 7 }}",
    "{{ record.a * 2 if record.c }}",
    "{{ record.get('a') ~ record.c }}",
    "{{ record.a.upper() }}",
    "{{ [record.a, record.c] | reshape([item, record.c]) }}",
    "{{ record.a is none }} and {{ record.c | string }}",
    "{{ loop is defined and record.a }}",
    "{{ vars.limit + 1 }}",
    "literal",
]


def build_context():
    schemas = {"record": lambda: {"properties": {"a": {}, "c": {}}}}
    return {"vars": {"limit": 3, "allowed": [7, "a"]}, SCHEMAS_CONTEXT_KEY: schemas}


def get_outcome(function, *arguments):
    try:
        return repr(function(*arguments))
    except RestError as error:
        return type(error), str(error)


def call_for_each(function, records):
    return [function(build_context() | {"record": record}) for record in records]


@pytest.mark.parametrize("source", SOURCES)
def test_record_loop_matches_single_renders(source):
    rng = random.Random(source)
    template = Template(source)
    for _ in range(100):
        record_count = rng.randrange(4)
        records = [{name: rng.choice(VALUES) for name in "ac" if rng.random() < 0.8} for _ in range(record_count)]

        values = get_outcome(template.render_for_each_record, records, build_context())
        flags = get_outcome(template.evaluate_for_each_record, records, build_context())

        assert values == get_outcome(call_for_each, template.render_value, records)
        assert flags == get_outcome(call_for_each, template.evaluate_condition, records)


def test_expression_is_not_rendered_for_each_record(monkeypatch):
    template = Template("{{ record.a > 1 and record.c }}")
    monkeypatch.delattr(Template, "render_value")

    assert template.evaluate_for_each_record([{"a": 2, "c": "0"}, {"a": 2, "c": 1}], build_context()) == [False, True]
