"""The `then` steps of a route, which follow an accepted write, and the result that they give its records.

Only `poll.fail_when` and per-item results show that the write was not applied. After any other failure of a step, the
outcome is unknown and the write is not sent again.
"""

from collections.abc import Callable, Sequence
from http import HTTPStatus

from rest_core.errors import ConfigError, RequestCancelledError, RestError
from rest_core.http.errors import RequestError, clear_traceback
from rest_core.http.retry_policy import is_already_deleted
from rest_core.http.steps import PollFailedError
from rest_core.response import Response
from rest_core.templates.context import TemplateContext
from target_rest.accepted_writes import mark_unknown
from target_rest.records import WriteFailure, WriteStatus, WriteSuccess
from target_rest.response_validation import validate_write_response
from target_rest.result_handler import (
    NextActions,
    build_success,
    find_rule_actions,
    handle_batch_response,
    handle_failed_job,
    handle_response,
)
from target_rest.routes import Route
from target_rest.write_request import WriteRequest

# Runs the `then` steps of a route, and returns the final response of each step that sent a request.
type StepFunction = Callable[[Route, TemplateContext], Sequence[Response]]


def handle_response_with_steps(write: WriteRequest, response: Response, run_steps: StepFunction) -> NextActions:
    """Run the `then` steps if `response` accepts `write`, and return the actions for its records.

    Raises:
        RequestError: If `response` shows that the write failed, or a step has a fatal error.
    """
    if actions := find_rule_actions(write, response):
        return actions
    if not response.rule_action and is_already_deleted(response):
        return handle_response(write, response)
    if not write.route.has_result_selector:
        handle_response(write, response)  # This raises if the body reports an error.

    try:
        step_responses = run_steps(write.route, build_step_context(write, response))
        actions = _handle_step_responses(write, response, step_responses)
    except PollFailedError as error:
        return handle_failed_job(write, clear_traceback(error))
    except RequestCancelledError:
        raise RequestCancelledError(may_have_been_sent=True) from None
    except ConfigError:
        raise
    except RestError as error:
        return _handle_step_error(write, error)
    if actions.fatal_error:
        mark_unknown(actions.fatal_error)
    return actions


def build_step_context(write: WriteRequest, response: Response) -> TemplateContext:
    """Return the template variables for the `then` steps that follow `response`."""
    return {
        **write.stream.build_record_context(write.records[0]),
        "items": write.items,
        "response": {"status": response.status_code, "headers": response.headers, "body": response.data_or_text},
    }


def _handle_step_responses(write: WriteRequest, response: Response, step_responses: Sequence[Response]) -> NextActions:
    if not step_responses:
        return handle_response(write, response)
    route = write.route
    if route.batch_config and route.has_result_selector:
        actions = handle_batch_response(write, step_responses[-1], route.batch_config)
        is_confirmed = True
    else:
        for step_response in step_responses:
            validate_write_response(write, step_response)
        actions = NextActions([build_success(write, response, write.records)])
        is_confirmed = any(step.poll for step in route.config.then)

    # The responses file and the summary describe the write, and not its last step.
    for index, result in enumerate(actions.results):
        if isinstance(result, WriteSuccess) and result.response:
            success = build_success(write, response, result.records, result.item_results)
            if is_confirmed and response.status_code == HTTPStatus.ACCEPTED:
                success = success._replace(status=WriteStatus.SENT)
            actions.results[index] = success
    return actions


def _handle_step_error(write: WriteRequest, error: RestError) -> NextActions:
    step_error = clear_traceback(error) if isinstance(error, RequestError) else RequestError(str(error))
    step_error.args = (f"A `then` step failed: {step_error}",)
    mark_unknown(step_error)
    if step_error.is_fatal:
        raise step_error
    return NextActions([WriteFailure(write.records, step_error)])
