"""Define msgspec structs for JSON objects whose field names are known only at run time."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec


def assign_attribute_names(field_names: Collection[str]) -> dict[str, str]:
    """Map each field name, which can be any string, to a valid attribute name."""
    return {name: f"f{index}" for index, name in enumerate(field_names)}


def define_struct(
    annotations: Mapping[str, Any],
    *,
    default: Any = None,
    required_names: Collection[str] = (),
    allow_unknown_fields: bool = False,
) -> Any:
    """Define a struct for a JSON object. The fields that are not in `required_names` have the value `default`.

    Raises:
        ValueError: If a field name contains a quote, a backslash or a control character.
    """
    attribute_names = assign_attribute_names(annotations)
    struct_fields = [
        (attribute_names[name], annotation, msgspec.NODEFAULT if name in required_names else default)
        for name, annotation in annotations.items()
    ]
    return msgspec.defstruct(
        "Record",
        struct_fields,
        rename={attribute_name: name for name, attribute_name in attribute_names.items()},
        forbid_unknown_fields=not allow_unknown_fields,
        kw_only=bool(required_names),
        gc=False,
    )
