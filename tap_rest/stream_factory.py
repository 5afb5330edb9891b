"""Creates the definition of a stream from its config, its catalog entry and its ancestors."""

import logging
from collections.abc import Mapping

from msgspec import Struct
from singer_sdk.mapper import PluginMapper

from rest_core.errors import ConfigError
from tap_rest.catalog import SELECTED_STREAM_OVERRIDES, UNSELECTED_STREAM_OVERRIDES, CatalogOverrides
from tap_rest.config import TapConfig
from tap_rest.config.dependencies import StreamConfigs, find_bookmark_property
from tap_rest.config.dropped_columns import find_dropped_key_errors
from tap_rest.config.stream import StreamConfig
from tap_rest.nesting.exclusions import ExcludedFields, find_excluded_fields, raise_if_key_masked
from tap_rest.nesting.link import ParentLink
from tap_rest.state.store import StateStore
from tap_rest.streams import StreamDefinition, build_context_columns

logger = logging.getLogger("tap-rest")


class StreamDefinitionFactory(Struct, frozen=True):
    """The inputs that the definitions of all streams share.

    Attributes:
        catalog_overrides: The catalog's entry for each stream, or None if there is no catalog.
        flattening_separator: The separator in flattened column names, or None if flattening is disabled.
    """

    tap_config: TapConfig
    mapper: PluginMapper
    state_store: StateStore
    stream_configs: StreamConfigs
    catalog_overrides: Mapping[str, CatalogOverrides] | None
    flattening_separator: str | None

    def create_definition(self, config: StreamConfig) -> StreamDefinition:
        """Return the definition of a stream.

        Raises:
            ConfigError: If one of its key columns is dropped or masked.
        """
        context_columns = build_context_columns(config, self.stream_configs)
        if error := next(find_dropped_key_errors(config, context_columns.primary_keys), None):
            raise ConfigError(f"Stream '{config.name}': {error}")
        self._warn_if_parent_is_unselected(config, context_columns.parent_link)
        return StreamDefinition(
            tap_config=self.tap_config,
            mapper=self.mapper,
            state_store=self.state_store,
            config=config,
            primary_keys=context_columns.primary_keys,
            catalog_overrides=self._get_catalog_overrides(config.name),
            parent_link=context_columns.parent_link,
            recursive_columns=context_columns.recursive_columns,
            bookmark_property=find_bookmark_property(config, self.stream_configs),
            ancestor_exclusions=self._find_ancestor_exclusions(config, context_columns.parent_link),
        )

    def _get_catalog_overrides(self, stream_name: str) -> CatalogOverrides:
        if self.catalog_overrides is None:
            return SELECTED_STREAM_OVERRIDES
        return self.catalog_overrides.get(stream_name, UNSELECTED_STREAM_OVERRIDES)

    def _warn_if_parent_is_unselected(self, config: StreamConfig, link: ParentLink | None) -> None:
        """Explain why a child table lacks the fields of a parent that Meltano's `select` omits."""
        if link is None or link.records_path or not self._get_catalog_overrides(config.name).is_selected:
            return
        parent_overrides = self._get_catalog_overrides(link.parent.name)
        if not parent_overrides.is_selected and parent_overrides.deselected_breadcrumbs:
            logger.warning(
                "%s: Omitting the fields that the catalog deselects in the unselected parent `%s`. Meltano deselects "
                "all of them. To copy them, set `hidden: true` on the parent.",
                config.name,
                link.parent.name,
            )

    def _find_ancestor_exclusions(self, config: StreamConfig, link: ParentLink | None) -> list[ExcludedFields]:
        """Return the fields that each linked ancestor of a child table excludes, with those of the parent last."""
        stream_maps = self.tap_config.stream_maps or {}
        if link:
            raise_if_key_masked(link.parent, config.name, link.key_columns, stream_maps)
        exclusions: list[ExcludedFields] = []
        while link:
            overrides = self._get_catalog_overrides(link.parent.name)
            excluded_fields = find_excluded_fields(
                link.parent, link.key_columns, overrides, stream_maps, config.name, self.flattening_separator
            )
            exclusions.insert(0, excluded_fields)
            link = link.parent_link
        return exclusions
