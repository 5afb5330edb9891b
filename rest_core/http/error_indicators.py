"""Finds error indicators, such as `"ok": false` or `"errorCode": "E1"`, in the body of a successful response.

A field is classified by its name, in any letter case and naming style, and its value then decides. The whole name must
match, so `error_rate` and `failed_logins` are ordinary fields.
"""

import re
from collections.abc import Collection, Mapping
from enum import Enum, auto
from functools import lru_cache
from http import HTTPStatus
from typing import Any

from rest_core.formats.detection import DocumentFormat
from rest_core.helpers.collections import LIST_TYPES
from rest_core.helpers.field_names import get_root_field, has_record_key, normalize_field_name
from rest_core.helpers.patterns import compile_lazily
from rest_core.response import Response
lazy from rest_core.http.error_body import is_nonempty

type ErrorFields = dict[str, Any]


class IndicatorKind(Enum):
    """What a field reports, according to its name."""

    ERROR = auto()  # `error`, `Errors`, `Fault`
    ERROR_CODE = auto()  # `error_code`, `errno`
    ERROR_TEXT = auto()  # `errorMessage`, `failure_reason`
    ERROR_FLAG = auto()  # `hasErrors`
    SUCCESS_FLAG = auto()  # `ok`, `IsSuccess`
    STATUS = auto()  # `status`, `result`
    CODE = auto()  # `code`
    # The remaining kinds are indicators only in the response to a write. In a read, they describe the data.
    STATE = auto()  # `state`
    FAILURE_COUNT = auto()  # `failed`, `FailedRecordCount`, `unprocessedItems`
    ERROR_LIST = auto()  # `userErrors`, `validation_errors`


_ERROR_NOUN = "(?:err|error|fault|exception|failure)"
_COUNT_AFFIX = "(?:n|num|number|numberof|count|total)?"
_ITEM_NOUN = (
    "(?:(?:record|row|item|doc|document|event|object|message|put|write|operation|id|line"
    "|contact|user|member|subscriber|recipient)s?|entry|entries)?"
)
_FAILURE_WORD = "(?:fail|failed|failures?|faults|errors?|errored|rejected|invalid|unprocessed|unsuccessful)"
# Names with these prefixes describe earlier events or settings, and not this request.
_UNRELATED_PREFIX = "(?:last|latest|recent|previous|past|known|expected|ignore|allow|retry|max|on)"

# Patterns of normalized names. The first one that matches applies.
_KIND_BY_NAME_PATTERN = {
    "errs?|errors?|odataerror|errorresponse|fault|exception": IndicatorKind.ERROR,
    f"{_ERROR_NOUN}(?:codes?|no|num|number|id)": IndicatorKind.ERROR_CODE,
    f"{_ERROR_NOUN}s?(?:messages?|msgs?|desc|description|text|string|details?|reason|name|type|list|info)": (
        IndicatorKind.ERROR_TEXT
    ),
    "(?:has|is)(?:errors?|failures?|failed)": IndicatorKind.ERROR_FLAG,
    "(?:is|was)?(?:ok|success|successful|succeeded)": IndicatorKind.SUCCESS_FLAG,
    "(?:http|response|result)?status(?:code)?|(?:http|response|result)code|result|outcome|ack|stat": (
        IndicatorKind.STATUS
    ),
    "code": IndicatorKind.CODE,
    "state": IndicatorKind.STATE,
    f"{_COUNT_AFFIX}{_ITEM_NOUN}{_FAILURE_WORD}{_ITEM_NOUN}{_COUNT_AFFIX}": IndicatorKind.FAILURE_COUNT,
    f"(?!{_UNRELATED_PREFIX}).+errors|(?:user|validation|api|partialfailure)error": IndicatorKind.ERROR_LIST,
}
_MAX_NAME_LENGTH = 64

# Patterns of values.
_NO_ERROR_PATTERN = compile_lazily(
    r"0*|ok|none|null|false|n/a|-|no[ _]?errors?\.?|success(?:ful)?[.!]?|succeeded", re.IGNORECASE
)
_SUCCESS_CODE_PATTERN = compile_lazily(r"0+|2\d\d|ok|success", re.IGNORECASE)
_FAILED_STATUS_PATTERN = compile_lazily(
    r"err|error|errored|fault|(?:partial[ _]?)?fail(?!over|back|safe).*", re.IGNORECASE
)
_REJECTED_STATUS_PATTERN = compile_lazily(
    r"rejected|invalid|denied|refused|ko|nok|bad[ _]?request|unauthorized", re.IGNORECASE
)
_HTTP_ERROR_STATUS_PATTERN = compile_lazily(r"(?:HTTP/\S+ )?[4-9]\d\d(?: [a-z].*)?", re.IGNORECASE)
_POSITIVE_COUNT_PATTERN = compile_lazily(r"0*[1-9]\d*|true", re.IGNORECASE)

