"""The commits of an export are atomic, and its files read as one table across schema changes."""

import errno
import json
import os
import random
from contextlib import closing
from itertools import batched
from pathlib import Path

import duckdb
import pytest

from rest_core.errors import RestError
from tap_rest.config.stream import StreamConfig
from tap_rest.output.export.directory import ExportDirectory, encode_directory_name
from tap_rest.output.export.progress import compute_read_position
from tap_rest.output.export.writer import ExportWriter
from tap_rest.output.writer import ReadOutcome
from tap_rest.schema.inference import SchemaTracker
from tests.support.arrow import drop_null_fields, generate_records, read_exported_table, read_rows
from tests.support.messages import parse_json

SEEDS = range(int(os.environ.get("FAULT_SEEDS", "8")))
STREAM_CONFIGS = {
    "items": StreamConfig.model_construct(name="items"),
    "notes": StreamConfig.model_construct(name="notes", parent="items"),
}


def build_state(**fields):
    return {"bookmarks": {"items": fields}}


def export_pages(path, pages, state, *, tracker=None, **outcome):
    """Run one export, which writes a file for each page and then commits `state`."""
    tracker = tracker or SchemaTracker({}, {}, ["id"], allow_widening=False)
    with ExportDirectory(path) as directory:
        writer = ExportWriter(directory, directory.read_state() or {}, STREAM_CONFIGS, max_buffered_bytes=0)
        with closing(writer):
            for page in pages:
                tracker.infer_types(tracker.find_nonconforming_values(page))
                tracker.freeze_types()
                writer.write_schema({"stream": "items", "key_properties": ["id"]}, tracker.to_json_schema(), "items")
                writer.write_records("items", page)
            writer.finish_stream("items", ReadOutcome(**outcome))
            writer.write_message({"type": "STATE", "value": state})


def read_ids(path):
    return read_exported_table(path / "items")["id"].to_pylist()


@pytest.mark.parametrize("seed", SEEDS)
def test_files_read_as_one_table_across_schema_changes(tmp_path, seed):
    records = generate_records(random.Random(seed), 18)
    tracker = SchemaTracker({}, {}, ["id"], allow_widening=False)

    for run_index, run_records in enumerate(batched(records, 6, strict=True)):
        pages = map(list, batched(run_records, 2, strict=True))
        export_pages(tmp_path, pages, build_state(token=run_index), tracker=tracker)

    assert read_rows(read_exported_table(tmp_path / "items")) == drop_null_fields(records)
    source = (
        f"select * exclude (_sdc_extracted_at) from read_parquet('{tmp_path}/items/*.parquet', union_by_name = true)"
    )
    rows = duckdb.connect().execute(f"select to_json(t) from ({source}) t order by id").fetchall()
    assert drop_null_fields([parse_json(row) for (row,) in rows]) == drop_null_fields(records)


def test_new_column_leaves_earlier_files_unchanged(tmp_path):
    export_pages(tmp_path, [[{"id": 1}]], build_state(token=1))
    [first_path] = (tmp_path / "items").iterdir()
    content = first_path.read_bytes()

    export_pages(tmp_path, [[{"id": 2, "late": True}]], build_state(token=2))

    assert first_path.read_bytes() == content
    assert read_exported_table(tmp_path / "items")["late"].to_pylist() == [None, True]


def test_snapshot_removes_earlier_files_and_their_columns(tmp_path):
    export_pages(tmp_path, [[{"id": 1}], [{"id": 2, "old": True}]], build_state(token=1))

    export_pages(tmp_path, [[{"id": 3}]], build_state(token=1), is_snapshot=True)

    assert read_exported_table(tmp_path / "items").to_pylist() == [{"id": 3}]


@pytest.mark.parametrize("seed", SEEDS)
def test_full_read_leaves_the_latest_row_of_each_key(tmp_path, seed):
    rng = random.Random(seed)
    tracker = SchemaTracker({}, {}, ["id"], allow_widening=False)
    expected_records = {}

    for _ in range(4):
        records = rng.sample(generate_records(rng, 8), 4)
        export_pages(tmp_path, [records[:2], records[2:]], build_state(), tracker=tracker, is_full_read=True)
        expected_records |= {record["id"]: record for record in drop_null_fields(records)}

    rows = read_rows(read_exported_table(tmp_path / "items"))
    assert len(rows) == len(expected_records)
    assert {row["id"]: row for row in rows} == expected_records


