"""The settings of a request, which the tap's streams, the target's routes and steps share.

The docstring of a field is its user-facing description.
"""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, ValidationInfo, model_validator

from rest_core.config_model import RenderedAtRuntime, SettingsModel, ValidationContext
from rest_core.field_types import (
    CASE_INSENSITIVE,
    RENDERED_AFTER_RESPONSE,
    Coerce,
    ConditionTemplate,
    Duration,
    EncodingName,
    PositiveCount,
    ResponseTemplateString,
    TemplateString,
    coerce_to_list,
    shorthand_for,
    validate_with,
)
from rest_core.helpers.datetimes import parse_duration
from rest_core.helpers.patterns import compile_lazily
from rest_core.selectors import compile_selector
from rest_core.templates.template import compile_template, is_template

HEADER_NAME_PATTERN = compile_lazily(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)

_SELECTOR_PREFIXES = ("$", "header:", "link:", "xpath:")
_STATIC_VARIABLES = frozenset({"env", "vars", "secrets"})
# Union tags start with `<`, so that `format_validation_error` can omit them from config paths.
_ACTION_TAG = "<action>"
_REQUEST_TAG = "<request>"


class RateLimit(NamedTuple):
    """A maximum number of requests in a period."""

    request_count: int
    period_seconds: float


def parse_rate(text: str) -> RateLimit:
    """Parse a rate such as `10/second` or `100/15m`.

    Raises:
        ValueError: The rate is malformed, or its count or period is not positive.
    """
    request_count, _, period = text.partition("/")
    period = period.strip()
    if period and not period[0].isdigit():
        period = f"1{period}"
    with suppress(ValueError):
        rate = RateLimit(int(request_count), parse_duration(period))
        if rate.request_count > 0 and rate.period_seconds > 0:
            return rate
    raise ValueError("must be a rate such as 10/second or 100/15m")


def _validate_selector(source: str, info: ValidationInfo) -> str:
    """Validate a selector, after rendering any template that is embedded in it, as in `$.{{ vars.key }}`."""
    if is_template(source) and source.lower().startswith(_SELECTOR_PREFIXES):
        context = info.context
        if not isinstance(context, ValidationContext) or compile_template(source).root_variables - _STATIC_VARIABLES:
            raise ValueError(
                "a template inside a selector can use only `vars`, `env` and `secrets`. "
                "To use other variables, write the selector as one template, such as `{{ body[stream] }}`"
            )
        source = context.render_value(source)
    compile_selector(source)
    return source


def _normalize_method(method: str) -> str:
    if is_template(method):
        return method
    if not re.fullmatch(r"[A-Za-z-]+", method):
        raise ValueError("must be an HTTP method such as GET or POST")
    return method.upper()


def _validate_path(path: str) -> None:
    """Reject an OpenAPI-style placeholder such as `/{id}`, which would be sent literally."""
    path_without_query = path.partition("?")[0]
    if re.search(r"/\{[A-Za-z_][\w.]*\}", path_without_query):
        raise ValueError(
            "has a placeholder in single braces; use a template, such as `{{ parent.id }}` or `{{ record.id }}`"
        )


def _validate_header_names(headers: dict[str, Any]) -> None:
    for name in headers:
        if not is_template(name) and not HEADER_NAME_PATTERN.fullmatch(name):
            raise ValueError("invalid header name: it must not contain spaces, colons or non-ASCII characters")


def _convert_number_to_text(value: object) -> object:
    return str(value) if isinstance(value, (int, float)) else value


def _validate_wait(wait: str) -> None:
    if not is_template(wait) and parse_duration(wait) < 0:
        raise ValueError("must not be negative")


def _get_rule_action_tag(value: object) -> str:
    return _ACTION_TAG if isinstance(value, str) else _REQUEST_TAG


# These are not `type` statements, because pydantic and `introspection` read their metadata.
SelectorString = Annotated[str, AfterValidator(_validate_selector), RENDERED_AFTER_RESPONSE]
HttpMethod = Annotated[TemplateString, AfterValidator(_normalize_method)]
HttpStatusCode = Annotated[int, Field(ge=100, le=999)]
ParamTemplates = Annotated[dict[str, Any], RenderedAtRuntime()]
HeaderTemplates = Annotated[
    dict[str, Any], validate_with(_validate_header_names), RenderedAtRuntime(frozenset({"request"}))
]
RateLimitList = Annotated[list[Annotated[str, validate_with(parse_rate)]], coerce_to_list(list[str] | str)]
BodyFormat = Annotated[Literal["json", "form", "multipart", "xml", "jsonl", "csv", "text", "binary"], CASE_INSENSITIVE]
OnErrorAction = Annotated[Literal["fail", "ignore", "redirect"], CASE_INSENSITIVE]
WaitTemplate = Annotated[
    str, Coerce(_convert_number_to_text, input_type=str | float), validate_with(_validate_wait), RENDERED_AFTER_RESPONSE
]
RuleActionName = Literal["ok", "end", "retry", "renew", "fail", "abort", "reset", "split"]


