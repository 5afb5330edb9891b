"""The dependencies between streams, from `parent`, `after` and SQL in `for_each`."""

import re
from collections.abc import Iterator, Mapping

from rest_core.helpers.patterns import compile_lazily
from tap_rest.config.stream import StreamConfig

type StreamConfigs = Mapping[str, StreamConfig]

_TOKEN_BOOKMARK_PROPERTY = "_sdc_sync_token"  # Stands for a sync token or a delta link, which is no field.
# A string literal, a comment, a quoted identifier, a word, a parenthesis or a comma.
_SQL_TOKEN_PATTERN = compile_lazily(r"""'[^']*'|--[^\n]*|/\*.*?\*/|"[^"]+"|`[^`]+`|\[[^\]]+\]|\w+|[(),]""", re.DOTALL)
_SQL_CLAUSE_KEYWORDS = frozenset({"select", "from", "join", "where", "group", "having", "order", "limit"})


def iter_stream_and_ancestors(stream: StreamConfig, streams: StreamConfigs) -> Iterator[StreamConfig]:
    """Yield `stream`, its parent, its grandparent and so on.

    Iteration stops at an unknown parent or a cycle, because config validation calls this too.
    """
    visited_names = set()
    while stream.name not in visited_names:
        yield stream
        visited_names.add(stream.name)
        stream = streams.get(stream.parent or "", stream)


def find_bookmark_property(stream: StreamConfig, streams: StreamConfigs) -> str | None:
    """Return the name of the bookmark that limits `stream` to changed records, or None if a run emits them all.

    SCHEMA messages report it, so that a target does not take the stream for a complete table.
    """
    for config in iter_stream_and_ancestors(stream, streams):
        if config.is_incremental:
            return config.replication_column or _TOKEN_BOOKMARK_PROPERTY
        if not config.changed_only and not config.uses_parent_response:
            break
    return None


def get_root_name(stream: StreamConfig, streams: StreamConfigs) -> str:
    """Return the name of the topmost ancestor of `stream`, or its own name if it has no parent."""
    *_, root = iter_stream_and_ancestors(stream, streams)
    return root.name


def get_sql_dependencies(stream: StreamConfig, streams: StreamConfigs) -> list[str]:
    """Return the names of the other streams that the `for_each` queries of `stream` use as tables."""
    table_names: set[str] = set()
    for source in stream.for_each.values():
        if source.sql and not source.url:
            table_names.update(iter_sql_table_names(source.sql))
    if not table_names:
        return []
    return [name for name in streams if name.lower() in table_names and name != stream.name]


def iter_sql_table_names(query: str) -> Iterator[str]:
    """Yield the lowercase table names in the FROM and JOIN clauses of `query`.

    A word search is insufficient, because a column can have the same name as a stream.
    """
    clause_stack = ["select"]  # The current clause at each depth of parentheses.
    previous_token = ""
    for token in _SQL_TOKEN_PATTERN.findall(query.lower()):
        if token.startswith(("--", "/*")):
            continue
        if token in _SQL_CLAUSE_KEYWORDS:
            clause_stack[-1] = token
        elif token == "(":
            clause_stack.append(clause_stack[-1])
        elif token == ")":
            if len(clause_stack) > 1:
                clause_stack.pop()
        elif clause_stack[-1] in ("from", "join") and previous_token in ("from", "join", ",", "("):
            yield token.strip("\"'`[]")
        previous_token = token


def get_tree_dependencies(streams: StreamConfigs) -> dict[str, set[str]]:
    """Map each root stream to the root streams whose trees must be synced before its own.

    Dependencies come from `after` and from SQL in `for_each`. A root stream without any is omitted.
    """
    dependencies: dict[str, set[str]] = {}
    for stream in streams.values():
        root_name = get_root_name(stream, streams)
        after_roots = {get_root_name(streams[name], streams) for name in stream.after if name in streams}
        after_roots.discard(root_name)
        sql_roots = {get_root_name(streams[name], streams) for name in get_sql_dependencies(stream, streams)}
        if after_roots or sql_roots:
            dependencies.setdefault(root_name, set()).update(after_roots, sql_roots)
    return dependencies
