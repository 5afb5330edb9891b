"""State: fingerprints, bookmarks, resume positions and shard assignment.

Each scenario has two runs. `<scenario>.state.json` is the state after the first. `<scenario>.records.json` has the
keys of the records that each run emitted; the second started from that state, after the API had gained records.
"""

import json
from dataclasses import dataclass

import pytest

from tests.compatibility.mock_api import MockApi
from tests.compatibility.samples import CHILD_TABLE_STREAM, SAMPLES_DIRECTORY, get_record_keys, read_json, run_tap

STATE_DIRECTORY = SAMPLES_DIRECTORY / "state"
# The samples have plaintext secrets in this stream's `_each_key` column, and so in the record hashes in `seen`.
SECRET_STREAM = "secret_partitions"
UNORDERED_LIST_KEYS = {"partitions", "finished", "pages"}
SAMPLE_KEYS_BY_WRAPPED_KEY = {"resume_checkpoint": "resume", "token_object": "token"}


@dataclass(frozen=True)
class Scenario:
    """A config file, and the shard to run it as.

    Attributes:
        exit_code: The exit code of both runs. `resume.yml` has a stream that always fails.
    """

    config_name: str
    shard_index: int | None = None
    exit_code: int = 0

    @property
    def name(self):
        if self.shard_index is None:
            return self.config_name
        return f"{self.config_name}-shard-{self.shard_index}"

    @property
    def state_path(self):
        return STATE_DIRECTORY / f"{self.name}.state.json"

    @property
    def records_path(self):
        return STATE_DIRECTORY / f"{self.name}.records.json"

    def run_tap(self, cli, api, *args):
        server = cli.start_server(api)
        config_path = STATE_DIRECTORY / f"{self.config_name}.yml"
        if self.shard_index is None:
            return run_tap(cli, config_path, server, *args)
        return run_tap(cli, config_path, server, *args, shard={"index": self.shard_index, "count": 2})


SCENARIOS = [
    Scenario("incremental"),
    Scenario("incremental", shard_index=0),
    Scenario("incremental", shard_index=1),
    Scenario("resume", exit_code=1),
    Scenario("resume", shard_index=1, exit_code=1),
    Scenario("odata"),
]
parametrize_scenarios = pytest.mark.parametrize("scenario", SCENARIOS, ids=[scenario.name for scenario in SCENARIOS])


def normalize_state(value):
    """Return state with the lists sorted whose order depends on the order of responses."""
    if not isinstance(value, dict):
        return value
    normalized = {}
    for key, item in value.items():
        if key in UNORDERED_LIST_KEYS:
            normalized[key] = sorted(item, key=serialize_with_sorted_keys)
        else:
            normalized[key] = normalize_state(item)
    return normalized


def convert_to_sample_layout(value):
    """Return state without what the samples predate: explicit nulls, `env`, and the lists around objects."""
    if not isinstance(value, dict):
        return value
    converted = {key: convert_to_sample_layout(item) for key, item in value.items() if item is not None}
    converted.pop("env", None)
    for key, sample_key in SAMPLE_KEYS_BY_WRAPPED_KEY.items():
        for item in converted.pop(key, []):
            converted[sample_key] = item
    return {key: item for key, item in converted.items() if item != {"state_version": 1}}


def omit_secret_stream(values_by_stream):
    return {name: value for name, value in values_by_stream.items() if name != SECRET_STREAM}


def serialize_with_sorted_keys(value):
    return json.dumps(value, sort_keys=True)


@parametrize_scenarios
def test_first_run_matches_sample(cli, scenario):
    expected_state = read_json(scenario.state_path)
    expected_keys = read_json(scenario.records_path)["first_run"]

    result = scenario.run_tap(cli, MockApi(fails_after_first_page=True))

    assert result.exit_code == scenario.exit_code, result.stderr
    bookmarks = normalize_state(convert_to_sample_layout(result.state))["bookmarks"]
    if child_table_state := bookmarks.get(CHILD_TABLE_STREAM):
        child_table_state.get("columns", {}).pop("_parent_id", None)
    assert omit_secret_stream(bookmarks) == omit_secret_stream(normalize_state(expected_state)["bookmarks"])
    assert omit_secret_stream(get_record_keys(result)) == omit_secret_stream(expected_keys)


@parametrize_scenarios
def test_second_run_continues_from_sample_state(cli, scenario):
    expected_keys = read_json(scenario.records_path)["second_run"]
    if CHILD_TABLE_STREAM in expected_keys:  # That release emitted the items of unchanged parent records again.
        first_run_keys = read_json(scenario.records_path)["first_run"][CHILD_TABLE_STREAM]
        expected_keys[CHILD_TABLE_STREAM] = sorted(set(expected_keys[CHILD_TABLE_STREAM]) - set(first_run_keys))

    result = scenario.run_tap(cli, MockApi(has_later_events=True), "--state", str(scenario.state_path))

    assert result.exit_code == scenario.exit_code, result.stderr
    assert omit_secret_stream(get_record_keys(result)) == omit_secret_stream(expected_keys)


def test_secret_partitions_continue_from_sample_bookmarks(cli):
    scenario = Scenario("incremental")
    partitions = read_json(scenario.state_path)["bookmarks"][SECRET_STREAM]["partitions"]
    key_hashes = [partition["context"]["_each_key"] for partition in partitions]

    result = scenario.run_tap(cli, MockApi(has_later_events=True), "--state", str(scenario.state_path))

    # Records 3 and 4 are at the bookmark. They are emitted once more, because their `_each_key` has changed.
    expected_keys = [f"{record_id} _each_key={key_hash}" for record_id in range(3, 8) for key_hash in key_hashes]
    assert get_record_keys(result)[SECRET_STREAM] == sorted(expected_keys)
