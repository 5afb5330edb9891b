"""Field paths, and the removal of fields from records, schemas and stream map output."""

import copy
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st
from singer_sdk.mapper import PluginMapper

from rest_core.errors import ConfigError
from rest_core.selectors import compile_selector
from rest_core.selectors.removal import build_removal_tree, format_removal_path, parse_removal_paths, prune_value
from rest_core.stream_maps import StreamMapper

PROFILE_SCHEMA = {"type": "object", "properties": {"ssn": {"type": "string"}, "city": {"type": "string"}}}
SCHEMA = {"properties": {"id": {"type": "integer"}, "profile": PROFILE_SCHEMA | {"required": ["ssn"]}}}
RECORD = {"id": 1, "profile": {"ssn": "123", "city": "Oslo"}}
OBJECTS = st.dictionaries(
    st.sampled_from(["a", "b", "a.b"]),
    st.recursive(
        st.integers(0, 1),
        lambda values: st.lists(values, max_size=2) | st.dictionaries(st.sampled_from(["a", "b", "a.b"]), values),
        max_leaves=6,
    ),
)


def remove_path(record, source, separator=None):
    return prune_value(record, build_removal_tree(parse_removal_paths(source, separator)))


def create_mapper(stream_maps, copied_columns=()):
    plugin_mapper = PluginMapper({"stream_maps": stream_maps}, logging.getLogger())
    return StreamMapper(plugin_mapper, "items", copy.deepcopy(SCHEMA), ["id"], copied_columns)


@pytest.mark.parametrize(
    ("source", "record", "expected"),
    [
        pytest.param("$.a.b", {"a": {"b": 1, "c": 2}, "b": 3}, {"a": {"c": 2}, "b": 3}, id="nested"),
        pytest.param("a.b", {"a": [[{"b": 1}], None, 2]}, {"a": [[{}], None, 2]}, id="implicit-list"),
        pytest.param("a[*].b", {"a": {"b": 1, "c": {"b": 2}}}, {"a": {"c": {"b": 2}}}, id="single-item"),
        pytest.param("a[*].b", {"a": {"7": {"b": 1}, "8": None}}, {"a": {"7": {}, "8": None}}, id="keyed-by-id"),
        pytest.param("a[*]", {"a": [1], "b": 1}, {"b": 1}, id="trailing-wildcard"),
        pytest.param("@odata.etag", {"@odata.etag": "x"}, {}, id="dotted-name"),
        pytest.param("['price [USD]']", {"price [USD]": 1}, {}, id="quoted-name"),
        pytest.param("a__b", {"a": {"b": 1}}, {"a": {"b": 1}}, id="no-flattening"),
    ],
)
def test_prune_value(source, record, expected):
    assert remove_path(record, source) == expected


def test_flattened_name_may_contain_the_separator():
    assert remove_path({"account": {"tax_id__c": 1}}, "account__tax_id__c", "__") == {"account": {}}


@pytest.mark.parametrize("source", ["", "a[0]", "$..a", "*.a", "a.*", "[*].a", "a[?(@.b)]"])
def test_unsupported_path_is_rejected(source):
    with pytest.raises(ValueError, match="must be the path of a field"):
        parse_removal_paths(source)


def test_formatted_path_is_parsed_to_the_same_path():
    for path in parse_removal_paths("a.b[*].it's"):
        assert path in parse_removal_paths(format_removal_path(path))


@given(record=OBJECTS, source=st.sampled_from(["$.a", "$.a.b", "$.a[*].b", "$.b.a.b", "$.a[*].a[*].b"]))
def test_selector_finds_nothing_at_a_removed_path(record, source):
    original = copy.deepcopy(record)

    pruned = remove_path(record, source)

    assert compile_selector(source).find_matches_in_data(pruned, {}) == []
    assert record == original


def test_each_stream_map_removes_only_its_own_nested_fields():
    mapper = create_mapper({"copy": {"__source__": "items", "profile.city": None}, "it*": {"profile.ssn": "__NULL__"}})

    assert dict(mapper.map_records([RECORD])) == {
        "items": [{"id": 1, "profile": {"city": "Oslo"}}],
        "copy": [{"id": 1, "profile": {"ssn": "123"}}],
    }
    assert "ssn" not in str(mapper.stream_maps[0].transformed_schema)


def test_stream_map_expression_replaces_the_nested_field():
    mapper = create_mapper({"items": {"profile.ssn": "profile['ssn'][-1]"}})

    assert dict(mapper.map_records([RECORD])) == {"items": [{"id": 1, "profile": {"city": "Oslo"}, "profile.ssn": "3"}]}


@pytest.mark.parametrize("key", ["profile[0].ssn", "$..ssn", "*.ssn"])
def test_stream_map_with_an_unsupported_path_is_a_config_error(key):
    with pytest.raises(ConfigError, match="must be the path of a field"):
        create_mapper({"items": {key: None}})


def test_stream_map_that_would_keep_a_copy_is_a_config_error():
    with pytest.raises(ConfigError, match="profile__ssn"):
        create_mapper({"items": {"profile.ssn": None}}, copied_columns={"profile__ssn"})
