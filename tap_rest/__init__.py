"""A Singer tap for any REST or OData API.

Example:
    from tap_rest import RestTap

    with RestTap(config={"base_url": "https://api.example.com", "streams": [{"path": "/orders"}]}) as tap:
        for record in tap.iter_records("orders"):
            print(record)
"""

# These imports are lazy because `__main__.main` must call `prepare_imports` before pydantic and the SDK are imported.
lazy from rest_core.errors import ConfigError, RestError
lazy from tap_rest.config import TapConfig
lazy from tap_rest.streams import RestStream
lazy from tap_rest.tap import RestTap

__all__ = ["ConfigError", "RestError", "RestStream", "RestTap", "TapConfig"]
