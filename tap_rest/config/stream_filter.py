"""`--stream`, which restricts a run to the streams that match glob patterns."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from rest_core.errors import ConfigError, format_suggestion

_MAX_STREAM_NAMES_IN_ERROR = 20


def filter_stream_names(
    patterns: Sequence[str], selected_names: Sequence[str], visible_names: Collection[str]
) -> list[str]:
    """Return those of `selected_names` that match any of `patterns`.

    Args:
        patterns: Stream names or glob patterns.
        selected_names: The streams that the catalog selects, or all streams if there is no catalog.
        visible_names: All streams that are not hidden.

    Raises:
        ConfigError: If a pattern matches no selected stream.
    """
    matching_names: set[str] = set()
    for pattern in patterns:
        names = _find_matching_names(pattern, visible_names)
        if not names:
            hint = format_suggestion(pattern, visible_names)
            hint = hint or f"; the streams are {', '.join(list(visible_names)[:_MAX_STREAM_NAMES_IN_ERROR])}"
            raise ConfigError(f"--stream: no stream matches `{pattern}`{hint}")
        if names.isdisjoint(selected_names):
            raise ConfigError(
                f"--stream: the catalog selects no stream that matches `{pattern}`. Select one, or omit --catalog"
            )
        matching_names |= names
    return [name for name in selected_names if name in matching_names]


def _find_matching_names(pattern: str, names: Collection[str]) -> set[str]:
    if pattern in names:  # A name may contain glob syntax, such as brackets.
        return {pattern}
    return {name for name in names if fnmatchcase(name, pattern)}
