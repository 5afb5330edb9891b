"""Converts `api_budget` to `rate_limit`, and `concurrency_level` to `concurrency`."""

import re

from rest_core.scaffold.yaml_writer import CommentedConfig
from tap_rest.cli.init.airbyte.components import Component
from tap_rest.cli.init.airbyte.drafts import StreamDraft
from tap_rest.cli.init.airbyte.scope import Scope, format_duration
from tap_rest.cli.init.airbyte.urls import Url

_TEMPLATE_TAG_PATTERN = re.compile(r"\{\{.*?\}\}|\{%.*?%\}")
_MAX_CONCURRENCY = 512


def apply_api_budget(budget: Component, streams: list[StreamDraft], scope: Scope) -> CommentedConfig:
    """Give each stream the rates of its first matching policy, and return the top-level `rate_limit`.

    Only the top-level limit is shared between streams, so it is used for the policy that most streams share.
    """
    policies = budget.list_children("policies")
    streams_by_index: dict[int, list[StreamDraft]] = {}
    for stream in streams:
        index = next((index for index, policy in enumerate(policies) if _matches_policy(policy, stream)), None)
        if index is not None:
            streams_by_index.setdefault(index, []).append(stream)

    settings = {}
    for index, matched_streams in streams_by_index.items():
        rates = _convert_rates(policies[index], scope)
        if not rates:
            continue
        rate_limit = rates if len(rates) > 1 else rates[0]
        if len(matched_streams) > max(len(streams) / 2, 1) or len(streams) == 1:
            settings["rate_limit"] = rate_limit
        else:
            for stream in matched_streams:
                stream.settings["rate_limit"] = rate_limit
    return settings


def convert_concurrency(level: Component, scope: Scope) -> CommentedConfig:
    """Return the top-level `concurrency`."""
    limits = [scope.evaluate_number(level, name) for name in ("default_concurrency", "max_concurrency")]
    return {"concurrency": int(min(filter(None, [*limits, _MAX_CONCURRENCY])))} if limits[0] else {}


def _convert_rates(policy: Component, scope: Scope) -> list[str]:
    if policy.type == "FixedWindowCallRatePolicy":
        return [_format_rate(policy, "call_limit", "period", scope)]
    return [_format_rate(rate, "limit", "interval", scope) for rate in policy.list_children("rates", "Rate")]


def _format_rate(rate: Component, count_name: str, period_name: str, scope: Scope) -> str:
    count = scope.evaluate_number(rate, count_name)
    period = scope.evaluate_duration(rate, period_name)
    if not count or not period or period.approximate_seconds <= 0:
        rate.reject(f"`{count_name}` and `{period_name}` must be positive")
    return f"{int(count)}/{format_duration(period.approximate_seconds)}"


def _matches_policy(policy: Component, stream: StreamDraft) -> bool:
    matchers = policy.list_children("matchers", "HttpRequestRegexMatcher")
    return not matchers or any(_matches_request(matcher, stream.settings) for matcher in matchers)


def _matches_request(matcher: Component, settings: CommentedConfig) -> bool:
    """Match the request's template. What is known only at run time is assumed to match, which errs on the slow side."""
    url: Url = settings["path"]
    method = settings.get("method", "GET")
    origin = "/".join(url.origin)
    if matcher.get_text("method", method).upper() != method:
        return False
    if "{" not in origin and matcher.get_text("url_base", origin).rstrip("/") != origin:
        return False
    path = "/" + _TEMPLATE_TAG_PATTERN.sub("1", "/".join(url.segments[len(url.origin) :])).partition("?")[0]
    try:
        return re.search(matcher.get_text("url_path_pattern", ""), path) is not None or len(url.origin) == 1
    except re.error as error:
        matcher.reject(f"`url_path_pattern` is not a regular expression: {error}")
