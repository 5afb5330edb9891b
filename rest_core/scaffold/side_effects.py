"""Recognizes the endpoints that perform an action, such as `/logout`, although they are requested with GET."""

import re
from urllib.parse import parse_qsl, unquote

from rest_core.openapi.operations import PATH_VARIABLE_PATTERN, OpenApiOperation
from rest_core.scaffold.placeholders import to_snake_case

# These patterns match snake_case text. A verb that commonly names a collection, such as `trigger`, is not listed.
_SESSION_VERBS = "(log|sign)_?(out|off|in)|end_?session|revoke|deauthorize|disconnect"
_ACTION_VERBS = (
    f"{_SESSION_VERBS}|reset|(un)?subscribe|opt_?out|delete|remove|destroy|purge|erase|wipe|clear|flush|truncate|"
    "cancel|disable|enable|(de|re)?activate|invalidate|expire|refresh|(re)?generate|rotate|renew|restart|reboot|"
    "shutdown|kill|terminate|(re)?send|execute|create|approve|reject|confirm|accept|decline|dismiss|toggle|"
    "un(lock|link|follow|install|publish|register)|(un)?suspend|mark_(all_)?(as_)?(un)?read"
)
_SESSION_PATTERN = re.compile(f"(^|_)({_SESSION_VERBS})(_|$)")
_ACTION_PATTERN = re.compile(f"(^|_)({_ACTION_VERBS})(all)?(_|$)")
_LEADING_ACTION_PATTERN = re.compile(f"(({_ACTION_VERBS})s?|(log|sign)s?_(\\w+_)?(out|off))(_|$)")
# The last word of a name that lists past actions or their options, as in `login_history` or `unsubscribe_groups`.
_LISTING_PATTERN = re.compile(
    "(^|_)(history|logs?|events|requests|attempts|jobs|tasks|groups|reasons|policies|rules|schedules|stats|list)$"
)
# A logout in a path of snake_case segments: with a prefix as in `/dologout.do`, with arguments, or by another name.
_LOGOUT_PATH_PATTERN = re.compile(
    r"(logout|logoff|signout)(_|/|$)|(^|/)(log|sign)_out/|sessions?/(\w+/)?(end|close)$|saml2?/slo$"
)
_ACTION_PARAMS = frozenset({"act", "action", "cmd", "command", "do", "method", "op", "operation", "route"})


def is_action_name(name: str) -> bool:
    """Return whether `name` has a verb that modifies data, as `resetPassword` and `auth.revoke` do."""
    words = to_snake_case(name)
    return _ACTION_PATTERN.search(words) is not None and not _LISTING_PATTERN.search(words)


def is_action_target(request_target: str) -> bool:
    """Return whether a path or path template, with an optional query, names an action."""
    path, _, query = request_target.partition("?")
    if any(_is_action_param(name, value) for name, value in parse_qsl(query, keep_blank_values=True)):
        return True

    segments = _get_static_segments(path)
    *leading_segments, last_segment = segments
    if is_action_name(last_segment):
        return True
    # In `/logout/all` and `/unsubscribe/3f9a`, the last segment is the argument of the action.
    follows_verb = bool(leading_segments) and _ACTION_PATTERN.fullmatch(leading_segments[-1]) is not None
    is_logout = _LOGOUT_PATH_PATTERN.search("/".join(segments)) is not None
    return (follows_verb or is_logout) and not _LISTING_PATTERN.search(last_segment)


def has_side_effects(operation: OpenApiOperation) -> bool:
    """Return whether the path, the operation ID or the summary of a GET operation names an action."""
    if is_action_target(operation.path):
        return True
    # Generated operation IDs and summaries often start with the resource's name, as in `login_attempts_list`.
    texts = map(to_snake_case, (operation.operation_id, operation.summary))
    resource_name = _get_static_segments(operation.path)[-1]
    return any(
        _LEADING_ACTION_PATTERN.match(text) and not text.startswith(resource_name) and not _LISTING_PATTERN.search(text)
        for text in texts
    )


def is_session_path(path: str) -> bool:
    """Return whether `path` starts or ends a session, or revokes a credential."""
    return _SESSION_PATTERN.search(_get_static_segments(path)[-1]) is not None


def _is_action_param(name: str, value: str) -> bool:
    """Return whether a query parameter selects an action, as `action=delete` and `logout=1` do."""
    if name.lower() in _ACTION_PARAMS:
        return is_action_name(value)
    return re.fullmatch("(log|sign)_?(out|off)", to_snake_case(name)) is not None


def _get_static_segments(path: str) -> list[str]:
    """Return the segments of `path` in snake_case, without variables. There is at least one."""
    segments = map(to_snake_case, unquote(PATH_VARIABLE_PATTERN.sub("", path)).split("/"))
    return list(filter(None, segments)) or [""]
