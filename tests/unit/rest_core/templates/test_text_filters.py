"""The filters `fromjson`, `bool`, `regex_search` and `regex_replace`."""

from decimal import Decimal

import pytest

from rest_core.errors import TemplateError
from rest_core.templates.template import compile_template


def evaluate_filter(value, expression):
    return compile_template(f"{{{{ record | {expression} }}}}").render_value({"record": value})


@pytest.mark.parametrize(
    ("value", "expression", "expected"),
    [
        ('{"a": [0.10, null]}', "fromjson", {"a": [Decimal("0.10"), None]}),
        ({"a": 1}, "fromjson", {"a": 1}),
        (" ", "fromjson", None),
        ("Yes", "bool", True),
        ("false", "bool", False),
        ("", "bool", False),
        (Decimal("0.0"), "bool", False),
        (None, "bool", None),
        ("db/server42", "regex_search('[0-9]+')", "42"),
        ("<https://a/2>; rel=next", "regex_search('<(.*)>')", "https://a/2"),
        ("a", "regex_search('b')", None),
        ("x\nBAR", "regex_search('^bar', multiline=true, ignorecase=true)", "BAR"),
        ("21/42", r"regex_search('(?P<a>\\d+)/(\\d+)', '\2', '\\g<a>')", ["42", "21"]),
        ("concat cat", r"regex_replace('\bcat\b', 'dog')", "concat dog"),
        ("host:80", r"regex_replace('(.+):(.+)', '\2 \\1')", "80 host"),
        ("host:80", "regex_replace(':.*')", "host"),
        (1010, "regex_replace('1', 2, count=1)", "2010"),
        (None, "regex_replace('a', 'b')", None),
    ],
)
def test_filter_result(value, expression, expected):
    assert evaluate_filter(value, expression) == expected


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("fromjson", "failed"),
        ("bool", "is not a boolean"),
        ("regex_search('(')", "unterminated"),
        ("regex_search('m', 'x')", "is not a backreference"),
    ],
)
def test_invalid_input_raises(expression, message):
    with pytest.raises(TemplateError, match=message):
        evaluate_filter("maybe", expression)
