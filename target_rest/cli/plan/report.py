"""The text of a plan."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rest_core.helpers.masking import mask_text
from target_rest.cli.plan.results import Plan, PlannedAction, RoutePlan
from target_rest.counters import StreamCounters


def format_plan(title: str, plan: Plan) -> str:
    """Return the counts of each stream and each of its routes, with samples. Secrets are masked."""
    route_plans_by_stream = defaultdict[str, list[RoutePlan]](list)
    for route_plan in plan.routes.values():
        route_plans_by_stream[route_plan.stream_name].append(route_plan)

    lines = [f"{title} (no write was sent)"]
    for stream_name, route_plans in route_plans_by_stream.items():
        lines += ["", *_format_stream(stream_name, plan.stream_counters[stream_name], route_plans)]
    if plan.stop_reason:
        lines += ["", f"The run would exit with status 1; the counts cover all records. {plan.stop_reason}"]
    if plan.rejection_reason:
        lines += ["", f"The deletes would be refused, with exit status 1. {plan.rejection_reason}"]
    elif not plan.routes:
        lines += ["", "No records to send or delete."]
    return mask_text("\n".join(lines)) + "\n\n"


def _format_stream(stream_name: str, counters: StreamCounters, route_plans: Sequence[RoutePlan]) -> Iterator[str]:
    counts = sum((route_plan.counts for route_plan in route_plans), Counter[PlannedAction]())
    counts[PlannedAction.SKIP] = counters.skipped_count  # This includes the records that a later version replaces.
    parts = [f"{counts[action]} to {action}" for action in PlannedAction]
    yield f"{stream_name}: {', '.join(parts)}, {counters.unchanged_count} unchanged"
    for route_plan in route_plans:
        if route_plan.counts.total():
            yield from _format_route(route_plan)


def _format_route(route_plan: RoutePlan) -> Iterator[str]:
    counts = route_plan.counts
    summary = ", ".join(f"{counts[action]} to {action}" for action in PlannedAction if counts[action])
    if route_plan.counts_by_method:
        method_counts = [f"{count} {method}" for method, count in sorted(route_plan.counts_by_method.items())]
        summary += f" ({', '.join(method_counts)})"
    label = f"streams[{route_plan.index}] {route_plan.config.path or ''}".rstrip()
    yield f"  {label}: {summary}"
    if route_plan.estimated_count:
        yield f"    {route_plan.estimated_count} estimated, because a `before` step was not sent"
    for action in PlannedAction:
        for sample in route_plan.samples[action]:
            yield f"    {action}: {sample}"
