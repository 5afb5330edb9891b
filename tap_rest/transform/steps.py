"""Applies the steps of `transforms`. No step modifies its input: it copies the objects on the paths that it changes."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial
from typing import Any

from rest_core.errors import RestError
from rest_core.helpers.json import Record
from rest_core.selectors.base import TemplateSelector
from rest_core.selectors.paths import PathStep
from rest_core.templates.context import SCHEMAS_CONTEXT_KEY, TemplateContext
from rest_core.templates.template import compile_template, compile_value, is_template
from tap_rest.config.transforms import FlattenConfig, KeyRuleConfig, TransformConfig, parse_field_path
from tap_rest.transform.flattening import flatten_record
from tap_rest.transform.getters import ValueGetter, build_rendering_getter, build_selector_getter

# Returns the new record, or None to drop it.
type RecordStep = Callable[[Record, TemplateContext], Record | None]

_KEY_CACHE_SIZE = 4096
# A word, a number, or a run of separators, which is the only match with an empty group.
_WORD_PATTERN = re.compile(r"([A-Z]+[a-z]*|[a-z]+|\d+|[^\W\da-zA-Z_]+)|[\W_]+")


class TransformPipeline:
    """The compiled `transforms` of one stream."""

    def __init__(self, configs: Sequence[TransformConfig], protected_columns: Collection[str]) -> None:
        """Compile `configs`. `protected_columns` are the tap's own columns, which `hoist` with `replace` keeps."""
        self._steps = [_compile_step(config, protected_columns) for config in configs]

    def apply_steps(self, records: list[Record], template_context: TemplateContext) -> list[Record]:
        """Return the transformed records. In templates, a field that only other records have is null.

        Raises:
            RestError: If a template fails, or two fields would get the same key.
        """
        step_context = template_context.copy()
        other_schemas = template_context.get(SCHEMAS_CONTEXT_KEY, {})
        known_fields: dict[str, Any] = {}
        step_context[SCHEMAS_CONTEXT_KEY] = {**other_schemas, "record": lambda: {"properties": known_fields}}
        for step in self._steps:
            known_fields.update({name: {} for name in set[str]().union(*records)})
            results = [step(record, step_context) for record in records]
            records = [record for record in results if record is not None]
        return records


def convert_to_snake_case(key: str) -> str:
    """Join the words and numbers of `key` with underscores: `Address1Name` becomes `address_1_name`.

    Accents are removed. The result starts with an underscore if `key` starts with a separator or a digit.
    """
    decomposed_key = unicodedata.normalize("NFKD", key)
    plain_key = "".join(character for character in decomposed_key if not unicodedata.combining(character))
    words = _WORD_PATTERN.findall(plain_key)
    words[1:-1] = filter(None, words[1:-1])
    if words and words[0].isdigit():
        words.insert(0, "")
    return unicodedata.normalize("NFC", "_".join(words).lower())


def _compile_step(config: TransformConfig, protected_columns: Collection[str]) -> RecordStep:
    step: RecordStep
    if config.set:
        assignments = [(parse_field_path(path).steps, _compile_getter(value)) for path, value in config.set.items()]
        step = partial(_set_fields, assignments)
    elif config.drop:
        step = partial(_drop_fields, list(map(parse_field_path, config.drop)))
    elif config.hoist:
        step = partial(_hoist_fields, config, parse_field_path(config.hoist).steps, protected_columns)
    elif config.rename_keys:
        rename_key = lru_cache(maxsize=_KEY_CACHE_SIZE)(partial(_apply_key_rule, config.rename_keys))
        step = partial(_rename_keys, config, rename_key)
    elif config.flatten:
        step = partial(_flatten_fields, config.flatten)
    else:
        step = partial(_filter_record, config.where or "")
    return partial(_apply_if, config.when, step) if config.when else step


def _compile_getter(value: Any) -> ValueGetter:
    if is_template(value):
        return build_selector_getter(TemplateSelector(value))
    return build_rendering_getter(compile_value(value))


def _matches_condition(condition: str, record: Record, template_context: TemplateContext) -> bool:
    template_context["record"] = record
    return compile_template(condition).evaluate_condition(template_context)


def _apply_if(condition: str, step: RecordStep, record: Record, template_context: TemplateContext) -> Record | None:
    if _matches_condition(condition, record, template_context):
        return step(record, template_context)
    return record


