"""What a route's request means for the store: whether it creates, deletes or may be repeated."""

from functools import cached_property

from rest_core.errors import RestError
from rest_core.helpers.text import contains_substring
from rest_core.http.request import IDEMPOTENT_METHODS
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import get_referenced_fields, iter_templates, uses_variable
from target_rest.config import RouteConfig
from target_rest.delivery.entries import Delivery
from target_rest.delivery.intents import Intent
from target_rest.delivery.lookups import LookupTemplate
from target_rest.payloads import METADATA_FIELD_PREFIX, may_send_whole_record
from target_rest.records import DELETED_AT_FIELD
from target_rest.routes import Route
from target_rest.store_validation import find_lookup_sources

_CONDITION_SETTINGS = ("when", "skip", "store")


class RouteTraits:
    """The properties of a route that its templates determine."""

    def __init__(self, route_config: RouteConfig) -> None:
        self._config = route_config
        self._settings = route_config.dump_user_config()

    @cached_property
    def uses_store_variables(self) -> bool:
        """Whether any template uses `stored` or `lookup`."""
        return uses_variable(self._settings, "stored", "lookup")

    @cached_property
    def request_settings(self) -> list[object]:
        """The values of the settings that can be part of a request."""
        return [value for name, value in self._settings.items() if name not in _CONDITION_SETTINGS]

    @cached_property
    def sends_stored_values(self) -> bool:
        """Whether a request contains stored values."""
        return uses_variable(self.request_settings, "stored")

    @cached_property
    def address_names(self) -> tuple[str, ...]:
        """The names of the stored values in a request, or none if it also has a field of the record."""
        sent_fields = get_referenced_fields("record", self.request_settings) - {DELETED_AT_FIELD}
        if sent_fields or may_send_whole_record(self._config):
            return ()
        return tuple(sorted(get_referenced_fields("stored", self.request_settings)))

    @cached_property
    def may_store_existing_resource(self) -> bool:
        """Whether `store` can select the values of a resource that another key has, as after an upsert or a lookup."""
        config = self._config
        if not config.store:
            return False
        is_upsert = bool(config.idempotent) or config.method not in (None, "POST")
        return bool(config.before) or (is_upsert and not self.requires_stored_values)

    @cached_property
    def has_volatile_values(self) -> bool:
        """Whether two writes of the same content can differ, so that the API may reject a repeated idempotency key."""
        write_settings = [self._settings.get(name) for name in ("path", "params", "body", "batch")]
        uses_metadata = contains_substring(write_settings, METADATA_FIELD_PREFIX)
        return uses_metadata or uses_variable(write_settings, "now", "before", "auth", "file")

    @cached_property
    def requires_stored_values(self) -> bool:
        """Whether a deleted record cannot be sent without stored values, because no step can replace them."""
        excluded_names = (*_CONDITION_SETTINGS, "before")
        templates = iter_templates([value for name, value in self._settings.items() if name not in excluded_names])
        return any(template.root_variables & {"stored", "before"} == {"stored"} for template in templates)

    @cached_property
    def method_uses_steps(self) -> bool:
        """Whether only the `before` steps show if the request creates a resource."""
        return uses_variable(self._settings.get("method"), "before")

    @cached_property
    def checks_existence(self) -> bool:
        """Whether stored values or a step can show that the resource exists, and then prevent a create."""
        conditions = [self._settings.get(name) for name in ("method", "path", "skip")]
        return uses_variable(self._settings, "stored") or uses_variable(conditions, "before")

    @cached_property
    def handles_deletes(self) -> bool:
        """Whether the route was written for deleted records."""
        if self._settings.get("delete_missing") is not None or self._settings.get("method") == "DELETE":
            return True
        return contains_substring(self._settings, DELETED_AT_FIELD)

    @cached_property
    def lookup_templates(self) -> list[LookupTemplate]:
        """The templates that use `lookup`."""
        return list(map(LookupTemplate.compile, find_lookup_sources(self._settings)))


class RouteTraitsCache(dict[Route, RouteTraits]):
    """The traits of each route, including fallback routes, which are added on first use."""

    def __missing__(self, route: Route) -> RouteTraits:
        return self.setdefault(route, RouteTraits(route.config))


def is_delete(route: Route, delivery: Delivery) -> bool:
    """Return whether `route` writes the record of `delivery` as a deleted one."""
    return delivery.is_tombstone or route.config.method == "DELETE"


def build_intent(route: Route, traits: RouteTraits, delivery: Delivery, template_context: TemplateContext) -> Intent:
    """Return the intent to write the record of `delivery` with `route`, without the identity of the request."""
    try:
        endpoint = route.protocol.select_endpoint(route.endpoint, template_context)
        method = endpoint.render_method(template_context)
    except RestError:  # The method depends on a value that is not available yet.
        return Intent(fingerprint=delivery.fingerprint, is_unsafe=True, is_create=not delivery.is_tombstone)

    if route.config.idempotency_header and endpoint.request_config.idempotent is None:
        is_unsafe = method not in IDEMPOTENT_METHODS  # The header protects only a request that repeats its key.
    else:
        is_unsafe = not endpoint.is_idempotent(method) or bool(route.config.idempotency_header and method == "POST")
    addresses_resource = traits.sends_stored_values and bool(delivery.stored_values)
    return Intent(
        fingerprint=delivery.fingerprint,
        is_unsafe=is_unsafe,
        is_create=is_unsafe and method == "POST" and not delivery.is_tombstone and not addresses_resource,
        may_have_deleted=method == "DELETE",
    )