_HTTP_STATUSES = frozenset(HTTPStatus)
_BARE_RESULT_KEYS = frozenset({"code", "index"})
_MESSAGE_NAMES = frozenset({"message", "msg", "detail", "statusmessage"})
# The indicators in their most common spelling. Only a record key shows that one of these is a record's own field.
_CONVENTIONAL_KEYS = frozenset({"error", "errors", "ok", "success", "status"})
_IDENTIFIER_PATTERN = compile_lazily(r"(?:^|[-_@. ])(?i:id|uuid|guid|sid)$|[a-z\d](?:Id|ID)$")
_REQUEST_IDENTIFIER_PATTERN = compile_lazily(r"req|trac|correlation|error|log[-_]?id|debug|span|session", re.IGNORECASE)
# The normalized names of the objects in which the response to a read describes itself.
_METADATA_NAME_PATTERN = compile_lazily(r"meta|head|.*response|(?:response)?(?:header|status|metadata)")
_MAX_METADATA_DEPTH = 2


@lru_cache(maxsize=4096)
def get_indicator_kind(name: str) -> IndicatorKind | None:
    """Return what a field with this name reports, or None if it is an ordinary field."""
    if len(name) > _MAX_NAME_LENGTH:
        return None
    name_match = _compile_name_pattern().fullmatch(normalize_field_name(name))
    if name_match is None:
        return None
    return IndicatorKind[str(name_match.lastgroup)]


def find_error_fields(data: Any, *, is_write: bool = False) -> ErrorFields:
    """Return the top-level fields of `data` that are error indicators, with their values.

    Args:
        data: A parsed body, or a part of it.
        is_write: Whether `data` is from the response to a write, in which a failure count, a list such as
            `userErrors` and a numeric status without a message are indicators too.
    """
    if not isinstance(data, dict):
        return {}
    error_fields = {}
    for name in filter(get_indicator_kind, data):
        if _is_error_value(name, data, is_write=is_write):
            error_fields[name] = data[name]
    return error_fields


def is_resource_state(name: str, value: Any) -> bool:
    """Return whether an error indicator is one that a stored resource commonly has, such as `failure_count`."""
    kind = get_indicator_kind(name)
    if kind is IndicatorKind.STATUS:
        return _matches(_REJECTED_STATUS_PATTERN, value)
    return kind in (IndicatorKind.STATE, IndicatorKind.FAILURE_COUNT)


def has_identifier(fields: Mapping[str, Any]) -> bool:
    """Return whether an object has a field such as `Id` or `order_id`. The ID of a request or an error is not one."""
    return any(fields[name] is not None for name in filter(_is_identifier_name, fields))


def get_top_level_value(response: Response) -> Any:
    """Return the parsed body. For XML, return the content of the root element or of the SOAP body.

    A root element such as `<Error>` is kept, because its name is the error indicator.
    """
    data = response.data
    if response.document.format is not DocumentFormat.XML or not isinstance(data, dict):
        return data
    root_name, root = next(iter(data.items()))
    if get_indicator_kind(root_name) is IndicatorKind.ERROR or isinstance(root, str):
        return data
    if root_name == "Envelope" and isinstance(root, dict):
        return root.get("Body", root)
    return root


def find_read_error_fields(data: Any, record_names: Collection[str] = ()) -> ErrorFields:
    """Return the error indicators of the response to a read: at its top level, and in objects such as `meta`.

    Args:
        data: The top-level value of the body.
        record_names: The normalized names of the fields that are known to hold records, whose content is data.
    """
    return _find_envelope_error_fields(data, record_names, _MAX_METADATA_DEPTH)


def exclude_record_fields(error_fields: ErrorFields, data: Any, primary_keys: Collection[str]) -> ErrorFields:
    """Drop the `error_fields` that are the own fields of `data`, if it is a single record.

    An object or a list in `error` or `errors` is never dropped, because an error response may have an `id` too.
    """
    if not error_fields:
        return {}
    conventional_fields = {name: value for name, value in error_fields.items() if name in _CONVENTIONAL_KEYS}
    if has_record_key(data, [get_root_field(key) for key in primary_keys]):
        return {name: value for name, value in conventional_fields.items() if isinstance(value, (dict, list))}
    if has_identifier(data):
        return conventional_fields
    return error_fields


@lru_cache(maxsize=1)
def _compile_name_pattern() -> re.Pattern[str]:
    """Return one pattern for all names, with a named group for each kind."""
    return re.compile("|".join(f"(?P<{kind.name}>{pattern})" for pattern, kind in _KIND_BY_NAME_PATTERN.items()))


@lru_cache(maxsize=4096)
def _is_identifier_name(name: str) -> bool:
    return bool(_IDENTIFIER_PATTERN.search(name)) and not _REQUEST_IDENTIFIER_PATTERN.search(name)


