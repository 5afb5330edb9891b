"""Asynchronous bulk writes to Meilisearch. Requires MEILISEARCH_URL and MEILISEARCH_KEY."""

import os
import uuid
from types import SimpleNamespace

import requests

from tests.support.messages import build_messages

POLL = {"until": "{{ body.status == 'succeeded' }}", "fail_when": "{{ body.status == 'failed' }}", "every": 0.05}


def test_invalid_document_in_a_batch_is_the_only_one_rejected(cli):
    server = SimpleNamespace(url=os.environ["MEILISEARCH_URL"])
    token = os.environ["MEILISEARCH_KEY"]
    path = f"/indexes/{uuid.uuid4().hex}/documents"
    route = {
        "name": "items",
        "path": path,
        "batch": {"size": 20, "atomic": True},
        "then": [{"path": "/tasks/{{ response.body.taskUid }}", "poll": POLL}],
    }
    valid_records = [{"id": f"doc{index:02}", "name": f"Ünï {index}"} for index in range(49)]
    messages = build_messages([*valid_records[:27], {"id": "has a space"}, *valid_records[27:]])

    result = cli.run_target(server, route, messages, auth={"type": "bearer", "token": token}, on_error="redirect")

    result.assert_success()
    assert "49 sent, 0 skipped, 1 rejected, 0 unknown" in result.stderr
    (failed_record,) = cli.read_records()
    assert (failed_record["id"], failed_record["_sdc_error"]["outcome"]) == ("has a space", "rejected")
    assert "identifier" in failed_record["_sdc_error"]["message"]
    response = requests.get(f"{server.url}{path}?limit=100", headers={"Authorization": f"Bearer {token}"})
    assert sorted(response.json()["results"], key=lambda document: document["id"]) == valid_records
