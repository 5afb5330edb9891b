"""The conventional names of API fields and parameters, and functions that match names against them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from rest_core.helpers.field_names import normalize_field_name
from rest_core.scaffold.identifiers import ID_FIELDS, find_matching_name, get_singulars
from rest_core.scaffold.placeholders import to_snake_case
from rest_core.selectors import compile_selector
from rest_core.selectors.jsonpath import SimplePathSelector
from rest_core.templates.template import is_template
from tap_rest.extract.detection import KeyPath, format_key_path

# Each tuple is in order of preference. A name outside the UNAMBIGUOUS tuples can also mean something else, so it needs
# more evidence, such as a successful probe.
UNAMBIGUOUS_PAGE_PARAMS = ("page", "page_number", "pageNumber", "page[number]", "pageNo", "page_num", "pageIndex")
PAGE_PARAMS = (*UNAMBIGUOUS_PAGE_PARAMS, "p", "_page")
UNAMBIGUOUS_OFFSET_PARAMS = ("offset", "skip")
OFFSET_PARAMS = (
    *UNAMBIGUOUS_OFFSET_PARAMS,
    "start",
    "startAt",
    "startIndex",
    "page[offset]",
    "$skip",
    "from",
    "_start",
)
UNAMBIGUOUS_CURSOR_PARAMS = (
    "cursor",
    "after",
    "page_token",
    "pageToken",
    "next_token",
    "nextToken",
    "next",
    "_next",
    "marker",
    "start_cursor",
    "page[cursor]",
    "page[after]",
    "continuation",
    "continuationToken",
    "starting_after",
    "$skiptoken",
    "next_page_token",
    "pagination_token",
    "page_info",
)
CURSOR_PARAMS = (*UNAMBIGUOUS_CURSOR_PARAMS, "token")
UNAMBIGUOUS_LAST_ID_PARAMS = ("starting_after", "since_id", "after_id")
LAST_ID_PARAMS = (*UNAMBIGUOUS_LAST_ID_PARAMS, "after")
SIZE_PARAMS = (
    "limit",
    "page_size",
    "per_page",
    "pageSize",
    "perPage",
    "page[size]",
    "page[limit]",
    "maxResults",
    "max_results",
    "size",
    "_size",
    "_limit",
    "pagelen",
    "take",
    "$top",
    "count",
    "rows",
)

_ENTITY_KEY_SUFFIXES = ("id", "uuid", "guid", "sid")
# Conventional keys that are not named like an ID, by the last word of the stream's name.
_OTHER_KEY_FIELDS = {"commits": ("sha", "hash"), "indexes": ("uid",), "tasks": ("uid",)}
_SINCE_PARAMS = (
    "updated_since",
    "updated_after",
    "modified_since",
    "modified_after",
    "updatedSince",
    "updatedAfter",
    "modifiedSince",
    "modifiedAfter",
    "updatedMin",
    "min_updated_at",
)
_LOWER_BOUND_SUFFIXES = ("__gte", "_gte", "_min", "[gte]", ".gte", "_after", "_since", "_from", "__gt", "_gt", "[gt]")
# The objects in which a record may have its own fields, as in Jira, JSON:API, Elasticsearch, HubSpot and GraphQL.
_FIELD_CONTAINERS = ("fields", "attributes", "_source", "properties", "node")

# These patterns match normalized names.
_REPLICATION_KEY_PATTERN = re.compile(
    r"(sys|date|time)?((last)?(updated?|modified|changed|edited)|lastactivity)(at|on|date|time|datetime|ts)?(utc|gmt)?"
)
_SINCE_PARAM_PATTERN = re.compile(
    r"(min|since|from)?(last)?(updated?|modified|changed|activity)(at|on|date|time)?(since|after|gte?|min|from)"
    r"|(min|since|from)(last)?(updated?|modified|changed)(at|on|date|time)?"
)


def has_matching_name(name: str, conventional_names: Iterable[str]) -> bool:
    """Return whether `name` matches any of `conventional_names` after normalization."""
    return find_matching_name([name], conventional_names) is not None


def guess_primary_key(field_names: Iterable[str], stream_name: str) -> str | None:
    """Return the field whose name identifies the record itself, such as `id`, or `order_id` in the stream `orders`.

    A foreign key must never be chosen, because a target would then overwrite distinct records.
    """
    simple_names = list(filter(is_simple_name, field_names))
    conventional_names = [*ID_FIELDS, "sys_id", *_get_id_field_names(stream_name)]

    # `role_id` identifies a record of `admin_roles`, but not one of a join table `user_roles` that has a `user_id`.
    *leading_words, last_word = to_snake_case(stream_name).split("_")
    is_join_table = any(find_matching_name(simple_names, _get_id_field_names(word)) for word in leading_words)
    if not is_join_table:
        conventional_names += [*_get_id_field_names(last_word), *_OTHER_KEY_FIELDS.get(last_word, ())]
    return find_matching_name(simple_names, conventional_names)


def guess_replication_keys(field_paths: Iterable[str]) -> list[str]:
    """Return the fields that are named like a modification time, such as `updated_at` or `fields.updated`."""
    return [
        path
        for path in field_paths
        if is_simple_selector(path) and _REPLICATION_KEY_PATTERN.fullmatch(normalize_field_name(path.split(".")[-1]))
    ]


def guess_creation_key(field_names: Iterable[str]) -> str | None:
    """Return the field that is named like a creation time, such as Stripe's `created`."""
    return find_matching_name(filter(is_simple_name, field_names), ("created", "created_at"))


