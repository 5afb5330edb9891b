"""Detects the path of the records in a response when `records` is not set. An ambiguous path is an error."""

from collections.abc import Collection, Iterator, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec import Struct

from rest_core.errors import RestError
from rest_core.helpers.collections import LIST_TYPES, MAPPING_TYPES, LazyMapping
from rest_core.helpers.field_names import get_root_field, normalize_field_name
from rest_core.helpers.patterns import compile_lazily

type KeyPath = tuple[str, ...]

# These patterns match names after `normalize_field_name`.
_CONVENTIONAL_KEY_PATTERN = compile_lazily(
    "d|data|results?|items|values?|records|rows|entries|elements|objects|hits|edges|nodes|list|content|response|"
    "payload|resources|embedded|docs|documents"
)
_COUNT_FIELD_PATTERN = compile_lazily(
    r"total(count|results|items|records|rows|size|elements|entries|pages)?|(odata)?count|resultsizeestimate"
)
_EXPORT_TIME_PATTERN = compile_lazily("(generated|exported)(at|on|date|time)?")
_ENVELOPE_FIELD_PATTERN = compile_lazily(
    f"{_COUNT_FIELD_PATTERN.pattern}|{_EXPORT_TIME_PATTERN.pattern}"
    + r"|errors?|warnings?|links?|meta(data)?|extensions|status|ok|success|kind|etag|took|elapsed|schemalocation|"
    r"odata.*|hasmore|hasnext(page)?|is(last|truncated)|(next|prev(ious)?)(page)?(url|link|token|cursor)?|"
    r"cursors?|(per|current|last)?page(s|size|info|number|count)?|pagination|paging|offset|limit|start(at|index)?|"
    r"maxresults|(response)?header|responsemetadata|requestid"
)
_XML_ITEM_PATTERN = compile_lazily("item|entry|row|record|member")
_XML_WRAPPER_PATTERN = compile_lazily("envelope|body|.*(response|results?|return)")

# The path from the root element to the records in Atom, RSS 2.0, RSS 1.0 and an S3 listing.
_KNOWN_XML_PATHS = {"feed": ("entry",), "rss": ("channel", "item"), "RDF": ("item",), "ListBucketResult": ("Contents",)}
_ID_FIELDS = ("id", "Id", "ID", "_id")
_LINK_FIELDS = frozenset({"rel", "relation", "href"})
_DOT_NOTATION_KEY_PATTERN = compile_lazily(r"[\w@#$: -]+")
_MAX_CANDIDATES_IN_MESSAGE = 8


def is_conventional_key(key: str) -> bool:
    """Return whether APIs commonly put their records under `key`, as under `data` or `results`."""
    return _CONVENTIONAL_KEY_PATTERN.fullmatch(normalize_field_name(key)) is not None


class MatchType(StrEnum):
    """What the detector found at a path."""

    LIST = "list"  # A list of records.
    RECORD = "record"  # A single record.
    GUESS = "guess"  # An object that is used as a record, although it has neither an id nor the primary keys.
    NONE = "none"  # No records, so this response does not reveal the path.


class DetectedPath(NamedTuple):
    """The keys from the root of a response to its records."""

    path: KeyPath
    match_type: MatchType


