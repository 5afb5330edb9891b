"""The target's config models. The docstrings of their fields are the descriptions that users see."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from rest_core.config.connection import ConnectionConfig
from rest_core.config.loader import get_stream_name
from rest_core.config.request import (
    HEADER_NAME_PATTERN,
    OnErrorAction,
    ResponseRuleConfig,
    SelectorString,
    StepConfig,
    StreamRequestConfig,
)
from rest_core.config_model import RenderedAtRuntime, SettingsModel, ValidationContext
from rest_core.errors import format_suggestion
from rest_core.field_types import (
    CASE_INSENSITIVE,
    Coerce,
    ConditionTemplate,
    PositiveByteSize,
    PositiveCount,
    StringList,
    shorthand_for,
    validate_with,
)
from rest_core.helpers.booleans import FALSE_WORDS, TRUE_WORDS
from rest_core.helpers.text import to_text
from rest_core.sync_store.delete_limit import DEFAULT_DELETE_LIMIT, DeleteLimit
from rest_core.templates.template import compile_template, is_template, uses_variable
from target_rest.config_validation import find_route_errors, find_then_errors
from target_rest.globs import GlobIndex, is_glob
from target_rest.store_validation import find_store_errors

DEFAULT_BATCH_SIZE = 100
DEFAULT_BATCH_SIZE_WITH_MAX_BYTES = 10_000

_TARGET_VARIABLES = frozenset({"record", "items", "stored", "lookup"})
# The template variables that are defined when a record is routed, which is before any request.
_ROUTING_VARIABLES = frozenset({"record", "stream", "env", "vars", "secrets", "now", "file", "stored", "lookup"})
# The additional template variables of a `then` step.
_THEN_VARIABLES = frozenset({"response", "then"})


def _validate_route_condition(condition: str) -> None:
    undefined_variables = compile_template(condition).root_variables - _ROUTING_VARIABLES
    if undefined_variables:
        raise ValueError(
            f"`{min(undefined_variables)}` is undefined here, because `when` is evaluated before any request"
        )


def _validate_route_name(name: str) -> None:
    if not name:
        raise ValueError("is required if `path` has no literal segment; use `*` to match every stream")


def _validate_header_name(name: str) -> None:
    if not HEADER_NAME_PATTERN.fullmatch(name):
        raise ValueError("must be a valid header name, such as Idempotency-Key")


def _resolve_static_skip(skip: bool | str, info: ValidationInfo) -> bool | str:
    """Convert `skip` to a boolean, unless it is a template that must be evaluated for each record."""
    if is_template(skip):
        if uses_variable(skip, "items"):
            raise ValueError("`items` is undefined here, because `skip` is evaluated for each record")
        if uses_variable(skip, *TargetConfig.runtime_variables) or not isinstance(info.context, ValidationContext):
            return skip
        skip = info.context.render_value(skip)
    word = to_text(skip).strip().lower()
    if word and word not in TRUE_WORDS | FALSE_WORDS:
        raise ValueError("must be true, false, or a template inside `{{ … }}`")
    return word in TRUE_WORDS


def _validate_then_steps(steps: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    """Validate `steps` with `_THEN_VARIABLES` defined."""
    context = info.context
    if not isinstance(context, ValidationContext):
        return validate(steps)
    route_variables = context.runtime_variables
    context.runtime_variables = route_variables | _THEN_VARIABLES
    try:
        return validate(steps)
    finally:
        context.runtime_variables = route_variables


class BatchMatchConfig(SettingsModel):
    """The join key between the items of a batch request and the results in its response."""

    item: SelectorString
    """Selects the join key from an item of the request or, if the item lacks it, from the record.
    The special value `index` uses the item's zero-based position."""
    result: SelectorString
    """Selects the join key from a result or a failure in the response."""


