"""Runs steps: the requests and SQL queries that provide values for another request, as in a login or an export job."""

import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Literal, NamedTuple

from rest_core.config.connection import ConnectionConfig
from rest_core.config.request import PollConfig, StepConfig
from rest_core.errors import BookmarkResetError
from rest_core.helpers.loggers import get_masking_logger
from rest_core.http.client import HttpClient
from rest_core.http.cookies import CachingCookieJar, CookieScope
from rest_core.http.error_indicators import (
    ErrorFields,
    exclude_record_fields,
    find_read_error_fields,
    get_top_level_value,
)
from rest_core.http.errors import RequestError, build_body_error, build_request_error, raise_if_html
from rest_core.http.request import Endpoint, Request
from rest_core.response import Response, RuleAction
from rest_core.selectors import compile_selector
from rest_core.selectors.jsonpath import JsonPathSelector, SimplePathSelector
from rest_core.templates.context import COOKIE_JARS_CONTEXT_KEY, TemplateContext
from rest_core.templates.template import Template, compile_template, uses_variable
lazy from rest_core.http.lookups import count_matches, selects_first_item, unwrap_single_match, validate_match_count
lazy from rest_core.sql import execute_query

logger = get_masking_logger(__name__)


class PollFailedError(RequestError):
    """The `poll.fail_when` condition of a step is true."""


class StepResults(NamedTuple):
    """The values that steps have extracted, and the final response of each step that sent a request."""

    values: dict[str, Any]
    responses: list[Response]


