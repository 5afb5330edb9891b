"""Edits of a YAML text change only the edited value."""

import random
import re
from decimal import Decimal

import pytest

from rest_builder.documents.edits import REMOVED, Edit, apply_edits, format_field_text, parse_field_text
from rest_builder.documents.yaml_editing import find_line_numbers, rewrite_yaml
from rest_core.errors import RestError
from rest_core.helpers.json import compute_fingerprint
from rest_core.helpers.yaml import load_yaml

CONFIG = """\
# Header.
base_url: https://example.com  # Trailing.
headers: {A: "1", B: 01234}
empty:
streams:
# First.
- path: /a
  # Keys.
  primary_keys:
    - id
  body: |
    line 1
    line 2

# Second.
-   name: b
    params: {x: [1, 2]}
- {path: /c}
-
  path: /d
  nested:
  - - 1
    - 2
# Footer.
"""
COMMENTED_CONFIG = """\
params: { # c1
  a: "# text", # c2
  b: 2 # c3
}
rate_limit: # c4
  10/s
streams: # c5
  - primary_keys: [ # c6
      id, # c7
    ]
    body: | # c8
      # text
    hidden: true # c9
    # c10
"""
VALUES = [
    *("text", "", "no", "012", "1.5", "a: b", "{{ x }}", "it's", "# x", "a\nb", "a, b]", " é😀 ", "null", "- x", "*x"),
    *(0, -7, True, None, Decimal("1.50"), [], {}, ["a", 1], {"k": "v"}, {"k": [{"deep": "x" * 80}]}),
]


def edit_text(text, *edits):
    return rewrite_yaml(text, apply_edits(load_yaml(text.encode()) or {}, [Edit(*edit) for edit in edits]))


def list_paths(value, path=()):
    """Return the path of every value inside `value`, and one unused path in each collection."""
    if isinstance(value, dict):
        children = [*value.items(), ("new key", None)]
    elif isinstance(value, list):
        children = list(enumerate([*value, None]))
    else:
        return []
    return [found for step, child in children for found in [(*path, step), *list_paths(child, (*path, step))]]


@pytest.mark.parametrize(
    ("path", "value", "old_text", "new_text"),
    [
        (("base_url",), "https://b.example", "https://example.com  #", "https://b.example  #"),
        (("headers", "A"), "{{ x }}", 'A: "1"', 'A: "{{ x }}"'),
        (("auth",), {"type": "bearer"}, "empty:\n", "empty:\nauth: {type: bearer}\n"),
        (("streams", 0, "path"), REMOVED, "- path: /a\n", "- \n"),
        (("streams", 1, "name"), REMOVED, "name: b\n    ", ""),
        (("streams", 0, "scan"), 2, "line 2\n", "line 2\n  scan: 2\n"),
        (("streams", 0, "primary_keys", 1), "v", "    - id\n", "    - id\n    - v\n"),
        (("streams", 2), REMOVED, "- {path: /c}\n", ""),
        (("streams", 4), {"path": "/e"}, "# Footer", "- path: /e\n# Footer"),
    ],
)
def test_edit_changes_only_its_own_text(path, value, old_text, new_text):
    assert edit_text(CONFIG, (path, value)) == CONFIG.replace(old_text, new_text)


@pytest.mark.parametrize("seed", range(12))
def test_random_edits_give_the_expected_config_and_keep_outer_comments(seed):
    generator = random.Random(seed)
    text = CONFIG
    for _ in range(12):
        config = load_yaml(text.encode())
        edit = Edit(generator.choice(list_paths(config)), generator.choice([*VALUES, REMOVED, REMOVED, REMOVED]))
        expected_config = apply_edits(config, [edit])
        text = rewrite_yaml(text, expected_config)
        assert compute_fingerprint(load_yaml(text.encode())) == compute_fingerprint(expected_config), text
        assert re.findall("# Header|# Footer", text) == ["# Header", "# Footer"]


@pytest.mark.parametrize("value", VALUES)
def test_replacing_any_value_keeps_the_comments_inside_it(value):
    stream_paths = [("streams", 0, name) for name in ("primary_keys", "body", "new key")]
    paths = [("params", "a"), ("params", "new key"), ("rate_limit",), *stream_paths]
    for path in paths:
        text = edit_text(COMMENTED_CONFIG, (path, value))
        assert sorted(re.findall(r"# c\d+", text)) == sorted(re.findall(r"# c\d+", COMMENTED_CONFIG)), text
        assert text.count("# text") <= 2, text


@pytest.mark.parametrize(
    ("path", "value", "comment", "added_text"),
    [
        (("streams", 1), {"path": "/b"}, "# hidden: true\n", "  - path: /b\n"),
        (("timeout",), 5, "# Was 4.\n", "timeout: 5\n"),
    ],
)
def test_new_entry_follows_the_comments_of_the_preceding_entry(path, value, comment, added_text):
    text = "streams:\n  - path: /a\n    # hidden: true\nconcurrency: 1\n  # Was 4.\n"
    assert edit_text(text, (path, value)) == text.replace(comment, comment + added_text)


def test_text_with_only_comments_gets_its_first_setting():
    assert edit_text("# Note.", (("base_url",), "x")) == "# Note.\nbase_url: x\n"


def test_edit_of_an_anchored_value_keeps_the_values_of_its_aliases():
    text = edit_text("a: &shared {x: 1}\nb: *shared\n", (("a", "x"), 2))
    assert load_yaml(text.encode()) == {"a": {"x": 2}, "b": {"x": 1}}


@pytest.mark.parametrize("path", [("a",), ("b", "x")])
def test_removal_of_an_anchor_or_a_merged_key_is_rejected(path):
    with pytest.raises(RestError, match="anchor or merge key"):
        edit_text("a: &shared {x: 1}\nb:\n  <<: *shared\n  y: 2\n", (path, REMOVED))


def test_line_number_is_that_of_the_longest_existing_prefix():
    assert find_line_numbers(CONFIG, [("headers",), ("streams", 1, "params"), ("streams", 1, "absent")]) == [3, 17, 16]


@pytest.mark.parametrize("value", [*VALUES, "NaN", "true", '"quoted"', "[1]"])
def test_field_text_round_trips(value):
    assert compute_fingerprint(parse_field_text(format_field_text(value))) == compute_fingerprint(value)
