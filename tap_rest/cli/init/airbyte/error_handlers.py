"""Converts error handlers to `on_reply` rules, and their backoff strategies to `retries` and `wait`."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from http import HTTPStatus

from rest_core.scaffold.yaml_writer import CommentedConfig
from tap_rest.cli.init.airbyte.components import Component, ConversionError
from tap_rest.cli.init.airbyte.expressions import (
    FALSE,
    Expression,
    Precedence,
    ValueType,
    apply_filter,
    build_and,
    build_constant,
    build_operation,
    build_or,
    build_variable,
    get_field,
    negate,
)
from tap_rest.cli.init.airbyte.rendering import concatenate, format_condition, format_setting
from tap_rest.cli.init.airbyte.scope import Scope, format_duration

# `IGNORE` and `SUCCESS` take the records of a successful response, and end the partition at any other.
_ACTIONS = {
    "SUCCESS": "end",
    "IGNORE": "end",
    "FAIL": "fail",
    "RETRY": "retry",
    "RATE_LIMITED": "retry",
    "REFRESH_TOKEN_THEN_RETRY": "renew",
}
# What both Airbyte and the tap do with a status that no rule matches.
_DEFAULT_STATUSES_BY_ACTION = {"fail": (400, 401, 403, 404, 405), "retry": (408, 429, 500, 502, 503, 504)}
# The fields in which Airbyte looks for the text of `error_message_contains`, in this order.
_MESSAGE_FIELDS = "message messages error errors failures failure detail err error_message msg reason status_message"
_MAX_BACKOFF_SECONDS = 300
_BODY = build_variable("body")
_HEADERS = build_variable("headers", ValueType.OBJECT)
_STATUS = build_variable("status")
_IS_ERROR_STATUS = build_operation(_STATUS, ">=", build_constant(int(HTTPStatus.BAD_REQUEST)))


@dataclass(frozen=True)
class _Rule:
    """One `on_reply` rule. Without `statuses`, it matches any status."""

    action: str
    statuses: tuple[int, ...] = ()
    condition: Expression | None = None
    message: Expression | None = None


def convert_error_handler(handler: Component | None, scope: Scope) -> CommentedConfig:
    """Return the settings `on_reply` and `retries`, unless they equal the defaults."""
    if handler is None:
        return {}
    response_scope = Scope(scope.inputs).with_variables(response=_BODY, headers=_HEADERS)
    handlers = _list_default_handlers(handler)
    strategies = [strategy for item in handlers for strategy in item.list_children("backoff_strategies")]
    wait = _convert_wait(strategies, response_scope)

    rules = _convert_handlers(handlers, response_scope)
    if wait:
        rules = [*rules, _Rule("retry", (int(HTTPStatus.TOO_MANY_REQUESTS),))]
    settings = {
        "on_reply": [_format_rule(rule, wait) for rule in _remove_default_rules(rules, has_wait=wait is not None)],
        "retries": _convert_retries(handlers[0], strategies, scope),
    }
    return {name: value for name, value in settings.items() if value}


def _list_default_handlers(handler: Component) -> list[Component]:
    handler.require_type("DefaultErrorHandler", "CompositeErrorHandler")
    if handler.type == "DefaultErrorHandler":
        return [handler]
    children = handler.list_children("error_handlers", "DefaultErrorHandler")
    return [item for child in children for item in _list_default_handlers(child)] or handler.reject("has no handlers")


def _convert_handlers(handlers: list[Component], scope: Scope) -> list[_Rule]:
    """Chain the handlers. A response reaches a handler only if all earlier ones would fail it."""
    rules = []
    failing_statuses: set[int] | None = None
    for handler in handlers:
        filters = handler.list_children("response_filters", "HttpResponseFilter")
        own_rules = [rule for response_filter in filters for rule in _convert_filter(response_filter, scope)]
        for rule in own_rules if handler is handlers[-1] else _remove_fail_rules(own_rules):
            if failing_statuses is None or (rule.action == "retry" and rule.statuses):
                rules.append(rule)
            elif rule.action != "ok" and (statuses := failing_statuses.intersection(rule.statuses or failing_statuses)):
                rules.append(replace(rule, statuses=tuple(sorted(statuses))))

        own_statuses = {status for rule in own_rules if rule.action == "fail" for status in rule.statuses}
        own_statuses.update(_DEFAULT_STATUSES_BY_ACTION["fail"])
        failing_statuses = own_statuses if failing_statuses is None else failing_statuses & own_statuses
    return rules


def _remove_fail_rules(rules: list[_Rule]) -> list[_Rule]:
    """Remove the `fail` rules, whose responses go to the next handler, and keep later rules from matching those."""
    remaining_rules = []
    failed_statuses: set[int] = set()
    guards: list[Expression] = []
    for rule in rules:
        if rule.action == "fail":
            failed_statuses.update(rule.statuses)
            if rule.condition:
                guards.append(negate(rule.condition))
            continue
        statuses = tuple(status for status in rule.statuses if status not in failed_statuses)
        if rule.statuses and not statuses:
            continue
        conditions = [*guards, *filter(None, [rule.condition])]
        if failed_statuses and not statuses:
            conditions.append(build_operation(_STATUS, "not in", build_constant(sorted(failed_statuses))))
        condition = reduce(build_and, conditions) if conditions else None
        remaining_rules.append(replace(rule, statuses=statuses, condition=condition))
    return remaining_rules


def _convert_filter(response_filter: Component, scope: Scope) -> list[_Rule]:
    """Convert a filter, which matches if its codes, its predicate or its text does."""
    action_name = response_filter.get_text("action", "")
    if not action_name:
        return []
    if action_name not in _ACTIONS:
        response_filter.reject(f"the action `{action_name}` is not supported")
    action = _ACTIONS[action_name]
    statuses = response_filter.get_list("http_codes")
    if not all(type(status) is int for status in statuses):
        response_filter.reject("`http_codes` must be a list of integers")

    message = None
    if action == "fail" and response_filter.get_value("error_message"):
        with suppress(ConversionError):  # The default message quotes the response.
            message = concatenate([scope.translate_field(response_filter, "error_message")])
    condition = scope.translate_condition(response_filter, "predicate") or FALSE
    if text := response_filter.get_text("error_message_contains", ""):
        condition = build_or(condition, _build_message_test(text))

    if action != "end":
        rules = [_Rule(action, tuple(statuses), message=message)] if statuses else []
        return rules if condition.source == FALSE.source else [*rules, _Rule(action, (), condition, message)]
    error_statuses = tuple(status for status in statuses if status >= HTTPStatus.BAD_REQUEST)
    other_statuses = tuple(status for status in statuses if status < HTTPStatus.BAD_REQUEST)
    rules = [rule for rule in (_Rule("end", error_statuses), _Rule("ok", other_statuses)) if rule.statuses]
    if condition.source != FALSE.source:
        rules += [_Rule("end", (), build_and(_IS_ERROR_STATUS, condition)), _Rule("ok", (), condition)]
    return rules


def _build_message_test(text: str) -> Expression:
    fields = " or ".join(f"body.{name}" for name in _MESSAGE_FIELDS.split())
    message = Expression(f"body if body is string else {fields}", Precedence.CONDITIONAL)
    return build_operation(build_constant(text), "in", apply_filter(message, "string", value_type=ValueType.TEXT))


def _remove_default_rules(rules: list[_Rule], *, has_wait: bool) -> list[_Rule]:
    """Remove the statuses that an earlier rule handles, and the rules that only restate the default."""
    reachable_rules = []
    handled_statuses: set[int] = set()
    for rule in rules:
        statuses = tuple(status for status in rule.statuses if status not in handled_statuses)
        if statuses or not rule.statuses:
            reachable_rules.append(replace(rule, statuses=statuses))
        if rule.condition is None:
            handled_statuses.update(statuses)

    remaining_rules = []
    for index, rule in enumerate(reachable_rules):
        is_default = set(rule.statuses) <= set(_DEFAULT_STATUSES_BY_ACTION.get(rule.action, ()))
        has_effect = rule.condition or not is_default or (has_wait and rule.action == "retry")
        shadows_later_rule = any(later.condition and later.action != "fail" for later in reachable_rules[index + 1 :])
        if has_effect or shadows_later_rule:
            remaining_rules.append(rule)
    return remaining_rules


def _format_rule(rule: _Rule, wait: Expression | None) -> CommentedConfig:
    setting: CommentedConfig = {}
    if rule.statuses:
        setting["status"] = list(rule.statuses) if len(rule.statuses) > 1 else rule.statuses[0]
    if rule.condition:
        setting["when"] = format_condition(rule.condition)
    setting["do"] = rule.action
    if rule.message:
        setting["message"] = format_setting(rule.message)
    if wait and rule.action == "retry":
        setting["wait"] = format_setting(wait)
    return setting


def _convert_wait(strategies: list[Component], scope: Scope) -> Expression | None:
    """Return the delay, or its end, that the response gives. The tap reads `Retry-After` without a rule."""
    wait = None
    for strategy in strategies:
        if strategy.type == "WaitTimeFromResponse":
            value = scope.translate_field(strategy, "wait_time_in_seconds")
        elif strategy.type in ("WaitTimeFromHeader", "WaitUntilTimeFromHeader"):
            header = scope.evaluate_name(strategy, strategy.get_text("header"))
            if header.lower() == "retry-after":
                continue
            value = get_field(_HEADERS, header)
            if regex := strategy.get_text("regex", ""):
                value = apply_filter(value, "regex_search", f"^({regex})", value_type=ValueType.UNKNOWN)
        else:
            break  # It always gives a delay, so later strategies are never used.
        wait = build_or(wait, value) if wait else value
    return wait


def _convert_retries(handler: Component, strategies: list[Component], scope: Scope) -> CommentedConfig:
    retries: CommentedConfig = {}
    max_retries = scope.evaluate_number(handler, "max_retries")
    if max_retries is not None:
        retries["attempts"] = int(max_retries) + 1
    for strategy in strategies:
        if strategy.type == "ConstantBackoffStrategy":
            delay = format_duration(scope.evaluate_number(strategy, "backoff_time_in_seconds") or 0)
            return retries | {"delay": delay, "max_delay": delay}
        if strategy.type == "ExponentialBackoffStrategy":
            first_delay = 2 * (scope.evaluate_number(strategy, "factor") or 5)  # The factor times 2 ** attempt.
            return retries | {"delay": format_duration(min(first_delay, _MAX_BACKOFF_SECONDS))}
    return retries