def _filter_record(condition: str, record: Record, template_context: TemplateContext) -> Record | None:
    return record if _matches_condition(condition, record, template_context) else None


def _flatten_fields(config: FlattenConfig, record: Record, _: TemplateContext) -> Record:
    return flatten_record(config, record)


def _set_fields(
    assignments: list[tuple[tuple[PathStep, ...], ValueGetter]], record: Record, template_context: TemplateContext
) -> Record:
    for steps, get_values in assignments:
        [value] = get_values([record], template_context)
        record = _copy_with_field(record, steps, value)
    return record


def _copy_with_field(container: Record, steps: Sequence[PathStep], value: Any) -> Record:
    key = str(steps[0])
    if len(steps) == 1:
        return container | {key: value}
    child = container.get(key)
    if child is not None and not isinstance(child, dict):
        raise RestError(f"`transforms`: cannot set `{steps[1]}` in `{key}`, which is not an object. Add a `when`")
    return container | {key: _copy_with_field(child or {}, steps[1:], value)}


def _drop_fields(paths: list[tuple[tuple[PathStep, ...], bool]], record: Record, _: TemplateContext) -> Record:
    for steps, is_at_any_depth in paths:
        record = _copy_without_nested_field(record, steps) if is_at_any_depth else _copy_without_field(record, steps)
    return record


def _copy_without_field(value: Any, steps: Sequence[PathStep]) -> Any:
    """Remove the field at `steps`. A wildcard matches the items of an array and the values of an object."""
    step, *remaining_steps = steps
    if isinstance(step, slice):
        return _map_children(value, lambda child: _copy_without_field(child, remaining_steps))
    if isinstance(value, list) and isinstance(step, int) and -len(value) <= step < len(value):
        items = value.copy()
        items[step] = _copy_without_field(items[step], remaining_steps)
        return items
    if not isinstance(value, dict) or step not in value:
        return value
    if remaining_steps:
        return value | {step: _copy_without_field(value[step], remaining_steps)}
    return {key: item for key, item in value.items() if key != step}


def _copy_without_nested_field(value: Any, steps: Sequence[PathStep]) -> Any:
    return _map_children(_copy_without_field(value, steps), lambda child: _copy_without_nested_field(child, steps))


def _map_children(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: convert(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(convert, value))
    return value


def _hoist_fields(
    config: TransformConfig,
    steps: Sequence[PathStep],
    protected_columns: Collection[str],
    record: Record,
    _: TemplateContext,
) -> Record:
    nested_object: Any = record
    for key in steps:
        nested_object = nested_object.get(key) if isinstance(nested_object, dict) else None
    if not isinstance(nested_object, dict):
        return record

    fields = {f"{config.prefix}{key}{config.suffix}": value for key, value in nested_object.items()}
    if config.replace and fields:
        return fields | {name: record[name] for name in protected_columns if name in record}
    conflicting_keys = fields.keys() & record.keys()
    if conflicting_keys and config.on_conflict == "skip":
        return record
    remaining_fields: Record = record if config.keep else _copy_without_field(record, steps)
    conflicting_keys &= remaining_fields.keys()
    if conflicting_keys and config.on_conflict == "fail":
        raise RestError(
            f"`transforms`: `hoist: {config.hoist}` would overwrite the field `{min(conflicting_keys)}`. "
            "Set `prefix` or `on_conflict`"
        )
    return remaining_fields | fields


def _apply_key_rule(rule: KeyRuleConfig, key: str) -> str:
    for replacement in rule.replace:
        key = re.sub(replacement.pattern, replacement.with_, key)
    if rule.case == "snake_case":
        return convert_to_snake_case(key)
    return key.lower() if rule.case else key


def _rename_keys(
    config: TransformConfig, rename_key: Callable[[str], str], record: Record, template_context: TemplateContext
) -> Record:
    renamed_record = {}
    for key, value in record.items():
        new_key = rename_key(key)
        if new_key in renamed_record and config.on_conflict == "skip":
            return record
        if new_key in renamed_record and config.on_conflict == "fail":
            raise RestError(f"`transforms`: `rename_keys` gives two fields the key `{new_key}`. Set `on_conflict`")
        if config.nested and isinstance(value, dict):
            value = _rename_keys(config, rename_key, value, template_context)
        renamed_record[new_key] = value
    return renamed_record
