"""Converts an `AsyncRetriever` to `before` steps that create and poll a job, and a request that downloads it."""

from collections.abc import Callable
from typing import NamedTuple

from rest_core.scaffold.yaml_writer import CommentedConfig, RawTemplate
from tap_rest.cli.init.airbyte.components import Component
from tap_rest.cli.init.airbyte.expressions import (
    Expression,
    ValueType,
    build_constant,
    build_operation,
    build_variable,
)
from tap_rest.cli.init.airbyte.extractors import WILDCARD_KEY, convert_extraction, format_json_path, list_extractor_keys
from tap_rest.cli.init.airbyte.paginators import Pagination
from tap_rest.cli.init.airbyte.rendering import format_condition
from tap_rest.cli.init.airbyte.requesters import RequestDraft
from tap_rest.cli.init.airbyte.scope import Scope, format_duration, get_nested_field

# Converts a requester with its authenticator.
type RequestConverter = Callable[[Component, Scope], RequestDraft]

_BODY = build_variable("body")
_SECONDS_PER_MINUTE = 60
# Each download target is one page, and the cursor is its index.
_TARGET_PAGINATION = {
    "type": "cursor",
    "from": RawTemplate("{{ page.number if page.number < before.targets | length }}"),
}
_CURRENT_TARGET = Expression("before.targets[page.cursor or 0]", type=ValueType.TEXT)


class AsyncJob(NamedTuple):
    """The settings of a converted job: those that send requests, and those that read the download."""

    request_settings: CommentedConfig
    response_settings: CommentedConfig


def convert_async_retriever(retriever: Component, scope: Scope, convert_request: RequestConverter) -> AsyncJob:
    """Convert `retriever`. The requests that abort and delete a job are not sent."""
    if retriever.get_mapping("decoder").get("type", "JsonDecoder") != "JsonDecoder":
        retriever.reject("the job's status must be JSON")
    creation = convert_request(retriever.get_child("creation_requester", "HttpRequester"), scope)
    scope = scope.with_variables(creation_response=build_variable("before.job"))
    polling = convert_request(retriever.get_child("polling_requester", "HttpRequester"), scope)
    scope = scope.with_variables(polling_response=build_variable("before.status"))
    whole_body = format_condition(_BODY)
    steps: list[CommentedConfig] = [
        creation.build_settings() | {"values": {"job": whole_body}},
        polling.build_settings() | {"poll": _convert_poll(retriever, scope), "values": {"status": whole_body}},
    ]

    target_extractor = retriever.find_child("download_target_extractor", "DpathExtractor")
    if target_requester := retriever.find_child("download_target_requester", "HttpRequester"):
        steps.append(convert_request(target_requester, scope).build_settings() | {"values": {}})
    if target_extractor:
        if retriever.get_mapping("download_paginator").get("type", "NoPagination") != "NoPagination":
            retriever.reject("a `download_paginator` together with a `download_target_extractor` is not supported")
        steps[-1]["values"]["targets"] = _convert_targets(target_extractor, scope)
        scope = scope.with_variables(download_target=_CURRENT_TARGET)

    pagination = Pagination(retriever.find_child("download_paginator"), retriever.find_child("download_decoder"), scope)
    scope = scope.with_variables(next_page_token=pagination.token_variable)
    download = convert_request(retriever.get_child("download_requester", "HttpRequester"), scope)
    pagination_setting = pagination.build_setting(download, build_variable("last"))
    extractor = retriever.find_child("download_extractor", "DpathExtractor")
    response_settings = convert_extraction(extractor, retriever.find_child("download_decoder"), scope)
    response_settings["pagination"] = _TARGET_PAGINATION if target_extractor else pagination_setting
    return AsyncJob({"before": steps, **download.build_settings()}, response_settings)


def _convert_poll(retriever: Component, scope: Scope) -> CommentedConfig:
    extractor = retriever.get_child("status_extractor", "DpathExtractor")
    keys = list_extractor_keys(extractor, scope)
    if WILDCARD_KEY in keys:
        extractor.reject("a wildcard in the path of the job's status is not supported")
    status = get_nested_field(_BODY, keys)
    statuses = retriever.get_child("status_mapping", "AsyncJobStatusMap")
    completed_statuses = statuses.get_list("completed")
    # Airbyte also fails at a status that the mapping lacks.
    healthy_statuses = [*statuses.get_list("running"), *completed_statuses]
    poll: CommentedConfig = {
        "until": format_condition(build_operation(status, "in", build_constant(completed_statuses))),
        "fail_when": format_condition(build_operation(status, "not in", build_constant(healthy_statuses))),
    }
    if timeout_minutes := scope.evaluate_number(retriever, "polling_job_timeout"):
        poll["timeout"] = format_duration(timeout_minutes * _SECONDS_PER_MINUTE)
    return poll


def _convert_targets(extractor: Component, scope: Scope) -> str:
    """Return a selector that gives a list, whether the response has one target or several."""
    keys = list_extractor_keys(extractor, scope)
    if WILDCARD_KEY in keys:
        return format_json_path(extractor, keys)
    source = get_nested_field(_BODY, keys).source
    return RawTemplate(f"{{{{ {source} if {source} is sequence and {source} is not string else [{source}] }}}}")
