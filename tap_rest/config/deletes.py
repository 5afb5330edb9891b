"""The `detect_deletes` setting."""

from collections.abc import Mapping
from typing import Annotated, Any

from rest_core.config_model import SettingsModel
from rest_core.field_types import Coerce, Duration
from rest_core.sync_store.delete_limit import DEFAULT_DELETE_LIMIT, DeleteLimit

DEFAULT_FULL_READ_INTERVAL_SECONDS = 7 * 86400


class DeleteDetectionConfig(SettingsModel):
    """The options of `detect_deletes`."""

    every: Duration = DEFAULT_FULL_READ_INTERVAL_SECONDS
    """The interval between full reads of a stream that has a bookmark. With 0, every run reads it in full."""
    max: DeleteLimit = DEFAULT_DELETE_LIMIT
    """The largest percentage or count of the stored keys that one run may delete. Above it, and above 10 keys, the
    stream fails and emits no tombstone."""


def _expand_flag(value: Any) -> Any:
    """Convert true to the default options, and false to None."""
    if value is None or isinstance(value, (Mapping, DeleteDetectionConfig)):
        return value
    flag = str(value).lower()
    if flag not in ("true", "false"):
        raise ValueError("must be true, false, or an object such as `{every: 7d, max: 20%}`")
    return {} if flag == "true" else None


DeleteDetectionSetting = Annotated[
    DeleteDetectionConfig | None, Coerce(_expand_flag, input_type=DeleteDetectionConfig | bool)
]
