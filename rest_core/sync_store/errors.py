"""The exceptions of the sync store."""

from rest_core.errors import RestError


class SyncStoreError(RestError):
    """The sync store cannot be opened, read or written."""

    def __init__(self, location: str, problem: str) -> None:
        super().__init__(f"`sync_store` ({location}): {problem}")


class ScopeLockedError(SyncStoreError):
    """Another process is writing the entries of the same scope."""
