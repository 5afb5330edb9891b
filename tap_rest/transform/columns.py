"""Computes and casts the columns that `columns` and `schema` declare, one column at a time for a chunk of records."""

import logging
from collections.abc import Collection
from functools import partial
from typing import Any

from msgspec import Struct

from rest_core.errors import RestError, format_suggestion
from rest_core.helpers.field_names import get_root_field
from rest_core.helpers.json import Record
from rest_core.selectors import compile_selector
from rest_core.selectors.base import HeaderSelector, LinkSelector, Selector, TemplateSelector, XPathSelector
from rest_core.selectors.jsonpath import JsonPathSelector, SimplePathSelector
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import compile_template
from tap_rest.config.records import ColumnConfig
from tap_rest.config.stream import StreamConfig
from tap_rest.schema.serialization import parse_column_nodes
from tap_rest.schema.validation import compile_record_validator
from tap_rest.transform.casting import CastFactory, CastFunction, has_constraints
from tap_rest.transform.getters import ValueGetter, build_field_getter, build_null_mapping_getter, build_selector_getter

logger = logging.getLogger("tap-rest")


class CastError(RestError):
    """A value cannot be cast to its column's type.

    Attributes:
        record: The partly evaluated record, with the uncast `value` in `column`.
        pending_columns: The other columns that have not been computed or cast in `record`.
    """

    def __init__(self, record: Record, column: str, value: Any, reason: str) -> None:
        super().__init__(reason)
        self.record = record
        self.column = column
        self.value = value
        self.pending_columns: set[str] = set()


class _CompiledColumn(Struct, frozen=True):
    """How one column is computed."""

    name: str
    get_values: ValueGetter
    cast: CastFunction | None = None
    source_field: str | None = None  # The top-level field that the column reads, if its selector starts with one.
    is_template: bool = False


class ColumnEvaluator:
    """Evaluates the declared columns of one stream.

    Selectors read the original record. Templates are rendered afterwards, in order, and can use every earlier column.

    Attributes:
        templates: The templates in `columns`.
    """

    def __init__(self, stream: StreamConfig) -> None:
        self._stream_name = stream.name
        self._schema_caster = _SchemaCaster(stream)
        selectors = [compile_selector(column.from_) for column in stream.columns.values() if column.from_]
        self._selectors = selectors
        self.templates = [selector.template for selector in selectors if isinstance(selector, TemplateSelector)]
        self._temporary_fields = {selector.source for selector in selectors if isinstance(selector, XPathSelector)}
        self._container_columns = {
            name for name, column in stream.columns.items() if column.type in ("object", "array")
        }

        configured_columns = [_compile_column(name, column, stream) for name, column in stream.columns.items()]
        configured_columns.sort(key=lambda column: column.is_template)
        nested_key_columns = [
            _CompiledColumn(name, build_field_getter(key_path), source_field=get_root_field(key_path))
            for name, key_path in stream.nested_key_columns.items()
            if name not in stream.columns
        ]
        self._columns = configured_columns + nested_key_columns
        self._column_names = {column.name for column in self._columns}
        self._unverified_columns = configured_columns

    @property
    def has_columns(self) -> bool:
        """Whether there is any column to compute or cast."""
        return bool(self._columns or self._schema_caster.casts)

    @property
    def preserves_typed_records(self) -> bool:
        """Whether a record that already has the declared types is left unchanged."""
        return not self._columns and not self._schema_caster.always_cast_columns

    @property
    def used_fields(self) -> set[str] | None:
        """The top-level fields that are set or cast, or that a path reads. It is None if a selector may read any."""
        fields = self._column_names | self._schema_caster.always_cast_columns
        for selector in self._selectors:
            if source_field := _get_source_field(selector):
                fields |= {source_field, selector.source}
            elif not isinstance(selector, (TemplateSelector, HeaderSelector, LinkSelector)):
                return None
        return fields | {column.source_field for column in self._columns if column.source_field}

    def evaluate_columns(self, source_records: list[Record], template_context: TemplateContext) -> list[Record]:
        """Return the records with their columns computed and cast.

        `source_records` is not modified, because pagination reads it.

        Raises:
            CastError: If a value cannot be cast.
        """
        columns_to_cast = self._schema_caster.get_columns_to_cast(source_records)
        if not self._columns and not columns_to_cast:
            return source_records
        if self._unverified_columns:
            self._warn_about_missing_fields(source_records)

        records = [record.copy() for record in source_records]
        pending_columns = self._column_names | columns_to_cast
        try:
            self._schema_caster.cast_columns(records, columns_to_cast - self._column_names)
            pending_columns = self._column_names.copy()
            for column in self._columns:
                input_records = source_records if self._reads_source_records(column, source_records) else records
                _set_column(records, column, column.get_values(input_records, template_context))
                pending_columns.discard(column.name)
            self._schema_caster.cast_columns(records, self._column_names)
        except CastError as error:
            error.record[error.column] = error.value
            error.pending_columns = pending_columns - {error.column}
            raise

        for field in self._temporary_fields:
            for record in records:
                record.pop(field, None)
        return records

    def _reads_source_records(self, column: _CompiledColumn, source_records: list[Record]) -> bool:
        """Return whether `column` reads the original records, and not those with the columns evaluated so far."""
        field = column.source_field
        if field not in self._column_names:
            return not column.is_template and not field
        # A path can lead into a column that the original records do not have, or have as a string of JSON.
        return field not in self._container_columns and any(field in record for record in source_records)

    def _warn_about_missing_fields(self, records: list[Record]) -> None:
        """Warn, for the first chunk only, about each column whose source field is in none of `records`."""
        record_fields = set[str]().union(*records)
        available_fields = {field.partition(".")[0] for field in record_fields}
        for column in self._unverified_columns:
            field = column.source_field
            if field and field.partition(".")[0] not in available_fields:
                logger.warning(
                    "Stream '%s': no record on the first page has the field `%s`, which `columns.%s` reads%s",
                    self._stream_name,
                    field,
                    column.name,
                    format_suggestion(field, record_fields),
                )
            available_fields.add(column.name)
        self._unverified_columns = []


