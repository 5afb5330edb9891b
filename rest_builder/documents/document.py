"""A config file that is open in the builder. Its text is the only state: everything else is derived from the text."""

import codecs
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import msgspec

from rest_builder.documents.edits import ConfigPath, Edit, apply_edits, get_value
from rest_builder.documents.inheritance import list_item_names, merge_base_configs, relocate_problem
from rest_builder.documents.plugins import TAP, Plugin, detect_plugin
from rest_builder.documents.problems import Problem, find_problems
from rest_builder.documents.secrets import SecretStore, extract_secrets, may_contain_secret, rename_variables
from rest_builder.documents.yaml_editing import rewrite_yaml
from rest_core.errors import RestError
from rest_core.helpers.collections import ensure_list
from rest_core.helpers.files import commit_temporary_file, parse_json_or_yaml
from rest_core.helpers.json import dumps

MAX_FILE_BYTES = 1024 * 1024


class FileChangedError(RestError):
    """Another program has changed or created the file since the builder read it."""


class ConfigDocument:
    """The text of a config, with its parsed value and its errors.

    Attributes:
        config: The parsed text, or None if it has a syntax error.
        merged_config: `config` over the configs that it extends.
        problems: The syntax error or the validation errors.
        version: Increases with every change of the text.
    """

    def __init__(self, path: Path, plugin: Plugin, secret_store: SecretStore, text: str = "") -> None:
        self.path = path
        self.plugin = plugin
        self.secret_store = secret_store
        self.text = ""
        self.config: dict[str, Any] | None = None
        self.merged_config: dict[str, Any] = {}
        self.problems: list[Problem] = []
        self.version = 0
        self._file_content: bytes | None = None  # What the builder last read or wrote. None if there was no file.
        self._saved_text: str | None = None
        self.set_text(text)

    @classmethod
    def from_file(cls, path: Path, secret_store: SecretStore) -> Self:
        """Open `path`, which need not exist, and detect its plugin.

        Raises:
            RestError: If the file cannot be read.
        """
        document = cls(path, TAP, secret_store)
        document.reload()
        document.plugin = detect_plugin(path, document.text, document.build_portable_config())
        document.validate()
        return document

    @property
    def is_modified(self) -> bool:
        """Whether the text differs from what was last read or saved."""
        return self.text != self._saved_text

    @property
    def item_names(self) -> list[str]:
        """The name of each item of `streams`, which is empty for an item that has none yet."""
        return list_item_names(self.config)

    @property
    def inherited_item_names(self) -> list[str]:
        """The names of the items of `streams` that only a base config has."""
        own_names = set(self.item_names)
        return [name for name in dict.fromkeys(list_item_names(self.merged_config)) if name not in own_names]

    def get_value(self, path: ConfigPath) -> Any:
        """Return the value at `path`, or None if there is none."""
        return get_value(self.config, path)

    def set_text(self, text: str) -> None:
        """Replace the text, and validate it."""
        self.text = text
        self.version += 1
        self.validate()

    def validate(self) -> None:
        """Parse and validate the text. The result also depends on `.env` and on the files that it extends."""
        self.secret_store.register_credentials()
        try:
            self.config = self._parse_text()
        except RestError as error:
            self.config = None
            self.merged_config = {}
            self.problems = [Problem((), str(error))]
            return
        portable_config = self.build_portable_config()
        self.merged_config = merge_base_configs(portable_config)
        merged_names = list_item_names(self.merged_config)
        own_names = self.item_names
        problems = find_problems(portable_config, self.plugin)
        self.problems = [relocate_problem(problem, merged_names, own_names) for problem in problems]

    def apply_edits(self, edits: Iterable[Edit]) -> bool:
        """Change the text, and move any literal secret to `.env`. Return whether there was such a secret.

        Raises:
            RestError: If the text has a syntax error, or the change cannot be made.
        """
        if self.config is None:
            raise RestError("The YAML has a syntax error. Correct it first")
        config = apply_edits(self.config, edits)
        secret_edits = extract_secrets(config, self.secret_store, self.path.stem)
        config = apply_edits(config, secret_edits)
        if dumps(config) == dumps(self.config):
            return bool(secret_edits)
        self.set_text(_format_json(config) if self._is_json else rewrite_yaml(self.text, config))
        return bool(secret_edits)

    def move_secrets(self) -> bool:
        """Move the literal secrets in the text to `.env`, and return whether there were any."""
        return self.config is not None and self.apply_edits([])

    def set_generated_text(self, yaml_text: str) -> None:
        """Replace the text with a config from `--init`, which is converted if the file is JSON."""
        if self._is_json:
            self.set_text(_format_json(parse_json_or_yaml(yaml_text.encode(), "The generated config")))
        else:
            self.set_text(yaml_text)

    def adopt_secrets(self, secrets_by_variable: dict[str, str]) -> None:
        """Store the values of a generated config's variables, under names that no other config uses."""
        new_names = {
            name: self.secret_store.add_secret([self.path.stem, name.removeprefix("API_")], secret)
            for name, secret in secrets_by_variable.items()
        }
        self.set_text(rename_variables(self.text, new_names))

    def build_portable_config(self) -> dict[str, Any]:
        """Return the config with absolute paths in `extends`, so that it is valid in any directory."""
        config = self.config or {}
        if not config.get("extends"):
            return config
        base_names = []
        for name in ensure_list(config["extends"]):
            base_path = self.path.parent / str(name)
            base_names.append(str(base_path) if base_path.is_file() else name)
        return config | {"extends": base_names}

    def has_changed_on_disk(self) -> bool:
        """Return whether another program has changed, created or deleted the file."""
        try:
            return self._read_file() != self._file_content
        except RestError:
            return True

    def reload(self) -> None:
        """Replace the text with the file's, and move any literal secret to `.env` before a browser can show it.

        Raises:
            RestError: If the file cannot be read, or its secrets cannot be moved. The document is then unchanged.
        """
        content = self._read_file()
        try:
            text = (content or b"").decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError as error:
            raise RestError(f"{self.path.name} has an invalid encoding; save the file as UTF-8") from error
        text_without_secrets = self._remove_secrets(text)
        self._file_content = content
        self._saved_text = None if content is None else text
        self.set_text(text_without_secrets)

    def save(self, *, overwrite: bool = False) -> None:
        """Move any literal secret to `.env`, and replace the file atomically.

        Raises:
            FileChangedError: If the file has changed on disk and `overwrite` is false.
            RestError: If the text has a syntax error, which could hide a secret, or the file cannot be written.
        """
        self.apply_edits([])
        if not overwrite and self.has_changed_on_disk():
            raise FileChangedError(f"{self.path.name} has changed on disk")
        content = _encode_text(self.text, self._file_content or b"")
        try:
            _replace_file(self.path, content)
        except OSError as error:
            raise RestError(f"{self.path.name} cannot be written: {error.strerror}") from error
        self._file_content = content
        self._saved_text = self.text

    @property
    def _is_json(self) -> bool:
        return self.path.suffix.lower() == ".json"

    def _remove_secrets(self, text: str) -> str:
        draft = ConfigDocument(self.path, self.plugin, self.secret_store, text)
        remedy = "It appears to contain a secret, so it is not shown. Correct it in another editor"
        if draft.config is None and may_contain_secret(text):
            raise RestError(f"{draft.problems[0].text.rstrip('.')}. {remedy}")
        try:
            draft.move_secrets()
        except RestError as error:
            raise RestError(
                f"{self.path.name} has a secret that cannot be moved to .env, for example because of a YAML anchor. "
                "Replace it with a template such as {{ env.API_TOKEN }} in another editor"
            ) from error
        return draft.text

    def _parse_text(self) -> dict[str, Any]:
        if len(self.text) > MAX_FILE_BYTES:
            raise RestError(f"{self.path.name} is larger than the builder's limit of {MAX_FILE_BYTES:,} bytes")
        if not self.text.strip():
            return {}
        config = parse_json_or_yaml(self.text.encode(errors="replace"), self.path.name)
        if config is None:
            return {}
        if not isinstance(config, dict):
            raise RestError(f"{self.path.name} must contain an object of settings, such as `base_url` and `streams`")
        return config

    def _read_file(self) -> bytes | None:
        try:
            if self.path.stat().st_size > MAX_FILE_BYTES:
                raise RestError(f"{self.path.name} is larger than the builder's limit of {MAX_FILE_BYTES:,} bytes")
            return self.path.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise RestError(f"{self.path.name} cannot be read: {error.strerror}") from error


def _format_json(config: Any) -> str:
    return f"{msgspec.json.format(dumps(config)).decode()}\n"


def _encode_text(text: str, previous_content: bytes) -> bytes:
    """Encode `text` with the line endings and the byte order mark of `previous_content`."""
    line_ending = "\r\n" if b"\r\n" in previous_content else "\n"
    encoding = "utf-8-sig" if previous_content.startswith(codecs.BOM_UTF8) else "utf-8"
    return text.replace("\n", line_ending).encode(encoding)


def _replace_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with temporary_path.open("xb") as file:
            file.write(content)
            if path.exists():
                shutil.copymode(path, temporary_path)
            commit_temporary_file(file, temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)
