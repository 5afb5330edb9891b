"""Finds the uses of `sync_store` in a route that can never work. The functions take its user config."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rest_core.errors import format_suggestion
from rest_core.helpers.text import contains_substring
from rest_core.sync_store.location import describe_missing_store
from rest_core.templates.loops import isolate_strings
from rest_core.templates.template import find_variable_references, uses_variable
from target_rest.globs import matches_glob

type RouteSettings = Mapping[str, Any]

# The values of these variables are not known when a record's parents are looked up.
_REQUEST_VARIABLES = frozenset({"auth", "before", "body", "headers", "items", "request", "response", "result", "then"})


def find_store_setting(route: RouteSettings) -> str | None:
    """Return the name of a setting or template variable of `route` that requires `sync_store`, or None."""
    if route.get("delete_missing") is not None:
        return "delete_missing"
    for name in ("store", "changed_only"):
        if route.get(name):
            return name
    return next((name for name in ("stored", "lookup") if uses_variable(route, name)), None)


def find_lookup_sources(route: RouteSettings) -> list[Any]:
    """Return each template of `route` that uses `lookup`, wrapped in the loops that enclose it."""
    return [source for source in isolate_strings(route) if uses_variable(source, "lookup")]


def find_store_errors(route: RouteSettings, routes: Sequence[RouteSettings], *, has_store: bool) -> Iterator[str]:
    """Yield a message for each mistake in `route`, one of `routes`. It starts with the rest of the config path."""
    setting = find_store_setting(route)
    if setting is None:
        return
    if not has_store:
        yield f": {describe_missing_store(setting)}"
    name = route["name"]
    sibling_routes = [
        other for other in routes if matches_glob(name, other["name"]) or matches_glob(other["name"], name)
    ]

    stored_names = [stored_name for other in sibling_routes for stored_name in other.get("store", {})]
    for reference in find_variable_references(route, "stored"):
        if reference.path and reference.path[0] not in stored_names:
            suggestion = format_suggestion(reference.path[0], stored_names)
            reason = f"no route of `{name}` has it in `store`"
            yield f": `stored.{reference.path[0]}` is undefined, because {reason}{suggestion}"

    for source in find_lookup_sources(route):
        if variables := {reference.root for reference in find_variable_references(source, *_REQUEST_VARIABLES)}:
            yield (
                f": a template cannot use both `lookup` and `{min(variables)}`, because parents are looked up before "
                "any request. Call `lookup` in a template of its own, such as a field of `body`"
            )

    deletes_missing = route.get("delete_missing") is not None
    if deletes_missing and not contains_substring(sibling_routes, "_sdc_deleted_at"):
        yield '.delete_missing: requires a route for deleted records, with `when: "{{ record._sdc_deleted_at }}"`'
    if deletes_missing and route.get("skip") is True:
        yield ".delete_missing: has no effect on a route with `skip: true`"
    yield from _find_selector_errors(route)


def _find_selector_errors(route: RouteSettings) -> Iterator[str]:
    selectors = route.get("store", {})
    for name, selector in selectors.items():
        if selector.strip() in ("$", "$.*", "$..*"):
            yield f".store.{name}: `{selector}` selects the whole response. Select one value, such as `$.id`"
    batch = route.get("batch")
    is_protocol_batch = "odata" in route or "path" not in route
    if selectors and batch is not None and not (is_protocol_batch or batch.get("results") or batch.get("group_by")):
        yield ".store: requires `batch.results`, which selects the result of each record from the response"
