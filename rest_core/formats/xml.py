"""XML and HTML parsing without external entities, and conversion of elements to JSON-compatible values."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from lxml import etree

from rest_core.errors import FormatError
from rest_core.formats.body import SpooledBody
from rest_core.formats.charset import find_decoding_error
from rest_core.formats.limits import build_depth_error

Element = etree._Element

TEXT_KEY = "#text"
# With `huge_tree`, only `limits` bounds depth and size. libxml2 still rejects exponential entity expansion.
# Do not disable `collect_ids`: that makes libxml2 load a document's external DTD.
PARSER_OPTIONS: dict[str, Any] = {
    "resolve_entities": "internal",
    "no_network": True,
    "huge_tree": True,
    "remove_comments": True,
    "remove_pis": True,
}

_MAX_CACHED_TAG_COUNT = 16384
_local_names_by_tag: dict[str, str] = {}


def parse_xml(content: SpooledBody, max_depth: int) -> Element:
    """Return the root element of `content`. The caller enforces `max_depth`, which only appears in errors here.

    Raises:
        FormatError: If `content` is not well-formed XML.
        LimitError: If it exceeds the depth limit of libxml2.
    """
    parser = etree.XMLParser(encoding="utf-8", **PARSER_OPTIONS)
    with translate_xml_errors(content, max_depth):
        root: Element = etree.fromstring(content.read().lstrip(), parser)
    return root


def parse_html(content: SpooledBody) -> Element:
    """Return the root element of `content`, or an empty `html` element if it has none."""
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
    root = etree.fromstring(content.read(), parser)
    return etree.Element("html") if root is None else root


@contextmanager
def translate_xml_errors(content: SpooledBody, max_depth: int) -> Iterator[None]:
    """Convert lxml's syntax errors for `content` to `FormatError` or `LimitError`."""
    try:
        yield
    except etree.XMLSyntaxError as error:
        if "depth" in error.msg:  # libxml2 reports its own depth limit with a generic error code.
            raise build_depth_error(max_depth) from error
        if decoding_error := find_decoding_error(content):
            raise decoding_error from None
        raise FormatError(f"the response is not valid XML: {error.msg}; see `format` and `replace`") from None


def check_xml_depth(root: Element, max_depth: int) -> None:
    """Raise `LimitError` if the document of `root` is nested more than `max_depth` levels deep."""
    exceeds_max_depth = _compile_depth_test(max_depth)
    if exceeds_max_depth(root):
        raise build_depth_error(max_depth)


def get_local_name(tag: str) -> str:
    """Return `tag` without its `{namespace}` prefix."""
    name = _local_names_by_tag.get(tag)
    if name is None:
        if len(_local_names_by_tag) >= _MAX_CACHED_TAG_COUNT:
            _local_names_by_tag.clear()
        name = _local_names_by_tag[tag] = tag.rpartition("}")[2]
    return name


def element_to_value(element: Element, max_depth: int = 0, depth: int = 1) -> Any:
    """Convert `element` to a dict, a string or None.

    The result equals that of xmltodict, which is several times slower, except that names have no namespace prefix
    and an attribute has an `@` prefix only if its name collides with another field.

    Args:
        element: The element to convert.
        max_depth: The value of `limits.depth`, or 0 if the depth of the tree has been checked.
        depth: The nesting level of `element`.

    Raises:
        LimitError: If a descendant exceeds `max_depth`.
    """
    if depth == max_depth and len(element):
        raise build_depth_error(max_depth)

    fields: dict[str, Any] = {}
    text = element.text or ""
    for child in element[:]:  # lxml creates a slice faster than an iterator.
        tag: Any = child.tag
        name = _local_names_by_tag.get(tag) or get_local_name(tag)  # Even a call to `lru_cache` is slower.
        if len(child) or child.keys():
            value = element_to_value(child, max_depth, depth + 1)
        elif child_text := child.text:  # Leaf elements are converted inline, which saves a call for each field.
            value = child_text.strip() or None
        else:
            value = None

        if name not in fields:
            fields[name] = value
        elif type(previous_value := fields[name]) is list:
            previous_value.append(value)
        else:
            fields[name] = [previous_value, value]

        if tail := child.tail:
            text += tail

    text = text.strip()
    if attributes := element.items():
        if not fields and not text and _has_nil_attribute(attributes):
            return None
        fields = _convert_attributes(attributes, fields) | fields
    if not fields:
        return text or None
    if text:
        fields[TEXT_KEY] = text
    return fields


def unwrap_text(value: Any) -> Any:
    """Return the text of a converted element that also has attributes, and any other value unchanged."""
    if type(value) is dict:
        return value.get(TEXT_KEY, value)
    return value


@cache
def _compile_depth_test(max_depth: int) -> etree.XPath:
    steps = "/*" * (max_depth + 1)
    return etree.XPath(f"boolean({steps})")


def _has_nil_attribute(attributes: list[tuple[str, str]]) -> bool:
    """Return whether XML Schema's `xsi:nil` or OData's `m:null` is true."""
    return any(name.endswith(("}nil", "}null")) and value in ("true", "1") for name, value in attributes)


def _convert_attributes(attributes: list[tuple[str, str]], child_fields: dict[str, Any]) -> dict[str, Any]:
    """Return `attributes` by local name, with as many `@` prefixes as a name needs to be unique."""
    fields: dict[str, Any] = {}
    for qualified_name, value in attributes:
        name = get_local_name(qualified_name)
        while name in child_fields or name in fields:
            name = f"@{name}"
        fields[name] = value
    return fields
