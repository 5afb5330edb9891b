"""`RequestError`, and the functions that build one from a response."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, Literal, Self

from rest_core.errors import RestError
from rest_core.formats.detection import DocumentFormat
from rest_core.response import Response
lazy from rest_core.http.error_body import get_error_text
lazy from rest_core.http.fatal_errors import FatalIndicator, find_fatal_indicator

# `rejected` if the server is known not to have applied a failed request, and `unknown` if it may have.
type FailureOutcome = Literal["rejected", "unknown"]

_FATAL_STATUSES = frozenset({HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE})


class RequestError(RestError):
    """A request failed.

    Attributes:
        response: The last response, or None if there was none.
        outcome: Whether the server may have applied the request.
        is_fatal: Whether the error stops the run regardless of `on_error`.
    """

    def __init__(
        self,
        message: str,
        response: Response | None = None,
        *,
        outcome: FailureOutcome = "rejected",
        is_fatal: bool = False,
    ) -> None:
        super().__init__(message)
        self.response = response
        self.outcome = outcome
        self.is_fatal = is_fatal

    @property
    def status_code(self) -> int | None:
        """The status code of `response`, or None if there was no response."""
        return self.response.status_code if self.response else None

    def add_hint(self, hint: str) -> Self:
        """Append `hint` to the message as a new sentence, and return this error."""
        self.args = (append_sentence(str(self), hint),)
        return self


def clear_traceback[E: BaseException](error: E) -> E:
    """Remove the tracebacks of `error` and its context chain, and return `error`.

    Call this before storing an exception. Its traceback would form a reference cycle with the frame that stores it,
    which keeps the request's records in memory.
    """
    chained_error: BaseException | None = error
    while chained_error:
        chained_error.__traceback__ = None
        chained_error = chained_error.__context__
    return error


def append_sentence(message: str, sentence: str) -> str:
    """Return `message` followed by `sentence`, adding a period between them if necessary."""
    if message.endswith((".", "?", "!", "…")):
        return f"{message} {sentence}"
    return f"{message}. {sentence}"


def build_request_error(
    response: Response, hint: str = "", *, outcome: FailureOutcome = "rejected", is_fatal: bool = False
) -> RequestError:
    """Return an error whose message has the request, the status code, the API's error text, and then `hint`."""
    error_text = get_error_text(response).rstrip(".")
    message = f"{response}: {error_text}" if error_text else str(response)
    if hint:
        message = append_sentence(message, hint)
    return RequestError(message, response, outcome=outcome, is_fatal=is_fatal)


def build_rule_evaluation_error(response: Response, error: RestError) -> RequestError:
    """Wrap an `error` from evaluating a template on `response`, so that callers know that the request was sent."""
    is_client_error = HTTPStatus.BAD_REQUEST <= response.status_code < HTTPStatus.INTERNAL_SERVER_ERROR
    return RequestError(
        f"{response}, but the response cannot be evaluated: {error}",
        response,
        outcome="rejected" if is_client_error else "unknown",
        is_fatal=response.status_code in _FATAL_STATUSES,
    )


def raise_if_html(response: Response, outcome: FailureOutcome = "rejected") -> None:
    """Raise a `RequestError` with `outcome` if the body is an HTML page, such as a login form."""
    if response.document.format is DocumentFormat.HTML:
        hint = (
            "The response is an HTML page, not data. Check `base_url`, `path` and `auth`, "
            "or add an `on_reply` rule with `do: ok`"
        )
        raise build_request_error(response, hint, outcome=outcome)


def build_body_error(
    response: Response, error_fields: Mapping[str, Any], outcome: FailureOutcome = "rejected"
) -> RequestError:
    """Return the error for a response with a success status whose body has the error indicators `error_fields`."""
    location = ""
    if error_fields:
        location = " in " + " and ".join(f"`{key}`" for key in error_fields)
    hint = f"The body reports an error{location}. If this is not an error, add an `on_reply` rule with `do: ok`"
    error = build_request_error(response, hint, outcome=outcome)
    return mark_if_fatal(error, find_fatal_indicator(response))


def mark_if_fatal(error: RequestError, indicator: FatalIndicator | None) -> RequestError:
    """Make `error` fatal if there is an `indicator` of a quota or credential error, and return `error`."""
    if indicator and not error.is_fatal:
        error.is_fatal = True
        error.add_hint(indicator.hint)
    return error
