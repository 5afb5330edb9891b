"""Conversion of records to request bodies.

Each record is rendered as one item with the route's `body`. A batch request wraps its items in `batch.body`; any other
request has exactly one item, which is the whole body.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from rest_core.formats.encoders import serialize_xml_fragment
from rest_core.helpers.json import Record
from rest_core.helpers.patterns import compile_lazily
from rest_core.http.request import compile_body
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import RenderFunction
from target_rest.column_renderer import ColumnRenderer, compile_column_renderer, render_per_record
from target_rest.config import BatchConfig, RouteConfig
from target_rest.records import JsonSchema, PendingRecord

_METHODS_WITHOUT_DEFAULT_BODY = frozenset({"GET", "HEAD", "DELETE"})
_ITEMS_LOOP_PATTERN = compile_lazily(r"\{%-?\s*for\b[^%]*\bitems\b")
METADATA_FIELD_PREFIX = "_sdc_"


class PayloadBuilder:
    """Renders records as the items of a route's request body.

    Attributes:
        item_transforms: Functions that are applied to every rendered item, in order.
    """

    def __init__(self, route_config: RouteConfig, render_method: RenderFunction) -> None:
        self._route_config = route_config
        self._render_method = render_method
        self._render_items = _compile_item_renderer(route_config)
        self.item_transforms: list[Callable[[Any], Any]] = []
        if route_config.skip_nulls:
            self.item_transforms.append(remove_null_fields)
        if _interpolates_items_into_xml(route_config):
            self.item_transforms.append(_serialize_xml_item)

    def build_items(self, records: Sequence[PendingRecord], template_context: TemplateContext) -> list[Any]:
        """Return one item for each record, or `[None]` if the request has no body."""
        if self._has_no_body(template_context):
            return [None]
        if records[0].template_context:
            # Each record has its own variables, such as `before`, so the records cannot be rendered together.
            items = []
            for record in records:
                record_context: TemplateContext = {**template_context, **(record.template_context or {})}
                items += self._render_items([record.data], record_context)
        else:
            items = self._render_items([record.data for record in records], template_context)
        for transform in self.item_transforms:
            items = list(map(transform, items))
        return items

    def list_managed_fields(
        self, record: PendingRecord, template_context: TemplateContext, schema: JsonSchema
    ) -> set[str]:
        """Return the top-level fields that the body of `record` would have if none of them were null.

        `skip_nulls` omits null fields, and many taps omit them from the record.
        """
        body = self._route_config.body
        (item,) = self._render_items([record.data], template_context)
        field_names = set(item) if isinstance(item, Mapping) else set()
        if body is None or item is record.data:
            schema_names = schema.get("properties", {})
            field_names.update(name for name in schema_names if not name.startswith(METADATA_FIELD_PREFIX))
        return field_names

    def _has_no_body(self, template_context: TemplateContext) -> bool:
        route_config = self._route_config
        if route_config.batch or route_config.body is not None:
            return False
        if "body" in route_config.model_fields_set:  # The config has an explicit `body: null`.
            return True
        return self._render_method(template_context) in _METHODS_WITHOUT_DEFAULT_BODY


def may_send_whole_record(route_config: RouteConfig) -> bool:
    """Return whether a request of the route can have the default body, which is the record."""
    if route_config.body is not None:
        return False
    if route_config.batch:
        return True
    return "body" not in route_config.model_fields_set and route_config.method not in _METHODS_WITHOUT_DEFAULT_BODY


def compile_request_body(route_config: RouteConfig) -> RenderFunction:
    """Compile the function that renders a request body from the template variable `items`."""
    if route_config.batch:
        return compile_body(_get_batch_body(route_config.batch), route_config.body_format)
    return _get_single_item


def remove_null_fields(value: Any) -> Any:
    """Return a copy of `value` without null fields, at any depth. Null elements of lists are kept."""
    if isinstance(value, dict):
        # The type check avoids a recursive call for each scalar field.
        return {
            name: remove_null_fields(field) if type(field) in (dict, list) else field
            for name, field in value.items()
            if field is not None
        }
    if type(value) is list:
        return [remove_null_fields(element) for element in value]
    return value


def _get_single_item(template_context: TemplateContext) -> Any:
    return template_context["items"][0]


def _get_batch_body(batch_config: BatchConfig) -> Any:
    if batch_config.body is None:
        return "{{ items }}"
    return batch_config.body


def _compile_item_renderer(route_config: RouteConfig) -> ColumnRenderer:
    if route_config.body is None:
        return remove_metadata_fields
    if route_config.batch and not isinstance(route_config.body, str):
        return compile_column_renderer(route_config.body)
    return partial(render_per_record, compile_body(route_config.body, route_config.body_format))


def _interpolates_items_into_xml(route_config: RouteConfig) -> bool:
    """Return whether `batch.body` is XML text that contains `{{ items }}`, so that each item must be XML too.

    A body that loops over `items` accesses their fields, so its items must remain objects.
    """
    if not route_config.batch or route_config.body_format != "xml":
        return False
    batch_body = _get_batch_body(route_config.batch)
    return isinstance(batch_body, str) and not _ITEMS_LOOP_PATTERN.search(batch_body)


def _serialize_xml_item(item: Any) -> Any:
    if isinstance(item, Mapping):
        return serialize_xml_fragment(item)
    return item


def remove_metadata_fields(records: list[Record], template_context: TemplateContext) -> list[Any]:
    """Render the default item, which is the record without its `_sdc_` fields. Records are copied only if necessary."""
    field_names = set[str]().union(*records)
    metadata_names = {name for name in field_names if name.startswith(METADATA_FIELD_PREFIX)}
    if not metadata_names:
        return records
    items = list(map(dict.copy, records))
    for name in metadata_names:
        for item in items:
            item.pop(name, None)
    return items
