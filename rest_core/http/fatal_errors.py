"""Recognizes quota and credential errors by the code or message in an error body. Does no I/O.

Such an error is not caused by one record or partition. It affects every later request too, so `on_error` must not skip
it, just as it does not skip a 401 or a lasting 429.
"""

import re
from collections.abc import Iterator
from enum import StrEnum
from functools import cache
from http import HTTPStatus
from typing import Any, NamedTuple

from rest_core.helpers.field_names import normalize_field_name
from rest_core.http.error_indicators import has_identifier
from rest_core.response import Response
lazy from rest_core.http.error_body import MAX_PARSED_BODY_BYTES, find_error_location, get_error_text

_MAX_DEPTH = 6
_MAX_SEARCHED_ITEM_COUNT = 5
_MAX_TEXT_LENGTH = 400

# The normalized names of the fields that describe an error, or contain such fields. Other fields may echo the request.
_DESCRIPTION_NAME_PATTERN = (
    r"(?:odata|err|errors?|fault|exception|status|http)?"
    r"(?:code|status|statuscode|type|name|reason|messages?|msg|description|details?|title|string|text|info)?"
    r"|extensions|value|envelope|body|meta|result|.*response"
)
# In an object that has an ID, these are the record's own fields.
_RESOURCE_FIELD_NAMES = ("name", "title", "text", "description", "type", "value")
_STATUS_NAME_PATTERN = r"(?:error|http)?(?:status|code|statuscode)"
# These statuses are about the record, which may itself contain a token or an API key.
_RECORD_ERROR_STATUSES = frozenset(
    {HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.GONE, HTTPStatus.UNPROCESSABLE_CONTENT}
)

# The patterns below apply to lowercase words that are separated by single spaces.
_QUOTA = (
    r"(?:quotas?|throughput"
    r"|(?:rate|requests?|api|calls?|query|usage|daily|hourly|monthly|concurrency|plan) ?limits?)"
)
_QUOTA_PATTERN = (
    rf"\b{_QUOTA}(?: \w+){{0,3}} (?:exceeded|reached|exhausted|used up)\b"
    rf"|\b(?:exceeded|reached|exhausted|over|insufficient|out of)(?: [a-z]+){{0,3}} {_QUOTA}\b"
    rf"|^{_QUOTA}(?: error)?$"
    r"|\b(?:rate ?limited|rate exceeded|too many requests|throttled|throttling|(?:resource|budget) exhausted)\b"
    r"|\b(?:insufficient|out of) credits\b|^payment required$"
)
_RECIPIENT_QUOTA_PATTERN = r"\b(?:mailbox|recipient|card)\b"
_CREDENTIAL = (
    r"(?:(?:access|auth|oauth|api|bearer|security) ?token|jwt"
    r"|(?:api|access) ?key|credentials|auth|authentication)"
)
_INVALID = r"(?:invalid|not valid|expired|revoked|disabled|incorrect)"
_CREDENTIAL_PATTERN = (
    rf"\b(?:{_INVALID}|bad)(?: or \w+| oauth)? {_CREDENTIAL}\b(?! (?:type|method|code|name))"
    rf"|\b{_CREDENTIAL}(?: included in the request)?(?: is| are| was| has| have| been)* {_INVALID}\b"
    r"|\b(?:not authed|not authenticated|unauthenticated|invalid grant|invalid session id)\b"
    r"|\b(?:missing api ?key|error validating access token|expired token exception)\b"
    r"|^authentication (?:failed|failure|required|error)\b"
)
# Without a qualifier, a token is a credential only if the text has nothing else, unlike "Invalid page token".
_BARE_TOKEN_PATTERN = (
    rf"^(?:the |your )?(?:token|session)(?: is| was| has| been)* {_INVALID}(?: or {_INVALID})?$"
    rf"|^{_INVALID}(?: or {_INVALID})? (?:token|session)$"
)


class FatalErrorKind(StrEnum):
    """Why every later request would fail too."""

    QUOTA = "quota"
    CREDENTIAL = "credential"


_KIND_BY_STATUS_TEXT = {"401": FatalErrorKind.CREDENTIAL, "429": FatalErrorKind.QUOTA}
_REMEDY_BY_KIND = {
    FatalErrorKind.QUOTA: "Lower `rate_limit`, or wait for the quota with `retries` and a `do: retry` rule",
    FatalErrorKind.CREDENTIAL: "Check `auth`, or add an `on_reply` rule with `do: renew`",
}


