"""The default of `matches` in a route's `before` steps, which prevents a write to the wrong one of several results."""

import re
from collections.abc import Set as AbstractSet

from rest_core.config.request import StepConfig
from rest_core.http.lookups import selects_first_item
from rest_core.templates.template import get_referenced_fields, uses_variable
from target_rest.config import RouteConfig

_ADDRESS_SETTINGS = ("method", "path", "params", "odata")
# Matches the end of selectors such as `$[0].id`, `$[0].owner_id` and `{{ body[0].ContactID }}`.
_ID_SELECTOR_PATTERN = re.compile(r"(?:(?<![A-Za-z])(?:id|uuid|guid)|I[dD])\W*$")
_ORDER_BY_PATTERN = re.compile(r"\border\s+by\b", re.IGNORECASE)


def apply_default_matches(route_config: RouteConfig) -> list[StepConfig]:
    """Return the `before` steps, with `matches: at_most_one` in each search whose result identifies a resource.

    It does if the write's method or URL uses the value, or if any request uses it and it is an ID. Other values, such
    as the best result of a geocoder, and those that only `skip` uses, may come from the first of several results.
    """
    settings = route_config.dump_user_config()
    address_names = get_referenced_fields("before", [settings.get(name) for name in _ADDRESS_SETTINGS])
    sent_names = get_referenced_fields("before", [value for name, value in settings.items() if name != "skip"])
    return [
        step.model_copy(update={"matches": "at_most_one"})
        if not step.matches and _is_search(step) and _selects_identifier(step, address_names, sent_names)
        else step
        for step in route_config.before
    ]


def _is_search(step: StepConfig) -> bool:
    """Return whether `step` takes the first result of a query that depends on the record."""
    if step.sql:
        return step.path is None and not _ORDER_BY_PATTERN.search(step.sql) and uses_variable(step.sql, "record")
    if not selects_first_item(step):
        return False
    path_with_query = step.path if "?" in (step.path or "") else None
    return uses_variable([path_with_query, step.params, step.body], "record", "before")


def _selects_identifier(step: StepConfig, address_names: AbstractSet[str], sent_names: AbstractSet[str]) -> bool:
    # Any word of an SQL query can be the name of a column.
    selectors = {word: word for word in re.findall(r"\w+", step.sql)} if step.sql else step.values
    return any(
        name in address_names or (name in sent_names and _ID_SELECTOR_PATTERN.search(selector))
        for name, selector in selectors.items()
    )
