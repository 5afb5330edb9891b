"""Decides what to do with each routed record of a stream: send it, skip it, fail it or let it wait."""

from collections.abc import Sequence
from enum import Enum, auto

from rest_core.helpers.json import Record
from rest_core.http.errors import RequestError
from rest_core.templates.context import TemplateContext
from rest_core.templates.template import uses_variable
from target_rest.config import TargetConfig
from target_rest.delivery.content import ContentHasher
from target_rest.delivery.entries import CONFIRMED, PENDING, Delivery
from target_rest.delivery.keys import NULL_KEY
from target_rest.delivery.lookups import FetchFunction, ParentKey, resolve_lookups
from target_rest.delivery.shared_resources import SharedResourceGuard
from target_rest.delivery.sinks import SinkContext
from target_rest.delivery.streams import TrackedStream
from target_rest.delivery.traits import build_intent, is_delete
from target_rest.delivery.waiting import Segment
from target_rest.globs import filter_streams
from target_rest.records import InputStream
from target_rest.replay import UnknownOutcomeError
from target_rest.routes import Route

_UNHANDLED_MISSING_KEY_MESSAGE = (
    "Not deleted, because its route is not one for deleted records. `delete_missing` sends only the key fields and "
    "`_sdc_deleted_at`, so the `when` of the route for deleted records must not require another field"
)
_UNGROUPED_MESSAGE = (
    "Not sent, because `when` selected a route with groups for this record only after the groups were formed"
)
_DUPLICATE_CREATE_MESSAGE = (
    "Not sent, because this key already has the values of `store`, so another POST would create a duplicate. "
    'Add an earlier route that updates it, such as one with `when: "{{ stored.NAME }}"`. '
    "If the POST is an upsert, set `idempotent: true`"
)
_UNSTORED_CREATE_MESSAGE = (
    "Not sent, because this key was delivered without `store.NAME`, so another POST would create a duplicate. "
    "Find the existing resource with a `before` step. If the POST is an upsert, set `idempotent: true`"
)
_ORPHAN_MESSAGE = (
    "Not deleted, because the request that created this record has an unknown outcome, so its stored values are "
    "missing. Delete it in the API if it exists, and then use --resend-unknown to clear this error"
)


class Action(Enum):
    """What to do with a record that does not fail."""

    SEND = auto()
    SKIP = auto()
    UNCHANGED = auto()


