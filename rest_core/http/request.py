"""`Endpoint`, a compiled request config, and `Request`, one use of an endpoint."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import replace
from functools import partial
from typing import Any, NamedTuple

from msgspec import Struct, field

from rest_core.config.connection import ConnectionConfig
from rest_core.config.loader import apply_defaults
from rest_core.config.request import (
    ActionRuleConfig,
    FallbackRequestConfig,
    RateLimit,
    RequestConfig,
    RequestWithRulesConfig,
    ResponseRuleConfig,
    RetryConfig,
    StepConfig,
    parse_rate,
)
from rest_core.errors import TemplateError
from rest_core.formats.options import DecodeOptions
from rest_core.http.cookies import CookieScope
from rest_core.http.errors import build_rule_evaluation_error
from rest_core.http.fields import compile_fields
from rest_core.http.rate_limit import Quota
from rest_core.http.scope_guard import ScopeGuard, find_method_flags
from rest_core.response import Response
from rest_core.templates.context import FileReference, TemplateContext
from rest_core.templates.escaping import render_url_path, render_xml
from rest_core.templates.template import (
    RenderFunction,
    Template,
    compile_template,
    compile_value,
    is_template,
    iter_templates,
    uses_variable,
)

IDEMPOTENT_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "PUT", "DELETE"})
UNSET_BODY: Any = sentinel("UNSET_BODY")

# The template variables whose values come from the config or from authentication, and not from API data.
_CONFIG_VARIABLES = frozenset({"env", "vars", "secrets", "auth"})


class EndpointRule(NamedTuple):
    """An `on_reply` rule, with the endpoint of its fallback request if its `do` is a request."""

    config: ActionRuleConfig
    fallback_endpoint: Endpoint | None


class Endpoint:
    """The compiled templates and the limits of the requests that a stream, a step or an authenticator sends.

    Args:
        config: The connection settings.
        request_config: The request settings.
        name: Identifies the endpoint in messages and metrics.
        default_method: The HTTP method if `request_config` has none.
        idempotent: The default for `request_config.idempotent`. If both are None, the method decides.
        is_auth_request: Whether the request obtains credentials, and so is sent without any.
        skip_connection_defaults: Whether to omit the connection's headers and parameters. Implies `is_auth_request`.
        rate_limit_key: The scope of the endpoint's rate limits, if it is not `name`.
        render_body: Replaces the template in `request_config.body`.
        isolate_cookies: Whether to keep a cookie jar per account even if `request_config` has no credentials.

    Attributes:
        is_url_from_data: Whether `path` starts with a value from API data. Such a URL is treated like a link, because
            the endpoint's headers were not configured for the host that it names.
        value_selectors: The `values` setting of a step or a token request.
        rules: The top-level `on_reply` rules, followed by the request's own.
        wait_rules: Those of `rules` that have a `wait`.
    """

    def __init__(
        self,
        config: ConnectionConfig,
        request_config: RequestConfig,
        name: str,
        *,
        default_method: str = "GET",
        idempotent: bool | None = None,
        is_auth_request: bool = False,
        skip_connection_defaults: bool = False,
        rate_limit_key: str | None = None,
        render_body: RenderFunction | None = None,
        isolate_cookies: bool = False,
    ) -> None:
        self.request_config = request_config
        self.name = name
        self.is_auth_request = is_auth_request or skip_connection_defaults
        self.skip_connection_defaults = skip_connection_defaults
        self.decode_options = request_config if isinstance(request_config, DecodeOptions) else None
        self.value_selectors = request_config.values if isinstance(request_config, StepConfig) else {}

        flags = find_method_flags(request_config)
        self._method_template = compile_template(request_config.method or default_method).with_flags(flags)
        self._path_template = compile_template(request_config.path or "").with_flags(flags)
        uses_api_data = not self._path_template.root_variables <= _CONFIG_VARIABLES
        self.is_url_from_data = uses_api_data and self._path_template.source.startswith("{")
        if render_body is None and request_config.body is not None:
            render_body = compile_body(request_config.body, request_config.body_format)
        self.render_body = render_body

        # Headers from `defaults` count as connection headers, which are sent only to trusted hosts.
        default_headers, endpoint_headers = _split_default_headers(config, request_config)
        connection_headers = self._filter_connection_fields(config.headers | default_headers, endpoint_headers)
        connection_params = self._filter_connection_fields(config.params, request_config.params)
        self.render_headers = compile_fields(endpoint_headers, "header")
        self.render_connection_headers = compile_fields(connection_headers, "header")
        self.render_params = compile_fields(request_config.params, "parameter")
        self.render_connection_params = compile_fields(connection_params, "parameter")
        is_target = "items" in config.runtime_variables
        connection_templates = [config.base_url, connection_headers]
        self.scope_guard = ScopeGuard(
            request_config, connection_params, connection_templates, flags, is_target=is_target
        )
        self.cookie_scope = CookieScope(config, request_config, isolate_cookies=isolate_cookies)

        self._idempotent = idempotent if request_config.idempotent is None else request_config.idempotent
        self.timeout = request_config.timeout or config.timeout
        self.retry_config = _merge_retry_configs(config, request_config)
        self.quotas = _build_quotas(config, request_config, rate_limit_key or name)
        self._first_request_time: float | None = None

        connection_rules = [] if self.is_auth_request else config.on_reply
        self.rules = [EndpointRule(rule, None) for rule in connection_rules]
        for rule in _get_rules(request_config):
            fallback_endpoint = None
            if isinstance(rule.do, FallbackRequestConfig):
                fallback_endpoint = Endpoint(
                    config,
                    build_fallback_config(request_config, rule.do),
                    name,
                    default_method=default_method,
                    idempotent=idempotent,
                    is_auth_request=is_auth_request,
                    skip_connection_defaults=skip_connection_defaults,
                )
            self.rules.append(EndpointRule(rule, fallback_endpoint))
        self.wait_rules = [rule.config for rule in self.rules if rule.config.wait is not None]

    def render_method(self, template_context: TemplateContext) -> str:
        """Return the HTTP method in uppercase, or raise `TemplateError` if its template renders an invalid one."""
        if not is_template(self._method_template.source):
            return self._method_template.source
        method = self._method_template.render_text(template_context).strip().upper()
        if not (method.isalpha() and method.isascii()):
            raise TemplateError(f"{method!r} is not an HTTP method")
        return method

    def render_path(self, template_context: TemplateContext) -> str:
        """Return the `path` setting, with its template values percent-encoded."""
        return render_url_path(self._path_template, template_context)

    def iter_compiled_templates(self, settings: object) -> Iterator[Template]:
        """Yield the templates nested in `settings`, with `method` and `path` compiled as this endpoint renders them."""
        own_templates = {template.source: template for template in (self._method_template, self._path_template)}
        for template in iter_templates(settings):
            yield own_templates.get(template.source, template)

    def is_idempotent(self, method: str) -> bool:
        """Return whether a request with `method` may be resent although the server may have applied it."""
        if self._idempotent is None:
            return method in IDEMPOTENT_METHODS
        return self._idempotent

    def get_remaining_first_delay(self) -> float:
        """Return the remaining seconds of the `first_delay` setting. The first call starts the delay."""
        if self._first_request_time is None:
            self._first_request_time = time.monotonic() + self.request_config.first_delay
        return max(self._first_request_time - time.monotonic(), 0)

    def find_matching_rule(self, response: Response, template_context: TemplateContext) -> EndpointRule | None:
        """Return the first `on_reply` rule that matches `response`, or None."""
        for rule in self.rules:
            if matches_rule(rule.config, response, template_context):
                return rule
        return None

    def _filter_connection_fields(
        self, connection_fields: dict[str, Any], endpoint_fields: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the connection's headers or parameters that this endpoint sends and does not override."""
        if self.skip_connection_defaults:
            return {}
        fields = {name: value for name, value in connection_fields.items() if name not in endpoint_fields}
        if not self.is_auth_request:
            return fields
        # `auth` has no values until the login has finished.
        return {name: value for name, value in fields.items() if not uses_variable({name: value}, "auth")}


