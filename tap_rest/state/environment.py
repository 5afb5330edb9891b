"""Finds the environment variables that select a query's records, so that a changed value is a changed query."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from rest_core.helpers.json import compute_fingerprint
from rest_core.helpers.masking import contains_credential, is_credential_field_name, is_credential_variable_name
from rest_core.helpers.patterns import compile_lazily
from rest_core.templates.template import get_referenced_fields

# The hash of the value of each variable, by name.
type EnvironmentHashes = dict[str, str]

_GET_CALL_PATTERN = compile_lazily(r"""\benv\.get\(\s*["']([^"']+)""")


def hash_environment_values(settings: Any, raw_variables: Mapping[str, Any]) -> EnvironmentHashes:
    """Hash the environment variables that the templates in `settings` use, directly or through `vars`.

    Credentials are excluded: they are rotated, and their hashes must not be
    stored. A variable is a credential by its name, by the name of any field
    that contains it, or because its value is in `auth` or `secrets`.

    Args:
        settings: Unrendered settings, nested in mappings and lists.
        raw_variables: The unrendered `variables` setting.
    """
    names: set[str] = set()
    visited_variables: set[str] = set()
    pending_templates = list(_iter_non_credential_strings(settings))
    while pending_templates:
        template = pending_templates.pop()
        names.update(get_referenced_fields("env", template), _GET_CALL_PATTERN.findall(template))
        for variable in get_referenced_fields("vars", template) - visited_variables:
            visited_variables.add(variable)
            pending_templates.extend(_iter_non_credential_strings({variable: raw_variables.get(variable)}))

    return {name: compute_fingerprint(os.environ.get(name)) for name in sorted(names) if not _is_credential(name)}


def find_changed_variables(stored_hashes: EnvironmentHashes | None, current_hashes: EnvironmentHashes) -> list[str]:
    """Return the variables whose values have changed. A variable without a stored hash has not changed."""
    stored_hashes = stored_hashes or {}
    return [name for name, value_hash in current_hashes.items() if stored_hashes.get(name, value_hash) != value_hash]


def _is_credential(name: str) -> bool:
    return is_credential_variable_name(name) or contains_credential(os.environ.get(name, ""))


def _is_credential_field(name: str) -> bool:
    """Return whether `name` denotes a credential. A session counts, because its ID changes between runs."""
    return is_credential_field_name(name) or "session" in name.lower()


def _iter_non_credential_strings(value: Any) -> Iterator[str]:
    """Yield the keys and strings in `value`, except those under a key that names a credential."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            if not _is_credential_field(str(key)):
                yield from _iter_non_credential_strings([key, item])
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _iter_non_credential_strings(item)
