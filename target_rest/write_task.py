"""The write task, which is the unit of scheduling."""

from collections.abc import Hashable

from msgspec import Struct, field

from target_rest.records import InputStream, PendingRecord, WriteFailure
from target_rest.routes import Route

# The URL of a task whose `before` steps must run before its URL can be rendered.
URL_PENDING = sentinel("URL_PENDING")

_TASK_OVERHEAD_BYTES = 700


class WriteTask(Struct, eq=False):
    """One record or one batch for a worker to write, and a node in the scheduler's dependency graph.

    A task with no records is a barrier, which completes as soon as all its dependencies have completed.

    Attributes:
        sequence: The task's number, in order of creation.
        stream: The stream that the records belong to.
        route: The route that writes the records.
        records: The records to write.
        routing_failure: The task's result, if its record failed before it could be sent.
        url: The URL key of a single record, `URL_PENDING`, or None if the task is not ordered by URL.
        lookup_key: Identifies the lookup of the `before` steps, if the URL depends on them.
        estimated_bytes: The estimated memory use of the task and its records.
        dependency_count: The number of incomplete dependencies, plus one while it waits for earlier pending URLs.
        dependents: The tasks that depend on this one.
        batch_key: The key that the batch's records share. It is None unless the task is an open batch.
        next_batch: The open batch that receives records whose keys are already in this batch.
    """

    sequence: int
    stream: InputStream
    route: Route
    records: list[PendingRecord] = field(default_factory=list)
    routing_failure: WriteFailure | None = None
    url: Hashable | None = None
    lookup_key: Hashable | None = None
    estimated_bytes: float = _TASK_OVERHEAD_BYTES
    dependency_count: int = 0
    dependents: list[WriteTask] = field(default_factory=list)
    batch_key: str | None = None
    next_batch: WriteTask | None = None

    @property
    def is_open(self) -> bool:
        """Whether the task is a batch that still accepts records."""
        return self.batch_key is not None

    @property
    def record_url(self) -> str | None:
        """The URL of the task's record, or None unless the route's URL depends on the record."""
        if isinstance(self.url, str) and self.route.key_builder.url_identifies_record:
            return self.url
        return None

    def add_dependencies(self, *dependencies: WriteTask) -> None:
        """Make this task wait until `dependencies` have completed."""
        for dependency in dependencies:
            # Consecutive records of a batch often add the same dependency.
            if not dependency.dependents or dependency.dependents[-1] is not self:
                dependency.dependents.append(self)
                self.dependency_count += 1
