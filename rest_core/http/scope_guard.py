"""Rejects a request that a missing value would widen from one record to many.

A null parameter is omitted from the URL, and most APIs ignore an empty one, so `DELETE /items?id={{ record.id }}`
would become `DELETE /items`. A conditional path can fall back to its collection in the same way.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from rest_core.config.request import RequestConfig, StepConfig
from rest_core.errors import EmptyTemplateValueError
from rest_core.templates.context import TemplateContext, VariableReference
from rest_core.templates.template import (
    Template,
    compile_template,
    find_variable_references,
    is_template,
    iter_templates,
    uses_variable,
)
lazy from rest_core.templates.flags import find_output_references
lazy from rest_core.templates.path_analysis import PathExpression, compile_query_values, compile_resource_id

_MODIFYING_METHODS = frozenset({"DELETE", "PUT", "PATCH", "MERGE"})
# The template variables that identify the record that a request is about.
_TAP_IDENTIFYING_VARIABLES = frozenset({"parent", "parents", "before"})
_TARGET_IDENTIFYING_VARIABLES = frozenset({"record", "items", "before", "body", "result", "response", "then", "stored"})
# These are null for the first page or the first run, so a template that uses one can be null by design.
_POSITION_VARIABLES = frozenset({"page", "since", "until", "token"})
_SEARCH_PATH_PATTERN = r"(?i)(?<![a-z])(?:search|query|find|lookup)/?(?:\?|$)"
_SKIP_HINT = "Skip such records with `when`, `skip` or `where`"


class ScopeGuard:
    """Checks that each request of one endpoint still identifies its record: `record` in the target, else `parent`.

    Args:
        request_config: The request settings.
        connection_params: The top-level parameters that the endpoint sends.
        connection_templates: The other top-level settings that the endpoint renders, such as `base_url`.
        flags: The result of `find_method_flags`.
        is_target: Whether the endpoint belongs to the target.
    """

    def __init__(
        self,
        request_config: RequestConfig,
        connection_params: Mapping[str, Any],
        connection_templates: object,
        flags: Collection[VariableReference],
        *,
        is_target: bool,
    ) -> None:
        self._is_target = is_target
        self._variables = _TARGET_IDENTIFYING_VARIABLES if is_target else _TAP_IDENTIFYING_VARIABLES
        is_lookup = isinstance(request_config, StepConfig) and bool(request_config.values or request_config.sql)
        self._is_post_a_write = is_target and not is_lookup

        parameters = [connection_params, request_config.params]
        self._parameter_templates = _find_required_templates(parameters, self._variables)
        if _has_query_in_body(request_config, is_target=is_target):
            self._parameter_templates += _find_required_templates(request_config.body, self._variables - {"before"})

        self._path = request_config.path or ""
        self._query_values: list[PathExpression] = []
        self._resource_id: PathExpression | None = None
        if uses_variable(self._path, *self._variables):
            if "?" in self._path and compile_template(self._path).root_variables.isdisjoint(_POSITION_VARIABLES):
                self._query_values = compile_query_values(self._path, self._variables, flags)
            if is_target and not _is_always_identified(self._path):
                self._resource_id = compile_resource_id(self._path, {*self._variables, "uuid"}, flags)

        # If set, a DELETE without a body requires a value from one of these. They may all have a `default`, and there
        # are none if a templated method chooses DELETE for a URL that was written for POST.
        self._delete_filter_templates: list[Template] | None = None
        other_templates = [self._path, request_config.headers, connection_templates]
        if is_target and not uses_variable(other_templates, *self._variables):
            filter_templates = [
                template for template in iter_templates(parameters) if template.root_variables & self._variables
            ]
            if filter_templates or is_template(request_config.method):
                self._delete_filter_templates = filter_templates

    def validate_request(self, method: str, template_context: TemplateContext, *, has_body: bool) -> None:
        """Check a request whose templates have been rendered with `template_context`.

        Raises:
            EmptyTemplateValueError: If a parameter is null or empty, or the path is that of a collection.
        """
        if method == "POST" and self._is_post_a_write:
            return
        if not self._is_target and "parent" not in template_context and "parents" not in template_context:
            return

        for template in self._parameter_templates:
            if self._lacks_value(template, template_context):
                raise _build_parameter_error(f"the parameter `{template.source}`")

        has_path_expressions = self._query_values or self._resource_id
        if has_path_expressions and compile_template(self._path).uses_placeholder(template_context):
            return
        for expression in self._query_values:
            if _is_empty(expression.evaluate(template_context)):
                raise _build_parameter_error(f"a parameter in the path `{self._path}`")

        if method not in _MODIFYING_METHODS:
            return
        lacks_resource_id = self._resource_id and _is_empty(self._resource_id.evaluate(template_context))
        if lacks_resource_id or (method == "DELETE" and not has_body and self._lacks_delete_filter(template_context)):
            raise EmptyTemplateValueError(
                f"the path `{self._path}` has no identifier for this record, so the {method} request would apply to "
                f"the whole collection. {_SKIP_HINT}",
                "path",
            )

    def _lacks_delete_filter(self, template_context: TemplateContext) -> bool:
        if self._delete_filter_templates is None:
            return False
        return all(_is_empty(template.render_value(template_context)) for template in self._delete_filter_templates)

    def _lacks_value(self, template: Template, template_context: TemplateContext) -> bool:
        value = template.render_value(template_context)
        if _is_empty(value):
            return True
        if not isinstance(value, str) or template.has_branches or template.single_reference:
            return False
        # The text around an empty value, as in `email:{{ record.email }}`, does not identify anything.
        references = [reference for reference in template.references if reference.root in self._variables]
        return any(_is_empty(reference.resolve(template_context)) for reference in references)


def find_method_flags(request_config: RequestConfig) -> frozenset[VariableReference]:
    """Return the record fields that a templated `method` must read as booleans, so that "false" deletes nothing.

    A field that the URL contains is an identifier and not a flag: "NO" and "0" are valid IDs.
    """
    references = frozenset(find_variable_references(request_config.method, "record"))
    if not references:
        return references
    path_references = find_output_references(request_config.path or "")
    return references.difference(path_references, find_variable_references(request_config.params))


def _find_required_templates(value: object, variables: frozenset[str]) -> list[Template]:
    """Return the templates in `value` that use one of `variables` and do not expect a null value."""
    templates = []
    for template in iter_templates(value):
        expects_null = template.has_default or not template.root_variables.isdisjoint(_POSITION_VARIABLES)
        if not expects_null and not template.loop_variables and not template.root_variables.isdisjoint(variables):
            templates.append(template)
    return templates


def _has_query_in_body(request_config: RequestConfig, *, is_target: bool) -> bool:
    """Return whether the body holds search parameters, and not data to store, in which null is an ordinary value.

    Every request of a tap's stream is a read. A step is a search if it selects the first of a list of matches, or if
    its path ends in a word such as `search`.
    """
    if isinstance(request_config, StepConfig):
        selects_first_match = any("[0]" in selector for selector in request_config.values.values())
        has_search_path = re.search(_SEARCH_PATH_PATTERN, request_config.path or "") is not None
        return selects_first_match or has_search_path or request_config.matches is not None
    return not is_target


def _is_always_identified(path: str) -> bool:
    """Return whether each value in `path` is a whole segment, which `render_url_path` requires to be non-empty."""
    segments = compile_template(path).simple_segments
    if segments is None:
        return False
    skeleton = "".join(segment if isinstance(segment, str) else "\0" for segment in segments)
    return all(path_segment == "\0" or "\0" not in path_segment for path_segment in skeleton.split("/"))


def _is_empty(value: object) -> bool:
    """Return whether `value` is null, blank, or a collection of only such values. 0 and false are not empty."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, Mapping):
        return all(map(_is_empty, value.values()))
    if isinstance(value, (list, tuple)):
        return all(map(_is_empty, value))
    return value is None


def _build_parameter_error(subject: str) -> EmptyTemplateValueError:
    return EmptyTemplateValueError(
        f"{subject} is null or empty, so the request could match other records. {_SKIP_HINT}. "
        "If the parameter is optional, add `| default(none)`",
        "path",
    )