class TimeoutConfig(SettingsModel):
    """The timeouts of one attempt."""

    silence: Annotated[Duration, Field(gt=0)] = 300
    """The read timeout: the maximum time to wait for data from the server."""
    total: Annotated[Duration, Field(gt=0)] | None = None
    """The total timeout of one attempt, from connecting to receiving the last byte of the response. If it is not
    set, a response must arrive at an average of at least 500 bytes per second."""


TimeoutSetting = Annotated[TimeoutConfig, shorthand_for("silence", TimeoutConfig | float | str)]


class RetryConfig(SettingsModel):
    """The number of attempts and the backoff between them."""

    attempts: PositiveCount = 8
    """The maximum number of attempts per request, including the first."""
    delay: Duration = 1
    """The backoff delay before the first retry. It doubles for each later retry, with jitter."""
    max_delay: Duration = 300
    """The maximum backoff delay."""
    max_wait: Duration = 7200
    """The maximum delay that the server may request, for example with a `Retry-After` header."""


class RequestConfig(SettingsModel):
    """The method, URL, headers, body and limits of a request."""

    path: Annotated[TemplateString, validate_with(_validate_path)] | None = None
    """The URL path, which is appended to `base_url`, or an absolute URL."""
    method: HttpMethod | None = None
    """The HTTP method. The default is GET in the tap and in steps, and POST in the target."""
    params: ParamTemplates = Field(default_factory=dict)
    """Query parameters, merged over the top-level `params`. Null removes a parameter, and a list repeats it."""
    headers: HeaderTemplates = Field(default_factory=dict)
    """HTTP headers, merged over the top-level `headers`. Null removes a header."""
    body: Annotated[Any, RenderedAtRuntime()] = None
    """The request body, as structured data. Any value in it can be a template."""
    body_format: BodyFormat = "json"
    """The serialization format of the request body."""
    body_encoding: EncodingName = "utf-8"
    """The character encoding of the request body."""
    body_compression: Annotated[Literal["gzip"], CASE_INSENSITIVE] | None = None
    """Compresses the request body, and sets the `Content-Encoding` header."""
    encode_params: bool = True
    """Whether to percent-encode query parameters. Set it to false if they are already encoded."""
    idempotent: bool | None = None
    """Whether the request is safe to retry after the server may have applied it. The default is true in the tap, and
    for GET, HEAD, PUT and DELETE requests."""
    delay: Duration = 0
    """The minimum interval between two requests to this endpoint."""
    first_delay: Duration = 0
    """The delay before the first request to this endpoint."""
    timeout: TimeoutSetting | None = None
    """The timeout for this endpoint, which replaces the top-level `timeout`."""
    retries: RetryConfig | None = None
    """Retry settings for this endpoint, merged over the top-level `retries`."""
    rate_limit: RateLimitList = Field(default_factory=list)
    """A rate limit for this endpoint, which applies in addition to the top-level `rate_limit`."""

    @model_validator(mode="after")
    def _validate_json_body(self) -> Self:
        """Reject a `body` of JSON text, which would be serialized again as a JSON string."""
        if self.body_format != "json" or not isinstance(self.body, str):
            return self
        is_json_text = re.match(r"\s*(\{(?![{%])|\[)", self.body)  # `{{` and `{%` start a template.
        if is_json_text:
            raise ValueError(
                "`body` is a JSON string; write it as structured data (an object or a list), or set `body_format: text`"
            )
        return self


class ActionRuleConfig(SettingsModel):
    """An `on_reply` rule that applies an action to matching responses."""

    status: Annotated[list[HttpStatusCode], coerce_to_list(list[int] | int)] = Field(default_factory=list)
    """The HTTP status codes that the rule matches. By default, it matches any status."""
    when: ConditionTemplate | None = None
    """A condition that must also be true for the rule to match."""
    do: Annotated[RuleActionName, CASE_INSENSITIVE]
    """The action to apply to a matching response."""
    message: ResponseTemplateString | None = None
    """The error message if the request fails."""
    wait: WaitTemplate | None = None
    """With `do: retry` or `do: ok`, pauses all requests for this duration. A template can also give the time at which
    the pause ends, or null for no pause."""
    when_exhausted: Annotated[Literal["fail", "abort"], CASE_INSENSITIVE] = "fail"
    """With `do: retry`, the action to apply after the last attempt."""

    @model_validator(mode="after")
    def _validate_action_settings(self) -> Self:
        if self.wait is not None and self.do not in ("retry", "ok"):
            raise ValueError("`wait` requires `do: retry` or `do: ok`")
        if self.when_exhausted == "abort" and self.do != "retry":
            raise ValueError("`when_exhausted` requires `do: retry`")
        return self


