"""Generates a config from an OpenAPI or Swagger document."""

from collections import Counter
from collections.abc import Iterator

from rest_core.errors import ConfigError
from rest_core.openapi.document import OpenApiDocument
from rest_core.openapi.operations import get_operations
from rest_core.openapi.schema import ResolvedSchema
from rest_core.scaffold.identifiers import find_matching_name
from rest_core.scaffold.openapi import OpenApiConfigBuilder, build_required_parameters
from rest_core.scaffold.placeholders import build_field_expression, build_field_template
from rest_core.scaffold.side_effects import has_side_effects
from rest_core.scaffold.source import ScaffoldSource
from rest_core.scaffold.yaml_writer import (
    CommentedConfig,
    CommentedValue,
    find_env_variables,
    format_yaml,
    mark_as_guess,
    to_raw_templates,
    to_user_config,
)
from rest_core.templates.template import uses_variable
from tap_rest.cli.init.candidates import CandidateStream, find_candidate_streams
from tap_rest.cli.init.conventions import (
    flatten_own_fields,
    get_since_param_candidates,
    guess_creation_key,
    guess_replication_keys,
    guess_since_param,
)
from tap_rest.cli.init.openapi_filters import find_filter_overrides
from tap_rest.cli.init.openapi_pagination import OpenApiPaginationDetector
from tap_rest.cli.init.parent_links import link_parents
from tap_rest.cli.init.probe_replication_key import suggest_creation_key, suggest_replication_key, suggest_since_filter
from tap_rest.cli.init.suggestions import DETECT_DELETES_SUGGESTION, SYNC_STORE_SUGGESTION, suggest_child_tables
from tap_rest.extract.detection import format_key_path

type SettingsByCandidate = dict[CandidateStream, CommentedConfig]


def generate_openapi_config(source: ScaffoldSource, document: OpenApiDocument) -> str:
    """Return a YAML config with a stream for each operation that `--endpoint` selects, or else for each list.

    Raises:
        ConfigError: If no operation is selected.
    """
    candidates, actions = _find_candidates(source, document)
    selected = source.select_endpoints(
        candidates,
        lambda candidate: [*candidate.operation.identifiers, candidate.name],
        lambda candidate: candidate.is_list,
    )
    if not selected:
        problem = f"{source.display_name} has no GET operation that returns a list. Select an operation with --endpoint"
        raise ConfigError(". ".join([problem, *document.warnings]))

    builder = OpenApiConfigBuilder(source, document, [candidate.operation for candidate in selected])
    required = {ancestor for candidate in selected for ancestor in candidate.iter_self_and_ancestors()}
    streams = {candidate: _build_stream(builder, candidate) for candidate in candidates if candidate in required}
    for candidate in required.difference(selected):
        streams[candidate]["hidden"] = CommentedValue(True, "This stream is needed only by its child streams.")

    omitted = [] if source.endpoint_globs else _find_streams_with_rare_variables(streams)
    for candidate in omitted:
        del streams[candidate]

    config = builder.build_connection_config()
    if _add_delete_suggestions(streams):
        config.setdefault("sync_store", SYNC_STORE_SUGGESTION)
    config["streams"] = list(_iter_commented_streams(streams))

    unknown = [] if source.endpoint_globs else list(filter(_may_be_list, candidates))
    omitted_paths = {
        "Omitted because they require a parameter value; select them with --endpoint": _format_paths(omitted),
        "Omitted because their response is not described; select them with --endpoint": _format_paths(unknown),
        "Omitted because they may have side effects; select one by its exact path": _format_paths(actions),
    }
    return format_yaml(config, *_build_header_comments(document, streams, omitted_paths))