class Request(Struct):
    """A request to an endpoint. It is rendered again for each attempt, so that a retry has the current token and time.

    Attributes:
        url_override: A URL from the server, which replaces the endpoint's path and parameters.
        keeps_params: Whether `url_override` gets those of the endpoint's parameters that it lacks.
        params: Query parameters that override the endpoint's.
        headers: Headers that override the endpoint's.
        body: A rendered body that replaces the endpoint's.
        body_fields: Values to set inside the body, by dotted path.
        get_response_context: Returns the `rows` and `last` variables for `on_reply` rules.
        get_attempt_context: Returns additional variables for each attempt, given that attempt's variables.
        before_send: Called just before each attempt is sent, after any wait for a rate limit or a free slot.
        is_cancelled: Set from any thread to prevent further attempts.
    """

    endpoint: Endpoint
    template_context: TemplateContext = field(default_factory=TemplateContext)
    url_override: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, Any] = field(default_factory=dict)
    body: Any = UNSET_BODY
    body_fields: Mapping[str, Any] = field(default_factory=dict)
    get_response_context: Callable[[Response], TemplateContext] | None = None
    get_attempt_context: Callable[[TemplateContext], TemplateContext] | None = None
    before_send: Callable[[], None] | None = None
    is_cancelled: bool = False
    keeps_params: bool = False


