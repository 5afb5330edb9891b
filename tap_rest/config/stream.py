"""The settings of one stream."""

from collections.abc import Mapping
from functools import cache, cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from rest_core.config.loader import get_stream_name
from rest_core.config.request import OnErrorAction, RequestWithRulesConfig, StreamRequestConfig
from rest_core.config_model import NotTemplated, RenderedAtRuntime, SettingsModel
from rest_core.errors import ConfigError
from rest_core.field_types import (
    CASE_INSENSITIVE,
    Coerce,
    ConditionTemplate,
    PositiveCount,
    ResponseTemplateString,
    StringList,
    TemplateString,
    shorthand_for,
)
from rest_core.helpers.files import load_data_file
from rest_core.templates.context import VariableReference
from rest_core.templates.template import find_variable_references, uses_variable
from tap_rest.config.deletes import DeleteDetectionSetting
from tap_rest.config.pagination import AutoPaginationConfig, PaginationConfig
from tap_rest.config.partitions import ForEachSourceConfig, IncrementalConfig, StartDate
from tap_rest.config.records import RecordConfig

# The settings whose templates are rendered at run time: for a request, and for a response.
_REQUEST_SETTINGS = frozenset(
    {"path", "method", "params", "headers", "body", "before", "pagination", "on_reply", "for_each", "odata"}
)
_RESPONSE_SETTINGS = frozenset({"records", "where", "transforms", "columns", "xslt_params", "save_to", "recursive"})

_JSON_SCHEMA_KEYWORDS = frozenset({"type", "properties", "$ref", "allOf"})


def _load_json_schema(schema: Any) -> Any:
    """Return the `schema` setting, which is inline or the path of a file, as a mapping."""
    if isinstance(schema, str):
        try:
            schema = load_data_file(schema)
        except ConfigError as error:
            raise ValueError(str(error)) from error

    is_schema = isinstance(schema, Mapping) and not _JSON_SCHEMA_KEYWORDS.isdisjoint(schema)
    if not is_schema or not isinstance(schema.get("properties", {}), Mapping):
        raise ValueError("must be a JSON Schema with `properties`, or the path of a file that contains one")
    return schema


def _parse_scan_page_count(value: Any) -> int | None:
    """Parse the `scan` setting. None means all pages."""
    if value is None or str(value).lower() == "all":
        return None
    if not str(value).isdigit() or int(value) == 0:
        raise ValueError("must be a positive number of pages, or `all`")
    return int(value)


# pydantic and `rest_core.config.introspection` read these annotations, so they cannot be `type` statements.
JsonSchemaSetting = Annotated[dict[str, Any], Coerce(_load_json_schema, input_type=dict[str, Any] | str), NotTemplated]
ScanPageCount = Annotated[int | None, Coerce(_parse_scan_page_count, input_type=int | Literal["all"])]
ForEachSetting = Annotated[ForEachSourceConfig, shorthand_for("values", ForEachSourceConfig | list[Any] | str)]


class ODataQueryConfig(SettingsModel):
    """The resource and query options of an OData stream."""

    resource: str | None = None
    """The entity set, singleton or function to read, or a path such as `Orders/lines`. Defaults to the stream name."""
    key: Annotated[Any, RenderedAtRuntime()] = None
    """The key of a single entity to read: a value, or an object with one value per field of a composite key."""
    arguments: Annotated[dict[str, Any], RenderedAtRuntime()] = Field(default_factory=dict)
    """The arguments of an OData function."""
    select: StringList = Field(default_factory=list)
    """The fields to request with `$select`. Key fields are always requested."""
    filter: TemplateString | None = None
    """A `$filter` expression. Each `{{ value }}` in it is rendered as an OData literal."""
    orderby: StringList = Field(default_factory=list)
    """The fields to sort by with `$orderby`, each optionally followed by `asc` or `desc`."""
    expand: StringList = Field(default_factory=list)
    """The related entities to nest in each record with `$expand`, such as `lines` or `lines/product`."""
    delta: bool = False
    """Uses the service's change tracking: each run follows the delta link that the previous run stored. Deleted
    entities are emitted with `_sdc_deleted_at`."""


class RecursiveConfig(RequestWithRulesConfig):
    """The request for the records below one record of a tree. Its settings override those of the stream."""

    when: ConditionTemplate | None = None
    """The condition for requesting the records below `record`. By default, they are requested for every record."""

    @property
    def request_overrides(self) -> dict[str, Any]:
        """The request settings that were explicitly set."""
        return {name: value for name, value in self.dump_user_config().items() if name != "when"}