def _find_candidates(
    source: ScaffoldSource, document: OpenApiDocument
) -> tuple[list[CandidateStream], list[CandidateStream]]:
    """Return the candidates that can be selected, and the lists that are omitted because they may have side effects."""
    candidates = []
    actions = []
    for candidate in find_candidate_streams(get_operations(document)):
        if not has_side_effects(candidate.operation) or candidate.operation.path in source.endpoint_globs:
            candidates.append(candidate)
        elif candidate.is_list:
            actions.append(candidate)
    link_parents(candidates)
    return candidates, actions


def _may_be_list(candidate: CandidateStream) -> bool:
    return not candidate.is_list and candidate.has_unknown_response and not candidate.path_variables


def _format_paths(candidates: list[CandidateStream]) -> str:
    return ", ".join(candidate.operation.path for candidate in candidates)


def _add_delete_suggestions(streams: SettingsByCandidate) -> bool:
    """Suggest `detect_deletes` for each list with a key and a fixed query, and return whether there is one."""
    for candidate, stream in streams.items():
        params = [streams[ancestor].get("params") for ancestor in candidate.iter_self_and_ancestors()]
        has_fixed_query = not uses_variable(to_user_config(params), "now")
        if candidate.is_list and candidate.primary_key and has_fixed_query and "hidden" not in stream:
            stream["detect_deletes"] = DETECT_DELETES_SUGGESTION
    return any("detect_deletes" in stream for stream in streams.values())


def _iter_commented_streams(streams: SettingsByCandidate) -> Iterator[CommentedValue]:
    """Yield each stream, followed by the suggested child tables for its lists of objects."""
    used_names = {candidate.name for candidate in streams}
    for candidate, stream in streams.items():
        yield CommentedValue(stream, candidate.operation.summary)
        if candidate.primary_key and "hidden" not in stream:
            list_fields = [
                name
                for name, schema in candidate.record_schema.properties.items()
                if schema.json_type == "array" and schema.item_schema.json_type == "object"
            ]
            yield from suggest_child_tables(candidate.name, list_fields, used_names)


def _find_streams_with_rare_variables(streams: SettingsByCandidate) -> list[CandidateStream]:
    """Return the streams that need an environment variable which at most half of all streams need.

    An unset variable fails the whole config, so one stream's search term should not block the other streams. If this
    applies to every stream, none is returned.
    """
    variables_by_stream = {}
    usage_counts = Counter[str]()
    for candidate in streams:
        variables = find_env_variables([streams[ancestor] for ancestor in candidate.iter_self_and_ancestors()])
        variables_by_stream[candidate] = variables
        usage_counts.update(variables)

    rare_variables = {name for name, count in usage_counts.items() if count <= len(streams) / 2}
    matches = [candidate for candidate, variables in variables_by_stream.items() if variables & rare_variables]
    if len(matches) == len(streams):
        return []
    return matches


def _build_header_comments(
    document: OpenApiDocument, streams: SettingsByCandidate, omitted_paths: dict[str, str]
) -> list[str]:
    comments = [f"Generated by `tap-rest --init` for {document.title}. Verify the guesses with --preview."]
    comments += [f"{reason}: {paths}" for reason, paths in omitted_paths.items() if paths]
    unpaginated_names = [
        candidate.name
        for candidate, stream in streams.items()
        if "pagination" in stream and stream["pagination"].comment.startswith("To do")
    ]
    if unpaginated_names:
        names = ", ".join(unpaginated_names)
        comments.append(f"To do: set `pagination`, or a sync may read only the first page of: {names}")
    return [*comments, *document.warnings]


