"""The settings that extract records from a response and transform them."""

from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator
lazy import babel

from rest_core.config.connection import get_flattening_separator
from rest_core.config.request import SelectorString
from rest_core.config_model import NotTemplated, SettingsModel
from rest_core.field_types import (
    CASE_INSENSITIVE,
    RENDERED_AFTER_RESPONSE,
    Coerce,
    ConditionTemplate,
    PositiveCount,
    StringList,
    TimezoneName,
    shorthand_for,
    validate_with,
)
from rest_core.formats.options import DecodeOptions
from rest_core.helpers.field_names import split_key_path
from rest_core.selectors import compile_selector
from rest_core.selectors.base import RegexSelector
from rest_core.selectors.jsonpath import SimplePathSelector
from rest_core.selectors.removal import RemovalPath, format_removal_path, parse_removal_paths
from tap_rest.config.transforms import TransformConfig
lazy from rest_core.formats.xslt import compile_stylesheet

INDEX_COLUMN = "_index"
PARENT_COLUMN_PREFIX = "_parent_"
DELETED_AT_COLUMN = "_sdc_deleted_at"

ColumnType = Literal["string", "integer", "number", "boolean", "date", "datetime", "object", "array"]

# The column types that each setting applies to. Without a `type`, the setting implies the first one.
_COLUMN_TYPES_BY_SETTING = {
    "format": ("datetime", "date"),
    "length": ("string",),
    "precision": ("number", "integer"),
    "scale": ("number", "integer"),
}


def get_column_name(key_path: str) -> str:
    """Return the top-level column for a primary or replication key: `meta__id` for `meta.id`."""
    return "__".join(split_key_path(key_path))


def load_stylesheet(xml_or_path: str) -> Any:
    """Compile the `xslt` setting, which is an inline stylesheet or the path of one.

    Raises:
        ValueError: If the file cannot be read, or the stylesheet is invalid.
    """
    if xml_or_path.lstrip().startswith("<"):
        return compile_stylesheet(xml_or_path)
    try:
        content = Path(xml_or_path).read_bytes()
    except OSError as error:
        raise ValueError(f"must be an inline stylesheet or the path of a readable file: {error.strerror}") from error
    return compile_stylesheet(content)


def _normalize_locale(name: Any) -> str:
    try:
        return str(babel.Locale.parse(str(name).replace("-", "_")))
    except (ValueError, babel.UnknownLocaleError) as error:
        raise ValueError("must be a locale such as de_DE or en_US") from error


def _validate_explode_path(path: str) -> None:
    selector = compile_selector(path)
    steps = selector.steps if isinstance(selector, SimplePathSelector) else ()
    if not steps or not isinstance(steps[0], str):
        raise ValueError("must be the path of a list in the record, such as lines or order.lines")


