"""A Singer target that loads records into any REST or OData API."""

# The imports are lazy because `main` must configure the process before the SDK and pydantic are imported.
lazy from rest_core.errors import ConfigError, RestError
lazy from target_rest.api.loading import WriteCounts
lazy from target_rest.config import TargetConfig
lazy from target_rest.target import RestTarget

__all__ = ["ConfigError", "RestError", "RestTarget", "TargetConfig", "WriteCounts"]
