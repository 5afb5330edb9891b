"""The selector base class, and every selector type except JSONPath."""

import re
from collections.abc import Mapping
from typing import Any, override

from rest_core.errors import FormatError
from rest_core.formats.detection import DocumentFormat
from rest_core.helpers.collections import LazyList, materialize
from rest_core.helpers.patterns import compile_lazily
from rest_core.helpers.text import to_text
from rest_core.response import Response
from rest_core.selectors.paths import (
    XML_WILDCARD,
    PathStep,
    build_xml_steps,
    find_path_matches,
    find_wildcard_index,
    iter_path_matches,
)
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import compile_template
lazy from rest_core.formats.xpath import match_to_record, validate_xpath

_XPATH_WITHOUT_PREDICATES_PATTERN = compile_lazily(r"[\w./:*-]+")


class Selector:
    """Extracts values from a response or a record. Create one with `compile_selector`.

    A subclass overrides `find_matches_in_data` if it selects from parsed data, and `find_matches` if it needs
    more of the response.

    Attributes:
        source: The selector's source text.
        is_multi_valued: Whether the selector has a wildcard, so that even one match is returned as a list.
    """

    is_multi_valued = False

    def __init__(self, source: str) -> None:
        self.source = source

    def find_matches(self, response: Response, template_context: TemplateContext) -> list[Any]:
        """Return every match in a response."""
        matches = self.find_matches_in_data(response.data, template_context)
        return materialize(matches) if response.document.is_large else matches

    def find_matches_in_data(self, value: Any, template_context: TemplateContext) -> list[Any]:
        """Return every match in a record or another parsed value.

        Raises:
            FormatError: If this type of selector applies only to a response.
        """
        raise FormatError(f"`{self.source}` selects from a response and cannot be applied to a record")

    def select_value(self, response: Response, template_context: TemplateContext) -> Any:
        """Return the single match, a list if there are or could be several, or None if there is none."""
        return self._collapse_matches(self.find_matches(response, template_context))

    def select_value_in_data(self, value: Any, template_context: TemplateContext) -> Any:
        """Select like `select_value`, from a record or another parsed value."""
        return self._collapse_matches(self.find_matches_in_data(value, template_context))

    def select_first(self, response: Response, template_context: TemplateContext) -> Any:
        """Return the first match, or None if there is none."""
        return next(iter(self.find_matches(response, template_context)), None)

    def select_records(self, response: Response, template_context: TemplateContext) -> list[Any] | LazyList | None:
        """Return the matches, with each matched list replaced by its items.

        Returns:
            The items, as a `LazyList` if the response is large. None if the selected path does not exist,
            as opposed to being empty.
        """
        matches = self.find_matches(response, template_context)
        return flatten_matches(matches) if matches else None

    def select_items(self, response: Response, template_context: TemplateContext) -> list[Any] | None:
        """Select like `select_records`, but always load the items into memory."""
        items = self.select_records(response, template_context)
        return materialize(items) if isinstance(items, LazyList) else items

    def _collapse_matches(self, matches: list[Any]) -> Any:
        if not matches:
            return None
        if self.is_multi_valued or len(matches) > 1:
            return matches
        return matches[0]


class HeaderSelector(Selector):
    """Selects a response header: `header:X-Total-Count`."""

    @override
    def find_matches(self, response: Response, template_context: TemplateContext) -> list[Any]:
        header_name = self.source.partition(":")[2].strip()
        value = response.headers.get(header_name)
        return [] if value is None else [value]


class LinkSelector(Selector):
    """Selects a URL from the `Link` header by its relation type: `link:next`."""

    @override
    def find_matches(self, response: Response, template_context: TemplateContext) -> list[Any]:
        relation = self.source.partition(":")[2].strip()
        url = response.get_link(relation)
        return [] if url is None else [url]


