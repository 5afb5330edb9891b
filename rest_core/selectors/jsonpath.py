"""JSONPath selectors. The leading simple steps are evaluated directly, and only the remainder by jsonpath-ng."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import batched
from typing import Any, override

lazy from jsonpath_ng.ext import parse as parse_jsonpath

from rest_core.errors import FormatError
from rest_core.formats.detection import DocumentFormat
from rest_core.helpers.collections import LazyList, materialize
from rest_core.helpers.patterns import compile_lazily
from rest_core.response import Response
from rest_core.selectors.base import Selector, flatten_matches, select_records_at_path
from rest_core.selectors.paths import (
    WILDCARD,
    XML_WILDCARD,
    PathStep,
    find_path_matches,
    find_wildcard_index,
    parse_simple_prefix,
)
from rest_core.templates.context import TemplateContext

_LAZY_LIST_BATCH_SIZE = 100
_ROOT_PATTERN = compile_lazily(r"\$($|[.\[])")
_PER_ITEM_STEP_PATTERN = compile_lazily(r"\[(\?|\*\])")  # A filter or a wildcard, which evaluates each item separately.
_NONLOCAL_SYNTAX_PATTERN = compile_lazily(r"[$|]|`parent`")  # The root, a union or the parent.


def compile_jsonpath(source: str) -> SimplePathSelector | JsonPathSelector:
    """Compile a JSONPath. The leading `$.` is optional.

    Raises:
        ValueError: If `source` is not a valid JSONPath.
    """
    path = _strip_root(source)
    steps, remainder = parse_simple_prefix(path)
    if not remainder:
        return SimplePathSelector(source, steps)

    # An operator, or a reference to an ancestor, must be evaluated together with the preceding steps.
    is_separable = remainder.startswith((".", "[")) and not _NONLOCAL_SYNTAX_PATTERN.search(remainder)
    try:
        if is_separable:
            return JsonPathSelector(source, steps, remainder)
        return JsonPathSelector(source, (), path)
    except ValueError:
        # The path may have a key that contains JSONPath syntax, such as `Price (EUR)`.
        steps, remainder = parse_simple_prefix(path, allow_any_key=True)
        if remainder:
            raise
        return SimplePathSelector(source, steps)


class SimplePathSelector(Selector):
    """A JSONPath of only keys, indexes and `[*]`. Unlike jsonpath-ng, it accepts any key, even one with dots."""

    def __init__(self, source: str, steps: tuple[PathStep, ...]) -> None:
        super().__init__(source)
        self.steps = steps
        self.is_multi_valued = WILDCARD in steps

    @override
    def find_matches_in_data(self, value: Any, template_context: TemplateContext) -> list[Any]:
        return find_path_matches(value, self.steps)

    @override
    def select_records(self, response: Response, template_context: TemplateContext) -> list[Any] | LazyList | None:
        steps = self.steps
        container_steps = steps[: find_wildcard_index(steps)]
        if not find_path_matches(response.data, container_steps):
            return None
        if response.document.format is DocumentFormat.XML:
            steps = tuple(XML_WILDCARD if step == WILDCARD else step for step in steps)
        return select_records_at_path(response, steps)


class JsonPathSelector(Selector):
    """A JSONPath that starts with the simple `steps`, and whose `remainder` is evaluated by jsonpath-ng."""

    def __init__(self, source: str, steps: tuple[PathStep, ...], remainder: str) -> None:
        super().__init__(source)
        self.steps = steps
        self.is_multi_valued = WILDCARD in steps
        self._remainder = remainder
        try:
            self._expression = parse_jsonpath(f"${remainder}")
        except Exception as error:  # The lexer and parser errors of jsonpath-ng have no stable base class.
            raise ValueError(f"is not a valid JSONPath: {error}") from error

    @override
    def find_matches(self, response: Response, template_context: TemplateContext) -> list[Any]:
        roots = find_path_matches(response.data, self.steps)
        if response.document.is_large:
            roots = materialize(roots)
        return self._evaluate_remainder(roots)

    @override
    def find_matches_in_data(self, value: Any, template_context: TemplateContext) -> list[Any]:
        return self._evaluate_remainder(find_path_matches(value, self.steps))

    @override
    def select_records(self, response: Response, template_context: TemplateContext) -> list[Any] | LazyList | None:
        roots = find_path_matches(response.data, self.steps)
        if len(roots) == 1 and isinstance(roots[0], LazyList) and _PER_ITEM_STEP_PATTERN.match(self._remainder):
            return LazyList(lambda: self._iter_matches_in_batches(roots[0]))

        matches = self.find_matches(response, template_context)
        if matches:
            return flatten_matches(matches)
        # A filter that matches nothing means no records. A recursive descent that matches nothing means a wrong path.
        if roots and not self._remainder.startswith(".."):
            return []
        return None

    def _iter_matches_in_batches(self, items: LazyList) -> Iterator[Any]:
        """Yield the matches in a list that may not fit in memory."""
        for batch in batched(items, _LAZY_LIST_BATCH_SIZE, strict=False):
            yield from flatten_matches(self._evaluate_remainder([list(batch)]))

    def _evaluate_remainder(self, roots: list[Any]) -> list[Any]:
        # A jsonpath-ng filter cannot compare a Decimal, and would silently drop its record.
        has_filter = "?" in self._remainder
        try:
            if has_filter:
                roots = _convert_decimals_to_floats(roots)
            matches = [match.value for root in roots for match in self._expression.find(root)]
        except Exception as error:  # A filter or an arithmetic expression can raise anything, and may quote a secret.
            raise FormatError(f"cannot evaluate the JSONPath `{self.source}`: {error}") from None
        return _restore_decimals(matches) if has_filter else matches


class _DecimalBackedFloat(float):
    """A float that retains the Decimal that it approximates."""

    decimal: Decimal


def _convert_decimals_to_floats(value: Any) -> Any:
    """Return a copy of `value` in which each Decimal is a `_DecimalBackedFloat`."""
    if isinstance(value, dict):
        return {key: _convert_decimals_to_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_convert_decimals_to_floats, value))
    if isinstance(value, Decimal):
        number = _DecimalBackedFloat(value)
        number.decimal = value
        return number
    return value


def _restore_decimals(value: Any) -> Any:
    """Reverse `_convert_decimals_to_floats`."""
    if isinstance(value, dict):
        return {key: _restore_decimals(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_restore_decimals, value))
    if isinstance(value, _DecimalBackedFloat):
        return value.decimal
    return value


def _strip_root(source: str) -> str:
    """Return `.a.b` for both `$.a.b` and `a.b`."""
    if _ROOT_PATTERN.match(source):
        return source[1:]
    if source.startswith("["):
        return source
    return f".{source}"
