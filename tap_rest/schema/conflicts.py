"""The error for a value that conflicts with the frozen type of its column."""

import json
from typing import Any

from rest_core.errors import RestError
from rest_core.helpers.text import to_text
from rest_core.http.error_body import truncate_redacted
from tap_rest.schema.types import TypeNode

_MAX_QUOTED_VALUE_LENGTH = 80


def build_type_conflict_error(
    name: str, path: tuple[str, ...], node: TypeNode, value: Any, wider_type: str
) -> RestError:
    """Describe a type conflict, with the `columns` setting that resolves it."""
    current_type = node.format or " or ".join(sorted(node.json_types))
    displayed_value = truncate_redacted(to_text(value), _MAX_QUOTED_VALUE_LENGTH)
    yaml_key = name if name.isidentifier() else json.dumps(name, ensure_ascii=False)
    column_config = f"type: {wider_type}"
    if len(path) > 1:
        column_config = f"from: {'.'.join(path)}, {column_config}"
    return RestError(
        f"type conflict: column `{name}` is {current_type}, but a record has {displayed_value!r}. "
        f"To fix it, add `columns: {{{yaml_key}: {{{column_config}}}}}` "
        "and change the column's type in the destination, or set `on_type_change: widen`. "
        "If the value means null, list it in the column's `null_values`"
    )
