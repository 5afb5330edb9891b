"""The `max` setting of `detect_deletes` and `delete_missing`, which stops a mass delete."""

from decimal import Decimal
from typing import Annotated, Any

from rest_core.field_types import Coerce
from rest_core.helpers.patterns import compile_lazily

DEFAULT_DELETE_LIMIT = "20%"
ALWAYS_ALLOWED_DELETE_COUNT = 10

_LIMIT_PATTERN = compile_lazily(r"(?P<count>[0-9]+)|(?P<percentage>[0-9]+(\.[0-9]+)?) ?%")


def exceeds_delete_limit(limit: str, *, delete_count: int, stored_count: int) -> bool:
    """Return whether `delete_count` is more than `limit` and more than `ALWAYS_ALLOWED_DELETE_COUNT`.

    Args:
        limit: A validated `DeleteLimit`: a count such as `500`, or a percentage such as `20%`.
        delete_count: The number of keys that would be deleted.
        stored_count: The number of stored keys, of which a percentage is taken.
    """
    if delete_count <= ALWAYS_ALLOWED_DELETE_COUNT:
        return False
    if limit.endswith("%"):
        return delete_count * 100 > Decimal(limit.removesuffix("%")) * stored_count
    return delete_count > int(limit)


def describe_exceeded_limit(limit: str, setting: str, *, delete_count: int, stored_count: int) -> str:
    """Return the error message for a delete that exceeds `limit`, the value of the setting named `setting`."""
    return (
        f"{delete_count} of {stored_count} stored keys would be deleted, which exceeds `{setting}` ({limit}). "
        f"Nothing was deleted. If the deletes are correct, set `{setting}` to {delete_count} or 100% for one run."
    )


def _parse_delete_limit(value: Any) -> str:
    match = _LIMIT_PATTERN.fullmatch(str(value).strip())
    if match is None or Decimal(match["percentage"] or 0) > 100:
        raise ValueError("must be a percentage from 0% to 100%, such as `20%`, or a count, such as `500`")
    return match[0].replace(" ", "")


DeleteLimit = Annotated[str, Coerce(_parse_delete_limit, input_type=int | str)]
