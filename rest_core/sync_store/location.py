"""The `sync_store` setting. It is validated without SQLAlchemy, which only a run that uses the store imports."""

import re
from typing import Annotated
from urllib.parse import parse_qsl, unquote

from rest_core.field_types import validate_with
from rest_core.helpers.masking import is_credential_name, register_secret
from rest_core.helpers.patterns import compile_lazily

_URL_PATTERN = compile_lazily(r"(?P<backend>\w+)(\+\w+)?://(?:[^:/]*:(?P<password>[^@]*)@)?(?P<rest>.*)", re.DOTALL)
_IN_MEMORY_PATTERN = compile_lazily(r"(sqlite(\+\w+)?:///?)?(:memory:)?(\?.*)?")


def describe_missing_store(setting: str) -> str:
    """Return the config error for the setting named `setting`, which is used without `sync_store`."""
    return f"`{setting}` requires `sync_store`. Add this top-level line: `sync_store: sync.db`"


def _validate_location(location: str) -> None:
    """Reject a location that is not a persistent SQLite or PostgreSQL database, and register a URL's secrets."""
    if _IN_MEMORY_PATTERN.fullmatch(location.strip()) or "\0" in location:
        raise ValueError("must be the path of a file, such as `sync.db`, or a PostgreSQL URL")
    if "://" not in location:
        return

    match = _URL_PATTERN.fullmatch(location)
    is_sqlite_url = match is not None and match["backend"] == "sqlite" and match["rest"].startswith("/")
    if match is None or not (is_sqlite_url or match["backend"] in ("postgres", "postgresql")):
        raise ValueError("must be the path of a SQLite file, or a URL that starts with postgresql:// or sqlite:///")
    if match["password"]:
        register_secret([match["password"], unquote(match["password"])])
    for name, value in parse_qsl(match["rest"].partition("?")[2]):
        if is_credential_name(name):
            register_secret(value)
    if match["password"] and "@" in re.split("[/?]", match["rest"])[0]:
        register_secret(location)
        raise ValueError("has an `@` in its password; write it as `%40`")


SyncStoreLocation = Annotated[str, validate_with(_validate_location)]
