"""Relates the streams of a tap's config to the routes of a target's."""

from rest_builder.documents.document import ConfigDocument
from rest_builder.documents.edits import Edit
from rest_core.config.loader import validate_config
from rest_core.errors import ConfigError
from tap_rest.config import TapConfig
from target_rest.config import TargetConfig
from target_rest.globs import GlobIndex


def find_unrouted_streams(tap: ConfigDocument, target: ConfigDocument) -> list[str]:
    """Return the streams that `tap` lists and no route of `target` matches, or none if the configs cannot tell."""
    try:
        tap_config = validate_config(tap.build_portable_config(), TapConfig)
        target_config = validate_config(target.build_portable_config(), TargetConfig)
    except ConfigError:
        return []
    if tap_config.stream_maps or target_config.stream_maps:  # They can rename and remove streams.
        return []
    route_index = GlobIndex(route.name for route in target_config.streams)
    stream_names = [stream.name for stream in tap_config.streams if not stream.hidden]
    return [name for name in stream_names if not route_index.find_matching_indexes(name)]


def skip_streams(target: ConfigDocument, stream_names: list[str]) -> None:
    """Append a route that discards the records of each of `stream_names`.

    Raises:
        RestError: If the text cannot be changed.
    """
    numbered_names = enumerate(stream_names, start=len(target.item_names))
    target.apply_edits(Edit(("streams", index), {"name": name, "skip": True}) for index, name in numbered_names)
