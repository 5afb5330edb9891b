"""Converts an `HttpRequester`, and the `RequestOption`s through which other components add to its request."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from rest_core.helpers.masking import is_credential_field_name
from rest_core.scaffold.yaml_writer import CommentedConfig
from tap_rest.cli.init.airbyte.components import Component, ConversionError
from tap_rest.cli.init.airbyte.credentials import hide_constant, translate_without_credentials
from tap_rest.cli.init.airbyte.error_handlers import convert_error_handler
from tap_rest.cli.init.airbyte.expressions import (
    NULL,
    Expression,
    ValueType,
    apply_filter,
    build_constant,
    build_list,
    build_object,
)
from tap_rest.cli.init.airbyte.rendering import format_part, format_setting, to_body_value, to_parameter, to_text
from tap_rest.cli.init.airbyte.scope import Scope
from tap_rest.cli.init.airbyte.urls import Url, convert_requester_url

# An expression, or objects and lists that contain expressions.
type BodyNode = Any

_BODY_FIELDS_BY_TYPE = {
    "RequestBodyPlainText": "request_body_data",
    "RequestBodyUrlEncodedForm": "request_body_data",
    "RequestBodyJsonObject": "request_body_json",
    "RequestBodyGraphQL": "request_body_json",
}


class Location(StrEnum):
    """The values of `inject_into`."""

    QUERY = "request_parameter"
    HEADER = "header"
    FORM = "body_data"
    JSON = "body_json"


class RequestOption(NamedTuple):
    """Where a value goes in a request. Only in a JSON body can `path` have several keys."""

    location: Location
    path: tuple[str, ...]


@dataclass
class RequestDraft:
    """A request whose values are still expressions.

    Attributes:
        settings: The settings that are already final, such as `on_reply`.
    """

    url: Url
    method: str = "GET"
    params: dict[str, Expression] = field(default_factory=dict)
    headers: dict[str, Expression] = field(default_factory=dict)
    body: BodyNode = None
    body_format: str = "json"
    settings: CommentedConfig = field(default_factory=dict)

    def inject_value(self, option: RequestOption, value: Expression) -> None:
        """Add `value` to the request. Unlike the result of a template, it is not parsed."""
        if option.location is Location.QUERY:
            self.params[option.path[0]] = value
        elif option.location is Location.HEADER:
            self.headers[option.path[0]] = value
        else:
            container = self.prepare_body(option.location)
            for key in option.path[:-1]:
                container = container.setdefault(key, {})
                if not isinstance(container, dict):
                    raise ConversionError(f"a request option is injected into `{key}`, which is not an object")
            container[option.path[-1]] = value

    def prepare_body(self, location: Location) -> dict[str, BodyNode]:
        """Return the body, to which fields are about to be added at `location`."""
        body_format = "form" if location is Location.FORM else "json"
        if self.body is None:
            self.body = {}
            self.body_format = body_format
        if not isinstance(self.body, dict) or self.body_format != body_format:
            raise ConversionError(f"a request option is injected into `{location}`, but the body has another format")
        return self.body

    def build_settings(self) -> CommentedConfig:
        """Return the request settings. `path` is still a `Url`, because `base_url` is chosen last."""
        settings: CommentedConfig = {"path": self.url}
        if self.method != "GET":
            settings["method"] = self.method
        params = {name: format_setting(value) for name, value in self.params.items() if value.source != NULL.source}
        if params:
            settings["params"] = params
        if self.headers:
            settings["headers"] = {name: format_setting(value) for name, value in self.headers.items()}
        if self.body:
            settings["body"] = _format_body(self.body)
        if self.body is not None and self.body_format != "json":
            settings["body_format"] = self.body_format
        return settings | self.settings


def convert_requester(requester: Component, scope: Scope) -> RequestDraft:
    """Convert everything but the requester's authenticator."""
    requester.require_type("HttpRequester")
    request = RequestDraft(convert_requester_url(requester, scope), requester.get_text("http_method", "GET").upper())
    request.params = convert_fields(requester, "request_parameters", scope)
    headers = convert_fields(requester, "request_headers", scope)
    request.headers = {name: value for name, value in headers.items() if value.source != NULL.source}
    _convert_body(request, requester, scope)
    request.settings = convert_error_handler(requester.find_child("error_handler", "DefaultErrorHandler"), scope)
    if timeout := scope.evaluate_number(requester, "read_timeout_in_seconds"):
        request.settings["timeout"] = timeout
    return request