def compile_body(body: Any, body_format: str) -> RenderFunction:
    """Return a function that renders the `body` setting to the value that `encode_body` takes.

    In an XML body that is configured as a string, template values are escaped.
    """
    if not isinstance(body, str) or body_format not in ("xml", "text"):
        return compile_value(body)
    template = compile_template(body)
    if body_format == "text":
        if template.is_single_expression and body.endswith("}"):
            return template.render_value  # The value may be a file.
        return template.render_text
    if template.is_single_expression:
        return partial(_render_xml_expression, template)
    return partial(render_xml, template)


def matches_rule(rule: ActionRuleConfig, response: Response, template_context: TemplateContext) -> bool:
    """Return whether `response` satisfies both the `status` and the `when` condition of `rule`.

    Raises:
        RequestError: If `when` cannot be evaluated.
    """
    if rule.status and response.status_code not in rule.status:
        return False
    if rule.when is None:
        return True
    condition = compile_template(rule.when)
    try:
        return condition.evaluate_condition(response.build_template_context(template_context, condition.root_variables))
    except TemplateError as error:
        raise build_rule_evaluation_error(response, error) from None


def build_fallback_config[ConfigT: RequestConfig](request_config: ConfigT, fallback: FallbackRequestConfig) -> ConfigT:
    """Return a copy of `request_config`, updated with the settings of a rule's `fallback` request.

    Headers and parameters are merged. `idempotent` and the rules that send fallback requests are not inherited.
    """
    fallback_settings = {name: getattr(fallback, name) for name in fallback.model_fields_set}
    defaults = {"headers": request_config.headers, "params": request_config.params, "idempotent": None}
    updates = apply_defaults(defaults, fallback_settings)
    inherited_rules = [rule for rule in _get_rules(request_config) if not isinstance(rule.do, FallbackRequestConfig)]
    return request_config.model_copy(update=updates | {"on_reply": [*fallback.on_reply, *inherited_rules]})


def build_fallback_request(request: Request, fallback_endpoint: Endpoint, response: Response) -> Request:
    """Return the request to send in place of `request`, whose `response` matched a rule with `fallback_endpoint`.

    It keeps the URL and the body of `request`, unless the rule changes them or its method is GET.
    """
    original_config = request.endpoint.request_config
    fallback_config = fallback_endpoint.request_config
    template_context = response.build_template_context(request.template_context)
    keeps_url = fallback_config.path == original_config.path
    keeps_body = (
        fallback_config.body is original_config.body and fallback_endpoint.render_method(template_context) != "GET"
    )
    return replace(
        request,
        endpoint=fallback_endpoint,
        template_context=template_context,
        url_override=request.url_override if keeps_url else None,
        body=request.body if keeps_body else UNSET_BODY,
    )


def _render_xml_expression(template: Template, template_context: TemplateContext) -> Any:
    """Render an XML body that is a single expression. An object or a file is left for `encode_body` to serialize."""
    value = template.render_value(template_context)
    if isinstance(value, (Mapping, FileReference)):
        return value
    return render_xml(template, template_context)


def _get_rules(request_config: RequestConfig) -> Sequence[ResponseRuleConfig]:
    return request_config.on_reply if isinstance(request_config, RequestWithRulesConfig) else ()


def _split_default_headers(
    config: ConnectionConfig, request_config: RequestConfig
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split the request's headers into those inherited from `defaults.headers` and all others."""
    if isinstance(request_config, StepConfig):  # `defaults` does not apply to steps.
        return {}, request_config.headers
    configured_defaults = config.defaults.get("headers") or {}
    default_headers = {}
    endpoint_headers = {}
    for name, value in request_config.headers.items():
        if name in configured_defaults and configured_defaults[name] == value:
            default_headers[name] = value
        else:
            endpoint_headers[name] = value
    return default_headers, endpoint_headers


def _merge_retry_configs(config: ConnectionConfig, request_config: RequestConfig) -> RetryConfig:
    if request_config.retries is None:
        return config.retries
    return config.retries.model_copy(update=request_config.retries.dump_user_config())


def _build_quotas(config: ConnectionConfig, request_config: RequestConfig, endpoint_scope: str) -> list[Quota]:
    quotas: list[Quota] = [("", parse_rate(rate)) for rate in config.rate_limit]
    quotas += [(endpoint_scope, parse_rate(rate)) for rate in request_config.rate_limit]
    if request_config.delay:
        quotas.append((endpoint_scope, RateLimit(request_count=1, period_seconds=request_config.delay)))
    return quotas
