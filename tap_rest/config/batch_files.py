"""The SDK's `batch_config` setting, with which records are written to files that BATCH messages refer to."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field

from rest_core.config_model import Secret, SettingsModel
from rest_core.field_types import CASE_INSENSITIVE, PositiveCount, validate_with


def _validate_storage_root(root: str) -> None:
    if re.search(r"://[^/@]*:[^/]*@", root):
        raise ValueError(
            "must not contain a password, because every BATCH message includes this URL; set it in `params`"
        )


class BatchEncodingConfig(SettingsModel):
    """The format and compression of batch files."""

    format: Annotated[Literal["jsonl", "parquet", "arrow"], CASE_INSENSITIVE] = "jsonl"
    """The file format: JSON Lines, Parquet or Arrow IPC. The last two need the `parquet` extra."""
    compression: Annotated[Literal["gzip", "none"], CASE_INSENSITIVE] = "gzip"
    """The compression of each file. Arrow files are never compressed."""


class BatchStorageConfig(SettingsModel):
    """The location of batch files."""

    root: Annotated[str, Field(min_length=1), validate_with(_validate_storage_root)]
    """A local directory, or a URL that fsspec can write to, such as `s3://bucket/path`. The target must be able to
    read it."""
    prefix: str = ""
    """The prefix of each file name."""
    params: Annotated[dict[str, Any], Secret] = Field(default_factory=dict)
    """The fsspec storage options for the file system of `root`, such as credentials."""


class BatchFileConfig(SettingsModel):
    """The settings for BATCH messages."""

    storage: BatchStorageConfig
    """Where batch files are written. The tap never deletes them."""
    encoding: BatchEncodingConfig = Field(default_factory=BatchEncodingConfig)
    """The format and compression of batch files."""
    batch_size: PositiveCount = 25_000
    """The maximum number of records in one file. A file also ends when all streams together have buffered 16 MiB."""
