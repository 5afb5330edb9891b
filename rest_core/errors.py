"""Exceptions that the commands report as a message, without a traceback."""

from collections.abc import Iterable
lazy from difflib import get_close_matches


class RestError(Exception):
    """Base class of expected failures of a run, a stream or a record."""

    exit_code = 1


class ConfigError(RestError):
    """The config is invalid."""

    exit_code = 2


class TemplateError(RestError):
    """A template cannot be compiled, or cannot be rendered with the given context."""


class EmptyTemplateValueError(TemplateError):
    """A template value is null or empty where a value is required.

    Attributes:
        location: The part of the request that requires the value, such as `path`.
    """

    def __init__(self, message: str, location: str) -> None:
        super().__init__(message)
        self.location = location


class UnknownFieldError(ConfigError):
    """A template in the target refers to a field that neither the record nor its SCHEMA has."""

    exit_code = 1  # The same config may be valid for other input.


class BookmarkResetError(RestError):
    """An `on_reply` rule with `do: reset` has invalidated the bookmark.

    The tap catches it and restarts the sync. The message is shown only if there was no bookmark to discard.
    """

    def __init__(self, response: object) -> None:
        super().__init__(f"{response}. An `on_reply` rule with `do: reset` matched, but there is no bookmark to reset")


class FormatError(RestError):
    """A body cannot be decoded from its format, or a value cannot be encoded in it."""


class LimitError(RestError):
    """The input exceeds one of the `limits` settings."""


class RequestCancelledError(RestError):
    """A request was cancelled because its response is no longer needed.

    Attributes:
        may_have_been_sent: Whether an attempt may have reached the server.
    """

    def __init__(self, may_have_been_sent: bool = False) -> None:
        super().__init__("the request was cancelled")
        self.may_have_been_sent = may_have_been_sent


class StopSampling(Exception):
    """Ends a preview run once it has collected enough records. It does not indicate a failure."""


def format_suggestion(word: object, candidates: Iterable[object]) -> str:
    """Return a "; did you mean …?" suffix with the candidate closest to `word`, or "" if none is close."""
    candidates_by_lowercase = {str(candidate).lower(): candidate for candidate in candidates}
    matches = get_close_matches(str(word).lower(), candidates_by_lowercase, n=1)
    if not matches:
        return ""
    return f"; did you mean `{candidates_by_lowercase[matches[0]]}`?"
