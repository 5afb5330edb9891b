"""`target-rest --plan`: prints what a run, and `--delete-missing` after it, would change.

Both are simulated by the real pipeline, with sinks that send no write and a temporary copy of the sync store.
"""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from rest_core.signals import run_interruptible
from rest_core.sync_store.store import SyncStore
from target_rest.cli.plan.pipeline import PlanPipeline
from target_rest.cli.plan.report import format_plan
from target_rest.cli.plan.results import Plan
from target_rest.cli.plan.scratch_store import open_scratch_store
from target_rest.delivery.deletion import UnsafeDeleteError
from target_rest.reader import ReadFunction
from target_rest.target import RestTarget


def run_plan(target: RestTarget, read_input: ReadFunction | None, *, resend_unknown: bool) -> None:
    """Print the plan to standard error, because standard output is usually saved as state.

    Args:
        target: The configured target, which must have `dry_run` set.
        read_input: Reads the Singer messages. With None, only `--delete-missing` is planned.
        resend_unknown: Whether the run would have `--resend-unknown`.

    Raises:
        RestError: If the input is invalid, the store cannot be read, or a request has a fatal error.
    """
    config = target.validated_config
    with open_scratch_store(config.sync_store) if config.sync_store else nullcontext() as store:
        simulate = partial(_simulate_run, target, store, resend_unknown=resend_unknown)
        if read_input:
            plan = simulate(lambda pipeline: pipeline.run(read_input), counts_as_run=True)
            sys.stderr.write(format_plan("Plan for this input", plan))
            if plan.rejection_reason or not any(route_config.delete_missing for route_config in config.streams):
                return
        plan = simulate(PlanPipeline.delete_missing, counts_as_run=False)
        title = "Plan for --delete-missing after this input" if read_input else "Plan for --delete-missing"
        sys.stderr.write(format_plan(title, plan))


def _simulate_run(
    target: RestTarget,
    store: SyncStore | None,
    run: Callable[[PlanPipeline], object],
    *,
    resend_unknown: bool,
    counts_as_run: bool,
) -> Plan:
    pipeline = PlanPipeline(target, store, resend_unknown=resend_unknown, counts_as_run=counts_as_run)
    try:
        run_interruptible(partial(run, pipeline), pipeline.dispatcher.interrupt)
    except UnsafeDeleteError as error:
        pipeline.plan.rejection_reason = str(error)
    else:
        if counts_as_run:
            pipeline.enqueuer.log_unused_routes()
    return pipeline.plan
