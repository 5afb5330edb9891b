"""Converts decoders, extractors and schema normalization to the settings that read records from a response."""

import re
from typing import Any

from rest_core.scaffold.yaml_writer import CommentedConfig, RawTemplate
from tap_rest.cli.init.airbyte.components import Component
from tap_rest.cli.init.airbyte.expressions import Expression, ValueType, apply_filter, build_variable
from tap_rest.cli.init.airbyte.rendering import format_condition
from tap_rest.cli.init.airbyte.scope import Scope, get_nested_field

WILDCARD_KEY = "*"

_PLAIN_KEY_PATTERN = re.compile(r"[\w-]+")
# The characters of a glob, and those that a JSONPath key cannot contain.
_UNSUPPORTED_KEY_PATTERN = re.compile(r"[*?\[\]'\\{]")
_FORMATS_BY_DECODER = {"JsonlDecoder": "jsonl", "XmlDecoder": "text", "CsvDecoder": "csv", "IterableDecoder": "text"}
_MAX_SCHEMA_DEPTH = 16
_ARRAY_RESPONSE_RULE = {
    "status": 200,
    "when": RawTemplate("{{ body and body is sequence and body is not mapping }}"),
    "do": "fail",
    "message": "The response is an array, to each item of which Airbyte would apply `records`. "
    "Delete this rule if `records` should apply to the array itself",
}


def format_json_path(component: Component, keys: list[str]) -> str:
    """Format a path of keys, indexes and `*` as a JSONPath."""
    path = "$"
    for key in keys:
        if key == WILDCARD_KEY:
            path += "[*]"
        elif _UNSUPPORTED_KEY_PATTERN.search(key):
            component.reject(f"the key `{key}` in a path is not supported")
        else:
            path += f".{key}" if _PLAIN_KEY_PATTERN.fullmatch(key) else f"['{key}']"
    return path


def convert_extraction(extractor: Component | None, decoder: Component | None, scope: Scope) -> CommentedConfig:
    """Return `records` and the settings of the response format. Without `extractor`, the whole body is the records."""
    settings = _convert_decoder(decoder)
    keys = list_extractor_keys(extractor, scope) if extractor else []
    if _is_xml(decoder):
        if extractor and WILDCARD_KEY in keys:
            extractor.reject("a wildcard in a path in XML is not supported")
        return settings | {"records": format_condition(get_nested_field(build_response_body(decoder), keys))}
    if extractor and keys:
        if keys[0].isdecimal():  # Airbyte applies the path to each item of a response that is an array.
            extractor.reject("a `field_path` that starts with an index is not supported")
        if settings.get("format") in ("csv", "text"):
            extractor.reject("a `field_path` in CSV or text is not supported")
        if settings.get("format") == "jsonl":
            keys.insert(0, WILDCARD_KEY)
        return settings | {"records": format_json_path(extractor, keys)}
    if settings.get("format") == "text":
        return settings | {"records": "regex:^(?P<record>.+)$"}
    return settings if settings.get("format") in ("csv", "jsonl") else settings | {"records": "$"}


def build_array_response_guard(settings: CommentedConfig) -> CommentedConfig:
    """Return `on_reply` with a rule that fails a JSON array, if `records` would select other values than Airbyte."""
    if "format" in settings or not str(settings.get("records")).startswith("$[*]"):
        return {}
    return {"on_reply": [dict(_ARRAY_RESPONSE_RULE), *settings.get("on_reply", ())]}


def build_response_body(decoder: Component | None) -> Expression:
    """Return Airbyte's template variable `response`. The tap's own XML format would rename the fields."""
    body = build_variable("body")
    return apply_filter(body, "fromxml", value_type=ValueType.OBJECT) if _is_xml(decoder) else body


def list_extractor_keys(extractor: Component, scope: Scope) -> list[str]:
    """Return the path that a `DpathExtractor` selects."""
    extractor.require_type("DpathExtractor")
    keys = scope.evaluate_path(extractor, "field_path")
    expander = extractor.find_child("record_expander", "RecordExpander")
    if expander is None:
        return keys
    if expander.get_text("on_no_records", "skip") != "skip":
        expander.reject("`on_no_records: emit_parent` is not supported")
    nested_keys = scope.evaluate_path(expander, "expand_records_from_field")
    if not nested_keys:
        return keys
    if not keys:  # The path would depend on whether the response is an array.
        expander.reject("a `record_expander` without a `field_path` is not supported")
    if WILDCARD_KEY not in keys:
        keys.append(WILDCARD_KEY)
    return [*keys, *nested_keys, WILDCARD_KEY]


def convert_normalization(selector: Component, stream: Component) -> CommentedConfig:
    """Return the stream's `schema` if Airbyte casts values to it. Otherwise it has no effect on the records."""
    normalization = selector.get_value("schema_normalization")
    if normalization in (None, "None"):
        return {}
    if normalization != "Default":
        selector.reject("a custom `schema_normalization` is not supported")
    loader = stream.get_child("schema_loader", "JsonFileSchemaLoader")
    schema = _reduce_schema(loader.get_mapping("schema"), depth=0)
    if "properties" not in schema:
        return {}
    # Airbyte leaves a value that it cannot cast unchanged.
    return {"schema": {"properties": schema["properties"]}, "on_type_change": "widen"}


def _is_xml(decoder: Component | None) -> bool:
    return decoder is not None and decoder.type == "XmlDecoder"


def _convert_decoder(decoder: Component | None) -> CommentedConfig:
    while decoder and decoder.type in ("GzipDecoder", "ZipfileDecoder"):  # The tap detects compression.
        decoder = decoder.get_child("decoder")
    if decoder is None or decoder.type == "JsonDecoder":
        return {}
    decoder.require_type(*_FORMATS_BY_DECODER)
    settings: CommentedConfig = {"format": _FORMATS_BY_DECODER[decoder.type]}
    if decoder.type != "CsvDecoder":
        return settings

    settings["csv"] = {"delimiter": decoder.get_text("delimiter", ","), "quote": '"', "header": True, "skip_rows": 0}
    if decoder.get_text("encoding", "utf-8") != "utf-8":
        settings["encoding"] = decoder.get_text("encoding")
    if null_values := decoder.get_list("set_values_to_none"):
        if null_values != [""]:
            decoder.reject("`set_values_to_none` is supported only for the empty string")
        settings["empty_as_null"] = True
    return settings


def _reduce_schema(schema: Any, depth: int) -> CommentedConfig:
    """Keep only the types that Airbyte casts to. It leaves a value with several possible types unchanged."""
    if not isinstance(schema, dict) or depth > _MAX_SCHEMA_DEPTH:
        return {}
    declared_types = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    types = [name for name in declared_types if name not in ("null", None)]
    if isinstance(schema.get("properties"), dict):
        properties = {name: _reduce_schema(child, depth + 1) for name, child in schema["properties"].items()}
        typed_properties = {name: child for name, child in properties.items() if child}
        return {"type": "object", "properties": typed_properties} if typed_properties else {}
    if types == ["array"] and (items := _reduce_schema(schema.get("items"), depth + 1)):
        return {"type": "array", "items": items}
    if len(types) == 1 and types[0] in ("string", "integer", "number", "boolean"):
        return {"type": types[0]}
    return {}
