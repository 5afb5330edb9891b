"""The target with its sync store in a real PostgreSQL database."""

from tests.support.crm import CrmSync, build_contacts


def test_changes_unknown_outcomes_and_deletes_use_postgres(cli, postgres_url):
    sync = CrmSync(cli)
    sync.config |= {"sync_store": postgres_url, "on_error": "redirect"}
    sync.load_records(build_contacts(5))
    sync.load_without_responses(build_contacts(6))
    records = build_contacts(6)[1:]
    records[0]["name"] = "renamed"

    sync.load_records(records)
    assert sync.methods == ["PATCH"]
    sync.delete_missing()

    assert sync.crm.names == sorted(record["name"] for record in records)
    assert sync.failures == [(5, "unknown")]
