"""The depth check during conversion agrees with the check of the parsed tree."""

import random

from rest_core.errors import LimitError
from rest_core.formats.body import SpooledBody
from rest_core.formats.options import LimitsConfig
from rest_core.formats.xml_tree import XmlTree


def generate_element(rng, remaining_depth):
    child_count = rng.randrange(3) if remaining_depth else 0
    children = "".join(generate_element(rng, remaining_depth - 1) for _ in range(child_count))
    return f"<a{rng.choice(['', ' b="1"'])}>{rng.choice(['', 'text', '<!-- c -->'])}{children}</a>"


def exceeds_limit(read_tree, text, max_depth):
    try:
        read_tree(XmlTree(SpooledBody(text.encode()), LimitsConfig(depth=max_depth)))
    except LimitError:
        return True
    return False


def test_conversion_enforces_same_depth_as_tree():
    rng = random.Random(1)
    outcomes = set()
    for _ in range(500):
        text = generate_element(rng, 6)
        max_depth = rng.randint(1, 6)

        is_exceeded = exceeds_limit(XmlTree.to_dict, text, max_depth)

        assert is_exceeded == exceeds_limit(lambda tree: tree.root, text, max_depth), text
        outcomes.add(is_exceeded)
    assert outcomes == {True, False}