class BatchConfig(SettingsModel):
    """How to send many records in one request, and how to read the result of each."""

    size: PositiveCount | None = None
    """The maximum number of records in a request. The default is 100, or 10,000 if `max_bytes` is set."""
    max_bytes: PositiveByteSize | None = None
    """The maximum size of a request body."""
    body: Annotated[Any, RenderedAtRuntime()] = None
    """The request body that wraps `{{ items }}`. By default, the body is the list of items itself."""
    results: SelectorString | None = None
    """Selects the per-item results from the response, one for each item of the request."""
    error: SelectorString | None = None
    """Selects the error from one result. The item has failed if the selected value is not empty."""
    failures: SelectorString | None = None
    """Selects a list that contains only the failed items from the response."""
    match: BatchMatchConfig | None = None
    """Two selectors that join items to results or failures. By default, results are matched to items by position."""
    atomic: bool = False
    """Declares that the API applies a batch all or nothing. A rejected batch is then split in half repeatedly,
    to isolate the invalid records and deliver the others."""
    group_by: StringList = Field(default_factory=list)
    """Fields of the record. All records with equal values are sent in one request, regardless of `size` and of the
    input order. They wait on disk until the input ends, and so does STATE."""
    allow_split: bool = False
    """Allows several PUT requests to one URL that comes from the record. Set it only if the endpoint adds the items.
    By default all records for such a URL are sent in one request, because each PUT replaces the resource."""

    @property
    def max_records(self) -> int:
        """The maximum number of records in a batch: `size`, or its default."""
        if self.size:
            return self.size
        if self.max_bytes:
            return DEFAULT_BATCH_SIZE_WITH_MAX_BYTES
        return DEFAULT_BATCH_SIZE

    @property
    def has_result_selector(self) -> bool:
        """Whether `results` or `failures` specifies where the response reports the outcome of each item."""
        return bool(self.results or self.failures)

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.body is not None and not uses_variable(self.body, "items"):
            raise ValueError("`batch.body` must use `{{ items }}`; use the route's `body` to render each item")
        if (self.error or self.match) and not self.has_result_selector:
            raise ValueError("`error` and `match` require `results` or `failures`")
        return self


class ODataWriteConfig(SettingsModel):
    """The OData resource that a route writes to, and the operation."""

    resource: str | None = None
    """The entity set or singleton to write to. The default is the stream name."""
    action: Annotated[Literal["insert", "update", "upsert", "delete"], CASE_INSENSITIVE] = "insert"
    """The operation for each record. `upsert` updates the entity, and inserts it if it does not exist."""
    alternate_key: StringList = Field(default_factory=list)
    """The fields of an alternate key that the metadata declares. It identifies entities instead of the primary key."""
    key: Annotated[Any, RenderedAtRuntime()] = None
    """The entity's key value, or an object of values for a composite key. By default, each value comes from `body`,
    or else from the record's field of the same name."""


class DeleteMissingConfig(SettingsModel):
    """The limit on the deletes of one run."""

    max: DeleteLimit = DEFAULT_DELETE_LIMIT
    """A percentage of the stream's stored keys, or a count. If more keys than this, and more than 10, are missing,
    the run fails and deletes nothing."""


def _expand_delete_missing(value: Any) -> Any:
    if isinstance(value, (bool, str)) and to_text(value).lower() in TRUE_WORDS | FALSE_WORDS:
        return DeleteMissingConfig() if to_text(value).lower() in TRUE_WORDS else None
    return value