def convert_option(component: Component, name: str, scope: Scope) -> RequestOption | None:
    """Convert the `RequestOption` in the field `name`, if there is one."""
    option = component.find_child(name, "RequestOption")
    if option is None:
        return None
    option.require_type("RequestOption")
    if option.get_text("inject_into") not in Location:
        option.reject(f"`inject_into` must be one of {', '.join(Location)}")
    location = Location(option.get_text("inject_into"))
    path = scope.evaluate_path(option, "field_path") or [scope.evaluate_name(option, option.get_text("field_name"))]
    if len(path) > 1 and location is not Location.JSON:
        option.reject("`field_path` requires `inject_into: body_json`")
    return RequestOption(location, tuple(path))


def convert_fields(component: Component, name: str, scope: Scope) -> dict[str, Expression]:
    """Convert a field that holds query parameters, headers or form fields."""
    templates = component.get_value(name)
    if isinstance(templates, str) and templates:
        values = scope.evaluate_value(component, templates) or {}
        if not isinstance(values, dict):
            component.reject(f"`{name}` must evaluate to an object")
        return {
            key: _convert_parameter(component, str(key), _escape_text(value), scope) for key, value in values.items()
        }

    fields = {}
    for key, template in component.get_mapping(name).items():
        if isinstance(template, dict):
            properties = component.build_child(template, name)
            properties.require_type("QueryProperties")
            value = build_constant(",".join(map(str, properties.get_list("property_list"))))
        else:
            value = _convert_parameter(component, key, template, scope)
        fields[scope.evaluate_name(component, key)] = value
    return fields


def _convert_parameter(component: Component, name: str, template: Any, scope: Scope) -> Expression:
    value = to_parameter(translate_without_credentials(component, name, template, scope))
    return _hide_if_credential(name, value, scope)


def _hide_if_credential(name: str, value: Expression, scope: Scope) -> Expression:
    return hide_constant(name, value, scope) if is_credential_field_name(name) else value


def _escape_text(value: Any) -> Any:
    """Return a template whose value is `value`, which is already rendered."""
    return format_part(build_constant(value)) if isinstance(value, str) else value


def _convert_body(request: RequestDraft, requester: Component, scope: Scope) -> None:
    owner = requester
    name = "request_body_json" if requester.get_value("request_body_json") else "request_body_data"
    is_json = name == "request_body_json"
    if body := requester.find_child("request_body"):
        body.require_type(*_BODY_FIELDS_BY_TYPE)
        owner = body
        name = "value"
        is_json = _BODY_FIELDS_BY_TYPE[body.type] == "request_body_json"

    templates = owner.get_value(name)
    if not templates:
        return
    if is_json:
        request.body = _convert_json_node(owner, templates, scope)
        if isinstance(request.body, Expression) and request.body.is_constant:
            if not isinstance(request.body.value, dict):
                owner.reject(f"`{name}` must be an object")
            request.body = {key: build_constant(value) for key, value in request.body.value.items()}
    elif isinstance(templates, str):
        request.body = to_text(translate_without_credentials(owner, name, templates, scope))
        request.body_format = "text"
    else:
        request.body = convert_fields(owner, name, scope)
        request.body_format = "form"


def _convert_json_node(component: Component, node: Any, scope: Scope, path: tuple[str, ...] = ()) -> BodyNode:
    if isinstance(node, list):
        return [_convert_json_node(component, item, scope, path) for item in node]
    if not isinstance(node, dict):
        name = path[-1] if path else ""
        is_credential = any(map(is_credential_field_name, path))
        value = translate_without_credentials(component, name, node, scope, is_credential=is_credential)
        return to_body_value(_hide_if_credential(name, value, scope))
    return {
        scope.evaluate_name(component, key): _convert_json_node(component, item, scope, (*path, key))
        for key, item in node.items()
        if key != "$parameters"
    }


def _format_body(node: BodyNode) -> Any:
    """Format a body. Airbyte omits null fields, so an object that can have one becomes a single expression."""
    if isinstance(node, Expression):
        return format_setting(node)
    if isinstance(node, list):
        return list(map(_format_body, node))
    fields = _remove_null_fields(node)
    if _has_nullable_field(fields):
        return format_setting(_build_body_expression(fields))
    return {key: _format_body(item) for key, item in fields.items()}


def _build_body_expression(node: BodyNode) -> Expression:
    if isinstance(node, Expression):
        return node
    if isinstance(node, list):
        return build_list(list(map(_build_body_expression, node)))
    fields = _remove_null_fields(node)
    expression = build_object({key: _build_body_expression(item) for key, item in fields.items()})
    if _has_nullable_field(fields):
        return apply_filter(expression, "omit_nulls", value_type=ValueType.OBJECT)
    return expression


def _remove_null_fields(fields: dict[str, BodyNode]) -> dict[str, BodyNode]:
    return {key: item for key, item in fields.items() if not isinstance(item, Expression) or item.source != NULL.source}


def _has_nullable_field(fields: dict[str, BodyNode]) -> bool:
    return any(isinstance(item, Expression) and item.is_nullable for item in fields.values())
