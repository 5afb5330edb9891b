"""Schema inference, observed through the SCHEMA and RECORD messages of a `StreamEmitter`."""

import copy
import logging
from decimal import Decimal

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from singer_sdk.mapper import PluginMapper

from rest_core.errors import RestError
from rest_core.helpers.json import dumps, loads
from tap_rest.output.emitter import StreamEmitter
from tap_rest.output.selection import PropertySelection
from tap_rest.output.writer import MessageWriter
from tap_rest.schema.inference import FlatteningOptions, SchemaTracker
from tap_rest.schema.serialization import node_from_state

TIMESTAMP = "2024-01-31T09:00:00Z"
CATALOG_COLUMNS = ["id", "o", "l"]


class CapturingWriter(MessageWriter):
    """A message writer that validates each record against the latest schema and stores both.

    Attributes:
        state: The stored column types, which `emit_pages` sets at the end.
    """

    def __init__(self):
        super().__init__()
        self.schemas = []
        self.records = []
        self.state = None

    def write_message(self, message):
        self.schemas.append(copy.deepcopy(message["schema"]))

    def write_records(self, stream_name, records):
        validator = jsonschema.Draft7Validator(self.schemas[-1])
        for record in records:
            decoded_record = record if isinstance(record, dict) else loads(bytes(record))
            validator.validate(decoded_record)
            non_null_fields = {name for name, value in decoded_record.items() if value is not None}
            assert non_null_fields <= self.properties.keys()
            self.records.append(decoded_record)

    @property
    def properties(self):
        return self.schemas[-1]["properties"]

    @property
    def column_types(self):
        return {name: schema.get("format") or schema["type"][0] for name, schema in self.properties.items()}

    def get_column(self, name):
        return [record.get(name) for record in self.records]


def emit_pages(
    *pages, source_format="json", state=None, primary_keys=(), scan=1, allow_widening=False, max_depth=0, deselected=()
):
    """Emit `pages` as one stream and return the `CapturingWriter`. `max_depth` enables flattening."""
    known_columns = {name: node_from_state(stored) for name, stored in (state or {}).items()}
    tracker = SchemaTracker(
        known_columns, {}, primary_keys, allow_widening=allow_widening, flattening=FlatteningOptions(max_depth)
    )
    mapper_config = {"flattening_enabled": max_depth > 0, "flattening_max_depth": max_depth}
    mapper = PluginMapper(mapper_config, logging.getLogger())
    selection = PropertySelection("items", deselected, CATALOG_COLUMNS, primary_keys)
    writer = CapturingWriter()
    emitter = StreamEmitter("items", list(primary_keys), None, tracker, selection, mapper, writer, scan)
    original_pages = copy.deepcopy(pages)

    for page in pages:
        emitter.write_records(page, source_format)
        emitter.finish_page()
        emitter.finish_page()  # A repeated call must not count as another scanned page.
    emitter.finish_scan()

    assert pages == original_pages, "the input records were modified, but child streams also read them"
    writer.state = loads(dumps(tracker.to_state()))
    return writer


def test_types_are_inferred_from_values_and_names():
    record = {
        "code": 1,
        "userId": 1,
        "paid": 1,
        "at": TIMESTAMP,
        "day": "2024-01-31",
        "ok": True,
        "none": None,
        "o": {},
        "l": [],
    }

    output = emit_pages([record], primary_keys=["code"])

    assert output.column_types == {
        "code": "integer",
        "userId": "integer",
        "paid": "number",
        "at": "date-time",
        "day": "string",
        "ok": "boolean",
        "o": "object",
        "l": "array",
    }


@pytest.mark.parametrize("source_format", ["csv", "xml"])
def test_timestamps_in_text_formats_stay_strings(source_format):
    output = emit_pages([{"at": TIMESTAMP}], source_format=source_format)

    assert output.column_types == {"at": "string"}


def test_empty_stream_emits_no_schema():
    assert emit_pages([]).schemas == []


def test_values_are_conformed_on_every_page():
    first_page = [{"n": 1, "at": TIMESTAMP, "text": "", "id": 1}]
    nonconforming_page = [{"n": "", "at": "", "text": {"a": 1}, "id": Decimal("2.0")}]

    output = emit_pages(first_page, nonconforming_page, nonconforming_page)

    assert output.records[1:] == [{"n": None, "at": None, "text": '{"a":1}', "id": 2}] * 2
    assert len(output.schemas) == 1


