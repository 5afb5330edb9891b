"""The keys by which records are batched and ordered, computed before their requests are built."""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any

lazy from jinja2 import Undefined

from rest_core.config.auth import LoginAuthConfig
from rest_core.config.request import StepConfig
from rest_core.errors import RestError
from rest_core.helpers.text import to_text
from rest_core.helpers.urls import append_params
from rest_core.http.request import Endpoint
from rest_core.templates.context import PlaceholderValue, TemplateContext, VariableReference, require_known_field
from rest_core.templates.template import (
    RenderFunction,
    Template,
    find_variable_references,
    is_template,
    uses_variable,
)
from target_rest.config import RouteConfig, TargetConfig

# The template variables whose values differ between records, and between attempts of one request.
_PER_RECORD_VARIABLES = frozenset({"record", "before", "result", "stored"})
_PER_ATTEMPT_VARIABLES = frozenset({"auth", "now", "request", "items"})


class RequestKeyBuilder:
    """Computes which records of a route can share a batch, and which must be written sequentially.

    Attributes:
        can_replace_resource: Whether the route has replacement batches. A replacement batch is a batched PUT whose
            URL comes from the record. It replaces the whole resource, so it is never split.
        group_fields: The `batch.group_by` setting.
        has_groups: Whether the route has replacement batches or `batch.group_by`.
    """

    def __init__(self, config: TargetConfig, route_config: RouteConfig, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._is_post = route_config.method in (None, "POST")

        url_settings = [route_config.method, route_config.path, config.params, route_config.params]
        self._url_field_paths = {reference.path[:1] for reference in find_variable_references(url_settings, "record")}

        # The settings that are rendered once for a whole batch.
        location_settings = [config.base_url, route_config.path, config.params, route_config.params]
        resource_settings: list[Any] = [location_settings, config.headers, route_config.headers]
        if isinstance(config.auth, LoginAuthConfig):
            resource_settings += [config.auth.params, config.auth.headers]
        batch_settings = [route_config.method, resource_settings]
        if route_config.batch:
            batch_settings.append(route_config.batch.body)

        is_batched = route_config.batch is not None and not route_config.batch.allow_split
        may_put = route_config.method == "PUT" or is_template(route_config.method)
        self.can_replace_resource = is_batched and may_put and uses_variable(location_settings, "record", "before")
        self._method_uses_steps = uses_variable(route_config.method, "before")
        if self._method_uses_steps and "PUT" not in str(route_config.method).upper():
            self.can_replace_resource = False

        self.group_fields = route_config.batch.group_by if route_config.batch else []
        self._group_references = [VariableReference("record", (name,)) for name in self.group_fields]
        self.has_groups = self.can_replace_resource or bool(self.group_fields)

        self._location_templates = [route_config.path, route_config.params]
        self._url_identifies_resource = self.url_identifies_record and not uses_variable(location_settings, "before")

        self._batch_key_renderers: list[RenderFunction] = []
        for template in endpoint.iter_compiled_templates(batch_settings):
            self._batch_key_renderers += _get_per_record_renderers(template, as_text=self.has_groups)
        # The `then` steps run once for a batch, so its records must agree in the values that the steps use.
        then_settings = [step.dump_user_config() for step in route_config.then]
        for reference in find_variable_references(then_settings, "record", "before", "stored"):
            self._batch_key_renderers.append(reference.resolve)
        self._resource_key_renderers: list[RenderFunction] = []
        self._sent_batch_keys: dict[str, object] | None = None
        if self.can_replace_resource:
            resource_templates = endpoint.iter_compiled_templates(resource_settings)
            self._resource_key_renderers = _get_resource_key_renderers(resource_templates, route_config.before)
            if uses_variable(resource_settings, "before"):
                self._sent_batch_keys = {}

        # If the URL depends on the `before` steps: the record fields that the steps and the URL refer to.
        self._lookup_references = None
        if uses_variable(url_settings, "before"):
            step_settings = [step.dump_user_config() for step in route_config.before]
            self._lookup_references = find_variable_references([url_settings, step_settings], "record")

    @property
    def varies_by_record(self) -> bool:
        """Whether two records can have different batch keys."""
        return bool(self._batch_key_renderers)

    @property
    def url_identifies_record(self) -> bool:
        """Whether the method, path or query depends on a field of the record."""
        return bool(self._url_field_paths)

    def can_share_url_across_keys(self, primary_keys: Sequence[str]) -> bool:
        """Return whether records with different primary key values can be written to the same URL."""
        if self._is_post or not self.url_identifies_record:
            return False
        return self._url_field_paths != {(field_name,) for field_name in primary_keys}

    def build_batch_key(self, template_context: TemplateContext) -> str:
        """Return a key that is equal for records with the same method, URL and headers, which can share a batch."""
        try:
            return repr([render(template_context) for render in self._batch_key_renderers])
        except RestError:
            return ""  # The error is reported when the request is built.

    def build_group_key(self, template_context: TemplateContext) -> str | None:
        """Return a key that is equal for the records that must share one request, or None if there is no such group.

        Raises:
            UnknownFieldError: If neither the record nor its SCHEMA has a field of `batch.group_by`.
        """
        if resource_key := self.build_resource_key(template_context):
            return resource_key
        if not self._group_references:
            return None
        values = [require_known_field(reference.resolve(template_context)) for reference in self._group_references]
        texts = [None if value is None or isinstance(value, Undefined) else to_text(value) for value in values]
        return f"group_by {texts}"

    def build_resource_key(self, template_context: TemplateContext) -> str | None:
        """Return a key that is equal for the records of one replacement batch. It does not require `before`.

        Returns:
            The key, or None if the record is not written with PUT or its URL cannot be rendered.
        """
        if not self.can_replace_resource:
            return None
        try:
            if not self._method_uses_steps and self._endpoint.render_method(template_context) != "PUT":
                return None
            return repr([to_text(render(template_context)) for render in self._resource_key_renderers])
        except RestError:
            return None

    def build_resource_id(self, template_context: TemplateContext) -> str | None:
        """Identify the resource of a replacement batch across runs. It does not require `before`.

        Returns:
            The URL key, or else the inputs that determine the URL. None if the record is not in a replacement batch.
        """
        resource_key = self.build_resource_key(template_context)
        if resource_key is None:
            return None
        url_key = self.build_url_key(template_context) if self._url_identifies_resource else None
        if isinstance(url_key, str):
            return url_key
        return f"{self._location_templates} {resource_key}"

    def claim_resource(self, template_context: TemplateContext) -> bool:
        """Register a replacement batch's URL. Return False if it is a duplicate, as when two lookups return one ID."""
        if self._sent_batch_keys is None or isinstance(template_context.get("before"), PlaceholderValue):
            return True
        claim = object()
        return self._sent_batch_keys.setdefault(self.build_batch_key(template_context), claim) is claim

    def build_lookup_key(self, template_context: TemplateContext) -> Hashable | None:
        """Return a key that is equal for records whose `before` steps perform the same lookup.

        Returns:
            The key, or None if the route uses POST or its URL does not depend on `before`.
        """
        if self._is_post or self._lookup_references is None:
            return None
        return self, repr([reference.resolve(template_context) for reference in self._lookup_references])

    def build_url_key(self, template_context: TemplateContext) -> Hashable | None:
        """Return a key that is equal for records that are written to the same URL.

        Returns:
            The path and query, or None for a POST, which creates a new resource each time. If the URL cannot be
            rendered, the key is a constant for the route.
        """
        if self._is_post:
            return None
        endpoint = self._endpoint
        try:
            if endpoint.render_method(template_context) == "POST":
                return None
            params = endpoint.render_connection_params(template_context) | endpoint.render_params(template_context)
            path = endpoint.render_path(template_context).lstrip("/")
            return append_params(path, params)
        except RestError:
            return self


def _get_resource_key_renderers(templates: Iterable[Template], steps: Sequence[StepConfig]) -> list[RenderFunction]:
    """Return functions that render the record-dependent parts of `templates` and of the `steps` that they use."""
    renderers: list[RenderFunction] = []
    references = []
    for template in templates:
        if (
            template.root_variables & (_PER_ATTEMPT_VARIABLES | {"before"})
            or template.calls_uuid
            or template.loop_variables
        ):
            references += template.references
        elif "record" in template.root_variables:
            renderers.append(partial(_render_value_texts, template))

    for step in reversed(steps):
        value_names = {reference.path[0] for reference in references if reference.root == "before" and reference.path}
        if value_names and (step.sql or not value_names.isdisjoint(step.values)):
            references += find_variable_references(step.dump_user_config())
    return renderers + [reference.resolve for reference in references if reference.root == "record"]


def _get_per_record_renderers(template: Template, *, as_text: bool) -> list[RenderFunction]:
    """Return functions that render the parts of `template` that depend on the record."""
    if template.root_variables & _PER_ATTEMPT_VARIABLES or template.calls_uuid or template.loop_variables:
        # The output differs for each attempt or item, so only its inputs from the record can be compared.
        return [reference.resolve for reference in template.references if reference.root in _PER_RECORD_VARIABLES]
    if template.root_variables & _PER_RECORD_VARIABLES:
        return [partial(_render_value_texts, template) if as_text else template.render_segments]
    return []


def _render_value_texts(template: Template, template_context: TemplateContext) -> list[str]:
    """Render each segment as text, because `7` and `"7"` identify the same resource in a URL."""
    segments = template.render_segments(template_context)
    return [segment if isinstance(segment, str) else to_text(segment[0]) for segment in segments]