class StreamClassifier:
    """Compares the records of one stream with its entries. It sends nothing.

    Args:
        config: The target's settings.
        tracked: The stream's entries.
        routes: The stream's routes.
        sink_context: Has the traits of each route and the flag `resend_unknown`.
        base_context: The template variables that do not depend on a stream or a record.

    Attributes:
        resource_guard: Finds the deletes of resources that other keys share.
        uses_store_variables: Whether any route uses `stored` or `lookup`.
        has_groups: Whether any route sends groups of records, which wait for the end of the input.
        can_compare_unrouted: Whether a record is unchanged if its fields are, whatever its route is.
    """

    def __init__(
        self,
        config: TargetConfig,
        tracked: TrackedStream,
        routes: Sequence[Route],
        sink_context: SinkContext,
        base_context: TemplateContext,
    ) -> None:
        self.tracked = tracked
        self._routes = routes
        self._traits = sink_context.traits
        self.resource_guard = SharedResourceGuard(tracked, routes, self._traits)
        self._resend_unknown = sink_context.resend_unknown
        self._base_context = base_context
        connection_templates = [config.base_url, config.headers, config.params]
        self.hasher = ContentHasher([route.config for route in routes], connection_templates, base_context)
        self._connection_uses_stored = uses_variable(connection_templates, "stored")
        templates = (template for route in routes for template in self._traits[route].lookup_templates)
        self._lookup_templates = list(dict.fromkeys(templates))

        self.uses_store_variables = any(map(self.needs_store_variables, routes))
        self.has_groups = any(route.key_builder.has_groups for route in routes)
        is_changed_only = all(route.config.changed_only for route in routes)
        self.can_compare_unrouted = is_changed_only and not self._lookup_templates

    def needs_store_variables(self, route: Route) -> bool:
        """Return whether the templates of `route` use `stored` or `lookup`."""
        return self._connection_uses_stored or self._traits[route].uses_store_variables

    def is_ordered_across_keys(self, stream: InputStream) -> bool:
        """Return whether records with different keys must keep their order, because of a shared URL or `after`."""
        for route in self._routes:
            if filter_streams([stream.name], route.config.after):
                return True
            if route.key_builder.can_share_url_across_keys(stream.primary_keys):
                return True
        return False

    def create_deliveries(
        self, stream: InputStream, records: list[Record], keys: list[bytes], fetch_values: FetchFunction
    ) -> list[Delivery]:
        """Return each of `records` with its entry, its looked-up values and its complete fingerprint."""
        deliveries = self.tracked.create_deliveries(stream, records, keys, self.hasher.compute_fingerprints(records))
        if self._lookup_templates:
            template_contexts = [self.build_context(stream, delivery) for delivery in deliveries]
            lookups = resolve_lookups(self._lookup_templates, template_contexts, fetch_values)
            for delivery, lookup in zip(deliveries, lookups, strict=True):
                delivery.lookup = lookup
                delivery.fingerprint += lookup.hash_used_values()
        return deliveries

    def build_context(self, stream: InputStream, delivery: Delivery) -> TemplateContext:
        """Return the template variables of a record before any request."""
        record_context = stream.build_record_context(delivery.record)
        return {**self._base_context, **record_context, **delivery.build_template_context()}

    def find_missing_parent(self, route: Route, delivery: Delivery) -> ParentKey | None:
        """Return a parent that `route` looks up and that has no stored values, or None."""
        return delivery.lookup.find_missing_parent(self._traits[route].lookup_templates) if delivery.lookup else None

    def classify_record(self, segment: Segment, route: Route, delivery: Delivery) -> Action | RequestError:
        """Return what to do with a record of `segment` that is in no group, or the error to fail it with."""
        if not segment.error:
            action = Action.SKIP if route.config.skip is True else self.classify_delete(route, delivery)
            if action is not Action.SEND:
                return action
        if error := self.find_record_error(segment.stream, route, delivery):
            return error
        if self.is_unchanged(segment.stream, route, delivery):
            return Action.UNCHANGED
        if segment.error:
            return segment.error
        if segment.has_missing_keys and not self._traits[route].handles_deletes:
            return RequestError(_UNHANDLED_MISSING_KEY_MESSAGE)
        key_builder = route.key_builder
        if key_builder.has_groups and key_builder.build_group_key(self.build_context(segment.stream, delivery)):
            return RequestError(_UNGROUPED_MESSAGE)
        return self.find_duplicate_error(segment.stream, route, delivery) or Action.SEND

    def find_duplicate_error(self, stream: InputStream, route: Route, delivery: Delivery) -> RequestError | None:
        """Return an error if `route` would create a second resource for a key, and overwrite the ID of the first.

        Without `store`, nothing shows that the API assigns IDs, so a POST of a changed record is taken as an upsert.
        """
        stored_names = route.config.store.keys()
        entry = delivery.entry
        if not stored_names or entry.is_deleted or not (entry.fingerprint or entry.stored_values):
            return None
        has_values = not stored_names.isdisjoint(delivery.stored_values)
        if not has_values and self._has_other_first_route(route):
            return None
        traits = self._traits[route]
        if not route.config.changed_only or traits.checks_existence or self._connection_uses_stored:
            return None
        if not build_intent(route, traits, delivery, self.build_context(stream, delivery)).is_create:
            return None
        message = _DUPLICATE_CREATE_MESSAGE if has_values else _UNSTORED_CREATE_MESSAGE
        return RequestError(message.replace("NAME", next(iter(stored_names))))

    def find_record_error(self, stream: InputStream, route: Route, delivery: Delivery) -> RequestError | None:
        """Return the reason why the record cannot be tracked or rendered, or None."""
        if delivery.entry.key == NULL_KEY:
            self.tracked.snapshot.has_null_key = True
            key_names = ", ".join(f"`{name}`" for name in stream.primary_keys)
            return RequestError(
                f"Null key: `sync_store` requires a value for the primary key ({key_names}). "
                "Correct the record, or add a route with `when` and `skip: true` for such records"
            )
        if parent := self.find_missing_parent(route, delivery):
            return RequestError(parent.format_error())
        return None

    def is_unchanged(self, stream: InputStream, route: Route, delivery: Delivery) -> bool:
        """Return whether the API has this record. A change of the config alone never repeats a create."""
        if not route.config.changed_only:
            return False
        entry = delivery.entry
        if not entry.fingerprint or entry.status == PENDING or delivery.is_unchanged:
            return delivery.is_unchanged
        field_names = self.tracked.field_names_by_config
        if not self.hasher.has_only_config_changed(delivery.record.data, entry.fingerprint, field_names):
            return False
        delivery.has_only_config_changed = True
        if self._traits[route].method_uses_steps:
            return False  # `find_unchanged_records` decides after the steps.
        return build_intent(route, self._traits[route], delivery, self.build_context(stream, delivery)).is_create

    def select_group_writes(self, stream: InputStream, route: Route, deliveries: list[Delivery]) -> list[Delivery]:
        """Return the records of a group to send, and add the group's revision to their fingerprints.

        That is all or none of them, unless a POST created only some. The failed or skipped ones are then sent alone.
        """
        template_context = self.build_context(stream, deliveries[0])
        is_create = build_intent(route, self._traits[route], deliveries[0], template_context).is_create
        # An errors file may have only the records that failed.
        keys = None if is_create and stream.is_replay else [delivery.entry.key for delivery in deliveries]
        revision = self.tracked.update_group(self._build_group_id(route, template_context), keys)

        changed_deliveries = []
        for delivery in deliveries:
            delivery.fingerprint += revision
            has_same_members = (delivery.entry.fingerprint or b"").endswith(revision)
            if not (has_same_members and self.is_unchanged(stream, route, delivery)):
                changed_deliveries.append(delivery)
        if not changed_deliveries:
            return []
        missing_deliveries = [
            delivery for delivery in deliveries if delivery.entry.status != CONFIRMED or not delivery.entry.fingerprint
        ]
        if is_create and set(changed_deliveries) <= set(missing_deliveries):
            return missing_deliveries
        return deliveries

    def classify_delete(self, route: Route, delivery: Delivery) -> Action | RequestError:
        """Return what to do with a deleted record, whose resource may be shared or unknown. Send any other."""
        if not is_delete(route, delivery) or delivery.entry.key == NULL_KEY:
            return Action.SEND
        if self.resource_guard.is_shared(route, delivery):
            delivery.confirm_write(is_delete=True)
            return Action.SKIP
        traits = self._traits[route]
        is_create_route = bool(route.config.store) and not traits.handles_deletes
        if delivery.stored_values or not (traits.requires_stored_values or is_create_route):
            return Action.SEND
        if earlier_intent := delivery.earlier_intent:
            if earlier_intent.is_create and not self._resend_unknown:
                return UnknownOutcomeError(_ORPHAN_MESSAGE)
            delivery.confirm_write(is_delete=True)
        return Action.SKIP

    def _has_other_first_route(self, route: Route) -> bool:
        """Return whether a route other than `route` can deliver a key that has no stored values."""
        other_routes = [other for other in self._routes if other is not route and other.config.skip is not True]
        return not all(self._traits[other].requires_stored_values for other in other_routes)

    def _build_group_id(self, route: Route, template_context: TemplateContext) -> str:
        """Identify a group across runs. Equal `batch.group_by` values are a separate group in each route."""
        if resource_id := route.key_builder.build_resource_id(template_context):
            return resource_id
        grouping_routes = [other for other in self._routes if other.key_builder.has_groups]
        return f"{grouping_routes.index(route)} {route.key_builder.build_group_key(template_context)}"


def is_grouped_by_fields(route: Route) -> bool:
    """Return whether `route` has groups that replace no resource, so that a request may lack some of their keys."""
    return bool(route.key_builder.group_fields) and not route.key_builder.can_replace_resource
