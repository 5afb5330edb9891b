"""Extraction of the files in a gzip or zip body."""

import posixpath
import re
import zlib
from collections.abc import Iterator
from fnmatch import fnmatch
lazy import gzip
lazy import zipfile

from rest_core.errors import FormatError
from rest_core.formats.body import SpooledBody, check_body_size, iter_chunks
from rest_core.helpers.patterns import compile_lazily

_GZIP_SIGNATURE = b"\x1f\x8b"
_SIGNATURES = (_GZIP_SIGNATURE, b"PK\x03\x04", b"PK\x05\x06")  # The last is that of an empty zip archive.
_MAX_SIGNATURE_BYTES = 4
_MAX_COMPRESSION_LAYERS = 3  # A gzip-compressed zip archive of gzip files.
_MAX_FILENAMES_IN_MESSAGE = 10
_OFFICE_MANIFEST_FILENAME = "[Content_Types].xml"
_DOCUMENTATION_FILE_PATTERN = compile_lazily(
    r"(?:^|/)(?:read[ _-]?me(?:\.\w+)?|licen[cs]e(?:\.(?:txt|md|rst|rtf|html?|pdf))?)$", re.IGNORECASE
)


def is_compressed(body: SpooledBody) -> bool:
    """Return whether `body` starts with a gzip or zip signature."""
    return body.read(_MAX_SIGNATURE_BYTES).startswith(_SIGNATURES)


def iter_decompressed_files(
    body: SpooledBody, filename: str, glob: str | None, max_bytes: int
) -> Iterator[tuple[str, SpooledBody]]:
    """Yield the name and content of each file in `body`, decompressing one at a time.

    Args:
        body: The compressed bytes.
        filename: The name of `body`, from which a gzip file's name is derived.
        glob: The `zip_files` setting.
        max_bytes: The limit on the total decompressed size.

    Raises:
        FormatError: If `body` is corrupt, or the files to read cannot be determined.
        LimitError: If the files exceed `max_bytes`.
    """
    total_bytes = 0
    try:
        for name, content in _decompress_layers(body, filename, glob, max_bytes, _MAX_COMPRESSION_LAYERS):
            total_bytes += content.size
            check_body_size(total_bytes, max_bytes)
            yield name, content
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError, ValueError) as error:
        raise FormatError(f"the response cannot be decompressed: {error}") from error


def _decompress_layers(
    body: SpooledBody, filename: str, glob: str | None, max_bytes: int, max_layers: int
) -> Iterator[tuple[str, SpooledBody]]:
    if max_layers == 0 or not is_compressed(body):
        yield filename, body
        return

    if body.read(len(_GZIP_SIGNATURE)) == _GZIP_SIGNATURE:
        gzip_file = gzip.GzipFile(fileobj=body.open())
        content = SpooledBody.from_chunks(iter_chunks(gzip_file), max_bytes)
        yield from _decompress_layers(content, filename.removesuffix(".gz"), glob, max_bytes, max_layers - 1)
        return

    archive = zipfile.ZipFile(body.open())
    filenames = [member.filename for member in archive.infolist() if not member.is_dir()]
    selected_filenames = set(_select_files(filenames, glob))
    # Members are opened by `ZipInfo`, because two of them can have the same name.
    members = [member for member in archive.infolist() if member.filename in selected_filenames]
    check_body_size(sum(member.file_size for member in members), max_bytes)
    for member in members:
        content = SpooledBody.from_chunks(iter_chunks(archive.open(member)), max_bytes)
        yield from _decompress_layers(content, member.filename, glob, max_bytes, max_layers - 1)


def _select_files(filenames: list[str], glob: str | None) -> list[str]:
    """Return the files that match `glob`, or by default all data files if they have the same extension.

    Hidden files, such as those that macOS adds, are never selected.
    """
    visible_names = [name for name in filenames if not posixpath.basename(name).startswith(".")]
    listing = ", ".join(visible_names[:_MAX_FILENAMES_IN_MESSAGE])
    if glob:
        matches = [name for name in visible_names if fnmatch(name, glob) or fnmatch(posixpath.basename(name), glob)]
        if not matches:
            raise FormatError(f"`zip_files` matches none of the files in the archive: {listing}")
        return matches

    if _OFFICE_MANIFEST_FILENAME in visible_names:
        raise FormatError("the response is an unsupported Office document; request CSV, or set `format: binary`")
    data_names = [name for name in visible_names if not _DOCUMENTATION_FILE_PATTERN.search(name)]
    selected_names = data_names or visible_names
    extensions = {posixpath.splitext(name)[1].lower() for name in selected_names}
    if len(extensions) > 1:
        raise FormatError(f"the zip archive has several file types ({listing}); select files with `zip_files`")
    return selected_names
