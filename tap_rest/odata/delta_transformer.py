"""Applies `columns` and `where` to the records of a delta stream, which include tombstones."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any, override

from rest_core.helpers.json import Record
from rest_core.selectors import compile_selector
from rest_core.selectors.base import TemplateSelector
from rest_core.templates.context import TemplateContext
from tap_rest.config.records import DELETED_AT_COLUMN, ColumnConfig
from tap_rest.config.stream import StreamConfig
from tap_rest.transform.transformer import RecordTransformer, TransformResult


class DeltaRecordTransformer(RecordTransformer):
    """Transforms tombstones separately from other records.

    A tombstone has only its key properties. It therefore bypasses `explode` and `where`, and gets only the columns that
    can be computed from those properties.
    """

    def __init__(
        self, stream: StreamConfig, get_schema: Callable[[], dict[str, Any]], key_paths: Iterable[str]
    ) -> None:
        super().__init__(stream, get_schema)
        key_fields = {path.partition("/")[0] for path in key_paths}
        tombstone_columns = _find_computable_columns(stream.columns, key_fields)
        tombstone_stream = stream.model_copy(update={"columns": tombstone_columns, "where": None, "explode": None})
        self._tombstone_transformer = RecordTransformer(tombstone_stream, get_schema)

    @override
    def iter_results(
        self, items: list[Any], template_context: TemplateContext, context_columns: Record
    ) -> Iterator[TransformResult]:
        for deleted_at, group in groupby(items, lambda record: record.get(DELETED_AT_COLUMN)):
            if not deleted_at:
                yield from super().iter_results(list(group), template_context, context_columns)
                continue
            for result in self._tombstone_transformer.iter_results(list(group), template_context, context_columns):
                # `only_columns` may have removed the marker.
                yield result._replace(records=[record | {DELETED_AT_COLUMN: deleted_at} for record in result.records])
        if not items:
            yield TransformResult([], [])


def _find_computable_columns(columns: dict[str, ColumnConfig], available_fields: set[str]) -> dict[str, ColumnConfig]:
    """Return the columns that depend only on `available_fields`, directly or through other such columns."""
    computable_columns = {
        name: column for name, column in columns.items() if _get_source_fields(name, column) <= available_fields
    }
    if computable_columns.keys() <= available_fields:
        return computable_columns
    return _find_computable_columns(columns, available_fields | computable_columns.keys())


def _get_source_fields(name: str, column: ColumnConfig) -> set[object]:
    """Return the top-level fields that a column reads. None in the result means any field."""
    if not column.from_:
        return {name}
    selector = compile_selector(column.from_)
    if isinstance(selector, TemplateSelector):
        paths = [reference.path for reference in selector.template.references if reference.root == "record"]
    else:
        paths = [getattr(selector, "steps", ())]
    return {path[0] if path else None for path in paths}
