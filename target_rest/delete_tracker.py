"""Distinguishes a DELETE of a resource that no longer exists from a DELETE to a path that the API does not have.

Both get a 404. Some servers send the same generic page for both, so only another response can show which one it is.
"""

import re
from collections import Counter
from collections.abc import Iterator
from http import HTTPStatus

from rest_core.errors import RestError
from rest_core.formats.detection import DocumentFormat
from rest_core.http.errors import build_request_error
from rest_core.response import Response
lazy from rest_core.http.error_body import get_error_text

_UNKNOWN_PATH_PATTERN = (
    r"(?i)cannot delete /|page not found|rest_no_route|no static resource"
    r"|\b(?:no|unknown|invalid|unrecognized)(?: such| matching| request| resource)? "
    r"(?:route|endpoint|handler|url|path)\b"
    r"|\b(?:route|endpoint|url|path)\b.{0,200}(?:not (?:be )?found|does not exist)"
)
_UNKNOWN_PATH_HINT = (
    "The path may not exist: every DELETE of this route got a generic 404. Check `base_url` and `path`. "
    "If the resources were already deleted, add the `on_reply` rule `{status: 404, do: ok}`"
)
# Fewer missing resources than this are common, such as after an interrupted run.
_MIN_SUSPICIOUS_NOT_FOUND_COUNT = 3

# A stream name, and the `path` template of one of its routes.
type _PathKey = tuple[str, str | None]


class DeleteTracker:
    """Tracks, for each stream and path template, whether any response to a DELETE shows that the path exists."""

    def __init__(self) -> None:
        self._confirmed_keys: set[_PathKey] = set()
        self._errors_by_key: dict[_PathKey, RestError] = {}
        self._not_found_counts: Counter[_PathKey] = Counter()
        self._found_keys: set[_PathKey] = set()  # The paths at which a DELETE has found its resource.

    @property
    def has_unconfirmed_path(self) -> bool:
        """Whether any path has had only generic 404 pages so far. No STATE may be emitted while this is true."""
        return bool(self._errors_by_key)

    def record_response(self, stream_name: str, path: str | None, response: Response) -> None:
        """Record the `response` to a DELETE that counts as a success."""
        key = (stream_name, path)
        if response.status_code == HTTPStatus.NOT_FOUND and not response.rule_action:
            self._not_found_counts[key] += 1
        else:
            self._found_keys.add(key)
        if key in self._confirmed_keys:
            return
        if response.rule_action or not is_generic_not_found(response):
            self._confirmed_keys.add(key)
            self._errors_by_key.pop(key, None)
        elif key not in self._errors_by_key:
            error = build_request_error(response, _UNKNOWN_PATH_HINT)
            self._errors_by_key[key] = RestError(f"Stream '{stream_name}': {error}")

    def iter_warnings(self) -> Iterator[str]:
        """Describe each path at which no DELETE found its resource, although the responses were not generic."""
        for key, count in self._not_found_counts.items():
            if count >= _MIN_SUSPICIOUS_NOT_FOUND_COUNT and key in self._confirmed_keys and key not in self._found_keys:
                stream_name, path = key
                yield (
                    f"Stream '{stream_name}': all {count} DELETE requests to `{path}` got a 404, and count as already "
                    "deleted. If these resources should exist, check `base_url` and `path`"
                )

    def raise_if_unconfirmed(self) -> None:
        """Raise a `RestError` if any path has had only generic 404 pages. Call it after the last write."""
        for error in self._errors_by_key.values():
            raise error


def is_generic_not_found(response: Response) -> bool:
    """Return whether `response` is a 404 that is an HTML page, or whose message is about the URL and not a resource."""
    if response.status_code != HTTPStatus.NOT_FOUND:
        return False
    if response.document.format is DocumentFormat.HTML:
        return True
    return re.search(_UNKNOWN_PATH_PATTERN, get_error_text(response)) is not None
