"""`target-rest --check`: validates the config, and tests the credentials with read-only requests."""

import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from rest_core.config.request import RequestWithRulesConfig
from rest_core.console.logging import echo
from rest_core.errors import TemplateError
from rest_core.http.client import HttpClient
from rest_core.http.errors import RequestError
from rest_core.http.request import Endpoint, Request
from rest_core.response import Response
from rest_core.templates.template import uses_variable
from target_rest.config import RouteConfig, TargetConfig
from target_rest.pipeline import create_route_factory
from target_rest.target import RestTarget

_RECORD_VARIABLES = ("record", "items", "before", "stored", "lookup")
_MAX_PROBE_ATTEMPTS = 2
# A write endpoint can return these to a probe request whether or not the credentials are valid.
_INCONCLUSIVE_STATUSES = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.NOT_FOUND,
    HTTPStatus.METHOD_NOT_ALLOWED,
    HTTPStatus.NOT_ACCEPTABLE,
    HTTPStatus.GONE,
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
    HTTPStatus.UNPROCESSABLE_CONTENT,
    HTTPStatus.INTERNAL_SERVER_ERROR,
    HTTPStatus.NOT_IMPLEMENTED,
)
_UNSUPPORTED_METHOD_STATUSES = (HTTPStatus.METHOD_NOT_ALLOWED, HTTPStatus.NOT_IMPLEMENTED)


def run_check(target: RestTarget) -> None:
    """Authenticate, probe each distinct path of the routes, and print the results.

    Raises:
        RestError: The config does not match the OData metadata, or authentication or a probe request fails.
    """
    client = target.client
    config = target.validated_config
    create_route_factory(config, client)  # With `protocol`, this validates the routes against the service's metadata.
    echo("The config is valid.")
    if client.authenticator.get_credentials():
        echo("Authenticated.")
    for path, route in _select_routes_by_path(config).items():
        echo(f"{route.name}: {_check_route(client, path, route)}")


def _select_routes_by_path(config: TargetConfig) -> dict[str, RouteConfig]:
    """Select one route for each static path prefix.

    A route that writes with GET or HEAD takes precedence, so that its path is not probed for another route.
    """
    routes_by_path = {}
    for route in sorted(config.streams, key=_writes_with_safe_method):
        is_validated_by_metadata = config.protocol and route.uses_service_metadata
        if route.skip is not True and not is_validated_by_metadata:
            routes_by_path[_get_static_prefix(route.path or "")] = route
    return routes_by_path


def _writes_with_safe_method(route: RouteConfig) -> bool:
    """Return whether a probe could write. Most servers handle a HEAD request by running the GET handler."""
    return route.method in ("GET", "HEAD")


def _get_static_prefix(path: str) -> str:
    """Return the part of a path template that precedes the first segment or query that can depend on a record."""
    for tag in re.finditer(r"\{%|\{\{.*?\}\}", path):
        if tag[0] == "{%" or uses_variable(tag[0], *_RECORD_VARIABLES):
            prefix = path[: tag.start()]
            if "?" in prefix:
                return prefix.partition("?")[0]
            return prefix[: prefix.rfind("/") + 1]
    return path


def _check_route(client: HttpClient, path: str, route: RouteConfig) -> str:
    """Probe `path`, and return the result as a message."""
    if _writes_with_safe_method(route):
        return f"not checked, because the route writes with {route.method}"
    try:
        response = _probe_path(client, path, route)
    except TemplateError:
        return "not checked, because the request requires a record"
    except RequestError as error:
        if error.status_code == HTTPStatus.FORBIDDEN:
            error.add_hint("Check `auth`")
        raise
    if response.status_code < HTTPStatus.MULTIPLE_CHOICES:
        return f"ok ({response})"
    return f"the API is reachable, but only --preview can verify the credentials ({response})"


def _probe_path(client: HttpClient, path: str, route: RouteConfig) -> Response:
    """Send a HEAD request. If HEAD is unsupported and no login has verified the credentials, send a GET request."""
    response = _send_probe(client, "HEAD", path, route)
    if response.status_code not in _UNSUPPORTED_METHOD_STATUSES:
        return response
    if client.config.auth and not client.authenticator.get_credentials():
        return _send_probe(client, "GET", path, route)
    return response


def _send_probe(client: HttpClient, method: str, path: str, route: RouteConfig) -> Response:
    request_config = RequestWithRulesConfig.model_validate(
        {
            "method": method,
            "path": path,
            # The route's own headers and parameters may contain its credentials.
            "headers": _exclude_record_templates(route.headers),
            "params": _exclude_record_templates(route.params),
            "on_reply": [{"status": _INCONCLUSIVE_STATUSES, "do": "ok"}],
            "retries": {"attempts": _MAX_PROBE_ATTEMPTS},
        }
    )
    return client.send(Request(Endpoint(client.config, request_config, route.name)))


def _exclude_record_templates(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if not uses_variable({name: value}, *_RECORD_VARIABLES)}
