"""The stored intent, which stops a rerun from duplicating a write whose outcome is unknown."""

import signal
import threading

import pytest

from rest_core.errors import RestError
from tests.support.crm import BATCH_SETTINGS, DISCONNECT, IDEMPOTENCY_HEADER, build_contacts, build_routes
from tests.support.messages import build_messages, build_records, write_stdin
from tests.support.odata_metadata import build_shop_metadata
from tests.support.odata_service import MockODataService
from tests.support.server import MockResponse


def test_unknown_post_is_sent_only_with_the_flag(sync):
    sync.load_without_responses(build_contacts(1))

    for name in ("name00", "renamed"):
        with pytest.raises(RestError, match=r"unknown outcome.*--resend-unknown"):
            sync.load_records([{"id": 0, "name": name}])
        assert sync.methods == []
    sync.load_records(build_contacts(1), resend_unknown=True)
    assert sync.methods == ["POST"]


def test_blocked_record_is_in_the_errors_directory_once(sync):
    sync.load_without_responses(build_contacts(1), on_error="redirect")
    for _ in range(2):
        sync.load_records(build_contacts(1), on_error="redirect")

    assert sync.failures == [(0, "unknown")]


def test_blocked_record_does_not_stop_the_rest_of_its_batch(sync):
    sync.config["streams"] = build_routes(**BATCH_SETTINGS)
    sync.load_without_responses(build_contacts(1))

    sync.load_records(build_contacts(3), on_error="redirect")

    assert sync.crm.names == ["name00", "name01", "name02"]
    assert sync.failures == [(0, "unknown")]


@pytest.mark.parametrize("batch_settings", [{}, BATCH_SETTINGS], ids=["single", "batch"])
def test_rerun_repeats_each_request_with_its_idempotency_key(sync, batch_settings):
    body = {"name": "{{ record.name }}", "nonce": "{{ uuid() }}"}
    sync.config["streams"] = build_routes(body=body, idempotency_header=IDEMPOTENCY_HEADER, **batch_settings)
    sync.load_without_responses(build_contacts(6))
    records = build_contacts(9)

    sync.load_records(records[::-2] + records[1::2])

    assert sync.crm.names == [record["name"] for record in records]
    sync.load_records(records)
    assert sync.methods == []


def test_incomplete_batch_is_not_resent(sync):
    sync.config["streams"] = build_routes(idempotency_header=IDEMPOTENCY_HEADER, **BATCH_SETTINGS)
    sync.load_without_responses(build_contacts(3))

    sync.load_records(build_contacts(2), on_error="redirect")

    assert sync.methods == []
    assert sync.failures == [(0, "unknown"), (1, "unknown")]


def test_changed_record_is_updated_after_its_key_is_repeated(sync):
    sync.config["streams"] = build_routes(idempotency_header=IDEMPOTENCY_HEADER)
    sync.crm.accepts_changed_repeats = True
    sync.load_without_responses(build_contacts(1))

    sync.load_records([{"id": 0, "name": "renamed"}])

    assert sync.crm.names == ["renamed"]


def test_rejected_repeat_of_a_changed_record_stays_unknown(sync):
    sync.config["streams"] = build_routes(idempotency_header=IDEMPOTENCY_HEADER)
    sync.load_without_responses(build_contacts(1))

    for _ in range(2):
        sync.load_records([{"id": 0, "name": "renamed"}], on_error="redirect")

    assert sync.crm.names == ["name00"]
    assert {outcome for _, outcome in sync.failures} == {"unknown"}


def test_rejected_repeat_of_the_same_record_allows_a_new_key(sync):
    sync.config["streams"] = build_routes(idempotency_header=IDEMPOTENCY_HEADER)
    sync.load_without_responses([{"id": 0, "name": "invalid"}])
    sync.load_records([{"id": 0, "name": "invalid"}], on_error="ignore")

    sync.load_records([{"id": 0, "name": "valid"}])

    assert sync.crm.names == ["valid"]


@pytest.mark.parametrize("batch_settings", [{}, {"batch": {"size": 4, "results": "$[*]", "atomic": True}}])
@pytest.mark.parametrize("template", ["{{ now }}", "{{ record._sdc_sequence }}"])
def test_rejected_repeat_with_another_body_stays_unknown(sync, template, batch_settings):
    body = {"name": "{{ record.name }}", "synced": template}
    sync.config["streams"] = build_routes(body=body, idempotency_header=IDEMPOTENCY_HEADER, **batch_settings)
    sync.load_without_responses(build_contacts(2, _sdc_sequence=0))

    for sequence in (1, 2):
        sync.load_records(build_contacts(2, _sdc_sequence=sequence), on_error="ignore")

    assert sync.crm.names == ["name00", "name01"]


