"""Every stream that a run may emit only in part has `bookmark_properties`, which stops a target's deletes."""


def test_streams_that_follow_a_bookmark_are_marked(cli):
    body = {"data": [{"id": 1, "at": "2024-01-01T00:00:00Z", "tags": ["a"]}], "sync": "t1"}
    api = cli.start_server(lambda request: body)
    streams = [
        {"path": "/orders", "primary_keys": ["id"], "replication_key": "at"},
        {"name": "tags", "parent": "orders", "explode": "tags"},
        {"parent": "orders", "path": "/{{ parent.id }}/changed", "changed_only": True},
        {"parent": "orders", "path": "/{{ parent.id }}/all"},
        {"path": "/feed", "params": {"sync": "{{ token }}"}, "incremental": {"token": "$.sync"}},
    ]
    result = cli.run_tap(api, streams, defaults={"pagination": "none"}).assert_success()

    schemas = [message for message in result.messages if message["type"] == "SCHEMA"]
    assert {schema["stream"]: schema.get("bookmark_properties") for schema in schemas} == {
        "orders": ["at"],
        "tags": ["at"],
        "changed": ["at"],
        "all": None,
        "feed": ["_sdc_sync_token"],
    }
