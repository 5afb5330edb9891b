"""Rejects a range comparison between a staged column of strings and a number if SQLite would get it wrong."""

import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

from rest_core.errors import RestError
from rest_core.helpers.text import NUMBER_PATTERN
lazy from tap_rest.partitions.sql_collation import NumericTextCollation

# For example `seats > 100`, `"seats" <= :limit` or `coalesce(s.seats, 0) > 100`.
_COMPARISON_PATTERN = re.compile(
    r"""(?P<function>(?:coalesce|ifnull)\(\s*(?:\w+\.)?)?"?(?P<column>\w+)"?(?(function)\s*,[^()]*\))"""
    r"\s*(?P<operator>[<>])=?\s*(?:(?P<literal>-?\d+(?:\.\d+)?)|\(?:(?P<parameter>\w+))",
    re.IGNORECASE,
)
_REMEDY = "Give the field a numeric `type` in `columns`, and list any placeholders in `null_values`."

type StringColumnReader = Callable[[str], Iterable[str] | None]
"""Returns the values of the column of strings with a lowercase name, or None if the query has no such column."""


def validate_numeric_comparisons(query: str, parameters: Mapping[str, Any], read_column: StringColumnReader) -> None:
    """Check each comparison of a column with a number in the rendered `query`.

    A collation must order every string, so it places a blank or `N/A` either below or above every number. A function
    such as `coalesce` removes the column's affinity, which makes every string greater than every number.

    Raises:
        RestError: If a comparison would match a value that it should not.
    """
    compare = NumericTextCollation()
    for match in _COMPARISON_PATTERN.finditer(query):
        is_numeric = match["literal"] or type(parameters.get(match["parameter"])) in (int, Decimal)
        values = read_column(match["column"].lower()) if is_numeric else None
        if values is None:
            continue

        problem = f"Ambiguous SQL comparison: `{match['column']}` is compared with a number, but"
        if match["function"]:
            raise RestError(f"{problem} it is a column of strings inside a function. {_REMEDY}")
        matching_order = 1 if match["operator"] == ">" else -1
        for value in values:
            if not NUMBER_PATTERN.match(value) and compare(value, "0") == matching_order:
                raise RestError(f"{problem} it has a value that is not a number. {_REMEDY}")
