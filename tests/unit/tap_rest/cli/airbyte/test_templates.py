"""A translated template gives the value that Airbyte gets by rendering it with Jinja and parsing the text."""

import ast
import json
import os
import random
from datetime import UTC, datetime
from decimal import Decimal

import jinja2
import pytest

from rest_core.helpers.json import dumps
from rest_core.templates.template import compile_template, compile_value
from tap_rest.cli.init.airbyte.components import ConversionError
from tap_rest.cli.init.airbyte.expressions import EMPTY_TEXT
from tap_rest.cli.init.airbyte.rendering import format_condition, format_setting, to_parsed_value
from tap_rest.cli.init.airbyte.templates import translate_condition, translate_template
from tap_rest.cli.init.airbyte.transformations import RECORD

TEMPLATE_COUNT = int(os.environ.get("AIRBYTE_TEMPLATE_COUNT", "150"))
NOW = datetime(2024, 3, 31, 12, 30, 15, 250000, tzinfo=UTC)
MISSING = object()
FIELD_VALUES = (MISSING, None, "", "text", "12", "0", "false", 0, 1, 12, True, False)
RECORDS = [
    {name: value for name, value in (("a", first), ("b", second)) if value is not MISSING}
    for first in FIELD_VALUES
    for second in (MISSING, None, "x", 1)
]
FALSE_VALUES = ("false", "", 0, None, [], {})


def render_like_airbyte(template, record):
    text = template.render(record=record)
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError:
        return text


def compile_translation(source):
    expression = to_parsed_value(translate_template(source, {"record": RECORD}).replace_undefined(EMPTY_TEXT))
    render = compile_value(format_setting(expression))
    return lambda record: json.loads(dumps(render({"record": record, "now": NOW})))


def generate_value(generator, depth):
    fields = ["record.a", "record['b']", "record.get('a')", "record.get('b', 'other')", "record.get('a', '')"]
    if depth == 0:
        return generator.choice([*fields, *fields, "'text'", "'12'", "12", "none", "''"])
    first = generate_value(generator, depth - 1)
    second = generate_value(generator, depth - 1)
    condition = generate_condition(generator, depth - 1)
    forms = [
        f"{first} or {second}",
        f"{first} and {second}",
        f"{first} ~ {second}",
        f"{first} if {condition}",
        f"{first} if {condition} else {second}",
        f"{first} | default({second})",
        f"{first} | default({second}, true)",
        f"{first} | upper",
        condition,
    ]
    return f"({generator.choice(forms)})"


def generate_condition(generator, depth):
    value = generate_value(generator, depth)
    constant = generator.choice(["'12'", "12", "'text'", "none", "true", "''"])
    forms = [
        f"{value} is none",
        f"{value} is not none",
        f"{value} == {constant}",
        f"{value} != {constant}",
        f"{value} in [12, 'text']",
        f"not {value}",
        "record.a is defined",
        "'b' not in record",
    ]
    return f"({generator.choice(forms)})"


