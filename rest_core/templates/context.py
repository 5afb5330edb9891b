"""The variables that templates can use, and how a reference such as `record.owner.id` is resolved."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, tzinfo
from functools import lru_cache
from pathlib import Path
from typing import Any, Final, NamedTuple, TypedDict, override

from msgspec import Struct
lazy from jinja2 import StrictUndefined

from rest_core.errors import RestError, TemplateError, UnknownFieldError, format_suggestion
from rest_core.helpers.text import to_text

SCHEMAS_CONTEXT_KEY: Final = "#schemas"
FIELD_ERROR_CONTEXT_KEY: Final = "#field_error"
COOKIE_JARS_CONTEXT_KEY: Final = "#cookie_jars"
TIMEZONE_CONTEXT_KEY: Final = "#timezone"

# These keys are not identifiers, so no template can refer to them, and only the functional syntax can declare them.
_InternalContext = TypedDict(
    "_InternalContext",
    {
        # Maps `record` or `parent` to a function that returns its JSON Schema.
        "#schemas": Mapping[str, Callable[[], Mapping[str, Any]]],
        # The exception for a field that its schema lacks. The default is `TemplateError`.
        "#field_error": type[RestError],
        # The cookie jars of the enclosing per-record steps, innermost first.
        "#cookie_jars": tuple[Any, ...],
        # The `Response` that the current page was extracted from, for columns that select from it.
        "#response": Any,
        # The stream's `timezone`, which applies to a timestamp that has none. The default is UTC.
        "#timezone": tzinfo,
    },
    total=False,
)


class TemplateContext(_InternalContext, total=False):
    """The template context: the variables that a template can refer to. At run time it is a plain dict.

    Which keys are present depends on the setting that is rendered.
    """

    # In every template.
    env: Mapping[str, str]
    """The environment variables."""
    vars: Mapping[str, Any]
    """The `variables` setting."""
    secrets: Mapping[str, Any]
    """The `secrets` setting."""
    file: Callable[..., Any]
    """Opens a file under `files_root`."""
    now: datetime
    """The time of the request; outside a request, the start of the run."""

    # In requests.
    auth: dict[str, Any]
    """The values that the authenticator obtained, such as an access token."""
    before: Any
    """The values that the `before` steps selected; in a dry run, a placeholder for them."""
    stream: str
    """The stream's name."""
    request: dict[str, Any]
    """In headers: the request's `method`, `url`, `path` and encoded `body`, for signatures."""
    fields: dict[str, Any]
    """Internal: the fields of an OAuth 2 token request."""

    # After a response.
    status: int
    """The HTTP status."""
    headers: Mapping[str, str]
    """The response headers."""
    body: Any
    """The parsed response body; None if the template does not refer to it."""

    # In both plugins.
    record: Any
    """The record that is being transformed or written."""

    # In the tap.
    parent: Any
    """The parent stream's record."""
    parents: list[Any]
    """With `parent_batch_size`: the parent stream's records in one batch."""
    each: dict[str, Any]
    """The current value of each `for_each` source."""
    since: Any
    """The lower bound of the replication key, formatted for the request."""
    until: Any
    """The upper bound of the replication key, formatted for the request."""
    token: Any
    """The sync token from state."""
    page: dict[str, Any]
    """`number`, `offset`, `cursor`, `size`, and the `values` of `custom` pagination.

    The OData paginator adds three internal flags. `is_probe` marks a probe request, whose response is not saved.
    `allow_client_error` and `allow_server_error` mark a request for which an error status does not fail the stream.
    """
    rows: Any
    """The page's records, before transformation."""
    last: Any
    """The page's last record; None if the page is empty."""
    delta_token: Callable[[], Any]
    """Internal: returns the OData delta token that the next run starts from."""

    # In the target.
    items: list[Any]
    """The rendered body of each record in the request."""
    result: Any
    """The part of a batch response that belongs to one record."""
    response: Any
    """In `then` steps: the `status`, `headers` and `body` of the response to the write."""
    then: Any
    """In `then` steps: the values that earlier steps selected."""
    stored: Mapping[str, Any]
    """The values that `store` selected for the record's key."""
    lookup: Callable[..., Any]
    """Returns the stored values of a key of any stream."""
    uuid: Callable[[], str]
    """Replaces the global `uuid()`, so that a retry sends the same values."""


# These variables have no schema, so a missing field is null instead of undefined.
_SCHEMALESS_VARIABLES = frozenset({"body", "headers", "rows", "last", "result", "response", "token"})
# Finding a suggestion is slow, and a field that has a `default` may be missing from every record.
_format_cached_suggestion = lru_cache(maxsize=256)(format_suggestion)