class FatalIndicator(NamedTuple):
    """A code or message that reports a quota or credential error."""

    kind: FatalErrorKind
    text: str

    @property
    def hint(self) -> str:
        """The sentences to append to the error message."""
        return (
            f"This is a {self.kind} error, so `on_error` does not apply. {_REMEDY_BY_KIND[self.kind]}. "
            "If it affects only this request, add a rule with `do: fail` whose `when` quotes its code or message"
        )

    def is_quoted_in(self, condition: str) -> bool:
        """Return whether a string or number in the template `condition` selects this error in particular."""
        literals = re.findall(r"""(?<=['"])[^'"]{3,}(?=['"])|\b\d{3}\b""", condition)
        return any(literal.lower() in self.text.lower() for literal in literals)


def find_fatal_indicator(response: Response, error_data: Any = None) -> FatalIndicator | None:
    """Return the code or message that shows that a failed request hit a quota or had invalid credentials.

    Args:
        response: A response that is known to report an error.
        error_data: The part of the body that reports the error. The default is the whole body.
    """
    if error_data is None:
        if response.body.size >= MAX_PARSED_BODY_BYTES:
            return None
        error_data = response.data_or_text
    if isinstance(error_data, str):
        error_data = get_error_text(response)  # Of an HTML page, only the title is relevant.

    for text in _iter_descriptions(error_data, "", _MAX_DEPTH):
        kind = _classify_text(text, response.status_code, is_item=False)
        if kind:
            return FatalIndicator(kind, text)
    # A payment API also uses this status for one declined payment, and then describes it.
    if response.status_code == HTTPStatus.PAYMENT_REQUIRED and not response.body.size:
        return FatalIndicator(FatalErrorKind.QUOTA, str(response.status_code))
    return None


def find_item_fatal_indicator(item: Any) -> FatalIndicator | None:
    """Return the same as `find_fatal_indicator`, for the result of one failed item in a batch."""
    for text in _iter_descriptions(item, "", _MAX_DEPTH):
        kind = _classify_text(text, HTTPStatus.OK, is_item=True)
        if kind:
            return FatalIndicator(kind, text)
    return None


@cache
def _compile(pattern: str) -> re.Pattern[str]:
    """Compile `pattern` on first use, because most runs have no error."""
    return re.compile(pattern)


def _iter_descriptions(value: Any, name: str, max_depth: int) -> Iterator[str]:
    """Yield the codes and messages in `value`, which is in a field with the normalized `name`."""
    if isinstance(value, (str, int)):
        text = str(value)[:_MAX_TEXT_LENGTH]
        if not text.isdigit() or _compile(_STATUS_NAME_PATTERN).fullmatch(name):
            yield text
    elif max_depth and isinstance(value, list):
        for item in value[:_MAX_SEARCHED_ITEM_COUNT]:
            yield from _iter_descriptions(item, name, max_depth - 1)
    elif max_depth and isinstance(value, dict):
        fields = {normalize_field_name(key): child for key, child in value.items()}
        if find_error_location(fields):
            return  # The error is about one field of the record.
        ignored_names = _RESOURCE_FIELD_NAMES if not name and has_identifier(value) else ()
        for child_name, child in fields.items():
            if child_name not in ignored_names and _compile(_DESCRIPTION_NAME_PATTERN).fullmatch(child_name):
                yield from _iter_descriptions(child, child_name, max_depth - 1)


def _classify_text(text: str, status_code: int, *, is_item: bool) -> FatalErrorKind | None:
    is_record_error = status_code in _RECORD_ERROR_STATUSES
    if text in _KIND_BY_STATUS_TEXT and not is_record_error:
        return _KIND_BY_STATUS_TEXT[text]
    words = _to_words(text)
    if _compile(_QUOTA_PATTERN).search(words) and not _compile(_RECIPIENT_QUOTA_PATTERN).search(words):
        return FatalErrorKind.QUOTA
    # The credentials were valid for the batch as a whole, so an item's message is about a token in its record.
    if is_item or is_record_error:
        return None
    if _compile(_CREDENTIAL_PATTERN).search(words) or _compile(_BARE_TOKEN_PATTERN).search(words):
        return FatalErrorKind.CREDENTIAL
    # With a 403, this word only repeats the status, which may be about the permissions on one resource.
    if words == "unauthorized" and status_code != HTTPStatus.FORBIDDEN:
        return FatalErrorKind.CREDENTIAL
    return None


def _to_words(text: str) -> str:
    """Convert a code in any naming style, or a message, to lowercase words. Quoted values are removed."""
    unquoted_text = re.sub(r"""(?<!\w)(['"`]).*?\1""", " ", text)
    spaced_text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unquoted_text)
    return " ".join(re.findall(r"[a-z\d]+", spaced_text.lower()))