class ConnectionRuleConfig(ActionRuleConfig):
    """A top-level `on_reply` rule, which recognizes an error that any request to the API can get."""

    do: Annotated[Literal["retry", "renew", "fail", "abort"], CASE_INSENSITIVE]
    """The action to apply to a matching response."""
    outcome: Annotated[Literal["unknown"], CASE_INSENSITIVE] | None = None
    """Set to `unknown` if the server may have applied the request despite the error, as after HTTP 500. `do: retry`
    then retries only idempotent requests."""


class FallbackRequestConfig(RequestConfig):
    """A request that an `on_reply` rule sends instead of the original request. It can use the original response."""

    path: ResponseTemplateString | None = None
    """The URL path, which is appended to `base_url`, or an absolute URL."""
    params: Annotated[dict[str, Any], RENDERED_AFTER_RESPONSE] = Field(default_factory=dict)
    """Query parameters, merged over those of the original request."""
    headers: Annotated[
        dict[str, Any],
        validate_with(_validate_header_names),
        RenderedAtRuntime(RENDERED_AFTER_RESPONSE.extra_variables | {"request"}),
    ] = Field(default_factory=dict)
    """HTTP headers, merged over those of the original request."""
    body: Annotated[Any, RENDERED_AFTER_RESPONSE] = None
    """The request body, which replaces that of the original request."""
    on_reply: list[ActionRuleConfig] = Field(default_factory=list)
    """Response rules that are evaluated before those of the original request. They cannot send another fallback
    request."""


class ResponseRuleConfig(ActionRuleConfig):
    """An `on_reply` rule that applies an action or sends a fallback request."""

    do: Annotated[
        Annotated[RuleActionName, CASE_INSENSITIVE, Tag(_ACTION_TAG)]
        | Annotated[FallbackRequestConfig, Tag(_REQUEST_TAG)],
        Discriminator(_get_rule_action_tag),
    ]  # type: ignore[assignment]
    """The action to apply to a matching response, or a fallback request to send instead."""


class RequestWithRulesConfig(RequestConfig):
    """A request that has `on_reply` rules."""

    on_reply: list[ResponseRuleConfig] = Field(default_factory=list)
    """Rules that handle responses by HTTP status or content. They are evaluated in order, before the default error
    handling."""

    def list_rules(self) -> list[ActionRuleConfig]:
        """Return the `on_reply` rules of this request and of its fallback requests."""
        rules: list[ActionRuleConfig] = list(self.on_reply)
        for rule in self.on_reply:
            if isinstance(rule.do, FallbackRequestConfig):
                rules += rule.do.on_reply
        return rules


class PollConfig(SettingsModel):
    """The polling of a step, for example until an asynchronous export job finishes."""

    until: ConditionTemplate
    """The condition that ends polling successfully."""
    fail_when: ConditionTemplate | None = None
    """The condition that ends polling with an error."""
    every: Duration = 5
    """The polling interval."""
    timeout: Duration = 3600
    """The maximum time to poll before the step fails."""


class ValueExtractionConfig(SettingsModel):
    """The named values that are extracted from a response or an SQL query."""

    values: dict[str, SelectorString] = Field(default_factory=dict)
    """The values to extract from the response, as a mapping of names to selectors."""
    sql: ResponseTemplateString | None = None
    """An SQL query. The columns of its first row are added to the extracted values."""
    sql_url: str | None = None
    """The SQLAlchemy URL of the database for `sql`. The default is an empty SQLite database."""


class StepConfig(ValueExtractionConfig, RequestWithRulesConfig):
    """A preliminary request, such as a login, a lookup or the start of an export job."""

    when: ConditionTemplate | None = None
    """The condition for running the step. If it is false, the step is skipped and its values are null."""
    poll: PollConfig | None = None
    """Polling settings, which repeat the step until a condition is true."""
    matches: Annotated[Literal["one", "at_most_one", "first"], CASE_INSENSITIVE] | None = None
    """How many results a lookup may find: exactly `one`, `at_most_one`, or any number, of which the `first` is used.
    The results are the rows of `sql`, or else the list that the first selector in `values` selects from.
    In the target, the default is `at_most_one` for a search whose `[0]` gives an ID or a part of the write's URL."""

    @model_validator(mode="after")
    def _validate_path_or_sql(self) -> Self:
        if self.path is None and self.sql is None:
            raise ValueError("a step requires `path` or `sql`")
        if self.matches and not self.values and not self.sql:
            raise ValueError("`matches` requires `values` or `sql`")
        return self


class StreamRequestConfig(RequestWithRulesConfig):
    """The main request of a tap's stream or a target's route."""

    before: list[StepConfig] = Field(default_factory=list)
    """Steps that run before the main request, once per partition in the tap and once per record in the target. Their
    values are available as `{{ before.name }}`."""
