"""Routes: the items of the `streams` setting, compiled into endpoints, rules and payload builders."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rest_core.config.request import FallbackRequestConfig, ResponseRuleConfig
from rest_core.helpers.json import compute_fingerprint
from rest_core.http.client import HttpClient
from rest_core.http.errors import RequestError
from rest_core.http.request import Endpoint, Request, build_fallback_config, matches_rule
from rest_core.http.steps import StepRunner
from rest_core.response import Response
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import Template, uses_variable
from target_rest.config import BatchConfig, RouteConfig, TargetConfig, is_item_rule
from target_rest.payloads import PayloadBuilder, compile_request_body
from target_rest.request_keys import RequestKeyBuilder
lazy from target_rest.lookup_steps import apply_default_matches

# A successful request with one of these methods makes all earlier writes to the same key obsolete.
SUPERSEDING_METHODS = ("PUT", "DELETE")

type RequestResult = Response | RequestError


class WriteProtocol:
    """Sends a route's requests as plain REST. Subclasses implement other protocols, and must be thread-safe.

    Attributes:
        batch_config: Set by a protocol with its own batch format, such as OData's `$batch`. Records are then grouped
            according to it, but each keeps its own request, and the requests are passed to `send_batch`.
    """

    batch_config: BatchConfig | None = None

    def send_request(self, client: HttpClient, request: Request) -> Response:
        """Send one request and return its response."""
        return client.send(request)

    def send_batch(self, client: HttpClient, requests: Sequence[Request]) -> Sequence[RequestResult]:
        """Send `requests` together and return the result of each. Required if `batch_config` is set."""
        raise NotImplementedError

    def select_endpoint(self, endpoint: Endpoint, template_context: TemplateContext) -> Endpoint:
        """Return the endpoint that first receives a record's write to `endpoint`."""
        return endpoint

    def parse_current_resource(self, response: Response) -> Any:
        """Return the resource in a GET response, for `skip_unchanged` to compare with a request body."""
        return response.data_or_text


class RuleWithFallback(NamedTuple):
    """An `on_reply` rule and, if its `do` is another request, the route that sends that request."""

    rule: ResponseRuleConfig
    fallback_route: Route | None


class Route:
    """A compiled item of the `streams` setting.

    Attributes:
        config: The route's settings.
        original_method: For a fallback route, the method of the request that it replaces.
        skip_condition: The `skip` setting, if it is a template.
        has_result_selector: Whether `batch.results` or `batch.failures` is set.
        then_runner: Runs the `then` steps; None if there are none.
        response_rules: The `on_reply` rules that apply to a whole response.
        item_rules: The `on_reply` rules that apply to each item result of a batch.
        endpoint: The endpoint that writes records.
        read_endpoint: The endpoint that fetches the current resource, if `skip_unchanged` is set.
    """

    def __init__(
        self,
        config: TargetConfig,
        route_config: RouteConfig,
        stream_name: str,
        original_method: str | None = None,
        *,
        create_protocol: Callable[[Route], WriteProtocol] = lambda route: WriteProtocol(),
    ) -> None:
        """Compile `route_config`.

        Args:
            config: The target's settings.
            route_config: The route's settings.
            stream_name: The name under which requests are counted and logged.
            original_method: For a fallback route, the method of the request that it replaces.
            create_protocol: Creates the route's protocol. It is called last, so it can use the route's endpoint.
        """
        self.config = route_config
        self.batch_config = route_config.batch
        self.original_method = original_method
        self.request_hash = compute_fingerprint([route_config.method, route_config.path])
        self.on_error = config.get_on_error(route_config)

        self.skip_condition = route_config.skip if isinstance(route_config.skip, str) else None
        steps = apply_default_matches(route_config) if route_config.before else []
        self.step_runner = StepRunner(
            config, steps, stream_name, evaluate_condition=Template.evaluate_flag, warn_if_ambiguous=True
        )
        self.has_idempotent_steps = all(
            endpoint.is_idempotent(step.method or "GET") for step, endpoint in self.step_runner.iter_request_steps()
        )

        self.has_result_selector = route_config.batch is not None and route_config.batch.has_result_selector
        self.then_runner: StepRunner | None = None
        if route_config.then:
            self.then_runner = StepRunner(
                config,
                route_config.then,
                stream_name,
                output_name="then",
                evaluate_condition=Template.evaluate_flag,
                has_item_results=self.has_result_selector,
            )

        self.response_rules: list[RuleWithFallback] = []
        self.item_rules: list[RuleWithFallback] = []
        for rule in route_config.on_reply:
            fallback_route = _build_fallback_route(config, route_config, stream_name, rule.do)
            rules = self.item_rules if is_item_rule(rule) else self.response_rules
            rules.append(RuleWithFallback(rule, fallback_route))

        self.endpoint = Endpoint(
            config,
            _build_write_config(route_config, self.response_rules),
            stream_name,
            rate_limit_key=route_config.name,
            default_method="POST",
            idempotent=True if route_config.idempotency_header else None,
            render_body=compile_request_body(route_config),
        )
        self.payload_builder = PayloadBuilder(route_config, self.endpoint.render_method)
        self.key_builder = RequestKeyBuilder(config, route_config, self.endpoint)
        self.read_endpoint: Endpoint | None = None
        if route_config.skip_unchanged:
            read_config = build_read_config(route_config)
            self.read_endpoint = Endpoint(config, read_config, stream_name, rate_limit_key=route_config.name)
        self.protocol = create_protocol(self)

    @property
    def effective_batch_config(self) -> BatchConfig | None:
        """The batch settings of the route or its protocol, or None if each record is sent separately."""
        return self.batch_config or self.protocol.batch_config

    def bind_to_stream(self, stream_name: str) -> Route:
        """Return a route whose requests are counted and logged under `stream_name`.

        It shares this route's compiled templates and step runner, so that each stream that matches a glob pattern
        takes little memory.
        """
        if stream_name == self.endpoint.name:
            return self
        route = copy.copy(self)
        route.endpoint = _copy_endpoint(self.endpoint, stream_name)
        if self.read_endpoint:
            route.read_endpoint = _copy_endpoint(self.read_endpoint, stream_name)
        route.response_rules = _bind_rules_to_stream(self.response_rules, stream_name)
        route.item_rules = _bind_rules_to_stream(self.item_rules, stream_name)
        return route