class RouteConfig(StreamRequestConfig):
    """A route: the request that writes the records of one or more streams."""

    name: Annotated[str, validate_with(_validate_route_name)] = Field(default="", validate_default=True)
    """The stream name, or a glob pattern such as `*`. The default is the last literal segment of `path`."""
    when: Annotated[ConditionTemplate, validate_with(_validate_route_condition)] | None = None
    """A condition on the record. The route receives only the records for which this template is true."""
    skip: Annotated[bool | str, RenderedAtRuntime(), AfterValidator(_resolve_static_skip)] = False
    """Discards the records instead of sending them. A template is evaluated for each record, after `before`."""
    odata: Annotated[ODataWriteConfig, shorthand_for("resource", ODataWriteConfig | str)] | None = None
    """The OData resource to write to, and the operation. Requires `protocol: odata`."""
    after: StringList = Field(default_factory=list)
    """Streams that this route depends on. A record is sent only after all earlier records of these streams have been
    processed."""
    skip_nulls: bool = False
    """Omits null fields from the request body."""
    skip_unchanged: bool = False
    """Fetches the resource with a GET first, and skips the write if no field has changed. A PATCH sends only the
    changed fields."""
    idempotency_header: Annotated[str, validate_with(_validate_header_name)] | None = None
    """The name of a header for an idempotency key. Each request gets a new key, which its retries reuse, so that
    retrying is safe."""
    batch: BatchConfig | None = None
    """Sends many records in one request, for bulk endpoints."""
    then: Annotated[list[StepConfig], WrapValidator(_validate_then_steps)] = Field(default_factory=list)
    """Steps that run after each write or batch, for example to poll a job. They can use the write's `response.status`,
    `response.headers` and `response.body`, and the values of earlier steps as `{{ then.name }}`."""
    on_reply: list[ResponseRuleConfig] = Field(default_factory=list)
    """Rules for handling responses, evaluated in order before the default handling. A rule whose `when` uses `result`
    is evaluated for each item of a batch."""
    on_error: OnErrorAction | None = None
    """Overrides the top-level `on_error` for this route."""
    primary_keys: StringList = Field(default_factory=list)
    """The fields that identify a record, for a stream whose SCHEMA has no `key_properties`."""
    changed_only: bool = True
    """With `sync_store`, skips a record whose key was delivered with the same content. Set it to false to send every
    record."""
    store: dict[str, SelectorString] = Field(default_factory=dict)
    """Values to select from the write's response, or from the record's batch result, such as the ID that the API
    assigns. Later records of the key have them as `{{ stored.name }}`. Requires `sync_store`."""
    delete_missing: Annotated[
        DeleteMissingConfig | None, Coerce(_expand_delete_missing, bool | DeleteMissingConfig)
    ] = None
    """Sends each stored key that a complete snapshot lacked through the routes, as a record with `_sdc_deleted_at`.
    This happens after ACTIVATE_VERSION, or with --delete-missing. Requires `sync_store`."""

    @property
    def uses_service_metadata(self) -> bool:
        """Whether a `protocol` builds the request. A route with `path` and no `odata` is sent as configured."""
        return self.path is None or self.odata is not None

    @model_validator(mode="before")
    @classmethod
    def _apply_default_name(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        name = get_stream_name(data)
        if not name:
            return data
        return {**data, "name": name}

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.skip_unchanged and self.batch:
            raise ValueError("`skip_unchanged` cannot be combined with `batch`, because it fetches each record's URL")
        if uses_variable(self.body, "items"):
            raise ValueError("`body` renders one record and cannot use `{{ items }}`; use it in `batch.body` instead")
        has_item_results = self.batch is not None and self.batch.has_result_selector
        if any(map(is_item_rule, self.on_reply)) and not has_item_results:
            raise ValueError("an `on_reply` rule that uses `result` requires `batch.results` or `batch.failures`")
        return self


def is_item_rule(rule: ResponseRuleConfig) -> bool:
    """Return whether `rule` applies to each item result of a batch, rather than to the whole response."""
    return uses_variable(rule.when, "result")


class TargetConfig(ConnectionConfig):
    """The settings of target-rest."""

    runtime_variables: ClassVar[frozenset[str]] = ConnectionConfig.runtime_variables | _TARGET_VARIABLES

    protocol: Annotated[Literal["odata"], CASE_INSENSITIVE] | None = None
    """Set to `odata` to take the paths, keys and types of routes from the service's `$metadata`."""
    streams: Annotated[list[RouteConfig], Field(min_length=1)]
    """The routes. Each record goes to the first route whose `name` matches its stream and whose `when` is true."""
    on_error: OnErrorAction = "fail"
    """What to do with a failed record: `fail` stops the run, `redirect` writes the record to the errors (dead-letter)
    file, and `ignore` discards it."""
    fail_at_end: bool = False
    """Delivers every valid record and emits STATE, and then exits with status 1 if any record failed. It makes
    `redirect` the default of `on_error`."""
    max_errors: Annotated[int, Field(ge=0)] | None = None
    """The maximum number of failed records. The run fails as soon as this number is exceeded."""
    errors_dir: str = "errors"
    """The directory for errors (dead-letter) files. Each run that redirects a record creates a new file."""
    responses_file: str | None = None
    """A file to which the API's response to each delivered record is appended, as Singer messages. Use it to capture
    the IDs that the API assigns."""
    api_id: str | None = None
    """Identifies the API in `sync_store`, which refuses the entries of another API. The default is a hash of
    `base_url`. Set it to keep the entries when the API moves to a new address."""
    dry_run: bool = False
    """Prints the requests to standard error instead of sending them, and emits no STATE."""

    add_record_metadata: bool = False
    """Adds the Singer SDK's `_sdc_` metadata fields, such as `_sdc_extracted_at`, to each record for templates."""
    validate_records: bool = False
    """Validates each record against its SCHEMA message, and handles an invalid record according to `on_error`.
    Validation makes loading many times slower."""
    batch_size_rows: PositiveCount | None = None
    """The default `batch.size` for every route that has `batch`."""
    load_method: Annotated[Literal["append-only", "upsert"], CASE_INSENSITIVE] | None = None
    """Accepted for compatibility with other Singer SDK targets. It has no effect: each route defines its request."""
    process_activate_version_messages: bool | None = None
    """Set it to false to ignore ACTIVATE_VERSION messages, which otherwise start the deletes of `delete_missing`."""

    def get_on_error(self, route_config: RouteConfig) -> OnErrorAction:
        """Return the action for a failed record of `route_config`."""
        if route_config.on_error:
            return route_config.on_error
        if self.fail_at_end and "on_error" not in self.model_fields_set:
            return "redirect"
        return self.on_error

    @model_validator(mode="before")
    @classmethod
    def _add_default_protocol_route(cls, data: Any) -> Any:
        """With `protocol` and no `streams`, insert the records of each stream into the entity set of the same name."""
        if not isinstance(data, dict) or not data.get("protocol") or data.get("streams"):
            return data
        defaults = data.get("defaults") or {}
        return {**data, "streams": [{"name": "*", **defaults}]}

    @model_validator(mode="before")
    @classmethod
    def _remove_default_pagination(cls, data: Any) -> Any:
        """Ignore `defaults.pagination`, which a preset or a file that is shared with the tap may contain."""
        match data:
            case {"defaults": {"pagination": _}, "streams": [*routes]}:
                if all(isinstance(route, dict) for route in routes):
                    return {**data, "streams": [_remove_pagination(route) for route in routes]}
        return data

    @model_validator(mode="before")
    @classmethod
    def _apply_batch_size_rows(cls, data: Any) -> Any:
        match data:
            case {"batch_size_rows": size, "streams": [*routes]}:
                return {**data, "streams": [_apply_default_batch_size(route, size) for route in routes]}
        return data

    @model_validator(mode="after")
    def _validate_routes(self) -> Self:
        route_names = [route_config.name for route_config in self.streams]
        route_index = GlobIndex(route_names)
        for index, route_config in enumerate(self.streams):
            config_path = f"streams[{index}]"
            for dependency in route_config.after:
                if not is_glob(dependency) and not route_index.find_matching_indexes(dependency):
                    suggestion = format_suggestion(dependency, route_names)
                    raise ValueError(f"{config_path}.after: no route matches `{dependency}`{suggestion}")
            for message in find_route_errors(route_config, has_files_root=self.files_root is not None):
                raise ValueError(config_path + message)
            for message in find_then_errors(route_config.then):
                raise ValueError(config_path + message)
            _validate_protocol_settings(route_config, self.protocol, config_path)
        route_settings = [route_config.dump_user_config() for route_config in self.streams]
        for index, settings in enumerate(route_settings):
            for message in find_store_errors(settings, route_settings, has_store=self.sync_store is not None):
                raise ValueError(f"streams[{index}]{message}")
        return self


def _remove_pagination(raw_route: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in raw_route.items() if name != "pagination"}


def _apply_default_batch_size(raw_route: Any, size: Any) -> Any:
    match raw_route:
        case {"batch": dict(batch)}:
            return {**raw_route, "batch": {"size": size, **batch}}
    return raw_route


def _validate_protocol_settings(route_config: RouteConfig, protocol: str | None, config_path: str) -> None:
    if route_config.odata and not protocol:
        raise ValueError(f"{config_path}.odata: requires `protocol: odata` at the top level")
    if not protocol or not route_config.uses_service_metadata:
        return
    if route_config.batch and route_config.batch.model_fields_set - {"size", "max_bytes"}:
        raise ValueError(
            f"{config_path}.batch: only `size` and `max_bytes` are supported with OData, "
            "because `$batch` returns a result for each record"
        )
    odata_config = route_config.odata or ODataWriteConfig()
    if route_config.skip_unchanged and odata_config.action not in ("update", "upsert"):
        raise ValueError(f"{config_path}.skip_unchanged: requires `odata.action` to be `update` or `upsert`")
