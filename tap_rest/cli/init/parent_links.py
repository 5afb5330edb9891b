"""Links each candidate stream that requires only another stream's ID to that stream."""

from collections.abc import Sequence

from rest_core.openapi.operations import normalize_path_template
from rest_core.scaffold.identifiers import get_referenced_entity, get_singulars
from tap_rest.cli.init.candidates import CandidateStream
from tap_rest.cli.init.conventions import OFFSET_PARAMS, PAGE_PARAMS, SIZE_PARAMS, has_matching_name


def link_parents(candidates: Sequence[CandidateStream]) -> None:
    """Set the parent of each candidate whose last path variable, or whose required query parameter, is a list's ID."""
    linker = _ParentLinker(candidates)
    for candidate in candidates:
        linker.link_stream(candidate)


class _ParentLinker:
    def __init__(self, candidates: Sequence[CandidateStream]) -> None:
        self._lists = [candidate for candidate in candidates if candidate.is_list]
        self._lists_by_path = {_get_path(candidate): candidate for candidate in self._lists}
        self._visited: set[CandidateStream] = set()
        self._unfinished: set[CandidateStream] = set()

    def link_stream(self, child: CandidateStream) -> None:
        """Link `child`, after its parent. A link that would form a cycle is not made."""
        if child in self._visited:
            return
        self._visited.add(child)
        self._unfinished.add(child)
        if not self._link_by_query_param(child) and child.path_variables:
            self._link_by_path_variable(child)
        self._unfinished.remove(child)

    def _link_by_query_param(self, child: CandidateStream) -> bool:
        names = _get_open_query_params(child)
        if len(names) != 1:
            return False
        parent = self._find_referenced_list(names[0], _get_scope(_get_path(child)), child)
        id_field = self._adopt_child(parent, child, names[0])
        if id_field:
            child.parent_params[names[0]] = id_field
        return id_field is not None

    def _link_by_path_variable(self, child: CandidateStream) -> None:
        """Prefer the list whose path precedes the last variable: `/teams` for `/teams/{id}/members`."""
        variable = child.path_variables[-1]
        path_prefix = _get_path(child).rpartition("{}")[0].rstrip("/")
        parent = self._lists_by_path.get(path_prefix)
        if parent is None:
            parent = self._find_referenced_list(variable, _get_scope(path_prefix), child)
        if id_field := self._adopt_child(parent, child, variable):
            child.parent_fields[len(child.path_variables) - 1] = id_field

    def _adopt_child(self, parent: CandidateStream | None, child: CandidateStream, parameter_name: str) -> str | None:
        """Make `parent` the parent of `child` if possible, and return its field for `parameter_name`."""
        if parent is None or parent in self._unfinished:
            return None
        id_field = parent.find_id_field(parameter_name)
        if id_field:
            self.link_stream(parent)
            parent.adopt_child(child)
        return id_field

    def _find_referenced_list(self, parameter_name: str, scope: str, child: CandidateStream) -> CandidateStream | None:
        """Return the list in `scope` that a parameter such as `project_id` or `project` is named after.

        Among several, it is the one whose path shares the most segments with that of `child`, unless there is a tie.
        """
        entity_name = get_referenced_entity(parameter_name) or parameter_name
        matches = [
            candidate
            for candidate in self._lists
            if candidate is not child
            and entity_name in get_singulars(candidate.base_name)
            and _get_scope(_get_path(candidate)) == scope
        ]
        child_segments = set(_get_path(child).split("/"))
        scores = [len(child_segments.intersection(_get_path(match).split("/"))) for match in matches]
        if not matches or scores.count(max(scores)) > 1:
            return None
        return matches[scores.index(max(scores))]


def _get_open_query_params(candidate: CandidateStream) -> list[str]:
    """Return the required query parameters that take neither a default, a choice, a date nor a page position."""
    return [
        parameter.name
        for parameter in candidate.operation.parameters
        if parameter.location == "query"
        and parameter.is_required
        and parameter.default_value is None
        and parameter.schema.get_keyword("enum") is None
        and parameter.schema.get_keyword("format") not in ("date", "date-time")
        and not has_matching_name(parameter.name, [*PAGE_PARAMS, *OFFSET_PARAMS, *SIZE_PARAMS])
    ]


def _get_path(candidate: CandidateStream) -> str:
    return normalize_path_template(candidate.operation.path)


def _get_scope(normalized_path: str) -> str:
    """Return a path up to its last variable. Paths with the same scope take the same variables."""
    prefix, variable, _ = normalized_path.rpartition("{}")
    return prefix + variable
