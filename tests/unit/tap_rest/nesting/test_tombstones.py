"""Tombstones for the list items of a deleted entity."""

import random
from itertools import chain

import pytest

from rest_core.errors import RestError
from tap_rest.nesting.tombstones import TombstoneExpander

KEYS = ["id", "_index_lines", "_index"]
TOMBSTONE = {"id": 1, "_sdc_deleted_at": "2024-01-01T00:00:00Z"}


@pytest.mark.parametrize("seed", range(20))
def test_tombstones_remove_exactly_the_items_of_deleted_entities(seed):
    rng = random.Random(seed)
    expected_keys = set()
    loaded_keys = set()
    stored_lengths = [0, 0]
    for _ in range(30):
        entity_id = rng.randrange(4)
        if rng.random() < 0.4:
            records = [TOMBSTONE | {"id": entity_id}]
            expected_keys = {key for key in expected_keys if key[0] != entity_id}
        else:
            keys = [(entity_id, line, tax) for line in range(rng.randrange(5)) for tax in range(rng.randrange(4))]
            records = [dict(zip(KEYS, key, strict=True)) for key in keys]
            expected_keys.update(keys)

        expander = TombstoneExpander(KEYS)
        expander.restore_lengths(stored_lengths)
        for record in chain.from_iterable(expander.expand_records(records)):
            apply_record = loaded_keys.discard if "_sdc_deleted_at" in record else loaded_keys.add
            apply_record(tuple(record[name] for name in KEYS))
        stored_lengths = expander.list_lengths

        assert loaded_keys == expected_keys


def test_item_field_in_primary_key_is_an_error():
    with pytest.raises(RestError, match="`sku` is unknown"):
        list(TombstoneExpander(["id", "sku"]).expand_records([TOMBSTONE]))


def test_state_without_list_lengths_is_an_error():
    expander = TombstoneExpander(KEYS)
    expander.restore_lengths(None)

    with pytest.raises(RestError, match="--full-refresh"):
        list(expander.expand_records([TOMBSTONE]))