MIXED_TYPE_PAGES = [[{"v": 1}], [], [{"v": True}], [{"v": Decimal("1.50")}]]


@pytest.mark.parametrize("scan", [pytest.param(2, id="two-pages"), pytest.param(None, id="all-pages")])
def test_mixed_types_within_scan_become_strings(scan):
    output = emit_pages(*MIXED_TYPE_PAGES, scan=scan)

    assert output.get_column("v") == ["1", "true", "1.50"]


def test_mixed_types_after_scan_widen_if_allowed():
    output = emit_pages(*MIXED_TYPE_PAGES, allow_widening=True)

    assert output.get_column("v") == [1, "true", "1.50"]


def test_mixed_types_after_scan_raise_by_default():
    with pytest.raises(RestError, match=r"columns: \{v: \{type: string\}\}"):
        emit_pages(*MIXED_TYPE_PAGES)


@pytest.fixture
def first_run():
    return emit_pages([{"id": 1, "v": "a", "at": TIMESTAMP, "o": {"a": [1]}}])


def test_state_preserves_types_across_runs(first_run):
    second_run = emit_pages([{"id": 2, "v": 5}], state=first_run.state)

    assert second_run.schemas == first_run.schemas
    assert second_run.get_column("v") == ["5"]


@pytest.mark.parametrize(
    ("record", "suggested_type"),
    [
        pytest.param({"id": Decimal("1.5")}, "number", id="fraction-in-integer"),
        pytest.param({"at": "soon"}, "string", id="text-in-timestamp"),
        pytest.param({"o": 1}, "string", id="scalar-in-object"),
    ],
)
def test_conflict_with_state_suggests_wider_type(first_run, record, suggested_type):
    with pytest.raises(RestError, match=f"type: {suggested_type}"):
        emit_pages([record], state=first_run.state)


@pytest.mark.parametrize(
    "pages",
    [
        pytest.param([[{"id": 1}, {"id": ""}]], id="same-page"),
        pytest.param([[{"id": 1}], [{"id": ""}]], id="later-page"),
    ],
)
def test_empty_string_in_numeric_primary_key_is_null(pages):
    with pytest.raises(RestError, match="`id` is null"):
        emit_pages(*pages, primary_keys=["id"])


XML_SINGLE = {"tag": "a", "o": {"line": {"x": "1"}}}
XML_REPEATED = {"tag": ["a", "b"], "o": {"line": [{"x": ["1", "2"]}, None]}}
XML_SINGLE_AS_LISTS = {"tag": ["a"], "o": {"line": [{"x": ["1"]}]}}


def test_repeated_xml_element_is_list_in_every_record():
    output = emit_pages([XML_SINGLE], [XML_REPEATED], [XML_SINGLE], [XML_SINGLE], source_format="xml", scan=2)

    assert output.records == [XML_SINGLE_AS_LISTS, XML_REPEATED, XML_SINGLE_AS_LISTS, XML_SINGLE_AS_LISTS]
    assert len(output.schemas) == 1


def test_repeated_xml_element_is_list_in_later_runs():
    state = emit_pages([XML_SINGLE], [XML_REPEATED], source_format="xml", scan=2).state

    output = emit_pages([XML_SINGLE], source_format="xml", state=state)

    assert output.records == [XML_SINGLE_AS_LISTS]


def test_xml_element_that_repeats_after_scan_suggests_array_type():
    with pytest.raises(RestError, match="type: array"):
        emit_pages([{"o": {"a": "1"}}], [{"o": [{"a": "1"}, {"a": "2"}]}], source_format="xml")


NESTED_PAGES = [[{"o": {"v": 1, "n": 1}}, {"o": {"v": "a", "n": ""}}], [{"o": {"v": 2, "new": [1]}}]]


def test_flattened_fields_have_one_type_each():
    output = emit_pages(*NESTED_PAGES, max_depth=1)

    assert output.records == [{"o__v": "1", "o__n": 1}, {"o__v": "a", "o__n": None}, {"o__v": "2", "o__new": "[1]"}]


