"""`--init` for an OData service, or for a file with its `$metadata` document."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from rest_core.errors import ConfigError, FormatError
from rest_core.odata.service import detect_service_root, fetch_metadata
from rest_core.scaffold.fetch import SourceFetcher
from rest_core.scaffold.source import EXAMPLE_BASE_URL, ScaffoldSource
from rest_core.scaffold.yaml_writer import CommentedConfig, format_yaml, mark_as_guess
lazy from rest_core.odata.metadata import parse_metadata
lazy from rest_core.odata.model import ServiceMetadata


class ODataStreams(NamedTuple):
    """The YAML lines under `streams`, and the top-level settings that they require."""

    lines: list[str]
    settings: CommentedConfig


def find_service_root(fetcher: SourceFetcher) -> str | None:
    """Return the service root URL, or None if the source is not an OData service."""
    source = fetcher.source
    if not source.parsed_url:
        return detect_service_root(EXAMPLE_BASE_URL, fetcher.content)
    if source.user_config.get("protocol"):  # Some services have no service document to detect.
        return source.url.removesuffix("/").removesuffix("/$metadata")
    return detect_service_root(source.url, fetcher.content)


def generate_odata_config(
    fetcher: SourceFetcher, service_root: str, build_streams: Callable[[ServiceMetadata], ODataStreams]
) -> str:
    """Generate the YAML config for an OData service.

    Args:
        fetcher: The source of `--init`.
        service_root: The result of `find_service_root`.
        build_streams: Returns the plugin's streams for the selected resources.
    """
    source = fetcher.source
    if source.parsed_url:
        if source.url.endswith("/$metadata"):
            _parse_source_metadata(fetcher)  # This reports a broken document as invalid input.
        service, config = _load_remote_service(source, service_root)
    else:
        service = _parse_source_metadata(fetcher)
        base_url = mark_as_guess(service_root, "the metadata has no host. Set this to the service root URL.")
        config = source.build_connection_config({"base_url": base_url})

    selected_names = source.select_endpoints(list(service.resources), lambda name: [name])
    service = replace(service, resources={name: service.resources[name] for name in selected_names})
    header_comment = f"An OData {service.version} service. Each run reads keys and types from its $metadata."
    config = {"base_url": config["base_url"], **config, "protocol": "odata"}  # `base_url` is written first.
    streams = build_streams(service)
    config |= {name: value for name, value in streams.settings.items() if name not in config}
    lines = ["streams:", *streams.lines]
    return format_yaml(config, header_comment) + "\n".join(lines) + "\n"


def _parse_source_metadata(fetcher: SourceFetcher) -> ServiceMetadata:
    try:
        return parse_metadata(fetcher.raw_content)
    except FormatError as error:
        raise ConfigError(f"{fetcher.source.display_name}: {error}") from error


def _load_remote_service(source: ScaffoldSource, service_root: str) -> tuple[ServiceMetadata, CommentedConfig]:
    """Fetch the metadata and build the connection config. Both keep the URL's custom options, such as `sap-client`."""
    assert source.parsed_url
    custom_options = {name: value for name, value in source.parsed_url.params.items() if not name.startswith("$")}
    request_params = source.user_config.get("params", {}) | custom_options
    service = fetch_metadata(source.create_client(base_url=service_root, params=request_params))

    detected_config: CommentedConfig = {}
    if custom_options:
        detected_config["params"] = {name: source.params[name] for name in custom_options}
    config = source.build_connection_config(detected_config)
    config["base_url"] = source.placeholders.replace_path_secrets(service_root)
    return service, config
