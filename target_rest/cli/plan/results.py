"""The counts and samples of a plan."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

from rest_core.http.error_body import truncate_redacted
from target_rest.config import RouteConfig
from target_rest.counters import StreamCounters
from target_rest.records import DELETED_AT_FIELD, PendingRecord
from target_rest.routes import Route

MAX_SAMPLE_COUNT = 3
MAX_SAMPLE_LENGTH = 300


class PlannedAction(StrEnum):
    """What a route would do with a record."""

    SEND = "send"
    DELETE = "delete"
    SKIP = "skip"
    REJECT = "reject"


def classify_write(method: str | None, record: PendingRecord) -> PlannedAction:
    """Return the action of a write. A deleted record counts as a delete whatever its method is."""
    if method == "DELETE" or record.data.get(DELETED_AT_FIELD):
        return PlannedAction.DELETE
    return PlannedAction.SEND


class RoutePlan:
    """What one item of `streams` would do with the records of one stream.

    Attributes:
        stream_name: The stream's name.
        index: The route's index in `streams`.
        config: The route's settings.
        counts: The number of records for each action.
        counts_by_method: The number of records to send or delete, by HTTP method.
        estimated_count: The number of records for which a `before` step was not sent.
        samples: The first masked samples of each action.
    """

    def __init__(self, stream_name: str, index: int, config: RouteConfig) -> None:
        self.stream_name = stream_name
        self.index = index
        self.config = config
        self.counts = Counter[PlannedAction]()
        self.counts_by_method = Counter[str]()
        self.estimated_count = 0
        self.samples = defaultdict[PlannedAction, list[str]](list)
        self._samples_lock = threading.Lock()

    def add_sample(self, action: PlannedAction, format_sample: Callable[[], str]) -> None:
        """Call `format_sample` and keep its text, unless `action` has enough samples. This method is thread-safe."""
        with self._samples_lock:
            if len(self.samples[action]) < MAX_SAMPLE_COUNT:
                self.samples[action].append(truncate_redacted(format_sample(), MAX_SAMPLE_LENGTH))


@dataclass
class Plan:
    """The result of one simulated run.

    Attributes:
        routes: The plan of each route of each stream that had a record.
        stream_counters: The counts of each stream, which include the records that need no route.
        stop_reason: The first error with which the run would exit, because of a rejected record.
        rejection_reason: Why `delete_missing` would delete nothing.
    """

    routes: dict[Route, RoutePlan] = field(default_factory=dict)
    stream_counters: dict[str, StreamCounters] = field(default_factory=dict)
    stop_reason: str | None = None
    rejection_reason: str | None = None
