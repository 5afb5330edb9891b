"""`detect_deletes` with shards that share a sync store in a real PostgreSQL server."""

import uuid

import psycopg

from tests.support.handlers import serve_by_path

SHARD_COUNT = 2
STREAMS = [
    {"path": "/orders", "primary_keys": ["id"], "replication_key": "at", "detect_deletes": {"every": 0}},
    {"path": "/orders/{{ parent.id }}/notes", "parent": "orders", "primary_keys": ["id"], "detect_deletes": True},
]


def get_deleted_values(results, stream, column):
    records = [record for result in results for record in result.get_records(stream)]
    return sorted(record[column] for record in records if record["_sdc_deleted_at"])


def test_each_tombstone_comes_from_one_shard(cli, postgres_url):
    schema_name = f"deletes_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema_name}")
    location = f"{postgres_url}?options=-csearch_path%3D{schema_name}"
    orders = [{"id": index, "at": f"2024-01-0{index}T00:00:00Z"} for index in range(1, 9)]
    api = cli.start_server(serve_by_path({"/orders": orders}, default=[{"id": 7}]))

    def run_shards(states):
        return [
            cli.run_tap(
                api, STREAMS, state=state, sync_store=location, shard={"index": index, "count": SHARD_COUNT}
            ).assert_success()
            for index, state in enumerate(states)
        ]

    first_results = run_shards([None] * SHARD_COUNT)
    del orders[:4]
    results = run_shards([result.state for result in first_results])
    assert get_deleted_values(results, "orders", "id") == [1, 2, 3, 4]
    assert get_deleted_values(results, "notes", "_parent_id") == [1, 2, 3, 4]