def build_read_config(route_config: RouteConfig) -> RouteConfig:
    """Return the settings of a GET for the resource that a route writes, without the rules that judge the write."""
    rules = [rule for rule in route_config.on_reply if rule.do in ("retry", "renew", "abort")]
    return route_config.model_copy(update={"method": "GET", "body": None, "idempotent": True, "on_reply": rules})


def find_matching_rule(
    rules: Sequence[RuleWithFallback], response: Response, template_context: TemplateContext
) -> RuleWithFallback | None:
    """Return the first of `rules` that matches `response`, or None."""
    for candidate in rules:
        if matches_rule(candidate.rule, response, template_context):
            return candidate
    return None


def _build_write_config(route_config: RouteConfig, response_rules: Sequence[RuleWithFallback]) -> RouteConfig:
    """Return `route_config` with only the rules that the HTTP client evaluates.

    A rule with a fallback request becomes `do: ok`, so that the client returns the response. The target then sends the
    fallback request itself, because it is rendered from the records.
    """
    client_rules = []
    for rule, fallback_route in response_rules:
        if fallback_route:
            client_rules.append(rule.model_copy(update={"do": "ok"}))
        else:
            client_rules.append(rule)
    if client_rules == route_config.on_reply:
        return route_config
    return route_config.model_copy(update={"on_reply": client_rules})


def _build_fallback_route(
    config: TargetConfig, route_config: RouteConfig, stream_name: str, action: object
) -> Route | None:
    """Return the route for a rule's `do`, or None if `action` is not a request.

    A fallback `body` that uses `items` wraps the batch. Any other fallback `body` is sent once for each record.
    """
    if not isinstance(action, FallbackRequestConfig):
        return None
    overrides: dict[str, Any] = {"before": [], "skip": False, "skip_unchanged": False}
    if route_config.batch and uses_variable(action.body, "items"):
        overrides["body"] = route_config.body
        overrides["batch"] = route_config.batch.model_copy(update={"body": action.body})
    elif "body" in action.model_fields_set:
        overrides["batch"] = None
    fallback_config = build_fallback_config(route_config, action).model_copy(update=overrides)
    if not fallback_config.store:
        fallback_config = fallback_config.model_copy(update={"store": _find_store_selectors(config, fallback_config)})
    return Route(config, fallback_config, stream_name, original_method=route_config.method)


def _find_store_selectors(config: TargetConfig, fallback_config: RouteConfig) -> dict[str, str]:
    """Return the `store` setting of the route that sends the same request, because the API assigns new values."""

    def describe_request(route_config: RouteConfig) -> object:
        result_selectors = [route_config.batch.results] if route_config.batch else []
        return route_config.name, route_config.method or "POST", route_config.path, result_selectors

    fallback_request = describe_request(fallback_config)
    return next((other.store for other in config.streams if describe_request(other) == fallback_request), {})


def _copy_endpoint(endpoint: Endpoint, name: str) -> Endpoint:
    renamed_endpoint = copy.copy(endpoint)
    renamed_endpoint.name = name
    return renamed_endpoint


def _bind_rules_to_stream(rules: Sequence[RuleWithFallback], stream_name: str) -> list[RuleWithFallback]:
    bound_rules = []
    for rule, fallback_route in rules:
        bound_route = fallback_route.bind_to_stream(stream_name) if fallback_route else None
        bound_rules.append(RuleWithFallback(rule, bound_route))
    return bound_rules