class _SchemaCaster:
    """Casts the columns that have a type in `schema` and none in `columns`.

    Attributes:
        casts: The cast function by column name.
        always_cast_columns: The columns with a constraint or a time zone, which type validation does not cover.
    """

    def __init__(self, stream: StreamConfig) -> None:
        typed_columns = {name for name, column in stream.columns.items() if column.type}
        schema_nodes = parse_column_nodes(stream.schema_ or {})
        nodes = {name: node for name, node in schema_nodes.items() if name not in typed_columns}
        factory = CastFactory(
            stream.locale,
            stream.timezone,
            preserve_naive=stream.timezone is None,
            preserve_invalid=stream.on_type_change == "widen",
        )
        self.casts = {name: cast for name, node in nodes.items() if (cast := factory.build_cast(node))}
        self.always_cast_columns = {
            name for name, node in nodes.items() if has_constraints(node) or (node.format and stream.timezone)
        }
        self._validate_types = compile_record_validator(nodes, allow_unknown_fields=True) if nodes else None

    def get_columns_to_cast(self, records: list[Record]) -> set[str]:
        """Return the columns that need a cast. Most JSON pages already have the declared types, and need none."""
        if self._validate_types and not self._validate_types(records):
            return set(self.casts)
        return self.always_cast_columns

    def cast_columns(self, records: list[Record], column_names: Collection[str]) -> None:
        """Cast those of `column_names` that have a type in `schema`, in place."""
        for name in sorted(self.casts.keys() & column_names):
            cast = self.casts[name]
            for record in records:
                value = record.get(name)
                if value is not None:
                    record[name] = _apply_cast(cast, value, record, name)


def _compile_column(name: str, config: ColumnConfig, stream: StreamConfig) -> _CompiledColumn:
    if config.from_:
        selector = compile_selector(config.from_)
        source_field = _get_source_field(selector)
        get_values = build_selector_getter(selector)
        is_template = isinstance(selector, TemplateSelector)
    else:
        source_field = stream.nested_key_columns.get(name, name)
        get_values = build_field_getter(source_field)
        is_template = False
    if config.null_values:
        get_values = build_null_mapping_getter(get_values, frozenset(config.null_values))
    return _CompiledColumn(name, get_values, _build_column_cast(name, config, stream), source_field, is_template)


def _get_source_field(selector: Selector) -> str | None:
    if not isinstance(selector, (SimplePathSelector, JsonPathSelector)) or not selector.steps:
        return None
    first_step = selector.steps[0]
    return first_step if isinstance(first_step, str) else None


def _build_column_cast(name: str, config: ColumnConfig, stream: StreamConfig) -> CastFunction | None:
    if not config.type:
        return None
    node = parse_column_nodes({"properties": {name: config.build_json_schema()}})[name]
    cast = CastFactory(stream.locale, stream.timezone).build_cast(node, config.format)
    if cast and config.type in ("integer", "number") and compile_template(config.from_ or "").is_arithmetic:
        return partial(_cast_arithmetic_result, cast)
    return cast


def _cast_arithmetic_result(cast: CastFunction, value: Any) -> Any:
    """Reject a string, because `"50" + "1"` concatenates and would be cast to 501."""
    if isinstance(value, str):
        raise ValueError("is a string concatenated by `+` or `*`; set a numeric `type` on the fields that it reads")
    return cast(value)


def _set_column(records: list[Record], column: _CompiledColumn, values: list[Any]) -> None:
    # Local variables avoid two attribute lookups for each record.
    name = column.name
    cast = column.cast
    for record, value in zip(records, values, strict=True):
        if cast and value is not None:
            value = _apply_cast(cast, value, record, name)
        record[name] = value


def _apply_cast(cast: CastFunction, value: Any, record: Record, column_name: str) -> Any:
    try:
        return cast(value)
    except ValueError as error:
        raise CastError(record, column_name, value, str(error)) from error