def test_conflict_in_flattened_field_suggests_source_path():
    state = emit_pages(*NESTED_PAGES, max_depth=1).state

    with pytest.raises(RestError, match=r"\{o__n: \{from: o.n, type: string\}\}"):
        emit_pages([{"o": {"n": "many"}}], state=state, max_depth=1)


def test_object_with_numeric_keys_collapses_to_map():
    pages = []
    for first_id in range(0, 500, 10):
        objects_by_id = {str(object_id): {"a": 1} for object_id in range(first_id, first_id + 10)}
        pages.append([{"o": objects_by_id}])

    output = emit_pages(*pages)

    assert len(output.schemas) <= 3
    assert "properties" not in output.properties["o"]


def test_deeply_nested_record_has_small_stable_schema():
    record = 1
    for _ in range(40):
        record = {"a": [record]}

    first_output = emit_pages([record])
    second_output = emit_pages([record], state=first_output.state)

    assert len(dumps(first_output.schemas)) < 2000
    assert second_output.schemas == first_output.schemas


def test_deselected_and_uncataloged_fields_are_omitted(caplog):
    deselected = [
        ("properties", "pin"),
        ("properties", "o", "properties", "x"),
        ("properties", "l", "items", "properties", "x"),
    ]
    record = {"id": 1, "pin": 2, "new": 3, "o": {"x": 1, "y": 2}, "l": [{"x": 1}]}

    output = emit_pages([record], deselected=deselected)

    assert output.records == [{"id": 1, "o": {"y": 2}, "l": [{}]}]
    assert "`new`" in caplog.text


COLUMN_NAMES = [f"k{index}" for index in range(30)]
# Each record has two adjacent columns, and the last columns appear first.
SPARSE_RECORDS = [dict.fromkeys(COLUMN_NAMES[start : start + 2], 1) for start in reversed(range(29))]


def test_sparse_records_keep_api_column_order():
    nested_records = [{"o": record} for record in SPARSE_RECORDS]

    output = emit_pages(SPARSE_RECORDS, nested_records)

    assert list(output.properties) == [*COLUMN_NAMES, "o"]
    assert list(output.properties["o"]["properties"]) == COLUMN_NAMES


def test_sparse_records_with_inconsistent_order_keep_all_columns():
    output = emit_pages([*SPARSE_RECORDS, {"k1": 1, "k0": 1}])

    assert output.properties.keys() == set(COLUMN_NAMES)


KEYS = st.sampled_from(["id", "a", 'b"'])
VALUES = st.recursive(
    st.sampled_from([None, True, 1, 2**70, Decimal("1.5"), Decimal("2.0"), "", "5", TIMESTAMP]),
    lambda children: st.lists(children, max_size=2) | st.dictionaries(KEYS, children, max_size=2),
    max_leaves=5,
)
PAGES = st.lists(st.lists(st.dictionaries(KEYS, VALUES), max_size=3), max_size=4)
SOURCE_FORMATS = st.sampled_from(["json", "xml"])
MAX_DEPTHS = st.integers(0, 2)


@given(PAGES, PAGES, SOURCE_FORMATS, MAX_DEPTHS)
def test_widening_emits_every_record_with_valid_schema(first_pages, second_pages, source_format, max_depth):
    pages = first_pages + second_pages

    output = emit_pages(*pages, source_format=source_format, max_depth=max_depth, allow_widening=True)

    assert len(output.records) == sum(map(len, pages))


@given(PAGES, PAGES, SOURCE_FORMATS, MAX_DEPTHS)
def test_column_type_never_changes_without_widening(first_pages, second_pages, source_format, max_depth):
    first_output = emit_pages(*first_pages, source_format=source_format, max_depth=max_depth, scan=None)

    try:
        second_output = emit_pages(
            *second_pages, source_format=source_format, max_depth=max_depth, state=first_output.state
        )
    except RestError as error:
        assert "type conflict" in str(error)
        assert "To fix it" in str(error)
        return

    first_type_by_column = {}
    for schema in first_output.schemas + second_output.schemas:
        for name, column_schema in schema["properties"].items():
            column_type = (column_schema["type"], column_schema.get("format"))
            first_type = first_type_by_column.setdefault(name, column_type)
            assert column_type == first_type
            assert len(column_schema["type"]) == 2  # One type, and null.