class RecordsPathDetector(Struct, frozen=True):
    """Finds the records by conventional key names and by structure.

    Attributes:
        stream_name: The stream's name, which also counts as a conventional key.
        is_paginated: Whether pagination is configured. If so, a body of only envelope fields is an empty page.
        accepts_list_rows: Whether records are lists of cells, as with `header_row`, and not objects.
    """

    stream_name: str
    primary_keys: Collection[str] = ()
    is_paginated: bool = False
    accepts_list_rows: bool = False
    is_xml: bool = False

    def detect_path(self, data: Any) -> DetectedPath:
        """Return the path of the records in the parsed body `data`.

        Raises:
            RestError: If several paths are plausible.
        """
        if not self.is_xml:
            return self._detect_in_value(data, ())
        ((root_name, root_value),) = data.items()
        if is_known_xml_format(data):
            return DetectedPath((root_name, *_KNOWN_XML_PATHS[root_name]), MatchType.LIST)
        return self._detect_in_value(root_value, (root_name,))

    def detect_keyed_path(self, value: Any, path: KeyPath = ()) -> DetectedPath:
        """Return the path of the object whose keys are record ids, for `key_column`.

        Raises:
            RestError: If several paths are plausible.
        """
        if not isinstance(value, dict):
            return DetectedPath(path, MatchType.RECORD if value else MatchType.NONE)
        # PHP serializes an empty object as `[]`.
        object_keys = [key for key, item in value.items() if isinstance(item, MAPPING_TYPES) or item == []]
        conventional_keys = [key for key in object_keys if self._is_conventional_key(key)]
        content_keys = [key for key in object_keys if not is_envelope_field(key, value[key])]
        has_other_fields = any(item is not None and key not in object_keys for key, item in value.items())

        if conventional_keys:
            if not has_other_fields and set(content_keys) - set(conventional_keys):
                # The conventional key may be just one of the ids.
                raise self._build_ambiguity_error(path, conventional_keys, include_parent=True)
            candidates = conventional_keys
        elif has_other_fields:
            candidates = content_keys
        else:
            candidates = []

        if not candidates:
            return DetectedPath(path, MatchType.RECORD)
        if len(candidates) > 1:
            raise self._build_ambiguity_error(path, candidates)
        (key,) = candidates
        return self.detect_keyed_path(value[key], (*path, key))

    def _detect_in_value(self, value: Any, path: KeyPath) -> DetectedPath:
        if isinstance(value, LIST_TYPES):
            return DetectedPath(path, MatchType.LIST)
        if isinstance(value, dict) and value:
            return self._detect_in_object(value, path)
        # Comparing a `LazyMapping` would load it.
        if not isinstance(value, LazyMapping) and value in (None, {}):
            return DetectedPath(path, MatchType.NONE)
        return DetectedPath(path, MatchType.RECORD)

    def _detect_in_object(self, fields: dict[str, Any], path: KeyPath) -> DetectedPath:
        """Try a conventional key, then the object itself as a record, then its only list."""
        container_keys = [key for key, value in fields.items() if isinstance(value, (*LIST_TYPES, *MAPPING_TYPES))]
        conventional_keys = [key for key in container_keys if self._is_conventional_key(key, path)]
        list_keys = [
            key for key, value in fields.items() if self._is_record_list(value) and not is_envelope_field(key, value)
        ]

        if conventional_keys:
            has_id = _has_id(fields)
            if len(conventional_keys) > 1 or has_id:
                raise self._build_ambiguity_error(path, conventional_keys, include_parent=has_id)
            return self._detect_under_key(fields, path, conventional_keys[0], list_keys)
        if is_record(fields, self.primary_keys):
            return DetectedPath(path, MatchType.RECORD)
        if not list_keys:
            return self._detect_without_list(fields, path)

        if len(list_keys) > 1:
            raise self._build_ambiguity_error(path, list_keys)
        return DetectedPath((*path, list_keys[0]), MatchType.LIST)

    def _detect_under_key(
        self, fields: dict[str, Any], path: KeyPath, conventional_key: str, list_keys: list[str]
    ) -> DetectedPath:
        nested_path = (*path, conventional_key)
        if self.is_xml and self._is_item_name(conventional_key, path):
            return DetectedPath(nested_path, MatchType.LIST)
        detected = self._detect_in_value(fields[conventional_key], nested_path)
        other_list_keys = [key for key in list_keys if key != conventional_key and fields[key]]
        if other_list_keys and detected.match_type in (MatchType.GUESS, MatchType.NONE):
            raise self._build_ambiguity_error(path, [conventional_key, *other_list_keys])
        return detected

    def _detect_without_list(self, fields: dict[str, Any], path: KeyPath) -> DetectedPath:
        content_keys = _get_content_keys(fields)
        # A conventional key that is null, as in `{"data": null}`, denotes an empty page.
        value_keys = [key for key in content_keys if fields[key] is not None or not self._is_conventional_key(key)]
        if not value_keys:
            is_empty_page = bool(content_keys) or self._is_empty_page(fields, path)
            return DetectedPath(path, MatchType.NONE if is_empty_page else MatchType.GUESS)

        if len(value_keys) == 1:
            # GraphQL and SOAP wrap the records in objects that have a single field.
            (key,) = value_keys
            unwrap = self._unwrap_xml_element if self.is_xml else self._unwrap_json_object
            if detected := unwrap(fields[key], (*path, key)):
                return detected

        object_keys = [key for key in value_keys if isinstance(fields[key], dict)]
        if self.is_xml and len(object_keys) == 1:
            return self._detect_single_xml_element(path, object_keys[0])
        return DetectedPath(path, MatchType.GUESS)

    def _detect_single_xml_element(self, path: KeyPath, name: str) -> DetectedPath:
        """Choose between the element at `path` and its only structured child, which would be a list if it repeated."""
        if self.is_paginated or self.primary_keys:
            return DetectedPath((*path, name), MatchType.LIST)
        element_name = path[-1]
        is_stream_name = normalize_field_name(element_name) == normalize_field_name(self.stream_name)
        if (is_stream_name and not element_name.endswith("s")) or self._is_item_name(element_name, path[:-1]):
            return DetectedPath(path, MatchType.GUESS)
        raise self._build_ambiguity_error(path, [name], include_parent=True)

    def _is_empty_page(self, envelope: dict[str, Any], path: KeyPath) -> bool:
        """Return whether an object of only envelope fields is an empty page, and not a record like `{"count": 5}`."""
        nonzero_fields = [normalize_field_name(key) for key, value in envelope.items() if value and value != "0"]
        if self.is_paginated or any(name.startswith("next") for name in nonzero_fields):
            return True
        is_export = any(map(_EXPORT_TIME_PATTERN.fullmatch, nonzero_fields))
        expects_list = bool(self.primary_keys) or (self.is_xml and (is_export or path[-1].endswith("s")))
        return expects_list and not any(map(_COUNT_FIELD_PATTERN.fullmatch, nonzero_fields))

    def _unwrap_json_object(self, value: Any, path: KeyPath) -> DetectedPath | None:
        """Return the path of a list inside `value`, if `value` has no other content."""
        if not isinstance(value, dict):
            return None
        detected = self._detect_in_value(value, path)
        if detected.match_type is not MatchType.LIST:
            return None
        next_key = detected.path[len(path)]
        if _get_content_keys(value, exclude=next_key):
            return None
        return detected

    def _unwrap_xml_element(self, value: Any, path: KeyPath) -> DetectedPath | None:
        """Return the path of the records at or inside the element `value`, unless it has only text."""
        if isinstance(value, str):
            return None
        detected = self._detect_in_value(value, path)
        element_name = path[-1]
        is_wrapper = element_name.endswith("s") or _XML_WRAPPER_PATTERN.fullmatch(normalize_field_name(element_name))
        if is_wrapper or detected.path == path:
            return detected
        next_key = detected.path[len(path)]
        if _get_content_keys(value, exclude=next_key):  # The element may itself be a record with a nested list.
            raise self._build_ambiguity_error(path, [next_key], include_parent=True)
        return detected

    def _is_conventional_key(self, key: str, parent_path: KeyPath = ()) -> bool:
        name = normalize_field_name(key)
        if name == normalize_field_name(self.stream_name) or is_conventional_key(name):
            return True
        return self.is_xml and self._is_item_name(key, parent_path)

    def _is_item_name(self, key: str, parent_path: KeyPath) -> bool:
        """Return whether the element name `key` denotes a list item, like `item`, or `order` inside `orders`."""
        name = normalize_field_name(key)
        if _XML_ITEM_PATTERN.fullmatch(name):
            return True
        plurals = {f"{name}s", f"{name}es", f"{name[:-1]}ies", f"{name}list", f"{name}set", f"arrayof{name}"}
        collection_names = [self.stream_name, *parent_path[-1:]]
        return not plurals.isdisjoint(map(normalize_field_name, collection_names))

    def _is_record_list(self, value: Any) -> bool:
        if not isinstance(value, LIST_TYPES):
            return False
        first_item = next((item for item in value if item is not None), None)
        record_types = LIST_TYPES if self.accepts_list_rows else MAPPING_TYPES
        return first_item is None or isinstance(first_item, record_types)

    def _build_ambiguity_error(self, path: KeyPath, keys: list[str], *, include_parent: bool = False) -> RestError:
        candidates = [(*path, key) for key in keys[:_MAX_CANDIDATES_IN_MESSAGE]]
        if include_parent:
            candidates.append(path)
        selectors = " or ".join(f"`{format_key_path(candidate, is_xml=self.is_xml)}`" for candidate in candidates)
        return RestError(f"the records path is ambiguous: it could be {selectors}; set `records` to one of these")


