"""Finds the error message in a response body."""

import re
from contextlib import suppress
from typing import Any

from rest_core.errors import RestError
from rest_core.helpers.masking import mask_text
from rest_core.helpers.patterns import compile_lazily
from rest_core.helpers.text import to_text
from rest_core.response import Response

MAX_EXCERPT_LENGTH = 400
_MAX_SEARCHED_LENGTH = 16 * 1024
MAX_PARSED_BODY_BYTES = 1024 * 1024
_MAX_LISTED_ERROR_COUNT = 5

_ERROR_KEYS = ("error", "errors")
# Lowercase keys of the objects that contain a message, of the message itself, and of the name of the invalid field.
_CONTAINER_KEYS = (*_ERROR_KEYS, "odata.error", "errormessages", "envelope", "body", "fault", "value")
_MESSAGE_KEYS = ("error_description", "message", "msg", "detail", "errormessage", "error_message", "faultstring")
_LOCATION_KEYS = ("loc", "field", "param", "target", "pointer")

_HTML_TITLE_PATTERN = compile_lazily(r"<title[^<>]*>([^<>]+)</title>", re.IGNORECASE)
_WHITESPACE_OR_CONTROL_PATTERN = compile_lazily(r"[\s\0-\x1f\x7f-\x9f]+")


def get_error_text(response: Response) -> str:
    """Return the API's error message, an HTML page's title, or the start of the body, as one masked line."""
    data = response.data_or_text if response.body.size < MAX_PARSED_BODY_BYTES else None
    if isinstance(data, str):
        text = data
    else:
        message = find_error_message(data)
        if message:
            return truncate_redacted(message)
        text = _decode_body(response)

    title_match = _HTML_TITLE_PATTERN.search(text[:_MAX_SEARCHED_LENGTH])
    return truncate_redacted(title_match[1] if title_match else text)


def truncate_redacted(text: str, max_length: int = MAX_EXCERPT_LENGTH) -> str:
    """Return `text` as one printable line of at most `max_length` characters plus an ellipsis.

    Secrets are masked before the text is truncated, because a partial secret would not be recognized.
    """
    masked_text = mask_text(text[: _MAX_SEARCHED_LENGTH + max_length])
    line = _WHITESPACE_OR_CONTROL_PATTERN.sub(" ", masked_text).strip()
    if len(line) <= max_length:
        return line
    return line[:max_length] + "…"


def find_error_message(data: Any) -> str:
    """Return the error messages under conventional keys in a parsed body, or "" if there are none."""
    if isinstance(data, str):
        return data
    if isinstance(data, list):
        item_messages = map(find_error_message, data[:_MAX_LISTED_ERROR_COUNT])
        return "; ".join(message for message in item_messages if message)
    if not isinstance(data, dict):
        return ""

    fields = {key.lower(): value for key, value in data.items()}
    messages: list[str] = []
    for key in (*_CONTAINER_KEYS, *_MESSAGE_KEYS):
        value = fields.get(key)
        message = find_error_message(value)
        if not message and key in _ERROR_KEYS and isinstance(value, (dict, list)) and value:
            message = to_text(value)  # Errors that are keyed by field name have no message key.
        if message and message not in messages:
            messages.append(message)
    if not messages:
        return ""

    location = find_error_location(fields)
    if location is not None:
        messages.insert(0, location)
    return ": ".join(messages)


def is_nonempty(value: Any) -> bool:
    """Return whether `value` has content. "0", "false" and an object with only empty values count as empty."""
    if isinstance(value, dict):
        return any(map(is_nonempty, value.values()))
    return bool(value) and value not in ("0", "false")


def find_error_location(fields: dict[str, Any]) -> str | None:
    """Return the name of the field that an error object refers to, or None."""
    if isinstance(fields.get("source"), dict):  # JSON:API
        fields = fields["source"]
    location = next((fields[key] for key in _LOCATION_KEYS if fields.get(key)), None)
    if isinstance(location, list):
        return ".".join(map(to_text, location))
    return location if isinstance(location, str) else None


def _decode_body(response: Response) -> str:
    """Return the body, or its start, as text. Its declared encoding is preferred, so that secrets can be masked."""
    if response.body.size < MAX_PARSED_BODY_BYTES:
        with suppress(RestError):
            return response.document.text
    return response.body.read(_MAX_SEARCHED_LENGTH).decode(errors="replace").replace("\0", "")
