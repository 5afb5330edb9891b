"""Convert record values to the types of their columns.

The input is never modified. A value that needs no conversion is returned itself, so callers can compare with `is`.
"""

import operator
from decimal import Decimal
from types import NoneType
from typing import Any

from rest_core.helpers.json import Record
from rest_core.helpers.text import MAX_DECIMAL_EXPONENT, to_text
from tap_rest.schema.types import CLASS_BY_STRING_FORMAT, NON_FINITE_STRINGS, FormatTraits, TypeNode, is_empty_array


def is_integral_decimal(value: Any) -> bool:
    """Return whether `value` is a Decimal with no fractional part, such as `5.0`."""
    return type(value) is Decimal and value.adjusted() < MAX_DECIMAL_EXPONENT and value == int(value)


def may_need_conforming(values: list[Any], node: TypeNode, traits: FormatTraits) -> bool:
    """Return whether `conform_value` could change any of a column's values. This is much faster than calling it."""
    classes = set(map(type, values)) - {NoneType}
    if node.is_string:
        return not classes <= {str}
    if traits.has_implicit_lists:
        return True
    if dict in classes and node.fields and any(child.is_frozen for child in node.fields.values()):
        return True
    if Decimal in classes and "integer" in node.json_types:
        return True
    if list in classes and "array" not in node.json_types:
        return True
    return str in classes and ("string" not in node.json_types or "" in values)


def conform_columns(records: list[Record], nodes: dict[str, TypeNode], traits: FormatTraits) -> list[Record]:
    """Return `conform_fields` of each record. It converts one column at a time, and skips the ordinary strings."""
    results = records.copy()
    for name, node in nodes.items():
        accepts_strings = "string" in node.json_types and "array" not in node.json_types
        for index, record in enumerate(records):
            value = record.get(name)
            if value is None or (accepts_strings and type(value) is str and value):
                continue
            conformed_value = conform_value(value, node, traits)
            if conformed_value is not value:
                if results[index] is record:
                    results[index] = record.copy()
                results[index][name] = conformed_value
    return results


def conform_fields(record: Record, nodes: dict[str, TypeNode], traits: FormatTraits) -> Record:
    """Conform the fields of `record` that are in `nodes`, and return a copy if any of them changes."""
    result = record
    for name in record.keys() & nodes.keys():
        value = record[name]
        conformed_value = conform_value(value, nodes[name], traits)
        if conformed_value is not value:
            if result is record:
                result = record.copy()
            result[name] = conformed_value
    return result


def conform_value(value: Any, node: TypeNode, traits: FormatTraits) -> Any:
    """Convert a value to the type of `node`.

    In a string column, any value becomes a string. In any other column, an empty string becomes None, and an
    integral Decimal becomes an integer if the type requires it. `"NaN"` becomes None in a numeric column, and `[]`
    becomes `{}` in an object column. In XML, a single item becomes a list.
    """
    if value is None:
        return None

    value_class = type(value)
    if node.is_frozen:
        if node.is_string:
            return value if value_class is str else to_text(value)
        is_empty_string = value_class is str and not value
        if is_empty_string and ("string" not in node.json_types or node.format in CLASS_BY_STRING_FORMAT):
            return None
        if value_class is str and "string" not in node.json_types and value in NON_FINITE_STRINGS:
            return None
        if "integer" in node.json_types and is_integral_decimal(value):
            return int(value)
        if value_class is list and node.json_types == {"object"} and is_empty_array(value):
            return {}

    if traits.has_implicit_lists and "array" in node.json_types:
        items = value if value_class is list else [value]
        if node.items is None:
            return items
        conformed_items = [conform_value(item, node.items, traits) for item in items]
        is_unchanged = all(map(operator.is_, conformed_items, items))
        return items if is_unchanged else conformed_items

    if value_class is not dict or not node.fields:
        return value
    if traits.has_implicit_lists or any(child.is_frozen for child in node.fields.values()):
        return conform_fields(value, node.fields, traits)
    return value
