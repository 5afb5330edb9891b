"""A mock CRM that assigns IDs, and a target that syncs records to it with a store."""

import copy
import io
import itertools
import threading
from contextlib import redirect_stdout, suppress

from rest_core.http.errors import RequestError
from tests.support.messages import build_messages, parse_json, serialize_messages
from tests.support.server import BEFORE_STATUS_LINE, MockResponse
lazy from target_rest.target import RestTarget

IDEMPOTENCY_HEADER = "Idempotency-Key"
DISCONNECT = MockResponse(disconnect_after_bytes=BEFORE_STATUS_LINE)
CONTACT_BODY = {"name": "{{ record.name }}"}
BATCH_SETTINGS = {"batch": {"size": 4, "results": "$[*]"}}


def build_routes(stream="items", path="/contacts", body=CONTACT_BODY, **create_settings):
    """Return the routes that delete, update and create the records of `stream`."""
    resource_path = path + "/{{ stored.id }}"
    delete_settings = {"when": "{{ record._sdc_deleted_at }}", "method": "DELETE", "delete_missing": True}
    return [
        {"name": stream, "path": resource_path, **delete_settings},
        {"name": stream, "path": resource_path, "when": "{{ stored.id }}", "method": "PATCH", "body": body},
        {"name": stream, "path": path, "body": body, "store": {"id": "$.id"}, **create_settings},
    ]


def build_contacts(count, **fields):
    return [{"id": index, "name": f"name{index:02}", **fields} for index in range(count)]


def build_tombstone(record_id):
    return {"id": record_id, "_sdc_deleted_at": "2026-01-01T00:00:00Z"}


class MockCrm:
    """A handler for collections whose IDs the server assigns. It rejects an object whose `name` is "invalid".

    A POST has one object or a list. Like Stripe, it repeats the response to an idempotency key, and rejects a known
    key with another body unless `accepts_changed_repeats` is set.

    Attributes:
        objects: The objects, by path.
    """

    def __init__(self):
        self.objects = {}
        self.accepts_changed_repeats = False
        self._ids = itertools.count(500)
        self._exchanges_by_key = {}
        self._lock = threading.Lock()

    @property
    def names(self):
        return sorted(fields["name"] for fields in self.objects.values() if "name" in fields)

    def __call__(self, request):
        with self._lock:
            key = request.headers.get(IDEMPOTENCY_HEADER)
            if key in self._exchanges_by_key:
                original_body, response = self._exchanges_by_key[key]
                is_accepted = original_body == request.body or self.accepts_changed_repeats
                return response if is_accepted else MockResponse({"message": "the key has another body"}, 400)
            response = self._apply_request(request)
            if key:
                self._exchanges_by_key[key] = (request.body, response)
            return response

    def create_object(self, collection_path, fields):
        if fields.get("name") == "invalid":
            return {"error": "name is invalid"}
        object_id = next(self._ids)
        self.objects[f"{collection_path}/{object_id}"] = fields
        return {"id": object_id}

    def _apply_request(self, request):
        if request.method == "POST" and isinstance(request.json, list):
            return MockResponse([self.create_object(request.path, fields) for fields in request.json])
        if request.method != "DELETE" and request.json.get("name") == "invalid":
            return MockResponse({"message": "name is invalid"}, 422)
        if request.method == "POST":
            return MockResponse(self.create_object(request.path, request.json), 201)
        if request.path not in self.objects:
            return MockResponse({"message": "no such object"}, 404)
        if request.method == "DELETE":
            del self.objects[request.path]
        else:
            self.objects[request.path] |= request.json
        return MockResponse({})


class CrmSync:
    """Runs the target in the test process, against one `MockCrm` and with one store.

    Attributes:
        config: The target's settings, which a test may modify.
    """

    def __init__(self, cli):
        self.cli = cli
        self.crm = MockCrm()
        self.server = cli.start_server(self.crm)
        self.store_path = cli.directory / "sync.db"
        self.config = {
            "base_url": self.server.url,
            "retries": {"attempts": 1},
            "sync_store": str(self.store_path),
            "errors_dir": str(cli.directory / "errors"),
            "streams": build_routes(),
        }

    @property
    def methods(self):
        """The sorted methods of the requests of the last run."""
        return sorted(request.method for request in self.server.requests)

    @property
    def failures(self):
        """The ID and the outcome of each record in `errors_dir`."""
        return [(record["id"], record["_sdc_error"]["outcome"]) for record in self.cli.read_records()]

    def load_records(self, records, **options):
        return self.load_messages(build_messages(records), **options)

    def load_messages(self, messages, *, resend_unknown=False, **config):
        """Load messages or their text, and return the emitted states."""
        text = messages if isinstance(messages, str) else serialize_messages(messages)
        with redirect_stdout(io.StringIO()) as stdout:
            self._create_target(config).run_pipeline(io.BytesIO(text.encode()).read, resend_unknown=resend_unknown)
        return list(map(parse_json, stdout.getvalue().splitlines()))

    def load_without_responses(self, records, **options):
        """Load `records` while the API applies each request and then closes the connection."""
        self.server.handler = lambda request: self.crm(request) and DISCONNECT
        with suppress(RequestError):  # It stops the run if the request is idempotent.
            self.load_records(records, **{"on_error": "ignore", **options})
        self.server.handler = self.crm

    def replay_errors(self, **options):
        paths = sorted(self.cli.directory.glob("errors/*"))
        return self.load_messages("".join(path.read_text() for path in paths), **options)

    def delete_missing(self, *, resend_unknown=False, **config):
        self._create_target(config).delete_missing(resend_unknown=resend_unknown)

    def start_process(self, *args, **config):
        config_path = self.cli.write_file("config.json", self.config | config)
        return self.cli.start_process("target-rest", "--config", config_path, *args)

    def _create_target(self, config):
        self.server.requests.clear()
        return RestTarget(config=copy.deepcopy(self.config | config))
