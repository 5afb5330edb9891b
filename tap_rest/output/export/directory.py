"""The directory of an export: its lock, its state file, and commits that survive a kill."""

import errno
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import filelock
import msgspec

from rest_core.errors import ConfigError, RestError
from rest_core.helpers.files import commit_temporary_file, load_data_file, sync_directory
from rest_core.helpers.json import Record, compute_fingerprint, dumps

STATE_FILE_NAME = "state.json"

_LOCK_FILE_NAME = ".lock"
_STAGING_DIRECTORY_NAME = ".staging"
_JOURNAL_FILE_NAME = "commit.json"
_MAX_DIRECTORY_NAME_BYTES = 200


class _Journal(msgspec.Struct):
    """The steps of one commit, with paths that are relative to the export directory.

    Attributes:
        renames: The staged file for each destination.
        deletions: The obsolete files.
        state: The staged state file.
    """

    renames: dict[str, str]
    deletions: list[str]
    state: str


class ExportDirectory:
    """The locked directory of an export.

    A file is first written to the staging directory. A commit then writes a journal of its renames and deletions, and
    applies it, with the state file last. If the run is killed in between, the next one applies the journal again.

    Attributes:
        path: The directory.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._staging_path = path / _STAGING_DIRECTORY_NAME
        self._journal_path = self._staging_path / _JOURNAL_FILE_NAME
        self._lock = filelock.FileLock(path / _LOCK_FILE_NAME, blocking=False, thread_local=False)
        self._last_file_time = datetime.min.replace(tzinfo=UTC)

    def __enter__(self) -> Self:
        """Create and lock the directory, and finish or remove what a killed run left.

        Raises:
            RestError: If the directory is in use or cannot be written, or its journal is corrupt.
        """
        with self.translate_errors():
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise RestError(
                    f"The export directory {self.path} is in use by another run. "
                    "Wait for that run to end, or pass another directory to --export"
                ) from None
            with ExitStack() as cleanup:
                cleanup.callback(self._lock.release)
                if self._journal_path.exists():
                    self._apply_journal(self._read_journal())
                if self._staging_path.exists():
                    shutil.rmtree(self._staging_path)
                self._staging_path.mkdir()
                cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        """Remove the files that no commit includes, and unlock the directory."""
        if not self._journal_path.exists():
            shutil.rmtree(self._staging_path, ignore_errors=True)
        self._lock.release()

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise an `OSError` of the block as a `RestError` that names the directory."""
        try:
            yield
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else error
            if isinstance(error, FileExistsError):  # From `mkdir`.
                reason = os.strerror(errno.ENOTDIR)
            location = f" ({error.filename})" if error.filename else ""
            raise RestError(
                f"Cannot write to the export directory {self.path}: {reason}{location}. "
                f"Check its permissions and free space. The next run continues from its {STATE_FILE_NAME}"
            ) from error

    def read_state(self) -> Any:
        """Return the state of the last commit, or None if there is none.

        Raises:
            ConfigError: If the state file cannot be read or parsed.
        """
        state_path = self.path / STATE_FILE_NAME
        if not state_path.exists():
            return None
        try:
            return load_data_file(state_path)
        except ConfigError as error:
            raise ConfigError(f"{error}. Restore the file, or delete it to read everything again") from None

    def get_stream_path(self, stream_name: str) -> Path:
        """Return the directory for the files of a stream."""
        return self.path / encode_directory_name(stream_name)

    def create_staging_path(self) -> Path:
        """Return the path for a new file. Its stem is the current time, and sorts after that of every earlier file."""
        self._last_file_time = max(datetime.now(UTC), self._last_file_time + timedelta(microseconds=1))
        return self._staging_path / f"{self._last_file_time:%Y%m%dT%H%M%S%fZ}.tmp"

    def commit(self, state: Record, staged_paths: Mapping[Path, Path], obsolete_paths: Sequence[Path]) -> None:
        """Publish files and the state that covers them.

        Args:
            state: The new state.
            staged_paths: The staged file for each destination. Each must be flushed to disk.
            obsolete_paths: The files to delete.

        Raises:
            OSError: If the directory cannot be written.
        """
        for directory in {destination.parent for destination in staged_paths}:
            directory.mkdir(exist_ok=True)
        staged_state_path = self.create_staging_path()
        self._write_json_file(staged_state_path, state)
        journal = _Journal(
            renames={self._format_path(path): self._format_path(source) for path, source in staged_paths.items()},
            deletions=list(map(self._format_path, obsolete_paths)),
            state=self._format_path(staged_state_path),
        )
        self._write_json_file(self._journal_path, msgspec.structs.asdict(journal))
        self._apply_journal(journal)

    def _read_journal(self) -> _Journal:
        try:
            return msgspec.convert(load_data_file(self._journal_path), _Journal)
        except (ConfigError, msgspec.ValidationError) as error:
            raise RestError(
                f"The journal {self._journal_path} is corrupt, so an interrupted commit cannot be finished: {error}. "
                f"Delete {self._staging_path} and {self.path / STATE_FILE_NAME} to read everything again"
            ) from None

    def _apply_journal(self, journal: _Journal) -> None:
        """Apply each step of `journal` that has not been applied yet."""
        for destination, source in journal.renames.items():
            self._move_staged_file(source, destination)
        for path in journal.deletions:
            (self.path / path).unlink(missing_ok=True)
        for directory in {(self.path / path).parent for path in [*journal.renames, *journal.deletions]}:
            if directory.exists():
                sync_directory(directory)
        self._move_staged_file(journal.state, STATE_FILE_NAME)
        sync_directory(self.path)
        self._journal_path.unlink()

    def _move_staged_file(self, source: str, destination: str) -> None:
        if (self.path / source).exists():
            (self.path / destination).parent.mkdir(exist_ok=True)
            (self.path / source).replace(self.path / destination)

    def _write_json_file(self, path: Path, value: Any) -> None:
        temporary_path = self.create_staging_path()
        with temporary_path.open("wb") as file:
            file.write(dumps(value) + b"\n")
            commit_temporary_file(file, temporary_path, path)

    def _format_path(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()


def encode_directory_name(stream_name: str) -> str:
    """Return a directory name that is unique to `stream_name`, and is neither a path, a glob nor a reserved name."""
    name = "".join(
        character if character.isalnum() else quote(character, safe=" ", errors="surrogatepass")
        for character in stream_name
    )
    if name.startswith(".") or name.endswith((".", " ")) or name.lower() == STATE_FILE_NAME:
        name = name.replace(".", "%2E").replace(" ", "%20")
    if not name or len(name.encode()) > _MAX_DIRECTORY_NAME_BYTES:
        prefix = name.encode()[:_MAX_DIRECTORY_NAME_BYTES].decode(errors="ignore")
        return f"{prefix}+{compute_fingerprint(stream_name)}"
    return name
