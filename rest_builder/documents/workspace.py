"""The open documents, and the rule for which files the builder may write."""

import secrets
from collections.abc import Iterable
from pathlib import Path

from rest_builder.documents.document import ConfigDocument
from rest_builder.documents.secrets import SecretStore
from rest_core.errors import RestError
from rest_core.helpers.json import compute_fingerprint, dumps

CONFIG_SUFFIXES = (".yml", ".yaml", ".json")


class Workspace:
    """The state that all browser tabs share.

    Attributes:
        directory: The working directory, which has the `.env` file.
        temporary_directory: A private directory for cached responses and uploads, which is deleted on exit.
    """

    def __init__(self, directory: Path, temporary_directory: Path, given_paths: Iterable[Path] = ()) -> None:
        """Open `given_paths`, which may be anywhere.

        Raises:
            RestError: If a file cannot be read.
        """
        self.directory = directory.resolve()
        self.temporary_directory = temporary_directory
        self.secret_store = SecretStore(self.directory)
        self.documents: list[ConfigDocument] = []
        for path in given_paths:
            self._open_path(path.resolve())

    def resolve_path(self, name: str) -> Path:
        """Return the path of a file that the user named in the browser.

        Raises:
            RestError: If the path is outside the working directory, also through a symbolic link.
        """
        try:
            path = (self.directory / name.strip()).resolve()
        except (OSError, ValueError) as error:
            raise RestError("This is not a valid file name") from error
        if not path.is_relative_to(self.directory):
            raise RestError(f"The file must be inside the working directory, {self.directory}")
        return path

    def resolve_config_path(self, name: str) -> Path:
        """Return the same as `resolve_path`, for a config file."""
        path = self.resolve_path(name)
        if path.suffix.lower() not in CONFIG_SUFFIXES:
            raise RestError(f"The file name must end in one of {', '.join(CONFIG_SUFFIXES)}")
        return path

    def resolve_new_path(self, name: str) -> Path:
        """Return the same as `resolve_config_path`, for a file that must not exist yet."""
        path = self.resolve_config_path(name)
        if path.exists() or any(document.path == path for document in self.documents):
            raise RestError(f"{name} already exists. Choose another name, or open that file")
        return path

    def open_file(self, name: str) -> ConfigDocument:
        """Open an existing config file in the working directory."""
        path = self.resolve_config_path(name)
        if not path.is_file():
            raise RestError(f"{name} does not exist")
        return self._open_path(path)

    def close_document(self, document: ConfigDocument) -> None:
        """Discard `document` and its unsaved edits, unless another browser tab has already done so."""
        if document in self.documents:
            self.documents.remove(document)

    def list_config_files(self) -> list[str]:
        """Return the names of the YAML and JSON files directly in the working directory."""
        return sorted(path.name for path in self.directory.iterdir() if path.suffix.lower() in CONFIG_SUFFIXES)

    def get_display_path(self, document: ConfigDocument) -> str:
        """Return the path of `document` relative to the working directory."""
        return document.path.relative_to(self.directory, walk_up=True).as_posix()

    def get_cache_directory(self, document: ConfigDocument) -> Path:
        """Return the directory for the cached responses and the state of `document`."""
        directory = self.temporary_directory / compute_fingerprint(str(document.path))
        directory.mkdir(exist_ok=True)
        return directory

    def write_temporary_file(self, content: bytes, suffix: str) -> Path:
        """Write `content` to a new file in the temporary directory."""
        path = self.temporary_directory / f"{secrets.token_hex(8)}{suffix}"
        path.write_bytes(content)
        return path

    def write_snapshot(self, document: ConfigDocument) -> Path:
        """Write the current config of `document`, saved or not, to a temporary file for `--config`."""
        return self.write_temporary_file(dumps(document.build_portable_config()), ".json")

    def _open_path(self, path: Path) -> ConfigDocument:
        for document in self.documents:
            if document.path == path:
                return document
        document = ConfigDocument.from_file(path, self.secret_store)
        self.documents.append(document)
        return document
