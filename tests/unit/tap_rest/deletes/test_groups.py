"""The set of the groups that a run has read."""

from random import Random

from tap_rest.deletes.groups import GroupSet, compute_group_id


def test_group_set_has_the_same_members_after_it_moves_to_disk():
    group_ids = [compute_group_id(index) for index in range(100)]
    added_ids = Random(0).sample(group_ids, 45)
    groups = GroupSet(max_in_memory_count=10)
    for group_id in added_ids:
        groups.add_ids([group_id])
    assert groups.find_members({*group_ids, None}) == set(added_ids)