class RegexSelector(Selector):
    """Selects with a regular expression: `regex:id=([0-9]+)`.

    Each match is an object of the named groups, or else the first group, or else the entire match.
    """

    def __init__(self, source: str) -> None:
        super().__init__(source)
        pattern = source.partition(":")[2]
        try:
            self._pattern = re.compile(pattern, re.MULTILINE)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"is not a valid regular expression: {error}") from error
        self._group_index = 1 if self._pattern.groups else 0
        self._handles_carriage_return = "\r" in pattern or r"\r" in pattern

    @override
    def find_matches(self, response: Response, template_context: TemplateContext) -> list[Any]:
        return self.find_matches_in_data(response.document.text, template_context)

    @override
    def find_matches_in_data(self, value: Any, template_context: TemplateContext) -> list[Any]:
        text = to_text(value)
        if not self._handles_carriage_return:
            text = text.replace("\r\n", "\n")  # `$` and `.` recognize only LF as a line ending.
        return [match.groupdict() or match[self._group_index] for match in self._pattern.finditer(text)]


class TemplateSelector(Selector):
    """Selects the value of a template, which reads its data from a variable such as `body`, `last` or `record`."""

    def __init__(self, source: str) -> None:
        super().__init__(source)
        self.template = compile_template(source)

    @override
    def find_matches(self, response: Response, template_context: TemplateContext) -> list[Any]:
        variables = self.template.root_variables
        response_context = response.build_template_context(template_context, variables)
        matches = self.find_matches_in_data(None, response_context)
        may_contain_lazy_values = "body" in variables or "rows" in variables
        if may_contain_lazy_values and response.body.size:
            return materialize(matches)  # type: ignore[no-any-return]
        return matches

    @override
    def find_matches_in_data(self, value: Any, template_context: TemplateContext) -> list[Any]:
        result = self.template.render_value(template_context)
        if result is None:
            return []
        if isinstance(result, Mapping):
            return [dict(result.items())]
        return [result]


class XPathSelector(Selector):
    """Selects from XML or HTML with XPath. lxml is imported only when a config has such a selector."""

    def __init__(self, source: str) -> None:
        super().__init__(source)
        self.expression = source.removeprefix("xpath:").strip()
        validate_xpath(self.expression)

    @override
    def find_matches(self, response: Response, template_context: TemplateContext) -> list[Any]:
        return response.document.evaluate_xpath(self.expression)

    @override
    def select_records(self, response: Response, template_context: TemplateContext) -> list[Any] | LazyList | None:
        document = response.document
        if document.format is DocumentFormat.EMPTY:
            return None
        if document.format is DocumentFormat.XML:
            element_path = document.xml_tree.get_common_path(self.expression)
            if element_path:
                # `response.data` already contains these elements as records.
                return select_records_at_path(response, build_xml_steps(element_path)) or None

        matches = document.xml_tree.find_all(self.expression)
        if not matches and not self._matches_without_predicates(response):
            return None
        return flatten_matches(list(map(match_to_record, matches)))

    def _matches_without_predicates(self, response: Response) -> bool:
        """Return whether the path before the first predicate exists, so that an empty result is legitimate."""
        path, bracket, _ = self.expression.partition("[")
        if not bracket or not _XPATH_WITHOUT_PREDICATES_PATTERN.fullmatch(path):
            return False
        return bool(response.document.xml_tree.find_all(path))


def flatten_matches(matches: list[Any]) -> list[Any]:
    """Replace each list in `matches` with its items, and drop null matches."""
    if len(matches) == 1 and isinstance(matches[0], list):
        return matches[0]
    items = []
    for match in matches:
        if isinstance(match, list):
            items.extend(match)
        elif match is not None:
            items.append(match)
    return items


def select_records_at_path(response: Response, steps: tuple[PathStep, ...]) -> list[Any] | LazyList:
    """Return the matches of a simple path. If the path ends at a list, return its items."""
    data = response.data
    ends_with_wildcard = bool(steps) and isinstance(steps[-1], slice)
    if not response.document.is_large:
        matches = find_path_matches(data, steps)
        return matches if ends_with_wildcard else flatten_matches(matches)

    # If the path selects one entire lazy list, return that list, which may support raw JSON passthrough.
    wildcard_index = find_wildcard_index(steps)
    containers = find_path_matches(data, steps[:wildcard_index])
    has_inner_wildcard = wildcard_index < len(steps) - 1
    if not has_inner_wildcard and containers and isinstance(containers[0], LazyList):
        return containers[0]

    item_steps = steps if ends_with_wildcard else (*steps, XML_WILDCARD)
    return LazyList(lambda: iter_path_matches(data, item_steps))
