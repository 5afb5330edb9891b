"""XPath queries over an XML or HTML body. A large body is loaded in full only if a query requires that."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from rest_core.formats.body import MAX_IN_MEMORY_BYTES, SpooledBody
from rest_core.formats.options import LimitsConfig
from rest_core.formats.xml import (
    Element,
    check_xml_depth,
    element_to_value,
    get_local_name,
    parse_html,
    parse_xml,
)
from rest_core.formats.xml_stream import StreamingXmlParser
from rest_core.formats.xpath import evaluate_xpath, get_element_path, get_name_tests, parse_simple_xpath

_NAMESPACE_DECLARATION_PATTERN = re.compile(rb"""xmlns:([\w.-]+)\s*=\s*["']([^"']+)""")
# XPath syntax that can reach elements without naming their ancestors: `//`, an axis, `node()` and `.`.
_ANY_DEPTH_PATTERN = re.compile(r"//|::|\(\s*\)|\.")
_TEXT_TEST_OR_LITERAL_PATTERN = re.compile(r"text\(\)|'[^']*'")


class XmlTree:
    """A parsed XML or HTML body. A path is a tuple of local names that starts with the root element."""

    def __init__(
        self, content: SpooledBody, limits: LimitsConfig, *, is_large: bool = False, is_html: bool = False
    ) -> None:
        self._content = content
        self._max_depth = limits.depth
        self._is_html = is_html
        self._is_depth_checked = False
        self._streaming_parser: StreamingXmlParser | None = None
        if is_large and not is_html:
            self._streaming_parser = StreamingXmlParser(content, limits)

    @cached_property
    def root(self) -> Element:
        """The root element of the complete tree."""
        if not self._is_html and not self._is_depth_checked:
            check_xml_depth(self._unchecked_root, self._max_depth)
        return self._unchecked_root

    def to_dict(self) -> dict[str, Any]:
        """Return `{root name: root value}`, with lazy lists for the repeated elements of a large body."""
        if self._streaming_parser:
            return {get_local_name(str(self._skeleton.tag)): self._streaming_parser.build_root_value()}
        root = self._unchecked_root
        # The conversion visits every element, so checking the depth here saves a traversal.
        root_value = element_to_value(root, 0 if self._is_html else self._max_depth)
        self._is_depth_checked = True
        return {get_local_name(str(root.tag)): root_value}

    def find_all(self, expression: str, context_element: Element | None = None) -> list[Any]:
        """Return the matches of `expression`, relative to `context_element` or by default to the root."""
        if context_element is None:
            context_element = self.root if self._may_match_pruned_elements(expression) else self._skeleton
        namespaces = self._namespaces if ":" in expression else {}
        return evaluate_xpath(expression, context_element, namespaces)

    def get_common_path(self, expression: str) -> tuple[str, ...] | None:
        """Return the path that all matches share, if `expression` consists only of names and there is such a path."""
        names = parse_simple_xpath(expression)
        if not names or self._is_html:
            return None
        # A path cannot express namespace prefixes. They are ignored only to avoid loading a large body.
        if ":" in expression and not self._streaming_parser:
            return None
        if not expression.startswith("//"):
            return names

        last_name = names[-1]
        if self._streaming_parser and self._streaming_parser.pruned_names - {last_name}:
            return None  # Other pruned elements may contain matches at other paths.
        matches = self.find_all(expression, self._skeleton)
        parents = {element.getparent() for element in matches}
        parent_paths = {get_element_path(parent) for parent in parents if parent is not None}
        if len(parent_paths) != 1 or matches[0] is self._skeleton:
            return None
        return (*parent_paths.pop(), last_name)

    def get_first_match_path(self, expression: str) -> tuple[str, ...] | None:
        """Return the path of the first matching element, or else the names before the first predicate."""
        for match in self.find_all(expression):
            if isinstance(match, Element):
                return get_element_path(match)
        if expression.startswith("//"):
            return None
        return parse_simple_xpath(expression.partition("[")[0])

    def iter_elements(self, path: tuple[str, ...], *, needs_full_tree: bool) -> Iterable[Element]:
        """Return the elements at `path`.

        Args:
            path: The local names from the root element down.
            needs_full_tree: Whether the caller reads outside the elements, which rules out streaming them.
        """
        if needs_full_tree or not self._streaming_parser:
            expression = "".join(f"/{name}" for name in path)
            return self.find_all(expression, self.root)
        skeleton = self._streaming_parser.skeleton
        if get_local_name(str(skeleton.tag)) != path[0]:
            return []
        return self._streaming_parser.iter_elements(path[1:], skeleton)

    @cached_property
    def _unchecked_root(self) -> Element:
        if self._is_html:
            return parse_html(self._content)
        return parse_xml(self._content, self._max_depth)

    @property
    def _skeleton(self) -> Element:
        """The root of the pruned tree for a large body, and otherwise of the complete tree."""
        if self._streaming_parser:
            return self._streaming_parser.skeleton
        return self.root

    @cached_property
    def _namespaces(self) -> dict[str, str]:
        """The namespace URIs by prefix. The first declaration of a prefix wins."""
        declarations = _NAMESPACE_DECLARATION_PATTERN.findall(self._content.read(MAX_IN_MEMORY_BYTES))
        return {prefix.decode(): uri.decode(errors="replace") for prefix, uri in reversed(declarations)}

    def _may_match_pruned_elements(self, expression: str) -> bool:
        parser = self._streaming_parser
        if not parser or not parser.pruned_names:
            return False
        name_tests = get_name_tests(expression)
        if not _ANY_DEPTH_PATTERN.search(_TEXT_TEST_OR_LITERAL_PATTERN.sub("", expression)):
            return "*" in name_tests or not name_tests.isdisjoint(parser.pruned_names)
        if not parse_simple_xpath(expression.removesuffix("/text()")):
            return True

        # The retained siblings serve as a sample of the names inside the pruned ones.
        retained_siblings = parser.skeleton.iter(*(f"{{*}}{name}" for name in parser.pruned_names))
        nested_names = {get_local_name(str(element.tag)) for sibling in retained_siblings for element in sibling.iter()}
        return not name_tests.isdisjoint(nested_names)
