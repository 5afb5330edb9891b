"""Loops that build a list with one value for each item of another list, and keep the types of the values.

In structured data, a loop is a mapping whose only key is `{% for name in expression %}`. In an expression, it is the
filter `reshape`.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from rest_core.errors import TemplateError
from rest_core.helpers.collections import LIST_TYPES
from rest_core.helpers.patterns import compile_lazily
from rest_core.templates.context import PlaceholderValue, TemplateContext, require_defined

RESHAPE_FILTER_NAME = "reshape"
DEFAULT_ITEM_NAME = "item"

# An `if` with an `else` is part of the list's expression.
_LOOP_KEY_PATTERN = compile_lazily(
    r"\{%\s*for\s+(?P<name>[A-Za-z_]\w*)\s+in\s+(?P<items>(?:(?!%\}).)+?)"
    r"(?:\s+if\s+(?P<condition>(?:(?!\belse\b|%\}).)+?))?\s*%\}",
    re.DOTALL,
)

type _ItemFunction = Callable[[TemplateContext], Any]


class Loop(NamedTuple):
    """A loop in structured data.

    Attributes:
        item_name: The variable that holds the current item.
        items_source: The template that returns the list.
        condition_source: The template that selects the items; None for all items.
        body: The value to render for each item.
    """

    item_name: str
    items_source: str
    condition_source: str | None
    body: Any


def parse_loop(mapping: Mapping[Any, Any]) -> Loop | None:
    """Return the loop that `mapping` defines, or None if it is an ordinary mapping."""
    if len(mapping) != 1:
        return None
    ((key, body),) = mapping.items()
    match = _LOOP_KEY_PATTERN.fullmatch(key) if isinstance(key, str) else None
    if match is None:
        return None
    condition_source = f"{{{{ {match['condition']} }}}}" if match["condition"] else None
    return Loop(match["name"], f"{{{{ {match['items']} }}}}", condition_source, body)


def isolate_strings(value: Any) -> Iterator[Any]:
    """Yield each string nested in `value`, wrapped in the loops that enclose it, so that it can be rendered alone."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from isolate_strings(item)
    elif isinstance(value, Mapping):
        if loop := parse_loop(value):
            for body in (None, *isolate_strings(loop.body)):
                yield dict.fromkeys(value, body)
        else:
            yield from isolate_strings([*value, *value.values()])


def render_items(
    items: Any,
    item_name: str,
    template_context: TemplateContext,
    render_item: _ItemFunction,
    is_selected: _ItemFunction | None = None,
) -> Any:
    """Return the list of `render_item`'s values for `items`, or None if `items` is null.

    Args:
        items: The list.
        item_name: The variable that holds the current item.
        template_context: The variables of the enclosing template.
        render_item: Renders one value. It can also use `loop.index`, `index0`, `first`, `last` and `length`.
        is_selected: Returns whether to render the current item.

    Raises:
        TemplateError: If `items` is not a list.
    """
    if require_defined(items) is None or isinstance(items, PlaceholderValue):
        return items
    if not isinstance(items, (*LIST_TYPES, tuple, range)):
        raise TemplateError(
            f"the loop over `{item_name}` requires a list, but its value has the type {type(items).__name__}. "
            "If it is JSON text, add `| fromjson`"
        )
    item_contexts: list[Any] = [{**template_context, item_name: item} for item in items]
    if is_selected:
        item_contexts = list(filter(is_selected, item_contexts))

    length = len(item_contexts)
    for index, item_context in enumerate(item_contexts):
        item_context["loop"] = {
            "index": index + 1,
            "index0": index,
            "first": index == 0,
            "last": index == length - 1,
            "length": length,
        }
    return list(map(render_item, item_contexts))
