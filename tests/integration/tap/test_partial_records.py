"""Partial records, whose unused fields remain raw JSON, produce the same output as records that are parsed in full."""

import json
import math
import os
import random
from decimal import Decimal
from unittest import mock

import pytest

from rest_core.errors import RestError
from tap_rest.extract import page as page_module
from tap_rest.output import emitter as emitter_module
from tap_rest.schema import raw_reader
from tap_rest.schema.raw_validation import RawRecordValidator
from tap_rest.tap import RestTap

SEED_COUNT = int(os.environ.get("PARTIAL_RECORD_SEEDS", "4"))
PAGE_COUNT = 7
PAGE_SIZE = 20

# The JSON text of the values that each field has on every page.
COMMON_VALUES = {
    "n": ["1", "2.50", "1.0E+2", "0.1234567890123456789012345", "123456789012345678901234567890", "null"],
    "text": ['"é\\n\\"x"', '""', '"\\u2028"', '"}{"', "null"],
    "flag": ["true", "false"],
    "when": ['"2024-01-01T00:00:00.123456789+05:30"', "null"],
    "o": ['{"a": [1, {"b": true}], "c": {"d": 1.10}, "text": "t"}', '{"c": null}', "{}", "null"],
    "o.c": ['{"e": 5}'],
    "lines": ['[{"sku": "a", "price": 1.50}, {"sku": "b", "id": 3}]', "[]", "null"],
    "empty": ["[]"],
    "user_id": ["7"],
}
# The values that need a conversion or a schema change.
UNUSUAL_VALUES = {
    "n": ['""', '"NaN"'],
    "text": ["5", "1.50", '{"a": 1}', "[true]"],
    "when": ['""'],
    "o": ['{"a": "text", "new": 1}', '{"c": {"d": "text"}, "k\\"": 1}', "[]"],
    "lines": ['[{"sku": 1, "note": {}}]'],
    "empty": ['{"k": 1}'],
    "user_id": ["7.0"],
    "sku": ['"outer"'],
    "label": ['"from the source"'],
    "_each_shop": ['"from the source"'],
    "at": ['""', "null"],
}
STREAM = {
    "name": "items",
    "path": "/items",
    "records": "$.data[*]",
    "primary_keys": "id",
    "pagination": {"type": "cursor", "from": "next", "param": "page"},
}
CHILD_TABLE = {"name": "lines", "parent": "items", "records": "$.data[*].lines[*]"}
EXPLODED_CHILD_TABLE = {"name": "lines", "parent": "items", "explode": "lines"}
COLUMNS = {
    "d": "o.c.d",
    "e": "o.c.e",
    "label": "{{ record.text }}-{{ record.id }}",
    "double": "{{ record.user_id * 2 if record.user_id }}",
    "flag": {"type": "string"},
}
VARIANTS = {
    "default": {},
    "scan": {"stream": {"scan": 3}},
    "widen": {"stream": {"on_type_change": "widen"}},
    "added-column": {"stream": {"columns": {"d": "o.c.d"}}},
    "columns": {"stream": {"columns": COLUMNS}},
    "where": {"stream": {"where": "{{ record.flag and record.o.c.d != 2 }}"}},
    "drop-columns": {"stream": {"drop_columns": ["text", "o.c", "lines[*].price", "new_3"]}},
    "deselected": {"deselected": [["text"], ["o", "properties", "c"]]},
    "schema": {"stream": {"schema": {"properties": {"user_id": {"type": "integer"}}}, "where": "{{ record.flag }}"}},
    "for-each": {"stream": {"for_each": {"shop": ["a"]}}},
    "child-table": {"children": [CHILD_TABLE]},
    "explode": {"stream": {"explode": "lines", "primary_keys": ["id", "_index"]}},
    "exploded-child-table": {"children": [EXPLODED_CHILD_TABLE]},
    "exploded-child-table-with-exclusions": {
        "stream": {"drop_columns": ["n"], "columns": {"flag": {"type": "string"}}},
        "deselected": [["text"]],
        "children": [EXPLODED_CHILD_TABLE | {"where": "{{ record.user_id }}", "drop_columns": ["when"]}],
    },
    "child-stream-map": {
        "children": [EXPLODED_CHILD_TABLE],
        "config": {"stream_maps": {"lines": {"text": None, "copy": "id"}}},
    },
    "flattening": {"config": {"flattening_enabled": True, "flattening_max_depth": 1}, "stream": {"scan": 2}},
    "combined": {
        "stream": {"columns": COLUMNS, "where": "{{ record.id % 5 }}", "drop_columns": ["n"], "scan": 2},
        "deselected": [["when"]],
        "children": [CHILD_TABLE],
    },
}


