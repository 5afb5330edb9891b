"""The interface through which a protocol, such as OData, customizes how a stream is read."""

from collections.abc import Callable
from typing import Any, Protocol, Self, override

from msgspec import Struct

from rest_core.config.connection import ConnectionConfig
from tap_rest.config.stream import StreamConfig
from tap_rest.extract.extractor import RecordExtractor
from tap_rest.extract.page import RawPassthrough
from tap_rest.pagination.factory import create_paginator_factory
from tap_rest.pagination.paginators import Paginator
from tap_rest.state.bookmark import BookmarkMigration
from tap_rest.transform.transformer import RecordTransformer


class StreamComponents(Protocol):
    """Creates the extractor, transformer and paginators of a stream."""

    def create_extractor(self, stream: StreamConfig, passthrough: RawPassthrough | None) -> RecordExtractor:
        """Create the extractor, which turns a response into a page of records.

        Args:
            stream: The stream's settings.
            passthrough: Lets records stay unparsed JSON; None if a later step needs them parsed.
        """

    def create_transformer(self, stream: StreamConfig, get_schema: Callable[[], dict[str, Any]]) -> RecordTransformer:
        """Create the transformer, which applies `explode`, `columns` and `where`.

        Args:
            stream: The stream's settings.
            get_schema: Returns the stream's current JSON Schema.
        """

    def create_paginator_factory(self, config: ConnectionConfig, stream: StreamConfig) -> Callable[[], Paginator]:
        """Create a function that returns a new paginator for each query.

        Args:
            config: The top-level settings.
            stream: The stream's settings.
        """

    def create_bookmark_migration(self, stream: StreamConfig) -> BookmarkMigration | None:
        """Create the function that converts each stored bookmark of `stream`, or return None if none is needed."""


class RestStreamComponents(StreamComponents):
    """The components of an ordinary REST stream, which depend only on its settings."""

    @override
    def create_extractor(self, stream: StreamConfig, passthrough: RawPassthrough | None) -> RecordExtractor:
        return RecordExtractor(stream, passthrough)

    @override
    def create_transformer(self, stream: StreamConfig, get_schema: Callable[[], dict[str, Any]]) -> RecordTransformer:
        return RecordTransformer(stream, get_schema)

    @override
    def create_paginator_factory(self, config: ConnectionConfig, stream: StreamConfig) -> Callable[[], Paginator]:
        return create_paginator_factory(config, stream)

    @override
    def create_bookmark_migration(self, stream: StreamConfig) -> BookmarkMigration | None:
        return None


_REST_COMPONENTS = RestStreamComponents()


class ResolvedStream(Struct, frozen=True):
    """A stream's complete settings, and the components that read it.

    Attributes:
        config: The settings, including those derived from the service's metadata.
        original_config: The settings that the user chose. The query fingerprint in state is computed from these,
            because a catalog can change the request in `config` without changing the query.
        components: Creates the stream's extractor, transformer and paginators.
    """

    config: StreamConfig
    original_config: StreamConfig
    components: StreamComponents

    @classmethod
    def from_config(cls, config: StreamConfig) -> Self:
        """Create an ordinary REST stream, whose settings need no metadata."""
        return cls(config, config, _REST_COMPONENTS)
