"""State and catalogs under Meltano, which merges the state of a full refresh into the state that it has stored."""

import re
import subprocess

import pytest
import yaml

from tests.support.meltano import PROJECT_ROOT, MeltanoProject
from tests.support.server import MockResponse
from tests.support.streams import CURSOR_PAGINATION, INCREMENTAL_STREAM, format_test_date

ALL_IDS = [1, 2, 3, 4]


class Pipeline:
    """A Meltano project with the installed commands, and the API that it extracts from and loads into.

    Attributes:
        is_failing: Whether requests for the last page fail.
    """

    def __init__(self, cli):
        self.records = [{"id": day, "at": format_test_date(day), "private": "x"} for day in ALL_IDS]
        self.is_failing = False
        self.sync_token = None
        self._cli = cli
        self._server = cli.start_server(self._handle_request)

    def configure(self, stream, **extras):
        connection = {"base_url": self._server.url, "retries": {"attempts": 1}}
        tap = self._build_plugin("tap-rest") | {"capabilities": ["catalog", "state", "discover"]} | extras
        tap["config"] = connection | {"streams": [{"path": "/items", "pagination": CURSOR_PAGINATION} | stream]}
        target = self._build_plugin("target-rest")
        target["config"] = connection | {"streams": [{"name": "items", "path": "/sink"}]}
        project_config = {
            "default_environment": "dev",
            "environments": [{"name": "dev"}],
            "plugins": {"extractors": [tap], "loaders": [target]},
        }
        self._cli.write_file("meltano.yml", yaml.safe_dump(project_config))

    def run(self, *flags):
        self._server.requests.clear()
        project = MeltanoProject(self._cli.directory)
        return project.run_meltano("run", "--no-install", *flags, "tap-rest", "target-rest")

    def run_failing(self, *flags):
        self.is_failing = True
        self.run(*flags).assert_failure("HTTP 400")
        self.is_failing = False

    def get_loaded_records(self):
        return [request.json for request in self._server.requests if request.path == "/sink"]

    def get_loaded_ids(self):
        return sorted(record["id"] for record in self.get_loaded_records())

    def get_last_query(self):
        return [request.query for request in self._server.requests if request.path == "/items"][-1]

    def _build_plugin(self, name):
        return {"name": name, "namespace": name.replace("-", "_"), "executable": str(self._cli.bin_directory / name)}

    def _handle_request(self, request):
        if request.path == "/sink":
            return {}
        start = int(request.query.get("cursor", 0))
        if start and self.is_failing:
            return MockResponse({}, 400)
        matches = [record for record in self.records if record["at"] >= request.query.get("since", "")]
        stop = start + 2
        return {"data": matches[start:stop], "next": stop if stop < len(matches) else None, "sync": self.sync_token}


@pytest.fixture(scope="module", autouse=True)
def install_meltano():
    subprocess.run(["make", "meltano"], cwd=PROJECT_ROOT, check=True)


@pytest.fixture
def pipeline(cli):
    return Pipeline(cli)


@pytest.mark.parametrize("partitioning", [{}, {"for_each": {"shop": ["a"]}}], ids=["unpartitioned", "partitioned"])
def test_failed_full_refresh_does_not_inherit_the_bookmark_of_another_query(pipeline, partitioning):
    pipeline.configure(INCREMENTAL_STREAM | partitioning)
    pipeline.run().assert_success()
    pipeline.configure(INCREMENTAL_STREAM | partitioning | {"where": "{{ record.id > 0 }}"})
    pipeline.run_failing("--full-refresh")

    pipeline.run().assert_success()

    assert pipeline.get_loaded_ids() == ALL_IDS


def test_failed_full_refresh_is_resumed(pipeline):
    pipeline.configure({"resume": True})
    pipeline.run().assert_success()
    pipeline.run_failing("--full-refresh")

    pipeline.run().assert_success()

    assert pipeline.get_loaded_ids() == [3, 4]


def test_completed_full_refresh_discards_an_earlier_checkpoint(pipeline):
    pipeline.configure({"resume": True})
    pipeline.run_failing()
    pipeline.run("--full-refresh").assert_success()

    pipeline.run().assert_success()

    assert pipeline.get_loaded_ids() == ALL_IDS


def test_full_refresh_replaces_an_object_token(pipeline):
    params = {"sync": "{{ token | list | join if token else '' }}"}
    pipeline.configure({"records": "$.data", "params": params, "incremental": {"token": "$.sync"}})
    pipeline.sync_token = {"old": 1}
    pipeline.run().assert_success()
    pipeline.sync_token = {"new": 1}
    pipeline.run("--full-refresh").assert_success()

    pipeline.run().assert_success()

    assert pipeline.get_last_query()["sync"] == "new"


def test_metadata_extra_overrides_the_replication_method(pipeline):
    pipeline.configure(INCREMENTAL_STREAM, metadata={"items": {"replication-method": "FULL_TABLE"}})
    pipeline.run().assert_success()

    pipeline.run().assert_success()

    assert pipeline.get_loaded_ids() == ALL_IDS


@pytest.mark.parametrize("setting_name", ["columns", "scan"])
def test_suggested_setting_adds_an_excluded_field_to_the_catalog(pipeline, setting_name):
    selection = ["*.*", "!items.private"]
    pipeline.records[-1]["rare"] = 5
    pipeline.configure({}, select=selection)
    warning_result = pipeline.run().assert_success()
    suggestion = re.search(f"`({setting_name}: [^`]+)`", warning_result.stderr)[1]
    pipeline.configure(yaml.safe_load(suggestion), select=selection)

    pipeline.run("--refresh-catalog").assert_success()

    assert {"id": 4, "at": format_test_date(4), "rare": 5} in pipeline.get_loaded_records()