def format_key_path(path: KeyPath, *, is_xml: bool = False) -> str:
    """Format `path` as a JSONPath, or as an XPath if `is_xml` is set."""
    if is_xml:
        return "".join(f"/{key}" for key in path)
    selector = "$"
    for key in path:
        selector += f".{key}" if _DOT_NOTATION_KEY_PATTERN.fullmatch(key) else f"[{key!r}]"
    return selector


def is_envelope_field(key: str, value: Any) -> bool:
    """Return whether a field is metadata of the response, such as a count or a cursor, and not content.

    An object with an id is content under any key. So is a list, unless it contains errors, warnings or links.
    """
    name = normalize_field_name(key)
    if not _ENVELOPE_FIELD_PATTERN.fullmatch(name):
        return False
    if isinstance(value, dict):
        return not _has_id(value)
    if not isinstance(value, LIST_TYPES):
        return True
    if name.startswith("link"):
        first_item = value[0] if value else None
        return not isinstance(first_item, dict) or not _LINK_FIELDS.isdisjoint(first_item)
    return name.startswith(("error", "warning"))


def is_record(fields: Mapping[str, Any], primary_keys: Collection[str]) -> bool:
    """Return whether `fields` has all of `primary_keys`, or an id."""
    key_fields = [key if key in fields else get_root_field(key) for key in primary_keys]
    has_primary_keys = bool(key_fields) and all(_has_single_value(fields, key) for key in key_fields)
    return has_primary_keys or _has_id(fields)


