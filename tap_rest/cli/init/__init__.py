"""`--init`: generates a config from an endpoint, a curl command, an API description or another tool's config."""

from rest_core.config.loader import RawConfig
from rest_core.http.client import ClientFactory
from rest_core.plugin import Flags
from rest_core.scaffold.fetch import SourceFetcher
from rest_core.scaffold.odata import find_service_root, generate_odata_config
from rest_core.scaffold.source import ScaffoldSource, print_config
from tap_rest.cli.init.airbyte import generate_airbyte_config
from tap_rest.cli.init.curl import generate_curl_config
from tap_rest.cli.init.endpoint import generate_endpoint_config
from tap_rest.cli.init.msdk import find_msdk_settings, generate_msdk_config
from tap_rest.cli.init.odata import build_odata_streams
from tap_rest.cli.init.openapi import generate_openapi_config
from tap_rest.config import TapConfig


def run_init(raw_config: RawConfig, flags: Flags, create_client: ClientFactory) -> None:
    """Print a config for the source in `--init`. `raw_config` has the settings from `--config`, such as `auth`."""
    print_config(generate_config, TapConfig, raw_config, flags, create_client)


def generate_config(source: ScaffoldSource) -> str:
    """Detect the type of `source`, and return a commented YAML config for it."""
    fetcher = SourceFetcher(source)
    if fetcher.curl_request:
        return generate_curl_config(fetcher.curl_request, generate_config)
    if airbyte_config := generate_airbyte_config(fetcher):
        return airbyte_config
    service_root = find_service_root(fetcher)
    if service_root:
        return generate_odata_config(fetcher, service_root, build_odata_streams)
    if msdk_settings := find_msdk_settings(fetcher.local_document):
        return generate_msdk_config(source, msdk_settings)
    if fetcher.openapi_document:
        return generate_openapi_config(source, fetcher.openapi_document)
    return generate_endpoint_config(source)