def generate_page(rng, page_index):
    """Return a body in which some fields are rarely or often unusual. The first page has only common values."""
    unusual_names = rng.sample(list(UNUSUAL_VALUES), 2) if page_index else []
    probability = rng.choice([0.03, 0.6])
    records = []
    for record_id in range(PAGE_SIZE * page_index, PAGE_SIZE * (page_index + 1)):
        fields = {"id": str(record_id), "at": f'"2024-01-0{rng.randint(1, 3)}T00:00:00Z"'}
        fields |= {name: rng.choice(values) for name, values in COMMON_VALUES.items() if rng.random() < 0.8}
        fields |= {name: rng.choice(UNUSUAL_VALUES[name]) for name in unusual_names if rng.random() < probability}
        if rng.random() < probability:
            fields[f"new_{page_index}"] = rng.choice(["1.5", "null"])
        members = [f'"{name}": {value}' for name, value in fields.items()]
        rng.shuffle(members)
        records.append("{" + rng.choice([",", ", ", ",\n  "]).join(members) + " }")
    next_page = page_index + 1 if page_index + 1 < PAGE_COUNT else "null"
    return f'{{"data": [{",".join(records)}], "next": {next_page}}}'


def build_catalog(config, deselected_paths):
    tap = RestTap(config=config)
    tap.infer_schemas()  # Otherwise the catalog has no fields, and a deselection removes all of them.
    catalog = tap.catalog_dict
    [entry] = [entry for entry in catalog["streams"] if entry["tap_stream_id"] == "items"]
    breadcrumbs = [["properties", *path] for path in deselected_paths]
    entry["metadata"] = [item for item in entry["metadata"] if list(item["breadcrumb"]) not in breadcrumbs]
    entry["metadata"] += [{"breadcrumb": breadcrumb, "metadata": {"selected": False}} for breadcrumb in breadcrumbs]
    return catalog


def sync_in_process(config, catalog, state, capfd, *, use_passthrough):
    """Run the tap, and return its messages without `time_extracted`, and its error message or None."""
    tap = RestTap(config=config, catalog=catalog, state=json.loads(json.dumps(state)))
    tap.state_store.min_emit_interval_seconds = math.inf  # A periodic STATE message depends on the machine's speed.
    error_message = None
    with mock.patch.object(page_module, "MIN_PASSTHROUGH_BYTES", 0 if use_passthrough else 10**9):
        try:
            tap.sync_streams(tap.selected_stream_names)
        except RestError as error:
            error_message = str(error)
    lines = capfd.readouterr().out.split("\n")[:-1]  # `splitlines` would also split at U+2028.
    return [json.loads(line, parse_float=Decimal) | {"time_extracted": None} for line in lines], error_message


def select_record_messages(messages):
    return [message for message in messages if message["type"] == "RECORD"]


@pytest.mark.parametrize("variant_name", VARIANTS)
@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_partial_records_do_not_change_messages(cli, capfd, monkeypatch, seed, variant_name):
    rng = random.Random(f"{seed} {variant_name}")
    variant = VARIANTS[variant_name]
    monkeypatch.setattr(raw_reader, "BASE_INVALID_COUNT", 1)
    monkeypatch.setattr(raw_reader, "RETRY_AFTER_DECODED_RECORDS", 0)
    if seed % 2:  # Each schema change starts another scan.
        monkeypatch.setattr(emitter_module, "_BASE_SCHEMA_BUDGET_BYTES", 0)
    bodies = [generate_page(rng, page_index) for page_index in range(PAGE_COUNT)]
    server = cli.start_server(lambda request: bodies[int(request.query.get("page", 0))])
    stream = STREAM | {"replication_key": "at"}
    streams = [stream | variant.get("stream", {}), *variant.get("children", [])]
    config = {"base_url": server.url, "streams": streams, **variant.get("config", {})}
    catalog = build_catalog(config, variant["deselected"]) if "deselected" in variant else None

    expected_messages, expected_error = sync_in_process(config, catalog, {}, capfd, use_passthrough=False)
    to_records = RawRecordValidator.to_records
    with mock.patch.object(RawRecordValidator, "to_records", autospec=True, side_effect=to_records) as spy:
        messages, error = sync_in_process(config, catalog, {}, capfd, use_passthrough=True)

    assert error == expected_error
    if error:  # The columns that a failed page has already added depend on the order of inference.
        assert select_record_messages(messages) == select_record_messages(expected_messages)
        return
    assert messages == expected_messages
    assert spy.called or variant_name == "widen"
    state = expected_messages[-1]["value"]
    expected_result = sync_in_process(config, catalog, state, capfd, use_passthrough=False)
    assert sync_in_process(config, catalog, state, capfd, use_passthrough=True) == expected_result


