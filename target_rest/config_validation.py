"""Finds the settings of a route that can never work, so that they fail at startup and not once for each record."""

from collections.abc import Iterator, Sequence

from rest_core.config.request import RequestWithRulesConfig, StepConfig, StreamRequestConfig
from rest_core.errors import format_suggestion
from rest_core.templates.template import find_variable_references, uses_variable

_NOT_FOUND_STATUSES = frozenset({404, 410})
_RESPONSE_FIELDS = ("status", "headers", "body")
_EFFECTS_BY_TAP_ACTION = {"reset": "resets a bookmark", "split": "halves a time window"}


def find_route_errors(route_config: StreamRequestConfig, *, has_files_root: bool) -> Iterator[str]:
    """Yield a message for each mistake. It starts with the rest of the config path after `streams[i]`."""
    user_config = route_config.dump_user_config()
    if not has_files_root and uses_variable(user_config, "file"):
        yield ": `file()` requires `files_root`, the directory that it is allowed to read from"
    yield from _find_tap_action_errors(route_config)
    for index, step in enumerate(route_config.before):
        for message in _find_step_errors(step):
            yield f".before[{index}]{message}"
    yield from _find_undefined_values(user_config, "before", route_config.before)


def find_then_errors(steps: Sequence[StepConfig]) -> Iterator[str]:
    """Yield a message for each mistake in the `then` setting, in the format of `find_route_errors`."""
    for index, step in enumerate(steps):
        config_path = f".then[{index}]"
        user_config = step.dump_user_config()
        if step.path is None and (step.values or step.poll):
            yield f"{config_path}: `values` and `poll` have no effect without `path`"
        for message in _find_tap_action_errors(step):
            yield config_path + message
        for reference in find_variable_references(user_config, "response"):
            if reference.path and reference.path[0] not in _RESPONSE_FIELDS:
                yield (
                    f"{config_path}: `response` has only `status`, `headers` and `body`. "
                    f"For a field of the body, use `response.body.{reference.path[0]}`"
                )
        for message in _find_undefined_values(user_config, "then", steps[: index + 1]):
            yield config_path + message


def _find_undefined_values(settings: object, variable_name: str, steps: Sequence[StepConfig]) -> Iterator[str]:
    """Yield a message for each field of `variable_name` that `settings` use and none of `steps` defines."""
    if any(step.sql for step in steps):
        return  # The names of a query's columns are unknown until it runs.
    value_names = [name for step in steps for name in step.values]
    for reference in find_variable_references(settings, variable_name, skip_guarded=True):
        if reference.path and reference.path[0] not in value_names:
            suggestion = format_suggestion(reference.path[0], value_names)
            name = f"{variable_name}.{reference.path[0]}"
            yield f": `{name}` is undefined, because no step has it in `values`{suggestion}"


def _find_step_errors(step: StepConfig) -> Iterator[str]:
    if step.path is None and (step.values or step.poll):
        yield ": `values` and `poll` have no effect without `path`"
    if uses_variable(step.dump_user_config(), "items"):
        yield ": `items` is undefined in a step, which runs once for each record; use `record`"
    yield from _find_tap_action_errors(step)
    for rule in step.list_rules():
        # After a 404, `end` means that the lookup found nothing, which makes its values null.
        is_not_found_rule = bool(rule.status) and _NOT_FOUND_STATUSES.issuperset(rule.status)
        if rule.do == "end" and not is_not_found_rule:
            yield (
                ".on_reply: `do: end` in a step does not skip the record, and requires `status: 404` or 410. "
                'To skip it, set the route\'s `skip`, such as `skip: "{{ before.id }}"`. To continue, use `do: ok`'
            )


def _find_tap_action_errors(request_config: RequestWithRulesConfig) -> Iterator[str]:
    actions = [rule.do for rule in request_config.list_rules()]
    for action, effect in _EFFECTS_BY_TAP_ACTION.items():
        if action in actions:
            yield f".on_reply: `do: {action}` is supported only by the tap, where it {effect}"
