"""Converts an Airbyte declarative manifest to an ordinary config.

A stream is converted only if it would emit the same records as in Airbyte's CDK 7. Otherwise it is left out, and a
comment gives the reason. Each module converts one family of components.
"""

from rest_core.scaffold.fetch import SourceFetcher
from tap_rest.cli.init.airbyte.manifest import parse_manifest
lazy from tap_rest.cli.init.airbyte.source import convert_manifest

__all__ = ["generate_airbyte_config"]


def generate_airbyte_config(fetcher: SourceFetcher) -> str | None:
    """Return a commented YAML config if the source of `--init` is a manifest, or else None.

    Raises:
        ConfigError: If the manifest is invalid, or none of its streams can be converted.
    """
    source = fetcher.source
    manifest = parse_manifest(fetcher.content, source.location, is_local=source.parsed_url is None)
    return None if manifest is None else convert_manifest(manifest, source)
