"""The depth check of raw items, which skips most of them, agrees with the check of the whole text."""

import json
import random

from rest_core.formats.body import SpooledBody
from rest_core.formats.raw_json import JsonFragment, split_json_array


def generate_value(rng, depth):
    if not depth:
        return rng.choice([1, "[[[{{{", "]]]}}}", '\\"[', [[], [], [], [], [], []]])
    child = generate_value(rng, depth - 1)
    return rng.choice([[child], {"]": child}, ["]", child]])


def test_depth_of_raw_items_equals_depth_of_text():
    rng = random.Random(1)
    outcomes = set()
    for _ in range(1000):
        items = [generate_value(rng, rng.randrange(8)) for _ in range(rng.randint(1, 3))]
        text = json.dumps(items).encode()
        fragment = JsonFragment(SpooledBody(text), max_depth=rng.randint(3, 10), nesting_level=rng.randrange(3))

        is_too_deep = split_json_array(text, fragment).exceeds_max_depth()

        assert is_too_deep == fragment.exceeds_max_depth(text), text
        outcomes.add(is_too_deep)
    assert outcomes == {True, False}
