"""`delete_missing`, by ACTIVATE_VERSION and by `--delete-missing`."""

import json

import pytest

from rest_core.errors import RestError
from tests.support.cli import PROCESS_TIMEOUT_SECONDS
from tests.support.crm import build_contacts, build_routes
from tests.support.messages import build_messages
from tests.support.server import MockResponse

SCHEMA, *RECORDS = build_messages(build_contacts(4))


@pytest.fixture(autouse=True)
def load_four_contacts(sync):
    sync.load_messages([SCHEMA, *RECORDS])


def activate(version):
    return {"type": "ACTIVATE_VERSION", "stream": "items", "version": version}


def build_versioned(index, version=2):
    return RECORDS[index] | {"version": version}


@pytest.mark.parametrize(
    ("messages", "expected_count"),
    [
        pytest.param([build_versioned(0), activate(2)], 1, id="after-the-records"),
        pytest.param([RECORDS[0], activate(2)], 1, id="unversioned-records"),
        pytest.param([activate(1), build_versioned(0), activate(2), activate(2)], 1, id="repeated-afterwards"),
        pytest.param([activate(1), RECORDS[0], activate(2)], 1, id="other-version-announced"),
        pytest.param([activate(2)], 4, id="no-records"),
        pytest.param([activate(2), build_versioned(0), activate(2)], 4, id="not-the-first"),
        pytest.param([build_versioned(0), activate(2), build_versioned(1)], 4, id="record-follows"),
        pytest.param([build_versioned(0), activate(3)], 4, id="other-version"),
    ],
)
def test_activate_version_deletes_only_after_a_snapshot(sync, messages, expected_count):
    sync.load_messages([SCHEMA, *messages])

    assert len(sync.crm.objects) == expected_count


def test_keys_of_an_earlier_run_of_the_version_are_kept(sync):
    sync.load_messages([SCHEMA, build_versioned(0)])
    sync.load_messages([SCHEMA, build_versioned(1), activate(2)])

    assert sync.crm.names == ["name00", "name01"]


@pytest.mark.parametrize(
    ("earlier_runs", "is_complete"),
    [
        pytest.param([[activate(2), RECORDS[0]]], False, id="announced-version"),
        pytest.param([[build_versioned(2, version=1), build_versioned(0)]], False, id="two-versions-in-one-chunk"),
        pytest.param([[build_versioned(0)], [build_versioned(2, version=3)]], False, id="other-version-in-between"),
        pytest.param([[build_versioned(0, version=1)], [build_versioned(0, version=3)]], True, id="other-versions"),
    ],
)
def test_key_is_kept_only_if_its_version_is_resumed(sync, earlier_runs, is_complete):
    for messages in earlier_runs:
        sync.load_messages([SCHEMA, *messages])

    sync.load_messages([SCHEMA, build_versioned(1), activate(2)])

    assert ("name00" not in sync.crm.names) == is_complete


def test_activate_version_applies_to_the_mapped_stream(sync):
    messages = [message | {"stream": "users"} for message in (SCHEMA, RECORDS[0], activate(2))]

    sync.load_messages(messages, stream_maps={"users": {"__alias__": "items"}})

    assert sync.crm.names == ["name00"]


def test_activate_version_can_be_ignored(sync):
    sync.load_messages([SCHEMA, RECORDS[0], activate(2)], process_activate_version_messages=False)

    assert sync.methods == []


def test_rejected_and_skipped_records_are_present(sync):
    sync.config["streams"].insert(0, {"name": "items", "when": "{{ record.name == 'skipped' }}", "skip": True})
    sync.load_records([{"id": 0, "name": "invalid"}, {"id": 1, "name": "skipped"}], on_error="ignore")

    sync.delete_missing()

    assert sync.crm.names == ["name00", "name01"]


def test_deleted_key_is_not_deleted_twice(sync):
    sync.load_records(build_contacts(3))
    sync.delete_missing()
    sync.delete_missing()

    assert sync.methods == []


def test_deleted_record_has_its_keys_in_their_types(sync):
    sync.config["streams"][0] |= {"method": "PATCH", "body": {"name": "{{ record.name }}", "key": "{{ record.id }}"}}
    sync.load_records(build_contacts(3))

    sync.delete_missing()

    assert [request.json for request in sync.server.requests] == [{"name": None, "key": 3}]


