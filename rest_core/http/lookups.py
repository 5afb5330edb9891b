"""The `matches` setting of a step: how many results its lookup found, and whether that number is acceptable."""

from typing import Any

from rest_core.config.request import StepConfig
from rest_core.errors import RestError
from rest_core.helpers.collections import LIST_TYPES
from rest_core.response import Response, RuleAction
from rest_core.selectors import JsonPathSelector, SimplePathSelector, TemplateSelector, compile_selector
from rest_core.selectors.base import Selector, flatten_matches
from rest_core.selectors.paths import WILDCARD, PathStep, find_path_matches
from rest_core.templates.context import TemplateContext


def count_matches(step: StepConfig, response: Response, template_context: TemplateContext) -> int:
    """Return the number of results in `response`, according to the first selector in the `values` of `step`.

    That is the length of the first list that the selector indexes, or else the number of values that it selects.
    """
    if response.rule_action == RuleAction.END:
        return 0
    selector = compile_selector(next(iter(step.values.values())))
    list_path = _find_indexed_list_path(selector)
    if list_path is not None and response.body.size:
        containers = find_path_matches(response.data_or_text, list_path)
        if containers and isinstance(containers[0], LIST_TYPES):
            return len(containers[0])
    return len(flatten_matches(selector.find_matches(response, template_context)))


def validate_match_count(step: StepConfig, match_count: int) -> None:
    """Raise `RestError` if the `matches` setting of `step` does not allow `match_count` results."""
    if step.matches == "first":
        return
    lookup = f"The lookup `{step.path}`" if step.path else "The `sql` lookup"
    if match_count > 1:
        raise RestError(
            f"{lookup} found more than one match, but `matches` is `{step.matches}`. "
            "Remove the duplicates, look up a unique field, or set `matches: first` to use the first match"
        )
    if match_count == 0 and step.matches == "one":
        raise RestError(f"{lookup} found no match, but `matches` is `one`. To allow that, set `matches: at_most_one`")


def unwrap_single_match(selector: Selector, value: Any, *, use_first: bool) -> Any:
    """Unwrap the list that a selector such as `$.results[*].id` returns, if it has one item or `use_first` is set."""
    if not isinstance(selector, (SimplePathSelector, JsonPathSelector)) or not isinstance(value, list):
        return value
    list_steps = [step for step in selector.steps if not isinstance(step, str)]
    if list_steps == [WILDCARD] and (use_first or len(value) == 1):
        return value[0]
    return value


def selects_first_item(step: StepConfig) -> bool:
    """Return whether the first selector in the `values` of `step` has the index 0."""
    return "[0]" in next(iter(step.values.values()), "")


def _find_indexed_list_path(selector: Selector) -> tuple[PathStep, ...] | None:
    """Return the part of the selector's path that precedes its first index, or None if it has no index."""
    paths: list[tuple[PathStep, ...]] = []
    if isinstance(selector, (SimplePathSelector, JsonPathSelector)):
        paths = [selector.steps]
    elif isinstance(selector, TemplateSelector):
        paths = [reference.path for reference in selector.template.references if reference.root == "body"]
    for path in paths:
        for position, step in enumerate(path):
            if isinstance(step, slice):
                break
            if isinstance(step, int) or step.isdecimal():
                return path[:position]
    return None