def iter_object_list_paths(value: Any, path: KeyPath = ()) -> Iterator[KeyPath]:
    """Yield the path of each list of objects in `value`, except those inside other lists or envelope fields."""
    if isinstance(value, dict):
        for key, item in value.items():
            if not is_envelope_field(key, item):
                yield from iter_object_list_paths(item, (*path, key))
    elif isinstance(value, LIST_TYPES) and value and isinstance(value[0], dict):
        yield path


def is_known_xml_format(data: dict[str, Any]) -> bool:
    """Return whether the parsed XML document `data` is a feed or a listing whose other elements are standardized."""
    ((root_name, root_value),) = data.items()
    if root_name == "feed":  # Other formats than Atom use this name too.
        return isinstance(root_value, dict) and ("entry" in root_value or "updated" in root_value)
    return root_name in _KNOWN_XML_PATHS


def _get_content_keys(fields: dict[str, Any], exclude: str | None = None) -> list[str]:
    return [key for key, value in fields.items() if key != exclude and not is_envelope_field(key, value)]


def _has_id(fields: Mapping[str, Any]) -> bool:
    return any(_has_single_value(fields, key) for key in _ID_FIELDS)


def _has_single_value(fields: Mapping[str, Any], key: str) -> bool:
    return key in fields and not isinstance(fields[key], LIST_TYPES)
