"""The template function `lookup(stream, key…)`, which gives the stored values of another record, its parent.

The templates that use it are rendered once before a record is routed, to find out which parents the record needs.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, override

from rest_core.errors import RestError, TemplateError, format_suggestion
from rest_core.helpers.text import to_text
from rest_core.sync_store.keys import hash_content
from rest_core.templates.context import PlaceholderValue, TemplateContext, require_defined
from rest_core.templates.template import RenderFunction, compile_value
from target_rest.delivery.keys import NULL_KEY, build_key


class ParentKey(NamedTuple):
    """A stream name and a stored key."""

    stream_name: str
    key: bytes

    def format_error(self) -> str:
        """Return the message for a parent that has no stored values."""
        return (
            f"`lookup` found no stored values for the key {self.key.decode()} of stream '{self.stream_name}'. "
            "That record must be delivered by a route that has `store`"
        )


@dataclass(frozen=True, slots=True)
class LookupTemplate:
    """A template that uses `lookup`, with the loops that enclose it. Equal sources give equal objects."""

    source_text: str
    render: RenderFunction = field(compare=False)

    @classmethod
    def compile(cls, source: Any) -> Self:
        """Compile an item of `find_lookup_sources`."""
        return cls(repr(source), compile_value(source))


type ValuesByParent = dict[ParentKey, Mapping[str, Any]]
# Takes a stream name and keys, and returns the stored values of the keys that have any.
type FetchFunction = Callable[[str, list[bytes]], Mapping[bytes, Mapping[str, Any]]]


class RecordLookup:
    """The `lookup` function of one record. It reads no store, so worker threads can call it."""

    def __init__(self, values_by_parent: ValuesByParent) -> None:
        self._parents_by_template: dict[LookupTemplate, set[ParentKey]] = {}
        self._values_by_parent = values_by_parent
        self._used_values: dict[ParentKey, _ParentValues] = {}

    def __call__(self, stream_name: str, *key_values: Any) -> Mapping[str, Any] | None:
        """Return the stored values of a parent, or None if its key is null.

        Raises:
            TemplateError: If the parent has no stored values.
        """
        parent = _build_parent_key(stream_name, key_values)
        if parent is None:
            return None
        if parent not in self._used_values:
            raise TemplateError(parent.format_error())
        return self._used_values[parent]

    @override
    def __repr__(self) -> str:
        return "lookup"  # It is part of batch keys.

    @property
    def has_placeholder_values(self) -> bool:
        """Whether a parent has placeholders for its stored values, because its write was only simulated."""
        values = (value for parent_values in self._used_values.values() for value in parent_values.values())
        return any(isinstance(value, PlaceholderValue) for value in values)

    def trace_templates(self, templates: Iterable[LookupTemplate], template_context: TemplateContext) -> set[ParentKey]:
        """Render `templates` to find their parents, and return those that have not been fetched."""
        parents: set[ParentKey] = set()
        self._used_values.clear()  # An earlier pass may have taken other branches.

        def trace_lookup(stream_name: str, *key_values: Any) -> Any:
            parent = _build_parent_key(stream_name, key_values)
            if parent is None:
                return None
            parents.add(parent)
            if parent not in self._values_by_parent:
                return PlaceholderValue("lookup")  # The rendering continues, so one pass finds all parents of a list.
            if values := self._values_by_parent[parent]:
                self._used_values.setdefault(parent, _ParentValues(values))
            return self._used_values.get(parent)

        for template in templates:
            with suppress(RestError):  # It is reported if the record's route renders the template.
                template.render({**template_context, "lookup": trace_lookup})
            self._parents_by_template[template] = parents.copy()
            parents.clear()
        return self.list_parents().difference(self._values_by_parent)

    def list_parents(self) -> set[ParentKey]:
        """Return the parents of all traced templates."""
        return set[ParentKey]().union(*self._parents_by_template.values())

    def find_missing_parent(self, templates: Iterable[LookupTemplate]) -> ParentKey | None:
        """Return a parent of `templates` that has no stored values, or None."""
        parents = (parent for template in templates for parent in self._parents_by_template[template])
        return min((parent for parent in parents if parent not in self._used_values), default=None)

    def hash_used_values(self) -> bytes:
        """Hash the values that the traced templates have read."""
        return hash_content([self._used_values[parent].select_used() for parent in sorted(self._used_values)])


class PlaceholderLookup(RecordLookup):
    """Stands in for `lookup` where it only matters whether two records have the same parent."""

    @override
    def __call__(self, stream_name: str, *key_values: Any) -> Any:
        parent = _build_parent_key(stream_name, key_values)
        return None if parent is None else PlaceholderValue(f"{parent.stream_name}{parent.key.decode()}")


class _ParentValues(dict[str, Any]):
    """A parent's stored values, which notes the names that are read. A change of another value changes no content."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self._used_names: set[str] = set()

    @override
    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise TemplateError(f"`lookup` found no stored value named `{name}`{format_suggestion(name, self)}")
        self._used_names.add(name)
        return super().__getitem__(name)

    def select_used(self) -> dict[str, Any]:
        """Return the values that were read by name, or all values if none was."""
        return {name: value for name, value in self.items() if name in self._used_names or not self._used_names}


def resolve_lookups(
    templates: Sequence[LookupTemplate], template_contexts: Sequence[TemplateContext], fetch_values: FetchFunction
) -> list[RecordLookup]:
    """Return the `lookup` function for each of `template_contexts`, after fetching all their parents in batches."""
    values_by_parent: ValuesByParent = {}
    lookups = [RecordLookup(values_by_parent) for _ in template_contexts]
    unresolved = list(zip(lookups, template_contexts, strict=True))
    while unresolved:  # The values of one parent can be the key of another.
        new_parents = [lookup.trace_templates(templates, context) for lookup, context in unresolved]
        unresolved = [pair for pair, parents in zip(unresolved, new_parents, strict=True) if parents]
        keys_by_stream = defaultdict[str, list[bytes]](list)
        for stream_name, key in set[ParentKey]().union(*new_parents):
            keys_by_stream[stream_name].append(key)
        for stream_name, keys in keys_by_stream.items():
            values_by_key = fetch_values(stream_name, keys)
            for key in keys:
                values_by_parent[ParentKey(stream_name, key)] = values_by_key.get(key, {})
    return lookups


def _build_parent_key(stream_name: str, key_values: Sequence[Any]) -> ParentKey | None:
    if not key_values:
        raise TemplateError("`lookup` requires a stream name and a key, as in `lookup('users', record.user_id)`")
    key = build_key(list(map(require_defined, key_values)))
    return None if key == NULL_KEY else ParentKey(to_text(stream_name), key)