class StepRunner:
    """Runs a list of steps in order. It is falsy if the list is empty.

    Args:
        config: The connection settings.
        steps: The `before` or `then` setting of a stream, or the `steps` of a login.
        name: The endpoint name of every step.
        output_name: The template variable in which each step finds the values of earlier steps.
        idempotent: The default for each step's `idempotent` setting. If both are None, the method decides.
        evaluate_condition: Evaluates the `when` setting of a step.
        has_item_results: Whether the caller reads the result of each item of a batch from the last response, so that
            a job with failed items is not an error.
        warn_if_ambiguous: Whether to log a warning when a step without `matches` uses the first of several results.
    """

    def __init__(
        self,
        config: ConnectionConfig,
        steps: Sequence[StepConfig],
        name: str,
        output_name: Literal["before", "then", "auth"] = "before",
        *,
        idempotent: bool | None = None,
        evaluate_condition: Callable[[Template, TemplateContext], bool] = Template.evaluate_condition,
        has_item_results: bool = False,
        warn_if_ambiguous: bool = False,
    ) -> None:
        self._warn_if_ambiguous = warn_if_ambiguous
        self._has_item_results = has_item_results
        self._output_name = output_name
        self._evaluate_condition = evaluate_condition
        step_templates = [[step.path, step.params, step.headers, step.body, step.sql] for step in steps]
        self._varies_by_record = uses_variable(step_templates, "record", "parent", "parents")
        # If one step has per-account credentials, all steps use that account's cookies: a login may start with a
        # form request that is the same for every account.
        isolate_cookies = any(CookieScope(config, step).is_isolated for step in steps)
        self._steps: list[tuple[StepConfig, Endpoint]] = []
        for step in steps:
            endpoint = Endpoint(
                config,
                step,
                name,
                idempotent=idempotent,
                is_auth_request=output_name == "auth",
                isolate_cookies=isolate_cookies,
            )
            self._steps.append((step, endpoint))

    def __bool__(self) -> bool:
        return bool(self._steps)

    def iter_request_steps(self) -> Iterator[tuple[StepConfig, Endpoint]]:
        """Yield each step that sends a request, with its endpoint."""
        return ((step, endpoint) for step, endpoint in self._steps if step.path is not None)

    def create_session_context(self, template_context: TemplateContext) -> TemplateContext:
        """Return the variables that give one record's steps, and the requests after them, their own cookies.

        Any step that depends on the record can be a login to that record's account. If none does, the result is empty.
        """
        if not self._varies_by_record:
            return {}
        enclosing_jars = template_context.get(COOKIE_JARS_CONTEXT_KEY, ())
        return {COOKIE_JARS_CONTEXT_KEY: (CachingCookieJar(), *enclosing_jars)}

    def run(self, client: HttpClient, template_context: TemplateContext) -> dict[str, Any]:
        """Run the steps on the calling thread, and return the values that they extract. See `run_with_sender`."""
        return self.run_with_sender(client, template_context, client.send).values

    def run_with_sender(
        self, client: HttpClient, template_context: TemplateContext, send: Callable[[Request], Response]
    ) -> StepResults:
        """Run the steps on the calling thread, and send each of their requests with `send`.

        Raises:
            RequestError: If a request fails, its body reports an error, or polling fails or times out.
            RestError: If a lookup finds a number of results that its `matches` does not allow.
            BookmarkResetError: If a response matches an `on_reply` rule with `do: reset`.
        """
        values = _StepValues()
        responses = []
        request_context = template_context.copy()
        request_context[self._output_name] = values
        for step, endpoint in self._steps:
            step_context: TemplateContext = {
                **client.request_builder.base_context,
                "now": datetime.now(UTC),
                "stream": endpoint.name,
                **request_context,
            }
            if "auth" not in step_context and _uses_auth_outside_request(step):
                step_context["auth"] = client.authenticator.get_credentials()

            if step.when is not None and not self._evaluate_condition(compile_template(step.when), step_context):
                values.add_skipped_step(step)
                continue
            response = None
            if step.path is not None:
                response = self._send_until_ready(client, send, step, Request(endpoint, request_context), step_context)
                responses.append(response)
                self._check_match_count(step, response, step_context)
            values.add_selected_values(step, response, step_context)
            values.add_sql_columns(step, response, step_context)
        return StepResults(values, responses)

    def _send_until_ready(
        self,
        client: HttpClient,
        send: Callable[[Request], Response],
        step: StepConfig,
        request: Request,
        template_context: TemplateContext,
    ) -> Response:
        """Send `request` once, or repeatedly until `poll.until` is true if the step has `poll`."""
        start_time = time.monotonic()
        while True:
            response = send(request)
            if response.rule_action == RuleAction.RESET:
                raise BookmarkResetError(build_request_error(response))
            if step.poll is None or response.rule_action == RuleAction.END:
                self._validate_body(step, response, is_ready=True)
                return response

            is_ready = _evaluate_poll_conditions(
                step.poll, response, self._build_poll_context(step, response, template_context)
            )
            self._validate_body(step, response, is_ready=is_ready)
            if is_ready:
                return response

            remaining_seconds = start_time + step.poll.timeout - time.monotonic()
            if remaining_seconds <= 0:
                hint = f"Polling timed out: `poll.until` is still false after {step.poll.timeout:g} s (`poll.timeout`)"
                raise build_request_error(response, hint)
            client.sleep(min(step.poll.every, remaining_seconds))

    def _check_match_count(self, step: StepConfig, response: Response, template_context: TemplateContext) -> None:
        if step.sql:
            return  # Its rows are counted instead.
        if step.matches:
            validate_match_count(step, count_matches(step, response, template_context))
        elif (
            self._warn_if_ambiguous and selects_first_item(step) and count_matches(step, response, template_context) > 1
        ):
            self._warn_if_ambiguous = False
            logger.warning(
                "The lookup `%s` found more than one match, and its `[0]` uses the first. "
                "Set `matches: at_most_one` to reject such records, or `matches: first` to accept them",
                step.path,
            )

    def _validate_body(self, step: StepConfig, response: Response, *, is_ready: bool) -> None:
        """Raise `RequestError` if `response` reports an error, other than the failed items that the caller reads."""
        is_last_response = is_ready and step is self._steps[-1][0]
        if self._has_item_results and is_last_response:
            return
        error_fields = _find_step_error_fields(step, response)
        if self._has_item_results and step.poll:
            # The status of a job may list, count or flag its failed items.
            error_fields = {
                name: value
                for name, value in error_fields.items()
                if name.lower() != "errors" or not isinstance(value, (list, int))
            }
        if error_fields:
            raise build_body_error(response, error_fields)

    def _build_poll_context(
        self, step: StepConfig, response: Response, template_context: TemplateContext
    ) -> TemplateContext:
        """Return the variables for the poll conditions, with the values that `step` selects from `response`.

        The values are added to a copy, so that they do not change the next poll request.
        """
        poll_values = _StepValues(template_context[self._output_name])
        poll_values.has_unknown_columns = True
        poll_values.add_selected_values(step, response, template_context)
        poll_context = template_context.copy()
        poll_context[self._output_name] = poll_values
        return response.build_template_context(poll_context)


