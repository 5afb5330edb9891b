"""File operations in `errors_dir`, which concurrent runs may share.

A run locks its own file while it appends to it, and other runs leave that file alone. A run locks the directory while
it edits any file. Every function raises `OSError` if the operation fails.
"""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, NamedTuple
lazy import fcntl
lazy import shutil
lazy import tempfile

from rest_core.helpers.files import commit_temporary_file
from rest_core.helpers.json import Record, loads
from rest_core.helpers.patterns import compile_lazily
from target_rest.files.singer_file import FORMAT_VERSION, FORMAT_VERSION_KEY
from target_rest.records import ERROR_FIELD, InputStream
lazy from target_rest.files.errors_index import ErrorLine

_FILE_NAME_PATTERN = compile_lazily(r"\d{8}T\d{6}\.\d{6}Z-\d+\.jsonl")
_LINE_READ_BYTES = 2**20
_SUPPORTS_LOCKS = os.name == "posix"


class StoredRecord(NamedTuple):
    """A failed record, including its `_sdc_error` field, and the line that it was parsed from."""

    stream: InputStream
    record: Record
    byte_offset: int
    content: bytes


def generate_file_name() -> str:
    """Return a name for this run's errors file. The names sort in chronological order."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z-{os.getpid()}.jsonl"


def validate_writable(directory: Path) -> None:
    """Verify that a file can be created in `directory`, without creating the directory."""
    existing_path = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    tempfile.TemporaryFile(dir=existing_path).close()


def lock_own_file(file: IO[bytes]) -> None:
    """Hide `file` from `list_finished_files` until it is closed."""
    _lock_exclusively(file.fileno())


def list_finished_files(directory: Path) -> list[Path]:
    """Return the errors files that this run can edit, and that no other run is still appending to."""
    if not directory.is_dir() or not os.access(directory, os.R_OK | os.W_OK):
        return []
    paths = sorted(path for path in directory.iterdir() if _FILE_NAME_PATTERN.fullmatch(path.name))
    return [path for path in paths if os.access(path, os.R_OK | os.W_OK) and not _is_locked(path)]


def read_stored_records(path: Path) -> Iterator[StoredRecord]:
    """Yield the records of an errors file. An invalid line is skipped, because only a replay needs to report it."""
    streams_by_name: dict[str, InputStream] = {}
    with suppress(FileNotFoundError), path.open("rb") as file:
        for byte_offset, content in _iter_lines(file):
            match _parse_message(content):
                case {"type": "SCHEMA", "stream": str(name), "key_properties": list(primary_keys)} as message:
                    if message.get(FORMAT_VERSION_KEY, FORMAT_VERSION) != FORMAT_VERSION:
                        return
                    streams_by_name[name] = InputStream(name, {}, list(map(str, primary_keys)))
                case {"type": "RECORD", "stream": str(name), "record": dict(record)}:
                    if name in streams_by_name and record.get(ERROR_FIELD):
                        yield StoredRecord(streams_by_name[name], record, byte_offset, content)


def erase_lines(path: Path, lines: Iterable[ErrorLine]) -> None:
    """Durably overwrite `lines` with spaces, in place. A line that is no longer in the file is ignored."""
    with suppress(FileNotFoundError), _lock_directory(path.parent), path.open("r+b") as file:
        moved_line_counts = Counter[bytes]()  # Another run has compacted the file, or a user has edited it.
        for line in lines:
            file.seek(line.byte_offset)
            if file.read(len(line.content)) == line.content:
                _overwrite_line(file, line.byte_offset, line.content)
            else:
                moved_line_counts[line.content] += 1
        if moved_line_counts:
            for byte_offset, content in _find_lines(file, moved_line_counts):
                _overwrite_line(file, byte_offset, content)
        file.flush()
        os.fsync(file)


def compact_file(path: Path) -> None:
    """Remove the whitespace that `erase_lines` has left in a file."""
    temporary_path = path.with_name(f".{path.name}.part")
    with suppress(FileNotFoundError), _lock_directory(path.parent):
        try:
            with path.open("rb") as source, temporary_path.open("wb") as destination:
                shutil.copymode(path, temporary_path)
                destination.writelines(content + b"\n" for _, content in _iter_lines(source))
                commit_temporary_file(destination, temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)


def _parse_message(content: bytes) -> Any:
    try:
        return loads(content)
    except ValueError, RecursionError:
        return None


def _iter_lines(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield the byte offset of each line, and the line without trailing whitespace.

    Consecutive erased lines form one very long line, so its end is located before its content is read.
    """
    byte_offset = file.seek(0)
    while chunk := file.readline(_LINE_READ_BYTES):
        content = chunk.rstrip()
        if not chunk.endswith(b"\n"):
            content = _read_long_line(file, byte_offset)
        yield byte_offset, content
        byte_offset = file.tell()


def _read_long_line(file: IO[bytes], byte_offset: int) -> bytes:
    """Return the line at `byte_offset` without trailing whitespace, and leave `file` at the start of the next line."""
    content_end = file.seek(byte_offset)
    while chunk := file.readline(_LINE_READ_BYTES):
        if stripped_chunk := chunk.rstrip():
            content_end = file.tell() - len(chunk) + len(stripped_chunk)
        if chunk.endswith(b"\n"):
            break
    next_line_offset = file.tell()
    file.seek(byte_offset)
    content = file.read(content_end - byte_offset)
    file.seek(next_line_offset)
    return content


def _find_lines(file: IO[bytes], remaining_counts: Counter[bytes]) -> list[tuple[int, bytes]]:
    matches = []
    for byte_offset, content in _iter_lines(file):
        if remaining_counts[content]:
            remaining_counts[content] -= 1
            matches.append((byte_offset, content))
    return matches


def _overwrite_line(file: IO[bytes], byte_offset: int, content: bytes) -> None:
    """Overwrite the preceding newline too, because a blank line is not valid JSON Lines."""
    file.seek(byte_offset - 1)
    file.write(b" " * (len(content) + 1))


def _is_locked(path: Path) -> bool:
    if not _SUPPORTS_LOCKS:
        return False
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    if not _SUPPORTS_LOCKS:
        yield
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        _lock_exclusively(descriptor)
        yield
    finally:
        os.close(descriptor)


def _lock_exclusively(descriptor: int) -> None:
    if _SUPPORTS_LOCKS:
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
