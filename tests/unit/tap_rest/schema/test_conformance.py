"""Conforming one column at a time gives the same records as conforming one record at a time."""

import copy
import random
from decimal import Decimal

from tap_rest.schema.conformance import conform_columns, conform_fields
from tap_rest.schema.serialization import node_from_state
from tap_rest.schema.types import FormatTraits

STORED_TYPES = ["string", "date-time", "integer", "number", "boolean", ["object", {}], ["array string", {}, "string"]]
VALUES = [None, "", "a", "NaN", 1, Decimal("2.0"), True, [], ["a"], {"a": 1}]


def test_conform_columns_equals_conform_fields():
    rng = random.Random(1)
    for _ in range(300):
        nodes = {name: node_from_state(rng.choice(STORED_TYPES)) for name in "ab"}
        for node in nodes.values():
            node.is_frozen = rng.random() < 0.8
        traits = FormatTraits.from_format(rng.choice(["json", "xml"]))
        records = [{name: rng.choice(VALUES) for name in "abc" if rng.random() < 0.8} for _ in range(5)]
        original_records = copy.deepcopy(records)

        conformed_records = conform_columns(records, nodes, traits)

        assert repr(conformed_records) == repr([conform_fields(record, nodes, traits) for record in records])
        assert records == original_records
