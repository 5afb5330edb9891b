"""A seeded model test of `detect_deletes`: random writes, failures, kills and lost states against a model loader.

`DELETE_SEEDS` sets the number of seeds.
"""

import io
import json
import os
import threading
from contextlib import redirect_stdout, suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from random import Random

import pytest

from rest_core.errors import RestError
from tap_rest.tap import RestTap
from tests.support.server import MockResponse

SEED_COUNT = int(os.environ.get("DELETE_SEEDS", "8"))
FAULTY_RUN_COUNT = 7
PAGE_SIZE = 3
KEY_COLUMNS = {"orders": ["id"], "lines": ["id", "_index"], "notes": ["_parent_id", "id"]}
OFFSET_PAGES = {"type": "offset", "param": "offset"}


class Source:
    """Orders with nested lines and paginated notes, which can change between any two requests.

    Attributes:
        absent_keys: The keys that did not exist at some time since the tap last emitted them as records.
    """

    def __init__(self, random):
        self.write_rate = 0
        self.failure_rate = 0
        self.absent_keys = set()
        self._random = random
        self._numbers = count(1)
        self._lock = threading.Lock()
        self._orders = {}
        self._notes = {}
        self._deleted_ids = []
        self._unrestorable_keys = set()
        self._has_total = random.random() < 0.5
        self._sort_field = random.choice(["id", "at"])
        self._is_descending = random.random() < 0.5
        for _ in range(8):
            self._insert_order()

    def get_tables(self):
        """Return one value of each row, by stream and key."""
        rows = {}
        for order_id, order in self._orders.items():
            rows["orders", order_id] = order["value"]
            rows |= {("lines", order_id, index): line["sku"] for index, line in enumerate(order["lines"])}
            rows |= {("notes", order_id, note["id"]): note["value"] for note in self._notes[order_id]}
        return rows

    def write_randomly(self, *, is_during_run=False):
        with self._lock:
            # Two reads cannot reveal a page shift if the key that caused it is created again between them.
            self._unrestorable_keys = self.absent_keys if is_during_run else set()
            previous_keys = self.get_tables().keys()
            writes = [self._insert_order, self._edit_order, self._edit_order, self._delete_order]
            write = self._random.choice(writes) if self._orders else self._insert_order
            write()
            self.absent_keys |= previous_keys - self.get_tables().keys()

    def handle_request(self, request):
        if self._random.random() < self.write_rate:
            self.write_randomly(is_during_run=True)
        if self._random.random() < self.failure_rate:
            return MockResponse({}, 500)
        with self._lock:
            if request.path == "/orders":
                records = [order for order in self._orders.values() if order["at"] >= request.query.get("since", "")]
                records.sort(key=lambda order: order[self._sort_field], reverse=self._is_descending)
            else:
                records = self._notes.get(int(request.path.split("/")[2]), [])
            offset = int(request.query.get("offset", 0))
            body = {"data": records[offset : offset + PAGE_SIZE]}
            return json.loads(json.dumps(body | {"total": len(records)} if self._has_total else body))

    def _insert_order(self):
        can_restore = self._deleted_ids and ("orders", self._deleted_ids[-1]) not in self._unrestorable_keys
        is_restored = can_restore and self._random.random() < 0.3
        order_id = self._deleted_ids.pop() if is_restored else next(self._numbers)
        self._orders[order_id] = {"id": order_id, "at": self._create_timestamp(), "value": 0, "lines": []}
        self._notes[order_id] = []
        self._change_children(order_id)

    def _edit_order(self):
        order = self._random.choice(list(self._orders.values()))
        order["value"] += 1
        if self._random.random() < 0.7:  # Otherwise a bookmark misses the edit.
            order["at"] = self._create_timestamp()
        self._change_children(order["id"])

    def _delete_order(self):
        order_id = self._random.choice(list(self._orders))
        del self._orders[order_id]
        del self._notes[order_id]
        self._deleted_ids.append(order_id)

    def _change_children(self, order_id):
        random = self._random
        self._orders[order_id]["lines"] = [{"sku": next(self._numbers)} for _ in range(random.randrange(4))]
        notes = [note for note in self._notes[order_id] if random.random() < 0.7]
        notes += [{"id": next(self._numbers), "value": 0} for _ in range(random.randrange(4))]
        self._notes[order_id] = notes

    def _create_timestamp(self):
        return (datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=next(self._numbers))).strftime("%FT%TZ")