@pytest.mark.parametrize(
    ("messages", "expected_message"),
    [
        pytest.param([SCHEMA | {"bookmark_properties": ["id"]}, RECORDS[0]], "bookmark_properties", id="incremental"),
        pytest.param(build_messages([{"id": None, "name": "name00"}]), "null key", id="null-key"),
    ],
)
def test_unsafe_snapshot_is_refused(sync, messages, expected_message):
    sync.config["on_error"] = "ignore"

    with pytest.raises(RestError, match=expected_message):
        sync.load_messages([*messages, activate(2)])
    sync.load_messages(messages)
    with pytest.raises(RestError, match=expected_message):
        sync.delete_missing()

    assert len(sync.crm.objects) == 4


@pytest.mark.parametrize(
    ("messages", "config"),
    [
        pytest.param("not JSON\n", {}, id="invalid-input"),
        pytest.param(build_messages([{"id": 0, "name": "invalid"}]), {"fail_at_end": True}, id="fail_at_end"),
    ],
)
def test_failed_last_run_is_refused(sync, messages, config):
    sync.load_records(build_contacts(3))
    with pytest.raises(RestError):
        sync.load_messages(messages, **config)

    with pytest.raises(RestError, match="last run did not exit with status 0"):
        sync.delete_missing()


def test_stream_absent_from_the_last_run_is_untouched(sync):
    sync.config["streams"] += build_routes("others", "/others")
    sync.load_records(build_contacts(1))
    sync.load_messages(build_messages(build_contacts(1), "others"))

    sync.delete_missing()

    assert sync.methods == []


def test_replay_and_dry_run_are_not_runs(sync):
    sync.server.handler = lambda request: MockResponse({}, 422)
    sync.load_records([*build_contacts(3), {"id": 9, "name": "replayed"}], on_error="redirect")
    sync.server.handler = sync.crm
    sync.replay_errors()
    sync.replay_errors()
    sync.load_records(build_contacts(1), dry_run=True)

    sync.delete_missing()

    assert sync.crm.names == ["name00", "name01", "name02", "replayed"]


def test_limit_can_be_raised_after_a_refusal(sync):
    sync.load_records(build_contacts(12))
    sync.load_records(build_contacts(1))
    with pytest.raises(RestError, match=r"11 of 12 .*`delete_missing.max`"):
        sync.delete_missing()
    sync.config["streams"][0]["delete_missing"] = {"max": 11}

    sync.delete_missing()

    assert sync.crm.names == ["name00"]


def test_delete_to_a_wrong_path_keeps_the_stored_values(sync):
    sync.load_records(build_contacts(3))
    sync.server.handler = lambda request: MockResponse({"message": "no such route"}, 404)
    with pytest.raises(RestError, match="path may not exist"):
        sync.delete_missing()
    sync.server.handler = sync.crm

    sync.delete_missing()

    assert len(sync.crm.objects) == 3


def test_missing_key_is_not_sent_to_an_update_route(sync):
    sync.config["streams"][0]["when"] = "{{ record._sdc_deleted_at and record.name }}"
    sync.load_records(build_contacts(3))

    with pytest.raises(RestError, match="not one for deleted records"):
        sync.delete_missing()
    assert sync.methods == []


def test_missing_key_whose_create_is_unknown_is_reported(sync):
    sync.load_without_responses(build_contacts(5))
    sync.load_records(build_contacts(4))

    with pytest.raises(RestError, match="Delete it in the API"):
        sync.delete_missing()
    sync.delete_missing(resend_unknown=True)
    sync.delete_missing()


def test_command_reads_meltano_variables_and_no_input(sync):
    sync.load_records(build_contacts(3))
    settings = sync.config | {"params": {"apiVersion": 2}, "params_apiVersion": 2}
    for name, value in settings.items():
        sync.cli.env[f"TARGET_REST_{name.upper()}"] = value if isinstance(value, str) else json.dumps(value)

    process = sync.cli.start_process("target-rest", "--config", "ENV", "--delete-missing")

    assert process.wait(PROCESS_TIMEOUT_SECONDS) == 0
    assert [request.query for request in sync.server.requests] == [{"apiVersion": "2"}]
