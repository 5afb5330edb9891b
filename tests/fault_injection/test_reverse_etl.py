"""Random snapshots pass through rejections, timeouts and SIGKILLs to an API that assigns IDs.

FAULT_SEEDS sets the number of scenarios of each variant.
"""

import os
import shutil
import threading
from contextlib import suppress
from random import Random

import pytest

from rest_core.errors import RestError
from rest_core.http.errors import RequestError
from tests.support.crm import BATCH_SETTINGS, DISCONNECT, IDEMPOTENCY_HEADER, CrmSync, MockCrm, build_routes
from tests.support.messages import build_messages
from tests.support.server import MockResponse

SEED_COUNT = int(os.environ.get("FAULT_SEEDS", "1"))
RUN_COUNT = 6
KEY_COUNT = 12
FAULT_PROBABILITY = 0.2
KILL_PROBABILITY = 0.3
TIMEOUT_SECONDS = 0.2

IDEMPOTENCY_SETTINGS = {"idempotency_header": IDEMPOTENCY_HEADER}
VARIANTS = {
    "single": {},
    "single-idempotent": IDEMPOTENCY_SETTINGS,
    "batch": BATCH_SETTINGS,
    "batch-idempotent": BATCH_SETTINGS | IDEMPOTENCY_SETTINGS,
}
BODIES_BY_STREAM = {
    "contacts": {"key": "{{ record.id }}", "name": "{{ record.name }}"},
    "deals": {"key": "{{ record.id }}", "contact": "{{ lookup('contacts', record.contact_id).id }}"},
}


class CheckedCrm(MockCrm):
    """Notes each create of a key that it already has, and each delete of a key in `protected_keys`."""

    def __init__(self):
        super().__init__()
        self.protected_keys = set()
        self.violations = []

    def __call__(self, request):
        fields = self.objects.get(request.path)
        if request.method == "DELETE" and fields and fields["key"] in self.protected_keys:
            self.violations.append(f"deleted {fields['key']}")
        return super().__call__(request)

    def create_object(self, collection_path, fields):
        if any(other["key"] == fields["key"] for other in self.objects.values()):
            self.violations.append(f"created {fields['key']} twice")
        return super().create_object(collection_path, fields)


class Scenario:
    """A source that changes between runs, and an API that fails at random."""

    def __init__(self, cli, seed, create_settings):
        self.rng = Random(seed)
        self.crm = CheckedCrm()
        self.crm.accepts_changed_repeats = self.rng.choice([False, True])
        self.sync = CrmSync(cli)
        self.sync.server.handler = self.handle_request
        self.sync.config |= {"on_error": "redirect", "retries": {"attempts": 2, "delay": 0.01}, "streams": []}
        for stream, body in BODIES_BY_STREAM.items():
            routes = build_routes(stream, f"/{stream}", body, **create_settings)
            routes[0]["delete_missing"] = {"max": "100%"}
            self.sync.config["streams"] += routes
        self.tables = {"contacts": {}, "deals": {}}
        self.run_number = 0
        self.fault_probability = FAULT_PROBABILITY
        self._lock = threading.Lock()
        self._process = None
        self._requests_until_kill = 0

    def handle_request(self, request):
        with self._lock:
            if request.headers["X-Run"] != str(self.run_number):
                return DISCONNECT  # Its process has ended, so the request counts as lost.
            self._requests_until_kill -= 1
            if self._process and self._requests_until_kill == 0:
                self._process.kill()
            fault = None
            if self.rng.random() < self.fault_probability:
                fault = self.rng.choice(["rejection", "lost request", "lost response", "timeout"])
            if fault == "rejection":
                return MockResponse({"message": "try again later"}, 409)
            response = DISCONNECT if fault == "lost request" else self.crm(request)
        if fault == "timeout":
            threading.Event().wait(2 * TIMEOUT_SECONDS)
        return DISCONNECT if fault == "lost response" else response

    def change_source(self):
        for index in range(KEY_COUNT):
            self._change_record("contacts", f"contact{index}", {"name": self.rng.choice(["a", "b", "c", "invalid"])})
        contact_ids = [None, *self.tables["contacts"]]
        for index in range(KEY_COUNT):
            self._change_record("deals", f"deal{index}", {"contact_id": self.rng.choice(contact_ids)})
        for deal in self.tables["deals"].values():
            if deal["contact_id"] not in contact_ids:
                deal["contact_id"] = None
        self.crm.protected_keys = {key for table in self.tables.values() for key in table}

    def build_input(self, *, activates_version):
        messages = []
        for stream in self.rng.sample(list(self.tables), k=2):
            table = self.tables[stream]
            messages += build_messages(self.rng.sample(list(table.values()), k=len(table)), stream)
            if activates_version:
                messages.append({"type": "ACTIVATE_VERSION", "stream": stream, "version": self.run_number})
        return messages

    def start_run(self):
        """Return the settings of the next run."""
        with self._lock:
            self.run_number += 1
        timeout_seconds = TIMEOUT_SECONDS if self.fault_probability else 60
        return {"headers": {"X-Run": str(self.run_number)}, "timeout": timeout_seconds}

    def run_with_faults(self):
        config = self.start_run()
        messages = self.build_input(activates_version=self.rng.random() < 0.5)
        if self.rng.random() < KILL_PROBABILITY:
            self._requests_until_kill = self.rng.randint(1, 10)
            self._process = self.sync.start_process(**config)
            result = self.sync.cli.wait_for_exit(self._process, messages)
            assert "Traceback" not in result.stderr
            self._process = None
        else:
            with suppress(RequestError):  # Repeated faults stop the run.
                self.sync.load_messages(messages, **config)
        with suppress(RestError):  # It is refused after a failed run.
            self.sync.delete_missing(**self.start_run())

    def find_differences(self):
        """Return the keys whose objects in the API differ from the source."""
        paths_by_key = {fields["key"]: path for path, fields in self.crm.objects.items()}
        expected = {key: {"key": key, "name": record["name"]} for key, record in self.tables["contacts"].items()}
        for key, deal in self.tables["deals"].items():
            contact_path = paths_by_key.get(deal["contact_id"], "/0")
            expected[key] = {"key": key, "contact": deal["contact_id"] and int(contact_path.rpartition("/")[2])}
        actual = {fields["key"]: fields for fields in self.crm.objects.values()}
        return {key for key in expected | actual if expected.get(key) != actual.get(key)}

    def _change_record(self, stream, key, fields):
        table = self.tables[stream]
        if key in table and self.rng.random() < 0.2:
            del table[key]
        elif self.rng.random() < (0.3 if key in table else 0.6):
            table[key] = {"id": key, **fields}


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize("variant", VARIANTS)
def test_api_converges_without_duplicates_or_wrong_deletes(cli, variant, seed):
    scenario = Scenario(cli, f"{variant} {seed}", VARIANTS[variant])
    for _ in range(RUN_COUNT):
        scenario.change_source()
        scenario.run_with_faults()

    shutil.rmtree(cli.directory / "errors", ignore_errors=True)
    scenario.fault_probability = 0
    scenario.sync.load_messages(scenario.build_input(activates_version=False), **scenario.start_run())
    scenario.sync.delete_missing(**scenario.start_run())

    assert scenario.crm.violations == []
    assert scenario.find_differences() <= {key for key, _ in scenario.sync.failures}
    assert len(scenario.find_differences()) < len(scenario.crm.protected_keys)