def _find_envelope_error_fields(data: Any, record_names: Collection[str], max_depth: int) -> ErrorFields:
    if not isinstance(data, dict):
        return {}
    error_fields = {}
    for name, value in find_error_fields(data).items():
        holds_records = isinstance(value, (dict, *LIST_TYPES)) and normalize_field_name(name) in record_names
        if name in _CONVENTIONAL_KEYS or not holds_records:
            error_fields[name] = value
    if not max_depth:
        return error_fields

    for name, child in data.items():
        if not isinstance(child, dict):
            continue
        normalized_name = normalize_field_name(name)
        is_metadata = _METADATA_NAME_PATTERN.fullmatch(normalized_name) and normalized_name not in record_names
        if is_metadata and not has_identifier(child):
            child_fields = _find_envelope_error_fields(child, record_names, max_depth - 1)
            error_fields |= {f"{name}.{child_name}": value for child_name, value in child_fields.items()}
    return error_fields


def _is_error_value(name: str, fields: dict[str, Any], *, is_write: bool) -> bool:
    """Return whether the field `name`, whose name has an `IndicatorKind`, reports an error."""
    value = fields[name]
    match get_indicator_kind(name):
        case IndicatorKind.ERROR:
            return _has_error_content(value)
        case IndicatorKind.ERROR_CODE:
            return _has_error_content(value) and not _matches(_SUCCESS_CODE_PATTERN, value)
        case IndicatorKind.ERROR_TEXT:
            return _has_error_content(value) and not _has_success_code(fields)
        case IndicatorKind.ERROR_FLAG:
            return _matches(_POSITIVE_COUNT_PATTERN, value)
        case IndicatorKind.SUCCESS_FLAG:
            return _is_false_flag(value, fields, is_write=is_write)
        case IndicatorKind.STATUS:
            return _is_failed_status(name, fields, is_write=is_write)
        case IndicatorKind.CODE:
            return _is_error_code(value, fields, is_write=is_write)
        case IndicatorKind.STATE:
            return is_write and _matches(_FAILED_STATUS_PATTERN, value)
        case IndicatorKind.FAILURE_COUNT:
            return is_write and (_matches(_POSITIVE_COUNT_PATTERN, value) or _is_nonempty_container(value))
        case _:
            return is_write and _is_nonempty_container(value)


def _is_error_code(value: Any, fields: dict[str, Any], *, is_write: bool) -> bool:
    """Return whether a field named `code` is an HTTP error status, and not the code of a resource."""
    if not _matches(_HTTP_ERROR_STATUS_PATTERN, value):
        return False
    is_bare_result = is_write and _BARE_RESULT_KEYS.issuperset(map(str.lower, fields)) and value in _HTTP_STATUSES
    return is_bare_result or _has_message(fields)


def _is_false_flag(value: Any, fields: dict[str, Any], *, is_write: bool) -> bool:
    if value is False or (isinstance(value, str) and value.lower() == "false"):
        return True
    # Without a message, `"success": 0` may be a count.
    return is_write and value in (0, "0") and _has_message(fields)


def _is_failed_status(name: str, fields: dict[str, Any], *, is_write: bool) -> bool:
    value = fields[name]
    if is_write and isinstance(value, dict) and _is_status_name(name):
        value = value.get("code")
    if _matches(_HTTP_ERROR_STATUS_PATTERN, value):
        return (is_write and _is_status_name(name)) or _has_message(fields)
    if value is False:
        return is_write and _has_message(fields)
    if not isinstance(value, str):
        return False
    return _matches(_FAILED_STATUS_PATTERN, value) or (is_write and _matches(_REJECTED_STATUS_PATTERN, value))


def _is_status_name(name: str) -> bool:
    """Return whether a number in the field `name` is a status. In `result`, it is usually the new resource's ID."""
    return normalize_field_name(name).endswith(("status", "code"))


def _has_error_content(value: Any) -> bool:
    """Return whether `value` is neither empty nor a placeholder for success, such as "OK" or `{"code": "ok"}`."""
    if isinstance(value, str):
        return not _NO_ERROR_PATTERN.fullmatch(value.strip())
    if isinstance(value, dict) and _is_success_object(value):
        return False
    return is_nonempty(value)


def _is_success_object(fields: dict[str, Any]) -> bool:
    """Return whether an `error` object reports a success. Code 0 alone does not, since it can mean "unspecified"."""
    code = fields.get("code")
    if str(code).lower() in ("ok", "success"):
        return True
    return _matches(_SUCCESS_CODE_PATTERN, code) and _matches(_SUCCESS_CODE_PATTERN, fields.get("message"))


def _has_success_code(fields: dict[str, Any]) -> bool:
    """Return whether an error code such as 0 shows that its sibling error message describes a success."""
    return any(
        get_indicator_kind(name) is IndicatorKind.ERROR_CODE and _matches(_SUCCESS_CODE_PATTERN, value)
        for name, value in fields.items()
    )


def _has_message(fields: dict[str, Any]) -> bool:
    return any(value and normalize_field_name(name) in _MESSAGE_NAMES for name, value in fields.items())


def _is_nonempty_container(value: Any) -> bool:
    return isinstance(value, (dict, *LIST_TYPES)) and is_nonempty(value)


def _matches(pattern: re.Pattern[str], value: Any) -> bool:
    """Return whether `value` is a string, an integer or a boolean whose text matches `pattern`."""
    return isinstance(value, (str, int)) and pattern.fullmatch(str(value)) is not None
