"""The settings of tap-rest-api-msdk, with that tap's defaults."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WrapValidator

from rest_core.errors import ConfigError
from rest_core.scaffold.yaml_writer import RawTemplate, join_templates

_MELTANO_VARIABLE_PATTERN = re.compile(r"(?<!\\)\$(?:\{(?!last_run_date\})(\w+)\}|([A-Z][A-Z0-9_]*))")
# The settings whose converted values can be templates.
_TEMPLATED_SETTINGS = frozenset({
    "api_url", "path", "params", "headers", "start_date", "user_agent", "api_keys", "username", "password",
    "bearer_token", "client_id", "client_secret", "refresh_token", "access_token_url", "redirect_uri", "oauth_extras",
    "aws_credentials", "stream_map_config",
})  # fmt: skip

# A string that keeps its type if it is a `RawTemplate`.
type TemplatedText = Annotated[
    str, WrapValidator(lambda value, validate: value if isinstance(value, RawTemplate) else validate(value))
]

RequestStyle = Literal[
    "default",
    "jsonpath_paginator",
    "simple_header_paginator",
    "header_link_paginator",
    "restapi_header_link_paginator",
    "style1",
    "offset_paginator",
    "single_page_paginator",
    "page_number_paginator",
    "simple_offset_paginator",
]


class _CommonSettings(BaseModel):
    """The settings that a stream inherits from the top level."""

    model_config = ConfigDict(extra="allow")

    path: TemplatedText = ""
    params: dict[str, Any] = Field(default_factory=dict)
    headers: dict[str, Any] = Field(default_factory=dict)
    records_path: str = "$[*]"
    primary_keys: list[str] = Field(default_factory=list)
    replication_key: str = ""
    except_keys: list[str] = Field(default_factory=list)
    num_inference_records: int = 50
    start_date: Any = None
    source_search_field: str = ""
    source_search_query: str = ""
    offset_records_jsonpath: str = ""


class MsdkStream(_CommonSettings):
    """An item of `streams`."""

    name: str
    json_schema: dict[str, Any] | str | None = Field(None, alias="schema")


class MsdkConfig(_CommonSettings):
    """The top-level settings. A credential is `Any`, so that a `RawTemplate` keeps its type."""

    api_url: TemplatedText
    streams: Annotated[list[MsdkStream], Field(min_length=1)]
    user_agent: TemplatedText = ""
    store_raw_json_message: bool = False
    use_request_body_not_params: bool = False

    auth_method: Literal["no_auth", "api_key", "basic", "bearer_token", "oauth", "aws"] = "no_auth"
    api_keys: dict[str, Any] = Field(default_factory=dict)
    username: Any = None
    password: Any = None
    bearer_token: Any = None
    client_id: Any = None
    client_secret: Any = None
    refresh_token: Any = None
    grant_type: str = "client_credentials"
    scope: str = ""
    access_token_url: TemplatedText = ""
    redirect_uri: TemplatedText = ""
    oauth_extras: dict[str, Any] = Field(default_factory=dict)
    oauth_expiration_secs: int | None = None
    aws_credentials: dict[str, Any] = Field(default_factory=dict)

    pagination_request_style: RequestStyle = "default"
    pagination_response_style: str = "default"
    next_page_token_path: str = ""
    pagination_page_size: int | None = None
    pagination_results_limit: int | None = None
    pagination_next_page_param: str = ""
    pagination_limit_per_page_param: str = ""
    pagination_total_limit_param: str = "total"
    pagination_initial_offset: int = 1

    backoff_type: Literal["header", "message"] | None = None
    backoff_param: str = "Retry-After"
    backoff_time_extension: int = 0

    stream_maps: dict[str, Any] | None = None
    stream_map_config: dict[str, Any] | None = None

    def get_stream_setting(self, stream: MsdkStream, name: str) -> Any:
        """Return the stream's own value of a common setting, or else the top-level value."""
        return getattr(stream if name in stream.model_fields_set else self, name)


def find_msdk_settings(document: Any) -> dict[str, Any] | None:
    """Return the settings of tap-rest-api-msdk in a config file or a meltano.yml, or None if it has none.

    Raises:
        ConfigError: If a meltano.yml has several such extractors, or a variable in a setting that cannot have one.
    """
    match document:
        case {"api_url": _}:
            return dict(document)
        case {"plugins": {"extractors": list(extractors)}}:
            configs = [extractor.get("config") for extractor in extractors if isinstance(extractor, dict)]
            msdk_configs = [config for config in configs if isinstance(config, dict) and "api_url" in config]
            if len(msdk_configs) > 1:
                raise ConfigError(
                    "meltano.yml has several extractors with `api_url`. Convert one at a time: "
                    "meltano config print NAME | tap-rest --init -"
                )
            return _resolve_meltano_syntax(msdk_configs[0]) if msdk_configs else None
    return None


def parse_msdk_config(settings: dict[str, Any], location: str) -> MsdkConfig:
    """Validate `settings`, in which null is the same as no value.

    Raises:
        ConfigError: If a setting is invalid. The message does not quote values, which may be secrets.
    """
    non_null_settings = _omit_nulls(settings)
    if isinstance(non_null_settings.get("streams"), list):
        non_null_settings["streams"] = list(map(_omit_nulls, non_null_settings["streams"]))
    try:
        return MsdkConfig.model_validate(non_null_settings)
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, details['loc']))}: {details['msg']}" for details in error.errors()]
        title = f"{location} is not a valid config of tap-rest-api-msdk:"
        raise ConfigError("\n  ".join([title, *problems])) from None


def _omit_nulls(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {name: value for name, value in settings.items() if value is not None}


def _resolve_meltano_syntax(value: Any, path: tuple[str, ...] = ()) -> Any:
    """Convert each string with an environment variable to a `RawTemplate`, and unescape dollar signs."""
    if isinstance(value, dict):
        return {key: _resolve_meltano_syntax(item, (*path, str(key))) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolve_meltano_syntax(item, (*path, str(index))) for index, item in enumerate(value)]
    if not isinstance(value, str):
        return value

    parts = []
    offset = 0
    for match in _MELTANO_VARIABLE_PATTERN.finditer(value):
        parts.append(value[offset : match.start()].replace("\\$", "$"))
        parts.append(RawTemplate(f"{{{{ env.{match[1] or match[2]} }}}}"))
        offset = match.end()
    remainder = value[offset:].replace("\\$", "$")
    if not parts:
        return remainder
    setting_name = path[2] if path[0] == "streams" and len(path) > 2 else path[0]
    if setting_name not in _TEMPLATED_SETTINGS:
        raise ConfigError(
            f"meltano.yml: {'.'.join(path)} uses an environment variable, which its converted setting cannot. "
            "Insert its value, or run: meltano config print NAME | tap-rest --init -"
        )
    return join_templates([*parts, remainder])
