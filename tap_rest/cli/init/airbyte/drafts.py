"""A converted stream, before it is written to the config."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rest_core.scaffold.yaml_writer import CommentedConfig
from tap_rest.cli.init.airbyte.expressions import Expression


@dataclass(eq=False)
class StreamDraft:
    """A converted stream.

    Attributes:
        settings: Its settings, except its name, `hidden` and `exported_columns`.
        get_partition_field: Returns a field of Airbyte's `stream_partition` in this stream's templates.
        dependencies: The streams that supply its partitions.
        each_names: The `for_each` names of the stream and its ancestors.
        exported_columns: The values of its partition that its children read, by the column that carries them.
    """

    name: str
    settings: CommentedConfig
    get_partition_field: Callable[[Any], Expression]
    dependencies: list[StreamDraft]
    each_names: set[str]
    notes: list[str]
    is_hidden: bool = True
    exported_columns: CommentedConfig = field(default_factory=dict)

    @property
    def primary_keys(self) -> list[str]:
        """The fields that are never null."""
        keys: list[str] = self.settings.get("primary_keys", [])
        return keys

    def has_same_records(self, other: StreamDraft) -> bool:
        """Return whether `other` sends the same requests and transforms the records in the same way."""
        return self.settings | {"primary_keys": None} == other.settings | {"primary_keys": None}