def _build_stream(builder: OpenApiConfigBuilder, candidate: CandidateStream) -> CommentedConfig:
    """Return a stream's settings in the order in which they are written, without the empty ones."""
    path_values = {
        candidate.path_variables[index]: build_field_expression("parent", field_name)
        for index, field_name in candidate.parent_fields.items()
    }
    path = builder.build_path_template(candidate.operation, path_values)

    stream: CommentedConfig = {"name": candidate.name}
    if candidate.parent:
        stream["parent"] = candidate.parent.name
    if candidate.parent_fields:
        stream["path"] = mark_as_guess(path, "these fields of the parent record supply the path variables.")
    else:
        stream["path"] = path

    stream["params"] = {}
    stream |= build_required_parameters(candidate.operation.parameters)
    for name, field_name in candidate.parent_params.items():
        reason = "this field of the parent record supplies the parameter."
        stream["params"][name] = mark_as_guess(build_field_template("parent", field_name), reason)
    if candidate.is_list:
        overrides = find_filter_overrides(candidate.operation)
        stream["params"] |= overrides.params
        stream["for_each"] = overrides.for_each
    if candidate.record_schema.properties or candidate.records_path:
        stream["records"] = format_key_path(candidate.records_path)
    if candidate.primary_key:
        # A record must keep its key when it moves to another value of a filter.
        is_global = bool(stream.get("for_each")) and (not candidate.parent or bool(candidate.parent.primary_key))
        keys = candidate.key_columns if is_global else [candidate.primary_key]
        stream["primary_keys"] = mark_as_guess(keys, "based on the field name.")
        stream["keys_are_global"] = is_global

    _add_replication_key(stream, candidate)
    if candidate.is_list:
        _add_pagination(stream, candidate)
    stream["columns"] = {
        column_name: build_field_template("parent", field_name)
        for column_name, field_name in candidate.inherited_columns.items()
    }
    stream["schema"] = _build_schema(candidate.record_schema)
    return {name: value for name, value in stream.items() if value}


def _add_replication_key(stream: CommentedConfig, candidate: CandidateStream) -> None:
    """Add commented-out incremental settings. A document cannot prove that every change updates a field."""
    fields = {name: schema.properties for name, schema in candidate.record_schema.properties.items()}
    replication_keys = guess_replication_keys(flatten_own_fields(fields))
    optional_params = [
        expanded_parameter.name
        for parameter in candidate.operation.parameters
        if parameter.location == "query" and parameter.name not in stream["params"]
        for expanded_parameter in parameter.expanded_parameters
    ]
    if replication_keys:
        key = replication_keys[0]
        since_param = guess_since_param(optional_params)
        since_param = since_param or find_matching_name(optional_params, get_since_param_candidates(key))
        stream["replication_key"] = suggest_replication_key(key)
    elif creation_key := guess_creation_key(fields):
        since_param = find_matching_name(optional_params, [f"{creation_key}[gte]", "created_after", "created_since"])
        stream["replication_key"] = suggest_creation_key(creation_key) if since_param else None
    else:
        return
    if since_param:
        stream["params"] |= suggest_since_filter(since_param)


def _add_pagination(stream: CommentedConfig, candidate: CandidateStream) -> None:
    """Add the `pagination` setting, and remove from `params` the required parameters that the paginator sends."""
    detector = OpenApiPaginationDetector(candidate.operation, candidate.records_path, candidate.primary_key)
    pagination = detector.detect_pagination()
    if pagination is None:
        return

    stream["pagination"] = pagination
    if isinstance(pagination.value, dict):
        stream["params"].pop(pagination.value.get("param"), None)
        stream["params"].pop(pagination.value.get("size_param"), None)
        stream["params"] |= detector.build_opt_in_params(pagination.value)
        stream["on_reply"] = detector.build_result_window_rules(pagination.value)


def _build_schema(record_schema: ResolvedSchema) -> CommentedConfig | None:
    """Return the `schema` setting. Nested properties, and columns with several types, are left to inference."""
    properties = {}
    for name, property_schema in record_schema.properties.items():
        if not property_schema.json_type or property_schema.get_keyword("writeOnly") is True:
            continue
        properties[name] = {"type": property_schema.json_type}
        if property_schema.json_type == "string" and property_schema.get_keyword("format") == "date-time":
            properties[name]["format"] = "date-time"
    if not properties:
        return None

    schema: CommentedConfig = to_raw_templates({"properties": properties})  # `schema` is never rendered.
    return schema