class ColumnConfig(SettingsModel):
    """The source and type of one column."""

    from_: SelectorString | None = Field(None, alias="from")
    """A selector for the value in the record. Defaults to the field with the column's name."""
    type: Annotated[ColumnType, CASE_INSENSITIVE] | None = None
    """The type to cast the value to. If omitted, it is implied by `format`, `length`, `precision` or `scale`."""
    format: str | None = None
    """The input format of a date or datetime: a strptime format, `epoch` or `epoch_ms`."""
    null_values: StringList = Field(default_factory=list)
    """Strings to convert to null, such as `n/a`."""
    length: PositiveCount | None = None
    """The maximum number of characters in a string. A longer value fails the stream."""
    precision: Annotated[int, Field(ge=1, le=1000)] | None = None
    """The maximum number of digits in a number, including the digits of `scale`."""
    scale: Annotated[int, Field(ge=0, le=1000)] | None = None
    """The maximum number of digits after the decimal point. A value with more digits fails the stream; it is never
    rounded."""

    @model_validator(mode="before")
    @classmethod
    def _apply_implied_type(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data

        # Accept JSON Schema's notation for dates: `{type: string, format: date-time}`.
        if data.get("type") in (None, "string") and data.get("format") in ("date", "date-time"):
            return data | {"type": data["format"].replace("-", ""), "format": None}

        for setting_name, column_types in _COLUMN_TYPES_BY_SETTING.items():
            if data.get(setting_name) is not None:
                return {"type": column_types[0]} | data
        return data

    @model_validator(mode="after")
    def _validate_type_settings(self) -> Self:
        for setting_name, column_types in _COLUMN_TYPES_BY_SETTING.items():
            if getattr(self, setting_name) is not None and self.type not in column_types:
                raise ValueError(f"`{setting_name}` requires `type` to be {' or '.join(column_types)}")
        if self.precision and self.scale and self.scale > self.precision:
            raise ValueError(f"`scale` ({self.scale}) must not exceed `precision` ({self.precision})")
        return self

    def build_json_schema(self) -> dict[str, Any] | None:
        """Return the column's JSON Schema, or None if its type is left to inference."""
        if self.type is None:
            return None
        if self.type == "date":
            return {"type": "string", "format": "date"}
        if self.type == "datetime":
            return {"type": "string", "format": "date-time"}

        schema: dict[str, Any] = {"type": self.type}
        if self.length:
            schema["maxLength"] = self.length
        if self.scale is not None and self.type != "integer":
            schema["multipleOf"] = Decimal(1).scaleb(-self.scale)
        if self.precision:
            integer_digit_count = self.precision - (self.scale or 0)
            schema["exclusiveMinimum"] = -(10**integer_digit_count)
            schema["exclusiveMaximum"] = 10**integer_digit_count
        return schema


ColumnSetting = Annotated[ColumnConfig, shorthand_for("from", ColumnConfig | str)]


class RecordConfig(DecodeOptions):
    """The settings of a stream that turn a decoded response into records."""

    records: SelectorString | None = None
    """A selector for the records in the response, such as the JSONPath `$.data`. By default it is detected on the first
    page and used for the whole stream."""
    header_row: SelectorString | None = None
    """The column names, for records that are arrays: `first` for the first row, or a selector for a list of names."""
    key_column: str | None = None
    """For records that are the values of an object keyed by ID: the column that receives each key."""
    xslt: Annotated[str, validate_with(load_stylesheet), NotTemplated] | None = None
    """An XSLT 1.0 stylesheet, inline or as a file path, that transforms the response before `records` is applied. A
    JSON response is first converted to XML under `<root>`."""
    xslt_params: Annotated[dict[str, Any], RENDERED_AFTER_RESPONSE] = Field(default_factory=dict)
    """The parameters of the `xslt` stylesheet. The values may be templates."""
    primary_keys: StringList = Field(default_factory=list)
    """The fields that uniquely identify a record. A nested field is copied to a top-level column: `meta.id` to
    `meta__id`."""
    keys_are_global: bool = False
    """Declares that `primary_keys` are unique as they are, so the parent's keys, the `_each_` columns and the `_index`
    of `explode` are not added to the primary key."""
    replication_key: str | None = None
    """The field for incremental replication, such as `updated_at`, whose value increases when a record changes. A
    nested field is copied to a top-level column."""
    explode: Annotated[str, validate_with(_validate_explode_path)] | None = None
    """The path of an array in each record to unnest. One record is emitted per array item."""
    transforms: list[TransformConfig] = Field(default_factory=list)
    """Steps that restructure each record, in order, before `columns`: `set`, `drop`, `hoist`, `rename_keys`,
    `flatten` and `where`."""
    columns: dict[str, ColumnSetting] = Field(default_factory=dict)
    """Columns to add or to cast to a type, by name."""
    only_columns: bool = False
    """Drops every field that is not in `columns` and is not a primary or replication key."""
    drop_columns: StringList = Field(default_factory=list)
    """The paths of fields to remove from the records and the schema, such as `profile.ssn` or `lines[*].cost`. They are
    removed after `columns` and `where`."""
    where: ConditionTemplate | None = None
    """A filter condition. Records for which it is false are dropped."""
    empty_as_null: bool = False
    """Converts every empty string to null."""
    locale: Annotated[str, Coerce(_normalize_locale)] | None = None
    """The locale in which typed columns parse numbers and dates, such as `de_DE` for `1.234,5` and `31.01.2024`."""
    timezone: TimezoneName | None = None
    """The time zone of timestamps that have no UTC offset. Defaults to UTC."""

    @field_validator("drop_columns")
    @classmethod
    def _expand_flattened_names(cls, sources: list[str], info: ValidationInfo) -> list[str]:
        """Validate each path. With flattening, add the nested paths that a column name can stand for."""
        separator = get_flattening_separator(getattr(info.context, "raw_config", {}))
        expanded_sources = []
        for source in sources:
            try:
                nested_paths = parse_removal_paths(source, separator) - parse_removal_paths(source)
            except ValueError as error:
                raise ValueError(f"`{source}` {error}") from error
            expanded_sources += [source, *sorted(map(format_removal_path, nested_paths))]
        return list(dict.fromkeys(expanded_sources))

    @model_validator(mode="after")
    def _validate_only_columns(self) -> Self:
        if self.only_columns and not self.columns:
            raise ValueError("`only_columns` requires `columns`")
        return self

    @property
    def uses_regex_selector(self) -> bool:
        """Whether `records` is a `regex:` selector that is applied to the response body itself."""
        if not self.records or self.xslt:
            return False
        return isinstance(compile_selector(self.records), RegexSelector)

    @property
    def has_index_key(self) -> bool:
        """Whether `_index` joins the primary keys, because `explode` emits several records per key."""
        return bool(self.primary_keys and self.explode) and not self.keys_are_global

    @cached_property
    def key_columns(self) -> list[str]:
        """The columns of `primary_keys`, and the item's index if `explode` emits several records per key."""
        columns = [get_column_name(key_path) for key_path in self.primary_keys]
        if self.has_index_key:
            columns.append(INDEX_COLUMN)
        return list(dict.fromkeys(columns))

    @cached_property
    def dropped_paths(self) -> frozenset[RemovalPath]:
        """Every field that `drop_columns` can refer to."""
        return frozenset(path for source in self.drop_columns for path in parse_removal_paths(source))

    @cached_property
    def replication_column(self) -> str | None:
        """The top-level column of `replication_key`."""
        if not self.replication_key:
            return self.replication_key
        return get_column_name(self.replication_key)

    @cached_property
    def nested_key_columns(self) -> dict[str, str]:
        """The path of each nested primary or replication key, by the column that it is copied to."""
        key_paths = filter(None, [*self.primary_keys, self.replication_key])
        return {get_column_name(path): path for path in key_paths if get_column_name(path) != path}