class _StepValues(dict[str, Any]):
    """The values that steps have extracted. Each one is visible to templates as soon as it is added.

    Attributes:
        has_unknown_columns: Whether an SQL query was skipped or returned no row. Its column names are then unknown,
            so every missing key is None and not an error.
    """

    has_unknown_columns = False

    def __missing__(self, name: str) -> None:
        if not self.has_unknown_columns:
            raise KeyError(name)

    def add_selected_values(
        self, step: StepConfig, response: Response | None, template_context: TemplateContext
    ) -> None:
        """Add the `values` of `step`. They are None if there is no response, or it matched a rule with `do: end`."""
        for name, selector_source in step.values.items():
            if response is None or response.rule_action == RuleAction.END:
                self[name] = None
                continue
            selector = compile_selector(selector_source)
            value = selector.select_value(response, template_context)
            if step.matches:
                value = unwrap_single_match(selector, value, use_first=step.matches == "first")
            self[name] = value

    def add_sql_columns(self, step: StepConfig, response: Response | None, template_context: TemplateContext) -> None:
        """Run the `sql` of `step`, if it has one, and add the columns of the first row."""
        if not step.sql:
            return
        if response:
            used_variables = compile_template(step.sql).root_variables
            template_context = response.build_template_context(template_context, used_variables)
        rows = list(islice(execute_query(step.sql, step.sql_url, template_context), 2))
        if step.matches:
            validate_match_count(step, len(rows))
        if rows:
            self.update(rows[0])
        else:
            self.has_unknown_columns = True

    def add_skipped_step(self, step: StepConfig) -> None:
        """Add None for each of the `values` of `step` that no earlier step has set."""
        for name in step.values:
            self.setdefault(name, None)
        if step.sql is not None:
            self.has_unknown_columns = True


def _uses_auth_outside_request(step: StepConfig) -> bool:
    """Return whether a condition, a selector or the SQL uses `auth`. The client provides it to the request itself."""
    template_sources = [step.when, step.sql, *step.values.values()]
    if step.poll:
        template_sources += [step.poll.until, step.poll.fail_when]
    return uses_variable(template_sources, "auth")


def _evaluate_poll_conditions(poll: PollConfig, response: Response, poll_context: TemplateContext) -> bool:
    """Return the value of `poll.until`, or raise `PollFailedError` if `poll.fail_when` is true."""
    if poll.fail_when and compile_template(poll.fail_when).evaluate_condition(poll_context):
        error = build_request_error(response, "Polling failed: `poll.fail_when` is true")
        raise PollFailedError(str(error), response)
    return compile_template(poll.until).evaluate_condition(poll_context)


def _find_step_error_fields(step: StepConfig, response: Response) -> ErrorFields:
    """Return the error indicators of a response that matches no rule. Raise `RequestError` for unexpected HTML."""
    if response.rule_action:
        return {}
    selectors = map(compile_selector, step.values.values())
    if step.poll or any(isinstance(selector, (SimplePathSelector, JsonPathSelector)) for selector in selectors):
        raise_if_html(response)
    if response.document.format not in ("json", "xml"):
        return {}

    data = get_top_level_value(response)
    error_fields = find_read_error_fields(data)
    if response.method == "GET" and not step.poll:
        # A lookup may return a record that has its own `error` field. In a job's status, that field is an error.
        error_fields = exclude_record_fields(error_fields, data, primary_keys=())
    return error_fields