@pytest.mark.parametrize("seed", range(3))
def test_random_value_matches_jinja(seed):
    generator = random.Random(seed)
    for _ in range(TEMPLATE_COUNT // 3):
        source = generator.choice(["{{ %s }}", "id-{{ %s }}"]) % generate_value(generator, generator.randint(0, 2))
        template = jinja2.Template(source)
        render = compile_translation(source)
        for record in RECORDS:
            assert repr(render(record)) == repr(render_like_airbyte(template, record)), (source, record)


@pytest.mark.parametrize(
    "source",
    [
        "{{ record.a is none }}",
        "{{ record.a is not defined or record.b }}",
        "{{ not record.a }}",
        "{{ record.a }}",
        "{{ record.a != 1 }}",
        "{{ record.b.c != 'x' }}",
        "{{ record.a or record.b.c is not none }}",
        "{% if record.a %}True{% else %}False{% endif %}",
    ],
)
def test_condition_matches_jinja(source):
    template = jinja2.Template(source)
    condition = compile_template(format_condition(translate_condition(source, {"record": RECORD})))
    for record in [*RECORDS[::4], *({"b": value} for value in ({}, {"c": None}, {"c": "x"}, {"c": "y"}))]:
        try:
            expected = render_like_airbyte(template, record) not in FALSE_VALUES
        except jinja2.UndefinedError:
            expected = False
        assert condition.evaluate_condition({"record": record}) == expected, record


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ now_utc() }}", "2024-03-31 12:30:15.250000+00:00"),
        ("{{ now_utc().strftime('%s') }}", 1711888215),
        ("{{ today_utc() - duration('P1M') }}", "2024-02-29"),
        ("{{ (now_utc() + duration('PT' ~ record.n ~ 'H')).isoformat() }}", "2024-03-31T15:30:15.250000+00:00"),
        ("{{ today_with_timezone('Pacific/Auckland') }}", "2024-04-01"),
        ("{{ day_delta(-2) }}", "2024-03-29T12:30:15.250000+0000"),
        ("{{ day_delta(record.n, format='%Y%m%d') }}", 20240403),
        ("{{ format_datetime(record.at, '%H:%M:%S.%_msZ') }}", "08:00:00.500Z"),
        ("{{ format_datetime(record.at, '%ms') }}", 1704096000500),
        ("{{ format_datetime('02/01/2024', '%Y-%m-%d', '%d/%m/%Y') }}", "2024-01-02"),
        ("at {{ timestamp('2024-01-01') }}", "at 1704067200.0"),
        ("{{ str_to_datetime(record.at).hour }}", 8),
        ("{{ max(record.n, 5) }}", 5),
        ("{{ sanitize_url('a b/c') }}", "a+b%2Fc"),
        ("{{ camel_case_to_snake_case('userID') }}", "user_i_d"),
        ("{{ 'a' | hash }}", "0cc175b9c0f1b6a831c399e269772661"),
        ("{{ 'a:b' | base64encode }}", "YTpi"),
        (r"{{ record.at | regex_search('T(\d+)') }}", 10),
        ("{{ record.at | regex_search('x(y)') }}", ""),
        ("{{ record.n | string }}", "3"),
        ("{{ record.tags | string }}", '["a", "b"]'),
        ("{{ record.tags[0] | string }}", "a"),
        ("json {{ {'b': record.n, 'a': '<é>'} | tojson }}", r'json {"a": "\u003c\u00e9\u003e", "b": 3}'),
        ("{{ [record.n, record.get('a'), record.a, true] | join('-') }}", "3-None--True"),
        ("{{ 'x' | int }}", 0),
        ("{{ record.lines | map(attribute='price') | list }}", [1.5, None]),
        ("{{ record.lines | map(attribute='id') | list }}", "['a', Undefined]"),
        ("{{ '-'.join(record.tags) }}", "a-b"),
        ("{{ record.at.split('T')[0][:4] }}", 2024),
        ("{{ record.price * 2 }}", 3.0),
        ("{% set n = record.n + 1 %}{% if n > 5 %}big{% elif n > 3 %}{{ n }}{% endif %}", 4),
        ("{% raw %}{{ env.HOME }}{% endraw %} {{ '{' }}{{ record.n }}", "{{ env.HOME }} {3"),
    ],
)
def test_macro_gives_the_value_of_airbyte(source, expected):
    record = {"n": 3, "at": "2024-01-01T10:00:00.5+02:00", "tags": ["a", "b"], "price": Decimal("1.5")}
    record["lines"] = [{"id": "a", "price": Decimal("1.5")}, {"price": None}]

    assert compile_translation(source)(record) == expected


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("{{ env.HOME }}", "variable `env`"),
        ("{{ secrets }}", "variable `secrets`"),
        ("{{ file('a') }}", "function `file`"),
        ("{{ record.__class__ }}", "attribute `__class__`"),
        ("{{ record.pop('a') }}", "method `pop`"),
        ("{{ record | attr('a') }}", "filter `attr`"),
        ("{{ record.tags | map('attr', 'a') }}", "`map` with `attr`"),
        ("{{ 9 ** 9 }}", "operator `Pow`"),
        ("{% include 'a' %}", "statement `Include`"),
        ("{% for a in record %}{% endfor %}", "statement `For`"),
        ("{{ now_utc(1) }}", "invalid arguments"),
        ("{{ record.a", "invalid template"),
        ("{% set a = record.a ~ 'a' %}" + "{% set a = a ~ a %}" * 30, "expands to more than"),
    ],
)
def test_template_outside_the_allow_list_is_declined(source, reason):
    with pytest.raises(ConversionError, match=reason):
        translate_template(source, {"record": RECORD})
