"""Fingerprints that prevent a bookmark from being used by another query or another shard.

A fingerprint has the form `base:extension`. State that contains only the base
is compared by the base alone.

Fingerprints are stored in users' state. The content, order and nesting of
every hashed list must not change, or each existing bookmark is rejected.
"""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from rest_core.errors import RestError
from rest_core.helpers.json import compute_fingerprint
from rest_core.helpers.masking import is_credential_name
from rest_core.helpers.patterns import compile_lazily
from rest_core.templates.template import find_variable_references, get_referenced_fields
from tap_rest.config import TapConfig
from tap_rest.config.stream import StreamConfig
from tap_rest.state.environment import EnvironmentHashes, find_changed_variables, hash_environment_values
from tap_rest.state.store import StateNode
from tap_rest.state.stored_types import BookmarkState, StreamState

# The fields that a reset preserves. `parent` and `parent_<hash>` have fingerprints of their own.
_PRESERVED_FIELD_PREFIXES = ("state_version", "columns", "for_each_keys", "env", "parent")
_BOOKMARK_FIELDS = ("replication_key_value", "token", "token_object", "partitions")
_DECLARED_FIELDS = (*BookmarkState.__annotations__, "partitions", "shard")
_ACCOUNT_FIELD_PATTERN = compile_lazily(
    "(account|tenant|company|organi[sz]ation|workspace|realm|customer|project|subscription)[-_]?(id|name|slug)?$",
    re.IGNORECASE,
)


class QueryFingerprint(NamedTuple):
    """The identity of a query.

    Attributes:
        settings: The fingerprint of the unrendered settings.
        environment: The hashes of the environment variables that those settings use.
    """

    settings: str
    environment: EnvironmentHashes


def compute_query_fingerprint(
    config: TapConfig, stream: StreamConfig, raw_variables: Mapping[str, Any]
) -> QueryFingerprint:
    """Hash the settings that determine which records a stream returns.

    Credentials are excluded, so that rotating them does not invalidate the bookmark.

    Args:
        config: The top-level settings.
        stream: The stream's settings, with unrendered templates.
        raw_variables: The unrendered `variables` setting. Only the variables that the query uses are hashed.
    """
    all_params = config.params | stream.params
    params = {name: value for name, value in all_params.items() if not is_credential_name(name)}
    before_steps = [[step.path, step.params, step.body] for step in stream.before]
    url_templates = [config.base_url.rstrip("/"), stream.path]
    query = [url_templates, params, stream.body, before_steps, stream.where, stream.replication_key]
    query += [[step.when, step.where] for step in stream.transforms if step.where]
    if recursive := stream.recursive:
        recursive_params = {name: value for name, value in recursive.params.items() if not is_credential_name(name)}
        query.append([recursive.when, recursive.path, recursive_params, recursive.body])

    used_variables = {name: raw_variables.get(name) for name in get_referenced_fields("vars", query)}
    url_environment_variables = {
        name: os.environ.get(name)
        for name in get_referenced_fields("env", url_templates)
        if not is_credential_name(name)
    }
    base = compute_fingerprint([query, used_variables, url_environment_variables])
    account = _describe_account(config.headers | stream.headers | params, config)
    # `params` also lacks filters whose names only mention a credential, such as `authorization_status`.
    environment = hash_environment_values([query, all_params], raw_variables)
    return QueryFingerprint(extend_fingerprint(base, account), environment)


def extend_fingerprint(fingerprint: str, value: Any) -> str:
    """Return a fingerprint with the same base, whose extension also depends on `value`."""
    base, _, extension = fingerprint.partition(":")
    return f"{base}:{compute_fingerprint([extension, value])}"


def get_fingerprint_base(fingerprint: str) -> str:
    """Return the part of `fingerprint` before the colon."""
    return fingerprint.partition(":")[0]


def fingerprint_matches(stored_fingerprint: Any, current_fingerprint: str | None) -> bool:
    """Return whether the stored fingerprint is absent, or equals the current one or its base."""
    current_base = get_fingerprint_base(current_fingerprint or "")
    return stored_fingerprint in (None, current_fingerprint, current_base)


def verify_state_fingerprint(
    state_node: StateNode,
    stream: StreamConfig,
    query_fingerprint: QueryFingerprint,
    shard_fingerprint: str | None,
    on_change: str,
) -> None:
    """Compare the stored fingerprints with the current ones, and then store the current ones.

    Bookmarks from another shard are always cleared.

    Args:
        state_node: The node that contains the bookmarks.
        stream: The stream whose replication key the bookmarks use.
        query_fingerprint: The fingerprint of the current query.
        shard_fingerprint: The fingerprint of the current shard, or None without sharding.
        on_change: What to do with bookmarks from another query: `fail`, `reset` or `keep`.

    Raises:
        RestError: The query has changed and `on_change` is `fail`. The state is not modified.
    """
    state = state_node.read_fields()
    has_query_changed = _has_query_changed(state, stream, query_fingerprint)
    has_shard_changed = not fingerprint_matches(state.get("shard"), shard_fingerprint)

    if has_query_changed and not has_shard_changed and on_change == "fail":
        changed_variables = find_changed_variables(state.get("env"), query_fingerprint.environment)
        cause = "the URL, params, body, account, `where` or `replication_key`"
        if changed_variables:
            cause = f"the value of `env.{changed_variables[0]}`"
        raise RestError(
            f"The query has changed since the bookmark was saved: {cause} is different. Set `incremental.on_change` "
            "to `reset` to sync from the beginning, or to `keep` to continue from the bookmark."
        )
    if has_shard_changed or (has_query_changed and on_change == "reset"):
        state_node.clear_fields([name for name in state if not name.startswith(_PRESERVED_FIELD_PREFIXES)])
    state_node.write_fields(query=query_fingerprint.settings, shard=shard_fingerprint)
    if query_fingerprint.environment or state.get("env"):
        state_node.write_fields(env=query_fingerprint.environment)
    state_node.declare_fields(_DECLARED_FIELDS)


def _has_query_changed(state: StreamState, stream: StreamConfig, query_fingerprint: QueryFingerprint) -> bool:
    """Return whether `state` contains a bookmark that a different query created."""
    if all(state.get(name) is None for name in _BOOKMARK_FIELDS):
        return False
    if not fingerprint_matches(state.get("query"), query_fingerprint.settings):
        return True
    if find_changed_variables(state.get("env"), query_fingerprint.environment):
        return True
    return state.get("replication_key") not in (None, stream.replication_column, stream.replication_key)


def _describe_account(request_fields: Mapping[str, Any], config: TapConfig) -> list[Any]:
    """Return the headers and parameters that select an account, and the values of their `env` and `vars`."""
    account_fields = {name: value for name, value in request_fields.items() if _ACCOUNT_FIELD_PATTERN.search(name)}
    references = find_variable_references(list(account_fields.values()), "env", "vars")
    resolved_values = [str(reference.resolve(config.build_template_context())) for reference in references]
    return [account_fields, resolved_values]
