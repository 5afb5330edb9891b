"""The tap's config models."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, override

from pydantic import Field, ValidationError, ValidationInfo, model_validator

from rest_core.config.connection import ConnectionConfig
from rest_core.config.loader import get_stream_name
from rest_core.config_model import ValidationContext
from rest_core.field_types import CASE_INSENSITIVE
from tap_rest.config.batch_files import BatchFileConfig
from tap_rest.config.delete_validation import find_delete_errors
from tap_rest.config.pagination import ClassPaginationConfig
from tap_rest.config.partitions import ShardConfig, StartDate
from tap_rest.config.stream import StreamConfig
from tap_rest.config.validation import find_shard_errors, find_stream_errors

__all__ = ["StatefulTapConfig", "StreamConfig", "TapConfig"]


class TapConfig(ConnectionConfig):
    """The top-level settings of tap-rest."""

    stream_variables: ClassVar = frozenset({"since", "until", "token", "page"})
    runtime_variables: ClassVar = (
        ConnectionConfig.runtime_variables | stream_variables | {"parent", "parents", "each", "record"}
    )
    has_state: ClassVar = False

    start_date: StartDate | None = None
    """The earliest replication key value to sync, for incremental streams that have no bookmark yet."""
    protocol: Annotated[Literal["odata"], CASE_INSENSITIVE] | None = None
    """Set this to `odata` to take the paths, primary keys and types of streams from the service's `$metadata`."""
    streams: list[StreamConfig] = Field(default_factory=list)
    """The streams to extract. With `protocol: odata`, the default is every resource of the service."""
    shard: ShardConfig | None = None
    """The shard that this process syncs, when the work is divided among several processes or machines."""
    batch_config: BatchFileConfig | None = None
    """Writes records to files and emits BATCH messages, which SDK-based targets load faster than RECORD messages."""
    emit_activate_version_messages: bool = False
    """Adds a `version` to records, and emits ACTIVATE_VERSION after each complete snapshot of a stream, so that the
    target can delete the rows that the snapshot lacks."""

    @model_validator(mode="after")
    def _validate_streams(self, info: ValidationInfo) -> Self:
        if not self.streams and not self.protocol:
            raise ValueError("streams: is required and must contain at least one stream")

        has_start_date = self.has_state or self.start_date is not None
        errors = find_stream_errors(self.streams, has_start_date=has_start_date, protocol=self.protocol)
        is_sharded = self.shard is not None and self.shard.count > 1
        if is_sharded and isinstance(info.context, ValidationContext):
            errors += find_shard_errors(self.streams, info.context.raw_config)
        if isinstance(info.context, ValidationContext):
            has_store = self.sync_store is not None
            errors += find_delete_errors(
                self.streams, info.context.raw_config, has_store=has_store, is_sharded=is_sharded
            )
        if errors:
            raise ValueError("\n".join(errors))
        return self

    @override
    def uses_custom_classes(self) -> bool:
        has_paginator_class = any(isinstance(stream.pagination, ClassPaginationConfig) for stream in self.streams)
        return has_paginator_class or super().uses_custom_classes()

    @classmethod
    @override
    def collect_additional_errors(cls, raw_config: Mapping[str, Any], context: ValidationContext, /) -> list[str]:
        """Return the cross-field errors of the valid streams in a config that failed validation.

        pydantic skips `_validate_streams` once any field is invalid, and the user should see all errors at once.
        """
        raw_streams = raw_config.get("streams")
        if not isinstance(raw_streams, list):
            return []

        streams = []
        invalid_indexes = set()
        for index, raw_stream in enumerate(raw_streams):
            try:
                streams.append(StreamConfig.model_validate(raw_stream, context=context))
            except ValidationError:
                streams.append(_build_placeholder_stream(raw_stream))
                invalid_indexes.add(index)

        return find_stream_errors(
            streams,
            has_start_date=cls.has_state or "start_date" in raw_config,
            protocol=raw_config.get("protocol"),
            skipped_indexes=invalid_indexes,
        )


class StatefulTapConfig(TapConfig):
    """The config of a run that has state, in which time windows can start from a bookmark without a `start_date`."""

    has_state: ClassVar = True


def _build_placeholder_stream(raw_stream: Any) -> StreamConfig:
    """Return a stub with an invalid stream's name and all that a child can require, so its children get no errors."""
    name = get_stream_name(raw_stream) if isinstance(raw_stream, Mapping) else None
    return StreamConfig.model_construct(name=name or "", path="/", replication_key="any", parent="")
