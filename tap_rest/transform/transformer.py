"""Applies a stream's record settings.

Their order is `empty_as_null`, `explode`, `transforms`, `columns`, `where`, `only_columns` and `drop_columns`.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import compress
from operator import not_
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from rest_core.errors import RestError, TemplateError
from rest_core.helpers.datetimes import parse_timezone
from rest_core.helpers.json import RawRecord, Record, dumps_each
from rest_core.helpers.text import to_text
from rest_core.response import Response
from rest_core.selectors.paths import PathStep
from rest_core.templates.context import SCHEMAS_CONTEXT_KEY, TIMEZONE_CONTEXT_KEY, TemplateContext
from rest_core.templates.template import compile_template, find_variable_references
from tap_rest.config.records import INDEX_COLUMN
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.page import RESPONSE_CONTEXT_KEY
from tap_rest.schema.serialization import node_from_json_schema
from tap_rest.schema.types import TypeNode
from tap_rest.transform.columns import CastError, ColumnEvaluator
from tap_rest.transform.dropper import ColumnDropper
lazy from rest_core.http.error_body import truncate_redacted
lazy from tap_rest.transform.exploder import RecordExploder
lazy from tap_rest.transform.item_merger import ItemMerger
lazy from tap_rest.transform.steps import TransformPipeline

_MAX_VALUE_LENGTH_IN_MESSAGE = 80


class TransformResult(NamedTuple):
    """The transformed records of one chunk.

    Attributes:
        records: The records that `where` accepts.
        dropped_records: Rejected by `where`. Their replication keys still advance the bookmark.
        source_records: Each of `records` before `columns`, `only_columns` and `drop_columns`. It is None if those
            settings changed nothing, or if no child table needs it.
        outer_names: The fields that `explode` has copied from outer records.
    """

    records: list[Record]
    dropped_records: list[Record]
    source_records: list[Record] | None = None
    outer_names: frozenset[str] = frozenset()


class RecordTransformer:
    """Converts the extracted records of one stream to the records that it emits.

    Attributes:
        exploder: Applies `explode`, if it is set.
        retains_source_records: Whether results have `source_records`.
    """

    def __init__(self, stream: StreamConfig, get_schema: Callable[[], dict[str, Any]]) -> None:
        """Compile the settings of `stream`.

        Args:
            stream: The stream's config.
            get_schema: Returns the stream's current JSON schema. In templates, a field of that schema is null, and
                not undefined, if a record does not have it.
        """
        self._stream = stream
        self._get_schema = get_schema
        self._timezone = parse_timezone(stream.timezone)
        self.retains_source_records = False
        self._added_columns: list[str] = []  # Other columns that `only_columns` keeps.
        self.exploder = None
        if stream.explode:
            inferred_columns = get_schema()["properties"].keys() - stream.columns.keys()
            self.exploder = RecordExploder(stream, inferred_columns)
            self._added_columns.append(INDEX_COLUMN)
        self._column_evaluator = ColumnEvaluator(stream)
        self._pipeline = TransformPipeline(stream.transforms, self._added_columns) if stream.transforms else None
        self._dropper = ColumnDropper(stream, self.exploder) if stream.drop_columns else None
        self._where = compile_template(stream.where) if stream.where else None

        templates = list(self._column_evaluator.templates)
        if self._where:
            templates.append(self._where)
        self._root_variables = {variable for template in templates for variable in template.root_variables}
        for step in stream.transforms:
            self._root_variables.update(
                reference.root for reference in find_variable_references(step.dump_user_config())
            )
        references = [reference for template in templates for reference in template.references]
        record_paths = [reference.path for reference in references if reference.root == "record"]
        self._references_whole_record = () in record_paths or any(template.shadows_record for template in templates)
        self._referenced_fields = {str(path[0]) for path in record_paths if path}
        self._traversed_fields = {str(path[0]) for path in record_paths if len(path) > 1}  # `a` in `record.a.b`.

        self._record_node: TypeNode | None = None
        self._record_counts: WeakKeyDictionary[Response, int] = WeakKeyDictionary()  # For positions in messages.

    @property
    def preserves_records(self) -> bool:
        """Whether an object in a response is emitted unchanged if it already has the declared types."""
        if self.used_fields is None or self.exploder or self._where or self._dropper:
            return False
        return self._column_evaluator.preserves_typed_records

    @property
    def used_fields(self) -> set[str] | None:
        """The top-level fields that the settings read or change, or None if they need whole records."""
        stream = self._stream
        if stream.empty_as_null or stream.only_columns or stream.key_column or stream.header_row or stream.xslt:
            return None
        column_fields = self._column_evaluator.used_fields
        if self._pipeline or self._references_whole_record or column_fields is None:
            return None
        used_fields = column_fields | self._referenced_fields | {path[0] for path in stream.dropped_paths}
        if not self.exploder:
            return used_fields
        list_field = self.exploder.selector.steps[0]
        if not isinstance(list_field, str):
            return None
        return used_fields | {list_field, self.exploder.outer_index_column, *self._added_columns}

    @property
    def item_merger(self) -> ItemMerger | None:
        """The merger that names the fields of the stream's records, if `explode` builds them."""
        return self.exploder.merger if self.exploder else None

    def transform_records(
        self, items: list[Any], template_context: TemplateContext, context_columns: Record
    ) -> TransformResult:
        """Return the results of `iter_results`, combined into one."""
        combined_result = TransformResult([], [])
        for result in self.iter_results(items, template_context, context_columns):
            combined_result.records.extend(result.records)
            combined_result.dropped_records.extend(result.dropped_records)
        return combined_result

    def iter_results(
        self, items: list[Any], template_context: TemplateContext, context_columns: Record
    ) -> Iterator[TransformResult]:
        """Transform one chunk of a page. It yields one result, or several if `explode` produces many records.

        Args:
            items: The extracted values. They are not modified, because pagination reads them.
            template_context: The page's template context.
            context_columns: The partition's `_parent_*` and `_each_*` columns.

        Raises:
            RestError: If a value cannot be cast, or a template fails.
        """
        item_types = set(map(type, items))
        if RawRecord in item_types:
            # Raw records exist only if `preserves_records` is true, and they already have the context columns.
            if dict in item_types:
                items = [item | context_columns if type(item) is dict else item for item in items]
            yield TransformResult(items, [])
            return

        records = items
        if not item_types <= {dict}:
            records = [item if isinstance(item, dict) else {"value": item} for item in items]
        yield from self._iter_exploded_results(records, template_context, context_columns)

    def _iter_exploded_results(
        self,
        records: list[Record],
        template_context: TemplateContext,
        context_columns: Record,
        explode_steps: tuple[PathStep, ...] | None = None,
    ) -> Iterator[TransformResult]:
        """Apply all settings to `records`. `explode_steps` replaces the path in `explode`."""
        if self._stream.empty_as_null:
            records = _apply_empty_as_null(records)
        if not self.exploder:
            yield self._transform_chunk(records, template_context, context_columns)
            return

        self.exploder.merger.reserve_names(context_columns)
        chunks = self.exploder.explode_records(records, explode_steps)
        outer_names = self.exploder.merger.outer_names
        for chunk in chunks:
            yield self._transform_chunk(chunk, template_context, context_columns)._replace(outer_names=outer_names)

    def _transform_chunk(
        self, records: list[Record], template_context: TemplateContext, context_columns: Record
    ) -> TransformResult:
        """Add `context_columns`, and apply the settings that follow `explode`."""
        if self._pipeline:
            records = self._pipeline.apply_steps(records, self._build_response_context(template_context))
        if context_columns:
            records = [record | context_columns for record in records]
        if not records or not (self._column_evaluator.has_columns or self._where):
            return self._apply_drop_columns(TransformResult(records, []))

        chunk_context = self._build_chunk_context(records, template_context)
        evaluated_records, source_records = self._evaluate_columns(records, chunk_context)
        result = self._apply_where(evaluated_records, chunk_context)
        if self.retains_source_records and evaluated_records is not source_records:
            sources_by_id = dict(zip(map(id, evaluated_records), source_records, strict=True))
            result = result._replace(source_records=[sources_by_id[id(record)] for record in result.records])
        if self._stream.only_columns:
            result = result._replace(records=self._apply_only_columns(result.records, context_columns))
        return self._apply_drop_columns(result)

    def _apply_drop_columns(self, result: TransformResult) -> TransformResult:
        if not self._dropper:
            return result
        if self.retains_source_records:
            source_records = result.source_records or result.records
            result = result._replace(
                source_records=self._dropper.retain_dropped_columns(source_records, result.records)
            )
        return result._replace(records=self._dropper.drop_fields(result.records))

    def _build_response_context(self, page_context: TemplateContext) -> TemplateContext:
        """Return a copy of `page_context` with the time zone and the variables of the response."""
        if RESPONSE_CONTEXT_KEY in page_context:
            response: Response = page_context[RESPONSE_CONTEXT_KEY]
            template_context = response.build_template_context(page_context, self._root_variables)
        else:
            template_context = page_context.copy()
        template_context[TIMEZONE_CONTEXT_KEY] = self._timezone
        return template_context

    def _build_chunk_context(self, records: list[Record], page_context: TemplateContext) -> TemplateContext:
        """Return a new template context for `records`, in which `record` can be set."""
        template_context = self._build_response_context(page_context)
        if "record" in self._root_variables:
            record_node = self._update_record_node(records)
            get_record_schema = cache(partial(_build_field_schema, record_node, records))
            other_schemas = page_context.get(SCHEMAS_CONTEXT_KEY, {})
            template_context[SCHEMAS_CONTEXT_KEY] = {**other_schemas, "record": get_record_schema}
        return template_context

    def _update_record_node(self, records: list[Record]) -> TypeNode:
        """Add the fields of `records` that templates reference to the known fields, and return the root node.

        A field that any record has had is null in the others, even if the stream's schema excludes it.
        """
        if self._record_node is None:
            schema = self._get_schema()
            self._record_node = node_from_json_schema(schema, schema)
        known_fields = self._record_node.fields
        assert known_fields is not None

        unknown_fields = self._referenced_fields - known_fields.keys()
        for name in self._traversed_fields | unknown_fields:
            values = [record[name] for record in records if name in record]
            if not values and name not in self._stream.columns:
                continue
            field_node = known_fields.setdefault(name, TypeNode())
            if name in self._traversed_fields:
                field_node.merge_values(values)
        return self._record_node

    def _evaluate_columns(
        self, records: list[Record], template_context: TemplateContext
    ) -> tuple[list[Record], list[Record]]:
        """Return the evaluated records, and the source of each. One that fails is omitted if `where` rejects it."""
        response = template_context.get(RESPONSE_CONTEXT_KEY)
        previous_count = 0
        if response is not None:
            previous_count = self._record_counts.get(response, 0)
            self._record_counts[response] = previous_count + len(records)

        with suppress(CastError):
            return self._column_evaluator.evaluate_columns(records, template_context), records

        # Evaluate the records one at a time, to identify each one that fails.
        evaluated_records = []
        source_records = []
        for record_number, record in enumerate(records, previous_count + 1):
            try:
                evaluated_records += self._column_evaluator.evaluate_columns([record], template_context)
            except CastError as error:
                if self._is_dropped_by_where(error, template_context):
                    continue
                message = self._format_cast_error(error, record_number)
                if response:
                    message = f"{response}, but {message}"
                raise RestError(message) from error
            source_records.append(record)
        return evaluated_records, source_records

    def _is_dropped_by_where(self, error: CastError, template_context: TemplateContext) -> bool:
        """Return whether `where` rejects the record that failed to cast, as it might a row of totals.

        The result of `where` is not used if it may depend on a column that the error left unevaluated.
        """
        if not self._where:
            return False
        for reference in self._where.references:
            if reference.root == "record" and (not reference.path or reference.path[0] in error.pending_columns):
                return False
        try:
            return not self._where.evaluate_condition(template_context | {"record": error.record})
        except TemplateError:
            return False

    def _format_cast_error(self, error: CastError, record_number: int) -> str:
        record_label = f"record {record_number}"
        key_values = [f"{key} {to_text(error.record[key])}" for key in self._stream.key_columns if key in error.record]
        if key_values:
            record_label += f" ({truncate_redacted(', '.join(key_values), _MAX_VALUE_LENGTH_IN_MESSAGE)})"

        settings = f"`type` and `null_values` in `columns.{error.column}`"
        if error.column not in self._stream.columns:
            settings = f"`schema`, or {settings}"
        value = truncate_redacted(to_text(error.value), _MAX_VALUE_LENGTH_IN_MESSAGE)
        reason = f"column `{error.column}` has {value!r}, which {error}"
        return f"a type cast failed in {record_label}: {reason}. See {settings}"

    def _apply_where(self, records: list[Record], template_context: TemplateContext) -> TransformResult:
        if not self._where:
            return TransformResult(records, [])
        flags = self._where.evaluate_for_each_record(records, template_context)
        return TransformResult(list(compress(records, flags)), list(compress(records, map(not_, flags))))

    def _apply_only_columns(self, records: list[Record], context_columns: Record) -> list[Record]:
        stream = self._stream
        column_names = [*stream.key_columns, *stream.columns]
        if stream.replication_column:
            column_names.append(stream.replication_column)
        column_names.extend(self._added_columns)
        column_names.extend(context_columns)
        unique_names = list(dict.fromkeys(column_names))
        return [{name: record[name] for name in unique_names if name in record} for record in records]


def _apply_empty_as_null(records: list[Record]) -> list[Record]:
    # Searching the serialized record is faster than traversing one that has no empty string.
    return [
        _replace_empty_strings(record) if b'""' in serialized else record
        for record, serialized in zip(records, dumps_each(records), strict=True)
    ]


def _replace_empty_strings(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _replace_empty_strings(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_replace_empty_strings(item) for item in value]
    return None if value == "" else value


def _build_field_schema(node: TypeNode, records: list[Record]) -> dict[str, Any]:
    """Return a schema with only field names. Unlike the stream's schema, it includes fields that were always null."""
    properties: dict[str, Any] = {name: {} for name in set().union(*records)}
    for name, field_node in (node.fields or {}).items():
        properties[name] = _build_field_schema(field_node, [])
    item_schema = _build_field_schema(node.items, []) if node.items else None
    return {"properties": properties, "items": item_schema}
