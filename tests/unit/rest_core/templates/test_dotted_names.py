"""The parser of dotted names agrees with Jinja's parser on every template that it accepts."""

import random

import pytest

from rest_core.templates.context import VariableReference
from rest_core.templates.dotted_names import parse_dotted_names
from rest_core.templates.sandbox import SANDBOX_ENVIRONMENT, parse_variable_reference

TEXT_FRAGMENTS = ["/", "a", " ", "{", "}", "}}", "{#", "#}", "%}", "-", "\n", "\r", "\f", "\u2028", "é"]
NAMES = ["since", "parent.id", "record.if.true", "record.0", "record._x1", "items", "uuid", "none", "loop", "each."]


def generate_template(rng):
    parts = rng.choices(TEXT_FRAGMENTS, k=rng.randrange(3))
    for _ in range(rng.randint(1, 2)):
        padding = rng.choice(["", " ", "  ", "- "])
        parts.append("{{" + padding + rng.choice(NAMES) + rng.choice(["", " "]) + "}}")
    rng.shuffle(parts)
    return "".join(parts)


def parse_with_jinja(source):
    (output,) = SANDBOX_ENVIRONMENT.parse(source).body
    return [getattr(node, "data", None) or parse_variable_reference(node) for node in output.nodes]


def test_segments_equal_those_of_jinja():
    rng = random.Random(1)
    sources = [generate_template(rng) for _ in range(5000)]

    segments_by_source = {source: segments for source in sources if (segments := parse_dotted_names(source))}

    assert len(segments_by_source) > 100
    assert segments_by_source == {source: parse_with_jinja(source) for source in segments_by_source}


def test_path_is_split_into_text_and_references():
    segments = parse_dotted_names("/orders/{{ parent.id }}/returns")

    assert segments == ["/orders/", VariableReference("parent", ("id",)), "/returns"]


@pytest.mark.parametrize("source", ["{{ uuid }}", "{{ true }}", "{{ since | date }}", "{{ since }}\n", "{% if a %}"])
def test_other_syntax_is_left_to_jinja(source):
    assert parse_dotted_names(source) is None
