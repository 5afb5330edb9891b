"""The `transforms` setting: ordered steps that restructure each record."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from rest_core.config_model import SettingsModel
from rest_core.field_types import (
    CASE_INSENSITIVE,
    RENDERED_AFTER_RESPONSE,
    ConditionTemplate,
    StringList,
    shorthand_for,
    validate_with,
)
from rest_core.formats.options import ReplacementConfig
from rest_core.selectors.paths import PathStep, parse_simple_prefix

_ANY_DEPTH_PREFIX = "$.."
# The settings that each action accepts in addition to `when`.
_OPTIONS_BY_ACTION = {
    "set": (),
    "drop": (),
    "hoist": ("prefix", "suffix", "keep", "replace", "on_conflict"),
    "rename_keys": ("nested", "on_conflict"),
    "flatten": (),
    "where": (),
}


class FieldPath(NamedTuple):
    """A path in a record. With `is_at_any_depth`, its steps can start at any nested object."""

    steps: tuple[PathStep, ...]
    is_at_any_depth: bool


def parse_field_path(path: str) -> FieldPath:
    """Parse a path such as `address.city`, `lines[*].cost`, `['a.b']` or `$..password`.

    Raises:
        ValueError: If `path` is invalid, or does not end with a field name.
    """
    relative_path = path.removeprefix(_ANY_DEPTH_PREFIX).removeprefix("$.")
    steps, remainder = parse_simple_prefix(f".{relative_path}", allow_any_key=True)
    if remainder or not steps or not isinstance(steps[-1], str):
        raise ValueError(f"`{path}` must be a path that ends with a field name, such as address.city")
    return FieldPath(steps, path.startswith(_ANY_DEPTH_PREFIX))


def _validate_object_path(path: str) -> None:
    steps, is_at_any_depth = parse_field_path(path)
    if is_at_any_depth or not all(isinstance(step, str) for step in steps):
        raise ValueError(f"`{path}` must consist of field names only, such as address.city")


def _validate_assigned_paths(values_by_path: dict[str, Any]) -> None:
    for path in values_by_path:
        _validate_object_path(path)


def _validate_dropped_paths(paths: list[str]) -> None:
    for path in paths:
        parse_field_path(path)


class KeyRuleConfig(SettingsModel):
    """A rule that gives the new name of a key."""

    case: Annotated[Literal["lower", "snake_case"], CASE_INSENSITIVE] | None = None
    """Converts the key to lower case, or to lower-case words and numbers that are separated by underscores."""
    replace: list[ReplacementConfig] = Field(default_factory=list)
    """Regular expression substitutions to apply to the key, before `case`."""


class FlattenConfig(SettingsModel):
    """How nested objects become columns."""

    separator: str = "__"
    """The text between the keys in a column's name."""
    as_json: StringList = Field(default_factory=list)
    """The columns that have their whole value as JSON text, and are not flattened further."""
    unchanged: StringList = Field(default_factory=list)
    """The columns that keep their value, even if it is an object or an array."""


class TransformConfig(SettingsModel):
    """One step of `transforms`. It has exactly one action."""

    set: Annotated[dict[str, Any], validate_with(_validate_assigned_paths), RENDERED_AFTER_RESPONSE] = Field(
        default_factory=dict
    )
    """Sets fields to values or templates, by path, such as `address.country`. Missing objects are created."""
    drop: Annotated[StringList, validate_with(_validate_dropped_paths)] = Field(default_factory=list)
    """The paths of fields to remove, such as `profile.ssn`, `lines[*].cost`, or `$..password` for any depth."""
    hoist: Annotated[str, validate_with(_validate_object_path)] | None = None
    """The path of a nested object whose fields move to the top level of the record."""
    rename_keys: Annotated[KeyRuleConfig, shorthand_for("case", KeyRuleConfig | str)] | None = None
    """Renames the record's keys by a rule: `lower`, `snake_case`, or an object with `replace`."""
    flatten: Annotated[FlattenConfig, shorthand_for("separator", FlattenConfig | str)] | None = None
    """Replaces nested objects with one column for each of their values, and arrays with JSON text. Unlike
    `flattening_enabled`, it runs before keys and types are determined."""
    where: ConditionTemplate | None = None
    """A filter condition. Records for which it is false are dropped before the next step."""
    when: ConditionTemplate | None = None
    """A condition. The step leaves a record unchanged if it is false."""
    prefix: str = ""
    """With `hoist`, the text to put before each hoisted key."""
    suffix: str = ""
    """With `hoist`, the text to put after each hoisted key."""
    keep: bool = False
    """With `hoist`, copies the fields and keeps the nested object."""
    replace: bool = False
    """With `hoist`, drops the record's other fields, unless the nested object is missing or empty."""
    nested: bool = False
    """With `rename_keys`, also renames the keys of nested objects. Objects in arrays are left unchanged."""
    on_conflict: Annotated[Literal["fail", "skip", "overwrite"], CASE_INSENSITIVE] = "fail"
    """What `hoist` and `rename_keys` do if two fields would get the same key: `fail` the stream, `skip` the step for
    that object, or `overwrite` the earlier field."""

    @model_validator(mode="after")
    def _validate_single_action(self) -> Self:
        actions = [action for action in _OPTIONS_BY_ACTION if getattr(self, action)]
        if len(actions) != 1:
            raise ValueError("must have exactly one of `set`, `drop`, `hoist`, `rename_keys`, `flatten` and `where`")
        [action] = actions
        for name in sorted(self.model_fields_set - {action, "when", *_OPTIONS_BY_ACTION[action]}):
            raise ValueError(f"`{name}` cannot be combined with `{action}`")
        return self