class Pipe(io.BytesIO):
    """Accepts `max_writes` writes. The tap can do nothing visible afterwards, as if it had been killed."""

    def __init__(self, max_writes):
        super().__init__()
        self._remaining_writes = max_writes

    def write(self, data):
        self._remaining_writes -= 1
        if self._remaining_writes < 0:
            raise BrokenPipeError
        return super().write(data)


def build_streams(random):
    orders = {"path": "/orders", "primary_keys": ["id"], "pagination": OFFSET_PAGES}
    lines = {"name": "lines", "parent": "orders", "explode": "lines"}
    notes = {"path": "/orders/{{ parent.id }}/notes", "parent": "orders", "primary_keys": ["id"]}
    notes |= {"pagination": OFFSET_PAGES, "on_error": random.choice(["fail", "ignore"])}
    if random.random() < 0.75:
        orders |= {"replication_key": "at", "params": {"since": "{{ since }}"}}
        notes["changed_only"] = random.random() < 0.5
    return [orders, lines, notes]


def run_tap(config, state, *, every, max_writes):
    """Return the messages that the tap wrote before it ended."""
    streams = [stream | {"detect_deletes": {"every": every, "max": "100%"}} for stream in config["streams"]]
    pipe = Pipe(max_writes)
    with redirect_stdout(io.TextIOWrapper(pipe)) as stdout:
        tap = RestTap(config=config | {"streams": streams}, state=state)
        tap.state_store.min_emit_interval_seconds = 0
        with suppress(RestError, BrokenPipeError):
            tap.sync_streams(list(KEY_COLUMNS))
        stdout.detach()
    return [json.loads(line) for line in pipe.getvalue().splitlines()]


def get_row_key(message):
    return message["stream"], *(message["record"][column] for column in KEY_COLUMNS[message["stream"]])


def assert_no_false_tombstone(messages, source, absent_keys_at_start):
    """Check the tombstones of one run, and forget the absence of each key that it emitted as a record."""
    emitted_keys = set()
    for message in filter(lambda message: message["type"] == "RECORD", messages):
        key = get_row_key(message)
        if message["record"]["_sdc_deleted_at"] is None:
            emitted_keys.add(key)
            continue
        assert key in source.absent_keys | absent_keys_at_start, f"{key} has a tombstone but was never absent"
        assert key in source.absent_keys or key not in emitted_keys, f"{key} has a tombstone after its record"
    source.absent_keys |= absent_keys_at_start - emitted_keys


def load_messages(messages, rows, state):
    """Apply `messages` to `rows`, and return the last state."""
    for message in messages:
        if message["type"] == "STATE":
            state = message["value"]
        elif message["type"] == "RECORD" and message["record"]["_sdc_deleted_at"]:
            rows.pop(get_row_key(message), None)
        elif message["type"] == "RECORD":
            rows[get_row_key(message)] = message["record"]["sku" if message["stream"] == "lines" else "value"]
    return state


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_loader_equals_the_source_after_one_clean_run(cli, seed):
    random = Random(seed)
    source = Source(Random(seed))
    config = {
        "base_url": cli.start_server(source.handle_request).url,
        "sync_store": str(cli.directory / "sync.db"),
        "retries": {"attempts": 1},
        "concurrency": 1,
        "streams": build_streams(random),
    }
    rows = {}
    state = None
    for run_index in range(FAULTY_RUN_COUNT + 1):
        for _ in range(random.randrange(5)):
            source.write_randomly()
        is_clean = run_index == FAULTY_RUN_COUNT
        fault = None if is_clean else random.choice([None, "failure", "kill", "lost output", "lost state", "no state"])
        source.write_rate = 0 if is_clean else random.choice([0, 0.1, 0.4])
        source.failure_rate = 0.1 if fault == "failure" else 0
        absent_keys_at_start = source.absent_keys
        source.absent_keys = set()

        messages = run_tap(
            config,
            None if fault == "no state" else state,
            every=0 if is_clean else random.choice([0, "7d"]),
            max_writes=random.randrange(6) if fault == "kill" else 10**6,
        )
        assert_no_false_tombstone(messages, source, absent_keys_at_start)
        if fault == "lost output":
            messages = messages[: random.randrange(len(messages))]
        new_state = load_messages(messages, rows, state)
        if fault != "lost state":
            state = new_state

    assert rows == source.get_tables()
