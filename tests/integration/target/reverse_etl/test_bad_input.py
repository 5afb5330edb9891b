"""Invalid configs, records and stores, and what never reaches the store."""

import resource

import pytest

from rest_core.errors import ConfigError, RestError
from tests.support.crm import build_contacts, build_routes
from tests.support.messages import build_messages, build_state_messages, write_stdin
from tests.support.sync_store import execute_sql

DELETE_ROUTE = build_routes()[0] | {"path": "/contacts/{{ record.id }}"}


@pytest.mark.parametrize(
    "settings",
    [
        {"store": {"id": "$.id"}},
        {"changed_only": True},
        {"delete_missing": {}},
        {"when": "{{ stored.id }}"},
        {"body": "{{ lookup('a', 1) }}"},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_setting_requires_a_store(sync, settings):
    with pytest.raises(ConfigError, match=r"requires `sync_store`.*`sync_store: sync.db`"):
        sync.load_records([], sync_store=None, streams=[{"path": "/items", **settings}])


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        pytest.param({"store": {"id": "$.id"}, "body": "{{ stored.idd }}"}, "`stored.idd` is undefined", id="typo"),
        pytest.param({"store": {"all": "$"}}, "whole response", id="whole-response"),
        pytest.param({"store": {"id": "$.id"}, "batch": {}}, "requires `batch.results`", id="batch"),
        pytest.param({"delete_missing": True}, "route for deleted records", id="no-delete-route"),
        pytest.param(DELETE_ROUTE | {"delete_missing": {"max": "most"}}, "percentage", id="limit"),
        pytest.param({"body": "{{ lookup('a', auth.id) }}"}, "both `lookup` and `auth`", id="late-key"),
    ],
)
def test_invalid_route_is_a_config_error(sync, settings, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        sync.load_records([], streams=[{"path": "/items", **settings}])


@pytest.mark.parametrize("key", [None, ""], ids=["null", "empty"])
def test_null_key_fails_the_record(sync, key):
    sync.load_records([{"id": key, "name": "a"}, {"id": 1, "name": "b"}], on_error="redirect")

    assert sync.crm.names == ["b"]
    assert "Null key" in sync.cli.read_records()[0]["_sdc_error"]["message"]


def test_other_key_fields_are_refused(sync):
    sync.load_records(build_contacts(1))

    with pytest.raises(RestError, match=r"primary keys \['name'\] differ"):
        sync.load_messages(build_messages(build_contacts(1), keys=("name",)))


def test_store_of_another_api_is_refused_until_api_id_names_it(sync):
    sync.load_records(build_contacts(1))
    sync.config["base_url"] += "/v2"

    with pytest.raises(RestError, match="another API"):
        sync.delete_missing()
    with pytest.raises(RestError, match="another API") as raised:
        sync.load_records(build_contacts(1))
    sync.load_records(build_contacts(1), api_id=str(raised.value).split('"')[1])

    assert sync.methods == []


def test_store_of_a_newer_version_is_refused(sync):
    execute_sql(str(sync.store_path), "UPDATE sync_store_info SET format_version = 99")

    with pytest.raises(RestError, match="version 99"):
        sync.load_records(build_contacts(1))
    assert sync.methods == []


def test_second_process_fails_at_once(sync):
    process = sync.start_process()
    write_stdin(process, build_messages(build_contacts(1)))
    sync.cli.wait_until(lambda: sync.crm.objects)

    with pytest.raises(RestError, match="locked by another process"):
        sync.load_records(build_contacts(2))
    sync.cli.wait_for_exit(process).assert_success()


def test_full_disk_loses_and_duplicates_nothing(sync):
    records = build_contacts(90)
    process = sync.start_process(on_error="ignore")
    write_stdin(process, build_messages(records[:1]))
    sync.cli.wait_until(lambda: sync.crm.objects)
    max_file_bytes = sync.store_path.with_name("sync.db-wal").stat().st_size + 20_000
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    result = sync.cli.wait_for_exit(process, build_messages(records[1:]) + build_state_messages(n=1))

    result.assert_failure("`sync_store`", "disk")
    assert result.state == {}
    with pytest.raises(RestError, match="last run"):
        sync.delete_missing()
    sync.load_records(records, on_error="redirect")
    # An intent that was committed just before the disk became full stays unknown, even if its request was not sent.
    unknown_names = {records[record_id]["name"] for record_id, outcome in sync.failures if outcome == "unknown"}
    assert len(set(sync.crm.names)) == len(sync.crm.names)
    assert unknown_names.union(sync.crm.names) == {record["name"] for record in records}


@pytest.mark.parametrize(
    ("selector", "expected_message"),
    [pytest.param("$.token", "a credential", id="credential"), pytest.param("$.data", "whole record", id="record")],
)
def test_credentials_and_records_never_reach_the_store(sync, selector, expected_message):
    sync.server.handler = lambda request: {"token": "secret-token-value", "data": {"id": 5, **request.json}}
    sync.config |= {"auth": {"type": "bearer", "token": "secret-token-value"}}
    sync.config["streams"] = build_routes(store={"id": selector})

    with pytest.raises(RestError, match=expected_message):
        sync.load_records([{"id": 1, "name": "private-name"}])

    assert b"secret-token-value" not in sync.store_path.read_bytes()
    assert b"private-name" not in sync.store_path.read_bytes()


def test_dry_run_leaves_the_store_as_it_is(sync, capsys):
    sync.load_records(build_contacts(3))
    sync.load_records(build_contacts(2))
    stored_bytes = sync.store_path.read_bytes()

    sync.load_records([{"id": 0, "name": "name00"}, {"id": 1, "name": "b"}, {"id": 7, "name": "c"}], dry_run=True)
    sync.delete_missing(dry_run=True)

    methods = [line.split()[0] for line in capsys.readouterr().err.splitlines() if sync.server.url in line]
    assert methods == ["PATCH", "POST", "DELETE"]
    assert sync.store_path.read_bytes() == stored_bytes
