"""Finds the fields of a stream that must be decoded, so that the others can pass through as raw JSON."""

from collections.abc import Collection, Sequence
from typing import Protocol

from tap_rest.extract.page import RawPassthrough
from tap_rest.output.emitter import StreamEmitter
from tap_rest.schema.raw_reader import FieldPredicate
from tap_rest.transform.transformer import RecordTransformer
lazy from tap_rest.nesting.transformer import ChildTableTransformer


class RecordPipeline(Protocol):
    """The parts of a `StreamRuntime` that process its records."""

    emitter: StreamEmitter | None
    transformer: RecordTransformer
    is_staged: bool

    @property
    def children(self) -> Sequence[RecordPipeline]:
        """The child streams."""


def create_passthrough(stream: RecordPipeline) -> RawPassthrough | None:
    """Return the fast path of `stream`, or None if its settings or one of its consumers need whole records."""
    emitter = stream.emitter
    if emitter is None or stream.is_staged:
        return None
    if stream.transformer.preserves_records and not emitter.modifies_records and not stream.children:
        return RawPassthrough(emitter.get_raw_reader, None)

    optional_predicates = [
        _build_output_predicate(stream),
        *(_build_child_predicate(child, emitter) for child in stream.children),
    ]
    predicates = [predicate for predicate in optional_predicates if predicate]
    if len(predicates) < len(optional_predicates):
        return None
    return RawPassthrough(emitter.get_raw_reader, lambda name: any(is_needed(name) for is_needed in predicates))


def _build_output_predicate(stream: RecordPipeline) -> FieldPredicate | None:
    """Return a test for the fields that the transformer or the emitter of `stream` reads or changes."""
    emitter = stream.emitter
    used_fields = stream.transformer.used_fields
    if emitter is None or used_fields is None:
        return None
    is_used = _build_path_predicate(used_fields)
    merger = stream.transformer.item_merger

    def is_field_needed(name: str) -> bool:
        if merger and name not in merger.outer_names:
            return True  # `explode` must see an outer field once, to rename the item fields that collide with it.
        return is_used(name) or emitter.modifies_field(name)

    return is_field_needed


def _build_child_predicate(child: RecordPipeline, parent_emitter: StreamEmitter) -> FieldPredicate | None:
    """Return a test for the fields of a parent record that `child` needs."""
    if not isinstance(child.transformer, ChildTableTransformer) or child.transformer.used_parent_fields is None:
        return None
    is_read = _build_path_predicate(child.transformer.used_parent_fields)
    if not child.transformer.copies_parent_fields:
        return is_read

    is_needed_by_output = _build_output_predicate(child)
    if child.emitter is None or is_needed_by_output is None or child.children or child.is_staged:
        return None
    is_key = _build_path_predicate(child.emitter.primary_keys)
    child_tracker = child.emitter.schema_tracker
    ancestor_exclusions = child.emitter.ancestor_exclusions

    def is_field_needed(name: str) -> bool:
        if is_read(name) or is_key(name) or is_needed_by_output(name):
            return True
        # During its scan, a parent with a stream map also has partial records.
        if any(exclusions.modifies_field(name) for exclusions in ancestor_exclusions):
            return True
        # Only the parent validates a raw field, so it must have the same type in both streams.
        return not child_tracker.has_final_type(name, parent_emitter.schema_tracker.nodes.get(name))

    return is_field_needed


def _build_path_predicate(field_names: Collection[str]) -> FieldPredicate:
    """Return a test for the fields at which a path can start. Its dots may be part of a name, as in `@odata.type`."""
    roots = {name.partition(".")[0] for name in field_names}
    return lambda name: name.partition(".")[0] in roots
