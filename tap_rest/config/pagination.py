"""The `pagination` setting: one model per pagination type."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rest_core.config.request import HeaderTemplates, HttpMethod, ParamTemplates, SelectorString, ValueExtractionConfig
from rest_core.config_model import RenderedAtRuntime, SettingsModel
from rest_core.field_types import (
    CASE_INSENSITIVE,
    Coerce,
    ConditionTemplate,
    PositiveCount,
    TemplateString,
    build_tagged_union,
)

NonNegativeInteger = Annotated[int, Field(ge=0)]

_TYPE_SPECIFIC_SETTINGS = frozenset({"from", "param", "start", "values"})


def _parse_first_page_number(value: Any) -> int | str:
    if str(value).lower() == "auto":
        return "auto"
    if not str(value).isdecimal():
        raise ValueError("must be the number of the first page, such as 0 or 1, or `auto`")
    return int(value)


class BasePaginationConfig(SettingsModel):
    """The settings that all pagination types have."""

    size: PositiveCount | None = None
    """The page size to request."""
    size_param: str | None = None
    """The name of the request parameter for `size`, such as `limit` or `per_page`."""
    in_: Annotated[Literal["query", "header", "body"], CASE_INSENSITIVE] = Field(default="query", alias="in")
    """The part of the request in which `param` and `size_param` are sent. In the body they may be dotted paths."""
    has_more: SelectorString | None = None
    """A selector for a flag in the response. Pagination stops when the flag is false."""
    total: SelectorString | None = None
    """A selector for the total record count. The stream fails if more than 1% and more than 2 of the records are
    missing. By default, a field with a conventional name is checked in the same way; null turns that off."""
    total_pages: SelectorString | None = None
    """A selector for the total page count."""
    stop_value: str | bool | None = None
    """The value of the next-page token that marks the last page."""
    stop_when: ConditionTemplate | None = None
    """A condition on the response. Pagination stops after a page for which it is true."""
    max_pages: PositiveCount | None = None
    """The maximum number of pages to request."""
    on_repeat: Annotated[Literal["fail", "end"], CASE_INSENSITIVE] = "fail"
    """What a page with the same records as the previous page does. Use `end` if the API repeats its last page."""
    restart_after: PositiveCount | None = None
    """For an API that limits the results of one query: restarts the query with a later `since` after this many records.
    Requires `incremental.sorted` and a request that uses `{{ since }}`."""

    @model_validator(mode="after")
    def _validate_size_param(self) -> Self:
        if self.size_param and self.size is None:
            raise ValueError("`size_param` requires `size`")
        return self


class AutoPaginationConfig(BasePaginationConfig):
    """The pagination types that have no settings of their own."""

    type: Annotated[Literal["auto", "none", "link"], CASE_INSENSITIVE] = "auto"

    @model_validator(mode="before")
    @classmethod
    def _require_type(cls, data: Any) -> Any:
        if isinstance(data, dict) and "type" not in data and not _TYPE_SPECIFIC_SETTINGS.isdisjoint(data):
            raise ValueError("requires a `type`, such as cursor, next_url, page or offset")
        return data


class NextUrlPaginationConfig(BasePaginationConfig):
    """Pagination by a next-page URL in the response."""

    type: Annotated[Literal["next_url"], CASE_INSENSITIVE]
    from_: SelectorString = Field(alias="from")
    """A selector for the URL of the next page. The URL may be relative."""
    keep_params: bool = False
    """Adds the stream's `params` to a next-page URL that lacks them."""


class CursorPaginationConfig(BasePaginationConfig):
    """Pagination by a cursor in the response."""

    type: Annotated[Literal["cursor"], CASE_INSENSITIVE]
    from_: SelectorString = Field(alias="from")
    """A selector for the cursor of the next page. Pagination stops when the cursor is missing, null or empty."""
    param: str | None = None
    """The name of the request parameter for the cursor. Required unless a template uses `{{ page.cursor }}`."""


class PageNumberPaginationConfig(BasePaginationConfig):
    """Pagination by page number."""

    type: Annotated[Literal["page"], CASE_INSENSITIVE]
    param: str | None = "page"
    """The name of the request parameter for the page number. Set it to null if a template uses `{{ page.number }}`."""
    start: Annotated[int | str, Coerce(_parse_first_page_number, input_type=NonNegativeInteger | Literal["auto"])]
    """The number of the first page, or `auto` to detect it by requesting pages 0 and 1. There is no default, because 1
    would skip page 0 of a zero-based API."""


class OffsetPaginationConfig(BasePaginationConfig):
    """Pagination by record offset."""

    type: Annotated[Literal["offset"], CASE_INSENSITIVE]
    param: str | None = "offset"
    """The name of the request parameter for the offset. Set it to null if a template uses `{{ page.offset }}`."""
    start: NonNegativeInteger = 0
    """The offset of the first record."""


class CustomPaginationConfig(BasePaginationConfig, ValueExtractionConfig):
    """Pagination by values that are extracted from each response and used in the templates of the next request."""

    type: Annotated[Literal["custom"], CASE_INSENSITIVE]
    path: TemplateString | None = None
    """Replaces the stream's `path` for every page after the first."""
    method: HttpMethod | None = None
    """Replaces the stream's `method` for every page after the first."""
    params: ParamTemplates = Field(default_factory=dict)
    """Query parameters to merge over the stream's `params` for every page after the first."""
    headers: HeaderTemplates = Field(default_factory=dict)
    """Headers to merge over the stream's `headers` for every page after the first."""
    body: Annotated[Any, RenderedAtRuntime()] = None
    """Replaces the stream's `body` for every page after the first."""

    @model_validator(mode="after")
    def _require_values(self) -> Self:
        if not self.values and not self.sql:
            raise ValueError("`custom` pagination requires `values` or `sql`")
        return self


class ClassPaginationConfig(BasePaginationConfig):
    """Pagination by a Singer SDK paginator class."""

    type: Annotated[Literal["class"], CASE_INSENSITIVE]
    path: str
    """The import path of a Singer SDK paginator class, as `package.module:Name`."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The keyword arguments of the paginator's constructor."""
    param: str | None = None
    """The name of the request parameter for the paginator's token. Omit it if the token is a URL, or if a template uses
    `{{ page.cursor }}`."""


# `build_tagged_union` selects the model by `type`, but a type checker cannot evaluate the call.
if TYPE_CHECKING:
    PaginationConfig = (
        AutoPaginationConfig
        | NextUrlPaginationConfig
        | CursorPaginationConfig
        | PageNumberPaginationConfig
        | OffsetPaginationConfig
        | CustomPaginationConfig
        | ClassPaginationConfig
    )
else:
    PaginationConfig = build_tagged_union(
        AutoPaginationConfig,
        NextUrlPaginationConfig,
        CursorPaginationConfig,
        PageNumberPaginationConfig,
        OffsetPaginationConfig,
        CustomPaginationConfig,
        ClassPaginationConfig,
        default="auto",
    )
