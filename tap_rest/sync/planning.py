"""Plans which stream trees a run must sync, and starts them in dependency order."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Coroutine, Mapping
from copy import replace
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from msgspec import Struct

from tap_rest.config.dependencies import get_root_name, get_sql_dependencies, iter_stream_and_ancestors
from tap_rest.config.stream import StreamConfig
from tap_rest.output.emitter import StreamEmitter
from tap_rest.pagination.factory import validate_paginator_class
from tap_rest.partitions.context import ContextColumns, ShardFilter
from tap_rest.sync.components import ResolvedStream
from tap_rest.sync.runtime import StreamRuntime, SyncContext


class EmitterFactory(NamedTuple):
    """The outputs of a run.

    Attributes:
        stream_names: The streams that write records, including `<name>_errors` streams.
        create_emitter: Creates the emitter for one of those names, when its stream tree starts.
    """

    stream_names: Collection[str]
    create_emitter: Callable[[str], StreamEmitter]


class StreamTreePlan(Struct, eq=False):
    """A root stream and the descendants to sync with it. It is small, because every plan exists for the entire run.

    Attributes:
        streams: The streams of the tree, each after its parent.
        staged_stream_names: The streams whose records the SQL in `for_each` needs.
    """

    sync_context: SyncContext
    streams: list[ResolvedStream]
    emitter_factory: EmitterFactory
    staged_stream_names: set[str]

    @property
    def root_name(self) -> str:
        """The name of the root stream."""
        return self.streams[0].config.name

    @property
    def has_children(self) -> bool:
        """Whether the tree has more streams than its root."""
        return len(self.streams) > 1

    @property
    def delete_stream_names(self) -> list[str]:
        """The names of the emitted streams that have `detect_deletes`."""
        configs = [stream.config for stream in self.streams if stream.config.detect_deletes]
        return [config.name for config in configs if config.name in self.emitter_factory.stream_names]

    def build_runtime(self) -> StreamRuntime:
        """Create the runtimes and emitters of the tree, and return the runtime of the root."""
        return self._build_subtree(self.streams[0], parent_columns=None, depth=0)

    def _build_subtree(
        self, stream: ResolvedStream, parent_columns: ContextColumns | None, depth: int
    ) -> StreamRuntime:
        name = stream.config.name
        context_columns = ContextColumns(stream.config, parent_columns)
        children = [
            self._build_subtree(child, context_columns, depth + 1)
            for child in self.streams
            if child.config.parent == name
        ]
        error_emitter = None
        if stream.config.on_error == "redirect":
            error_emitter = self._create_emitter_if_selected(_get_error_stream_name(name))
        return StreamRuntime(
            sync_context=self.sync_context,
            resolved_stream=stream,
            context_columns=context_columns,
            depth=depth,
            emitter=self._create_emitter_if_selected(name),
            error_emitter=error_emitter,
            is_staged=name in self.staged_stream_names,
            children=children,
        )

    def _create_emitter_if_selected(self, stream_name: str) -> StreamEmitter | None:
        if stream_name not in self.emitter_factory.stream_names:
            return None
        return self.emitter_factory.create_emitter(stream_name)


def plan_stream_trees(
    sync_context: SyncContext, streams: Mapping[str, ResolvedStream], emitter_factory: EmitterFactory
) -> list[StreamTreePlan]:
    """Plan the trees for the selected streams, their ancestors, and the streams that their SQL queries.

    Raises:
        ConfigError: The paginator class of one of those streams cannot be instantiated.
    """
    stream_configs = {name: stream.config for name, stream in streams.items()}
    required_names, staged_names = _find_required_streams(emitter_factory.stream_names, stream_configs)
    for name in staged_names:
        sync_context.staging_database.register_table(name)

    shard_filter = sync_context.shard_filter
    if not shard_filter.shard_id or not staged_names:
        return _group_into_trees(sync_context, streams, emitter_factory, staged_names)

    # SQL needs every record of a stream, but a shard emits only some. Staging is therefore a separate, unsharded sync.
    sharded_plans = _group_into_trees(sync_context, streams, emitter_factory, set())
    sharded_names = {stream.config.name for plan in sharded_plans for stream in plan.streams}
    # If a stream is synced only for staging, a single shard emits its errors stream.
    error_stream_names = {
        _get_error_stream_name(name) for name in required_names - sharded_names if shard_filter.is_in_shard(name)
    }
    error_stream_names.intersection_update(emitter_factory.stream_names)

    unsharded_context = replace(sync_context, shard_filter=ShardFilter(None))
    error_emitter_factory = emitter_factory._replace(stream_names=error_stream_names)
    staging_plans = _group_into_trees(unsharded_context, streams, error_emitter_factory, staged_names)
    return staging_plans + sharded_plans


async def run_in_dependency_order(
    plans: list[StreamTreePlan],
    dependencies: Mapping[str, Collection[str]],
    get_slot_count: Callable[[bool], int],
    sync_tree: Callable[[StreamTreePlan], Coroutine[Any, Any, None]],
) -> None:
    """Sync each tree once its dependencies have ended and a slot is free. A waiting tree has no task.

    Args:
        plans: The trees to sync.
        dependencies: For the name of each root stream, the root streams that must end before it starts.
        get_slot_count: Returns the maximum number of concurrent trees for a value of `has_children`.
        sync_tree: Syncs one tree. The first exception that it raises is propagated.
    """
    sorter = _create_topological_sorter(plans, dependencies)
    ready_queues: dict[bool, deque[StreamTreePlan]] = {False: deque(), True: deque()}  # By `has_children`.
    running_plans: dict[asyncio.Task[None], StreamTreePlan] = {}
    while sorter.is_active():
        for plan in sorter.get_ready():
            ready_queues[plan.has_children].append(plan)

        for has_children, ready_queue in ready_queues.items():
            running_count = sum(plan.has_children == has_children for plan in running_plans.values())
            free_slot_count = get_slot_count(has_children) - running_count
            for _ in range(min(len(ready_queue), free_slot_count)):
                plan = ready_queue.popleft()
                task = asyncio.create_task(sync_tree(plan))
                running_plans[task] = plan

        finished_tasks, _ = await asyncio.wait(running_plans, return_when=asyncio.FIRST_COMPLETED)
        for task in finished_tasks:
            task.result()
            sorter.done(running_plans.pop(task))


def _get_error_stream_name(stream_name: str) -> str:
    return f"{stream_name}_errors"


def _find_required_streams(
    selected_names: Collection[str], stream_configs: dict[str, StreamConfig]
) -> tuple[set[str], set[str]]:
    """Return the names of all streams to sync, and of those to stage for SQL. Validate their paginator classes."""
    required_names: set[str] = set()
    staged_names: set[str] = set()
    pending_names = [name for name in selected_names if name in stream_configs]
    while pending_names:
        pending_stream = stream_configs[pending_names.pop()]
        for stream in iter_stream_and_ancestors(pending_stream, stream_configs):
            if stream.name in required_names:
                continue
            validate_paginator_class(stream)
            required_names.add(stream.name)
            source_names = get_sql_dependencies(stream, stream_configs)
            staged_names.update(source_names)
            pending_names.extend(source_names)
    return required_names, staged_names


def _group_into_trees(
    sync_context: SyncContext,
    streams: Mapping[str, ResolvedStream],
    emitter_factory: EmitterFactory,
    staged_names: set[str],
) -> list[StreamTreePlan]:
    """Group the emitted and staged streams, with their ancestors, by root stream."""
    stream_configs = {name: stream.config for name, stream in streams.items()}
    members: dict[str, StreamConfig] = {}  # In config order, but with each stream after its parent.
    for name, stream_config in stream_configs.items():
        if name in emitter_factory.stream_names or name in staged_names:
            path_to_root = list(iter_stream_and_ancestors(stream_config, stream_configs))
            for member in reversed(path_to_root):
                members[member.name] = member

    streams_by_root: dict[str, list[ResolvedStream]] = {}
    for name, member in members.items():
        root_name = get_root_name(member, stream_configs)
        streams_by_root.setdefault(root_name, []).append(streams[name])
    return [
        StreamTreePlan(sync_context, tree_streams, emitter_factory, staged_names)
        for tree_streams in streams_by_root.values()
    ]


def _create_topological_sorter(
    plans: list[StreamTreePlan], dependencies: Mapping[str, Collection[str]]
) -> TopologicalSorter[StreamTreePlan]:
    # A root stream has two plans if a shard syncs it both for staging and for output.
    plans_by_root: dict[str, list[StreamTreePlan]] = {}
    sorter: TopologicalSorter[StreamTreePlan] = TopologicalSorter()
    for plan in plans:
        plans_by_root.setdefault(plan.root_name, []).append(plan)
        sorter.add(plan)  # Adding all nodes before any edge preserves the config order.

    for plan in plans:
        for dependency_name in dependencies.get(plan.root_name, ()):
            sorter.add(plan, *plans_by_root.get(dependency_name, ()))
    sorter.prepare()
    return sorter
