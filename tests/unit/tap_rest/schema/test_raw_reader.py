"""`RawRecordReader` decodes only the fields that need it, and stops when that is not worthwhile."""

import json
from unittest import mock

from rest_core.formats.body import SpooledBody
from rest_core.formats.raw_json import JsonFragment, split_json_array
from rest_core.helpers.json import SOURCE_KEY, RawRecord, decode_record
from tap_rest.schema import raw_reader
from tap_rest.schema.inference import SchemaTracker
from tap_rest.schema.raw_reader import MIN_RECORDS_TO_OMIT_COLUMNS, RawRecordReader

BASE_RECORD = {"id": 1, "name": "a", "score": 2, "owner": {"id": 3}}


def build_chunk(records):
    text = json.dumps(records).encode()
    return split_json_array(text, JsonFragment(SpooledBody(text), max_depth=200))


def infer_types(tracker, records):
    tracker.infer_types(tracker.find_nonconforming_values(records))
    tracker.freeze_types()


def create_reader(first_record=BASE_RECORD):
    tracker = SchemaTracker({}, {}, ["id"], allow_widening=False)
    infer_types(tracker, [first_record])
    return RawRecordReader(tracker, None), tracker


def test_rare_nonconforming_record_is_decoded_alone():
    reader, _ = create_reader()
    unusual_record = BASE_RECORD | {"score": ""}

    records = reader.to_records(build_chunk([unusual_record, *[BASE_RECORD] * 99]))

    assert records[0] == unusual_record
    assert set(map(type, records[1:])) == {RawRecord}


def test_new_and_nonconforming_fields_are_decoded_without_the_others():
    reader, _ = create_reader()
    source_records = [BASE_RECORD | {"score": "", "late": True}] * 100

    records = reader.to_records(build_chunk(source_records))

    assert records[0].keys() == {SOURCE_KEY, "id", "score", "late"}
    assert list(map(decode_record, records)) == source_records


def test_records_are_raw_again_once_the_schema_has_a_new_field():
    reader, tracker = create_reader()
    source_records = [BASE_RECORD | {"late": True}] * 100
    reader.to_records(build_chunk(source_records))
    infer_types(tracker, source_records)

    assert set(map(type, reader.to_records(build_chunk(source_records)))) == {RawRecord}


def test_omitted_column_that_reappears_is_preserved():
    reader, _ = create_reader(BASE_RECORD | {f"old_{index}": index for index in range(20)})
    reader.to_records(build_chunk([BASE_RECORD] * MIN_RECORDS_TO_OMIT_COLUMNS))
    source_records = [BASE_RECORD, BASE_RECORD | {"old_7": 7}]

    records = reader.to_records(build_chunk(source_records))

    assert list(map(type, records)) == [RawRecord, dict]
    assert list(map(decode_record, records)) == source_records


def test_field_that_the_profiled_sample_lacks_is_preserved():
    reader, _ = create_reader()
    source_records = [BASE_RECORD, BASE_RECORD | {"odd": True}] * 500

    records = reader.to_records(build_chunk(source_records))

    assert records[1].keys() == {SOURCE_KEY, "id", "odd"}
    assert list(map(decode_record, records)) == source_records


def test_small_pages_with_new_fields_build_few_validators():
    reader, tracker = create_reader()
    with mock.patch.object(raw_reader, "RawRecordValidator", wraps=raw_reader.RawRecordValidator) as spy:
        for page_index in range(100):
            source_records = [BASE_RECORD | {f"key_{page_index}": 1}] * 20

            assert list(map(decode_record, reader.to_records(build_chunk(source_records)))) == source_records
            infer_types(tracker, source_records)

    assert spy.call_count < 30