def generate_account_page(page_index):
    records = [
        {"id": record_id, "name": "n", "ssn": "SECRET", "profile": {"pin": "SECRET", "age": 1}, "lines": [{"sku": "a"}]}
        for record_id in range(PAGE_SIZE * page_index, PAGE_SIZE * (page_index + 1))
    ]
    return json.dumps({"data": records, "next": page_index + 1 if page_index + 1 < PAGE_COUNT else None})


def build_account_config(cli, stream_settings, children=(), generate_body=generate_account_page):
    server = cli.start_server(lambda request: generate_body(int(request.query.get("page", 0))))
    return {"base_url": server.url, "streams": [STREAM | stream_settings, *children]}


@pytest.mark.parametrize(
    "stream_map",
    [{"__else__": None, "id": "id", "name": "name"}, {"ssn": None, "profile.pin": None}],
    ids=["allowlist", "nested-field"],
)
def test_child_table_omits_fields_that_a_new_parent_stream_map_removes(cli, capfd, stream_map):
    config = build_account_config(cli, {"scan": 3}, [EXPLODED_CHILD_TABLE])
    first_messages, _ = sync_in_process(config, None, {}, capfd, use_passthrough=True)
    config["stream_maps"] = {"items": stream_map}

    messages, error = sync_in_process(config, None, first_messages[-1]["value"], capfd, use_passthrough=True)

    assert error is None
    assert len(select_record_messages(messages)) == 2 * PAGE_COUNT * PAGE_SIZE
    assert "SECRET" not in str(messages)


@pytest.mark.parametrize(
    ("template", "expected_value"),
    [
        ("{% for record in record.lines %}sku {{ record.sku }}{% endfor %}", "sku a"),
        ("{% set record = record.profile %}age {{ record.age }}", "age 1"),
    ],
)
def test_template_that_shadows_record_reads_every_field(cli, capfd, template, expected_value):
    config = build_account_config(cli, {"columns": {"label": template}})

    messages, error = sync_in_process(config, None, {}, capfd, use_passthrough=True)

    assert error is None
    assert {message["record"]["label"] for message in select_record_messages(messages)} == {expected_value}


def generate_page_with_duplicate_keys(page_index):
    """Return a body in which, after the first page, each record repeats two keys, escaped and with a null value."""
    body = generate_account_page(page_index)
    return body.replace('"lines"', '"s\\u0073n": null, "pro\\u0066ile": null, "lines"') if page_index else body


@pytest.mark.parametrize("scan", [1, 3])
@pytest.mark.parametrize("setting", ["drop_columns", "catalog"])
@pytest.mark.parametrize("path", [["ssn"], ["profile", "pin"]], ids=".".join)
def test_removed_field_is_not_emitted_under_a_duplicate_key(cli, capfd, monkeypatch, path, setting, scan):
    monkeypatch.setattr(page_module, "MIN_PASSTHROUGH_BYTES", 0)
    stream_settings = {"scan": scan, "drop_columns": [".".join(path)] if setting == "drop_columns" else []}
    config = build_account_config(cli, stream_settings, [EXPLODED_CHILD_TABLE], generate_page_with_duplicate_keys)
    breadcrumb = "/properties/".join(path).split("/")
    tap = RestTap(config=config, catalog=build_catalog(config, [breadcrumb]) if setting == "catalog" else None)

    tap.sync_streams(tap.selected_stream_names)

    # A JSON parser would hide the first of two values.
    record_lines = [line for line in capfd.readouterr().out.splitlines() if '"RECORD"' in line]
    assert len(record_lines) == 2 * PAGE_COUNT * PAGE_SIZE
    assert [line for line in record_lines if f'"{path[-1]}"' in line] == []