def flatten_own_fields(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of a record by dotted path: its top-level fields, then those in a conventional container."""
    values = {name: value for name, value in record.items() if is_simple_name(name)}
    for container in _FIELD_CONTAINERS:
        if isinstance(record.get(container), dict):
            values |= {f"{container}.{name}": value for name, value in record[container].items() if "." not in name}
    return values


def guess_since_param(param_names: Iterable[str]) -> str | None:
    """Return the first parameter that is named like a minimum modification time, such as `updated_since`."""
    for name in param_names:
        if name == "since" or _SINCE_PARAM_PATTERN.fullmatch(normalize_field_name(name)):
            return name
    return None


def get_since_param_candidates(replication_key: str) -> list[str]:
    """Return the conventional names of a parameter that sets a lower bound on `replication_key`."""
    field_name = replication_key.split(".")[-1]
    suffixed_names = [field_name + suffix for suffix in _LOWER_BOUND_SUFFIXES]
    return list(dict.fromkeys([*suffixed_names, *_SINCE_PARAMS, f"{field_name.removesuffix('_at')}_after"]))


def get_name_variants(name: str) -> list[str]:
    """Return `name` unchanged, in snake_case and in kebab-case."""
    snake_case_name = to_snake_case(name)
    return [name, snake_case_name, snake_case_name.replace("_", "-")]


def is_simple_selector(selector: str) -> bool:
    """Return whether `selector` is a header name or a dotted path, and needs no quoting."""
    segments = selector.removeprefix("header:").split(".")
    return all(map(is_simple_name, segments))


def is_selectable_path(path: KeyPath) -> bool:
    """Return whether `path` can be written as a selector. Some keys would be parsed as a template or as JSONPath."""
    source = format_key_path(path)
    if is_template(source):
        return False
    try:
        selector = compile_selector(source)
    except ValueError:
        return False
    return isinstance(selector, SimplePathSelector) and selector.steps == path


def is_simple_name(name: str) -> bool:
    """Return whether `name` needs no quoting in a selector."""
    return re.fullmatch(r"[\w@$-]+", name) is not None


def _get_id_field_names(plural: str) -> list[str]:
    """Return names such as `<singular>_id` for each possible singular of an English plural."""
    return [f"{singular}_{suffix}" for suffix in _ENTITY_KEY_SUFFIXES for singular in get_singulars(plural)]
