"""Converts the records of a parent stream to the records of a child table."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby
from typing import Any

from rest_core.errors import RestError
from rest_core.helpers.json import Record
from rest_core.selectors.paths import WILDCARD, XML_WILDCARD
from rest_core.templates.context import TemplateContext
from tap_rest.config.records import DELETED_AT_COLUMN, INDEX_COLUMN
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.detection import KeyPath
from tap_rest.nesting.exclusions import ExcludedFields
from tap_rest.nesting.link import ParentLink
from tap_rest.nesting.paths import ListSelector, Steps, get_keys, replace_steps
from tap_rest.transform.transformer import RecordTransformer, TransformResult
lazy from tap_rest.nesting.tombstones import is_tombstone
lazy from tap_rest.transform.exploder import find_item_lists, raise_if_path_misspelled
lazy from tap_rest.transform.item_merger import ItemMerger


class ChildTableTransformer(RecordTransformer):
    """Unnests a list of each parent record, and then applies the child's own settings.

    The child reads the parent's records as they were before the parent's `columns` and `only_columns`. It takes only
    the keys, the list itself and the fields that a computed column replaces from the transformed records.

    Attributes:
        parent_transformer: The transformer of the parent stream. It is created after this one.
    """

    parent_transformer: RecordTransformer

    def __init__(
        self,
        stream: StreamConfig,
        get_schema: Callable[[], dict[str, Any]],
        link: ParentLink,
        context_columns: Sequence[str],
    ) -> None:
        super().__init__(stream, get_schema)
        self._link = link
        self._context_columns = context_columns
        self._added_columns += [*link.key_columns.values(), *link.index_columns, *context_columns, DELETED_AT_COLUMN]
        self._has_validated_path = False

        self._records_merger = None
        self._selector: ListSelector
        if link.records_path:
            self._selector = link.records_path.selector
            own_indexes = link.index_columns[:-1] if stream.explode else link.index_columns
            self._records_merger = ItemMerger(get_keys(self._selector.steps)[-1], next(iter(own_indexes), None))
        else:
            assert self.exploder
            self._selector = self.exploder.selector
            self.exploder.outer_index_column = link.parent_index_column
            self._added_columns.append(link.parent_index_column)

        parent_columns = link.parent.columns
        list_field = self._selector.steps[0]
        self._transformed_fields = [
            *link.key_columns,
            *(name for name in parent_columns if name in (list_field, DELETED_AT_COLUMN)),
        ]
        self._replaced_fields = [
            name for name, column in parent_columns.items() if column.from_ and name not in stream.columns
        ]

    @property
    def copies_parent_fields(self) -> bool:
        """Whether each record has every other field of its parent record."""
        return self._records_merger is None

    @property
    def used_parent_fields(self) -> set[str] | None:
        """The top-level fields that are read from a parent record, or None if that may be any."""
        list_field = self._selector.steps[0]
        if not isinstance(list_field, str):
            return None
        return {list_field, DELETED_AT_COLUMN, *self._link.key_columns, *self._context_columns}

    def iter_child_results(
        self,
        parent_records: list[Record],
        parent_result: TransformResult,
        template_context: TemplateContext,
        *,
        is_xml: bool,
    ) -> Iterator[TransformResult]:
        """Yield the child's records in chunks, in the order of their parent records.

        A deleted OData entity yields one tombstone, whose key lacks the indexes.

        Args:
            parent_records: The transformed parent records to unnest. They are not modified.
            parent_result: The chunk from which `parent_records` were selected.
            template_context: The template context of the parent's page.
            is_xml: Whether the records come from XML, in which an element that does not repeat is one item.

        Raises:
            RestError: If the path is misspelled, a value cannot be cast, or a template fails.
        """
        records = self._restore_source_fields(parent_records, parent_result)
        if not self._link.follows_delta_link:
            yield from self._iter_item_results(records, parent_result, template_context, is_xml=is_xml)
            return
        for is_deleted, group in groupby(records, is_tombstone):
            if is_deleted:
                yield TransformResult(self._copy_parent_keys(list(group)), [])
            else:
                yield from self._iter_item_results(list(group), parent_result, template_context, is_xml=is_xml)

    def _iter_item_results(
        self, records: list[Record], parent_result: TransformResult, template_context: TemplateContext, *, is_xml: bool
    ) -> Iterator[TransformResult]:
        steps = self._resolve_steps(parent_result)
        if self._records_merger is None:
            yield from self._iter_exploded_results(records, template_context, {}, steps)
            return

        if is_xml:
            steps = tuple(XML_WILDCARD if step == WILDCARD else step for step in steps)
        for chunk in self._select_items(records, steps, self._records_merger):
            yield from self.iter_results(chunk, template_context, {})

    def find_removed_paths(self, ancestor_exclusions: Sequence[ExcludedFields]) -> set[KeyPath]:
        """Return the paths to remove from the emitted records. Keys and the child's computed columns always remain.

        Args:
            ancestor_exclusions: The exclusions of each linked ancestor, with those of the parent last.
        """
        stream = self._stream
        computed_columns = [name for name, column in stream.columns.items() if column.from_]
        required_columns = [*self._added_columns, *stream.key_columns, stream.replication_column, *computed_columns]
        return self._find_excluded_paths(ancestor_exclusions) - {(name,) for name in required_columns}

    def _find_excluded_paths(self, ancestor_exclusions: Sequence[ExcludedFields]) -> set[KeyPath]:
        """Return the paths in this stream's records that hold a field that an ancestor excludes."""
        *outer_exclusions, parent_exclusions = ancestor_exclusions
        paths = set(parent_exclusions.paths)
        if isinstance(self.parent_transformer, ChildTableTransformer):
            paths |= self.parent_transformer._find_excluded_paths(outer_exclusions)

        list_path = self._get_list_path()
        if self._records_merger:
            paths = _map_paths(paths, list_path, self._records_merger, copies_outer_fields=False)
            if not self.exploder:
                return paths
            list_path = get_keys(self.exploder.selector.steps)
            return _map_paths(paths, list_path, self.exploder.merger, copies_outer_fields=True)

        assert self.exploder
        merger = self.exploder.merger
        paths |= parent_exclusions.find_unlisted_paths(merger.outer_names - {INDEX_COLUMN, *self._added_columns})
        return _map_paths(paths, list_path, merger, copies_outer_fields=True)

    def _get_list_path(self) -> KeyPath:
        """Return the path of the list in the parent's records."""
        first_key, *other_keys = get_keys(self._selector.steps)
        if parent_merger := self.parent_transformer.item_merger:
            first_key = parent_merger.get_item_column(first_key)
        return (first_key, *other_keys)

    def _restore_source_fields(self, records: list[Record], result: TransformResult) -> list[Record]:
        """Return the source of each of `records`, updated with the columns that the child inherits."""
        if result.source_records is None:
            return records
        sources_by_id = dict(zip(map(id, result.records), result.source_records, strict=True))
        sources = [sources_by_id[id(record)].copy() for record in records]
        for name in self._replaced_fields:
            for source, record in zip(sources, records, strict=True):
                if name in source:
                    source[name] = record.get(name, source[name])
        for name in self._transformed_fields:
            for source, record in zip(sources, records, strict=True):
                if name in record:
                    source[name] = record[name]
        return sources

    def _resolve_steps(self, parent_result: TransformResult) -> Steps:
        """Return the steps to the list. Under an exploded parent, they start at the parent's item."""
        first_key, *other_steps = self._selector.steps
        parent_merger = self.parent_transformer.item_merger
        if parent_merger is None or first_key not in parent_result.outer_names:
            return self._selector.steps

        parent = self._link.parent
        if not parent.uses_parent_response and first_key not in parent_merger.renamed_fields:
            raise RestError(
                f"`{first_key}` is a field of the outer record, which the parent stream `{parent.name}` repeats for "
                f"each item of `explode: {parent.explode}`. Move that `explode` to a child stream of `{parent.name}`"
            )
        return (parent_merger.get_item_column(str(first_key)), *other_steps)

    def _select_items(self, records: list[Record], steps: Steps, merger: ItemMerger) -> Iterator[list[Record]]:
        """Return the items at `records`, each with the keys of its parent record."""
        # A path that ends with a wildcard has already selected the items, even if they are lists.
        selects_items = isinstance(steps[-1], slice)
        item_lists = find_item_lists(records, replace_steps(self._selector, steps), selects_items=selects_items)
        if not self._has_validated_path and get_keys(steps) == get_keys(self._selector.steps):
            self._has_validated_path = True
            if not any(item_lists):
                raise_if_path_misspelled(records, steps, f"records: {self._selector.source}")

        return merger.merge_items(self._copy_parent_keys(records), item_lists)

    def _copy_parent_keys(self, records: list[Record]) -> list[Record]:
        """Return only the keys, the context columns and the deletion time of each record, in the child's columns."""
        copied_columns = {name: name for name in (*self._context_columns, DELETED_AT_COLUMN)} | self._link.key_columns
        outer_records: list[Record] = [{} for _ in records]
        for name, column in copied_columns.items():
            for outer_record, record in zip(outer_records, records, strict=True):
                if name in record:
                    outer_record[column] = record[name]
        return outer_records


def _map_paths(
    paths: Collection[KeyPath], list_path: KeyPath, merger: ItemMerger, *, copies_outer_fields: bool
) -> set[KeyPath]:
    """Convert paths in outer records to paths in the records that `merger` builds from the list at `list_path`."""
    depth = len(list_path)
    mapped_paths = set()
    for path in paths:
        if len(path) > depth and path[:depth] == list_path:
            mapped_paths.add((merger.get_item_column(path[depth]), *path[depth + 1 :]))
        elif copies_outer_fields and path[0] in merger.outer_names:
            mapped_paths.add(path)
    return mapped_paths