@pytest.mark.parametrize("seed", SEEDS)
def test_snapshot_with_repeats_keeps_the_last_row_of_each_key(tmp_path, seed):
    rng = random.Random(seed)
    records = [{"id": rng.randrange(3000), "version": index} for index in range(4600)]
    pages = [records[:50], records[50:4500], records[4500:]]

    export_pages(tmp_path, pages, build_state(), is_snapshot=True, is_full_read=True, has_repeats=True)

    latest_records = {record["id"]: record for record in records}
    expected_records = sorted(latest_records.values(), key=lambda record: record["version"])
    assert read_exported_table(tmp_path / "items").to_pylist() == expected_records


def test_records_without_progress_are_not_published(tmp_path):
    export_pages(tmp_path, [[{"id": 1}]], build_state(token=1))

    export_pages(tmp_path, [[{"id": 2}]], build_state(token=1, columns={"id": "integer"}))

    assert read_ids(tmp_path) == [1]


@pytest.mark.parametrize("failing_index", range(6))
def test_interrupted_commit_is_all_or_nothing(tmp_path, monkeypatch, failing_index):
    export_pages(tmp_path, [[{"id": 1}]], build_state(token=1))
    call_indexes = iter(range(100))
    replace_path = Path.replace

    def replace_or_fail(path, target):
        if next(call_indexes) == failing_index:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace_path(path, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises(RestError, match="No space left"):
        export_pages(tmp_path, [[{"id": 2}], [{"id": 3}], [{"id": 4}]], build_state(token=2), is_snapshot=True)
    assert json.loads((tmp_path / "state.json").read_text()) == build_state(token=1)

    with ExportDirectory(tmp_path) as directory:
        token = directory.read_state()["bookmarks"]["items"]["token"]

    assert read_ids(tmp_path) == {1: [1], 2: [2, 3, 4]}[token]


@pytest.mark.parametrize(
    ("stream_name", "fields", "has_progressed"),
    [
        pytest.param("items", {"query": "a", "seen": None, "resume_checkpoint": []}, False, id="descriptive-fields"),
        pytest.param("items", {"partitions": [{"context": {"a": 1}, "token": None}]}, False, id="empty-partition"),
        pytest.param("items", {"parent": {"query": "a"}}, False, id="empty-parent-bookmark"),
        pytest.param("items", {"deletes": [{"store": "s", "tombstone_run": 0}]}, False, id="delete-detection-started"),
        pytest.param("items", {"deletes": [{"store": "s", "tombstone_run": 1}]}, True, id="tombstones-emitted"),
        pytest.param("items", {"replication_key_value": 0}, True, id="bookmark"),
        pytest.param("items", {"partitions": [{"context": {"a": 1}, "token": "t"}]}, True, id="partition"),
        pytest.param("items", {"parent": {"replication_key_value": 1}}, True, id="parent-bookmark"),
        pytest.param("notes", {"replication_key_value": 1}, False, id="bookmark-of-ancestor"),
        pytest.param("notes", {"resume_checkpoint": [{"pages": []}]}, True, id="checkpoint-of-ancestor"),
    ],
)
def test_read_position_changes_only_with_progress(stream_name, fields, has_progressed):
    initial_position = compute_read_position({}, stream_name, STREAM_CONFIGS)

    position = compute_read_position(build_state(**fields), stream_name, STREAM_CONFIGS)

    assert (position != initial_position) == has_progressed


@pytest.mark.parametrize(
    ("stream_name", "expected_name"),
    [
        pytest.param("Sales.Orders 東京", "Sales.Orders 東京", id="ordinary"),
        pytest.param("../a/b", "%2E%2E%2Fa%2Fb", id="path"),
        pytest.param("a%2Fb", "a%252Fb", id="percent"),
        pytest.param("a=*", "a%3D%2A", id="glob"),
        pytest.param("state.json", "state%2Ejson", id="state-file"),
        pytest.param(".staging", "%2Estaging", id="hidden"),
    ],
)
def test_directory_name_is_safe(stream_name, expected_name):
    assert encode_directory_name(stream_name) == expected_name


def test_long_directory_names_are_short_and_distinct():
    names = {encode_directory_name("東" * 200 + suffix) for suffix in "ab"}

    assert [len(name.encode()) < 255 for name in names] == [True, True]