@pytest.mark.parametrize("settings", [{"idempotency_header": "X-Request-Id"}, BATCH_SETTINGS], ids=["header", "batch"])
def test_key_is_not_repeated_in_another_request_format(sync, settings):
    sync.config["streams"] = build_routes(idempotency_header=IDEMPOTENCY_HEADER)
    sync.load_without_responses(build_contacts(1))
    sync.config["streams"][2] |= settings

    sync.load_records(build_contacts(1), on_error="redirect")

    assert sync.methods == []
    assert sync.failures == [(0, "unknown")]


def test_earlier_content_is_sent_again_after_an_unknown_update(sync):
    sync.load_records([{"id": 0, "name": "a"}])
    sync.load_without_responses([{"id": 0, "name": "b"}])

    sync.load_records([{"id": 0, "name": "a"}])

    assert sync.crm.names == ["a"]


def test_record_is_created_again_after_an_unknown_delete(sync):
    sync.load_records(build_contacts(1))
    sync.load_without_responses([{"id": 0, "_sdc_deleted_at": "2026-01-01"}])

    sync.load_records(build_contacts(1))

    assert sync.crm.names == ["name00"]


def test_missing_stored_value_is_an_unknown_outcome(sync):
    sync.config["streams"] = build_routes(store={"id": "$.identifier"})

    with pytest.raises(RestError, match=r"unknown outcome.*`store.id`.*selected nothing"):
        sync.load_records(build_contacts(1))
    sync.load_records(build_contacts(1), on_error="ignore")

    assert sync.methods == []


def test_fallback_post_is_not_repeated(sync):
    fallback = {"method": "POST", "path": "/contacts"}
    route = {
        "name": "items",
        "method": "PUT",
        "path": "/x/{{ record.id }}",
        "on_reply": [{"status": 404, "do": fallback}],
    }
    sync.server.handler = lambda request: DISCONNECT if request.method == "POST" else MockResponse({}, 404)

    for _ in range(2):
        sync.load_records(build_contacts(1), streams=[route], on_error="ignore")

    assert sync.methods == ["PUT"]


@pytest.mark.parametrize("status", [401, 429])
def test_fatal_rejection_leaves_no_unknown_outcome(sync, status):
    sync.server.handler = lambda request: MockResponse({}, status)
    with pytest.raises(RestError, match=str(status)):
        sync.load_records(build_contacts(1))
    sync.server.handler = sync.crm

    sync.load_records(build_contacts(1))

    assert sync.crm.names == ["name00"]


def test_replay_of_a_delivered_record_sends_nothing(sync):
    sync.config |= {"on_error": "redirect", "streams": [{"name": "items", "path": "/contacts"}]}
    sync.server.handler = lambda request: MockResponse({}, 422)
    sync.load_records(build_contacts(1))
    sync.server.handler = sync.crm
    sync.load_records(build_contacts(1))

    sync.replay_errors(resend_unknown=True)

    assert sync.methods == []
    assert sync.failures == []


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM], ids=["SIGKILL", "SIGTERM"])
def test_records_that_wait_for_the_rate_limit_have_no_intent(sync, signal_number):
    has_exited = threading.Event()
    sync.server.handler = lambda request: (sync.crm(request), has_exited.wait())[0]
    process = sync.start_process(rate_limit="1/h")
    write_stdin(process, build_messages(build_contacts(20)))
    sync.cli.wait_until(lambda: sync.crm.objects)
    process.send_signal(signal_number)
    process.wait()
    has_exited.set()

    sync.load_records(build_contacts(20), on_error="redirect")

    assert sync.crm.names == [record["name"] for record in build_contacts(20)]
    assert len(sync.failures) == 1


def test_unknown_odata_batch_insert_is_not_repeated(cli):
    service = MockODataService(cli, build_shop_metadata(4), lambda request: DISCONNECT, sync_store="sync.db")

    for expected_count in (1, 0):
        service.run_target({"batch": {}}, build_messages(build_records(1, 3))).assert_success()
        assert len(service.requests) == expected_count


def test_sigterm_leaves_only_the_sent_records_unknown(sync):
    has_exited = threading.Event()
    sync.server.handler = lambda request: (sync.crm(request), has_exited.wait())[0]
    process = sync.start_process(concurrency=8)
    write_stdin(process, build_messages(build_contacts(20)))
    sync.cli.wait_until(lambda: len(sync.crm.objects) == 8)
    process.terminate()
    process.wait()
    has_exited.set()

    sync.load_records(build_contacts(20), on_error="redirect")

    assert sync.crm.names == [record["name"] for record in build_contacts(20)]
    assert len(sync.failures) == 8
