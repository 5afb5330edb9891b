"""The conversion of records to Arrow changes no value, on either of its paths or across schema changes."""

import os
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import batched

import msgspec
import pyarrow as pa
import pytest

from rest_core.errors import RestError
from rest_core.helpers.json import dumps_each
from rest_core.helpers.yaml import parse_yaml
from tap_rest.config.batch_files import BatchEncodingConfig
from tap_rest.config.records import ColumnConfig
from tap_rest.output.arrow.batch import ArrowBatch
from tap_rest.output.arrow.converter import ArrowConverter
from tap_rest.output.arrow.evolution import concat_tables
from tap_rest.output.arrow.parser import JsonLinesParser
from tap_rest.output.arrow.table_buffer import TableBuffer
from tap_rest.output.arrow.types import TIMESTAMP_TYPE, build_arrow_schema
from tap_rest.output.arrow.values import is_exact_float
from tap_rest.schema.inference import SchemaTracker
from tests.support.arrow import drop_null_fields, generate_records, read_rows

SEEDS = range(int(os.environ.get("FAULT_SEEDS", "25")))
NUMBER = {"type": "number"}
INTEGER = {"type": "integer"}
STRING = {"type": "string"}
DATE_TIME = {"type": "string", "format": "date-time"}


def create_converter(column_schema, name="value", **options):
    converter = ArrowConverter("items", **options)
    converter.set_schema({"properties": {name: column_schema}})
    return converter


def convert_texts(column_schema, *texts):
    records = [msgspec.Raw(f'{{"value":{text}}}') for text in texts]
    [table] = create_converter(column_schema).convert_records(records)
    return table["value"].to_pylist()


def build_column_schema(**settings):
    return ColumnConfig.model_validate(settings).build_json_schema()


def infer_schema(tracker, records):
    tracker.infer_types(tracker.find_nonconforming_values(records))
    tracker.freeze_types()
    return tracker.to_json_schema()


@pytest.mark.parametrize(
    ("column_schema", "expected_type"),
    [
        pytest.param(DATE_TIME, TIMESTAMP_TYPE, id="date-time"),
        pytest.param({"items": DATE_TIME}, pa.list_(pa.string()), id="nested-date-time"),
        pytest.param({"type": "array"}, pa.list_(pa.null()), id="empty-lists"),
        pytest.param({"type": "object"}, pa.json_(), id="map"),
        pytest.param({"items": {"type": ["string", "number"]}}, pa.json_(), id="mixed-items"),
        pytest.param(
            {"properties": {"a": STRING, "b": {"type": "object"}}},
            pa.struct([("a", pa.string()), ("b", pa.json_())]),
            id="partly-known-object",
        ),
        pytest.param(build_column_schema(precision=10, scale=2), pa.decimal128(10, 2), id="decimal"),
        pytest.param(build_column_schema(scale=0), pa.decimal128(38, 0), id="scale-only"),
        pytest.param(build_column_schema(precision=50, scale=2), pa.decimal256(50, 2), id="wide-decimal"),
        pytest.param(build_column_schema(precision=90, scale=2), pa.string(), id="too-wide-decimal"),
        pytest.param(build_column_schema(type="integer", precision=18), pa.int64(), id="bounded-integer"),
        pytest.param(build_column_schema(type="integer", precision=38), pa.decimal128(38, 0), id="wide-integer"),
    ],
)
def test_column_type_follows_schema(column_schema, expected_type):
    assert build_arrow_schema({"properties": {"value": column_schema}}).types == [expected_type]


@pytest.mark.parametrize(
    ("column_schema", "text", "expected_value"),
    [
        pytest.param(INTEGER, "9223372036854775807", 2**63 - 1, id="largest-integer"),
        pytest.param(INTEGER, "5.0", 5, id="integral-float"),
        pytest.param(NUMBER, "0.30000000000000004", 0.30000000000000004, id="17-digits"),
        pytest.param(NUMBER, "1.50000000000000000000", 1.5, id="trailing-zeros"),
        pytest.param(STRING, '"a","value":"b"', "b", id="duplicate-key"),
        pytest.param({"type": "object"}, '{"a":1e400}', '{"a":1E+400}', id="huge-number-in-json"),
        pytest.param({"type": "string", "format": "date"}, '"2024-02-29"', date(2024, 2, 29), id="date"),
        pytest.param(
            DATE_TIME, '"2024-01-01T02:00:00.5+02:00"', datetime(2024, 1, 1, 0, 0, 0, 500000, UTC), id="offset"
        ),
        pytest.param(DATE_TIME, '"2024-01-01t00:00:00.0000010z"', datetime(2024, 1, 1, 0, 0, 0, 1, UTC), id="7-digits"),
        pytest.param(DATE_TIME, '"2024-01-01T00:00:00.123456789Z"', "2024-01-01T00:00:00.123456789Z", id="nanoseconds"),
    ],
)
def test_value_is_preserved(column_schema, text, expected_value):
    assert convert_texts(column_schema, text, "null") == [expected_value, None]


