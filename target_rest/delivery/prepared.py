"""Finds the records that prove to be unchanged only after their `before` steps and `skip`. It performs no I/O."""

from collections.abc import Callable, Sequence

from target_rest.delivery.entries import Delivery


def find_unchanged_records(
    deliveries: Sequence[Delivery],
    prepared_deliveries: Sequence[Delivery],
    is_create: Callable[[Delivery], bool],
    *,
    is_group: bool,
) -> set[Delivery]:
    """Return those of `prepared_deliveries` that must not be sent.

    Args:
        deliveries: All records of a task.
        prepared_deliveries: Those that neither failed nor were skipped.
        is_create: Returns whether the write of a record would create a resource.
        is_group: Whether the records are a group, which is sent whole if a member has changed or is newly skipped.
    """
    unchanged_deliveries = {
        delivery
        for delivery in prepared_deliveries
        if delivery.is_unchanged or (delivery.has_only_config_changed and is_create(delivery))
    }
    if not is_group:
        return unchanged_deliveries
    has_lost_member = any(delivery.entry.fingerprint for delivery in set(deliveries).difference(prepared_deliveries))
    if has_lost_member or len(unchanged_deliveries) < len(prepared_deliveries):
        return set()
    return unchanged_deliveries
