"""Relates the names of collections, of their key fields, and of the parameters that take those keys."""

import re
from collections.abc import Iterable

from rest_core.helpers.field_names import normalize_field_name
from rest_core.scaffold.placeholders import to_snake_case

# The names of a surrogate key, in order of preference.
ID_FIELDS = ("id", "uuid", "guid", "sid", "gid", "pk")
_NATURAL_KEY_FIELDS = ("name", "slug", "key")


def find_matching_name(names: Iterable[str], conventional_names: Iterable[str]) -> str | None:
    """Return the item of `names` that matches the earliest of `conventional_names` after normalization."""
    names_by_normalized: dict[str, str] = {}
    for name in names:
        names_by_normalized.setdefault(normalize_field_name(name), name)

    for conventional_name in conventional_names:
        match = names_by_normalized.get(normalize_field_name(conventional_name))
        if match is not None:
            return match
    return None


def get_singulars(plural: str) -> list[str]:
    """Return the possible singulars of an English plural, the most likely first."""
    return [re.sub("ies$", "y", plural).removesuffix("s"), plural.removesuffix("es"), plural]


def get_referenced_entity(parameter_name: str) -> str | None:
    """Return the entity whose ID a parameter takes, such as `line_item` for `lineItemId`, or None."""
    entity_name, _, last_word = to_snake_case(parameter_name).rpartition("_")
    return entity_name if entity_name and last_word in ID_FIELDS else None


def find_named_field(field_names: Iterable[str], parameter_name: str) -> str | None:
    """Return the field that a parameter names: `team_slug` or `slug` for `teamSlug`, or `work_pool_id` for `poolId`."""
    names = list(field_names)
    words = to_snake_case(parameter_name)
    if name := find_matching_name(names, [parameter_name, words.rpartition("_")[2]]):
        return name
    if get_referenced_entity(parameter_name) and not find_matching_name(names, ID_FIELDS):
        return next((name for name in names if to_snake_case(name).endswith(f"_{words}")), None)
    return None


def find_fallback_key(field_names: Iterable[str]) -> str | None:
    """Return the field that most likely identifies a record, for a parameter whose name matches no field."""
    return find_matching_name(field_names, [*ID_FIELDS, *_NATURAL_KEY_FIELDS])