@pytest.mark.parametrize(
    ("column_schema", "text"),
    [
        pytest.param(INTEGER, "9223372036854775808", id="above-int64"),
        pytest.param(INTEGER, "1" * 30, id="30-digit-integer"),
        pytest.param(INTEGER, "1" * 50, id="50-digit-integer"),
        pytest.param(NUMBER, "9007199254740993", id="integer-above-float64"),
        pytest.param(NUMBER, "0.1234567890123456789012345", id="long-fraction"),
        pytest.param(NUMBER, "1e-400", id="underflow"),
        pytest.param(NUMBER, "1e400", id="overflow"),
        pytest.param(build_column_schema(scale=30), "1234567890.5", id="decimal-overflow"),
        pytest.param(build_column_schema(scale=20), "4235465217673806852", id="decimal-wraparound"),
    ],
)
def test_inexact_number_fails_with_entry_that_fixes_it(column_schema, text):
    with pytest.raises(RestError, match="column `value`") as error_info:
        convert_texts(column_schema, text)
    entry = parse_yaml(str(error_info.value).split("`")[-2].encode(), "entry")
    fixed_schema = build_column_schema(**entry["columns"]["value"])

    [value] = convert_texts(fixed_schema, text)

    assert Decimal(value) == Decimal(text)


def test_inexact_nested_number_names_its_path():
    with pytest.raises(RestError, match=r"`value\.price`.*\{value: \{type: string\}\}"):
        convert_texts({"items": {"properties": {"price": NUMBER}}}, '[null,{"price":0.12345678901234567891}]')


def test_entry_for_flattened_column_has_its_source():
    converter = create_converter(INTEGER, "home__id", flattening_separator="__")

    with pytest.raises(RestError, match=r"\{home__id: \{from: home\.id, type: integer"):
        list(converter.convert_records([{"home__id": 2**64}]))


def test_unpaired_surrogate_fails():
    with pytest.raises(RestError, match="unpaired surrogate"):
        convert_texts(STRING, r'"cut \ud83d"')


@pytest.mark.parametrize("seed", SEEDS)
def test_parser_accepts_only_exact_floats(seed):
    rng = random.Random(seed)
    parser = JsonLinesParser(pa.schema([("value", pa.float64())]))
    for _ in range(40):
        digits = str(rng.randrange(10 ** rng.randint(12, 19)))
        text = rng.choice([digits, f"-0.{digits}", f"{digits[0]}.{digits[1:]}e{rng.randint(-330, 310)}"])
        number = int(text) if text == digits else Decimal(text)
        try:
            [value] = parser.parse_lines(f'{{"value":{text}}}'.encode())["value"].to_pylist()
        except ValueError:
            assert not is_exact_float(number)
        else:
            assert Decimal(repr(value)) == number


@pytest.mark.parametrize("seed", SEEDS)
def test_parser_handles_every_shape(seed):
    records = generate_records(random.Random(seed), 1 + seed)
    json_schema = infer_schema(SchemaTracker({}, {}, ["id"], allow_widening=False), records)

    table = JsonLinesParser(build_arrow_schema(json_schema)).parse_lines(b"\n".join(dumps_each(records)))

    table.validate(full=True)
    assert read_rows(table) == drop_null_fields(records)


@pytest.mark.parametrize("seed", SEEDS)
def test_buffer_preserves_values_across_schema_changes(seed):
    records = generate_records(random.Random(seed), 30)
    tracker = SchemaTracker({}, {}, ["id"], allow_widening=False)
    buffer = TableBuffer(ArrowConverter("items"))

    for page in map(list, batched(records, 3, strict=True)):
        buffer.set_schema(infer_schema(tracker, page))
        buffer.add_records(page)

    assert read_rows(buffer.build_table()) == drop_null_fields(records)


def test_buffer_rejects_small_page_immediately():
    buffer = TableBuffer(create_converter(INTEGER))
    buffer.add_records([{"value": 1}])

    with pytest.raises(RestError):
        buffer.add_records([{"value": 2**63}])

    assert buffer.build_table().to_pylist() == [{"value": 1}]


@pytest.mark.parametrize("text", ["0.30000000000000004", "1.2345678901234566e-7", "4.235465217673807e18"])
def test_batch_file_has_long_floats_as_decimals(text):
    batch = ArrowBatch("items", BatchEncodingConfig(format="arrow"), None)
    batch.set_schema({"properties": {"long": NUMBER, "short": NUMBER}})
    batch.add_records([{"long": Decimal(text), "short": Decimal("0.1")}, {}])

    table = pa.ipc.open_file(batch.encode_file()).read_all()

    assert table.to_pydict() == {"long": [Decimal(text), None], "short": [0.1, None]}


def test_column_becomes_string_if_latest_type_cannot_hold_older_value():
    tables = [pa.table({"value": [2**53 + 1]}), pa.table({"value": [1.5]})]

    assert concat_tables(tables)["value"].to_pylist() == ["9007199254740993", "1.5"]


@pytest.mark.parametrize("timestamp", ["0001-01-01T00:00:00+02:00", "9999-12-31T23:59:59-05:00"])
def test_timestamp_whose_utc_year_is_out_of_range_stays_a_string(timestamp):
    assert convert_texts(DATE_TIME, f'"{timestamp}"') == [timestamp]


def test_first_and_last_utc_times_stay_timestamps():
    timestamps = convert_texts(DATE_TIME, '"0001-01-01T00:00:00Z"', '"9999-12-31T23:59:59.999999Z"', "null")

    assert [timestamp and timestamp.year for timestamp in timestamps] == [1, 9999, None]


def test_sparse_page_is_converted_in_chunks():
    converter = ArrowConverter("items")
    converter.set_schema({"properties": {f"c{index}": NUMBER for index in range(2000)}})

    tables = converter.convert_records([{"c1": 1}] * 600)

    assert [table.num_rows for table in tables] == [500, 100]