class VariableReference(NamedTuple):
    """A variable followed by constant keys and indexes, such as `record.tags[0]`."""

    root: str
    path: tuple[str | int, ...]

    @override
    def __str__(self) -> str:
        return ".".join(map(str, (self.root, *self.path)))

    def resolve(self, template_context: TemplateContext) -> Any:
        """Return the value, or Jinja's `Undefined` for an unknown name, so that `default` and `is defined` work.

        Any field of a null value is null.
        """
        if self.root not in template_context:
            return _create_undefined(f"unknown variable `{self.root}`", self.root, template_context)
        value = template_context[self.root]  # type: ignore[literal-required]
        for depth, key in enumerate(self.path):
            if value is None:
                return None
            try:
                value = get_field(value, key)
            except LookupError:
                return self._resolve_missing_field(template_context, depth, value)
        return value

    def resolve_required(self, template_context: TemplateContext) -> Any:
        """Return the value.

        Raises:
            TemplateError: If the value is undefined.
        """
        root, path = self
        try:
            # Try plain indexing first, because this runs for every field of every record.
            value = template_context[root]  # type: ignore[literal-required]
            for key in path:
                value = value[key]
        except LookupError, TypeError:
            return require_defined(self.resolve(template_context))
        return value

    def resolve_for_each(self, root_values: list[Any], template_context: TemplateContext) -> list[Any]:
        """Return the result of `resolve` for each value of the variable `root`. `template_context` is modified."""
        root, path = self
        values = []
        for root_value in root_values:
            value = root_value
            try:
                for key in path:
                    value = value[key]
            except LookupError, TypeError:
                template_context[root] = root_value  # type: ignore[literal-required]
                value = self.resolve(template_context)
            values.append(value)
        return values

    def _resolve_missing_field(self, template_context: TemplateContext, depth: int, container: object) -> Any:
        """Return None if `container` may omit the field `path[depth]`, or `Undefined` if it is probably a typo."""
        key = self.path[depth]
        if self.root in _SCHEMALESS_VARIABLES or isinstance(key, int) or key.startswith("_sdc_"):
            return None

        known_keys: list[object] = []
        if isinstance(container, Mapping) and self.root != "env":  # Do not disclose environment variable names.
            known_keys.extend(container)

        error_class: type[RestError] = TemplateError
        if self.root == "auth":  # It is the same for every record, so a missing value is a mistake in the config.
            error_class = template_context.get(FIELD_ERROR_CONTEXT_KEY, TemplateError)
        get_schema = template_context.get(SCHEMAS_CONTEXT_KEY, {}).get(self.root)
        if get_schema:
            properties = _get_schema_properties(get_schema(), self.path[:depth])
            is_schemaless_object = depth > 0 and not properties
            if key in properties or is_schemaless_object:
                return None
            known_keys.extend(properties)
            if properties:
                error_class = template_context.get(FIELD_ERROR_CONTEXT_KEY, TemplateError)

        missing_reference = VariableReference(self.root, self.path[: depth + 1])
        return _create_undefined(f"`{missing_reference}` is undefined", key, known_keys, error_class)


class PlaceholderValue(str):
    """A variable's own name, used as its value when the real value would require a request.

    Each field and item is a placeholder too, so `{{ before.id }}` renders as `before.id`.
    """

    @override
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return super().__getitem__(key)
        return PlaceholderValue(f"{self}.{key}")


class FileReference(Struct, frozen=True):
    """The result of `file()`. As a body or a multipart part it is streamed from disk; elsewhere it is read."""

    path: Path

    def __bytes__(self) -> bytes:
        return self.path.read_bytes()

    @override
    def __str__(self) -> str:
        return bytes(self).decode()


def resolve_file(files_root: str | None, path: object) -> FileReference:
    """Implement the template function `file(path)`.

    Raises:
        TemplateError: If `files_root` is undefined, or `path` is not a file inside it.
    """
    if files_root is None:
        raise TemplateError("`file()` requires `files_root`, the directory that it is allowed to read from")
    relative_path = to_text(path)
    root_directory = Path(files_root).resolve()
    resolved_path = (root_directory / relative_path).resolve()
    if not resolved_path.is_relative_to(root_directory):
        raise TemplateError(f"the file {relative_path!r} is outside `files_root`")
    if not resolved_path.is_file():
        raise TemplateError(f"file not found: {relative_path!r} does not exist under `files_root`")
    return FileReference(resolved_path)


def get_field(container: Any, key: Any) -> Any:
    """Return an item of a collection, or a public data attribute of another object, such as `now.year`.

    Methods are never returned, so `record.items` is a field and not `dict.items`.

    Raises:
        LookupError: If there is no such item or attribute.
    """
    try:
        return container[key]
    except TypeError as error:
        if isinstance(key, str) and not key.startswith("_") and hasattr(container, key):
            attribute = getattr(container, key)
            if not callable(attribute):
                return attribute
        raise KeyError(key) from error


def require_defined(value: Any) -> Any:
    """Return `value`, or raise its error if it is Jinja's `Undefined`."""
    if isinstance(value, StrictUndefined):
        value._fail_with_undefined_error()
    return value


def require_known_field(value: Any) -> Any:
    """Return `value`, or raise `UnknownFieldError` if it stands for a field that the target's SCHEMA lacks.

    Any other undefined value is returned, because a comparison in the tap may use a field that only some records have.
    """
    if isinstance(value, StrictUndefined) and issubclass(value._undefined_exception, UnknownFieldError):
        value._fail_with_undefined_error()
    return value


def _create_undefined(
    message: str, name: object, known_names: Iterable[object], error_class: type[RestError] = TemplateError
) -> StrictUndefined:
    """Return a value that raises `error_class` when it is used, suggesting the closest of `known_names`."""
    suggestion = _format_cached_suggestion(name, tuple(known_names))
    return StrictUndefined(hint=message + suggestion, exc=error_class)  # type: ignore[arg-type]


def _get_schema_properties(schema: Mapping[str, Any], path: tuple[str | int, ...]) -> Mapping[str, Any]:
    """Return the `properties` of the subschema at `path`."""
    for key in path:
        if isinstance(key, int):
            schema = _get_mapping(schema, "items")
        else:
            properties = _get_mapping(schema, "properties")
            schema = _get_mapping(properties, key)
    return _get_mapping(schema, "properties")


def _get_mapping(schema: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """Return `schema[key]`, or an empty mapping if it has another type: PHP taps write `[]` for an empty object."""
    value = schema.get(key)
    return value if isinstance(value, Mapping) else {}