class StreamConfig(RecordConfig, StreamRequestConfig):
    """The settings of one stream."""

    name: str = ""
    """The stream name. Defaults to the last segment of `path` that contains no template."""
    odata: Annotated[ODataQueryConfig, shorthand_for("resource", ODataQueryConfig | str)] | None = None
    """The OData resource and query options. Requires `protocol: odata`."""
    pagination: PaginationConfig = Field(default_factory=cache(lambda: AutoPaginationConfig(type="auto")))
    """How to request the next page. The default, `auto`, follows next-page links, and fails the stream if a response
    indicates more pages in any other way."""
    schema_: JsonSchemaSetting | None = Field(default=None, alias="schema")
    """The stream's JSON Schema, inline or as a file path. With a schema, discovery sends no request for the stream."""
    scan: ScanPageCount = 1
    """The number of pages to sample for schema inference, or `all`."""
    on_type_change: Annotated[Literal["fail", "widen"], CASE_INSENSITIVE] = "fail"
    """What to do when a value does not match its column's type (schema drift): `fail` the stream, or `widen` the
    type."""
    start_date: StartDate | None = None
    """Overrides the top-level `start_date` for this stream."""
    incremental: IncrementalConfig = Field(default_factory=cache(IncrementalConfig))
    """Options for incremental replication: how the bookmark is stored, advanced and sent to the API."""
    detect_deletes: DeleteDetectionSetting = None
    """Emits a tombstone, which has the primary keys and `_sdc_deleted_at`, for each record that has left the API.
    Requires `sync_store`. `true` is short for `{every: 7d, max: 20%}`."""
    resume: bool = False
    """Resumes an interrupted full-table sync from its last checkpoint in the next run."""
    parent: str | None = None
    """The name of the parent stream. This child stream is requested once per parent record. Without a `path`, its
    records are extracted from the parent's responses."""
    changed_only: bool = False
    """Requests this child stream only for the parent records that changed since the last run."""
    parent_batch_size: PositiveCount | None = None
    """Requests this child stream once for up to this many parent records, which templates use as `{{ parents }}`."""
    recursive: RecursiveConfig | None = None
    """Reads a tree: each record of this stream becomes the `parent` of another request, to any depth."""
    for_each: dict[str, ForEachSetting] = Field(default_factory=dict)
    """Partitions the stream: it is requested once per value, which templates use as `{{ each.name }}`. Several names
    produce every combination of their values."""
    hidden: bool = False
    """Excludes the stream from the catalog and the output. It is read only when another stream depends on it."""
    after: StringList = Field(default_factory=list)
    """The streams that must finish before this one starts. Otherwise streams are synced concurrently."""
    on_error: OnErrorAction = "fail"
    """What to do when a request fails. `redirect` emits the failure as a record of the dead-letter stream
    `<name>_errors`."""
    save_to: ResponseTemplateString | None = None
    """A template for a file path to which each raw response body is also written. Nothing is written if the template
    renders as an empty string."""

    @model_validator(mode="before")
    @classmethod
    def _apply_default_name(cls, data: Any) -> Any:
        if isinstance(data, Mapping) and (name := get_stream_name(data)):
            return {**data, "name": name}
        return data

    @property
    def templated_settings(self) -> dict[str, Any]:
        """The settings whose templates are rendered at run time."""
        setting_names = _REQUEST_SETTINGS | _RESPONSE_SETTINGS
        return {name: value for name, value in self.dump_user_config().items() if name in setting_names}

    @cached_property
    def request_variables(self) -> list[VariableReference]:
        """The template variables that the stream's requests use."""
        settings = {name: value for name, value in self.templated_settings.items() if name in _REQUEST_SETTINGS}
        # Conditions are evaluated against a response, so their variables are not sent.
        settings["on_reply"] = [rule["do"] for rule in settings.get("on_reply", ())]
        settings["pagination"] = settings.get("pagination", {}) | {"stop_when": None, "has_more": None}
        return find_variable_references(list(settings.values()))

    def request_uses(self, root: str, *path: str) -> bool:
        """Return whether a request template uses a variable, such as `("page", "cursor")`, or a field inside it."""
        return any(
            reference.root == root and reference.path[: len(path)] == path for reference in self.request_variables
        )

    @cached_property
    def request_uses_since(self) -> bool:
        """Whether requests send `since`, in which case the API filters out older records and the tap need not."""
        return self.request_uses("since")

    @cached_property
    def uses_time_range(self) -> bool:
        """Whether any template uses `since` or `until`."""
        return uses_variable(self.templated_settings, "since", "until")

    @property
    def is_incremental(self) -> bool:
        """Whether the stream has a bookmark: a replication key value, a sync token or a delta link."""
        return bool(self.replication_key or self.incremental.token or self.uses_delta_link)

    @cached_property
    def splits_windows(self) -> bool:
        """Whether a time window is halved if it reaches `incremental.max_records` or matches a `do: split` rule."""
        requests = [self, *self.before]
        has_split_rule = any(rule.do == "split" for request in requests for rule in request.list_rules())
        return has_split_rule or self.incremental.max_records is not None

    @property
    def shards_by_window(self) -> bool:
        """Whether shards divide the stream by time window, because it has no parent or `for_each` to divide it by."""
        is_partitioned = bool(self.parent or self.for_each)
        return bool(self.incremental.window) and not is_partitioned

    @property
    def uses_delta_link(self) -> bool:
        """Whether the stream uses OData change tracking."""
        return self.odata is not None and self.odata.delta

    @property
    def uses_parent_response(self) -> bool:
        """Whether the stream sends no request, and extracts its records from its parent's responses."""
        return self.path is None and self.odata is None and self.parent is not None
