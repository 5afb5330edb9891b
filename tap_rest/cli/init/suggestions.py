"""The commented-out settings of a generated config: child tables and delete detection. Each is valid if uncommented."""

from collections.abc import Iterable

from rest_core.scaffold.placeholders import to_snake_case
from rest_core.scaffold.yaml_writer import CommentedValue
from tap_rest.cli.init.conventions import is_simple_name

DETECT_DELETES_SUGGESTION = CommentedValue(True, "", is_commented_out=True)
SYNC_STORE_SUGGESTION = CommentedValue(
    "tap-rest.db", "To emit deleted records, uncomment this and `detect_deletes`.", is_commented_out=True
)

_MAX_CHILD_TABLE_COUNT = 3
_LINK_LIST_NAMES = ("links", "link")


def suggest_child_tables(parent_name: str, list_fields: Iterable[str], used_names: set[str]) -> list[CommentedValue]:
    """Return commented-out child tables for the first of `list_fields`, and add their names to `used_names`."""
    suggestions = []
    for field_name in list_fields:
        words = to_snake_case(field_name)
        name = f"{parent_name}_{words}"
        if not is_simple_name(field_name) or words in _LINK_LIST_NAMES or name in used_names:
            continue
        used_names.add(name)
        stream = {"name": name, "parent": parent_name, "explode": field_name}
        suggestions.append(CommentedValue(stream, "", is_commented_out=True))
    return suggestions[:_MAX_CHILD_TABLE_COUNT]
